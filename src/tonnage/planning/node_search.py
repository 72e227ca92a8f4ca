"""The nodes for a demand: which of today's stay, and which new ones come."""

import dataclasses
import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from tonnage.model.node import Node, NodePool, NodeType
from tonnage.model.resources import MEMORY, UNLIMITED, Amounts, gpu_count
from tonnage.planning.consolidation import consolidate
from tonnage.planning.cost_lp import lower_bound
from tonnage.planning.cost_lp_builder import CostLpBuilder, supply_of_nodes, supply_of_pools
from tonnage.planning.drain_search import ConsolidationTerms
from tonnage.planning.node_layout import Layout, as_dumped
from tonnage.planning.node_mix import MAX_PODS_FOR_SEARCH, NodeMix
from tonnage.planning.node_pools import spare_pools
from tonnage.planning.one_host import host_pool
from tonnage.planning.options import PlanOptions
from tonnage.planning.pod_demand import Demand


@dataclass(frozen=True)
class NodePlan:
    """The nodes for a demand: today's with some removed, or new ones."""

    layout: Layout
    #: Makes what bounds the layout's cost, which a draft that is dropped does not need.
    build_costs: Callable[[], CostLpBuilder]
    #: The cost of the nodes that stay anyway.
    fixed_cost: float = 0.0
    #: With today's nodes in the input, the best that removing some of them reaches.
    consolidated: Layout | None = None
    #: What the layout saves by its choice of types.
    type_saving: float = 0.0
    #: Without nodes in the input, the search that found it.
    mix: NodeMix | None = None

    @functools.cached_property
    def costs(self) -> CostLpBuilder:
        return self.build_costs()

    @property
    def adds_nodes(self) -> bool:
        return self.consolidated is None or any(node.made_from for node in self.layout.nodes)

    def lower_bound_cost(self) -> float:
        program = self.costs.program(without={each.pod for each in self.layout.unplaced})
        return min(self.fixed_cost + lower_bound(program), self.layout.hourly_cost)


def find_nodes(
    demand: Demand, pools: Sequence[NodePool], terms: ConsolidationTerms, options: PlanOptions
) -> NodePlan:
    """`terms` are those for today's nodes, if there are any."""
    todays, own_costs = demand.cluster.nodes, functools.partial(todays_costs, demand)
    if not todays and not pools:
        return NodePlan(empty := as_dumped(demand.cluster), own_costs, consolidated=empty)
    if not todays:
        pools = host_pool(demand, pools) if options.one_host else pools
        mix = NodeMix(demand, pools, [], options.survive)
        return NodePlan(mix.best(by_scheduler=False), lambda: mix.costs, mix=mix)

    # 1. Remove what can go of today's nodes.
    consolidated = consolidate(demand.snapshot(todays), terms)
    if not pools:
        return NodePlan(consolidated, own_costs, consolidated=consolidated)

    # 2. Add nodes where today's leave pods or failures uncovered. Types that the user states
    # replace today's whatever they cost.
    type_names = {node.type_name for node in todays}
    terms = dataclasses.replace(terms, pools=spare_pools(pools, type_names))
    kept = consolidated
    if not options.node_types and (consolidated.unplaced or consolidated.exposures):
        kept = _with_more_nodes(demand, consolidated, terms, options)

    # 3. Try other types, and today's alone: a search over more types is not always better.
    fixed = _irreplaceable(demand, consolidated, pools)
    moving = _moving_off(demand, consolidated, fixed)
    choices = [pools]
    familiar = _narrowed(pools, lambda each: each.name in type_names)
    if not options.node_types and len(demand.pods) <= MAX_PODS_FOR_SEARCH:
        choices += [familiar] if familiar and familiar != list(pools) else []
    mixes = [NodeMix(moving, each, fixed, options.survive, terms.spanning) for each in choices]
    # A running cluster is filled by its own scheduler, so a tighter packing would not be reached.
    max_cost = math.inf if options.node_types else kept.hourly_cost
    targets = [each.best(by_scheduler=True, max_cost=max_cost) for each in mixes]
    if not options.node_types:
        targets = [each for each in targets if _beats(each, kept)]
    reached = [_migrate(demand, each, terms) for each in targets]
    if not options.node_types:
        reached = [kept, *(each for each in reached if _beats(each, kept))]
    layout = min(reached, key=lambda each: (each.rank[0], each.rank[2:]))
    if not any(node.made_from for node in layout.nodes):
        return NodePlan(layout, own_costs, consolidated=layout)
    fixed_cost = sum(node.hourly_price or 0 for node in fixed)
    return NodePlan(
        layout,
        lambda: mixes[0].costs,
        fixed_cost,
        consolidated,
        kept.hourly_cost - layout.hourly_cost,
    )


def _with_more_nodes(
    demand: Demand, consolidated: Layout, terms: ConsolidationTerms, options: PlanOptions
) -> Layout:
    """By default, spare nodes are bought only if the plan then survives every disruption."""
    todays = demand.cluster.nodes
    terms = dataclasses.replace(terms, removing=[each.node for each in consolidated.removals])
    more = consolidate(demand.snapshot(todays), terms)
    if more.exposures and not options.buys_partial_cover:
        if len(more.unplaced) >= len(consolidated.unplaced):
            return consolidated
        more = consolidate(demand.snapshot(todays), dataclasses.replace(terms, buys_cover=False))
    return min(consolidated, more, key=lambda each: each.rank)


def _beats(layout: Layout, other: Layout) -> bool:
    """Only a place for more pods is worth a higher cost than today's types and their headroom."""
    if len(layout.unplaced) != len(other.unplaced):
        return len(layout.unplaced) < len(other.unplaced)
    return layout.rank[1] <= other.rank[1] and layout.rank[2] < other.rank[2]


def _migrate(demand: Demand, target: Layout, terms: ConsolidationTerms) -> Layout:
    """Add the target's nodes and drain today's. One that is like a wanted node stays for it."""
    todays = demand.cluster.nodes
    staying = {node.name for node in target.nodes if not node.made_from}
    pods = Counter(pod.node for pod in demand.pods)
    free = [node for node in todays if node.name not in staying and not node.closed]
    free.sort(key=lambda node: -pods[node.name])
    by_type = defaultdict(list)
    for node in free:
        by_type[node.type_name, node.zone].append(node)
    added: list[Node] = []
    for wanted in target.nodes:
        if node_type := wanted.made_from:
            alike = by_type[wanted.type_name, wanted.zone]
            if match := next((node for node in alike if _is_of(node, node_type)), None):
                alike.remove(match)
                staying.add(match.name)
            else:
                added.append(
                    node_type.node(f"{node_type.pool}/{len(todays) + len(added)}", wanted.zone)
                )
    snapshot = demand.snapshot(todays, added)
    snapshot.restore_nodes(range(len(todays), len(snapshot.nodes)))
    removing = [node.name for node in todays if node.name not in staying]
    return consolidate(snapshot, dataclasses.replace(terms, removing=removing, replacing=True))


def _is_of(node: Node, node_type: NodeType) -> bool:
    return (
        all(node.labels.get(key, value) == value for key, value in node_type.labels.items())
        and set(node.taints) == set(node_type.taints)
        and node_type.count is None
        and all(
            node.allocatable.get(k, v) >= v
            for k, v in node_type.allocatable.items()
            if v < UNLIMITED
        )
    )


def _narrowed(pools: Iterable[NodePool], keep: Callable[[NodeType], bool]) -> list[NodePool]:
    narrowed = (replace(each, node_types=tuple(filter(keep, each.node_types))) for each in pools)
    return [pool for pool in narrowed if pool.node_types]


def at_least(node: Amounts, pools: Iterable[NodePool]) -> list[NodePool]:
    """Without the types that are smaller than the node for which overcommit was calibrated."""

    def is_large_enough(each: NodeType) -> bool:
        memory = each.allocatable.get(MEMORY, 0)
        return bool(memory >= node[MEMORY] or gpu_count(each.allocatable) or each.count)

    return _narrowed(pools, is_large_enough)


def todays_costs(demand: Demand) -> CostLpBuilder:
    return CostLpBuilder(demand, supply_of_nodes(demand.cluster.nodes))


def _irreplaceable(demand: Demand, layout: Layout, pools: Sequence[NodePool]) -> list[Node]:
    """The nodes that are pinned, or that run a pod which no offered type could hold."""
    homeless = CostLpBuilder(demand, supply_of_pools(pools)).homeless()
    names = {each.node for each in layout.kept if each.pinned}
    names |= {pod.node or "" for pod in layout.pods if pod.key in homeless}
    return [node for node in layout.nodes if node.name in names]


def _moving_off(demand: Demand, layout: Layout, fixed: Sequence[Node]) -> Demand:
    names = {node.name for node in fixed}
    homes = {pod.key: pod.node for pod in layout.pods if pod.node in names}
    pods = [
        replace(pod, node=homes.get(pod.key))
        for pod in demand.pods
        if pod.key in homes or not pod.per_node
    ]
    return dataclasses.replace(demand, pod_set=dataclasses.replace(demand.pod_set, pods=pods))
