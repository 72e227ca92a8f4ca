"""The cluster that the controllers of a replay act on, with kube-scheduler's part in it."""

import functools
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from tonnage.autoscaling.fleet import Fleet
from tonnage.autoscaling.result import LimitHit
from tonnage.engine.kernel import Floats, Ints, Longs
from tonnage.engine.ledger import NO_NODE
from tonnage.model.policies import DisruptionBudget
from tonnage.scheduling.eviction import EvictionRules, disruptions_allowed, unmodelled_features
from tonnage.scheduling.interning import Numbering
from tonnage.scheduling.node_classes import Mask
from tonnage.scheduling.snapshot import ClusterSnapshot, Indexes

MICROSECONDS = 1_000_000
NO_BUDGET = -1


class ReplayState:
    """A snapshot that has every pod that will ever exist, and which of them exist now.

    The arrays by pod leave out the daemons of nodes that are added later.
    """

    def __init__(
        self, snapshot: ClusterSnapshot, fleet: Fleet, random: np.random.Generator
    ) -> None:
        self.snapshot, self.fleet, self.random = snapshot, fleet, random
        pods = snapshot.pods
        self.is_ordinary: Mask = np.zeros(len(pods), bool)
        self.is_ordinary[snapshot.ordinary_pods()] = True
        self.exists = self.is_ordinary.copy()
        #: When each pod started, in seconds. Those of the input count as old.
        self.started: Floats = np.zeros(len(pods))
        self.priority: Longs = np.array([pod.spec.priority or 0 for pod in pods], np.int64)
        #: The pending pods, and some that have since been placed.
        self._waiting: Longs = np.flatnonzero(self.exists & (self.node_of == NO_NODE))
        self.budgets = PodBudgets(snapshot)
        self.budgets.count(np.flatnonzero(self.exists), 1)
        unknown = unmodelled_features(snapshot.cluster, pods)
        #: Pods that tonnage does not understand, or that the API server refuses to evict.
        self.immovable: Mask = np.array([pod.key in unknown for pod in pods], bool)
        self.immovable = (self.immovable | self.budgets.under_several) & self.exists
        #: Pending pods that new nodes have not helped, so that no more are launched for them.
        self._hopeless: Mask = np.zeros(len(pods), bool)
        #: Nodes that the scheduler uses only when nothing else fits, as under a soft taint.
        self.avoided: list[int] = []
        #: It rises with every change, so that a controller can tell that there was none.
        self.version = 0
        self.evictions = 0
        #: The first time that each limit left pods pending, by its kind and name.
        self.limits: dict[tuple[str, str], LimitHit] = {}

    @property
    def node_of(self) -> Ints:
        return self.snapshot.node_of[: len(self.exists)]

    def pending(self) -> Longs:
        if len(waiting := self._waiting):
            self._waiting = waiting[self.snapshot.node_of[waiting] == NO_NODE]
        return self._waiting

    def create(self, pods: Longs) -> None:
        self._waiting = np.concatenate([self.pending(), pods[self.node_of[pods] == NO_NODE]])
        self.exists[pods] = True
        self.version += 1
        self.budgets.count(pods, 1)

    def delete(self, pods: Longs, now: float) -> None:
        self.unbind(pods, now)
        self.exists[pods] = False
        self._waiting = self._waiting[self.exists[self._waiting]]
        self.budgets.count(pods, -1)

    def wanting_nodes(self) -> Longs:
        """The pending pods that an autoscaler should look at."""
        pending = self.pending()
        return np.asarray(pending[~self._hopeless[pending]])

    def holding(self, pods: Mask | Longs) -> Mask:
        """[node]: whether any of these pods runs there."""
        found = np.zeros(len(self.fleet.nodes) + 1, bool)
        found[self.node_of[pods]] = True
        return found[:-1]

    def forget_events(self) -> None:
        self.evictions = 0
        self.limits.clear()
        self.fleet.launches.clear()
        self.version += 1

    def unbind(self, pods: Longs, now: float) -> None:
        nodes = self.node_of[pods]
        bound = nodes != NO_NODE
        self.fleet.nodes["last_event"][nodes[bound]] = now
        self._waiting = np.concatenate([self.pending(), pods[bound]])
        self.snapshot.move(pods, NO_NODE)
        self.version += 1

    def schedule(self, now: float) -> None:
        """Let kube-scheduler try every pending pod."""
        if not len(queue := self._queue()):
            return
        snapshot, left = self.snapshot, queue
        if self.avoided:
            with snapshot.fork():
                snapshot.mark_down(self.avoided)
                self._schedule(queue)
                nodes = self.node_of[queue]
            snapshot.move(queue, nodes)
            left = queue[nodes == NO_NODE]
        self._schedule(left)
        self._note_started(queue, now)

    def launch(self, offerings: Sequence[int], now: float, meant_for: Indexes = ()) -> list[int]:
        """Nodes come up one by one, and each takes the pending pods that fit, whoever it is for."""
        nodes, queue = self.fleet.reserve(offerings, now), self._queue()
        left = queue
        for node in self.random.permutation(nodes).tolist() if nodes[1:] else nodes:
            self.fleet.start(node)
            if len(left):
                fits = self.fleet.solver().first_fit(left, [node]) != NO_NODE
                self.snapshot.move(left[fits], node)
                left = left[~fits]
        self.version += 1
        if not len(queue):
            return nodes
        self._schedule(left)
        self._note_started(queue, now)
        if len(meant_for) and (self.node_of[queue] == NO_NODE).all():
            # An autoscaler's trial sees less than the scheduler's filter, as of shared volumes.
            self._hopeless[meant_for] = True
        return nodes

    def drain(self, nodes: Sequence[int], now: float) -> None:
        """Their pods' replacements go where the scheduler puts them, or stay pending."""
        snapshot = self.snapshot
        pods = [pod for node in nodes for pod in snapshot.residents(node)]
        snapshot.remove_nodes(nodes)
        self.fleet.retire(nodes)
        self.avoided = [node for node in self.avoided if node not in nodes]
        self.evictions += len(pods)
        self.unbind(np.array(pods, np.int64), now)
        self.schedule(now)

    def _queue(self) -> Longs:
        """Controllers make their pods side by side, so only priority gives them an order."""
        if len(pods := self.pending()) < 2:
            return pods
        return np.asarray(pods[(self.random.random(len(pods)) - self.priority[pods]).argsort()])

    def _schedule(self, queue: Longs) -> None:
        """Pods that no node has room for are set aside, since each refusal is a call."""
        snapshot = self.snapshot
        if len(queue) and (placed := snapshot.schedule(queue)) < len(queue):
            left = queue[placed:]
            if len(left := left[snapshot.state.fitting_sizes()[snapshot.size_of(left)]]):
                snapshot.schedule_with_retries(left)

    def _note_started(self, queue: Longs, now: float) -> None:
        if self.snapshot.undo_partial_gangs(queue):
            self.snapshot.schedule_with_retries(queue[self.node_of[queue] == NO_NODE])
        if len(placed := queue[self.node_of[queue] != NO_NODE]):
            self.started[placed], self._hopeless[placed] = now, False
            self.fleet.nodes["last_event"][self.node_of[placed]] = now
            self.version += 1


class PodBudgets:
    """PodDisruptionBudgets, as the number of their pods changes."""

    def __init__(self, snapshot: ClusterSnapshot) -> None:
        rules, numbers = EvictionRules(snapshot.cluster), Numbering[DisruptionBudget]()
        covering = [[] if pod.per_node else rules.budgets_of(pod) for pod in snapshot.pods]
        self.of_pod = np.array([numbers[b[0]] if b else NO_BUDGET for b in covering], np.int64)
        self.under_several: Mask = np.array([len(each) > 1 for each in covering], bool)
        # A status tells of one moment, so it counts only where there is no spec.
        self._budgets = [
            each
            if each.min_available is None and each.max_unavailable is None
            else replace(each, disruptions_allowed=None)
            for each in numbers
        ]
        #: The last entry, for `NO_BUDGET`, has no end.
        self.entry_of_pod = self.of_pod % (len(numbers) + 1)
        self._expected = np.zeros(len(numbers) + 1, np.int64)
        self._allowed = np.full(len(numbers) + 1, len(covering) + 1)
        self._allowed_at = functools.cache(
            lambda n, pods: disruptions_allowed(self._budgets[n], pods)
        )

    def count(self, pods: Longs, change: int) -> None:
        entries = self.entry_of_pod[pods]
        np.add.at(self._expected, entries, change)
        for budget in set(entries.tolist()) - {len(self._budgets)}:
            self._allowed[budget] = self._allowed_at(budget, int(self._expected[budget]))

    def allowed(self, state: ReplayState) -> Longs:
        """The evictions that each allows now."""
        allowed = self._allowed.copy()
        if len(pending := state.pending()):
            np.subtract.at(allowed, self.entry_of_pod[pending], 1)
        return allowed
