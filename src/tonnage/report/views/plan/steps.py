"""What to do, in order."""

import itertools
from collections import Counter
from typing import Any

from tonnage.model.wording import counted, some
from tonnage.planning.result import PlanResult
from tonnage.planning.steps import Step
from tonnage.report.formatting import number
from tonnage.report.layout import Block, Cell, Column, Table


def blocks(result: PlanResult[Any]) -> list[Block]:
    """Runs of like steps for the terminal, and every step for the page."""
    drained = {each.node for each in result.steps if each.action == "drain"}
    steps = [e for e in result.steps if not (e.action == "remove-node" and e.node in drained)]
    runs = itertools.groupby(
        steps, lambda each: (each.action, each.pool, each.deferred, each.evict)
    )
    brief = [_run(list(run)) for _, run in runs]
    every = [each.description for each in result.steps]
    return [_table("Steps", brief, detail=False), _table("Every step", every, detail=True)]


def _table(title: str, texts: list[str], *, detail: bool) -> Table:
    rows: list[list[Cell | str]] = [[number(turn), text] for turn, text in enumerate(texts, 1)]
    columns = [Column("Step", numeric=True), Column("What to do")]
    return Table(title, columns, rows, brief_rows=12, detail=detail)


def _run(steps: list[Step]) -> str:
    first, nodes = steps[0], [each.node or "" for each in steps]
    if first.action == "add-node":
        types = Counter(each.node_type for each in steps)
        listed = some([f"{count:,} x {name}" for name, count in types.items()])
        return f"Add {listed} to the pool {first.pool}"
    if first.action == "drain":
        return f"Drain and remove {some(nodes)}" + (", one at a time" if len(nodes) > 1 else "")
    if first.action == "resize" and len(steps) > 1:
        count, names = counted(len(steps), "workload"), [each.workload or "" for each in steps]
        return f"Resize {count} in turn, and wait for each rollout: {some(names, 2)}"
    return "; ".join(each.description for each in steps[:3]) + ("; ..." if steps[3:] else "")
