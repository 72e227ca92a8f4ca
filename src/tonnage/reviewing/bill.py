"""What a change does to the bill: through the node autoscalers, on fixed nodes, or pod by pod."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tonnage.autoscaling.prices import PriceList
from tonnage.autoscaling.replay import replay_cluster
from tonnage.autoscaling.result import ReplayResult
from tonnage.autoscaling.settings import Pools, find_pools
from tonnage.model.cluster import Cluster
from tonnage.model.prices import UnitRates
from tonnage.model.resources import Amounts
from tonnage.model.result import Doubt
from tonnage.model.wording import some
from tonnage.model.workload import Workload
from tonnage.planning.autoscaled import confined_workloads
from tonnage.planning.ecs.fargate import task_price
from tonnage.planning.ecs.planner import runs_on_fargate
from tonnage.planning.serverless import pod_price
from tonnage.reviewing.comparison import When, with_workloads
from tonnage.reviewing.replicas import Outlook
from tonnage.reviewing.result import Method, UnplacedPods

#: Any change sends the autoscalers down another path, which moves a bill by up to this share.
_RESOLUTION = 0.005
_POOL_LIMITS = ("pool-limit", "group-maximum")


class Tariff:
    """What one pod of a workload is billed, or is worth where nodes are billed."""

    def __init__(self, today: Cluster, rates: UnitRates) -> None:
        self._rates, self._has_nodes = rates, bool(today.nodes)
        virtual = {node.name: node for node in today.nodes if node.serverless}
        self._hosts = {
            pod.workload: virtual[pod.node]
            for pod in (today.pods if virtual else ())
            if pod.node in virtual and not pod.per_node
        }

    def billed(self, workload: Workload) -> float | None:
        """None for a pod that runs on a machine."""
        if workload.ecs and runs_on_fargate(workload, self._has_nodes):
            return task_price(workload, self._rates) or 0.0
        host = self._hosts.get(workload.key)
        return None if host is None else pod_price(host, workload.template.requests(), self._rates)

    def worth(self, workload: Workload) -> float:
        billed = self.billed(workload)
        return self._rates.node_price(reserved(workload), spot=False) if billed is None else billed

    def on_machines(self, cluster: Cluster) -> Cluster:
        nodes = [node for node in cluster.nodes if not node.serverless]
        workloads = (each for each in cluster.workloads if self.billed(each) is None)
        return with_workloads(dataclasses.replace(cluster, nodes=nodes), workloads)


def reserved(workload: Workload) -> Amounts:
    """By one pod. A task's own size counts where it has one."""
    spec = workload.template
    return {**spec.requests(), **spec.pod_limits} if workload.ecs else spec.requests()


@dataclass(frozen=True)
class NodeBill:
    """The part of the bill that is for nodes."""

    method: Method
    hourly_cost: float | None
    hourly_change: float
    is_estimate: bool
    #: The workloads that an autoscaler adds nodes for, and the pods that wait in spite of it.
    served: set[str] = field(default_factory=set)
    unplaced: list[UnplacedPods] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)


def fixed_bill(cluster: Cluster, prices: PriceList, worth: float) -> NodeBill:
    """`worth` is that of the change in reservations. Without nodes, it stands in for the bill."""
    if not cluster.nodes:
        return NodeBill("unit-rates", None, worth, True)
    cost = sum(map(prices.price, cluster.nodes))
    return NodeBill("fixed-nodes", cost, 0.0, any(map(prices.lacks, cluster.nodes)))


def replayed_bill(
    sides: Mapping[When, Outlook],
    without: Callable[[set[str]], Outlook | None],
    tariff: Tariff,
    prices: PriceList,
    has_history: bool,
    seed: int,
) -> NodeBill:
    """`without` gives the head less the rollouts of some workloads, if any of them has one."""
    before, _, _ = _replay(sides["before"], tariff, prices, seed)
    after, cluster, pools = _replay(sides["after"], tariff, prices, seed)
    unplaced, billed = _more_pending(before, after), after
    # A rollout that stalls keeps its old pods, and their nodes are still paid for.
    if stalled := without({each.workload for each in unplaced}):
        billed, _, _ = _replay(stalled, tariff, prices, seed)
    # Counts that are held give one state, which the first steps only lead up to.
    old, new = (
        r.hourly_cost if has_history else r.timeline[-1].hourly_cost for r in (before, billed)
    )
    return NodeBill(
        "autoscaler-replay",
        old,
        new - old,
        bool(before.estimated_share or billed.estimated_share),
        {each.key for each in cluster.workloads} - confined_workloads(cluster, pools, after),
        unplaced,
        billed.doubts if has_history else [*pools.doubts, *_about_prices(billed)],
        billed.assumptions,
    )


def resolved(bill: NodeBill, worth: float, total_worth: float) -> NodeBill:
    """A change that is too small for a replay to tell costs what reservations do on average."""
    if not (bill.hourly_change and bill.hourly_cost and total_worth) or bill.unplaced:
        return bill
    marginal = worth * bill.hourly_cost / total_worth
    if max(abs(bill.hourly_change), abs(marginal)) >= _RESOLUTION * bill.hourly_cost:
        return bill
    why = (
        f"The replays differ by under {_RESOLUTION:.1%}, which may be chance, so the change is "
        "priced at the cluster's mean cost of what pods reserve."
    )
    return dataclasses.replace(
        bill, hourly_change=marginal, is_estimate=True, assumptions=[why, *bill.assumptions]
    )


def _replay(
    side: Outlook, tariff: Tariff, prices: PriceList, seed: int
) -> tuple[ReplayResult, Cluster, Pools]:
    cluster = tariff.on_machines(side.advice.cluster)
    advice, pools = dataclasses.replace(side.advice, cluster=cluster), find_pools(cluster, prices)
    return replay_cluster(side.recorded, advice, side.history, pools, 1, seed), cluster, pools


def _about_prices(result: ReplayResult) -> list[Doubt]:
    return [each for each in result.doubts if "price" in each.about]


def _more_pending(before: ReplayResult, after: ReplayResult) -> list[UnplacedPods]:
    waited = {each.workload: each.most_pods for each in before.pending_workloads}
    full = [f"{e.name} is at {e.limit}" for e in after.limits if e.kind in _POOL_LIMITS]
    why = some(full) or "no type that it may launch would hold one"
    return [
        UnplacedPods(each.workload, more, "after", f"The autoscaler adds no node, as {why}.")
        for each in after.pending_workloads
        if (more := each.most_pods - waited.get(each.workload, 0)) > 0
    ]
