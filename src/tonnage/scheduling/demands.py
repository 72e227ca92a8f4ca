"""What pods ask of a node, as columns. Shapes, table rows and jobs all become these."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from tonnage.engine import reasons
from tonnage.engine.kernel import Flags
from tonnage.errors import InputError
from tonnage.model.pod import PodSpec
from tonnage.model.resources import (
    ATTACHED_VOLUMES,
    CLAIMED,
    CPU,
    FREE_VOLUMES,
    MEMORY,
    MIB,
    PODS,
    Amounts,
    gpu_count,
    is_gpu,
    largest,
    total,
)
from tonnage.model.versions import KubernetesVersion
from tonnage.scheduling.device_allocator import CANNOT_ALLOCATE
from tonnage.scheduling.node_classes import GpuKind, NodeClass, NodeClasses, NodeIndex
from tonnage.scheduling.shapes import ShapeTable
from tonnage.scheduling.volumes import PodVolumes

#: The name of `GPU_ROW`. It has no slash, so no extended resource can have it too.
GPU = "gpu"
#: What NodeResourcesFit scores a container with when it states no request.
SCORE_FLOORS = {CPU: 100, MEMORY: 200 * MIB}

_FIRST_ROWS = (CPU, MEMORY, PODS, GPU)


@dataclass(frozen=True, kw_only=True)
class Demands:
    """What each pod asks of one node. Every array has an entry per pod; None means none asks."""

    #: Millicores and bytes, both whole.
    cpu: NDArray[Any]
    memory: NDArray[Any]
    #: Below 1, a share of one GPU. Above, whole GPUs, rounded up.
    gpus: NDArray[Any]
    #: Where above 0, the pod holds only this share of each of its `gpus`, or this many bytes.
    gpu_share: NDArray[Any] | None = None
    gpu_memory: NDArray[Any] | None = None
    #: Other resources, by the name that nodes advertise.
    extended: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    #: [node]: the amounts of those among them that nodes do not advertise.
    offered: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    #: Each pod's row of `refusals` [class, node], which is not 0 where it may not run.
    node_class: NDArray[Any] | None = None
    refusals: Flags | None = None
    #: [pod, 4]: the CPU and memory that kube-scheduler scores it with, and then those that it
    #: counts once the pod is placed. None derives them from the requests.
    floored: NDArray[Any] | None = None
    #: Its shape in the rules between pods.
    shape: NDArray[Any] | None = None

    def take(self, pods: NDArray[Any]) -> "Demands":
        by_pod: dict[str, Any] = {
            name: column[pods]
            for name, column in vars(self).items()
            if column is not None and name not in ("extended", "offered", "refusals")
        }
        extended = {name: column[pods] for name, column in self.extended.items()}
        return dataclasses.replace(self, **by_pod, extended=extended)


class ShapeDemands(NamedTuple):
    """The demands and the node class of each shape, and the tables that the classes index."""

    demands: Demands
    classes: list[NodeClass]
    tables: NodeClasses


def demands_of(table: ShapeTable, index: NodeIndex, *, pooled_gpus: bool) -> ShapeDemands:
    """With `pooled_gpus`, one count serves every vendor, unless a node has GPUs of two.

    Otherwise each vendor's GPUs are a resource, as they are to kube-scheduler, and the devices
    are counted only if some pod asks for one by annotation.
    """
    shapes = table.shapes
    by_device = pooled_gpus or any(shape.gpus.gpus for shape in shapes)
    by_vendor = not pooled_gpus or any(
        sum(is_gpu(name) and amount > 0 for name, amount in node.allocatable.items()) > 1
        for node in index.nodes
    )
    tables, classes, requests, gpus = NodeClasses(index), [], [], []
    # Many workloads have the same sizes.
    by_sizes: dict[bytes, tuple[dict[str, int], tuple[int, ...]]] = {}
    floored = []
    for shape in shapes:
        if (key := _sizes_key(shape.spec)) not in by_sizes:
            asked = {name: amount for name, amount in shape.spec.requests().items() if amount}
            by_sizes[key] = asked, _floored(shape.spec, table.version)
        asked, floors = by_sizes[key]
        floored.append(floors)
        count, share, memory, models = shape.gpus
        vendors: tuple[str, ...] = ()
        if by_device:
            count = count or gpu_count(asked)
            if share or memory or not by_vendor:
                vendors = tuple(filter(is_gpu, asked))
                asked = {name: amount for name, amount in asked.items() if name not in vendors}
        volumes = shape.volumes.topology
        if shape.spec.device_claims:
            volumes = volumes._replace(unusable=shape.unusable_claim)
        classes.append(tables.of(shape.spec, volumes, GpuKind(models, vendors)))
        has_volumes = shape.volumes.own or shape.volumes.shared
        requests.append(asked | _volume_counts(shape.volumes, index) if has_volumes else asked)
        gpus.append((count, share, memory))

    def column(name: str) -> NDArray[np.float64]:
        return np.array([each.get(name, 0) for each in requests], np.float64)

    extended = resource_rows(name for each in requests for name in each)[len(_FIRST_ROWS) :]
    counts, shares, memories = np.array(gpus, np.float64).reshape(-1, 3).T
    demands = Demands(
        cpu=column(CPU),
        memory=column(MEMORY),
        gpus=counts,
        gpu_share=shares,
        gpu_memory=memories,
        extended={name: column(name) for name in extended},
        offered={
            name: np.sum(
                [index.matching(each.node_affinity) for each in table.volumes.free_volumes(name)], 0
            )
            for name in extended
            if name.startswith(FREE_VOLUMES)
        },
        node_class=np.array([each.refusal_row for each in classes], np.int32),
        refusals=tables.refusals.array(),
        floored=np.array(floored, np.float64).reshape(-1, 4),
    )
    return ShapeDemands(demands, classes, tables)


def _sizes_key(spec: PodSpec) -> bytes:
    """All that `PodSpec.requests` and `_floored` depend on."""
    containers = [(each.role, each.requests) for each in spec.containers]
    claims = [each.amounts for each in spec.device_claims]
    return msgspec.json.encode((containers, claims, spec.pod_requests, spec.overhead))


def _volume_counts(volumes: PodVolumes, index: NodeIndex) -> dict[str, int]:
    """A shared volume counts 0 here, since the first of its pods on a node is charged for it."""
    counts = {resource: 0 for resource, _ in volumes.shared}
    counts |= {resource: volumes.own.count(resource) for resource in volumes.own}
    return {
        resource: count
        for resource, count in counts.items()
        if resource.startswith(FREE_VOLUMES) or resource in index.attach_limits
    }


def resource_rows(names: Iterable[str]) -> list[str]:
    """The resource of each row of a ledger: the fixed ones, then the others that are named."""
    rows = [*_FIRST_ROWS, *sorted(set(names).difference((CPU, MEMORY, PODS)))]
    if len(rows) > reasons.MAX_RESOURCES:
        kinds, limit = len(rows) - 1, reasons.MAX_RESOURCES - 1
        raise InputError(f"pods request {kinds} kinds of resource; the limit is {limit}")
    return rows


def shortage_reason(resource: str) -> int:
    if resource.startswith(CLAIMED):
        return CANNOT_ALLOCATE
    if resource.startswith(ATTACHED_VOLUMES):
        return reasons.VOLUME_LIMIT
    return reasons.NO_VOLUME if resource.startswith(FREE_VOLUMES) else reasons.RESOURCES


def default_floors(cpu: NDArray[Any], memory: NDArray[Any]) -> NDArray[np.float64]:
    """`Demands.floored` for pods of one container."""
    requests = np.column_stack([cpu, memory]).astype(np.float64)
    return np.tile(np.where(requests > 0, requests, list(SCORE_FLOORS.values())), 2)


def _floored(spec: PodSpec, version: KubernetesVersion) -> tuple[int, ...]:
    # The pod being scored has its pod-level requests ignored, as in kube-scheduler 1.34.
    incoming = resident = total([spec.container_requests(SCORE_FLOORS), spec.overhead])
    if not version.scores_sidecars and any(each.role == "sidecar" for each in spec.containers):
        resident = total([_floored_without_sidecars(spec), spec.overhead])
    if spec.pod_requests:
        requests = spec.requests()
        resident = spec.requests({k: v for k, v in SCORE_FLOORS.items() if k not in requests})
    return tuple(each.get(name, 0) for each in (incoming, resident) for name in (CPU, MEMORY))


def _floored_without_sidecars(spec: PodSpec) -> dict[str, int]:
    """Sidecars count only towards starting up, and floors apply to each stage of that."""
    sidecars: list[Amounts] = []
    stages, running = [], []
    for each in spec.containers:
        if each.role == "main":
            running.append({**SCORE_FLOORS, **each.requests})
        else:
            stages.append(SCORE_FLOORS | total([*sidecars, each.requests]))
            sidecars += [each.requests] if each.role == "sidecar" else []
    return largest([total(running), *stages])
