"""Requests and limits against capacity."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tonnage.model.node import Node
from tonnage.model.occupancy import Holding
from tonnage.model.pod import Pod, PodSpec
from tonnage.model.resources import CPU, MEMORY
from tonnage.profiling.capacity import amount_of, total_capacity


@dataclass(frozen=True)
class Overcommit:
    """One resource's requests and limits as multiples of capacity. Above 1 it is overcommitted."""

    resource: str
    #: The mean over the period, and the highest step of the timeline.
    requests: float
    peak_requests: float
    #: Today's. A container with no limit counts at its request, so this is a lower bound.
    limits: float | None = None
    pods_without_limit: int | None = None
    #: Nodes whose pods' limits add up to more than they have.
    nodes_over_by_limits: int | None = None


def by_requests(resource: str, holding: Holding) -> Overcommit | None:
    if holding.capacity is None or not holding.allocated_hours.any():
        return None
    allocated = holding.allocated.hours.sum(axis=0)
    available = holding.capacity * holding.allocated.step_hours
    peak = (allocated[available > 0] / available[available > 0]).max()
    return Overcommit(resource, float(allocated.sum() / available.sum()), float(peak))


def with_limits(row: Overcommit, pods: Sequence[Pod], nodes: Sequence[Node]) -> Overcommit:
    resource = row.resource
    if resource not in (CPU, MEMORY) or not pods:
        return row
    specs = {id(pod.spec): pod.spec for pod in pods}
    limits = {key: _limit(spec, resource) for key, spec in specs.items()}
    unlimited = {key for key, spec in specs.items() if not _is_limited(spec, resource)}
    on_node: Counter[str | None] = Counter()
    for pod in pods:
        on_node[pod.node] += limits[id(pod.spec)]
    over = sum(on_node[node.name] > node.allocatable.get(resource, 0) for node in nodes)
    return replace(
        row,
        limits=amount_of({resource: on_node.total()}, resource) / total_capacity(nodes)[resource],
        pods_without_limit=sum(id(pod.spec) in unlimited for pod in pods),
        nodes_over_by_limits=over if any(node.name in on_node for node in nodes) else None,
    )


def _limit(spec: PodSpec, resource: str) -> int:
    running = (each for each in spec.containers if each.role != "init")
    summed = sum(each.limits.get(resource) or each.requests.get(resource, 0) for each in running)
    limit = (spec.pod_limits.get(resource) or summed) + spec.overhead.get(resource, 0)
    return max(limit, spec.requests().get(resource, 0))


def _is_limited(spec: PodSpec, resource: str) -> bool:
    running = (each for each in spec.containers if each.role != "init")
    return bool(spec.pod_limits.get(resource)) or all(c.limits.get(resource) for c in running)
