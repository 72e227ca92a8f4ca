"""One replay as one side of a plan: its mean figures, and its nodes at their fullest."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from tonnage.autoscaling.result import ReplayResult
from tonnage.autoscaling.settings import Pools
from tonnage.autoscaling.state import ReplayState
from tonnage.engine.kernel import Floats, Ints, Longs
from tonnage.engine.ledger import CPU_ROW, MEMORY_ROW, NO_NODE
from tonnage.model.node import Node
from tonnage.model.pod import Pod
from tonnage.model.resources import CPU, MEMORY, UNLIMITED, Allocated
from tonnage.planning import result_rows
from tonnage.planning.node_layout import Layout, Unplaced, renumbered
from tonnage.planning.result import PlannedNode, Side

_ROWS = slice(CPU_ROW, MEMORY_ROW + 1)


class _Moment(NamedTuple):
    #: The pods that are pending, and all pods.
    rank: tuple[int, int]
    nodes: Sequence[Node]
    up: Longs
    pods: Sequence[Pod]
    node_of: Ints
    pending: Longs


class ReplayedSide:
    """Watches a replay. The fullest step is the one with most pending pods, and then most pods."""

    def __init__(self) -> None:
        self._fullest: _Moment | None = None
        self._version = -1
        #: In each step, the CPU and memory that are requested, and those that are allocatable.
        self._amounts: list[tuple[Floats, Floats]] = []

    def __call__(self, step: int, state: ReplayState) -> None:
        if state.version != self._version:
            self._version = state.version
            self._look(state)
        self._amounts.append(self._latest)

    def _look(self, state: ReplayState) -> None:
        snapshot, up, pending = state.snapshot, state.fleet.nodes["up"], state.pending()
        self._latest = snapshot.state.requested[_ROWS] @ up, snapshot.state.allocatable[_ROWS] @ up
        rank = len(pending), int(np.count_nonzero(state.exists))
        # Of equal steps the last, by which the autoscalers have done what they will.
        if self._fullest is None or rank >= self._fullest.rank:
            nodes, homes = list(snapshot.nodes), snapshot.node_of.copy()
            self._fullest = _Moment(rank, nodes, np.flatnonzero(up), snapshot.pods, homes, pending)

    def layout(self, result: ReplayResult, taken: Collection[str]) -> Layout:
        """`taken` are the names of today's nodes."""
        assert self._fullest is not None
        _, nodes, up, pods, node_of, pending = self._fullest
        reasons = {each.workload: each.reason for each in result.pending_workloads}
        placed = [
            replace(pod, node=nodes[home].name)
            for pod, home in zip(pods, node_of.tolist(), strict=False)
            if home != NO_NODE
        ]
        waiting = [pods[index] for index in pending.tolist()]
        unplaced = [Unplaced(pod.key, pod.workload, reasons[pod.workload]) for pod in waiting]
        return renumbered(Layout([nodes[node] for node in up.tolist()], placed, unplaced), taken)

    def describe(
        self, result: ReplayResult, layout: Layout, virtual: Layout
    ) -> tuple[Side, list[PlannedNode]]:
        """`layout` includes the `virtual` nodes, which no replay has."""
        side, nodes = result_rows.describe(layout, ())
        requested, allocatable = np.mean(self._amounts, axis=0).tolist()
        millicores, memory_bytes = requested
        shares = Allocated.of([*zip(requested, allocatable, strict=True), (0, 0)])
        mean = dataclasses.replace(
            side,
            nodes=round(result.node_hours / result.hours) + len(virtual.nodes),
            hourly_cost=round(result.hourly_cost + virtual.hourly_cost, 6),
            cpu_request_cores=round(millicores / 1000, 3),
            memory_request_bytes=round(memory_bytes),
            allocated=dataclasses.replace(shares, gpu=side.allocated.gpu),
            cost_is_estimate=bool(result.estimated_share or virtual.nodes),
        )
        return mean, nodes

    def lower_bound_cost(self, pools: Pools, fixed: Sequence[Node]) -> float:
        """The fixed nodes, and the rest of the scarcer resource at its lowest price."""
        types = [each for managed in pools.managed for each in managed.pool.node_types]
        bounds = [0.0]
        for name, requested in zip(
            (CPU, MEMORY), np.mean(self._amounts, axis=0)[0].tolist(), strict=True
        ):
            beyond = requested - sum(node.allocatable.get(name, 0) for node in fixed)
            sizes = ((t.hourly_price or 0, t.allocatable.get(name, UNLIMITED)) for t in types)
            bounds.append(beyond * min((price / max(size, 1) for price, size in sizes), default=0))
        return sum(map(pools.prices.price, fixed)) + max(bounds)
