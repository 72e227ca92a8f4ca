"""The small parts that strategies are made of."""

import math

import numpy as np

from tonnage.engine.kernel import Floats
from tonnage.model.resources import MIB
from tonnage.rightsize.history import Mask, ResourceHistory

_WEEK_DAYS = 7
_MIN_TREND_DAYS = 5
#: Below this correlation with time, a rise in the daily peaks may be chance or a single step.
_MIN_TREND_CORRELATION = 0.9
#: A recent rise is one of these last days, to this many times the peaks and the means before.
_RECENT_DAYS, _PEAK_RISE, _MEAN_RISE = 3, 1.1, 1.02
_CPU_RISE = 1.25


def decay(ages: Floats, half_life_days: float) -> Floats:
    return np.asarray(2.0 ** (-ages / half_life_days))


def by_horizon(horizon_days: float, for_a_day: Floats, for_a_week: Floats) -> Floats:
    """Settings between those for a day and those for a week or more."""
    weekly = min(math.log(max(horizon_days, 1), _WEEK_DAYS), 1)
    return for_a_day + weekly * (for_a_week - for_a_day)


def peak_ratios(usage: ResourceHistory) -> Floats:
    """[container, day]: each day's peak memory as a share of the highest."""
    return np.asarray((usage.daily_peak + MIB) / (usage.peak[:, None] + MIB))


def day_mean(usage: ResourceHistory, values: Floats, day_weights: Floats) -> Floats:
    """The weighted mean of `values[container, day]` over the days with samples, else 1."""
    weights = usage.seen * day_weights
    total = weights.sum(axis=1)
    mean = np.ones(len(total))
    return np.asarray(np.divide((values * weights).sum(axis=1), total, out=mean, where=total > 0))


def spikiness(usage: ResourceHistory) -> Floats:
    """0 where memory stays at its peak, and near 1 where it is mostly far below."""
    return np.asarray(1 - (usage.mean + MIB) / (usage.peak + MIB))


def projected_peak(usage: ResourceHistory, horizon_days: float) -> Floats:
    """Where daily peaks rise steadily, as with a leak, their line at the horizon. Elsewhere 0."""
    weights = np.ones(len(usage.ages))
    time = -np.broadcast_to(usage.ages, usage.seen.shape)
    mean_time, mean_peak = (day_mean(usage, each, weights) for each in (time, usage.daily_peak))
    x = (time - mean_time[:, None]) * usage.seen
    y = (usage.daily_peak - mean_peak[:, None]) * usage.seen
    xx, xy, yy = (x * x).sum(axis=1), (x * y).sum(axis=1), (y * y).sum(axis=1)
    rising = xy > _MIN_TREND_CORRELATION * np.sqrt(xx * yy)
    rising &= usage.seen.sum(axis=1) >= _MIN_TREND_DAYS
    return np.where(rising, mean_peak + xy / np.maximum(xx, 1) * (horizon_days - mean_time), 0)


def risen_peak(usage: ResourceHistory, horizon_days: float) -> Floats:
    """Where the last days set new highs, the peak that their pace would lead to. Elsewhere 0.

    The mean must have risen too, which it does with a leak and hardly with a spike.
    """
    means = usage.total / np.maximum(usage.samples, 1)
    newest, pace = usage.daily_peak[:, 0], np.zeros(len(usage.peak))
    for age in range(1, min(_RECENT_DAYS + 1, len(usage.ages))):
        peak, mean = usage.daily_peak[:, age:].max(axis=1), means[:, age:].max(axis=1)
        rose = (peak > 0) & (newest > _PEAK_RISE * peak) & (means[:, 0] > _MEAN_RISE * mean)
        pace = np.maximum(pace, rose * (newest - peak) / age)
    return np.where((pace > 0) & (newest >= usage.peak), newest + pace * horizon_days, 0)


def risen_cores(cpu: ResourceHistory) -> Floats:
    """The last day's p95 where that is well above nearly all that came before. Elsewhere 0."""
    is_last = (cpu.ages == 0).astype(float)
    last, before = cpu.quantiles([0.95], is_last)[:, 0], cpu.quantiles([0.99], 1 - is_last)[:, 0]
    return np.where(cpu.seen[:, 1:].any(axis=1) & (last > _CPU_RISE * before), last, 0)


def long_lived(usage: ResourceHistory) -> Mask:
    """[pod]: whether it has at least half the samples of its container's longest-lived pod.

    Advice must suit each such pod. The others are often mostly start-up, and count only in the
    container's pooled samples.
    """
    samples = usage.pods.samples.sum(axis=1)
    return np.asarray(2 * samples >= usage.busiest(samples)[usage.owners])
