"""What would have happened: samples against past advice, and an autoscaler against demand."""

import math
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


class ScalingRule(NamedTuple):
    min_replicas: int
    max_replicas: int
    #: It acts once usage is more than this share above its target, or below it.
    up_tolerance: float
    down_tolerance: float
    #: It scales down only to the most that it wanted in this many earlier steps.
    hold_steps: int


@kernel
def replay_autoscaler(rule: ScalingRule, load: Floats, wanted: Longs, replicas: Longs) -> None:
    """`load` is the number of replicas that would be exactly on target, NaN where unknown."""
    current = rule.min_replicas
    for step in range(len(load)):
        ratio = load[step] / max(current, 1)
        wanted[step] = current
        if ratio > 1 + rule.up_tolerance or ratio < 1 - rule.down_tolerance:
            wanted[step] = max(math.ceil(min(load[step] - 1e-6, rule.max_replicas)), 1)
        held = wanted[step]
        for earlier in range(max(step - rule.hold_steps, 0), step):
            held = max(held, min(wanted[earlier], current))
        current = min(max(held, rule.min_replicas), rule.max_replicas)
        replicas[step] = current
