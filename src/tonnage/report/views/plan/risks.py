"""What could go wrong, and what the replay showed."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from tonnage.model.nouns import Nouns
from tonnage.model.wording import counted, some
from tonnage.planning.holdout import Overruns, Replay
from tonnage.planning.result import PlanResult
from tonnage.report.formatting import NO_VALUE, memory, number, share
from tonnage.report.layout import (
    Block,
    Cell,
    Column,
    Notes,
    Paragraph,
    Table,
    Tone,
    grouped,
    numeric_columns,
    workload_cell,
)
from tonnage.report.views.plan.costs import monthly

_EVICTION = (
    "Under memory pressure the kubelet first evicts pods that are above their request, whatever "
    "their priority, so Guaranteed, stateful and system-critical pods are left alone."
)
#: Chance alone changes the evictions by less than this factor.
_MORE_EVICTIONS = 1.25


def unplaced(result: PlanResult[Any]) -> Notes:
    groups = defaultdict(list)
    for each in result.unplaced:
        groups[each.workload, each.reason].append(each.pod)
    pod, node, _ = result.nouns
    items = grouped(
        (workload, f"no {node} for {counted(len(pods), pod)}: {reason}")
        for (workload, reason), pods in groups.items()
    )
    return Notes(f"{pod.title()}s that fit on no {node}, and are not in the cost", items, "bad", 6)


def uncovered_failures(result: PlanResult[Any]) -> Notes:
    pod, node, a_node = result.nouns
    extra = f"extra {pod}"
    items = [
        f"A rolling update of {each.name} has no room for {counted(len(each.pods), extra)}."
        if each.kind == "rollout"
        else f"The loss of {each.name} leaves {some(each.pods)} without {a_node}."
        for each in result.exposures
    ]
    if items and result.method == "consolidation":
        items.insert(0, f"Today's {node}s cannot cover these; --nodes or --catalog offers others.")
    return Notes("No spare room for these", items, "warning", 4)


def verdict(result: PlanResult[Any]) -> Notes:
    """The replay of the unseen days, in a sentence."""
    if (tested := result.replay) is None:
        untested = "Not tested: the usage is too short to hold days back for a test."
        return Notes("Is it safe?", [untested] if result.changes else [], "warning")
    after = tested.after
    killed = len(after.containers_over_memory)
    kills = f"{killed:,} of {counted(after.containers, 'container')} OOM-killed"
    if killed and tested.before:
        kills += f" ({len(tested.before.containers_over_memory):,} at today's sizes)"
    parts = [kills]
    if over := len(after.containers_over_request):
        parts.append(f"{over:,} above the memory request")
    if after.node_days and result.method != "fargate":
        parts.append(f"{counted(len(after.nodes_over_memory), result.nouns.node)} out of memory")
    parts.append(f"CPU above the request {after.cpu_samples_over_request_share:.1%} of the time")
    text = f"A plan made {counted(tested.days, 'day')} ago, tested on the usage since: "
    tone: Tone = "warning" if killed or after.nodes_over_memory else "good"
    return Notes("Is it safe?", [f"{text}{', '.join(parts)}."], tone)


def more_evictions(result: PlanResult[Any]) -> Paragraph:
    replays, text = result.autoscaling, ""
    if replays and replays.after.evictions > _MORE_EVICTIONS * replays.before.evictions:
        old, new = (round(e.evictions * 24 / e.hours) for e in (replays.before, replays.after))
        if replays.has_history and new > old:
            text = (
                f"The autoscalers would evict {counted(new, 'pod')} a day, against {old:,} today."
            )
    return Paragraph(text, "warning")


def replay(result: PlanResult[Any]) -> list[Block]:
    if result.replay is None:
        return []
    after = result.replay.after
    columns = [
        Column("Workload"),
        Column("Container"),
        *numeric_columns("Peak", "Limit", "Days over"),
    ]
    containers: list[list[Cell | str]] = [
        [
            workload_cell(each.workload),
            each.container,
            memory(each.memory_peak_bytes),
            memory(each.memory_allowed_bytes),
            number(each.days_over),
        ]
        for each in sorted(after.containers_over_memory, key=lambda each: -each.days_over)
    ]
    node = result.nouns.node.title()
    node_columns = [Column(node), *numeric_columns("Peak", "Has", "Days over")]
    nodes: list[list[Cell | str]] = [
        [
            each.node,
            memory(each.memory_peak_bytes),
            memory(each.memory_allocatable_bytes),
            number(each.days_over),
        ]
        for each in after.nodes_over_memory
    ]
    caption = "The plan has since taken these peaks into account."
    return [
        Table("Containers OOM-killed in the replay", columns, containers, 3, caption),
        Table(f"{node}s over memory in the replay", node_columns, nodes, 3),
        _replay_table(result.replay, result.nouns),
    ]


def _replay_table(replay: Replay, nouns: Nouns) -> Table:
    pod, node, a_node = nouns

    def row(label: str, cell: Callable[[Overruns], Cell]) -> list[Cell | str]:
        return [label, cell(replay.before) if replay.before else NO_VALUE, cell(replay.after)]

    def among(count: int, whole: int) -> Cell:
        return Cell(f"{count:,} of {whole:,}", count, "warning" if count else "plain")

    rows = [
        row(
            "Containers OOM-killed",
            lambda side: among(len(side.containers_over_memory), side.containers),
        ),
        row(
            "Others above their memory request",
            lambda side: among(len(side.containers_over_request), side.containers),
        ),
        row(
            f"Days that {a_node} ran out of memory",
            lambda side: among(side.node_days_over_memory, side.node_days),
        ),
        row("Time above the CPU request", lambda side: share(side.cpu_samples_over_request_share)),
        row(
            f"Time that {a_node} was short of CPU",
            lambda side: share(side.node_time_over_cpu_share),
        ),
    ]
    days = counted(replay.days, "day")
    caption = (
        f"Above its request a container uses what the {node} has free, and {a_node} that is over "
        f"its memory evicts {pod}s. On {a_node}, each replica counts as the busiest one."
    )
    if not replay.with_spare_room:
        caption += f" The replayed plan keeps no spare room, so its {node}s are a little fuller."
    columns = [Column(""), *numeric_columns("Today's sizes", "Planned sizes")]
    return Table(f"The test on the last {days}", columns, rows, caption=caption, shown="verbose")


def memory_overcommit(result: PlanResult[Any]) -> list[Block]:
    overcommit = result.pooling
    if overcommit is None or not (overcommit.asked_for or overcommit.hourly_saving):
        return []
    saving = f"about {monthly(overcommit.hourly_saving)} a month"
    if not overcommit.asked_for:
        text = f"--pool-memory would save {saving} more, for some risk of evictions."
        return [Paragraph(text, "muted")]
    if not overcommit.applied:
        text = (
            "Memory is not overcommitted: no container qualifies, the history is under two days, "
            f"or no setting kept node-days over memory within {overcommit.risk:.2%}."
        )
        return [Paragraph(text, "warning")]
    items = [
        f"{counted(overcommit.containers, 'container')} request less memory than they may need, "
        f"which saves {saving}.",
        f"Under random placements, {overcommit.tested_over_share or 0:.2%} of "
        f"{overcommit.tested_node_days:,} node-days went over memory; "
        f"the aim is {overcommit.risk:.2%}.",
        _EVICTION,
    ]
    if not overcommit.hourly_saving:
        items.insert(1, "Memory does not decide the cost here, so this risk buys nothing.")
    if overcommit.exempt:
        listed = ", ".join(f"{count:,} {reason}" for reason, count in overcommit.exempt.items())
        items.append(f"Workloads left alone: {listed}.")
    return [Notes("Memory overcommit", items, "warning")]
