"""The findings that the head has and the base has not."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterator

from tonnage.auditing.auditor import audit_cluster, finding_of
from tonnage.auditing.rules.annotations import waiver_reason
from tonnage.auditing.subject import Violation
from tonnage.model.cluster import Cluster
from tonnage.model.config import Config
from tonnage.model.container import Container
from tonnage.model.finding import SEVERITIES, Finding
from tonnage.model.quotas import charge, counted
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.wording import amount_text
from tonnage.model.workload import Workload
from tonnage.reviewing.comparison import Change, Comparison
from tonnage.rightsize.container_rules import limit_of
from tonnage.rightsize.evidence import Evidence

_FIGURE = re.compile(r"(?<![\w-])\d[\d.,]*[a-zA-Z]*")

#: By workload key and container name.
Used = dict[tuple[str, str], Evidence]

#: A percentile of CPU moves by a few percent with the days that it is taken from.
_CPU_MARGIN = 0.95


def new_findings(comparison: Comparison, used: Used, config: Config) -> list[Finding]:
    """A finding whose figures change is not new, unless a namespace goes further over its quota."""
    before, after = (comparison.cluster(when, comparison.changes) for when in ("before", "after"))
    grown = {each.workload.namespace for each in comparison.changes if _grows(each, after)}
    still_over = [each for each in before.quotas if each.namespace in grown]
    old = audit_cluster(before, config).findings
    if still_over:
        theirs = dataclasses.replace(before, quotas=still_over)
        worse = [each for each in audit_cluster(theirs, config).findings if _is_overrun(each)]
        old = [each for each in old if each not in worse]
    known, found = Counter(map(_identity, old)), []
    for each in audit_cluster(after, config).findings:
        known[_identity(each)] -= 1
        found += [each] if known[_identity(each)] < 0 else []
    for change in (each for each in comparison.changes if each.after and each.reshaped):
        workload = config.applied_to(change.workload)
        for violation in _below_usage(change, used, comparison.today):
            if waiver_reason(violation, workload) is None:
                found.append(finding_of(violation, change.key))
    return sorted(found, key=lambda each: SEVERITIES.index(each.severity))


def _identity(finding: Finding) -> object:
    subject = finding.rule, finding.severity, finding.workload, finding.container
    return subject, _FIGURE.sub("", finding.message)


def _is_overrun(finding: Finding) -> bool:
    return (finding.rule, finding.severity, finding.workload) == ("quota-exceeded", "error", None)


def _grows(change: Change, cluster: Cluster) -> bool:
    """Whether it takes more of anything that its namespace's quotas count."""

    def taken(workload: Workload | None, key: str) -> int:
        return charge(workload.template, *counted(key)) * workload.replicas if workload else 0

    quotas = (each for each in cluster.quotas if each.namespace == change.workload.namespace)
    return any(
        taken(change.after, key) > taken(change.before, key) for q in quotas for key in q.hard
    )


def _below_usage(change: Change, used: Used, today: Cluster) -> Iterator[Violation]:
    """Only a value that the change lowers or first sets is judged."""
    new, old = change.workload, change.before
    if old is None:
        return
    earlier = {each.name: each for each in old.template.containers}
    for container in (each for each in new.template.containers if each.name in earlier):
        seen, now = used.get((change.key, container.name)), today.most_in_use(new, container.name)
        levels = {CPU: now.get(CPU, 0), MEMORY: now.get(MEMORY, 0)}
        if seen:
            levels = {CPU: round(seen.p95_cores * 1000), MEMORY: round(seen.peak_bytes)}
        for resource, level in levels.items():
            was = _bounds(earlier[container.name], old, resource)
            for block, amount in _bounds(container, new, resource).items():
                need = level * (_CPU_MARGIN if resource == CPU else 1)
                if amount < min(need, was.get(block, need)):
                    yield _violation(new, container, block, resource, amount, level, bool(seen))
                    break


def _bounds(container: Container, workload: Workload, resource: str) -> dict[str, int]:
    """An autoscaler answers a low CPU request with more pods, which the bill shows."""
    targets = workload.autoscaler.targets if workload.autoscaler else ()
    scales = resource == CPU and any(each.resource == CPU and each.utilisation for each in targets)
    request = None if scales else container.requests.get(resource)
    amounts = {"limits": limit_of(container, workload, resource), "requests": request}
    return {block: amount for block, amount in amounts.items() if amount}


def _violation(
    workload: Workload,
    container: Container,
    block: str,
    resource: str,
    amount: int,
    level: int,
    has_history: bool,
) -> Violation:
    seen = {CPU: "95th percentile", MEMORY: "peak"}[resource] if has_history else "present use"
    harm = {
        (CPU, "limits"): "it will be throttled",
        (CPU, "requests"): "it will be slowed on a busy machine",
        (MEMORY, "limits"): "it will be OOM-killed",
        (MEMORY, "requests"): "it is among the first to go when its machine runs short",
    }[resource, block]
    origin = container.origin_of(block, resource)
    if block == "limits" and resource not in container.limits and workload.ecs:
        origin = (workload.ecs.cpu if resource == CPU else workload.ecs.memory).origin
    message = (
        f"Its {resource} {block[:-1]} of {amount_text(resource, amount)} is below its {seen} of "
        f"{amount_text(resource, level)}, so {harm}."
    )
    fix = "Raise it; 'tonnage recommend' gives a figure."
    return Violation("below-usage", "warning", origin, container.name, message, fix)
