"""How many replicas: what an autoscaler's replay shows, or a count where there is none."""

import math
from dataclasses import dataclass

import numpy as np

from tonnage.model.resources import CPU
from tonnage.model.runtimes.inference import thread_ceiling
from tonnage.model.units import STEPS_PER_DAY
from tonnage.rightsize.draft import LABELS, PodDraft
from tonnage.rightsize.scaling import Replay, names_pods, total_demand, usual_replicas
from tonnage.usage.summary import UsageSummary

#: Autopilot looks at the last 72 hours, and its user gives the utilisation to aim for.
_AUTOPILOT_DAYS, _AUTOPILOT_TARGET = 3, 0.7
_MIN_FIXED_REPLICAS = 2


@dataclass(frozen=True)
class ReplicaAdvice:
    """An autoscaler replayed over the history, or the replicas for a workload that has none."""

    workload: str
    autoscaler: str | None
    current_mean_replicas: float | None
    current_peak_replicas: int | None
    mean_replicas: float
    peak_replicas: int
    reason: str


def replayed(pod: PodDraft, replay: Replay, summary: UsageSummary) -> ReplicaAdvice | None:
    autoscaler, (before, after) = pod.workload.autoscaler, replay
    if autoscaler is None or after is None:
        return None
    reasons = [f"{LABELS[name]} target {share:.0%}" for name, share in pod.targets.items()]
    if autoscaler.has_other_metrics:
        reasons.append("its other metrics are not replayed")
    if not names_pods(pod, summary):
        reasons.append(
            f"a guess: usage names no pods, so {usual_replicas(pod.workload)} are assumed"
        )
    return ReplicaAdvice(
        pod.workload.key,
        autoscaler.name,
        None if before is None else float(before.mean()),
        None if before is None else int(before.max()),
        float(after.mean()),
        int(after.max()),
        "; ".join(reasons) or "its target is unchanged",
    )


def fixed_replicas(pod: PodDraft, summary: UsageSummary, days: slice) -> ReplicaAdvice | None:
    """Autopilot's count, for someone who would rather keep the pod's size and change the number."""
    workload = pod.workload
    if workload.kind not in ("Deployment", "Service") or workload.replicas < 2 or workload.per_node:
        return None
    request = workload.template.requests().get(CPU)
    if not request or any(CPU not in each.requests or each.cut_off for each in pod.running):
        return None
    recent = slice(days.start, min(days.start + _AUTOPILOT_DAYS, days.stop))
    demand = total_demand(pod, pod.running, CPU, summary, recent)
    if np.count_nonzero(~np.isnan(demand)) < STEPS_PER_DAY / 2:
        return None
    usable = _usable_millicores(pod, request)
    count = max(math.ceil(np.nanmax(demand) / (usable * _AUTOPILOT_TARGET)), _MIN_FIXED_REPLICAS)
    if count == workload.replicas:
        return None
    reason = "if you keep today's size instead"
    current = workload.replicas
    return ReplicaAdvice(workload.key, None, current, current, count, count, reason)


def _usable_millicores(pod: PodDraft, request: int) -> float:
    """The pod's request, less what its containers' threads cannot use."""
    reachable, stranded = 0.0, 0.0
    for each in pod.running:
        ceiling = 1000 * (thread_ceiling(each.container, pod.workload).usable_cpus or math.inf)
        reachable += ceiling
        stranded += max(each.container.requests.get(CPU, 0) - ceiling, 0)
    # A pod or task with a size of its own may state less than its containers do.
    return min(request - stranded if request > stranded else request, reachable)
