"""`tonnage review`."""

from pathlib import Path

from tonnage.cli.flags.cluster import NO_CLUSTER_FLAGS, ClusterFlags
from tonnage.cli.flags.common import NO_TABLE_FLAGS, Format, Html, Paths, Seed, TableFlags
from tonnage.cli.flags.usage import NO_USAGE_FLAGS, UsageFlags
from tonnage.cli.output import show


def run(
    *paths: Paths,
    head: list[str],
    base: list[str] | None = None,
    max_increase: float | None = None,
    usage: UsageFlags = NO_USAGE_FLAGS,
    history: str = "14d",
    catalog: str | None = None,
    catalog_url: str | None = None,
    rates: str | None = None,
    discount: str | None = None,
    config: Path | None = None,
    cluster: ClusterFlags = NO_CLUSTER_FLAGS,
    table: TableFlags = NO_TABLE_FLAGS,
    seed: Seed = 0,
    output: Format = "table",
    html: Html = None,
) -> int:
    """Say what a pull request would do to the cluster and the bill.

    Parameters
    ----------
    head
        The manifests with the change: a file, folder, chart or kustomization. Repeatable.
    base
        The same without the change. By default the cluster itself. Repeatable.
    max_increase
        Exit with 1 if the bill rises by more than this many dollars a month.
    history
        How much of the usage to go by.
    catalog
        A CSV of instance types and prices, or aws[:REGION], gcp:REGION or azure:REGION.
    catalog_url
        Fetch the cloud's price list from this address instead.
    rates
        Hourly rates for reservations and for nodes without a price, as in cpu=0.032,memory=0.004.
    discount
        What commitments take off on-demand node prices, such as 28%.
    config
        Stated ceilings and waivers. By default tonnage.toml, if the working folder has one.
    """
    from tonnage.api.catalogs import catalog_of
    from tonnage.api.review import review
    from tonnage.report.views.review import view
    from tonnage.sources.config import config_path

    result = review(
        cluster.inputs(paths),
        head=cluster.rendered(head),
        base=cluster.rendered(base or ()),
        max_increase=max_increase,
        usage=usage.source(cluster),
        history=history,
        catalog=catalog_of(catalog, catalog_url),
        rates=rates,
        discount=discount,
        config=config_path(config),
        seed=seed,
        table_format=table.table_format(),
    )
    show(result, view, output, html)
    return int(bool(result.failures))
