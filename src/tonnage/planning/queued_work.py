"""Jobs that wait in Kueue. A plan leaves room for them, but buys no node for a backlog."""

import dataclasses

from msgspec.structs import replace

from tonnage.model.cluster import Cluster
from tonnage.model.gangs import Gang
from tonnage.model.workload import Workload
from tonnage.scheduling.pods import PodOptions, pods_of
from tonnage.scheduling.snapshot import ClusterSnapshot


def with_queued_work(cluster: Cluster) -> tuple[Cluster, dict[str, str]]:
    """The cluster with the queued jobs as demand, and the nodes that must stay for them, with why.

    Jobs that fit beside what runs keep the nodes that they would take. The others wait for running
    work to end, so every node that could hold one of their pods stays.
    """
    queued = {key for key, gang in cluster.gangs.items() if gang.queued}
    if not queued:
        return cluster, {}
    pinned: dict[str, str] = {}
    if cluster.nodes:
        found = pods_of(cluster, cluster.nodes, PodOptions(terminating=False, queued=True))
        snapshot = ClusterSnapshot(cluster, cluster.nodes, found.pods)
        jobs = {
            pod: gang
            for pod in snapshot.pending()
            if (gang := cluster.gang_of(snapshot.pods[pod])) and gang.queued
        }
        oldest_first = sorted(jobs, key=lambda pod: jobs[pod].created or "~")
        left = snapshot.schedule_with_retries(oldest_first)
        for pod in {snapshot.equivalence_class(pod): pod for pod in reversed(left)}.values():
            for node in snapshot.could_hold(pod, snapshot.up_nodes()):
                pinned[snapshot.nodes[node].name] = f"{_waits(jobs[pod])}, and could run on it"
        for pod in sorted(jobs.keys() - left):
            node = snapshot.node_of[pod]
            pinned[snapshot.nodes[node].name] = f"{_waits(jobs[pod])}, and would run on it"
        queued -= {jobs[pod].key for pod in left}

    def started(workload: Workload) -> Workload:
        if workload.gang is None or workload.gang.key not in queued:
            return workload
        return replace(workload, replicas=workload.gang.count_of(workload.key))

    return dataclasses.replace(cluster, workloads=list(map(started, cluster.workloads))), pinned


def _waits(gang: Gang) -> str:
    return f"{gang.key} waits in the queue {gang.queue}"
