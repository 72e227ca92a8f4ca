"""Runs every rule over a cluster."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from tonnage.auditing.cluster_index import NO_ASSUMPTIONS, Assumptions, ClusterIndex
from tonnage.auditing.figures import ContainerFigures, container_figures
from tonnage.auditing.result import AuditResult, Waived
from tonnage.auditing.rules import (
    annotations,
    autoscaling,
    budgets,
    ecs,
    gpus,
    namespaces,
    requests,
    runtimes,
    validation,
)
from tonnage.auditing.rules.input_errors import input_findings
from tonnage.auditing.subject import Subject, Violation
from tonnage.auditing.usage_evidence import Evidence
from tonnage.garbage import collector_paused
from tonnage.model.cluster import Cluster
from tonnage.model.config import NO_CONFIG, Config
from tonnage.model.definitions import DEFINED_AGAIN
from tonnage.model.finding import SEVERITIES, Finding
from tonnage.model.result import Skipped
from tonnage.model.runtimes.ceiling import Ceiling
from tonnage.model.workload import Platform, Workload

Check = Callable[[Subject], Iterator[Violation]]

_EVERYWHERE: tuple[Check, ...] = (
    runtimes.cpu_above_ceiling,
    runtimes.threads_above_limit,
    runtimes.threads_not_tied,
    runtimes.heap_above_limit,
    requests.oom_killed,
    autoscaling.autoscale_unreachable,
    annotations.invalid_annotations,
)
_CHECKS: dict[Platform, tuple[Check, ...]] = {
    "kubernetes": (
        *_EVERYWHERE,
        validation.kubernetes_refusals,
        requests.missing_requests,
        requests.suspicious_units,
        gpus.gpu_requests,
        namespaces.limit_ranges,
        namespaces.values_that_quotas_need,
        autoscaling.autoscale_without_request,
    ),
    "ecs": (*_EVERYWHERE, ecs.ecs_refusals, ecs.cpu_units, gpus.gpu_requests),
    "compose": (*_EVERYWHERE, validation.docker_refusals),
    "table": _EVERYWHERE,
}


@dataclass
class Audit:
    """All that the rules found, with the thread ceilings that `plan` goes on to use."""

    #: The gravest first, and then by file and line.
    findings: list[Finding] = field(default_factory=list)
    waived: list[Waived] = field(default_factory=list)
    containers: list[ContainerFigures] = field(default_factory=list)
    #: By workload key and container name, with usage and the user's statements taken in.
    ceilings: dict[tuple[str, str], Ceiling] = field(default_factory=dict)
    #: What the audit itself left out. What the readers left out is in the cluster.
    skipped: list[Skipped] = field(default_factory=list)

    @property
    def wasted_cpus(self) -> float:
        """A workload that is defined in several files counts once."""
        wasted: dict[tuple[str | None, str | None], float] = defaultdict(float)
        for finding in self.findings:
            key = finding.workload, finding.container
            wasted[key] = max(wasted[key], finding.wasted_cpus)
        return sum(wasted.values())

    def result(self, left_out: Sequence[Skipped]) -> AuditResult:
        """`left_out` is what the readers skipped."""
        again = "is defined again; each definition is audited, and totals count it once"
        skipped = [
            Skipped(each.file, each.reason.replace(DEFINED_AGAIN, again)) for each in left_out
        ]
        wasted = round(self.wasted_cpus, 6)
        return AuditResult(
            self.findings, self.containers, wasted, self.waived, skipped + self.skipped
        )


@collector_paused()
def audit_cluster(
    cluster: Cluster,
    config: Config = NO_CONFIG,
    evidence: Evidence | None = None,
    assumptions: Assumptions = NO_ASSUMPTIONS,
) -> Audit:
    """Check every definition of every workload, also those that another supersedes."""
    # 1. Give each container its thread ceiling: inferred, stated in the config, or measured.
    index = ClusterIndex(cluster, assumptions)
    workloads = cluster.superseded + cluster.workloads
    subjects = [Subject(config.applied_to(w), index, evidence or Evidence()) for w in workloads]
    # 2. Documents that could not be read are findings too.
    audit = Audit(list(input_findings(cluster.errors)), skipped=config.unmatched(workloads))
    # 3. Run each platform's rules on each workload, and set the waived findings aside.
    for subject in subjects:
        _audit_workload(subject, audit)
    # 4. Add up each namespace against its quotas and budgets. Superseded definitions do not run.
    in_use = [
        each
        for each in subjects[len(cluster.superseded) :]
        if each.workload.platform == "kubernetes"
    ]
    _audit_quotas(index, in_use, audit)
    for subject in in_use if cluster.budgets else ():
        for violation in budgets.budgets_that_block_drains(subject):
            _record(violation, subject.workload, audit)
    audit.findings.sort(key=lambda f: (SEVERITIES.index(f.severity), f.file, f.line or 0))
    return audit


def _audit_workload(subject: Subject, audit: Audit) -> None:
    workload = subject.workload
    for member in subject.members:
        audit.containers.append(container_figures(subject, member))
        audit.ceilings[workload.key, member.name] = member.ceiling
    if workload.platform == "ecs" and not workload.declared:
        reason = f"the rules for {workload.key}, whose task definition is not in the input"
        audit.skipped.append(Skipped(workload.origin.file, reason))
        return
    for check in _CHECKS[workload.platform]:
        for violation in check(subject):
            _record(violation, workload, audit)


def _record(violation: Violation, workload: Workload, audit: Audit) -> None:
    if (waiver := annotations.waiver_reason(violation, workload)) is None:
        audit.findings.append(finding_of(violation, workload.key))
    else:
        place = violation.origin.cited.file, workload.key, violation.container
        audit.waived.append(Waived(violation.rule, *place, waiver))


def _audit_quotas(index: ClusterIndex, subjects: Sequence[Subject], audit: Audit) -> None:
    by_namespace = defaultdict(list)
    for subject in subjects:
        by_namespace[subject.workload.namespace].append(subject)
    for quota in index.cluster.quotas:
        if quota.scoped:
            reason = f"the quota {quota.name}, which has scopes"
            audit.skipped.append(Skipped(quota.origin.file, reason))
        else:
            overruns = namespaces.quota_overruns(quota, by_namespace[quota.namespace])
            audit.findings += [finding_of(violation, None) for violation in overruns]
            for subject, violation in namespaces.blocked_rollouts(
                quota, by_namespace[quota.namespace]
            ):
                _record(violation, subject.workload, audit)


def finding_of(violation: Violation, workload: str | None) -> Finding:
    rule, severity, origin, container, message, fix, wasted_cpus = violation
    cited = origin.cited
    place = cited.file, cited.line, workload, container
    if origin.address:
        fix = f"{fix} It is set in {origin.address}."
    return Finding(rule, severity, *place, message, fix, round(wasted_cpus, 6))
