"""The pods that a plan must find room for."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tonnage.model.cluster import Cluster
from tonnage.model.pod import Pod
from tonnage.model.policies import Volume
from tonnage.model.selectors import ZONE
from tonnage.model.workload import Workload
from tonnage.planning.options import PlanOptions
from tonnage.scheduling.pods import PodOptions, pods_of
from tonnage.scheduling.scheduler import Scheduler


@dataclass
class Demand:
    cluster: Cluster
    #: A pod that has a node is on one of the cluster's.
    pods: list[Pod] = field(default_factory=list)
    #: The keys of those among them that exist only at an autoscaler's peak.
    at_peak_only: set[str] = field(default_factory=set)
    #: By workload, the extra pods of a rolling update. Only one workload's need room at a time.
    surges: dict[str, list[Pod]] = field(default_factory=dict)
    #: What every new node runs.
    agents: list[Workload] = field(default_factory=list)
    scheduler: Callable[..., Scheduler] = Scheduler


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
    position = {workload.key: index for index, workload in enumerate(cluster.workloads)}
    pods = sorted(found.pods, key=lambda pod: -1 if pod.created == "0" else position[pod.workload])
    return Demand(
        _with_assumed_volumes(cluster),
        pods,
        found.at_peak_only,
        found.surges,
        found.daemon_sets,
        options.scheduler,
    )


def _with_assumed_volumes(cluster: Cluster) -> Cluster:
    """A running pod's volume that is not in the input is taken to be tied to the pod's zone."""
    zones = {node.name: node.zone for node in cluster.nodes}
    seen_in: dict[tuple[str, str], set[str | None]] = {}
    for pod in cluster.pods:
        for claim in pod.claims if pod.node and not pod.finished else ():
            if cluster.claims.get((pod.namespace, claim)) not in cluster.volumes:
                seen_in.setdefault((pod.namespace, claim), set()).add(zones.get(pod.node or ""))
    claims, volumes = dict(cluster.claims), dict(cluster.volumes)
    for identity, used_in in seen_in.items():
        if len(used_in) == 1 and (zone := used_in.pop()):
            claims[identity] = f"(a volume in {zone})"
            volumes[f"(a volume in {zone})"] = Volume(zone_labels={ZONE: zone})
    return dataclasses.replace(cluster, claims=claims, volumes=volumes)
