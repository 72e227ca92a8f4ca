"""`tonnage.backtest`."""

import dataclasses
import math
from collections.abc import Iterable
from concurrent.futures import Executor

from tonnage.api.checks import refuse_if
from tonnage.api.inputs import Inputs, names, open_cluster
from tonnage.api.sizing import MAX_HISTORY_DAYS, days_of, sizing_options
from tonnage.api.usage import Usage, open_usage
from tonnage.errors import InputError
from tonnage.rightsize.backtest import BASELINE, BacktestResult, backtest_days, compare
from tonnage.rightsize.options import DEFAULT_STRATEGY, SizingOptions, Strategy
from tonnage.rightsize.strategies import STRATEGIES
from tonnage.sources.tables.options import TableFormat
from tonnage.usage.matching import match_usage
from tonnage.usage.summary import summarise


def backtest(
    inputs: Inputs = (),
    *,
    usage: Usage,
    strategy: str | Strategy | Iterable[str | Strategy] = tuple(STRATEGIES),
    horizon: str = "7d",
    risk: str | float | None = None,
    history: str = "14d",
    period: str = "90d",
    warm_up: str | None = None,
    seed: int = 0,
    executor: Executor | None = None,
    table_format: TableFormat | None = None,
) -> BacktestResult:
    """Had each strategy's advice been followed over the last `period`, what would have happened?

    At every midnight (UTC) after `warm_up`, each strategy advises from the `history` before it, and
    is scored on the `horizon` after it. `peak` and the current requests are always included. `risk`
    applies to the `tonnage` strategy. `seed` is for the intervals.
    """
    # 1. Check the arguments, read the workloads and open the usage.
    strategies = _strategies(strategy, horizon, risk, history)
    period_days = math.ceil(days_of(period, "--period", MAX_HISTORY_DAYS))
    warm_up_days = (
        None if warm_up is None else math.ceil(days_of(warm_up, "--warm-up", MAX_HISTORY_DAYS))
    )
    refuse_if(seed < 0, f"{seed} is negative", "--seed")
    cluster = open_cluster(inputs)
    source = open_usage(usage, cluster, period_days, table_format)
    # 2. Choose the days to learn from and the days to score.
    days = backtest_days(source, strategies[0], period_days, warm_up_days)
    # 3. Summarise the samples, and match each series to its container.
    summary = summarise(source, days.count, days.end_ms, executor=executor)
    matching = match_usage(summary, cluster.workloads, source.name)
    # 4. Advise on each day by each strategy, and score the advice.
    result = compare(summary, source, matching, strategies, days.warm_up, seed, executor)
    skipped = [*cluster.skipped, *source.skipped, *matching.skipped, *result.skipped]
    return dataclasses.replace(result, skipped=skipped)


def _strategies(
    given: str | Strategy | Iterable[str | Strategy],
    horizon: str,
    risk: str | float | None,
    history: str,
) -> list[SizingOptions]:
    strategies: list[str | Strategy] = []
    for each in [given] if isinstance(given, str) or callable(given) else given:
        strategies += names(each) if isinstance(each, str) else [each]
    if risk is not None and DEFAULT_STRATEGY not in strategies:
        raise InputError(f"only the {DEFAULT_STRATEGY} strategy takes a risk", "--risk")
    distinct = [each for i, each in enumerate(strategies) if each not in strategies[:i]]
    options = [
        sizing_options(each, horizon, risk if each == DEFAULT_STRATEGY else None, history)
        for each in distinct + [BASELINE] * (BASELINE not in distinct)
    ]
    if options[0].horizon_days % 1:
        raise InputError(f"a backtest steps by whole days, and {horizon} is not", "--horizon")
    return options
