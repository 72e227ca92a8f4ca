"""Turns the totals of a cell's runs into figures per tier."""

from collections.abc import Sequence

import numpy as np

from tonnage.engine.events import node_pressure as column
from tonnage.engine.events.state import CPU_AMOUNT, MEMORY_AMOUNT
from tonnage.model.job import SECOND_US
from tonnage.model.occupancy import HOUR_SECONDS
from tonnage.model.tier import Tier
from tonnage.model.units import DAY_SECONDS, STEP_SECONDS
from tonnage.simulation.cell import Cause, CellTotals
from tonnage.simulation.replay import Dynamics
from tonnage.simulation.results import CellOutcome, Evictions, TierOutcome, TierUsage, UsageTimeline
from tonnage.simulation.settings import Settings

_CORE_HOURS = STEP_SECONDS / HOUR_SECONDS / 1000
_OF_CAPACITY = {
    "cpu_allocated": (column.CPU_REQUESTED, CPU_AMOUNT),
    "cpu_used": (column.CPU_USED, CPU_AMOUNT),
    "memory_allocated": (column.MEMORY_REQUESTED, MEMORY_AMOUNT),
    "memory_used": (column.MEMORY_USED, MEMORY_AMOUNT),
}


def cell_outcome(dynamics: Dynamics, settings: Settings, runs: Sequence[CellTotals]) -> CellOutcome:
    present = [tier for tier in reversed(Tier) if any(run.alive_us[tier] for run in runs)]
    rule = "kubelet" if dynamics.demand and dynamics.demand.kubelet else "borg"
    return CellOutcome(
        services=bool(dynamics.demand and dynamics.demand.services),
        cpu_overcommit=settings.cpu_overcommit,
        memory_overcommit=settings.memory_overcommit,
        autopilot=dynamics.autopilot,
        eviction_rule=None if runs[0].usage is None else rule,
        node_failures=float(np.mean([run.failures for run in runs])),
        resizes=float(np.mean([run.resizes for run in runs])),
        total=_outcome("all", list(Tier), runs),
        production=_outcome("production", [Tier.PRODUCTION, Tier.MONITORING], runs),
        tiers=[_outcome(tier.label, [tier], runs) for tier in present],
    )


def timeline(run: CellTotals) -> UsageTimeline | None:
    if run.usage is None:
        return None
    present = [tier for tier in reversed(Tier) if run.alive_us[tier]]
    shares = {
        key: {
            tier.label: (run.usage[:, tier, figure] / run.steps / run.capacity[amount]).tolist()
            for tier in present
        }
        for key, (figure, amount) in _OF_CAPACITY.items()
        if 0 < run.capacity[amount] < np.inf
    }
    hours = (np.cumsum(run.steps) - run.steps) * STEP_SECONDS / HOUR_SECONDS
    return UsageTimeline(hours=hours.tolist(), shares=shares)


def _outcome(name: str, tiers: list[Tier], runs: Sequence[CellTotals]) -> TierOutcome:
    evictions, task_us, alive_us, lost_core_us = (
        np.mean([getattr(run, field)[tiers].sum(axis=0) for run in runs], axis=0)
        for field in ("evictions", "task_us", "alive_us", "lost_core_us")
    )
    task_days = float(task_us) / SECOND_US / DAY_SECONDS
    preemption, memory, resize, failure = evictions.tolist()
    return TierOutcome(
        tier=name,
        task_days=task_days,
        waiting_share=_ratio(alive_us - task_us, alive_us),
        evictions=Evictions(preemption=preemption, memory=memory, resize=resize, failure=failure),
        evictions_per_task_day=_ratio(evictions.sum() - evictions[Cause.FAILURE], task_days),
        lost_core_hours=float(lost_core_us) / SECOND_US / HOUR_SECONDS,
        usage=_usage(tiers, runs),
    )


def _usage(tiers: list[Tier], runs: Sequence[CellTotals]) -> TierUsage | None:
    by_run = [run.usage[:, tiers].sum(axis=(0, 1)) for run in runs if run.usage is not None]
    if not by_run:
        return None
    sums = np.mean(by_run, axis=0).tolist()
    capacity = runs[0].capacity * np.mean([run.steps.sum() for run in runs])
    unserved = max(sums[column.CPU_WANTED] - sums[column.CPU_USED], 0)
    # The ledger holds no requests for a resource that the nodes do not limit.
    measured = sums[column.TASKS] if np.isfinite(capacity[MEMORY_AMOUNT]) else 0
    return TierUsage(
        **{key: _ratio(sums[at], capacity[amount]) for key, (at, amount) in _OF_CAPACITY.items()},
        cpu_slack=_ratio(sums[column.CPU_SLACK], sums[column.CPU_REQUESTED]),
        memory_slack=_ratio(sums[column.MEMORY_SLACK], sums[column.MEMORY_REQUESTED]),
        unserved_core_hours=unserved * _CORE_HOURS,
        capped_core_hours=sums[column.CPU_CAPPED] * _CORE_HOURS,
        unserved_cpu_share=_ratio(unserved, sums[column.CPU_WANTED]),
        memory_overrun_share=_ratio(sums[column.OVER_REQUEST], measured),
        oom_steps=sums[column.OVER_LIMIT],
    )


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if 0 < whole < np.inf else None
