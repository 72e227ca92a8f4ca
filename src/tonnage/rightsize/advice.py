"""From a strategy's estimates to requests that can be applied."""

import math
from dataclasses import dataclass

import numpy as np

from tonnage.model.cluster import Cluster
from tonnage.model.recommendation import Recommendation
from tonnage.model.resources import CPU, MEMORY
from tonnage.rightsize import risk
from tonnage.rightsize.autoscaling import (
    AutoscaledWorkload,
    ReplicaAdvice,
    fixed_replicas,
    replayed,
)
from tonnage.rightsize.container_rules import size_container
from tonnage.rightsize.draft import LABELS, RESOURCES, ContainerDraft, PodDraft, gather_evidence
from tonnage.rightsize.history import UsageHistory, as_groups
from tonnage.rightsize.options import DEFAULT_STRATEGY, SizingOptions
from tonnage.rightsize.pod_rules import PodBounds, decline_above_quotas, decline_unmerged, size_pod
from tonnage.rightsize.sizes import estimate, history_of
from tonnage.rightsize.strategies import built_in
from tonnage.usage.matching import Matching, containers_of
from tonnage.usage.summary import UsageSummary

#: Advice above this many times the peak gets a warning about its cost.
_COSTLY_MULTIPLE = 2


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
    return full_advice(summary, matching, cluster, options, newest_day).recommendations


def full_advice(
    summary: UsageSummary,
    matching: Matching,
    cluster: Cluster,
    options: SizingOptions,
    newest_day: int = 0,
) -> Advice:
    # 1. The strategy's estimate for each container, adjusted for its limits and its runtime.
    pods, history = _draft_containers(summary, matching, options, newest_day)
    # 2. What the pod, its autoscaler, its namespace and the nodes allow.
    decline_unmerged(pods, cluster.superseded)
    bounds, days = PodBounds(cluster), options.days(newest_day)
    scalings = [_size_workload(pod, bounds, summary, days) for pod in pods]
    decline_above_quotas(pods, cluster.quotas)
    # 3. Replica counts and overrun risks at the final sizes.
    replicas = [
        replayed(pod, scaling.retarget(), summary)
        if scaling
        else fixed_replicas(pod, summary, days)
        for pod, scaling in zip(pods, scalings, strict=True)
    ]
    risks = iter(_risks(history, [draft for pod in pods for draft in pod.containers]))
    recommendations = [
        _recommendation(draft, pod, scaling, next(risks), options)
        for pod, scaling in zip(pods, replicas, strict=True)
        for draft in pod.containers
    ]
    return Advice(recommendations, [each for each in replicas if each is not None], history)


def _draft_containers(
    summary: UsageSummary, matching: Matching, options: SizingOptions, newest_day: int
) -> tuple[list[PodDraft], UsageHistory]:
    members = [(workload, containers_of(workload)) for workload in matching.workloads]
    groups = as_groups(
        [matching.series_of(w, each) for w, containers in members for each in containers]
    )
    history = history_of(summary, options, newest_day, groups)
    sizes = estimate(history, options)
    evidence = gather_evidence(summary, history, groups, options.days(newest_day))
    rows = zip(evidence, sizes.cpu_cores.tolist(), sizes.memory_bytes.tolist(), strict=True)
    settle = options.strategy == DEFAULT_STRATEGY
    pods = []
    for workload, containers in members:
        pods.append(PodDraft(workload, []))
        for container, (seen, cores, memory_bytes) in zip(containers, rows, strict=False):
            draft = ContainerDraft(container, seen, matching.series_of(workload, container))
            needs = {CPU: cores * 1000, MEMORY: memory_bytes}
            size_container(draft, workload, needs, now=newest_day == 0, settle=settle)
            pods[-1].containers.append(draft)
    return pods, history


def _size_workload(
    pod: PodDraft, bounds: PodBounds, summary: UsageSummary, days: slice
) -> AutoscaledWorkload | None:
    autoscaler = pod.workload.autoscaler
    scaling = None if autoscaler is None else AutoscaledWorkload(pod, autoscaler, summary, days)
    if scaling is not None:
        scaling.make_room()
    bounds.apply_limit_ranges(pod)
    size_pod(pod)
    bounds.decline_what_cannot_run(pod)
    return scaling


def _risks(history: UsageHistory, drafts: list[ContainerDraft]) -> list[dict[str, float]]:
    """For each draft, the risks of the resources that have advice and a whole history."""
    millicores, memory_bytes = (
        np.array([draft.requests.get(resource, 1) for draft in drafts], float)
        for resource in RESOURCES
    )
    both = np.column_stack(
        [risk.of_cpu(history, millicores / 1000), risk.of_memory(history, memory_bytes)]
    )
    return [
        {
            resource: round(chance, 4)
            for resource, chance in zip(RESOURCES, chances, strict=True)
            if resource in draft.requests and resource not in draft.cut_off
        }
        for draft, chances in zip(drafts, both.tolist(), strict=True)
    ]


def _recommendation(
    draft: ContainerDraft,
    pod: PodDraft,
    scaling: ReplicaAdvice | None,
    risks: dict[str, float],
    options: SizingOptions,
) -> Recommendation:
    current = draft.container
    replay = scaling if scaling is not None and scaling.autoscaler is not None else None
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
        cpu_overrun_risk=risks.get(CPU),
        cpu_target_utilisation=pod.targets.get(CPU),
        memory_target_utilisation=pod.targets.get(MEMORY),
        peak_replicas=None if replay is None else replay.peak_replicas,
        current_peak_replicas=None if replay is None else replay.current_peak_replicas,
        pod_cpu_cores=_cores(pod.size.get(CPU)),
        pod_memory_bytes=pod.size.get(MEMORY),
        warnings=tuple(dict.fromkeys(draft.warnings + _promise_warnings(draft, risks, options))),
    )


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
