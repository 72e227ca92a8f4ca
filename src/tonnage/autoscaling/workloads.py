"""ReplicaSets and StatefulSets: they make and delete pods as their counts change."""

from collections.abc import Mapping

import numpy as np

from tonnage.autoscaling.state import MICROSECONDS, ReplayState
from tonnage.engine.kernel import Ints, Longs
from tonnage.engine.ledger import NO_NODE
from tonnage.model.kinds import plain_kind
from tonnage.model.units import STEP_SECONDS

_UNSCALED = -1


class WorkloadController:
    """The controller that gives each workload its count in every step."""

    def __init__(
        self, state: ReplayState, counts: Mapping[str, Longs], start_seconds: int, first_step: int
    ) -> None:
        """Steps before 0 have the counts of step 0."""
        self._start, self._step = start_seconds, first_step
        self._counts = np.array(list(counts.values()) or [np.zeros(1, np.int64)], np.int32).T.copy()
        self._changes = np.append(True, np.diff(self._counts, axis=0).any(axis=1))
        self._scheduled = -1
        numbers, pods = {key: number for number, key in enumerate(counts)}, state.snapshot.pods
        owners = [numbers.get(pod.workload, _UNSCALED) for pod in pods[: len(state.exists)]]
        self._workload = np.array(owners, np.int64)
        scaled = np.flatnonzero(self._workload != _UNSCALED).tolist()
        #: By workload and then by ordinal.
        self._pods = np.array(
            sorted(scaled, key=lambda pod: (owners[pod], len(pods[pod].name), pods[pod].name)),
            np.int64,
        )
        self._owners = self._workload[self._pods]
        kinds = {each.key: plain_kind(each.kind) for each in state.snapshot.cluster.workloads}
        self._by_ordinal = np.array([kinds[key] == "StatefulSet" for key in counts], bool)
        state.delete(
            self._pods[state.exists[self._pods] & (state.node_of[self._pods] == NO_NODE)], 0
        )
        running = self._owners[state.exists[self._pods]]
        self._present = np.bincount(running, minlength=self._counts.shape[1])

    def next_time(self) -> int:
        return (self._start + self._step * STEP_SECONDS) * MICROSECONDS

    def step(self, state: ReplayState, now_us: int, alone_until_us: int) -> None:
        now, step = now_us / MICROSECONDS, min(max(self._step, 0), len(self._counts) - 1)
        self._step += 1
        if self._changes[step]:
            self._scale(state, self._counts[step], now)
        if state.version != self._scheduled:
            state.schedule(now)
            self._scheduled = state.version

    def _scale(self, state: ReplayState, wanted: Ints, now: float) -> None:
        change, exists = wanted - self._present, state.exists[self._pods]
        self._present = wanted.astype(np.int64)
        if (change < 0).any():
            shrinking = self._pods[exists & (change < 0)[self._owners]]
            going = self._first_of_each(self._in_order_of_deletion(state, shrinking, now), -change)
            state.delete(going, now)
        if (change > 0).any():
            unused = self._pods[~exists & (change > 0)[self._owners]]
            state.create(self._first_of_each(unused, change))

    def _first_of_each(self, pods: Longs, counts: Longs) -> Longs:
        """`pods` are grouped by workload."""
        owners = self._workload[pods]
        place = np.arange(len(pods)) - np.searchsorted(owners, owners)
        return np.asarray(pods[place < counts[owners]])

    def _in_order_of_deletion(self, state: ReplayState, pods: Longs, now: float) -> Longs:
        """A ReplicaSet takes pending pods, then those with most peers on their node, then new ones.

        It ranks them once, and compares ages only by their power of two. A StatefulSet takes its
        highest ordinals.
        """
        owners, nodes = self._workload[pods], state.node_of[pods]
        places = owners * (len(state.fleet.nodes) + 1) + nodes + 1
        ordered = np.sort(places)
        peers = ordered.searchsorted(places, "right") - ordered.searchsorted(places)
        age = np.floor(np.log2(np.maximum(now - state.started[pods], 1) * 1e9))
        crowding = np.where(nodes == NO_NODE, len(pods) + 1, peers)
        rank = np.where(self._by_ordinal[owners], np.arange(len(pods)), crowding)
        # One key sorts several times faster than four. No age reaches 2**64 nanoseconds.
        key = (owners * (len(pods) + 2) - rank) * 64 + age + state.random.random(len(pods))
        return np.asarray(pods[np.argsort(key)])
