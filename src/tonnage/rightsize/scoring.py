"""A backtest's figures, with intervals from resampling whole workloads."""

from dataclasses import dataclass

import numpy as np

from tonnage.engine.kernel import Floats, Longs
from tonnage.rightsize.history import Mask

_RESAMPLES = 300
_INTERVAL = (0.05, 0.95)
#: Resampling fewer workloads than this says nothing about their spread.
MIN_WORKLOADS = 5


@dataclass(frozen=True)
class Trials:
    """The outcomes of a backtest for one resource.

    A trial is one container's advice on one day, held for the horizon. Fold 0 is the last day on
    which advice is given.
    """

    #: [container, fold, candidate]: the advice is NaN where there is no trial.
    advice: Floats
    samples_over: Floats
    excess: Floats
    #: [container, fold]: what came within the horizon.
    samples: Floats
    total: Floats
    peak: Floats


@dataclass(frozen=True)
class Estimate:
    """A figure and its 90% interval. Null where it cannot be worked out."""

    value: float | None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Score:
    """How one resource fared under one strategy."""

    trials: int
    #: The mean advice for a container, in cores or bytes.
    mean_reserved: Estimate
    #: The amount reserved, as a multiple of what `peak` reserved in the same trials.
    reserved_vs_peak: Estimate
    #: 1 - mean usage / reserved.
    slack: Estimate
    #: The share of trials in which usage exceeded the advice at least once.
    overruns: Estimate
    #: The same, with each trial weighed by its size: what `peak` advised.
    size_weighted_overruns: Estimate
    samples_over: Estimate
    size_weighted_samples_over: Estimate
    #: Usage above the advice, as a share of all usage.
    unserved: Estimate


@dataclass(frozen=True)
class LimitScore:
    """How one strategy's memory limits fared."""

    #: The share of trials in which usage passed the limit, which kills the container.
    kills: Estimate
    #: The limits, as a multiple of the requests.
    limit_vs_request: Estimate


class Resampler:
    """A bootstrap over workloads, which gives each figure its interval."""

    def __init__(self, workload_of: Longs, seed: int) -> None:
        """`workload_of[container]` numbers the workloads from 0."""
        self._workload_of = workload_of
        count = int(workload_of.max()) + 1
        random = np.random.default_rng(seed)
        #: [resample, workload]: how often it is drawn.
        self._draws = random.multinomial(count, np.full(count, 1 / count), _RESAMPLES).astype(float)

    def ratio(self, top: Floats, bottom: Floats, where: Mask) -> Estimate:
        """The sum of `top[container, fold]` over that of `bottom`."""
        tops, bottoms = (
            np.bincount(self._workload_of, np.where(where, part, 0).sum(axis=1))
            for part in (top, bottom)
        )
        if not bottoms.any():
            return Estimate(None)
        value = float(tops.sum() / bottoms.sum())
        if np.count_nonzero(bottoms) < MIN_WORKLOADS:
            return Estimate(value)
        # Not by BLAS, whose threads take longer to meet than this takes to add up.
        drawn_tops, drawn_bottoms = (np.einsum("ij,j", self._draws, s) for s in (tops, bottoms))
        usable = drawn_bottoms > 0
        low, high = np.quantile(drawn_tops[usable] / drawn_bottoms[usable], _INTERVAL)
        return Estimate(value, float(low), float(high))


def score(trials: Trials, candidate: int, baseline: int, resampler: Resampler) -> Score:
    advice, size = trials.advice[:, :, candidate], trials.advice[:, :, baseline]
    over, samples = trials.samples_over[:, :, candidate], trials.samples
    tried = ~np.isnan(advice)
    overrun, ones = (over > 0).astype(float), np.ones(advice.shape)
    mean_usage = trials.total / np.maximum(samples, 1)
    return Score(
        trials=int(tried.sum()),
        mean_reserved=resampler.ratio(advice, ones, tried),
        reserved_vs_peak=resampler.ratio(advice, size, tried),
        slack=resampler.ratio(advice - mean_usage, advice, tried),
        overruns=resampler.ratio(overrun, ones, tried),
        size_weighted_overruns=resampler.ratio(overrun * size, size, tried),
        samples_over=resampler.ratio(over, samples, tried),
        size_weighted_samples_over=resampler.ratio(over * size, samples * size, tried),
        unserved=resampler.ratio(trials.excess[:, :, candidate], trials.total, tried),
    )


def score_limits(
    memory: Trials, candidate: int, limits: Floats, resampler: Resampler
) -> LimitScore:
    """`limits[container, fold]` is NaN where there is none."""
    requests = memory.advice[:, :, candidate]
    tried, limits = ~np.isnan(requests), np.broadcast_to(limits, requests.shape)
    has_limit = tried & ~np.isnan(limits)
    killed = (memory.peak > limits * (1 + 1e-6)).astype(float)
    return LimitScore(
        kills=resampler.ratio(killed, np.ones(killed.shape), tried & has_limit.any()),
        limit_vs_request=resampler.ratio(limits, requests, has_limit),
    )
