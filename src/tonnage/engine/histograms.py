"""Logarithmic histograms, one per series and day, that hold only the pages which they use."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.kernel import Floats, Ints, Longs, helper, inline, kernel
from tonnage.engine.prefetch import AHEAD, prefetch
from tonnage.engine.runs import HOURS_PER_DAY, RUNS_AHEAD, Runs

#: Each bucket's upper edge is 1% above the last. The first holds everything up to `lowest`.
GROWTH = 1.01
_PAGE_BITS = 6
PAGE_BUCKETS = 1 << _PAGE_BITS
PAGES = 24
BUCKETS = PAGES * PAGE_BUCKETS

#: Floats that differ only in this many last bits are within 0.8%, so one edge at most parts them.
FINE_BITS = 45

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


@inline
def _bucket(edges: Floats, buckets: NDArray[np.uint16], first_bits: int, value: float) -> int:
    bits = (int(np.float64(value).view(np.int64)) >> FINE_BITS) - first_bits
    bucket = buckets[_at(min(max(bits, 0), len(buckets) - 1))]
    return np.int64(bucket + (value > edges[bucket]))  # type: ignore[return-value]


@kernel
def add_runs(
    into: Histograms,
    scale: Scale,
    runs: Runs,
    values: Floats,
    counted: Longs,
    places: Longs,
    first_run: int,
) -> int:
    """Add the samples, skipping NaN and days outside the window. `counted` [run] gets how many.

    `places` [sample] is scratch space. Returns the run at which it stopped, which is before the
    end if pages ran short.
    """
    days, placed, stop = into.samples.shape[1], 0, len(counted)
    # Taken out of their tuples, or they would be loaded again after every store.
    edges, buckets, first_bits = scale.edges, scale.buckets, scale.first_bits
    page_table, pages = into.page_table, into.pages
    for run in range(first_run, len(counted)):
        if not 0 <= runs.hours[run] < days * HOURS_PER_DAY:
            continue
        if into.pages_used[0] + PAGES > len(into.pages):
            stop = run
            break
        ahead = run + RUNS_AHEAD
        if ahead < len(counted):
            coming = runs.series[ahead] * days + runs.hours[ahead] // HOURS_PER_DAY
            prefetch(into.samples, coming)
            prefetch(into.total, coming)
            prefetch(into.peak, coming)
            prefetch(into.page_table, coming * PAGES)
            prefetch(into.page_table, coming * PAGES + PAGES - 1)
        row, day = _at(runs.series[run]), _at(runs.hours[run] // HOURS_PER_DAY)
        count, added, most = 0, into.total[row, day], into.peak[row, day]
        own_pages = page_table[row, day]
        for index in range(runs.starts[run], runs.starts[run + 1]):
            value = values[_at(index)]
            if value >= 0:
                bucket = _bucket(edges, buckets, first_bits, value)
                page = own_pages[_at(bucket >> _PAGE_BITS)]
                if page == 0:
                    page = own_pages[bucket >> _PAGE_BITS] = into.pages_used[0]
                    into.pages_used[0] += 1
                places[_at(placed + count)] = page * PAGE_BUCKETS + (bucket & (PAGE_BUCKETS - 1))
                count, added, most = count + 1, added + value, value if value > most else most
        counted[run], placed = count, placed + count
        into.samples[row, day] += count
        into.total[row, day], into.peak[row, day] = added, most
    # The pages are too many for the cache. In a loop of their own, they can be asked for ahead.
    for index in range(placed):
        prefetch(pages, places[_at(min(index + 4 * AHEAD, placed - 1))])
        place = places[index]
        pages[_at(place >> _PAGE_BITS), _at(place & (PAGE_BUCKETS - 1))] += 1
    return stop


@kernel
def add_weights(
    into: Histograms, scale: Scale, runs: Runs, values: Floats, weights: NDArray[np.uint16]
) -> None:
    """Count each sample that was added `weights[run]` more times."""
    for run in range(len(weights)):
        row, day = runs.series[run], runs.hours[run] // HOURS_PER_DAY
        for index in range(runs.starts[run], runs.starts[run + 1] if weights[run] else 0):
            if values[index] >= 0:
                bucket = _bucket(scale.edges, scale.buckets, scale.first_bits, values[index])
                page = into.page_table[row, day, bucket >> _PAGE_BITS]
                into.pages[page, bucket & (PAGE_BUCKETS - 1)] += weights[run]


@kernel
def add_totals(
    samples: Longs, total: Floats, peak: Floats, first_day: int, runs: Runs, values: Floats
) -> None:
    """Add to each [series, day - `first_day`], skipping NaN and days outside the window."""
    for run in range(len(runs.series)):
        row, day = runs.series[run], runs.hours[run] // HOURS_PER_DAY - first_day
        if not 0 <= day < samples.shape[1]:
            continue
        count, added, most = samples[row, day], total[row, day], peak[row, day]
        for index in range(runs.starts[run], runs.starts[run + 1]):
            value = values[_at(index)]
            if value >= 0:
                count, added, most = count + 1, added + value, value if value > most else most
        samples[row, day], total[row, day], peak[row, day] = count, added, most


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
