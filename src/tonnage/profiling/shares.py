"""Allocation, usage and slack, by tier, by group and by holder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tonnage.model.occupancy import GPU, Holding, Hours, Occupancy, Timeline
from tonnage.model.prices import UnitRates
from tonnage.model.resources import CPU, GIB, MEMORY
from tonnage.model.tier import TIER_NAMES, Tier

#: Longer lists keep their first rows only.
MAX_ROWS = 20_000


@dataclass(frozen=True)
class TierShare:
    """One tier's mean shares of capacity. None where the capacity or the amount is not known."""

    tier: str
    cpu_allocated: float | None
    cpu_used: float | None
    memory_allocated: float | None
    memory_used: float | None
    gpu_allocated: float | None
    gpu_used: float | None = None


@dataclass(frozen=True)
class Holder:
    """A workload, job, group or tier, with its mean amounts over the period.

    Slack is what was requested and not used, and is never negative.
    """

    name: str
    #: None for a namespace, team or user.
    tier: str | None
    cpu_allocated_cores: float | None
    cpu_used_cores: float | None
    cpu_slack_cores: float | None
    memory_allocated_bytes: float | None
    memory_used_bytes: float | None
    memory_slack_bytes: float | None
    gpus_allocated: float | None
    slack_hourly_cost: float | None
    #: In whole cards: those allocated times their utilisation, and the rest of those measured.
    gpus_used: float | None = None
    gpus_idle: float | None = None
    #: The part of `slack_hourly_cost` that is for them.
    idle_gpus_hourly_cost: float | None = None


def tier_shares(occupancy: Occupancy) -> list[TierShare]:
    def share(resource: str, tier: Tier, *, used: bool = False) -> float | None:
        holding = occupancy.holdings.get(resource)
        if holding is None or holding.capacity is None:
            return None
        timeline: Timeline | None = holding.used if used else _allocated(holding)
        if timeline is None:
            return None
        return float(timeline.hours[tier].sum() / (holding.capacity * timeline.step_hours).sum())

    return [
        TierShare(
            tier.label,
            share(CPU, tier),
            share(CPU, tier, used=True),
            share(MEMORY, tier),
            share(MEMORY, tier, used=True),
            share(GPU, tier),
            share(GPU, tier, used=True),
        )
        for tier in present_tiers(occupancy)
    ]


def present_tiers(occupancy: Occupancy) -> list[Tier]:
    """Highest first."""
    return [Tier(tier) for tier in np.flatnonzero(np.bincount(occupancy.tiers))[::-1]]


class Holders:
    """Lists of holders, with the costliest slack or the largest allocation first."""

    def __init__(self, occupancy: Occupancy, rates: UnitRates | None) -> None:
        self._occupancy = occupancy
        cpu, memory, gpu = (_hours(occupancy.holdings.get(each)) for each in (CPU, MEMORY, GPU))
        # Normalised amounts have no price, and CPU and memory then weigh the same.
        weights = (rates.cpu, rates.memory / GIB, rates.gpu) if rates else (1, 1, 0)
        slack = _weighted([cpu[2], memory[2], gpu[2]], weights)
        allocated = _weighted([cpu[0], memory[0], gpu[0]], weights)
        used = _weighted([cpu[1], memory[1], None], weights)
        self._rank = next(each for each in (slack, allocated, used) if each is not None)
        #: In the order of `Holder`'s figures.
        self._columns = [*cpu, *memory, gpu[0], slack if rates else None, *gpu[1:]]
        self._columns.append(gpu[2] * rates.gpu if rates and gpu[2] is not None else None)

    def singly(self) -> list[Holder]:
        names, tiers = self._occupancy.names, self._occupancy.tiers
        return [
            self._row(str(names[index]), TIER_NAMES[tiers[index]], self._columns, index)
            for index in largest_first(self._rank, MAX_ROWS)
        ]

    def by_tier(self) -> list[Holder]:
        columns = self._summed(self._occupancy.tiers)
        tiers = present_tiers(self._occupancy)
        return [self._row(tier.label, tier.label, columns, tier) for tier in tiers]

    def by_group(self) -> list[Holder]:
        groups = self._occupancy.groups
        if not groups.stated:
            return []
        columns = self._summed(groups.codes)
        order = largest_first(np.bincount(groups.codes, self._rank), MAX_ROWS)
        return [self._row(groups.names[code], None, columns, code) for code in order]

    def _summed(self, codes: NDArray[Any]) -> list[NDArray[Any] | None]:
        return [None if each is None else np.bincount(codes, each) for each in self._columns]

    def _row(
        self, name: str, tier: str | None, columns: Sequence[NDArray[Any] | None], index: int
    ) -> Holder:
        period = self._occupancy.period_hours
        return Holder(
            name, tier, *(None if c is None else float(c[index] / period) for c in columns)
        )


def largest_first(values: NDArray[Any], count: int) -> list[int]:
    least = np.partition(values, -count)[-count] if len(values) > count else -np.inf
    candidates = np.flatnonzero(values >= least)
    order: list[int] = candidates[np.argsort(-values[candidates], kind="stable")[:count]].tolist()
    return order


def _allocated(holding: Holding) -> Timeline | None:
    """A usage table may say nothing of requests."""
    return holding.allocated if holding.allocated_hours.any() else None


def _hours(holding: Holding | None) -> tuple[Hours | None, Hours | None, Hours | None]:
    """Allocated, used and slack."""
    if holding is None or _allocated(holding) is None:
        return None, holding.used_hours if holding else None, None
    if holding.used_hours is None:
        return holding.allocated_hours, None, None
    measured = holding.allocated_hours if holding.measured_hours is None else holding.measured_hours
    return holding.allocated_hours, holding.used_hours, np.maximum(measured - holding.used_hours, 0)


def _weighted(columns: Sequence[Hours | None], weights: Sequence[float]) -> Hours | None:
    known = [c * weight for c, weight in zip(columns, weights, strict=True) if c is not None]
    return np.sum(known, axis=0) if known else None
