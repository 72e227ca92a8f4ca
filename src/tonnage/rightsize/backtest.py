"""A walk-forward backtest: advise from the past alone, then score that on what came."""

import functools
import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tonnage import progress
from tonnage.engine.kernel import Floats, Longs
from tonnage.engine.overruns import Tally, tally_overruns
from tonnage.engine.pooled import Groups
from tonnage.engine.runs import runs_of
from tonnage.errors import InputError
from tonnage.model.nouns import Nouns
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.result import VIEW_ONLY, Result, Skipped
from tonnage.model.units import DAY_MS
from tonnage.model.workload import containers_of, nouns_of
from tonnage.parallel import map_ordered
from tonnage.rightsize.history import Mask, ResourceHistory, UsageHistory, as_groups
from tonnage.rightsize.limits import first_limits
from tonnage.rightsize.options import KRR_STRATEGY, SizingOptions
from tonnage.rightsize.scoring import LimitScore, Resampler, Score, Trials, score, score_limits
from tonnage.rightsize.sizes import ContainerSizes, estimate, history_of
from tonnage.usage.matching import Matching
from tonnage.usage.samples import CPU_CORES, MEMORY_BYTES, UsageSource
from tonnage.usage.sharding import read_batches
from tonnage.usage.summary import UsageSummary

BASELINE = KRR_STRATEGY
CURRENT = "current"

MIN_HISTORY_DAYS = 3
#: The default warm-up is shortened to leave this many days on which to give advice.
_WANTED_FOLDS = 7
#: Another process gets a copy of the summary with each piece of the work.
_MOST_PIECES = 16


@dataclass(frozen=True)
class StrategyScores:
    """How one strategy fared in a backtest, for CPU and for memory."""

    #: `current` is today's requests, held throughout.
    strategy: str
    risk: float | None
    cpu: Score
    memory: Score
    memory_limit: LimitScore


@dataclass(frozen=True)
class BacktestResult(Result):
    """The scores of every strategy over the same past days."""

    horizon_days: int
    history_days: int
    containers: int
    workloads: int
    #: When advice was given, oldest first.
    advised_at_ms: list[int]
    runs: list[StrategyScores]
    skipped: list[Skipped]
    #: For each run and day of advice: the memory reserved, and the share of containers overrun.
    daily_memory_bytes: list[list[float]] = field(metadata=VIEW_ONLY, repr=False)
    daily_memory_overruns: list[list[float]] = field(metadata=VIEW_ONLY, repr=False)
    nouns: Nouns = field(metadata=VIEW_ONLY, repr=False)


@dataclass(frozen=True)
class WalkForward:
    """The folds of a backtest: one for each day from `warm_up_days` to the last full horizon."""

    summary: UsageSummary
    groups: Groups
    horizon_days: int
    warm_up_days: int
    history_days: int

    @property
    def folds(self) -> int:
        return self.summary.days - self.warm_up_days - self.horizon_days + 1

    def given_ms(self, fold: int) -> int:
        return self.summary.end_ms + 1 - (fold + self.horizon_days) * DAY_MS


@dataclass(frozen=True)
class BacktestDays:
    """The whole UTC days that a backtest covers."""

    count: int
    #: How many of them come before the first advice.
    warm_up: int
    end_ms: int


def backtest_days(
    source: UsageSource, options: SizingOptions, period_days: int, warm_up_days: int | None
) -> BacktestDays:
    first_day, last_day = (ms // DAY_MS for ms in source.span_ms())
    days, horizon_days = min(last_day - first_day + 1, period_days), int(options.horizon_days)
    if warm_up_days is None:
        spare_days = max(days - horizon_days - _WANTED_FOLDS, MIN_HISTORY_DAYS)
        warm_up_days = min(spare_days, options.history_days)
    if days < warm_up_days + horizon_days:
        raise InputError(
            f"the usage covers {days}d, and a backtest needs {warm_up_days}d to learn from and "
            f"{horizon_days}d to score; give more usage or a shorter --horizon",
            source.name,
        )
    return BacktestDays(days, warm_up_days, (last_day + 1) * DAY_MS - 1)


def compare(
    summary: UsageSummary,
    source: UsageSource,
    matching: Matching,
    strategies: Sequence[SizingOptions],
    warm_up_days: int,
    seed: int,
    executor: Executor | None,
) -> BacktestResult:
    """`strategies` share one horizon and history, and `BASELINE` is among them."""
    members = [
        (number, container, matching.series_of(workload, container))
        for number, workload in enumerate(matching.workloads)
        for container in containers_of(workload)
    ]
    workload_of = np.array([number for number, _, _ in members])
    horizon_days, history_days = int(strategies[0].horizon_days), strategies[0].history_days
    groups = as_groups([series for _, _, series in members])
    walk = WalkForward(summary, groups, horizon_days, warm_up_days, history_days)
    requests = np.array([[c.requests.get(r, np.nan) for _, c, _ in members] for r in (CPU, MEMORY)])
    current = [] if np.isnan(requests).all() else [ContainerSizes(requests[0] / 1000, requests[1])]
    cpu, memory = walk_forward(walk, source, strategies, current, executor)

    today = [[c.limits.get(MEMORY, np.nan)] for _, c, _ in members]
    limits = past_limits(walk, strategies, memory) + [np.array(today)] * len(current)
    baseline = [each.strategy for each in strategies].index(BASELINE)
    tried = ~(np.isnan(cpu.advice) & np.isnan(memory.advice))[:, :, baseline].all(axis=1)
    if not tried.any():
        raise InputError("no container has usage both before and after any midnight", source.name)
    labels = [(each.strategy_name, each.risk) for each in strategies]
    labels += [(CURRENT, None)] * len(current)
    resampler = Resampler(workload_of, seed)
    untried = f"{np.count_nonzero(~tried):,} containers have too little usage to be tried"
    daily_bytes, daily_overruns = _by_day(memory)
    return BacktestResult(
        nouns=nouns_of(matching.workloads),
        horizon_days=horizon_days,
        history_days=history_days,
        containers=int(tried.sum()),
        workloads=len(np.unique(workload_of[tried])),
        advised_at_ms=[walk.given_ms(fold) for fold in reversed(range(walk.folds))],
        runs=[
            StrategyScores(
                *label,
                score(cpu, i, baseline, resampler),
                score(memory, i, baseline, resampler),
                score_limits(memory, i, limits[i], resampler),
            )
            for i, label in enumerate(labels)
        ],
        skipped=[] if tried.all() else [Skipped(source.name, untried)],
        daily_memory_bytes=daily_bytes,
        daily_memory_overruns=daily_overruns,
    )


def _by_day(trials: Trials) -> tuple[list[list[float]], list[list[float]]]:
    counts = np.maximum((~np.isnan(trials.advice)).sum(axis=0), 1)
    overruns = (trials.samples_over > 0).sum(axis=0) / counts
    return np.nansum(trials.advice, axis=0)[::-1].T.tolist(), overruns[::-1].T.tolist()


def past_advice(walk: WalkForward, strategies: Sequence[SizingOptions], folds: Longs) -> Floats:
    """[fold, strategy, CPU or memory, container]"""
    return np.array(
        [
            [
                estimate(history_of(walk.summary, each, day, walk.groups), each).as_requests()
                for each in strategies
            ]
            for day in (folds + walk.horizon_days).tolist()
        ]
    )


def past_limits(
    walk: WalkForward, strategies: Sequence[SizingOptions], memory: Trials
) -> list[Floats]:
    """For each strategy, [container, fold]: the limits that go with its requests."""
    histories = (
        history_of(walk.summary, strategies[0], walk.horizon_days + fold, walk.groups)
        for fold in range(walk.folds)
    )
    peaks = np.column_stack([each.memory.peak for each in histories])
    return [first_limits(peaks, memory.advice[:, :, i], each) for i, each in enumerate(strategies)]


def walk_forward(
    walk: WalkForward,
    source: UsageSource,
    strategies: Sequence[SizingOptions],
    fixed: Sequence[ContainerSizes] = (),
    executor: Executor | None = None,
) -> tuple[Trials, Trials]:
    """The CPU and the memory trials of the strategies, and then of the `fixed` sizes."""
    pieces = np.array_split(
        np.arange(walk.folds), walk.folds if executor is None else min(walk.folds, _MOST_PIECES)
    )
    by_fold: list[Floats] = []
    with progress.task("Advising on each past day", walk.folds) as advance:
        for sizes in map_ordered(
            functools.partial(past_advice, walk, strategies), pieces, executor
        ):
            by_fold.extend(sizes)
            advance(len(sizes))
    candidates = list(np.stack(by_fold, axis=3))
    candidates += [np.repeat(np.array(sizes)[:, :, None], walk.folds, axis=2) for sizes in fixed]
    whole = UsageHistory(walk.summary, walk.groups, slice(0, None), walk.horizon_days)
    cpu, memory = (
        _tally(np.where(_testable(walk, usage)[:, :, None], advice, np.nan))
        for usage, advice in zip((whole.cpu, whole.memory), np.stack(candidates, 3), strict=True)
    )
    _count_overruns(walk, source, {CPU_CORES: cpu, MEMORY_BYTES: memory})
    return _trials(walk, whole.cpu, cpu), _trials(walk, whole.memory, memory)


def _testable(walk: WalkForward, usage: ResourceHistory) -> Mask:
    """[container, fold]: enough of the history and of the horizon is covered.

    A day is covered if it has half the samples of the container's median day.
    """
    sampled = np.where(usage.seen, usage.samples, np.nan)
    usual = np.nanmedian(np.where(usage.seen.any(axis=1, keepdims=True), sampled, 1), axis=1)
    covered = 2 * usage.samples >= usual[:, None]
    testable = np.zeros((len(covered), walk.folds), bool)
    for fold in range(walk.folds):
        given = fold + walk.horizon_days
        before = covered[:, given : given + walk.history_days].sum(axis=1)
        after = covered[:, fold:given].sum(axis=1)
        enough_before = before >= min(MIN_HISTORY_DAYS, walk.history_days, walk.warm_up_days)
        testable[:, fold] = enough_before & (after >= math.ceil(walk.horizon_days / 2))
    return testable


def _tally(advice: Floats) -> Tally:
    advice = np.ascontiguousarray(advice)
    return Tally(advice, np.zeros(advice.shape, np.int64), np.zeros(advice.shape))


def _count_overruns(walk: WalkForward, source: UsageSource, tallies: dict[str, Tally]) -> None:
    """The samples are read again, since a histogram blurs those within 1% of the advice."""
    summary, (starts, rows) = walk.summary, walk.groups
    items = np.full(len(summary.series), -1, np.int32)
    items[rows] = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    for batch in read_batches(source, f"Scoring against {source.name}"):
        runs = runs_of(batch.series, batch.timestamp_ms, summary.end_ms)
        for column, tally in tallies.items():
            tally_overruns(tally, walk.horizon_days, items, runs, batch.values[column])


def _trials(walk: WalkForward, usage: ResourceHistory, tally: Tally) -> Trials:
    def horizons(daily: Floats) -> Floats:
        return sliding_window_view(daily, walk.horizon_days, axis=1)[:, : walk.folds]

    return Trials(
        tally.advice,
        tally.samples_over.astype(float),
        tally.excess,
        horizons(usage.samples).sum(axis=2),
        horizons(usage.total).sum(axis=2),
        horizons(usage.daily_peak).max(axis=2),
    )
