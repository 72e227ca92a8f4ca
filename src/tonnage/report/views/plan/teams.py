"""What each team costs and has to do."""

from collections import defaultdict
from typing import Any

from tonnage.allocation.groups import IDLE, NAMESPACE, SHARED, GroupCostChange, WorkloadCostChange
from tonnage.model.wording import counted
from tonnage.planning.result import PlanResult
from tonnage.report.formatting import NO_VALUE, number
from tonnage.report.layout import (
    Bar,
    Cell,
    Chart,
    Column,
    Row,
    Table,
    Team,
    Trace,
    numeric_columns,
    workload_cell,
)
from tonnage.report.views.plan import costs
from tonnage.report.views.plan.figures import Tally, count, figures

_NAMED_BARS = 4
_CHARTED_TEAMS = 12
_MONEY = "Today, a month", "Planned", "Change"


class Teams:
    """A plan's groups, each with its workloads."""

    def __init__(self, result: PlanResult[Any]) -> None:
        self._result, self._tally = result, Tally.of(result)
        self._members: dict[str, list[WorkloadCostChange]] = defaultdict(list)
        for each in result.workload_costs:
            self._members[each.group].append(each)
        self._groups = [each for each in result.groups if each.group in self._members]

    def choices(self) -> list[Team]:
        return [self._team(each) for each in self._groups]

    def _team(self, group: GroupCostChange) -> Team:
        result, keys = self._result, [each.workload for each in self._members[group.group]]
        before, after = group.before_hourly_cost, group.after_hourly_cost
        month = "a month (estimated)" if costs.is_estimate(result) else "a month"
        headline = f"{group.group}: {costs.monthly(after)} {month}"
        if before is not None and costs.monthly(before) != costs.monthly(after):
            headline = (
                f"{group.group}: from {costs.monthly(before)} to {costs.monthly(after)} {month}"
            )
            headline += costs.difference(before, after).replace(":", ",")
        headline += (
            f". That is its share of the planned bill of {costs.monthly(result.after.hourly_cost)}."
        )
        if result.nodes and before is not None and after < before:
            headline += f" What it frees leaves the bill only once {result.nouns.node}s go."
        if pending := count(self._tally.pending, keys):
            pod, _, a_node = result.nouns
            headline += f" It leaves out {counted(pending, pod)} without {a_node}."
        if killed := count(self._tally.killed, keys):
            headline += f" On unseen days, {counted(killed, 'container')} would be OOM-killed."
        headline += costs.doubted(result)
        return Team(group.group, keys, headline, figures(result, before, after, self._tally, keys))

    def waterfalls(self) -> dict[str, list[Bar]]:
        return {each.group: self._bars(each) for each in self._groups if self._result.before}

    def _bars(self, group: GroupCostChange) -> list[Bar]:
        members = sorted(self._members[group.group], key=lambda each: -abs(_change(each)))
        named = [each for each in members[:_NAMED_BARS] if costs.by_month(_change(each)).value]
        bars = [
            Bar(each.workload, costs.cost_change(_change(each), each.workload), self._why(each))
            for each in named
        ]
        rest = members[len(named) :]
        if (amount := costs.cost_change(sum(map(_change, rest)))).value:
            bars.append(Bar(counted(len(rest), "other workload"), amount))
        today = Bar("Today", costs.by_month(group.before_hourly_cost), is_total=True)
        return [
            today,
            *bars,
            Bar("Planned", costs.by_month(group.after_hourly_cost), is_total=True),
        ]

    def _why(self, member: WorkloadCostChange) -> str:
        if self._tally.resized[member.workload]:
            return "Its requests change"
        return "Its requests stay, but what they cost where it runs changes"

    def table(self) -> Table:
        result = self._result
        rows: list[Row] = []
        for each in result.groups:
            keys = [member.workload for member in self._members.get(each.group, ())]
            counts = len(keys), count(self._tally.resized, keys), count(self._tally.left, keys)
            name = Cell(each.group, team=each.group if keys else None)
            rows.append([name, *_money(each), *(number(n if keys else None) for n in counts)])
        noun = (result.by or NAMESPACE).removeprefix("label:")
        titles = *_MONEY, "Workloads", "To resize", "Left alone"
        caption = (
            f"Each pays for what it requests, or for what it uses if that is more. {SHARED} is "
            f"DaemonSets and system namespaces, and {IDLE} is room that nothing holds."
        )
        caption += " --by label:KEY groups by a label." * (result.by is None)
        columns = [Column("Team"), *numeric_columns(*titles)]
        return Table(f"Cost by {noun}", columns, rows, caption=caption, shown="page")

    def chart(self) -> Chart:
        shown = self._groups[:_CHARTED_TEAMS] if self._groups[1:] else []
        names = [each.group for each in shown]
        sides: dict[str, list[float | None]] = {
            "Today": [each.before_hourly_cost for each in shown],
            "Planned": [each.after_hourly_cost for each in shown],
        }
        traces = [
            Trace(side, names, [costs.by_month(each).value for each in hourly])
            for side, hourly in sides.items()
            if None not in hourly
        ]
        return Chart("The teams that cost most", "bar", traces, y_title="dollars a month")

    def workloads(self) -> Table:
        rows: list[Row] = [
            [workload_cell(each.workload), Cell(each.group, team=each.group), *_money(each)]
            for each in self._result.workload_costs
        ]
        columns = [Column("Workload"), Column("Team"), *numeric_columns(*_MONEY)]
        caption = "Choose one for its usage, its new sizes, the reason and the patch."
        title = "Cost by workload"
        return Table(title, columns, rows, caption=caption, shown="page", title_for_one="Cost")


def _change(row: GroupCostChange | WorkloadCostChange) -> float:
    return row.after_hourly_cost - (row.before_hourly_cost or 0)


def _money(row: GroupCostChange | WorkloadCostChange) -> list[Cell]:
    before = row.before_hourly_cost
    change = Cell(NO_VALUE) if before is None else costs.cost_change(_change(row))
    return [costs.by_month(before), costs.by_month(row.after_hourly_cost), change]
