"""Nodes and cost before and after, and where the difference comes from."""

from collections.abc import Callable, Sequence
from typing import Any

from tonnage.model.prices import HOURS_PER_MONTH
from tonnage.model.wording import counted, some
from tonnage.planning.result import PlanResult, Side
from tonnage.report.formatting import NO_VALUE, cores, memory, money, money_text, number, share
from tonnage.report.layout import (
    Block,
    Cell,
    Chart,
    Column,
    Figure,
    Row,
    Table,
    Tone,
    Trace,
    numeric_columns,
)

_CAUSES = {
    "unusable_cpu": ("Unusable CPU", "requested, but more than the threads can ever use"),
    "rightsizing": ("Right-sizing", "requests brought in line with usage"),
    "pooling": ("Memory overcommit", "memory requests below limits"),
    "packing": ("Packing", "how full the {node}s are, after failover and rollout headroom"),
    "node_types": ("{Node} types", "the offered types, against keeping today's"),
}


def monthly(hourly: float) -> str:
    return by_month(hourly).text


def by_month(hourly: float | None, tone: Tone = "plain") -> Cell:
    if hourly is None:
        return Cell(NO_VALUE)
    amount = round(hourly * HOURS_PER_MONTH)
    return Cell(f"{'-' if amount < 0 else ''}${abs(amount):,}", amount, tone)


def headline(result: PlanResult[Any]) -> str:
    pod, node, _ = result.nouns
    before, after = result.before, result.after
    estimated = after.cost_is_estimate or (before is not None and before.cost_is_estimate)
    month = "a month (estimated)" if estimated else "a month"
    text = f"{counted(after.nodes, node)} at {monthly(after.hourly_cost)} {month}"
    if before is None:
        text = f"The plan takes {text}."
    elif (before.nodes, before.hourly_cost) == (after.nodes, after.hourly_cost):
        text = f"The plan stays at {text}."
    else:
        today = f"{counted(before.nodes, node)} at {monthly(before.hourly_cost)}"
        text = f"From {today} to {text}{difference(before.hourly_cost, after.hourly_cost)}."
        text += _why_it_costs_more(result) if after.hourly_cost > before.hourly_cost else ""
    if after.unplaced:
        verb = "fits" if after.unplaced == 1 else "fit"
        return f"{text} But {counted(after.unplaced, pod)} {verb} on no {node}."
    if result.exposures:
        return f"{text} Every {pod} fits, but not after every loss or during every update."
    lost = node if result.survive == "node" else result.survive
    spare = "" if result.survive == "none" else f", also after the loss of any one {lost}"
    return f"{text} Every {pod} fits{spare}."


def _why_it_costs_more(result: PlanResult[Any]) -> str:
    pod, node, a_node = result.nouns
    if result.before and result.before.unplaced > result.after.unplaced:
        return f" It costs more because {pod}s that are pending today get {a_node}."
    parts = vars(result.savings) if result.savings else {}
    cause = min(parts, key=parts.__getitem__, default="")
    if cause == "packing":
        return f" It costs more for safety: it keeps spare room that today's {node}s lack."
    if cause == "node_types":
        return " It costs more because the offered types do."
    return " It costs more because containers use more than they request." if cause else ""


def caveats(result: PlanResult[Any]) -> str:
    """What the headline leaves out, and what could make it false."""
    text = ""
    if left := {each.workload for each in result.left_alone}:
        text = f" Changes to {counted(len(left), 'workload')} are left alone, and not counted."
    if about := list(dict.fromkeys(each.about for each in result.doubts)):
        text += f" In doubt: {some(about)}."
    return text


def difference(before: float, after: float) -> str:
    if not before or before == after:
        return ""
    return f": {abs(after / before - 1):.0%} {'less' if after < before else 'more'}"


def replay_warning(result: PlanResult[Any]) -> str:
    """Overruns belong beside the saving, and not a screen below it."""
    replay = result.replay
    if replay is None or not (over := len(replay.after.containers_over_memory)):
        return ""
    among = f"{over:,} of {counted(replay.after.containers, 'container')}"
    return f" In a replay of {counted(replay.days, 'unseen day')}, {among} would be OOM-killed."


def figures(result: PlanResult[Any]) -> list[Figure]:
    pod, node, a_node = result.nouns
    before, after = result.before, result.after
    estimate = "estimated; " if after.cost_is_estimate else ""
    shown = [
        Figure(f"{node.title()}s", f"{after.nodes:,}", f"from {before.nodes:,}" if before else ""),
        Figure(
            "Cost a month",
            monthly(after.hourly_cost),
            estimate + (f"from {monthly(before.hourly_cost)}" if before else "at these requests"),
        ),
    ]
    if before is not None:
        saving = before.hourly_cost - after.hourly_cost
        label = "Saving a month" if saving >= 0 else "Extra cost a month"
        shown.append(Figure(label, monthly(abs(saving)), tone="good" if saving > 0 else "plain"))
    if replay := result.replay:
        over = len(replay.after.containers_over_memory)
        note = f"of {replay.after.containers:,} containers, in {replay.days} unseen days"
        shown.append(Figure("OOM-killed", f"{over:,}", note, "warning" if over else "good"))
    if after.unplaced:
        shown.append(Figure(f"{pod.title()}s without {a_node}", f"{after.unplaced:,}", tone="bad"))
    return shown


def totals(result: PlanResult[Any], of_replays: Sequence[Row] = ()) -> Table:
    pod, node, a_node = result.nouns

    def row(label: str, cell: Callable[[Side], Cell]) -> list[Cell | str]:
        return [label, cell(result.before) if result.before else NO_VALUE, cell(result.after)]

    rows = [
        *(of_replays or [row(f"{node.title()}s", lambda side: number(side.nodes))]),
        row("Cost an hour", lambda side: money(side.hourly_cost)),
        row("CPUs requested", lambda side: cores(side.cpu_request_cores)),
        row("Memory requested", lambda side: memory(side.memory_request_bytes)),
        row("Share of CPU requested", lambda side: share(side.allocated.cpu, 0)),
        row("Share of memory requested", lambda side: share(side.allocated.memory, 0)),
    ]
    if result.after.allocated.gpu is not None:
        rows.append(row("Share of GPUs requested", lambda side: share(side.allocated.gpu, 0)))
    if result.after.unplaced or (result.before and result.before.unplaced):
        rows.append(row(f"{pod.title()}s without {a_node}", lambda side: number(side.unplaced)))
    columns = [Column(""), *numeric_columns("Before", "After")]
    return Table("", columns, rows, caption=_who_reaches_it(result))


def _who_reaches_it(result: PlanResult[Any]) -> str:
    pod, node, _ = result.nouns
    after, scheduler = result.after, result.by_scheduler
    least = money_text(after.lower_bound_cost)
    bound = f"A perfect packing with no headroom costs at least {least} an hour."
    if result.autoscaling:
        return f"These are means over the replay. {bound}"
    if scheduler.hourly_cost <= after.hourly_cost and scheduler.unplaced <= after.unplaced:
        return f"The scheduler reaches this by itself. {bound}"
    needs = f"{counted(scheduler.nodes, node)} at {money_text(scheduler.hourly_cost)} an hour"
    left = f", and leaves {counted(scheduler.unplaced, pod)} pending" if scheduler.unplaced else ""
    return f"This is tonnage's packing. Left to itself, the scheduler needs {needs}{left}. {bound}"


def savings(result: PlanResult[Any]) -> list[Block]:
    node = result.nouns.node
    parts = vars(result.savings) if result.savings else {}
    causes = [
        (name.format(Node=node.title()), meaning.format(node=node), hourly)
        for cause, hourly in parts.items()
        for name, meaning in [_CAUSES[cause]]
        if abs(hourly * HOURS_PER_MONTH) >= 0.5
    ]
    if not causes:
        return []
    columns = [Column("Cause"), Column("A month", numeric=True), Column("What it is")]
    rows: list[list[Cell | str]] = [
        [name, by_month(amount, "good" if amount > 0 else "warning"), meaning]
        for name, meaning, amount in causes
    ]
    bars = Trace(
        "Saving", [name for name, _, _ in causes], [by_month(each[2]).value for each in causes]
    )
    return [
        Chart("The saving by cause", "bar", [bars], y_title="Dollars a month"),
        Table("Where the saving comes from", columns, rows),
    ]
