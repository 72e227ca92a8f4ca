"""What has suffered since a plan, and whether a change that it made could be the cause."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tonnage.autoscaling.history import runs_to_an_end
from tonnage.model.container import Container
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.saved_plan import SavedPlan
from tonnage.model.wording import amount_text, counted
from tonnage.model.workload import Workload
from tonnage.rightsize.container_rules import limit_of, was_throttled
from tonnage.verifying.result import Kind
from tonnage.verifying.usage_since import UsageSince
from tonnage.verifying.values import Outcome, Value, runs_in

#: Traffic varies from week to week, so the replicas must pass the plan's by both of these.
_MORE_REPLICAS_SHARE, _MORE_REPLICAS = 0.2, 1
#: A count has to last this many steps, since a rollout doubles it for a moment.
_LASTING_STEPS = 6


class Harm(NamedTuple):
    """Without `causes`, the plan's sizes cannot have done it."""

    workload: Workload
    container: str | None
    kind: Kind
    evidence: str
    causes: Sequence[Value]


def container_harms(outcome: Outcome, usage: UsageSince | None) -> Iterator[Harm]:
    workload, container = outcome.workload, outcome.container
    if workload is None or container is None or not outcome.in_effect:
        return
    found: dict[Kind, tuple[str, str | None]] = {
        "oom": (MEMORY, _oom_kills(workload, container, usage)),
        "throttling": (CPU, _throttling(workload, container, usage)),
    }
    for kind, (resource, evidence) in found.items():
        if evidence:
            own = (v for v in outcome.in_effect if v.resource == resource and v.part != "target")
            yield Harm(workload, container.name, kind, evidence, [v for v in own if v.tightens])


def _oom_kills(workload: Workload, container: Container, usage: UsageSince | None) -> str | None:
    seen = usage.evidence.get((workload.key, container.name)) if usage else None
    limit = limit_of(container, workload, MEMORY)
    under = f" under its limit of {amount_text(MEMORY, limit)}" if limit else ""
    if seen and seen.oom_kills:
        return counted(round(seen.oom_kills), "OOM kill") + under
    if pods := sum(
        container.name in pod.oom_killed and runs_in(container, pod.spec.containers)
        for pod in workload.pods
    ):
        return f"OOM-killed in {counted(pods, 'task' if workload.ecs else 'pod')}{under}"
    if usage and seen and limit and not usage.has_oom_kills and seen.peak_bytes >= limit:
        return f"memory reached its limit of {amount_text(MEMORY, limit)}"
    return None


def _throttling(workload: Workload, container: Container, usage: UsageSince | None) -> str | None:
    seen = usage.evidence.get((workload.key, container.name)) if usage else None
    limit = limit_of(container, workload, CPU)
    if seen is None or not was_throttled(seen, limit):
        return None
    if was_throttled(seen, None):
        return f"throttled in {seen.throttled_share:.0%} of periods on its worst day"
    return f"CPU is at its limit of {amount_text(CPU, limit or 0)} for over 5% of the time"


def replica_harms(
    plan: SavedPlan, outcomes: Sequence[Outcome], usage: UsageSince | None
) -> Iterator[Harm]:
    """Far more replicas than there were, and than the plan expected."""
    known: dict[str, list[float]] = defaultdict(list)
    for size in plan.changes:
        known[size.workload].append(size.pods)
    for scaling in plan.replicas:
        known[scaling.workload].append(scaling.current_peak_replicas or 0)
    reported = set()
    for each in outcomes:
        workload, advice = each.workload, each.advice
        if workload is None or each.container is None:
            continue
        if workload.per_node or runs_to_an_end(workload):
            continue
        peaks = (advice.peak_replicas or 0, advice.current_peak_replicas or 0)
        expected, most = max(*peaks, *known[advice.workload]), _most_replicas(workload, usage)
        targets = workload.autoscaler.targets if workload.autoscaler else ()
        scaled_on = {target.resource for target in targets} or {CPU}
        causes = [
            value
            for value in each.in_effect
            if value.resource in scaled_on and value.part != "limit" and value.tightens
        ]
        allowed = expected + max(expected * _MORE_REPLICAS_SHARE, _MORE_REPLICAS)
        if causes and expected and most > allowed and workload.key not in reported:
            reported.add(workload.key)
            evidence = f"{most:,} replicas, where the plan expected at most {expected:,.0f}"
            yield Harm(workload, each.container.name, "replicas", evidence, causes)


def _most_replicas(workload: Workload, usage: UsageSince | None) -> int:
    counts = usage.replicas.replicas.get(workload.key) if usage else None
    lasting = 0 if counts is None else int(np.sort(counts)[-_LASTING_STEPS:][0])
    return max(workload.replicas if workload.platform != "table" else 0, lasting)


def pending_harms(
    plan: SavedPlan, workloads: Sequence[Workload], outcomes: Sequence[Outcome], has_shrunk: bool
) -> Iterator[Harm]:
    """Pods wait for their own larger size, or for room that other changes or removed nodes took."""
    has_pods = any(pod.phase for each in workloads for pod in each.pods)
    waiting = Counter({each.key: _waiting(each) for each in workloads if has_pods})
    raised = {
        each.workload.key: (each.container.name, causes)
        for each in outcomes
        if each.workload
        and each.container
        and (causes := list(filter(_takes_room, each.in_effect)))
    }
    changed = {each.workload.key for each in outcomes if each.workload and each.in_effect}
    foreseen = {each.workload for each in plan.unplaced}
    has_more = waiting.total() > (plan.before.unplaced if plan.before else 0)
    for workload in workloads:
        if not waiting[workload.key] or workload.key in foreseen:
            continue
        pods = counted(waiting[workload.key], "task" if workload.ecs else "pod")
        evidence = f"{pods} {'not running' if workload.ecs else 'without a node'}"
        if workload.key in raised:
            yield Harm(
                workload, raised[workload.key][0], "pending", evidence, raised[workload.key][1]
            )
        elif has_more and (has_shrunk or workload.key in changed or (raised and plan.method)):
            yield Harm(workload, None, "pending", evidence, ())


def _takes_room(value: Value) -> bool:
    return value.part in ("request", "size") and value.has_old and value.new > (value.old or 0)


def _waiting(workload: Workload) -> int:
    """ECS makes no task until it has found an instance for it."""
    if workload.ecs:
        needs_room = not workload.per_node and workload.ecs.launch_type != "FARGATE"
        return needs_room * max(workload.replicas - len(workload.live_pods), 0)
    return sum(
        pod.phase == "Pending" and pod.node is None and not pod.spec.scheduling_gates
        for pod in workload.live_pods
        if not runs_to_an_end(workload)
    )
