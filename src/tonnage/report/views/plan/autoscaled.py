"""A plan whose nodes autoscalers choose: its two replays, and changes to the autoscalers."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tonnage.autoscaling.result import ReplayResult, ReplayStep
from tonnage.model.wording import counted
from tonnage.planning.result import Autoscaling, PlanResult
from tonnage.report.formatting import NO_VALUE, number
from tonnage.report.layout import (
    Cell,
    Chart,
    Column,
    Notes,
    Row,
    Table,
    Trace,
    numeric_columns,
)
from tonnage.report.views import replay
from tonnage.report.views.plan.costs import by_month, difference, is_estimate, monthly


def headline(result: PlanResult[Any], replays: Autoscaling) -> str:
    return " ".join(_sentences(result, replays))


def _sentences(result: PlanResult[Any], replays: Autoscaling) -> Iterator[str]:
    before, after = result.before or result.after, result.after
    month = "a month (estimated)" if is_estimate(result) else "a month"
    old, new = monthly(before.hourly_cost), monthly(after.hourly_cost)
    text = f"the plan stays at {new} {month}"
    if old != new:
        text = f"from {old} to {new} {month}{difference(before.hourly_cost, after.hourly_cost)}"
    if (load := replays.after.load) != 1:
        text = f"at {load:g} times the load, {text}"
    yield f"{text[0].upper()}{text[1:]}."
    period = f"Over {replay.period(replays.after.hours)}, the" if replays.has_history else "The"
    was, now = replay.node_range(replays.before), replay.node_range(replays.after)
    yield f"{period} autoscalers run {now}" + ("." if was == now else f" instead of {was}.")
    if old != new and after.hourly_cost > before.hourly_cost:
        grew = after.cpu_request_cores > before.cpu_request_cores
        if grew or after.memory_request_bytes > before.memory_request_bytes:
            yield "It costs more because containers use more than they request."
    if real := replays.before.recorded:
        yield f"The replay of today's settings is {real.error:+.1%} off the real node count."
    if after.unplaced:
        yield f"But up to {counted(after.unplaced, 'pod')} would have no node."
    if replays.after.limits:
        yield f"The first limit is {replay.limit_text(replays.after.limits[0])}."


def rows(replays: Autoscaling) -> list[Row]:
    """For the table of before and after."""

    def row(label: str, cell: Callable[[ReplayResult], Cell]) -> Row:
        return [label, cell(replays.before), cell(replays.after)]

    found = [row("Mean nodes", lambda each: number(each.node_hours / each.hours, 1))]
    if replays.has_history:
        found.append(row("Evictions a day", lambda each: number(each.evictions * 24 / each.hours)))
    return found


def charts(replays: Autoscaling) -> Iterator[Chart]:
    if not replays.has_history:
        return
    times = replay.times_ms(replays.before)

    def traces(figure: Callable[[ReplayStep], float]) -> list[Trace]:
        sides = {"Today": replays.before, "Planned": replays.after}
        return [Trace(name, times, list(map(figure, sides[name].timeline))) for name in sides]

    def chart(title: str, unit: str, lines: Sequence[Trace]) -> Chart:
        return Chart(title, "step", lines, "UTC", unit, x_is_time=True, half_width=True)

    nodes = traces(lambda step: step.nodes)
    if replays.before.recorded:
        real = [step.recorded_nodes for step in replays.before.timeline]
        nodes.append(Trace("Real", times, real, dashed=True))
    yield chart("Cost over the days", "dollars an hour", traces(lambda step: step.hourly_cost))
    yield chart("Nodes over the days", "nodes", nodes)


def pools(replays: Autoscaling) -> Table:
    sides = [{each.pool: each for each in side.pools} for side in (replays.before, replays.after)]
    hours = replays.before.hours
    table: list[Row] = [
        [
            name,
            *(number(side[name].mean_nodes, 1) if name in side else NO_VALUE for side in sides),
            *(by_month(side[name].total_cost / hours if name in side else None) for side in sides),
        ]
        for name in sides[0] | sides[1]
    ]
    titles = "Mean nodes today", "Planned", "A month today", "Planned"
    columns = [Column("Pool"), *numeric_columns(*titles)]
    return Table("Node pools", columns, table if table[1:] else [], 8, shown="verbose")


def options(replays: Autoscaling) -> Table:
    table: list[Row] = [
        [
            f"{each.description}. {each.condition}" if each.condition else each.description,
            by_month(each.hourly_saving, "good"),
            Cell(f"{round(each.added_evictions_per_day):+,}", each.added_evictions_per_day),
            "\n".join(patch.command for patch in each.patches),
        ]
        for each in replays.options
    ]
    columns = [Column("Change"), *numeric_columns("Saves a month", "More evictions a day")]
    columns.append(Column("Command", detail=True, commands=True))
    caption = "Each was tried alone, on top of the plan. None is in the headline."
    return Table("Save more by changing the autoscalers", columns, table, 3, caption)


def limits(replays: Autoscaling) -> Notes:
    """The headline has the first."""
    hit = list(map(replay.limit_text, replays.after.limits))
    return Notes("Limits that are hit", hit if hit[1:] else [], "warning", 4)
