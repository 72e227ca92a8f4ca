"""Takes a run through its steps of usage."""

import numpy as np

from tonnage.engine.events.node_pressure import (
    COLUMNS,
    NODE_LOAD,
    RESIDENT,
    UsageMeter,
    meter_steps,
)
from tonnage.engine.events.state import CPU_AMOUNT, MEMORY_AMOUNT, NEVER, Records
from tonnage.engine.kernel import Floats, Longs
from tonnage.model.tier import Tier
from tonnage.simulation.cell.plan import STEP_US, Demand, last_end_us
from tonnage.simulation.steering import SteeredSimulation

_PERIODS = 300
#: Tasks times steps in one call, so that Ctrl-C works.
_MOST_AT_ONCE = 20_000_000
_NOBODY: Longs = np.zeros(0, np.int64)


class Metering:
    """It stops when the last job would have ended had none waited, so that every run ends."""

    def __init__(self, simulation: SteeredSimulation, demand: Demand, tasks: Records, room: Floats):
        """`room` is [node, amount]: what the nodes have, whatever they admit."""
        self._simulation, self._tasks = simulation, tasks
        self._first_us = int(demand.log.submit_us[0])
        self.steps = max(-((self._first_us - last_end_us(demand.log)) // STEP_US), 1)
        self._step = max(-((self._first_us - simulation.now_us) // STEP_US), 0)
        loads = np.zeros(len(room), NODE_LOAD)
        loads["cpu_capacity"] = room[:, CPU_AMOUNT]
        loads["memory_capacity"] = room[:, MEMORY_AMOUNT]
        per_period = -(-self.steps // _PERIODS)
        totals = np.zeros((-(-self.steps // per_period), len(Tier), COLUMNS))
        self.meter = UsageMeter(
            demand.curves, loads, totals, per_period, demand.kubelet, not demand.services
        )
        self._residents = np.zeros(simulation.most_pieces, RESIDENT)
        self._pressed = _NOBODY

    @property
    def next_us(self) -> int:
        pending = self._step < self.steps or len(self._pressed)
        return self._first_us + self._step * STEP_US if pending else NEVER

    def take_steps(self, before_us: int) -> Longs:
        """Take the step that is due, and later ones while nothing changes. Returns the evicted."""
        simulation = self._simulation
        if len(self._pressed):
            simulation.run_until_just_before(self.next_us)
            simulation.open(self._pressed)
            self._pressed = _NOBODY
        simulation.run(self._first_us + self._step * STEP_US)
        if self._step == self.steps:
            return _NOBODY
        residents = simulation.list_residents(self._tasks, self.meter.loads, self._residents)
        calm = (min(before_us, simulation.next_event_us) - 1 - self._first_us) // STEP_US
        most = _MOST_AT_ONCE // (len(residents) + len(self.meter.loads))
        last = max(min(calm, self.steps - 1, self._step + most), self._step)
        step, evicted, slowed = meter_steps(self.meter, residents, self._step, last)
        if step > self._step and (evicted or slowed):
            simulation.run(self._first_us + step * STEP_US)
        self._step = step + 1
        if slowed:
            simulation.slow(residents, STEP_US)
        return self._evict(residents[residents["evicted"] == 1]) if evicted else _NOBODY

    def _evict(self, victims: Records) -> Longs:
        """Until the next step their nodes take no more tasks, as under memory pressure."""
        jobs = np.unique(victims["job"]).astype(np.int64)
        self._pressed = np.unique(victims["node"]).astype(np.int64)
        self._simulation.evict(jobs)
        self._simulation.close(self._pressed)
        return jobs
