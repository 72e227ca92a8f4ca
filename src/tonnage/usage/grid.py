"""Usage on a common time axis, and the rule for a series' sampling interval and its gaps.

A series' interval is the median time between its samples. A sample holds until the next one if at
most one is missing between them. After a longer gap the series is taken to have stopped.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.node_usage import Matrix, TimeAxis, keep_highest
from tonnage.errors import InputError
from tonnage.model.units import DAY_MS, STEP_MS, STEPS_PER_DAY
from tonnage.usage.matching import Matching
from tonnage.usage.samples import CPU_CORES, MEMORY_BYTES, SeriesKey, UsageSource
from tonnage.usage.sharding import read_batches
from tonnage.usage.summary import UsageSummary

#: The longest history that can be simulated.
MAX_DAYS = 3660

#: From five minutes up to a day.
_STEPS_PER_DAY = (STEPS_PER_DAY, 144, 96, 48, 24, 12, 4, 1)
#: Past these numbers of rows times steps, a grid by container takes longer steps, and one by
#: series is refused.
_MAX_CONTAINER_CELLS, _MAX_SERIES_CELLS = 150_000_000, 250_000_000

#: [step], the oldest first, unlike a `Matrix`. Negative where there is no sample.
Curve = NDArray[np.float32]


def sampling_interval(gaps: NDArray[Any]) -> Any:
    """The usual time between samples, from the gaps along the last axis. NaN is no gap."""
    return np.nanmedian(gaps, axis=-1)


def missed_samples(gaps: NDArray[Any], interval: Any) -> NDArray[np.float64]:
    """How many samples each gap lacks. It is rounded, because scrapes drift."""
    return np.asarray(np.maximum(np.floor(gaps / interval + 0.5) - 1, 0))


def is_bridged(gaps: NDArray[Any], interval: Any) -> NDArray[np.bool_]:
    """Whether the sample before each gap holds until the one after it."""
    return missed_samples(gaps, interval) <= 1


@dataclass(frozen=True)
class AlignedUsage:
    """A grid by container: in each step, the highest sample of any of its replicas."""

    #: By workload key and container name.
    rows: dict[tuple[str, str], int]
    steps_per_day: int
    cpu_cores: Matrix
    memory_bytes: Matrix

    def steps(self, newest_day: int, days: int) -> slice:
        return slice(newest_day * self.steps_per_day, (newest_day + days) * self.steps_per_day)


def align(
    source: UsageSource, summary: UsageSummary, matching: Matching, cpu_days: int, memory_days: int
) -> AlignedUsage:
    """The summary's newest days. Its size grows with containers and steps, not with samples."""
    rows = {key: row for row, key in enumerate(matching.series)}
    row_of = {summary.series[s]: rows[key] for key, each in matching.series.items() for s in each}
    per_day = _steps_per_day(summary, len(rows) * (cpu_days + memory_days))
    cpu = np.full((len(rows), cpu_days * per_day), -1, np.float32)
    memory = np.full((len(rows), memory_days * per_day), -1, np.float32)
    _fill(cpu, memory, source, row_of, summary.end_ms, DAY_MS // per_day)
    return AlignedUsage(rows, per_day, cpu, memory)


class WorkloadUsage(NamedTuple):
    """One workload's usage in each five-minute step."""

    total_cores: Curve
    #: The sum over its containers, each at its highest pod.
    replica_cores: Curve
    replica_bytes: Curve
    #: How many pods usually run at once.
    pods: int


class SeriesGrid:
    """A grid by series: its highest sample in every five-minute step of the whole history.

    The source must have been read once, so that its series are known.
    """

    def __init__(self, source: UsageSource) -> None:
        first_ms, last_ms = source.span_ms()
        self.start_ms = first_ms - first_ms % STEP_MS
        self.steps = (last_ms - self.start_ms) // STEP_MS + 1
        series, days = len(source.series), self.steps / STEPS_PER_DAY
        if days > MAX_DAYS or series * self.steps > _MAX_SERIES_CELLS:
            most = min(MAX_DAYS, _MAX_SERIES_CELLS // series // STEPS_PER_DAY)
            cause = f"spans {days:,.0f} days; for {series:,} series the limit is {most:,}"
            raise InputError(cause, source.name)
        self._cpu, self._memory = np.full((2, series, self.steps), -1, np.float32)
        row_of = {key: row for row, key in enumerate(source.series)}
        end_ms = self.start_ms + self.steps * STEP_MS - 1
        _fill(self._cpu, self._memory, source, row_of, end_ms, STEP_MS)

    def workload(self, containers: Sequence[Sequence[int]]) -> WorkloadUsage:
        """From the series of each of its containers."""
        cpu = [self._cpu[list(series)] for series in containers]
        memory = [self._memory[list(series)] for series in containers]
        at_once = np.max([(rows >= 0).sum(axis=0) for rows in cpu + memory], axis=0)
        return WorkloadUsage(
            _total(np.vstack(cpu)),
            _total(np.array([rows.max(axis=0) for rows in cpu])),
            _total(np.array([rows.max(axis=0) for rows in memory])),
            round(np.median(at_once[at_once > 0])) if at_once.any() else 0,
        )


def _fill(
    cpu: Matrix,
    memory: Matrix,
    source: UsageSource,
    row_of: Mapping[SeriesKey, int],
    end_ms: int,
    step_ms: int,
) -> None:
    """Read the source into the matrices, whose step 0 ends at `end_ms`."""
    row_of_series = np.zeros(0, np.int32)
    for batch in read_batches(source, "Lining up usage in time"):
        if more := source.series[len(row_of_series) :]:
            rows = np.array([row_of.get(key, -1) for key in more], np.int32)
            row_of_series = np.append(row_of_series, rows)
        axis = TimeAxis(row_of_series, end_ms, step_ms)
        for matrix, column in ((cpu, CPU_CORES), (memory, MEMORY_BYTES)):
            keep_highest(matrix, axis, batch.series, batch.timestamp_ms, batch.values[column])
    for matrix in (cpu, memory):
        for curve in matrix[:, ::-1]:
            _bridge_gaps(curve)


def _bridge_gaps(curve: Curve) -> None:
    if curve[::-1].min(initial=0) >= 0:
        return
    sampled = np.flatnonzero(curve >= 0)
    gaps = np.diff(sampled)
    if not len(wide := np.flatnonzero(gaps > 1)):
        return
    # Where most gaps are one step that is their median, which is slow to compute.
    interval = 1 if 2 * len(wide) < len(gaps) else sampling_interval(gaps)
    bridged = wide[is_bridged(gaps[wide], interval)]
    empty = gaps[bridged] - 1
    before = np.repeat(sampled[bridged], empty)
    steps_after = np.arange(1, len(before) + 1) - np.repeat(np.cumsum(empty) - empty, empty)
    curve[before + steps_after] = curve[before]


def _total(rows: Matrix) -> Curve:
    total = np.where(rows.max(axis=0) < 0, np.float32(-1), np.maximum(rows, 0).sum(axis=0))
    return total[::-1]


def _steps_per_day(summary: UsageSummary, row_days: int) -> int:
    """No finer than the sampling, which would let peaks that coincide miss each other."""
    busiest_day = summary.memory.samples.max(axis=1, initial=0)
    sampled = np.quantile(busiest_day, 0.9) * 1.1 if len(busiest_day) else 1
    most = min(sampled, _MAX_CONTAINER_CELLS / max(row_days, 1))
    return next((steps for steps in _STEPS_PER_DAY if steps <= most), 1)
