"""Layouts and usage as the rows of a result."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from tonnage.engine.kernel import Floats
from tonnage.model.cluster import Cluster
from tonnage.model.gpus import cards_held, physical_gpus
from tonnage.model.node_labels import pool_name
from tonnage.model.pod import Pod, PodSpec
from tonnage.model.prices import UnitRates
from tonnage.model.recommendation import Recommendation
from tonnage.model.resources import CPU, MEMORY, Allocated, Amounts, total
from tonnage.planning.memory_overcommit import Overcommit, exemptions
from tonnage.planning.node_layout import Layout
from tonnage.planning.options import PlanOptions
from tonnage.planning.result import (
    Assignment,
    DailyUsage,
    PlannedNode,
    Pooling,
    Side,
    Totals,
    WorkloadChange,
)
from tonnage.planning.usage_history import History
from tonnage.usage.histograms import DailyHistograms


class _Requests(dict[int, Amounts]):
    """Each distinct spec's requests, worked out once. The specs must outlive it."""

    def of(self, spec: PodSpec) -> Amounts:
        if id(spec) not in self:
            self[id(spec)] = spec.requests()
        return self[id(spec)]


def totals(layout: Layout) -> Totals:
    return Totals(len(layout.nodes), round(layout.hourly_cost, 6), len(layout.unplaced))


def describe(layout: Layout, estimated_types: Collection[str]) -> tuple[Side, list[PlannedNode]]:
    requests = _Requests()
    on_node: dict[str | None, list[Amounts]] = defaultdict(list)
    #: By node, in whole cards.
    gpus: dict[str | None, float] = defaultdict(float)
    cards = {node.name: physical_gpus(node) for node in layout.nodes}
    by_name = {node.name: node for node in layout.nodes}
    for pod in layout.pods:
        on_node[pod.node].append(requests.of(pod.spec))
        if pod.node and cards.get(pod.node):
            gpus[pod.node] += cards_held(pod, by_name[pod.node])
    held = [total(on_node[node.name]) for node in layout.nodes]
    nodes = [
        PlannedNode(
            node.name,
            node.type_name,
            node.zone,
            node.hourly_price or 0,
            len(on_node[node.name]),
            _allocated(amounts, node.allocatable, (gpus[node.name], cards[node.name])),
            (node.made_from and node.made_from.pool) or pool_name(node.labels),
        )
        for node, amounts in zip(layout.nodes, held, strict=True)
    ]
    requested = total(held)
    side = Side(
        **vars(totals(layout)),
        cpu_request_cores=requested.get(CPU, 0) / 1000,
        memory_request_bytes=requested.get(MEMORY, 0),
        allocated=_allocated(
            requested,
            total(node.allocatable for node in layout.nodes),
            (sum(gpus.values()), sum(cards.values())),
        ),
        cost_is_estimate=any(node.type_name in estimated_types for node in layout.nodes),
    )
    return side, nodes


def _allocated(requested: Amounts, allocatable: Amounts, gpus: tuple[float, int]) -> Allocated:
    pairs = [(requested.get(name, 0), allocatable.get(name, 0)) for name in (CPU, MEMORY)]
    return Allocated.of([*pairs, gpus])


def assignments(layout: Layout, at_peak_only: Collection[str]) -> list[Assignment]:
    types = {node.name: node.type_name for node in layout.nodes}
    placed = [
        Assignment(pod.key, pod.workload, pod.node, types[pod.node or ""], pod.key in at_peak_only)
        for pod in layout.pods
    ]
    return placed + [
        Assignment(each.pod, each.workload, None, None, each.pod in at_peak_only)
        for each in layout.unplaced
    ]


def workload_changes(
    old: Cluster,
    new: Cluster,
    pods: Iterable[Pod],
    rates: UnitRates,
    mean_pods: Mapping[str, float] | None = None,
) -> list[WorkloadChange]:
    """The workloads whose requests change, the largest change first."""
    counts = Counter(pod.workload for pod in pods)
    changes = []
    for before, after in zip(old.workloads, new.workloads, strict=True):
        specs = (next((pod.spec for pod in w.live_pods), w.template) for w in (before, after))
        # A plan's room for what a pod uses is overhead, and no change to it.
        was, now = (replace(spec, overhead={}).requests() for spec in specs)
        if was != now:
            count = counts[before.key] or before.replicas
            mean = count if before.per_node else (mean_pods or {}).get(before.key, count)
            value = mean * (rates.hourly_cost(was) - rates.hourly_cost(now))
            changes.append(_change(before.key, count, was, now, value))
    return sorted(changes, key=lambda each: -abs(each.hourly_value))


def _change(key: str, pods: int, was: Amounts, now: Amounts, value: float) -> WorkloadChange:
    old_cores = was[CPU] / 1000 if CPU in was else None
    memory = was.get(MEMORY), now.get(MEMORY, 0)
    return WorkloadChange(key, pods, old_cores, now.get(CPU, 0) / 1000, *memory, round(value, 6))


def pooling(
    cluster: Cluster,
    sized: Sequence[Recommendation],
    overcommit: Overcommit | None,
    hourly_saving: float,
    options: PlanOptions,
) -> Pooling | None:
    if overcommit is None:
        return None
    return Pooling(
        asked_for=options.pool_memory,
        applied=options.pool_memory and overcommit.safety_factor is not None,
        risk=options.pool_risk,
        tested_over_share=overcommit.over_share,
        tested_node_days=overcommit.node_days,
        caution=overcommit.safety_factor,
        containers=sum(a is not b for a, b in zip(sized, overcommit.advice, strict=True)),
        hourly_saving=round(max(hourly_saving, 0), 6),
        exempt=dict(exemptions(cluster)),
    )


def daily_usage(history: History) -> dict[tuple[str, str], DailyUsage]:
    days = min(history.days, history.sizing.history_days)
    series = history.matching.series
    columns = [
        column
        for resource in (history.summary.cpu, history.summary.memory)
        for column in _by_container(resource, series, days)
    ]
    return {key: DailyUsage(*row) for key, *row in zip(series, *columns, strict=True)}


def _by_container(
    usage: DailyHistograms, series: Mapping[tuple[str, str], list[int]], days: int
) -> list[list[list[float | None]]]:
    rows = [row for each in series.values() for row in each]
    starts = np.cumsum([0, *map(len, series.values())])[:-1]
    samples = np.add.reduceat(usage.samples[rows, :days], starts)
    peak: Floats = np.maximum.reduceat(usage.peak[rows, :days], starts)
    mean = np.add.reduceat(usage.total[rows, :days], starts) / np.maximum(samples, 1)
    columns = [each.astype(object) for each in (peak, mean)]
    for column in columns:
        column[samples == 0] = None
    return [column[:, ::-1].tolist() for column in columns]
