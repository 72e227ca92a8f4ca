"""`tonnage profile`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tonnage.api.checks import refuse_if
from tonnage.api.inputs import Inputs, LiveSource, input_list, open_cluster
from tonnage.api.usage import Usage, open_usage
from tonnage.errors import InputError
from tonnage.model.job import JobLog
from tonnage.model.node import Node
from tonnage.model.occupancy import Occupancy
from tonnage.model.prices import UnitRates, parse_rates
from tonnage.model.resources import CPU, MEMORY, UNLIMITED
from tonnage.model.scenario import Scenario
from tonnage.model.tier_mapping import TierMapping, parse_tier_mapping
from tonnage.profiling.cluster_occupancy import cluster_occupancy
from tonnage.profiling.job_occupancy import generated_occupancy, job_occupancy
from tonnage.profiling.overcommit import with_limits
from tonnage.profiling.profile import Profile, profile_of
from tonnage.profiling.separation import separate_hogs
from tonnage.profiling.standing import Standing
from tonnage.simulation.borg_like import (
    DEFAULT_TIER_MIX,
    BorgLike,
    generate_borg_like,
    parse_tier_mix,
)
from tonnage.sources.files import PathLike
from tonnage.sources.jobs.borg import is_borg_trace, read_borg_trace
from tonnage.sources.jobs.formats import read_work
from tonnage.sources.node_spec import make_nodes, parse_node_types
from tonnage.sources.sniffing import SortedInputs, sorted_inputs
from tonnage.sources.tables.options import TableFormat
from tonnage.sources.tables.table import TableColumn, TableFile
from tonnage.usage.samples import CPU_CORES

_SERVER_HISTORY_DAYS = 14
_GENERATED_NODES = "count=1000,cpu=64,memory=256Gi"


def profile(
    inputs: Inputs = (),
    *,
    usage: Usage | None = None,
    nodes: str | Iterable[str] = (),
    tiers: Mapping[str, str] | None = None,
    rates: str | None = None,
    borg_like: bool = False,
    tier_mix: str | None = None,
    seed: int = 0,
    table_format: TableFormat | None = None,
) -> Profile:
    """Say who holds a cluster, who uses it, and how skewed that is.

    Args:
        inputs: Manifests, a dump or a live cluster; or one job log; or shards of Google's 2019
            cluster trace.
        usage: The usage of the cluster's workloads. A usage table can also stand alone.
        nodes: The capacity, as in `count=20,cpu=96,memory=768Gi`, in place of the input's nodes.
        tiers: The tier of a PriorityClass, QoS class, `tier` cell or range of priorities, as in
            `{"spot": "free", "2..8": "batch"}`.
        rates: What slack costs per hour, as in `cpu=0.032,memory=0.004`.
        borg_like: Profile a generated day of Borg-like work, with no input.
        tier_mix: That work's shares of allocated CPU, as in `production=0.6,batch=0.4`.
        seed: The seed of that work.
        table_format: How to read a table that is ambiguous.
    """
    sources, mapping = input_list(inputs), parse_tier_mapping(tiers)
    paths = [each for each in sources if not isinstance(each, LiveSource)]
    stated_nodes = make_nodes(parse_node_types(nodes, default_pods=UNLIMITED))
    if borg_like:
        refuse_if(sources or usage, "generated work takes no input", "--borg-like")
        return _generated(stated_nodes, tier_mix, seed, rates)
    refuse_if(tier_mix, "applies to generated work; add --borg-like", "--tier-mix")
    if not sources and usage is None:
        raise InputError("name a cluster, a usage table or a job log, or try --borg-like")
    if is_borg_trace(paths):
        extra = usage or stated_nodes or rates or len(paths) < len(sources)
        refuse_if(extra, "the trace has its own usage and machines, and no prices", str(paths[0]))
        return _profile(read_borg_trace(paths, mapping), None)
    live = [each for each in sources if isinstance(each, LiveSource)]
    with sorted_inputs(paths) as files:
        result = _read(files, live, usage, stated_nodes, mapping, rates, table_format)
    return replace(result, skipped=files.renamed(result.skipped))


def _read(
    files: SortedInputs,
    live: Sequence[LiveSource],
    usage: Usage | None,
    stated_nodes: Sequence[Node],
    mapping: TierMapping,
    rates: str | None,
    table_format: TableFormat | None,
) -> Profile:
    sources = [*live, *files.documents]
    for path in files.tables:
        if not _is_usage_table(path, table_format):
            others = sources or usage or files.tables[1:]
            refuse_if(others, "a job log takes no other input; give --nodes", str(path))
            return _job_log(read_work(path, table_format, mapping), stated_nodes, rates)
        refuse_if(usage, "only one source of usage can be read", str(path))
        usage = path
    cluster = open_cluster(sources)
    source = None
    if usage is not None:
        source = open_usage(usage, cluster, _SERVER_HISTORY_DAYS, table_format)
    elif not cluster.workloads:
        raise InputError("the input has no workloads")
    standing = Standing(cluster, stated_nodes or cluster.nodes, mapping)
    result = _profile(cluster_occupancy(standing, source), _rates(rates, standing.nodes))
    return replace(result, overcommit=[with_limits(row, standing) for row in result.overcommit])


def _is_usage_table(path: PathLike, table_format: TableFormat | None) -> bool:
    try:
        return TableFile(path, table_format).has(TableColumn(CPU_CORES, "cores"))
    except InputError:
        return False  # some job logs are not tables


def _job_log(log: JobLog | Scenario, nodes: Sequence[Node], rates: str | None) -> Profile:
    if isinstance(log, Scenario):
        raise InputError("is a scenario, which only simulate reads", log.source)
    result = _profile(job_occupancy(log, nodes), _rates(rates, nodes))
    if not nodes:
        return result
    separation, notes = separate_hogs(log, nodes)
    return replace(result, separation=separation, notes=result.notes + notes)


def _generated(
    nodes: Sequence[Node], tier_mix: str | None, seed: int, rates: str | None
) -> Profile:
    nodes = nodes or make_nodes(parse_node_types(_GENERATED_NODES))
    size = nodes[0].allocatable
    unfit = UNLIMITED in (size[CPU], size[MEMORY]) or nodes[-1].allocatable != size
    refuse_if(unfit, "generated work needs one type of node, with cpu and memory", "--nodes")
    refuse_if(seed < 0, "must be 0 or more", "--seed")
    cell = BorgLike(
        machines=len(nodes),
        machine_cores=size[CPU] / 1000,
        machine_bytes=size[MEMORY],
        tier_mix=parse_tier_mix(tier_mix) if tier_mix else DEFAULT_TIER_MIX,
    )
    occupancy = generated_occupancy(generate_borg_like(cell, seed), nodes)
    return _profile(occupancy, _rates(rates, nodes))


def _profile(occupancy: Occupancy, rates: UnitRates | None) -> Profile:
    held = (h.allocated_hours.any() or h.used is not None for h in occupancy.holdings.values())
    if not any(held):
        raise InputError(f"no {occupancy.holder_noun} holds any CPU, memory or GPU for any time")
    return profile_of(occupancy, rates)


def _rates(written: str | None, nodes: Sequence[Node]) -> UnitRates:
    """Where every node has a price, the default rates are scaled to add up to it."""
    rates = parse_rates(written)
    prices = [node.hourly_price for node in nodes if node.hourly_price is not None]
    at_default_rates = sum(rates.hourly_cost(node.allocatable) for node in nodes)
    if written or len(prices) < len(nodes) or not at_default_rates:
        return rates
    scale = sum(prices) / at_default_rates
    return UnitRates(rates.cpu * scale, rates.memory * scale, rates.gpu * scale)
