"""The charges of one set of nodes with their pods."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tonnage.allocation.holding import MeanUsage, PodKinds
from tonnage.allocation.rule import (
    GPU_AXIS,
    NodeCosts,
    charge,
    node_sizes,
    split_prices,
    unit_costs,
)
from tonnage.engine.kernel import Floats
from tonnage.model.gpus import device_memory
from tonnage.model.node import Node
from tonnage.model.node_labels import pool_name
from tonnage.model.pod import Pod
from tonnage.model.prices import UnitRates
from tonnage.model.resources import CPU, MEMORY


@dataclass
class Charges:
    """A bill in dollars an hour. Its parts add up to the price of the nodes."""

    #: By workload key and the pool of the node, which is empty where there is none.
    workloads: dict[tuple[str, str], float] = field(default_factory=lambda: defaultdict(float))
    idle: float = 0

    def __add__(self, other: "Charges") -> "Charges":
        both = Charges(idle=self.idle + other.idle)
        for key, cost in (*self.workloads.items(), *other.workloads.items()):
            both.workloads[key] += cost
        return both


@dataclass(frozen=True)
class Holder:
    """Works out what pods hold on average. Its mappings are by workload, and 1 by default."""

    usage: MeanUsage | None = None
    #: What multiplies the recorded CPU usage of a pod.
    cpu_scale: Mapping[str, float] = field(default_factory=dict)
    #: The share of the time for which each pod exists.
    presence: Mapping[str, float] = field(default_factory=dict)

    def held(self, pods: Sequence[Pod], device_bytes: Callable[[Pod], float]) -> Floats:
        """[resource, pod]"""
        kinds = PodKinds()
        kinds.extend(pods)
        return self.by_kind(kinds, device_bytes)[:, kinds.of_pod]

    def by_kind(self, kinds: PodKinds, device_bytes: Callable[[Pod], float]) -> Floats:
        held = kinds.requests(device_bytes)
        for kind, pod in enumerate(kinds.examples):
            if self.usage:
                cpu = self.usage.above_request(pod, CPU, self.cpu_scale.get(pod.workload, 1))
                held[:GPU_AXIS, kind] += cpu, self.usage.above_request(pod, MEMORY)
            held[:, kind] *= self.presence.get(pod.workload, 1)
        return held


def charges_on_nodes(
    nodes: Sequence[Node], pods: Sequence[Pod], holder: Holder, rates: UnitRates
) -> Charges:
    """Each node has a price, and each pod is on one of them."""
    position = {node.name: index for index, node in enumerate(nodes)}
    node_of = np.array([position[pod.node or ""] for pod in pods], np.int64)
    held = holder.held(pods, lambda pod: device_memory(nodes[position[pod.node or ""]]))
    prices = np.array([node.hourly_price or 0 for node in nodes], np.float64)
    costs = split_prices(prices, *node_sizes(nodes), rates)
    # A virtual node is billed for its pods, so none of it is idle, however little they ask for.
    virtual = np.array([bool(node.serverless) for node in nodes], bool)
    costs.allocatable[:, virtual] = 0
    held[:, virtual[node_of]] += 1e-9
    by_pod, idle = charge(held, node_of, costs)
    pools = [node.serverless or pool_name(node.labels) or "" for node in nodes]
    return _by_workload(pods, [pools[node] for node in node_of.tolist()], by_pod, idle.sum())


def charges_in_common(
    nodes: Sequence[Node], pods: Sequence[Pod], holder: Holder, rates: UnitRates
) -> Charges:
    """For pods that have no node: all nodes count as one. With none, pods pay the unit rates."""
    smallest = min(filter(None, map(device_memory, nodes)), default=0)
    held, no_pools = holder.held(pods, lambda _: smallest), [""] * len(pods)
    if not nodes:
        return _by_workload(pods, no_pools, (held * unit_costs(rates)).sum(axis=0), 0)
    prices = np.array([node.hourly_price or 0 for node in nodes], np.float64)
    costs = split_prices(prices, *node_sizes(nodes), rates)
    as_one = NodeCosts(*(each.sum(axis=1, keepdims=True) for each in costs))
    by_pod, idle = charge(held, np.zeros(len(pods), np.int64), as_one)
    return _by_workload(pods, no_pools, by_pod, idle.sum())


def _by_workload(pods: Sequence[Pod], pools: Sequence[str], costs: Floats, idle: float) -> Charges:
    charges = Charges(idle=float(idle))
    for pod, pool, cost in zip(pods, pools, costs.tolist(), strict=True):
        charges.workloads[pod.workload, pool] += cost
    return charges
