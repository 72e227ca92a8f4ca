"""What to do, in order."""

import itertools
import shlex
from collections import Counter, defaultdict
from typing import Any

from tonnage.model.nouns import KUBERNETES_NOUNS
from tonnage.model.wording import counted, some
from tonnage.patch.result import Patches
from tonnage.planning.result import PlanResult, WorkloadChange
from tonnage.planning.steps import Sequencing, Step, resize_steps
from tonnage.report.formatting import bytes_text, cores_text, number
from tonnage.report.layout import Column, Row, Table, workload_cell

_STEP = Column("Step", numeric=True)


def all_steps(result: PlanResult[Patches]) -> list[Step]:
    """A service on Fargate needs no room, so the plan's own order leaves its resize out."""
    ordered = {each.workload for each in result.steps}
    resized = [
        each.workload
        for each in result.fargate
        if (each.old_cpu_units, each.old_memory_mib) != (each.new_cpu_units, each.new_memory_mib)
        and each.workload not in ordered
    ]
    return [*result.steps, *resize_steps(Sequencing(resized))]


def spares_of(result: PlanResult[Any]) -> list[str]:
    """The nodes that are drained and stay."""
    removed = {each.node for each in result.steps if each.action == "remove-node"}
    return [e.node or "" for e in result.steps if e.action == "drain" and e.node not in removed]


def summary(result: PlanResult[Patches]) -> Table:
    """Each run of like steps as one."""
    drained = {each.node for each in all_steps(result) if each.action == "drain"}
    steps = [e for e in all_steps(result) if not (e.action == "remove-node" and e.node in drained)]
    runs = itertools.groupby(
        steps, lambda each: (each.action, each.pool, each.deferred, each.evict)
    )
    spares = set(spares_of(result))
    texts = [_run(list(run), spares) for _, run in runs]
    if texts and result.autoscaling:
        texts.append("Leave the nodes to the autoscalers, which remove those that empty")
    rows: list[Row] = [[number(turn), text] for turn, text in enumerate(texts, 1)]
    return Table("What to do", [_STEP, Column("Action")], rows, 8, shown="summary")


def every_step(result: PlanResult[Patches]) -> Table:
    commands: dict[str, list[str]] = defaultdict(list)
    files: dict[str, dict[str, None]] = defaultdict(dict)
    for command in result.patches.commands if result.patches else ():
        commands[command.workload].append(command.command)
    for change in result.patches.changes if result.patches else ():
        if change.file:
            files[change.workload][change.file] = None
    on_kubernetes = result.nouns == KUBERNETES_NOUNS
    sizes = {each.workload: _new_size(each) for each in result.changes}

    def row(turn: int, step: Step) -> Row:
        if (key := step.workload) is None:
            return [number(turn), "", step.description, "", _kubectl(step) * on_kubernetes]
        text = step.description.replace(f" {key},", " it,", 1) + sizes.get(key, "")
        place = "\n".join(files[key])
        return [number(turn), workload_cell(key), text, place, "\n".join(commands[key])]

    columns = [_STEP, Column("Workload"), Column("Action"), Column("File to edit")]
    caption = "Finish each step before the next."
    caption += " The autoscalers then remove the nodes that empty." * bool(result.autoscaling)
    caption += " --write edits the files." * bool(files)
    rows = [row(turn, step) for turn, step in enumerate(all_steps(result), 1)]
    columns.append(Column("Command", commands=True))
    title = "The steps, in order"
    return Table(title, columns, rows, caption=caption, shown="page", title_for_one="What to do")


def _new_size(change: WorkloadChange) -> str:
    amounts = [
        ("CPU", change.old_cpu_cores, change.new_cpu_cores, cores_text),
        ("Memory", change.old_memory_bytes, change.new_memory_bytes, bytes_text),
    ]
    parts = [
        f"{name} {'none' if old is None else text(old)} → {text(new)}"
        for name, old, new, text in amounts
        if (old or 0) != new
    ]
    return f".\n{' · '.join(parts)}" if parts else ""


def _kubectl(step: Step) -> str:
    """Nodes are added and removed at the cloud, and a pod's eviction has no command."""
    if step.action in ("cordon", "uncordon"):
        return shlex.join(["kubectl", step.action, "--", *(step.nodes or ())])
    if step.action == "drain":
        return shlex.join(["kubectl", "drain", "--ignore-daemonsets", "--", step.node or ""])
    return ""


def _run(steps: list[Step], spares: set[str]) -> str:
    first, nodes = steps[0], [each.node or "" for each in steps]
    if first.action == "add-node":
        types = Counter(each.node_type for each in steps)
        listed = some([f"{count:,} x {name}" for name, count in types.items()])
        return f"Add {listed} to the pool {first.pool}"
    if first.action == "drain":
        pace = ", one at a time" if len(nodes) > 1 else ""
        if staying := [node for node in nodes if node in spares]:
            return f"Drain {some(nodes)}{pace}, and remove all but {some(staying)}"
        return f"Drain and remove {some(nodes)}{pace}"
    if first.action == "resize" and len(steps) > 1:
        return f"Resize {counted(len(steps), 'workload')} in turn, and wait for each rollout"
    return "; ".join(each.description for each in steps[:3]) + ("; ..." if steps[3:] else "")
