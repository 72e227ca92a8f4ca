"""The fields of pods, workloads and nodes that tonnage reads, as the API spells them."""

import operator
from typing import Annotated, Any

import msgspec
from msgspec import field

from tonnage.model.constraints import NO_AFFINITY, Affinity, SpreadConstraint, Taint, Toleration
from tonnage.model.container import NOTHING_WRITTEN, WrittenResources
from tonnage.model.pod import DEFAULT_SCHEDULER
from tonnage.model.quantity import Written
from tonnage.model.selectors import ApiStruct, LabelSelector
from tonnage.model.workload import MAX_REPLICAS

Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_REPLICAS)]
Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]
Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
CountOrPercent = Count | Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,6}%$")]
#: Unquoted numbers and booleans are common where the API wants text.
Scalar = str | int | float | bool


class Present(ApiStruct, frozen=True):
    """An object that matters only by being there."""


class OwnerReference(ApiStruct, frozen=True):
    """A reference to another object by kind and name."""

    kind: str
    name: str
    controller: bool = False
    api_version: str = ""


class Metadata(ApiStruct, frozen=True):
    """An object's `metadata`."""

    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, Scalar] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None


class Object(ApiStruct, frozen=True, kw_only=True):
    """Any object, of which only the metadata is read."""

    metadata: Metadata


class VersionedMetadata(Metadata, frozen=True):
    """For the kinds that a script may change. Pods are too many to read these for."""

    uid: Scalar = ""
    resource_version: Scalar = ""
    generation: int | None = None


class VersionedObject(ApiStruct, frozen=True, kw_only=True):
    """An object, with the fields that say which version of it was read."""

    metadata: VersionedMetadata


class ResourceFieldRef(ApiStruct, frozen=True):
    """A reference to a request or limit, such as `limits.cpu`."""

    resource: str


class ConfigMapRef(ApiStruct, frozen=True):
    """A reference to a ConfigMap, or to one of its keys."""

    name: Scalar = ""
    key: Scalar = ""


class EnvFromSource(ApiStruct, frozen=True):
    """An entry of `envFrom`."""

    config_map_ref: ConfigMapRef | None = None
    prefix: Scalar = ""


class EnvSource(ApiStruct, frozen=True):
    """A variable's `valueFrom`."""

    resource_field_ref: ResourceFieldRef | None = None
    config_map_key_ref: ConfigMapRef | None = None


class EnvVar(ApiStruct, frozen=True):
    """An environment variable."""

    name: str
    value: Scalar = ""
    value_from: EnvSource | None = None


class Port(ApiStruct, frozen=True):
    """An entry of a container's `ports`."""

    container_port: int = 0
    host_port: int = 0
    protocol: str = "TCP"
    host_ip: str = field(default="", name="hostIP")


class VolumeMount(ApiStruct, frozen=True):
    """An entry of a container's `volumeMounts`."""

    mount_path: Scalar = ""


class V1Container(ApiStruct, frozen=True):
    """A container, as the API spells it."""

    name: str = ""
    image: str = ""
    command: tuple[Scalar, ...] = ()
    args: tuple[Scalar, ...] = ()
    env: tuple[EnvVar, ...] = ()
    env_from: tuple[EnvFromSource, ...] = ()
    ports: tuple[Port, ...] = ()
    volume_mounts: tuple[VolumeMount, ...] = ()
    resources: WrittenResources = NOTHING_WRITTEN
    restart_policy: str = ""


class ClaimSource(ApiStruct, frozen=True):
    """A volume's `persistentVolumeClaim`."""

    claim_name: str


class EmptyDir(ApiStruct, frozen=True):
    """A volume's `emptyDir`."""

    medium: str = ""


class Requests(ApiStruct, frozen=True):
    """A `resources` of which only the requests are read."""

    requests: dict[str, Written] = {}


class ClaimSpec(ApiStruct, frozen=True):
    """A PersistentVolumeClaim's `spec`."""

    volume_name: str = ""
    storage_class_name: str | None = None
    access_modes: tuple[str, ...] = ()
    volume_mode: str = ""
    resources: Requests = field(default_factory=Requests)
    selector: LabelSelector | None = None


class ClaimTemplate(Object, frozen=True):
    """An entry of a StatefulSet's `volumeClaimTemplates`."""

    spec: ClaimSpec = field(default_factory=ClaimSpec)


class EphemeralClaim(ApiStruct, frozen=True):
    """An ephemeral volume's `volumeClaimTemplate`."""

    spec: ClaimSpec = field(default_factory=ClaimSpec)


class EphemeralSource(ApiStruct, frozen=True):
    """A volume's `ephemeral`."""

    volume_claim_template: EphemeralClaim = field(default_factory=EphemeralClaim)


class DiskSources(ApiStruct, frozen=True):
    """The disks that a pod or a PersistentVolume can name without a CSI driver."""

    aws_elastic_block_store: Present | None = None
    gce_persistent_disk: Present | None = None
    azure_disk: Present | None = None
    cinder: Present | None = None
    vsphere_volume: Present | None = None
    portworx_volume: Present | None = None
    iscsi: Present | None = None
    rbd: Present | None = None

    @property
    def disk_source(self) -> str | None:
        if not any(_disk_sources(self)):
            return None
        return next(name for name in DiskSources.__struct_fields__ if getattr(self, name))


_disk_sources = operator.attrgetter(*DiskSources.__struct_fields__)


class PodVolume(DiskSources, frozen=True):
    """An entry of a pod's `volumes`."""

    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    empty_dir: EmptyDir | None = None
    host_path: Present | None = None
    ephemeral: EphemeralSource | None = None


class Named(ApiStruct, frozen=True):
    """An entry of which only the name is read."""

    name: str = ""


class PodResourceClaim(Named, frozen=True):
    """An entry of a pod's `resourceClaims`, or of its `resourceClaimStatuses`."""

    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class V1PodSpec(ApiStruct, frozen=True):
    """A pod's `spec`, as the API spells it."""

    containers: tuple[V1Container, ...]
    init_containers: tuple[V1Container, ...] = ()
    resources: WrittenResources = NOTHING_WRITTEN
    overhead: dict[str, Written] = {}
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity = NO_AFFINITY
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    priority: Int32 | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    runtime_class_name: str = ""
    scheduler_name: str = DEFAULT_SCHEDULER
    scheduling_gates: tuple[Named, ...] = ()
    host_network: bool = False
    volumes: tuple[PodVolume, ...] = ()
    resource_claims: tuple[PodResourceClaim, ...] = ()


class Termination(ApiStruct, frozen=True):
    """Why a container ended."""

    reason: str = ""


class ContainerState(ApiStruct, frozen=True):
    """A container's present or last state."""

    terminated: Termination | None = None


class ContainerStatus(ApiStruct, frozen=True):
    """An entry of a pod's `containerStatuses`."""

    name: str = ""
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()
    resources: Requests | None = None
    allocated_resources: dict[str, Written] | None = None


class PodCondition(ApiStruct, frozen=True):
    """An entry of a pod's `status.conditions`. The reasons that matter each have one type."""

    reason: str = ""


class PodStatus(ApiStruct, frozen=True):
    """A pod's `status`."""

    phase: str = ""
    start_time: str | None = None
    nominated_node_name: str = ""
    conditions: tuple[PodCondition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[PodResourceClaim, ...] = ()


class V1Pod(Object, frozen=True):
    """A Pod, as the API spells it."""

    spec: V1PodSpec
    status: PodStatus = PodStatus()


class PodTemplate(ApiStruct, frozen=True):
    """A controller's `template`."""

    spec: V1PodSpec
    metadata: Metadata = field(default_factory=Metadata)


class RollingUpdateDeployment(ApiStruct, frozen=True):
    """A Deployment's `rollingUpdate`."""

    max_surge: CountOrPercent = "25%"
    max_unavailable: CountOrPercent = "25%"


class DeploymentStrategy(ApiStruct, frozen=True):
    """A Deployment's `strategy`."""

    type: str = "RollingUpdate"
    rolling_update: RollingUpdateDeployment = RollingUpdateDeployment()


class ControllerSpec(ApiStruct, frozen=True):
    """The spec of a Deployment, ReplicaSet, StatefulSet, DaemonSet or Job."""

    template: PodTemplate
    replicas: Count = 1
    #: A LabelSelector or, in older kinds, plain labels.
    selector: dict[str, Any] = {}
    strategy: DeploymentStrategy = DeploymentStrategy()
    volume_claim_templates: tuple[ClaimTemplate, ...] = ()
    parallelism: Count = 1
    completions: Int32 | None = None
    suspend: bool = False


class Condition(ApiStruct, frozen=True):
    """An entry of `status.conditions`."""

    type: str = ""
    status: Scalar = ""


class NodeCondition(Condition, frozen=True):
    """An entry of a node's `status.conditions`."""

    last_heartbeat_time: str | None = None


class ControllerStatus(ApiStruct, frozen=True):
    """A controller's `status`, which says whether a Job has ended."""

    conditions: tuple[Condition, ...] = ()


class ControllerObject(VersionedObject, frozen=True):
    """A Deployment, ReplicaSet, ReplicationController, StatefulSet, DaemonSet or Job."""

    spec: ControllerSpec
    status: ControllerStatus = ControllerStatus()


class JobTemplate(ApiStruct, frozen=True):
    """A CronJob's `jobTemplate`."""

    spec: ControllerSpec


class CronJobSpec(ApiStruct, frozen=True):
    """A CronJob's `spec`."""

    job_template: JobTemplate
    suspend: bool = False


class CronJob(VersionedObject, frozen=True):
    """A CronJob, as the API spells it."""

    spec: CronJobSpec


class NodeSpec(ApiStruct, frozen=True):
    """A node's `spec`."""

    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class Image(ApiStruct, frozen=True):
    """An image that a node has pulled."""

    names: tuple[str, ...] = ()
    size_bytes: Annotated[int, msgspec.Meta(ge=-1, lt=2**50)] = 0


class NodeInfo(ApiStruct, frozen=True):
    """A node's `nodeInfo`."""

    kubelet_version: str = ""


class NodeStatus(ApiStruct, frozen=True):
    """A node's `status`."""

    allocatable: dict[str, Written] = {}
    capacity: dict[str, Written] = {}
    images: tuple[Image, ...] = ()
    node_info: NodeInfo = NodeInfo()
    conditions: tuple[NodeCondition, ...] = ()


class V1Node(Object, frozen=True):
    """A Node, as the API spells it."""

    spec: NodeSpec = NodeSpec()
    status: NodeStatus = field(default_factory=NodeStatus)
