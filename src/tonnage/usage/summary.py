"""What sizing needs of a usage source. Its size follows series and days, not samples."""

from collections.abc import Sequence
from concurrent.futures import Executor

import numpy as np

from tonnage.engine.histograms import keep_latest
from tonnage.engine.kernel import Floats, Ints, Longs
from tonnage.engine.runs import HOURS_PER_DAY, runs_of
from tonnage.model.resources import CPU, MEMORY, MIB
from tonnage.model.workload import Workload, by_name
from tonnage.usage.coverage import Counts, HourlyCounts
from tonnage.usage.histograms import DailyHistograms, DailyTotals
from tonnage.usage.samples import (
    CPU_CORES,
    CPU_CORES_MAX,
    CPU_LIMIT,
    CPU_REQUEST,
    CPU_THROTTLED_SHARE,
    GPU_MEMORY_BYTES,
    GPU_UTIL_PERCENT,
    MEMORY_BYTES,
    MEMORY_BYTES_MAX,
    MEMORY_LIMIT,
    MEMORY_REQUEST,
    OOM_KILLS,
    REPLICAS,
    Batch,
    SeriesKey,
    UsageSource,
)
from tonnage.usage.sharding import fill, read_batches
from tonnage.usage.timelines import StartUps, Timelines

NEVER_MS = np.iinfo(np.int64).min

#: How far before its days a summary still keeps peaks: far enough for one that comes monthly.
EARLIER_DAYS = 31
#: The days of timeline for a workload that is scaled by hand. Autopilot looks at the last 72 hours.
FIXED_REPLICA_DAYS = 3

_OPTIONAL_COLUMNS = (
    CPU_CORES_MAX,
    CPU_THROTTLED_SHARE,
    GPU_MEMORY_BYTES,
    GPU_UTIL_PERCENT,
    OOM_KILLS,
)
_LATEST_COLUMNS = (CPU_REQUEST, MEMORY_REQUEST, CPU_LIMIT, MEMORY_LIMIT, REPLICAS)


class Latest:
    """Each series' newest value of one column, NaN where it has none."""

    def __init__(self) -> None:
        self.values: Floats = np.zeros(0)
        self.seen_ms: Longs = np.zeros(0, np.int64)

    def make_room(self, series_count: int) -> None:
        if more := series_count - len(self.values):
            self.values = np.append(self.values, np.full(more, np.nan))
            self.seen_ms = np.append(self.seen_ms, np.full(more, NEVER_MS))

    def add(self, series: Ints, timestamps_ms: Longs, values: Floats) -> None:
        keep_latest(series, timestamps_ms, values, self.seen_ms, self.values)

    def among(self, series: Sequence[int]) -> float | None:
        """The newest value of any of the series."""
        seen_ms, value = max((self.seen_ms[each], self.values[each]) for each in series)
        return None if seen_ms == NEVER_MS else float(value)


class UsageSummary:
    """The daily histograms, totals and timelines of every series of a usage source.

    Day 0 is the 24 hours up to and including `end_ms`, and day 1 the 24 hours before. Those of
    `workloads` that can change their replica count also get timelines.
    """

    def __init__(self, end_ms: int, days: int, workloads: Sequence[Workload] = ()) -> None:
        self.end_ms = end_ms
        self.days = days
        self.series: list[SeriesKey] = []
        #: In cores and in bytes.
        self.cpu = DailyHistograms(days, lowest=0.001)
        self.memory = DailyHistograms(days, lowest=MIB)
        #: How many pods each row is the mean of. It has no series unless the source says.
        self.replicas = DailyHistograms(days, lowest=1)
        self.hours = {CPU: HourlyCounts(days), MEMORY: HourlyCounts(days)}
        #: By resource: the `EARLIER_DAYS` before the oldest day, where the source goes back so far.
        self.earlier: dict[str, DailyTotals] = {}
        #: From all samples, those outside the days included.
        self.latest = {column: Latest() for column in _LATEST_COLUMNS}
        #: By column: throttling, OOM kills, GPUs and the like, as far as the source has them.
        self.extras: dict[str, DailyTotals] = {}
        self.start_ups = StartUps()
        self.timelines = {
            resource: Timelines(days, _timeline_days(resource, workloads, days))
            for resource in (CPU, MEMORY)
        }

    @property
    def throttled(self) -> DailyTotals | None:
        """The share of CFS periods that were throttled. None where the source does not say."""
        return self.extras.get(CPU_THROTTLED_SHARE)

    @property
    def has_replicas(self) -> bool:
        return len(self.replicas.samples) > 0

    def add(self, batch: Batch, series: Sequence[SeriesKey]) -> None:
        """`series` is what the batch's indexes refer to. It may grow from batch to batch."""
        if len(series) > len(self.series):
            self._extend(series[len(self.series) :])
        times_ms, end_ms, used = batch.timestamp_ms, self.end_ms, _used(batch)
        runs = runs_of(batch.series, times_ms, end_ms)
        self.start_ups.add(runs, times_ms, end_ms, used[CPU])
        for resource, histograms, column in (
            (CPU, self.cpu, CPU_CORES),
            (MEMORY, self.memory, MEMORY_BYTES),
        ):
            self.hours[resource].add(runs, histograms.add(runs, used[resource]))
            self.timelines[resource].add(runs, times_ms, end_ms, of_all_pods(batch, column))
        if runs.hours.max(initial=0) >= self.days * HOURS_PER_DAY:
            for resource, values in used.items():
                self._earlier(resource).add(runs, values)
        if REPLICAS in batch.values:
            self.replicas.make_room(len(self.series))
            self.replicas.add(runs, batch.values[REPLICAS])
        for column in _OPTIONAL_COLUMNS:
            if column in batch.values:
                self._extra(column).add(runs, batch.values[column])
        for column, latest in self.latest.items():
            if column in batch.values:
                latest.add(batch.series, batch.timestamp_ms, batch.values[column])

    def weigh_by_time(self, source: UsageSource) -> None:
        """Where a container's sampling interval changes, read the source again for weights."""
        weights = {CPU: self.hours[CPU].sample_weights(self.series)}
        weights[MEMORY] = self.hours[MEMORY].sample_weights(self.series)
        if not any(weights.values()):
            return
        parts = [
            (resource, histograms, *self._by_series(weights[resource]))
            for resource, histograms in ((CPU, self.cpu), (MEMORY, self.memory))
            if weights[resource]
        ]
        for batch in read_batches(source, "Weighing samples by their time"):
            runs, used = runs_of(batch.series, batch.timestamp_ms, self.end_ms), _used(batch)
            inside = (runs.hours >= 0) & (runs.hours < self.days * HOURS_PER_DAY)
            for resource, histograms, row_of, table in parts:
                rows, more = row_of[runs.series], np.zeros(len(inside), np.uint16)
                kept = inside & (rows >= 0)
                more[kept] = table[rows[kept], runs.hours[kept]] - 1
                histograms.repeat(runs, used[resource], more)

    def _by_series(self, weights: dict[int, Counts]) -> tuple[Longs, Counts]:
        row_of = np.full(len(self.series), -1)
        row_of[list(weights)] = range(len(weights))
        return row_of, np.array(list(weights.values()))

    def merge(self, other: "UsageSummary") -> None:
        """Add the summary of other samples over the same days."""
        if (other.end_ms, other.days) != (self.end_ms, self.days):
            raise ValueError("only summaries of the same days can be merged")
        known = set(self.series)
        self._extend([key for key in other.series if key not in known])
        row_of = {key: row for row, key in enumerate(self.series)}
        rows = np.array([row_of[key] for key in other.series], np.int32)
        self.cpu.merge(other.cpu, rows)
        self.memory.merge(other.memory, rows)
        if other.has_replicas:
            self.replicas.make_room(len(self.series))
            self.replicas.merge(other.replicas, rows)
        self.start_ups.merge(other.start_ups, rows)
        for resource, timelines in other.timelines.items():
            self.timelines[resource].merge(timelines, rows)
            self.hours[resource].merge(other.hours[resource], rows)
        for resource, totals in other.earlier.items():
            self._earlier(resource).merge(totals, rows)
        for column, totals in other.extras.items():
            self._extra(column).merge(totals, rows)
        for column, latest in other.latest.items():
            self.latest[column].add(rows, latest.seen_ms, latest.values)

    def counts_pods(self, series: Sequence[int]) -> bool:
        """Whether the series add up to all the pods, and not to one that stands for each."""
        has_counts = self.has_replicas and bool(self.replicas.samples[series].any())
        return has_counts or any(self.series[row].pod for row in series)

    def _extra(self, column: str) -> DailyTotals:
        totals = self.extras.setdefault(column, DailyTotals(self.days))
        totals.make_room(len(self.series))
        return totals

    def _earlier(self, resource: str) -> DailyTotals:
        totals = self.earlier.setdefault(resource, DailyTotals(EARLIER_DAYS, self.days))
        totals.make_room(len(self.series))
        return totals

    def _extend(self, keys: Sequence[SeriesKey]) -> None:
        self.series += keys
        for part in (self.cpu, self.memory, self.start_ups):
            part.make_room(len(self.series))
        for latest in self.latest.values():
            latest.make_room(len(self.series))
        if self.has_replicas:
            self.replicas.make_room(len(self.series))
        for hours in self.hours.values():
            hours.make_room(len(self.series))
        for totals in (*self.extras.values(), *self.earlier.values()):
            totals.make_room(len(self.series))
        for timelines in self.timelines.values():
            timelines.extend(keys)


def _used(batch: Batch) -> dict[str, Floats]:
    """Memory has to fit at its highest. CPU is shared out over time, so its mean counts."""
    memory, highest = batch.values[MEMORY_BYTES], batch.values.get(MEMORY_BYTES_MAX)
    memory = memory if highest is None else np.fmax(memory, highest)
    return {CPU: batch.values[CPU_CORES], MEMORY: memory}


def of_all_pods(batch: Batch, column: str) -> Floats:
    """The column's values, times the pods that each row is the mean of."""
    values, replicas = batch.values[column], batch.values.get(REPLICAS)
    return values if replicas is None else values * np.nan_to_num(replicas, nan=1)


def _timeline_days(resource: str, workloads: Sequence[Workload], days: int) -> dict[str, int]:
    """By each name that a workload may have in the usage."""
    by_hand = [each for each in workloads if each.replicas > 1 and not each.per_node]
    autoscaled = [
        each
        for each in workloads
        if each.autoscaler and any(t.resource == resource for t in each.autoscaler.targets)
    ]
    recent = dict.fromkeys(by_name(by_hand) if resource == CPU else (), FIXED_REPLICA_DAYS)
    return recent | dict.fromkeys(by_name(autoscaled), days)


def summarise(
    source: UsageSource,
    days: int,
    end_ms: int | None = None,
    workloads: Sequence[Workload] = (),
    executor: Executor | None = None,
) -> UsageSummary:
    """Summarise `days` days, up to `end_ms` or else the source's last timestamp.

    Pass the cluster's `workloads`: without them no autoscaler can be replayed.
    """
    summary = UsageSummary(source.span_ms()[1] if end_ms is None else end_ms, days, workloads)
    fill(summary, source, executor)
    summary.weigh_by_time(source)
    return summary
