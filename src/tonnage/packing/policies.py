"""Packing policies by name, and those that a user writes in Python."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tonnage.engine import reasons
from tonnage.engine.devices import WHOLE
from tonnage.engine.kernel import Floats, Ints
from tonnage.engine.ledger import CPU_ROW, GPU_ROW, MEMORY_ROW, NO_NODE
from tonnage.engine.scorers import SCORERS
from tonnage.errors import InputError
from tonnage.scheduling.state import ClusterState, Packed

POLICIES = tuple(SCORERS)


@dataclass(frozen=True)
class PackChoice:
    """A pod, and the nodes that it fits on. Each array has an entry for each of those nodes."""

    cpu_cores: float
    memory_bytes: float
    #: Its GPUs times its share of each.
    gpus: float
    node_names: NDArray[np.str_]
    #: Before the pod is placed. Infinite where a resource is not limited.
    free_cpu_cores: Floats
    free_memory_bytes: Floats
    free_gpus: Floats
    #: The GPUs that no pod touches, and all that the node has.
    untouched_gpus: Ints
    installed_gpus: Ints
    #: [node, slot]: the free share of each GPU that pods share, padded with 0.
    gaps: Floats


#: Returns a score for each node. The first highest wins, and on it the tightest GPU.
CustomPolicy = Callable[[PackChoice], ArrayLike]


def policy_name(policy: str | CustomPolicy) -> str:
    return policy if isinstance(policy, str) else getattr(policy, "__name__", type(policy).__name__)


def check_policy(name: str) -> None:
    if name not in POLICIES:
        raise InputError(f"unknown policy {name!r}; choose from {', '.join(POLICIES)}", "--policy")


def pack_with(
    policy: CustomPolicy, state: ClusterState, names: NDArray[np.str_], stream: Ints
) -> Packed:
    """As `ClusterState.pack`."""
    packed = Packed(np.full(len(stream), NO_NODE, np.int32), np.zeros(len(stream), np.int64))
    for pod, size in enumerate(stream.tolist()):
        feasible = np.flatnonzero(state.filter_reasons(size) == reasons.FEASIBLE)
        if len(feasible):
            scores = policy(_choice(state, size, feasible, names))
            packed.nodes[pod] = feasible[_highest(scores, len(feasible), policy)]
            this = slice(pod, pod + 1)
            packed.held[this] = state.force(stream[this], packed.nodes[this]).held
    return packed


def _choice(
    state: ClusterState, size: int, nodes: NDArray[np.intp], names: NDArray[np.str_]
) -> PackChoice:
    request, devices = state.request[size], state.gpus
    free = state.allocatable[:, nodes] - state.requested[:, nodes]
    return PackChoice(
        cpu_cores=request[CPU_ROW] / 1000,
        memory_bytes=request[MEMORY_ROW],
        gpus=request[GPU_ROW] / WHOLE,
        node_names=names[nodes],
        free_cpu_cores=free[CPU_ROW] / 1000,
        free_memory_bytes=free[MEMORY_ROW],
        free_gpus=free[GPU_ROW] / WHOLE,
        untouched_gpus=devices.untouched[nodes],
        installed_gpus=devices.installed[nodes],
        gaps=np.maximum(devices.free[nodes], 0) / WHOLE,
    )


def _highest(returned: ArrayLike, count: int, policy: CustomPolicy) -> int:
    scores = np.asarray(returned)
    if scores.shape != (count,) or scores.dtype.kind not in "biuf" or np.isnan(scores).any():
        cause = f"it must return a number, not NaN, for each of the {count} nodes that it is given"
        raise InputError(cause, f"the policy {policy_name(policy)}")
    return int(scores.argmax())
