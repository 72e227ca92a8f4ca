"""The occupancy of a cluster's workloads, from its pods and their usage."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from tonnage.model.admission import default_priority
from tonnage.model.cluster import Cluster
from tonnage.model.job import Categories
from tonnage.model.node import Node
from tonnage.model.occupancy import (
    GPU,
    HOUR_SECONDS,
    RESOURCES,
    Holding,
    Hours,
    Occupancy,
    Timeline,
)
from tonnage.model.pod import Pod
from tonnage.model.replicas import by_workload, daemon_pods, usual_pod
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.tier_mapping import TierMapping
from tonnage.model.workload import group_of
from tonnage.profiling.capacity import Cards, amount_of, steady, total_capacity
from tonnage.profiling.usage_hours import UsageHours, meter_usage
from tonnage.scheduling.pods import PodOptions, pods_of
from tonnage.simulation.constraints import device_sizes
from tonnage.usage.samples import UsageSource


def holding_pods(cluster: Cluster, nodes: Sequence[Node]) -> list[Pod]:
    """The pods that hold room: those that run in a dump, or those that manifests would create."""
    if _is_dump(cluster):
        found = pods_of(cluster, cluster.nodes, PodOptions(missing="named", unknown_node="kept"))
        return [pod for pod in found.pods if pod.node]
    found = pods_of(cluster, nodes, PodOptions())
    if nodes:
        return found.pods
    # With no nodes to run on, each DaemonSet is still listed with what one of its pods asks for.
    return [*found.pods, *(pod for each in found.daemon_sets for pod in daemon_pods(each, [""]))]


def cluster_occupancy(
    cluster: Cluster,
    pods: Sequence[Pod],
    nodes: Sequence[Node],
    usage: UsageSource | None,
    mapping: TierMapping,
    only: Container[str] | None = None,
) -> Occupancy:
    """With `only`, that of the workloads with those keys."""
    chosen = [each for each in cluster.workloads if only is None or each.key in only]
    replicas, priority = by_workload(pods), default_priority(cluster)
    tiers = {
        each.key: mapping.of_pod(
            usual_pod(replicas[each.key]).spec if replicas[each.key] else each.template, priority
        )
        for each in cluster.workloads
    }
    cards = Cards(cluster.nodes, min(device_sizes(nodes), default=0))
    if usage is None:
        in_order = np.array([tiers[each.key] for each in chosen], np.uint8)
        metered = UsageHours(chosen, in_order, np.array([0.0, HOUR_SECONDS]))
    else:
        metered = meter_usage(usage, cluster, replicas, tiers, mapping, cards, only)
    workloads, capacity = metered.workloads, total_capacity(nodes)
    requests = [_requests(replicas[each.key], cards) for each in workloads]
    holdings = {}
    for resource in RESOURCES:
        today = np.array([each[resource] for each in requests], float)
        holding = _with_the_unmetered(metered, resource, today)
        has_cards = resource == GPU and GPU in capacity
        if holding.used is not None or holding.allocated_hours.any() or has_cards:
            available = steady(capacity.get(resource), metered.edges_seconds)
            holdings[resource] = replace(holding, capacity=available)
    namespaces, codes = np.unique([group_of(each) for each in workloads], return_inverse=True)
    steady_note = ["Capacity is today's, through the whole period."] if capacity and usage else []
    return Occupancy(
        holder_noun="workload",
        names=pl.Series([workload.key for workload in workloads]),
        tiers=metered.tiers,
        group_noun="namespace",
        groups=Categories(codes.astype(np.int32), tuple(namespaces.tolist())),
        holdings=holdings,
        edges_seconds=metered.edges_seconds,
        dated=usage is not None,
        snapshot=usage is None,
        notes=[*metered.notes, *_notes(replace(cluster, workloads=chosen), mapping), *steady_note],
        skipped=[*cluster.skipped, *metered.skipped],
    )


def _is_dump(cluster: Cluster) -> bool:
    """A dump says what runs. Manifests only say what is wanted."""
    return any(pod.node for pod in cluster.pods)


def _requests(pods: Sequence[Pod], cards: Cards) -> dict[str, float]:
    """By resource: what the pods ask for together."""
    specs, totals = {id(pod.spec): pod.spec for pod in pods}, {CPU: 0.0, MEMORY: 0.0}
    for key, count in Counter(id(pod.spec) for pod in pods).items():
        requests = specs[key].requests()
        for resource in totals:
            totals[resource] += amount_of(requests, resource) * count
    return totals | {GPU: cards.held_by(pods)}


def _with_the_unmetered(metered: UsageHours, resource: str, today: Hours) -> Holding:
    """Requests of containers with no usage count at today's amount through the whole period."""
    edges = metered.edges_seconds
    holding = metered.holdings.get(resource) or Holding(np.zeros(len(today)), Timeline(edges))
    rest = np.maximum(today - metered.covered.get(resource, 0), 0)
    start, end = np.full(len(rest), edges[0]), np.full(len(rest), edges[-1])
    holding.allocated.add(metered.tiers, start, end, rest)
    hours = rest * (end - start) / HOUR_SECONDS
    return replace(holding, allocated_hours=holding.allocated_hours + hours)


def _notes(cluster: Cluster, mapping: TierMapping) -> Iterator[str]:
    waiting = sum(not (pod.node or pod.finished) for pod in cluster.pods)
    if waiting and _is_dump(cluster):
        yield f"Pods that have no node hold nothing, and are not counted: {waiting:,}."
    listed = {node.name for node in cluster.nodes}
    running = (pod for pod in cluster.pods if pod.node and not pod.finished)
    if listed and (elsewhere := sum(pod.node not in listed for pod in running)):
        yield f"Shares are overstated by pods on nodes that the input lacks: {elsewhere:,}."
    templates = [each.template for each in cluster.workloads if not each.pods]
    named = {spec.priority_class or "" for spec in templates if not spec.priority}
    known = {"", *cluster.priority_classes, *mapping.names}
    if unknown := sorted(named - known):
        yield f"Not in the input, so taken as 0: PriorityClass {', '.join(unknown)}."
