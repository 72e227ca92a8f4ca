"""Gives tasks new requests, and makes room for those that outgrow their node."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from tonnage.engine.events.state import NEVER
from tonnage.engine.kernel import Floats, Longs
from tonnage.simulation.cell import Cause, SimulatedCell
from tonnage.simulation.control import ControlledSimulation
from tonnage.simulation.demand import TaskResize


class Resizes:
    """The controller that applies new requests and limits at their times."""

    def __init__(self, resizes: Sequence[TaskResize]) -> None:
        self._resizes = deque(sorted(resizes, key=lambda each: each.time_us))

    def next_time(self) -> int:
        return self._resizes[0].time_us if self._resizes else NEVER

    def step(self, cell: SimulatedCell, now_us: int, alone_until_us: int) -> None:
        resize, simulation = self._resizes.popleft(), cell.simulation
        simulation.run_until_just_before(now_us)
        # A resize numbers jobs as the whole log does, with those that can never start.
        placeable = simulation.obstacles == 0
        kept = placeable[resize.jobs]
        jobs = (np.cumsum(placeable) - 1)[resize.jobs[kept]]
        wanted = np.column_stack([resize.cpu_milli, resize.memory_bytes])[kept]
        evicted, unchanged = _resize_tasks(simulation, jobs, wanted)
        cell.count_evictions(evicted, Cause.RESIZE)
        changed = ~np.isin(jobs, unchanged)
        cell.tasks["cpu_cap"][jobs[changed]] = resize.cpu_cap[kept][changed]
        cell.tasks["memory_limit"][jobs[changed]] = resize.memory_limit[kept][changed]
        cell.resizes += int(changed.sum())


def _resize_tasks(
    simulation: ControlledSimulation, jobs: Longs, wanted: Longs
) -> tuple[Longs, Longs]:
    """`wanted` is [job, cpu and memory]. Returns the jobs evicted, and those left as they were.

    A task evicts lower tiers from its node, the lowest first. If that would not be enough, it
    goes back to the queue itself, with its new size.
    """
    possible = simulation.could_have(jobs, *wanted.T)
    unchanged, jobs, wanted = jobs[~possible], jobs[possible], wanted[possible]
    # Those that shrink go first, since they make room, and then the higher tiers.
    grows = (wanted > simulation.requests_of(jobs)).any(axis=1)
    order = np.lexsort((-simulation.log.tier[jobs].astype(int), grows))
    jobs, wanted = jobs[order], wanted[order]
    evicted: list[int] = []
    for index in np.flatnonzero(np.isin(jobs, simulation.resize(jobs, *wanted.T))):
        victims = _victims(simulation, int(jobs[index]), wanted[index])
        simulation.evict(victims)
        simulation.resize(jobs[index], *wanted[index])
        evicted += victims
    return np.array(evicted, np.int64), unchanged


def _victims(simulation: ControlledSimulation, job: int, wanted: Longs) -> list[int]:
    running, nodes = simulation.running()
    if job not in running:
        return []
    node, tiers = nodes[running == job][0], simulation.log.tier
    lacking: Floats = wanted - simulation.requests_of(np.array([job]))[0] - simulation.room_on(node)
    lower = running[(nodes == node) & (tiers[running] < tiers[job])]
    lower = lower[np.lexsort((-lower, tiers[lower]))]
    held = simulation.requests_of(lower)
    spare = held.sum(axis=0) - lacking
    if (spare < 0).any():
        return [job]
    # As in preemption, neighbours stay while there is room, from the highest tier down.
    victims = []
    for neighbour, requests in zip(lower[::-1].tolist(), held[::-1], strict=True):
        if (requests <= spare).all():
            spare -= requests
        else:
            victims.append(neighbour)
    return victims
