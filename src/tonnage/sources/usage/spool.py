"""Keeps what a server sent in a temporary usage table, so that it is asked only once."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from tonnage.errors import TonnageError
from tonnage.model.result import Skipped
from tonnage.model.units import DAY_SECONDS
from tonnage.sources.tables.text_marks import with_marks
from tonnage.sources.usage.history import Period, time_text
from tonnage.sources.usage.table import UsageTable
from tonnage.temporary_files import temporary_folder
from tonnage.usage.samples import Batch, SeriesKey


class Spool:
    """A server's usage in temporary files, and a `UsageSource` once `finish` has been called."""

    _table: UsageTable

    def __init__(self, name: str) -> None:
        self.name = name
        self._notes: list[str] = []
        self._folder = temporary_folder(self)
        self._parts: list[Path] = []
        self._path = self._folder / "usage.parquet"

    def __bool__(self) -> bool:
        return bool(self._parts)

    def note(self, reason: str) -> None:
        """Record something that was left out or guessed."""
        self._notes.append(reason)

    def add(self, rows: pl.DataFrame) -> None:
        """All parts have the same columns, and `timestamp` is in milliseconds."""
        if len(rows):
            self._parts.append(self._folder / f"{len(self._parts)}.parquet")
            _sink(rows.lazy(), self._parts[-1])

    def rows(self) -> pl.LazyFrame:
        return pl.scan_parquet(self._parts, glob=False)

    def finish(self, rows: pl.LazyFrame, asked: Period) -> None:
        """Take `rows`, which are made from `self.rows()`, as the usage table."""
        stated = rows.select(pl.all().count() > 0).collect(engine="streaming").row(0, named=True)
        columns = [name for name in stated if stated[name] or name in ("cpu_cores", "memory_bytes")]
        times = pl.col("timestamp").cast(pl.Datetime("ms", "UTC"))
        _sink(rows.select(columns).with_columns(times), self._path)
        for part in self._parts:
            part.unlink()
        self._table = UsageTable(self._path)
        first, last = (end_ms / 1000 for end_ms in self.span_ms())
        if first - asked.start > DAY_SECONDS:
            self.note(f"there is no usage before {time_text(first)}, though more was asked for")
        if asked.end - last > 3600:
            self.note(f"there is no usage after {time_text(last)}, which counts as now")

    def save(self, path: Path, *, as_csv: bool) -> None:
        if not as_csv:
            with self._path.open("rb") as table, path.open("wb") as copy:
                shutil.copyfileobj(table, copy)
            return
        table_rows = with_marks(pl.scan_parquet(self._path, glob=False))
        table_rows.sink_csv(path.absolute(), datetime_format="%Y-%m-%dT%H:%M:%SZ")

    @property
    def series(self) -> Sequence[SeriesKey]:
        return self._table.series

    @property
    def skipped(self) -> Sequence[Skipped]:
        reasons = [*self._notes, *(each.reason for each in self._table.skipped)]
        return [Skipped(self.name, reason) for reason in reasons]

    @property
    def about_rows(self) -> int:
        return self._table.about_rows

    def span_ms(self) -> tuple[int, int]:
        return self._table.span_ms()

    def batches(self) -> Iterator[Batch]:
        yield from self._table.batches()


def _sink(rows: pl.LazyFrame, path: Path) -> None:
    try:
        rows.sink_parquet(path, compression="lz4")
    except (OSError, pl.exceptions.ComputeError) as error:
        cause = str(error).splitlines()[0]
        raise TonnageError(f"{path}: cannot be written ({cause}); set TMPDIR elsewhere") from error
