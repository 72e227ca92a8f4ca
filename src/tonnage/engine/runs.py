"""Samples as runs of one series and hour, so that a summary looks up its cell once for each."""

from typing import NamedTuple

import numpy as np

from tonnage.engine.kernel import Ints, Longs, kernel

HOUR_MS = 3_600_000
HOURS_PER_DAY = 24

#: How many runs ahead to ask for a cell, so that the memory has answered by then.
RUNS_AHEAD = 8

# Unsigned indexes spare Numba's check for those that count from the end.
_at = np.uint64


class Runs(NamedTuple):
    #: [run + 1]: run `r` is the samples from `starts[r]` up to `starts[r + 1]`.
    starts: Longs
    #: [run]
    series: Ints
    #: [run]: how many whole hours it lies before the end. Negative after the end.
    hours: Longs


def runs_of(series: Ints, timestamps_ms: Longs, end_ms: int) -> Runs:
    size = len(series)
    runs = Runs(np.empty(size + 1, np.int64), np.empty(size, np.int32), np.empty(size, np.int64))
    count = _find_runs(series, timestamps_ms, end_ms, runs)
    return Runs(runs.starts[: count + 1], runs.series[:count], runs.hours[:count])


@kernel
def _find_runs(series: Ints, timestamps_ms: Longs, end_ms: int, runs: Runs) -> int:
    count, row, newest_ms = 0, -1, 0
    for index in range(len(series)):
        time_ms = timestamps_ms[index]
        if series[index] != row or _at(newest_ms - time_ms) >= _at(HOUR_MS):
            row, hour = series[index], (end_ms - time_ms) // HOUR_MS
            newest_ms = end_ms - hour * HOUR_MS
            runs.starts[count], runs.series[count], runs.hours[count] = index, row, hour
            count += 1
    runs.starts[count] = len(series)
    return count
