"""The occupancy of a cluster's workloads, from its manifests and its usage."""

from dataclasses import replace

import numpy as np
import polars as pl

from tonnage.model.job import Categories
from tonnage.model.occupancy import HOUR_SECONDS, RESOURCES, Holding, Hours, Occupancy, Timeline
from tonnage.model.workload import group_of
from tonnage.profiling.capacity import amount_of, steady, total_capacity
from tonnage.profiling.metering import Metering, meter_usage
from tonnage.profiling.standing import Standing
from tonnage.usage.samples import UsageSource


def cluster_occupancy(standing: Standing, usage: UsageSource | None) -> Occupancy:
    metering = _unmetered(standing) if usage is None else meter_usage(usage, standing)
    workloads, capacity = metering.workloads, total_capacity(standing.nodes)
    requests = [[(spec.requests(), pods) for spec, pods in standing.replicas(w)] for w in workloads]
    steady_note = ["Capacity is today's, through the whole period."] if capacity and usage else []
    holdings = {}
    for resource in RESOURCES:
        today = [sum(amount_of(each, resource) * pods for each, pods in held) for held in requests]
        holding = _with_the_unmetered(metering, resource, np.array(today, float))
        if holding.used is not None or holding.allocated_hours.any():
            available = steady(capacity.get(resource), metering.edges_seconds)
            holdings[resource] = replace(holding, capacity=available)
    namespaces, codes = np.unique([group_of(each) for each in workloads], return_inverse=True)
    return Occupancy(
        holder_noun="workload",
        names=pl.Series([workload.key for workload in workloads]),
        tiers=metering.tiers,
        group_noun="namespace",
        groups=Categories(codes.astype(np.int32), tuple(namespaces.tolist())),
        holdings=holdings,
        edges_seconds=metering.edges_seconds,
        dated=usage is not None,
        snapshot=usage is None,
        notes=[*metering.notes, *standing.notes(), *steady_note],
        skipped=[*standing.cluster.skipped, *metering.skipped],
    )


def _unmetered(standing: Standing) -> Metering:
    workloads = standing.cluster.workloads
    tiers = np.array([standing.tier(workload) for workload in workloads], np.uint8)
    return Metering(workloads, tiers, np.array([0.0, HOUR_SECONDS]))


def _with_the_unmetered(metering: Metering, resource: str, today: Hours) -> Holding:
    """Requests that no series speaks for count at today's amount through the whole period."""
    edges = metering.edges_seconds
    holding = metering.holdings.get(resource) or Holding(np.zeros(len(today)), Timeline(edges))
    rest = np.maximum(today - metering.covered.get(resource, 0), 0)
    start, end = np.full(len(rest), edges[0]), np.full(len(rest), edges[-1])
    holding.allocated.add(metering.tiers, start, end, rest)
    hours = rest * (end - start) / HOUR_SECONDS
    return replace(holding, allocated_hours=holding.allocated_hours + hours)
