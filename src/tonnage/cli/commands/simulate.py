"""`tonnage simulate`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from tonnage.cli.flags.cluster import NO_CLUSTER_FLAGS
from tonnage.cli.flags.common import (
    NO_TABLE_FLAGS,
    OR_STDIN,
    Dask,
    Format,
    Html,
    Nodes,
    Seed,
    TableFlags,
    key_values,
)
from tonnage.cli.flags.usage import NO_USAGE_FLAGS, UsageFlags
from tonnage.cli.output import show
from tonnage.output_files.kinds import JOB_OUTCOMES


class _Default(str):
    """A default that can be told from the same value when it is given."""


@Parameter(name="*", group="The queue")
@dataclass(frozen=True, kw_only=True)
class QueueFlags:
    """The flags that set the queue's order and quotas.

    Parameters
    ----------
    order
        One or more of fifo, sjf, gpu-time, fewest-gpus, qssf, las, drf, drf-team and tonnage, as
        in fifo,tonnage. By default fifo, as the log's own scheduler runs it.
    policy
        How a node is chosen: one or more of pack's policies. By default best-fit, or
        least-allocated where tasks follow usage.
    backfill
        Let later jobs start if they do not delay the first (EASY).
    non_blocking
        Start whatever fits, as Kubernetes does.
    queues
        Admit jobs as Kueue would under the objects in this file, and compare that with a dump's
        own. Repeatable.
    patience
        For tonnage: how long others may overtake a job. By default ten mean durations.
    las_thresholds
        For las: the GPU times at which a job's priority drops.
    quota
        Each team's GPUs, or cores if jobs use no GPUs, as in vision=16,speech=8.
    borrow
        Whether a team may exceed its quota: never, into idle capacity, or until it is reclaimed.
    """

    order: tuple[str, ...] = ()
    policy: tuple[str, ...] = ()
    backfill: bool = False
    non_blocking: bool = False
    queues: tuple[Path, ...] = ()
    patience: str | None = None
    las_thresholds: str = "10m,100m,1000m"
    quota: tuple[str, ...] = ()
    borrow: Literal["none", "idle", "reclaim"] = "idle"


@Parameter(name="*", group="Priority")
@dataclass(frozen=True, kw_only=True)
class PriorityFlags:
    """The flags that set preemption and overcommit.

    Parameters
    ----------
    preempt
        Let a higher tier evict lower ones.
    checkpoint
        How often jobs save their work, or 0 to lose none. By default an evicted job starts over.
    preempt_cost
        How long an evicted job takes to start again. Under Kueue, only if this is given.
    ignore_tiers
        Treat all jobs as one tier and priority.
    overcommit
        Admit requests up to these multiples of a node, as in cpu=1.5,memory=1.2.
    batch_limit
        Queue batch jobs while their tier holds this share of the nodes, as in 30%.
    """

    preempt: bool = False
    checkpoint: str | None = None
    preempt_cost: str = _Default("60s")
    ignore_tiers: bool = False
    overcommit: tuple[str, ...] = ()
    batch_limit: str | None = None


@Parameter(name="*", group="Following usage")
@dataclass(frozen=True, kw_only=True)
class CellFlags:
    """The flags for a simulation in which tasks follow usage or nodes fail.

    Parameters
    ----------
    generate_usage
        Make up usage for the jobs of a log or scenario.
    borg_like
        Run a generated day of Borg-like work, in place of an input.
    tier_mix
        That work's tiers, or those of a usage table without any, as in production=0.6,batch=0.4.
    autopilot
        Compare today's sizes with those that these strategies of recommend set each day.
    sweep
        Overcommit by each factor, as in 1,1.5,2,3, and find the highest that is safe.
    max_evictions
        For --sweep: the most evictions per production task-day that are safe.
    fail_every
        The mean time between the failures of one node, as in 90d.
    repair
        How long a failed node is down.
    """

    generate_usage: bool = False
    borg_like: bool = False
    tier_mix: str | None = None
    autopilot: tuple[str, ...] = ()
    sweep: str = ""
    max_evictions: float = 0.01
    fail_every: str | None = None
    repair: str = "30m"


@Parameter(name="*", group="Layouts")
@dataclass(frozen=True, kw_only=True)
class LayoutFlags:
    """The flags that choose the nodes, and how they are divided.

    Parameters
    ----------
    node_file
        Take the nodes from an openb node list or a Kubernetes dump.
    split
        Make each node into N that are N times slower, for each N in a list such as 1,2,4,8.
    partition
        Compare the pool with nodes set aside for each team, as in vision=6,speech=2.
    target
        Find the fewest nodes that meet a target such as 'p95 wait < 10m'.
    """

    node_file: Path | None = None
    split: str = ""
    partition: tuple[str, ...] = ()
    target: str | None = None


_QUEUE, _PRIORITY, _CELL, _LAYOUT = QueueFlags(), PriorityFlags(), CellFlags(), LayoutFlags()


def run(
    source: Annotated[str | None, OR_STDIN] = None,
    /,
    *,
    nodes: Nodes = None,
    queue: QueueFlags = _QUEUE,
    priority: PriorityFlags = _PRIORITY,
    tier: Annotated[list[str] | None, Parameter(group="Priority")] = None,
    cell: CellFlags = _CELL,
    usage: UsageFlags = NO_USAGE_FLAGS,
    layout: LayoutFlags = _LAYOUT,
    jobs: int | None = None,
    replications: int | None = None,
    seed: Seed = 0,
    jobs_out: Annotated[Path | None, JOB_OUTCOMES] = None,
    tables: TableFlags = NO_TABLE_FLAGS,
    dask: Dask = None,
    output: Format = "table",
    html: Html = None,
) -> None:
    """How long do jobs wait under this queue order, layout, priority or overcommit?

    Parameters
    ----------
    source
        A job log or a scenario file, or - for standard input. With usage, a cluster or nothing.
    tier
        NAME=TIER gives the tier of a PriorityClass, QoS class or cell. Repeatable.
    jobs
        For a scenario: how many jobs each replication measures. For --borg-like: how many in all.
    replications
        For a scenario: how many times it is run.
    jobs_out
        Write each job's start and end to this CSV or Parquet file.
    """
    from tonnage.api.simulate import simulate
    from tonnage.parallel import dask_executor
    from tonnage.report.views.simulate import view

    cost: Any = None if isinstance(priority.preempt_cost, _Default) else priority.preempt_cost
    with dask_executor(dask) as executor:
        result = simulate(
            source,
            nodes=nodes or (),
            **asdict(queue),
            **asdict(priority) | {"preempt_cost": cost},
            **asdict(cell),
            **asdict(layout),
            usage=usage.source(NO_CLUSTER_FLAGS),
            tiers=key_values(tier, "--tier"),
            jobs=jobs,
            replications=replications,
            seed=seed,
            jobs_out=jobs_out,
            table_format=tables.table_format(),
            executor=executor,
        )
    show(result, view, output, html)
