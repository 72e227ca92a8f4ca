"""What `pack` answers. Shares run from 0 to 1, and are None where nodes set no limit."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tonnage.model.result import VIEW_ONLY, Result, Skipped
from tonnage.scheduling.caveats import Unmodelled
from tonnage.scheduling.explain import PodMove

if TYPE_CHECKING:
    import polars


@dataclass(frozen=True)
class Shares:
    """A share of each resource."""

    cpu: float | None
    memory: float | None
    gpu: float | None


@dataclass(frozen=True)
class Quantities:
    """An amount of each resource. None where nodes set no limit."""

    cpu_cores: float | None
    memory_bytes: float | None
    gpus: float


@dataclass(frozen=True)
class IdleGpus:
    """Idle GPUs, by what stops the waiting pod that comes nearest to using them."""

    #: Gaps too small, or too few on one node.
    fragments: float = 0
    no_cpu: float = 0
    no_memory: float = 0
    #: Pod slots or an extended resource.
    other_resource: float = 0
    #: The GPU model, a selector, a taint or a cordon.
    wrong_model: float = 0
    #: No GPU pod is waiting.
    not_needed: float = 0


@dataclass(frozen=True)
class PackRun:
    """The outcome of one policy, order and seed."""

    policy: str
    order: str
    seed: int
    placed: int
    #: All the others, of which `never_fit` could not be held by any node even when empty.
    unplaced: int
    never_fit: int
    #: Running pods count toward these.
    allocated: Shares
    #: Extended resources that pods ask for, such as MIG slices.
    allocated_other: dict[str, float | None]
    idle: Quantities
    idle_gpus: IdleGpus
    nodes_used: int
    #: Demand over capacity when a pod first found no room, if one did.
    first_rejection_load: float | None
    #: The lead resource's allocated share while demand was within half a point of capacity.
    allocated_at_full_load: float | None


@dataclass(frozen=True)
class PolicySummary:
    """The mean over the seeds of one policy and order."""

    policy: str
    order: str
    placed: float
    unplaced: float
    #: The lead resource's allocated share, and its standard deviation over the seeds.
    lead_allocated: float | None
    lead_deviation: float | None
    allocated: Shares
    idle_gpus: IdleGpus
    #: Over the seeds in which a pod found no room.
    first_rejection_load: float | None
    allocated_at_full_load: float | None


@dataclass(frozen=True)
class Bounds:
    """What no policy could beat, from linear programs. With several seeds they bound the mean."""

    #: No policy or order allocates more of the lead resource, or places more pods.
    allocated_ceiling: float | None
    placed_ceiling: float
    #: The highest load at which all of this mix of pods could fit.
    no_rejection_load: float | None
    #: The fewest nodes, of these types in any numbers, that could hold every pod that can fit.
    nodes_needed: int


@dataclass(frozen=True)
class NeverFits:
    """A pod that no node could hold even when empty."""

    pod: str
    reason: str


@dataclass(frozen=True)
class SchedulerChoice:
    """The kube-scheduler configurations that were tried, best first, and the best one's YAML."""

    tried: list[PolicySummary]
    configuration: str


@dataclass(frozen=True)
class StuckNode:
    """A node with free GPUs that cannot be emptied, and the pod that keeps it so."""

    node: str
    reason: str


@dataclass(frozen=True)
class Fragmentation:
    """A running cluster's free GPUs, in whole cards. A node is free if no pod holds a GPU of it."""

    free_gpus: float
    #: Those on nodes that are partly in use, which a job that needs whole nodes cannot have.
    stranded_gpus: float
    free_nodes: int
    #: The further nodes that the moves free, and all the GPUs of those.
    freed_nodes: list[str]
    freed_gpus: int
    moves: list[PodMove]
    #: Whether it is proven that emptying other nodes frees no more GPUs, or takes no fewer moves.
    optimal: bool
    stuck: list[StuckNode]


@dataclass(frozen=True)
class Curve:
    """The allocation as the load grows, for a chart."""

    name: str
    load: list[float]
    allocated: list[float]


@dataclass(frozen=True)
class PackResult(Result):
    """How much fits on the nodes, under each policy and order."""

    nodes: int
    #: The pods to pack before any resampling, and those that stay where they run.
    pods: int
    running_pods: int
    capacity: Quantities
    #: What load, order and ceiling are measured in: `gpu`, or else the resource in most demand.
    lead_resource: str
    runs: list[PackRun]
    #: Best first: by the lead resource, then by pods placed.
    summary: list[PolicySummary]
    bounds: Bounds
    never_fit: list[NeverFits]
    scheduler: SchedulerChoice | None
    #: Constraints of the pods that were not honoured.
    unmodelled: list[Unmodelled]
    notes: list[str]
    skipped: list[Skipped]
    curves: list[Curve] = field(metadata=VIEW_ONLY)
    #: Each node's allocated shares after the first seed of the best policy and order.
    node_shares: dict[str, Shares] = field(metadata=VIEW_ONLY)
    #: `pod`, `node`, `devices`, `policy`, `order` and `seed`, in the order tried, if asked for.
    assignments: "polars.DataFrame | None" = field(metadata=VIEW_ONLY)
    #: None unless pods already hold GPUs.
    fragmentation: Fragmentation | None = None
