"""`tonnage verify`: a saved plan beside today's cluster and usage."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from tonnage.autoscaling.prices import PriceList
from tonnage.autoscaling.result import iso_time
from tonnage.errors import InputError
from tonnage.model.cluster import Cluster
from tonnage.model.definitions import DEFINED_AGAIN
from tonnage.model.result import Doubt
from tonnage.model.saved_plan import SavedPlan
from tonnage.model.units import DAY_MS
from tonnage.model.wording import some
from tonnage.usage.matching import match_usage
from tonnage.usage.samples import UsageSource
from tonnage.usage.summary import summarise
from tonnage.verifying.ecs_names import under_running_names
from tonnage.verifying.regressions import container_harms, pending_harms, replica_harms
from tonnage.verifying.result import Regression, VerifyResult
from tonnage.verifying.reverts import reverts_of
from tonnage.verifying.savings import Biller, freed_requests
from tonnage.verifying.usage_since import UsageSince, usage_since
from tonnage.verifying.values import Outcome, as_running, outcomes_of


def verify_plan(
    plan: SavedPlan,
    cluster: Cluster,
    source: UsageSource | None,
    prices: PriceList,
    *,
    since_ms: int | None,
    days: int,
    seed: int,
) -> VerifyResult[Any]:
    """The usage from `since_ms` is judged, or else that after the plan's own, for up to `days`."""
    # 1. Find what runs today. A table that is read alone names the workloads itself.
    workloads, skipped, matching = as_running(cluster, cluster.workloads), [], None
    if source is not None:
        matching = match_usage(summarise(source, 1), workloads, source.name)
        workloads, skipped = matching.workloads, [*source.skipped, *matching.skipped]

    # 2. Compare each value that the plan changes with today's.
    plan = under_running_names(plan, workloads)
    outcomes = outcomes_of(plan.recommendations, workloads)
    _refuse_another_cluster(outcomes)
    usage, doubts = None, list(_only_written(outcomes))
    if source is not None and matching is not None:
        start_ms = _start_ms(plan, source, since_ms, days, doubts)
        usage = usage_since(source, matching, outcomes, start_ms)

    # 3. Price the cluster.
    running = dataclasses.replace(cluster, workloads=workloads)
    biller = Biller(plan, running, prices, seed)
    saving = biller.saving(usage.replicas if usage else None)

    # 4. Find what has suffered, and the old values of the changes that could be the cause.
    harms = [harm for each in outcomes for harm in container_harms(each, usage)]
    unrelated = [each for each in harms if not each.causes]
    harms = [each for each in harms if each.causes]
    has_shrunk = len(saving.nodes_left) < len(plan.removals) if saving and cluster.nodes else False
    harms += replica_harms(plan, outcomes, usage)
    harms += pending_harms(plan, workloads, outcomes, has_shrunk)
    reverts = reverts_of(harms, outcomes)
    return VerifyResult(
        platform="ecs" if any(each.ecs for each in workloads) else "kubernetes",
        changes=[each.verified() for each in outcomes],
        regressions=[
            Regression(e.workload.key, e.container, e.kind, e.evidence, reverts.covers(e))
            for e in harms
        ],
        saving=saving,
        freed=freed_requests(outcomes),
        since=iso_time(usage.start_ms / 1000) if usage else None,
        reverts=reverts.recommendations,
        notes=[
            *reverts.notes,
            *(
                f"{e.workload.key} ({e.container}): {e.evidence}. The plan took none of that away."
                for e in unrelated
            ),
        ],
        doubts=[*doubts, *_blind_spots(outcomes, usage), *biller.doubts],
        # A manifest beside the cluster is meant to define its workload again.
        skipped=[each for each in (*cluster.skipped, *skipped) if DEFINED_AGAIN not in each.reason],
    )


def _refuse_another_cluster(outcomes: Sequence[Outcome]) -> None:
    if outcomes and not any(each.workload for each in outcomes):
        names = some(list(dict.fromkeys(each.advice.workload for each in outcomes)))
        raise InputError(f"the input has none of the workloads that the plan changes: {names}")


def _start_ms(
    plan: SavedPlan, source: UsageSource, since_ms: int | None, days: int, doubts: list[Doubt]
) -> int:
    first, last = source.span_ms()
    first = max(first, last - days * DAY_MS + 1)
    if since_ms is not None:
        if since_ms > last:
            raise InputError(f"the usage ends before that, at {iso_time(last / 1000)}", "--since")
        return max(first, since_ms)
    if plan.usage_until_ms is None:
        return first
    if plan.usage_until_ms >= last:
        reason = (
            "The usage ends no later than the plan's own, so it may show nothing of the change."
        )
        doubts.append(Doubt("the usage", reason))
        return first
    return max(first, plan.usage_until_ms + 1)


def _only_written(outcomes: Sequence[Outcome]) -> Iterator[Doubt]:
    workloads = (each.workload for each in outcomes if each.workload)
    written = (w for w in workloads if w.platform == "kubernetes" and w.declared)
    if keys := list(dict.fromkeys(w.key for w in written if not (w.version or w.pods))):
        reason = f"Only a manifest shows {some(keys)}, which may not be what runs"
        yield Doubt("the cluster", f"{reason}; pass a snapshot, or use --live.")


def _blind_spots(outcomes: Sequence[Outcome], usage: UsageSince | None) -> Iterator[Doubt]:
    changed = [
        (e.workload, e.container) for e in outcomes if e.workload and e.container and e.in_effect
    ]
    if not changed:
        return
    if usage is None:
        reason = "Without usage, only what the cluster shows now is checked"
        yield Doubt("the usage", f"{reason}; add --usage, --prometheus or --cloudwatch.")
        return
    if unseen := [
        f"{w.key} ({c.name})" for w, c in changed if (w.key, c.name) not in usage.evidence
    ]:
        yield Doubt("the usage", f"The usage has no sample of {some(unseen)} at the new size.")
    if not usage.has_oom_kills:
        reason = "The usage has no oom_kills, so only a kill that the cluster still shows is found."
        yield Doubt("OOM kills", reason)
    if not usage.has_throttling and any("cpu" in c.limits for _, c in changed):
        reason = "The usage has no cpu_throttled_share, so throttling in short bursts is missed."
        yield Doubt("throttling", reason)
