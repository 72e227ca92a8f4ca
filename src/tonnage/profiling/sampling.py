"""How much time each sample stands for, by the rule of `usage.grid`.

A profile streams its samples in any order, and keeps no grid of them.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.kernel import Floats, Longs
from tonnage.usage.grid import is_bridged, missed_samples, sampling_interval
from tonnage.usage.samples import Batch

_KEPT_TIMES = 16
_SURE_SAMPLES = 4
_NEVER_MS = np.iinfo(np.int64).max
#: For a table in which no series has two samples.
_LONE_SAMPLE_MS = 3_600_000


class SeriesIntervals:
    """Each series' sampling interval, found from its first few timestamps."""

    def __init__(self) -> None:
        self._earliest_ms = np.zeros((0, _KEPT_TIMES), np.int64)
        self.last_ms = np.zeros(0, np.int64)
        self.count = np.zeros(0, np.int64)

    def add(self, batch: Batch, series_count: int) -> None:
        if more := series_count - len(self.count):
            unseen = np.full((more, _KEPT_TIMES), _NEVER_MS)
            self._earliest_ms = np.append(self._earliest_ms, unseen, axis=0)
            self.last_ms = np.append(self.last_ms, np.full(more, -_NEVER_MS))
            self.count = np.append(self.count, np.zeros(more, np.int64))
        self.count += np.bincount(batch.series, minlength=series_count)
        np.maximum.at(self.last_ms, batch.series, batch.timestamp_ms)
        early = batch.timestamp_ms < self._earliest_ms[batch.series, -1]
        self._keep_earliest(batch.series[early], batch.timestamp_ms[early])

    @property
    def first_ms(self) -> Longs:
        return self._earliest_ms[:, 0]

    def intervals_ms(self) -> Floats:
        """Each series' usual time between samples."""
        steps = np.full(len(self.count), np.nan)
        gaps = np.diff(self._earliest_ms, axis=1).astype(float)
        gaps[(self._earliest_ms[:, 1:] == _NEVER_MS) | (gaps == 0)] = np.nan
        known = ~np.isnan(gaps).all(axis=1)
        span_ms = (self.last_ms - self._earliest_ms[:, 0])[known]
        usual = sampling_interval(gaps[known]) if known.any() else np.zeros(0)
        # Repeated rows, or denser ones later, must not count for more time than there was.
        steps[known] = np.minimum(usual, (span_ms + usual) / self.count[known])
        # A gap or two may be the time for which a pod was away, so other series are a better guide.
        if (is_sure := known & (self.count >= _SURE_SAMPLES)).any():
            steps[~is_sure] = np.fmin(steps[~is_sure], np.median(steps[is_sure]))
            return steps
        steps[~known] = np.median(usual) if known.any() else _LONE_SAMPLE_MS
        return steps

    def _keep_earliest(self, series: NDArray[np.int32], times_ms: NDArray[np.int64]) -> None:
        touched = np.unique(series)
        owners = np.concatenate([np.repeat(touched, _KEPT_TIMES), series])
        candidates = np.concatenate([self._earliest_ms[touched].ravel(), times_ms])
        order = np.lexsort((candidates, owners))
        starts = np.searchsorted(owners[order], touched)
        self._earliest_ms[touched] = candidates[order[starts[:, None] + np.arange(_KEPT_TIMES)]]


class _Runs(NamedTuple):
    """Stretches in which a series misses no sample."""

    #: On an axis that has one series after another.
    first: Longs
    last: Longs
    #: The last sample of each.
    samples: Batch


class MissedSamples:
    """Finds the gaps that the sample before them bridges. Memory grows with gaps, not samples."""

    def __init__(self, intervals: SeriesIntervals) -> None:
        self._interval_ms = intervals.intervals_ms()
        span_ms = intervals.last_ms - intervals.first_ms
        self._incomplete = span_ms / self._interval_ms + 1 >= intervals.count + 0.5
        self._shift_ms = np.cumsum(span_ms + 1) - span_ms - intervals.first_ms
        self._parts: list[_Runs] = []

    def add(self, batch: Batch) -> None:
        rows = np.flatnonzero(self._incomplete[batch.series])
        if not len(rows):
            return
        times = batch.timestamp_ms[rows] + self._shift_ms[batch.series[rows]]
        self._parts.append(self._joined(times, times, batch, rows))
        if sum(len(part.first) for part in self._parts) > 2 * len(self._parts[0].first):
            self._parts = [self._all_runs()]

    def stand_ins(self) -> tuple[Batch, Floats]:
        """A sample in place of each missed one, and the milliseconds that it counts for."""
        if not self._parts:
            return Batch(np.zeros(0, np.int32), np.zeros(0, np.int64), {}), np.zeros(0)
        first, last, samples = self._all_runs()
        gaps, intervals = first[1:] - last[:-1], self._interval_ms[samples.series[:-1]]
        same_series = samples.series[1:] == samples.series[:-1]
        bridged = np.flatnonzero(same_series & is_bridged(gaps, intervals))
        before = _rows(samples, bridged)
        times_ms = before.timestamp_ms + intervals[bridged].astype(np.int64)
        return before._replace(timestamp_ms=times_ms), (gaps - intervals)[bridged]

    def _all_runs(self) -> _Runs:
        first, last, batches = zip(*self._parts, strict=True)
        columns = {name for each in batches for name in each.values}
        samples = Batch(
            np.concatenate([each.series for each in batches]),
            np.concatenate([each.timestamp_ms for each in batches]),
            {name: np.concatenate([_column(each, name) for each in batches]) for name in columns},
        )
        rows = np.arange(len(samples.series))
        return self._joined(np.concatenate(first), np.concatenate(last), samples, rows)

    def _joined(self, first: Longs, last: Longs, batch: Batch, rows: NDArray[np.intp]) -> _Runs:
        """Join the stretches that have no sample missing between them. `rows` are their samples."""
        order = np.argsort(first, kind="stable")
        first, last, rows = first[order], last[order], rows[order]
        reach, series = np.maximum.accumulate(last), batch.series[rows]
        missed = missed_samples(first[1:] - reach[:-1], self._interval_ms[series[:-1]])
        ends = np.flatnonzero(np.append((missed > 0) | (series[1:] != series[:-1]), True))
        latest = np.searchsorted(reach, reach[ends])
        return _Runs(first[np.append(0, ends[:-1] + 1)], reach[ends], _rows(batch, rows[latest]))


def _rows(batch: Batch, rows: NDArray[np.intp]) -> Batch:
    values = {name: column[rows] for name, column in batch.values.items()}
    return Batch(batch.series[rows], batch.timestamp_ms[rows], values)


def _column(batch: Batch, name: str) -> Floats:
    return batch.values.get(name, np.full(len(batch.series), np.nan))
