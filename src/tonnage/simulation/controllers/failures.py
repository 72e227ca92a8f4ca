"""Node failures and repairs."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tonnage.engine.events.state import NEVER
from tonnage.errors import InputError
from tonnage.model.job import SECOND_US, JobLog
from tonnage.simulation.cell import Cause, SimulatedCell
from tonnage.simulation.jobs import last_end_us

MAX_FAILURES = 200_000


class Outage(NamedTuple):
    """A time for which one node is down."""

    node: int
    start_us: int
    end_us: int


class FailureRate(NamedTuple):
    """How often each node fails, and for how long."""

    #: The mean time for which a node works.
    every_seconds: float
    repair_seconds: float


class NodeFailures:
    """The controller that takes nodes down, evicting their jobs, and brings them up again."""

    def __init__(self, cell: SimulatedCell, outages: Sequence[Outage]) -> None:
        cell.failures += len(outages)
        repairs = [(each.end_us, False, each.node) for each in outages]
        failures = [(each.start_us, True, each.node) for each in outages]
        self._events = deque(sorted([*repairs, *failures], key=lambda event: event[0]))

    def next_time(self) -> int:
        return self._events[0][0] if self._events else NEVER

    def step(self, cell: SimulatedCell, now_us: int, alone_until_us: int) -> None:
        _, fails, node = self._events.popleft()
        cell.simulation.run_until_just_before(now_us)
        if fails:
            cell.count_evictions(cell.simulation.take_down(node), Cause.FAILURE)
        else:
            cell.simulation.bring_up(node)


def draw_outages(failures: FailureRate, nodes: int, log: JobLog, seed: int) -> list[Outage]:
    """Each node fails by itself at a constant rate, and not while it is down."""
    first, last = int(log.submit_us[0]), last_end_us(log)
    expected = nodes * (last - first) / SECOND_US / failures.every_seconds
    if expected > MAX_FAILURES:
        cause = f"that is about {expected:,.0f} failures; the limit is {MAX_FAILURES:,}"
        raise InputError(cause, "--fail-every")
    # The last end differs between replications, so that each has failures of its own.
    rng = np.random.default_rng([seed, abs(last)])
    times = np.sort(rng.integers(first + 1, max(last, first + 2), rng.poisson(expected)))
    repair_us = max(round(failures.repair_seconds * SECOND_US), 1)
    outages, up_from = [], [first] * nodes
    for time, node in zip(times.tolist(), rng.integers(0, nodes, len(times)).tolist(), strict=True):
        if time > up_from[node]:
            up_from[node] = time + repair_us
            outages.append(Outage(node, time, up_from[node]))
    return outages
