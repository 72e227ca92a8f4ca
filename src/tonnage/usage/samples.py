"""Usage as a stream of batches, whatever its source."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from tonnage.engine.kernel import Floats, Ints, Longs
from tonnage.model.result import Skipped

CPU_CORES = "cpu_cores"
MEMORY_BYTES = "memory_bytes"
CPU_REQUEST = "cpu_request"
MEMORY_REQUEST = "memory_request"
CPU_LIMIT = "cpu_limit"
MEMORY_LIMIT = "memory_limit"
#: Where a row is a mean over time or over pods, the highest sample behind it.
CPU_CORES_MAX = "cpu_cores_max"
MEMORY_BYTES_MAX = "memory_bytes_max"
#: How many pods the row is the mean of.
REPLICAS = "replicas"
#: The share of CFS periods in which the container was throttled, from 0 to 1.
CPU_THROTTLED_SHARE = "cpu_throttled_share"
#: How many OOM kills there were since the series' previous sample.
OOM_KILLS = "oom_kills"
#: The mean over the container's GPUs, and the most that any one of them holds.
GPU_UTIL_PERCENT = "gpu_util_percent"
GPU_MEMORY_BYTES = "gpu_memory_bytes"


class SeriesKey(NamedTuple):
    """What a sample is of. A part that the source does not have is empty."""

    namespace: str
    workload: str
    container: str
    pod: str
    tier: str = ""


class Batch(NamedTuple):
    """Some usage samples, as one array for each column."""

    #: [sample]: an index into the source's `series`.
    series: Ints
    timestamp_ms: Longs
    #: By column name. NaN where a sample lacks the value; never negative or infinite.
    values: Mapping[str, Floats]


class UsageSource(Protocol):
    """A stream of usage samples that can be read again, and numbers its series alike each time."""

    @property
    def name(self) -> str: ...

    @property
    def series(self) -> Sequence[SeriesKey]:
        """The series met so far. Complete once all batches have been read."""

    @property
    def skipped(self) -> Sequence[Skipped]:
        """What the last full reading left out."""

    @property
    def about_rows(self) -> int:
        """For showing progress."""

    def span_ms(self) -> tuple[int, int]:
        """The first and last timestamps. The last is "now"."""

    def batches(self) -> Iterator[Batch]:
        """All samples, in any order."""
