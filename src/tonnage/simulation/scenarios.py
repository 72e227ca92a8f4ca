"""Draws a log of jobs from a scenario."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tonnage.engine.kernel import Floats, Ints, Longs
from tonnage.errors import InputError
from tonnage.model.job import MAX_SECONDS, NO_ESTIMATE, SECOND_US, Categories, JobLog, constant
from tonnage.model.scenario import Arrivals, Durations, Scenario
from tonnage.model.units import DAY_SECONDS

_WAVE_STEPS = 1440


def generate(scenario: Scenario, seed: int, replication: int) -> JobLog:
    """The same seed and replication give the same jobs, whatever order or layout then runs them."""
    count = scenario.jobs + 2 * scenario.warmup_jobs
    classes = scenario.classes
    sequences = np.random.SeedSequence([seed, replication]).spawn(3)
    for_arrivals, for_classes, for_durations = map(np.random.default_rng, sequences)
    class_of = _draw_classes([each.share for each in classes], count, for_classes)
    if len(classes) == 1:
        durations = draw_durations(classes[0].durations, count, for_durations)
    else:
        durations = np.empty(count)
        for index, each in enumerate(classes):
            members = np.flatnonzero(class_of == index)
            durations[members] = draw_durations(each.durations, len(members), for_durations)

    def column(values: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
        if len(set(values)) == 1:
            return constant(values[0], count, dtype)
        return np.array(values, dtype).take(class_of)

    def categories(values: Sequence[str]) -> Categories:
        names = tuple(dict.fromkeys(values))
        return Categories(column([names.index(value) for value in values], np.int32), names)

    return JobLog(
        source=scenario.source,
        ids=None,
        submit_us=_microseconds(draw_arrivals(scenario.arrivals, count, for_arrivals), scenario),
        duration_us=_microseconds(durations, scenario),
        estimate_us=constant(NO_ESTIMATE, count, np.int64),
        gpu_milli=column([each.gpu_milli for each in classes], np.int32),
        cpu_milli=column([each.cpu_milli for each in classes], np.int64),
        memory_bytes=column([each.memory_bytes for each in classes], np.int64),
        tier=column([each.tier for each in classes], np.uint8),
        user=categories([each.user for each in classes]),
        team=categories([each.team for each in classes]),
        job_class=categories([each.name for each in classes]),
        gpu_models=Categories.blank(count),
    )


def draw_arrivals(arrivals: Arrivals, count: int, random: np.random.Generator) -> Floats:
    """Seconds from midnight. A wave is a steady process on a clock that runs fast at the peak."""
    steady = random.exponential(1 / arrivals.per_second, count).cumsum()
    if not arrivals.amplitude:
        return steady
    real = np.linspace(0, DAY_SECONDS, _WAVE_STEPS + 1)
    sine = np.sin(2 * math.pi * (real / DAY_SECONDS - arrivals.peak_hour / 24))
    warped = real + arrivals.amplitude * DAY_SECONDS / (2 * math.pi) * (sine - sine[0])
    days, within = np.divmod(steady, DAY_SECONDS)
    return np.asarray(days * DAY_SECONDS + np.interp(within, warped, real))


def draw_durations(durations: Durations, count: int, random: np.random.Generator) -> Floats:
    mean, shape = durations.mean_seconds, durations.shape or 0.0
    if durations.distribution == "exponential":
        return random.exponential(mean, count)
    if durations.distribution == "lognormal":
        return random.lognormal(math.log(mean) - shape**2 / 2, shape, count)
    if durations.distribution == "pareto":
        return (random.pareto(shape, count) + 1) * (mean * (shape - 1) / shape)
    return np.full(count, mean)


def _draw_classes(shares: Sequence[float], count: int, random: np.random.Generator) -> Ints:
    if len(shares) == 1:
        return constant(0, count, np.int32)
    return np.searchsorted(np.cumsum(shares)[:-1], random.random(count), "right").astype(np.int32)


def _microseconds(seconds: Floats, scenario: Scenario) -> Longs:
    if seconds.max() > MAX_SECONDS:
        cause = "the generated times pass 3,000 years; raise the rate or shorten the durations"
        raise InputError(cause, scenario.source)
    seconds *= SECOND_US
    return np.rint(seconds, out=seconds).astype(np.int64)
