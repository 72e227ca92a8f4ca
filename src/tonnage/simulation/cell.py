"""The state that controllers step in `simulate`.

A cell is Borg's word for a cluster. Here it is a run in which tasks follow usage or nodes fail.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from tonnage.engine.events.node_pressure import TASK
from tonnage.engine.kernel import Floats, Longs
from tonnage.model.job import JobLog
from tonnage.model.node import Node
from tonnage.model.tier import Tier
from tonnage.simulation.control import ControlledSimulation
from tonnage.simulation.demand import TaskDemand
from tonnage.simulation.nodes import node_amounts


class Cause(IntEnum):
    """Why a task was evicted."""

    PREEMPTION = 0
    MEMORY = 1
    RESIZE = 2
    FAILURE = 3


@dataclass(frozen=True, kw_only=True)
class CellTotals:
    """The sums of one finished run, by tier."""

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


class SimulatedCell:
    """A simulation, and what its controllers share and count. Jobs are numbered as in its `log`."""

    def __init__(
        self, simulation: ControlledSimulation, nodes: Sequence[Node], demand: TaskDemand | None
    ) -> None:
        self.simulation = simulation
        #: [node, amount]: what the nodes have, before any overcommit.
        self.room = node_amounts(nodes)
        #: A `TASK` for each job, where usage is followed.
        self.tasks = demand.tasks[simulation.obstacles == 0] if demand else np.zeros(0, TASK)
        #: By job: the work that it had left when a controller ended it.
        self.undone_us = np.zeros(len(simulation.log), np.int64)
        #: As in `CellTotals`.
        self.failures = self.resizes = 0
        self.usage: Floats | None = None
        self.usage_steps: Floats = np.zeros(0)
        self._evictions = np.zeros((len(Tier), len(Cause)))

    def count_evictions(self, jobs: Longs, cause: Cause) -> None:
        np.add.at(self._evictions[:, cause], self.simulation.log.tier[jobs], 1)

    def as_run(self, log: JobLog) -> JobLog:
        """The whole log, with each service as long as the time for which it served."""
        durations = log.duration_us.copy()
        durations[self.simulation.obstacles == 0] -= self.undone_us
        return dataclasses.replace(log, duration_us=durations)

    def totals(self) -> CellTotals:
        simulation, log = self.simulation, self.simulation.log

        def by_tier(values: Floats | Longs) -> Floats:
            return np.bincount(log.tier, values, len(Tier)).astype(np.float64)

        # Evictions that no controller counted were the scheduler's.
        evictions = self._evictions.copy()
        every_cause = by_tier(simulation.outcomes.evictions.astype(np.int64))
        evictions[:, Cause.PREEMPTION] = every_cause - evictions.sum(axis=1)
        return CellTotals(
            evictions=evictions,
            task_us=by_tier(log.duration_us - self.undone_us),
            lost_core_us=by_tier(simulation.lost_us() * (log.cpu_milli / 1000)),
            alive_us=by_tier(simulation.outcomes.end - log.submit_us),
            capacity=self.room.sum(axis=0),
            failures=self.failures,
            resizes=self.resizes,
            usage=self.usage,
            steps=self.usage_steps,
        )
