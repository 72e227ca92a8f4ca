"""`tonnage plan`."""

from pathlib import Path
from typing import Annotated, Literal, TypeVar

from cyclopts import Parameter

from tonnage import progress
from tonnage.cli.flags.cluster import NO_CLUSTER_FLAGS, ClusterFlags
from tonnage.cli.flags.common import (
    NO_TABLE_FLAGS,
    By,
    Dask,
    Format,
    Html,
    Nodes,
    Paths,
    Seed,
    TableFlags,
    Team,
)
from tonnage.cli.flags.patches import NO_PART_FLAGS, PartFlags
from tonnage.cli.flags.sizing import NO_SIZING_FLAGS, SizingFlags
from tonnage.cli.flags.usage import NO_USAGE_FLAGS, UsageFlags, servers_to_choose
from tonnage.output_files.kinds import CATALOG

T = TypeVar("T")
Machines = Annotated[T, Parameter(group="Machines")]
Room = Annotated[T, Parameter(group="Headroom")]


def run(
    *paths: Paths,
    usage: UsageFlags = NO_USAGE_FLAGS,
    nodes: Machines[Nodes] = None,
    catalog: Machines[str | None] = None,
    catalog_url: Machines[str | None] = None,
    save_catalog: Machines[Annotated[Path | None, CATALOG]] = None,
    arch: Machines[list[str] | None] = None,
    burstable: Machines[bool] = False,
    rates: Machines[str | None] = None,
    discount: Machines[str | None] = None,
    survive: Room[Literal["none", "node", "zone"] | None] = None,
    replicas: Room[Literal["current", "peak", "max"]] = "peak",
    surge: Annotated[Room[bool | None], Parameter(negative="--no-surge")] = None,
    allow: list[str] | None = None,
    fail_on: Literal["doubt"] | None = None,
    load: float = 1,
    pool_memory: bool = False,
    pool_risk: str = "0.5%",
    by: By = None,
    team: Team = None,
    config: Path | None = None,
    sizing: SizingFlags = NO_SIZING_FLAGS,
    patch: PartFlags = NO_PART_FLAGS,
    cluster: ClusterFlags = NO_CLUSTER_FLAGS,
    table: TableFlags = NO_TABLE_FLAGS,
    seed: Seed = 0,
    dask: Dask = None,
    output: Format = "table",
    html: Html = None,
) -> int:
    """Say what to change, how many nodes that frees, and at what risk.

    Parameters
    ----------
    catalog
        A CSV of instance types and prices to choose from, or aws[:REGION], gcp:REGION or
        azure:REGION to fetch that cloud's. It also prices today's nodes.
    catalog_url
        Fetch the cloud's price list from this address instead.
    save_catalog
        Keep the catalogue that is fetched as this CSV file.
    arch
        The CPU architectures to choose from, such as amd64,arm64. By default today's.
    burstable
        Allow burstable types, whose CPUs are throttled under sustained load.
    rates
        Hourly rates for nodes without a price, as in cpu=0.032,memory=0.004,gpu=1.
    discount
        What commitments take off on-demand node prices, such as 28%.
    survive
        Keep failover headroom for this loss. By default node for a real cluster or a catalogue.
    replicas
        How many replicas of an autoscaled workload get room.
    surge
        Keep room for any one rolling update. By default for a real cluster or with --survive.
    allow
        Lift a safeguard: empty-dir-loss moves pods that have an emptyDir, and partial-dump takes
        the dump as whole.
    fail_on
        Exit with 1 if anything could make the headline false.
    load
        Plan for this multiple of the recorded traffic, such as 2.
    pool_memory
        Overcommit memory: set requests below limits, since neighbours seldom peak together.
    pool_risk
        The accepted share of node-days over memory, with --pool-memory.
    config
        Stated ceilings and waivers. By default tonnage.toml, if the working folder has one.
    """
    from tonnage.api.catalogs import catalog_of
    from tonnage.api.plan import plan
    from tonnage.parallel import dask_executor
    from tonnage.report.views.plan import view
    from tonnage.sources.config import config_path

    source, inputs = usage.source(cluster), cluster.inputs(paths)
    with dask_executor(dask) as executor:
        result = plan(
            inputs,
            usage=source,
            nodes=nodes or (),
            catalog=catalog_of(catalog, catalog_url, save_catalog),
            arch=arch or (),
            burstable=burstable,
            rates=rates,
            discount=discount,
            survive=survive,
            replicas=replicas,
            surge=surge,
            allow=allow or (),
            strategy=sizing.strategy,
            horizon=sizing.horizon,
            risk=sizing.risk,
            history=sizing.history,
            load=load,
            pool_memory=pool_memory,
            pool_risk=pool_risk,
            by=by,
            team=team,
            groups=html is not None,
            patches=patch.choice() or (html is not None and bool(inputs)),
            config=config_path(config),
            seed=seed,
            table_format=table.table_format(),
            executor=executor,
        )
    patch.show(result, result.patches, view, output, html)
    if source is None and (choices := servers_to_choose(cluster)):
        progress.notice(f"This plan has no usage: {choices}")
    return int(fail_on is not None and bool(result.doubts))
