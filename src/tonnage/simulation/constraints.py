"""Which nodes each job may run on, and which of its pod's rules a simulation does not model."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from tonnage.engine.kernel import Flags, Floats, Ints
from tonnage.model.cluster import Cluster
from tonnage.model.gpus import device_memory, gpu_request, with_standard_gpus
from tonnage.model.job import JobLog, JobPods
from tonnage.model.kueue import Flavor
from tonnage.model.node import Node
from tonnage.model.pod import Pod
from tonnage.model.resources import (
    CLAIMED,
    CPU,
    MAX_GPUS,
    MEMORY,
    PODS,
    WHOLE_GPU,
    gpu_count,
    is_gpu,
)
from tonnage.model.selectors import GPU_MODEL, Labels, Selector, equal_to
from tonnage.model.wording import some
from tonnage.scheduling.caveats import ignored_by_policies
from tonnage.scheduling.interning import Numbering, RowTable, int32s
from tonnage.scheduling.kueue_quotas import under_flavor
from tonnage.scheduling.node_classes import Mask, NodeClasses, NodeIndex
from tonnage.scheduling.state import amount_matrix
from tonnage.scheduling.volumes import VolumeIndex
from tonnage.simulation.jobs import combinations, look_up
from tonnage.simulation.nodes import less_pods
from tonnage.simulation.slurm import gpu_type_models, partition_nodes

#: Why a node refuses a job: it lacks the job's kind of GPU or takes no pods; or the job's
#: selectors, tolerations or volumes rule it out.
UNEQUIPPED, EXCLUDED = 1, 2


class JobClasses:
    """Numbers what jobs need of a node besides CPU, memory and GPUs.

    A class is the nodes that are allowed, and the amounts of other resources. A source is what a
    job's class is made from: its pod, or else its GPU models and its partition.
    """

    def __init__(self, log: JobLog, nodes: Sequence[Node]) -> None:
        self._log, self._nodes = log, nodes
        self._rows = RowTable(np.zeros(len(nodes), np.uint8))
        self._numbers: Numbering[tuple[int, tuple[tuple[str, int], ...]]] = Numbering()
        self._known: dict[Hashable, int] = {}
        self._stated, self._offered = _label_keys(nodes), _offered(nodes)
        self._index = _NodeIndexAssuming(
            nodes, log.pods.assumed_labels - self._stated if log.pods else ()
        )
        self._pod_classes = NodeClasses(self._index)
        self._volumes = VolumeIndex(log.pods.cluster if log.pods else Cluster())
        #: By job.
        self.sources: Ints
        if log.pods is not None and log.pod is not None:
            self.sources, count = log.pod, len(log.pods.each)
        else:
            partition = [log.job_class.codes] if log.scheduler == "slurm" else []
            self.sources, self._examples = combinations(
                [log.gpu_models.codes, *partition], len(log)
            )
            count = len(self._examples)
        self._plain = int32s([self._class_of(source, ()) for source in range(count)])

    @property
    def of_jobs(self) -> Ints:
        return look_up(self._plain, self.sources)

    def of(self, source: int, flavors: Sequence[Flavor] = ()) -> int:
        """Nodes are taken to have the labels of a flavor that none of them states."""
        return self._class_of(source, flavors) if flavors else int(self._plain[source])

    def refusals(self) -> Flags:
        """[class, node]: 0 where such a job may run, or else why not."""
        return self._rows.array()[[row for row, _ in self._numbers]]

    def others(self) -> tuple[list[str], Floats]:
        """The other resources, and [class, resource]: how much a pod asks."""
        asked = [dict(amounts) for _, amounts in self._numbers]
        names = sorted({name for each in asked for name in each})
        return names, amount_matrix(asked, names).T.reshape(len(asked), len(names))

    def _class_of(self, source: int, flavors: Sequence[Flavor]) -> int:
        labels = {
            k: v for each in flavors for k, v in each.node_labels.items() if k in self._stated
        }
        if self._log.pods is None:
            key: Hashable = source, tuple(labels.items())
            if key not in self._known:
                self._known[key] = self._numbers[
                    self._rows.number(self._of_row(source, labels)), ()
                ]
            return self._known[key]
        pod = self._log.pods.each[source]
        if flavors:
            tolerations = tuple(each for flavor in flavors for each in flavor.tolerations)
            pod = replace(pod, spec=under_flavor(pod.spec, Flavor(labels, (), tolerations)))
        row, gpus = key = (
            _refusal_row(self._pod_classes, pod, self._volumes),
            _gpus_of(pod, self._offered),
        )
        if key not in self._known:
            unequipped = _lacks_gpus(self._nodes, *gpus) * UNEQUIPPED
            excluded = self._pod_classes.refusals.array()[row]
            self._known[key] = self._rows.number(np.where(excluded, EXCLUDED, unequipped))
        others = (each for each in _other_requests(pod).items() if each[0] in self._offered)
        return self._numbers[self._known[key], tuple(sorted(others))]

    def _of_row(self, source: int, labels: Labels) -> Flags:
        log, job = self._log, self._examples[source]
        models = log.gpu_models.names[log.gpu_models.codes[job]]
        allowed = self._index.selected(equal_to(labels))
        if log.scheduler == "slurm":
            allowed &= partition_nodes(self._nodes, log.job_class.names[log.job_class.codes[job]])
            models = gpu_type_models(self._nodes, models)
        return np.where(allowed, _lacks_model(self._nodes, models) * UNEQUIPPED, EXCLUDED)


def log_for_nodes(log: JobLog, nodes: Sequence[Node]) -> JobLog:
    """The log with its pods' GPU shares and selectors read against these nodes, and notes on it."""
    if log.pods is None or log.pod is None:
        return log
    pods, notes = pods_for_nodes(log.pods, nodes)
    sizes = device_sizes(nodes)
    each = [gpu_milli(pod, sizes) for pod in pods.each]
    gpus = [sum(each[n] * count for n, count in pods.members_of(pod)) for pod in range(len(each))]
    by_job = int32s(np.minimum(gpus, MAX_GPUS * WHOLE_GPU))[log.pod]
    return dataclasses.replace(log, pods=pods, gpu_milli=by_job, notes=(*log.notes, *notes))


def without_residents(log: JobLog) -> JobLog:
    """The log with its own nodes as the pods that stay on them leave them."""
    if log.pods is None or not log.pods.residents:
        return log
    by_node: dict[str | None, list[Pod]] = defaultdict(list)
    for pod in log.pods.residents:
        by_node[pod.node].append(pod)
    nodes = tuple(less_pods(with_standard_gpus(node), by_node[node.name]) for node in log.nodes)
    return dataclasses.replace(log, nodes=nodes)


def pods_for_nodes(pods: JobPods, nodes: Sequence[Node]) -> tuple[JobPods, list[str]]:
    """The pods with their `assumed_labels`, and notes on those and on what is not modelled.

    Nodes that replace the input's are often given by size alone. Taking them to lack the labels
    of today's nodes would leave work out, and so understate the load.
    """
    unstated = _label_keys(pods.cluster.nodes) - _label_keys(nodes)
    index = _NodeIndexAssuming(nodes, unstated)
    classes, volumes = NodeClasses(index), VolumeIndex(pods.cluster)
    carriers: dict[str, dict[str, None]] = defaultdict(dict)
    offered = _offered(nodes)
    for pod in pods.each:
        _refusal_row(classes, pod, volumes)
        for name in _other_requests(pod).keys() - offered:
            carriers[f"requests for {name}, which no node has"][pod.workload] = None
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


def _offered(nodes: Sequence[Node]) -> set[str]:
    return {name for node in nodes for name, amount in node.allocatable.items() if amount}


def _other_requests(pod: Pod) -> dict[str, int]:
    """Such as MIG slices and claimed devices."""
    return {
        name: amount
        for name, amount in pod.spec.requests().items()
        if amount and name not in (CPU, MEMORY, PODS) and not is_gpu(name)
    }


def _refusal_row(classes: NodeClasses, pod: Pod, volumes: VolumeIndex) -> int:
    return classes.of(pod.spec, volumes.of(pod).topology).refusal_row


def _gpus_of(pod: Pod, offered: Collection[str]) -> tuple[float, float, str, tuple[str, ...]]:
    """Nodes that are given by size have no driver, so any of their GPUs will do for a claim."""
    request = gpu_request(pod)
    asked = (name for name, count in pod.spec.requests().items() if count and is_gpu(name))
    vendors = (name for name in asked if name in offered or not name.startswith(CLAIMED))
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
