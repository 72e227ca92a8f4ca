"""Fargate and virtual-kubelet nodes. They are no machines to pack, and their pods stay."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from tonnage.engine.kernel import Longs
from tonnage.model.cluster import Cluster
from tonnage.model.node import Node
from tonnage.model.pod import Pod
from tonnage.model.prices import UnitRates
from tonnage.model.resources import CPU, GIB, MEMORY, MIB, Amounts, total
from tonnage.model.result import Skipped
from tonnage.model.wording import some
from tonnage.planning.node_layout import Kept, Layout

#: EKS adds this to a pod's memory for the kubelet, kube-proxy and containerd.
_FARGATE_OVERHEAD_BYTES = 256 * MIB
#: Fargate's sizes for pods: vCPUs, the least and most GB, and the step between those.
_FARGATE_SIZES = (
    (0.25, 0.5, 0.5, 0.5),
    (0.25, 1, 2, 1),
    (0.5, 1, 4, 1),
    (1, 2, 8, 1),
    (2, 4, 16, 1),
    (4, 8, 30, 1),
    (8, 16, 60, 4),
    (16, 32, 120, 8),
)


class Serverless:
    """Takes the virtual nodes and their pods out of a cluster, and puts them back in a layout."""

    def __init__(self, cluster: Cluster, rates: UnitRates) -> None:
        virtual = {node.name: node for node in cluster.nodes if node.serverless}
        self._rates, self._pods = rates, defaultdict[str, list[Pod]](list)
        for pod in cluster.pods if virtual else ():
            if pod.node in virtual and not (pod.finished or pod.terminating):
                self._pods[pod.node].append(pod)
        self._nodes = [node for name, node in virtual.items() if name in self._pods]
        #: The rest of the cluster.
        self.machines = _without(cluster, set(virtual)) if virtual else cluster
        idle = [node for name, node in virtual.items() if name not in self._pods]
        reason = f"virtual nodes with no pod, which cost nothing: {some([n.name for n in idle])}"
        self.skipped = [Skipped(idle[0].origin.file, reason)] if idle else []

    @property
    def types(self) -> set[str]:
        return {node.serverless or "" for node in self._nodes}

    @property
    def tied(self) -> dict[str, str]:
        """The workloads with a pod there, each with the reason to leave it alone."""
        pods = ((pod, node) for node in self._nodes for pod in self._pods[node.name])
        return {pod.workload: f"{pod.key} runs on a {node.serverless} node" for pod, node in pods}

    def on_machines(self, replicas: Mapping[str, Longs]) -> dict[str, Longs]:
        """Replica counts over time, less the pods on virtual nodes."""
        dumped, wholly = self._pod_counts(), self._wholly_virtual()
        return {
            key: np.maximum(counts - (counts if key in wholly else dumped[key]), 0)
            for key, counts in replicas.items()
        }

    def at_mean_counts(self, replicas: Mapping[str, Longs]) -> Layout:
        """The virtual nodes alone, priced for the pods that `on_machines` takes away."""
        dumped, rest = self._pod_counts(), self.on_machines(replicas)
        presence = {
            key: float((replicas[key] - rest[key]).mean()) / dumped[key]
            for key in dumped.keys() & replicas.keys()
        }
        return self.added_to(Layout([], []), presence)

    def _pod_counts(self) -> Counter[str]:
        return Counter(p.workload for pods in self._pods.values() for p in pods if not p.per_node)

    def _wholly_virtual(self) -> set[str]:
        return self._pod_counts().keys() - {pod.workload for pod in self.machines.pods}

    def added_to(self, layout: Layout, presence: Mapping[str, float] = {}) -> Layout:
        """Each node costs what its platform bills for its pods, times their `presence`."""
        nodes, pods, kept = [*layout.nodes], [*layout.pods], [*layout.kept]
        for node in self._nodes:
            own = self._pods[node.name]
            sizes = [_billed_size(node, pod.spec.requests()) for pod in own]
            price = sum(
                _price(node, size, self._rates) * presence.get(pod.workload, 1)
                for pod, size in zip(own, sizes, strict=True)
            )
            billed = {**node.allocatable, **total(sizes)}
            nodes.append(
                replace(
                    node, allocatable=billed, type_name=node.serverless or "", hourly_price=price
                )
            )
            pods += own
            kept.append(
                Kept(node.name, f"it is a {node.serverless} node, billed by its pods", True)
            )
        return dataclasses.replace(layout, nodes=nodes, pods=pods, kept=kept)


def pod_price(node: Node, requests: Amounts, rates: UnitRates) -> float:
    """Per hour, for one pod on that virtual node."""
    return _price(node, _billed_size(node, requests), rates)


def _billed_size(node: Node, requests: Amounts) -> Amounts:
    asked = {name: requests.get(name, 0) for name in (CPU, MEMORY)}
    if node.serverless != "fargate":
        return asked
    gigabytes = (asked[MEMORY] + _FARGATE_OVERHEAD_BYTES) / GIB
    for vcpus, least, most, step in _FARGATE_SIZES:
        if asked[CPU] <= vcpus * 1000 and gigabytes <= most:
            rounded = max(least, math.ceil(gigabytes / step) * step)
            return {CPU: int(vcpus * 1000), MEMORY: int(rounded * GIB)}
    return asked


def _price(node: Node, size: Amounts, rates: UnitRates) -> float:
    if node.serverless != "fargate":
        return rates.hourly_cost(size)
    per_vcpu, per_gigabyte = rates.fargate("x86")
    return per_vcpu * size[CPU] / 1000 + per_gigabyte * size[MEMORY] / GIB


def _without(cluster: Cluster, virtual: set[str]) -> Cluster:
    """A workload that runs only on virtual nodes would start its further replicas there too."""
    gone = Counter(
        pod.workload for w in cluster.workloads for pod in w.live_pods if pod.node in virtual
    )
    workloads = []
    for each in cluster.workloads:
        pods: Sequence[Pod] = [pod for pod in each.pods if pod.node not in virtual]
        rest = replace(each, pods=tuple(pods), replicas=max(each.replicas - gone[each.key], 0))
        if gone[each.key] and not any(pod.node for pod in rest.live_pods):
            rest = replace(rest, pods=(), replicas=0, autoscaler=None, surge=0)
        workloads.append(rest)
    remaining = {id(pod) for each in workloads for pod in each.pods}
    return dataclasses.replace(
        cluster,
        nodes=[node for node in cluster.nodes if node.name not in virtual],
        pods=[pod for pod in cluster.pods if id(pod) in remaining],
        workloads=workloads,
    )
