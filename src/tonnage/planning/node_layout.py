"""Nodes, and which pod is on which: what every way of planning ends in."""

import dataclasses
import itertools
from collections.abc import Collection
from dataclasses import dataclass, field

from msgspec.structs import replace

from tonnage.engine.ledger import NO_NODE
from tonnage.engine.reasons import FEASIBLE
from tonnage.model.cluster import Cluster
from tonnage.model.node import Node
from tonnage.model.pod import Pod
from tonnage.model.selectors import HOSTNAME
from tonnage.scheduling.explain import never_fits
from tonnage.scheduling.failover import Exposure
from tonnage.scheduling.gangs import NO_GANG
from tonnage.scheduling.snapshot import ClusterSnapshot


@dataclass(frozen=True)
class Unplaced:
    """A pod that has no node in a plan."""

    pod: str
    workload: str
    reason: str


@dataclass(frozen=True)
class Landing:
    """The node that an evicted pod goes to."""

    pod: str
    node: str


@dataclass(frozen=True)
class Removal:
    """A node to drain and remove."""

    node: str
    node_type: str
    hourly_cost: float
    #: Where the scheduler puts its pods.
    moves: list[Landing]


@dataclass(frozen=True)
class Kept:
    """One of today's nodes, and why it stays."""

    node: str
    reason: str
    #: Whether no other node could take its place.
    pinned: bool = False


@dataclass
class Layout:
    """Nodes, with the pods on them."""

    #: Each has a price.
    nodes: list[Node]
    #: Each has its node, and its requests under this layout.
    pods: list[Pod]
    unplaced: list[Unplaced] = field(default_factory=list)
    exposures: list[Exposure] = field(default_factory=list)
    #: In the order in which to run them.
    drains: list[Removal] = field(default_factory=list)
    #: Where nodes may be cordoned and yet stay: all that are cordoned, in the order of the drains.
    cordoned: list[str] = field(default_factory=list)
    #: The nodes that are cordoned with those that go, but stay. Some are drained, to be spares.
    uncordoned: list[str] = field(default_factory=list)
    kept: list[Kept] = field(default_factory=list)
    #: The pods to evict for a pending one, each with that pod.
    evictions: dict[str, str] = field(default_factory=dict)
    #: The workloads whose new size parts a pod from its partner or its zone, with the reason.
    parted: dict[str, str] = field(default_factory=dict)

    @property
    def removals(self) -> list[Removal]:
        staying = set(self.uncordoned)
        return [each for each in self.drains if each.node not in staying]

    @property
    def hourly_cost(self) -> float:
        return sum(node.hourly_price or 0 for node in self.nodes)

    @property
    def rank(self) -> tuple[int, int, float, int]:
        """Lower is better."""
        exposed = len({pod for each in self.exposures for pod in each.pods})
        return len(self.unplaced), exposed, round(self.hourly_cost, 6), len(self.nodes)


def as_dumped(cluster: Cluster) -> Layout:
    names = {node.name for node in cluster.nodes}
    live = [pod for pod in cluster.pods if not (pod.finished or pod.terminating)]
    waiting = [Unplaced(pod.key, pod.workload, "pending") for pod in live if pod.node is None]
    return Layout(list(cluster.nodes), [pod for pod in live if pod.node in names], waiting)


def layout_of(snapshot: ClusterSnapshot) -> Layout:
    """The nodes that are up, once the pending pods have been tried again."""
    snapshot.schedule_with_retries(snapshot.pending())
    nodes, up = snapshot.nodes, snapshot.up_nodes()
    pods = [
        replace(pod, node=nodes[home].name)
        for pod, home in zip(snapshot.pods, snapshot.node_of.tolist(), strict=True)
        if home != NO_NODE
    ]
    causes: dict[tuple[int, int], str] = {}
    unplaced = []
    for index in snapshot.pending():
        alike, pod = snapshot.equivalence_class(index), snapshot.pods[index]
        if alike not in causes:
            causes[alike] = _why_unplaced(snapshot, index)
        unplaced.append(Unplaced(pod.key, pod.workload, causes[alike]))
    for node in up:
        for pod in (snapshot.pods[index] for index in snapshot.oversized_daemons.get(node, ())):
            a_node = snapshot.words.units.a_node
            reason = f"{a_node} of type {nodes[node].type_name} is too small for it"
            unplaced.append(Unplaced(pod.key, pod.workload, reason))
    return Layout([nodes[node] for node in up], pods, unplaced)


def _why_unplaced(snapshot: ClusterSnapshot, pod: int) -> str:
    gang = int(snapshot.gangs.of_pod[pod])
    if gang != NO_GANG and (snapshot.filter_reasons(pod) == FEASIBLE).any():
        return f"its gang starts with {snapshot.gangs.minimum[gang]:,} pods or none, and fewer fit"
    if snapshot.could_hold(pod, range(len(snapshot.nodes))):
        return snapshot.explain(pod)
    state = snapshot.state
    return never_fits(state, snapshot.size_of(pod), state.allocatable, snapshot.words)


def with_unplaced(layout: Layout, keys: Collection[str], reason: str) -> Layout:
    waiting = [Unplaced(pod.key, pod.workload, reason) for pod in layout.pods if pod.key in keys]
    pods = [pod for pod in layout.pods if pod.key not in keys]
    return dataclasses.replace(layout, pods=pods, unplaced=[*layout.unplaced, *waiting])


def renumbered(layout: Layout, taken: Collection[str]) -> Layout:
    """New nodes named in sequence, and not by their place among the candidates."""
    free_names = (f"{'new' if taken else 'node'}-{n}" for n in itertools.count(1))
    unused = (name for name in free_names if name not in taken)
    names = {node.name: next(unused) for node in layout.nodes if node.made_from}
    if not names:
        return layout
    nodes = [
        replace(node, name=names[node.name], labels={**node.labels, HOSTNAME: names[node.name]})
        if node.name in names
        else node
        for node in layout.nodes
    ]
    pods = []
    for pod in layout.pods:
        if name := names.get(pod.node or ""):
            own = pod.name.removesuffix(pod.node or "") + name if pod.per_node else pod.name
            pod = replace(pod, name=own, node=name, pinned_to=pod.pinned_to and name)
        pods.append(pod)
    exposures = [dataclasses.replace(e, name=names.get(e.name, e.name)) for e in layout.exposures]
    drains = [
        dataclasses.replace(
            each, moves=[Landing(m.pod, names.get(m.node, m.node)) for m in each.moves]
        )
        for each in layout.drains
    ]
    return dataclasses.replace(layout, nodes=nodes, pods=pods, exposures=exposures, drains=drains)
