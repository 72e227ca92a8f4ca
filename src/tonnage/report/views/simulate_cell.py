"""The view of a `tonnage simulate` in which tasks follow usage or nodes fail."""

import dataclasses
from collections.abc import Iterator, Sequence

from tonnage.model.wording import counted
from tonnage.report import formatting
from tonnage.report.layout import (
    Block,
    Chart,
    Figure,
    Notes,
    Report,
    Table,
    Trace,
    left_out,
)
from tonnage.report.views.simulate_shown import Shown, columns_of, evictions, percent
from tonnage.report.views.simulate_sweep import (
    scope_note,
    sweep_charts,
    sweep_sentence,
    sweep_table,
    untested_warning,
)
from tonnage.report.views.simulate_tables import Row
from tonnage.simulation.results import CellOutcome, Evictions, SimulateResult, TierUsage

_MOST_BRIEF_ROWS = 20


def cell_report(result: SimulateResult, labels: Sequence[str], warnings: Sequence[str]) -> Report:
    """`labels` tell the runs apart by order and policy."""
    runs = [
        Shown(_label(result, label, run.cell, len(set(labels)) > 1), run, run.cell)
        for label, run in zip(labels, result.runs, strict=True)
        if run.cell
    ]
    shown = _featured(result)
    blocks: list[Block] = [
        *(sweep_table(sweep, runs) for sweep in result.sweeps),
        *sweep_charts(result.sweeps, runs),
        _usage_table(runs, detail=bool(result.sweeps)),
        *_timelines(result, shown, runs[shown].label),
        _tier_table(runs, detail=len(runs) > 1 and bool(result.sweeps)),
        Notes(
            "Notes",
            [
                *scope_note(result, runs[0].cell),
                *_rule_note(runs[0].cell),
                *warnings,
                *result.notes,
            ],
        ),
        left_out(result.skipped),
    ]
    return Report(
        title="tonnage simulate",
        headline=_headline(result, runs),
        blocks=blocks,
        csv=_csv_table(runs),
        figures=_figures(runs[shown]),
    )


def _label(result: SimulateResult, rules: str, cell: CellOutcome, rules_differ: bool) -> str:
    parts = [rules] if rules_differ else []
    if any(run.cell and run.cell.autopilot for run in result.runs):
        parts.append(cell.autopilot or "manual")
    if result.sweeps:
        by_cpu = "cpu" in result.sweeps[0].resources
        parts.append(f"{cell.cpu_overcommit if by_cpu else cell.memory_overcommit:g}x")
    return ", ".join(parts) or rules


def _featured(result: SimulateResult) -> int:
    """The run that the charts are of: the highest safe factor, or else the last."""
    safe = (
        point.run
        for sweep in result.sweeps
        for point in sweep.points
        if point.factor == (sweep.factor_with_cpu_served or sweep.factor)
    )
    return next(safe, len(result.runs) - 1)


def _headline(result: SimulateResult, runs: Sequence[Shown]) -> str:
    if result.sweeps:
        sentences = [
            sweep_sentence(sweep, runs, len(result.sweeps) > 1) + untested_warning(sweep, result)
            for sweep in result.sweeps
        ]
    elif runs[-1].cell.autopilot:
        sentences = [_autopilot_sentence(each) for each in runs]
    else:
        sentences = [f"Under {runs[0].label}:"] * (len(runs) > 1) + [_plain_sentence(runs[0].cell)]
    if any(each.run.unstable for each in runs):
        sentences.append("The queue keeps growing" + " in some runs" * (len(runs) > 1) + ".")
    if never := max(each.run.never_started for each in runs):
        sentences.append(f"{counted(never, 'task')} can never start.")
    return " ".join(sentences)


def _evicted(cell: CellOutcome) -> str:
    production = evictions(cell.production)
    return f"{counted(evictions(cell.total), 'eviction')}, {production:,} of them in production"


def _plain_sentence(cell: CellOutcome) -> str:
    parts = []
    if usage := cell.total.usage:
        shares = {
            "CPU": (usage.cpu_allocated, usage.cpu_used),
            "Memory": (usage.memory_allocated, usage.memory_used),
        }
        parts += [
            f"{name} is {percent(allocated)} allocated and {percent(used)} used."
            for name, (allocated, used) in shares.items()
            if allocated is not None
        ]
    if cell.node_failures:
        parts.append(f"{counted(round(cell.node_failures), 'node failure')}.")
    return " ".join([*parts, f"{_evicted(cell)}."])


def _autopilot_sentence(shown: Shown) -> str:
    usage = shown.cell.total.usage
    assert usage is not None
    slack = f"{percent(usage.cpu_slack)} of CPU and {percent(usage.memory_slack)} of memory"
    return f"With {shown.label} sizes, slack is {slack}, with {_evicted(shown.cell)}."


def _rule_note(cell: CellOutcome) -> list[str]:
    rules = {
        "borg": "the lowest tier (Borg's rule)",
        "kubelet": "pods above their request first, then by priority (the kubelet's rule)",
    }
    if cell.eviction_rule is None:
        return []
    rule = f"a node short of memory evicts {rules[cell.eviction_rule]}"
    return [rule, "usage is followed in steps of five minutes, so shorter bursts are not seen"]


def _figures(shown: Shown) -> list[Figure]:
    cell = shown.cell
    figures = [Figure("Production evictions", f"{evictions(cell.production):,}", shown.label)]
    if usage := cell.total.usage:
        figures += [
            Figure(
                "CPU allocated", percent(usage.cpu_allocated), f"{percent(usage.cpu_used)} used"
            ),
            Figure(
                "Memory allocated",
                percent(usage.memory_allocated),
                f"{percent(usage.memory_used)} used",
            ),
        ]
    return figures


def _usage_table(runs: Sequence[Shown], detail: bool) -> Table:
    rows: list[Row] = [
        [
            label,
            formatting.number(run.nodes),
            *map(formatting.share, (usage.cpu_allocated, usage.cpu_used, usage.cpu_slack)),
            *map(formatting.share, (usage.memory_allocated, usage.memory_used, usage.memory_slack)),
            formatting.share(usage.memory_overrun_share, 2),
            formatting.number(usage.oom_steps),
        ]
        for label, run, cell in runs
        if (usage := cell.total.usage)
    ]
    titles = ["Nodes", "CPU held", "used", "slack", "Mem held", "used", "slack", "Overrun", "OOMs"]
    caption = (
        "Held and used are shares of capacity, and slack of requests. Overrun is the share of "
        "steps with memory above the request, and OOMs counts those above the limit."
    )
    return Table("Usage", columns_of(["Run"], titles), rows, caption=caption, detail=detail)


def _tier_table(runs: Sequence[Shown], detail: bool) -> Table:
    rows: list[Row] = []
    for label, run, cell in runs:
        waits = {group.name: group.wait_seconds for group in run.tiers}
        for tier in cell.tiers:
            wait = waits.get(tier.tier)
            rows.append(
                [
                    *[label] * (len(runs) > 1),
                    tier.tier,
                    formatting.seconds(wait.mean if wait else None),
                    formatting.seconds(wait.p99 if wait else None),
                    *map(formatting.number, dataclasses.astuple(tier.evictions)),
                    formatting.number(tier.lost_core_hours, 1),
                    formatting.share(tier.usage.unserved_cpu_share if tier.usage else None, 2),
                ]
            )
    titles = ["Wait", "p99", "Preempt", "Memory", "Resize", "Failure", "Lost", "Unserved"]
    caption = (
        "Waits are per task. Evictions are by cause. Lost work is in core-hours, and unserved CPU "
        "is a share of what running tasks wanted."
    )
    columns = columns_of([*["Run"] * (len(runs) > 1), "Tier"], titles)
    return Table("By tier", columns, rows, _MOST_BRIEF_ROWS, caption, detail)


def _timelines(result: SimulateResult, index: int, label: str) -> Iterator[Chart]:
    if (timeline := result.curves[index].usage) is None:
        return
    for key, by_tier in timeline.shares.items():
        title = key.replace("_", " ").capitalize().replace("Cpu", "CPU")
        traces = [Trace(tier, timeline.hours, shares) for tier, shares in by_tier.items()]
        yield Chart(
            title + f" ({label})" * (len(result.runs) > 1),
            "stacked-area",
            traces,
            "Hours since the first task",
            "Share of capacity",
            y_is_share=True,
            half_width=True,
        )


def _csv_table(runs: Sequence[Shown]) -> Table:
    """One row for each run, and one for each of its tiers."""
    own = ["task_days", "waiting_share", "evictions_per_task_day", "lost_core_hours"]
    causes = [f"{field.name}_evictions" for field in dataclasses.fields(Evictions)]
    usage_keys = [field.name for field in dataclasses.fields(TierUsage)]
    rows: list[Row] = []
    for _, run, cell in runs:
        for tier in (cell.total, *cell.tiers):
            figures = [run.nodes, cell.cpu_overcommit, cell.memory_overcommit]
            figures += [*(getattr(tier, key) for key in own), *dataclasses.astuple(tier.evictions)]
            usage = [getattr(tier.usage, key, None) for key in usage_keys]
            words = [run.order, run.policy, cell.autopilot or "", tier.tier]
            rows.append([*words, *map(formatting.number, [*figures, *usage])])
    numbers = ["nodes", "cpu_overcommit", "memory_overcommit", *own, *causes, *usage_keys]
    return Table("Runs", columns_of(["order", "policy", "autopilot", "tier"], numbers), rows)
