"""How many pods each workload had in every five minutes, and what they used together."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.kernel import Floats, Longs
from tonnage.errors import InputError
from tonnage.model.kinds import plain_kind
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.result import Doubt
from tonnage.model.units import STEP_MS, STEP_SECONDS, STEPS_PER_DAY
from tonnage.model.wording import counted, some
from tonnage.model.workload import MAX_REPLICAS, Workload, by_name, containers_of
from tonnage.sources.usage.history import MAX_DAYS
from tonnage.usage.histograms import with_room
from tonnage.usage.samples import CPU_CORES, MEMORY_BYTES, REPLICAS, Batch, SeriesKey, UsageSource
from tonnage.usage.sharding import read_batches

NO_COUNTS = "this history has no replica counts; add a 'pod' or a 'replicas' column"
#: Without a history, the input's pods are held for this long.
STILL_STEPS = STEPS_PER_DAY // 24

#: A workload with no sample for longer than this had no pod. A shorter gap is a missed scrape.
_LONGEST_GAP_STEPS = 3
_SERIES_AT_ONCE = 1000
_COLUMNS = {CPU: (CPU_CORES, 1000), MEMORY: (MEMORY_BYTES, 1)}
_UNMATCHED = -1


class PodUsage(NamedTuple):
    """What one pod of every container used: the mean of its replicas, and 0 where unknown."""

    #: By workload key and container.
    columns: dict[tuple[str, str], int]
    #: By resource: [step, column], in millicores or bytes.
    amounts: dict[str, NDArray[np.float32]]

    def part(self, steps: slice) -> "PodUsage":
        return PodUsage(self.columns, {name: each[steps] for name, each in self.amounts.items()})


@dataclass
class ReplicaHistory:
    """Replica counts and usage in five-minute steps, by workload key."""

    start_seconds: int
    steps: int
    replicas: dict[str, Longs]
    #: For autoscaled workloads, by resource and container: millicores or bytes over all pods.
    usage: dict[tuple[str, str], dict[str, Floats]] = field(default_factory=dict)
    doubts: list[Doubt] = field(default_factory=list)
    #: Only where costs are allocated, since it is large.
    pod_usage: PodUsage | None = None

    def seconds_at(self, step: int) -> int:
        return self.start_seconds + step * STEP_SECONDS

    def part(self, first_step: int, steps: int) -> "ReplicaHistory":
        chosen = slice(first_step, first_step + steps)
        return ReplicaHistory(
            self.seconds_at(first_step),
            len(range(self.steps)[chosen]),
            {key: counts[chosen] for key, counts in self.replicas.items()},
            {key: {k: v[chosen] for k, v in each.items()} for key, each in self.usage.items()},
            pod_usage=self.pod_usage and self.pod_usage.part(chosen),
        )


def runs_to_an_end(workload: Workload) -> bool:
    return plain_kind(workload.kind) in ("Job", "CronJob")


def read_replica_history(
    source: UsageSource,
    workloads: Sequence[Workload],
    days: float | None = None,
    *,
    must_match: bool = True,
    pod_usage: bool = False,
) -> ReplicaHistory:
    """The last `days`, or all. A count is the pods with a sample, or the `replicas` column."""
    first, last = (time_ms // STEP_MS for time_ms in source.span_ms())
    if days is not None:
        first = max(first, last + 1 - max(1, round(days * STEPS_PER_DAY)))
    if last - first >= MAX_DAYS * STEPS_PER_DAY:
        cause = f"it spans more than {MAX_DAYS} days; choose the last ones with --history"
        raise InputError(cause, source.name)
    tally = _Tally(workloads, first, last + 1 - first)
    for batch in read_batches(source, "Counting replicas over time"):
        tally.add(batch, source.series)
    history = tally.history()
    history.pod_usage = tally.pod_usage() if pod_usage else None
    if not tally.containers and must_match:
        known = some([workload.key for workload in workloads])
        cause = f"its workloads, {some(list(tally.unmatched))}, match none of the input's: {known}"
        raise InputError(cause, source.name)
    if largest := [key for key, each in history.replicas.items() if each.max() > MAX_REPLICAS]:
        raise InputError(f"{largest[0]} has more than {MAX_REPLICAS:,} replicas", source.name)
    _fill_gaps(history, workloads)
    if tally.unmatched:
        reason = f"The history has {some(list(tally.unmatched))}, which no one workload matches"
        history.doubts.append(
            Doubt("gaps in the history", f"{reason}; those pods are not replayed.")
        )
    return history


class _Tally:
    """Sums by container and step, and a bit for each step in which a series has a sample."""

    def __init__(self, workloads: Sequence[Workload], first_step: int, steps: int) -> None:
        self._names, self._first, self._steps = by_name(workloads), first_step, steps
        self._workloads = {workload.key: workload for workload in workloads}
        #: The row of each workload key and container.
        self.containers: dict[tuple[str, str], int] = {}
        self.unmatched: dict[str, None] = {}
        self._row_of: list[int] = []
        self._rows = np.zeros(0, np.int64)
        self._counted: set[int] = set()
        self._seen = np.zeros((0, -(-steps // 8)), np.uint8)
        self._sums: dict[str, NDArray[Any]] = defaultdict(lambda: np.zeros((0, steps), np.float32))

    def add(self, batch: Batch, keys: Sequence[SeriesKey]) -> None:
        if len(keys) > len(self._row_of):
            self._row_of += map(self._row, keys[len(self._row_of) :])
            self._rows, self._seen = np.array(self._row_of), with_room(self._seen, len(keys))
        step = batch.timestamp_ms // STEP_MS - self._first
        wanted = (step >= 0) & (step < self._steps) & (self._rows[batch.series] != _UNMATCHED)
        series, step = batch.series[wanted].astype(np.int64), step[wanted]
        bits = (128 >> (step & 7)).astype(np.uint8)
        np.bitwise_or.at(self._seen.reshape(-1), series * self._seen.shape[1] + (step >> 3), bits)
        cells, pods = self._rows[series] * self._steps + step, np.ones(len(step))
        if REPLICAS in batch.values:
            stated = batch.values[REPLICAS][wanted]
            self._counted.update(np.unique(self._rows[series[~np.isnan(stated)]]).tolist())
            pods = np.nan_to_num(stated, nan=1)
            self._add("samples", cells, np.ones(len(step)))
            self._add(REPLICAS, cells, pods)
        for resource, (column, _) in _COLUMNS.items():
            values = batch.values[column][wanted]
            self._add(resource, cells, np.nan_to_num(values) * pods)
            self._add(column, cells, pods * ~np.isnan(values))

    def history(self) -> ReplicaHistory:
        """A step that has no sample of a workload has a count of -1."""
        history = ReplicaHistory(self._first * STEP_SECONDS, self._steps, {})
        members: dict[int, list[int]] = defaultdict(list)
        for series, row in enumerate(self._row_of):
            members[row].append(series)
        interval = self._interval_steps()
        for (key, container), row in self.containers.items():
            if row not in self._counted:
                continue
            present = self._present(members[row], interval)
            pods = present * np.nan_to_num(self._mean(REPLICAS, "samples", row, interval), nan=1)
            counts = np.where(present > 0, np.rint(np.minimum(pods, 2 * MAX_REPLICAS)), -1)
            known = history.replicas.get(key, counts)
            history.replicas[key] = np.maximum(known, counts).astype(np.int64)
            for resource, (column, unit) in _COLUMNS.items():
                if self._workloads[key].autoscaler:
                    used = self._mean(resource, column, row, interval) * pods * unit
                    history.usage.setdefault((key, resource), {})[container] = used
        return history

    def pod_usage(self) -> PodUsage:
        interval, amounts = self._interval_steps(), {}
        for resource, (column, unit) in _COLUMNS.items():
            amounts[resource] = used = np.zeros((self._steps, len(self.containers)), np.float32)
            for row in self.containers.values():
                used[:, row] = np.nan_to_num(self._mean(resource, column, row, interval)) * unit
        columns = {}
        for (key, container), row in self.containers.items():
            # A table need not name the container of a pod that has only one.
            running = [c.name for c in containers_of(self._workloads[key]) if c.role != "init"]
            columns[key, container or (running[0] if len(running) == 1 else "")] = row
        return PodUsage(columns, amounts)

    def _row(self, key: SeriesKey) -> int:
        found = [w for w in self._names.get(key.workload, ()) if key.namespace in ("", w.namespace)]
        if len(found) != 1:
            self.unmatched[key.workload] = None
            return _UNMATCHED
        row = self.containers.setdefault((found[0].key, key.container), len(self.containers))
        if key.pod:
            self._counted.add(row)
        return row

    def _add(self, name: str, cells: Longs, values: Floats) -> None:
        sums = self._sums[name] = with_room(self._sums[name], len(self.containers))
        np.add.at(sums.reshape(-1), cells, values.astype(np.float32))

    def _mean(self, name: str, weight: str, row: int, interval: int) -> Floats:
        """NaN where there has been no sample for an interval."""
        if row >= len(self._sums[name]):
            return np.full(self._steps, np.nan)
        weights = self._sums[weight][row]
        latest = _latest(weights > 0)
        recent = (latest >= 0) & (np.arange(self._steps) - latest < interval)
        means = self._sums[name][row].astype(np.float64) / np.where(weights > 0, weights, 1)
        return np.where(recent, means[latest], np.nan)

    def _present(self, series: Sequence[int], interval: int) -> Longs:
        """How many of the series there are in each step. A sample stands for an interval."""
        total = np.zeros(self._steps, np.int64)
        for start in range(0, len(series), _SERIES_AT_ONCE):
            packed = self._seen[series[start : start + _SERIES_AT_ONCE]]
            seen = np.unpackbits(packed, axis=1, count=self._steps)
            for _ in range(interval - 1):
                seen[:, 1:] |= seen[:, :-1].copy()
            total += seen.sum(axis=0, dtype=np.int64)
        return total

    def _interval_steps(self) -> int:
        """The usual time from one sample of a series to the next."""
        count = len(self._row_of)
        chosen = np.unpackbits(self._seen[: count : count // _SERIES_AT_ONCE + 1], axis=1)
        series, steps = np.nonzero(chosen)
        gaps = np.diff(steps)[np.diff(series) == 0]
        return min(int(np.median(gaps)), STEPS_PER_DAY) if len(gaps) else 1


def _latest(known: NDArray[np.bool_]) -> Longs:
    """For each step, the last known one up to it, or -1."""
    return np.maximum.accumulate(np.where(known, np.arange(len(known)), -1))


def _fill_gaps(history: ReplicaHistory, workloads: Sequence[Workload]) -> None:
    """A count holds through a short gap, and through one in which nothing was recorded."""
    recorded = [each for each in workloads if each.key in history.replicas]
    steady = [history.replicas[each.key] >= 0 for each in recorded if not runs_to_an_end(each)]
    outage = ~np.any(steady, axis=0) if steady else np.zeros(history.steps, bool)
    absent = []
    for workload in recorded:
        counts = history.replicas[workload.key]
        known = counts >= 0
        if not known.any():
            del history.replicas[workload.key]
            continue
        before, after = _latest(known), history.steps - 1 - _latest(known[::-1])[::-1]
        missing = np.cumsum(~known & ~outage)
        gap = missing[np.minimum(after, history.steps - 1)] - np.where(
            before < 0, 0, missing[before]
        )
        holds = known | (gap <= (0 if runs_to_an_end(workload) else _LONGEST_GAP_STEPS))
        history.replicas[workload.key] = np.where(
            holds, counts[np.where(before < 0, after, before)], 0
        )
        scales_to_zero = workload.autoscaler and workload.autoscaler.has_other_metrics
        if not (holds.all() or runs_to_an_end(workload) or scales_to_zero or workload.per_node):
            absent.append(workload.key)
    if absent:
        reason = f"No pods are counted for {some(absent)} where the history has no samples of them."
        history.doubts.append(Doubt("gaps in the history", reason))
    if outage.sum() > _LONGEST_GAP_STEPS:
        steps = counted(int(outage.sum()), "step")
        reason = f"The history has no samples in {steps}; the counts before them are held."
        history.doubts.append(Doubt("gaps in the history", reason))
