"""Nodes and cost before and after, and where the difference comes from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tonnage.model.prices import HOURS_PER_MONTH
from tonnage.model.wording import counted, some
from tonnage.planning.result import PlanResult, Side
from tonnage.report.formatting import (
    NO_VALUE,
    bytes_text,
    cores,
    cores_text,
    memory,
    money,
    money_text,
    number,
    share,
)
from tonnage.report.layout import (
    Bar,
    Block,
    Cell,
    Column,
    Paragraph,
    Row,
    Table,
    Tone,
    Waterfall,
    numeric_columns,
)

#: Each cause's name and meaning where it saves, and where it costs.
_SAVES = {
    "unusable_cpu": ("Unusable CPU", "CPU that is requested, but that no thread can ever use"),
    "rightsizing": ("Right-sizing", "Requests come down to what the containers use"),
    "pooling": ("Memory overcommit", "Containers share spare memory, as they seldom peak together"),
    "packing": ("Fuller {node}s", "The {pod}s move closer together, and emptied {node}s go"),
    "node_types": ("Cheaper {node} types", "Other types hold the same {pod}s for less"),
}
_COSTS = _SAVES | {
    "rightsizing": ("Larger requests", "Containers use more than they request today"),
    "packing": ("Spare room", "Freed room that stays, since {node}s come whole"),
    "node_types": ("Dearer {node} types", "The offered types cost more than today's"),
}


def monthly(hourly: float) -> str:
    return by_month(hourly).text


def by_month(hourly: float | None, tone: Tone = "plain") -> Cell:
    if hourly is None:
        return Cell(NO_VALUE)
    amount = round(hourly * HOURS_PER_MONTH)
    return Cell(f"{'-' if amount < 0 else ''}${abs(amount):,}", amount, tone)


def is_estimate(result: PlanResult[Any]) -> bool:
    return any(side.cost_is_estimate for side in (result.before, result.after) if side)


def headline(result: PlanResult[Any]) -> str:
    pod, node, _ = result.nouns
    before, after = result.before, result.after
    month = "a month (estimated)" if is_estimate(result) else "a month"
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
    return text + doubted(result)


def doubted(result: PlanResult[Any]) -> str:
    about = list(dict.fromkeys(each.about for each in result.doubts))
    return f" In doubt: {some(about)}." if about else ""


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
    columns = [Column(""), *numeric_columns("Today", "Planned")]
    return Table("Totals", columns, rows, caption=_about_the_totals(result))


def _about_the_totals(result: PlanResult[Any]) -> str:
    least = money_text(result.after.lower_bound_cost)
    bound = f"A perfect packing with no spare room costs at least {least} an hour."
    if result.autoscaling:
        return f"These are means over the replay. {bound}"
    return (
        bound if beyond_the_scheduler(result) else f"The scheduler reaches this by itself. {bound}"
    )


def beyond_the_scheduler(result: PlanResult[Any]) -> list[Block]:
    after, scheduler = result.after, result.by_scheduler
    if scheduler.hourly_cost <= after.hourly_cost and scheduler.unplaced <= after.unplaced:
        return []
    needs = (
        f"{counted(scheduler.nodes, result.nouns.node)} at {monthly(scheduler.hourly_cost)} a month"
    )
    if scheduler.unplaced:
        needs += f", and leaves {counted(scheduler.unplaced, result.nouns.pod)} pending"
    text = f"This is tonnage's packing. Left to itself, the scheduler needs {needs}."
    return [Paragraph(text, "warning")]


def cost_change(hourly: float, workload: str | None = None) -> Cell:
    """By the month, with its sign."""
    cell = by_month(hourly, "good" if hourly < 0 else "warning")
    if not cell.value:
        return by_month(0)
    return replace(cell, text="+" * (hourly > 0) + cell.text, workload=workload)


def waterfall(result: PlanResult[Any], by_team: Mapping[str, Sequence[Bar]]) -> Waterfall:
    parts = vars(result.savings) if result.savings else {}
    bars = [
        _bar(result, cause, saving) for cause, saving in parts.items() if by_month(saving).value
    ]
    if bars and result.before:
        today, planned = (
            Bar(label, by_month(side.hourly_cost), _size(result, side), is_total=True)
            for label, side in (("Today", result.before), ("Planned", result.after))
        )
        bars = [today, *bars, planned]
    return Waterfall("From today's bill to the new one", "A month", bars, by_team)


def _bar(result: PlanResult[Any], cause: str, saving: float) -> Bar:
    name, meaning = (_SAVES if saving > 0 else _COSTS)[cause]
    if (cause, saving < 0) == ("packing", True):
        if result.before and result.before.unplaced > result.after.unplaced:
            meaning = "Room for {pod}s that are pending today, and what whole {node}s leave over"
        elif result.survive != "none":
            lost = "{node}" if result.survive == "node" else result.survive
            meaning = f"Kept so that any one {lost} may fail, and since {{node}}s come whole"
        if any(each.pinned for each in result.kept) and result.method == "consolidation":
            meaning += "; some cannot be drained"
    nouns = result.nouns._asdict()
    return Bar(name.format(**nouns), cost_change(-saving), meaning.format(**nouns))


def _size(result: PlanResult[Any], side: Side) -> str:
    requested = f"{cores_text(side.cpu_request_cores)} CPUs and "
    requested += f"{bytes_text(side.memory_request_bytes)} requested"
    if result.method == "fargate":
        return requested
    nodes = counted(side.nodes, result.nouns.node) + " on average" * bool(result.autoscaling)
    return f"{nodes}, {requested}"
