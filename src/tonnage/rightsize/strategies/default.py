"""The `tonnage` strategy: KRR's rule, with margins that follow each container's daily pattern.

The settings were chosen on two public traces, once for a horizon of a day and once for a week.
`python -m benchmarks sizing_quality` scores them.
"""

from typing import NamedTuple

import numpy as np

from tonnage.engine.kernel import Floats
from tonnage.rightsize import estimators, risk
from tonnage.rightsize.history import ResourceHistory, UsageHistory


class _CpuSettings(NamedTuple):
    quantile: float
    #: How far a busier last day pulls the request up toward its own p95.
    last_day_pull: float


class _MemorySettings(NamedTuple):
    """margin = base + slope x ln(how near the days' peaks come to the top) + spiky x spikiness"""

    base: float
    slope: float
    spiky: float
    least: float
    #: What the spikiest container may get on top of KRR's margin.
    extra: float
    #: The higher, the closer a day's peak must be to count as near.
    sharpness: float
    halvings_per_day: float
    last_day_weight: float


_CPU_FOR_A_DAY = _CpuSettings(quantile=0.95, last_day_pull=1)
_CPU_FOR_A_WEEK = _CpuSettings(quantile=0.946, last_day_pull=0.25)
#: For a horizon that is all weekend. The quantile is lower, as weekend bursts seldom recur.
_WEEKEND_QUANTILE, _WEEKEND_HALF_LIFE_DAYS, _WORKDAY_WEIGHT = 0.85, 5, 0.03
#: A request within 1% of the top of the usage is raised to it.
_TOP_QUANTILE, _LIFT = 0.999, 1.01

_MEMORY_FOR_A_DAY = _MemorySettings(
    base=0.18,
    slope=0.115,
    spiky=0.15,
    least=0.01,
    extra=0.01,
    sharpness=2.46,
    halvings_per_day=0.43,
    last_day_weight=1.2,
)
_MEMORY_FOR_A_WEEK = _MemorySettings(
    base=0.145,
    slope=0.085,
    spiky=0.12,
    least=0.05,
    extra=0,
    sharpness=1.3,
    halvings_per_day=0,
    last_day_weight=0,
)

_KRR_MARGIN = 0.15
#: What a weekend day still weighs when only working days are ahead, and the reverse.
_UNLIKE_DAY_WEIGHT = 0.22
_SAME_WEEKDAY_WEIGHT = 2.35
_GROWTH_MARGIN = 1.05


def size(history: UsageHistory) -> tuple[Floats, Floats]:
    if history.risk is not None:
        return risk.cores_for(history, history.risk), risk.memory_for(history, history.risk)
    cpu = history.cpu
    by_pod = _cores(history, cpu.pods) * estimators.long_lived(cpu)
    return np.maximum(_cores(history, cpu), cpu.busiest(by_pod)), _memory_bytes(history)


def _cores(history: UsageHistory, cpu: ResourceHistory) -> Floats:
    ends = np.array(_CPU_FOR_A_DAY), np.array(_CPU_FOR_A_WEEK)
    settings = _CpuSettings(*estimators.by_horizon(history.horizon_days, *ends))
    usual, top = cpu.quantiles([settings.quantile, _TOP_QUANTILE]).T
    if estimators.weekend_share(history) == 1:
        weights = estimators.decay(cpu.ages, _WEEKEND_HALF_LIFE_DAYS)
        weights *= history.is_weekend(cpu.ages) + _WORKDAY_WEIGHT
        usual = cpu.quantiles([_WEEKEND_QUANTILE], weights)[:, 0]
    last_day = cpu.quantiles([0.95], (cpu.ages == 0).astype(float))[:, 0]
    cores = usual + settings.last_day_pull * np.maximum(last_day - usual, 0)
    top = np.minimum(cpu.rounded_up(top), cpu.peak)
    return np.asarray(np.where(top < cores * _LIFT, np.maximum(top, cores), cores))


def _memory_bytes(history: UsageHistory) -> Floats:
    """The margin grows with how often the peak is approached, since it is then soon exceeded."""
    memory = history.memory
    ends = np.array(_MEMORY_FOR_A_DAY), np.array(_MEMORY_FOR_A_WEEK)
    settings = _MemorySettings(*estimators.by_horizon(history.horizon_days, *ends))
    weights = estimators.decay(memory.ages * settings.halvings_per_day, 1)
    weights *= np.maximum(estimators.day_type_weights(history), _UNLIKE_DAY_WEIGHT)
    weights *= np.where(estimators.same_weekday(history), _SAME_WEEKDAY_WEIGHT, 1)
    weights += settings.last_day_weight * (memory.ages == 0)
    near = estimators.day_mean(
        memory, estimators.peak_ratios(memory) ** settings.sharpness, weights
    )
    spikiness = estimators.spikiness(memory)
    margin = settings.base + settings.slope * np.log(near) + settings.spiky * spikiness
    most = _KRR_MARGIN + settings.extra * spikiness**2
    with_margin = memory.peak * (1 + np.clip(margin, settings.least, most))
    grown = estimators.projected_peak(memory, history.horizon_days) * _GROWTH_MARGIN
    return np.asarray(np.maximum(with_margin, grown))
