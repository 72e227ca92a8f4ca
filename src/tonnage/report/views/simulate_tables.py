"""The tables of `tonnage simulate`."""

import dataclasses
from collections.abc import Iterator, Sequence

from tonnage.model.wording import counted
from tonnage.report import formatting
from tonnage.report.formatting import NO_VALUE, seconds_text
from tonnage.report.layout import Cell, Column, Table
from tonnage.simulation.results import Group, Interval, SimulatedRun, Sizing, Times

Labelled = tuple[str, SimulatedRun]
Row = list[Cell | str]

_STATISTICS = {"mean": "Mean", "p50": "Median", "p95": "p95", "p99": "p99", "max": "Worst"}
_TIME_COLUMNS = [Column(title, numeric=True) for title in _STATISTICS.values()]
#: Each field of a run, and what one of its groups is called.
_GROUPINGS = {"classes": "Class", "tiers": "Tier", "sizes": "Size", "teams": "Team"}
_GROUPINGS |= {"users": "User", "durations": "Duration"}
_MOST_GROUPS = 200
_LOSERS_PER_RUN = 5
_MOST_BRIEF_ROWS = 24


def times_table(runs: Sequence[Labelled], replications: int | None) -> Table:
    rows: list[Row] = []
    for label, run in runs:
        name = Cell(f"{label} (unstable)", tone="bad") if run.unstable else Cell(label)
        if run.wait_seconds and run.total_seconds:
            rows += _time_rows(
                [name], run, run.wait_seconds, run.total_seconds, _has_intervals(runs)
            )
    caption = ""
    if replications:
        caption = f"Over {counted(replications, 'replication')} on the same random numbers."
    return Table(
        "Wait, and total time",
        [Column("Run"), *_time_columns(runs)],
        rows,
        caption=caption,
    )


def load_table(runs: Sequence[Labelled], resource: str) -> Table:
    titles = ["Nodes", "Jobs", "Offered", "Utilisation", "Evictions", "Class gap"]
    rows: list[Row] = [
        [
            label,
            run.queue,
            formatting.number(run.nodes),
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


def erlang_table(runs: Sequence[Labelled]) -> Table:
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


def sizing_table(sizing: Sequence[Sizing], generated: bool) -> Table:
    rows: list[Row] = []
    for each in sizing:
        seconds = {trial.nodes: trial.seconds for trial in each.trials}
        nodes = each.nodes or each.trials[-1].nodes
        fewer = seconds.get(nodes - 1) if each.nodes else None
        rows.append(
            [
                each.order,
                formatting.number(each.nodes),
                formatting.seconds(seconds[nodes]),
                formatting.seconds(fewer),
                formatting.money(each.hourly_cost),
            ]
        )
    titles = ["Nodes", "Reached", "With one fewer", "Per hour"]
    columns = [Column("Order"), *(Column(title, numeric=True) for title in titles)]
    caption = "The upper end of the 95% interval has to meet the target." if generated else ""
    return Table("Fewest nodes", columns, rows, caption=caption)


def group_tables(runs: Sequence[Labelled]) -> Iterator[Table]:
    """The terminal has room for one: tiers if jobs are evicted, and otherwise the first."""
    groupings = {field: _ranked_groups(runs, field) for field in _GROUPINGS}
    divided = [field for field, ranked in groupings.items() if len(ranked) > 1]
    evicts = any(run.preemptions for _, run in runs)
    leading = ["tiers"] if evicts and "tiers" in divided else divided[:1]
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
            detail=field not in leading or field == "durations",
        )


def _ranked_groups(runs: Sequence[Labelled], field: str) -> list[list[tuple[str, Group]]]:
    """The groups that wait longest come first, each with its runs together."""
    by_name: dict[str, list[tuple[str, Group]]] = {}
    for label, run in runs:
        for group in getattr(run, field):
            by_name.setdefault(group.name, []).append((label, group))
    return sorted(by_name.values(), key=lambda each: -each[0][1].wait_seconds.mean)


def losers_table(runs: Sequence[Labelled]) -> Table:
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
    return Table(f"Who waits longer than with {runs[0][0]}", columns, rows, _MOST_BRIEF_ROWS)


def csv_table(runs: Sequence[SimulatedRun]) -> Table:
    """One row for each run, and one for each of its groups."""
    rows: list[Row] = []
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
            rows.append([*row, *_cells(each.wait_seconds), *_cells(each.total_seconds)])
    keys = ["order", "policy", "layout", "nodes", "unstable", "by", "group", "jobs", "preemptions"]
    keys += [f"{time}_{name}_seconds" for time in ("wait", "total") for name in _STATISTICS]
    words = ("order", "policy", "layout", "unstable", "by", "group")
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
