"""What there is to pack: the nodes with what already runs on them, and the pods in order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tonnage.engine import packer
from tonnage.engine.devices import GPU_ROW
from tonnage.engine.kernel import Floats, Ints, Longs
from tonnage.engine.ledger import PODS_ROW
from tonnage.errors import InputError
from tonnage.model import gpus
from tonnage.model.cluster import Cluster
from tonnage.model.node import Node
from tonnage.model.selectors import GPU_MODEL, Requirement
from tonnage.model.wording import counted, some
from tonnage.packing.cluster_pods import EXTENDED, Selection, pod_rows
from tonnage.packing.pool import Demands, Pool, build_pool
from tonnage.scheduling.interning import RowTable, int32s
from tonnage.scheduling.node_index import NodeIndex
from tonnage.scheduling.resource_arrays import SCORE_FLOORS


@dataclass(frozen=True)
class Residents:
    """Pods that are on their nodes before the packing starts."""

    sizes: Ints
    nodes: Ints
    held: Longs


@dataclass(frozen=True)
class Problem:
    node_names: list[str]
    #: The pods to pack, whose sizes are `pool.size_of`.
    pod_names: pl.Series
    #: With only the pods that come with a node, and with those that run there too.
    bare: Pool
    pool: Pool
    daemons: Residents
    running: Residents
    #: [size]: whether any node could hold it, were there nothing else to pack.
    possible: NDArray[np.bool_]
    #: The ledger row that load and order are measured in.
    lead: int
    notes: list[str]

    @property
    def capacity(self) -> Floats:
        totals: Floats = self.pool.ledger.allocatable.sum(axis=1)
        return totals


def build_problem(
    nodes: Sequence[Node], cluster: Cluster, chosen: Selection, lists: Sequence[pl.DataFrame]
) -> Problem:
    """The cluster's waiting pods come first, then each of the `pod_frame` lists."""
    nodes = [gpus.with_standard_gpus(node) for node in nodes]
    index = NodeIndex(nodes)
    refusals = RowTable(np.zeros(len(nodes), np.uint8))
    pods = [*chosen.daemons, *chosen.running, *chosen.waiting]
    parts = [pod_rows(pods, cluster, index, refusals)] if pods else []
    parts += [_with_defaults(rows, refusals.number(index.cordoned)) for rows in lists]
    first_running, first_waiting = len(chosen.daemons), len(pods) - len(chosen.waiting)
    if sum(map(len, parts)) == first_waiting:
        raise InputError("there are no pods to pack; name a file of them, or use --generate")
    rows = pl.concat(parts, how="diagonal_relaxed").fill_null(0)
    memory = np.array([gpus.device_memory(node) for node in nodes])
    demands = _demands(rows, index, refusals)
    everything = build_pool(nodes, demands, memory if rows["gpu_memory"].max() else None)

    sizes, homes = everything.size_of, int32s(rows["home"].to_numpy())
    bare = everything._replace(size_of=sizes[first_waiting:])
    daemons = _settle(bare, sizes[:first_running], homes[:first_running])
    pool = bare.copy()
    running = _settle(pool, sizes[first_running:first_waiting], homes[first_running:first_waiting])
    possible = np.zeros(len(pool.sizes.request), np.uint8)
    packer.mark_fitting_sizes(bare.ledger, bare.sizes, bare.devices, possible)
    return Problem(
        node_names=[node.name for node in nodes],
        pod_names=rows["name"][first_waiting:],
        bare=bare,
        pool=pool,
        daemons=daemons,
        running=running,
        possible=possible.astype(bool),
        lead=_lead_row(pool),
        notes=_notes(nodes, pool, running, has_lists=bool(lists)),
    )


def _with_defaults(rows: pl.DataFrame, node_class: int) -> pl.DataFrame:
    floored = {
        f"floored_{name}": pl.col(name).replace(0, floor) for name, floor in SCORE_FLOORS.items()
    }
    return rows.with_columns(node_class=node_class, home=0, **floored)


def _demands(rows: pl.DataFrame, index: NodeIndex, refusals: RowTable) -> Demands:
    classes = rows.select("node_class", "gpu_models").unique(maintain_order=True)
    by_selectors = refusals.array()
    narrowed = [
        refusals.number(by_selectors[row] | _other_models(index, models))
        for row, models in classes.iter_rows()
    ]
    classes = classes.with_columns(narrowed=pl.Series(narrowed))
    rows = rows.join(classes, ["node_class", "gpu_models"], "left", maintain_order="left")
    amounts = ("cpu", "memory", "gpus", "gpu_share", "gpu_memory")
    columns: dict[str, Any] = {name: rows[name].to_numpy() for name in amounts}
    return Demands(
        **columns,
        extended={
            column.removeprefix(EXTENDED): rows[column].to_numpy()
            for column in sorted(rows.columns)
            if column.startswith(EXTENDED)
        },
        node_class=rows["narrowed"].to_numpy(),
        refusals=refusals.array(),
        floored=rows.select("floored_cpu", "floored_memory").to_numpy(),
    )


def _other_models(index: NodeIndex, models: str) -> NDArray[np.bool_]:
    names = tuple(name.strip() for name in models.split("|") if name.strip())
    return ~index.selected((Requirement(GPU_MODEL, "In", names),) if names else ())


def _settle(pool: Pool, sizes: Ints, nodes: Ints) -> Residents:
    """A dump does not say which GPU a pod shares, so the largest shares go first, tightly."""
    order = np.argsort(-pool.devices.share.min(axis=1)[sizes], kind="stable")
    placed = Residents(sizes[order], nodes[order], np.zeros(len(order), np.int64))
    if len(order):
        packer.pin_stream(
            pool.ledger, pool.sizes, pool.devices, placed.sizes, placed.nodes, placed.held
        )
    return placed


def _lead_row(pool: Pool) -> int:
    """GPUs if pods ask for them and nodes have them; otherwise whatever is in most demand."""
    request = pool.sizes.request
    demand = np.bincount(pool.size_of, minlength=len(request)) @ request
    capacity = pool.ledger.allocatable.sum(axis=1)
    pressure = np.divide(demand, capacity, out=np.zeros(len(demand)), where=capacity > 0)
    if pressure[GPU_ROW]:
        return GPU_ROW
    return int(pressure.argmax()) if pressure.any() else PODS_ROW


def _notes(nodes: Sequence[Node], pool: Pool, running: Residents, *, has_lists: bool) -> list[str]:
    notes = []
    if sliced := [node.name for node in nodes if gpus.is_time_sliced(node)]:
        notes.append(f"Each time-sliced replica counts as a GPU of its own: {some(sliced)}.")
    if has_lists and any(node.taints for node in nodes):
        notes.append("Pods from tables and --generate are taken to tolerate every taint.")
    if pool.devices.slots.any():
        notes.append("Which GPU each running pod shares is a guess: they are packed tightly.")
    if over := np.unique(running.nodes[running.held == packer.OVERFLOWED]).tolist():
        notes.append(
            f"Running pods do not fit the GPUs of {counted(len(over), 'node')}, whose idle GPU is "
            f"therefore a guess: {some([nodes[each].name for each in over])}."
        )
    return notes
