"""Rules about autoscalers that can never act."""

import math
from collections.abc import Iterator, Sequence

from tonnage.auditing.subject import AuditedContainer, Subject, Violation, cpus_text
from tonnage.model.resources import CPU
from tonnage.model.workload import Autoscaler, ScalingTarget

#: The share of the highest utilisation at which a target still leaves time to scale out.
_SUGGESTED_HEADROOM = 0.7


def autoscale_unreachable(subject: Subject) -> Iterator[Violation]:
    autoscaler = subject.workload.autoscaler
    for target in autoscaler.targets if autoscaler else ():
        members = _measured(subject, target)
        reach = _reach(subject, members) if target.resource == CPU and members else None
        if autoscaler is None or reach is None:
            continue
        if target.utilisation is not None:
            denominator = _denominator(subject, members)
            if not denominator or target.utilisation < reach / denominator:
                continue
            highest = reach / denominator
            message = (
                f"The CPU target is {target.utilisation:.0%}, but utilisation tops out near "
                f"{highest:.0%} ({reach:g} of {cpus_text(denominator)})"
            )
            fix = f"Lower the target to about {math.floor(100 * highest * _SUGGESTED_HEADROOM)}%"
            fix += f", or reserve {cpus_text(reach)}." if reach < denominator else "."
        elif target.average_amount is not None and target.average_amount >= reach * 1000:
            message = (
                f"The target is {target.average_amount}m, but a pod can use {cpus_text(reach)}"
            )
            fix = f"Lower the target to about {math.floor(1000 * reach * _SUGGESTED_HEADROOM)}m."
        else:
            continue
        yield Violation(
            "autoscale-unreachable",
            "warning",
            target.origin,
            target.container or subject.sole_container,
            f"{message}: {_reasons(members)}. {_consequence(autoscaler)}",
            f"{fix} Confirm with 'tonnage probe' first." if _is_inferred(members) else fix,
        )


def autoscale_without_request(subject: Subject) -> Iterator[Violation]:
    autoscaler = subject.workload.autoscaler
    if autoscaler is None or subject.workload.platform != "kubernetes":
        return
    for target in autoscaler.targets:
        if target.utilisation is None or target.resource in subject.spec.pod_requests:
            continue
        for member in _measured(subject, target):
            if target.resource not in member.container.requests:
                yield Violation(
                    "autoscale-without-request",
                    "warning",
                    member.container.origin_of("requests", target.resource),
                    member.name,
                    f"The autoscaler {autoscaler.name} divides usage by the {target.resource} "
                    "request. This container has none, so that metric never scales anything.",
                    f"Set resources.requests.{target.resource}.",
                )


def _measured(subject: Subject, target: ScalingTarget) -> list[AuditedContainer]:
    return [member for member in subject.running if target.container in (None, member.name)]


def _reach(subject: Subject, members: Sequence[AuditedContainer]) -> float | None:
    reaches = [member.reach or math.inf for member in members]
    together = sum(reaches) if subject.all_shown else math.inf
    reach = min(together, subject.shared_limit or math.inf)
    return None if math.isinf(reach) else reach


def _denominator(subject: Subject, members: Sequence[AuditedContainer]) -> float | None:
    task = subject.workload.ecs
    if subject.shared_request and len(members) == len(subject.running):
        return subject.shared_request
    if task is None:
        requests = [member.request or 0 for member in members]
        return sum(requests) if all(requests) else None
    if task.cpu.unknown or any(CPU in member.container.unknown for member in subject.members):
        return None
    reserved = sum(member.request or 0 for member in subject.members)
    return reserved or subject.index.host_cpus("ecs")


def _is_held_by_threads(member: AuditedContainer) -> bool:
    return member.ceiling.usable_cpus is not None and member.reach != member.limit


def _is_inferred(members: Sequence[AuditedContainer]) -> bool:
    return any(
        _is_held_by_threads(member)
        and member.observed is None
        and member.ceiling.confidence != "stated"
        for member in members
    )


def _reasons(members: Sequence[AuditedContainer]) -> str:
    reasons = (
        member.ceiling.evidence if _is_held_by_threads(member) else "the CPU limit caps it"
        for member in members
    )
    return "; ".join(dict.fromkeys(reasons))


def _consequence(autoscaler: Autoscaler) -> str:
    if autoscaler.has_other_metrics or len(autoscaler.targets) > 1:
        return "Only its other metrics can scale it out."
    return "It never scales out."
