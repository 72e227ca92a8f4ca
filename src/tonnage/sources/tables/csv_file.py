"""A CSV file as batches of text cells, each row with its line.

Polars reads the blocks in which every line is provably one whole row. It pads short rows and loses
count of lines, so any other block goes through the standard library's slower reader.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from tonnage.errors import InputError
from tonnage.sources.documents.decoding import decode_chunks
from tonnage.sources.files import read_chunks
from tonnage.sources.tables.columns import LINE

MAX_LINE_BYTES = 16 * 2**20
MAX_COLUMNS = 100_000
BLOCK_BYTES = 8 * 2**20
#: The header has to be among this many rows, not counting comments and empty rows.
MAX_ROWS_ABOVE_HEADER = 50

_LINES_FOR_LAYOUT = 2000
_SAMPLE_CHARACTERS = 2**15
_SEPARATORS = ",;\t|"
_EXCEL_SEPARATOR = re.compile(r'"?sep=([,;\t|])"?[,;\s]*', re.IGNORECASE)
_QUOTED = re.compile(r'(?<![^,;\t| \n])"(?:[^"]|"")*+"(?![^,;\t|\n])')
_VALUE = re.compile(r"[-+$]?[.,]?\d")
_HAS_VALUE = re.compile(rf"(^|[{_SEPARATORS}]) *{_VALUE.pattern}")
_RULE = re.compile(r"[-=+|:\s]*")
_TOTALS = ("Total", "TOTAL", "Totals", "Grand Total", "Grand total")
_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip archive; save or unpack it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; decompress it first",
    b"\xfd7zXZ": "compressed with xz; decompress it first",
    b"BZh91AY": "compressed with bzip2; decompress it first",
}


class NotATableError(InputError):
    """A file that is empty or of another format, as opposed to a table with a fault."""


class CsvFile:
    """A CSV file whose separator and header have been found."""

    def __init__(self, path: Path, name: str) -> None:
        self._path = path
        self._name = name
        self._is_windows_1252 = False
        self._refuse_other_formats()
        lines = self._first_lines()
        self._layout = _find_layout(lines, name)
        #: The mean of the first lines.
        self.line_bytes = sum(map(len, lines)) // len(lines)
        self._quoting = True
        self.titles = self._layout.titles
        self.header_line: int | None = self._layout.header_line
        #: Spreadsheets separate with semicolons where the decimal mark is a comma.
        self.suggests_decimal_comma = self._layout.separator == ";"
        if len(self.titles) > MAX_COLUMNS:
            raise InputError(f"has over {MAX_COLUMNS:,} columns", name, self.header_line)

    def ignore_quotes(self) -> None:
        """Take quotes as text, unless commas or a quoted header show that a CSV writer made it."""
        self._quoting = self._layout.separator != "|" or self._layout.header_is_quoted

    def batches(self, positions: Sequence[int], notes: Counter[str]) -> Iterator[pl.DataFrame]:
        """The cells at `positions`, in columns named by position. `notes` counts odd lines."""
        notes["rows left out above the header"] += self._layout.rows_above
        unfinished, first_line = b"", self._layout.first_row_line
        for line, block in self._blocks():
            if line < first_line:
                *_, block = pieces = block.split(b"\n", first_line - line)
                line += len(pieces) - 1
            block, line = unfinished + block, line - unfinished.count(b"\n")
            frame, unfinished = self._read_regular(block, line, positions), b""
            if frame is None:
                frame, unfinished, open_line = self._read_by_row(block, line, positions, notes)
            if len(frame):
                yield frame
        notes["files that are not UTF-8, read as Windows-1252"] += self._is_windows_1252
        if unfinished:
            cause = "a quote opens here and never closes; the file may be cut off"
            raise InputError(cause, self._name, open_line)

    def _refuse_other_formats(self) -> None:
        start = next(read_chunks(self._path, self._name, 8), b"")
        for magic, what in _OTHER_FORMATS.items():
            if start.startswith(magic):
                raise NotATableError(f"this is {what}", self._name)

    def _first_lines(self) -> list[str]:
        lines: list[bytes] = []
        size = 0
        for _, block in self._blocks():
            lines += block.split(b"\n", _LINES_FOR_LAYOUT)[:-1]
            size += len(block)
            if len(lines) >= _LINES_FOR_LAYOUT or size > MAX_LINE_BYTES:
                break
        if lines and b"\0" in lines[0]:
            raise NotATableError("not a CSV or Parquet file", self._name)
        return [line.decode() + "\n" for line in lines]

    def _blocks(self) -> Iterator[tuple[int, bytes]]:
        """Whole lines that end in a line feed, with the number of the first."""
        line, rest = 1, b""
        for chunk in decode_chunks(read_chunks(self._path, self._name, BLOCK_BYTES), self._name):
            self._is_windows_1252 |= chunk.encoding == "cp1252"
            data = rest + chunk.text.encode()
            # Only the first line can be longer than a block.
            if len(data) > MAX_LINE_BYTES and not any(
                data.find(ending, 0, MAX_LINE_BYTES + 1) >= 0 for ending in (b"\n", b"\r")
            ):
                cause = f"the line is over {MAX_LINE_BYTES // 2**20} MiB long; is this a table?"
                raise InputError(cause, self._name, line)
            # A carriage return at the very end may yet be followed by its line feed.
            end = (data.rfind(b"\n") + 1) or (data.rfind(b"\r", 0, -1) + 1)
            block, rest = _with_line_feeds(data[:end]), data[end:]
            if block:
                yield line, block
                # Several times as fast as bytes.count.
                line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
        # DOS tools end a file with Ctrl-Z.
        if rest := rest.removesuffix(b"\x1a"):
            yield line, _with_line_feeds(rest + b"\n")

    def _read_regular(
        self, block: bytes, line: int, positions: Sequence[int]
    ) -> pl.DataFrame | None:
        """None unless each line is one ordinary row."""
        separator, width = self._layout.separator, self._layout.widths[0]
        if width < len(self.titles) or not _is_regular(block, separator.encode(), width):
            return None
        if not self._quoting and b'"' in block:
            return None
        wanted = sorted({0, *positions, *range(len(self.titles), width)})
        schema = dict.fromkeys(map(str, range(width)), pl.String)
        try:
            # Without a header Polars would try to decompress a first row that starts as zlib does.
            header = separator.join(schema).encode() + b"\n"
            frame = pl.read_csv(header + block, separator=separator, schema=schema, columns=wanted)
        except pl.exceptions.PolarsError:
            return None
        # Only a row with a plain first cell cannot be a comment, a header, a total or empty.
        starts = frame["0"].unique().str.strip_chars()
        if starts.null_count() and frame.select(pl.all_horizontal(pl.all().is_null()).any()).item():
            return None
        odd = starts.str.contains(r"^(#|\x{feff}|[-=+|:\s]*$)")
        if odd.any() or starts.is_in([self.titles[0], *_TOTALS]).any():
            return None
        if any(frame[str(at)].count() for at in range(len(self.titles), width)):
            return None
        return frame.with_row_index(LINE, line).select(LINE, *map(str, positions))

    def _read_by_row(
        self, block: bytes, line: int, positions: Sequence[int], notes: Counter[str]
    ) -> tuple[pl.DataFrame, bytes, int]:
        """The rows, then what is left of a row that goes on in the next block, and its line."""
        lines = _Lines(block, self._layout.separator, len(self.titles), notes)
        reader = _split_cells(lines, self._layout.separator, self._quoting)
        rows, numbers, unfinished = [], [], b""
        try:
            for cells in reader:
                if lines.joins_whole_rows():
                    cause = "a quote here joins whole rows into one cell; remove or double it"
                    raise InputError(cause, self._name, line + lines.row_start)
                if self._is_row(cells, line + lines.row_start, notes):
                    rows.append(cells)
                    numbers.append(line + lines.row_start)
                lines.end_row()
        except csv.Error as error:
            if not lines.exhausted:
                raise InputError(_explain(error), self._name, line + lines.row_start) from error
            unfinished = lines.current_row()
        columns = {str(at): [cells[at] or None for cells in rows] for at in positions}
        schema = {LINE: pl.UInt32} | dict.fromkeys(columns, pl.String)
        return pl.DataFrame({LINE: numbers, **columns}, schema), unfinished, line + lines.row_start

    def _is_row(self, cells: list[str], line: int, notes: Counter[str]) -> bool:
        width = len(self.titles)
        if _is_blank(cells):
            return False
        first = cells[0].strip()
        if first == self.titles[0] and [cell.strip() for cell in cells[:width]] == self.titles:
            return False
        if first in _TOTALS:
            notes["rows of totals left out"] += 1
            return False
        if len(cells) < width:
            cause = f"the row has {len(cells)} of the header's {width} cells; is it cut off?"
            raise InputError(cause, self._name, line)
        if len(cells) > width and (
            len(cells) not in self._layout.widths or "".join(cells[width:]).strip()
        ):
            cause = f"the row has {len(cells)} cells and the header {width}; "
            cause += f"put quotes around a cell that holds {self._layout.separator!r}"
            raise InputError(cause, self._name, line)
        return True


class _Lines:
    """Feeds the CSV reader, passing over comments where they come between rows."""

    def __init__(self, block: bytes, separator: str, width: int, notes: Counter[str]) -> None:
        self._lines = block.splitlines(keepends=True)
        self._separator = separator.encode()
        self._width = width
        self._notes = notes
        self._next = 0
        #: The index of the current row's first line.
        self.row_start = 0
        self.exhausted = False

    def __iter__(self) -> Iterator[str]:
        for line in self._lines:
            between_rows = self._next == self.row_start
            self._next += 1
            if between_rows and line.startswith(b"#"):
                if line.count(self._separator) == self._width - 1 > 0:
                    self._notes["rows left out as comments, for starting with #"] += 1
                self.end_row()
            else:
                # Files that were joined have a byte-order mark at each joint.
                yield line.decode().removeprefix("\ufeff")
        self.exhausted = True

    def end_row(self) -> None:
        self.row_start = self._next

    def joins_whole_rows(self) -> bool:
        """Whether the row spans lines that each have a row's separators. A few may be chance."""
        if self._next - self.row_start < 2 or self._width < 4:
            return False
        lines = self._lines[self.row_start : self._next]
        return all(line.count(self._separator) >= self._width - 1 for line in lines if line.strip())

    def current_row(self) -> bytes:
        return b"".join(self._lines[self.row_start :])


class _Layout(NamedTuple):
    separator: str
    titles: list[str]
    header_line: int
    header_is_quoted: bool
    first_row_line: int
    #: How many cells most rows have, and the header, with the empty ones at the end.
    widths: tuple[int, int]
    #: Lines above the header that have as many cells as a row and hold numbers.
    rows_above: int


class _Record(NamedTuple):
    line: int
    next_line: int
    cells: list[str]

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith("#")

    @property
    def has_values(self) -> bool:
        return any(map(_VALUE.match, self.cells))


def _find_layout(lines: list[str], file: str) -> _Layout:
    """From the file's first lines, each with its line end."""
    if lines and (stated := _EXCEL_SEPARATOR.fullmatch(lines[0])):
        lines, separator = ["\n", *lines[1:]], stated[1]
    else:
        separator = _separator(lines)
    records = list(_records(lines, separator))
    rows = [record for record in records if not record.is_comment]
    if not rows:
        raise NotATableError("the file is empty, or has no header row", file)
    # Titles above the header seldom have a separator, so they must not set the width.
    widths = Counter(len(row.cells) for row in rows)
    width = max(widths, key=lambda each: (widths[each] * (each - 1), each))

    def header_score(record: _Record) -> tuple[int, bool, bool]:
        """A header has more words than the titles above it, and than the rows below."""
        fits = len(record.cells) == width
        words = sum(bool(cell) and not _VALUE.match(cell) for cell in record.cells)
        may_be_header = not record.is_comment or (fits and not record.has_values)
        return min(words, width) * may_be_header, not record.is_comment, fits

    plain_rows = [row for row in rows if len(row.cells) == width and not row.has_values]
    header = max(rows if plain_rows else records, key=header_score)
    titles = [header.cells[0].lstrip("# "), *header.cells[1:]]
    while titles and not titles[-1]:
        titles.pop()
    above = [row for row in rows if row.line < header.line and row.has_values]
    return _Layout(
        separator,
        titles,
        header.line,
        '"' in lines[header.line - 1],
        header.next_line,
        (width, len(header.cells)),
        sum(sum(map(bool, row.cells)) >= max(len(titles), 3) for row in above),
    )


def _separator(lines: list[str]) -> str:
    rows = [line for line in lines if not line.startswith("#")][: 2 * MAX_ROWS_ABOVE_HEADER]
    sample = _QUOTED.sub("text", "".join(rows)[:_SAMPLE_CHARACTERS])
    sample = re.sub('["\0]', "", sample)
    # The header has the separator, and is among the lines that hold no number.
    wordy = "".join(line for line in sample.splitlines() if not _HAS_VALUE.search(line))
    candidates = [each for each in _SEPARATORS if each in wordy] or list(_SEPARATORS)
    if len(candidates) == 1:
        return candidates[0]
    # Imported late, since that takes longer than reading most tables.
    from clevercsv import Detector

    dialect = Detector().detect(sample, delimiters=candidates, method="consistency")
    return str(dialect.delimiter if dialect and dialect.delimiter else candidates[0])


def _records(lines: list[str], separator: str) -> Iterator[_Record]:
    """The first rows that hold anything. Broken ones are left for the reader to report."""
    start, rows = 0, 0
    while start < len(lines) and rows <= MAX_ROWS_ABOVE_HEADER:
        # A quote in a comment must not swallow the lines below.
        rest = iter(lines[start : start + 1] if lines[start].startswith("#") else lines[start:])
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            cells, length = [cell.strip() for cell in next(reader)], reader.line_num
        except csv.Error:
            cells, length = [], 1
        if not _is_blank(cells):
            record = _Record(start + 1, start + length + 1, cells)
            rows += not record.is_comment
            yield record
        start += length


def _split_cells(lines: Iterable[str], separator: str, quoting: bool) -> Iterator[list[str]]:
    quote = '"' if quoting else None
    return csv.reader(
        lines, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=True
    )


def _is_blank(cells: list[str]) -> bool:
    """Whether the row is empty or a ruled line."""
    return all(map(_RULE.fullmatch, cells))


def _is_regular(block: bytes, separator: bytes, width: int) -> bool:
    """Whether every line has `width` cells, with no separator or line end inside quotes."""
    kept = separator + b'\n"\0'
    skeleton = block.translate(None, bytes(byte for byte in range(256) if byte not in kept))
    if b'"' in skeleton:
        if b' "' in block:
            return False
        skeleton = skeleton.replace(b'""', b"")
    row = separator * (width - 1) + b"\n"
    return width > 1 and bool(skeleton) and skeleton == row * (len(skeleton) // width)


def _with_line_feeds(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _explain(error: csv.Error) -> str:
    if "field limit" in str(error):
        return f"a cell has over {csv.field_size_limit():,} characters; is a quote left open?"
    return 'text follows a closing quote; write a quote inside a cell as ""'
