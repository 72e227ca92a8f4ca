"""Takes down each step of a replay, and adds the steps up."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tonnage.autoscaling.history import ReplicaHistory
from tonnage.autoscaling.result import (
    Manager,
    PendingWorkload,
    PoolCost,
    RecordedNodes,
    ReplayStep,
    iso_time,
)
from tonnage.autoscaling.settings import ManagedPool
from tonnage.autoscaling.state import MICROSECONDS, ReplayState
from tonnage.engine.kernel import Longs
from tonnage.model.cluster import Cluster
from tonnage.model.node_autoscalers import KarpenterPool
from tonnage.model.units import STEP_SECONDS

#: Looks at the cluster as each step ends, and is given the step's number.
Watcher = Callable[[int, ReplayState], None]

STEP_HOURS = STEP_SECONDS / 3600
#: A DaemonSet's history tells the node count only if it comes this close to the dump's.
_DUMP_TOLERANCE = 0.1


class Timeline:
    """The controller that acts last in each step, and only looks."""

    def __init__(
        self, history: ReplicaHistory, pools: Sequence[ManagedPool], watchers: Sequence[Watcher]
    ) -> None:
        self._history, self._pools, self._watchers, self._step = history, pools, watchers, 0
        self.evictions = np.zeros(history.steps, np.int64)
        #: What each step looked like. It is worked out again only after a change.
        self._rows: list[tuple[Any, ...]] = []
        self._version = -1
        self._most_pending, self._steps_pending = Counter[str](), Counter[str]()
        self._reasons: dict[str, str] = {}

    def next_time(self) -> int:
        return self._history.seconds_at(self._step) * MICROSECONDS

    def step(self, state: ReplayState, now_us: int, alone_until_us: int) -> None:
        step = self._step
        if state.version != self._version:
            self._version = state.version
            self._look(state)
        self._rows.append(self._row)
        self.evictions[step], state.evictions = state.evictions, 0
        if self._waiting:
            self._steps_pending.update(self._waiting.keys())
        for watch in self._watchers:
            watch(step, state)
        self._step += 1

    def _look(self, state: ReplayState) -> None:
        nodes, width, pending = state.fleet.nodes, len(self._pools) + 1, state.pending()
        up = nodes["up"]
        pools, prices = nodes["pool"][up] + 1, state.snapshot.prices[up]
        weights = None, prices, nodes["spot"][up]
        by_pool = [np.bincount(pools, each, width) for each in weights]
        estimated = prices @ nodes["estimated"][up]
        self._row = by_pool, estimated, len(pending), np.count_nonzero(state.exists)
        self._waiting = Counter[str]()
        for pod in pending.tolist():
            self._waiting[workload := state.snapshot.pods[pod].workload] += 1
            if workload not in self._reasons:
                self._reasons[workload] = state.snapshot.explain(pod)
        if self._waiting:
            self._most_pending |= self._waiting

    def close(self) -> None:
        """After the last step."""
        by_pool, estimated, self._pending, self._pods = map(np.array, zip(*self._rows, strict=True))
        #: [step, pool], with the fixed nodes first.
        self.nodes, self.cost, self._spot = by_pool.astype(float).transpose(1, 0, 2)
        self.estimated_cost = float(estimated.sum()) * STEP_HOURS

    def steps(self, recorded: Longs | None) -> list[ReplayStep]:
        real = [None] * self._step if recorded is None else [n or None for n in recorded.tolist()]
        columns = (
            map(iso_time, map(self._history.seconds_at, range(self._step))),
            self.nodes.sum(axis=1).astype(int).tolist(),
            self.cost.sum(axis=1).round(6).tolist(),
            *(each.tolist() for each in (self._pending, self._pods, self.evictions)),
            real,
        )
        return [ReplayStep(*row) for row in zip(*columns, strict=True)]

    def pool_costs(self, launches: Counter[int]) -> list[PoolCost]:
        """The dearest first."""
        named: list[tuple[str, Manager, bool]] = [("(fixed)", "fixed", False)]
        shared = Counter(each.pool.name for each in self._pools)
        for each in self._pools:
            name = each.pool.name if shared[each.pool.name] == 1 else each.rules.name.split("/")[-1]
            is_karpenter = isinstance(each.rules, KarpenterPool)
            named.append(
                (name, "karpenter" if is_karpenter else "cluster-autoscaler", each.inferred)
            )
        costs = [
            PoolCost(
                *named[column],
                round(float(nodes.mean()), 3),
                int(nodes.min()),
                int(nodes.max()),
                round(float(self.cost[:, column].sum()) * STEP_HOURS, 4),
                round(float(self._spot[:, column].sum() / max(nodes.sum(), 1)), 4),
                launches[column - 1],
            )
            for column, nodes in enumerate(self.nodes.T)
            if column or nodes.any()
        ]
        return sorted(costs, key=lambda each: -each.total_cost)

    def pending_workloads(self) -> list[PendingWorkload]:
        return [
            PendingWorkload(
                key, self._most_pending[key], round(n * STEP_HOURS, 3), self._reasons[key]
            )
            for key, n in self._steps_pending.most_common()
        ]

    def beside(self, source: str, recorded: Longs) -> RecordedNodes:
        real, replayed = recorded[recorded > 0], self.nodes.sum(axis=1)[recorded > 0]
        figures = (
            real.mean(),
            replayed.mean(),
            replayed.mean() / real.mean() - 1,
            np.abs(replayed - real).mean(),
        )
        return RecordedNodes(source, *(round(float(each), 4) for each in figures))


def recorded_nodes(cluster: Cluster, history: ReplicaHistory) -> tuple[str, Longs] | None:
    """The real node counts, 0 where unknown, and their source.

    Without a metrics server's own count, it is the pods of a DaemonSet that runs on every node.
    """
    counted = [cluster.node_counts.get(history.seconds_at(n), 0) for n in range(history.steps)]
    if any(counted):
        return "kube_node_info", np.array(counted, np.int64)
    machines = sum(not node.serverless for node in cluster.nodes)
    found = []
    for workload in cluster.workloads:
        if workload.kind != "DaemonSet" or workload.key not in history.replicas:
            continue
        counts, spec = history.replicas[workload.key], workload.template
        if workload.pods:
            low, high = counts[counts > 0].min(initial=2**31), counts.max()
            agrees = low * (1 - _DUMP_TOLERANCE) <= machines <= high * (1 + _DUMP_TOLERANCE)
            everywhere = agrees and len(workload.live_pods) >= machines
        else:
            chooses = spec.node_selector or spec.affinity.node_affinity.required
            everywhere = not chooses and any(not (t.key or t.effect) for t in spec.tolerations)
        if everywhere and counts.any():
            found.append((workload.key, counts))
    # A rollout counts a node twice and a missed scrape not at all, so the middle one is taken.
    return sorted(found, key=lambda each: each[1].sum())[len(found) // 2] if found else None
