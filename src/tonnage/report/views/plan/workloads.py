"""What to change in the workloads."""

from collections.abc import Callable, Sequence
from typing import Any

from tonnage.model.recommendation import Recommendation
from tonnage.planning.result import DailyUsage, PlanResult
from tonnage.report.formatting import bytes_text, cores, cores_text, memory, number, severity, share
from tonnage.report.layout import Cell, Column, Gallery, Notes, Table, Track, numeric_columns
from tonnage.report.views.plan.costs import by_month
from tonnage.report.views.recommendations import (
    Daily,
    exact_cores,
    exact_memory,
    label,
    usage_tracks,
)


def largest(result: PlanResult[Any]) -> Table:
    on_fargate = {each.workload for each in result.fargate}
    pod, node, _ = result.nouns
    titles = f"{pod.title()}s", f"CPU a {pod}", f"Memory a {pod}", "Worth a month"
    columns = [Column("Workload"), *numeric_columns(*titles)]
    targets = _new_targets(result.recommendations)
    rows: list[list[Cell | str]] = [
        [
            each.workload + targets.get(each.workload, ""),
            number(each.pods),
            _change(each.old_cpu_cores, each.new_cpu_cores, cores_text),
            _change(each.old_memory_bytes, each.new_memory_bytes, bytes_text),
            by_month(each.hourly_value if result.before else None),
        ]
        for each in result.changes
        if each.workload not in on_fargate
    ]
    caption = f"Worth is the freed requests at unit rates. It is saved only as {node}s go."
    return Table("The changes that matter most", columns, rows, brief_rows=8, caption=caption)


def left_alone(result: PlanResult[Any]) -> Notes:
    items = dict.fromkeys(f"{each.workload}: {each.reason}" for each in result.left_alone)
    return Notes("Left alone, and not counted", list(items), "warning", 6)


def _new_targets(advice: Sequence[Recommendation]) -> dict[str, str]:
    targets = {}
    for each in advice:
        shares = {"CPU": each.cpu_target_utilisation, "memory": each.memory_target_utilisation}
        if stated := [f"{name} {share:.0%}" for name, share in shares.items() if share]:
            targets[each.workload] = f" (scale at {', '.join(stated)})"
    return targets


def _change(old: float | None, new: float, text: Callable[[float], str]) -> Cell:
    if old is None or old == new:
        return Cell(text(new), new)
    return Cell(f"{text(old)} -> {text(new)}", new - old, "warning" if new > old else "plain")


def recommendations(result: PlanResult[Any]) -> Table:
    columns = [
        Column("Workload"),
        Column("Container"),
        Column("CPU now", True, "current_cpu_request_cores"),
        Column("CPU request", True, "cpu_request_cores"),
        Column("CPU limit", True, "cpu_limit_cores"),
        Column("Memory now", True, "current_memory_request_bytes"),
        Column("Memory request", True, "memory_request_bytes"),
        Column("Memory limit", True, "memory_limit_bytes"),
        Column("Memory risk", True, "memory_overrun_risk"),
        Column("Reason"),
    ]
    rows: list[list[Cell | str]] = [
        [
            each.workload,
            each.container,
            cores(each.current_cpu_request_cores),
            exact_cores(each.cpu_request_cores),
            exact_cores(each.cpu_limit_cores),
            memory(each.current_memory_request_bytes),
            exact_memory(each.memory_request_bytes),
            exact_memory(each.memory_limit_bytes),
            share(each.memory_overrun_risk, 0),
            each.reason,
        ]
        for each in result.recommendations
    ]
    return Table("Every container", columns, rows, detail=True)


def gallery(result: PlanResult[Any]) -> Gallery:
    rank = {each.workload: position for position, each in enumerate(result.changes)}
    ranked = sorted(result.recommendations, key=lambda each: rank.get(each.workload, len(rank)))
    items = [
        (label(each), _tracks(each, usage))
        for each in ranked
        if (usage := result.daily_usage.get((each.workload, each.container)))
    ]
    return Gallery("Usage against the old and new request", items, "Each day's peak and mean.")


def _tracks(advice: Recommendation, usage: DailyUsage) -> list[Track]:
    cpu = Daily(usage.cpu_peak_cores, usage.cpu_mean_cores)
    in_bytes = Daily(usage.memory_peak_bytes, usage.memory_mean_bytes)
    return usage_tracks(advice, cpu, in_bytes, ("old", "new"))


def findings(result: PlanResult[Any]) -> Table:
    columns = [Column("Level"), Column("Workload"), Column("Finding"), Column("Fix", detail=True)]
    columns += [Column("Rule", detail=True), Column("Where", detail=True)]
    rows: list[list[Cell | str]] = [
        [
            severity(each.severity),
            each.workload or "",
            each.message,
            each.fix,
            each.rule,
            each.file if each.line is None else f"{each.file}:{each.line}",
        ]
        for each in result.findings
    ]
    caption = "These are about today's settings. tonnage audit shows each with its fix."
    return Table("Findings", columns, rows, brief_rows=4, caption=caption)
