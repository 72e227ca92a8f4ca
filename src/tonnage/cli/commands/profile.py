"""`tonnage profile`."""

from tonnage.cli.flags.cluster import NO_CLUSTER_FLAGS, ClusterFlags
from tonnage.cli.flags.common import (
    NO_TABLE_FLAGS,
    By,
    Format,
    Html,
    Nodes,
    Paths,
    Seed,
    TableFlags,
    Team,
    key_values,
)
from tonnage.cli.flags.usage import NO_USAGE_FLAGS, UsageFlags
from tonnage.cli.output import show


def run(
    *paths: Paths,
    nodes: Nodes = None,
    tier: list[str] | None = None,
    rates: str | None = None,
    by: By = None,
    team: Team = None,
    catalog: str | None = None,
    discount: str | None = None,
    borg_like: bool = False,
    tier_mix: str | None = None,
    seed: Seed = 0,
    output: Format = "table",
    html: Html = None,
    usage: UsageFlags = NO_USAGE_FLAGS,
    cluster: ClusterFlags = NO_CLUSTER_FLAGS,
    tables: TableFlags = NO_TABLE_FLAGS,
) -> None:
    """Who holds the cluster, who uses it, and how skewed is that?

    Takes a cluster with its usage, a job log, or a folder of Google's 2019 cluster trace.

    Parameters
    ----------
    tier
        NAME=TIER sets the tier of a PriorityClass, a QoS class, a value of the tier column, or
        priorities such as 2..8. Tiers are free, batch, mid, production and monitoring. Repeatable.
    rates
        What slack costs per hour, as in cpu=0.032,memory=0.004 (per core and per GiB).
    catalog
        With --by: a CSV of instance types and prices, or aws[:REGION], gcp:REGION or azure:REGION.
    discount
        With --by: what commitments take off on-demand node prices, such as 28%.
    borg_like
        Profile a generated day of Borg-like work, in place of an input.
    tier_mix
        That work's shares of allocated CPU, as in production=0.6,batch=0.4.
    """
    from tonnage.api.profile import profile
    from tonnage.report.views.profile import view

    result = profile(
        cluster.inputs(paths),
        usage=usage.source(cluster),
        nodes=nodes or (),
        tiers=key_values(tier, "--tier"),
        rates=rates,
        by=by,
        team=team,
        catalog=catalog,
        discount=discount,
        borg_like=borg_like,
        tier_mix=tier_mix,
        seed=seed,
        table_format=tables.table_format(),
    )
    show(result, view, output, html)
