"""Everything that was read from a user's manifests, dumps or live cluster."""

import re
from dataclasses import dataclass, field

from tonnage.errors import InputError
from tonnage.model.container import Unresolved
from tonnage.model.devices import DeviceInventory
from tonnage.model.gangs import Gang, gang_key
from tonnage.model.kueue import Kueue
from tonnage.model.node import Node
from tonnage.model.node_autoscalers import KarpenterPool, NodeGroup
from tonnage.model.operators import CustomResource
from tonnage.model.pod import Owner, Pod
from tonnage.model.policies import (
    BUILT_IN_PRIORITY_CLASSES,
    DisruptionBudget,
    LimitRange,
    PriorityClass,
    ResourceQuota,
    RuntimeClass,
)
from tonnage.model.resources import Amounts, largest
from tonnage.model.result import Skipped
from tonnage.model.scheduler_profile import SchedulerProfile
from tonnage.model.selectors import Labels, Selector
from tonnage.model.storage import Claim, ClaimKey, Storage, Volume
from tonnage.model.versions import DEFAULT_VERSION, KubernetesVersion
from tonnage.model.workload import Autoscaler, Workload


@dataclass
class Cluster:
    nodes: list[Node] = field(default_factory=list)
    #: In input order. Each also appears under its workload.
    pods: list[Pod] = field(default_factory=list)
    workloads: list[Workload] = field(default_factory=list)
    #: Workloads that a later definition, or their own pods, stand for. They are only audited.
    superseded: list[Workload] = field(default_factory=list)
    #: Every definition of a Kubernetes autoscaler, in input order, by its workload's key.
    autoscalers: dict[str, list[Autoscaler]] = field(default_factory=dict)
    #: By key, in input order, with those that wait in a queue or have ended.
    gangs: dict[str, Gang] = field(default_factory=dict)

    #: The objects of other API groups that are in manifests. An operator may make pods of one.
    custom_resources: list[CustomResource] = field(default_factory=list)

    namespace_labels: dict[str, Labels] = field(default_factory=dict)
    namespace_annotations: dict[str, Labels] = field(default_factory=dict)
    priority_classes: dict[str, PriorityClass] = field(
        default_factory=BUILT_IN_PRIORITY_CLASSES.copy
    )
    runtime_classes: dict[str, RuntimeClass] = field(default_factory=dict)
    limit_ranges: list[LimitRange] = field(default_factory=list)
    quotas: list[ResourceQuota] = field(default_factory=list)
    budgets: list[DisruptionBudget] = field(default_factory=list)
    #: The namespace and selector of each Service.
    services: list[tuple[str, Labels]] = field(default_factory=list)
    #: By namespace and controller. With the Services, they decide default topology spread.
    owner_selectors: dict[tuple[str, Owner], Selector] = field(default_factory=dict)
    claims: dict[ClaimKey, Claim] = field(default_factory=dict)
    volumes: dict[str, Volume] = field(default_factory=dict)
    storage: Storage = field(default_factory=Storage)
    devices: DeviceInventory = field(default_factory=DeviceInventory)
    #: That of the newest kubelet, which the control plane is never older than.
    version: KubernetesVersion = DEFAULT_VERSION
    #: False where the API server discards the `resources` of a pod as a whole.
    keeps_pod_level_resources: bool = True
    profiles: list[SchedulerProfile] = field(default_factory=list)
    #: Read only for heap and cache sizes. They may hold secrets, so nothing may show or save them.
    config_maps: dict[tuple[str, str], dict[str, str | Unresolved]] = field(
        default_factory=dict, repr=False
    )
    kueue: Kueue = field(default_factory=Kueue)
    karpenter_pools: dict[str, KarpenterPool] = field(default_factory=dict)
    #: From cluster-autoscaler's ConfigMaps. None where its status is not in the input.
    node_groups: list[NodeGroup] | None = None
    expander_priorities: dict[int, list[re.Pattern[str]]] = field(default_factory=dict)
    #: From a metrics server: how many machines there were, by the time in seconds.
    node_counts: dict[int, int] = field(default_factory=dict)
    #: From metrics-server, by pod key and container name.
    current_usage: dict[tuple[str, str], Amounts] = field(default_factory=dict)
    #: For a usage table that is read alone: the `blind_spots` of its workloads, by name.
    table_blind_spots: dict[str, dict[str, str]] = field(default_factory=dict)
    #: The `.tf` files among the inputs. They are edited, but only their plan is read.
    terraform_files: list[str] = field(default_factory=list)

    skipped: list[Skipped] = field(default_factory=list)
    #: Documents that could not be read. Only a tolerant read goes on after one.
    errors: list[InputError] = field(default_factory=list)

    def gang_of(self, pod: Pod) -> Gang | None:
        return self.gangs.get(gang_key(pod.gang))

    def bound_volume(self, namespace: str, claim: str) -> Volume | None:
        """None if the claim is unbound, or if it or its volume is not in the input."""
        found = self.claims.get((namespace, claim))
        return self.volumes.get(found.volume or "") if found else None

    def most_in_use(self, workload: Workload, container: str) -> Amounts:
        """What metrics-server shows the container to use, in the pod where that is most."""
        pods = workload.live_pods if self.current_usage else ()
        return largest([self.current_usage.get((pod.key, container), {}) for pod in pods])
