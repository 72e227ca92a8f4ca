"""Nodes and the sizes of pod that they are asked to hold: the one way to the engine's arrays."""

import copy
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from tonnage.engine import idle_gpus, select
from tonnage.engine.devices import CLOSED, MAX_MASKED_SLOTS, WHOLE, Devices
from tonnage.engine.filter import NOT_PINNED, Constraints, diagnose
from tonnage.engine.kernel import Floats, Ints, Longs
from tonnage.engine.ledger import (
    GPU_ROW,
    MAX_EXACT_AMOUNT,
    NO_NODE,
    PODS_ROW,
    Ledger,
    Sizes,
    new_ledger,
)
from tonnage.engine.score_cache import new_score_cache
from tonnage.engine.scorers import SCORERS, new_policy
from tonnage.engine.scorers.kube_scheduler import BY_PROFILE
from tonnage.engine.scorers.scorer import Setup
from tonnage.engine.topology import with_own_counts
from tonnage.errors import InputError
from tonnage.model.gpus import device_memory
from tonnage.model.node import Node
from tonnage.model.resources import ATTACHED_VOLUMES, CPU, MEMORY, UNLIMITED, Amounts, gpu_count
from tonnage.model.scheduler_profile import SchedulerProfile
from tonnage.model.versions import DEFAULT_VERSION, KubernetesVersion
from tonnage.scheduling.constraints import RuleBuilder, no_constraints
from tonnage.scheduling.demands import Demands, default_floors, resource_rows, shortage_reason
from tonnage.scheduling.interning import int32s
from tonnage.scheduling.node_classes import Mask
from tonnage.scheduling.scorers import resource_scoring

MAX_GPUS_PER_NODE = 1_000_000
MAX_SHARED_GPUS = 20_000_000
DEVICES_BY_NODE = ("installed", "untouched", "free", "slots", "build", "residents", "kinds")

#: The engine returns after about this many looks at a node, so that Ctrl-C is heard.
_LOOKS_PER_CALL = 20_000_000

A = TypeVar("A", bound=NDArray[Any])


class Packed(NamedTuple):
    """Where a stream of sizes went: each one's node or `NO_NODE`, and the GPUs that it holds."""

    nodes: Ints
    held: Longs


class Gpus(NamedTuple):
    """The GPUs of a state, to read. The fields are those of `Devices`."""

    installed: Ints
    untouched: Ints
    free: Floats
    build: Ints
    needed: Ints
    share: Floats


class ClusterState:
    """Nodes with what is requested on them, and the distinct sizes of the pods to come.

    It does not know which pod is where. `ClusterSnapshot` adds that, `pack` streams sizes through
    it, and `simulate` hands it to the event loop. What it shows of its arrays is read-only.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        demands: Demands,
        rules: RuleBuilder | None = None,
        more_resources: Iterable[str] = (),
        version: KubernetesVersion = DEFAULT_VERSION,
    ) -> None:
        """The nodes start empty. `rules` are those of the shapes in `demands.shape`."""
        self._version = version
        #: The name of each row of the ledger.
        self.resources = resource_rows([*demands.extended, *more_resources])
        #: [pod of `demands`]: its size.
        self.size_of, examples = _intern(demands)
        distinct, installed = demands.take(examples), _installed(nodes)
        self._ledger = _ledger(nodes, self.resources, installed)
        for name, by_node in demands.offered.items():
            self._ledger.allocatable[self.resources.index(name)] = by_node
        self._devices = _devices(nodes, installed, distinct)
        self._sizes = _sizes(distinct, self.resources, self._devices)
        self._constraints = (
            rules.constraints(self.resources) if rules else no_constraints(len(nodes))
        )
        self._shape_of_size = int32s(_or_zeros(distinct.shape, len(examples)))

    @property
    def allocatable(self) -> Floats:
        """[resource, node]. Infinite where a resource is not limited."""
        return _read_only(self._ledger.allocatable)

    @property
    def requested(self) -> Floats:
        """[resource, node]"""
        return _read_only(self._ledger.requested)

    @property
    def free(self) -> Floats:
        """[resource, node]. Negative where a node is overfull."""
        return self._ledger.allocatable - self._ledger.requested

    @property
    def request(self) -> Floats:
        """[size, resource]"""
        return _read_only(self._sizes.request)

    @property
    def node_class(self) -> Ints:
        """[size]: equal for sizes that are allowed on the same nodes."""
        return _read_only(self._sizes.node_class)

    @property
    def gpus(self) -> Gpus:
        return Gpus(*(_read_only(getattr(self._devices, name)) for name in Gpus._fields))

    def allowed(self, classes: Any, nodes: Any = slice(None)) -> Mask:
        """Whether selectors, taints and volumes allow these classes on these nodes."""
        return np.asarray(self._sizes.refusals[classes, nodes] == 0)

    def copy(self, order: NDArray[Any] | None = None) -> Self:
        """A state that changes by itself, with the nodes in `order`."""
        ledger, devices, (rules, topology, scratch) = self._ledger, self._devices, self._constraints
        nodes = np.arange(len(ledger.state)) if order is None else order
        other = copy.copy(self)
        other._ledger = new_ledger(ledger.allocatable.take(nodes, axis=1))._replace(
            requested=ledger.requested.take(nodes, axis=1),
            floored=ledger.floored.take(nodes, axis=1),
            state=ledger.state[nodes],
        )
        other._sizes = self._sizes._replace(refusals=self._sizes.refusals.take(nodes, axis=1))
        other._devices = devices._replace(
            changed=np.zeros(len(nodes), np.int64),
            **{name: getattr(devices, name)[nodes] for name in DEVICES_BY_NODE},
        )
        topology = with_own_counts(topology)
        if len(topology.key):
            position = np.full(len(ledger.state), len(nodes), np.int32)
            position[nodes] = range(len(nodes))
            topology = topology._replace(
                domains=topology.domains.take(nodes, axis=1),
                node_of=position[topology.node_of],
                scopes=topology.scopes.take(nodes, axis=1),
            )
        other._constraints = Constraints(rules, topology, copy.deepcopy(scratch))
        return other

    def continue_from(self, earlier: "ClusterState") -> None:
        """Take over what another state has on the same nodes. Only CPU and memory may differ."""
        own = {name: getattr(self._devices, name) for name in ("needed", "share", "kind")}
        self._ledger, self._devices = earlier._ledger, earlier._devices._replace(**own)

    def site(self, policy: str | SchedulerProfile, mix: Ints, seed: int = 0) -> select.Site:
        """The arrays for one run of a packing policy. `mix` has the sizes that it may expect.

        A profile draws among equal scores, as kube-scheduler does.
        """
        named = isinstance(policy, str)
        profile = SchedulerProfile() if isinstance(policy, str) else policy
        arrays = self._ledger, self._sizes, self._devices
        pods = np.bincount(mix, minlength=len(self.request)).astype(np.float64)
        setup = Setup(*arrays, pods, resource_scoring(profile, self._version, self.resources))
        chosen, tables = new_policy(SCORERS[str(policy)] if named else BY_PROFILE, setup, seed)
        cache = new_score_cache(len(pods), len(self._ledger.state))
        return select.Site(
            cache, chosen if named else chosen._replace(draws_ties=True), tables, *arrays
        )

    def pack(
        self, stream: Ints, policy: str | SchedulerProfile, mix: Ints, seed: int = 0
    ) -> Packed:
        """Place the sizes in turn, and pass over one that fits nowhere.

        Those with rules about other pods are tried again at the end: one can let another in.
        """
        site, packed = self.site(policy, mix, seed), _unplaced(stream)
        step, rules = _LOOKS_PER_CALL // len(self._ledger.state), self._constraints.rules
        has_rules = np.diff(rules.start)[self._shape_of_size] > 0
        waiting = np.arange(len(stream))
        while len(waiting):
            for start in range(0, len(waiting), step):
                part = waiting[start : start + step]
                now = _unplaced(sizes := stream[part])
                select.pack_stream(site, self._constraints, self._shape_of_size, sizes, *now)
                packed.nodes[part], packed.held[part] = now
            left = waiting[packed.nodes[waiting] == NO_NODE]
            waiting = left[has_rules[stream[left]]] if len(left) < len(waiting) else left[:0]
        return packed

    def first_fit(self, stream: Ints) -> Ints:
        """Each size's node. For sizes without GPUs or rules."""
        nodes = np.zeros(len(stream), np.int32)
        select.first_fit_stream(self._ledger, self._sizes, self._devices, stream, nodes)
        return nodes

    def force(self, stream: Ints, nodes: Ints) -> Packed:
        """Put each size on its given node, whether or not it fits."""
        packed = Packed(nodes, np.zeros(len(stream), np.int64))
        if len(stream):
            select.force_stream(*self.arrays, self._shape_of_size, stream, *packed)
        return packed

    def largest_shares_first(self, sizes: Ints) -> Longs:
        """The order in which to bind running pods: a dump does not say which GPU each shares."""
        return np.argsort(-self._devices.share.min(axis=1, initial=np.inf)[sizes], kind="stable")

    def filter_reasons(self, size: int, shape: int | None = None, pin: int = NOT_PINNED) -> Longs:
        """Why each node refuses the size, from `engine.reasons`."""
        by_node = np.zeros(len(self._ledger.state), np.int64)
        own_shape = self._shape_of_size[size] if shape is None else shape
        diagnose(*self.arrays, int(size), int(own_shape), int(pin), by_node)
        return by_node

    def fitting_sizes(self) -> Mask:
        """[size]: whether any node has room for it."""
        fitting = np.zeros(len(self.request), np.uint8)
        select.mark_fitting_sizes(self._ledger, self._sizes, self._devices, fitting)
        return fitting.astype(bool)

    def idle_gpus(self, waiting: Ints) -> Floats:
        """The idle GPUs, by what stops the `waiting` size that comes nearest to using them."""
        causes = np.zeros(idle_gpus.CAUSES)
        idle_gpus.explain_idle(self._ledger, self._sizes, self._devices, waiting, causes)
        return causes / WHOLE

    @property
    def arrays(self) -> tuple[Ledger, Sizes, Devices, Constraints]:
        """The first arguments of the engine's kernels. Only this package may use them."""
        return self._ledger, self._sizes, self._devices, self._constraints


def amount_matrix(amounts: Sequence[Amounts], rows: Sequence[str]) -> Floats:
    """[resource, item], infinite where unlimited."""
    matrix = np.array([[each.get(name, 0) for each in amounts] for name in rows], np.float64)
    matrix[matrix >= UNLIMITED] = math.inf
    return matrix


def _read_only(array: A) -> A:
    view = array.view()
    view.flags.writeable = False
    return view


def _or_zeros(column: NDArray[Any] | None, length: int) -> Floats:
    return np.zeros(length) if column is None else column.astype(np.float64)


def _unplaced(stream: Ints) -> Packed:
    return Packed(np.zeros(len(stream), np.int32), np.zeros(len(stream), np.int64))


def _ledger(nodes: Sequence[Node], rows: Sequence[str], installed: Ints) -> Ledger:
    for node in nodes:
        for name in (CPU, MEMORY):
            if MAX_EXACT_AMOUNT < node.allocatable.get(name, 0) < UNLIMITED:
                raise node.origin.error(f"node {node.name} has more {name} than can be scored")
    allocatable = amount_matrix([node.allocatable for node in nodes], rows)
    for row, name in enumerate(rows):
        if name.startswith(ATTACHED_VOLUMES):
            allocatable[row, [name not in node.allocatable for node in nodes]] = math.inf
    allocatable[GPU_ROW] = installed * WHOLE
    return new_ledger(allocatable)


def _sizes(distinct: Demands, rows: Sequence[str], devices: Devices) -> Sizes:
    count, nodes = len(distinct.cpu), len(devices.installed)
    others = [distinct.extended.get(name) for name in rows[GPU_ROW + 1 :]]
    columns = [distinct.cpu, distinct.memory, None, None, *others]
    request = np.column_stack([_or_zeros(column, count) for column in columns])
    request[:, PODS_ROW] = 1
    request[:, GPU_ROW] = devices.needed * devices.share.min(axis=1, initial=WHOLE)
    floored = distinct.floored
    if floored is None:
        floored = default_floors(distinct.cpu, distinct.memory)
    return Sizes(
        request,
        np.ascontiguousarray(floored[:, :2]),
        np.ascontiguousarray(floored[:, 2:]),
        int32s(_or_zeros(distinct.node_class, count)),
        np.zeros((1, nodes), np.uint8) if distinct.refusals is None else distinct.refusals,
        np.array([shortage_reason(name) for name in rows], np.uint8),
    )


def _installed(nodes: Sequence[Node]) -> Ints:
    counts = [gpu_count(node.allocatable) for node in nodes]
    for node, count in zip(nodes, counts, strict=True):
        if count > MAX_GPUS_PER_NODE:
            cause = f"node {node.name} has {count:,} GPUs; the limit is {MAX_GPUS_PER_NODE:,}"
            raise node.origin.error(cause)
    return int32s(counts)


def _intern(demands: Demands) -> tuple[Ints, NDArray[np.intp]]:
    """Each pod's size, and one pod of each size."""
    columns = [demands.cpu, demands.memory, demands.gpus, demands.gpu_share, demands.gpu_memory]
    columns += [demands.node_class, demands.shape, *demands.extended.values()]
    columns += [] if demands.floored is None else list(demands.floored.T)
    size_of, distinct = np.zeros(len(demands.gpus), np.int64), min(1, len(demands.gpus))
    for column in columns:
        if column is None or not len(column) or column.min() == column.max():
            continue
        values, codes = _numbered(column)
        if distinct > 1:
            values, codes = _numbered(size_of * len(values) + codes)
        size_of, distinct = codes, len(values)
    example = np.zeros(distinct, np.intp)
    example[size_of] = np.arange(len(size_of))
    return int32s(size_of), example


def _numbered(column: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """`np.unique` with its inverse, but without the slow indirect sort."""
    values = np.unique(column)
    return values, np.searchsorted(values, column)


def _shares(gpus: Floats, stated: Floats, memory: Floats, device_bytes: Floats) -> Floats:
    """[size, build]. Rounded down, so that three thirds fit; above `WHOLE` where none can."""
    fraction = np.where(stated > 0, stated, np.where(memory > 0, 0, np.minimum(gpus, 1)))
    with np.errstate(divide="ignore", invalid="ignore"):
        of_memory = np.where(memory[:, None] > 0, memory[:, None] / device_bytes, 0)
    share = np.floor(np.maximum(fraction[:, None], of_memory) * WHOLE + 1e-3)
    return np.where(gpus[:, None] > 0, np.clip(share, 1, 2 * WHOLE), 0)


def _devices(machines: Sequence[Node], installed: Ints, distinct: Demands) -> Devices:
    gpus, stated, memory = (
        _or_zeros(column, len(distinct.gpus))
        for column in (distinct.gpus, distinct.gpu_share, distinct.gpu_memory)
    )
    nodes, most = len(installed), int(installed.max(initial=0))
    by_node = [device_memory(node) for node in machines] if memory.any() else np.zeros(nodes)
    memories, build = np.unique(by_node, return_inverse=True)
    count = int32s(np.minimum(np.ceil(gpus), MAX_GPUS_PER_NODE + 1))
    share = _shares(gpus, stated, memory, memories)
    shared = (count > 0) & (share < WHOLE).any(axis=1)
    if most > MAX_MASKED_SLOTS and (shared & (count > 1)).any():
        limit = f"nodes of at most {MAX_MASKED_SLOTS} GPUs"
        raise InputError(f"a pod that shares several GPUs needs {limit}; one has {most:,}")
    width = most if shared.any() else 0
    if nodes * width > MAX_SHARED_GPUS:
        cause = f"{nodes:,} nodes of up to {most:,} GPUs are too many to share"
        raise InputError(f"{cause}; the limit is {MAX_SHARED_GPUS:,} GPUs")
    kinds, kind = np.unique(np.where(shared, 0, np.minimum(count, most)), return_inverse=True)
    return Devices(
        installed=installed,
        untouched=installed.copy(),
        free=np.full((nodes, width), CLOSED),
        slots=np.zeros(nodes, np.int32),
        build=int32s(build),
        needed=count,
        share=np.ascontiguousarray(share),
        kind=int32s(kind),
        residents=np.zeros((nodes, len(kinds)), np.int32),
        kinds=np.zeros(nodes, np.int32),
        changed=np.zeros(nodes, np.int64),
    )
