"""`tonnage simulate`."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from typing import get_args

from tonnage.api.inputs import names
from tonnage.api.job_output import write_jobs
from tonnage.api.simulate_cell import (
    BORG_LIKE_NODES,
    Cell,
    CellRequest,
    Strategies,
    failures_of,
    strategies_of,
)
from tonnage.api.simulate_nodes import described_nodes, layouts_of, node_types_of
from tonnage.api.usage import Usage
from tonnage.errors import InputError
from tonnage.model.job import JobLog
from tonnage.model.scenario import MAX_REPLICATIONS, MAX_SCENARIO_JOBS, Scenario
from tonnage.model.tier import Tier
from tonnage.model.tier_mapping import parse_tier_mapping
from tonnage.output_files.guard import Output, check_outputs
from tonnage.output_files.kinds import JOB_OUTCOMES
from tonnage.packing.policies import check_policy
from tonnage.simulation import options, remarks
from tonnage.simulation.arrays import teams_of
from tonnage.simulation.cell.sweep import DEFAULT_MAX_EVICTIONS, judge_sweeps, sweep_factors
from tonnage.simulation.fleet import Contention, find_contention
from tonnage.simulation.generation import generate
from tonnage.simulation.layouts import Layout
from tonnage.simulation.options import Duration, Figures, refuse
from tonnage.simulation.orders import Order, OrderFunction, named_order, own_order
from tonnage.simulation.results import SimulateResult, Sizing
from tonnage.simulation.settings import DEFAULT_POLICY, Borrowing, Settings
from tonnage.simulation.sizing import fewest_nodes, parse_target
from tonnage.simulation.study import Measured, Variant, Work, run_study, without_tiers
from tonnage.simulation.summary import summarise
from tonnage.sources.files import PathLike
from tonnage.sources.jobs.formats import read_work
from tonnage.sources.node_spec import make_nodes, parse_node_types
from tonnage.sources.tables.options import TableFormat

Orders = str | OrderFunction | Iterable[str | OrderFunction]

_SAMPLE_JOBS = 20_000
#: A policy that packs would overcommit some nodes to the full while others stood empty.
_SPREADING_POLICY = "least-allocated"


def simulate(
    source: PathLike | None = None,
    *,
    nodes: str | Iterable[str] = (),
    node_file: PathLike | None = None,
    order: Orders = (),
    policy: str | Iterable[str] = (),
    backfill: bool = False,
    non_blocking: bool = False,
    patience: Duration | None = None,
    las_thresholds: str | Sequence[Duration] = Settings.las_thresholds,
    preempt: bool = False,
    checkpoint: Duration | None = None,
    preempt_cost: Duration = Settings.preempt_cost_seconds,
    tiers: Mapping[str, str] | None = None,
    ignore_tiers: bool = False,
    overcommit: Figures = (),
    batch_limit: str | float | None = None,
    usage: Usage | None = None,
    generate_usage: bool = False,
    borg_like: bool = False,
    tier_mix: str | None = None,
    autopilot: Strategies = (),
    sweep: str | Sequence[float] = (),
    max_evictions: float = DEFAULT_MAX_EVICTIONS,
    fail_every: Duration | None = None,
    repair: Duration = "30m",
    quota: Figures = (),
    borrow: Borrowing = "idle",
    split: str | Sequence[int] = (),
    partition: Figures = (),
    target: str | None = None,
    jobs: int | None = None,
    replications: int | None = None,
    seed: int = 0,
    jobs_out: PathLike | None = None,
    table_format: TableFormat | None = None,
    executor: Executor | None = None,
) -> SimulateResult:
    """Say how long jobs wait, under each order, policy and layout.

    Args:
        source: A job log, or a scenario file that describes work to generate. With `usage`, a
            cluster's manifests or dump, or nothing.
        nodes: As in `count=100,gpu=8`. By default those that the source names.
        node_file: Take the nodes from an openb node list or a Kubernetes dump.
        order: Names, as in `fifo,sjf`, or functions. A function takes the job table as a Polars
            frame and gives a number per job, or an expression; the lowest goes first.
        policy: How a node is chosen, as in `pack`. By default `best-fit`, or
            `least-allocated` where tasks follow usage.
        backfill: EASY backfill.
        non_blocking: Start whatever fits, as Kubernetes does.
        patience: For `tonnage`: how long others may pass a job.
        las_thresholds: For `las`: the GPU times at which a job's priority drops.
        preempt: Let a higher tier evict lower ones.
        checkpoint: How often jobs save their work. By default an evicted job starts over.
        preempt_cost: How long an evicted job takes to start again.
        tiers: The tier of a PriorityClass, QoS class, `tier` cell or range of priorities.
        ignore_tiers: Treat all jobs as one tier.
        overcommit: The multiples of a node that are admitted, as in `cpu=1.5,memory=1.2`.
        batch_limit: Queue batch jobs while their tier holds this share of the nodes, as in `30%`.
        usage: Run workloads that follow this measured usage.
        generate_usage: Make up usage for the jobs of `source`.
        borg_like: Run a generated day of Borg-like work, with no source.
        tier_mix: That work's tiers, or those of a table's workloads that have none, as in
            `production=0.6,batch=0.4`.
        autopilot: Also run with sizes and replicas set daily by these strategies of `recommend`.
        sweep: Overcommit by each of these factors, and find the highest that is safe.
        max_evictions: For `sweep`: the most evictions per production task-day that are safe.
        fail_every: The mean time between the failures of one node.
        repair: How long a failed node is down.
        quota: Each team's GPUs, or cores where jobs use no GPUs, as in `vision=16,speech=8`.
        borrow: Whether teams may pass their quota: `none`, `idle` or `reclaim`.
        split: Make each node into this many that are as many times slower, as in `1,2,4`.
        partition: Also give each team this many of the nodes, as in `vision=6,speech=2`.
        target: Find the fewest nodes that meet this, as in `p95 wait < 10m`.
        jobs: For a scenario: how many jobs each replication measures.
        replications: For a scenario: how many times it is run.
        seed: The seed of generated work.
        jobs_out: Write each job's start and end to this CSV or Parquet file.
        table_format: How to read a table that is ambiguous.
        executor: Where to run the replications. By default on this machine's cores.
    """
    check_outputs([Output(jobs_out, JOB_OUTCOMES, "--jobs-out")], [source, node_file])
    refuse(seed < 0, "must be 0 or more", "--seed")
    refuse(backfill and non_blocking, "choose this or --non-blocking", "--backfill")
    refuse(borrow not in get_args(Borrowing), "must be none, idle or reclaim", "--borrow")
    goal = None if target is None else parse_target(target)
    cpu_overcommit, memory_overcommit = options.overcommit_factors(overcommit)
    request = CellRequest(
        usage=usage,
        generate_usage=generate_usage,
        borg_like=borg_like,
        tier_mix=tier_mix,
        strategies=strategies_of(autopilot),
        factors=sweep_factors(_listed(sweep)),
        swept=options.not_overcommitted(overcommit),
        failures=failures_of(fail_every, repair),
    )
    refuse(not 0 <= max_evictions < math.inf, "must be 0 or more", "--max-evictions")
    refuse(ignore_tiers and request.brings_work, "applies to logs and scenarios", "--ignore-tiers")
    refuse(usage and checkpoint is not None, "workloads have no work to lose", "--checkpoint")
    refuse(quota and batch_limit is not None, "choose this or --quota", "--batch-limit")
    cell, mapping = Cell(request), parse_tier_mapping(tiers)
    work: Work
    if borg_like:
        refuse(source or node_file, "takes no input, and its nodes from --nodes", "--borg-like")
        nodes = nodes or BORG_LIKE_NODES
        work, jobs = cell.generate(parse_node_types(nodes), jobs, seed), None
    elif usage is not None:
        work = cell.open_services(source, mapping, table_format)
        checkpoint, non_blocking = 0, not backfill
    elif source is not None:
        work = read_work(source, table_format, mapping)
    else:
        raise InputError("name a job log or a scenario, or give --usage or --borg-like")
    work = _sized(without_tiers(work) if ignore_tiers else work, jobs, replications)
    log = _sample(work, seed)
    teams = teams_of(log).names
    common = Settings(
        backfill=backfill,
        non_blocking=non_blocking,
        preempt=preempt or request.brings_work,
        checkpoint_seconds=options.optional_seconds(checkpoint, "--checkpoint"),
        preempt_cost_seconds=options.seconds(preempt_cost, "--preempt-cost"),
        cpu_overcommit=cpu_overcommit,
        memory_overcommit=memory_overcommit,
        batch_limit=None if batch_limit is None else options.batch_limit(batch_limit),
        quotas=options.by_team(quota, teams, "--quota"),
        borrowing=borrow,
        patience_seconds=options.optional_seconds(patience, "--patience"),
        las_thresholds=options.las_thresholds(_listed(las_thresholds)),
        seed=seed,
    )
    all_settings = [
        dataclasses.replace(common, order=each_order, policy=each_policy)
        for each_order in _orders(order, work, log)
        for each_policy in _policies(
            policy, _SPREADING_POLICY if request.follows_usage else DEFAULT_POLICY
        )
    ]
    node_types = node_types_of(nodes, node_file, work)
    pool = make_nodes(node_types) or described_nodes(node_file, log)
    layouts = layouts_of(pool, _listed(split), partition, work, teams)
    contention = find_contention(log, pool)

    sizing: list[Sizing] = []
    variants = [Variant(settings, layout) for layout in layouts for settings in all_settings]
    if request.active:
        one_pool = goal is None and [each.name for each in layouts] == ["pool"]
        cause = "usage and failures cannot be combined with --target, --split or --partition"
        refuse(not one_pool, cause, work.source)
        _check_cell(request, log, len(all_settings))
        counted = len(node_types) != 1 or node_types[0].count is not None
        variants = cell.variants(all_settings, pool, counted)
    if goal is not None:
        refuse(len(node_types) != 1, "needs one type of node, given with --nodes", "--target")
        refuse([each.name for each in layouts] != ["pool"], "needs one pool", "--target")
        [kind] = node_types
        sizing = [fewest_nodes(work, contention, kind, s, goal, executor) for s in all_settings]
        variants = [
            Variant(settings, Layout([pool[0]] * (found.nodes or found.trials[-1].nodes)))
            for settings, found in zip(all_settings, sizing, strict=True)
        ]
    studied = run_study(work, variants, executor, keep_jobs=jobs_out is not None)
    result = _result(work, log, contention, studied, sizing)
    sweeps = judge_sweeps(result.runs, request.factors, cell.swept(pool), max_evictions)
    notes = [*result.notes, *cell.notes]
    if goal is None and not cell.counts_nodes and any(each.count is None for each in node_types):
        notes.append("a type of node with no count is one node; for more, add it, as in count=8")
    result = dataclasses.replace(result, sweeps=sweeps, notes=notes)
    if jobs_out is not None:
        write_jobs(jobs_out, studied)
    return result


def _check_cell(request: CellRequest, log: JobLog, rules: int) -> None:
    asks = log.cpu_milli.any() or log.memory_bytes.any()
    refuse(request.follows_usage and not asks, "nothing requests CPU or memory", log.source)
    if request.factors:
        refuse(rules > 1, "takes one order and one policy", "--sweep")
        refuse(log.tier.max() < Tier.PRODUCTION, "nothing is production; see --tier", "--sweep")


def _result(
    work: Work,
    log: JobLog,
    contention: Contention,
    studied: Sequence[Measured],
    sizing: Sequence[Sizing],
) -> SimulateResult:
    never_started = remarks.never_started(work.source, studied)
    if not all(any(each.figures for each in measured.replications) for measured in studied):
        reasons = "; ".join(each.reason for each in never_started)
        raise InputError(f"no job can run on these nodes: {reasons}", work.source)
    return SimulateResult(
        source=work.source,
        resource=contention.name,
        replications=work.replications if isinstance(work, Scenario) else None,
        runs=[summarise(work, contention, measured, studied[0]) for measured in studied],
        sizing=sizing,
        notes=list(remarks.assumptions(work, log, contention, studied)),
        skipped=[*log.skipped, *never_started],
        curves=[measured.replications[0].curves for measured in studied],
    )


def _sized(work: Work, jobs: int | None, replications: int | None) -> Work:
    limits = {"jobs": (10, MAX_SCENARIO_JOBS), "replications": (1, MAX_REPLICATIONS)}
    for name, count in (("jobs", jobs), ("replications", replications)):
        if count is not None:
            if not isinstance(work, Scenario):
                raise InputError("applies to a scenario, and this is a log", f"--{name}")
            least, most = limits[name]
            refuse(not least <= count <= most, f"must be from {least} to {most:,}", f"--{name}")
            work = dataclasses.replace(work, **{name: count})  # type: ignore[arg-type]
    return work


def _sample(work: Work, seed: int) -> JobLog:
    """The log, or jobs like a scenario's, to learn their columns from."""
    if isinstance(work, JobLog):
        return work
    return generate(dataclasses.replace(work, jobs=min(work.jobs, _SAMPLE_JOBS)), seed, 0)


def _orders(given: Orders, work: Work, log: JobLog) -> list[Order]:
    orders: list[Order] = []
    for each in [given] if isinstance(given, str) or callable(given) else given:
        orders += map(named_order, names(each)) if isinstance(each, str) else [own_order(each, log)]
    default = work.orders if isinstance(work, Scenario) and work.orders else ("fifo",)
    return list(dict.fromkeys(orders or map(named_order, default)))


def _policies(given: str | Iterable[str], default: str) -> list[str]:
    policies = list(dict.fromkeys(names(given))) or [default]
    for policy in policies:
        check_policy(policy)
    return policies


def _listed(given: str | Sequence[Duration]) -> Sequence[Duration]:
    return names(given) if isinstance(given, str) else given
