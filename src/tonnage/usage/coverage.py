"""When each series has samples, and so how much time each sample stands for."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.kernel import Ints, Longs, kernel
from tonnage.engine.prefetch import AHEAD, prefetch
from tonnage.engine.runs import HOURS_PER_DAY, Runs
from tonnage.usage.samples import SeriesKey

#: [series, hour], the newest hour first.
Counts = NDArray[np.uint16]

_MAX_COUNT = 2**16 - 1
#: Samples are weighed only where counting them alike gives this share of them to the wrong hours.
_UNEVEN_SHARE = 0.02
#: This many samples that are hours apart show a long interval. Each then counts for one hour.
_SPARSE_SAMPLES = 12
_SERIES_AT_ONCE = 4096


class HourlyCounts:
    """How many samples of one resource each series has in each hour."""

    def __init__(self, days: int) -> None:
        self.counts: Counts = np.zeros((0, days * HOURS_PER_DAY), np.uint16)

    def make_room(self, series_count: int) -> None:
        if series_count > len(self.counts):
            self.counts.resize((series_count, self.counts.shape[1]), refcheck=False)

    def add(self, runs: Runs, counted: Longs) -> None:
        """`counted` [run] is 0 outside the days."""
        _count_by_hour(self.counts, runs, counted)

    def merge(self, other: "HourlyCounts", rows: Ints) -> None:
        # A shard of a table that is sorted by time has few of the hours.
        if len(seen := np.flatnonzero(other.counts.max(axis=0, initial=0))):
            hours = slice(seen[0], seen[-1] + 1)
            room = _MAX_COUNT - self.counts[rows, hours]
            self.counts[rows, hours] += np.minimum(other.counts[:, hours], room)

    def within(self, series: Sequence[int] | Ints, days: slice) -> Counts:
        stop = None if days.stop is None else days.stop * HOURS_PER_DAY
        return self.counts[series, days.start * HOURS_PER_DAY : stop]

    def sample_weights(self, keys: Sequence[SeriesKey]) -> dict[int, Counts]:
        """For each series of the containers whose sampling interval changes: in each hour, how
        many of the container's shortest intervals one sample stands for.
        """
        containers = defaultdict(list)
        for row, key in enumerate(keys):
            containers[key.namespace, key.workload, key.container].append(row)
        least, most = self._rate_ranges()
        weights: dict[int, Counts] = {}
        for rows in containers.values():
            if 2 * least[rows].min() <= most[rows].max():
                weights |= zip(rows, _weights(self.counts[rows]), strict=False)
        return weights

    def _rate_ranges(self) -> NDArray[np.uint32]:
        """[lowest or highest, series], of the hours whose rate is known."""
        ranges = np.zeros((2, len(self.counts)), np.uint32)
        for start in range(0, len(self.counts), _SERIES_AT_ONCE):
            rows = slice(start, start + _SERIES_AT_ONCE)
            rates, known = _rates(self.counts[rows])
            ranges[0, rows] = rates.min(axis=1, where=known, initial=_MAX_COUNT)
            ranges[1, rows] = rates.max(axis=1, where=known, initial=0)
        return ranges


def _rates(counts: Counts) -> tuple[Counts, NDArray[np.bool_]]:
    """The samples that a full hour has, and where that is known.

    An hour in which a series starts, stops or has a gap takes the rate of the hour beside it. A
    run of under three hours shows no rate, since it cannot be told from a few sparse samples.
    """
    padded = np.pad(counts, ((0, 0), (1, 1)))
    before, after = padded[:, :-2], padded[:, 2:]
    is_inner = (before > 0) & (counts > 0) & (after > 0)
    known = is_inner.copy()
    known[:, 1:] |= is_inner[:, :-1]
    known[:, :-1] |= is_inner[:, 1:]
    is_lone = (counts == 1) & (before == 0) & (after == 0)
    known |= is_lone & (is_lone.sum(axis=1) >= _SPARSE_SAMPLES)[:, None]
    return np.maximum(counts, np.maximum(before, after)), known


def _weights(counts: Counts) -> Sequence[Counts]:
    """Nothing where the samples are spread evenly enough."""
    rates, known = _rates(counts)
    samples = counts[known]
    hours = samples / rates[known]
    if np.abs(samples / samples.sum() - hours / hours.sum()).sum() / 2 < _UNEVEN_SHARE:
        return []
    return list(np.where(known, (rates.max() / np.maximum(rates, 1)).round(), 1).astype(np.uint16))


@kernel
def _count_by_hour(counts: Counts, runs: Runs, counted: Longs) -> None:
    for run in range(len(counted)):
        ahead = run + AHEAD
        if ahead < len(counted):
            prefetch(counts, runs.series[ahead] * counts.shape[1] + runs.hours[ahead])
        if counted[run]:
            cell = runs.series[run], runs.hours[run]
            counts[cell] = min(counts[cell] + counted[run], _MAX_COUNT)
