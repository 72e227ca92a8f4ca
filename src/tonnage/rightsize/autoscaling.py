"""Replica counts: an autoscaler's new targets and its replay, or a count where there is none."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tonnage.engine import hpa
from tonnage.engine.kernel import Floats, Longs
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.runtimes.inference import thread_ceiling
from tonnage.model.units import STEPS_PER_DAY
from tonnage.model.workload import Autoscaler, ScalingTarget, Workload
from tonnage.rightsize.draft import LABELS, RESOURCES, ContainerDraft, PodDraft, rounded_up
from tonnage.usage.summary import FIXED_REPLICA_DAYS, UsageSummary

#: A target is not raised past this, so that pods stay within their requests while more start.
_HIGHEST_TARGET = 0.85
_PER_BASE_UNIT = {CPU: 1000, MEMORY: 1}

#: Autopilot's user gives the utilisation to aim for.
_AUTOPILOT_TARGET = 0.7
_MIN_FIXED_REPLICAS = 2


class ReplicaHistory(NamedTuple):
    """An autoscaler's replicas in every five minutes that has usage, oldest first."""

    before: Longs | None
    after: Longs | None


class AutoscaledWorkload:
    """A workload with an autoscaler. Its pods' usage is added up and shared among the replicas."""

    def __init__(
        self,
        pod: PodDraft,
        autoscaler: Autoscaler,
        summary: UsageSummary,
        days: slice,
        load: float = 1,
    ) -> None:
        self._pod, self._autoscaler = pod, autoscaler
        self._targets = [each for each in autoscaler.targets if each.resource in RESOURCES]
        self._demands = [
            total_demand(pod, self._measured(t), t.resource, summary, days)
            * (load if t.resource == CPU else 1)
            for t in self._targets
        ]
        self._before = self._replay([self._current_point(each) for each in self._targets])

    def make_room(self) -> None:
        """Raise the requests until the load that a pod carries today is within the target."""
        for target, demand in zip(self._targets, self._demands, strict=True):
            resource = target.resource
            if target.utilisation is None or not self._pod.advised(resource):
                continue
            if sum(t.resource == resource and bool(t.utilisation) for t in self._targets) > 1:
                self._pod.decline(
                    resource, f"its autoscaler has several {LABELS[resource]} targets"
                )
                continue
            load = min(self._current_point(target), self._peak_per_pod(target, demand))
            self._grow(target, load / self._highest_target(target))

    def retarget(self) -> ReplicaHistory:
        """Set each target so that it scales at the same usage as today, and replay that."""
        points = []
        for target in self._targets:
            point, reserved = self._current_point(target), self._new_reserved(target)
            resized = self._pod.advised(target.resource) or target.resource in self._pod.size
            if target.utilisation is not None and reserved and resized:
                share = min(point, self._reachable(target)) / reserved
                percent = max(round(100 * min(share, self._highest_target(target))), 1)
                self._pod.targets[target.resource] = percent / 100
                self._explain(target.resource, round(100 * target.utilisation), percent)
                point = reserved * percent / 100
            points.append(point)
        replay = ReplicaHistory(self._before, self._replay(points))
        most = self._autoscaler.max_replicas
        if replay.after is not None and replay.after.max() == most > self._autoscaler.min_replicas:
            self._pod.warn("its autoscaler reaches its maximum in the replay")
        return replay

    def _explain(self, resource: str, old_percent: int, percent: int) -> None:
        if percent != old_percent:
            change = f"{LABELS[resource]} target from {old_percent}% to {percent}%"
            self._pod.note(resource, f"change the autoscaler's {change}")
            self._pod.warn("change its autoscaler's target together with the request")

    def _measured(self, target: ScalingTarget) -> list[ContainerDraft]:
        return [
            each for each in self._pod.running if target.container in (None, each.container.name)
        ]

    def _of_whole_pod(self, target: ScalingTarget) -> bool:
        return (
            target.container is None and target.resource in self._pod.workload.template.pod_requests
        )

    def _current_point(self, target: ScalingTarget) -> float:
        """The usage per pod at which it scales today. Infinite where it cannot."""
        if target.utilisation is None:
            return target.average_amount or math.inf
        if self._of_whole_pod(target):
            return target.utilisation * self._pod.workload.template.pod_requests[target.resource]
        requests = [
            each.container.requests.get(target.resource, 0) for each in self._measured(target)
        ]
        # An HPA does nothing while any container lacks a request.
        works = any(requests) if self._pod.workload.ecs else bool(requests) and all(requests)
        return target.utilisation * sum(requests) if works else math.inf

    def _new_reserved(self, target: ScalingTarget) -> int:
        if self._of_whole_pod(target):
            return {**self._pod.workload.template.pod_requests, **self._pod.size}[target.resource]
        return sum(each.new_requests.get(target.resource, 0) for each in self._reserving(target))

    def _reserving(self, target: ScalingTarget) -> list[ContainerDraft]:
        """Patches keep an ECS container's `cpu: 0`, so a target cannot count on its advice."""
        task = self._pod.workload.ecs if target.resource == CPU else None
        return [
            each
            for each in self._measured(target)
            if task is None or not task.leaves_cpu_unreserved(each.container)
        ]

    def _highest_target(self, target: ScalingTarget) -> float:
        """Where the request is also a hard cap, the room above the target is kept as it is."""
        resource, current = target.resource, target.utilisation or 0
        capped = resource in self._pod.workload.template.pod_limits or any(
            each.new_limits.get(resource, math.inf) <= each.new_requests.get(resource, 0)
            for each in self._measured(target)
        )
        return current if capped and resource == CPU else max(current, _HIGHEST_TARGET)

    def _reachable(self, target: ScalingTarget) -> float:
        """The highest usage per pod to scale at that the pod's threads can still exceed."""
        measured = self._measured(target)
        if target.resource != CPU or len(measured) != 1:
            return math.inf
        usable = thread_ceiling(measured[0].container, self._pod.workload).usable_cpus
        if usable is None or measured[0].evidence.peak_cores > usable * 1.05:
            return math.inf
        # A point that can be reached today stays where it is.
        stuck = self._current_point(target) * 1.1 >= usable * 1000
        return usable * 1000 * _HIGHEST_TARGET if stuck else math.inf

    def _peak_per_pod(self, target: ScalingTarget, demand: Floats) -> float:
        if self._before is not None and not np.isnan(demand).all():
            peak = float(np.nanmax(demand[self._has_usage()] / np.maximum(self._before, 1)))
        elif target.resource == CPU:
            peak = sum(each.evidence.peak_cores * 1000 for each in self._measured(target))
        else:
            peak = sum(each.evidence.peak_bytes for each in self._measured(target))
        return min(peak, self._reachable(target))

    def _grow(self, target: ScalingTarget, least: float) -> None:
        resource = target.resource
        if self._of_whole_pod(target):
            self._pod.size[resource] = rounded_up(resource, least)
            return
        advised = [each for each in self._reserving(target) if resource in each.requests]
        short = least - self._new_reserved(target)
        if advised and short > 0:
            factor = 1 + short / sum(each.requests[resource] for each in advised)
            for each in advised:
                most = each.policy.ceilings.get(resource, math.inf)
                each.raise_request(resource, min(each.requests[resource] * factor, most))
                each.notes.append(f"{LABELS[resource]} raised so that it adds no replicas")

    def _has_usage(self) -> Longs:
        return np.flatnonzero(~np.isnan(self._demands).all(axis=0))

    def _replay(self, points: list[float]) -> Longs | None:
        if not points or math.inf in points or not len(steps := self._has_usage()):
            return None
        load = np.fmax.reduce(np.array(self._demands) / np.array(points)[:, None])[steps]
        return replicas_for(load, self._autoscaler, on_ecs=bool(self._pod.workload.ecs))


def replicas_for(load: Floats, autoscaler: Autoscaler, *, on_ecs: bool) -> Longs:
    """The replicas in each five minutes, for a `load` in pods at the target.

    An HPA ignores 10% either way and holds for 5 minutes. ECS scales in after 15 at 90%.
    """
    least, most = autoscaler.min_replicas, autoscaler.max_replicas
    any_change = np.array([float(most)]), np.zeros(1), np.ones(1, np.int64)
    up = hpa.Direction(0.0 if on_ecs else 0.1, 0, hpa.MOST, *any_change)
    down = hpa.Direction(0.1, 3 if on_ecs else 2, hpa.MOST, *any_change)
    # Timelines are float32, whose rounding must not ask for another pod.
    load = np.where(load % 1 <= 1e-6, np.floor(load), load)
    floor, wanted = np.ones(len(load), np.int64), np.zeros(len(load), np.int64)
    replicas = np.full(len(load) + 1, least, np.int64)
    hpa.run_hpa(up, down, least, most, load[None], floor, wanted, replicas)
    return replicas[1:]


def total_demand(
    pod: PodDraft, drafts: list[ContainerDraft], resource: str, summary: UsageSummary, days: slice
) -> Floats:
    """What all replicas use together in each five minutes, in millicores or bytes."""
    series = [row for each in drafts for row in each.series]
    demand = summary.timelines[resource].summed(series, days) * _PER_BASE_UNIT[resource]
    return demand if _counts_pods(pod, summary) else demand * usual_replicas(pod.workload)


def _counts_pods(pod: PodDraft, summary: UsageSummary) -> bool:
    return summary.counts_pods([row for each in pod.containers for row in each.series])


def usual_replicas(workload: Workload) -> int:
    return max(workload.replicas, workload.autoscaler.min_replicas if workload.autoscaler else 1)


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


def replayed(pod: PodDraft, replay: ReplicaHistory, summary: UsageSummary) -> ReplicaAdvice | None:
    autoscaler, (before, after) = pod.workload.autoscaler, replay
    if autoscaler is None or after is None:
        return None
    reasons = [f"{LABELS[name]} target {share:.0%}" for name, share in pod.targets.items()]
    if autoscaler.has_other_metrics:
        reasons.append("its other metrics are not replayed")
    if not _counts_pods(pod, summary):
        reasons.append(
            f"a guess: usage names no {pod.workload.nouns.pod}s, "
            f"so {usual_replicas(pod.workload)} are assumed"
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


def fixed_replicas(pod: PodDraft, summary: UsageSummary, history_days: int) -> ReplicaAdvice | None:
    """The replicas needed at today's pod size, by Autopilot's horizontal rule."""
    workload = pod.workload
    if workload.kind not in ("Deployment", "Service") or workload.replicas < 2 or workload.per_node:
        return None
    request = workload.template.requests().get(CPU)
    if not request or any(CPU not in each.requests or each.cut_off for each in pod.running):
        return None
    recent = slice(0, min(FIXED_REPLICA_DAYS, history_days))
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
