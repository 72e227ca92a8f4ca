"""`tonnage verify`."""

from pathlib import Path
from typing import Annotated

from tonnage.cli.flags.cluster import NO_CLUSTER_FLAGS, ClusterFlags
from tonnage.cli.flags.common import (
    NO_TABLE_FLAGS,
    OR_STDIN,
    Format,
    Html,
    Paths,
    Seed,
    TableFlags,
)
from tonnage.cli.flags.patches import NO_PATCH_FLAGS, PatchFlags
from tonnage.cli.flags.usage import NO_USAGE_FLAGS, UsageFlags


def run(
    plan: Annotated[str, OR_STDIN],
    /,
    *paths: Paths,
    usage: UsageFlags = NO_USAGE_FLAGS,
    since: str | None = None,
    history: str = "14d",
    catalog: str | None = None,
    catalog_url: str | None = None,
    rates: str | None = None,
    discount: str | None = None,
    config: Path | None = None,
    patch: PatchFlags = NO_PATCH_FLAGS,
    cluster: ClusterFlags = NO_CLUSTER_FLAGS,
    table: TableFlags = NO_TABLE_FLAGS,
    seed: Seed = 0,
    output: Format = "table",
    html: Html = None,
) -> int:
    """Say whether a plan was applied, what it saved, and what has suffered since.

    Parameters
    ----------
    plan
        The JSON that plan or recommend printed.
    since
        Judge the usage from this time, such as 2025-03-01T12:00Z. By default from where the plan's
        usage ended.
    history
        Judge at most this much of the usage.
    catalog
        The plan's catalogue, for an autoscaled cluster or for types that the plan has no price of.
    catalog_url
        Fetch the cloud's price list from this address instead.
    rates
        The plan's rates, if it had any.
    discount
        The plan's discount, if it had one.
    config
        Further operators to patch. By default tonnage.toml, if the working folder has one.
    """
    from tonnage.api.catalogs import catalog_of
    from tonnage.api.verify import verify
    from tonnage.report.views.verify import view
    from tonnage.sources.config import config_path

    result = verify(
        plan,
        cluster.inputs(paths),
        usage=usage.source(cluster),
        since=since,
        history=history,
        catalog=catalog_of(catalog, catalog_url),
        rates=rates,
        discount=discount,
        patches=patch.wanted or (html is not None and bool(paths)),
        config=config_path(config),
        seed=seed,
        table_format=table.table_format(),
    )
    patch.show(result, result.patches, view, output, html)
    return int(bool(result.regressions))
