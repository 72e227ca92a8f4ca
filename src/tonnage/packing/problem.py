"""What there is to pack: the nodes with what already runs on them, and the pods in order."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from msgspec.structs import replace

from tonnage.engine.devices import OVERFLOWED
from tonnage.engine.kernel import Floats, Ints, Longs
from tonnage.engine.ledger import GPU_ROW, PODS_ROW
from tonnage.errors import InputError
from tonnage.model.cluster import Cluster
from tonnage.model.gpus import is_time_sliced
from tonnage.model.node import Node
from tonnage.model.pod import Pod
from tonnage.model.resources import counts_volumes
from tonnage.model.result import Skipped
from tonnage.model.wording import counted, some
from tonnage.packing.result import NeverFits
from tonnage.scheduling.caveats import Unmodelled, cluster_profile, ignored_by_policies
from tonnage.scheduling.constraints import RuleBuilder
from tonnage.scheduling.demands import Demands, default_floors, demands_of
from tonnage.scheduling.explain import never_fits
from tonnage.scheduling.gangs import NO_GANG, GangIndex
from tonnage.scheduling.interning import RowTable, int32s
from tonnage.scheduling.node_classes import Mask, NodeIndex
from tonnage.scheduling.pods import PodOptions, pods_of
from tonnage.scheduling.shapes import ShapeIndex, ShapeTable
from tonnage.scheduling.state import ClusterState
from tonnage.scheduling.volumes import VolumeIndex

_AMOUNTS = ("cpu", "memory", "gpus", "gpu_share", "gpu_memory")


class Residents(NamedTuple):
    """Pods that are on their nodes before the packing starts."""

    sizes: Ints
    nodes: Ints
    held: Longs


@dataclass(frozen=True)
class PackingProblem:
    """The nodes, and the pods to pack on them."""

    node_names: list[str]
    #: The pods to pack, and the size of each.
    pod_names: pl.Series
    sizes: Ints
    #: Among the pods to pack. A gang's minimum is less the pods of it that run.
    gangs: GangIndex
    #: With only the daemons, and with the running pods too.
    bare: ClusterState
    state: ClusterState
    daemons: Residents
    running: Residents
    #: [size]: whether any node could hold it, were there nothing else to pack.
    possible: Mask
    #: The ledger row that load and order are measured in.
    lead: int
    unmodelled: list[Unmodelled]
    notes: list[str]
    skipped: list[Skipped]

    @property
    def capacity(self) -> Floats:
        totals: Floats = self.state.allocatable.sum(axis=1)
        return totals

    def never_fitting(self) -> list[NeverFits]:
        pods, room = np.flatnonzero(~self.possible[self.sizes]), np.maximum(self.bare.free, 0)
        beside = " beside its DaemonSets" if len(self.daemons.sizes) else ""
        sizes = self.sizes[pods].tolist()
        reasons = {size: never_fits(self.bare, size, room, beside=beside) for size in set(sizes)}
        names = self.pod_names.gather(pods)
        return [NeverFits(name, reasons[size]) for name, size in zip(names, sizes, strict=True)]


@dataclass
class _Selection:
    """The pods that come with their node, those that stay on theirs, and those to pack."""

    daemons: list[Pod] = field(default_factory=list)
    running: list[Pod] = field(default_factory=list)
    waiting: list[Pod] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


def build_problem(
    nodes: Sequence[Node], cluster: Cluster, lists: Sequence[pl.DataFrame], *, repack: bool = False
) -> PackingProblem:
    """The cluster's waiting pods come first, then each of the `pod_frame` lists."""
    chosen = _select(cluster, nodes, repack=repack)
    if chosen.running and not (chosen.waiting or lists):
        chosen = _select(cluster, nodes, repack=True)
        chosen.notes.append("No pod is pending, so the running pods are packed again from empty.")
    elif chosen.running:
        running = counted(len(chosen.running), "running pod")
        chosen.notes.append(f"The packing leaves {running} in place; --repack starts from empty.")
    names = pl.concat(
        [pl.Series("name", [pod.key for pod in chosen.waiting], pl.String)]
        + [rows["name"] for rows in lists]
    )
    if not len(names):
        raise InputError("there are no pods to pack; name a file of them, or use --generate")

    index, resident = NodeIndex(nodes), [*chosen.daemons, *chosen.running]
    demands, rules, free_shape = _demands_of_pods([*resident, *chosen.waiting], cluster, index)
    if lists:
        demands = _with_rows(demands, pl.concat(lists, how="diagonal_relaxed"), index, free_shape)
    bare = ClusterState(nodes, demands, rules, version=cluster.version)
    homes = int32s([index.position[pod.node or pod.pinned_to or ""] for pod in resident])
    first_running, first_waiting = len(chosen.daemons), len(resident)
    daemons = _bind(bare, bare.size_of[:first_running], homes[:first_running])
    state, sizes = bare.copy(), bare.size_of[first_waiting:]
    others = _bind(state, bare.size_of[first_running:first_waiting], homes[first_running:])
    return PackingProblem(
        node_names=[node.name for node in nodes],
        pod_names=names,
        sizes=sizes,
        gangs=_gangs(cluster, chosen, len(sizes)),
        bare=bare,
        state=state,
        daemons=daemons,
        running=others,
        possible=bare.fitting_sizes(),
        lead=_lead_row(state, sizes),
        unmodelled=_unhonoured(chosen.waiting, cluster),
        notes=[*chosen.notes, *_notes(nodes, state, others, has_lists=bool(lists))],
        skipped=chosen.skipped,
    )


def _select(cluster: Cluster, nodes: Sequence[Node], *, repack: bool) -> _Selection:
    found = pods_of(cluster, nodes, PodOptions(terminating=not repack, queued=True))
    chosen = _Selection(skipped=found.skipped)
    names = {node.name for node in nodes}
    for pod in found.pods:
        if pod.per_node:
            chosen.daemons.append(pod)
        elif pod.nominated in names and not repack:
            chosen.running.append(replace(pod, node=pod.nominated))
        else:
            (chosen.running if pod.node and not repack else chosen.waiting).append(pod)
    if homeless := found.on_unknown_nodes:
        chosen.notes.append(
            f"Pods on nodes that are not in the input are packed: {some(homeless)}."
        )
    return chosen


def _gangs(cluster: Cluster, chosen: _Selection, pod_count: int) -> GangIndex:
    gangs = GangIndex(cluster, [*chosen.waiting, *chosen.running])
    waiting = len(chosen.waiting)
    for number, members in enumerate(gangs.members):
        gangs.members[number] = [pod for pod in members if pod < waiting]
        gangs.minimum[number] -= len(members) - len(gangs.members[number])
    gangs.of_pod = np.pad(gangs.of_pod[:waiting], (0, pod_count - waiting), constant_values=NO_GANG)
    return gangs


def _demands_of_pods(
    pods: Sequence[Pod], cluster: Cluster, index: NodeIndex
) -> tuple[Demands, RuleBuilder, int]:
    """With the rules between the pods, and the shape of a pod that no rule concerns."""
    table = ShapeTable(pods, cluster)
    shapes, asked = table.shapes, demands_of(table, index, pooled_gpus=True)
    # A policy does the scoring, so the profile only supplies default constraints.
    profiles = [replace(cluster_profile(cluster), score_weights={})] * len(shapes)
    rules = RuleBuilder(cluster, profiles, index, ShapeIndex(shapes, cluster), asked.classes)
    shape = np.where(rules.entangled(), np.arange(len(shapes)), len(shapes))
    demands = dataclasses.replace(asked.demands, shape=shape).take(int32s(table.of_pod))
    return demands, rules, len(shapes)


def _with_rows(pods: Demands, rows: pl.DataFrame, index: NodeIndex, shape: int) -> Demands:
    """A table's pods avoid cordoned nodes and other GPU models, and no more."""
    refusals = RowTable(np.zeros(len(index.nodes), np.uint8))
    for row in () if pods.refusals is None else pods.refusals:
        refusals.number(row)
    rows = rows.fill_null(0)
    classes = {
        models: refusals.number(index.cordoned | ~index.with_gpu_model(models))
        for models in rows["gpu_models"].unique(maintain_order=True)
    }
    added: dict[str, Any] = {name: rows[name].to_numpy() for name in _AMOUNTS} | {
        "node_class": rows["gpu_models"].replace_strict(classes).to_numpy(),
        "shape": np.full(len(rows), shape),
    }
    added["floored"] = default_floors(added["cpu"], added["memory"])
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(pods, name), column]) for name, column in added.items()
    }
    extended = {name: np.pad(column, (0, len(rows))) for name, column in pods.extended.items()}
    return Demands(**columns, extended=extended, offered=pods.offered, refusals=refusals.array())


def _bind(state: ClusterState, sizes: Ints, nodes: Ints) -> Residents:
    order = state.largest_shares_first(sizes)
    return Residents(sizes[order], *state.force(sizes[order], nodes[order]))


def _lead_row(state: ClusterState, sizes: Ints) -> int:
    """GPUs if pods ask for them and nodes have them; otherwise whatever is in most demand."""
    request = state.request
    demand = np.bincount(sizes, minlength=len(request)) @ request
    capacity = state.allocatable.sum(axis=1)
    pressure = np.divide(demand, capacity, out=np.zeros(len(demand)), where=capacity > 0)
    pressure[[counts_volumes(name) for name in state.resources]] = 0
    if pressure[GPU_ROW]:
        return GPU_ROW
    return int(pressure.argmax()) if pressure.any() else PODS_ROW


def _notes(
    nodes: Sequence[Node], state: ClusterState, running: Residents, *, has_lists: bool
) -> list[str]:
    notes = []
    if sliced := [node.name for node in nodes if is_time_sliced(node)]:
        notes.append(f"Each time-sliced replica counts as a GPU of its own: {some(sliced)}.")
    if has_lists and any(node.taints for node in nodes):
        notes.append("Pods from tables and --generate are taken to tolerate every taint.")
    if (state.gpus.free >= 0).any():
        notes.append("Which GPU each running pod shares is a guess: they are packed tightly.")
    if over := np.unique(running.nodes[running.held == OVERFLOWED]).tolist():
        notes.append(
            f"Running pods do not fit the GPUs of {counted(len(over), 'node')}, whose idle GPU is "
            f"therefore a guess: {some([nodes[each].name for each in over])}."
        )
    return notes


def _unhonoured(waiting: Sequence[Pod], cluster: Cluster) -> list[Unmodelled]:
    """What a real scheduler would take into account and a packing policy does not."""
    carriers: dict[str, list[str]] = defaultdict(list)
    volumes = VolumeIndex(cluster, waiting)
    for pod in waiting:
        for what in (*_unhonoured_in(pod), *sorted(volumes.caveats(pod))):
            carriers[what].append(pod.key)
    return [Unmodelled(what, keys) for what, keys in carriers.items()]


def _unhonoured_in(pod: Pod) -> Iterator[str]:
    if any(not each.hard for each in pod.spec.spread):
        yield "soft topology spread"
    if pod.spec.priority:
        yield "priority and preemption"
    yield from ignored_by_policies(pod.spec)
