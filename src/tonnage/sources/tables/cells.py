"""Converts a column's cells to its kind, or names the first cell that cannot be."""

import datetime as dt
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import polars as pl

from tonnage.errors import InputError
from tonnage.sources.tables import amounts, times
from tonnage.sources.tables.columns import LINE, TableColumn, shortened
from tonnage.sources.tables.options import TableFormat

#: The year 2200.
MAX_TIMESTAMP_SECONDS = 7_258_118_400

_EMPTY_WORDS = ["", "-", "\u2013", "\u2014", "na", "n/a", "#n/a", "null", "none", "<none>", "<nil>"]
_EMPTY_WORDS += ["nat", "undefined", "\\n"]
_EXPECTED = {
    "number": "a number",
    "cores": "cores, as in 0.5 or 500m",
    "bytes": "bytes, as in 536870912 or 512Mi",
    "seconds": "seconds, a duration such as 1h30m, or a date and time",
    "timestamp": "a time, as in 2025-03-01T14:05:00Z or 1740837900",
}
_TITLE_UNITS = {
    "number": "convert it, or take the unit out of the title",
    "cores": "end the title with (cores) or (millicores)",
    "bytes": "end the title with a unit such as (bytes), (MB) or (MiB)",
    "seconds": "end the title with a unit such as (seconds), (minutes) or (hours)",
    "timestamp": "end the title with (seconds) or (ms)",
}
#: In a column of milliseconds, a time in seconds would fall before this.
_1980_SECONDS = 315_532_800
CELL = "cell"

_SAMPLE_CELLS = 1000
#: 2000 to 2100, in seconds since 1970, and 1982 to 2091 in a spreadsheet's days.
_THIS_CENTURY = (946_684_800, 4_102_444_800)
_SPREADSHEET_DAYS = (30_000, 70_000)
#: 2009 to 2036. It is narrower, since a log may count seconds from its own start.
_RECENT_SPREADSHEET_DAYS = (40_000, 50_000)
_PACKED_DATES = (19_700_101, 21_001_231)


class Survey(NamedTuple):
    """The cells and options that a column's conventions are decided from."""

    file: str
    header_line: int | None
    table_format: TableFormat
    #: Batches of a column's cells as `CELL` and `LINE`, from the top of the file.
    cells_of: Callable[[TableColumn], Iterator[pl.DataFrame]]
    #: All the numeric columns that are being read.
    numeric: Sequence[TableColumn]
    suggests_decimal_comma: bool
    #: Whether the reader is given every batch, from the top of the file.
    in_order: bool


class Conventions:
    """A column's decimal mark, date order and epoch unit: one of each for the whole file.

    Each is worked out when a cell first needs it, reading only until a cell settles it.
    """

    def __init__(self, column: TableColumn, survey: Survey) -> None:
        self._column = column
        self._survey = survey
        self._mark = survey.table_format.decimal

    def mark_for(self, cells: pl.Series) -> amounts.Mark:
        """The column's decimal mark. The file is searched only once a cell has a mark."""
        if self._mark:
            return self._mark
        if self._column.kind in ("seconds", "timestamp"):
            cells = cells.filter(~cells.str.contains(":", literal=True))
        marked = cells.filter(cells.str.contains_any([".", ","]))
        if marked.is_empty():
            return "."
        # Read from the top, these are the column's first marks, so they settle it.
        proved = _first_proof(amounts.marks_shown(marked.head(_SAMPLE_CELLS)))
        self._mark = proved if proved and self._survey.in_order else self._surveyed_mark()
        return self._mark

    def _surveyed_mark(self) -> amounts.Mark:
        """As the column proves it, or else as another column does."""
        mark, doubtful = self._find_mark(self._column)
        if mark or doubtful is None:
            return mark or "."
        for other in self._survey.numeric:
            if other != self._column and (mark := self._find_mark(other)[0]):
                return mark
        line, cell = doubtful
        if "," in cell or self._survey.suggests_decimal_comma:
            cause = "could be a fraction or thousands; say which with --decimal . or --decimal ,"
            raise self._error(line, cell, cause)
        return "."

    @cached_property
    def date_order(self) -> times.DateOrder:
        if self._survey.table_format.date_order:
            return self._survey.table_format.date_order
        doubtful = None
        for batch in self._distinct_text(self._column):
            parts = amounts.tidied(batch[CELL]).str.extract_groups(times.UNORDERED_DATE).struct
            first, second = (parts[at].cast(pl.Int32, strict=False) for at in (0, 1))
            if len(proofs := first.filter((first > 12) != (second > 12))):
                return "dmy" if proofs[0] > 12 else "mdy"
            doubtful = doubtful or _first(batch.filter(first != second))
        if doubtful:
            cause = "could have the day or the month first; say which with --date-order dmy or mdy"
            raise self._error(*doubtful, cause)
        return "dmy"

    @cached_property
    def epoch_unit_seconds(self) -> float:
        """The unit of bare numbers: the one that puts the first of them in this century."""
        for batch in self._survey.cells_of(self._column):
            batch = batch.drop_nulls().head(_SAMPLE_CELLS)
            numbers = self._bare_numbers(batch[CELL]).sort()
            if len(numbers):
                self._refuse_other_calendars(numbers, batch)
                middle = numbers[len(numbers) // 2]
                units = (1e-3, 1e-6, 1e-9)
                return next((u for u in units if _within(middle * u, _THIS_CENTURY)), 1.0)
        return 1.0

    def _bare_numbers(self, cells: pl.Series) -> pl.Series:
        if cells.dtype.is_numeric():
            return cells.cast(pl.Float64)
        cells = cells.cast(pl.String)
        numbers, units = amounts.split_amounts(amounts.tidied(cells), self.mark_for(cells))
        return numbers.filter(units == "").drop_nulls()

    def _refuse_other_calendars(self, numbers: pl.Series, batch: pl.DataFrame) -> None:
        cause = "looks like a date kept as a number; save it as in 2025-03-01 14:05:00"
        if self._column.kind == "timestamp":
            calendars = [_SPREADSHEET_DAYS, _PACKED_DATES]
        elif self._column.holds_dates and len(numbers) > 1:
            calendars = [_RECENT_SPREADSHEET_DAYS]
            cause += ", or end the title with (seconds) or (days)"
        else:
            return
        if any(_within(numbers[0], each) and _within(numbers[-1], each) for each in calendars):
            raise self._error(batch[LINE][0], batch[CELL][0], cause)

    def _find_mark(self, column: TableColumn) -> tuple[amounts.Mark | None, tuple[int, str] | None]:
        """The first mark that a cell proves, and the first cell that reads both ways."""
        doubtful = None
        for batch in self._distinct_text(column):
            batch = batch.filter(pl.col(CELL).str.contains_any([".", ","]))
            for rows in batch.iter_slices(_SAMPLE_CELLS):
                marks = amounts.marks_shown(rows[CELL])
                if proved := _first_proof(marks):
                    return proved, None
                doubtful = doubtful or _first(rows.filter(marks == "?"))
        return None, doubtful

    def _distinct_text(self, column: TableColumn) -> Iterator[pl.DataFrame]:
        for batch in self._survey.cells_of(column):
            if batch[CELL].dtype != pl.String:
                return
            yield batch.drop_nulls().unique(CELL, keep="first", maintain_order=True)

    def _error(self, line: int, cell: object, cause: str) -> InputError:
        cause = f"{self._column.name}: {shortened(cell)!r} {cause}"
        return InputError(cause, self._survey.file, line)


def _first_proof(marks: pl.Series) -> amounts.Mark | None:
    proofs = marks.filter(marks != "?")
    return proofs[0] if len(proofs) else None


def _first(batch: pl.DataFrame) -> tuple[int, str] | None:
    return (batch[LINE][0], batch[CELL][0]) if len(batch) else None


def _within(number: float, bounds: tuple[int, int]) -> bool:
    return bounds[0] <= number <= bounds[1]


def as_text(cells: pl.Series, column: TableColumn) -> pl.Series:
    if column.kind == "label":
        return cells.cast(pl.String)
    return cells.cast(pl.String).str.strip_chars().str.normalize("NFC").replace("", None)


class NumberReader:
    """The reader of one column of any kind but text."""

    def __init__(self, column: TableColumn, title: str, survey: Survey) -> None:
        self._column = column
        self._title = title
        self._survey = survey
        self._conventions = Conventions(column, survey)
        self._is_time = column.kind in ("seconds", "timestamp")
        try:
            self._zone = times.title_zone(title * self._is_time, survey.table_format.timezone)
        except times.TimeError as error:
            raise self._title_error(str(error)) from error

    def read(self, cells: pl.Series, lines: pl.Series) -> pl.Series:
        if self._column.kind == "timestamp" and self._is_instant(cells.dtype):
            in_ms = isinstance(cells.dtype, pl.Datetime) and cells.dtype.time_unit == "ms"
            return self._checked_ms(
                cells.to_physical() if in_ms else cells.dt.epoch("ms"), cells, lines
            )
        values = self._typed(cells)
        if values is None:
            cells = cells.cast(pl.String)
            # Dates repeat from series to series, so each is read once.
            if self._column.kind == "timestamp" and cells.head(1).str.contains(":").any():
                first = cells.arg_unique()
                dates = self._from_text(cells[first], lines[first])
                values = cells.replace_strict(cells[first], dates)
            else:
                values = self._from_text(cells, lines)
        if self._column.kind != "timestamp":
            return values
        milliseconds = (values.fill_nan(None) * 1000).round().clip(-1e18, 1e18).cast(pl.Int64)
        return self._checked_ms(milliseconds, cells, lines)

    def _is_instant(self, dtype: pl.DataType) -> bool:
        return isinstance(dtype, pl.Datetime) and bool(dtype.time_zone or self._zone is dt.UTC)

    def _typed(self, cells: pl.Series) -> pl.Series | None:
        """Parquet's own numbers and times. None for what has to be read as text."""
        if cells.dtype.is_numeric():
            return self._in_own_unit(cells.cast(pl.Float64))
        if self._is_time and cells.dtype == pl.Duration:
            return cells.dt.total_microseconds() / 1e6
        if self._is_time and self._is_instant(cells.dtype):
            return cells.dt.epoch("us") / 1e6
        return None

    def _in_own_unit(self, numbers: pl.Series) -> pl.Series:
        if not numbers.count():
            return numbers
        if self._title_factor:
            return amounts.scaled(numbers, self._title_factor)
        if self._is_time:
            return amounts.scaled(numbers, self._conventions.epoch_unit_seconds)
        return numbers

    @cached_property
    def _title_factor(self) -> float | None:
        """Asked only for bare numbers, since a cell with a unit or a date needs no title."""
        try:
            return amounts.title_factor(self._title, self._column)
        except ValueError as error:
            unit = "percent" if str(error) == "%" else repr(shortened(error))
            example = _TITLE_UNITS[self._column.kind]
            cause = f"the column is in {unit}, which is no unit for {self._column.name}; {example}"
            raise self._title_error(cause) from error

    def _title_error(self, cause: str) -> InputError:
        cause = f"the title {shortened(self._title)!r}: {cause}"
        return InputError(cause, self._survey.file, self._survey.header_line)

    def _from_text(self, cells: pl.Series, lines: pl.Series) -> pl.Series:
        mark = self._conventions.mark_for(cells)
        values = self._in_own_unit(amounts.plain_numbers(cells, mark))
        if values.count() == cells.count():
            return values
        others = cells.filter(values.is_null()).drop_nulls().unique(maintain_order=True)
        read = self._from_unusual_text(others, mark, cells, lines)
        return values.fill_null(cells.replace_strict(others, read, default=None))

    def _from_unusual_text(
        self, distinct: pl.Series, mark: amounts.Mark, cells: pl.Series, lines: pl.Series
    ) -> pl.Series:
        values = pl.repeat(None, len(distinct), dtype=pl.Float64, eager=True)
        if self._is_time:
            values = times.iso_seconds(distinct, self._zone)
            if not values.null_count():
                return values
        text = amounts.tidied(distinct)
        values = values.fill_null(self._with_units(text, mark))
        empty_words = [*_EMPTY_WORDS, *self._column.empty_words]
        unread = (values.is_null() & ~text.str.to_lowercase().is_in(empty_words)).arg_true()
        read = []
        for index, cell in zip(unread, text.gather(unread), strict=True):
            try:
                read.append(self._one_cell(cell, mark))
            except times.TimeError as error:
                raise self._error(cells == distinct[index], cells, lines, str(error)) from error
        return values.scatter(unread, read) if read else values

    def _with_units(self, text: pl.Series, mark: amounts.Mark) -> pl.Series:
        numbers, units = amounts.split_amounts(text, mark)
        known = {unit: amounts.unit_factor(unit, self._column) for unit in units.unique()}
        if self._column.kind == "timestamp":
            known = dict.fromkeys(known)
        factors = units.replace_strict(known, return_dtype=pl.Float64)
        bare = self._in_own_unit(numbers.set(units != "", None))
        return bare.fill_null(amounts.scaled(numbers, factors))

    def _one_cell(self, text: str, mark: amounts.Mark) -> float:
        """What no whole-column reading took."""
        if text.lstrip("+-") == "\u221e":
            return math.inf
        if self._is_time:
            seconds = times.duration_seconds(text) if self._column.kind == "seconds" else None
            if seconds is None:
                seconds = times.date_seconds(text, self._zone, lambda: self._conventions.date_order)
            if seconds is not None:
                return seconds
        raise times.TimeError(self._expectation(text, mark))

    def _expectation(self, text: str, mark: amounts.Mark) -> str:
        cell = pl.Series([text])
        if amounts.marks_shown(cell)[0] not in (None, "?", mark):
            return f"the decimal mark of this column is {mark!r}; if not, set --decimal"
        if self._is_time and cell.str.contains(times.UNORDERED_DATE)[0]:
            order = self._conventions.date_order
            return f"it is no date in the order {order}; if that is wrong, set --date-order"
        return f"expected {_EXPECTED[self._column.kind]}"

    def _checked_ms(self, times_ms: pl.Series, cells: pl.Series, lines: pl.Series) -> pl.Series:
        least, most = times_ms.min(), times_ms.max()
        if not (isinstance(least, int) and isinstance(most, int)):
            return times_ms
        earliest = 0
        if least < _1980_SECONDS * 1000 and not cells.dtype.is_temporal():
            earliest = _1980_SECONDS if self._conventions.epoch_unit_seconds < 1 else 0
        if least < earliest * 1000 or most > MAX_TIMESTAMP_SECONDS * 1000:
            outside = ~times_ms.is_between(earliest * 1000, MAX_TIMESTAMP_SECONDS * 1000)
            cause = "it is out of range, or not in the same unit as the times above it"
            raise self._error(outside, cells.to_physical(), lines, cause)
        return times_ms

    def _error(self, wrong: pl.Series, cells: pl.Series, lines: pl.Series, why: str) -> InputError:
        row = wrong.arg_true()[0]
        cause = f"{self._column.name}: cannot read {shortened(cells[row])!r}: {why}"
        return InputError(cause, self._survey.file, lines[row])
