"""Pods and node types as the arrays of the cost program."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Set
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonnage.model.gpus import annotated_gpus, device_memory
from tonnage.model.node import Node, NodePool
from tonnage.model.pod import Pod, PodSpec
from tonnage.model.resources import PODS, Amounts, gpu_count, is_gpu
from tonnage.planning.cost_lp import CostLp
from tonnage.planning.pod_demand import Demand
from tonnage.scheduling.demands import GPU, resource_rows
from tonnage.scheduling.interning import Numbering
from tonnage.scheduling.node_classes import GpuKind, NodeClasses, NodeIndex
from tonnage.scheduling.pods import missing_daemons
from tonnage.scheduling.state import amount_matrix
from tonnage.scheduling.volumes import VolumeIndex

_MILLI = 1000

#: Gives a workload's spec the requests that a program is about.
Resize = Callable[[str, PodSpec], PodSpec]


class Supply(NamedTuple):
    """One type of node in the program."""

    #: Nodes that show its labels. It is as large as the largest, and open to what any allows.
    examples: Sequence[Node]
    price: float
    limit: float


def supply_of_pools(pools: Iterable[NodePool]) -> list[Supply]:
    offers = ((pool, each) for pool in pools for each in pool.node_types)
    return [
        Supply(
            [each.node(f"type {number} in {zone}", zone) for zone in pool.zones_of(each)],
            each.hourly_price or 0,
            each.count or np.inf,
        )
        for number, (pool, each) in enumerate(offers)
    ]


def supply_of_nodes(nodes: Iterable[Node], *, paid_for: bool = False) -> list[Supply]:
    """Nodes of one type count together. Those that are `paid_for` stay in any case."""
    groups: dict[tuple[object, ...], list[Node]] = defaultdict(list)
    for node in nodes:
        groups[node.type_name, node.taints].append(node)
    return [
        Supply(group, 0 if paid_for else min(node.hourly_price or 0 for node in group), len(group))
        for group in groups.values()
    ]


class CostLpBuilder:
    """Which pods may use which types, worked out once for programs that differ in requests.

    Daemons are a cost of their node.
    """

    def __init__(self, demand: Demand, supplies: Sequence[Supply]) -> None:
        cluster = demand.cluster
        self._supplies = supplies
        self._nodes = [node for supply in supplies for node in supply.examples]
        self._starts = np.cumsum([0, *(len(supply.examples) for supply in supplies)])[:-1]
        index = NodeIndex(self._nodes)
        today = {node.name for node in cluster.nodes}
        new = [node for node in self._nodes if node.name not in today]
        daemons = [pod for pod in demand.pods if pod.per_node]
        daemons += missing_daemons(demand.pod_set.daemon_sets, new)
        self._daemons = [
            (index.position[home], pod)
            for pod in daemons
            if (home := pod.node or pod.pinned_to) in index.position
        ]
        supply_of = np.repeat(np.arange(len(supplies)), [len(each.examples) for each in supplies])
        classes, claims = NodeClasses(index), VolumeIndex(cluster)
        items: Numbering[tuple[object, ...]] = Numbering()
        self._ordinary = ordinary = [pod for pod in demand.pods if not pod.per_node]
        self._item_of = np.array(
            [items[p.workload, id(p.spec), p.claims, annotated_gpus(p)] for p in ordinary], np.int64
        )
        self._pods = [ordinary[first] for first in np.unique(self._item_of, return_index=True)[1]]
        rows = [
            classes.of(
                pod.spec, claims.of(pod).topology, GpuKind(annotated_gpus(pod).gpu_models)
            ).refusal_row
            for pod in self._pods
        ]
        self._count = np.bincount(self._item_of).astype(float)
        self._allowed = self._by_supply(np.logical_or, classes.refusals.array() == 0)[rows]
        # A pod may stay on a node that was cordoned or tainted after it started.
        homes = np.array([index.position.get(pod.node or "", -1) for pod in ordinary], np.int64)
        self._allowed[self._item_of[homes >= 0], supply_of[homes[homes >= 0]]] = True

    def homeless(self) -> set[str]:
        """The pods that no type could hold."""
        held = np.count_nonzero(self.program().eligible, axis=1)
        return {self._ordinary[pod].key for pod in np.flatnonzero(held[self._item_of] == 0)}

    def program(
        self, resize: Resize = lambda _, spec: spec, without: Set[str] = frozenset()
    ) -> CostLp:
        count = self._count.copy()
        for pod, item in zip(self._ordinary, self._item_of, strict=True) if without else ():
            count[item] -= pod.key in without
        known: dict[int, Amounts] = {}

        def requests(pod: Pod) -> Amounts:
            spec = resize(pod.workload, pod.spec)
            if id(spec) not in known:
                known[id(spec)] = spec.requests() | {PODS: 1}
            if (gpus := annotated_gpus(pod)).gpus:
                own = {name: amount for name, amount in known[id(spec)].items() if not is_gpu(name)}
                largest = max(map(device_memory, self._nodes)) if gpus.gpu_memory else 0
                return own | {GPU: max(int(gpus.held(largest) * _MILLI), 1)}
            return known[id(spec)]

        amounts = [requests(pod) for pod in self._pods]
        asked = {name for each in amounts for name in each}
        resources = [name for name in resource_rows(asked - {GPU}) if name != GPU or GPU in asked]
        request = amount_matrix(amounts, resources).T
        free = amount_matrix([node.allocatable for node in self._nodes], resources)
        if GPU in asked:
            free[resources.index(GPU)] = [gpu_count(n.allocatable) * _MILLI for n in self._nodes]
        taken = amount_matrix([requests(pod) for _, pod in self._daemons], resources)
        np.subtract.at(free.T, np.array([node for node, _ in self._daemons], int), taken.T)
        capacity = self._by_supply(np.maximum, free).T
        fits = np.ones(self._allowed.shape, bool) & (capacity >= 0).all(axis=1)
        for row in range(len(resources)):
            fits &= request[:, row, None] <= capacity[:, row]
        price = np.array([each.price for each in self._supplies], float)
        limit = np.array([each.limit for each in self._supplies], float)
        eligible = self._allowed & fits
        return CostLp(request, count, np.maximum(capacity, 0), price, limit, eligible)

    def _by_supply(self, combine: np.ufunc, by_node: NDArray[Any]) -> NDArray[Any]:
        return combine.reduceat(by_node, self._starts, axis=1)
