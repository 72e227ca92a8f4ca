"""A workload's update, carried out pod by pod at its controller's pace."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tonnage.engine.drains import Movers
from tonnage.engine.ledger import NO_NODE
from tonnage.model.workload import Workload
from tonnage.scheduling.snapshot import ClusterSnapshot
from tonnage.scheduling.trials import step_in_turn


class _Pace(NamedTuple):
    """How far a controller may go at one time, with so many running and wanted pods."""

    surge: int
    unavailable: int
    running: int
    wanted: int
    #: Whether one old pod is evicted first.
    evicts: bool = False

    @property
    def missing(self) -> int:
        """A replica that has no node uses up one of those that may be unavailable."""
        return self.wanted - self.running

    def next_round(self, stopped: int, started: int) -> tuple[int, int]:
        """How many old pods have stopped after it, and how many new ones have been made."""
        stop = max(started + self.unavailable - self.missing, stopped, self.evicts)
        stop = min(stop, self.running)
        made = stop + self.missing + self.surge - (self.evicts and not started)
        return stop, min(max(made, started + 1), self.wanted)


@functools.lru_cache(256)
def _smooth_order(pace: _Pace) -> list[int]:
    """The stops and starts of an update in which no pod waits. New pods count on from the old."""
    order: list[int] = []
    stopped = started = 0
    while started < pace.wanted:
        stop, made = pace.next_round(stopped, started)
        order += [*range(stopped, stop), *range(pace.running + started, pace.running + made)]
        stopped, started = stop, made
    return [*order, *range(stopped, pace.running)]


class Rollouts:
    """Updates on one snapshot. Without `surge`, each may stop a pod before it starts one."""

    def __init__(self, snapshot: ClusterSnapshot, *, surge: bool) -> None:
        self._snapshot, self._surge = snapshot, surge

    def update(
        self,
        workload: Workload,
        old: Sequence[int],
        new: Sequence[int],
        waiting: Sequence[int],
        victim: int | None = None,
    ) -> str | None:
        """Replace the old pods with the new, or say why that stalls. `victim` is evicted first."""
        snapshot = self._snapshot
        old = [pod for pod in old if snapshot.node_of[pod] != NO_NODE]
        # The controller may well begin with the pods whose room is of no use.
        old.sort(key=lambda pod: (pod != victim, self.frees_room(pod)))
        pace = _Pace(*self._limits(workload, len(new)), len(old), len(new), victim is not None)
        stopped, started = 0, 0
        if pace.unavailable <= pace.missing and self._compete(waiting, old):
            # Who gets the room of a stopped pod is a race, so the rollout must need none of it.
            if (placed := snapshot.schedule(new)) < len(new):
                return f"pending pods want its room: {snapshot.commonest_reason(new[placed])}"
            started = placed
        while started < len(new):
            stop, made = pace.next_round(stopped, started)
            self._stop(old[stopped:stop], waiting)
            if not (placed := snapshot.schedule(new[started:made])):
                return snapshot.commonest_reason(new[started])
            stopped, started = stop, started + placed
        self._stop(old[stopped:], waiting)
        return None

    def update_in_turn(
        self, updates: Iterable[tuple[Workload, Sequence[int], Sequence[int]]], movers: Movers
    ) -> Iterator[bool]:
        """Carry out each update of old pods to new ones in which no pod has to wait.

        Yields whether it has. The caller may `update` one that has not. No other pod is pending.
        """
        snapshot, homes = self._snapshot, self._snapshot.node_of.tolist()
        is_open = [self._is_open(node) for node in range(len(snapshot.nodes))]

        def steps(workload: Workload, old: Sequence[int], new: Sequence[int]) -> list[int] | None:
            if workload.per_node:
                return None
            running = (pod for pod in old if homes[pod] != NO_NODE)
            stops = [~pod for pod in sorted(running, key=lambda pod: is_open[homes[pod]])]
            pace, each = (
                _Pace(*self._limits(workload, len(new)), len(stops), len(new)),
                [*stops, *new],
            )
            return [each[index] for index in _smooth_order(pace)]

        return step_in_turn(snapshot, itertools.starmap(steps, updates), movers)

    def _compete(self, waiting: Sequence[int], pods: Sequence[int]) -> bool:
        snapshot = self._snapshot
        nodes = sorted(set(snapshot.node_of[list(pods)].tolist()))
        kinds = {snapshot.equivalence_class(pod): pod for pod in waiting}.values()
        return bool(nodes) and any(snapshot.could_hold(pod, nodes) for pod in kinds)

    def frees_room(self, pod: int) -> bool:
        return self._is_open(self._snapshot.node_of[pod])

    def _is_open(self, node: int) -> bool:
        return self._snapshot.is_up(node) and not self._snapshot.nodes[node].closed

    def _stop(self, pods: Sequence[int], waiting: Sequence[int]) -> None:
        """Pods that were already waiting get the room first."""
        snapshot = self._snapshot
        snapshot.move(pods, NO_NODE)
        if pods and (waiting := [p for p in waiting if snapshot.node_of[p] == NO_NODE]):
            snapshot.schedule_each(waiting)

    def _limits(self, workload: Workload, replicas: int) -> tuple[int, int]:
        """How many pods an update may add, and how many it may take away, at one time."""
        if update := workload.rolling_update:
            unavailable = update.unavailable(replicas)
            return update.surge(replicas), unavailable if self._surge else max(unavailable, 1)
        if workload.surge and self._surge:
            return workload.surge, 0
        return 0, replicas if workload.kind in ("Deployment", "Job", "CronJob") else 1
