"""How likely a size is to be overrun, and the size for a given risk.

`python -m benchmarks.fit_risk` fits the coefficients, to two public traces.
"""

import numpy as np

from tonnage.engine.kernel import Floats
from tonnage.model.resources import GIB, MIB
from tonnage.rightsize import estimators
from tonnage.rightsize.history import ResourceHistory, UsageHistory

# Memory: the log odds of exceeding the peak so far by a factor f are
#     odds . features - tail x ln(1 + ln(f) / exp(scale . features))
_MEMORY_ODDS = np.array([-0.328, -0.389, 0.936, 1.022, 0.519, -0.242, 0.015])
_MEMORY_SCALE = np.array([-1.444, -0.251, -0.097, -0.658, 0.056, 0.341, -0.078])
_MEMORY_TAIL = 1.499

#: CPU: the share of time over is a weighted sum of the past's, with usage scaled by these factors.
CPU_FACTORS = np.array([0.8, 1, 1.03, 1.1, 1.3, 2, 5, 20])
_CPU_WEIGHTS_FOR_A_DAY = np.array([0.3619, 1.3156, 0.0005, 0.0419, 0.0146, 0.0005, 0.0005, 0.0005])
_CPU_WEIGHTS_FOR_A_WEEK = np.array([1.2346, 0.9177, 0.0005, 0.1266, 0.0295, 0.0005, 0.0005, 0.0005])

#: However low the risk asked for, advice stops at this many times the peak.
MAX_PEAK_MULTIPLE = 20
_BISECTIONS = 12
_HALF_LIFE_DAYS = 3


def expected_memory_peak(history: UsageHistory) -> Floats:
    memory = history.memory
    grown = estimators.projected_peak(memory, history.horizon_days)
    return np.asarray(np.maximum(np.maximum(memory.peak, grown), MIB))


def memory_features(history: UsageHistory) -> Floats:
    """[container, feature]"""
    memory = history.memory
    ratios = estimators.peak_ratios(memory)
    recent = estimators.decay(memory.ages, _HALF_LIFE_DAYS)
    ones = np.ones(len(memory.peak))
    features = [
        np.maximum(memory.seen.sum(axis=1), 1),
        ones * max(history.horizon_days, 1),
        estimators.day_mean(memory, ratios**3, recent) + 0.001,
        estimators.spikiness(memory) + 0.05,
        1.01 - estimators.day_mean(memory, ratios, np.ones(len(recent))),
        np.clip(memory.peak, 100 * MIB, 32 * GIB) / GIB,
    ]
    return np.column_stack([ones, *np.log(features)])


def of_memory(history: UsageHistory, memory_bytes: Floats) -> Floats:
    """The chance that some pod exceeds `memory_bytes` within the horizon."""
    features = memory_features(history)
    headroom = np.log(np.maximum(memory_bytes / expected_memory_peak(history), 1))
    odds = np.exp(features @ _MEMORY_ODDS)
    odds /= (1 + headroom / np.exp(features @ _MEMORY_SCALE)) ** _MEMORY_TAIL
    # A size below the peak can also be exceeded by a day like one already seen.
    memory = history.memory
    exceeded = (memory.daily_peak > memory_bytes[:, None]).astype(float)
    daily = estimators.day_mean(memory, exceeded, estimators.decay(memory.ages, _HALF_LIFE_DAYS))
    return np.asarray(1 - (1 - daily) ** max(history.horizon_days, 1) / (1 + odds))


def memory_for(history: UsageHistory, risk: float) -> Floats:
    """Never less than the peak so far."""
    features = memory_features(history)
    excess_odds = np.maximum(features @ _MEMORY_ODDS - np.log(risk / (1 - risk)), 0)
    headroom = np.exp(features @ _MEMORY_SCALE) * np.expm1(excess_odds / _MEMORY_TAIL)
    multiple = np.exp(np.minimum(headroom, np.log(MAX_PEAK_MULTIPLE)))
    return np.asarray(expected_memory_peak(history) * multiple)


def cpu_features(history: UsageHistory, cpu: ResourceHistory, cores: Floats) -> Floats:
    """[container, factor]: the share of the past above `cores`, once scaled by the factor."""
    weights = estimators.decay(cpu.ages, _HALF_LIFE_DAYS + history.horizon_days)
    return cpu.shares_above(cores[:, None] / CPU_FACTORS, weights)


def of_cpu(history: UsageHistory, cores: Floats) -> Floats:
    """The share of the horizon that a pod spends above `cores`."""
    return _cpu_risk(history, history.cpu, cores)


def cores_for(history: UsageHistory, risk: float) -> Floats:
    cpu = history.cpu
    by_pod = _bisect_cores(history, cpu.pods, risk) * estimators.long_lived(cpu)
    return np.asarray(np.maximum(_bisect_cores(history, cpu, risk), cpu.busiest(by_pod)))


def _cpu_risk(history: UsageHistory, cpu: ResourceHistory, cores: Floats) -> Floats:
    weights = estimators.by_horizon(
        history.horizon_days, _CPU_WEIGHTS_FOR_A_DAY, _CPU_WEIGHTS_FOR_A_WEEK
    )
    return np.asarray(np.clip(cpu_features(history, cpu, cores) @ weights, 0, 1))


def _bisect_cores(history: UsageHistory, cpu: ResourceHistory, risk: float) -> Floats:
    low, high = cpu.peak / 10_000, cpu.peak * MAX_PEAK_MULTIPLE
    for _ in range(_BISECTIONS):
        middle = np.sqrt(low * high)
        enough = _cpu_risk(history, cpu, middle) <= risk
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return high
