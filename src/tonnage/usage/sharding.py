"""Summarises a large source shard by shard, on threads or on any executor."""

import copy
import ctypes
import functools
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Any, Protocol, Self, TypeVar, runtime_checkable

from tonnage import progress
from tonnage.parallel import local_cores, map_ordered, read_ahead
from tonnage.usage.samples import Batch, SeriesKey, UsageSource

#: Merging a shard costs about as much as adding a few million samples.
SHARD_ROWS = 50_000_000
#: Each shard under way holds a summary of its own, so threads are traded against memory.
_MOST_LOCAL_SHARDS = 4
#: From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@runtime_checkable
class ShardedSource(UsageSource, Protocol):
    """A usage source that can be read in independent shards."""

    #: What the last full reading left out, in counts that add up over shards.
    notes: Counter[Any]

    def shards(self, most_rows: int) -> Sequence["ShardedSource"]:
        """Sources that pickle and hold all the samples between them, in order."""

    def take_over(self, series: Sequence[SeriesKey], notes: Counter[Any]) -> None:
        """Take the series and notes that the shards found, as if this had been read itself."""


class MergeableSummary(Protocol):
    """A summary of samples that can be built shard by shard."""

    series: list[SeriesKey]

    def add(self, batch: Batch, series: Sequence[SeriesKey]) -> None: ...

    def merge(self, other: Self) -> None: ...


S = TypeVar("S", bound=MergeableSummary)


def fill(summary: MergeableSummary, source: UsageSource, executor: Executor | None = None) -> None:
    """Add all of the source's samples to an empty summary.

    The shards and the order of merging depend only on the source, so every executor gives the same
    bits. Against one pass only sums can differ, by the rounding of their last digits.
    """
    label = f"Reading {source.name}"
    if isinstance(source, ShardedSource) and len(shards := source.shards(SHARD_ROWS)) > 1:
        with progress.task(label, source.about_rows) as advance:
            notes = _merge_shards(summary, shards, executor, advance)
        source.take_over(summary.series, notes)
        return
    for batch in read_batches(source, label):
        summary.add(batch, source.series)


def read_batches(source: UsageSource, label: str) -> Iterator[Batch]:
    """One pass that shows its progress. The next batch is read while the last is in use."""
    with progress.task(label, source.about_rows) as advance:
        for batch in read_ahead(source.batches()):
            yield batch
            advance(len(batch.series))


def _merge_shards(
    summary: MergeableSummary,
    shards: Iterable[ShardedSource],
    executor: Executor | None,
    advance: progress.Advance,
) -> Counter[Any]:
    _map_large_arrays()
    work = functools.partial(_summarise_shard, copy.deepcopy(summary))
    # A shard keeps two cores busy, one reading and one adding up.
    at_once = min(max(local_cores() // 2, 1), _MOST_LOCAL_SHARDS)
    parts = map_ordered(work, shards, executor, most_held=at_once)
    notes: Counter[Any] = Counter()
    for part, samples, left_out in parts if executor else read_ahead(parts):
        summary.merge(part)
        notes.update(left_out)
        advance(samples)
        del part  # Or it would stay in memory while the next is awaited.
    return notes


def _map_large_arrays() -> None:
    """Have glibc give each shard's arrays back when they are freed, and keep those of a batch.

    Left to itself it keeps both, for each thread apart, which adds up to hundreds of megabytes.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 4 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 16 * 2**20)


def _summarise_shard(empty: S, shard: ShardedSource) -> tuple[S, int, Counter[Any]]:
    # Copies, since the caller keeps its shards and would keep their series with them.
    summary, shard, samples = copy.deepcopy(empty), copy.deepcopy(shard), 0
    for batch in read_ahead(shard.batches()):
        summary.add(batch, shard.series)
        samples += len(batch.series)
    return summary, samples, shard.notes
