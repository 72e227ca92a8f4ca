"""From a strategy's estimates to requests that can be applied."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tonnage.model.cluster import Cluster
from tonnage.model.recommendation import Recommendation
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.sizing_policy import sizing_policy
from tonnage.model.workload import Workload, containers_of
from tonnage.rightsize import risk
from tonnage.rightsize.autoscaling import (
    AutoscaledWorkload,
    ReplicaAdvice,
    fixed_replicas,
    replayed,
)
from tonnage.rightsize.container_rules import size_requests, undo_small_decreases
from tonnage.rightsize.doubts import raise_doubts
from tonnage.rightsize.draft import LABELS, RESOURCES, ContainerDraft, PodDraft, rounded_up
from tonnage.rightsize.evidence import gather_evidence, most_replicas
from tonnage.rightsize.history import UsageHistory, as_groups
from tonnage.rightsize.limits import KILL_RISK, size_limits
from tonnage.rightsize.options import SizingOptions
from tonnage.rightsize.pod_rules import PodBounds, decline_above_quotas, decline_unmerged, size_pod
from tonnage.rightsize.sizes import estimate, history_of
from tonnage.rightsize.strategies import built_in
from tonnage.usage.matching import Matching
from tonnage.usage.summary import UsageSummary

#: Advice above this many times the peak gets a warning about its cost.
_COSTLY_MULTIPLE = 2
_KILL = "kill"


@dataclass(frozen=True)
class Advice:
    """The recommendations and replica counts, with the history that they rest on."""

    recommendations: list[Recommendation]
    replicas: list[ReplicaAdvice]
    #: Its containers are those of `recommendations`, in the same order.
    history: UsageHistory


def advise(
    summary: UsageSummary,
    matching: Matching,
    cluster: Cluster,
    options: SizingOptions,
    newest_day: int = 0,
) -> list[Recommendation]:
    """One recommendation per container, from `options.history_days` up to `newest_day`."""
    return _advice(summary, matching, cluster, options, newest_day)[0].recommendations


def full_advice(
    summary: UsageSummary, matching: Matching, cluster: Cluster, options: SizingOptions
) -> Advice:
    """From the newest days, with replica counts also for the workloads that have no autoscaler."""
    advice, pods = _advice(summary, matching, cluster, options, 0)
    scaled = {each.workload: each for each in advice.replicas}
    replicas = [
        scaled.get(pod.workload.key)
        if pod.workload.autoscaler
        else fixed_replicas(pod, summary, options.history_days)
        for pod in pods
    ]
    return replace(advice, replicas=[each for each in replicas if each is not None])


def _advice(
    summary: UsageSummary,
    matching: Matching,
    cluster: Cluster,
    options: SizingOptions,
    newest_day: int,
) -> tuple[Advice, list[PodDraft]]:
    # 1. The strategy's estimate for each container, and the doubts about its history.
    pods, history = _draft_containers(summary, matching, cluster, options, newest_day)
    raise_doubts(pods, summary, cluster, options, newest_day)
    # 2. Requests for cost, and limits for safety.
    for pod in pods:
        for draft in pod.containers:
            size_requests(draft, pod.workload, now=newest_day == 0, settle=options.is_default)
        size_limits(pod, options)
        _leave_held_alone(pod)
    # 3. What the pod, its autoscaler, its namespace and the nodes allow.
    decline_unmerged(pods, cluster.superseded)
    bounds, days = PodBounds(cluster), options.days(newest_day)
    scalings = [_size_workload(pod, bounds, summary, days, options) for pod in pods]
    peaks = {
        pod.workload.key: max(most_replicas(summary, each.series, days) for each in pod.containers)
        for pod in pods
        if cluster.quotas and pod.workload.autoscaler and pod.containers
    }
    decline_above_quotas(pods, cluster.quotas, peaks)
    # 4. Replica counts and risks at the final sizes.
    replicas = [
        replayed(pod, scaling.retarget(), summary) if scaling else None
        for pod, scaling in zip(pods, scalings, strict=True)
    ]
    risks = iter(_risks(history, pods, options))
    recommendations = [
        _recommendation(draft, pod, scaling, next(risks), options)
        for pod, scaling in zip(pods, replicas, strict=True)
        for draft in pod.containers
    ]
    return Advice(recommendations, [each for each in replicas if each is not None], history), pods


def _draft_containers(
    summary: UsageSummary,
    matching: Matching,
    cluster: Cluster,
    options: SizingOptions,
    newest_day: int,
) -> tuple[list[PodDraft], UsageHistory]:
    members = [(workload, containers_of(workload)) for workload in matching.workloads]
    groups = as_groups(
        [matching.series_of(w, each) for w, containers in members for each in containers]
    )
    history = history_of(summary, options, newest_day, groups)
    sizes = estimate(history, options)
    evidence = gather_evidence(summary, history, groups, options.days(newest_day))
    low_risk = risk.memory_for(history, KILL_RISK)
    rows = zip(evidence, np.column_stack([*sizes, low_risk]).tolist(), strict=True)
    pods = []
    for workload, containers in members:
        pods.append(PodDraft(workload, []))
        of_namespace = cluster.namespace_annotations.get(workload.namespace, {})
        for container, (seen, figures) in zip(containers, rows, strict=False):
            cores, memory_bytes, low_risk_bytes = figures
            draft = ContainerDraft(
                container.with_config_maps(workload.namespace, cluster.config_maps),
                seen,
                matching.series_of(workload, container),
                sizing_policy(workload, container.name, of_namespace),
                {CPU: cores * 1000 * load_per_pod(workload, options), MEMORY: memory_bytes},
                low_risk_bytes,
                cluster.most_in_use(workload, container.name),
            )
            draft.declined |= draft.policy.skipped
            pods[-1].containers.append(draft)
    return pods, history


def load_per_pod(workload: Workload, options: SizingOptions) -> float:
    """More traffic brings more pods where they scale on CPU, or come with the nodes."""
    targets = workload.autoscaler.targets if workload.autoscaler else ()
    return 1 if workload.per_node or any(t.resource == CPU for t in targets) else options.load


def _leave_held_alone(pod: PodDraft) -> None:
    """A value that may not fall and need not rise gets no advice."""
    for draft in pod.containers:
        today = draft.container
        for resource, why in draft.held.items():
            if resource not in draft.requests:
                continue
            is_same = draft.requests[resource] == today.requests.get(resource)
            limit = today.limits.get(resource)
            if is_same and (limit is None or draft.limits.get(resource) == limit):
                draft.decline(resource, why)
            elif is_same:
                draft.notes.append(f"{LABELS[resource]} is not lowered: {why}")


def _size_workload(
    pod: PodDraft, bounds: PodBounds, summary: UsageSummary, days: slice, options: SizingOptions
) -> AutoscaledWorkload | None:
    scaling, settle = None, options.is_default
    if autoscaler := pod.workload.autoscaler:
        scaling = AutoscaledWorkload(pod, autoscaler, summary, days, options.load)
        scaling.make_room()
    for draft in pod.containers if settle else ():
        undo_small_decreases(draft)
    bounds.apply_limit_ranges(pod)
    size_pod(pod, settle=settle)
    bounds.decline_what_cannot_run(pod)
    return scaling


def _risks(
    history: UsageHistory, pods: list[PodDraft], options: SizingOptions
) -> list[dict[str, float]]:
    """For each container, the risks of the resources that have advice and a whole history."""
    drafts = [draft for pod in pods for draft in pod.containers]
    millicores, memory_bytes = (
        np.array([draft.requests.get(resource, 1) for draft in drafts], float)
        for resource in RESOURCES
    )
    millicores /= [load_per_pod(pod.workload, options) for pod in pods for _ in pod.containers]
    limits = np.array([_memory_limit(d, pod) for pod in pods for d in pod.containers], float)
    chances = np.column_stack(
        [
            risk.of_cpu(history, millicores / 1000),
            risk.of_memory(history, memory_bytes),
            risk.of_memory(history, np.maximum(limits, 1)),
        ]
    )
    risks = []
    for draft, limit, row in zip(drafts, limits.tolist(), chances.tolist(), strict=True):
        sizes = draft.requests.get(CPU), draft.requests.get(MEMORY), limit
        about = zip((*RESOURCES, _KILL), (*RESOURCES, MEMORY), sizes, row, strict=True)
        risks.append(
            {
                name: round(chance, 4)
                for name, of, size, chance in about
                if of in draft.requests and of not in draft.cut_off
                # The model knows nothing of what only the doubts have seen.
                if size and size >= draft.may_reach.get(of, 0)
            }
        )
    return risks


def _memory_limit(draft: ContainerDraft, pod: PodDraft) -> int:
    """0 where it has none. Under its pod's limit, it has what the others do not request."""
    spec = pod.workload.template
    if (own := draft.new_limits.get(MEMORY)) or MEMORY not in spec.pod_limits:
        return own or 0
    whole = spec.pod_limits[MEMORY]
    if whole == spec.pod_requests.get(MEMORY) or whole < pod.size.get(MEMORY, 0):
        whole = pod.size.get(MEMORY, whole)
    others = sum(each.new_requests.get(MEMORY, 0) for each in pod.running if each is not draft)
    return max(whole - others, 1)


def _used(draft: ContainerDraft, resource: str) -> int | None:
    evidence = draft.evidence
    seen = evidence.p95_cores * 1000 if resource == CPU else evidence.peak_bytes
    used = max(0 if resource in draft.misread else seen, draft.in_use.get(resource, 0))
    return rounded_up(resource, used) or None


def _least_memory_request(draft: ContainerDraft) -> int | None:
    if (request := draft.requests.get(MEMORY)) is None:
        return None
    if draft.policy.equal_memory_limit or MEMORY in draft.cut_off or MEMORY in draft.held:
        return request
    return (
        min(max(draft.least_requests.get(MEMORY, 0), draft.policy.floors.get(MEMORY, 0)), request)
        or None
    )


def _burstable(draft: ContainerDraft, resource: str) -> int | None:
    request = draft.burstable.get(resource)
    is_less = request is not None and request < draft.new_requests.get(resource, 0)
    return request if is_less else None


def _recommendation(
    draft: ContainerDraft,
    pod: PodDraft,
    scaling: ReplicaAdvice | None,
    risks: dict[str, float],
    options: SizingOptions,
) -> Recommendation:
    current, spec = draft.container, pod.workload.template
    size = {**spec.pod_limits, **spec.pod_requests}
    replay = scaling if scaling is not None and scaling.autoscaler is not None else None
    is_excluded = len(draft.policy.skipped) == len(RESOURCES)
    warnings = [] if is_excluded else draft.warnings + _promise_warnings(draft, risks, options)
    return Recommendation(
        workload=pod.workload.key,
        container=current.name,
        cpu_request_cores=_cores(draft.requests.get(CPU)),
        cpu_limit_cores=_cores(draft.limits.get(CPU)),
        memory_request_bytes=draft.requests.get(MEMORY),
        memory_limit_bytes=draft.limits.get(MEMORY),
        reason=_reason(draft, options),
        current_cpu_request_cores=_cores(current.requests.get(CPU)),
        current_memory_request_bytes=current.requests.get(MEMORY),
        current_cpu_limit_cores=_cores(current.limits.get(CPU)),
        current_memory_limit_bytes=current.limits.get(MEMORY),
        memory_overrun_risk=risks.get(MEMORY),
        memory_kill_risk=risks.get(_KILL),
        cpu_overrun_risk=risks.get(CPU),
        cpu_target_utilisation=pod.targets.get(CPU),
        memory_target_utilisation=pod.targets.get(MEMORY),
        current_cpu_target_utilisation=_current_target(pod, CPU),
        current_memory_target_utilisation=_current_target(pod, MEMORY),
        peak_replicas=None if replay is None else replay.peak_replicas,
        current_peak_replicas=None if replay is None else replay.current_peak_replicas,
        pod_cpu_cores=_cores(pod.size.get(CPU)),
        pod_memory_bytes=pod.size.get(MEMORY),
        current_pod_cpu_cores=_cores(size.get(CPU)),
        current_pod_memory_bytes=size.get(MEMORY),
        burstable_cpu_request_cores=_cores(_burstable(draft, CPU)),
        burstable_memory_request_bytes=_burstable(draft, MEMORY),
        least_memory_request_bytes=_least_memory_request(draft),
        used_cpu_cores=_cores(_used(draft, CPU)),
        used_memory_bytes=_used(draft, MEMORY),
        address=current.origin.address,
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _current_target(pod: PodDraft, resource: str) -> float | None:
    targets = pod.workload.autoscaler.targets if pod.workload.autoscaler else ()
    return next((e.utilisation for e in targets if e.resource == resource and e.utilisation), None)


def _cores(millicores: int | None) -> float | None:
    return None if millicores is None else millicores / 1000


def rule_of(options: SizingOptions) -> str:
    """The strategy in a few words."""
    if options.risk is not None:
        return f"sized for a {options.risk * 100:g}% risk of overrun"
    if isinstance(options.strategy, str):
        return built_in(options.strategy).rule
    return f"sized by {options.strategy_name}"


def _reason(draft: ContainerDraft, options: SizingOptions) -> str:
    if not draft.requests:
        return "no advice: " + _why_none(draft)
    declined = [f"no {LABELS[resource]} advice: {why}" for resource, why in draft.declined.items()]
    return "; ".join([rule_of(options), *dict.fromkeys(draft.notes), *declined])


def _why_none(draft: ContainerDraft) -> str:
    reasons = set(draft.declined.values())
    if len(reasons) == 1:
        return reasons.pop()
    return "; ".join(f"for {LABELS[resource]}, {why}" for resource, why in draft.declined.items())


def _promise_warnings(
    draft: ContainerDraft, risks: dict[str, float], options: SizingOptions
) -> list[str]:
    if options.risk is None:
        return []
    warnings = []
    if any(risks.get(resource, math.inf) > options.risk * 1.05 for resource in draft.requests):
        warnings.append("the risk asked for cannot be promised here")
    if risks.get(MEMORY, 0) > options.risk / 2 and (
        draft.requests[MEMORY] > _COSTLY_MULTIPLE * draft.evidence.peak_bytes
    ):
        warnings.append(
            "this risk costs over twice its peak memory; a shorter --horizon costs less"
        )
    return warnings
