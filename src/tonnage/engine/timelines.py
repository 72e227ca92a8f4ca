"""Usage by five-minute slot: whole days of it, and each series' first two slots.

Ages are counted in slots before the end of the history.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.kernel import Floats, Ints, Longs, kernel
from tonnage.engine.runs import HOUR_MS, HOURS_PER_DAY, Runs

_SLOT_MS = 300_000
_SLOTS_PER_HOUR = HOUR_MS // _SLOT_MS

# Unsigned indexes spare Numba's check for those that count from the end.
_at = np.uint64


class Slots(NamedTuple):
    #: [series]: how many of its newest days are kept.
    days_kept: Ints
    #: [series, day]: a row of `total` and `samples`. Row 0 stays empty and stands for no data.
    page_table: Ints
    #: [page, slot], the newest slot first.
    total: NDArray[np.float32]
    samples: NDArray[np.uint32]
    #: [1]
    pages_used: Longs


@kernel
def add_to_slots(
    into: Slots, runs: Runs, timestamps_ms: Longs, end_ms: int, values: Floats, first_run: int
) -> int:
    """Returns the run at which it stopped, which is before the end if it ran out of pages."""
    for run in range(first_run, len(runs.series)):
        row, day = runs.series[run], runs.hours[run] // HOURS_PER_DAY
        if not 0 <= day < into.days_kept[row]:
            continue
        page, day_end_ms = into.page_table[row, day], end_ms - day * HOURS_PER_DAY * HOUR_MS
        for index in range(runs.starts[run], runs.starts[run + 1]):
            if not values[_at(index)] >= 0:
                continue
            if page == 0:
                if into.pages_used[0] == len(into.total):
                    return run
                page = into.page_table[row, day] = into.pages_used[0]
                into.pages_used[0] += 1
            cell = _at(page), _at(day_end_ms - timestamps_ms[_at(index)]) // _at(_SLOT_MS)
            into.total[cell] += values[_at(index)]
            into.samples[cell] += 1
    return len(runs.series)


@kernel
def keep_earliest(
    runs: Runs, timestamps_ms: Longs, end_ms: int, values: Floats, first_age: Longs, peaks: Floats
) -> None:
    """Keep the age in slots of each series' oldest slot, and the peak in it and in the next."""
    for run in range(len(runs.series)):
        row = runs.series[run]
        if (runs.hours[run] + 1) * _SLOTS_PER_HOUR < first_age[row]:
            continue
        for index in range(runs.starts[run], runs.starts[run + 1]):
            age, value = (end_ms - timestamps_ms[index]) // _SLOT_MS, values[index]
            if not (value >= 0 and age >= max(first_age[row] - 1, 0)):
                continue
            if age > first_age[row]:
                peaks[row, 1] = peaks[row, 0] if age == first_age[row] + 1 else 0.0
                peaks[row, 0] = 0.0
                first_age[row] = age
            slot = first_age[row] - age
            peaks[row, slot] = max(peaks[row, slot], value)
