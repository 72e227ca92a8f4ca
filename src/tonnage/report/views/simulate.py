"""The view of `tonnage simulate`."""

from collections.abc import Sequence

from tonnage.model.units import DAY_SECONDS
from tonnage.model.wording import counted
from tonnage.report import formatting
from tonnage.report.formatting import seconds_text
from tonnage.report.layout import Block, Chart, Figure, Notes, Report, Trace, left_out
from tonnage.report.views import simulate_tables as tables
from tonnage.report.views.simulate_cell import cell_report
from tonnage.report.views.simulate_tables import Labelled
from tonnage.simulation.results import SimulatedRun, SimulateResult, Times

_ORACLE_MARK = "*"


def simulate_report(result: SimulateResult) -> Report:
    runs = list(zip(_labels(result.runs), result.runs, strict=True))
    if result.runs[0].cell:
        return cell_report(result, [label for label, _ in runs], _warnings(result, runs))
    blocks: list[Block] = [
        tables.sizing_table(result.sizing, generated=result.replications is not None),
        tables.times_table(runs, result.replications),
        tables.load_table(runs, result.resource),
        tables.erlang_table(runs),
        *_charts(result, [label for label, _ in runs]),
        *tables.group_tables(runs),
        tables.losers_table(runs),
        Notes("Notes", [*_warnings(result, runs), *result.notes]),
        left_out(result.skipped),
    ]
    return Report(
        title="tonnage simulate",
        headline=_headline(result, runs),
        blocks=blocks,
        csv=tables.csv_table(result.runs),
        figures=[_figure(label, run) for label, run in runs[:5]],
    )


def _labels(runs: Sequence[SimulatedRun]) -> list[str]:
    """Each run by what sets it apart from the others."""
    policies, layouts = {run.policy for run in runs}, {run.layout for run in runs}
    one_order = len({run.order for run in runs}) == 1
    splits_only = "partitions" not in layouts

    def label(run: SimulatedRun) -> str:
        parts = [] if one_order and len(runs) > 1 else [run.order]
        if len(policies) > 1:
            parts.append(run.policy)
        if len(layouts) > 1:
            parts.append(counted(run.nodes, "server") if splits_only else run.layout)
        return (", ".join(parts) or run.order) + _ORACLE_MARK * run.uses_true_durations

    return [label(run) for run in runs]


def _headline(result: SimulateResult, runs: Sequence[Labelled]) -> str:
    if result.sizing:
        answers = [
            f"{counted(each.nodes, 'node') if each.nodes else 'never met'} under {label}"
            for each, (label, _) in zip(result.sizing, runs, strict=True)
        ]
        return f"For {result.sizing[0].target}: {'; '.join(answers)}."
    sentences = []
    if unstable := [(label, run) for label, run in runs if run.unstable]:
        load = unstable[0][1].offered_load
        which = "" if len(unstable) == len(runs) else f" under {', '.join(n for n, _ in unstable)}"
        why = f", with work arriving at {load:.0%} of capacity" if load else ""
        sentences.append(f"Unstable{which}: the queue keeps growing{why}.")
    steady = [
        (label, run.wait_seconds, run.total_seconds)
        for label, run in runs
        if run.wait_seconds and run.total_seconds and not run.unstable
    ]
    if steady:
        label, wait, total = steady[0]
        sentences.append(f"With {label}, jobs {_outcome(wait, total)}.")
    if len(steady) > 1:
        label, wait, total = min(steady[1:], key=lambda each: each[1].mean)
        sentences.append(f"With {label}, they {_outcome(wait, total)}.")
    if never := max(run.never_started for _, run in runs):
        sentences.append(f"{counted(never, 'job')} can never start.")
    return " ".join(sentences)


def _outcome(wait: Times, total: Times) -> str:
    return (
        f"wait {seconds_text(wait.mean)} on average (p99 {seconds_text(wait.p99)}) "
        f"and finish in {seconds_text(total.mean)}"
    )


def _warnings(result: SimulateResult, runs: Sequence[Labelled]) -> list[str]:
    warnings = []
    if any(run.uses_true_durations for _, run in runs):
        warnings.append(f"{_ORACLE_MARK} uses true durations, which no real scheduler knows")
    if any(run.unstable for _, run in runs):
        warnings.append(
            "an unstable queue has no typical wait: add nodes, or --jobs if it is only filling"
            if result.replications
            else "an unstable run's figures hold for this log only: a longer one would wait longer"
        )
    return warnings


def _figure(label: str, run: SimulatedRun) -> Figure:
    if run.unstable or run.wait_seconds is None:
        return Figure(f"Mean wait, {label}", "unstable", tone="bad")
    used = formatting.share(run.utilisation).text
    note = f"p99 {seconds_text(run.wait_seconds.p99)}, utilisation {used}"
    return Figure(f"Mean wait, {label}", seconds_text(run.wait_seconds.mean), note)


def _charts(result: SimulateResult, labels: Sequence[str]) -> list[Chart]:
    caption = "The first replication." if result.replications else ""
    waits, queues, usage = [], [], []
    longest = max(max(curves.times_seconds, default=0) for curves in result.curves)
    unit, unit_seconds = ("Days", DAY_SECONDS) if longest > 4 * DAY_SECONDS else ("Hours", 3600)
    for label, run, curves in zip(labels, result.runs, result.curves, strict=True):
        points = zip(curves.wait_seconds, curves.wait_shares, strict=True)
        waiting = [(seconds / 60, share) for seconds, share in points if seconds > 0]
        if waiting and run.wait_seconds:
            waits.append(Trace(label, [x for x, _ in waiting], [y for _, y in waiting]))
        times = [seconds / unit_seconds for seconds in curves.times_seconds]
        queues.append(Trace(label, times, curves.queue_length))
        usage.append(Trace(label, times, curves.utilisation))
    since = f"{unit} since the first job"
    charts = [
        Chart(
            "Distribution of waits",
            "line",
            waits,
            "Wait (minutes)",
            "Jobs that wait longer",
            x_log=True,
            y_log=True,
            y_is_share=True,
            caption=caption,
        ),
        Chart("Queue length", "step", queues, since, "Jobs waiting", caption=caption),
        Chart(
            "Utilisation", "step", usage, since, result.resource, y_is_share=True, caption=caption
        ),
    ]
    return [chart for chart in charts if any(trace.x for trace in chart.traces)]
