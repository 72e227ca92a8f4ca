"""Runs one log on one layout to its end, and keeps what became of each job."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.events.state import AMOUNTS, NEVER, NONE
from tonnage.engine.kernel import Flags, Floats, Ints, Longs
from tonnage.model.job import JobLog
from tonnage.model.node import Node
from tonnage.progress import Advance
from tonnage.simulation.admission import AdmissionOutcome
from tonnage.simulation.cell import CellTotals, SimulatedCell
from tonnage.simulation.control import ControlledSimulation
from tonnage.simulation.controllers.driver import Controller, drive, next_time
from tonnage.simulation.controllers.failures import FailureRate, NodeFailures, Outage, draw_outages
from tonnage.simulation.controllers.resizing import Resizes
from tonnage.simulation.controllers.service_ends import ServiceEnds
from tonnage.simulation.controllers.usage import UsageSteps
from tonnage.simulation.demand import TaskDemand, generated_demand
from tonnage.simulation.nodes import (
    Contention,
    NodeLayout,
    Part,
    as_servers,
    find_contention,
    node_amounts,
)
from tonnage.simulation.settings import Settings
from tonnage.simulation.shapes import Obstacle
from tonnage.simulation.slurm import separate_queues

#: The last column of `JobReplay.areas`.
WAITING = AMOUNTS

_TAIL_GROWTH = 1.1


@dataclass(frozen=True, kw_only=True)
class Dynamics:
    """What happens in a run besides arrivals and ends: usage, resizes and node failures."""

    demand: TaskDemand | None = None
    #: Whether usage is made up for each log, where there is no `demand`.
    generates_usage: bool = False
    failures: FailureRate | None = None
    #: The strategy that the demand's resizes came from.
    autopilot: str | None = None


@dataclass(frozen=True, kw_only=True)
class JobReplay:
    """What became of each job in one run."""

    #: With the durations that jobs have on this layout.
    log: JobLog
    contention: Contention
    #: [amount]: what the nodes have, before any overcommit.
    capacity: Floats
    #: By job. One with an obstacle never ran, and its times are `NONE`.
    obstacles: Flags
    start_us: Longs
    end_us: Longs
    evictions: Ints
    lost_us: Longs
    #: [time, amounts and waiting]: `Simulation.areas` at each of the times.
    times_us: Longs
    areas: Floats
    cell: CellTotals | None = None
    admission: AdmissionOutcome | None = None


def replay(
    log: JobLog,
    layout: NodeLayout,
    settings: Settings,
    times_us: Longs,
    on_progress: Advance | None = None,
    dynamics: Dynamics | None = None,
) -> JobReplay:
    """`times_us` are evenly spaced. More follow, further apart, until the last job has ended.

    `dynamics` need a layout of one part.
    """
    log = layout.slowed(log)
    contention = find_contention(log, layout.nodes)
    if contention.by_server:
        log, servers = as_servers(log, layout.nodes)
        layout = NodeLayout(servers, layout.split, layout.partitions)
    columns = _Columns(len(log))
    histories = []
    for nodes, jobs in _parts(log, layout, settings, dynamics):
        simulation = ControlledSimulation(
            log if jobs is None else log.take(jobs), nodes, settings, contention.main_amount
        )
        cell, controllers = _new_cell(simulation, log, nodes, dynamics)
        if not controllers:
            simulation.pool_nodes()
        histories.append(_run(cell, controllers, times_us, on_progress))
        columns.add(simulation, jobs)
    longest = max(map(len, histories))
    padded = [np.pad(areas, ((0, longest - len(areas)), (0, 0)), "edge") for areas in histories]
    return JobReplay(
        log=cell.as_run(log) if controllers else log,
        contention=contention,
        capacity=node_amounts(layout.nodes).sum(axis=0) * layout.split,
        **columns.by_name,
        times_us=np.fromiter(_times(times_us), np.int64, longest),
        areas=np.sum(padded, axis=0),
        cell=cell.totals() if controllers else None,
        admission=simulation.admission_outcome(),
    )


def controllers_of(
    cell: SimulatedCell, demand: TaskDemand | None, outages: Sequence[Outage]
) -> list[Controller[SimulatedCell]]:
    """In the order in which they act at one instant. Usage is last, so that it sees the rest."""
    controllers = [
        ServiceEnds(cell.simulation.log) if demand and demand.services else None,
        Resizes(demand.resizes) if demand else None,
        NodeFailures(cell, outages),
        UsageSteps(cell, demand) if demand else None,
    ]
    return [each for each in controllers if each is not None]


def run_cell(
    cell: SimulatedCell,
    controllers: Sequence[Controller[SimulatedCell]],
    until_us: int = NEVER,
    on_progress: Advance | None = None,
) -> None:
    """Take the controllers' steps and the event loop's events, up to and at this time."""
    simulation = cell.simulation
    finished = simulation.finished
    for _ in drive(cell, controllers, until_us):
        if on_progress is not None:
            on_progress(simulation.finished - finished)
            finished = simulation.finished
    simulation.run(until_us, on_progress)


def _parts(
    log: JobLog, layout: NodeLayout, settings: Settings, dynamics: Dynamics | None
) -> Iterable[Part]:
    """Quotas and fair shares count what a team holds in all partitions, so those run as one."""
    counts_teams = settings.quotas or settings.batch_limit or settings.order.fair_between
    if log.scheduler != "slurm" or layout.partitions or dynamics or settings.queues or counts_teams:
        return layout.parts(log)
    return separate_queues(log, layout.all_nodes)


def _new_cell(
    simulation: ControlledSimulation, log: JobLog, nodes: Sequence[Node], dynamics: Dynamics | None
) -> tuple[SimulatedCell, list[Controller[SimulatedCell]]]:
    if dynamics is None or not simulation.log:
        return SimulatedCell(simulation, nodes, None), []
    demand, seed = dynamics.demand, simulation.settings.seed
    if demand is None and dynamics.generates_usage:
        demand = generated_demand(log, seed)
    outages = draw_outages(dynamics.failures, len(nodes), log, seed) if dynamics.failures else []
    cell = SimulatedCell(simulation, nodes, demand)
    return cell, controllers_of(cell, demand, outages)


def _times(even: Longs) -> Iterator[int]:
    yield from even.tolist()
    time, step = int(even[-1]), max(int(even[1] - even[0]), 1000)
    while True:
        time += step
        step = int(step * _TAIL_GROWTH)
        yield time


def _run(
    cell: SimulatedCell,
    controllers: Sequence[Controller[SimulatedCell]],
    times_us: Longs,
    on_progress: Advance | None,
) -> Floats:
    """Run to the end, and return `Simulation.areas` at each of the times."""
    simulation, areas = cell.simulation, []
    for time in _times(times_us):
        if simulation.log and time >= simulation.now_us:
            run_cell(cell, controllers, time, on_progress)
        areas.append(simulation.areas())
        if simulation.done and len(areas) >= len(times_us):
            break
        if simulation.stuck and next_time(controllers) == NEVER:
            raise RuntimeError("jobs are waiting, and nothing is running or will arrive")
    return np.array(areas)


class _Columns:
    """Gathers the outcomes of a layout's parts in the order of the whole log."""

    def __init__(self, count: int) -> None:
        self._count = count
        self.by_name: dict[str, NDArray[Any]] = {}

    def add(self, simulation: ControlledSimulation, jobs: NDArray[np.intp] | None) -> None:
        self._put("obstacles", simulation.obstacles, jobs, Obstacle.NO_PARTITION)
        if len(simulation.log) < len(simulation.obstacles):
            ran = np.flatnonzero(simulation.obstacles == 0)
            jobs = ran if jobs is None else jobs[ran]
        outcomes = simulation.outcomes
        self._put("start_us", outcomes.start, jobs, NONE)
        self._put("end_us", outcomes.end, jobs, NONE)
        self._put("evictions", outcomes.evictions, jobs, 0)
        self._put("lost_us", simulation.lost_us(), jobs, 0)

    def _put(
        self, name: str, values: NDArray[Any], jobs: NDArray[np.intp] | None, rest: int
    ) -> None:
        if jobs is None:
            self.by_name[name] = values
            return
        if name not in self.by_name:
            self.by_name[name] = np.full(self._count, rest, values.dtype)
        self.by_name[name][jobs] = values
