"""Nodes."""

from tonnage.model.gpus import with_standard_gpus
from tonnage.model.node import Node
from tonnage.model.selectors import INSTANCE_TYPE
from tonnage.model.versions import parse_version
from tonnage.sources.documents.document import Document
from tonnage.sources.kubernetes import wire
from tonnage.sources.kubernetes.fields import amounts, kept_annotations, name_of
from tonnage.sources.node_spec import describe_size

_OLD_INSTANCE_TYPE = "beta.kubernetes.io/instance-type"


def read_node(document: Document) -> Node:
    node, origin = document.decode(wire.V1Node), document.origin
    labels, status = node.metadata.labels, node.status
    if status.allocatable:
        allocatable = amounts(status.allocatable, origin, "status", "allocatable")
    else:
        allocatable = amounts(status.capacity, origin, "status", "capacity")
    instance_type = labels.get(INSTANCE_TYPE) or labels.get(_OLD_INSTANCE_TYPE)
    ready = next((each for each in status.conditions if each.type == "Ready"), None)
    read = Node(
        name_of(node.metadata, origin),
        allocatable,
        labels,
        node.spec.taints,
        cordoned=node.spec.unschedulable,
        images={name: image.size_bytes for image in status.images for name in image.names},
        type_name=instance_type or describe_size(allocatable),
        annotations=kept_annotations(node.metadata),
        kubelet_version=parse_version(status.node_info.kubelet_version),
        origin=origin,
        ready=ready is None or str(ready.status) == "True",
        deleting=node.metadata.deletion_timestamp is not None,
        heartbeat=(ready and ready.last_heartbeat_time) or "",
    )
    return with_standard_gpus(read)
