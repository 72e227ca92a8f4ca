"""The usage table."""

import copy
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from tonnage.engine.kernel import Floats
from tonnage.errors import InputError
from tonnage.model.result import Skipped
from tonnage.model.units import DAY_MS
from tonnage.sources.files import PathLike, input_file
from tonnage.sources.outliers import MAX_OUTLIERS, Times, outer_times, usual_span
from tonnage.sources.tables.columns import LINE, TableColumn
from tonnage.sources.tables.options import TableFormat
from tonnage.sources.tables.table import as_skipped
from tonnage.sources.usage.exports import REPEATED
from tonnage.sources.usage.history import time_text
from tonnage.sources.usage.parts import (
    CPU_AND_MEMORY,
    GPUS,
    KEYS,
    OTHER_VALUES,
    TIMESTAMP,
    Notes,
    Part,
    UsageFile,
    open_parts,
)
from tonnage.sources.usage.series_index import NO_SERIES, LabelNumbering, SeriesIndex
from tonnage.usage.repeats import without_repeats
from tonnage.usage.samples import CPU_THROTTLED_SHARE, Batch, SeriesKey

_UNCHECKED_SHARDS = "it is read in shards, so a sample that two of them hold counts twice"

#: No machine has this many cores or bytes, so a larger value is a fault in the export.
_LARGEST = {"cores": 1e6, "number": 1e6, "bytes": 2.0**53}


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
        self.notes: Notes = Counter()

    @property
    def series(self) -> list[SeriesKey]:
        return self._index.series

    @property
    def skipped(self) -> list[Skipped]:
        counted = sorted(item for item in self.notes.items() if item[1])
        return self._other_files + [as_skipped(*note, count) for note, count in counted]

    def span_ms(self) -> tuple[int, int]:
        if self._span_ms is None:
            times = np.zeros(0, np.int64)
            for part in self._parts:
                known = (int(times[0]), int(times[-1])) if len(times) else None
                times = _with_times(times, part.outer_times_ms(known))
            if not len(times):
                raise InputError("the table has no rows with a timestamp", self.name)
            gaps = np.diff(times)
            # Parquet gave only some of its times, so a gap among them has to be confirmed.
            if (np.append(gaps[:MAX_OUTLIERS], gaps[-MAX_OUTLIERS:]) >= DAY_MS).any():
                times = _with_times(times, (t for part in self._parts for t in part.times_ms()))
            self._span_ms = usual_span(times, DAY_MS)
            self._has_outliers = self._span_ms != (times[0], times[-1])
        return self._span_ms

    def batches(self) -> Iterator[Batch]:
        notes: Notes = Counter()
        yield from without_repeats(
            self._all_batches(notes),
            lambda: self._all_batches(Counter()),
            lambda count: notes.update({(self.name, REPEATED): count}),
        )
        self.notes = notes

    def workload_labels(self, name: str) -> dict[str, str]:
        """Each workload's value in a text column that is no part of a sample."""
        columns = [TableColumn("workload", "label"), TableColumn(name, "label")]
        tables = [part.table for part in self._parts if isinstance(part, UsageFile)]
        return {
            workload: value
            for table in tables
            if all(map(table.has, columns))
            for batch in table.batches(columns)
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
        numberings: dict[tuple[str, ...], LabelNumbering] = {}
        for part in self._parts:
            name = part.table.name if isinstance(part, UsageFile) else self.name
            for frame in part.frames(notes):
                if self._has_outliers:
                    frame = _without_outliers(frame, span_ms, name, notes)
                names = tuple(key.name for key in KEYS if key.name in frame)
                if names not in numberings:
                    numberings[names] = LabelNumbering(self._index, list(names))
                batch = self._batch(frame, numberings[names], notes)
                if len(batch.series):
                    yield batch

    def _batch(self, frame: pl.DataFrame, numbering: LabelNumbering, notes: Notes) -> Batch:
        rows = len(frame)
        if frame[TIMESTAMP.name].has_nulls():
            frame = frame.drop_nulls(TIMESTAMP.name)
        series = numbering.numbers(frame)
        if series.min(initial=0) == NO_SERIES:
            frame, series = frame.filter(series != NO_SERIES), series[series != NO_SERIES]
        notes[self.name, "rows with no timestamp or no workload"] += rows - len(frame)
        columns = [each for each in (*CPU_AND_MEMORY, *OTHER_VALUES, *GPUS) if each.name in frame]
        values = {each.name: self._usable(frame[each.name], each, notes) for each in columns}
        for column in CPU_AND_MEMORY:
            if column.name not in values:
                values[column.name] = np.full(len(frame), np.nan)
        return Batch(series, frame[TIMESTAMP.name].to_numpy(writable=True), values)

    def _usable(self, cells: pl.Series, column: TableColumn, notes: Notes) -> Floats:
        """The column, with NaN in place of what must not be used."""
        values = cells.to_numpy(writable=True)
        largest = 1 if column.name == CPU_THROTTLED_SHARE else _LARGEST[column.kind]
        if not (values.min(initial=0) >= 0 and values.max(initial=0) <= largest):
            unusable = ~((values >= 0) & (values <= largest))
            values[unusable] = np.nan
            cause = f"NaN, negative or out-of-range values of {column.name}"
            notes[self.name, cause] += int(unusable.sum()) - cells.null_count()
        return values


def _with_times(known: Times, batches: Iterable[pl.Series]) -> Times:
    """The earliest and latest distinct times of both."""
    for times in batches:
        known = outer_times(np.sort(np.append(known, times.drop_nulls().unique().to_numpy())))
    return known


def _without_outliers(
    frame: pl.DataFrame, span_ms: tuple[int, int], file: str, notes: Notes
) -> pl.DataFrame:
    usual = pl.col(TIMESTAMP.name).is_between(*span_ms).fill_null(True)
    outliers = frame.filter(~usual).group_by(TIMESTAMP.name).agg(pl.min(LINE), pl.len())
    for time_ms, line, count in outliers.iter_rows():
        when = f"{time_text(time_ms / 1000)} (line {line})"
        notes[file, f"rows left out for a time far from all the others, {when}"] += count
    return frame.filter(usual)
