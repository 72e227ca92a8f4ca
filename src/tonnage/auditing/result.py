"""What `tonnage audit` returns."""

from dataclasses import dataclass

from tonnage.auditing.figures import ContainerFigures
from tonnage.model.finding import SEVERITIES, Finding, Severity
from tonnage.model.result import Result, Skipped


@dataclass(frozen=True)
class Waived:
    """A finding that an annotation or the config waives, with the reason given."""

    rule: str
    file: str
    workload: str
    container: str | None
    reason: str


@dataclass(frozen=True)
class AuditResult(Result):
    """What `audit` returns."""

    findings: list[Finding]
    containers: list[ContainerFigures]
    #: CPUs that are reserved and cannot be used, over all replicas.
    wasted_cpus: float
    waived: list[Waived]
    skipped: list[Skipped]

    def reaches(self, severity: Severity) -> bool:
        """Whether any finding is this grave or graver."""
        failing = SEVERITIES[: SEVERITIES.index(severity) + 1]
        return any(finding.severity in failing for finding in self.findings)
