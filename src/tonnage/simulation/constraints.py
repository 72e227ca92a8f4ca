"""Which nodes each job may run on, and which of its pod's rules a simulation does not model."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from tonnage.engine.kernel import Flags, Ints
from tonnage.model.cluster import Cluster
from tonnage.model.gpus import device_memory, gpu_request
from tonnage.model.job import JobLog, JobPods
from tonnage.model.node import Node
from tonnage.model.pod import Pod
from tonnage.model.resources import CPU, MEMORY, PODS, WHOLE_GPU, gpu_count, is_gpu
from tonnage.model.selectors import GPU_MODEL, Selector
from tonnage.model.wording import some
from tonnage.scheduling.caveats import ignored_by_policies
from tonnage.scheduling.interning import RowTable, int32s
from tonnage.scheduling.node_classes import Mask, NodeClasses, NodeIndex
from tonnage.scheduling.volumes import VolumeIndex

#: Why a node refuses a job: it lacks the job's kind of GPU or takes no pods; or the job's
#: selectors, tolerations or volumes rule it out.
UNEQUIPPED, EXCLUDED = 1, 2


def node_refusals(log: JobLog, nodes: Sequence[Node]) -> tuple[Ints, Flags]:
    """Each job's node class, and [class, node]: 0 where such a job may run, or else why not."""
    if log.pods is None or log.pod is None:
        refused = [_lacks_model(nodes, models) for models in log.gpu_models.names]
        return log.gpu_models.codes, np.array(refused, np.uint8) * np.uint8(UNEQUIPPED)
    classes = NodeClasses(_NodeIndexAssuming(nodes, log.pods.assumed_labels))
    volumes = VolumeIndex(log.pods.cluster)
    keys = [(_refusal_row(classes, pod, volumes), _gpus_of(pod)) for pod in log.pods.each]
    excluded, table = classes.refusals.array(), RowTable(np.zeros(len(nodes), np.uint8))
    class_of = {
        (row, gpus): table.number(
            np.where(excluded[row], EXCLUDED, _lacks_gpus(nodes, *gpus) * UNEQUIPPED)
        )
        for row, gpus in dict.fromkeys(keys)
    }
    return int32s([class_of[key] for key in keys])[log.pod], table.array()


def log_for_nodes(log: JobLog, nodes: Sequence[Node]) -> JobLog:
    """The log with its pods' GPU shares and selectors read against these nodes, and notes on it."""
    if log.pods is None or log.pod is None:
        return log
    pods, notes = pods_for_nodes(log.pods, nodes)
    sizes = device_sizes(nodes)
    gpus = int32s([gpu_milli(pod, sizes) for pod in pods.each])[log.pod]
    return dataclasses.replace(log, pods=pods, gpu_milli=gpus, notes=(*log.notes, *notes))


def pods_for_nodes(pods: JobPods, nodes: Sequence[Node]) -> tuple[JobPods, list[str]]:
    """The pods with their `assumed_labels`, and notes on those and on what is not modelled.

    Nodes that replace the input's are often given by size alone. Taking them to lack the labels
    of today's nodes would leave work out, and so understate the load.
    """
    unstated = _label_keys(pods.cluster.nodes) - _label_keys(nodes)
    index = _NodeIndexAssuming(nodes, unstated)
    classes, volumes = NodeClasses(index), VolumeIndex(pods.cluster)
    carriers: dict[str, dict[str, None]] = defaultdict(dict)
    for pod in pods.each:
        _refusal_row(classes, pod, volumes)
        for what in _unmodelled_in(pod, pods.cluster, volumes):
            carriers[what][pod.workload] = None
    notes = [f"not modelled: {what} ({some(list(names))})" for what, names in carriers.items()]
    if index.assumed:
        labels = some(sorted(index.assumed))
        notes.append(
            f"the given nodes lack labels that today's have, and are taken to match any selector "
            f"on them: {labels}; to state one, add label.KEY=VALUE to --nodes"
        )
    return pods._replace(assumed_labels=frozenset(index.assumed)), notes


def device_sizes(nodes: Sequence[Node]) -> list[float]:
    """The bytes of each size of GPU that the nodes state, smallest first."""
    return sorted({device_memory(node) for node in nodes} - {0})


def gpu_milli(pod: Pod, sizes: Sequence[float]) -> int:
    """A job shares at most one GPU. Bytes count as a share of the smallest that can hold them."""
    request = gpu_request(pod)
    if request.gpus > 1:
        return math.ceil(request.gpus) * WHOLE_GPU
    share = request.held(next((size for size in sizes if size >= request.gpu_memory), 0))
    # Rounded down, so that three thirds fit.
    return max(math.floor(share * WHOLE_GPU + 1e-3), 1) if share else 0


class _NodeIndexAssuming(NodeIndex):
    """An index in which every node meets any requirement on the given label keys."""

    def __init__(self, nodes: Sequence[Node], keys: Collection[str]) -> None:
        super().__init__(nodes)
        self._keys = keys
        #: Those of the keys that a selector has named.
        self.assumed: set[str] = set()

    def selected(self, selector: Selector) -> Mask:
        self.assumed.update(each.key for each in selector if each.key in self._keys)
        return super().selected(tuple(each for each in selector if each.key not in self._keys))


def _label_keys(nodes: Sequence[Node]) -> set[str]:
    return {key for node in nodes for key in node.labels}


def _refusal_row(classes: NodeClasses, pod: Pod, volumes: VolumeIndex) -> int:
    return classes.of(pod.spec, volumes.of(pod).topology).refusal_row


def _gpus_of(pod: Pod) -> tuple[float, float, str, tuple[str, ...]]:
    request = gpu_request(pod)
    vendors = (name for name, count in pod.spec.requests().items() if count and is_gpu(name))
    return request.gpus, request.gpu_memory, request.gpu_models, tuple(vendors)


def _lacks_gpus(
    nodes: Sequence[Node], count: float, memory_bytes: float, models: str, vendors: Sequence[str]
) -> Mask:
    """A pod never spreads over nodes, so one node must have all of its GPUs."""

    def lacks(node: Node) -> bool:
        return (
            gpu_count(node.allocatable) < count
            or not all(map(node.allocatable.get, vendors))
            or (memory_bytes > 0 and device_memory(node) < memory_bytes)
        )

    return _lacks_model(nodes, models) | np.array([lacks(node) for node in nodes], np.bool_)


def _lacks_model(nodes: Sequence[Node], models: str) -> Mask:
    """A node of no stated model suits any job."""
    accepted = set(models.split("|"))

    def refuses(node: Node) -> bool:
        model = node.labels.get(GPU_MODEL)
        return bool(models and model and model not in accepted) or node.allocatable.get(PODS) == 0

    return np.array([refuses(node) for node in nodes], np.bool_)


def _unmodelled_in(pod: Pod, cluster: Cluster, volumes: VolumeIndex) -> Iterator[str]:
    spec, affinity, gpus = pod.spec, pod.spec.affinity, gpu_request(pod)
    present = {
        "pod affinity": affinity.pod_affinity.required,
        "pod anti-affinity": affinity.pod_anti_affinity.required,
        "topology spread": spec.spread,
        "host ports": any(container.host_ports for container in spec.containers),
        "the zone of a volume that is unbound or not in the input": bool(spec.ephemeral_claims)
        or any(cluster.bound_volume(pod.namespace, claim) is None for claim in pod.claims),
        "limits on attached volumes": cluster.storage.attach_limits and volumes.of(pod).own,
        "shares of several GPUs, which count as whole ones": gpus.gpus > 1
        and (gpus.gpu_share or gpus.gpu_memory),
    }
    yield from (what for what, found in present.items() if found)
    yield from ignored_by_policies(spec)
    for name, amount in spec.requests().items():
        if amount and name not in (CPU, MEMORY, PODS) and not is_gpu(name):
            yield f"requests for {name}"
