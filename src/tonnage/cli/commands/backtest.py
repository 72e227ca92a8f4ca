"""`tonnage backtest`."""

from tonnage.cli.flags.cluster import NO_CLUSTER_FLAGS, ClusterFlags
from tonnage.cli.flags.common import NO_TABLE_FLAGS, Dask, Format, Html, Paths, Seed, TableFlags
from tonnage.cli.flags.usage import NO_USAGE_FLAGS, UsageFlags
from tonnage.cli.output import show
from tonnage.parallel import dask_executor


def run(
    *paths: Paths,
    usage: UsageFlags = NO_USAGE_FLAGS,
    strategy: list[str] | None = None,
    horizon: str = "7d",
    risk: str | None = None,
    history: str = "14d",
    period: str = "90d",
    warm_up: str | None = None,
    cluster: ClusterFlags = NO_CLUSTER_FLAGS,
    table: TableFlags = NO_TABLE_FLAGS,
    seed: Seed = 0,
    dask: Dask = None,
    output: Format = "table",
    html: Html = None,
) -> None:
    """Replay each strategy over your own history, and compare what would have happened.

    Parameters
    ----------
    strategy
        The strategies to compare with peak, as in tonnage,vpa. By default all.
    horizon
        How long each day's recommendation must hold, in whole days.
    risk
        Test the tonnage strategy's promise of this risk, such as 2%.
    history
        How much usage each day's recommendation rests on.
    period
        How far back to read.
    warm_up
        How much of the period passes before the first recommendation. By default the history, or
        as little as 3d where usage is short.
    """
    source = usage.required_source(cluster)

    from tonnage.api.backtest import backtest
    from tonnage.report.views.backtest import view
    from tonnage.rightsize.strategies import STRATEGIES

    with dask_executor(dask) as executor:
        result = backtest(
            cluster.inputs(paths),
            usage=source,
            strategy=strategy or list(STRATEGIES),
            horizon=horizon,
            risk=risk,
            history=history,
            period=period,
            warm_up=warm_up,
            seed=seed,
            executor=executor,
            table_format=table.table_format(),
        )
    show(result, view, output, html)
