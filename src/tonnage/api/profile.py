"""`tonnage profile`."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

from tonnage.allocation.groups import check_by
from tonnage.allocation.team import Team
from tonnage.api import catalogs
from tonnage.api.catalogs import Catalog
from tonnage.api.checks import refuse_if
from tonnage.api.inputs import Inputs, LiveSource, input_list, open_cluster
from tonnage.api.usage import Usage, open_usage
from tonnage.errors import InputError
from tonnage.model.gpus import with_standard_gpus
from tonnage.model.node import Node
from tonnage.model.resources import UNLIMITED
from tonnage.model.running import keep_to_what_runs
from tonnage.model.scenario import Scenario
from tonnage.model.tier_mapping import TierMapping, parse_tier_mapping
from tonnage.planning.node_layout import Layout
from tonnage.planning.node_pools import priced
from tonnage.planning.options import PlanOptions
from tonnage.planning.serverless import Serverless
from tonnage.profiling.cluster_occupancy import cluster_occupancy, holding_pods
from tonnage.profiling.job_occupancy import generated_occupancy, job_occupancy
from tonnage.profiling.owners import for_team, with_groups
from tonnage.profiling.profile import Profile, ProfileInput, profile_of, unit_rates
from tonnage.simulation.borg_like import (
    borg_like_on,
    generate_borg_like,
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
    by: str | None = None,
    team: str | None = None,
    catalog: Catalog | None = None,
    discount: str | float | None = None,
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
        by: Split the cost of a cluster's nodes by `namespace`, `pool` or `label:KEY`.
        team: Profile only this one of those groups.
        catalog: The prices of those nodes.
        discount: What commitments take off their on-demand prices, such as `28%`.
        borg_like: Profile a generated day of Borg-like work, with no input.
        tier_mix: That work's shares of allocated CPU, as in `production=0.6,batch=0.4`.
        seed: The seed of that work.
        table_format: How to read a table that is ambiguous.
    """
    # 1. Check the options.
    sources, mapping = input_list(inputs), parse_tier_mapping(tiers)
    paths = [each for each in sources if not isinstance(each, LiveSource)]
    live = [each for each in sources if isinstance(each, LiveSource)]
    stated_nodes = make_nodes(parse_node_types(nodes, default_pods=UNLIMITED))
    refuse_if(borg_like and (sources or usage), "generated work takes no input", "--borg-like")
    refuse_if(
        tier_mix and not borg_like, "applies to generated work; add --borg-like", "--tier-mix"
    )
    by = check_by(by, team)
    for flag, value in (("--catalog", catalog), ("--discount", discount)):
        refuse_if(value is not None and not by, "prices the cost by owner; add --by", flag)
    if not (borg_like or sources or usage is not None):
        raise InputError("name a cluster, a usage table or a job log, or try --borg-like")

    # The usage may be in a copy of a pipe, which lasts only as long as this block.
    with ExitStack() as stack:
        # 2. Read or generate who held what, and when.
        if borg_like:
            refuse_if(seed < 0, "must be 0 or more", "--seed")
            machines = stated_nodes or make_nodes(parse_node_types(_GENERATED_NODES))
            work = generate_borg_like(borg_like_on(machines, tier_mix), seed)
            given = ProfileInput(generated_occupancy(work, machines), machines)
        elif is_borg_trace(paths):
            extra = usage or stated_nodes or rates or live
            refuse_if(
                extra, "the trace has its own usage and machines, and no prices", str(paths[0])
            )
            given = ProfileInput(read_borg_trace(paths, mapping))
        else:
            files = stack.enter_context(sorted_inputs(paths))
            given = _read(files, live, usage, stated_nodes, mapping, table_format)
            renamed = replace(given.occupancy, skipped=files.renamed(given.occupancy.skipped))
            given = given._replace(occupancy=renamed)

        # 3. Price the slack, and measure the shares and the skew.
        refuse_if(by and not given.cluster, "splits the cost of a cluster, and not of jobs", "--by")
        normalised = given.occupancy.normalised
        result = profile_of(given, None if normalised else unit_rates(rates, given.nodes))
        if not (by and given.cluster):
            return result

        # 4. Price the nodes as a plan does, and split their cost.
        node_rates, skipped = catalogs.unit_rates(rates, discount), list(result.skipped)
        types = catalogs.open_catalog(catalog, node_rates, skipped, table_format)
        machines = [node for node in given.nodes if not node.serverless]
        layout = Layout(priced(machines, PlanOptions(catalog=types, rates=node_rates))[0], [])
        layout = layout if stated_nodes else Serverless(given.cluster, node_rates).added_to(layout)
        result = replace(result, skipped=skipped)
        result, workloads = with_groups(result, given, layout.nodes, node_rates, by)
        if team is None:
            return result
        return for_team(result, given, Team(team, result.workload_costs, workloads), mapping)


def _read(
    files: SortedInputs,
    live: Sequence[LiveSource],
    usage: Usage | None,
    stated_nodes: Sequence[Node],
    mapping: TierMapping,
    table_format: TableFormat | None,
) -> ProfileInput:
    """A job log, or else a cluster and its usage."""
    sources = [*live, *files.documents]
    for path in files.tables:
        if not _is_usage_table(path, table_format):
            others = sources or usage or files.tables[1:]
            refuse_if(others, "a job log takes no other input; give --nodes", str(path))
            log = read_work(path, table_format, mapping)
            if isinstance(log, Scenario):
                raise InputError("is a scenario, which only simulate reads", log.source)
            return ProfileInput(job_occupancy(log, stated_nodes), stated_nodes, log=log)
        refuse_if(usage, "only one source of usage can be read", str(path))
        usage = path
    cluster = open_cluster(sources)
    keep_to_what_runs(cluster)
    samples = None
    if usage is not None:
        samples = open_usage(usage, cluster, _SERVER_HISTORY_DAYS, table_format)
    elif not cluster.workloads:
        raise InputError("the input has no workloads")
    nodes = stated_nodes or [with_standard_gpus(node) for node in cluster.nodes]
    pods = holding_pods(cluster, nodes)
    occupancy = cluster_occupancy(cluster, pods, nodes, samples, mapping)
    return ProfileInput(occupancy, nodes, pods, cluster=cluster, usage=samples)


def _is_usage_table(path: PathLike, table_format: TableFormat | None) -> bool:
    try:
        return TableFile(path, table_format).has(TableColumn(CPU_CORES, "cores"))
    except InputError:
        return False  # some job logs are not tables
