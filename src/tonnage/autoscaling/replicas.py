"""Each workload's replicas over time: as recorded, or from its HPA once something changes."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tonnage.autoscaling.history import ReplicaHistory, runs_to_an_end
from tonnage.autoscaling.result import LimitHit, iso_time
from tonnage.engine import hpa
from tonnage.engine.kernel import Floats, Longs
from tonnage.model.cluster import Cluster
from tonnage.model.pod import PodSpec
from tonnage.model.policies import ResourceQuota
from tonnage.model.recommendation import Recommendation
from tonnage.model.replicas import new_replicas
from tonnage.model.resources import CPU, MEMORY, PODS
from tonnage.model.result import Doubt
from tonnage.model.units import STEP_SECONDS
from tonnage.model.wording import amount_text, counted, some
from tonnage.model.workload import Autoscaler, ScalingRules, ScalingTarget, Workload

_SYNCS_PER_STEP = STEP_SECONDS // hpa.SYNC_SECONDS
#: An HPA's tolerance and its rounding up leave this much unexplained.
_EXPLAINED_SHARE = 0.8
_SELECT = {"Max": hpa.MOST, "Min": hpa.LEAST, "Disabled": hpa.DISABLED}


@dataclass(frozen=True)
class Advice:
    """Recommendations, and the cluster with their requests applied."""

    recommendations: Sequence[Recommendation]
    cluster: Cluster


@dataclass
class ReplicaCounts:
    """The pods that each workload wants in every step. Others keep those that they have."""

    counts: dict[str, Longs] = field(default_factory=dict)
    limits: list[LimitHit] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)


def replica_counts(
    cluster: Cluster, history: ReplicaHistory, advice: Advice | None, load: float
) -> ReplicaCounts:
    """`load` multiplies the CPU that workloads use. Their memory stays as recorded."""
    found, after = ReplicaCounts(), advice.cluster if advice else cluster
    todays = {workload.key: workload for workload in cluster.workloads}
    advised = {each.workload: each for each in advice.recommendations} if advice else {}
    unscaled, unrecorded, unexplained = [], [], []
    for workload in after.workloads:
        key, scaler = workload.key, workload.autoscaler
        if workload.per_node:
            continue
        if key not in history.replicas:
            varies = scaler or runs_to_an_end(workload)
            unrecorded += [key] if varies and (workload.replicas or scaler) else []
            continue
        found.counts[key] = history.replicas[key]
        if scaler is None:
            continue
        points = _scaling_points(workload, scaler, advised.get(key))
        old_scaler, recorded = todays[key].autoscaler or scaler, history.replicas[key]
        old_points = _scaling_points(todays[key], old_scaler, None)
        if (load, points, scaler) == (1, old_points, old_scaler):
            continue
        loads = _loads(history, key, scaler, points, load)
        if np.isnan(loads).all():
            unscaled.append(key)
            continue
        found.counts[key] = run_hpa(scaler, loads, recorded)
        old_loads = _loads(history, key, scaler, old_points, 1)
        if load >= 1 and not _explains(old_scaler, old_loads, recorded):
            unexplained.append(key)
            found.counts[key] = np.maximum(found.counts[key], recorded)
        needed = np.fmax.reduce(loads) / (1 + scaler.scale_up.tolerance)
        if len(short := np.flatnonzero(needed > scaler.max_replicas)):
            when, most = iso_time(history.seconds_at(int(short[0]))), scaler.max_replicas
            found.limits.append(LimitHit(when, "max-replicas", key, f"maxReplicas {most}"))
    for quota in cluster.quotas:
        _apply_quota(quota, after, history, found)
    if unrecorded:
        reason = f"The history has no replica counts of {some(unrecorded)}"
        found.doubts.append(
            Doubt("gaps in the history", f"{reason}, whose pods are held as in the input.")
        )
    if unscaled:
        reason = f"The autoscalers of {some(unscaled)} follow a metric that the history lacks"
        found.doubts.append(
            Doubt("replica counts", f"{reason}, so they keep their recorded counts.")
        )
    if unexplained:
        reason = f"{some(unexplained)} had more pods than the autoscaler's settings call for"
        found.doubts.append(
            Doubt("replica counts", f"{reason}, so no count falls below the recorded.")
        )
    if load != 1 and (fixed := [key for key in found.counts if not todays[key].autoscaler]):
        reason = f"The load falls on the same pods in {counted(len(fixed), 'workload')}"
        found.doubts.append(
            Doubt("workloads that do not scale", f"{reason} with no autoscaler: {some(fixed)}.")
        )
    return found


def run_hpa(scaler: Autoscaler, loads: Floats, recorded: Longs) -> Longs:
    """The most replicas in each step. `loads` [metric, step] are in pods at the target.

    Its other metrics are not known, so with any it never goes below the recorded count.
    """
    floor = recorded if scaler.has_other_metrics else np.zeros_like(recorded)
    # It has been running before the history begins, so it starts where the first step leaves it.
    first = np.nan_to_num(np.fmax.reduce(loads[:, 0]), nan=recorded[0])
    wanted = np.zeros(len(recorded) * _SYNCS_PER_STEP, np.int64)
    replicas = np.zeros(len(wanted) + 1, np.int64)
    least, most = max(scaler.min_replicas, 1), scaler.max_replicas
    replicas[0] = min(max(math.ceil(first), floor[0], least), most)
    directions = _direction(scaler.scale_up), _direction(scaler.scale_down)
    hpa.run_hpa(*directions, least, most, loads, floor, wanted, replicas)
    # An HPA leaves alone a workload that something else has scaled to zero.
    return np.where(recorded > 0, replicas[1:].reshape(-1, _SYNCS_PER_STEP).max(axis=1), 0)


def _explains(scaler: Autoscaler, loads: Floats, recorded: Longs) -> bool:
    """Whether the HPA accounts for the recorded pods. If not, something else keeps them up."""
    if np.isnan(loads).all():
        return False
    wanted = np.minimum(np.fmax.reduce(loads), scaler.max_replicas)
    return bool(
        np.fmax(run_hpa(scaler, loads, recorded), wanted).sum() >= _EXPLAINED_SHARE * recorded.sum()
    )


def _loads(
    history: ReplicaHistory, key: str, scaler: Autoscaler, points: Sequence[float], load: float
) -> Floats:
    """[metric, step]: the pods that each metric would fill to its target."""
    pairs = zip(scaler.targets, points, strict=True)
    return np.array([_demand(history, key, each, load) / point for each, point in pairs if point])


def _direction(rules: ScalingRules) -> hpa.Direction:
    return hpa.Direction(
        float(rules.tolerance),
        math.ceil(rules.window_seconds / hpa.SYNC_SECONDS),
        _SELECT[rules.select],
        np.array([each.pods for each in rules.policies], np.float64),
        np.array([each.share for each in rules.policies], np.float64),
        np.array(
            [math.ceil(p.period_seconds / hpa.SYNC_SECONDS) for p in rules.policies], np.int64
        ),
    )


def _spec(workload: Workload) -> PodSpec:
    """With what webhooks inject, since an HPA counts sidecars too."""
    return new_replicas(workload, 1)[0].spec


def _scaling_points(
    workload: Workload, scaler: Autoscaler, advice: Recommendation | None
) -> list[float]:
    """For each target, the usage of one pod that meets it. 0 where the HPA cannot work it out."""
    spec, points = _spec(workload), []
    advised = advice and {
        CPU: advice.cpu_target_utilisation,
        MEMORY: advice.memory_target_utilisation,
    }
    for target in scaler.targets:
        if target.utilisation is None:
            points.append(float(target.average_amount or 0))
            continue
        requests = [
            each.requests.get(target.resource, 0)
            for each in spec.containers
            if each.role != "init" and target.container in (None, each.name)
        ]
        if target.container is None and target.resource in spec.pod_requests:
            requests = [spec.pod_requests[target.resource]]
        share = (advised or {}).get(target.resource) or target.utilisation
        points.append(share * sum(requests) * all(requests))
    return points


def _demand(history: ReplicaHistory, key: str, target: ScalingTarget, load: float) -> Floats:
    by_container = history.usage.get((key, target.resource), {})
    parts = [used for name, used in by_container.items() if target.container in (None, name)]
    if not parts:
        return np.full(history.steps, np.nan)
    total = np.where(np.isnan(parts).all(axis=0), np.nan, np.nansum(parts, axis=0))
    # The sums were kept as float32, whose error must not round a count up.
    return np.asarray(total * (load if target.resource == CPU else 1) * (1 - 1e-6))


def _apply_quota(
    quota: ResourceQuota, cluster: Cluster, history: ReplicaHistory, found: ReplicaCounts
) -> None:
    """The recorded pods fitted it. Those beyond them share what it has left."""
    members = [each for each in cluster.workloads if each.namespace == quota.namespace]
    grown = [
        each.key
        for each in members
        if each.key in found.counts and found.counts[each.key] is not history.replicas[each.key]
    ]
    if quota.scoped or not grown:
        return
    charges = {each.key: _charges(_spec(each)) for each in members}
    for name, hard in quota.hard.items():
        used, extra = np.zeros((2, history.steps))
        more = {key: np.maximum(found.counts[key] - history.replicas[key], 0) for key in grown}
        for each in members:
            charge = charges[each.key].get(name, 0)
            used += charge * found.counts.get(each.key, len(each.live_pods) or each.replicas)
            extra += charge * more.get(each.key, 0)
        if len(over := np.flatnonzero((used > hard) & (extra > 0))):
            refused = np.clip((used - hard) / np.maximum(extra, 1), 0, 1)
            for key in (key for key in grown if charges[key].get(name)):
                cut = np.ceil(more[key] * refused - 1e-9).astype(np.int64)
                found.counts[key] = found.counts[key] - cut
            when = iso_time(history.seconds_at(int(over[0])))
            limit = f"{name} {amount_text(name.rpartition('.')[2], hard)}"
            found.limits.append(LimitHit(when, "quota", f"{quota.namespace}/{quota.name}", limit))


def _charges(spec: PodSpec) -> Mapping[str, float]:
    """What one pod takes of a quota, under each name that a quota may use."""
    charges: dict[str, float] = defaultdict(float, {PODS: 1, f"count/{PODS}": 1})
    for resource, amount in spec.requests().items():
        charges[resource] = charges[f"requests.{resource}"] = amount
    for container in (each for each in spec.containers if each.role != "init"):
        for resource, amount in container.limits.items():
            charges[f"limits.{resource}"] += amount
    return charges
