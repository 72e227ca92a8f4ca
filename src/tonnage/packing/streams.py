"""The order in which pods arrive, and the resampling of the FGD benchmark."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.kernel import Floats
from tonnage.engine.ledger import CPU_ROW, GPU_ROW, MEMORY_ROW
from tonnage.errors import InputError
from tonnage.packing.problem import PackingProblem
from tonnage.sources.pods.lists import MAX_PODS

Indexes = NDArray[np.intp]

#: The sign of each order's sort key. Pods of one size keep their order of arrival.
ORDERS = {"arrival": 0, "largest": -1, "smallest": 1}


class Draw(NamedTuple):
    """One seed's pods in order of arrival, and its order of nodes, which breaks ties."""

    pods: Indexes
    nodes: Indexes


class Sampling(NamedTuple):
    """How each seed draws its pods."""

    shuffle: bool = False
    #: The demand to resample to, as a share of capacity.
    load: float | None = None


def draw(problem: PackingProblem, sampling: Sampling, seed: int) -> Draw:
    pods, nodes = len(problem.sizes), len(problem.node_names)
    if not sampling.shuffle:
        return Draw(np.arange(pods), np.arange(nodes))
    random = np.random.default_rng(seed)
    stream, node_order = random.permutation(pods), random.permutation(nodes)
    if sampling.load is not None:
        stream = _resampled(problem, stream, sampling.load, lambda n: random.integers(pods, size=n))
    return Draw(stream, node_order)


def _resampled(
    problem: PackingProblem, stream: Indexes, load: float, more: Callable[[int], Indexes]
) -> Indexes:
    """Drop pods from the end, or add pods drawn with replacement, until demand reaches the load."""
    state, lead = problem.state, problem.lead
    demand: Floats = state.request[problem.sizes, lead]
    if not (0 < problem.capacity[lead] < math.inf and demand.any()):
        raise InputError("the nodes limit nothing that the pods ask for", "--load")
    target = load * problem.capacity[lead] - state.requested[lead].sum()
    if target < demand.mean():
        raise InputError("that is less than one pod asks for on average", "--load")
    if target / demand.mean() > MAX_PODS:
        cause = f"that takes about {target / demand.mean():,.0f} pods; the limit is {MAX_PODS:,}"
        raise InputError(cause, "--load")
    while (missing := target - demand[stream].sum()) >= 0:
        stream = np.concatenate([stream, more(int(missing / demand.mean()) + 16)])
    return stream[: np.searchsorted(np.cumsum(demand[stream]), target, side="right")]


def in_order(problem: PackingProblem, pods: Indexes, order: str) -> Indexes:
    """Size is the lead resource, then GPUs, CPU and memory."""
    if not ORDERS[order]:
        return pods
    keys = ORDERS[order] * problem.state.request[:, [problem.lead, GPU_ROW, CPU_ROW, MEMORY_ROW]]
    rank = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    return pods[np.argsort(rank[problem.sizes[pods]], kind="stable")]
