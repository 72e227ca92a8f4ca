"""Applies tasks' usage every five minutes, with the throttling and evictions that follow."""

import numpy as np

from tonnage.engine.events.node_pressure import (
    COLUMNS,
    NODE_LOAD,
    RESIDENT,
    UsageMeter,
    meter_steps,
)
from tonnage.engine.events.state import CPU_AMOUNT, MEMORY_AMOUNT, NEVER, Records
from tonnage.engine.kernel import Longs
from tonnage.errors import InputError
from tonnage.model.tier import Tier
from tonnage.model.units import STEPS_PER_DAY
from tonnage.simulation.cell import Cause, SimulatedCell
from tonnage.simulation.demand import STEP_US, TaskDemand
from tonnage.simulation.jobs import last_end_us
from tonnage.usage.grid import MAX_DAYS

#: Totals are kept for at most this many periods, which are the points of the charts.
_PERIODS = 300
#: Tasks times steps in one call of the engine, so that Ctrl-C works.
_MOST_AT_ONCE = 20_000_000
_NO_NODES: Longs = np.zeros(0, np.int64)


class UsageSteps:
    """The controller that meters usage, and adds it to the cell's totals.

    It stops when the last job would have ended had none waited, so that every run ends.
    """

    def __init__(self, cell: SimulatedCell, demand: TaskDemand) -> None:
        self._first_us = int(demand.log.submit_us[0])
        self._steps = max(-((self._first_us - last_end_us(demand.log)) // STEP_US), 1)
        if self._steps > MAX_DAYS * STEPS_PER_DAY:
            cause = f"usage can be followed for at most {MAX_DAYS:,} days"
            raise InputError(cause, demand.log.source)
        self._step = max(-((self._first_us - cell.simulation.now_us) // STEP_US), 0)
        loads = np.zeros(len(cell.room), NODE_LOAD)
        loads["cpu_capacity"] = cell.room[:, CPU_AMOUNT]
        loads["memory_capacity"] = cell.room[:, MEMORY_AMOUNT]
        per_period = -(-self._steps // _PERIODS)
        firsts = np.arange(0, self._steps, per_period, dtype=np.float64)
        cell.usage = np.zeros((len(firsts), len(Tier), COLUMNS))
        cell.usage_steps = np.minimum(self._steps - firsts, per_period)
        self._meter = UsageMeter(
            demand.curves, loads, cell.usage, per_period, demand.kubelet, not demand.services
        )
        self._residents = np.zeros(cell.simulation.most_pieces, RESIDENT)
        self._under_pressure = _NO_NODES

    def next_time(self) -> int:
        pending = self._step < self._steps or len(self._under_pressure)
        return self._first_us + self._step * STEP_US if pending else NEVER

    def step(self, cell: SimulatedCell, now_us: int, alone_until_us: int) -> None:
        """Take the step that is due, and later ones for as long as the same tasks run."""
        simulation, loads = cell.simulation, self._meter.loads
        if len(self._under_pressure):
            simulation.run_until_just_before(now_us)
            simulation.open(self._under_pressure)
            self._under_pressure = _NO_NODES
        simulation.run(now_us)
        if self._step == self._steps:
            return
        residents = simulation.list_residents(cell.tasks, loads, self._residents)
        unchanged = (min(alone_until_us, simulation.next_event_us) - 1 - self._first_us) // STEP_US
        most = _MOST_AT_ONCE // (len(residents) + len(loads))
        last = max(min(unchanged, self._steps - 1, self._step + most), self._step)
        step, evicted, slowed = meter_steps(self._meter, residents, self._step, last)
        if step > self._step and (evicted or slowed):
            simulation.run(self._first_us + step * STEP_US)
        self._step = step + 1
        if slowed:
            simulation.slow(residents, STEP_US)
        if evicted:
            self._evict(cell, residents[residents["evicted"] == 1])

    def _evict(self, cell: SimulatedCell, victims: Records) -> None:
        """Their nodes are under memory pressure until the next step, and take no more tasks."""
        jobs = np.unique(victims["job"]).astype(np.int64)
        self._under_pressure = np.unique(victims["node"]).astype(np.int64)
        cell.simulation.evict(jobs)
        cell.simulation.close(self._under_pressure)
        cell.count_evictions(jobs, Cause.MEMORY)
