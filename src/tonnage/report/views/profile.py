"""The report of `profile`. A column that has no figure at all is left out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tonnage.model.occupancy import GPU, HOUR_SECONDS, Holding, Timeline
from tonnage.model.prices import HOURS_PER_MONTH
from tonnage.model.resources import CPU, GIB, MEMORY
from tonnage.model.wording import counted
from tonnage.profiling.profile import Profile
from tonnage.profiling.shares import Holder, present_tiers
from tonnage.profiling.skew import FEWEST_FITTED, Skew
from tonnage.report import formatting
from tonnage.report.formatting import bytes_text, money_text, seconds_text
from tonnage.report.layout import (
    Block,
    Cell,
    Chart,
    Column,
    Figure,
    Notes,
    Report,
    Table,
    Trace,
    as_cell,
    in_tab,
    left_out,
    numeric_columns,
    see_the_page,
    shown_in,
)
from tonnage.report.views.groups import with_groups

_NAMES = {CPU: "CPU", MEMORY: "memory", GPU: "GPUs"}
_LABELS = {CPU: "CPU", MEMORY: "Memory", GPU: "GPUs"}

#: A Kolmogorov distance above this, and above what chance gives, marks a poor fit.
_POOR_FIT = 0.05
_CHANCE_DISTANCE = 1.36

_ARRANGEMENTS = {
    "together": "One queue for all",
    "mice-first": "Hogs queue behind mice",
    "own-nodes": "Hogs have {} to themselves",
}

_TABS = _, _HOLDERS, _SKEW = "The cluster", "Who holds it", "How skewed"

Rows = Sequence[Sequence[Cell | str]]


def view(result: Profile) -> Report:
    occupancy = result.occupancy
    holders = _holder_table(result, occupancy.holder_noun, result.by_workload)
    blocks: list[Block] = [
        _tier_table(result),
        *_timeline_charts(result),
        shown_in("verbose", _overcommit_table(result)),
        shown_in("verbose", _holder_table(result, "tier", result.by_tier)),
        *in_tab(_HOLDERS, _holder_table(result, occupancy.group_noun, result.by_namespace)),
        *in_tab(_HOLDERS, holders, _idle_gpu_table(result)),
        *in_tab(_SKEW, _tail_chart(result), _skew_table(result)),
        *in_tab(_SKEW, _hog_table(result), _separation_table(result)),
        Notes("Assumptions", _assumptions(result), "muted"),
        left_out(result.skipped),
    ]
    sentences = [_shares_sentence(result), _cost_sentence(result), _skew_sentence(result)]
    headline = " ".join(filter(None, sentences))
    page = [see_the_page("the charts, and every row")]
    report = Report(
        "tonnage profile",
        headline,
        blocks,
        holders,
        _figures(result),
        "",
        _TABS,
        next_commands=page,
    )
    return with_groups(report, result)


def _total(result: Profile, resource: str, kind: str) -> float | None:
    shares = [getattr(tier, f"{resource}_{kind}", None) for tier in result.tiers]
    return None if None in shares else sum(filter(None, shares))


def _amount(result: Profile, resource: str, kind: str) -> str:
    """As a share of capacity where that is known. Empty where the amount is not."""
    if (share := _total(result, resource, kind)) is not None:
        return f"{share:.0%} of {_NAMES[resource]}"
    hours = getattr(result.occupancy.holdings.get(resource), f"{kind}_hours", None)
    if hours is None or (kind == "allocated" and not hours.any()):
        return ""
    mean = hours.sum() / result.occupancy.period_hours
    if result.normalised:
        return f"{mean:,.1f} machines' {_NAMES[resource]}"
    if resource == MEMORY:
        return f"{bytes_text(mean)} of memory"
    return f"{mean:,.{0 if mean >= 100 else 1}f} {'cores' if resource == CPU else 'GPUs'}"


def _listed(result: Profile, kind: str) -> str:
    parts = [text for name in _NAMES if (text := _amount(result, name, kind))]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def _shares_sentence(result: Profile) -> str:
    allocated, used = _listed(result, "allocated"), _listed(result, "used")
    if allocated and used:
        return f"Requests take {allocated}; usage takes {used}."
    return f"Requests take {allocated}." if allocated else f"Usage takes {used}."


def _cost_sentence(result: Profile) -> str:
    sentences = []
    if result.slack_hourly_cost is not None:
        idle = sum(each.idle_gpus_hourly_cost or 0 for each in result.by_tier)
        of_gpus = f", of which idle GPUs are {money_text(idle * HOURS_PER_MONTH)}" if idle else ""
        monthly = money_text(result.slack_hourly_cost * HOURS_PER_MONTH)
        sentences.append(f"Slack costs about {monthly} a month{of_gpus}.")
    if result.rates and (gpus := round(result.unallocated_gpus or 0, 1)):
        monthly = money_text((result.unallocated_gpus or 0) * result.rates.gpu * HOURS_PER_MONTH)
        sentences.append(f"No pod holds {gpus:,g} of the GPUs, at about {monthly} a month.")
    return " ".join(sentences)


def _main_resource(result: Profile) -> str | None:
    """GPUs lead in a job log that has them."""
    order = [GPU, CPU, *_NAMES] if result.occupancy.holder_noun == "job" else list(_NAMES)
    return next((name for name in order if result.skew[name]), None)


def _skew_sentence(result: Profile) -> str:
    resource = _main_resource(result)
    if resource is None or (skew := result.skew[resource]) is None:
        return ""
    holders = counted(skew.jobs or 0, result.occupancy.holder_noun)
    who = f"1% of {holders} account" if (skew.jobs or 0) > 100 else f"of {holders} accounts"
    share = f"{skew.top_1_percent_share:.1%} of the {_hours_name(result, resource)}"
    return f"The largest {who} for {share}."


def _hours_name(result: Profile, resource: str) -> str:
    if result.period_hours is None:
        return f"requested {_NAMES[resource]}"
    return "GPU-hours" if resource == GPU else f"{_NAMES[resource]}-hours"


def _figures(result: Profile) -> list[Figure]:
    figures = []
    for name, label in _LABELS.items():
        allocated, used = _total(result, name, "allocated"), _total(result, name, "used")
        if allocated is not None:
            note = "of capacity" if used is None else f"of capacity; {used:.0%} is used"
            figures.append(Figure(f"{label} allocated", f"{allocated:.0%}", note))
    if result.slack_hourly_cost is not None:
        monthly = money_text(result.slack_hourly_cost * HOURS_PER_MONTH)
        figures.append(Figure("Slack", monthly, "a month, estimated", "warning"))
    if (resource := _main_resource(result)) and (skew := result.skew[resource]):
        label, note = (
            f"Largest {result.occupancy.holder_noun}",
            f"of {_hours_name(result, resource)}",
        )
        if (skew.jobs or 0) > 100:
            label, note = "Largest 1%", f"{note}; 99% in Borg"
        figures.append(Figure(label, f"{skew.top_1_percent_share:.1%}", note))
    return figures


def _assumptions(result: Profile) -> list[str]:
    notes = list(result.notes)
    if result.period_hours is None:
        notes.append("These are today's requests. Add --usage to see usage, slack and their cost.")
    else:
        notes.append(f"Figures are means over {seconds_text(result.period_hours * 3600)}.")
    if all(each.capacity is None for each in result.occupancy.holdings.values()):
        remedy = "machine_events" if result.normalised else "--nodes"
        notes.append(f"Capacity is not known. Add {remedy} to see shares of it.")
    gpus = result.occupancy.holdings.get(GPU)
    if result.slack_hourly_cost is not None and gpus and gpus.allocated_hours.any():
        measured = 0 if gpus.measured_hours is None else gpus.measured_hours.sum()
        if (unknown := 1 - measured / gpus.allocated_hours.sum()) >= 0.005:
            notes.append(
                f"{unknown:.0%} of the GPUs held have no gpu_util_percent, and so no slack."
            )
    if result.slack_hourly_cost is not None or result.unallocated_gpus:
        notes.append(f"Costs are estimates, at {result.rates}. --rates changes them.")
    return notes


def _unit_of(result: Profile, resource: str) -> tuple[str, float]:
    """The unit that the resource is shown in, and its size."""
    if result.normalised:
        return "machine", 1
    return {CPU: ("core", 1), MEMORY: ("GiB", GIB), GPU: ("GPU", 1)}[resource]


def _plural(unit: str) -> str:
    return unit if unit == "GiB" else f"{unit}s"


def _tier_table(result: Profile) -> Table:
    titles = ["CPU allocated", "CPU used", "Memory allocated", "Memory used", "GPUs allocated"]
    titles.append("GPUs used")
    keys = ["cpu_allocated", "cpu_used", "memory_allocated", "memory_used", "gpu_allocated"]
    keys.append("gpu_used")
    rows: Rows = [
        [t.tier, *(formatting.share(getattr(t, key)) for key in keys)] for t in result.tiers
    ]
    return _table("Shares of capacity", [Column("Tier"), *numeric_columns(*titles)], rows)


def _overcommit_table(result: Profile) -> Table:
    def times(value: float | None) -> Cell:
        if value is None:
            return formatting.number(None)
        return Cell(f"{value:.2f}x", value, "warning" if value > 1 else "plain")

    columns = numeric_columns(
        "Requests", "At their peak", "Limits", "Pods with no limit", "Nodes over"
    )
    rows: Rows = [
        [
            _LABELS[row.resource],
            *map(times, (row.requests, row.peak_requests, row.limits)),
            *map(formatting.number, (row.pods_without_limit, row.nodes_over_by_limits)),
        ]
        for row in result.overcommit
    ]
    caption = "Multiples of capacity."
    if any(row.limits is not None for row in result.overcommit):
        caption += " A container with no limit counts at its request."
    if any(row.nodes_over_by_limits is not None for row in result.overcommit):
        caption += " A node is over if the limits of its pods add up to more than it has."
    return _table(
        "Requests and limits against capacity", [Column("Resource"), *columns], rows, caption
    )


def _holder_table(result: Profile, noun: str, listed: Sequence[Holder]) -> Table:
    def amount(value: float | None, *, is_memory: bool = False) -> Cell:
        if result.normalised:
            return formatting.number(value, 3)
        return formatting.memory(value) if is_memory else formatting.cores(value)

    priced = result.slack_hourly_cost is not None
    cores, size = ("machines",) * 2 if result.normalised else ("cores", "bytes")
    columns = [Column(noun.capitalize()), Column("Tier", detail=True)]
    for name, unit in ((CPU, cores), (MEMORY, size)):
        for kind in ("allocated", "used", "slack"):
            hidden = kind == "slack"
            columns.append(Column(f"{_LABELS[name]} {kind}", True, f"{name}_{kind}_{unit}", hidden))
    columns += [
        Column("GPUs", True, detail=priced),
        Column("Unused a month", True, "slack_monthly_cost"),
    ]
    rows: Rows = [
        [
            row.name or "(none)",
            "" if noun == "tier" else row.tier or "",
            *map(amount, (row.cpu_allocated_cores, row.cpu_used_cores, row.cpu_slack_cores)),
            amount(row.memory_allocated_bytes, is_memory=True),
            amount(row.memory_used_bytes, is_memory=True),
            amount(row.memory_slack_bytes, is_memory=True),
            formatting.number(row.gpus_allocated, 2),
            formatting.money(row.slack_hourly_cost and row.slack_hourly_cost * HOURS_PER_MONTH),
        ]
        for row in listed
    ]
    has_slack = any(h.cpu_slack_cores is not None for h in result.by_tier)
    table = _table(f"{'Held and used' if has_slack else 'Held'}, by {noun}", columns, rows)
    return replace(table, brief_rows=5)


def _idle_gpu_table(result: Profile) -> Table:
    idle = [each for each in result.by_workload if each.idle_gpus_hourly_cost]
    rows: Rows = [
        [
            each.name,
            formatting.number(each.gpus_allocated, 2),
            formatting.share((used := each.gpus_used or 0) / (used + (each.gpus_idle or 0))),
            formatting.number(each.gpus_idle, 2),
            formatting.money((each.idle_gpus_hourly_cost or 0) * HOURS_PER_MONTH),
        ]
        for each in sorted(idle, key=lambda each: -(each.gpus_idle or 0))
    ]
    columns = [Column("Workload"), *numeric_columns("GPUs", "Utilisation", "Idle", "A month")]
    caption = "In whole cards. This cost is part of what is unused, above."
    return replace(_table("Idle GPUs", columns, rows, caption), brief_rows=5)


def _skew_table(result: Profile) -> Table:
    def row(label: str, each: Skew) -> list[Cell | str]:
        alpha = formatting.number(each.pareto_alpha, 2)
        return [
            label,
            formatting.share(each.top_1_percent_share),
            formatting.share(each.top_0_1_percent_share),
            formatting.number(each.squared_cv, 1 if each.squared_cv < 1000 else 0),
            Cell(f"{alpha.text} (poor fit)", alpha.value, "warning") if _is_poor(each) else alpha,
            formatting.number(each.pareto_tail_jobs),
        ]

    rows = [row(_LABELS[name], each) for name, each in result.skew.items() if each]
    rows += [
        row(f"Borg 2019, {_NAMES[name]}", each) for name, each in result.borg_2019_skew.items()
    ]
    noun = result.occupancy.holder_noun
    columns = numeric_columns(
        "Largest 1%", "Largest 0.1%", "Squared CV", "Pareto exponent", "Fitted to"
    )
    caption = "Usage where it is known; otherwise, and for GPUs, requests. "
    caption += "A lower exponent is a heavier tail"
    caption += f"; a fit needs {FEWEST_FITTED} {noun}s."
    return _table(f"Resource-hours per {noun}", [Column("Resource"), *columns], rows, caption)


def _hog_table(result: Profile) -> Table:
    occupancy = result.occupancy
    columns = [Column(occupancy.holder_noun.capitalize()), Column("Tier")]
    columns += [Column(occupancy.group_noun.capitalize(), detail=True), Column("Resource")]
    rows: list[list[Cell | str]] = []
    for hog in sorted(result.hogs, key=lambda each: -each.share):
        unit, size = _unit_of(result, hog.resource)
        hours = hog.resource_hours / size
        # Without a period, the size is today's request.
        noun = f"{unit}-hours" if result.period_hours else _plural(unit)
        amount = Cell(f"{hours:,.{0 if hours >= 100 else 2}f} {noun}", hours)
        rows.append(
            [
                hog.name,
                hog.tier,
                hog.group or "",
                _LABELS[hog.resource],
                amount,
                formatting.share(hog.share, 2),
            ]
        )
    return replace(
        _table("The largest consumers (hogs)", [*columns, *numeric_columns("Size", "Share")], rows),
        brief_rows=5,
    )


def _separation_table(result: Profile) -> Table:
    columns = numeric_columns("Mice, mean", "Mice, p99", "Hogs, mean", "All, mean")
    rows: Rows = [
        [
            _ARRANGEMENTS[row.arrangement].format(counted(row.hog_nodes or 0, "node")),
            formatting.seconds(row.mice_mean_wait_seconds),
            formatting.seconds(row.mice_p99_wait_seconds),
            formatting.seconds(row.hogs_mean_wait_seconds),
            formatting.seconds(row.mean_wait_seconds),
        ]
        for row in result.separation
    ]
    caption = (
        "Simulated, first in first out. Hogs are the largest 1%, taken to be known in advance."
    )
    return _table("Waits with hogs kept apart", [Column("Arrangement"), *columns], rows, caption)


def _is_poor(each: Skew) -> bool:
    if each.pareto_distance is None or not each.pareto_tail_jobs:
        return False
    return bool(
        each.pareto_distance > max(_POOR_FIT, _CHANCE_DISTANCE / each.pareto_tail_jobs**0.5)
    )


def _table(title: str, columns: Sequence[Column], rows: Rows, caption: str = "") -> Table:
    filled = [
        index
        for index in range(1, len(columns))
        if any(as_cell(row[index]).text not in ("", formatting.NO_VALUE) for row in rows)
    ]
    kept = [[row[index] for index in (0, *filled)] for row in rows] if filled else []
    return Table(title, [columns[index] for index in (0, *filled)], kept, caption=caption)


def _timeline_charts(result: Profile) -> list[Chart]:
    if result.occupancy.snapshot:
        return []
    return [
        _timeline(result, name, kind, holding, timeline)
        for name, holding in result.occupancy.holdings.items()
        for kind, timeline in (("allocated", holding.allocated), ("used", holding.used))
        if timeline is not None and timeline.hours.any()
    ]


def _tail_chart(result: Profile) -> Chart:
    traces = []
    for name, curve in result.tails.items():
        unit, size = _unit_of(result, name)
        hours = [each / size for each in curve.hours]
        traces.append(Trace(f"{_LABELS[name]}, {unit}-hours", hours, curve.share))
        traces += _pareto_fit(_LABELS[name], result.skew[name], hours, curve.share)
    noun = result.occupancy.holder_noun
    return Chart(
        "The heavy tail",
        "scatter",
        traces,
        f"Resource-hours of a {noun}",
        f"Share of {noun}s at least this large",
        x_log=True,
        y_log=True,
        y_is_share=True,
        caption="A straight line is a Pareto law. The flatter it is, the more the hogs hold.",
    )


def _pareto_fit(
    label: str, skew: Skew | None, hours: list[float], shares: list[float]
) -> list[Trace]:
    """The fitted line over the tail, if there is a fit."""
    if not (skew and skew.pareto_alpha and skew.pareto_tail_jobs and skew.jobs):
        return []
    alpha, share = skew.pareto_alpha, skew.pareto_tail_jobs / skew.jobs
    start = float(np.exp(np.interp(-share, np.negative(shares), np.log(hours))))
    # Down to the largest job, or to a share of one job if that comes first.
    ratio = np.exp(min(np.log(hours[-1] / start), np.log(skew.pareto_tail_jobs) / alpha))
    name = f"{label} fit, exponent {alpha:.2f}"
    return [Trace(name, [start, start * ratio], [share, share * ratio**-alpha], dashed=True)]


def _timeline(result: Profile, name: str, kind: str, holding: Holding, timeline: Timeline) -> Chart:
    occupancy, edges = result.occupancy, timeline.edges_seconds
    middles = (edges[:-1] + edges[1:]) / 2
    x = (middles * 1000 if occupancy.dated else (middles - edges[0]) / HOUR_SECONDS).tolist()
    unit, size = _unit_of(result, name)
    whole = (
        size
        if holding.capacity is None
        else np.where(holding.capacity > 0, holding.capacity, np.nan)
    )
    levels = timeline.hours / timeline.step_hours / whole
    traces = [Trace(tier.label, x, levels[tier].tolist()) for tier in present_tiers(occupancy)]
    if holding.capacity is not None:
        traces.append(Trace("capacity", x, [1.0] * len(x), dashed=True))
    return Chart(
        f"{_LABELS[name]} {kind}",
        "stacked-area",
        traces,
        "" if occupancy.dated else "Hours from the start",
        _plural(unit) if holding.capacity is None else "Share of capacity",
        x_is_time=occupancy.dated,
        y_is_share=holding.capacity is not None,
        half_width=holding.used is not None,
    )
