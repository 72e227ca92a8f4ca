"""Applies a user's changes to a cluster, giving the nodes and pods to place."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from tonnage.errors import InputError
from tonnage.model.cluster import Cluster
from tonnage.model.constraints import CORDON_TAINT
from tonnage.model.node import Node
from tonnage.model.pod import Pod
from tonnage.model.result import Skipped
from tonnage.model.selectors import parse_selector, selects
from tonnage.model.wording import some
from tonnage.model.workload import Workload, by_name
from tonnage.scheduling.eviction import EvictionRules
from tonnage.scheduling.kueue_holds import held_by_kueue
from tonnage.scheduling.pods import PodOptions, PodSet, pods_of


@dataclass(frozen=True)
class Changes:
    """What the user asks to try."""

    #: The files whose workloads get their missing replicas.
    added_files: Collection[str] = ()
    replicas: Mapping[str, int] = field(default_factory=dict)
    added_nodes: Sequence[Node] = ()
    #: Node names or label selectors.
    removed: Sequence[str] = ()
    drained: Sequence[str] = ()
    lose_empty_dirs: bool = False


@dataclass(frozen=True)
class BlockedEviction:
    """A pod that a drain cannot, or should not, evict. It stays on its node."""

    pod: str
    node: str
    reason: str


@dataclass
class Situation:
    """The nodes and pods after the changes."""

    nodes: list[Node]
    #: Those without a node are to be placed.
    pods: list[Pod]
    notes: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    blocked: list[BlockedEviction] = field(default_factory=list)
    #: By `Pod.gang`, why Kueue keeps a job from the scheduler.
    held: dict[str, str] = field(default_factory=dict)


def apply_changes(cluster: Cluster, changes: Changes) -> Situation:
    if clash := {n.name for n in cluster.nodes} & {n.name for n in changes.added_nodes}:
        raise InputError(f"the cluster already has a node called {min(clash)}", "--nodes")
    nodes = [*cluster.nodes, *changes.added_nodes]
    names = by_name(cluster.workloads) if changes.replicas else {}
    options = PodOptions(
        missing="named",
        added_files=changes.added_files,
        scaled={_find(name, names).key: count for name, count in changes.replicas.items()},
        unknown_node="left-out",
        queued=True,
    )
    ours = [each for each in cluster.workloads if each.platform == "kubernetes"]
    found = pods_of(dataclasses.replace(cluster, workloads=ours), nodes, options)
    situation = Situation(nodes, found.pods, list(_notes(ours, found, options)), found.skipped)
    if others := [each for each in cluster.workloads if each.platform != "kubernetes"]:
        reason = f"not Kubernetes workloads: {some([each.key for each in others])}"
        situation.skipped.append(Skipped(others[0].origin.file, reason))
    _take_out_nodes(cluster, changes, situation)
    situation.held = held_by_kueue(cluster, changes.added_files)
    return situation


def _notes(workloads: Sequence[Workload], found: PodSet, options: PodOptions) -> Iterator[str]:
    for each in workloads:
        added = each.origin.file in options.added_files and each.key not in options.scaled
        if added and each.live_pods and each.declared and each.kind != "Pod" and not each.per_node:
            yield f"{each.key} already runs; its pods keep their requests."
    if found.scaled_down:
        yield f"Scaling down removes {some(sorted(found.scaled_down))}."
    if found.not_created:
        yield (
            "Replicas that have no pod yet are placed only with --add or --scale: "
            f"{some(found.not_created)}."
        )


def _find(name: str, names: Mapping[str, Sequence[Workload]]) -> Workload:
    found = names.get(name, ())
    if not found:
        raise InputError(f"there is no workload {name!r} in the input", "--scale")
    if len(found) > 1:
        raise InputError(f"{name!r} could be {' or '.join(w.key for w in found)}", "--scale")
    if found[0].per_node:
        raise InputError(f"{found[0].key} runs one pod on each node", "--scale")
    return found[0]


def _take_out_nodes(cluster: Cluster, changes: Changes, situation: Situation) -> None:
    removed = _named_nodes(changes.removed, situation.nodes, "--remove-node")
    drained = _named_nodes(changes.drained, situation.nodes, "--drain") - removed
    if not (removed or drained):
        return
    situation.nodes = [
        _cordoned(node) if node.name in drained else node
        for node in situation.nodes
        if node.name not in removed
    ]
    kept, evicted = [], []
    rules = EvictionRules(cluster, lose_empty_dirs=changes.lose_empty_dirs)
    for pod in situation.pods:
        home = pod.node or pod.pinned_to
        if not (home in removed or (home in drained and not pod.per_node)):
            kept.append(pod)
        elif pod.per_node or pod.terminating:
            continue
        elif pod.node in drained and (reason := rules.obstacle(pod)):
            kept.append(pod)
            situation.blocked.append(BlockedEviction(pod.key, pod.node, reason))
        else:
            evicted.append(pod)
    situation.pods = kept + [replace(pod, node=None, created="", started="") for pod in evicted]
    if bare := [pod.key for pod in evicted if pod.owner is None]:
        situation.notes.append(
            f"No controller would recreate {some(bare)}; they are placed anyway."
        )


def _cordoned(node: Node) -> Node:
    return replace(node, cordoned=True, taints=tuple(dict.fromkeys([*node.taints, CORDON_TAINT])))


def _named_nodes(texts: Sequence[str], nodes: Sequence[Node], flag: str) -> set[str]:
    names = {node.name for node in nodes}
    chosen: set[str] = set()
    for text in texts:
        if set(text.split(",")) <= names:
            chosen.update(text.split(","))
            continue
        selector = parse_selector(text, flag)
        matching = {node.name for node in nodes if selects(selector, node.labels)}
        if not matching:
            raise InputError(f"no node is called or labelled {text!r}", flag)
        chosen |= matching
    return chosen
