"""Usage per series and day: exact count, sum and peak, and for CPU and memory a 1% histogram."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from tonnage.engine import histograms
from tonnage.engine.histograms import (
    BUCKETS,
    FINE_BITS,
    GROWTH,
    PAGE_BUCKETS,
    PAGES,
    Histograms,
    Scale,
    add_totals,
)
from tonnage.engine.kernel import Floats, Ints, Longs
from tonnage.engine.pooled import Groups, Weighting, quantile_positions, tail_shares
from tonnage.engine.runs import Runs

_SPARE_PAGES = 1024

T = TypeVar("T", bound=np.generic)

_ROWS_AT_ONCE = 65_536
_MOST_SPARE_BYTES = 2**29


class DailyHistograms:
    """A histogram of one resource for each series and day.

    Day 0 is the newest. Values up to `lowest` share the first bucket.
    """

    def __init__(self, days: int, lowest: float) -> None:
        self.days = days
        #: Each bucket's upper edge.
        self.edges: Floats = lowest * GROWTH ** np.arange(BUCKETS)
        self._scale = _scale_of(self.edges)
        self._arrays = Histograms(
            np.zeros((0, days), np.int64),
            np.zeros((0, days)),
            np.zeros((0, days)),
            np.zeros((0, days, PAGES), np.int32),
            np.zeros((_SPARE_PAGES, PAGE_BUCKETS), np.uint32),
            np.ones(1, np.int64),
        )

    def __getstate__(self) -> dict[str, object]:
        """Spare pages are not sent to another process."""
        used = self._arrays.pages[: self._arrays.pages_used[0]]
        return self.__dict__ | {"_arrays": self._arrays._replace(pages=used)}

    @property
    def samples(self) -> Longs:
        """[series, day]. Like `total` and `peak`, not to be kept while samples are added."""
        return self._arrays.samples

    @property
    def total(self) -> Floats:
        return self._arrays.total

    @property
    def peak(self) -> Floats:
        return self._arrays.peak

    def make_room(self, series_count: int) -> None:
        # Resizing in place lets the allocator extend the array without holding two copies.
        arrays = self._arrays
        for array in (arrays.samples, arrays.total, arrays.peak, arrays.page_table):
            if series_count > len(array):
                array.resize((series_count, *array.shape[1:]), refcheck=False)

    def add(self, runs: Runs, values: Floats) -> Longs:
        """Returns how many samples of each run count."""
        counted, done = np.zeros(len(runs.series), np.int64), 0
        places = np.empty(len(values), np.int64)
        while done < len(counted):
            self._spare_pages(PAGES)
            done = histograms.add_runs(
                self._arrays, self._scale, runs, values, counted, places, done
            )
        return counted

    def repeat(self, runs: Runs, values: Floats, times: NDArray[np.uint16]) -> None:
        """Give samples that were added `times[run]` more weight in the quantiles."""
        histograms.add_weights(self._arrays, self._scale, runs, values, times)

    def merge(self, other: "DailyHistograms", rows: Ints) -> None:
        """Add another summary of the same days. Its series `i` is series `rows[i]` here."""
        ours, theirs = self._arrays, other._arrays
        ours.samples[rows] += theirs.samples
        ours.total[rows] += theirs.total
        ours.peak[rows] = np.maximum(ours.peak[rows], theirs.peak)
        self._spare_pages(theirs.pages_used[0])
        histograms.merge_pages(self._arrays, theirs, rows)

    def weights(self, series: Sequence[int], day_weights: Floats) -> Floats:
        """The series' histograms added up, with each day scaled by its weight."""
        weights = np.zeros(BUCKETS)
        histograms.add_up(self._arrays, np.array(series, np.int32), day_weights, weights)
        return weights

    def pooled_quantiles(
        self, groups: Groups, quantiles: Sequence[float], day_weights: Floats, by_load: bool = False
    ) -> Floats:
        """[group, quantile], interpolated within a bucket. 0 where a group has no samples.

        With `by_load`, each sample also weighs as much as its value.
        """
        positions = np.full((len(groups.starts) - 1, len(quantiles)), -np.inf)
        by = Weighting(day_weights, self.edges if by_load else np.ones(BUCKETS), np.zeros(BUCKETS))
        quantile_positions(self._arrays, groups, by, np.array(quantiles, float), positions)
        # The last bucket has no upper edge.
        positions[positions > BUCKETS - 2] = np.inf
        return np.asarray(self.edges[0] * GROWTH**positions)

    def pooled_shares_above(self, groups: Groups, levels: Floats, day_weights: Floats) -> Floats:
        """The share of each group's samples above `levels[group, level]`, interpolated likewise."""
        positions = np.log(np.maximum(levels / self.edges[0], 1 / GROWTH)) / np.log(GROWTH)
        # The last bucket has no upper edge, so its samples may be above any level.
        positions = np.minimum(positions, BUCKETS - 2)
        shares = np.zeros(levels.shape)
        by = Weighting(day_weights, np.ones(BUCKETS), np.zeros(BUCKETS))
        tail_shares(self._arrays, groups, by, np.ascontiguousarray(positions), shares)
        return shares

    def _spare_pages(self, count: int) -> None:
        pages = with_room(self._arrays.pages, self._arrays.pages_used[0] + count)
        self._arrays = self._arrays._replace(pages=pages)


def _scale_of(edges: Floats) -> Scale:
    first, last = edges[[0, -1]].view(np.int64) >> FINE_BITS
    least = (np.arange(first, last + 1) << FINE_BITS).view(np.float64)
    open_ended = np.append(edges[:-1], np.inf)
    return Scale(open_ended, np.searchsorted(open_ended, least).astype(np.uint16), int(first))


class DailyTotals:
    """A count, a sum and a peak of one column, as arrays [series, day]. Day 0 is the newest."""

    def __init__(self, days: int, days_before_end: int = 0) -> None:
        self._first_day = days_before_end
        self.samples: Longs = np.zeros((0, days), np.int64)
        self.total: Floats = np.zeros((0, days))
        self.peak: Floats = np.zeros((0, days))

    def make_room(self, series_count: int) -> None:
        if series_count > len(self.samples):
            for array in (self.samples, self.total, self.peak):
                array.resize((series_count, array.shape[1]), refcheck=False)

    def add(self, runs: Runs, values: Floats) -> None:
        add_totals(self.samples, self.total, self.peak, self._first_day, runs, values)

    def merge(self, other: "DailyTotals", rows: Ints) -> None:
        """Add another summary of the same days. Its series `i` is series `rows[i]` here."""
        self.samples[rows] += other.samples
        self.total[rows] += other.total
        self.peak[rows] = np.maximum(self.peak[rows], other.peak)


def with_room(pages: NDArray[T], count: int) -> NDArray[T]:
    """An array of at least `count` rows that replaces `pages`, which must not be used again.

    NumPy asks for huge memory pages for a new array but not for a resized one, and they halve the
    cost of scattered writes. The old array shrinks as it is copied, so its rows are not held twice.
    """
    if count <= len(pages):
        return pages
    # Spare rows take no memory until they are used, while each copy takes time.
    spare = min(7 * len(pages), _MOST_SPARE_BYTES // max(pages.shape[1] * pages.itemsize, 1))
    rows = max(count, len(pages) + max(spare, len(pages) // 2))
    grown = np.zeros((rows, pages.shape[1]), pages.dtype)
    for start in reversed(range(0, len(pages), _ROWS_AT_ONCE)):
        grown[start : len(pages)] = pages[start:]
        pages.resize((start, pages.shape[1]), refcheck=False)
    return grown
