"""Numbers the series of a usage table, without comparing text for each sample."""

import functools
import unicodedata

import numpy as np
import polars as pl

from tonnage.engine.kernel import Ints, Longs
from tonnage.engine.numbering import FREE, Hashes, insert, look_up
from tonnage.errors import InputError
from tonnage.sources.tables.columns import LABELS_HASH
from tonnage.usage.samples import SeriesKey

MAX_SERIES = 1_000_000
#: In place of a series' number, for a row without a workload.
NO_SERIES = -1

#: In a sparse table nearly every hash is found at the first try, which the processor can predict.
_SLOTS_PER_HASH = 8


class SeriesIndex:
    """The series of a usage table, numbered in the order that they first appear."""

    def __init__(self, source: str) -> None:
        self._source = source
        self.series: list[SeriesKey] = []
        self._numbers: dict[SeriesKey, int] = {}
        #: A hash table. Several hashes can spell one series, as those of " web" and "web" do.
        self._hashes: Hashes = np.zeros(1, np.uint64)
        self._hash_numbers: Ints = np.full(1, FREE, np.int32)
        self._hash_count = 0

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
        if look_up(hashes, self._hashes, self._hash_numbers, numbers):
            # Leaving out the rows that repeat the one before spares hashing a sorted table.
            rows = np.flatnonzero((numbers == FREE) & np.append(True, hashes[1:] != hashes[:-1]))
            rows = rows[pl.Series(hashes[rows]).is_first_distinct().to_numpy()]
            self._remember(
                hashes[rows], np.array([*map(self.number, _keys(frame, rows))], np.int32)
            )
            look_up(hashes, self._hashes, self._hash_numbers, numbers)
        return numbers

    def _remember(self, hashes: Hashes, numbers: Ints) -> None:
        self._hash_count += len(hashes)
        if (wanted := self._hash_count * _SLOTS_PER_HASH) > len(self._hashes):
            used = self._hash_numbers != FREE
            hashes = np.append(hashes, self._hashes[used])
            numbers = np.append(numbers, self._hash_numbers[used])
            self._hashes = np.zeros(1 << wanted.bit_length(), np.uint64)
            self._hash_numbers = np.full(len(self._hashes), FREE, np.int32)
        insert(hashes, numbers, self._hashes, self._hash_numbers)


def _keys(frame: pl.DataFrame, rows: Longs) -> list[SeriesKey]:
    tidy = functools.cache(lambda text: unicodedata.normalize("NFC", (text or "").strip()))
    columns = (
        map(tidy, frame[name].gather(rows).to_list()) if name in frame else [""] * len(rows)
        for name in SeriesKey._fields
    )
    return list(map(SeriesKey, *columns))
