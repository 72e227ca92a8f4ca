"""Something that the audit found."""

from dataclasses import dataclass
from typing import Literal

#: `error` is for what the platform would refuse, and for input that cannot be parsed.
Severity = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")

#: What each rule means. docs/reference/rules.md has an entry for each.
RULES = {
    "cpu-above-ceiling": "Reserves more CPU than its threads and processes can use",
    "threads-above-limit": "Runs more busy threads than its CPU limit, so it is throttled",
    "threads-not-tied": "Sizes its threads by the host's CPUs, and not by its CPU limit",
    "heap-above-limit": "Its heap may grow past its memory limit",
    "oom-killed": "Was killed for lack of memory",
    "below-usage": "A change sets a request or limit below what the container uses",
    "autoscale-unreachable": "The CPU target is above the highest utilisation it can reach",
    "autoscale-without-request": "An autoscaler measures against a request that is not set",
    "missing-requests": "Has no CPU or no memory request",
    "suspicious-unit": "A quantity that is legal, but surely not what was meant",
    "invalid-resources": "Requests or limits that the platform refuses",
    "limit-range": "Outside the bounds of the namespace's LimitRange",
    "quota-exceeded": "The namespace's workloads do not fit in its ResourceQuota",
    "quota-blocks-rollout": "The ResourceQuota has no room for the extra pod that an update needs",
    "budget-blocks-drain": "Disruption budgets that never let a pod be evicted",
    "gpu-name": "A GPU resource name that looks misspelt",
    "gpu-unavailable": "No node offers the device, or as many as one pod asks for",
    "gpu-sharing": "Asks for several shares or slices of a GPU, which add no compute",
    "ecs-cpu-unreserved": "Reserves no CPU, and utilisation is measured against the host",
    "ecs-cpu-tiny": "So few CPU units that utilisation reads in the hundreds of percent",
    "ecs-windows-cpu": "On Windows, no CPU units means a cap of 1%",
    "ecs-invalid-task": "A task definition or service that ECS refuses",
    "fargate-size": "Not one of Fargate's pairs of CPU and memory",
    "invalid-annotation": "A tonnage annotation that has no effect",
    "invalid-input": "A document that cannot be read",
    "unrendered-template": "A template that has to be rendered first",
}


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    file: str
    line: int | None
    workload: str | None
    container: str | None
    message: str
    fix: str
    #: CPUs that are reserved and cannot be used, over all replicas.
    wasted_cpus: float = 0.0

    @property
    def subject(self) -> str:
        """The workload and its container, or nothing for a finding about a whole document."""
        return (self.workload or "") + (f" ({self.container})" if self.container else "")
