"""The report of `probe`."""

import math
from collections.abc import Sequence
from statistics import fmean

from tonnage.model.probe import CgroupReport, Moment, ProbeResult
from tonnage.model.wording import counted
from tonnage.report.formatting import cores_text, number, seconds_text
from tonnage.report.layout import (
    Block,
    Cell,
    Chart,
    Column,
    Notes,
    Report,
    Table,
    Trace,
    left_out,
    numeric_columns,
)

_BRIEF_STEPS = 8
#: How each verdict opens, and what to do next.
_NO_CEILING = {
    "uses-all-cpus": ("No ceiling reached", "Probe it again where it has more."),
    "not-enough-load": ("Not enough load to tell", "Probe it again under full load."),
    "contended": ("Cannot tell", "Probe it again where it has CPU to spare."),
    "too-short": ("Too short to tell", "Watch it for longer."),
}


def view(result: ProbeResult) -> Report:
    timeline = result.timeline
    blocks: list[Block] = [
        Notes("Bear in mind", result.caveats, "warning"),
        Notes("Measured", _facts(result)),
        _processes(result),
        _timeline(_coarse(timeline)),
    ]
    charts = [_chart(timeline)] if timeline else []
    return Report(
        f"tonnage probe: {result.target}",
        _headline(result),
        [*blocks, *charts, left_out(result.skipped)],
        csv=_timeline(timeline),
    )


def _headline(result: ProbeResult) -> str:
    if result.ceiling_cpus is None or result.cpu_request_cores is None:
        opening, advice = _NO_CEILING[result.verdict]
        return f"{opening}: {result.reason}. {advice}"
    return (
        f"It can use {counted(result.ceiling_cpus, 'CPU')}: {result.reason}. "
        f"That supports a request of up to {cores_text(result.cpu_request_cores)}."
    )


def _facts(result: ProbeResult) -> list[str]:
    facts = []
    if result.timeline:
        facts.append(
            f"Cores used: {result.mean_used_cores:.2f} on average and {result.peak_used_cores:.2f} "
            f"at most, over {seconds_text(result.seconds)}"
        )
    if result.busy_threads is not None and result.busy_processes is not None:
        processes = counted(result.busy_processes, "process", "processes")
        facts.append(f"Busy at its peak: {counted(result.busy_threads, 'thread')} in {processes}")
    facts.append(f"CPUs that it may run on: {result.visible_cpus}")
    if result.cgroup:
        facts.append(f"CPU limit (cgroup v{result.cgroup.version}): {_limit(result.cgroup)}")
    return facts


def _limit(cgroup: CgroupReport) -> str:
    if cgroup.limit_cores is None:
        return "none"
    limit = cores_text(cgroup.limit_cores)
    if cgroup.throttled_share is None:
        return limit
    return f"{limit}, throttled in {cgroup.throttled_share:.0%} of periods"


def _processes(result: ProbeResult) -> Table:
    titles = ("PID", "Cores used", "Cores wanted", "Threads", "Busy threads")
    rows: list[list[Cell | str]] = [
        [
            each.name + (" (GIL-bound)" if each.gil_bound else ""),
            str(each.pid),
            number(each.used_cores, 2),
            number(each.wanted_cores, 2),
            number(each.threads),
            number(each.busy_threads),
        ]
        for each in result.processes
    ]
    columns = [Column("Process"), *numeric_columns(*titles)]
    return Table("At its peak", columns, rows, brief_rows=8)


def _coarse(timeline: Sequence[Moment]) -> list[Moment]:
    size = max(1, math.ceil(len(timeline) / _BRIEF_STEPS))
    steps = [timeline[start : start + size] for start in range(0, len(timeline), size)]
    return [
        Moment(
            step[-1].seconds,
            fmean(each.used_cores for each in step),
            fmean(each.wanted_cores_low for each in step),
            fmean(each.wanted_cores_high for each in step),
        )
        for step in steps
    ]


def _timeline(timeline: Sequence[Moment]) -> Table:
    columns = [
        Column("Up to second", numeric=True, key="seconds"),
        Column("Cores used", numeric=True, key="used_cores"),
        Column("Wanted, low", numeric=True, key="wanted_cores_low"),
        Column("Wanted, high", numeric=True, key="wanted_cores_high"),
    ]
    rows = [
        [
            number(each.seconds, 1),
            number(each.used_cores, 2),
            number(each.wanted_cores_low, 2),
            number(each.wanted_cores_high, 2),
        ]
        for each in timeline
    ]
    caption = "Wanted is an estimate of what it would use with CPUs to spare."
    return Table("Over time", columns, rows, caption=caption)


def _chart(timeline: Sequence[Moment]) -> Chart:
    seconds = [each.seconds for each in timeline]
    traces = [
        Trace("Used", seconds, [each.used_cores for each in timeline]),
        Trace("Wanted, low", seconds, [each.wanted_cores_low for each in timeline], dashed=True),
        Trace("Wanted, high", seconds, [each.wanted_cores_high for each in timeline], dashed=True),
    ]
    return Chart("Cores over time", "line", traces, x_title="Seconds", y_title="Cores")
