"""The past as a strategy sees it: arrays by container and day, with nothing newer in reach."""

import itertools
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.kernel import Floats, Longs
from tonnage.engine.pooled import Groups
from tonnage.model.units import DAY_MS
from tonnage.usage.histograms import DailyHistograms
from tonnage.usage.summary import UsageSummary

Mask = NDArray[np.bool_]

#: 1 January 1970, counting Monday as 0.
_EPOCH_WEEKDAY = 3
_SATURDAY = 5


def as_groups(members: Sequence[Sequence[int]]) -> Groups:
    starts = np.cumsum([0, *map(len, members)], dtype=np.int64)
    return Groups(starts, np.fromiter(itertools.chain.from_iterable(members), np.int32))


def singletons(rows: NDArray[np.integer]) -> Groups:
    return Groups(np.arange(len(rows) + 1, dtype=np.int64), rows.astype(np.int32))


def reduce_groups(ufunc: np.ufunc, groups: Groups, by_member: NDArray[np.number]) -> Floats:
    """One row per group from one per member. An empty group gets zeros."""
    filled = np.diff(groups.starts) > 0
    reduced = np.zeros((len(filled), *by_member.shape[1:]))
    reduced[filled] = ufunc.reduceat(by_member, groups.starts[:-1][filled])
    return reduced


class ResourceHistory:
    """The past usage of one resource: CPU in cores, or memory in bytes.

    Arrays are [container, day], and day 0 is the newest. A container's pods are pooled, and a day
    without samples holds zeros.
    """

    def __init__(self, histograms: DailyHistograms, groups: Groups, days: slice) -> None:
        self._histograms, self._groups, self._days = histograms, groups, days
        self.samples = reduce_groups(np.add, groups, histograms.samples[groups.rows, days])
        self.total = reduce_groups(np.add, groups, histograms.total[groups.rows, days])
        self.daily_peak = reduce_groups(np.maximum, groups, histograms.peak[groups.rows, days])
        self.seen: Mask = self.samples > 0
        #: [container]
        self.peak: Floats = self.daily_peak.max(axis=1, initial=0)
        #: [day]
        self.ages: Floats = np.arange(self.samples.shape[1], dtype=float)

    @cached_property
    def mean(self) -> Floats:
        """[container]"""
        return np.asarray(self.total.sum(axis=1) / np.maximum(self.samples.sum(axis=1), 1))

    def quantiles(
        self, quantiles: Sequence[float], day_weights: Floats | None = None, by_load: bool = False
    ) -> Floats:
        """[container, quantile], to within 1%. `by_load` also weighs a sample by its value."""
        weights = self._summary_weights(day_weights)
        values = self._histograms.pooled_quantiles(self._groups, quantiles, weights, by_load)
        peak = self.daily_peak[:, weights[self._days] > 0].max(axis=1, initial=0)
        # Interpolation would put the quantiles of a constant a hair below it.
        return np.where(values >= peak[:, None] * 0.999, peak[:, None], values)

    def rounded_up(self, values: Floats) -> Floats:
        """The upper edges of the values' buckets, which no true quantile is above."""
        edges = self._histograms.edges
        buckets = np.minimum(np.searchsorted(edges, values * (1 - 1e-12)), len(edges) - 1)
        return np.asarray(np.maximum(edges[buckets], values))

    def shares_above(self, levels: Floats, day_weights: Floats | None = None) -> Floats:
        """The share of samples above each of `levels[container, level]`."""
        weights = self._summary_weights(day_weights)
        shares = self._histograms.pooled_shares_above(self._groups, levels, weights)
        return np.where(levels >= self.peak[:, None], 0, shares)

    @cached_property
    def pods(self) -> "ResourceHistory":
        """The same history with a row for each pod, in the order of `owners`."""
        return ResourceHistory(self._histograms, singletons(self._groups.rows), self._days)

    @cached_property
    def owners(self) -> Longs:
        """[pod]: its container."""
        return np.repeat(np.arange(len(self.peak)), np.diff(self._groups.starts))

    def busiest(self, by_pod: Floats) -> Floats:
        """For each container, the largest of its pods' values."""
        return reduce_groups(np.maximum, self._groups, by_pod)

    def _summary_weights(self, day_weights: Floats | None) -> Floats:
        weights = np.zeros(self._histograms.days)
        weights[self._days] = 1 if day_weights is None else day_weights
        return weights


class UsageHistory:
    """What a strategy is given: `cpu` and `memory` usage, and what the advice is for."""

    def __init__(
        self,
        summary: UsageSummary,
        groups: Groups,
        days: slice,
        horizon_days: float,
        risk: float | None = None,
    ) -> None:
        self.cpu = ResourceHistory(summary.cpu, groups, days)
        self.memory = ResourceHistory(summary.memory, groups, days)
        self.horizon_days = horizon_days
        self.risk = risk
        #: When the advice is given.
        self.now_ms: int = summary.end_ms - days.start * DAY_MS

    def is_weekend(self, ages: Floats) -> Mask:
        """Whether the middle of each day is a Saturday or Sunday in UTC. Age -1 is tomorrow."""
        dates = (self.now_ms - (ages + 0.5) * DAY_MS) // DAY_MS
        return np.asarray((dates + _EPOCH_WEEKDAY) % 7 >= _SATURDAY)
