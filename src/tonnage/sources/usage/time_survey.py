"""Finds when a table's parts begin and end, reading as little of Parquet as it can."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from tonnage import progress
from tonnage.errors import InputError
from tonnage.model.units import DAY_MS
from tonnage.parallel import map_ordered
from tonnage.sources.outliers import MAX_OUTLIERS, Times, outer_times
from tonnage.sources.usage.parts import Part, UsageFile

_NO_TIMES: Times = np.zeros(0, np.int64)


def survey_times(parts: Sequence[Part], name: str) -> tuple[list[Part], Times]:
    """The parts in the order that they begin, and the earliest and latest distinct times.

    In that order each series runs forward whatever the files are called, which is the quick way
    to rule out repeats. CSV is parsed here.
    """
    with progress.task(f"Opening {name}", sum(part.about_rows for part in parts)) as advance:
        seen = list(map_ordered(lambda part: _first_look(part, advance), parts))
    order = sorted(range(len(parts)), key=lambda at: seen[at][0][:1].tolist())
    times = outer_times(np.sort(np.concatenate([times for times, _ in seen])))
    if unread := [file for at in order if (file := seen[at][1])]:
        for file in unread[:1] + unread[1:][-1:]:
            times = _with_times(times, file.outer_times_ms(None))
        span_ms = (int(times[0]), int(times[-1])) if len(times) else None
        beyond = map_ordered(
            lambda f: _with_times(_NO_TIMES, f.outer_times_ms(span_ms)), unread[1:-1]
        )
        times = outer_times(np.sort(np.concatenate([times, *beyond])))
    if not len(times):
        raise InputError("the table has no rows with a timestamp", name)
    gaps = np.diff(times)
    # Parquet gave only some of its times, so a gap among them has to be confirmed.
    if (np.append(gaps[:MAX_OUTLIERS], gaps[-MAX_OUTLIERS:]) >= DAY_MS).any():
        times = _with_times(times, (batch for file in unread for batch in file.times_ms()))
    return [parts[at] for at in order], times


def _first_look(part: Part, advance: progress.Advance) -> tuple[Times, UsageFile | None]:
    """Its outer times. Or the time of its first row, and the part itself as yet to be read."""
    times, rows_left = _NO_TIMES, part.about_rows
    if isinstance(part, UsageFile) and (first := part.first_time_ms()) is not None:
        advance(rows_left)
        return _with_times(times, [first]), part
    for batch in part.times_ms():
        times = _with_times(times, [batch])
        advance(rows := min(len(batch), rows_left))
        rows_left -= rows
    advance(rows_left)
    return times, None


def _with_times(known: Times, batches: Iterable[pl.Series]) -> Times:
    """The earliest and latest distinct times of both."""
    for times in batches:
        known = outer_times(np.sort(np.append(known, times.drop_nulls().unique().to_numpy())))
    return known
