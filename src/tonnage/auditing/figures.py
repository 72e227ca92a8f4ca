"""What each container's CPU settings become on the host and in CloudWatch."""

from dataclasses import dataclass
from typing import Literal

from tonnage.auditing.subject import AuditedContainer, Subject
from tonnage.model import cgroups
from tonnage.model.ecs import UNITS_PER_VCPU
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.runtimes.ceiling import Confidence

#: Up to this version the agent passed 0 on to Docker, which took it for its default.
_LAST_AGENT_WITHOUT_FLOOR = (1, 1, 0)


@dataclass(frozen=True)
class CloudWatchReading:
    """The service's CPUUtilization while each task uses `load_cores`."""

    load_cores: float
    #: 1 is 100%. None where the denominator is a host of unknown size.
    utilisation: float | None
    denominator_units: float | None
    #: `host` is an estimate: AWS does not document it.
    denominator: Literal["task", "containers", "host"]


@dataclass(frozen=True)
class ContainerFigures:
    """One container's requests and thread ceiling, and the cgroup settings that they become."""

    workload: str
    container: str
    #: A task's or pod's own request counts as that of its only container.
    cpu_request_cores: float | None
    usable_cpus: float | None
    #: None on Windows, and where the CPU setting is unknown.
    cpu_shares: int | None
    cpu_limit_cores: float | None
    memory_request_bytes: int | None
    runtime: str | None
    busy_threads: int | None
    confidence: Confidence
    evidence: str
    #: cgroup v2's `cpu.weight`, as runc converts shares from 1.3.2, and as it did before.
    cpu_weight: int | None
    cpu_weight_linear: int | None
    #: The CPU time allowed in each 100 ms.
    cpu_quota_microseconds: int | None
    #: Its share of the host's CPU while everything on the host is busy.
    contended_host_share: float | None
    cloudwatch: CloudWatchReading | None
    #: Current usage over request, from metrics-server, averaged over the replicas.
    cpu_used_share: float | None
    memory_used_share: float | None


def container_figures(subject: Subject, member: AuditedContainer) -> ContainerFigures:
    container, ceiling, shares = member.container, member.ceiling, _shares(subject, member)
    request, memory = member.request, container.requests.get(MEMORY)
    task = subject.workload.ecs
    if subject.sole_container == member.name:
        request = subject.shared_request or (None if task and task.cpu.unknown else request)
        memory = subject.spec.pod_requests.get(MEMORY, memory)
    has_quota = member.limit is not None and not (task and task.windows)
    quota = cgroups.quota_microseconds(round(1000 * (member.limit or 0))) if has_quota else None
    return ContainerFigures(
        subject.workload.key,
        container.name,
        request,
        ceiling.usable_cpus,
        shares,
        member.limit,
        memory,
        ceiling.runtime,
        ceiling.busy_threads,
        ceiling.confidence,
        ceiling.evidence,
        cpu_weight=None if shares is None else cgroups.weight(shares),
        cpu_weight_linear=None if shares is None else cgroups.linear_weight(shares),
        cpu_quota_microseconds=quota,
        contended_host_share=_contended_share(subject, member, shares),
        cloudwatch=_cloudwatch(subject),
        cpu_used_share=_used_share(subject, member, CPU),
        memory_used_share=_used_share(subject, member, MEMORY),
    )


def _shares(subject: Subject, member: AuditedContainer) -> int | None:
    container, task = member.container, subject.workload.ecs
    if subject.workload.platform == "compose":
        return cgroups.bounded_shares(container.cpu_shares or cgroups.DEFAULT_SHARES)
    if task is None:
        return cgroups.kubernetes_shares(container.requests.get(CPU, 0))
    if task.windows or CPU in container.unknown:
        return None
    agent = None if subject.on_fargate else subject.index.ecs_agent
    if not container.cpu_shares and agent is not None and agent <= _LAST_AGENT_WITHOUT_FLOOR:
        return cgroups.DEFAULT_SHARES
    return cgroups.bounded_shares(container.cpu_shares or 0)


def _contended_share(
    subject: Subject, member: AuditedContainer, shares: int | None
) -> float | None:
    """Among its actual neighbours, or else on a host that others have reserved in full."""
    workload, index = subject.workload, subject.index
    host_cpus, task = index.host_cpus(workload.platform), workload.ecs
    if task is not None and task.windows and host_cpus and CPU not in member.container.unknown:
        # The agent passes on a cap in whole percents of the host.
        return max(1, (member.request or 0) * 100 // host_cpus) / 100
    # A size for the whole pod or task, and not the container's shares, decides among neighbours.
    if shares is None or subject.shared_request or subject.on_fargate:
        return None
    if workload.platform == "compose":
        return shares / max(shares, index.shares_in_project[workload.namespace])
    if nodes := [pod.node for pod in subject.live_pods if pod.node is not None]:
        return shares / max(shares, *(index.shares_on_node[node] for node in nodes))
    if host_cpus is None:
        return None
    return shares / (shares + max(0, host_cpus - (member.request or 0)) * UNITS_PER_VCPU)


def _cloudwatch(subject: Subject) -> CloudWatchReading | None:
    task, containers = subject.workload.ecs, subject.spec.containers
    if task is None or task.cpu.unknown:
        return None
    load = subject.index.assumptions.load_cores
    if units := task.cpu.amount:
        load = min(load, subject.shared_limit or load)
        return CloudWatchReading(load, load * UNITS_PER_VCPU / units, units, "task")
    if any(CPU in container.unknown for container in containers):
        return None
    if units := sum(container.cpu_shares or 0 for container in containers):
        return CloudWatchReading(load, load * UNITS_PER_VCPU / units, units, "containers")
    if host_cpus := subject.index.host_cpus("ecs"):
        return CloudWatchReading(load, load / host_cpus, host_cpus * UNITS_PER_VCPU, "host")
    return CloudWatchReading(load, None, None, "host")


def _used_share(subject: Subject, member: AuditedContainer, resource: str) -> float | None:
    current = subject.index.cluster.current_usage
    used = requested = 0
    for pod in subject.live_pods if current else ():
        amount = current.get((pod.key, member.name), {}).get(resource)
        for container in pod.spec.containers if amount is not None else ():
            if container.name == member.name and container.requests.get(resource):
                used, requested = used + (amount or 0), requested + container.requests[resource]
    return used / requested if requested else None
