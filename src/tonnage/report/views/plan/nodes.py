"""Which nodes go, stay and come."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from tonnage.model.wording import counted, some
from tonnage.planning.result import PlannedNode, PlanResult
from tonnage.report.formatting import money, number
from tonnage.report.layout import (
    Block,
    Cell,
    Column,
    Paragraph,
    Table,
    Tile,
    TileMap,
    numeric_columns,
)
from tonnage.report.views.plan.costs import monthly


def node_map(result: PlanResult[Any]) -> TileMap:
    nouns = result.nouns
    after = _tiles(result.nodes, nouns.pod)
    if result.method == "consolidation":
        gone = [(each.node, each.node_type) for each in result.removals]
        after += [Tile(name, group, (None,) * 3, "removed", empty=True) for name, group in gone]
    panels = [("Before", _tiles(result.nodes_before, nouns.pod))] if result.before else []
    caption = f"Each tile is {nouns.a_node}, filled to the share that is requested."
    caption += " These are the nodes of the busiest five minutes." * bool(result.autoscaling)
    return TileMap(
        f"The {nouns.node}s", ("CPU", "Memory", "GPU"), [*panels, ("After", after)], caption
    )


def _tiles(nodes: Sequence[PlannedNode], pod: str) -> list[Tile]:
    return [
        Tile(
            each.node,
            each.node_type,
            (each.allocated.cpu, each.allocated.memory, each.allocated.gpu),
            ", ".join(filter(None, [counted(each.pods, pod), each.zone, each.pool])),
        )
        for each in nodes
    ]


def types(result: PlanResult[Any]) -> Table:
    before, after = (
        Counter(n.node_type for n in side) for side in (result.nodes_before, result.nodes)
    )
    prices = {node.node_type: node.hourly_cost for node in (*result.nodes_before, *result.nodes)}
    titles = "Each, an hour", "Before", "After"
    columns = [Column("Type"), *numeric_columns(*titles)]
    rows: list[list[Cell | str]] = [
        [
            name,
            money(prices[name]),
            number(before[name] if result.before else None),
            number(after[name]),
        ]
        for name in sorted(prices, key=lambda name: -after[name] * prices[name])
    ]
    return Table(
        f"{result.nouns.node.title()} types",
        columns,
        rows if len(rows) > 1 else [],
        12,
        detail=bool(result.autoscaling),
    )


def consolidation(result: PlanResult[Any]) -> list[Block]:
    reached = result.by_consolidation
    if reached is None:
        return []
    pod, node, _ = result.nouns
    superseded = result.method != "consolidation"
    blocks: list[Block] = []
    if superseded and result.removals:
        blocks.append(
            Paragraph(
                f"Without changing types, {counted(len(result.removals), node)} can go, which "
                f"leaves {reached.nodes:,} at {monthly(reached.hourly_cost)} a month."
            )
        )
    suffix = ", if the types stay" if superseded else ""
    columns = [
        Column("Step", numeric=True),
        Column(node.title()),
        Column(f"{pod.title()}s", numeric=True),
    ]
    columns += [Column("They land on"), Column("Moves", detail=True)]
    removals: list[list[Cell | str]] = [
        [
            number(step),
            each.node,
            number(len(each.moves)),
            some(sorted({move.node for move in each.moves})),
            some([f"{move.pod} to {move.node}" for move in each.moves], 6),
        ]
        for step, each in enumerate(result.removals, 1)
    ]
    blocks.append(
        Table(f"{node.title()}s to drain{suffix}", columns, removals, 8, detail=superseded)
    )
    kept = [[each.node, each.reason] for each in sorted(result.kept, key=lambda k: not k.pinned)]
    columns = [Column(node.title()), Column("Why it stays")]
    blocks.append(Table(f"{node.title()}s that stay{suffix}", columns, kept, 8, detail=superseded))
    return blocks
