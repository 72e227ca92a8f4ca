"""`tonnage replay`, as a report."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from tonnage.autoscaling.result import LimitHit, ReplayResult
from tonnage.model.prices import HOURS_PER_MONTH
from tonnage.model.wording import counted
from tonnage.report.formatting import money, money_text, number, share
from tonnage.report.layout import (
    Block,
    Chart,
    Column,
    Figure,
    Notes,
    Report,
    Row,
    Table,
    Trace,
    in_doubt,
    left_out,
    numeric_columns,
    see_the_page,
)
from tonnage.report.views.groups import with_groups

_LIMITS = {
    "max-replicas": "the autoscaler of",
    "quota": "the quota",
    "pool-limit": "the NodePool",
    "group-maximum": "the node group",
}


def view(result: ReplayResult) -> Report:
    timeline = _timeline(result)
    blocks: list[Block] = [
        in_doubt(result.doubts),
        *_charts(result),
        _pools(result),
        Notes(
            "Limits that were hit", list(map(limit_text, result.limits)), "warning", brief_items=5
        ),
        _pending(result),
        Notes("Assumptions", result.assumptions, "muted", shown="verbose"),
        left_out(result.skipped),
    ]
    headline = " ".join(_headline(result))
    figures, page = list(_figures(result)), see_the_page("the cost and the nodes hour by hour")
    report = Report("tonnage replay", headline, blocks, timeline, figures, next_commands=[page])
    return with_groups(report, result)


def _monthly(hourly_cost: float) -> str:
    return money_text(hourly_cost * HOURS_PER_MONTH)


def period(hours: float) -> str:
    return f"{round(hours / 24, 1):g} days" if hours >= 48 else f"{round(hours, 1):g} h"


def node_range(result: ReplayResult) -> str:
    nodes = [step.nodes for step in result.timeline]
    most = counted(max(nodes), "node")
    return most if min(nodes) == max(nodes) else f"{min(nodes):,} to {most}"


def _headline(result: ReplayResult) -> Iterator[str]:
    cost = (
        f"{'An estimated ' if result.estimated_share else ''}{_monthly(result.hourly_cost)} a month"
    )
    if result.baseline_hourly_cost is not None:
        cost += (
            f" at {result.load:g} times the load, against {_monthly(result.baseline_hourly_cost)}"
        )
    total = f"{money_text(result.total_cost)} over {period(result.hours)}"
    yield f"{cost}: {total}, on {node_range(result)}."
    if result.estimated_share:
        yield f"{max(result.estimated_share, 0.01):.0%} of that rests on estimated prices."
    if recorded := result.recorded:
        yield (
            f"The replay averages {recorded.replayed_mean_nodes:,.1f} nodes, and the real cluster "
            f"had {recorded.mean_nodes:,.1f} ({recorded.error:+.1%})."
        )
    if most := max(step.pending for step in result.timeline):
        waiting = sum(step.pending > 0 for step in result.timeline) / len(result.timeline)
        yield f"Up to {counted(most, 'pod')} had no node, for {period(waiting * result.hours)}."
    if result.limits:
        yield f"The first limit is {limit_text(result.limits[0])}."
    elif result.load != 1:
        yield "No limit is hit."
    if about := dict.fromkeys(each.about for each in result.doubts):
        yield f"In doubt: {', '.join(about)}."


def limit_text(hit: LimitHit) -> str:
    when = f"{datetime.fromisoformat(hit.timestamp):%Y-%m-%d %H:%M} UTC"
    return f"{hit.limit} in {_LIMITS[hit.kind]} {hit.name}, from {when}"


def _figures(result: ReplayResult) -> Iterator[Figure]:
    note = "an estimate" if result.estimated_share else f"over {period(result.hours)}"
    yield Figure("A month", _monthly(result.hourly_cost), note)
    yield Figure("Mean nodes", f"{result.node_hours / result.hours:,.1f}", node_range(result))
    if result.recorded:
        real = f"against {result.recorded.mean_nodes:,.1f} real nodes"
        yield Figure("Error", f"{result.recorded.error:+.1%}", real)
    most = max(step.pending for step in result.timeline)
    yield Figure("Most pending pods", f"{most:,}", tone="bad" if most else "plain")
    yield Figure("Evictions a day", f"{result.evictions * 24 / result.hours:,.0f}")


def times_ms(result: ReplayResult) -> list[float]:
    return [datetime.fromisoformat(step.timestamp).timestamp() * 1000 for step in result.timeline]


def _charts(result: ReplayResult) -> Iterator[Chart]:
    steps, times = result.timeline, times_ms(result)

    def chart(title: str, unit: str, traces: Sequence[Trace], caption: str = "") -> Chart:
        return Chart(
            title, "step", traces, "UTC", unit, x_is_time=True, caption=caption, half_width=True
        )

    yield chart("Cost", "dollars an hour", [Trace("Cost", times, [s.hourly_cost for s in steps])])
    nodes, caption = [Trace("Replayed", times, [step.nodes for step in steps])], ""
    if result.recorded:
        nodes.append(Trace("Real", times, [step.recorded_nodes for step in steps], dashed=True))
        caption = f"The real count is that of {result.recorded.source}."
    yield chart("Nodes", "nodes", nodes, caption)
    pods = [Trace("All", times, [step.pods for step in steps])]
    yield chart("Pods", "pods", [*pods, Trace("Pending", times, [s.pending for s in steps])])
    evicted = Trace("Evicted", times, [step.evictions for step in steps])
    yield chart("Evictions by the node autoscaler", "pods in five minutes", [evicted])


def _pools(result: ReplayResult) -> Table:
    titles = ("Mean nodes", "Fewest", "Most", "Spot", "Launches", "Monthly")
    rows: list[Row] = [
        [
            each.pool,
            each.autoscaler + (" (inferred)" if each.inferred else ""),
            number(each.mean_nodes, 1),
            number(each.min_nodes),
            number(each.max_nodes),
            share(each.spot_share, 0),
            number(each.launches),
            money(each.total_cost / result.hours * HOURS_PER_MONTH),
        ]
        for each in result.pools
    ]
    caption = f"Node autoscalers evicted {counted(result.evictions, 'pod')}."
    columns = [Column("Pool"), Column("Autoscaler"), *numeric_columns(*titles)]
    return Table("Node pools", columns, rows, caption=caption)


def _pending(result: ReplayResult) -> Table:
    columns = [Column("Workload"), *numeric_columns("Most pods", "Hours"), Column("Reason")]
    rows: list[Row] = [
        [each.workload, number(each.most_pods), number(each.hours, 1), each.reason]
        for each in result.pending_workloads
    ]
    return Table("Pending pods", columns, rows, brief_rows=10)


def _timeline(result: ReplayResult) -> Table:
    titles = ("Nodes", "Hourly cost", "Pending", "Pods", "Evictions", "Recorded nodes")
    rows: list[Row] = [
        [
            step.timestamp,
            number(step.nodes),
            money(step.hourly_cost),
            *map(number, (step.pending, step.pods, step.evictions, step.recorded_nodes)),
        ]
        for step in result.timeline
    ]
    return Table("Timeline", [Column("Timestamp"), *numeric_columns(*titles)], rows)
