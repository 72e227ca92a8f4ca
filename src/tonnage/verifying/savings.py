"""The saving that a plan promised, beside the one that today's cluster shows."""

import math
from collections import defaultdict
from collections.abc import Sequence

from tonnage.autoscaling.history import ReplicaHistory
from tonnage.autoscaling.prices import PriceList
from tonnage.autoscaling.replay import replay_cluster
from tonnage.autoscaling.settings import find_pools, is_autoscaled
from tonnage.model.cluster import Cluster
from tonnage.model.ecs import SERVICE
from tonnage.model.node import Node
from tonnage.model.node_labels import pool_name
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.result import Doubt
from tonnage.model.saved_plan import SavedPlan
from tonnage.model.wording import some
from tonnage.planning.ecs.fargate import task_price
from tonnage.planning.ecs.planner import runs_on_fargate
from tonnage.planning.node_layout import Layout
from tonnage.planning.serverless import Serverless
from tonnage.verifying.result import FreedRequests, Saving
from tonnage.verifying.values import Outcome, Value

_SAME_PRICES = "pass the --catalog, --rates and --discount that the plan had"


class Biller:
    """Prices today's cluster as the plan priced it then, so that the two can be compared."""

    def __init__(self, plan: SavedPlan, cluster: Cluster, prices: PriceList, seed: int) -> None:
        self._plan, self._cluster, self._prices, self._seed = plan, cluster, prices, seed
        self._serverless = Serverless(cluster, prices.rates)
        self._saved = defaultdict(list)
        for each in (*plan.nodes_before, *plan.nodes):
            self._saved[each.node_type].append(each)
        self.doubts: list[Doubt] = []

    def saving(self, history: ReplicaHistory | None) -> Saving | None:
        plan, names = self._plan, {node.name for node in self._cluster.nodes}
        if plan.before is None or plan.after is None:
            return None
        is_replayed = plan.method == "autoscaler-replay"
        cost, nodes = self._replayed(history) if is_replayed else self._as_dumped(plan.before.nodes)
        if cost is not None:
            cost += self._serverless.added_to(Layout([], [])).hourly_cost + self._fargate(history)
        return Saving(
            round(plan.before.hourly_cost - plan.after.hourly_cost, 6),
            None if cost is None else round(plan.before.hourly_cost - cost, 6) + 0.0,
            plan.before.hourly_cost,
            None if cost is None else round(cost, 6),
            plan.before.nodes,
            plan.after.nodes,
            nodes,
            [each.node for each in plan.removals if each.node in names],
        )

    def _unknown(self, reason: str) -> tuple[None, None]:
        self.doubts.append(Doubt("the saving", f"The saving cannot be told, since {reason}."))
        return None, None

    def _as_dumped(self, nodes_before: int) -> tuple[float | None, float | None]:
        nodes = self._serverless.machines.nodes
        if nodes_before and not self._cluster.nodes:
            return self._unknown("the input has no nodes")
        if unpriced := sorted({n.type_name for n in nodes if not self._is_priced(n)}):
            reason = f"The plan has no price for {some(unpriced)}, which is estimated"
            self.doubts.append(Doubt("prices", f"{reason}; add --catalog."))
        if is_autoscaled(self._cluster):
            reason = (
                "An autoscaler adds and removes nodes, and the plan counted those of one moment"
            )
            self.doubts.append(Doubt("the saving", f"{reason}. The saving depends on the hour."))
        elif nodes and {n.name for n in nodes}.isdisjoint(e.node for e in self._plan.nodes_before):
            reason = (
                "No node of the plan's is in this cluster, so its cost before may be another's."
            )
            self.doubts.append(Doubt("the saving", reason))
        return sum(map(self._price, nodes)), len(self._cluster.nodes)

    def _is_priced(self, node: Node) -> bool:
        return bool(self._saved[node.type_name]) or not self._prices.lacks(node)

    def _price(self, node: Node) -> float:
        """The plan's for that node, or else for one of its type in its pool."""
        if alike := self._saved[node.type_name]:
            pool = pool_name(node.labels)
            return max(alike, key=lambda e: (e.node == node.name, e.pool == pool)).hourly_cost
        return self._prices.price(node)

    def _replayed(self, history: ReplicaHistory | None) -> tuple[float | None, float | None]:
        cluster = self._serverless.machines
        if history is None or not history.replicas:
            return self._unknown("an autoscaled cluster's bill needs usage with replica counts")
        if not is_autoscaled(cluster):
            return self._unknown("the input has neither the nodes nor their autoscaler's settings")
        by_type = defaultdict(list)
        for node in (each for each in cluster.nodes if self._saved[each.type_name]):
            price, saved = self._prices.price(node), self._saved[node.type_name]
            same = any(math.isclose(price, each.hourly_cost, rel_tol=0.02) for each in saved)
            by_type[node.type_name].append(same)
        if other := sorted(name for name, same in by_type.items() if not any(same)):
            return self._unknown(f"the plan has other prices for {some(other)}; {_SAME_PRICES}")
        result = replay_cluster(
            cluster, None, history, find_pools(cluster, self._prices), 1, self._seed
        )
        self.doubts += result.doubts
        return result.hourly_cost, round(result.node_hours / result.hours, 1)

    def _fargate(self, history: ReplicaHistory | None) -> float:
        """An autoscaled service counts its mean of tasks, as in the plan."""
        cost, counts = 0.0, history.replicas if history else {}
        services = [each for each in self._cluster.workloads if each.ecs]
        # Beside what runs, a definition that nothing runs counts for no task.
        running = [each for each in services if each.kind == SERVICE or each.pods] or services
        for each in (e for e in running if runs_on_fargate(e, bool(self._cluster.nodes))):
            varies = each.autoscaler and each.key in counts
            tasks = float(counts[each.key].mean()) if varies else each.replicas
            cost += tasks * (task_price(each, self._prices.rates) or 0)
        return cost


def freed_requests(outcomes: Sequence[Outcome]) -> FreedRequests:
    promised, got = dict.fromkeys((CPU, MEMORY), 0), dict.fromkeys((CPU, MEMORY), 0)
    sized: set[tuple[str, str]] = set()
    for each in outcomes:
        if each.workload is None or each.container is None or each.container.role == "init":
            continue
        pods = each.workload.replicas
        pods = len(each.workload.live_pods) or 1 if each.workload.per_node else pods
        for value in filter(None, (_reserving(each, resource) for resource in (CPU, MEMORY))):
            if value.part == "size":
                if (each.workload.key, value.resource) in sized:
                    continue
                sized.add((each.workload.key, value.resource))
            promised[value.resource] += pods * ((value.old or 0) - value.new)
            got[value.resource] += pods * ((value.old or 0) - (value.now or 0))
    return FreedRequests(promised[CPU] / 1000, got[CPU] / 1000, promised[MEMORY], got[MEMORY])


def _reserving(outcome: Outcome, resource: str) -> Value | None:
    """Where a pod or task has a size of its own, that is what takes room."""
    spec = outcome.workload.template if outcome.workload else None
    has_size = spec is not None and resource in {**spec.pod_requests, **spec.pod_limits}
    wanted = resource, "size" if has_size else "request"
    return next((v for v in outcome.values if v[:2] == wanted and v.has_old), None)
