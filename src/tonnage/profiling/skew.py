"""How heavy the tail of resource-hours is."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tonnage.model.occupancy import Hours

#: With fewer jobs than this, no exponent is fitted.
FEWEST_FITTED = 100

_FIRST_TAIL_JOBS = 200
_FIRST_TAIL_SHARE = 0.004
_STANDARD_ERRORS = 3.5
_CURVE_POINTS = 150


@dataclass(frozen=True)
class Skew:
    """How much of the resource-hours the largest jobs hold.

    Of the jobs with more than zero resource-hours. The top shares round up to whole jobs.
    """

    top_1_percent_share: float
    top_0_1_percent_share: float
    squared_cv: float
    pareto_alpha: float | None = None
    pareto_standard_error: float | None = None
    #: How many of the largest jobs the exponent is fitted to.
    pareto_tail_jobs: int | None = None
    #: The largest gap between the fitted and the real share of the tail above any size.
    pareto_distance: float | None = None
    jobs: int | None = None


#: Tirmazi et al., "Borg: the Next Generation", EuroSys 2020: usage per job in eight cells in 2019.
BORG_2019 = {"cpu": Skew(0.992, 0.931, 23_312, 0.69), "memory": Skew(0.991, 0.926, 43_476, 0.72)}


class TailCurve(NamedTuple):
    """The distribution of jobs' resource-hours, for a log-log plot."""

    hours: list[float]
    #: The share of jobs with at least that many resource-hours.
    share: list[float]


def descending(hours: Hours) -> Hours:
    return np.sort(hours[hours > 0])[::-1]


def top_count(jobs: int, one_in: int) -> int:
    return -(-jobs // one_in)


def measure_skew(sizes: Hours) -> Skew:
    """`sizes` are positive and in descending order."""
    jobs, total = len(sizes), sizes.sum()
    hundredth, thousandth = (float(sizes[: top_count(jobs, n)].sum() / total) for n in (100, 1000))
    squared_cv = float((sizes / sizes.mean()).var())
    skew = Skew(hundredth, thousandth, squared_cv, jobs=jobs)
    return _with_pareto_fit(skew, sizes) if jobs >= FEWEST_FITTED else skew


def tail_curve(sizes: Hours) -> TailCurve:
    ranks = np.geomspace(1, len(sizes), _CURVE_POINTS).round().astype(int)
    hours = np.unique(sizes[ranks - 1])
    at_least = len(sizes) - np.searchsorted(sizes[::-1], hours)
    return TailCurve(hours.tolist(), (at_least / len(sizes)).tolist())


def _with_pareto_fit(skew: Skew, sizes: Hours) -> Skew:
    """Hill's maximum-likelihood estimate. There is none where the largest jobs are all equal."""
    logs = np.log(sizes)
    # excess[k - 1] is the sum of log(size / threshold) over the k largest, with the next largest
    # as the threshold. Under a Pareto law, its steps are exponential with a mean of 1 / alpha.
    excess = np.cumsum(np.arange(1, len(logs)) * -np.diff(logs), dtype=np.float64)
    tail = _tail_length(excess)
    if excess[tail - 1] < 1e-6 * tail:
        return skew
    alpha = tail / float(excess[tail - 1])
    fitted = np.exp(-alpha * (logs[:tail] - logs[tail]))
    distance = np.abs(fitted - (np.arange(tail) + 0.5) / tail).max() + 0.5 / tail
    return replace(
        skew,
        pareto_alpha=alpha,
        pareto_standard_error=alpha / math.sqrt(tail),
        pareto_tail_jobs=tail,
        pareto_distance=float(distance),
    )


def _tail_length(excess: Hours) -> int:
    """Doubles the tail for as long as the jobs that this adds follow the same exponent."""
    first = max(_FIRST_TAIL_JOBS, math.ceil(_FIRST_TAIL_SHARE * len(excess)))
    tail = min(first, len(excess) // 2)
    while tail < len(excess):
        longer = min(2 * tail, len(excess))
        so_far = excess[tail - 1] / tail
        added = (excess[longer - 1] - excess[tail - 1]) / (longer - tail)
        error = excess[longer - 1] / longer * math.sqrt(1 / tail + 1 / (longer - tail))
        if abs(added - so_far) > _STANDARD_ERRORS * error:
            break
        tail = longer
    return tail
