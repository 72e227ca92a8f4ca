"""The report of `simulate`: how long jobs wait, and how loaded the nodes are."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePath

from tonnage.model.units import DAY_SECONDS
from tonnage.model.wording import counted
from tonnage.report import formatting
from tonnage.report.formatting import NO_VALUE, seconds_text
from tonnage.report.layout import (
    Block,
    Cell,
    Chart,
    Column,
    Figure,
    Notes,
    Report,
    Row,
    Table,
    Trace,
    left_out,
    see_the_page,
    shown_in,
)
from tonnage.report.views.simulate_queues import has_queue_table, queue_table
from tonnage.report.views.simulate_usage import usage_view
from tonnage.simulation.results import (
    Group,
    Interval,
    Recorded,
    SimulatedRun,
    SimulateResult,
    Sizing,
    Times,
)
from tonnage.simulation.schedulers import TODAY

_ORACLE_MARK = "*"
Labelled = tuple[str, SimulatedRun]

_STATISTICS = {"mean": "Mean", "p50": "Median", "p95": "p95", "p99": "p99", "max": "Worst"}
_TIME_COLUMNS = [Column(title, numeric=True) for title in _STATISTICS.values()]
#: Each field of a run, and what one of its groups is called.
_GROUPINGS = {"classes": "Class", "tiers": "Tier", "sizes": "Size", "teams": "Team"}
_GROUPINGS |= {"users": "User", "durations": "Duration", "queues": "Queue"}
_MOST_GROUPS = 200
_LOSERS_PER_RUN = 5
_MOST_BRIEF_ROWS = 24


def view(result: SimulateResult) -> Report:
    runs = list(zip(_labels(result.runs), result.runs, strict=True))
    if result.runs[0].cell:
        return usage_view(result, [label for label, _ in runs], _warnings(result, runs))
    blocks: list[Block] = [
        _sizing_table(result.sizing, runs, generated=result.replications is not None),
        _times_table(runs, result.replications, result.recorded),
        _load_table(runs, result.resource),
        _erlang_table(runs),
        *_charts(result, [label for label, _ in runs]),
        queue_table(runs, result.recorded),
        *_group_tables(runs),
        _losers_table(runs),
        Notes("Notes", [*_warnings(result, runs), *result.notes]),
        left_out(result.skipped),
    ]
    return Report(
        title="tonnage simulate",
        headline=" ".join([*_doubts(result), _headline(result, runs)]),
        blocks=blocks,
        csv=_csv_table(result.runs),
        next_commands=[see_the_page("the waits and the queue over time")],
        figures=[_figure(label, run) for label, run in runs[:5]],
    )


def _labels(runs: Sequence[SimulatedRun]) -> list[str]:
    """Each run by what sets it apart from the others."""
    policies, layouts = {run.policy for run in runs}, {run.layout for run in runs}
    one_order = len({run.order for run in runs}) == 1
    splits_only, queue_sets = "partitions" not in layouts, {run.kueue for run in runs}

    def label(run: SimulatedRun) -> str:
        parts = [] if one_order and (len(runs) > 1 or run.kueue) else [run.order]
        if len(queue_sets) > 1 or (run.kueue and not parts and len(runs) == 1):
            parts.append(_queues_label(run.kueue, queue_sets))
        if len(policies) > 1:
            parts.append(run.policy)
        if len(layouts) > 1:
            parts.append(counted(run.nodes, "server") if splits_only else run.layout)
        return (", ".join(parts) or run.order) + _ORACLE_MARK * run.uses_true_durations

    return [label(run) for run in runs]


def _queues_label(name: str | None, names: Collection[str | None]) -> str:
    """A file by its base name, unless two have the same."""
    if name is None or name == TODAY:
        return "no Kueue" if name is None else "today's queues"
    alike = sum(PurePath(each or "").name == PurePath(name).name for each in names)
    return name if alike > 1 else PurePath(name).name


def _doubts(result: SimulateResult) -> Iterator[str]:
    """What could make the rest of the headline false."""
    if (recorded := result.recorded) and not recorded.agrees:
        simulated = recorded.simulated_mean_wait_seconds
        nodes = f" on {counted(recorded.nodes, 'node')}" * bool(recorded.nodes)
        gives = (
            "starts none of those jobs" if simulated is None else f"gives {seconds_text(simulated)}"
        )
        yield (
            "The simulation disagrees with the log, which records a mean wait of "
            f"{seconds_text(recorded.wait_seconds.mean)}: a replay{nodes} {gives}."
        )
    if loops := max(run.preemption_loops for run in result.runs):
        yield f"Kueue's preemption goes round in a loop {counted(loops, 'time')}."


def _headline(result: SimulateResult, runs: Sequence[Labelled]) -> str:
    if result.sizing and not result.sizing[0].trials:
        return "No node count is advised."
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
    label, worst = max(runs, key=lambda each: each[1].never_started)
    if never := worst.never_started:
        differs = worst.kueue and any(run.never_started != never for _, run in runs)
        sentences.append(
            f"{counted(never, 'job')} can never start{f' with {label}' * bool(differs)}."
        )
    return " ".join(sentences)


def _outcome(wait: Times, total: Times) -> str:
    return (
        f"wait {seconds_text(wait.mean)} on average (p99 {seconds_text(wait.p99)}) "
        f"and finish in {seconds_text(total.mean)}"
    )


def _warnings(result: SimulateResult, runs: Sequence[Labelled]) -> list[str]:
    warnings = []
    if result.recorded and not result.recorded.agrees:
        warnings.append(
            "recorded and simulated waits disagree: check the nodes, and look for quotas, limits "
            "per user, dependencies or other work that the input lacks"
        )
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


def _times_table(
    runs: Sequence[Labelled], replications: int | None, recorded: Recorded | None
) -> Table:
    rows: list[Row] = []
    if recorded:
        name = Cell("recorded", tone="plain" if recorded.agrees else "warning")
        rows.append([name, "wait", *_cells(recorded.wait_seconds)])
    for label, run in runs:
        name = Cell(f"{label} (unstable)", tone="bad") if run.unstable else Cell(label)
        if run.wait_seconds and run.total_seconds:
            rows += _time_rows(
                [name], run, run.wait_seconds, run.total_seconds, _has_intervals(runs)
            )
    caption = ""
    if recorded and recorded.same_start_share is not None:
        caption = (
            f"Replayed as they ran, {recorded.same_start_share:.0%} of the jobs start as recorded."
        )
    if replications:
        caption = f"Over {counted(replications, 'replication')} on the same random numbers."
    return Table(
        "Wait, and total time",
        [Column("Run"), *_time_columns(runs)],
        rows,
        caption=caption,
    )


def _load_table(runs: Sequence[Labelled], resource: str) -> Table:
    titles = ["Nodes", "Jobs", "Offered", "Utilisation", "Evictions", "Class gap"]
    rows: list[Row] = [
        [
            label,
            run.queue,
            formatting.number(run.nodes or None),
            formatting.number(run.jobs),
            formatting.share(run.offered_load, tone="bad" if run.unstable else "plain"),
            formatting.share(run.utilisation),
            formatting.number(run.preemptions),
            formatting.seconds(run.class_gap_seconds),
        ]
        for label, run in runs
    ]
    columns = [
        Column("Run"),
        Column("Queue"),
        *(Column(each, numeric=True) for each in titles),
    ]
    return Table(f"Load ({resource})", columns, rows)


def _erlang_table(runs: Sequence[Labelled]) -> Table:
    titles = ["Jobs that wait", "Mean wait", "p95 wait", "Mean total"]
    rows: list[Row] = [
        [
            label,
            formatting.share(exact.wait_probability),
            formatting.seconds(exact.mean_wait_seconds),
            formatting.seconds(exact.p95_wait_seconds),
            formatting.seconds(exact.mean_total_seconds),
        ]
        for label, run in runs
        if (exact := run.erlang_c)
    ]
    columns = [Column("Run"), *(Column(title, numeric=True) for title in titles)]
    return Table("Exact values (Erlang C)", columns, rows)


def _sizing_table(sizing: Sequence[Sizing], runs: Sequence[Labelled], generated: bool) -> Table:
    rows: list[Row] = []
    for each, (label, _) in zip(sizing, runs, strict=False):
        if not each.trials:
            continue
        seconds = {trial.nodes: trial.seconds for trial in each.trials}
        nodes = each.nodes or each.trials[-1].nodes
        fewer = seconds.get(nodes - 1) if each.nodes else None
        rows.append(
            [
                label,
                formatting.number(each.nodes),
                formatting.seconds(seconds[nodes]),
                formatting.seconds(fewer),
                formatting.money(each.hourly_cost),
            ]
        )
    titles = ["Nodes", "Reached", "With one fewer", "Per hour"]
    columns = [Column("Run"), *(Column(title, numeric=True) for title in titles)]
    caption = "The upper end of the 95% interval has to meet the target." if generated else ""
    return Table("Fewest nodes", columns, rows, caption=caption)


def _group_tables(runs: Sequence[Labelled]) -> Iterator[Table]:
    """The terminal has room for one: tiers if jobs are evicted, and otherwise the first."""
    groupings = {field: _ranked_groups(runs, field) for field in _GROUPINGS}
    divided = [field for field, ranked in groupings.items() if len(ranked) > 1]
    evicts = any(run.preemptions for _, run in runs)
    leading = ["tiers"] if evicts and "tiers" in divided else divided[:1]
    if has_queue_table(runs):
        leading = []
    for field in divided:
        rows: list[Row] = []
        for label, group in (pair for pairs in groupings[field][:_MOST_GROUPS] for pair in pairs):
            lead: Row = [
                group.name,
                label,
                *map(formatting.number, (group.jobs, group.preemptions)),
            ]
            times = group.wait_seconds, group.total_seconds
            rows += _time_rows(lead, group, *times, _has_intervals(runs))
        columns = [Column(_GROUPINGS[field]), Column("Run")]
        columns.append(Column("Jobs", numeric=True, detail=evicts))
        columns.append(Column("Evicted", numeric=True, detail=not evicts))
        yield Table(
            f"By {_GROUPINGS[field].lower()}",
            [*columns, *_time_columns(runs, interval_is_detail=True)],
            rows,
            _MOST_BRIEF_ROWS,
            f"The {_MOST_GROUPS} that wait longest." * (len(groupings[field]) > _MOST_GROUPS),
            shown="verbose" if field not in leading or field == "durations" else "always",
        )


def _ranked_groups(runs: Sequence[Labelled], field: str) -> list[list[tuple[str, Group]]]:
    """The groups that wait longest come first, each with its runs together."""
    by_name: dict[str, list[tuple[str, Group]]] = {}
    for label, run in runs:
        for group in getattr(run, field):
            by_name.setdefault(group.name, []).append((label, group))
    return sorted(by_name.values(), key=lambda each: -each[0][1].wait_seconds.mean)


def _losers_table(runs: Sequence[Labelled]) -> Table:
    rows: list[Row] = [
        [
            label,
            f"{loser.by}: {loser.name}",
            formatting.number(loser.jobs),
            formatting.seconds(loser.before_seconds),
            formatting.seconds(loser.after_seconds, "warning"),
        ]
        for label, run in runs
        for loser in run.losers[:_LOSERS_PER_RUN]
    ]
    titles = ["Jobs", "Mean wait before", "After"]
    columns = [
        Column("Run"),
        Column("Group"),
        *(Column(title, numeric=True) for title in titles),
    ]
    title = f"Who waits longer than with {runs[0][0]}"
    table = Table(title, columns, rows, _MOST_BRIEF_ROWS)
    return shown_in("verbose", table) if has_queue_table(runs) else table


def _csv_table(runs: Sequence[SimulatedRun]) -> Table:
    """One row for each run, and one for each of its groups."""
    rows: list[Row] = []
    under_kueue = any(run.kueue for run in runs)
    for run in runs:
        groups = [
            (noun.lower(), each)
            for field, noun in _GROUPINGS.items()
            for each in getattr(run, field)
        ]
        for by, each in [("all", run), *groups]:
            row: Row = [run.order, run.policy, run.layout, formatting.number(run.nodes)]
            row += [str(run.unstable).lower(), by, getattr(each, "name", "all")]
            row += [formatting.number(each.jobs), formatting.number(each.preemptions)]
            row += [*_cells(each.wait_seconds), *_cells(each.total_seconds)]
            rows.append([*row, *[run.kueue or ""] * under_kueue])
    keys = ["order", "policy", "layout", "nodes", "unstable", "by", "group", "jobs", "preemptions"]
    keys += [f"{time}_{name}_seconds" for time in ("wait", "total") for name in _STATISTICS]
    keys += ["kueue"] * under_kueue
    words = ("order", "policy", "layout", "unstable", "by", "group", "kueue")
    return Table("Runs", [Column(key, numeric=key not in words, key=key) for key in keys], rows)


def _has_intervals(runs: Sequence[Labelled]) -> bool:
    return any(run.wait_interval_seconds for _, run in runs)


def _time_columns(runs: Sequence[Labelled], interval_is_detail: bool = False) -> list[Column]:
    interval = Column("95% interval of mean", numeric=True, detail=interval_is_detail)
    return [Column("Time"), *_TIME_COLUMNS, *[interval] * _has_intervals(runs)]


def _time_rows(
    lead: Row, of: SimulatedRun | Group, wait: Times, total: Times, with_interval: bool
) -> list[Row]:
    rows = []
    for name, times, intervals in (
        ("wait", wait, of.wait_interval_seconds),
        ("total", total, of.total_interval_seconds),
    ):
        interval = _interval_text(intervals.mean) if intervals else NO_VALUE
        rows.append([*lead, name, *_cells(times), *[interval] * with_interval])
    return rows


def _cells(times: Times | None) -> list[Cell]:
    values = dataclasses.astuple(times) if times else [None] * len(_STATISTICS)
    return [formatting.seconds(value) for value in values]


def _interval_text(interval: Interval) -> str:
    return f"{seconds_text(interval[0])} to {seconds_text(interval[1])}"
