"""Usage by five-minute slot: whole days of it, and each series' first two slots.

Ages are counted in slots before the end of the history.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.kernel import Flags, Floats, Ints, Longs, inline, kernel
from tonnage.engine.prefetch import AHEAD, prefetch


class Slots(NamedTuple):
    #: [series]: whether its samples are kept.
    wanted: Flags
    #: [series, day]: a row of `total` and `samples`. Row 0 stays empty and stands for no data.
    page_table: Ints
    #: [page, slot], the newest slot first.
    total: NDArray[np.float32]
    samples: NDArray[np.uint32]
    #: [1]
    pages_used: Longs


@kernel
def add_to_slots(into: Slots, series: Ints, ages: Longs, values: Floats, start: int) -> int:
    """Returns where it stopped, which is before the end if it ran out of pages."""
    day_slots = into.total.shape[1]
    for index in range(start, len(values)):
        if index + AHEAD < len(values):
            _prefetch_slot(into, series[index + AHEAD], ages[index + AHEAD])
        row, age = series[index], ages[index]
        if not (_is_kept(into, row, age) and values[index] >= 0):
            continue
        day, slot = age // day_slots, age % day_slots
        page = into.page_table[row, day]
        if page == 0:
            page = into.pages_used[0]
            if page == len(into.total):
                return index
            into.pages_used[0] += 1
            into.page_table[row, day] = page
        into.total[page, slot] += values[index]
        into.samples[page, slot] += 1
    return len(values)


@inline
def _is_kept(slots: Slots, row: int, age: int) -> bool:
    return slots.wanted[row] != 0 and 0 <= age < slots.page_table.shape[1] * slots.total.shape[1]


@inline
def _prefetch_slot(slots: Slots, row: int, age: int) -> None:
    if _is_kept(slots, row, age):
        day_slots = slots.total.shape[1]
        offset = slots.page_table[row, age // day_slots] * day_slots + age % day_slots
        prefetch(slots.total, offset)
        prefetch(slots.samples, offset)


@kernel
def keep_earliest(
    series: Ints, ages: Longs, values: Floats, first_age: Longs, peaks: Floats
) -> None:
    """Keep the age in slots of each series' oldest slot, and the peak in it and in the next."""
    for index in range(len(values)):
        row, age, value = series[index], ages[index], values[index]
        if not (value >= 0 and age >= max(first_age[row] - 1, 0)):
            continue
        if age > first_age[row]:
            peaks[row, 1] = peaks[row, 0] if age == first_age[row] + 1 else 0.0
            peaks[row, 0] = 0.0
            first_age[row] = age
        slot = first_age[row] - age
        peaks[row, slot] = max(peaks[row, slot], value)
