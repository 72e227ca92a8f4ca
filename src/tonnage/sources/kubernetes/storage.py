"""Claims, volumes, storage classes, and what CSI drivers report."""

from collections import Counter
from collections.abc import Iterable

from msgspec import field
from msgspec.structs import replace

from tonnage.model.cluster import Cluster
from tonnage.model.constraints import NodeSelector, NodeSelectorTerm
from tonnage.model.node import Node
from tonnage.model.origin import Origin
from tonnage.model.pod import Pod
from tonnage.model.quantity import Written
from tonnage.model.selectors import ApiStruct, LabelSelector, Requirement
from tonnage.model.storage import Claim, StorageCapacity, StorageClass, Volume, attach_limit
from tonnage.sources.kubernetes import wire
from tonnage.sources.kubernetes.fields import amounts, kept_annotations, namespace_of

#: The built-in plugins that a CSI driver has taken over: the source, provisioner and driver.
_MIGRATED = (
    ("aws_elastic_block_store", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("gce_persistent_disk", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("azure_disk", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("cinder", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("vsphere_volume", "kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com"),
    ("portworx_volume", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
)
_DRIVER_OF_SOURCE = {source: driver for source, _, driver in _MIGRATED}
_DRIVER_OF_PROVISIONER = {provisioner: driver for _, provisioner, driver in _MIGRATED}
_DRIVER_OF_PROVISIONER["kubernetes.io/no-provisioner"] = ""
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"


def claim_of(name: str, spec: wire.ClaimSpec, origin: Origin) -> Claim:
    """`origin` is that of the object which has the spec."""
    requests = amounts(spec.resources.requests, origin, "spec", "resources", "requests")
    return Claim(
        name,
        spec.volume_name or None,
        spec.storage_class_name,
        spec.access_modes,
        requests.get("storage", 0),
        spec.volume_mode == "Block",
        spec.selector.requirements if spec.selector else (),
    )


def declared_claim(read: wire.ClaimTemplate, origin: Origin) -> Claim:
    claim = claim_of(read.metadata.name, read.spec, origin)
    named = kept_annotations(read.metadata).get(_OLD_CLASS)
    return claim if named is None else replace(claim, storage_class=named)


class _Phase(ApiStruct, frozen=True):
    phase: str = ""


class _PersistentVolumeClaim(wire.ClaimTemplate, frozen=True):
    status: _Phase = _Phase()


def _add_claim(read: _PersistentVolumeClaim, origin: Origin, cluster: Cluster) -> None:
    key = namespace_of(read.metadata), read.metadata.name
    claim = replace(
        declared_claim(read, origin),
        phase=read.status.phase,
        deleting=read.metadata.deletion_timestamp is not None,
        selected_node=kept_annotations(read.metadata).get("volume.kubernetes.io/selected-node", ""),
    )
    # Applying a manifest again leaves the claim bound as it was.
    if claim.phase or claim.volume or key not in cluster.claims or not cluster.claims[key].phase:
        cluster.claims[key] = claim


class _VolumeAffinity(ApiStruct, frozen=True):
    required: NodeSelector | None = None


class _Csi(ApiStruct, frozen=True):
    driver: str = ""


class _ClaimReference(ApiStruct, frozen=True):
    name: str = ""
    namespace: str = "default"


class _VolumeSpec(wire.DiskSources, frozen=True):
    node_affinity: _VolumeAffinity = _VolumeAffinity()
    csi: _Csi | None = None
    storage_class_name: str = ""
    access_modes: tuple[str, ...] = ()
    capacity: dict[str, Written] = {}
    volume_mode: str = ""
    claim_ref: _ClaimReference | None = None


class _PersistentVolume(wire.Object, frozen=True):
    spec: _VolumeSpec = field(default_factory=_VolumeSpec)
    status: _Phase = _Phase()


def _add_volume(read: _PersistentVolume, origin: Origin, cluster: Cluster) -> None:
    spec, metadata, claim = read.spec, read.metadata, read.spec.claim_ref
    cluster.volumes[metadata.name] = Volume(
        spec.node_affinity.required,
        metadata.labels,
        spec.csi.driver if spec.csi else _DRIVER_OF_SOURCE.get(spec.disk_source or "", ""),
        kept_annotations(metadata).get(_OLD_CLASS, spec.storage_class_name),
        spec.access_modes,
        amounts(spec.capacity, origin, "spec", "capacity").get("storage", 0),
        spec.volume_mode == "Block",
        available=read.status.phase in ("", "Available") and metadata.deletion_timestamp is None,
        reserved_for=(claim.namespace, claim.name) if claim else None,
    )


class _TopologyValues(ApiStruct, frozen=True):
    key: str
    values: tuple[str, ...] = ()


class _TopologyTerm(ApiStruct, frozen=True):
    match_label_expressions: tuple[_TopologyValues, ...] = ()


class _StorageClass(wire.Object, frozen=True):
    provisioner: str = ""
    volume_binding_mode: str = ""
    allowed_topologies: tuple[_TopologyTerm, ...] = ()


def _add_class(read: _StorageClass, _: Origin, cluster: Cluster) -> None:
    terms = tuple(
        NodeSelectorTerm(tuple(Requirement(e.key, "In", e.values) for e in expressions))
        for expressions in (term.match_label_expressions for term in read.allowed_topologies)
    )
    annotations = kept_annotations(read.metadata).items()
    cluster.storage.classes[read.metadata.name] = StorageClass(
        _DRIVER_OF_PROVISIONER.get(read.provisioner, read.provisioner),
        read.volume_binding_mode == "WaitForFirstConsumer",
        NodeSelector(terms) if terms else None,
        any(key.endswith("/is-default-class") and value == "true" for key, value in annotations),
        read.metadata.creation_timestamp or "",
    )


class _Allocatable(ApiStruct, frozen=True):
    count: wire.Int32 | None = None


class _NodeDriver(ApiStruct, frozen=True):
    name: str
    allocatable: _Allocatable = _Allocatable()


class _CsiNodeSpec(ApiStruct, frozen=True):
    drivers: tuple[_NodeDriver, ...] | None = None


class _CsiNode(wire.Object, frozen=True):
    spec: _CsiNodeSpec = _CsiNodeSpec()


def _add_csi_node(read: _CsiNode, _: Origin, cluster: Cluster) -> None:
    cluster.storage.attach_limits[read.metadata.name] = {
        driver.name: driver.allocatable.count
        for driver in read.spec.drivers or ()
        if driver.allocatable.count is not None
    }


class _CsiDriverSpec(ApiStruct, frozen=True):
    storage_capacity: bool = False


class _CsiDriver(wire.Object, frozen=True):
    spec: _CsiDriverSpec = _CsiDriverSpec()


def _add_driver(read: _CsiDriver, _: Origin, cluster: Cluster) -> None:
    if read.spec.storage_capacity:
        cluster.storage.reporting_drivers.add(read.metadata.name)


class _CsiStorageCapacity(wire.Object, frozen=True):
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: Written | None = None
    maximum_volume_size: Written | None = None


def _add_capacity(read: _CsiStorageCapacity, origin: Origin, cluster: Cluster) -> None:
    stated = {"maximumVolumeSize": read.maximum_volume_size, "capacity": read.capacity}
    sizes = amounts({name: each for name, each in stated.items() if each is not None}, origin)
    if sizes and read.node_topology is not None:
        capacity = StorageCapacity(read.node_topology.requirements, next(iter(sizes.values())))
        cluster.storage.capacities.setdefault(read.storage_class_name, []).append(capacity)


class _AttachmentSource(ApiStruct, frozen=True):
    persistent_volume_name: str = ""


class _AttachmentSpec(ApiStruct, frozen=True):
    node_name: str = ""
    attacher: str = ""
    source: _AttachmentSource = _AttachmentSource()


class _VolumeAttachment(wire.Object, frozen=True):
    spec: _AttachmentSpec = _AttachmentSpec()


def _add_attachment(read: _VolumeAttachment, _: Origin, cluster: Cluster) -> None:
    spec = read.spec
    attachment = spec.node_name, spec.attacher, spec.source.persistent_volume_name
    cluster.storage.attachments.add(attachment)


#: How to decode each kind, and how to add it to the cluster.
STORAGE_KINDS = {
    "PersistentVolumeClaim": (_PersistentVolumeClaim, _add_claim),
    "PersistentVolume": (_PersistentVolume, _add_volume),
    "StorageClass": (_StorageClass, _add_class),
    "CSINode": (_CsiNode, _add_csi_node),
    "CSIDriver": (_CsiDriver, _add_driver),
    "CSIStorageCapacity": (_CsiStorageCapacity, _add_capacity),
    "VolumeAttachment": (_VolumeAttachment, _add_attachment),
}


def with_attach_limits(nodes: Iterable[Node], pods: Iterable[Pod], cluster: Cluster) -> list[Node]:
    """The nodes with their CSINode's limits, less the volumes that no pod there accounts for."""
    left_over = _left_over_attachments(pods, cluster)
    limited = []
    for node in nodes:
        limits = {
            attach_limit(driver): max(count - left_over[node.name, driver], 0)
            for driver, count in cluster.storage.attach_limits.get(node.name, {}).items()
        }
        limited.append(
            replace(node, allocatable={**node.allocatable, **limits}) if limits else node
        )
    return limited


def _left_over_attachments(pods: Iterable[Pod], cluster: Cluster) -> Counter[tuple[str, str]]:
    """By node and driver."""
    if not (cluster.storage.attachments and cluster.version.counts_volume_attachments):
        return Counter()
    in_use = {
        (pod.node, claim.volume)
        for pod in pods
        if not pod.finished
        for name in (*pod.claims, *map(pod.ephemeral_claim_name, pod.spec.ephemeral_claims))
        if (claim := cluster.claims.get((pod.namespace, name)))
    }
    return Counter(
        (node, driver)
        for node, driver, volume in cluster.storage.attachments
        if volume in cluster.volumes and (node, volume) not in in_use
    )
