"""Which nodes go, stay and come."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tonnage.model.wording import counted, some
from tonnage.planning.result import PlannedNode, PlanResult
from tonnage.report.formatting import money, number
from tonnage.report.layout import (
    Block,
    Cell,
    Column,
    Paragraph,
    Shown,
    Table,
    Team,
    Tile,
    TileMap,
    numeric_columns,
)
from tonnage.report.views.plan.costs import monthly
from tonnage.report.views.plan.steps import spares_of


def node_map(result: PlanResult[Any], teams: Sequence[Team]) -> TileMap:
    hosted = _teams_by_node(result, teams)
    pod, node, a_node = result.nouns
    after = [replace(tile, teams=sorted(hosted[tile.name])) for tile in _tiles(result.nodes, pod)]
    if result.method == "consolidation":
        gone = [(each.node, each.node_type) for each in result.removals]
        after += [Tile(name, group, (None,) * 3, "removed", empty=True) for name, group in gone]
    panels = [("Today", _tiles(result.nodes_before, pod))] if result.before else []
    caption = f"Each tile is {a_node}, filled to the share that is requested."
    caption += " These are the nodes of the busiest five minutes." * bool(result.autoscaling)
    return TileMap(
        f"How full each {node} is", ("CPU", "Memory", "GPU"), [*panels, ("Planned", after)], caption
    )


def _teams_by_node(result: PlanResult[Any], teams: Sequence[Team]) -> dict[str, set[str]]:
    owners, hosted = defaultdict(list), defaultdict[str, set[str]](set)
    for team in teams:
        for workload in team.workloads:
            owners[workload].append(team.name)
    for each in result.assignments:
        hosted[each.node or ""].update(owners[each.workload])
    return hosted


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
    titles = "Price an hour", "Today", "Planned"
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
    shown: Shown = "page" if result.autoscaling else "verbose"
    title = f"{result.nouns.node.title()} types"
    return Table(title, columns, rows if len(rows) > 1 else [], 6, shown=shown)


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
                f"leaves {reached.nodes:,} at {monthly(reached.hourly_cost)} a month.",
                "muted",
            )
        )
    suffix = ", if the types stay" if superseded else ""
    shown: Shown = "page" if superseded else "verbose"
    columns = [Column("Step", numeric=True), Column(node.title())]
    columns += [
        Column(f"{pod.title()}s", numeric=True),
        Column("They land on"),
        Column("Moves", detail=True),
    ]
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
    title = f"{node.title()}s to drain{suffix}"
    caption = ""
    if spares := spares_of(result):
        caption = f"The steps also drain {some(spares)}, to stay as spare room."
    blocks.append(Table(title, columns, removals, 8, caption, shown=shown))
    kept = [[each.node, each.reason] for each in sorted(result.kept, key=lambda k: not k.pinned)]
    columns = [Column(node.title()), Column("Why it stays")]
    if not (superseded or result.removals or result.autoscaling):
        shown = "always"  # it is then the answer to why nothing is saved
    blocks.append(Table(f"{node.title()}s that stay{suffix}", columns, kept, 4, shown=shown))
    return blocks
