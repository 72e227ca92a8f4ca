"""The answer of `tonnage replay`."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from tonnage.allocation.groups import GroupCost, WorkloadCost
from tonnage.model.result import Doubt, Result, Skipped

Manager = Literal["karpenter", "cluster-autoscaler", "fixed"]


@dataclass(frozen=True)
class ReplayStep:
    """Five minutes from `timestamp`, as the autoscalers leave them."""

    timestamp: str
    nodes: int
    hourly_cost: float
    #: Pods without a node, and all pods but daemons.
    pending: int
    pods: int
    #: Pods that a node autoscaler evicted.
    evictions: int
    #: Null where the history does not tell.
    recorded_nodes: int | None


@dataclass(frozen=True)
class PoolCost:
    """One NodePool or node group over the period, or the nodes that no autoscaler owns."""

    pool: str
    autoscaler: Manager
    #: Whether its settings were inferred from its nodes.
    inferred: bool
    mean_nodes: float
    min_nodes: int
    max_nodes: int
    total_cost: float
    #: Of its node hours.
    spot_share: float
    launches: int


@dataclass(frozen=True)
class LimitHit:
    """A limit that kept pods from being made or from running, and when it first did."""

    timestamp: str
    kind: Literal["max-replicas", "quota", "pool-limit", "group-maximum"]
    name: str
    limit: str


@dataclass(frozen=True)
class PendingWorkload:
    """A workload whose pods had no node at the end of a step."""

    workload: str
    most_pods: int
    hours: float
    #: The scheduler's reason at the first such step.
    reason: str


@dataclass(frozen=True)
class RecordedNodes:
    """The real node count beside the replay's, over the steps where it is known."""

    source: str
    mean_nodes: float
    replayed_mean_nodes: float
    #: The replay's mean over the real one, less 1.
    error: float
    mean_absolute_error_nodes: float


@dataclass(frozen=True)
class ReplayResult(Result):
    """What a cluster costs over its history, under its own autoscalers."""

    hours: float
    load: float
    total_cost: float
    node_hours: float
    #: The mean over the period.
    hourly_cost: float
    #: The share of the cost whose price is an estimate.
    estimated_share: float
    evictions: int
    pools: list[PoolCost]
    #: The earliest first.
    limits: list[LimitHit]
    pending_workloads: list[PendingWorkload]
    recorded: RecordedNodes | None
    doubts: list[Doubt]
    assumptions: list[str]
    skipped: list[Skipped]
    timeline: list[ReplayStep]
    #: With another load: the mean at the recorded one.
    baseline_hourly_cost: float | None = None
    #: As `--by` was given, and the one group that this result is cut down to.
    by: str | None = None
    team: str | None = None
    #: They add up to `hourly_cost`.
    groups: list[GroupCost] = field(default_factory=list)
    workload_costs: list[WorkloadCost] = field(default_factory=list)


def iso_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"
