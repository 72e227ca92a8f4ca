"""The report of `pack`."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tonnage.model.wording import counted, some
from tonnage.packing.result import Fragmentation, IdleGpus, PackResult, PolicySummary
from tonnage.report.csv import render_csv
from tonnage.report.formatting import number, share
from tonnage.report.layout import (
    Block,
    Cell,
    Chart,
    Code,
    Column,
    Figure,
    Notes,
    Report,
    Table,
    Tile,
    TileMap,
    Trace,
    left_out,
    numeric_columns,
    shown_in,
)

_NOUNS = {"gpu": "GPUs", "cpu": "CPU", "pods": "pod slots"}
_IDLE_TITLES = {
    "fragments": "Fragments",
    "no_cpu": "No CPU",
    "no_memory": "No memory",
    "other_resource": "Other limit",
    "wrong_model": "Wrong model",
    "not_needed": "Not needed",
}
_MAX_CURVES = 10
_MAX_TILES = 2000


def view(result: PackResult) -> Report:
    blocks: list[Block] = [
        *_fragmentation(result.fragmentation),
        _summary_table(result),
        Notes("The best that any packing could do", _bounds(result)),
        shown_in("verbose", _idle_table(result)),
        Notes("No node could ever hold", _never_fit(result), "warning", brief_items=8),
        *_charts(result),
        *_scheduler(result),
        Notes("Not honoured, so less may fit", [str(x) for x in result.unmodelled], "warning"),
        Notes("Notes", [*result.notes, *_hints(result)], "muted"),
        left_out(result.skipped),
    ]
    headline = " ".join([*_stranded(result.fragmentation), _headline(result)])
    return Report("tonnage pack", headline, blocks, _runs_table(result), _figures(result))


def assignments_csv(result: PackResult) -> str:
    """With several runs, each row also names its own."""
    assert result.assignments is not None
    names = result.assignments.columns[: 3 if len(result.runs) == 1 else None]
    rows = result.assignments.select(names).cast(str).fill_null("").rows()  # type: ignore[arg-type]
    return render_csv(Table("", [Column(name) for name in names], rows))


def _lead(result: PackResult) -> str:
    return _NOUNS.get(result.lead_resource, result.lead_resource)


def _seeds(result: PackResult) -> int:
    return len(result.runs) // len(result.summary)


def _label(each: PolicySummary) -> str:
    if each.order == "arrival":
        return f"{each.policy} in arrival order"
    return f"{each.policy}, {each.order} first,"


def _headline(result: PackResult) -> str:
    best = result.summary[0]
    pods = counted(round(best.placed + best.unplaced), "pod")
    count = f"{best.placed:,.0f} of {pods}" if best.unplaced else f"all {pods}"
    text = f"On {counted(result.nodes, 'node')}, {_label(best)} places {count}"
    if best.lead_allocated is not None:
        text += f" and allocates {best.lead_allocated:.1%} of the {_lead(result)}"
    most = max(result.summary, key=lambda each: each.placed)
    if most.placed > 1.02 * best.placed and most.lead_allocated is not None:
        text += (
            f"; {_label(most)} places {most.placed:,.0f} and allocates {most.lead_allocated:.1%}"
        )
    if result.never_fit:
        text += f". No node could ever hold {counted(len(result.never_fit), 'pod')}"
    return text + "."


def _stranded(found: Fragmentation | None) -> Iterator[str]:
    if found is None:
        return
    gpus = f"{round(found.free_gpus, 2):,g} GPU{'' if found.free_gpus == 1 else 's'}"
    text = f"{gpus} free, {counted(found.free_nodes, 'whole node')} free"
    if found.moves:
        frees = "frees" if len(found.moves) == 1 else "free"
        nodes = counted(len(found.freed_nodes), "more node" if found.free_nodes else "node")
        text += f"; {counted(len(found.moves), 'move')} {frees} {nodes}"
    elif found.stranded_gpus:
        text += "; no move frees one" if found.optimal else "; no move was found that frees one"
    yield f"{text}."
    if found.stranded_gpus:
        yield f"Nodes that are partly in use strand {round(found.stranded_gpus, 2):,g} of the GPUs."


def _fragmentation(found: Fragmentation | None) -> list[Block]:
    if found is None:
        return []
    rows: list[list[Cell | str]] = [[x.pod, x.from_node, x.to_node] for x in found.moves]
    caption = (
        f"{'The fewest' if found.optimal else 'The best found, and perhaps not the fewest'}. "
        "The scheduler chooses an evicted pod's node, so cordon all but its target first."
    )
    columns = [Column("Pod"), Column("From"), Column("To")]
    stuck = [f"{each.node}: {each.reason}" for each in found.stuck]
    return [
        Table("Moves that free whole nodes", columns, rows, brief_rows=10, caption=caption),
        Notes("Partly used nodes that cannot be freed", stuck, brief_items=5),
    ]


def _figures(result: PackResult) -> list[Figure]:
    best, bounds = result.summary[0], result.bounds
    ceiling = f"ceiling {share(bounds.allocated_ceiling).text}"
    return [
        Figure("Pods placed", f"{best.placed:,.0f}", f"{best.unplaced:,.0f} not placed"),
        Figure(f"{_lead(result)} allocated", share(best.lead_allocated).text, ceiling),
        Figure("First rejection", share(best.first_rejection_load).text, "demand over capacity"),
        Figure(
            "Nodes for every pod", f"{bounds.nodes_needed:,}", f"at least; {result.nodes:,} now"
        ),
    ]


def _summary_table(result: PackResult) -> Table:
    rows = result.summary
    figures = {
        "Placed": [number(each.placed) for each in rows],
        "Not placed": [number(each.unplaced) for each in rows],
        "GPU": [share(each.allocated.gpu) for each in rows],
        "CPU": [share(each.allocated.cpu) for each in rows],
        "Memory": [share(each.allocated.memory) for each in rows],
        "First rejection": [share(each.first_rejection_load) for each in rows],
    }
    if result.lead_resource not in ("gpu", "cpu", "memory"):
        figures[_lead(result)] = [share(each.lead_allocated) for each in rows]
    caption = "Shares are of capacity."
    if any(each.first_rejection_load is not None for each in rows):
        caption += " The first rejection is the demand when a pod found no room."
    if deviations := [each.lead_deviation for each in rows if each.lead_deviation is not None]:
        caption += (
            f" Means of {_seeds(result)} seeds, whose standard deviation is up to "
            f"{100 * max(deviations):.1f} points."
        )
    known = {
        key: cells for key, cells in figures.items() if any(c.value is not None for c in cells)
    }
    return _by_run("What each policy places", rows, known, caption)


def _by_run(
    title: str, rows: Sequence[PolicySummary], figures: dict[str, list[Cell]], caption: str
) -> Table:
    columns = [Column("Policy"), Column("Order"), *numeric_columns(*figures)]
    cells: list[list[Cell | str]] = [
        [each.policy, each.order, *(column[row] for column in figures.values())]
        for row, each in enumerate(rows if figures else ())
    ]
    return Table(title, columns, cells, caption=caption)


def _idle_causes(result: PackResult) -> dict[str, list[float]]:
    causes = {
        _IDLE_TITLES[cause.name]: [getattr(each.idle_gpus, cause.name) for each in result.summary]
        for cause in dataclasses.fields(IdleGpus)
    }
    return {title: gpus for title, gpus in causes.items() if max(gpus) >= 0.005}


def _idle_table(result: PackResult) -> Table:
    figures = {title: [number(x, 2) for x in gpus] for title, gpus in _idle_causes(result).items()}
    caption = "By what stops the waiting pod that comes nearest to using them."
    if _IDLE_TITLES["wrong_model"] in figures:
        caption += " Wrong model includes selectors, taints and cordons."
    return _by_run("Idle GPUs", result.summary, figures, caption)


def _bounds(result: PackResult) -> list[str]:
    bounds, best, items = result.bounds, result.summary[0], []
    if bounds.allocated_ceiling is not None and best.lead_allocated is not None:
        gain = 100 * max(bounds.allocated_ceiling - best.lead_allocated, 0)
        items.append(
            f"No choice of these pods allocates over {bounds.allocated_ceiling:.1%} of the "
            f"{_lead(result)} ({gain:.1f} points above the best run)."
        )
    if best.unplaced:
        items.append(f"No choice of them places over {bounds.placed_ceiling:,.0f}.")
    if bounds.no_rejection_load is not None:
        items.append(
            f"The whole mix, with no pod turned away, fits up to {bounds.no_rejection_load:.1%} "
            "load at most."
        )
    if bounds.nodes_needed:
        pods = "The pods that can fit" if result.never_fit else "All the pods"
        items.append(f"{pods} need at least {counted(bounds.nodes_needed, 'node')} of these types.")
    return items


def _hints(result: PackResult) -> list[str]:
    if result.runs[0].placed and all(run.unplaced == run.never_fit for run in result.runs):
        return ["No pod lacked room. --load 1.3 --seeds 10 shows how much more of this mix fits."]
    return []


def _never_fit(result: PackResult) -> list[str]:
    by_reason = defaultdict(list)
    for each in result.never_fit:
        by_reason[each.reason].append(each.pod)
    return [f"{some(pods)}: {reason}" for reason, pods in by_reason.items()]


def _charts(result: PackResult) -> list[Block]:
    charts: list[Block] = []
    curves = [curve for curve in result.curves[:_MAX_CURVES] if curve.load]
    if curves:
        traces = [Trace(each.name, [100 * x for x in each.load], each.allocated) for each in curves]
        if (ceiling := result.bounds.allocated_ceiling) is not None:
            ends = [100 * curves[0].load[0], 100 * curves[0].load[-1]]
            traces.append(Trace("ceiling", ends, [ceiling, ceiling], dashed=True))
        axes = "Demand so far, % of capacity", f"{_lead(result)} allocated"
        caption = "The first seed." if _seeds(result) > 1 else ""
        title = "Allocation as pods arrive"
        charts.append(Chart(title, "line", traces, *axes, y_is_share=True, caption=caption))
    if causes := _idle_causes(result):
        names = [f"{each.policy}, {each.order}" for each in result.summary]
        bars = [Trace(title, names, gpus) for title, gpus in causes.items()]
        charts.append(Chart("Why GPUs are idle", "stacked-bar", bars, y_title="GPUs"))
    if result.nodes <= _MAX_TILES:
        tiles = [Tile(name, "", (x.gpu, x.cpu, x.memory)) for name, x in result.node_shares.items()]
        panel = result.curves[0].name, tiles
        charts.append(TileMap("Nodes after packing", ("GPU", "CPU", "Memory"), [panel]))
    return charts


def _scheduler(result: PackResult) -> list[Block]:
    if result.scheduler is None:
        return []
    titles = ("Placed", _lead(result), "First rejection")
    columns = [Column("Configuration"), *numeric_columns(*titles)]
    rows: list[list[Cell | str]] = [
        [x.policy, number(x.placed), share(x.lead_allocated), share(x.first_rejection_load)]
        for x in result.scheduler.tried
    ]
    caption = (
        "In order of arrival, with ties drawn at random; --seeds shows whether a lead is luck. "
        "--scheduler-config FILE writes the first."
    )
    return [
        Table("What kube-scheduler can do", columns, rows, 4, caption),
        Code("KubeSchedulerConfiguration", result.scheduler.configuration, "yaml", shown="page"),
    ]


def _runs_table(result: PackResult) -> Table:
    titles = ["policy", "order", "seed", "placed", "unplaced", "never_fit", "nodes_used"]
    titles += ["gpu_allocated", "cpu_allocated", "memory_allocated", "first_rejection_load"]
    titles += [f"idle_gpus_{cause}" for cause in _IDLE_TITLES]
    rows: list[list[Cell | str]] = [
        [
            run.policy,
            run.order,
            *map(number, (run.seed, run.placed, run.unplaced, run.never_fit, run.nodes_used)),
            *map(share, (run.allocated.gpu, run.allocated.cpu, run.allocated.memory)),
            share(run.first_rejection_load),
            *map(number, dataclasses.astuple(run.idle_gpus)),
        ]
        for run in result.runs
    ]
    return Table("Runs", [Column(title) for title in titles], rows)
