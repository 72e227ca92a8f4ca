"""The report of `recommend`."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

import numpy as np

from tonnage.model.nouns import KUBERNETES_NOUNS
from tonnage.model.recommendation import Recommendation
from tonnage.model.resources import GIB
from tonnage.model.wording import counted, some
from tonnage.patch.result import Patches
from tonnage.report import formatting
from tonnage.report.layout import (
    About,
    Block,
    Cell,
    Column,
    Figure,
    Gallery,
    Notes,
    Paragraph,
    Report,
    Table,
    grouped,
    in_tab,
    left_out,
    numeric_columns,
    workload_cell,
)
from tonnage.report.views.patches import next_commands, patch_blocks
from tonnage.report.views.recommendations import (
    Daily,
    address_notes,
    exact_cores,
    exact_memory,
    label,
    usage_card,
    warning_notes,
)
from tonnage.report.views.teams import namespace_teams
from tonnage.rightsize.autoscaling import ReplicaAdvice
from tonnage.rightsize.gpus import GpuAdvice
from tonnage.rightsize.history import ResourceHistory
from tonnage.rightsize.result import RecommendResult

_BRIEF_ROWS = 30
_TABS = _REQUESTS, _PATCHES, _USAGE = "Requests", "What to do", "Usage"
#: For ordering changes by size: about what a core costs in memory.
_BYTES_PER_CORE = 8 * GIB

_COLUMNS = [
    Column("Workload"),
    Column("Container"),
    Column("CPU today", numeric=True, key="current_cpu_request_cores"),
    Column("New CPU", numeric=True, key="cpu_request_cores"),
    Column("Time over", numeric=True, key="cpu_overrun_risk"),
    Column("CPU limit", numeric=True, key="cpu_limit_cores", detail=True),
    Column("Memory today", numeric=True, key="current_memory_request_bytes"),
    Column("New memory", numeric=True, key="memory_request_bytes"),
    Column("Chance over", numeric=True, key="memory_overrun_risk"),
    Column("New limit", numeric=True, key="memory_limit_bytes"),
    Column("OOM kill", numeric=True, key="memory_kill_risk"),
    Column("CPU target", numeric=True, key="cpu_target_utilisation", detail=True),
    Column("Memory target", numeric=True, key="memory_target_utilisation", detail=True),
    Column("Pod CPU", numeric=True, key="pod_cpu_cores", detail=True),
    Column("Pod memory", numeric=True, key="pod_memory_bytes", detail=True),
    Column("Reason", detail=True),
    Column("Warnings", detail=True),
]


def view(result: RecommendResult[Patches], with_charts: bool = True) -> Report:
    advice = sorted(result.recommendations, key=_change, reverse=True)
    pod, node, _ = result.nouns
    until = datetime.fromtimestamp(result.usage_until_ms // 1000, UTC)
    caption = (
        f"Strategy {result.strategy}: {result.rule}, from usage up to {until:%Y-%m-%d %H:%M} UTC. "
        "The shares are of time with CPU above the request, and the chances within "
        f"{result.horizon_days:g}d that memory exceeds the request, which may get the {pod} "
        f"evicted from a full {node}, or reaches the limit. tonnage backtest checks these."
    )
    table = Table("Requests", _COLUMNS, [_row(each) for each in advice], _BRIEF_ROWS, caption)
    blocks: list[Block] = [
        table,
        *_burstable_saving(result),
        _pod_table(advice, pod),
        _replica_table(result.replicas, pod),
        _gpu_table(result.gpus),
        warning_notes(advice),
        Notes("Not sized by the usual rule", _exceptions(advice, result.rule), "plain", 12),
        address_notes(advice),
        *in_tab(_PATCHES, *patch_blocks(result.patches, "verbose")),
        *in_tab(_USAGE, *([_gallery(result)] if with_charts else [])),
        left_out(result.skipped),
    ]
    return Report(
        "tonnage recommend",
        _headline(result),
        blocks,
        table,
        _figures(result),
        tabs=_TABS,
        teams=namespace_teams(each.workload for each in advice),
        next_commands=next_commands(result.patches) if any(map(_change, advice)) else (),
    )


def _headline(result: RecommendResult[Patches]) -> str:
    count = len(result.recommendations)
    advised = sum(
        each.cpu_request_cores is not None or each.memory_request_bytes is not None
        for each in result.recommendations
    )
    if not advised:
        return f"No recommendation for {counted(count, 'container')}."
    totals = result.totals
    cpu = _movement(totals.current_cpu_cores, totals.cpu_cores, formatting.cores_text)
    memory = _movement(totals.current_memory_bytes, totals.memory_bytes, formatting.bytes_text)
    both = {f"CPU {cpu}": totals.cpu_cores, f"memory {memory}": totals.memory_bytes}
    amounts = [text for text, total in both.items() if total] or list(both)
    part = "" if advised == count else f"{advised:,} of "
    return f"For {part}{counted(count, 'container')}, request {' and '.join(amounts)}."


def _movement(current: float, advised: float, text: Callable[[float], str]) -> str:
    if not current:
        return text(advised)
    return f"{text(advised)} (now {text(current)}, {advised / current - 1:+.0%})"


def _figures(result: RecommendResult[Patches]) -> list[Figure]:
    totals = result.totals
    now_cpu, now_memory = totals.current_cpu_cores, totals.current_memory_bytes
    risks = [each.memory_kill_risk or 0 for each in result.recommendations]
    return [
        Figure(
            "CPU", formatting.cores_text(totals.cpu_cores), f"now {formatting.cores_text(now_cpu)}"
        ),
        Figure(
            "Memory",
            formatting.bytes_text(totals.memory_bytes),
            f"now {formatting.bytes_text(now_memory)}",
        ),
        Figure("OOM kills", f"{sum(risks):.1f}", f"expected in {result.horizon_days:g}d"),
    ]


def _change(each: Recommendation) -> float:
    cores = _distance(each.current_cpu_request_cores, each.cpu_request_cores)
    memory_bytes = _distance(each.current_memory_request_bytes, each.memory_request_bytes)
    return cores + memory_bytes / _BYTES_PER_CORE


def _distance(current: float | None, advised: float | None) -> float:
    return 0 if advised is None else abs(advised - (current or 0))


def _row(each: Recommendation) -> list[Cell | str]:
    return [
        workload_cell(each.workload),
        each.container,
        formatting.cores(each.current_cpu_request_cores, "muted"),
        exact_cores(each.cpu_request_cores),
        formatting.share(each.cpu_overrun_risk),
        exact_cores(each.cpu_limit_cores),
        formatting.memory(each.current_memory_request_bytes, "muted"),
        exact_memory(each.memory_request_bytes),
        formatting.share(each.memory_overrun_risk),
        exact_memory(each.memory_limit_bytes),
        formatting.share(each.memory_kill_risk),
        formatting.share(each.cpu_target_utilisation, 0),
        formatting.share(each.memory_target_utilisation, 0),
        exact_cores(each.pod_cpu_cores),
        exact_memory(each.pod_memory_bytes),
        each.reason,
        "; ".join(each.warnings),
    ]


def _burstable_saving(result: RecommendResult[Patches]) -> list[Block]:
    tied = [
        label(each)
        for each in result.recommendations
        if each.burstable_cpu_request_cores or each.burstable_memory_request_bytes
    ]
    cores, memory_bytes = result.totals.burstable_saving_cores, result.totals.burstable_saving_bytes
    amounts = [f"{formatting.cores_text(cores)} of CPU"] * bool(cores)
    amounts += [f"{formatting.bytes_text(memory_bytes)} of memory"] * bool(memory_bytes)
    if not amounts:
        return []
    ties = "the Guaranteed class, a LimitRange or " if result.nouns is KUBERNETES_NOUNS else ""
    text = (
        f"Requests are tied to limits in {some(tied)}, by {ties}a hard limit."
        f" Setting them apart would free {' and '.join(amounts)} more."
    )
    return [Paragraph(text, "muted")]


def _pod_table(advice: Sequence[Recommendation], pod: str) -> Table:
    sizes = {e.workload: e for e in advice if e.pod_cpu_cores or e.pod_memory_bytes}
    rows: list[list[Cell | str]] = [
        [workload_cell(name), exact_cores(each.pod_cpu_cores), exact_memory(each.pod_memory_bytes)]
        for name, each in sizes.items()
    ]
    columns = [Column("Workload"), Column("CPU", numeric=True), Column("Memory", numeric=True)]
    caption = (
        "These are hard caps: CPU is sized from peaks, with room to start. Fargate tasks get a "
        "valid size."
    )
    return Table(f"Whole {pod}s", columns, rows, 15, caption)


def _replica_table(replicas: Sequence[ReplicaAdvice], pod: str) -> Table:
    titles = "Mean now", "Peak now", "Mean", "Peak"
    columns = [Column("Workload"), *numeric_columns(*titles), Column("How")]
    rows: list[list[Cell | str]] = [
        [
            workload_cell(each.workload),
            formatting.number(each.current_mean_replicas, 1, "muted"),
            formatting.number(each.current_peak_replicas, 0, "muted"),
            formatting.number(each.mean_replicas, 1),
            formatting.number(each.peak_replicas),
            each.reason,
        ]
        for each in sorted(replicas, key=lambda each: each.autoscaler is None)
    ]
    caption = (
        "Autoscalers are replayed over the history. Other workloads get the count at which their "
        f"72-hour peak takes 70% of the CPU that a {pod} can use."
    )
    return Table("Replicas", columns, rows, 10, caption, shown="verbose")


def _gpu_table(gpus: Sequence[GpuAdvice]) -> Table:
    titles = "GPUs", "Busiest day", "Memory"
    columns = [
        Column("Workload"),
        *numeric_columns(*titles),
        Column("Recommendation"),
    ]
    rows: list[list[Cell | str]] = [
        [
            workload_cell(each.workload),
            formatting.number(each.gpus),
            formatting.share(each.busiest_day_utilisation, 0),
            formatting.memory(each.peak_memory_bytes),
            each.reason,
        ]
        for each in sorted(gpus, key=lambda each: each.busiest_day_utilisation)
    ]
    return Table("GPUs", columns, rows, 10)


def _exceptions(advice: Sequence[Recommendation], rule: str) -> list[About]:
    """The rarest come first."""

    def texts(reason: str) -> list[str]:
        return reason.removeprefix(rule).split("; ")[1:] if reason.startswith(rule) else [reason]

    notes = grouped((each.workload, text) for each in advice for text in texts(each.reason))
    return sorted(notes, key=lambda note: len(note.workloads))


def _gallery(result: RecommendResult[Patches]) -> Gallery:
    usages = _daily(result.history.cpu), _daily(result.history.memory)
    items = [
        usage_card(each, cpu, memory)
        for each, cpu, memory in zip(result.recommendations, *usages, strict=True)
    ]
    return Gallery("Usage by day", items)


def _daily(usage: ResourceHistory) -> list[Daily]:
    """One for each container."""
    peaks, means = (
        np.where(usage.seen, each.round(3), np.array(None))[:, ::-1].tolist()
        for each in (usage.daily_peak, usage.total / np.maximum(usage.samples, 1))
    )
    return list(map(Daily, peaks, means))
