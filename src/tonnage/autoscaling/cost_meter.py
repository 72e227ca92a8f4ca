"""Charges the pods of a replay in every step, for the cost by owner."""

from collections.abc import Mapping

import numpy as np

from tonnage.allocation.charges import Charges, Holder
from tonnage.allocation.groups import POOL
from tonnage.allocation.holding import MeanUsage, PodKinds, reserved
from tonnage.allocation.rule import GPU_AXIS, MEASURED, charge, node_sizes, split_prices
from tonnage.autoscaling.history import ReplicaHistory
from tonnage.autoscaling.settings import Pools
from tonnage.autoscaling.state import ReplayState
from tonnage.engine.kernel import Floats, Longs
from tonnage.engine.ledger import CPU_ROW, MEMORY_ROW, NO_NODE
from tonnage.model.gpus import device_memory
from tonnage.model.node_labels import pool_name
from tonnage.model.resources import CPU
from tonnage.scheduling.interning import Numbering


class CostMeter:
    """Watches a replay."""

    def __init__(
        self,
        history: ReplicaHistory,
        pools: Pools,
        load: float,
        by: str,
        mean_usage: MeanUsage | None = None,
    ) -> None:
        """`load` is the replay's. `mean_usage` stands in where the history has no steps of it."""
        self._holder = Holder(None if history.pod_usage else mean_usage)
        self._history, self._rates, self._load = history, pools.prices.rates, load
        self._by_pool, self._pools = by == POOL, Numbering[str]()
        self._managed = np.array([self._number(e.pool.name) for e in pools.managed] + [0], np.int64)
        self._kinds, self._steps, self._idle = PodKinds(), 0, 0.0
        #: [pod, pool], summed over the steps.
        self._sums = np.zeros((0, 1))
        self._allocatable, self._cards = node_sizes([])
        self._labelled_pool: Longs = np.zeros(0, np.int64)
        self._requests: Floats = np.zeros((GPU_AXIS + 1, 0))
        self._overruns: list[_Overruns] = []

    def __call__(self, step: int, state: ReplayState) -> None:
        snapshot, nodes = state.snapshot, state.fleet.nodes
        if len(snapshot.pods) > len(self._sums) or len(snapshot.nodes) > len(self._cards):
            self._grow(state)
        # 1. What each running pod holds.
        running = np.flatnonzero(snapshot.node_of != NO_NODE)
        kinds, node_of = self._kinds.of_pod[running], snapshot.node_of[running].astype(np.intp)
        held = self._requests.copy()
        for axis, overruns in enumerate(self._overruns):
            held[axis] += overruns.at(step, self._kinds.of_pod, state)

        # 2. What it pays for that. A standby node takes another size and price when it is launched.
        sizes = snapshot.state.allocatable[[CPU_ROW, MEMORY_ROW]]
        self._allocatable[:GPU_AXIS] = np.where(np.isfinite(sizes), sizes, 0)
        prices = snapshot.prices * nodes["up"]
        costs = split_prices(prices, self._allocatable, self._cards, self._rates)
        by_pod, idle = charge(held.take(kinds, axis=1), node_of, costs)

        # 3. Add it up.
        cells = running
        if self._by_pool:
            pools = np.where(nodes["pool"] < 0, self._labelled_pool, self._managed[nodes["pool"]])
            cells = running * self._sums.shape[1] + pools[node_of]
        self._sums.reshape(-1)[cells] += by_pod
        self._idle += float(idle.sum())
        self._steps += 1

    def charges(self) -> Charges:
        """The mean over the steps."""
        charges, pools = Charges(idle=self._idle / self._steps), list(self._pools)
        for column, sums in enumerate(self._sums.T):
            by_kind = np.bincount(self._kinds.of_pod, sums) / self._steps
            for kind in np.flatnonzero(by_kind).tolist():
                workload = self._kinds.examples[kind].workload
                charges.workloads[workload, pools[column] if pools else ""] += float(by_kind[kind])
        return charges

    def _number(self, pool: str | None) -> int:
        return self._pools[pool or ""] if self._by_pool else 0

    def _grow(self, state: ReplayState) -> None:
        """Nodes are added as the replay goes, each with its daemons."""
        pods, nodes = state.snapshot.pods, state.snapshot.nodes
        new_nodes, known_kinds = nodes[len(self._cards) :], len(self._kinds.examples)
        allocatable, cards = node_sizes(new_nodes)
        self._allocatable = np.hstack([self._allocatable, allocatable])
        self._cards = np.append(self._cards, cards)
        pools = np.array([self._number(pool_name(node.labels)) for node in new_nodes], np.int64)
        self._labelled_pool = np.append(self._labelled_pool, pools)
        self._kinds.extend(pods[len(self._sums) :])
        rows, columns = self._sums.shape
        more = (0, len(pods) - rows), (0, max(len(self._pools) - columns, 0))
        self._sums = np.pad(self._sums, more)
        if len(self._kinds.examples) > known_kinds:
            smallest = min(filter(None, map(device_memory, nodes)), default=0)
            self._requests = self._holder.by_kind(self._kinds, lambda _: smallest)
            scaled = {each.key for each in state.snapshot.cluster.workloads if each.autoscaler}
            self._overruns = [
                _Overruns(self._history, self._kinds, resource, scaled, self._load)
                for resource in (MEASURED if self._history.pod_usage else ())
            ]


class _Overruns:
    """What the containers of each kind of pod use of one resource beyond their requests."""

    def __init__(
        self, history: ReplicaHistory, kinds: PodKinds, resource: str, scaled: set[str], load: float
    ) -> None:
        """The CPU that a `scaled` workload used is spread over the pods that it has now."""
        assert history.pod_usage is not None
        self._usage, columns = history.pod_usage.amounts[resource], history.pod_usage.columns
        self._load = load if resource == CPU else 1
        spread = sorted(scaled & history.replicas.keys()) if resource == CPU else []
        numbers: Mapping[str, int] = {key: number for number, key in enumerate(spread)}
        means, peaks = self._usage.mean(axis=0).tolist(), self._usage.max(axis=0).tolist()
        rows = []
        for kind, pod in enumerate(kinds.examples):
            own = {c.name: columns.get((pod.workload, c.name)) for c in pod.spec.containers}
            used = {name: column for name, column in own.items() if column is not None}
            mean_usage = {name: means[column] for name, column in used.items()}
            load = 1 if pod.per_node else self._load
            for name, room in reserved(pod.spec, resource, mean_usage).items():
                if name in used and (pod.workload in numbers or peaks[used[name]] * load > room):
                    rows.append((kind, used[name], room, load))
        table = np.array(rows, np.float64).reshape(-1, 4).T
        self._kind, self._column = table[:2].astype(np.intp)
        self._room, self._loads = table[2:]
        #: [kind]: its number among the spread workloads. The others share the last.
        self._workload = np.array([numbers.get(e.workload, len(spread)) for e in kinds.examples])
        #: [step, spread workload]
        self._recorded = np.array([history.replicas[key] for key in spread], np.float32).T.copy()

    def at(self, step: int, kind_of_pod: Longs, state: ReplayState) -> Floats:
        """[kind]"""
        count = len(self._workload)
        used = self._usage[step].take(self._column) * self._loads
        if self._recorded.size:
            by_kind = np.bincount(kind_of_pod[: len(state.exists)], state.exists, count)
            pods = np.bincount(self._workload, by_kind, self._recorded.shape[1] + 1)[:-1]
            scale = np.append(self._recorded[step] / np.maximum(pods, 1), 1)
            used *= scale[self._workload[self._kind]]
        return np.asarray(np.bincount(self._kind, np.maximum(used - self._room, 0), count), float)
