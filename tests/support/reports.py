"""Reports that hold every kind of block."""

import random

from tonnage.report import formatting
from tonnage.report.layout import (
    About,
    Bar,
    Card,
    Cell,
    Chart,
    Code,
    Column,
    Figure,
    Gallery,
    Level,
    NextCommand,
    Notes,
    Paragraph,
    Report,
    Table,
    Team,
    Tile,
    TileMap,
    Trace,
    Track,
    Waterfall,
    workload_cell,
)


def report_of(*blocks):
    return Report("Title", "The answer.", blocks)


def report_saying(text):
    """A report in which every string is `text`."""
    columns = [Column(text), Column(text), Column(text, commands=True)]
    row = [workload_cell(text), Cell(text, team=text), text]
    table = Table(text, columns, [row] * 20, caption=text)
    bars = [Bar(text, Cell(text, 1), text)]
    traces = [Trace(text, [text], [1.0]), Trace(text, [text], [2.0])]
    blocks = [
        Paragraph(text),
        table,
        Notes(text, [text] * 39 + [About(text, [text])]),
        Waterfall(text, text, bars, {text: bars}),
        Code(text, [About(text, [text])] * 500),
        Chart(text, "bar", traces, text, text, caption=text),
        TileMap(text, [text], [(text, [Tile(text, text, [0.5], text)])], text),
        Gallery(
            text, [Card(text, [Track(text, text, [2.0], [1.0], [Level(text, 3.0)])], text)], text
        ),
    ]
    figures = [Figure(text, text, text)]
    teams = [Team(text, [text], text, figures), Team("other", [])]
    return Report(
        text, text, blocks, table, figures, text, [text], teams, [NextCommand(text, "-x")]
    )


def plan_like_report(nodes, workloads, tables=4):
    """Random figures, which compress worse than real ones, in the shape of a plan."""
    rng = random.Random(0)
    names = [f"team-{rng.randrange(90)}/Deployment/app-{i:05}" for i in range(workloads)]
    panels = [("Before", _tiles(rng, nodes, nodes)), ("After", _tiles(rng, nodes, nodes // 2))]
    causes = ["Unusable CPU", "Right-sizing", "Packing"]
    items = [
        Card(name, [_track(rng, "CPU", "cores", 2), _track(rng, "Memory", "MiB", 4e3)], name)
        for name in names
    ]
    blocks = [
        Chart("Saving by cause", "bar", [Trace("Saving", causes, [900, 2400, 700])], y_title="$"),
        TileMap("Nodes", ["CPU", "Memory"], panels, "Each tile is a node."),
        Gallery("Usage", items, "Each bar is a day."),
        *(_table(rng, f"Requests {index + 1}", names) for index in range(tables)),
        Notes("Risks", [f"{name} has little history." for name in names], "warning", 6),
        Code(
            "Patches",
            "".join(f"--- {name}\n-  cpu: 2\n+  cpu: 1\n" for name in names),
            "diff",
            shown="page",
        ),
    ]
    figures = [
        Figure("Nodes", f"{nodes // 2:,}", f"from {nodes:,}"),
        Figure("Saving", "50%", tone="good"),
    ]
    return Report("tonnage plan", "Half of the nodes can go.", blocks, None, figures, "Sample data")


def _tiles(rng, count, kept):
    return [
        Tile(
            f"node-{i}", f"zone-{i % 3}", [rng.random(), rng.random()], f"{i % 50} pods", i >= kept
        )
        for i in range(count)
    ]


def _track(rng, label, unit, scale):
    peak = [scale * rng.uniform(0.3, 0.6) for _ in range(14)]
    mean = [value * rng.uniform(0.3, 0.7) for value in peak]
    return Track(
        label, unit, peak, mean, [Level("old", scale), Level("new", 1.1 * max(peak), True)]
    )


def _table(rng, title, names):
    figures = ["CPU now", "CPU advised", "CPU peak", "Memory now", "Memory advised", "Memory peak"]
    columns = [Column("Workload"), *(Column(each, numeric=True) for each in figures), Column("Why")]
    rows = [
        [
            workload_cell(name),
            *(formatting.cores(4 * rng.random()) for _ in range(3)),
            *(formatting.memory(8e9 * rng.random()) for _ in range(3)),
            f"The highest day of 14, plus a margin of {rng.random():.1%} for a week's growth.",
        ]
        for name in names
    ]
    return Table(title, columns, rows, brief_rows=10)
