"""Ends the replicas of services on time, however long they waited."""

from collections import deque

import numpy as np

from tonnage.engine.events.state import NEVER
from tonnage.model.job import JobLog
from tonnage.simulation.cell import SimulatedCell


class ServiceEnds:
    """The controller that ends each job at its submission plus its duration."""

    def __init__(self, log: JobLog) -> None:
        ends_us = log.submit_us + log.duration_us
        order = np.argsort(ends_us, kind="stable")
        times, firsts = np.unique(ends_us[order], return_index=True)
        self._ends = deque(zip(times.tolist(), np.split(order, firsts[1:]), strict=False))

    def next_time(self) -> int:
        return self._ends[0][0] if self._ends else NEVER

    def step(self, cell: SimulatedCell, now_us: int, alone_until_us: int) -> None:
        _, jobs = self._ends.popleft()
        cell.simulation.run_until_just_before(now_us)
        cell.simulation.end(jobs, cell.undone_us)
