"""Which pods exist, and where daemons run: one answer for every command.

What a pod asks for is `PodSpec.requests` and, for GPUs, `model.gpus.gpu_request`.
"""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from msgspec.structs import replace

from tonnage.model.cluster import Cluster
from tonnage.model.node import Node
from tonnage.model.pod import FINISHED, Pod
from tonnage.model.replicas import daemon_pods, new_replicas
from tonnage.model.result import Skipped
from tonnage.model.wording import counted
from tonnage.model.workload import MAX_REPLICAS, Workload
from tonnage.scheduling.node_classes import NodeClasses, NodeIndex


@dataclass(frozen=True)
class PodOptions:
    """The ways in which commands may differ about which pods count."""

    #: Whose controllers create their missing pods: every workload's, or only those that are
    #: `added_files` or `scaled`. Manifests with no pod among them always do.
    missing: Literal["all", "named"] = "all"
    added_files: Collection[str] = ()
    #: Replica counts by workload key, in place of the stated ones. Surplus pods go.
    scaled: Mapping[str, int] = field(default_factory=dict)
    #: A pod whose node is not in the input needs a new one, is left out, or keeps that node.
    unknown_node: Literal["pending", "left-out", "kept"] = "pending"
    #: Whether a pod that is being deleted still holds its room.
    terminating: bool = True
    #: Whether a CronJob that is between runs in a dump counts with one run.
    idle_cron_jobs: bool = False
    #: The replicas of an autoscaled workload: as stated; at least its minimum; its peak in
    #: `peak_replicas`, or failing that its maximum; or its maximum.
    autoscaled: Literal["stated", "current", "peak", "max"] = "stated"
    peak_replicas: Mapping[str, int] = field(default_factory=dict)
    #: Whether to make the extra pods of each workload's rolling update.
    surge: bool = False
    #: Whether a job that waits in Kueue has the pods that it would start with.
    queued: bool = False


@dataclass
class PodSet:
    """The pods of a cluster. Those without a node are to be placed."""

    #: New daemons, then the input's pods in their order, then new replicas.
    pods: list[Pod] = field(default_factory=list)
    #: What every new node runs.
    daemon_sets: list[Workload] = field(default_factory=list)
    #: The keys of the pods that exist only at an autoscaler's peak.
    at_peak_only: set[str] = field(default_factory=set)
    #: By workload, the extra pods of a rolling update. They are not among `pods`.
    surges: dict[str, list[Pod]] = field(default_factory=dict)
    #: The keys of the pods whose node is not in the input, and of those that scaling down removes.
    on_unknown_nodes: list[str] = field(default_factory=list)
    scaled_down: list[str] = field(default_factory=list)
    #: The keys of the workloads whose missing replicas were not created.
    not_created: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


def pods_of(cluster: Cluster, nodes: Sequence[Node], options: PodOptions) -> PodSet:
    """`nodes` are the cluster's own and any that the user adds."""
    found = PodSet(daemon_sets=_daemon_sets(cluster))
    _add_daemons(found, cluster, nodes, options)
    _add_existing(found, cluster, {node.name for node in nodes}, options)
    # Most workloads of a dump need no new pod, and so no free name.
    taken = functools.cache(lambda: {pod.key for pod in cluster.pods})
    for workload in cluster.workloads:
        if not workload.per_node:
            _add_replicas(found, cluster, workload, taken, options)
        if len(found.pods) > MAX_REPLICAS:
            raise workload.origin.error(f"more than {MAX_REPLICAS:,} pods in all")
    if surplus := set(found.scaled_down):
        found.pods = [pod for pod in found.pods if pod.key not in surplus]
    return found


def missing_daemons(daemon_sets: Sequence[Workload], nodes: Sequence[Node]) -> list[Pod]:
    """A pod of each for every node that it should run on and does not."""
    if not (daemon_sets and nodes):
        return []
    classes = NodeClasses(NodeIndex(nodes))
    pods = []
    for workload in daemon_sets:
        node_class = classes.of(workload.template)
        served = {pod.node or pod.pinned_to for pod in workload.live_pods}
        eligible = np.flatnonzero(node_class.selected & node_class.tolerated).tolist()
        names = (nodes[index].name for index in eligible)
        pods += daemon_pods(workload, (name for name in names if name not in served))
    return pods


def _daemon_sets(cluster: Cluster) -> list[Workload]:
    """DaemonSets, and the static pods that most of today's nodes have."""
    return [
        workload
        for workload in cluster.workloads
        if workload.per_node
        and (
            workload.kind != "StaticPod" or len(workload.live_pods) > max(1, len(cluster.nodes) / 2)
        )
    ]


def _is_added(workload: Workload, cluster: Cluster, options: PodOptions) -> bool:
    return not cluster.pods or workload.origin.file in options.added_files


def _add_daemons(
    found: PodSet, cluster: Cluster, nodes: Sequence[Node], options: PodOptions
) -> None:
    """A dump with pods of a DaemonSet shows on which of its nodes that runs."""
    todays = {node.name for node in cluster.nodes}
    starting = [
        each
        for each in found.daemon_sets
        if _is_added(each, cluster, options) or (options.missing == "all" and not each.pods)
    ]
    daemons = missing_daemons(starting, [node for node in nodes if node.name in todays])
    daemons += missing_daemons(found.daemon_sets, [n for n in nodes if n.name not in todays])
    # They start as soon as their node exists, so they come before other pods of their priority.
    found.pods += [replace(pod, created="0") for pod in daemons]


def _add_existing(
    found: PodSet, cluster: Cluster, node_names: Collection[str], options: PodOptions
) -> None:
    left_out: Counter[tuple[str, str]] = Counter()
    for pod in cluster.pods:
        home = pod.node or pod.pinned_to
        elsewhere = home is not None and home not in node_names
        if pod.phase in FINISHED or (pod.terminating and not (options.terminating and pod.node)):
            left_out[pod.origin.file, "finished or deleted, and so holding nothing"] += 1
        elif not elsewhere:
            found.pods.append(pod)
        elif options.unknown_node == "kept":
            found.pods.append(pod)
            found.on_unknown_nodes += [pod.key] if pod.node else []
        elif options.unknown_node == "left-out" or pod.per_node or pod.terminating:
            left_out[pod.origin.file, "running on nodes that are not in the input"] += 1
        else:
            found.pods.append(replace(pod, node=None))
            found.on_unknown_nodes.append(pod.key)
    found.skipped += [
        Skipped(file, f"{counted(count, 'pod')} {why}") for (file, why), count in left_out.items()
    ]


def _add_replicas(
    found: PodSet,
    cluster: Cluster,
    workload: Workload,
    taken: Callable[[], set[str]],
    options: PodOptions,
) -> None:
    live, wanted = workload.live_pods, options.scaled.get(workload.key)
    if wanted is not None:
        found.scaled_down += [pod.key for pod in _in_order_of_survival(workload, live)[wanted:]]
    elif options.queued and workload.gang and workload.gang.queued:
        wanted = workload.gang.count_of(workload.key)
    elif _is_added(workload, cluster, options):
        wanted = workload.replicas
    elif workload.kind == "CronJob":
        wanted = workload.replicas if options.idle_cron_jobs else 0
    elif options.missing == "all":
        wanted = workload.replicas
    else:
        found.not_created += [workload.key] if len(live) < workload.replicas else []
        return
    steady, peak = _replica_range(workload, max(wanted, len(live)), options)
    surge = workload.surge if options.surge else 0
    if peak + surge == len(live):
        return
    added = new_replicas(workload, peak - len(live) + surge, taken())
    found.pods += added[: peak - len(live)]
    found.at_peak_only.update(pod.key for pod in added[steady - len(live) : peak - len(live)])
    if surge:
        found.surges[workload.key] = added[peak - len(live) :]


def _replica_range(workload: Workload, stated: int, options: PodOptions) -> tuple[int, int]:
    """The replicas that always run, and those at the autoscaler's peak."""
    scaler = workload.autoscaler
    if scaler is None or options.autoscaled == "stated":
        return stated, stated
    steady = max(stated, scaler.min_replicas)
    peak = options.peak_replicas.get(workload.key, scaler.max_replicas)
    by_choice = {"current": steady, "peak": peak, "max": scaler.max_replicas}
    return steady, max(steady, by_choice[options.autoscaled])


def _in_order_of_survival(workload: Workload, pods: Iterable[Pod]) -> list[Pod]:
    """A StatefulSet deletes its highest ordinals. Others delete pending pods, then the newest."""
    if workload.kind == "StatefulSet":
        return sorted(pods, key=lambda pod: (len(pod.name), pod.name))
    return sorted(pods, key=lambda pod: (pod.node is None, pod.created))
