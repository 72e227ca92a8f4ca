"""What `simulate` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tonnage.model.result import VIEW_ONLY, Result, Skipped

#: The low and high ends of a 95% interval.
Interval = tuple[float, float]


@dataclass(frozen=True)
class Times:
    """Statistics of a time, in seconds. Over replications each is a mean, and `max` the worst."""

    mean: float
    p50: float
    p95: float
    p99: float
    max: float


@dataclass(frozen=True)
class Intervals:
    """The 95% interval of each statistic in `Times`."""

    mean: Interval
    p50: Interval
    p95: Interval
    p99: Interval


@dataclass(frozen=True, kw_only=True)
class Group:
    """The times of one class, size, user, team, tier or queue. Counts are per replication."""

    name: str
    jobs: int
    wait_seconds: Times
    total_seconds: Times
    #: None for a log, which has no sampling error.
    wait_interval_seconds: Intervals | None
    total_interval_seconds: Intervals | None
    preemptions: int
    #: Time on nodes that made no progress.
    lost_seconds: float


@dataclass(frozen=True, kw_only=True)
class WaitChange:
    """A group's mean wait against that in the first run. The interval is of paired differences."""

    by: str
    name: str
    jobs: int
    before_seconds: float
    after_seconds: float
    interval_seconds: Interval | None


@dataclass(frozen=True, kw_only=True)
class Erlang:
    """The exact figures of an M/M/c queue, by Erlang's C formula."""

    servers: int
    wait_probability: float
    mean_wait_seconds: float
    p95_wait_seconds: float
    mean_total_seconds: float


@dataclass(frozen=True, kw_only=True)
class Evictions:
    """Evictions by cause."""

    preemption: float
    memory: float
    resize: float
    failure: float


@dataclass(frozen=True, kw_only=True)
class TierUsage:
    """What tasks were allocated, used and lacked."""

    #: Mean shares of capacity. None where the nodes do not limit the resource.
    cpu_allocated: float | None
    cpu_used: float | None
    memory_allocated: float | None
    memory_used: float | None
    #: The share of what was requested that went unused.
    cpu_slack: float | None
    memory_slack: float | None
    #: CPU that running tasks wanted and did not get, and the part due to their own caps.
    unserved_core_hours: float
    capped_core_hours: float
    unserved_cpu_share: float | None
    #: The share of tasks' steps with memory above the request.
    memory_overrun_share: float | None
    #: Steps in which a task wanted more memory than its limit.
    oom_steps: float


@dataclass(frozen=True, kw_only=True)
class TierOutcome:
    """What one tier, or several together, got and lost."""

    tier: str
    task_days: float
    #: The share of tasks' time, from submission to end, in which they made no progress.
    waiting_share: float | None
    evictions: Evictions
    #: Without node failures, since no setting causes those.
    evictions_per_task_day: float | None
    lost_core_hours: float
    usage: TierUsage | None


@dataclass(frozen=True, kw_only=True)
class CellOutcome:
    """What a run with usage or failures adds. Counts are means over any replications."""

    #: Whether tasks are replicas of workloads, which end on time whatever they waited.
    services: bool
    cpu_overcommit: float
    memory_overcommit: float
    autopilot: str | None
    #: `borg` or `kubelet`. None where usage is not followed.
    eviction_rule: str | None
    node_failures: float
    resizes: float
    total: TierOutcome
    #: Production and monitoring together.
    production: TierOutcome
    tiers: Sequence[TierOutcome]


@dataclass(frozen=True, kw_only=True)
class SweepPoint:
    """One overcommit factor, and how production fared at it."""

    factor: float
    nodes: int
    #: Its position in `runs`.
    run: int
    production_evictions_per_task_day: float | None
    meets_target: bool


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """The overcommit factors that were tried, and the highest that is safe."""

    resources: Sequence[str]
    autopilot: str | None
    max_evictions_per_task_day: float
    #: Going up from the lowest factor that meets the target, the last before one fails it.
    #: None if no factor meets it.
    factor: float | None
    #: The same, but also stopping where neighbours take over 1% of production's CPU.
    factor_with_cpu_served: float | None
    points: Sequence[SweepPoint]


@dataclass(frozen=True, kw_only=True)
class UsageTimeline:
    """Allocation and usage over time, for the charts."""

    hours: Sequence[float]
    #: By a key of `TierUsage`, such as `cpu_used`, and then by tier: shares of capacity.
    shares: Mapping[str, Mapping[str, Sequence[float]]]


@dataclass(frozen=True, kw_only=True)
class SimulatedRun:
    """The outcome of one order, policy and layout."""

    order: str
    policy: str
    queue: str
    #: Under Kueue: `today` for the input's own queues, or else the file that gives them.
    kueue: str | None = None
    layout: str
    #: 0 where only quota limits jobs.
    nodes: int
    #: Whether the order or its backfill knows how long jobs will take, as no real one does.
    uses_true_durations: bool
    jobs: int
    never_started: int
    #: Of `resource`: the work that arrives, and what jobs hold, as shares of capacity.
    #: A log that is short beside its jobs' durations has no offered load.
    offered_load: float | None
    utilisation: float | None
    utilisation_by_resource: Mapping[str, float]
    #: Whether the queue grows without end. Generated work then has no times and no groups.
    unstable: bool
    wait_seconds: Times | None
    total_seconds: Times | None
    wait_interval_seconds: Intervals | None
    total_interval_seconds: Intervals | None
    preemptions: int
    lost_seconds: float
    classes: Sequence[Group]
    sizes: Sequence[Group]
    durations: Sequence[Group]
    users: Sequence[Group]
    teams: Sequence[Group]
    tiers: Sequence[Group]
    queues: Sequence[Group] = ()
    #: The instants at which Kueue's preemption went round in a loop, and was stopped.
    preemption_loops: int = 0
    #: The mean wait of the class that waits longest, less that of the one that waits least.
    class_gap_seconds: float | None
    #: Against the first run: all jobs, and the groups that wait longer, the worst first.
    change: WaitChange | None
    losers: Sequence[WaitChange]
    erlang_c: Erlang | None
    #: Where tasks follow usage or nodes fail.
    cell: CellOutcome | None = None


@dataclass(frozen=True, kw_only=True)
class NodeCountTrial:
    """One number of nodes that was tried against a target."""

    nodes: int
    #: None where the queue is unstable or a job needs more nodes.
    seconds: float | None
    meets_target: bool


@dataclass(frozen=True, kw_only=True)
class Sizing:
    """The fewest nodes that meet a target under one order."""

    order: str
    target: str
    #: None if no number of nodes meets the target. With no `trials` either, none was sought,
    #: because the simulation does not reproduce the recorded waits.
    nodes: int | None
    hourly_cost: float | None
    trials: Sequence[NodeCountTrial]


@dataclass(frozen=True, kw_only=True)
class RecordedQueue:
    """The waits that a log records in one queue."""

    name: str
    jobs: int
    wait_seconds: Times


@dataclass(frozen=True, kw_only=True)
class Recorded:
    """The waits that the log records, and whether a simulation of how it ran gives them too."""

    jobs: int
    wait_seconds: Times
    queues: Sequence[RecordedQueue]
    #: Of the jobs that have both a recorded and a simulated start. None if there are none.
    simulated_mean_wait_seconds: float | None
    same_start_share: float | None
    #: How many nodes that simulation had.
    nodes: int
    agrees: bool


@dataclass(frozen=True, kw_only=True)
class RunCurves:
    """One run's charts. For generated work they are of the first replication."""

    #: Shares of jobs, and the wait that each share exceeds.
    wait_shares: Sequence[float]
    wait_seconds: Sequence[float]
    #: Seconds since the first job, and the means from each to the next.
    times_seconds: Sequence[float]
    queue_length: Sequence[float]
    utilisation: Sequence[float]
    usage: UsageTimeline | None = None


@dataclass(frozen=True, kw_only=True)
class SimulateResult(Result):
    """What `simulate` returns."""

    source: str
    #: What jobs compete for: `gpu`, `cpu`, `memory` or `servers`.
    resource: str
    #: None for a log.
    replications: int | None
    runs: Sequence[SimulatedRun]
    #: Where the log has starts.
    recorded: Recorded | None = None
    #: With a target: the fewest nodes for each order.
    sizing: Sequence[Sizing]
    #: With `sweep`: one for each setting of Autopilot.
    sweeps: Sequence[Sweep] = ()
    notes: Sequence[str]
    skipped: Sequence[Skipped]
    curves: Sequence[RunCurves] = field(metadata=VIEW_ONLY, repr=False)
