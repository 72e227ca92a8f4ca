"""The answer, table and charts of `tonnage simulate --sweep`."""

from collections.abc import Iterator, Sequence

from tonnage.model.wording import counted
from tonnage.report import formatting
from tonnage.report.layout import (
    Chart,
    Table,
    Tone,
    Trace,
)
from tonnage.report.views.simulate_shown import Shown, columns_of, evictions, percent
from tonnage.report.views.simulate_tables import Row
from tonnage.simulation.results import CellOutcome, SimulateResult, Sweep
from tonnage.simulation.sweep import MAX_CPU_TAKEN

#: Requests must reach this share of what a factor admits for a sweep to have tried it.
_LEAST_TESTED = 0.5


def sweep_sentence(sweep: Sweep, runs: Sequence[Shown], named: bool) -> str:
    lead = f"With {sweep.autopilot or 'manual'} sizes, production" if named else "Production"
    target = f"{sweep.max_evictions_per_task_day:g} evictions per task-day"
    best = next((point for point in sweep.points if point.factor == sweep.factor), None)
    if best is None:
        return f"{lead} does not stay within {target} at any factor tried."
    production, resources = runs[best.run].cell.production, " and ".join(sweep.resources)
    lowest = next(point for point in sweep.points if point.meets_target)
    span = "up to" if lowest is sweep.points[0] else f"from {lowest.factor:g}x to"
    others = evictions(runs[best.run].cell.total) - evictions(production)
    highest = ", the highest tried" if best is sweep.points[-1] else ""
    unserved = production.usage.unserved_cpu_share if production.usage else None
    return (
        f"{lead} stays within {target} with {resources} overcommitted {span} {best.factor:g}x"
        f"{highest}. There, on {counted(best.nodes, 'node')}, it waits "
        f"{percent(production.waiting_share, 2)} of its time and lacks {percent(unserved, 2)} "
        f"of the CPU that it wants, and lower tiers have {counted(others, 'eviction')}."
        + _cpu_warning(sweep)
    )


def _cpu_warning(sweep: Sweep) -> str:
    served = sweep.factor_with_cpu_served
    if served == sweep.factor:
        return ""
    goal = f"the CPU that it loses to neighbours within {MAX_CPU_TAKEN:.0%}"
    return f" To keep {goal}, stop at {served:g}x." if served else f" No factor keeps {goal}."


def untested_warning(sweep: Sweep, result: SimulateResult) -> str:
    """Roomy nodes pass at any factor, which shows nothing about nodes that are that full."""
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


def scope_note(result: SimulateResult, cell: CellOutcome) -> list[str]:
    """Most pods of a cluster without priorities are Burstable, which the sweep does not protect."""
    minority = 2 * cell.production.task_days < cell.total.task_days
    if not (result.sweeps and minority and cell.eviction_rule == "kubelet"):
        return []
    share = percent(cell.production.task_days / cell.total.task_days)
    return [
        f"only {share} of task time is production; to protect more: --tier Burstable=production"
    ]


def sweep_table(sweep: Sweep, runs: Sequence[Shown]) -> Table:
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
                formatting.number(evictions(cell.total)),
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
    return Table(title, columns_of(["Factor"], titles), rows, caption=caption)


def sweep_charts(sweeps: Sequence[Sweep], runs: Sequence[Shown]) -> Iterator[Chart]:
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
