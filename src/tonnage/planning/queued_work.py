"""Jobs that wait in Kueue. A plan leaves room for them, but buys no node for a backlog."""

import dataclasses
import itertools
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from tonnage.model.cluster import Cluster
from tonnage.model.gangs import Gang
from tonnage.model.kueue import Flavor, Kueue
from tonnage.model.pod import PodSpec
from tonnage.model.workload import Workload
from tonnage.scheduling.pods import PodOptions, pods_of
from tonnage.scheduling.snapshot import ClusterSnapshot


def with_queued_work(cluster: Cluster) -> tuple[Cluster, dict[str, str]]:
    """The cluster with the queued jobs as demand, and the nodes that must stay for them, with why.

    Jobs that fit beside what runs keep the nodes that they would take. The others wait for running
    work to end, so every node that could hold one of their pods stays. Kueue may give a job any of
    its queue's flavors, so this is done for each; as demand, it has the first.
    """
    specs = {
        each.key: _admitted_specs(each.template, each.gang, cluster.kueue)
        for each in cluster.workloads
        if each.gang and each.gang.queued
    }
    if not specs:
        return cluster, {}
    pinned: dict[str, str] = {}
    waiting: set[str] = set()
    for choice in reversed(range(max(map(len, specs.values())) if cluster.nodes else 0)):
        waiting = _pin_nodes(_admitted(cluster, specs, choice), pinned)
    return _admitted(cluster, specs, 0, waiting), pinned


def _admitted_specs(spec: PodSpec, gang: Gang, kueue: Kueue) -> list[PodSpec]:
    """With the labels and tolerations of each choice of flavors that its selector allows."""
    local = kueue.local_queues.get((gang.namespace, gang.queue))
    queue = kueue.cluster_queues.get(local.cluster_queue) if local else None
    requests = spec.requests()
    groups = [
        [kueue.flavors.get(name, Flavor()) for name in group.quotas]
        for group in (queue.groups if queue else ())
        if not requests.keys().isdisjoint(group.resources)
    ]
    found = []
    for flavors in itertools.product(*groups):
        labels = {key: value for each in flavors for key, value in each.node_labels.items()}
        if all(spec.node_selector.get(key, value) == value for key, value in labels.items()):
            tolerations = sum((each.tolerations for each in flavors), spec.tolerations)
            selector = {**spec.node_selector, **labels}
            found.append(replace(spec, node_selector=selector, tolerations=tolerations))
    return found or [spec]


def _admitted(
    cluster: Cluster,
    specs: Mapping[str, Sequence[PodSpec]],
    choice: int,
    but_for: Collection[str] = (),
) -> Cluster:
    def started(workload: Workload) -> Workload:
        gang, own = workload.gang, specs.get(workload.key)
        if gang is None or own is None or gang.key in but_for:
            return workload
        template = own[min(choice, len(own) - 1)]
        return replace(workload, replicas=gang.count_of(workload.key), template=template)

    return dataclasses.replace(cluster, workloads=list(map(started, cluster.workloads)))


def _pin_nodes(cluster: Cluster, pinned: dict[str, str]) -> set[str]:
    """Returns the keys of the jobs that do not fit."""
    found = pods_of(cluster, cluster.nodes, PodOptions(terminating=False))
    snapshot = ClusterSnapshot(cluster, cluster.nodes, found.pods)
    jobs = {
        pod: gang
        for pod in snapshot.pending()
        if (gang := cluster.gang_of(snapshot.pods[pod])) and gang.queued
    }
    left = snapshot.schedule_with_retries(sorted(jobs, key=lambda pod: jobs[pod].created or "~"))
    for pod in {snapshot.size_of(pod): pod for pod in reversed(left)}.values():
        for node in snapshot.could_hold(pod, snapshot.up_nodes()):
            pinned[snapshot.nodes[node].name] = f"{_waits(jobs[pod])}, and could run on it"
    for pod in sorted(jobs.keys() - left):
        node = snapshot.node_of[pod]
        pinned[snapshot.nodes[node].name] = f"{_waits(jobs[pod])}, and would run on it"
    return {jobs[pod].key for pod in left}


def _waits(gang: Gang) -> str:
    return f"{gang.key} waits in the queue {gang.queue}"
