"""Adds up a usage source by workload and over time. It reads the source twice, in batches."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence, Set
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tonnage.errors import InputError
from tonnage.model.cluster import Cluster
from tonnage.model.gpus import cards_of
from tonnage.model.occupancy import (
    GPU,
    HOUR_SECONDS,
    RESOURCES,
    Holding,
    Hours,
    Timeline,
    even_edges,
)
from tonnage.model.pod import Pod
from tonnage.model.replicas import usual_pod
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.result import Skipped
from tonnage.model.tier import DEFAULT_TIER, Tier
from tonnage.model.tier_mapping import TierMapping, unknown_tier
from tonnage.model.workload import Workload, containers_of
from tonnage.profiling.capacity import Cards, amount_of
from tonnage.profiling.sampling import MissedSamples, SeriesIntervals
from tonnage.usage.matching import Matching, match_usage
from tonnage.usage.samples import (
    CPU_CORES,
    CPU_REQUEST,
    GPU_UTIL_PERCENT,
    MEMORY_BYTES,
    MEMORY_REQUEST,
    REPLICAS,
    Batch,
    SeriesKey,
    UsageSource,
)
from tonnage.usage.sharding import read_batches
from tonnage.usage.summary import UsageSummary

_COLUMNS = {CPU: (CPU_CORES, CPU_REQUEST), MEMORY: (MEMORY_BYTES, MEMORY_REQUEST)}


@dataclass
class UsageHours:
    """The resource-hours that workloads were allocated and used. Arrays are by workload."""

    workloads: Sequence[Workload]
    tiers: NDArray[np.uint8]
    edges_seconds: NDArray[np.float64]
    holdings: dict[str, Holding] = field(default_factory=dict)
    #: By resource: how much of today's requests is of containers that have usage.
    covered: dict[str, Hours] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


class _Attribution:
    """What each series is of. One that matches no container has a weight of 0."""

    def __init__(self, matching: Matching, keys: Sequence[SeriesKey]) -> None:
        self._matching, self._keys = matching, keys
        self.workload = np.zeros(len(keys), np.intp)
        #: How many pods a sample stands for.
        self.weight = np.zeros(len(keys))
        #: By resource: today's request of each series, and the `covered` of each workload.
        self.request = {resource: np.zeros(len(keys)) for resource in RESOURCES}
        self.covered = {resource: np.zeros(len(matching.workloads)) for resource in RESOURCES}

    def add(self, index: int, pods: Sequence[Pod]) -> list[int]:
        """Attribute a workload's series, and return them."""
        workload, found = self._matching.workloads[index], []
        usual = usual_pod(pods).spec if pods else workload.template
        running = {each.name: each for each in usual.containers}
        specs = {id(pod.spec): pod.spec for pod in pods}
        replicas = [(specs[key], n) for key, n in Counter(id(pod.spec) for pod in pods).items()]
        for declared in containers_of(workload):
            if not (series := self._matching.series_of(workload, declared)):
                continue
            found += series
            self.workload[series] = index
            self.weight[series] = [1 if self._keys[s].pod else max(len(pods), 1) for s in series]
            held = [
                (c, n) for spec, n in replicas for c in spec.containers if c.name == declared.name
            ]
            for resource in _COLUMNS:
                request = running.get(declared.name, declared).requests
                self.request[resource][series] = amount_of(request, resource)
                today = sum(amount_of(each.requests, resource) * count for each, count in held)
                self.covered[resource][index] += today
        return found

    def add_gpus(self, index: int, pods: Sequence[Pod], cards: float, measured: Set[int]) -> None:
        """Share a workload's cards among those of its containers that have GPU samples.

        A share or a claim belongs to the pod, and goes in equal parts to such containers.
        """
        workload = self._matching.workloads[index]
        containers = containers_of(workload)
        series = [self._matching.series_of(workload, each) for each in containers]
        asked = np.array([cards_of(each.requests, None) for each in containers])
        sampled = np.array([not measured.isdisjoint(each) for each in series])
        parts = asked if asked.any() else sampled
        for own, part in zip(series, parts * sampled / (parts.sum() or 1), strict=True):
            self.request[GPU][own] = part * cards / len(pods)
            self.covered[GPU][index] += part * cards


def meter_usage(
    source: UsageSource,
    cluster: Cluster,
    pods: Mapping[str, Sequence[Pod]],
    pod_tiers: Mapping[str, Tier],
    mapping: TierMapping,
    cards: Cards,
    only: Container[str] | None = None,
) -> UsageHours:
    """`pods` and `pod_tiers` are by workload key. A `tier` column overrides the latter."""
    matching, sampling, with_gpus = _survey(source, cluster)
    matching.workloads = [w for w in matching.workloads if only is None or w.key in only]
    attribution = _Attribution(matching, source.series)
    tiers, unmatched, untiered = [], 0, 0
    for index, workload in enumerate(matching.workloads):
        series = sorted(
            attribution.add(index, pods.get(workload.key, ())), key=sampling.last_ms.__getitem__
        )
        if with_gpus and (held := cards.held_by(pods.get(workload.key, ()))):
            attribution.add_gpus(index, pods[workload.key], held, with_gpus)
        tier = _stated_tier(source, series, mapping)
        unmatched += not series
        untiered += tier is None and workload.platform == "table"
        if tier is None and workload.platform != "table":
            tier = pod_tiers[workload.key]
        tiers.append(DEFAULT_TIER if tier is None else tier)

    intervals_ms = sampling.intervals_ms()
    steps_seconds, missed = intervals_ms / 1000, MissedSamples(sampling)
    edges = even_edges(source.span_ms()[0] / 1000, (sampling.last_ms / 1000 + steps_seconds).max())
    metered = UsageHours(matching.workloads, np.array(tiers, np.uint8), edges)
    metered.covered = attribution.covered
    resources = RESOURCES if attribution.covered[GPU].any() else _COLUMNS
    meters = [_Meter(resource, metered, attribution) for resource in resources]
    for batch in read_batches(source, f"Adding up {source.name}"):
        for meter in meters:
            meter.add(batch, steps_seconds[batch.series])
        missed.add(batch)
    stand_ins, lengths_ms = missed.stand_ins()
    for meter in meters if len(lengths_ms) else ():
        meter.add(stand_ins, lengths_ms / 1000)
    metered.holdings = {meter.resource: meter.holding() for meter in meters}
    metered.skipped = [*source.skipped, *matching.skipped]
    remarks = {
        "Workloads with no usage, which count as allocated but not as used or as slack": unmatched,
        f"Workloads with no tier, taken as {DEFAULT_TIER.label}": untiered,
        "Series with no pod name, taken as the usage of each replica": (
            attribution.weight > 1
        ).sum(),
    }
    metered.notes = [f"{remark}: {count:,}." for remark, count in remarks.items() if count]
    return metered


def _survey(source: UsageSource, cluster: Cluster) -> tuple[Matching, SeriesIntervals, set[int]]:
    """With the series that have GPU samples."""
    with_gpus: set[int] = set()
    summary, sampling = UsageSummary(source.span_ms()[1], days=1), SeriesIntervals()
    for batch in read_batches(source, f"Reading {source.name}"):
        summary.add(batch, source.series)
        sampling.add(batch, len(source.series))
        if (percent := batch.values.get(GPU_UTIL_PERCENT)) is not None:
            with_gpus.update(np.unique(batch.series[~np.isnan(percent)]).tolist())
    if not source.series:
        raise InputError("has no usable samples", source.name)
    return match_usage(summary, cluster.workloads, source.name), sampling, with_gpus


def _stated_tier(source: UsageSource, oldest_first: list[int], mapping: TierMapping) -> Tier | None:
    """The last that the `tier` column gives."""
    tier = None
    for text in filter(None, (source.series[series].tier for series in oldest_first)):
        if (tier := mapping.of_text(text)) is None:
            raise InputError(unknown_tier(text), source.name)
    return tier


class _Meter:
    """Adds up one resource's samples."""

    def __init__(self, resource: str, metered: UsageHours, attribution: _Attribution) -> None:
        self.resource = resource
        self._attribution = attribution
        self._tier = metered.tiers[attribution.workload]
        self._allocated = Timeline(metered.edges_seconds)
        self._used = Timeline(metered.edges_seconds)
        self._hours = np.zeros((3, len(metered.workloads)))

    def add(self, batch: Batch, seconds: Hours) -> None:
        """Each sample counts from its timestamp for its `seconds`."""
        series, (request, sampled) = batch.series, self._requested_and_used(batch)
        weight = self._attribution.weight[series]
        if (replicas := batch.values.get(REPLICAS)) is not None:
            weight = np.where(np.isnan(replicas) | (weight == 0), weight, replicas)
        allocated, used = request * weight, np.nan_to_num(sampled) * weight
        start = batch.timestamp_ms / 1000
        self._allocated.add(self._tier[series], start, start + seconds, allocated)
        self._used.add(self._tier[series], start, start + seconds, used)
        amounts = allocated, used, np.where(np.isnan(sampled), 0, allocated)
        workload = self._attribution.workload[series]
        for hours, amount in zip(self._hours, amounts, strict=True):
            hours += np.bincount(workload, amount * seconds / HOUR_SECONDS, len(hours))

    def _requested_and_used(self, batch: Batch) -> tuple[Hours, Hours]:
        request = self._attribution.request[self.resource][batch.series]
        if self.resource == GPU:
            percent = batch.values.get(GPU_UTIL_PERCENT, np.nan)
            return request, request * np.minimum(percent, 100) / 100
        used_column, request_column = _COLUMNS[self.resource]
        if (stated := batch.values.get(request_column)) is not None:
            request = np.where(np.isnan(stated), request, stated)
        return request, batch.values[used_column]

    def holding(self) -> Holding:
        allocated_hours, used_hours, measured_hours = self._hours
        return Holding(allocated_hours, self._allocated, used_hours, self._used, measured_hours)
