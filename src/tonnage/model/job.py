"""A log of jobs, as one array per column so that ten million of them fit in memory."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tonnage.model.cluster import Cluster
from tonnage.model.gangs import GangRole
from tonnage.model.kueue import Kueue
from tonnage.model.node import Node
from tonnage.model.pod import Pod
from tonnage.model.result import Skipped

if TYPE_CHECKING:
    import polars

#: Times are whole microseconds, so that events order exactly and rounding does not add up.
SECOND_US = 1_000_000
NO_ESTIMATE = NO_START = -1

MAX_JOBS = 100_000_000
MAX_SECONDS = 1e11
MAX_CORES = 1e8
MAX_MEMORY_BYTES = 2.0**60

Selection = slice | NDArray[np.bool_] | NDArray[np.intp]


def constant(value: float, count: int, dtype: DTypeLike) -> NDArray[Any]:
    """A read-only column with one value throughout. It takes no memory."""
    return np.broadcast_to(np.array(value, dtype), (count,))


def is_constant(column: NDArray[Any]) -> bool:
    return len(column) > 0 and column.strides == (0,)


class Categories(NamedTuple):
    """A column of text: each job's index into `names`. The empty name means "not stated"."""

    codes: NDArray[Any]
    names: tuple[str, ...]

    @classmethod
    def blank(cls, count: int) -> Self:
        return cls(constant(0, count, np.int32), ("",))

    @property
    def stated(self) -> bool:
        return any(self.names)


class JobPods(NamedTuple):
    """The pods behind a log's jobs, for their selectors, tolerations, volumes and GPU shares."""

    each: tuple[Pod, ...]
    #: Only the input's nodes, namespaces, claims and volumes, since it is sent to other processes.
    cluster: Cluster
    #: Label keys on which every node is taken to match.
    assumed_labels: frozenset[str] = frozenset()
    #: For a job whose pods start together, by its first: each role's index, and its count.
    gangs: Mapping[int, tuple[tuple[int, int], ...]] = {}
    #: The pods that run beside the jobs throughout, such as services and daemons.
    residents: tuple[Pod, ...] = ()

    @classmethod
    def of(cls, pods: Iterable[Pod], cluster: Cluster) -> Self:
        kept = Cluster(nodes=cluster.nodes, claims=cluster.claims, volumes=cluster.volumes)
        kept.namespace_labels = cluster.namespace_labels
        return cls(tuple(pods), kept)

    def members_of(self, pod: int) -> tuple[tuple[int, int], ...]:
        return self.gangs.get(pod, ((pod, 1),))

    def roles_of(self, pod: int) -> list[GangRole]:
        return [GangRole(self.each[member], count) for member, count in self.members_of(pod)]


@dataclass(frozen=True, kw_only=True)
class JobLog:
    """Jobs in order of submission. Columns that the input lacks are `constant`."""

    #: The file that it came from.
    source: str
    #: None where jobs are known only by their position.
    ids: "polars.Series | None"
    submit_us: NDArray[np.int64]
    duration_us: NDArray[np.int64]
    #: The duration that the user expected, or `NO_ESTIMATE`.
    estimate_us: NDArray[np.int64]
    #: A share of one GPU, or a multiple of `WHOLE_GPU`.
    gpu_milli: NDArray[np.int32]
    cpu_milli: NDArray[np.int64]
    memory_bytes: NDArray[np.int64]
    #: Values of `Tier`.
    tier: NDArray[np.uint8]
    user: Categories
    team: Categories
    job_class: Categories
    #: The GPU models that a job accepts, joined by `|`.
    gpu_models: Categories
    #: Higher goes first.
    priority: NDArray[np.float64] | None = None
    #: Its LocalQueue, as `NAME` or `NAMESPACE/NAME`.
    queue: Categories | None = None
    #: When it really started, or `NO_START`.
    start_us: NDArray[np.int64] | None = None
    #: What ran the jobs, where the format says. Under Slurm, a job's class is its partition.
    scheduler: Literal["kubernetes", "slurm"] | None = None
    #: Kueue's queues in the input.
    kueue: Kueue | None = None
    #: Where jobs are pods: those, and each job's index into them.
    pods: JobPods | None = None
    pod: NDArray[np.int32] | None = None
    #: Whether a job with more CPU or memory than a node spreads over several, as under Slurm.
    #: One with more GPUs always does, unless it is a pod.
    spans_nodes: bool = False
    #: The nodes that the log itself describes, if it does.
    nodes: tuple[Node, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    #: What the reader had to assume.
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.submit_us)

    def job_id(self, job: int) -> str:
        return str(job + 1 if self.ids is None else self.ids[job])

    def take(self, selection: Selection) -> Self:
        """The log with only these jobs."""
        count = len(self.submit_us[selection])

        def pick(column: NDArray[Any]) -> NDArray[Any]:
            if is_constant(column):
                return constant(column[0], count, column.dtype)
            return column[selection]

        changes: dict[str, Any] = {}
        for field in dataclasses.fields(self):
            column = getattr(self, field.name)
            if isinstance(column, np.ndarray):
                changes[field.name] = pick(column)
            elif isinstance(column, Categories):
                changes[field.name] = Categories(pick(column.codes), column.names)
        if self.ids is not None:
            changes["ids"] = self.ids.gather(np.arange(len(self))[selection])
        return dataclasses.replace(self, **changes)
