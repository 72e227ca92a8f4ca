"""The pods that a plan must find room for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from tonnage.model.assumed_volumes import with_assumed_volumes
from tonnage.model.cluster import Cluster
from tonnage.model.node import Node
from tonnage.model.pod import Pod
from tonnage.planning.options import PlanOptions
from tonnage.scheduling.pods import PodOptions, PodSet, pods_of
from tonnage.scheduling.snapshot import ClusterSnapshot, Platform


@dataclass(frozen=True)
class Demand:
    """A cluster at some requests, and its pods. A pod that has a node is on one of its nodes."""

    cluster: Cluster
    pod_set: PodSet
    platform: Platform

    @property
    def pods(self) -> list[Pod]:
        return self.pod_set.pods

    def snapshot(self, nodes: Sequence[Node], standby: Sequence[Node] = ()) -> ClusterSnapshot:
        snapshot = ClusterSnapshot(
            self.cluster,
            nodes,
            self.pods,
            standby=standby,
            daemon_sets=self.pod_set.daemon_sets,
            surges=self.pod_set.surges,
            platform=self.platform,
        )
        snapshot.start_daemons()
        return snapshot


def demand_of(cluster: Cluster, options: PlanOptions, peaks: Mapping[str, int]) -> Demand:
    """`peaks` has the most replicas that the history calls for, where that is known."""
    chosen = PodOptions(
        terminating=False,
        idle_cron_jobs=True,
        autoscaled=options.replicas,
        peak_replicas=peaks,
        surge=options.surge,
    )
    found = pods_of(cluster, cluster.nodes, chosen)
    if ailing := {node.name for node in cluster.nodes if node.ailment}:
        # Their controllers will replace the pods of a node that has failed, whatever a plan says.
        found.pods = [
            replace(pod, node=None) if pod.node in ailing and not pod.per_node else pod
            for pod in found.pods
        ]
    position = {workload.key: index for index, workload in enumerate(cluster.workloads)}
    # Replicas side by side share their cached scores.
    found.pods.sort(key=lambda pod: position[pod.workload])
    return Demand(with_assumed_volumes(cluster), found, options.platform)
