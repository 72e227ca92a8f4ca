"""The answer of `tonnage plan`."""

from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

import msgspec

from tonnage.allocation.charges import Charges
from tonnage.allocation.groups import GroupCostChange, WorkloadCostChange
from tonnage.autoscaling.result import ReplayResult
from tonnage.autoscaling.tuning import AutoscalerOption
from tonnage.model.finding import Finding
from tonnage.model.nouns import KUBERNETES_NOUNS, Nouns
from tonnage.model.recommendation import Recommendation
from tonnage.model.resources import Allocated
from tonnage.model.result import VIEW_ONLY, Doubt, Result, Skipped
from tonnage.planning.holdout import Replay
from tonnage.planning.node_layout import Kept, Removal, Unplaced
from tonnage.planning.savings import Savings
from tonnage.planning.steps import Step
from tonnage.scheduling.caveats import Unmodelled
from tonnage.scheduling.failover import Exposure

#: The type of the patches, which a layer above this one makes.
P = TypeVar("P")


@dataclass(frozen=True)
class Totals:
    """A set of nodes in three figures."""

    nodes: int
    hourly_cost: float
    #: How many pods have no node.
    unplaced: int


@dataclass(frozen=True)
class Side(Totals):
    """The cluster before or after."""

    cpu_request_cores: float
    memory_request_bytes: int
    allocated: Allocated
    #: Whether some of the cost rests on unit rates and not on prices.
    cost_is_estimate: bool


@dataclass(frozen=True)
class After(Side):
    """The cluster as planned."""

    #: No packing of the placed pods on the allowed types costs less. It keeps nothing spare.
    lower_bound_cost: float


class Assignment(msgspec.Struct, frozen=True, gc=False):
    """One pod's node in the plan."""

    pod: str
    workload: str
    #: Null for a pod that fits nowhere, and for a task whose `node_type` is `fargate`.
    node: str | None
    node_type: str | None
    #: Whether the pod exists only at its autoscaler's peak.
    at_peak_only: bool = False


@dataclass(frozen=True)
class PlannedNode:
    """One node before or after, and how full it is."""

    node: str
    node_type: str
    zone: str | None
    hourly_cost: float
    pods: int
    allocated: Allocated
    #: Null where no label names it.
    pool: str | None = None


@dataclass(frozen=True)
class WorkloadChange:
    """A workload whose requests change."""

    workload: str
    pods: int
    #: Per pod. The old figures are null where no request is known.
    old_cpu_cores: float | None
    new_cpu_cores: float
    old_memory_bytes: int | None
    new_memory_bytes: int
    #: The requests given up, at the unit rates.
    hourly_value: float


@dataclass(frozen=True)
class UnchangedWorkload:
    """A workload whose recommendations the plan neither counts nor carries out."""

    workload: str
    reason: str


@dataclass(frozen=True)
class FargateService:
    """A service on Fargate, before and after. An autoscaled one counts its mean of tasks."""

    workload: str
    #: `x86`, `arm` or `windows`.
    platform: str
    old_tasks: float
    old_cpu_units: int
    old_memory_mib: int
    old_hourly_cost: float
    new_tasks: float
    new_cpu_units: int
    new_memory_mib: int
    new_hourly_cost: float


@dataclass(frozen=True)
class Pooling:
    """What memory overcommit does, or would do."""

    asked_for: bool
    applied: bool
    #: The accepted share of node-days over memory, and the share in the test.
    risk: float
    tested_over_share: float | None
    tested_node_days: int
    caution: float | None
    containers: int
    #: What it saves, or would save, on divisible nodes.
    hourly_saving: float
    #: How many workloads keep their request at their limit, by reason.
    exempt: dict[str, int]


@dataclass(frozen=True)
class DailyUsage:
    """One container's busiest replica and its mean, oldest day first."""

    cpu_peak_cores: list[float | None]
    cpu_mean_cores: list[float | None]
    memory_peak_bytes: list[float | None]
    memory_mean_bytes: list[float | None]


@dataclass(frozen=True)
class Autoscaling:
    """The two replays of an autoscaled cluster, and what changes to its autoscalers would save."""

    before: ReplayResult
    after: ReplayResult
    options: list[AutoscalerOption]
    #: If not, the replays hold the input's pods for an hour.
    has_history: bool


@dataclass(frozen=True, kw_only=True)
class PlanResult(Result, Generic[P]):
    """What to change, how many nodes that takes, and at what risk."""

    #: Whether the input is the generated sample.
    sample: bool = False
    before: Side | None
    after: After
    #: `consolidation` keeps some of today's nodes. `node-mix` uses new ones, and `fargate` none.
    #: Under `autoscaler-replay`, autoscalers choose them, and `before` and `after` are means.
    method: Literal["consolidation", "node-mix", "fargate", "autoscaler-replay"]
    survive: str
    #: The time of the newest sample, after which `verify` looks for harm.
    usage_until_ms: int | None = None
    #: What the cluster's own scheduler reaches, with no help in packing.
    by_scheduler: Totals
    #: With today's nodes only, where the plan goes further.
    by_consolidation: Totals | None
    savings: Savings | None
    autoscaling: Autoscaling | None = None
    #: As `--by` was given. A plan for a page has its groups even without it, by namespace.
    by: str | None = None
    #: The one group that this result is cut down to.
    team: str | None = None
    #: They add up to `before` and `after`.
    groups: list[GroupCostChange] = field(default_factory=list)
    workload_costs: list[WorkloadCostChange] = field(default_factory=list)
    #: What a planner hands over for those two: the nodes' bill before and after.
    charges: tuple[Charges | None, Charges | None] = field(
        default=(None, None), metadata=VIEW_ONLY, repr=False
    )
    doubts: list[Doubt] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    left_alone: list[UnchangedWorkload] = field(default_factory=list)
    recommendations: list[Recommendation]
    changes: list[WorkloadChange]
    findings: list[Finding]
    assignments: list[Assignment]
    nodes: list[PlannedNode]
    nodes_before: list[PlannedNode]
    fargate: list[FargateService] = field(default_factory=list)
    #: Today's nodes that consolidation removes, in order, and those that it keeps.
    removals: list[Removal]
    kept: list[Kept]
    unplaced: list[Unplaced]
    exposures: list[Exposure]
    replay: Replay | None
    pooling: Pooling | None
    #: Where they were asked for.
    patches: P | None = None
    unmodelled: list[Unmodelled]
    assumptions: list[str]
    skipped: list[Skipped]
    daily_usage: dict[tuple[str, str], DailyUsage] = field(metadata=VIEW_ONLY, repr=False)
    nouns: Nouns = field(default=KUBERNETES_NOUNS, metadata=VIEW_ONLY, repr=False)
