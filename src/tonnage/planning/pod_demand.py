"""The pods that a plan must find room for."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from tonnage.model.cluster import Cluster
from tonnage.model.node import Node
from tonnage.model.pod import Pod
from tonnage.model.selectors import ZONE
from tonnage.model.storage import Claim, Volume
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


def with_assumed_volumes(cluster: Cluster) -> Cluster:
    """A running pod's volume that is not in the input is taken to be tied to the pod's zone."""
    zones = {node.name: node.zone for node in cluster.nodes}
    seen_in: dict[tuple[str, str], set[str | None]] = {}
    for pod in cluster.pods:
        for claim in pod.claims if pod.node and not pod.finished else ():
            if cluster.bound_volume(pod.namespace, claim) is None:
                seen_in.setdefault((pod.namespace, claim), set()).add(zones.get(pod.node or ""))
    claims, volumes = dict(cluster.claims), dict(cluster.volumes)
    for identity, used_in in seen_in.items():
        if len(used_in) == 1 and (zone := used_in.pop()):
            known = claims.get(identity, Claim(identity[1]))
            claims[identity] = replace(known, volume=f"(a volume in {zone})")
            volumes[f"(a volume in {zone})"] = Volume(labels={ZONE: zone})
    return dataclasses.replace(cluster, claims=claims, volumes=volumes)
