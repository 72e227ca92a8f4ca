"""Where a replay of the past disagrees with the real cluster, or rests on too little of it."""

from collections.abc import Iterator, Sequence

from tonnage.autoscaling.result import ReplayResult
from tonnage.autoscaling.settings import Pools
from tonnage.model.cluster import Cluster
from tonnage.model.node import Node
from tonnage.model.node_labels import is_spot
from tonnage.model.partial_dump import why_partial
from tonnage.model.result import Doubt
from tonnage.model.wording import counted

#: A replay that misses the real node count or cost by more than this share is in doubt.
_TRUSTED_ERROR = 0.1
#: The spot share of a dump is that of one moment, so only a wide gap counts.
_TRUSTED_SPOT_GAP = 0.25
#: A day, less the hour that follows the last of its hourly samples.
_LEAST_HOURS = 23
_HIDDEN = "Something that the input does not show may be deciding the nodes."


def short_history(replay: ReplayResult) -> Iterator[Doubt]:
    if replay.hours < _LEAST_HOURS:
        reason = f"The history covers {round(replay.hours, 1):g} h, less than a day's rise and fall"
        yield Doubt("a short history", f"{reason}, so a month may cost much more or less.")


def partial_dump(cluster: Cluster) -> Iterator[Doubt]:
    if why := why_partial(cluster):
        reason = f"The dump looks partial: {why}. The pods that it lacks get no nodes here"
        yield Doubt("a partial dump", f"{reason}. Dump every namespace with -A.")


def disagreements(replay: ReplayResult, cluster: Cluster, pools: Pools) -> Iterator[Doubt]:
    """`replay` is of today's settings. The dump stands for some moment of its history."""
    dumped = [node for node in cluster.nodes if not (node.ailment or node.serverless)]
    if not cluster.pods or replay.load != 1:
        dumped = []
    counts = [step.nodes for step in replay.timeline]
    real = replay.recorded
    if real and abs(real.error) > _TRUSTED_ERROR:
        reason = f"The replay of today's settings misses the real node count by {real.error:+.0%}"
        yield Doubt("the node count", f"{reason}. {_HIDDEN}")
    elif not dumped:
        return
    elif not (real or _comes_near(counts, len(dumped))):
        replayed = " to ".join(map(str, sorted({min(counts), max(counts)})))
        reason = f"The dump has {counted(len(dumped), 'node')}, and the replay of it {replayed}"
        yield Doubt("the node count", f"{reason}. {_HIDDEN}")
    else:
        yield from _other_nodes(replay, dumped, pools)


def _other_nodes(replay: ReplayResult, dumped: Sequence[Node], pools: Pools) -> Iterator[Doubt]:
    """As many nodes may still cost far less, as where a pool allows spot and never gets it."""
    spot = sum(is_spot(node.labels) for node in dumped) / len(dumped)
    mean_nodes = sum(each.mean_nodes for each in replay.pools)
    replayed = sum(each.mean_nodes * each.spot_share for each in replay.pools) / (mean_nodes or 1)
    cost = sum(pools.prices.price(n) if n.hourly_price is None else n.hourly_price for n in dumped)
    costs = [step.hourly_cost for step in replay.timeline]
    if replayed - spot > _TRUSTED_SPOT_GAP:
        reason = f"{replayed:.0%} of the replay's nodes are spot, and {spot:.0%} of the dump's"
        yield Doubt("spot capacity", f"{reason}. If spot is hard to get, the real cost is higher.")
    elif not _comes_near(costs, cost):
        span = " to ".join(dict.fromkeys(f"${each:,.2f}" for each in (min(costs), max(costs))))
        reason = f"The dump's nodes cost ${cost:,.2f} an hour, and the replay's {span}"
        yield Doubt("the node types", f"{reason}. {_HIDDEN}")


def _comes_near(replayed: Sequence[float], real: float) -> bool:
    return min(replayed) * (1 - _TRUSTED_ERROR) <= real <= max(replayed) * (1 + _TRUSTED_ERROR)
