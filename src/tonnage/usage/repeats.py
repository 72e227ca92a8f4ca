"""Leaves out samples that a source repeats, as exports that overlap do."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from tempfile import SpooledTemporaryFile

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tonnage.engine.kernel import Floats, Ints, Longs, inline, kernel
from tonnage.errors import TonnageError
from tonnage.usage.samples import CPU_CORES, MEMORY_BYTES, Batch

#: How many rows of one series and time the quick check tells apart: replicas without a pod label.
_REPLICAS = 16
_PARTITIONS, _PARTITION_BYTES_IN_MEMORY = 64, 2**20
#: A series has no row between its `_GAP_START` and its `_GAP_END`.
_FIRST, _LAST, _GAP_START, _GAP_END, _PREVIOUS, _ROWS_AT_PREVIOUS = _MARKS = range(6)


class Repeats:
    """Which rows of a source repeat an earlier one. It is found out in the first whole pass.

    A row that differs in any value stays, since it may be that of another replica.
    """

    def __init__(self) -> None:
        self.count = 0
        self._is_known = False
        #: [row], if there are any.
        self._is_new: NDArray[np.bool_] | None = None

    def left_out_of(
        self, batches: Iterator[Batch], read_again: Callable[[], Iterator[Batch]]
    ) -> Iterator[Batch]:
        """Series that run forward or backward in time need no memory of their rows, even if they
        jump and then fill the gap. At the first row that is out of such order, the source is read
        again for a hash of each.
        """
        times, values = np.zeros((0, len(_MARKS)), np.int64), np.zeros((0, _REPLICAS))
        start = 0
        for batch in batches:
            if not self._is_known:
                if (series_count := batch.series.max() + 1) > len(times):
                    more = ((0, 2 * series_count - len(times)), (0, 0))
                    times, values = np.pad(times, more), np.pad(values, more)
                used = batch.values[CPU_CORES], batch.values[MEMORY_BYTES]
                if not _all_new(batch.series, batch.timestamp_ms, *used, times, values):
                    is_new = _first_occurrences(read_again())
                    self.count, self._is_known = int(np.count_nonzero(~is_new)), True
                    self._is_new = is_new if self.count else None
            rows = slice(start, start := start + len(batch.series))
            if self._is_new is None or (new := self._is_new[rows]).all():
                yield batch
            elif new.any():
                kept = {name: each[new] for name, each in batch.values.items()}
                yield Batch(batch.series[new], batch.timestamp_ms[new], kept)
        self._is_known = True


def _first_occurrences(batches: Iterator[Batch]) -> NDArray[np.bool_]:
    """For each row, whether none before it is the same.

    The hashes are dealt into partitions that spill to disk, so memory takes one byte for a row.
    """
    try:
        with ExitStack() as stack:
            files = [
                stack.enter_context(SpooledTemporaryFile(_PARTITION_BYTES_IN_MEMORY))
                for _ in range(_PARTITIONS)
            ]
            row_count = 0
            for batch in batches:
                rows = pl.DataFrame({"hash": _row_hashes(batch)}).with_columns(
                    row=pl.int_range(row_count, row_count + len(batch.series), dtype=pl.UInt64),
                    partition=pl.col("hash") % _PARTITIONS,
                )
                row_count += len(rows)
                parts = rows.partition_by("partition", include_key=False, as_dict=True)
                for (number,), part in parts.items():
                    files[number].write(part.to_numpy().tobytes())
            is_new = np.ones(row_count, bool)
            for file in files:
                file.seek(0)
                hashes, numbers = np.frombuffer(file.read(), np.uint64).reshape(-1, 2).T
                is_new[numbers] = pl.Series(hashes).is_first_distinct().to_numpy()
            return is_new
    except OSError as error:
        cause = f"repeated samples cannot be sought ({error.strerror}); set TMPDIR elsewhere"
        raise TonnageError(cause) from error


def _row_hashes(batch: Batch) -> pl.Series:
    """The same whether a row's file lacks a column or leaves it empty."""
    hashes = pl.DataFrame({"series": batch.series, "time": batch.timestamp_ms}).hash_rows()
    for name, values in batch.values.items():
        of_column = pl.Series(values).hash(seed=sum(name.encode())).to_numpy()
        hashes ^= pl.Series(np.where(np.isnan(values), np.uint64(0), of_column))
    return hashes


@kernel
def _all_new(
    series: Ints, times_ms: Longs, cores: Floats, memory: Floats, times: Longs, values: Floats
) -> bool:
    """Whether no row can be a repeat. `times` and `values` [series] carry over between batches."""
    row = 0
    while row < len(series):
        at, tied = np.uint32(series[row]), 0
        # Of rows that each set a new last time, only the final one has to be remembered.
        if times[at, _ROWS_AT_PREVIOUS] and times_ms[row] > times[at, _LAST]:
            last = times[at, _LAST]
            while row + 1 < len(series) and _goes_on(series, times_ms, np.uint64(row)):
                last, row = times_ms[np.uint64(row)], row + 1
            times[at, _LAST] = last
        time = times_ms[row]
        value = cores[row] if cores[row] >= 0 else -1.0
        value += memory[row] * np.pi if memory[row] >= 0 else -2.0
        if times[at, _ROWS_AT_PREVIOUS] == 0:
            times[at, _FIRST] = times[at, _LAST] = time
        elif time > times[at, _LAST]:
            times[at, _GAP_START], times[at, _GAP_END] = times[at, _LAST], time
            times[at, _LAST] = time
        elif time < times[at, _FIRST]:
            times[at, _GAP_START], times[at, _GAP_END] = time, times[at, _FIRST]
            times[at, _FIRST] = time
        elif times[at, _GAP_START] < time < times[at, _GAP_END]:
            runs_backward = times[at, _PREVIOUS] == times[at, _GAP_END]
            times[at, _GAP_END if runs_backward else _GAP_START] = time
        else:
            tied = times[at, _ROWS_AT_PREVIOUS]
            if time != times[at, _PREVIOUS] or tied == _REPLICAS:
                return False
            for earlier in range(tied):
                if values[at, earlier] == value:
                    return False
        times[at, _PREVIOUS], times[at, _ROWS_AT_PREVIOUS] = time, tied + 1
        values[at, tied] = value
        row += 1
    return True


@inline
def _goes_on(series: Ints, times_ms: Longs, row: np.uint64) -> bool:
    following = row + np.uint64(1)
    return bool(series[following] == series[row] and times_ms[following] > times_ms[row])
