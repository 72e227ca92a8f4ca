"""Finds timestamps that a wrong clock or a slip of the hand put far from all the others."""

import numpy as np
from numpy.typing import NDArray

#: More distinct times than this at one end are taken for data after a pause.
MAX_OUTLIERS = 5
#: The gap before an outlier is longer than this many of the steps next to it.
_STEPS = 20
#: `usual_span` looks at no more distinct times than this at each end.
OUTER_TIMES = MAX_OUTLIERS + _STEPS + 1

Times = NDArray[np.int64]


def usual_span(times: Times, least_gap: int) -> tuple[int, int]:
    """The first and last of the sorted times, without the outliers at either end."""
    outer = outer_times(times)
    early, late = _outliers(outer, least_gap), _outliers(-outer[::-1], least_gap)
    return int(outer[early]), int(outer[-1 - late])


def outer_times(times: Times) -> Times:
    """The earliest and latest distinct times of a sorted array."""
    distinct = times[np.append(True, times[1:] != times[:-1])] if len(times) else times
    return np.union1d(distinct[:OUTER_TIMES], distinct[-OUTER_TIMES:])


def _outliers(times: Times, least_gap: int) -> int:
    """How many of the first times are outliers. At least three times as many must remain."""
    for count in range(min(MAX_OUTLIERS, len(times) // 4), 0, -1):
        # The gap before an outlier at the other end must not count as a step.
        steps = np.diff(times[count : count + _STEPS + 1])
        steps = steps[: max(len(times) - count - 1 - min(MAX_OUTLIERS, len(times) // 4), 1)]
        if times[count] - times[count - 1] >= max(least_gap, _STEPS * steps.mean()):
            return count
    return 0
