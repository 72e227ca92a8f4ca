"""`tonnage replay`."""

from pathlib import Path
from typing import Annotated

from tonnage.cli.flags.cluster import NO_CLUSTER_FLAGS, ClusterFlags
from tonnage.cli.flags.common import NO_TABLE_FLAGS, By, Format, Html, Paths, Seed, TableFlags, Team
from tonnage.cli.flags.usage import NO_USAGE_FLAGS, UsageFlags
from tonnage.cli.output import show
from tonnage.output_files.kinds import CATALOG


def run(
    *paths: Paths,
    usage: UsageFlags = NO_USAGE_FLAGS,
    catalog: str | None = None,
    catalog_url: str | None = None,
    save_catalog: Annotated[Path | None, CATALOG] = None,
    rates: str | None = None,
    discount: str | None = None,
    load: float = 1,
    history: str | None = None,
    by: By = None,
    team: Team = None,
    cluster: ClusterFlags = NO_CLUSTER_FLAGS,
    table: TableFlags = NO_TABLE_FLAGS,
    seed: Seed = 0,
    output: Format = "table",
    html: Html = None,
) -> None:
    """Replay the history through the cluster's own autoscalers, and say what it costs.

    Parameters
    ----------
    catalog
        A CSV of instance types and prices, or aws[:REGION], gcp:REGION or azure:REGION to fetch
        that cloud's. NodePools choose from it.
    catalog_url
        Fetch the cloud's price list from this address instead.
    save_catalog
        Keep the catalogue that is fetched as this CSV file.
    rates
        Hourly rates for nodes without a price, as in cpu=0.032,memory=0.004,gpu=1.
    discount
        What commitments take off on-demand node prices, such as 28%.
    load
        Multiply the traffic by this, and say which limit is hit first.
    history
        Replay only this last part, such as 7d. By default a whole table, or 14d of a server.
    """
    from tonnage.api.catalogs import catalog_of
    from tonnage.api.replay import replay
    from tonnage.report.views.replay import view

    result = replay(
        cluster.inputs(paths),
        usage=usage.source(cluster),
        catalog=catalog_of(catalog, catalog_url, save_catalog),
        rates=rates,
        discount=discount,
        load=load,
        history=history,
        by=by,
        team=team,
        seed=seed,
        table_format=table.table_format(),
    )
    show(result, view, output, html)
