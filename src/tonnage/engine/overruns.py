"""What would have happened: samples held against past advice."""

from typing import NamedTuple

import numpy as np

from tonnage.engine.kernel import Floats, Ints, Longs, kernel
from tonnage.engine.runs import HOURS_PER_DAY, Runs


class Tally(NamedTuple):
    """Fold `f` is advice given `horizon_days + f` days before the end."""

    #: [item, fold, candidate]
    advice: Floats
    samples_over: Longs
    excess: Floats


@kernel
def tally_overruns(into: Tally, horizon_days: int, items: Ints, runs: Runs, values: Floats) -> None:
    """Hold each sample against every piece of advice in force on its day.

    `items` is by series, and item -1 is skipped.
    """
    for run in range(len(runs.series)):
        item, day = items[runs.series[run]], runs.hours[run] // HOURS_PER_DAY
        if item < 0:
            continue
        start, stop, most = np.uint64(runs.starts[run]), np.uint64(runs.starts[run + 1]), -1.0
        for index in range(start, stop):
            most = values[index] if values[index] > most else most
        for fold in range(max(day - horizon_days + 1, 0), min(day + 1, into.advice.shape[1])):
            for candidate in range(into.advice.shape[2]):
                cell = np.uint32(item), np.uint64(fold), np.uint64(candidate)
                advice = into.advice[cell]
                if not most > advice:
                    continue
                count, excess = into.samples_over[cell], into.excess[cell]
                for index in range(start, stop):
                    # A float32 column holds 0.1 as slightly more than 0.1.
                    is_over = values[index] - advice > values[index] * 1e-6
                    count += is_over
                    excess += values[index] - advice if is_over else 0.0
                into.samples_over[cell], into.excess[cell] = count, excess
