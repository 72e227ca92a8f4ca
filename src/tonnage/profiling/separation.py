"""What keeping hogs apart from mice would do to waits, by replaying the log."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tonnage import progress
from tonnage.model.job import SECOND_US, JobLog
from tonnage.model.node import Node
from tonnage.profiling.shares import largest_first
from tonnage.profiling.skew import top_count
from tonnage.simulation.jobs import amount_columns
from tonnage.simulation.nodes import find_contention
from tonnage.simulation.orders import Order
from tonnage.simulation.settings import Settings
from tonnage.simulation.simulator import Simulation

Seconds = NDArray[np.float64]


@dataclass(frozen=True)
class Separation:
    """One arrangement's waits. Hogs are the largest 1% of jobs by resource-hours."""

    #: `together`, `mice-first` (hogs queue behind all mice) or `own-nodes`.
    arrangement: str
    #: For `own-nodes`: how many the hogs have, in proportion to their work.
    hog_nodes: int | None
    mice_mean_wait_seconds: float
    mice_p99_wait_seconds: float
    hogs_mean_wait_seconds: float
    mean_wait_seconds: float


def separate_hogs(log: JobLog, nodes: Sequence[Node]) -> tuple[list[Separation], list[str]]:
    """The arrangements, and notes on what could not be simulated."""
    log = dataclasses.replace(log, priority=None)
    main = find_contention(log, nodes).main_amount
    together, notes = _waits(log, nodes, Settings(), main), []
    if unfit := int(np.isnan(together).sum()):
        notes.append(f"Jobs that do not fit the nodes, and are left out of the waits: {unfit:,}.")
        log, together = log.take(~np.isnan(together)), together[~np.isnan(together)]
    work = amount_columns(log)[main] * log.duration_us.astype(np.float64)
    if len(log) < 2 or not work.any():
        return [], notes
    is_hog = np.zeros(len(log), bool)
    is_hog[largest_first(work, top_count(len(log), 100))] = True

    mice_first = Settings(order=Order("mice-first", lambda *_: is_hog.astype(np.float64)))
    rows = [
        _summary("together", None, together, is_hog),
        _summary("mice-first", None, _waits(log, nodes, mice_first, main), is_hog),
    ]
    if len(nodes) > 1:
        count = min(max(round(len(nodes) * work[is_hog].sum() / work.sum()), 1), len(nodes) - 1)
        apart = _waits_apart(log, nodes, is_hog, count, main)
        if np.isnan(apart).any():
            notes.append("Hogs cannot have their own nodes: some jobs would not fit their side.")
        else:
            rows.append(_summary("own-nodes", count, apart, is_hog))
    return rows, notes


def _waits(log: JobLog, nodes: Sequence[Node], settings: Settings, main: int) -> Seconds:
    """NaN for a job that can never start."""
    simulation, waits = Simulation(log, nodes, settings, main), np.full(len(log), np.nan)
    if len(ran := simulation.log):
        with progress.task("Simulating waits", len(ran)) as advance:
            simulation.run(on_progress=advance)
        waits[simulation.obstacles == 0] = (simulation.outcomes.start - ran.submit_us) / SECOND_US
    return waits


def _waits_apart(
    log: JobLog, nodes: Sequence[Node], is_hog: NDArray[np.bool_], hog_nodes: int, main: int
) -> Seconds:
    # Taken evenly from the list, so that both sides get their share of each type of node.
    for_hogs = {len(nodes) * index // hog_nodes for index in range(hog_nodes)}
    waits = np.zeros(len(log))
    for side in (True, False):
        own = [node for index, node in enumerate(nodes) if (index in for_hogs) == side]
        waits[is_hog == side] = _waits(log.take(is_hog == side), own, Settings(), main)
    return waits


def _summary(
    arrangement: str, hog_nodes: int | None, waits: Seconds, is_hog: NDArray[np.bool_]
) -> Separation:
    mice, hogs = waits[~is_hog], waits[is_hog]
    figures = mice.mean(), np.quantile(mice, 0.99), hogs.mean(), waits.mean()
    return Separation(arrangement, hog_nodes, *map(float, figures))
