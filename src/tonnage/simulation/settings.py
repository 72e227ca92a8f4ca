"""The rules of one run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from tonnage.model.kueue import Kueue
from tonnage.simulation.orders import ORDERS, Order

DEFAULT_POLICY = "best-fit"

#: `strict`: the head holds up the rest. `backfill`: EASY. `non-blocking`: whatever fits starts.
#: `kueue`: whatever Kueue has admitted and fits.
Queue = Literal["strict", "backfill", "non-blocking", "kueue"]
#: Whether a team may pass its quota: never, into idle capacity, or until the owner wants it back.
Borrowing = Literal["none", "idle", "reclaim"]


@dataclass(frozen=True)
class Queues:
    """Kueue's objects for one run."""

    #: `today` for the input's own, and otherwise the file that edits them.
    name: str
    objects: Kueue
    #: Whether there are no nodes, so that only quota limits a job.
    quota_only: bool = False


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The queue order, placement policy, preemption rules and quotas of one run."""

    order: Order = ORDERS["fifo"]
    policy: str = DEFAULT_POLICY
    backfill: bool = False
    non_blocking: bool = False
    queues: Queues | None = None
    #: Whether a higher tier goes first. Kubernetes and Kueue look only at priorities.
    tiers_first: bool = True
    #: Whether a higher tier evicts lower ones.
    preempt: bool = False
    #: An evicted job keeps its work up to a multiple of this: all of it at 0, and none at None.
    checkpoint_seconds: float | None = None
    #: How long an evicted job holds its nodes without progress when it starts again.
    preempt_cost_seconds: float = 60.0
    #: Nodes admit requests up to these multiples of what they have.
    cpu_overcommit: float = 1.0
    memory_overcommit: float = 1.0
    #: Batch jobs are admitted while they hold at most this share of the nodes. Not with `quotas`.
    batch_limit: float | None = None
    #: By team: GPUs, or the like where jobs use none.
    quotas: Mapping[str, float] = field(default_factory=dict)
    borrowing: Borrowing = "idle"
    #: For `tonnage`: how long a job may be passed. None derives it from finished jobs.
    patience_seconds: float | None = None
    #: For `las`: the GPU-seconds at which a job drops a band, in ascending order.
    las_thresholds: tuple[float, ...] = (600.0, 6000.0, 60_000.0)
    seed: int = 0

    @property
    def queue(self) -> Queue:
        if self.queues is not None:
            return "kueue"
        if self.backfill and not self.order.least_attained:
            return "backfill"
        return "strict" if self.blocking else "non-blocking"

    @property
    def blocking(self) -> bool:
        return self.order.blocking and not self.non_blocking and self.queues is None

    @property
    def may_borrow(self) -> bool:
        return self.borrowing != "none" and self.batch_limit is None

    @property
    def reclaims(self) -> bool:
        return bool(self.quotas) and self.borrowing == "reclaim"

    @property
    def evicts(self) -> bool:
        return self.preempt or self.order.least_attained or self.reclaims
