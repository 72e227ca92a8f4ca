"""`tonnage simulate`."""

import dataclasses
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from typing import get_args

from tonnage.api.checks import refuse_if
from tonnage.api.inputs import names, open_cluster
from tonnage.api.job_output import write_jobs
from tonnage.api.usage import Usage, open_usage
from tonnage.errors import InputError
from tonnage.model.gpus import with_standard_gpus
from tonnage.model.job import JobLog
from tonnage.model.node import Node, NodeType
from tonnage.model.resources import UNLIMITED
from tonnage.model.running import keep_to_what_runs
from tonnage.model.scenario import MAX_REPLICATIONS, MAX_SCENARIO_JOBS, Scenario
from tonnage.model.tier_mapping import TierMapping, parse_tier_mapping
from tonnage.output_files.guard import Output, check_outputs
from tonnage.output_files.kinds import JOB_OUTCOMES
from tonnage.packing.policies import check_policy
from tonnage.rightsize.options import Strategy
from tonnage.rightsize.strategies import STRATEGIES
from tonnage.simulation import options
from tonnage.simulation.borg_like import BorgLike, borg_like_on, parse_tier_mix
from tonnage.simulation.cluster_services import services_of
from tonnage.simulation.demand import borg_like_demand, borg_like_jobs
from tonnage.simulation.jobs import teams_of
from tonnage.simulation.nodes import NodeLayout, find_contention
from tonnage.simulation.options import Duration, Figures
from tonnage.simulation.orders import Order, OrderFunction, named_order, own_order
from tonnage.simulation.recorded import check_before_sizing, check_recorded
from tonnage.simulation.results import SimulateResult, Sizing
from tonnage.simulation.schedulers import (
    as_logged,
    log_input,
    rival_of_kueue,
    scheduled,
    variant_of,
)
from tonnage.simulation.services import service_demand, unchanging
from tonnage.simulation.settings import Borrowing, Settings
from tonnage.simulation.study import Variant, Work, run_study, sample_log, without_tiers
from tonnage.simulation.summary import result_of
from tonnage.simulation.sweep import DEFAULT_MAX_EVICTIONS, judge_sweeps, sweep_factors
from tonnage.simulation.target import fewest_nodes, no_advice, parse_target, sized_variant
from tonnage.simulation.variants import CellOptions, SimulationInput, cell_notes, cell_variants
from tonnage.sources import openb
from tonnage.sources.files import PathLike
from tonnage.sources.jobs.formats import read_work
from tonnage.sources.node_spec import make_nodes, parse_node_types
from tonnage.sources.sniffing import is_table
from tonnage.sources.tables.options import TableFormat
from tonnage.sources.tables.table import TableFile

Orders = str | OrderFunction | Iterable[str | OrderFunction]
Strategies = str | Strategy | Iterable[str | Strategy]

_BORG_LIKE_NODES = "count=100,cpu=64,memory=256Gi"
_SERVER_HISTORY_DAYS = 14
_USUAL_COST = options.DefaultSeconds(Settings.preempt_cost_seconds)


def simulate(
    source: PathLike | None = None,
    *,
    nodes: str | Iterable[str] = (),
    node_file: PathLike | None = None,
    order: Orders = (),
    policy: str | Iterable[str] = (),
    backfill: bool = False,
    non_blocking: bool = False,
    queues: PathLike | Iterable[PathLike] = (),
    patience: Duration | None = None,
    las_thresholds: str | Sequence[Duration] = Settings.las_thresholds,
    preempt: bool = False,
    checkpoint: Duration | None = None,
    preempt_cost: Duration | None = _USUAL_COST,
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
            frame and gives a number per job, or an expression; the lowest goes first. By
            default `fifo`, as the log's own scheduler runs it.
        policy: How a node is chosen, as in `pack`. By default `best-fit`, or
            `least-allocated` where tasks follow usage.
        backfill: EASY backfill.
        non_blocking: Start whatever fits, as Kubernetes does.
        queues: Admit jobs as Kueue would under the objects in this file, or in each of these.
            They replace a dump's objects of the same names, and are compared with those.
        patience: For `tonnage`: how long others may pass a job.
        las_thresholds: For `las`: the GPU times at which a job's priority drops.
        preempt: Let a higher tier evict lower ones.
        checkpoint: How often jobs save their work. By default an evicted job starts over.
        preempt_cost: How long an evicted job takes to start again. By default 60 s, and
            nothing under Kueue.
        tiers: The tier of a PriorityClass, QoS class, `tier` cell or range of priorities.
        ignore_tiers: Treat all jobs as one tier and priority.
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
    # 1. Check the options that do not depend on the input.
    queue_files = [queues] if isinstance(queues, str | os.PathLike) else list(queues)
    check_outputs([Output(jobs_out, JOB_OUTCOMES, "--jobs-out")], [source, node_file, *queue_files])
    refuse_if(queue_files and (usage or borg_like), "applies to a job log", "--queues")
    refuse_if(seed < 0, "must be 0 or more", "--seed")
    refuse_if(backfill and non_blocking, "choose this or --non-blocking", "--backfill")
    refuse_if(borrow not in get_args(Borrowing), "must be none, idle or reclaim", "--borrow")
    goal = None if target is None else parse_target(target)
    cpu_overcommit, memory_overcommit = options.overcommit_factors(overcommit)
    cell = CellOptions(
        measured_usage=usage is not None,
        generate_usage=generate_usage,
        borg_like=borg_like,
        tier_mix=tier_mix,
        strategies=_strategies(autopilot),
        factors=sweep_factors(_listed(sweep)),
        swept=options.not_overcommitted(overcommit),
        failures=options.failure_rate(fail_every, repair),
    )
    refuse_if(not 0 <= max_evictions < math.inf, "must be 0 or more", "--max-evictions")
    refuse_if(ignore_tiers and cell.brings_work, "applies to logs and scenarios", "--ignore-tiers")
    refuse_if(usage and checkpoint is not None, "workloads have no work to lose", "--checkpoint")
    refuse_if(quota and batch_limit is not None, "choose this or --quota", "--batch-limit")
    mapping, types = parse_tier_mapping(tiers), _node_types(nodes)
    refuse_if(types and node_file, "choose this or --node-file", "--nodes")

    # 2. Read or generate the work and its nodes.
    if borg_like:
        refuse_if(source or node_file, "takes no input, and its nodes from --nodes", "--borg-like")
        given, jobs = _borg_like(types or _node_types(_BORG_LIKE_NODES), tier_mix, jobs, seed), None
    elif usage is not None:
        given = _read_services(source, usage, types, node_file, mapping, tier_mix, table_format)
        checkpoint, non_blocking = 0, not backfill
    elif source is not None:
        given, types = _read_jobs(source, types, node_file, queue_files, mapping, table_format)
    else:
        raise InputError("name a job log or a scenario, or give --usage or --borg-like")
    work = _sized(without_tiers(given.work) if ignore_tiers else given.work, jobs, replications)
    log = sample_log(work, seed)
    contention, teams = find_contention(log, given.nodes), teams_of(log).names

    # 3. Settle the rules of each order and policy.
    cost = options.optional_seconds(
        None if preempt_cost is _USUAL_COST else preempt_cost, "--preempt-cost"
    )
    common = Settings(
        tiers_first=log.scheduler != "kubernetes" or bool(tiers) or preempt,
        backfill=backfill,
        non_blocking=non_blocking,
        preempt=preempt or cell.brings_work,
        checkpoint_seconds=options.optional_seconds(checkpoint, "--checkpoint"),
        preempt_cost_seconds=Settings.preempt_cost_seconds if cost is None else cost,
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
        for each_policy in _policies(policy, cell.default_policy)
    ]
    layouts = _layouts(given.nodes, _listed(split), partition, work, teams)
    one_pool = [each.name for each in layouts] == ["pool"]
    queue_sets = given.queues if one_pool and not contention.by_server else ()
    if queue_files or given.quota_only:
        refuse_if(not one_pool, "needs one pool", "--queues")
        refuse_if(contention.by_server, "the jobs request nothing that has a quota", "--queues")
        rival = next(filter(None, map(rival_of_kueue, all_settings)), None)
        refuse_if(rival, f"Kueue has its own rule in place of {rival}", "--queues")
        cause = "only quota limits these jobs; add --nodes"
        refuse_if(given.quota_only and (cell.active or goal), cause, work.source)
    all_settings = [
        settled
        for each in all_settings
        for settled in scheduled(each, log, queue_sets, cost, follows_log=not order)
    ]
    ways_it_ran = [all_settings[0], as_logged(log, queue_sets, cost, seed)]

    # 4. List the runs to compare. For a target, that takes a search for the fewest nodes.
    sizing: list[Sizing] = []
    recorded = None
    if cell.active:
        cause = "usage and failures cannot be combined with --target, --split or --partition"
        refuse_if(goal or not one_pool, cause, work.source)
        variants = cell_variants(given, log, all_settings, cell)
    elif goal is not None:
        refuse_if(len(types) != 1, "needs one type of node, given with --nodes", "--target")
        refuse_if(not one_pool, "needs one pool", "--target")
        if log.start_us is not None:
            recorded = check_before_sizing(log, given, types[0], contention, ways_it_ran, executor)
        if recorded is None or recorded.agrees:
            sizing = fewest_nodes(work, contention, types[0], all_settings, goal, executor)
            found = zip(all_settings, sizing, strict=True)
            variants = [sized_variant(settings, given.nodes[0], each) for settings, each in found]
        else:
            sizing = [no_advice(settings, goal) for settings in all_settings]
            todays = NodeLayout(given.own_nodes or [given.nodes[0]] * recorded.nodes)
            variants = [Variant(settings, todays) for settings in all_settings]
    else:
        variants = [variant_of(log, each, layout) for layout in layouts for each in all_settings]

    # 5. Run them, check them against any recorded waits, and sum them up.
    studied = run_study(work, variants, executor, keep_jobs=jobs_out is not None)
    result = result_of(work, log, contention, studied)
    if log.start_us is not None and not (recorded or cell.active):
        todays = NodeLayout(given.own_nodes or given.nodes)
        candidates = [variant_of(log, each, todays) for each in ways_it_ran]
        recorded = check_recorded(log, candidates, studied, executor)
    sweeps = judge_sweeps(result.runs, cell.factors, cell.swept_on(given.nodes), max_evictions)
    notes = [*result.notes, *cell_notes(given, cell)]
    if not (goal or given.counts_nodes) and any(each.count is None for each in types):
        notes.append("a type of node with no count is one node; for more, add it, as in count=8")
    if jobs_out is not None:
        write_jobs(jobs_out, studied)
    return dataclasses.replace(result, recorded=recorded, sizing=sizing, sweeps=sweeps, notes=notes)


def _borg_like(
    types: Sequence[NodeType], tier_mix: str | None, jobs: int | None, seed: int
) -> SimulationInput:
    cause = "generated work needs one type of node, with count, cpu and memory"
    refuse_if(len(types) != 1 or types[0].count is None, cause, "--nodes")
    nodes = make_nodes(types)
    jobs = borg_like_jobs(len(nodes)) if jobs is None else jobs
    demand = borg_like_demand(borg_like_on(nodes, tier_mix, jobs), seed)
    return SimulationInput(demand.log, nodes, demand)


def _read_services(
    source: PathLike | None,
    usage: Usage,
    types: Sequence[NodeType],
    node_file: PathLike | None,
    mapping: TierMapping,
    tier_mix: str | None,
    table_format: TableFormat | None,
) -> SimulationInput:
    shares = BorgLike(tier_mix=parse_tier_mix(tier_mix)).tier_mix if tier_mix else None
    cluster = open_cluster([] if source is None else [source])
    keep_to_what_runs(cluster)
    samples = open_usage(usage, cluster, _SERVER_HISTORY_DAYS, table_format)
    nodes = _nodes(types, node_file, cluster.nodes)
    services, nodes = services_of(cluster, samples, nodes, mapping, shares)
    demand = service_demand(services, unchanging(services))
    uncounted = len(types) == 1 and types[0].count is None
    return SimulationInput(demand.log, nodes, demand, services, counts_nodes=uncounted)


def _read_jobs(
    source: PathLike,
    types: list[NodeType],
    node_file: PathLike | None,
    queue_files: Sequence[PathLike],
    mapping: TierMapping,
    table_format: TableFormat | None,
) -> tuple[SimulationInput, list[NodeType]]:
    """Also returns the types of node, which a scenario may name."""
    work = read_work(source, table_format, mapping)
    if isinstance(work, JobLog):
        edits = {os.fspath(file): open_cluster(file) for file in queue_files}
        stated = _nodes(types, node_file, work.nodes) if types or node_file else ()
        return log_input(work, stated, edits), types
    refuse_if(queue_files, "applies to a job log, and this is a scenario", "--queues")
    if not (types or node_file):
        types = _node_types(work.nodes, f"{work.source}: nodes")
    return SimulationInput(work, _nodes(types, node_file, ())), types


def _node_types(specs: str | Iterable[str], flag: str = "--nodes") -> list[NodeType]:
    return parse_node_types(specs, default_pods=UNLIMITED, flag=flag)


def _nodes(types: Sequence[NodeType], file: PathLike | None, own: Sequence[Node]) -> list[Node]:
    """Those of `--nodes`, or of `--node-file`, or else the input's own."""
    if types:
        return make_nodes(types, "new" if own else "node")
    if file is not None and is_table(file):
        return openb.read_nodes(TableFile(file))
    listed = own if file is None else open_cluster(file).nodes
    nodes = [with_standard_gpus(node) for node in listed if not node.cordoned]
    refuse_if(file is not None and not nodes, "has no schedulable nodes", str(file))
    refuse_if(not nodes, "say what the jobs run on, as in count=8,gpu=8", "--nodes")
    return nodes


def _layouts(
    nodes: Sequence[Node],
    split: Sequence[Duration],
    partition: Figures,
    work: Work,
    teams: Sequence[str],
) -> list[NodeLayout]:
    asked = split or (work.split if isinstance(work, Scenario) else ())
    factors = options.split_factors([str(each) for each in asked], len(nodes))
    parts = options.partition_sizes(partition, teams, len(nodes))
    layouts = [NodeLayout(nodes, factor) for factor in factors or [1]]
    return [*layouts, NodeLayout(nodes, partitions=parts)] if parts else layouts


def _sized(work: Work, jobs: int | None, replications: int | None) -> Work:
    limits = {"jobs": (10, MAX_SCENARIO_JOBS), "replications": (1, MAX_REPLICATIONS)}
    for name, count in (("jobs", jobs), ("replications", replications)):
        if count is not None:
            if not isinstance(work, Scenario):
                raise InputError("applies to a scenario, and this is a log", f"--{name}")
            least, most = limits[name]
            refuse_if(not least <= count <= most, f"must be from {least} to {most:,}", f"--{name}")
            work = dataclasses.replace(work, **{name: count})  # type: ignore[arg-type]
    return work


def _strategies(given: Strategies) -> list[str | Strategy]:
    strategies: list[str | Strategy] = []
    for each in [given] if isinstance(given, str) or callable(given) else given:
        strategies += names(each) if isinstance(each, str) else [each]
    for name in strategies:
        cause = f"unknown strategy {name!r}; there are {', '.join(STRATEGIES)}"
        refuse_if(isinstance(name, str) and name not in STRATEGIES, cause, "--autopilot")
    return list(dict.fromkeys(strategies))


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
