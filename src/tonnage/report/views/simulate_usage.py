"""The report of a `simulate` in which tasks follow usage or nodes fail, and of its sweep."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tonnage.model.wording import counted
from tonnage.report import formatting
from tonnage.report.layout import (
    Block,
    Chart,
    Column,
    Figure,
    Notes,
    Report,
    Row,
    Shown,
    Table,
    Tone,
    Trace,
    left_out,
)
from tonnage.simulation.results import (
    CellOutcome,
    Evictions,
    SimulatedRun,
    SimulateResult,
    Sweep,
    TierOutcome,
    TierUsage,
)
from tonnage.simulation.sweep import MAX_CPU_TAKEN

_MOST_BRIEF_ROWS = 20
#: Requests must reach this share of what a factor admits for a sweep to have tried it.
_LEAST_TESTED = 0.5


class _UsageRun(NamedTuple):
    """A run that followed usage, with its label in the report."""

    label: str
    run: SimulatedRun
    cell: CellOutcome


def _percent(share: float | None, decimals: int = 0) -> str:
    return formatting.share(share, decimals).text


def _evictions(outcome: TierOutcome) -> int:
    return round(sum(dataclasses.astuple(outcome.evictions)))


def _columns_of(words: Sequence[str], numbers: Sequence[str]) -> list[Column]:
    return [*map(Column, words), *(Column(title, numeric=True) for title in numbers)]


def usage_view(result: SimulateResult, labels: Sequence[str], warnings: Sequence[str]) -> Report:
    """`labels` tell the runs apart by order and policy."""
    runs = [
        _UsageRun(_label(result, label, run.cell, len(set(labels)) > 1), run, run.cell)
        for label, run in zip(labels, result.runs, strict=True)
        if run.cell
    ]
    shown = _featured(result)
    blocks: list[Block] = [
        *(_sweep_table(sweep, runs) for sweep in result.sweeps),
        *_sweep_charts(result.sweeps, runs),
        _usage_table(runs, "verbose" if result.sweeps else "always"),
        *_timelines(result, shown, runs[shown].label),
        _tier_table(runs, "verbose" if len(runs) > 1 and result.sweeps else "always"),
        Notes(
            "Notes",
            [
                *_scope_note(result, runs[0].cell),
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


def _headline(result: SimulateResult, runs: Sequence[_UsageRun]) -> str:
    if result.sweeps:
        sentences = [
            _sweep_sentence(sweep, runs, len(result.sweeps) > 1) + _untested_warning(sweep, result)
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
    production = _evictions(cell.production)
    return f"{counted(_evictions(cell.total), 'eviction')}, {production:,} of them in production"


def _plain_sentence(cell: CellOutcome) -> str:
    parts = []
    if usage := cell.total.usage:
        shares = {
            "CPU": (usage.cpu_allocated, usage.cpu_used),
            "Memory": (usage.memory_allocated, usage.memory_used),
        }
        parts += [
            f"{name} is {_percent(allocated)} allocated and {_percent(used)} used."
            for name, (allocated, used) in shares.items()
            if allocated is not None
        ]
    if cell.node_failures:
        parts.append(f"{counted(round(cell.node_failures), 'node failure')}.")
    return " ".join([*parts, f"{_evicted(cell)}."])


def _autopilot_sentence(shown: _UsageRun) -> str:
    usage = shown.cell.total.usage
    assert usage is not None
    slack = f"{_percent(usage.cpu_slack)} of CPU and {_percent(usage.memory_slack)} of memory"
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


def _figures(shown: _UsageRun) -> list[Figure]:
    cell = shown.cell
    figures = [Figure("Production evictions", f"{_evictions(cell.production):,}", shown.label)]
    if usage := cell.total.usage:
        figures += [
            Figure(
                "CPU allocated", _percent(usage.cpu_allocated), f"{_percent(usage.cpu_used)} used"
            ),
            Figure(
                "Memory allocated",
                _percent(usage.memory_allocated),
                f"{_percent(usage.memory_used)} used",
            ),
        ]
    return figures


def _usage_table(runs: Sequence[_UsageRun], shown: Shown) -> Table:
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
    return Table("Usage", _columns_of(["Run"], titles), rows, caption=caption, shown=shown)


def _tier_table(runs: Sequence[_UsageRun], shown: Shown) -> Table:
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
    columns = _columns_of([*["Run"] * (len(runs) > 1), "Tier"], titles)
    return Table("By tier", columns, rows, _MOST_BRIEF_ROWS, caption, shown=shown)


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


def _csv_table(runs: Sequence[_UsageRun]) -> Table:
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
    return Table("Runs", _columns_of(["order", "policy", "autopilot", "tier"], numbers), rows)


def _sweep_sentence(sweep: Sweep, runs: Sequence[_UsageRun], named: bool) -> str:
    lead = f"With {sweep.autopilot or 'manual'} sizes, production" if named else "Production"
    target = f"{sweep.max_evictions_per_task_day:g} evictions per task-day"
    best = next((point for point in sweep.points if point.factor == sweep.factor), None)
    if best is None:
        return f"{lead} does not stay within {target} at any factor tried."
    production, resources = runs[best.run].cell.production, " and ".join(sweep.resources)
    lowest = next(point for point in sweep.points if point.meets_target)
    span = "up to" if lowest is sweep.points[0] else f"from {lowest.factor:g}x to"
    others = _evictions(runs[best.run].cell.total) - _evictions(production)
    highest = ", the highest tried" if best is sweep.points[-1] else ""
    unserved = production.usage.unserved_cpu_share if production.usage else None
    return (
        f"{lead} stays within {target} with {resources} overcommitted {span} {best.factor:g}x"
        f"{highest}. There, on {counted(best.nodes, 'node')}, it waits "
        f"{_percent(production.waiting_share, 2)} of its time and lacks {_percent(unserved, 2)} "
        f"of the CPU that it wants, and lower tiers have {counted(others, 'eviction')}."
        + _cpu_warning(sweep)
    )


def _cpu_warning(sweep: Sweep) -> str:
    served = sweep.factor_with_cpu_served
    if served == sweep.factor:
        return ""
    goal = f"the CPU that it loses to neighbours within {MAX_CPU_TAKEN:.0%}"
    return f" To keep {goal}, stop at {served:g}x." if served else f" No factor keeps {goal}."


def _untested_warning(sweep: Sweep, result: SimulateResult) -> str:
    """On nodes with room to spare every factor looks safe, because none is ever reached."""
    best = next((point for point in sweep.points if point.factor == sweep.factor), None)
    if best is None or best.factor == 1 or not (timeline := result.curves[best.run].usage):
        return ""
    by_resource = (timeline.shares.get(f"{name}_allocated", {}) for name in sweep.resources)
    totals = (sum(tiers) for each in by_resource for tiers in zip(*each.values(), strict=True))
    peak = max(totals, default=0)
    if peak > max(1, best.factor * _LEAST_TESTED):
        return ""
    return (
        f" But requests reach only {peak:.0%} of capacity, so {best.factor:g}x is not put to the "
        "test: try fewer nodes."
    )


def _scope_note(result: SimulateResult, cell: CellOutcome) -> list[str]:
    """Most pods of a cluster without priorities are Burstable, which the sweep does not protect."""
    minority = 2 * cell.production.task_days < cell.total.task_days
    if not (result.sweeps and minority and cell.eviction_rule == "kubelet"):
        return []
    share = _percent(cell.production.task_days / cell.total.task_days)
    return [
        f"only {share} of task time is production; to protect more: --tier Burstable=production"
    ]


def _sweep_table(sweep: Sweep, runs: Sequence[_UsageRun]) -> Table:
    rows: list[Row] = []
    for point in sweep.points:
        cell = runs[point.run].cell
        usage, production = cell.total.usage, cell.production
        assert usage is not None
        assert production.usage is not None
        tone: Tone = "good" if point.meets_target else "bad"
        rows.append(
            [
                f"{point.factor:g}x",
                formatting.number(point.nodes),
                formatting.share(usage.cpu_used, 0),
                formatting.share(usage.memory_used, 0),
                formatting.number(_evictions(cell.total)),
                formatting.number(point.production_evictions_per_task_day, 4, tone),
                formatting.share(production.usage.unserved_cpu_share, 2),
                formatting.share(production.waiting_share, 2),
                formatting.share(cell.total.waiting_share, 2),
            ]
        )
    titles = ["Nodes", "CPU used", "Mem used", "Evictions"]
    titles += ["Prod rate", "Prod unserved", "Prod waits", "All wait"]
    title = "Overcommit" + (f", {sweep.autopilot} sizes" if sweep.autopilot else "")
    caption = "The rate is evictions per task-day, node failures apart. Waits are shares of time."
    return Table(title, _columns_of(["Factor"], titles), rows, caption=caption)


def _sweep_charts(sweeps: Sequence[Sweep], runs: Sequence[_UsageRun]) -> Iterator[Chart]:
    if not sweeps:
        return
    factors = [point.factor for point in sweeps[0].points]
    rates, unserved = [], []
    for sweep in sweeps:
        name, cells = sweep.autopilot or "manual", [runs[p.run].cell for p in sweep.points]
        rates.append(Trace(name, factors, [c.production.evictions_per_task_day for c in cells]))
        usages = [cell.production.usage for cell in cells]
        unserved.append(Trace(name, factors, [u.unserved_cpu_share if u else None for u in usages]))
    target = Trace("target", factors, [sweeps[0].max_evictions_per_task_day] * len(factors), True)
    x_title = "Overcommit factor"
    yield Chart(
        "Production evictions", "line", [*rates, target], x_title, "Per task-day", half_width=True
    )
    yield Chart(
        "Production CPU unserved", "line", unserved, x_title, y_is_share=True, half_width=True
    )
