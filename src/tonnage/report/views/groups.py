"""The cost by owner, for the reports of `plan`, `replay` and `profile`."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from tonnage.allocation.groups import (
    IDLE,
    NAMESPACE,
    SHARED,
    GroupCost,
    GroupCostChange,
    WorkloadCost,
    WorkloadCostChange,
)
from tonnage.autoscaling.result import ReplayResult
from tonnage.model.prices import HOURS_PER_MONTH
from tonnage.model.wording import counted
from tonnage.model.workload import UNLABELLED
from tonnage.planning.result import PlanResult
from tonnage.profiling.profile import Profile
from tonnage.report.formatting import money, share
from tonnage.report.layout import Cell, Column, Figure, Report, Row, Table, numeric_columns

Grouped = PlanResult[Any] | ReplayResult | Profile

#: The terminal sums up the groups beyond so many.
_BRIEF_GROUPS = 12


def with_groups(report: Report, result: Grouped) -> Report:
    """With `--by`, the groups come first, and are what `-o csv` prints."""
    if result.by is None:
        return report
    blocks = [groups_table(result), *report.blocks]
    return for_team(dataclasses.replace(report, blocks=blocks, csv=finance_sheet(result)), result)


def for_team(report: Report, result: Grouped) -> Report:
    """With `--team`, the answer is what that team costs. The result has been cut down already."""
    if result.team is None:
        return report
    *old, new = _times(_hourly(result.groups[0]), HOURS_PER_MONTH)
    cost, whole = money(new).text, money(_times(_whole(result), HOURS_PER_MONTH)[-1]).text
    headline = f"{result.team} costs {cost} a month, of the cluster's {whole}."
    if isinstance(result, PlanResult):
        today = "".join(f", against {money(each).text} today" for each in old if each is not None)
        month = "a month (estimated)" if result.after.cost_is_estimate else "a month"
        headline = (
            f"{result.team} would cost {cost} {month}{today}. The cluster's plan costs {whole}."
        )
    banner = f"Only the workloads of {result.team}."
    if isinstance(result, Profile):
        headline += f" {report.headline}"
    else:
        headline += "".join(f" {each}" for each in _caveats(result))
        banner += " Totals, doubts, nodes and shares of time are the whole cluster's."
    figures = [Figure("Cost a month", cost, f"of the cluster's {whole}")]
    return dataclasses.replace(report, headline=headline, figures=figures, banner=banner)


def _caveats(result: PlanResult[Any] | ReplayResult) -> Iterator[str]:
    if isinstance(result, ReplayResult):
        if pending := result.pending_workloads:
            yield f"Pods of {counted(len(pending), 'workload')} went without a node, and unpaid."
    else:
        pod, _, a_node = result.nouns
        if result.unplaced:
            yield f"That leaves out {counted(len(result.unplaced), pod)} without {a_node}."
        if result.replay and (killed := result.replay.after.containers_over_memory):
            yield f"On unseen days, {counted(len(killed), 'container')} ran out of memory."
    if about := dict.fromkeys(each.about for each in result.doubts):
        yield f"In doubt: {', '.join(about)}."


def groups_table(result: Grouped) -> Table:
    noun = (result.by or NAMESPACE).removeprefix("label:")
    rows = [(each.group, _hourly(each)) for each in result.groups]
    if result.team is not None:
        noun, rows = "workload", [(each.workload, _hourly(each)) for each in result.workload_costs]
    owned = [each for each in rows if each[0] not in (SHARED, IDLE)]
    if len(rest := owned[_BRIEF_GROUPS:]) > 1:
        others = f"({len(rest):,} more)", _sum([costs for _, costs in rest])
        rows = [*owned[:_BRIEF_GROUPS], others, *rows[len(owned) :]]
    total = _sum([costs for _, costs in rows])
    titles = ("Now", "Planned", "Saving") if isinstance(result, PlanResult) else ("Cost", "Share")
    cells: list[Row] = [
        [name, *_monthly_cells(costs, total)] for name, costs in [*rows, ("Total", total)]
    ]
    caption = f"{SHARED} is DaemonSets and system namespaces, and {IDLE} what no pod holds."
    if noun != result.by and result.by and any(name == UNLABELLED for name, _ in rows):
        caption += f" {UNLABELLED} lacks the label."
    caption *= result.team is None
    columns = [Column(noun[:1].upper() + noun[1:] if noun.isalpha() else noun)]
    return Table(
        f"Cost a month by {noun}", [*columns, *numeric_columns(*titles)], cells, caption=caption
    )


def finance_sheet(result: Grouped) -> Table:
    """Dollars, with no row of totals, so that each column can be summed."""
    sides = ("before_", "after_") if isinstance(result, PlanResult) else ("",)
    keys = [f"{side}{period}_cost" for period in ("hourly", "monthly") for side in sides]
    period_hours = [result.hours] if isinstance(result, ReplayResult) else []
    keys += ["monthly_saving"] * (len(sides) - 1) + ["total_cost"] * len(period_hours)
    rows: list[Row] = []
    for each in result.groups:
        hourly = _hourly(each)
        longer = [*_times(hourly, HOURS_PER_MONTH), *_times(_saving(hourly), HOURS_PER_MONTH)]
        longer += [cost for hours in period_hours for cost in _times(hourly, hours)]
        rows.append([each.group, *(_fixed(c, 6) for c in hourly), *(_fixed(c, 2) for c in longer)])
    return Table("Groups", [Column("Group"), *(Column(key, True, key) for key in keys)], rows)


Costs = list[float | None]


def _whole(result: Grouped) -> Costs:
    return [result.after.hourly_cost if isinstance(result, PlanResult) else result.hourly_cost]


def _hourly(row: GroupCost | GroupCostChange | WorkloadCost | WorkloadCostChange) -> Costs:
    if isinstance(row, GroupCost | WorkloadCost):
        return [row.hourly_cost]
    return [row.before_hourly_cost, row.after_hourly_cost]


def _sum(rows: list[Costs]) -> Costs:
    return [None if None in each else sum(each) for each in zip(*rows, strict=True)]


def _times(costs: Costs, hours: float) -> Costs:
    return [None if cost is None else cost * hours for cost in costs]


def _saving(costs: Costs) -> Costs:
    """Empty for a result with one side."""
    before, *after = costs
    return [None if before is None else before - (each or 0) for each in after]


def _monthly_cells(costs: Costs, total: Costs) -> list[Cell]:
    cells = [money(each) for each in _times(costs + _saving(costs), HOURS_PER_MONTH)]
    if len(costs) == 1:
        cells.append(share((costs[0] or 0) / total[0] if total[0] else None, 0))
    return cells


def _fixed(cost: float | None, decimals: int) -> Cell:
    return money(None if cost is None else round(cost, decimals) + 0.0)
