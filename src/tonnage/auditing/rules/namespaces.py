"""Rules about LimitRanges and ResourceQuotas."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tonnage.auditing.subject import Subject, Violation
from tonnage.model.policies import LimitRange, ResourceQuota
from tonnage.model.quantity import format_amount
from tonnage.model.quotas import charge, counted, total_limits
from tonnage.model.resources import CPU, MEMORY, Amounts

_NAMED_CONSUMERS = 3


def limit_ranges(subject: Subject) -> Iterator[Violation]:
    spec = subject.spec
    for bounds in subject.index.limit_ranges.get(subject.workload.namespace, ()):
        fix = f"Change it, or the LimitRange {bounds.name}."
        if bounds.applies_to == "Pod":
            for _, _, message in _outside(bounds, spec.requests(), total_limits(spec)):
                yield Violation("limit-range", "error", spec.origin, None, message, fix)
        for each in spec.containers if bounds.applies_to == "Container" else ():
            for block, resource, message in _outside(bounds, each.requests, each.limits):
                origin = each.origin_of(block, resource)
                yield Violation("limit-range", "error", origin, each.name, message, fix)


def _outside(
    bounds: LimitRange, requests: Amounts, limits: Amounts
) -> Iterator[tuple[str, str, str]]:
    each = f"each {bounds.applies_to.lower()}"
    for resource, least in bounds.minimum.items():
        if requests.get(resource, 0) < least:
            shown = format_amount(resource, least)
            yield "requests", resource, f"The {resource} request of {each} must be {shown} or more."
    for resource, most in bounds.maximum.items():
        if resource not in limits or limits[resource] > most:
            shown = format_amount(resource, most)
            yield "limits", resource, f"The {resource} limit of {each} must be {shown} or less."
    for resource, ratio in bounds.max_limit_request_ratio.items():
        if not 0 < limits.get(resource, 0) <= round(ratio * requests.get(resource, 0), 6):
            message = f"The {resource} limit of {each} must be at most {ratio:g} times its request."
            yield "limits", resource, message


def values_that_quotas_need(subject: Subject) -> Iterator[Violation]:
    """A quota on CPU or memory refuses every pod that does not state that value."""
    spec = subject.spec
    if spec.pod_requests or spec.pod_limits:
        return
    for quota in subject.index.quotas.get(subject.workload.namespace, ()):
        needed = sorted({counted(key) for key in quota.hard if counted(key)[1] in (CPU, MEMORY)})
        for container in spec.containers:
            stated = {"requests": container.requests, "limits": container.limits}
            if missing := [pair for pair in needed if pair[1] not in stated[pair[0]]]:
                listed = ", ".join(map(".".join, missing))
                yield Violation(
                    "quota-exceeded",
                    "error",
                    container.origin_of(*missing[0]),
                    container.name,
                    f"The quota {quota.name} counts {listed}, and refuses pods that leave it out.",
                    f"Set {listed}, or give the namespace a LimitRange with defaults.",
                )


def quota_overruns(quota: ResourceQuota, subjects: Sequence[Subject]) -> Iterator[Violation]:
    """`subjects` are those of the quota's namespace."""
    counts = _counts(subjects)
    for key, hard in quota.hard.items():
        block, resource = counted(key)
        now: dict[str, int] = defaultdict(int)
        at_most = 0
        for subject, replicas in counts:
            amount = charge(subject.spec, block, resource)
            autoscaler = subject.workload.autoscaler
            now[subject.workload.name] += amount * replicas
            at_most += amount * max(replicas, autoscaler.max_replicas if autoscaler else 0)
        if at_most <= hard:
            continue
        overrun = sum(now.values()) > hard
        needed = format_amount(resource, sum(now.values()) if overrun else at_most)
        largest = sorted(filter(now.get, now), key=lambda name: -now[name])[:_NAMED_CONSUMERS]
        yield Violation(
            "quota-exceeded",
            "error" if overrun else "warning",
            quota.origin.at("spec", "hard", key),
            None,
            f"The workloads of {quota.namespace} need {needed} of {key}"
            f"{'' if overrun else ' when fully scaled out'}, and the quota {quota.name} "
            f"allows {format_amount(resource, hard)}. Pods beyond it are refused.",
            f"Raise the quota to {needed}, or shrink {', '.join(largest) or 'the workloads'}.",
        )


def blocked_rollouts(
    quota: ResourceQuota, subjects: Sequence[Subject]
) -> Iterator[tuple[Subject, Violation]]:
    """An update that may stop no pod must first start one, and the quota counts both."""
    counts = [
        (each, max(count, each.workload.steady_replicas) if each.workload.autoscaler else count)
        for each, count in _counts(subjects)
    ]
    used = {
        key: sum(charge(each.spec, *counted(key)) * count for each, count in counts)
        for key in quota.hard
    }
    for subject, replicas in counts:
        update = subject.workload.rolling_update
        if update is None or not replicas or update.unavailable(replicas):
            continue
        for key, hard in quota.hard.items():
            block, resource = counted(key)
            extra = charge(subject.spec, block, resource)
            # A namespace that is over its quota already has that finding.
            if used[key] <= hard < used[key] + extra:
                message = (
                    f"An update must start a pod before it may stop one. That pod needs "
                    f"{format_amount(resource, extra)} of {key}, and the quota {quota.name} has "
                    f"{format_amount(resource, hard - used[key])} left, so no update can proceed."
                )
                fix = (
                    f"Raise the quota's {key} to {format_amount(resource, used[key] + extra)}, "
                    "or set maxUnavailable: 1."
                )
                origin = subject.workload.origin
                rule = "quota-blocks-rollout"
                yield subject, Violation(rule, "warning", origin, None, message, fix)
                break


def _counts(subjects: Sequence[Subject]) -> list[tuple[Subject, int]]:
    """CronJobs seldom all run at once, so only the pods that they are seen to have count."""
    return [
        (each, len(each.live_pods) if each.workload.kind == "CronJob" else each.replicas)
        for each in subjects
    ]
