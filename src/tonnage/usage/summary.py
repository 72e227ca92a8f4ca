"""What sizing needs of a usage source. Its size follows series and days, not samples."""

from collections.abc import Sequence
from concurrent.futures import Executor

import numpy as np

from tonnage.engine.histograms import find_days, keep_latest
from tonnage.engine.kernel import Floats, Ints, Longs
from tonnage.model.resources import CPU, MEMORY, MIB
from tonnage.model.workload import Workload, by_name
from tonnage.usage.histograms import DailyHistograms, DailyTotals
from tonnage.usage.samples import (
    CPU_CORES,
    CPU_REQUEST,
    CPU_THROTTLED_SHARE,
    GPU_MEMORY_BYTES,
    GPU_UTIL_PERCENT,
    MEMORY_BYTES,
    MEMORY_REQUEST,
    OOM_KILLS,
    Batch,
    SeriesKey,
    UsageSource,
)
from tonnage.usage.sharding import fill
from tonnage.usage.timelines import StartUps, Timelines

NEVER_MS = np.iinfo(np.int64).min

_OPTIONAL_COLUMNS = (CPU_THROTTLED_SHARE, OOM_KILLS, GPU_UTIL_PERCENT, GPU_MEMORY_BYTES)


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
        #: From all samples, those outside the days included.
        self.latest = {CPU_REQUEST: Latest(), MEMORY_REQUEST: Latest()}
        #: By column: throttling, OOM kills and GPUs, as far as the source has them.
        self.extras: dict[str, DailyTotals] = {}
        self.start_ups = StartUps()
        self.timelines = {
            resource: Timelines(days, _scaled_by(resource, workloads)) for resource in (CPU, MEMORY)
        }

    @property
    def throttled(self) -> DailyTotals | None:
        """The share of CFS periods that were throttled. None where the source does not say."""
        return self.extras.get(CPU_THROTTLED_SHARE)

    def add(self, batch: Batch, series: Sequence[SeriesKey]) -> None:
        """`series` is what the batch's indexes refer to. It may grow from batch to batch."""
        self._extend(series[len(self.series) :])
        ages_ms, days = np.empty(len(batch.series), np.int64), np.empty(len(batch.series), np.int32)
        find_days(batch.timestamp_ms, self.end_ms, self.days, ages_ms, days)
        self.cpu.add(batch.series, days, batch.values[CPU_CORES])
        self.memory.add(batch.series, days, batch.values[MEMORY_BYTES])
        self.start_ups.add(batch.series, ages_ms, batch.values[CPU_CORES])
        self.timelines[CPU].add(batch.series, ages_ms, batch.values[CPU_CORES])
        self.timelines[MEMORY].add(batch.series, ages_ms, batch.values[MEMORY_BYTES])
        for column in _OPTIONAL_COLUMNS:
            if column in batch.values:
                self._extra(column).add(batch.series, days, batch.values[column])
        for column, latest in self.latest.items():
            if column in batch.values:
                latest.add(batch.series, batch.timestamp_ms, batch.values[column])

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
        self.start_ups.merge(other.start_ups, rows)
        for resource, timelines in other.timelines.items():
            self.timelines[resource].merge(timelines, rows)
        for column, totals in other.extras.items():
            self._extra(column).merge(totals, rows)
        for column, latest in other.latest.items():
            self.latest[column].add(rows, latest.seen_ms, latest.values)

    def _extra(self, column: str) -> DailyTotals:
        totals = self.extras.setdefault(column, DailyTotals(self.days))
        totals.make_room(len(self.series))
        return totals

    def _extend(self, keys: Sequence[SeriesKey]) -> None:
        self.series += keys
        for part in (self.cpu, self.memory, self.start_ups):
            part.make_room(len(self.series))
        for latest in self.latest.values():
            latest.make_room(len(self.series))
        for totals in self.extras.values():
            totals.make_room(len(self.series))
        for timelines in self.timelines.values():
            timelines.extend(keys)


def _scaled_by(resource: str, workloads: Sequence[Workload]) -> set[str]:
    names: set[str] = set()
    for workload in workloads:
        targets = workload.autoscaler.targets if workload.autoscaler else ()
        by_hand = resource == CPU and workload.replicas > 1 and not workload.per_node
        if by_hand or any(target.resource == resource for target in targets):
            names.update(by_name([workload]))
    return names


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
    return summary
