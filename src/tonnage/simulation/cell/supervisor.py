"""Drives the event loop through a cell's usage, failures and resizes."""

import dataclasses
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tonnage.engine.events.state import NEVER
from tonnage.engine.kernel import Floats, Longs
from tonnage.errors import InputError
from tonnage.model.job import JobLog
from tonnage.model.node import Node
from tonnage.model.tier import Tier
from tonnage.model.units import STEPS_PER_DAY
from tonnage.progress import Advance
from tonnage.simulation.cell.failures import draw_outages
from tonnage.simulation.cell.generated import generated_demand
from tonnage.simulation.cell.metering import Metering
from tonnage.simulation.cell.plan import (
    STEP_US,
    CellPlan,
    Demand,
    Outage,
    Resize,
    last_end_us,
)
from tonnage.simulation.cell.resizing import resize_tasks
from tonnage.simulation.fleet import node_amounts
from tonnage.simulation.steering import SteeredSimulation
from tonnage.usage.grid import MAX_DAYS

#: Why a task was evicted.
CAUSES = PREEMPTION, MEMORY, RESIZE, FAILURE = range(4)


@dataclass(frozen=True, kw_only=True)
class CellTotals:
    #: [tier, cause]
    evictions: Floats
    #: [tier]: time spent making progress, and time lost on nodes times the cores first requested.
    task_us: Floats
    lost_core_us: Floats
    #: [tier]: time from submission to end.
    alive_us: Floats
    #: [amount]
    capacity: Floats
    failures: int
    resizes: int
    #: [period, tier, column] and each period's steps. None where usage is not followed.
    usage: Floats | None
    steps: Floats


class Supervisor:
    def __init__(
        self,
        simulation: SteeredSimulation,
        nodes: Sequence[Node],
        demand: Demand | None = None,
        outages: Sequence[Outage] = (),
    ) -> None:
        self._simulation, self._room = simulation, node_amounts(nodes)
        self._evictions = np.zeros((len(Tier), len(CAUSES)))
        self._undone_us = np.zeros(len(simulation.log), np.int64)
        self._failures, self._resizes = len(outages), 0
        self._metering = None
        events: list[tuple[int, Callable[[], None]]] = []
        if demand is not None:
            self._tasks = demand.tasks[simulation.obstacles == 0]
            self._metering = Metering(simulation, demand, self._tasks, self._room)
            events += self._ends() if demand.services else []
            events += [(each.time_us, partial(self._resize, each)) for each in demand.resizes]
        events += [(each.end_us, partial(simulation.bring_up, each.node)) for each in outages]
        events += [(each.start_us, partial(self._fail, each.node)) for each in outages]
        self._events = deque(sorted(events, key=lambda event: event[0]))

    @property
    def stuck(self) -> bool:
        return self._simulation.stuck and min(self._next_times()) == NEVER

    def run(self, until_us: int = NEVER, on_progress: Advance | None = None) -> None:
        """At one instant: this class's events, then those of the loop, then the step of usage."""
        simulation = self._simulation
        while (time := min(self._next_times())) <= until_us and time < NEVER:
            finished = simulation.finished
            if time == self._next_times()[0]:
                simulation.run_until_just_before(time)
                self._events.popleft()[1]()
            elif self._metering is not None:
                before_us = min(self._next_times()[0], until_us + 1)
                self._count(self._metering.take_steps(before_us), MEMORY)
            if on_progress is not None:
                on_progress(simulation.finished - finished)
        simulation.run(until_us, on_progress)

    def as_run(self, log: JobLog) -> JobLog:
        """The whole log, with each service as long as the time for which it served."""
        durations = log.duration_us.copy()
        durations[self._simulation.obstacles == 0] -= self._undone_us
        return dataclasses.replace(log, duration_us=durations)

    def totals(self) -> CellTotals:
        simulation, log = self._simulation, self._simulation.log

        def by_tier(values: Floats | Longs) -> Floats:
            return np.bincount(log.tier, values, len(Tier)).astype(np.float64)

        evictions, lost_us = self._evictions.copy(), simulation.lost_us()
        every_cause = by_tier(simulation.outcomes.evictions.astype(np.int64))
        evictions[:, PREEMPTION] = every_cause - evictions.sum(axis=1)
        usage, steps = None, np.zeros(0)
        if self._metering is not None:
            usage, width = self._metering.meter.totals, self._metering.meter.steps_per_period
            steps = np.minimum(self._metering.steps - np.arange(len(usage)) * float(width), width)
        return CellTotals(
            evictions=evictions,
            task_us=by_tier(log.duration_us - self._undone_us),
            lost_core_us=by_tier(lost_us * (log.cpu_milli / 1000)),
            alive_us=by_tier(simulation.outcomes.end - log.submit_us),
            capacity=self._room.sum(axis=0),
            failures=self._failures,
            resizes=self._resizes,
            usage=usage,
            steps=steps,
        )

    def _next_times(self) -> tuple[int, int]:
        event_us = self._events[0][0] if self._events else NEVER
        return event_us, NEVER if self._metering is None else self._metering.next_us

    def _ends(self) -> list[tuple[int, Callable[[], None]]]:
        log = self._simulation.log
        order = np.argsort(log.submit_us + log.duration_us, kind="stable")
        times, firsts = np.unique((log.submit_us + log.duration_us)[order], return_index=True)
        return [
            (time, partial(self._simulation.end, jobs, self._undone_us))
            for time, jobs in zip(times.tolist(), np.split(order, firsts[1:]), strict=False)
        ]

    def _fail(self, node: int) -> None:
        self._count(self._simulation.take_down(node), FAILURE)

    def _resize(self, resize: Resize) -> None:
        placeable = self._simulation.obstacles == 0
        kept = placeable[resize.jobs]
        jobs = (np.cumsum(placeable) - 1)[resize.jobs[kept]]
        wanted = np.column_stack([resize.cpu_milli, resize.memory_bytes])[kept]
        evicted, unchanged = resize_tasks(self._simulation, jobs, wanted)
        self._count(evicted, RESIZE)
        changed = ~np.isin(jobs, unchanged)
        self._tasks["cpu_cap"][jobs[changed]] = resize.cpu_cap[kept][changed]
        self._tasks["memory_limit"][jobs[changed]] = resize.memory_limit[kept][changed]
        self._resizes += int(changed.sum())

    def _count(self, evicted: Longs, cause: int) -> None:
        if len(evicted):
            np.add.at(self._evictions[:, cause], self._simulation.log.tier[evicted], 1)


def supervise(
    simulation: SteeredSimulation, log: JobLog, nodes: Sequence[Node], plan: CellPlan
) -> Supervisor:
    demand, seed = plan.demand, simulation.settings.seed
    if demand is None and plan.generates_usage:
        demand = generated_demand(log, seed)
    if demand and last_end_us(log) - log.submit_us[0] > MAX_DAYS * STEPS_PER_DAY * STEP_US:
        raise InputError(f"usage can be followed for at most {MAX_DAYS:,} days", log.source)
    outages = draw_outages(plan.failures, len(nodes), log, seed) if plan.failures else []
    return Supervisor(simulation, nodes, demand, outages)
