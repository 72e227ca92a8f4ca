"""Pods and node types as the relaxation's arrays."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonnage.model.node import Node
from tonnage.model.pod import Pod, PodSpec
from tonnage.model.resources import PODS, Amounts
from tonnage.planning.demand import Demand
from tonnage.planning.offers import Offer
from tonnage.planning.relaxation import Problem
from tonnage.scheduling.interning import Numbering
from tonnage.scheduling.node_classes import NodeClasses
from tonnage.scheduling.node_index import NodeIndex
from tonnage.scheduling.pods import missing_daemons
from tonnage.scheduling.resource_arrays import amount_matrix, resource_rows
from tonnage.scheduling.shapes import bound_volumes

#: Gives a workload's spec the requests that a problem is about.
Resize = Callable[[str, PodSpec], PodSpec]


class Supply(NamedTuple):
    """One type of the problem."""

    #: Nodes that show its labels. It is as large as the largest, and open to what any allows.
    examples: Sequence[Node]
    price: float
    limit: float


def supply_of_offers(offers: Iterable[Offer]) -> list[Supply]:
    return [
        Supply(
            offer.examples(f"type {number}"),
            offer.node_type.hourly_price or 0,
            offer.node_type.count or np.inf,
        )
        for number, offer in enumerate(offers)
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


class Problems:
    """Works out once which pods may use which types, for problems that differ in requests.

    Per-node pods are a cost of their node, and new nodes get those of `demand.agents`.
    """

    def __init__(self, demand: Demand, supplies: Sequence[Supply]) -> None:
        cluster = demand.cluster
        self._supplies = supplies
        self._nodes = [node for supply in supplies for node in supply.examples]
        self._starts = np.cumsum([0, *(len(supply.examples) for supply in supplies)])[:-1]
        index = NodeIndex(self._nodes)
        today = {node.name for node in cluster.nodes}
        daemons = [pod for pod in demand.pods if pod.per_node]
        daemons += missing_daemons(demand.agents, [n for n in self._nodes if n.name not in today])
        self._daemons = [
            (index.position[home], pod)
            for pod in daemons
            if (home := pod.node or pod.pinned_to) in index.position
        ]
        supply_of = np.repeat(np.arange(len(supplies)), [len(each.examples) for each in supplies])
        classes = NodeClasses(index)
        items: Numbering[tuple[object, ...]] = Numbering()
        self._pods: list[Pod] = []
        self._item_of: dict[str, int] = {}
        rows, running_on = [], set()
        for pod in (pod for pod in demand.pods if not pod.per_node):
            item = items[pod.workload, id(pod.spec), pod.claims]
            if item == len(self._pods):
                self._pods.append(pod)
                rows.append(classes.of(pod.spec, bound_volumes(pod, cluster)).refusal_row)
            self._item_of[pod.key] = item
            if pod.node in index.position:
                running_on.add((item, supply_of[index.position[pod.node]]))
        self._count = np.bincount(np.array(list(self._item_of.values()), int)).astype(float)
        self._allowed = self._by_supply(np.logical_or, classes.refusals.array() == 0)[rows]
        # A pod may stay on a node that was cordoned or tainted after it started.
        for item, supply in running_on:
            self._allowed[item, supply] = True

    def homeless(self) -> set[str]:
        """The pods that no type could hold."""
        held = np.count_nonzero(self.problem().eligible, axis=1)
        return {pod for pod, item in self._item_of.items() if not held[item]}

    def problem(
        self, resize: Resize = lambda _, spec: spec, without: Iterable[str] = ()
    ) -> Problem:
        count = self._count.copy()
        for key in without:
            if key in self._item_of:
                count[self._item_of[key]] -= 1
        known: dict[int, Amounts] = {}

        def requests(pod: Pod) -> Amounts:
            spec = resize(pod.workload, pod.spec)
            if id(spec) not in known:
                known[id(spec)] = spec.requests() | {PODS: 1}
            return known[id(spec)]

        amounts = [requests(pod) for pod in self._pods]
        resources = resource_rows(name for each in amounts for name in each)
        request = amount_matrix(amounts, resources).T
        free = amount_matrix([node.allocatable for node in self._nodes], resources)
        taken = amount_matrix([requests(pod) for _, pod in self._daemons], resources)
        np.subtract.at(free.T, np.array([node for node, _ in self._daemons], int), taken.T)
        capacity = self._by_supply(np.maximum, free).T
        fits = np.ones(self._allowed.shape, bool) & (capacity >= 0).all(axis=1)
        for row in range(len(resources)):
            fits &= request[:, row, None] <= capacity[:, row]
        price = np.array([each.price for each in self._supplies], float)
        limit = np.array([each.limit for each in self._supplies], float)
        eligible = self._allowed & fits
        return Problem(request, count, np.maximum(capacity, 0), price, limit, eligible)

    def _by_supply(self, combine: np.ufunc, by_node: NDArray[Any]) -> NDArray[Any]:
        return combine.reduceat(by_node, self._starts, axis=1)
