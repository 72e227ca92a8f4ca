"""A workload as the rules see it, and what a rule says about it."""

from typing import NamedTuple

from tonnage.auditing.cluster_index import ClusterIndex
from tonnage.auditing.usage_evidence import Evidence, ObservedCpu, measured_ceiling
from tonnage.model.container import Container
from tonnage.model.ecs import UNITS_PER_VCPU
from tonnage.model.finding import Severity
from tonnage.model.origin import Origin
from tonnage.model.resources import CPU
from tonnage.model.runtimes.ceiling import Ceiling
from tonnage.model.runtimes.inference import thread_ceiling
from tonnage.model.workload import Workload


class Violation(NamedTuple):
    """A finding whose line has not been looked up, since it may yet be waived."""

    rule: str
    severity: Severity
    origin: Origin
    container: str | None
    message: str
    fix: str
    wasted_cpus: float = 0.0


class AuditedContainer(NamedTuple):
    """A container, with its CPU figures in cores."""

    container: Container
    ceiling: Ceiling
    observed: ObservedCpu | None
    request: float | None
    #: Its own limit, or its pod's or task's if that is lower.
    limit: float | None

    @property
    def name(self) -> str:
        return self.container.name

    @property
    def reach(self) -> float | None:
        """The most CPU that it can use."""
        usable = self.ceiling.usable_cpus
        if usable is not None and self.observed is not None:
            usable = max(usable, round(self.observed.peak_cores, 2))
        return min((each for each in (usable, self.limit) if each is not None), default=None)


class Subject:
    """A workload under audit, with its containers and the CPU that they share."""

    def __init__(self, workload: Workload, index: ClusterIndex, evidence: Evidence) -> None:
        self.workload = workload
        self.index = index
        self.evidence = evidence
        self.spec = spec = workload.template
        self.live_pods = workload.live_pods
        #: The CPU that is reserved for, and allowed to, the pod or task as a whole.
        self.shared_request = _cores(spec.pod_requests.get(CPU))
        self.shared_limit = _cores(spec.pod_limits.get(CPU))
        if (task := workload.ecs) is not None:
            # Windows on EC2 ignores the task's size.
            units = task.cpu.amount if task.requires_fargate or not task.windows else None
            self.shared_request = self.shared_limit = units / UNITS_PER_VCPU if units else None
        self.members = [
            self._member(container, evidence.cpu.get((workload.key, container.name)))
            for container in (*spec.containers, *self._injected())
        ]
        self.running = [each for each in self.members if each.container.role != "init"]

    @property
    def replicas(self) -> int:
        """A DaemonSet has the pods that it is seen to have, and at least one."""
        return max(1, len(self.live_pods)) if self.workload.per_node else self.workload.replicas

    @property
    def all_shown(self) -> bool:
        """False where a template's parameters can add containers."""
        return self.workload.ecs is None or not self.workload.ecs.has_optional_containers

    @property
    def on_fargate(self) -> bool:
        return self.workload.ecs is not None and self.workload.ecs.launch_type == "FARGATE"

    @property
    def sole_container(self) -> str | None:
        return self.running[0].name if len(self.running) == 1 else None

    def _injected(self) -> list[Container]:
        if not self.live_pods or self.workload.platform != "kubernetes":
            return []
        declared = {container.name for container in self.spec.containers}
        newest = max(self.live_pods, key=lambda pod: pod.created)
        return [each for each in newest.spec.containers if each.name not in declared]

    def _member(self, container: Container, observed: ObservedCpu | None) -> AuditedContainer:
        request = _cores(container.requests.get(CPU))
        if self.workload.ecs is not None and container.cpu_shares is not None:
            request = container.cpu_shares / UNITS_PER_VCPU
        limits = [each for each in (_cores(container.limits.get(CPU)), self.shared_limit) if each]
        limit = min(limits, default=None)
        ceiling = measured_ceiling(thread_ceiling(container, self.workload), observed, limit)
        return AuditedContainer(container, ceiling, observed, request, limit)


def _cores(millicores: int | None) -> float | None:
    return None if millicores is None else millicores / 1000


def cpus_text(cores: float) -> str:
    return f"{round(cores, 3):g} CPU" + ("" if cores == 1 else "s")
