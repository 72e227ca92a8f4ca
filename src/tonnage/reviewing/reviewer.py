"""`tonnage review`: the head of a change against its base, on today's cluster."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from tonnage.autoscaling.history import ReplicaHistory, runs_to_an_end
from tonnage.autoscaling.prices import PriceList
from tonnage.autoscaling.settings import is_autoscaled
from tonnage.model.cluster import Cluster
from tonnage.model.config import Config
from tonnage.model.partial_dump import why_partial
from tonnage.model.prices import HOURS_PER_MONTH
from tonnage.model.replicas import model_replica
from tonnage.model.resources import CPU, MEMORY, UNLIMITED
from tonnage.model.result import Doubt
from tonnage.model.wording import some
from tonnage.planning.ecs.instances import uses_interface
from tonnage.planning.ecs.on_instances import translate
from tonnage.planning.ecs.planner import is_ecs
from tonnage.planning.ecs.reservations import INTERFACES
from tonnage.planning.options import PlanOptions
from tonnage.reviewing.bill import NodeBill, Tariff, fixed_bill, replayed_bill, reserved, resolved
from tonnage.reviewing.comparison import Change, Comparison, When
from tonnage.reviewing.findings import Used, new_findings
from tonnage.reviewing.fit import unplaced_pods
from tonnage.reviewing.quotas import refused_rollouts
from tonnage.reviewing.replicas import Outlook, outlook
from tonnage.reviewing.result import (
    OTHER_PLATFORM,
    ChangedWorkload,
    Failure,
    ReviewResult,
    UnplacedPods,
)
from tonnage.scheduling.eviction import unmodelled_features
from tonnage.scheduling.snapshot import KUBERNETES

_SIDES: tuple[When, ...] = ("before", "after")


@dataclass(frozen=True)
class Past:
    """What the usage shows. Without any, both are empty."""

    used: Used = field(default_factory=dict)
    replicas: ReplicaHistory | None = None


def review_change(
    comparison: Comparison,
    past: Past,
    options: PlanOptions,
    config: Config,
    max_increase: float | None,
) -> ReviewResult:
    # 1. Lay each side over today's cluster. What runs on another platform is only audited.
    today, prices = comparison.today, PriceList(options.catalog, options.rates)
    platform = _platform(comparison)
    ours = [each for each in comparison.changes if each.workload.platform == platform]
    changes = [each for each in ours if each.matters]
    applied = [each for each in ours if each.matters or each.running is None]
    clusters = {when: comparison.cluster(when, applied) for when in _SIDES}
    sides = {when: outlook(clusters[when], when, changes, past.replicas) for when in _SIDES}

    def without(keys: set[str]) -> Outlook | None:
        held = {e.key: dataclasses.replace(e, after=e.before) for e in changes if e.rolls}
        held = {key: each for key, each in held.items() if key in keys}
        cluster = comparison.cluster("after", (held.get(each.key, each) for each in applied))
        rest = [held.get(each.key, each) for each in changes]
        return outlook(cluster, "after", rest, past.replicas) if held else None

    # 2. Price the pods that are billed one by one, and then the nodes.
    tariff = Tariff(today, options.rates)
    rows = [_row(each, sides, tariff) for each in changes]
    worth = sum(each.reserved_hourly_change for each in rows)
    billed = {when: _billed(clusters[when], sides[when], tariff) for when in _SIDES}
    by_pod = billed["after"] - billed["before"]
    machines = {when: tariff.on_machines(clusters[when]) for when in _SIDES}
    if any(map(is_autoscaled, machines.values())):
        has_history = past.replicas is not None
        bill = replayed_bill(sides, without, tariff, prices, has_history, options.seed)
        bill = resolved(bill, worth - by_pod, _worth(machines["before"], sides["before"], tariff))
    elif any(each.replicas for side in machines.values() for each in side.workloads) or today.nodes:
        bill = fixed_bill(machines["after"], prices, worth - by_pod)
    else:
        bill = NodeBill("fargate", 0.0, 0.0, False)

    # 3. Carry the change out on today's nodes, for the pods that no autoscaler makes room for.
    doubts = [*comparison.doubts, *_doubts(changes, clusters["after"], past, bill)]
    doubts += _about_the_input(comparison, changes)
    doubts += bill.doubts if changes or bill.hourly_change else ()
    unplaced = {each.workload: each for each in refused_rollouts(clusters["after"], changes)}
    on_nodes = _unplaced(machines, changes, sides["after"], options, doubts)
    unplaced |= {each.workload: each for each in on_nodes if each.workload not in bill.served}
    today_says = {each.workload: f"{each.reason} " for each in on_nodes if each.when == "after"}
    for each in bill.unplaced:
        reason = today_says.get(each.workload, "") + each.reason
        unplaced[each.workload] = dataclasses.replace(each, reason=reason)

    # 4. Audit both sides, and judge.
    findings = new_findings(comparison, past.used, config)
    change = round(bill.hourly_change + by_pod, 6) + 0.0
    failed: dict[Failure, bool] = {
        "unplaced": bool(unplaced),
        "finding": any(each.severity == "error" for each in findings),
        "cost": max_increase is not None and round(change * HOURS_PER_MONTH, 2) > max_increase,
    }
    cost = None if bill.hourly_cost is None else round(bill.hourly_cost + billed["before"], 6)
    return ReviewResult(
        platform=platform,
        method=bill.method,
        hourly_cost_change=change,
        hourly_cost=cost,
        cost_is_estimate=bill.is_estimate,
        reserved_hourly_change=round(worth, 6) + 0.0,
        max_increase=max_increase,
        unplaced=sum(each.pods for each in unplaced.values()),
        failures=[name for name, holds in failed.items() if holds],
        changes=sorted(
            (each for each in rows if each.old_pods or each.new_pods),
            key=lambda each: -abs(each.reserved_hourly_change),
        ),
        unplaced_pods=list(unplaced.values()),
        findings=findings,
        doubts=doubts,
        assumptions=list(dict.fromkeys(_assumptions(changes, past, bill, billed, options))),
        skipped=[],
    )


def _platform(comparison: Comparison) -> Literal["kubernetes", "ecs"]:
    today = comparison.today
    workloads = today.workloads or [each.workload for each in comparison.changes]
    ours = [each for each in workloads if each.platform in ("kubernetes", "ecs")]
    return "ecs" if is_ecs(dataclasses.replace(today, workloads=ours)) else "kubernetes"


def _billed(cluster: Cluster, side: Outlook, tariff: Tariff) -> float:
    return sum(
        price * side.mean_pods.get(each.key, each.replicas)
        for each in cluster.workloads
        if (price := tariff.billed(each))
    )


def _worth(cluster: Cluster, side: Outlook, tariff: Tariff) -> float:
    recorded = side.history.replicas
    return sum(
        tariff.worth(each) * float(recorded[each.key].mean())
        if each.key in recorded
        else tariff.worth(each) * (len(each.live_pods) or each.replicas)
        for each in cluster.workloads
    )


def _row(change: Change, sides: Mapping[When, Outlook], tariff: Tariff) -> ChangedWorkload:
    old, new = change.before, change.after
    old_pods, new_pods = (sides[when].mean_pods.get(change.key, 0) for when in _SIDES)
    was, wanted = (reserved(each) if each else None for each in (old, new))
    kind: Literal["added", "removed", "resized", "scaled", "restarted"] = "restarted"
    if old is None or new is None:
        kind = "added" if old is None else "removed"
    elif was != wanted or _limits(change, "before") != _limits(change, "after"):
        kind = "resized"
    elif change.scaled:
        kind = "scaled"
    worth = (new_pods * tariff.worth(new) if new else 0) - (
        old_pods * tariff.worth(old) if old else 0
    )
    return ChangedWorkload(
        change.key,
        kind,
        round(old_pods, 2),
        round(new_pods, 2),
        None if was is None else was.get(CPU, 0) / 1000,
        None if wanted is None else wanted.get(CPU, 0) / 1000,
        None if was is None else was.get(MEMORY, 0),
        None if wanted is None else wanted.get(MEMORY, 0),
        round(worth, 6) + 0.0,
    )


def _limits(change: Change, when: When) -> object:
    spec = (change.version(when) or change.workload).template
    return {each.name: each.limits for each in spec.containers}, spec.pod_limits


def _unplaced(
    machines: Mapping[When, Cluster],
    changes: Sequence[Change],
    side: Outlook,
    options: PlanOptions,
    doubts: list[Doubt],
) -> list[UnplacedPods]:
    before, after, platform = machines["before"], machines["after"], KUBERNETES
    if not (changes and after.nodes):
        return []
    keys = {each.key for each in changes}
    if any(each.ecs for each in after.workloads):
        old, new = (translate(each, options) for each in (before, after))
        # A plan takes the interfaces that are in use as the most there are. That proves no lack.
        unknown = new.registry.interfaces_seen()
        nodes = [
            replace(n, allocatable={**n.allocatable, INTERFACES: UNLIMITED})
            if n.type_name in unknown
            else n
            for n in new.cluster.nodes
        ]
        if unknown and any(uses_interface(w) for w in after.workloads if w.key in keys):
            reason = f"How many awsvpc tasks {some(list(unknown))} can run is not checked"
            doubts.append(Doubt("network interfaces", f"{reason}; --catalog aws knows it."))
        for key in keys & new.unresolved.keys():
            reason = f"{key} is kept to its present instances: {'; '.join(new.unresolved[key])}."
            doubts.append(Doubt("placement constraints", reason))
        before, after = dataclasses.replace(old.cluster, nodes=nodes), new.cluster
        platform = new.options.platform
    return unplaced_pods(before, after, changes, side.peak_pods, platform)


def _doubts(
    changes: Sequence[Change], after: Cluster, past: Past, bill: NodeBill
) -> Iterator[Doubt]:
    if bill.method == "unit-rates":
        reason = "The input has no nodes, so nothing shows whether pods fit or what nodes cost"
        yield Doubt("the nodes", f"{reason}; pass a snapshot of the cluster, or use --live.")
    recorded = past.replicas.replicas if past.replicas else {}
    held = [
        each.key
        for each in changes
        if each.workload.autoscaler and (each.reshaped or each.scaled) and each.key not in recorded
    ]
    if held:
        reason = f"An autoscaler will change the replicas of {some(held)}, which are held as today"
        yield Doubt("replica counts", f"{reason}; add usage with replica counts.")
    jobs = [
        each.key
        for each in changes
        if runs_to_an_end(each.workload) and (each.reshaped or each.scaled)
    ]
    if jobs := [key for key in jobs if key not in recorded]:
        reason = f"No usage shows how long {some(jobs)} runs, so it is priced as if it never ended."
        yield Doubt("the length of jobs", reason)
    new = [each.after for each in changes if each.after and each.reshaped]
    features = unmodelled_features(after, [model_replica(each) for each in new if not each.ecs])
    for what in dict.fromkeys(features.values()):
        yield Doubt("what is not modelled", f"The new pods may not fit for this: {what}.")
    scaled = [each.key for each in new if each.ecs and each.ecs.capacity_providers]
    if scaled and bill.method == "fixed-nodes":
        reason = f"A capacity provider may add or remove instances for {some(scaled)}"
        yield Doubt("capacity providers", f"{reason}, which is not replayed.")


def _about_the_input(comparison: Comparison, changes: Sequence[Change]) -> Iterator[Doubt]:
    ours, unread = {each.key for each in changes}, {each.file for each in comparison.today.skipped}
    if others := [each.key for each in comparison.changes if each.matters and each.key not in ours]:
        reason = f"The changes to {some(others)} are only audited, and neither placed nor priced."
        yield Doubt(OTHER_PLATFORM, reason)
    undefined = [
        each.key
        for each in changes
        if each.workload.ecs
        and (not each.before.declared if each.before else each.workload.origin.file in unread)
    ]
    if undefined:
        reason = f"The cluster lacks today's task definition of {some(undefined)}"
        yield Doubt("today's sizes", f"{reason}; add aws ecs describe-task-definition, or --base.")
    if changes and not changes[0].workload.ecs and (partial := why_partial(comparison.today)):
        reason = f"The dump looks partial: {partial}. Its nodes may have less room than it shows."
        yield Doubt("a partial dump", reason)


def _assumptions(
    changes: Sequence[Change],
    past: Past,
    bill: NodeBill,
    billed: Mapping[When, float],
    options: PlanOptions,
) -> Iterator[str]:
    yield from bill.assumptions
    if not past.used and any(each.before and each.reshaped for each in changes):
        yield "No usage was given, so new sizes are not checked against it."
    if past.replicas is None and bill.method == "autoscaler-replay":
        yield "The bill is that of today's replica counts, held all month."
    if any(billed.values()):
        yield "Fargate is priced on demand in us-east-1; change that with --rates."
    if bill.method != "fargate":
        yield f"Reservations, and nodes without a price, are valued at {options.rates}."
    yield from options.rates.assumptions()
