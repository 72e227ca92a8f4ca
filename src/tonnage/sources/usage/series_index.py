"""Numbers the series of a usage table, without comparing text for each sample."""

import unicodedata

import numpy as np
import polars as pl

from tonnage.engine.kernel import Ints
from tonnage.engine.numbering import Codes, number_rows, renumber
from tonnage.errors import InputError
from tonnage.usage.samples import SeriesKey

MAX_SERIES = 1_000_000
#: In place of a series' number, for a row without a workload.
NO_SERIES = -1

_NULL_CODE = 2**32 - 1


class SeriesIndex:
    """The series of a usage table, numbered in the order that they first appear."""

    def __init__(self, source: str) -> None:
        self._source = source
        self.series: list[SeriesKey] = []
        self._numbers: dict[SeriesKey, int] = {}

    def number(self, key: SeriesKey) -> int:
        if not key.workload:
            return NO_SERIES
        if key not in self._numbers:
            if len(self.series) == MAX_SERIES:
                cause = f"has over {MAX_SERIES:,} series; drop the pod column, or take a part"
                raise InputError(cause, self._source)
            self._numbers[key] = len(self.series)
            self.series.append(key)
        return self._numbers[key]


class LabelNumbering:
    """A map from categorical columns, named as in `SeriesKey`, to each row's series."""

    def __init__(self, index: SeriesIndex, names: list[str]) -> None:
        self._index = index
        self._names = names
        #: By the number of a tuple of codes. Several can spell one series, as " web" and "web" do.
        self._series: Ints = np.zeros(0, np.int32)
        self._known: Codes = np.zeros((0, len(names)), np.uint32)
        self._grow()

    def numbers(self, frame: pl.DataFrame) -> Ints:
        # Polars forgets its codes once no categorical column is alive.
        self._labels = frame.select(self._names)
        codes = np.empty((len(self._names), len(frame)), np.uint32)
        for row, labels in zip(codes, self._labels, strict=True):
            chunks = labels.to_physical().fill_null(_NULL_CODE).get_chunks()
            np.concatenate([chunk.to_numpy() for chunk in chunks], out=row)
        tuples = np.empty(len(frame), np.int32)
        seen = len(self._series)
        while (count := self._number(codes, seen, tuples)) < 0:
            self._grow()
        if count > seen:
            self._add_series(self._labels[self._first_rows[seen:count]])
        renumber(tuples, self._series)
        return tuples

    def _number(self, codes: Codes, seen: int, tuples: Ints) -> int:
        return number_rows(codes, self._slots, self._known, seen, tuples, self._first_rows)

    def _add_series(self, labels: pl.DataFrame) -> None:
        numbers = []
        for row in labels.iter_rows(named=True):
            parts = (row.get(name) or "" for name in SeriesKey._fields)
            key = SeriesKey(*(unicodedata.normalize("NFC", part.strip()) for part in parts))
            numbers.append(self._index.number(key))
        self._series = np.append(self._series, np.array(numbers, np.int32))

    def _grow(self) -> None:
        kept = np.ascontiguousarray(self._known[: len(self._series)].T)
        room = max(1024, 4 * len(self._known))
        self._known = np.zeros((room, len(self._names)), np.uint32)
        self._first_rows = np.zeros(room, np.int32)
        self._slots = np.full(8 * room, -1, np.int32)
        self._number(kept, 0, np.empty(len(self._series), np.int32))
