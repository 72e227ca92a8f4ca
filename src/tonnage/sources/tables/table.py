"""A CSV or Parquet file, read in batches with each column converted to its kind."""

import copy
import stat
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl

from tonnage.errors import InputError
from tonnage.model.result import Skipped
from tonnage.sources.files import (
    GZIP_MAGIC,
    PARQUET_MAGIC,
    PathLike,
    TemporaryCopy,
    input_file,
    read_chunks,
    unreadable,
)
from tonnage.sources.outliers import OUTER_TIMES
from tonnage.sources.tables.cells import CELL, NumberReader, Survey, as_text
from tonnage.sources.tables.columns import LABELS_HASH, LINE, Header, Kind, TableColumn, titled
from tonnage.sources.tables.csv_file import CsvFile
from tonnage.sources.tables.label_hashes import labels_hash
from tonnage.sources.tables.options import TableFormat
from tonnage.sources.tables.parquet_file import ParquetFile
from tonnage.sources.tables.text_marks import without_marks

__all__ = ["LINE", "Kind", "TableColumn", "TableFile"]

#: For `TableFile.read`. There is no limit on rows read in batches.
MAX_ROWS_AT_ONCE = 50_000_000

_TEXT_KINDS = ("text", "label")
_RawBatches = Callable[[Sequence[int], Counter[str]], Iterator[pl.DataFrame]]


class TableFile:
    """A CSV or Parquet file. It can be read any number of times, even from standard input."""

    def __init__(self, path: PathLike, table_format: TableFormat | None = None) -> None:
        file = input_file(path)
        self.name = file.name
        #: What the readings so far left out, counted by cause.
        self.notes: Counter[str] = Counter()
        self._format = table_format or TableFormat()
        self._copy: TemporaryCopy | None = None
        if file.path is None or _needs_copy(file.path, self.name):
            self._copy = TemporaryCopy(file)
            self._path = self._copy.path
        else:
            self._path = file.path.absolute()
        self._file: CsvFile | ParquetFile | _StackedFile
        file_type = ParquetFile if _is_parquet(self._path, self.name) else CsvFile
        self._file = file_type(self._path, self.name)
        self._header = Header(
            self._file.titles, self._format.columns, self.name, self._file.header_line
        )

    @property
    def header(self) -> list[str]:
        """The column names, in lower case with underscores."""
        return self._header.names

    @property
    def titles(self) -> list[str]:
        """The column names as the file spells them."""
        return self._header.titles

    @property
    def skipped(self) -> list[Skipped]:
        return [as_skipped(self.name, note, count) for note, count in self.notes.items() if count]

    @property
    def row_count(self) -> int | None:
        """Known for Parquet only."""
        return self._file.row_count if isinstance(self._file, ParquetFile) else None

    @property
    def about_rows(self) -> int:
        """Too few for a compressed CSV file."""
        if isinstance(self._file, CsvFile):
            return self._path.stat().st_size // self._file.line_bytes
        return self.row_count or 0

    @property
    def is_piped(self) -> bool:
        """Whether only this process can read it."""
        return self._copy is not None

    def ignore_quotes(self) -> None:
        """For the output of a program that never quotes, in which a quote is part of a name."""
        if isinstance(self._file, CsvFile):
            self._file.ignore_quotes()

    def rename(self, name: str, title: str, unit: str = "") -> None:
        """As if `--column` had said that `title` is the column `name`, and it ended in `unit`."""
        with_unit = titled(title, unit)
        titles = [with_unit if each == title else each for each in self.titles]
        columns = {**self._format.columns, name: with_unit}
        self._header = Header(titles, columns, self.name, self._file.header_line)

    def has(self, column: TableColumn) -> bool:
        return self._header.position(column._replace(required=False)) is not None

    def unread_titles(self, columns: Sequence[TableColumn]) -> list[str]:
        """The titles that none of these columns goes by."""
        read = {self._header.position(column._replace(required=False)) for column in columns}
        return [title for at, title in enumerate(self.titles) if at not in read]

    def require(self, columns: Sequence[TableColumn]) -> None:
        """Raise now, and not at the first batch, if a column is missing or there twice."""
        for column in columns:
            self._header.position(column)

    def batches(
        self, columns: Sequence[TableColumn], rows: range | None = None
    ) -> Iterator[pl.DataFrame]:
        """Those of the columns that the file has. An empty cell is null; a bad one raises.

        `rows` picks part of a table whose `row_count` is known.
        """
        found = {column: self._header.position(column) for column in columns}
        positions = {column: at for column, at in found.items() if at is not None}
        notes = Counter(filter(None, map(self._header.unmet_rename, columns)))
        readers, at_top = self._readers(positions), not (rows and rows.start)
        labels = {column.name: at for column, at in positions.items() if column.kind == "label"}
        in_scan = labels if isinstance(self._file, ParquetFile) else {}
        others = {column: at for column, at in positions.items() if column.name not in in_scan}
        for raw in self._raw_batches(sorted(set(others.values())), notes, in_scan, rows):
            if at_top and len(raw):
                readers, at_top = self._readers(positions, raw), False
            converted = {LINE: raw[LINE]} | {
                column.name: self._converted(raw[str(at)], raw[LINE], column, readers.get(column))
                for column, at in others.items()
            }
            if in_scan:
                # Labels stay codes into Parquet's dictionary until they are taken as a Series.
                named = raw[[LABELS_HASH, *in_scan]]
                yield named.hstack([cells.alias(name) for name, cells in converted.items()])
            elif labels:
                yield pl.DataFrame(converted).with_columns(
                    labels_hash({n: pl.col(n) for n in labels})
                )
            else:
                yield pl.DataFrame(converted)
        self.notes |= notes

    def read(self, columns: Sequence[TableColumn]) -> pl.DataFrame:
        """The whole table at once."""
        batches, count = [], 0
        for batch in self.batches(columns):
            batches.append(batch)
            count += len(batch)
            if max(count, self.row_count or 0) > MAX_ROWS_AT_ONCE:
                raise InputError(f"has over {MAX_ROWS_AT_ONCE:,} rows; take a part", self.name)
        if not count:
            raise InputError("the table has no rows", self.name)
        return pl.concat(batches)

    def stacked(
        self, key: int, positions: Sequence[int], names: tuple[str, str, str]
    ) -> "TableFile":
        """A row for each filled cell at `positions`: the cell at `key`, the position, the cell."""
        table = copy.copy(self)
        table._file = _StackedFile(
            self._raw_batches, key, positions, self._file.suggests_decimal_comma
        )
        table._header = Header(names, {}, self.name, self._file.header_line)
        return table

    def row_hashes(self, lines: pl.Series) -> pl.DataFrame:
        """`LINE` and `hash` of all titled cells of those rows, the unread ones included."""
        positions = [at for at, title in enumerate(self.titles) if title]
        if isinstance(self._file, ParquetFile):
            positions = self._file.flat(positions)
        wanted = pl.col(LINE).cast(pl.Int64).is_in(lines.cast(pl.Int64).implode())
        rows = (batch.filter(wanted) for batch in self._raw_batches(positions, Counter()))
        found = pl.concat(rows)
        return found.select(pl.col(LINE).cast(pl.Int64), hash=found.drop(LINE).hash_rows())

    def first_time_ms(self, column: TableColumn) -> pl.Series | None:
        """That of the first row. None unless Parquet has it typed."""
        return self._typed_times_ms(column, ParquetFile.first_value)

    def outer_times_ms(self, column: TableColumn, wanted: int = OUTER_TIMES) -> pl.Series | None:
        """Some of the times, the first and last among them. None unless Parquet has them typed."""
        return self._typed_times_ms(column, lambda file, at: file.outer_values(at, wanted))

    def is_known_within(self, column: TableColumn, span_ms: tuple[int, int]) -> bool:
        """Whether Parquet shows, mostly by its statistics, that all times are in the span."""
        at = self._header.position(column)
        if at is None or not isinstance(self._file, ParquetFile) or self._format.timezone != "UTC":
            return False
        return self._file.is_within(at, span_ms)

    def _converted(
        self, cells: pl.Series, lines: pl.Series, column: TableColumn, reader: NumberReader | None
    ) -> pl.Series:
        if column.kind in _TEXT_KINDS and not isinstance(self._file, ParquetFile):
            cells = without_marks(cells)
        try:
            return reader.read(cells, lines) if reader else as_text(cells, column)
        except (pl.exceptions.InvalidOperationError, pl.exceptions.ComputeError) as error:
            cause = f"{column.name}: cannot read {cells.dtype} cells as {column.kind}"
            raise InputError(cause, self.name) from error

    def _typed_times_ms(
        self, column: TableColumn, pick: Callable[[ParquetFile, int], pl.Series | None]
    ) -> pl.Series | None:
        at = self._header.position(column)
        if at is None or not isinstance(self._file, ParquetFile):
            return None
        if (values := pick(self._file, at)) is None:
            return None
        try:
            return self._readers({column: at})[column].read(
                values, pl.zeros(len(values), eager=True)
            )
        except InputError:
            return None  # Reading every row finds the number of the bad one.

    def _from_top(self, at: int, first: pl.DataFrame | None) -> Iterator[pl.DataFrame]:
        """A column's raw batches. The file is read again only for what comes after `first`."""
        if first is not None:
            yield first
        for batch in self._raw_batches([at], Counter()):
            yield batch if first is None else batch.filter(pl.col(LINE) > first[LINE][-1])

    def _readers(
        self, positions: dict[TableColumn, int], first: pl.DataFrame | None = None
    ) -> dict[TableColumn, NumberReader]:
        """`first` is the top batch, given only if the readers get all batches in order."""

        def cells_of(column: TableColumn) -> Iterator[pl.DataFrame]:
            for batch in self._from_top(positions[column], first):
                cells = batch[str(positions[column])]
                is_typed = cells.dtype.is_numeric() or cells.dtype.is_temporal()
                yield pl.DataFrame(
                    {LINE: batch[LINE], CELL: cells if is_typed else cells.cast(pl.String)}
                )

        numeric = [column for column in positions if column.kind not in _TEXT_KINDS]
        by_comma, in_order = self._file.suggests_decimal_comma, first is not None
        line = self._file.header_line
        survey = Survey(self.name, line, self._format, cells_of, numeric, by_comma, in_order)
        return {c: NumberReader(c, self.titles[positions[c]], survey) for c in numeric}

    def _raw_batches(
        self,
        positions: Sequence[int],
        notes: Counter[str],
        labels: Mapping[str, int] | None = None,
        rows: range | None = None,
    ) -> Iterator[pl.DataFrame]:
        if not self._path.exists():
            cause = "is not there any more. With --dask, each worker needs it at the same path"
            raise InputError(cause, self.name)
        if isinstance(self._file, ParquetFile):
            return self._file.batches(positions, labels or {}, rows)
        return self._file.batches(positions, notes)


class _StackedFile:
    """A wide table seen with a row for each cell: its row's key, the position, the cell."""

    header_line = None

    def __init__(
        self, wide: _RawBatches, key: int, stacked: Sequence[int], suggests_decimal_comma: bool
    ) -> None:
        self._wide = wide
        self._key = key
        self._stacked = stacked
        self.suggests_decimal_comma = suggests_decimal_comma

    def batches(self, positions: Sequence[int], notes: Counter[str]) -> Iterator[pl.DataFrame]:
        for batch in self._wide(sorted([self._key, *self._stacked]), notes):
            cells = batch.unpivot(index=[LINE, str(self._key)])
            cells = cells.rename({str(self._key): "0", "variable": "1", "value": "2"})
            filled = cells.drop_nulls("2").sort(LINE, maintain_order=True)
            yield filled.select(LINE, *map(str, positions))


def as_skipped(file: str, note: str, count: int) -> Skipped:
    """A note ends with its count, unless it is about a flag."""
    return Skipped(file, note if note.startswith("--") else f"{note}: {count:,}")


def _is_parquet(path: Path, name: str) -> bool:
    return next(read_chunks(path, name, len(PARQUET_MAGIC)), b"") == PARQUET_MAGIC


def _needs_copy(path: Path, name: str) -> bool:
    """Pipes can be read only once, and Parquet is read from its end."""
    try:
        mode = path.stat().st_mode
    except OSError as error:
        raise unreadable(name, error) from error
    if stat.S_ISDIR(mode):
        raise InputError("is a folder; name a CSV or Parquet file", name)
    if not stat.S_ISREG(mode):
        return True
    if not _is_parquet(path, name):
        return False
    with path.open("rb") as stream:
        return stream.read(len(GZIP_MAGIC)) == GZIP_MAGIC
