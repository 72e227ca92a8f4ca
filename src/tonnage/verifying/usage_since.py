"""The part of the usage that was recorded with the plan's sizes in effect."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tonnage.autoscaling.history import ReplicaHistory, read_replica_history
from tonnage.model.resources import CPU, MEMORY, MIB
from tonnage.model.result import Skipped
from tonnage.model.units import DAY_MS
from tonnage.model.workload import Workload
from tonnage.rightsize.evidence import Evidence, evidence_by_container
from tonnage.usage.matching import Matching
from tonnage.usage.samples import (
    CPU_LIMIT,
    CPU_REQUEST,
    MEMORY_LIMIT,
    MEMORY_REQUEST,
    OOM_KILLS,
    Batch,
    SeriesKey,
    UsageSource,
)
from tonnage.usage.summary import summarise
from tonnage.verifying.values import Outcome

#: The columns that tell which size a sample was taken at, with their units and how near is equal.
_SIZE_COLUMNS = {
    (CPU, "request"): (CPU_REQUEST, 1000, 0.5),
    (CPU, "limit"): (CPU_LIMIT, 1000, 0.5),
    (MEMORY, "request"): (MEMORY_REQUEST, 1, MIB / 2),
    (MEMORY, "limit"): (MEMORY_LIMIT, 1, MIB / 2),
}


@dataclass(frozen=True)
class UsageSince:
    start_ms: int
    #: By workload key and container name, for those that have samples.
    evidence: dict[tuple[str, str], Evidence]
    replicas: ReplicaHistory
    has_oom_kills: bool
    has_throttling: bool


def usage_since(
    source: UsageSource, matching: Matching, outcomes: Sequence[Outcome], start_ms: int
) -> UsageSince:
    """`matching` is of the whole source."""
    days = (source.span_ms()[1] - start_ms) / DAY_MS
    summary = summarise(_AtNewSizes(source, matching, outcomes, start_ms), int(days) + 1)
    workloads: Sequence[Workload] = matching.workloads
    return UsageSince(
        start_ms,
        evidence_by_container(summary, matching),
        read_replica_history(source, workloads, days, must_match=False),
        OOM_KILLS in summary.extras,
        summary.throttled is not None,
    )


class _AtNewSizes:
    """A source less its samples from before the start, and those that show an old size."""

    def __init__(
        self, source: UsageSource, matching: Matching, outcomes: Sequence[Outcome], start_ms: int
    ) -> None:
        self._source, self._start_ms, self.name = source, start_ms, source.name
        self._old = {key: np.full(len(source.series), np.nan) for key in _SIZE_COLUMNS}
        for each in outcomes:
            if each.workload and each.container:
                rows = matching.series_of(each.workload, each.container)
                for value in each.in_effect:
                    if value.old and (value.resource, value.part) in self._old:
                        self._old[value.resource, value.part][rows] = value.old

    @property
    def series(self) -> Sequence[SeriesKey]:
        return self._source.series

    @property
    def skipped(self) -> Sequence[Skipped]:
        return self._source.skipped

    @property
    def about_rows(self) -> int:
        return self._source.about_rows

    def span_ms(self) -> tuple[int, int]:
        return self._start_ms, self._source.span_ms()[1]

    def batches(self) -> Iterator[Batch]:
        for batch in self._source.batches():
            kept = batch.timestamp_ms >= self._start_ms
            for key, (column, unit, slack) in _SIZE_COLUMNS.items():
                if column in batch.values:
                    distance = np.abs(batch.values[column] * unit - self._old[key][batch.series])
                    kept &= ~(distance < slack)
            values = {column: each[kept] for column, each in batch.values.items()}
            yield Batch(batch.series[kept], batch.timestamp_ms[kept], values)
