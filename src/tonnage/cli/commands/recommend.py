"""`tonnage recommend`."""

from pathlib import Path

from tonnage.cli.flags.cluster import NO_CLUSTER_FLAGS, ClusterFlags
from tonnage.cli.flags.common import NO_TABLE_FLAGS, Dask, Format, Html, Paths, TableFlags, Team
from tonnage.cli.flags.patches import NO_PART_FLAGS, PartFlags
from tonnage.cli.flags.sizing import NO_SIZING_FLAGS, SizingFlags
from tonnage.cli.flags.usage import NO_USAGE_FLAGS, UsageFlags


def run(
    *paths: Paths,
    usage: UsageFlags = NO_USAGE_FLAGS,
    sizing: SizingFlags = NO_SIZING_FLAGS,
    by: str | None = None,
    team: Team = None,
    config: Path | None = None,
    patch: PartFlags = NO_PART_FLAGS,
    cluster: ClusterFlags = NO_CLUSTER_FLAGS,
    table: TableFlags = NO_TABLE_FLAGS,
    dask: Dask = None,
    output: Format = "table",
    html: Html = None,
) -> None:
    """Say what each container should request, and the risk that it is overrun.

    Parameters
    ----------
    by
        List each team's patches apart, by namespace or label:KEY.
    config
        Exclusions, bounds and thread ceilings. By default tonnage.toml in the working folder.
    """
    source = usage.required_source(cluster)

    from tonnage.api.recommend import recommend
    from tonnage.parallel import dask_executor
    from tonnage.report.views.recommend import view
    from tonnage.sources.config import config_path

    with dask_executor(dask) as executor:
        result = recommend(
            cluster.inputs(paths),
            usage=source,
            strategy=sizing.strategy,
            horizon=sizing.horizon,
            risk=sizing.risk,
            history=sizing.history,
            by=by,
            team=team,
            patches=patch.choice() or by is not None,
            config=config_path(config),
            table_format=table.table_format(),
            executor=executor,
        )
    patch.show(result, result.patches, lambda shown: view(shown, html is not None), output, html)
