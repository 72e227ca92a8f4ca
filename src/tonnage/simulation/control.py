"""What controllers can do to a stopped run: evict and end jobs, close nodes and change requests."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tonnage.engine.events.control import (
    end_jobs,
    evict_jobs,
    list_jobs_on,
    protect_jobs,
    reshape_jobs,
    set_node_states,
    set_pod_limits,
    slow_jobs,
)
from tonnage.engine.events.node_pressure import list_residents
from tonnage.engine.events.state import (
    AMOUNTS,
    CPU_AMOUNT,
    MEMORY_AMOUNT,
    NEVER,
    NONE,
    Records,
)
from tonnage.engine.kernel import Floats, Ints, Longs
from tonnage.engine.ledger import CPU_ROW, DOWN, MEMORY_ROW, PODS_ROW, UP
from tonnage.model.job import JobLog
from tonnage.model.node import Node
from tonnage.simulation import arrays
from tonnage.simulation.jobs import combinations
from tonnage.simulation.settings import Settings
from tonnage.simulation.shapes import GANG
from tonnage.simulation.simulator import Simulation


class ControlledSimulation(Simulation):
    """A simulation that controllers can inspect and change while it is stopped."""

    def __init__(
        self, log: JobLog, nodes: Sequence[Node], settings: Settings, main_amount: int
    ) -> None:
        super().__init__(log, nodes, settings, main_amount)
        self._protected: Longs = np.zeros(0, np.int64)
        self._pod_limits = self._shapes.state.allocatable[PODS_ROW].copy()

    @property
    def next_event_us(self) -> int:
        arrived, events = int(self._run.clock["arrived"][0]), self._run.events
        arrival = self._jobs.submit[arrived] if arrived < len(self.log) else NEVER
        return int(min(arrival, events.timers["time"][0] if events.size[0] else NEVER))

    @property
    def most_pieces(self) -> int:
        return len(self.log) + len(self._run.pieces)

    def run_until_just_before(self, time_us: int) -> None:
        """Move the clock to this time, but leave its own events for the next `run`."""
        if time_us > self.now_us:
            self.run(time_us - 1)
            self._run.allocation.area[:] += self._run.allocation.held
            self._run.clock["waiting_area"] += self.waiting
            self._run.clock["now"] = time_us

    def list_residents(self, tasks: Records, loads: Records, space: Records) -> Records:
        """What runs where, for `meter_steps`. `space` must hold `most_pieces`."""
        return space[: list_residents(self._run, self._site.sizes.request, tasks, loads, space)]

    def slow(self, residents: Records, step_us: int) -> None:
        slow_jobs(self._run, residents, step_us)

    def end(self, jobs: Longs, undone_us: Longs) -> None:
        """End jobs that have arrived. `undone_us`, by job, gets the work that they had left."""
        ending = _indexes(jobs, int(self._run.clock["arrived"][0]))
        end_jobs(self._run, self._site, self._jobs, self.outcomes, ending, undone_us)

    def close(self, nodes: Longs) -> None:
        """Let the nodes keep their jobs, and take no others, even by preemption."""
        self._protected = self.outcomes.slot[self._jobs_on(nodes)].astype(np.int64)
        protect_jobs(self._run, self._protected, True)
        set_pod_limits(self._site.ledger, nodes, self._shapes.state.requested[PODS_ROW, nodes])

    def open(self, nodes: Longs) -> None:
        """Undo the last `close`."""
        protect_jobs(self._run, self._protected, False)
        set_pod_limits(self._site.ledger, nodes, self._pod_limits[nodes])
        self._run.clock["needs_pass"] = 1

    def room_on(self, node: int) -> Floats:
        """The CPU and memory that the node would still admit."""
        state, rows = self._shapes.state, [CPU_ROW, MEMORY_ROW]
        return np.asarray(state.allocatable[rows, node] - state.requested[rows, node])

    def requests_of(self, jobs: Longs) -> Longs:
        """[job, cpu and memory], as they are now."""
        shapes = self._jobs.shape.take(jobs, mode="clip")
        return self._shapes.demands[shapes][:, [CPU_AMOUNT, MEMORY_AMOUNT]]

    def could_have(
        self, jobs: Longs, cpu_milli: ArrayLike, memory_bytes: ArrayLike
    ) -> NDArray[np.bool_]:
        """By job: whether it is no gang, and would fit some node with these requests."""
        shapes = self._jobs.shape.take(jobs, mode="clip")
        demands = self._shapes.demands[shapes]
        demands[:, CPU_AMOUNT], demands[:, MEMORY_AMOUNT] = cpu_milli, memory_bytes
        single = (self._shapes.records["wholes"][shapes] == 0) & (demands[:, GANG] == 0)
        return np.asarray(single & self._maker.fits_one_node(demands))

    def running(self) -> tuple[Longs, Ints]:
        """The running jobs and their nodes. A gang is listed once for each of its pieces."""
        run = self._run
        active = run.active[run.events.timers["slot"][: run.events.size[0]]]
        jobs, nodes, pieces = [active["job"]], [active["node"]], active["piece"]
        while (more := pieces != NONE).any():
            jobs.append(jobs[-1][more])
            nodes.append(run.pieces["node"][pieces[more]])
            pieces = run.pieces["next"][pieces[more]]
        job, node = np.concatenate(jobs), np.concatenate(nodes)
        return job[node != NONE].astype(np.int64), node[node != NONE]

    def requested(self) -> Floats:
        """[row of the ledger, node]: what running jobs ask of each node."""
        return self._shapes.state.requested.copy()

    def evict(self, jobs: ArrayLike) -> None:
        """Send running jobs back to the queue. Their room is filled when the run goes on."""
        evict_jobs(self._run, self._site, self.outcomes, _indexes(jobs, len(self.log)))

    def take_down(self, nodes: ArrayLike) -> Longs:
        """Close the nodes, and evict and return the jobs on them."""
        down = _indexes(nodes, len(self._pod_limits))
        victims = self._jobs_on(down)
        self.evict(victims)
        set_node_states(self._site.ledger, down, DOWN)
        return victims

    def bring_up(self, nodes: ArrayLike) -> None:
        set_node_states(self._site.ledger, _indexes(nodes, len(self._pod_limits)), UP)
        self._run.clock["needs_pass"] = 1

    def resize(self, jobs: ArrayLike, cpu_milli: ArrayLike, memory_bytes: ArrayLike) -> Longs:
        """Change the requests of running, waiting or future jobs. `log` keeps the first ones.

        Returns the jobs that stay as they were: gangs, those that would fit no node, and running
        ones whose own node lacks the room. Evict such a job, or its neighbours, and try again.
        """
        indexes = _indexes(jobs, len(self.log))
        self._jobs = self._jobs._replace(
            shape=_spread(self._jobs.shape, len(self.log)),
            subqueue=_spread(self._jobs.subqueue, len(self.log)),
        )
        old = self._jobs.shape[indexes]
        demands = self._shapes.demands[old]
        demands[:, CPU_AMOUNT], demands[:, MEMORY_AMOUNT] = cpu_milli, memory_bytes
        if (demands[:, :AMOUNTS] < 0).any():
            raise ValueError("a request cannot be negative")
        allowed = self.could_have(indexes, cpu_milli, memory_bytes)
        changed, new = indexes[allowed], self._shapes_for(demands[allowed])
        subqueues = self._subqueues_for(self._jobs.subqueue[changed], new)
        done = np.zeros(len(changed), np.uint8)
        reshape_jobs(self._run, self._site, self.outcomes, changed, new, subqueues, done)
        kept = done == 1
        self._jobs.shape[changed[kept]], self._jobs.subqueue[changed[kept]] = (
            new[kept],
            subqueues[kept],
        )
        return np.concatenate([indexes[~allowed], changed[~kept]])

    def _jobs_on(self, nodes: Longs) -> Longs:
        chosen = np.zeros(len(self._pod_limits), np.uint8)
        chosen[nodes] = 1
        found = np.empty(len(self.log), np.int64)
        return np.sort(found[: list_jobs_on(self._run, chosen, found)])

    def _shapes_for(self, demands: Longs) -> Ints:
        """New shapes mean new sizes, so the arrays are built again around what the nodes hold."""
        shapes, added = _find_rows(self._shapes.demands, demands)
        if len(added):
            earlier = self._shapes.state
            self._shapes = self._maker.make(np.vstack([self._shapes.demands, added]))
            self._shapes.state.continue_from(earlier)
            self._site = self._new_site()
            allocation = self._run.allocation._replace(amounts=self._shapes.amounts)
            self._run = self._run._replace(shapes=self._shapes.records, allocation=allocation)
        return shapes

    def _subqueues_for(self, old: Ints, shapes: Ints) -> Ints:
        if self.settings.queue == "strict":
            return old
        subqueues = self._run.subqueues
        known = np.column_stack([subqueues["owner"], subqueues["team"], subqueues["shape"]])
        found, added = _find_rows(known, np.column_stack([known[old, :2], shapes]))
        if len(added):
            subqueues = np.concatenate(
                [subqueues, arrays.new_subqueues(*added.T)], dtype=subqueues.dtype
            )
            # The new tree is empty, so it has yet to see every subqueue that holds jobs.
            subqueues["layer"], subqueues["is_stale"] = NONE, subqueues["first"] != NONE
            stale = np.argsort(1 - subqueues["is_stale"], kind="stable").astype(np.int32)
            self._run.clock["stale"] = subqueues["is_stale"].sum()
            self._run = self._run._replace(subqueues=subqueues, stale=stale)
            self._tree = self._new_tree()
        return found


def _indexes(given: ArrayLike, count: int) -> Longs:
    """Compiled code checks no bounds."""
    indexes = np.array(given, np.int64).reshape(-1)
    if ((indexes < 0) | (indexes >= count)).any():
        raise IndexError(f"an index is not from 0 to {count - 1}")
    return indexes


def _spread(column: Ints, count: int) -> Ints:
    return column if len(column) == count else np.full(count, column[0])


def _find_rows(known: NDArray[Any], wanted: NDArray[Any]) -> tuple[Ints, NDArray[Any]]:
    """Each wanted row's position in the table, and the rows to append so that all are there."""
    both = np.vstack([known, wanted])
    codes, examples = combinations(list(both.T), len(both))
    position = np.full(len(examples), NONE, np.int32)
    position[codes[: len(known)]] = np.arange(len(known))
    new = np.flatnonzero(position == NONE)
    position[new] = len(known) + np.arange(len(new))
    return position.take(codes[len(known) :]), both[examples[new]]
