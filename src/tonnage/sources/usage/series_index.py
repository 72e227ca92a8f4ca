"""Numbers the series of a usage table, without comparing text for each sample."""

import functools
import unicodedata

import numpy as np
import polars as pl

from tonnage.engine.kernel import Ints, Longs
from tonnage.engine.numbering import UNKNOWN, Hashes, HashTable, fill_slots, look_up
from tonnage.errors import InputError
from tonnage.sources.tables.columns import LABELS_HASH
from tonnage.usage.samples import SeriesKey

MAX_SERIES = 1_000_000
#: In place of a series' number, for a row without a workload.
NO_SERIES = -1

#: In a sparse table nearly every hash is found at the first try, which the processor can predict.
_SLOTS_PER_HASH = 4


class SeriesIndex:
    """The series of a usage table, numbered in the order that they first appear."""

    def __init__(self, source: str) -> None:
        self._source = source
        self.series: list[SeriesKey] = []
        self._numbers: dict[SeriesKey, int] = {}
        #: Several hashes can spell one series, as those of " web" and "web" do.
        self._table = HashTable(np.zeros(0, np.uint64), np.zeros(0, np.int32), _free_slots(0))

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

    def numbers(self, frame: pl.DataFrame) -> Ints:
        """Each row's series, from `LABELS_HASH` and the columns named as in `SeriesKey`."""
        hashes, numbers = frame[LABELS_HASH].to_numpy(writable=True), np.empty(len(frame), np.int32)
        if look_up(self._table, hashes, numbers):
            # Leaving out the rows that repeat the one before spares hashing a sorted table.
            rows = np.flatnonzero((numbers == UNKNOWN) & np.append(True, hashes[1:] != hashes[:-1]))
            rows = rows[pl.Series(hashes[rows]).is_first_distinct().to_numpy()]
            self._remember(
                hashes[rows], np.fromiter(map(self.number, _keys(frame, rows)), np.int32)
            )
            look_up(self._table, hashes, numbers)
        return numbers

    def _remember(self, hashes: Hashes, numbers: Ints) -> None:
        old = self._table
        hashes, numbers = np.append(old.hashes, hashes), np.append(old.numbers, numbers)
        has_room = len(hashes) * _SLOTS_PER_HASH <= len(old.slots)
        self._table = HashTable(
            hashes, numbers, old.slots if has_room else _free_slots(len(hashes))
        )
        fill_slots(self._table, len(old.hashes) if has_room else 0)


def _free_slots(entries: int) -> Ints:
    return np.full(1 << (entries * _SLOTS_PER_HASH).bit_length(), -1, np.int32)


def _keys(frame: pl.DataFrame, rows: Longs) -> list[SeriesKey]:
    tidy = functools.cache(lambda text: unicodedata.normalize("NFC", (text or "").strip()))
    labels = frame[[name for name in SeriesKey._fields if name in frame]][rows]
    columns = (
        map(tidy, labels[name].to_list()) if name in labels else [""] * len(rows)
        for name in SeriesKey._fields
    )
    return list(map(SeriesKey, *columns))
