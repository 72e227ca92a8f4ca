"""The tasks that run on Fargate, and so on no node."""

from typing import Any

from tonnage.model.ecs import UNITS_PER_VCPU
from tonnage.model.prices import HOURS_PER_MONTH
from tonnage.model.wording import counted
from tonnage.planning.result import PlanResult
from tonnage.report.formatting import cores, memory, money, money_text
from tonnage.report.layout import Cell, Column, Table, numeric_columns, workload_cell


def headline(result: PlanResult[Any]) -> str:
    """For a plan without nodes."""
    old, new = (result.before or result.after).hourly_cost, result.after.hourly_cost
    was, now = (money_text(each * HOURS_PER_MONTH) for each in (old, new))
    text = f"On Fargate, the plan stays at {now} a month (estimated)."
    if old != new:
        change = f"{abs(new / old - 1):.0%} {'less' if new < old else 'more'}" if old else "new"
        text = f"On Fargate, from {was} to {now} a month (estimated): {change}."
    if unplaced := result.after.unplaced:
        return f"{text} That leaves out {counted(unplaced, 'task')}."
    return text


def totals(result: PlanResult[Any]) -> Table:
    sides = result.before or result.after, result.after
    rows: list[list[Cell | str]] = [
        ["Cost an hour", *(money(side.hourly_cost) for side in sides)],
        ["vCPUs", *(cores(side.cpu_request_cores) for side in sides)],
        ["Memory", *(memory(side.memory_request_bytes) for side in sides)],
    ]
    columns = [Column(""), *numeric_columns("Today", "Planned")]
    return Table("Totals", columns, rows)


def services(result: PlanResult[Any]) -> Table:
    titles = "Tasks", "vCPUs", "GB", "A month today", "Planned"
    columns = [Column("Service"), *numeric_columns(*titles)]
    rows: list[list[Cell | str]] = [
        [
            workload_cell(each.workload),
            _change(round(each.old_tasks, 1), round(each.new_tasks, 1)),
            _change(each.old_cpu_units / UNITS_PER_VCPU, each.new_cpu_units / UNITS_PER_VCPU),
            _change(each.old_memory_mib / 1024, each.new_memory_mib / 1024),
            money(each.old_hourly_cost * HOURS_PER_MONTH),
            money(each.new_hourly_cost * HOURS_PER_MONTH),
        ]
        for each in sorted(result.fargate, key=lambda each: -each.old_hourly_cost)
    ]
    caption = "These run on no instance. Their cost is an estimate, and is part of the totals."
    return Table("On Fargate", columns, rows, brief_rows=8, caption=caption)


def _change(old: float, new: float) -> Cell:
    return Cell(f"{new:g}" if old == new else f"{old:g} → {new:g}", new)
