"""Logarithmic histograms, one per series and day, that hold only the pages which they use."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.kernel import Floats, Ints, Longs, helper, inline, kernel
from tonnage.engine.prefetch import AHEAD, prefetch

#: Each bucket's upper edge is 1% above the last. The first holds everything up to `lowest`.
GROWTH = 1.01
_PAGE_BITS = 6
PAGE_BUCKETS = 1 << _PAGE_BITS
PAGES = 24
BUCKETS = PAGES * PAGE_BUCKETS

#: Floats that differ only in this many last bits are within 0.8%, so one edge at most parts them.
FINE_BITS = 45

_DAY_MS = 86_400_000

# Unsigned indexes spare Numba's check for those that count from the end.
_at = np.uint64


class Scale(NamedTuple):
    """Finds a value's bucket from its leading bits, which is quicker than a logarithm."""

    #: [bucket]: its upper edge, infinite for the last.
    edges: Floats
    #: [leading bits - `first_bits`]: the bucket of the least float that starts so.
    buckets: NDArray[np.uint16]
    first_bits: int


class Histograms(NamedTuple):
    #: [series, day]
    samples: Longs
    total: Floats
    peak: Floats
    #: [series, day, page]: a row of `pages`. Row 0 stays empty and stands for an unused page.
    page_table: Ints
    pages: NDArray[np.uint32]
    #: [1]
    pages_used: Longs


@kernel
def find_days(
    timestamps_ms: Longs, end_ms: int, day_count: int, ages_ms: Longs, days: Ints
) -> None:
    """Each sample's age and day. The day is -1 outside the window."""
    for index in range(len(days)):
        age_ms = ages_ms[index] = end_ms - timestamps_ms[index]
        days[index] = age_ms // _DAY_MS if 0 <= age_ms < day_count * _DAY_MS else -1


@kernel
def find_places(
    scale: Scale, day_count: int, series: Ints, days: Ints, values: Floats, places: Longs
) -> int:
    """List each sample's place in a flat [series, day, bucket], and return how many there are.

    NaN and days outside the window have none.
    """
    count, last = 0, len(scale.buckets) - 1
    for index in range(len(values)):
        value, day = values[index], days[index]
        bits = (int(np.float64(value).view(np.int64)) >> FINE_BITS) - scale.first_bits
        bucket = scale.buckets[_at(min(max(bits, 0), last))]
        above = value > scale.edges[bucket]
        places[_at(count)] = (series[index] * day_count + day) * BUCKETS + bucket + above
        count += (value >= 0) & (day >= 0) & (day < day_count)
    return count


@kernel
def count_places(
    page_table: Ints, counts: NDArray[np.uint32], pages_used: Longs, places: Longs
) -> int:
    """Takes the table and the pages flat. Returns how many it counted before pages ran out."""
    for index in range(len(places)):
        # Unless rows are sorted by series, both the page's number and the page miss the cache.
        if index + 2 * AHEAD < len(places):
            near, far = places[_at(index + AHEAD)], places[_at(index + 2 * AHEAD)]
            prefetch(page_table, far >> _PAGE_BITS)
            prefetch(counts, _in_page(page_table[_at(near >> _PAGE_BITS)], near))
        place = places[index]
        page = page_table[_at(place >> _PAGE_BITS)]
        if page == 0:
            page = pages_used[0]
            if page * PAGE_BUCKETS == len(counts):
                return index
            pages_used[0] += 1
            page_table[place >> _PAGE_BITS] = page
        counts[_at(_in_page(page, place))] += 1
    return len(places)


@inline
def _in_page(page: int, place: int) -> int:
    return page * PAGE_BUCKETS + (place & (PAGE_BUCKETS - 1))


@kernel
def add_totals(
    samples: Longs, total: Floats, peak: Floats, series: Ints, days: Ints, values: Floats
) -> None:
    """Add to each [series, day], skipping NaN and days outside the window."""
    index = 0
    while index < len(values):
        row, day = series[index], days[index]
        if not 0 <= day < samples.shape[1]:
            index += 1
            continue
        if index + AHEAD < len(values):
            coming = series[index + AHEAD] * samples.shape[1] + days[index + AHEAD]
            prefetch(samples, coming)
            prefetch(total, coming)
            prefetch(peak, coming)
        # A run of samples of one series and day is added up in registers.
        cell = _at(row), _at(day)
        count, added, most = samples[cell], total[cell], peak[cell]
        while index < len(values) and series[_at(index)] == row and days[_at(index)] == day:
            value = values[_at(index)]
            if value >= 0:
                count, added, most = count + 1, added + value, max(most, value)
            index += 1
        samples[cell], total[cell], peak[cell] = count, added, most


@kernel
def merge_pages(into: Histograms, source: Histograms, rows: Ints) -> None:
    """Add the counts of series `i` to those of `rows[i]`. There must be enough spare pages."""
    for row in range(len(rows)):
        for day in range(source.page_table.shape[1]):
            for slot in range(PAGES):
                page = source.page_table[row, day, slot]
                if page == 0:
                    continue
                target = into.page_table[rows[row], day, slot]
                if target == 0:
                    target = into.page_table[rows[row], day, slot] = into.pages_used[0]
                    into.pages_used[0] += 1
                for offset in range(PAGE_BUCKETS):
                    into.pages[target, offset] += source.pages[page, offset]


@helper
def _accumulate(source: Histograms, row: int, day_weights: Floats, weights: Floats) -> None:
    for day in range(len(day_weights)):
        if day_weights[day] == 0 or source.samples[row, day] == 0:
            continue
        for slot in range(PAGES):
            page = source.page_table[row, day, slot]
            if page:
                for offset in range(PAGE_BUCKETS):
                    weight = day_weights[day] * source.pages[page, offset]
                    weights[slot * PAGE_BUCKETS + offset] += weight


@kernel
def add_up(source: Histograms, rows: Ints, day_weights: Floats, weights: Floats) -> None:
    """Add the rows' histograms into `weights`, each day scaled by its weight."""
    for row in rows:
        _accumulate(source, row, day_weights, weights)


@kernel
def keep_latest(
    series: Ints, timestamps_ms: Longs, values: Floats, seen_ms: Longs, latest: Floats
) -> None:
    """Keep each series' newest value that is not NaN. At equal times the larger wins."""
    for index in range(len(values)):
        row, value, at = series[index], values[index], timestamps_ms[index]
        if value >= 0 and (at > seen_ms[row] or (at == seen_ms[row] and value > latest[row])):
            seen_ms[row] = at
            latest[row] = value
