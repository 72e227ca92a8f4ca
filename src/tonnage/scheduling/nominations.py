"""Nominated pods, for which a node is kept against pods of no higher priority."""

import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tonnage.engine import preemption, reasons
from tonnage.engine.ledger import NO_NODE

if TYPE_CHECKING:
    from tonnage.scheduling.snapshot import ClusterSnapshot, Indexes


class Nominations:
    """The node that each pod of a snapshot has been promised, until it is placed or gives it up."""

    def __init__(self, snapshot: "ClusterSnapshot") -> None:
        # A cycle would keep the snapshot's large arrays alive.
        self._snapshot: ClusterSnapshot = weakref.proxy(snapshot)
        position = snapshot.node_index.position
        self._nodes = {
            index: position[pod.nominated]
            for index, pod in enumerate(snapshot.pods)
            if pod.nominated in position and snapshot.node_of[index] == NO_NODE
        }

    def __bool__(self) -> bool:
        return bool(self._nodes)

    def ahead_of(self, pod: int) -> dict[int, list[int]]:
        """By node, the nominated pods that this one must leave room for."""
        snapshot, by_node = self._snapshot, defaultdict(list)
        priority = snapshot.bindings.priority
        for other, node in self._nodes.items():
            waits = other != pod and snapshot.node_of[other] == NO_NODE and snapshot.is_up(node)
            if waits and priority[other] >= priority[pod]:
                by_node[node].append(other)
        return by_node

    @contextmanager
    def in_place(self, pod: int) -> Iterator[None]:
        """Inside the block, those that are ahead of the pod are bound."""
        with self._snapshot.fork():
            for node, nominees in self.ahead_of(pod).items():
                self._snapshot.move(nominees, node)
            nodes, self._nodes = self._nodes, {}
            try:
                yield
            finally:
                self._nodes = nodes

    def closed_to(self, pod: int) -> list[int]:
        """The nodes that are kept for others, or all but the pod's own if it fits there."""
        closed, own = list(self.ahead_of(pod)), self._nodes.get(pod)
        if not closed and own is None:
            return []
        by_node = self._snapshot.filter_reasons(pod)
        if own is not None and by_node[own] == reasons.FEASIBLE:
            return [node for node in self._snapshot.up_nodes() if node != own]
        return [node for node in closed if by_node[node] != reasons.FEASIBLE]

    def awaited_victims(self, pod: int) -> list[int]:
        """The pods that it has preempted and that are still terminating, if their going helps."""
        snapshot, node = self._snapshot, self._nodes.get(pod)
        if node is None or not preemption.eviction_can_help(snapshot.filter_reasons(pod)[node]):
            return []
        priority = snapshot.bindings.priority
        lower = (other for other in snapshot.pods_on(node) if priority[other] < priority[pod])
        return [other for other in lower if snapshot.pods[other].preempted]

    def end_turn(self, pod: int, *, placed: bool) -> None:
        """A pod keeps its node only while it waits for its victims."""
        if placed or not self.awaited_victims(pod):
            self._nodes.pop(pod, None)

    def evict_for(self, pod: int, node: int, victims: "Indexes") -> None:
        """Carry out a preemption. Lesser pods that were nominated for the node lose it."""
        self._snapshot.move(victims, NO_NODE)
        self._snapshot.start(pod, node)
        priority = self._snapshot.bindings.priority
        self._nodes = {
            other: home
            for other, home in self._nodes.items()
            if other != pod and (home != node or priority[other] >= priority[pod])
        }
