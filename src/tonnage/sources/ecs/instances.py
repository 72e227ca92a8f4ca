"""Container instances, as nodes."""

from tonnage.model.ecs import (
    AGENT_VERSION,
    CAPACITY_PROVIDER,
    CLUSTER,
    LARGEST_INTEGER,
    UNITS_PER_VCPU,
)
from tonnage.model.node import Node
from tonnage.model.resources import CPU, MEMORY, MIB, NVIDIA_GPU, PODS, UNLIMITED
from tonnage.model.selectors import HOSTNAME, INSTANCE_TYPE, ZONE
from tonnage.sources.documents.cursor import Cursor
from tonnage.sources.ecs.services import arn_name
from tonnage.sources.node_spec import describe_size

_KUBERNETES_LABELS = {"ecs.availability-zone": ZONE, "ecs.instance-type": INSTANCE_TYPE}


def read_instance(instance: Cursor) -> Node:
    arn = instance["containerInstanceArn"].text() or ""
    name = instance["ec2InstanceId"].text() or arn_name(arn)
    if not name:
        raise instance.error("missing the field 'containerInstanceArn'")
    labels = {
        each["name"].text() or "": each["value"].text() or ""
        for each in instance["attributes"].items()
    }
    labels |= {label: labels[key] for key, label in _KUBERNETES_LABELS.items() if key in labels}
    if provider := instance["capacityProviderName"].text():
        labels[CAPACITY_PROVIDER] = provider
    allocatable = _registered(instance["registeredResources"])
    # Older ARNs have no cluster between the resource type and the id.
    cluster = "".join(arn.split("/")[1:-1])
    return Node(
        name,
        allocatable,
        labels | {HOSTNAME: name},
        cordoned=instance["status"].text() not in (None, "ACTIVE")
        or instance["agentConnected"].value is False,
        type_name=labels.get(INSTANCE_TYPE) or describe_size(allocatable),
        annotations={
            AGENT_VERSION: instance["versionInfo"]["agentVersion"].text() or "",
            CLUSTER: cluster,
        },
        origin=instance.origin,
    )


def _registered(resources: Cursor) -> dict[str, int]:
    by_name = {each["name"].text(): each for each in resources.items()}
    if not {"CPU", "MEMORY"} <= by_name.keys():
        raise resources.error("expected the instance's CPU and MEMORY")
    units = by_name["CPU"]["integerValue"].whole_number(LARGEST_INTEGER) or 0
    memory_mib = by_name["MEMORY"]["integerValue"].whole_number(LARGEST_INTEGER) or 0
    allocatable = {CPU: units * 1000 // UNITS_PER_VCPU, MEMORY: memory_mib * MIB, PODS: UNLIMITED}
    if "GPU" in by_name:
        allocatable[NVIDIA_GPU] = len(by_name["GPU"]["stringSetValue"].items())
    return allocatable
