"""What to change in the workloads."""

from collections.abc import Callable, Sequence
from typing import Any

from tonnage.model.recommendation import Recommendation
from tonnage.planning.result import DailyUsage, PlanResult
from tonnage.report.formatting import bytes_text, cores, cores_text, memory, number, severity, share
from tonnage.report.layout import (
    Card,
    Cell,
    Column,
    Gallery,
    Notes,
    Table,
    grouped,
    numeric_columns,
    workload_cell,
)
from tonnage.report.views.plan.costs import by_month
from tonnage.report.views.recommendations import (
    Daily,
    exact_cores,
    exact_memory,
    usage_card,
)


def largest(result: PlanResult[Any]) -> Table:
    on_fargate = {each.workload for each in result.fargate}
    pod, node, _ = result.nouns
    titles = f"{pod.title()}s", f"CPU a {pod}", f"Memory a {pod}", "Frees a month"
    columns = [Column("Workload"), *numeric_columns(*titles)]
    targets = _new_targets(result.recommendations)
    rows: list[list[Cell | str]] = [
        [
            Cell(each.workload + targets.get(each.workload, ""), workload=each.workload),
            number(each.pods),
            _change(each.old_cpu_cores, each.new_cpu_cores, cores_text),
            _change(each.old_memory_bytes, each.new_memory_bytes, bytes_text),
            by_month(each.hourly_value if result.before else None),
        ]
        for each in result.changes
        if each.workload not in on_fargate
    ]
    caption = f"What is freed is valued at unit prices for the {pod}s shown, "
    caption += f"and is saved only once {node}s go."
    title = "The changes that matter most"
    return Table(title, columns, rows, 6, caption, title_for_one="What changes")


def left_alone(result: PlanResult[Any]) -> Notes:
    items = grouped((each.workload, each.reason) for each in result.left_alone)
    items.sort(key=lambda each: -len(each.workloads))
    return Notes("Left alone, and not counted", items, "warning", 3)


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
    return Cell(f"{text(old)} → {text(new)}", new - old, "warning" if new > old else "plain")


def recommendations(result: PlanResult[Any]) -> Table:
    columns = [
        Column("Workload"),
        Column("Container"),
        Column("CPU today", True, "current_cpu_request_cores"),
        Column("CPU request", True, "cpu_request_cores"),
        Column("CPU limit", True, "cpu_limit_cores"),
        Column("Memory today", True, "current_memory_request_bytes"),
        Column("Memory request", True, "memory_request_bytes"),
        Column("Memory limit", True, "memory_limit_bytes"),
        Column("Chance over it", True, "memory_overrun_risk"),
        Column("Why", key="reason"),
    ]
    rows: list[list[Cell | str]] = [
        [
            workload_cell(each.workload),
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
    return Table("Every container", columns, rows, shown="page", title_for_one="Its containers")


def gallery(result: PlanResult[Any]) -> Gallery:
    rank = {each.workload: position for position, each in enumerate(result.changes)}
    ranked = sorted(result.recommendations, key=lambda each: rank.get(each.workload, len(rank)))
    items = [
        _card(each, usage)
        for each in ranked
        if (usage := result.daily_usage.get((each.workload, each.container)))
    ]
    return Gallery("Usage against requests and limits", items, "Each bar is a day, oldest first.")


def _card(advice: Recommendation, usage: DailyUsage) -> Card:
    cpu = Daily(usage.cpu_peak_cores, usage.cpu_mean_cores)
    in_bytes = Daily(usage.memory_peak_bytes, usage.memory_mean_bytes)
    return usage_card(advice, cpu, in_bytes)


def findings(result: PlanResult[Any]) -> Table:
    columns = [Column("Level"), Column("Workload"), Column("Problem"), Column("Fix", detail=True)]
    columns += [Column("Rule", detail=True), Column("Where", detail=True)]
    rows: list[list[Cell | str]] = [
        [
            severity(each.severity),
            workload_cell(each.workload) if each.workload else "",
            each.message,
            each.fix,
            each.rule,
            each.file if each.line is None else f"{each.file}:{each.line}",
        ]
        for each in result.findings
    ]
    caption = "tonnage audit shows each with its fix."
    return Table("Problems in today's settings", columns, rows, 4, caption, shown="verbose")
