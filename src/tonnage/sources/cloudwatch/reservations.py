"""What a service's utilisation is a percentage of, and since when."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tonnage.model.cluster import Cluster
from tonnage.model.ecs import UNITS_PER_VCPU, EcsTask
from tonnage.model.origin import GENERATED
from tonnage.model.pod import PodSpec
from tonnage.model.resources import CPU, MEMORY, MIB
from tonnage.model.workload import Workload
from tonnage.sources.documents.cursor import Cursor
from tonnage.sources.ecs.definitions import read_definition

_MOST_REVISIONS = 100


class Reservation(NamedTuple):
    """One task's. Zero where it reserves nothing."""

    cores: float
    memory_bytes: float


def reservation_of(task: EcsTask, spec: PodSpec) -> Reservation:
    units = task.cpu.amount or sum(each.cpu_shares or 0 for each in spec.containers)
    summed_bytes = sum(each.requests.get(MEMORY, 0) for each in spec.containers)
    return Reservation(units / UNITS_PER_VCPU, (task.memory.amount or 0) * MIB or summed_bytes)


def host_cores(service: Workload, cluster: Cluster) -> float | None:
    """The mean over the instances that run its tasks, or else over all."""
    cores = {node.name: node.allocatable[CPU] / 1000 for node in cluster.nodes}
    hosts = [cores[pod.node] for pod in service.pods if pod.node in cores] or list(cores.values())
    return sum(hosts) / len(hosts) if hosts else None


def same_size_since(ecs: Any, service: Mapping[str, Any], start: float) -> float:
    """The time since which every revision has had today's reservation, and at least `start`.

    ECS keeps no record of old deployments, so an earlier revision's registration stands in.
    """
    deployed = [
        d["createdAt"].timestamp() for d in service.get("deployments", ()) if "createdAt" in d
    ]
    since = max(deployed, default=start)
    if since <= start:
        return start
    family, _, revision = service["taskDefinition"].rpartition(":")
    today, _ = _revision(ecs, service["taskDefinition"])
    for number in range(int(revision) - 1, 0, -1)[:_MOST_REVISIONS]:
        reservation, registered = _revision(ecs, f"{family}:{number}")
        if reservation != today:
            return since
        if registered <= start:
            return start
        since = min(since, registered)
    return start if int(revision) <= _MOST_REVISIONS else since


def _revision(ecs: Any, arn: str) -> tuple[Reservation | None, float]:
    """Its reservation and when it was registered. A deleted revision has neither."""
    try:
        described = ecs.describe_task_definition(taskDefinition=arn)["taskDefinition"]
    except ecs.exceptions.ClientException:
        return None, 0
    read = read_definition(Cursor(described, GENERATED, lambda raw, at: (raw, at)), "")
    registered = described["registeredAt"].timestamp() if "registeredAt" in described else 0
    return reservation_of(read.task, read.spec), registered
