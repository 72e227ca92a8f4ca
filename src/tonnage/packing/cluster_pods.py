"""A cluster's pods as rows to pack, with what `pack` does not honour in them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from tonnage.engine.ledger import NO_NODE
from tonnage.model.cluster import Cluster
from tonnage.model.gpus import gpu_request
from tonnage.model.node import Node
from tonnage.model.pod import Pod
from tonnage.model.resources import CPU, MEMORY, PODS, is_gpu
from tonnage.model.result import Skipped
from tonnage.model.wording import some
from tonnage.scheduling.caveats import Unmodelled
from tonnage.scheduling.interning import Numbering, RowTable
from tonnage.scheduling.node_classes import NodeClasses
from tonnage.scheduling.node_index import NodeIndex
from tonnage.scheduling.pods import PodOptions, pods_of
from tonnage.scheduling.resource_arrays import demand_of, resource_rows
from tonnage.scheduling.shapes import bound_volumes

#: Begins the name of the column of each extended resource.
EXTENDED = "extended:"


@dataclass
class Selection:
    """The pods that come with their node, those that stay on theirs, and those to pack."""

    daemons: list[Pod] = field(default_factory=list)
    running: list[Pod] = field(default_factory=list)
    waiting: list[Pod] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


def select_pods(cluster: Cluster, nodes: Sequence[Node], *, repack: bool) -> Selection:
    found = pods_of(cluster, nodes, PodOptions(terminating=not repack))
    chosen = Selection(skipped=found.skipped)
    for pod in found.pods:
        if pod.per_node:
            chosen.daemons.append(pod)
        else:
            (chosen.running if pod.node and not repack else chosen.waiting).append(pod)
    if homeless := found.on_unknown_nodes:
        chosen.notes.append(
            f"Pods on nodes that are not in the input are packed: {some(homeless)}."
        )
    return chosen


def pod_rows(
    pods: Sequence[Pod], cluster: Cluster, index: NodeIndex, refusals: RowTable
) -> pl.DataFrame:
    """As `pod_frame`, with each pod's `home` node, `node_class` and scored and extended amounts."""
    shapes: Numbering[tuple[object, ...]] = Numbering()
    shape_of = [
        shapes[id(pod.spec), tuple(pod.annotations.items()), pod.namespace, pod.claims]
        for pod in pods
    ]
    describer = _Describer(cluster, index, refusals)
    described = [describer.row(pods[each]) for each in np.unique(shape_of, return_index=True)[1]]
    resource_rows(column for row in described for column in row if column.startswith(EXTENDED))
    homes = [index.position.get(pod.node or pod.pinned_to or "", NO_NODE) for pod in pods]
    return pl.DataFrame(described, infer_schema_length=None)[shape_of].with_columns(
        name=pl.Series([pod.key for pod in pods]), home=pl.Series(homes)
    )


class _Describer:
    def __init__(self, cluster: Cluster, index: NodeIndex, refusals: RowTable) -> None:
        self._cluster, self._nodes, self._refusals = cluster, index.nodes, refusals
        self._classes = NodeClasses(index)
        self._rows: dict[tuple[int, tuple[str, ...]], int] = {}
        self._mixes_vendors = any(
            sum(is_gpu(name) and amount > 0 for name, amount in node.allocatable.items()) > 1
            for node in index.nodes
        )

    def row(self, pod: Pod) -> dict[str, float | str]:
        stated, _, (floored_cpu, floored_memory) = demand_of(pod.spec)
        requests = dict(stated)
        gpu = gpu_request(pod)
        # One count serves every vendor, unless a node has GPUs of two.
        own_rows = self._mixes_vendors and not (gpu.gpu_share or gpu.gpu_memory)
        amounts = {
            "cpu": requests.get(CPU, 0),
            "memory": requests.get(MEMORY, 0),
            "floored_cpu": floored_cpu,
            "floored_memory": floored_memory,
        } | {
            EXTENDED + name: amount
            for name, amount in requests.items()
            if name not in (CPU, MEMORY, PODS) and (own_rows or not is_gpu(name))
        }
        return {
            **{column: float(amount) for column, amount in amounts.items()},
            **gpu._replace(gpus=float(gpu.gpus))._asdict(),
            "node_class": self._node_class(pod, tuple(filter(is_gpu, requests))),
        }

    def _node_class(self, pod: Pod, vendors: tuple[str, ...]) -> int:
        row = self._classes.of(pod.spec, bound_volumes(pod, self._cluster)).refusal_row
        if (row, vendors) not in self._rows:
            refused = self._classes.refusals.array()[row] != 0
            for vendor in vendors:
                refused |= [not node.allocatable.get(vendor) for node in self._nodes]
            self._rows[row, vendors] = self._refusals.number(refused)
        return self._rows[row, vendors]


def unhonoured(chosen: Selection, cluster: Cluster) -> list[Unmodelled]:
    """The constraints that a real scheduler would apply and `pack` does not."""
    carriers: dict[str, list[str]] = defaultdict(list)
    for pod in chosen.waiting:
        for what in _unhonoured_in(pod, cluster):
            carriers[what].append(pod.key)
    for pod in chosen.running:
        if pod.spec.affinity.pod_anti_affinity.required:
            carriers["pod anti-affinity"].append(pod.key)
    return [Unmodelled(what, keys) for what, keys in carriers.items()]


def _unhonoured_in(pod: Pod, cluster: Cluster) -> Iterator[str]:
    spec, affinity = pod.spec, pod.spec.affinity
    preferences = (affinity.node_affinity, affinity.pod_affinity, affinity.pod_anti_affinity)
    present = {
        "pod affinity": affinity.pod_affinity.required,
        "pod anti-affinity": affinity.pod_anti_affinity.required,
        "topology spread": spec.spread,
        "preferred affinity": any(each.preferred for each in preferences),
        "host ports": any(container.host_ports for container in spec.containers),
        "priority and preemption": spec.priority,
        "scheduling gates": spec.scheduling_gates,
        "devices claimed by dynamic resource allocation": spec.has_resource_claims,
        "the zone of an unbound volume": len(bound_volumes(pod, cluster)) < len(pod.claims),
    }
    return (what for what, found in present.items() if found)
