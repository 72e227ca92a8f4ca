"""The two recommenders of Google's Autopilot (Rzadca et al., EuroSys 2020)."""

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.kernel import Floats, Longs, kernel
from tonnage.model.resources import GIB
from tonnage.rightsize.estimators import decay
from tonnage.rightsize.history import ResourceHistory, UsageHistory

#: Limits are on a ladder with rungs 5% apart, as multiples of the container's peak.
_LIMITS = 1.05 ** np.arange(-72, 7)
_DECAY_RATES = (0.5, 0.2, 0.05)
_MARGIN_RUNGS = np.array([0, 1, 3, 6])

# The paper gives no values. Costs are in units of the container's peak, left unused for a day.
_CPU_OVERRUN_COST, _MEMORY_OVERRUN_COST = 10, 2000
_LIMIT_CHANGE_COST = 0.01
_MODEL_CHANGE_COST = 0.01
_MODEL_DECAY_RATE = 0.15


def moving_window(history: UsageHistory) -> tuple[Floats, Floats]:
    """With the settings for serving jobs that tolerate a rare OOM kill."""
    cores = _load_adjusted(history.cpu, 0.95, half_life_days=0.5)
    memory = _load_adjusted(history.memory, 0.98, half_life_days=2)
    return _with_margin(cores, small=1), _with_margin(memory, small=GIB)


def _load_adjusted(usage: ResourceHistory, quantile: float, half_life_days: float) -> Floats:
    return usage.quantiles([quantile], decay(usage.ages, half_life_days), by_load=True)[:, 0]


def _with_margin(amounts: Floats, small: float) -> Floats:
    """The paper adds 10 to 15%, less when large. Here it falls from `small` to ten times that."""
    return np.asarray(amounts * np.interp(amounts, [small, 10 * small], [1.15, 1.10]))


def ensemble(history: UsageHistory) -> tuple[Floats, Floats]:
    """The ML recommender, stepping a day at a time.

    Each model is a decay rate and a margin. It picks the limit with the least smoothed cost of
    overruns, underruns and change, and each container follows the model that has cost it least.

    The paper counts the samples below a limit. By that count a generous limit costs no more than a
    tight one, so here an underrun is weighed by the amount left unused.
    """
    return _limits(history.cpu, _CPU_OVERRUN_COST), _limits(history.memory, _MEMORY_OVERRUN_COST)


class _Ensemble:
    """Arrays are [container, ...], and limits are rungs of the ladder."""

    def __init__(self, count: int) -> None:
        models = len(_DECAY_RATES) * len(_MARGIN_RUNGS)
        self._started = np.zeros(count, bool)
        self._limit_costs = np.zeros((count, len(_DECAY_RATES), len(_LIMITS)), np.float32)
        self._picks = np.zeros((count, len(_DECAY_RATES)), np.int64)
        self._model_limits = np.zeros((count, models), np.int64)
        self._model_costs = np.zeros((count, models))
        self._model = np.zeros(count, np.int64)
        self.limit = np.zeros(count, np.int64)

    def observe(self, rows: Longs, costs: Floats) -> None:
        """Take in a day on which each limit would have cost `costs[row, limit]`."""
        started = self._started[rows, None]
        limits = self._repick(rows, costs)
        charge = np.take_along_axis(costs, self._model_limits[rows], axis=1)
        charge += _LIMIT_CHANGE_COST * (limits != self._model_limits[rows])
        self._model_costs[rows] += _MODEL_DECAY_RATE * (charge * started - self._model_costs[rows])
        self._model_limits[rows] = limits

        switching = _MODEL_CHANGE_COST * (np.arange(limits.shape[1]) != self._model[rows, None])
        switching += _LIMIT_CHANGE_COST * (limits != self.limit[rows, None])
        # On the first day no model has a record, and the largest limit is the safe choice.
        ranking = np.where(started, self._model_costs[rows] + switching, -limits)
        self._model[rows] = ranking.argmin(axis=1)
        self.limit[rows] = self._model_limits[rows, self._model[rows]]
        self._started[rows] = True

    def _repick(self, rows: Longs, costs: Floats) -> Longs:
        rates = np.where(self._started[rows, None], _DECAY_RATES, 1.0)
        _smooth_and_pick(self._limit_costs, self._picks, rows, rates, costs)
        limits = np.minimum(self._picks[rows, :, None] + _MARGIN_RUNGS, len(_LIMITS) - 1)
        return np.asarray(limits.reshape(len(rows), self._model_limits.shape[1]))


@kernel
def _smooth_and_pick(
    smoothed: NDArray[np.float32], picks: Longs, rows: Longs, rates: Floats, costs: Floats
) -> None:
    """Move `smoothed[row, decay, limit]` toward the costs, and pick the cheapest limit of each."""
    for index in range(len(rows)):
        for decay_index in range(rates.shape[1]):
            row, rate, least = rows[index], rates[index, decay_index], np.inf
            held = picks[row, decay_index]
            for limit in range(costs.shape[1]):
                cost = (1 - rate) * smoothed[row, decay_index, limit] + rate * costs[index, limit]
                smoothed[row, decay_index, limit] = cost
                cost -= _LIMIT_CHANGE_COST if limit == held else 0.0
                if cost < least:
                    least, picks[row, decay_index] = cost, limit


def _limits(usage: ResourceHistory, overrun_cost: float) -> Floats:
    models = _Ensemble(len(usage.peak))
    levels = usage.peak[:, None] * _LIMITS
    for day in reversed(range(len(usage.ages))):
        rows = np.flatnonzero(usage.seen[:, day])
        over = usage.shares_above(levels, (usage.ages == day).astype(float))[rows]
        unused = np.cumsum((1 - over) * np.diff(_LIMITS, prepend=0), axis=1)
        models.observe(rows, overrun_cost * over + unused)
    return np.asarray(usage.peak * _LIMITS[models.limit])
