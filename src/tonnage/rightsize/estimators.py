"""The small parts that strategies are made of."""

import math

import numpy as np

from tonnage.engine.kernel import Floats
from tonnage.model.resources import MIB
from tonnage.rightsize.history import Mask, ResourceHistory, UsageHistory

_WEEK_DAYS = 7
_MIN_TREND_DAYS = 5
#: Below this correlation with time, a rise in the daily peaks may be chance or a single step.
_MIN_TREND_CORRELATION = 0.9


def decay(ages: Floats, half_life_days: float) -> Floats:
    return np.asarray(2.0 ** (-ages / half_life_days))


def by_horizon(horizon_days: float, for_a_day: Floats, for_a_week: Floats) -> Floats:
    """Settings between those for a day and those for a week or more."""
    weekly = min(math.log(max(horizon_days, 1), _WEEK_DAYS), 1)
    return for_a_day + weekly * (for_a_week - for_a_day)


def weekend_share(history: UsageHistory) -> float:
    """The share of the horizon's days that fall on a weekend."""
    ahead = np.arange(np.ceil(history.horizon_days), dtype=float)
    return float(history.is_weekend(-1 - ahead).mean())


def day_type_weights(history: UsageHistory) -> Floats:
    """[day]: 1 for the type of day, working or weekend, that the horizon covers more of.

    The other type gets less, down to 0 if the horizon has none of it. From a week on, all get 1.
    """
    ages = history.cpu.ages
    if history.horizon_days >= _WEEK_DAYS:
        return np.ones(len(ages))
    weekend = weekend_share(history)
    on_weekends, on_workdays = weekend / 2, (1 - weekend) / 5
    weights = np.where(history.is_weekend(ages), on_weekends, on_workdays)
    return np.asarray(weights / max(on_weekends, on_workdays))


def same_weekday(history: UsageHistory) -> Floats:
    """[day]: 1 where the day's weekday comes round again within the horizon."""
    days_until = _WEEK_DAYS - history.cpu.ages % _WEEK_DAYS
    return np.asarray(days_until <= math.ceil(history.horizon_days), float)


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


def long_lived(usage: ResourceHistory) -> Mask:
    """[pod]: whether it has at least half the samples of its container's longest-lived pod.

    Advice must suit each such pod. The others are often mostly start-up, and count only in the
    container's pooled samples.
    """
    samples = usage.pods.samples.sum(axis=1)
    return np.asarray(2 * samples >= usage.busiest(samples)[usage.owners])
