"""The usage table."""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tonnage.engine.kernel import Floats, Ints
from tonnage.engine.numbering import gather, sort_numbers
from tonnage.model.result import Skipped
from tonnage.model.units import DAY_MS
from tonnage.sources.files import PathLike, input_file
from tonnage.sources.outliers import usual_span
from tonnage.sources.tables.columns import LINE, TableColumn
from tonnage.sources.tables.options import TableFormat
from tonnage.sources.tables.table import as_skipped
from tonnage.sources.usage.exports import REPEATED
from tonnage.sources.usage.history import time_text
from tonnage.sources.usage.parts import (
    CPU_AND_MEMORY,
    GPUS,
    OTHER_VALUES,
    TIMESTAMP,
    Notes,
    Part,
    UsageFile,
    open_parts,
)
from tonnage.sources.usage.series_index import NO_SERIES, SeriesIndex
from tonnage.sources.usage.time_survey import survey_times
from tonnage.usage.repeats import Repeats
from tonnage.usage.samples import CPU_THROTTLED_SHARE, Batch, SeriesKey

_UNCHECKED_SHARDS = "it is read in shards, so a sample that two of them hold counts twice"

#: No machine has this many cores or bytes, so a larger value is a fault in the export.
_LARGEST = {"cores": 1e6, "number": 1e6, "bytes": 2.0**53}
#: A batch is sorted by series if they come in runs of fewer rows than this.
_SHORTEST_RUN = 8


class UsageTable:
    """A `UsageSource` over a CSV or Parquet file, a folder of them, or a tool's exports."""

    def __init__(self, path: PathLike, table_format: TableFormat | None = None) -> None:
        self.name = input_file(path).name
        self._other_files: list[Skipped] = []
        self._start(open_parts(path, table_format or TableFormat(), self._other_files))
        self._span_ms: tuple[int, int] | None = None
        self._has_outliers = False

    def _start(self, parts: list[Part]) -> None:
        self._parts = parts
        self._index = SeriesIndex(self.name)
        self._repeats = Repeats()
        self.notes: Notes = Counter()

    @property
    def series(self) -> list[SeriesKey]:
        return self._index.series

    @property
    def skipped(self) -> list[Skipped]:
        counted = sorted(item for item in self.notes.items() if item[1])
        return self._other_files + [as_skipped(*note, count) for note, count in counted]

    @property
    def about_rows(self) -> int:
        return sum(part.about_rows for part in self._parts)

    def span_ms(self) -> tuple[int, int]:
        if self._span_ms is None:
            self._parts, times = survey_times(self._parts, self.name)
            self._span_ms = usual_span(times, DAY_MS)
            self._has_outliers = self._span_ms != (times[0], times[-1])
        return self._span_ms

    def batches(self) -> Iterator[Batch]:
        notes: Notes = Counter()
        batches = self._all_batches(notes)
        yield from self._repeats.left_out_of(batches, lambda: self._all_batches(Counter()))
        notes[self.name, REPEATED] += self._repeats.count
        self.notes = notes

    def workload_labels(self, name: str) -> dict[str, str]:
        """Each workload's value in a text column that is no part of a sample."""
        columns = [TableColumn("workload", "label"), TableColumn(name, "label")]
        files = [part for part in self._parts if isinstance(part, UsageFile)]
        return {
            workload: value
            for file in files
            if all(map(file.table.has, columns))
            for batch in file.batches(columns)
            for workload, value in batch.select("workload", name).drop_nulls().unique().rows()
        }

    def shards(self, most_rows: int) -> list["UsageTable"]:
        """Runs of the table's rows, in order. Which ones they are depends only on the files."""
        if any(isinstance(part, UsageFile) and part.table.is_piped for part in self._parts):
            return [self]
        self.span_ms()  # Found once, since a shard cannot tell an outlier by itself.
        groups: list[list[Part]] = []
        room = -1
        for part in (each for whole in self._parts for each in whole.split(most_rows)):
            if part.about_rows > room:
                groups.append([])
                room = most_rows
            groups[-1].append(part)
            room -= part.about_rows
        shards = [copy.copy(self) for _ in groups]
        for shard, group in zip(shards, groups, strict=True):
            shard._start(group)
        return shards

    def take_over(self, series: Sequence[SeriesKey], notes: Notes) -> None:
        """Take the series and notes that the shards found, as if this had been read itself."""
        for key in series:
            self._index.number(key)
        self.notes = notes
        if (caveat := Skipped(self.name, _UNCHECKED_SHARDS)) not in self._other_files:
            self._other_files.append(caveat)

    def _all_batches(self, notes: Notes) -> Iterator[Batch]:
        span_ms = self.span_ms()
        for part in self._parts:
            name = part.table.name if isinstance(part, UsageFile) else self.name
            for frame in part.frames(notes):
                if self._has_outliers:
                    frame = _without_outliers(frame, span_ms, name, notes)
                batch = self._batch(frame, notes)
                if len(batch.series):
                    yield batch

    def _batch(self, frame: pl.DataFrame, notes: Notes) -> Batch:
        rows = len(frame)
        if frame[TIMESTAMP.name].has_nulls():
            frame = frame.drop_nulls(TIMESTAMP.name)
        series = self._index.numbers(frame)
        if series.min(initial=0) == NO_SERIES:
            frame, series = frame.filter(series != NO_SERIES), series[series != NO_SERIES]
        notes[self.name, "rows with no timestamp or no workload"] += rows - len(frame)
        columns = [each for each in (*CPU_AND_MEMORY, *OTHER_VALUES, *GPUS) if each.name in frame]
        order = _sort_by_series(series)
        values = {each.name: self._usable(frame[each.name], order, each, notes) for each in columns}
        for column in CPU_AND_MEMORY:
            if column.name not in values:
                values[column.name] = np.full(len(frame), np.nan)
        return Batch(series, _in_order(frame[TIMESTAMP.name], order), values)

    def _usable(
        self, cells: pl.Series, order: Ints | None, column: TableColumn, notes: Notes
    ) -> Floats:
        """The column, with NaN in place of what must not be used."""
        values = _in_order(cells, order)
        largest = 1 if column.name == CPU_THROTTLED_SHARE else _LARGEST[column.kind]
        if not (values.min(initial=0) >= 0 and values.max(initial=0) <= largest):
            unusable = ~((values >= 0) & (values <= largest))
            values[unusable] = np.nan
            cause = f"NaN, negative or out-of-range values of {column.name}"
            notes[self.name, cause] += int(unusable.sum()) - cells.null_count()
        return values


def _sort_by_series(series: Ints) -> Ints | None:
    """Sort `series` and return each row's old place, unless that would gain nothing.

    In a table sorted by time, each row would take every summary to another part of the memory.
    The order depends on this batch alone, since `Repeats` knows a row by its place in every pass.
    """
    series_count = int(series.max(initial=0)) + 1
    changes = np.count_nonzero(series[1:] != series[:-1])
    if changes < max(2 * series_count, len(series) // _SHORTEST_RUN):
        return None
    order = np.empty_like(series)
    sort_numbers(series, np.zeros(series_count, np.int32), order)
    return order


def _in_order(cells: pl.Series, order: Ints | None) -> NDArray[Any]:
    """A copy of a column of 64 bits."""
    column = cells.to_numpy(writable=True)
    if order is None:
        return column
    ordered = np.empty_like(column)
    gather(column.view(np.int64), order, ordered.view(np.int64))
    return ordered


def _without_outliers(
    frame: pl.DataFrame, span_ms: tuple[int, int], file: str, notes: Notes
) -> pl.DataFrame:
    usual = pl.col(TIMESTAMP.name).is_between(*span_ms).fill_null(True)
    outliers = frame.filter(~usual).group_by(TIMESTAMP.name).agg(pl.min(LINE), pl.len())
    for time_ms, line, count in outliers.iter_rows():
        when = f"{time_text(time_ms / 1000)} (line {line})"
        notes[file, f"rows left out for a time far from all the others, {when}"] += count
    return frame.filter(usual)
