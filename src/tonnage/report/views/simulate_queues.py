"""The table of `simulate` that compares runs under Kueue, queue by queue."""

from collections.abc import Sequence

from tonnage.report import formatting
from tonnage.report.layout import Cell, Column, Row, Table
from tonnage.simulation.results import Group, Recorded, SimulatedRun

_MOST_BRIEF_ROWS = 24


def has_queue_table(runs: Sequence[tuple[str, SimulatedRun]]) -> bool:
    return any(run.kueue and run.queues for _, run in runs)


def queue_table(runs: Sequence[tuple[str, SimulatedRun]], recorded: Recorded | None) -> Table:
    """The queues that change most come first, and then those that wait longest."""
    by_queue: dict[str, dict[str, Group]] = {}
    for label, run in runs if has_queue_table(runs) else ():
        for group in run.queues:
            by_queue.setdefault(group.name, {})[label] = group
    logged = {each.name: each for each in recorded.queues} if recorded else {}

    def rank(name: str) -> tuple[bool, float, float]:
        waits = [group.wait_seconds.mean for group in by_queue[name].values()]
        return len(waits) == len(runs), min(waits) - max(waits), -max(waits)

    rows: list[Row] = []
    for name in sorted(by_queue, key=rank):
        if each := logged.get(name):
            waits = map(formatting.seconds, (each.wait_seconds.mean, each.wait_seconds.p95))
            rows.append([name, "recorded", formatting.number(each.jobs), *waits, "", ""])
        first = by_queue[name].get(runs[0][0])
        rows += [_row(name, label, by_queue[name].get(label), first) for label, _ in runs]
    columns = [Column("Queue"), Column("Run")]
    columns += [Column(each, numeric=True) for each in ("Jobs", "Mean wait", "p95 wait", "Evicted")]
    columns.append(Column("Change in mean", numeric=True, detail=len(runs) == 1))
    return Table("Waits by queue", columns, rows, _MOST_BRIEF_ROWS)


def _row(name: str, label: str, group: Group | None, first: Group | None) -> Row:
    if group is None:
        return [name, label, formatting.number(0, tone="bad"), *[formatting.NO_VALUE] * 4]
    change = Cell("")
    if first is not None and first is not group:
        seconds = group.wait_seconds.mean - first.wait_seconds.mean
        text = "+" * (seconds > 0) + formatting.seconds_text(seconds)
        change = Cell(text, seconds, "warning" if seconds > 0 else "plain")
    return [
        name,
        label,
        formatting.number(group.jobs, tone="bad" if first and group.jobs < first.jobs else "plain"),
        formatting.seconds(group.wait_seconds.mean),
        formatting.seconds(group.wait_seconds.p95),
        formatting.number(group.preemptions),
        change,
    ]
