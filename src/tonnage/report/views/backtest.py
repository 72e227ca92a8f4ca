"""The report of `backtest`."""

import dataclasses
from collections.abc import Callable, Sequence

from tonnage.model.nouns import KUBERNETES_NOUNS
from tonnage.model.resources import GIB
from tonnage.model.wording import counted
from tonnage.report import formatting
from tonnage.report.layout import (
    Block,
    Cell,
    Chart,
    Column,
    Paragraph,
    Report,
    Table,
    Trace,
    left_out,
    numeric_columns,
    see_the_page,
)
from tonnage.rightsize.backtest import BASELINE, CURRENT, BacktestResult, StrategyScores
from tonnage.rightsize.scoring import MIN_WORKLOADS, Estimate, LimitScore, Score

_FIGURES = [field.name for field in dataclasses.fields(Score) if field.name != "trials"]
_LIMIT_FIGURES = [field.name for field in dataclasses.fields(LimitScore)]


def view(result: BacktestResult) -> Report:
    blocks: list[Block] = [
        _memory_table(result),
        _limit_table(result),
        _cpu_table(result),
        Paragraph(_method(result), "muted"),
        *_charts(result),
        left_out(result.skipped),
    ]
    return Report(
        "tonnage backtest",
        _headline(result),
        blocks,
        _csv(result.runs),
        next_commands=[see_the_page("the requests day by day")],
    )


def _name(run: StrategyScores) -> str:
    return run.strategy if run.risk is None else f"{run.strategy} at {run.risk * 100:g}%"


def _headline(result: BacktestResult) -> str:
    first = result.runs[0]
    others = [run for run in result.runs[1:] if run.strategy in (BASELINE, CURRENT)]
    text = (
        f"Held for {result.horizon_days}d, the memory limits that {_name(first)} recommended would "
        f"have killed in {_percent(first.memory_limit.kills)} of "
        f"{counted(first.memory.trials, 'trial')}"
    )
    known = [run for run in others if run.memory_limit.kills.value is not None]
    if rates := [f"{run.strategy} {_percent(run.memory_limit.kills)}" for run in known]:
        text += f" ({', '.join(rates)})"
    text += f", and its requests were overrun in {_percent(first.memory.overruns)}"
    if first.strategy == BASELINE:
        return f"{text}."
    memory, cpu = _percent(first.memory.reserved_vs_peak), _percent(first.cpu.reserved_vs_peak)
    return f"{text}. It reserved {memory} of the memory and {cpu} of the CPU that {BASELINE} did."


def _percent(estimate: Estimate) -> str:
    return formatting.share(estimate.value).text


def _interval(estimate: Estimate, text: Callable[[float], str], unit: str) -> Cell:
    if estimate.value is None:
        return Cell(formatting.NO_VALUE)
    spread = ""
    if estimate.low is not None and estimate.high is not None:
        spread = f" ({text(estimate.low)}-{text(estimate.high)})"
    return Cell(f"{text(estimate.value)}{unit}{spread}", estimate.value)


def _share(estimate: Estimate) -> Cell:
    return _interval(estimate, lambda share: f"{share * 100:.1f}", "%")


def _reserved(score: Score) -> list[Cell]:
    against_peak = _interval(score.reserved_vs_peak, lambda ratio: f"{ratio:.2f}", "")
    return [against_peak, formatting.share(score.slack.value, 0)]


def _columns(*titles: str) -> list[Column]:
    numbers = "Mean", "Against peak", "Unused", *titles
    return [Column("Strategy"), *numeric_columns(*numbers)]


def _memory_table(result: BacktestResult) -> Table:
    rows: list[list[Cell | str]] = [
        [
            _name(run),
            formatting.memory(run.memory.mean_reserved.value),
            *_reserved(run.memory),
            _share(run.memory.overruns),
            _share(run.memory.size_weighted_overruns),
        ]
        for run in result.runs
    ]
    pod, node, _ = result.nouns
    fate = "evicted" if result.nouns == KUBERNETES_NOUNS else "killed"
    caption = f"Above its request a {pod} presses on its {node}, and may be {fate} if that is full."
    columns = _columns("Trials overrun", "Weighted by size")
    return Table("Memory requests", columns, rows, caption=caption)


def _limit_table(result: BacktestResult) -> Table:
    rows: list[list[Cell | str]] = [
        [
            _name(run),
            _interval(run.memory_limit.limit_vs_request, lambda ratio: f"{ratio:.2f}", ""),
            _share(run.memory_limit.kills),
        ]
        for run in result.runs
    ]
    columns = [Column("Strategy"), *numeric_columns("Against requests", "Trials killed")]
    caption = "A strategy's limits are those that it advises where today's are not known."
    return Table("Memory limits", columns, rows, caption=caption)


def _cpu_table(result: BacktestResult) -> Table:
    rows: list[list[Cell | str]] = [
        [
            _name(run),
            formatting.cores(run.cpu.mean_reserved.value),
            *_reserved(run.cpu),
            _share(run.cpu.samples_over),
            _share(run.cpu.unserved),
        ]
        for run in result.runs
    ]
    return Table("CPU", _columns("Samples over", "Unserved"), rows)


def _method(result: BacktestResult) -> str:
    text = (
        f"A trial is one container's recommendation on one day: "
        f"{counted(result.containers, 'container')} on "
        f"{counted(len(result.advised_at_ms), 'day')}. "
    )
    if result.workloads < MIN_WORKLOADS:
        text += f"With under {MIN_WORKLOADS} workloads there are no intervals."
    else:
        text += "In brackets are 90% intervals, from resampling workloads."
    trials = result.runs[0].memory.trials
    for run in result.runs[1:]:
        if run.memory.trials != trials:
            text += f" The memory of {run.strategy} is known for {run.memory.trials:,} trials."
    return text


def _charts(result: BacktestResult) -> list[Chart]:
    def traces(by_run: Sequence[Sequence[float]], unit: float) -> list[Trace]:
        return [
            Trace(_name(run), result.advised_at_ms, [y / unit for y in ys], run.strategy == CURRENT)
            for run, ys in zip(result.runs, by_run, strict=True)
        ]

    reserved, overrun = (
        traces(result.daily_memory_bytes, GIB),
        traces(result.daily_memory_overruns, 1),
    )
    return [
        Chart("Memory for one replica of each", "line", reserved, y_title="GiB", x_is_time=True),
        Chart("Containers that then overran it", "line", overrun, x_is_time=True, y_is_share=True),
    ]


def _csv(runs: Sequence[StrategyScores]) -> Table:
    keys = [f"{name}{end}" for name in _FIGURES + _LIMIT_FIGURES for end in ("", "_low", "_high")]
    columns = [
        Column("Strategy"),
        Column("Resource"),
        *(Column(k, True, k) for k in ["trials", *keys]),
    ]
    rows: list[list[Cell | str]] = []
    for run in runs:
        for resource, score in (("cpu_cores", run.cpu), ("memory_bytes", run.memory)):
            values = [v for name in _FIGURES for v in dataclasses.astuple(getattr(score, name))]
            of_limit = [v for each in dataclasses.astuple(run.memory_limit) for v in each]
            values += of_limit if score is run.memory else [None] * len(of_limit)
            rows.append([_name(run), resource, *map(formatting.number, [score.trials, *values])])
    return Table("Backtest", columns, rows)
