"""What a plan must leave as it is: what it does not understand, it neither moves nor shrinks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from tonnage.model.cluster import Cluster
from tonnage.model.node import Node, NodePool
from tonnage.model.partial_dump import why_partial
from tonnage.model.pod import Pod, PodSpec
from tonnage.model.recommendation import Recommendation, Refusal
from tonnage.model.selectors import ARCH, OS, Requirement, Selector
from tonnage.planning.options import PlanOptions
from tonnage.planning.resizing import changes_something, with_specs
from tonnage.scheduling.eviction import EvictionRules, node_obstacle, unmodelled_features
from tonnage.scheduling.node_classes import NodeClasses, NodeIndex
from tonnage.scheduling.pods import PodOptions, pods_of
from tonnage.scheduling.snapshot import KUBERNETES

#: Says which recommendations no patch can carry out.
Unpatchable = Callable[[Sequence[Recommendation]], Iterable[Refusal]]


@dataclass(frozen=True)
class Safeguards:
    """The nodes that must stay and the workloads that must not be restarted, with the reasons."""

    eviction: EvictionRules
    pinned: Mapping[str, str]
    tied: Mapping[str, str]
    #: The workloads with a pod that would stop a drain.
    blocking: frozenset[str]
    #: Why the dump seems to lack pods, if it does.
    partial: str | None

    def refusals(
        self, advice: Sequence[Recommendation], unpatchable: Unpatchable | None
    ) -> list[Refusal]:
        """The changes that would restart a pod that must stay, or that have no patch."""
        changing = {each.workload for each in advice if changes_something(each)}
        tied = {key: why for key, why in self.tied.items() if key in changing}
        found = [Refusal(k, f"a rollout replaces its pods, and {why}") for k, why in tied.items()]
        if unpatchable and changing:
            found += unpatchable([each for each in advice if each.workload not in tied])
        return found


def safeguards_of(cluster: Cluster, options: PlanOptions) -> Safeguards:
    lose_empty_dirs = "empty-dir-loss" in options.allowed
    eviction = EvictionRules(cluster, options.platform.words, lose_empty_dirs=lose_empty_dirs)
    pinned = {node.name: reason for node in cluster.nodes if (reason := node_obstacle(node))}
    tied: dict[str, str] = {}
    blocking = set()
    down = {node.name for node in cluster.nodes if node.ailment and not node.ready}
    for pod in cluster.pods if cluster.nodes else ():
        if pod.node is None or pod.per_node or pod.finished or pod.terminating:
            continue
        if blocker := eviction.blocker(pod):
            blocking.add(pod.workload)
        if tie := eviction.tie(pod):
            tied.setdefault(pod.workload, tie)
        # A node that is down is removed with no eviction to refuse.
        if reason := tie if pod.node in down else blocker or tie:
            pinned.setdefault(pod.node, reason)
    pinned = _wanted_by_unmodelled(cluster) | pinned
    partial = None
    if options.platform is KUBERNETES and "partial-dump" not in options.allowed:
        partial = why_partial(cluster)
    if partial:
        pinned = {node.name: "the dump may lack its pods" for node in cluster.nodes} | pinned
    return Safeguards(eviction, pinned, tied, frozenset(blocking), partial)


def with_closed_nodes(nodes: Iterable[Node]) -> list[Node]:
    return [node if node.is_capacity else replace(node, closed=True) for node in nodes]


def with_platforms_kept(
    cluster: Cluster, pools: Sequence[NodePool], architectures: Sequence[str]
) -> Cluster:
    """Keep each workload on the operating systems and architectures that it is seen to run on.

    A manifest does not say what its images are built for. `architectures` are open to all.
    """
    offered = [each.labels for pool in pools for each in pool.node_types]
    labels = [*(node.labels for node in cluster.nodes), *offered]
    known = {key: {each[key] for each in labels if key in each} for key in (OS, ARCH)}
    if not cluster.nodes or all(len(values) < 2 for values in known.values()):
        return cluster
    known[ARCH] -= set(architectures)
    nodes, foreign = {node.name: node.labels for node in cluster.nodes}, {}
    for workload in (each for each in cluster.workloads if not each.per_node):
        homes = [nodes[pod.node] for pod in workload.pods if pod.node in nodes]
        seen = {key: {each[key] for each in homes if key in each} for key in known}
        # A workload that has not run yet is for Linux, unless it selects another system.
        if not homes and "linux" in known[OS] and not _may_choose_system(workload.template):
            seen[OS] = {"linux"}
        others = {key: tuple(sorted(known[key] - seen[key])) for key in known if seen[key]}
        foreign[workload.key] = tuple(Requirement(k, "NotIn", v) for k, v in others.items() if v)

    def kept(workload: str, spec: PodSpec) -> PodSpec:
        requirements: Selector = foreign.get(workload, ())
        return replace(spec, foreign_platforms=requirements) if requirements else spec

    return with_specs(cluster, kept)


def foreign_nodes(pods: Iterable[Pod], nodes: Sequence[Node]) -> dict[str, frozenset[str]]:
    """By workload, the nodes of another platform that the scheduler would accept for it."""
    specs = {pod.workload: pod.spec for pod in pods if pod.spec.foreign_platforms}
    index = NodeIndex(nodes)
    classes, found = NodeClasses(index), {}
    for workload, spec in specs.items():
        own, open_to_it = index.selected(spec.foreign_platforms), classes.of(spec)
        foreign = open_to_it.selected & open_to_it.tolerated & ~own & ~index.closed
        if foreign.any():
            found[workload] = frozenset(
                nodes[each].name for each in np.flatnonzero(foreign).tolist()
            )
    return found


def _may_choose_system(spec: PodSpec) -> bool:
    return bool(spec.node_selector or spec.affinity.node_affinity.required or spec.runtime_class)


def _wanted_by_unmodelled(cluster: Cluster) -> dict[str, str]:
    """Which node such a pod will need is not known, so all that it could select stay."""
    if not (cluster.nodes and cluster.pods):
        return {}
    templates = [each.template for each in cluster.workloads]
    waiting = [pod for pod in cluster.pods if pod.node is None and not pod.finished]
    if any(each.has_inexact_claims for each in templates):
        waiting = [p for p in pods_of(cluster, cluster.nodes, PodOptions()).pods if p.node is None]
    waiting = [pod for pod in waiting if not (pod.per_node or pod.terminating)]
    features = unmodelled_features(cluster, waiting)
    classes, pinned = NodeClasses(NodeIndex(cluster.nodes)), {}
    for pod in {id(pod.spec): pod for pod in waiting if pod.key in features}.values():
        node_class = classes.of(pod.spec)
        reason = f"{pod.key} may need it, and relies on what is not modelled: {features[pod.key]}"
        for index in np.flatnonzero(node_class.selected & node_class.tolerated):
            pinned[cluster.nodes[index].name] = reason
    return pinned
