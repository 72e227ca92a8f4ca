"""`tonnage plan`: from usage to requests to nodes, and back to the usage to test the result."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from tonnage.errors import InputError
from tonnage.model.cluster import Cluster
from tonnage.model.node import Node, NodePool, NodeType
from tonnage.model.recommendation import Recommendation
from tonnage.model.resources import MEMORY, UNLIMITED, Amounts, gpu_count
from tonnage.parallel import map_ordered
from tonnage.planning import assumptions, summary
from tonnage.planning.consolidation import consolidate
from tonnage.planning.cost_lp import lower_bound
from tonnage.planning.cost_model import CostModel, supply_of_nodes, supply_of_pools
from tonnage.planning.demand import Demand, demand_of
from tonnage.planning.history import History
from tonnage.planning.layout import Layout, Unplaced, renumbered
from tonnage.planning.memory_overcommit import Overcommit, exemptions, overcommit_memory
from tonnage.planning.node_mix import NodeMix
from tonnage.planning.node_pools import node_pools, priced
from tonnage.planning.options import PlanOptions
from tonnage.planning.replay import Replay, overruns
from tonnage.planning.resizing import Resizer
from tonnage.planning.result import After, PlanResult, Pooling
from tonnage.planning.savings import fluid_costs, only_unusable_cpu, split
from tonnage.scheduling.caveats import cluster_profile, unmodelled

#: Overcommit is calibrated for the small end of the nodes: all but this share of the memory is on
#: nodes at least as large.
_SMALL_NODE_SHARE = 0.1
#: Finding failover headroom is the slow part, and changes a large replay little.
_MAX_PODS_FOR_FULL_REPLAY = 20_000


@dataclass(frozen=True)
class _NodePlan:
    """The nodes for a demand: today's with some removed, or new ones."""

    layout: Layout
    #: What bounds the layout's cost, and the cost of the nodes that stay anyway.
    costs: CostModel
    fixed_cost: float = 0.0
    #: With today's nodes in the input, the best that removing some of them reaches.
    consolidated: Layout | None = None
    mix: NodeMix | None = None

    def lower_bound_cost(self) -> float:
        program = self.costs.program(without={each.pod for each in self.layout.unplaced})
        return min(self.fixed_cost + lower_bound(program), self.layout.hourly_cost)

    def named_layout(self) -> Layout:
        """With the new nodes numbered in sequence."""
        if self.mix is None:
            return self.layout
        today = [] if self.consolidated is None else self.mix.demand.cluster.nodes
        return renumbered(self.layout, {node.name for node in today}, "new" if today else "node")


@dataclass(frozen=True)
class _Draft:
    """A plan from the usage up to some day."""

    #: Before memory overcommit, and as applied.
    sized: list[Recommendation]
    advice: list[Recommendation]
    overcommit: Overcommit | None
    demand: Demand
    nodes: _NodePlan


def plan_nodes(
    cluster: Cluster,
    history: History | None,
    options: PlanOptions,
    ceilings: Mapping[tuple[str, str], float],
) -> PlanResult[Any]:
    """`ceilings` has the CPUs that each container's threads can use, where that is known."""
    # 1. Price today's nodes, and find the pools that new ones could join.
    nodes, estimated = priced(cluster.nodes, options)
    estimated |= {each.name for each in options.node_types if each.hourly_price is None}
    workloads = cluster.workloads if history is None else history.matching.workloads
    cluster = dataclasses.replace(cluster, nodes=nodes, workloads=workloads)
    pools = node_pools(cluster, options)
    if not (nodes or pools):
        raise InputError("no type in the catalogue is allowed; see --arch and --burstable")

    # 2. Size the containers and find their nodes: once from all the usage, and once without the
    # newest days, which then test the result.
    large = len(cluster.pods) > _MAX_PODS_FOR_FULL_REPLAY
    days = [0, history.held_out_days] if history and history.held_out_days else [0]
    # Threads pay only where most of the time is spent in compiled placement.
    run = map_ordered if large and not pools and len(days) > 1 else map
    draft, *blind = run(lambda day: _draft(cluster, history, pools, options, day), days)
    layout, consolidated = draft.nodes.named_layout(), draft.nodes.consolidated

    # 3. Compare with today, and split the saving by its causes.
    today = demand_of(cluster, options, _peaks(draft.advice, current=True))
    baseline = _baseline(today, draft, pools, options)
    before = baseline.named_layout() if baseline else None
    costs, overcommit_saving = _fluid_costs(draft, baseline, ceilings, options)
    new_types = consolidated.hourly_cost - layout.hourly_cost if consolidated else 0
    savings = split(before.hourly_cost - layout.hourly_cost, new_types, costs) if before else None

    # 4. Replay the newest days against the plan that did not see them.
    replay = None
    if history and blind:
        new = overruns(blind[0].nodes.named_layout(), history, blind[0].demand.pod_set.at_peak_only)
        past = overruns(before, history, today.pod_set.at_peak_only) if before else None
        replay = Replay(history.held_out_days, past, new, not large)

    # 5. Report.
    after, new_nodes = summary.describe(layout, estimated)
    old, old_nodes = summary.describe(before, estimated) if before else (None, [])
    used_types = {each.node_type for each in (*new_nodes, *old_nodes)}
    return PlanResult(
        before=old,
        after=After(**vars(after), lower_bound_cost=round(draft.nodes.lower_bound_cost(), 6)),
        method="node-mix" if draft.nodes.mix else "consolidation",
        survive=options.survive,
        by_scheduler=summary.totals(_by_scheduler(draft.nodes)),
        by_consolidation=summary.totals(consolidated) if consolidated else None,
        savings=savings,
        recommendations=draft.advice,
        changes=summary.workload_changes(cluster, draft.demand.cluster, layout.pods, options.rates),
        findings=[],
        assignments=summary.assignments(layout, draft.demand.pod_set.at_peak_only),
        nodes=new_nodes,
        nodes_before=old_nodes,
        removals=consolidated.removals if consolidated else [],
        kept=consolidated.kept if consolidated else [],
        unplaced=layout.unplaced,
        exposures=layout.exposures,
        replay=replay,
        pooling=_overcommit_report(cluster, draft, overcommit_saving, options),
        unmodelled=unmodelled(cluster, cluster_profile(cluster), draft.demand.pods),
        assumptions=[
            *assumptions.about_sizing(draft.demand.pods, history, draft.advice),
            *assumptions.about_costs(estimated & used_types, options),
            *assumptions.about_room(draft.demand, layout, options),
        ],
        skipped=cluster.skipped + (history.matching.skipped if history else []),
        daily_usage=summary.daily_usage(history) if history else {},
    )


def _draft(
    cluster: Cluster,
    history: History | None,
    pools: Sequence[NodePool],
    options: PlanOptions,
    newest_day: int,
) -> _Draft:
    if newest_day and len(cluster.pods) > _MAX_PODS_FOR_FULL_REPLAY:
        options = dataclasses.replace(options, survive="none", surge=False)

    def demand_at(advice: Sequence[Recommendation]) -> Demand:
        return demand_of(Resizer(advice).cluster(cluster), options, _peaks(advice))

    sized = history.advice(cluster, newest_day) if history else []
    demand = demand_at(sized)
    nodes = _find_nodes(demand, pools, options)
    small = _small_node(nodes.layout)
    # The plain plan says what overcommit would save, but its replay has no need of that.
    if history is None or small is None or (newest_day and not options.pool_memory):
        return _Draft(sized, sized, None, demand, nodes)
    overcommit = overcommit_memory(
        cluster, history, sized, small, options.pool_risk, options.seed, newest_day
    )
    if not options.pool_memory or overcommit.safety_factor is None:
        return _Draft(sized, sized, overcommit, demand, nodes)

    def is_large_enough(each: NodeType) -> bool:
        memory = each.allocatable.get(MEMORY, 0)
        return bool(memory >= small[MEMORY] or gpu_count(each.allocatable) or each.count)

    pools = [replace(p, node_types=tuple(filter(is_large_enough, p.node_types))) for p in pools]
    demand = demand_at(overcommit.advice)
    nodes = _find_nodes(demand, [pool for pool in pools if pool.node_types], options)
    return _Draft(sized, overcommit.advice, overcommit, demand, nodes)


def _find_nodes(demand: Demand, pools: Sequence[NodePool], options: PlanOptions) -> _NodePlan:
    if not demand.cluster.nodes:
        mix = NodeMix(demand, pools, [], options.survive)
        return _NodePlan(mix.best(by_scheduler=False), mix.costs, mix=mix)

    consolidated = consolidate(demand.snapshot(demand.cluster.nodes), options.survive)
    on_todays_nodes = _NodePlan(consolidated, _todays_costs(demand), consolidated=consolidated)
    if not pools:
        return on_todays_nodes
    fixed = _irreplaceable(demand, consolidated, pools)
    mix = NodeMix(_moving_off(demand, consolidated, fixed), pools, fixed, options.survive)
    # A running cluster is filled by its own scheduler, so a tighter packing would not be reached.
    layout = mix.best(by_scheduler=True)
    if options.catalog and not options.node_types and consolidated.rank <= layout.rank:
        return on_todays_nodes
    fixed_cost = sum(node.hourly_price or 0 for node in fixed)
    return _NodePlan(layout, mix.costs, fixed_cost, consolidated, mix)


def _todays_costs(demand: Demand) -> CostModel:
    return CostModel(demand, supply_of_nodes(demand.cluster.nodes))


def _as_dumped(demand: Demand) -> Layout:
    cluster = demand.cluster
    names = {node.name for node in cluster.nodes}
    live = [pod for pod in cluster.pods if not (pod.finished or pod.terminating)]
    waiting = [Unplaced(pod.key, pod.workload, "pending") for pod in live if pod.node is None]
    return Layout(list(cluster.nodes), [pod for pod in live if pod.node in names], waiting)


def _irreplaceable(demand: Demand, layout: Layout, pools: Sequence[NodePool]) -> list[Node]:
    """The nodes that are pinned, or that run a pod which no offered type could hold."""
    homeless = CostModel(demand, supply_of_pools(pools)).homeless()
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


def _baseline(
    today: Demand, draft: _Draft, pools: Sequence[NodePool], options: PlanOptions
) -> _NodePlan | None:
    """The cluster as dumped or, without nodes, today's requests packed as the plan's are."""
    if today.cluster.nodes:
        return _NodePlan(_as_dumped(today), _todays_costs(today))
    if not any(pod.spec.requests() for pod in today.pods):
        return None
    return _find_nodes(today, pools, options) if draft.advice else draft.nodes


def _fluid_costs(
    draft: _Draft,
    baseline: _NodePlan | None,
    ceilings: Mapping[tuple[str, str], float],
    options: PlanOptions,
) -> tuple[list[float], float]:
    """The cost after each cause of saving, and what memory overcommit saves or would save."""
    overcommitted = draft.overcommit.advice if draft.overcommit else draft.sized
    stages = [[], only_unusable_cpu(draft.sized, ceilings), draft.sized, overcommitted]
    costs = fluid_costs((baseline or draft.nodes).costs, stages)
    if options.pool_memory:
        return costs, costs[2] - costs[3]
    sized, pooled = costs[2:]
    if draft.nodes.mix and draft.demand.cluster.nodes:
        sized, pooled = fluid_costs(draft.nodes.costs, stages[2:])
    return [*costs[:3], costs[2]], sized - pooled


def _overcommit_report(
    cluster: Cluster, draft: _Draft, hourly_saving: float, options: PlanOptions
) -> Pooling | None:
    if (overcommit := draft.overcommit) is None:
        return None
    return Pooling(
        asked_for=options.pool_memory,
        applied=options.pool_memory and overcommit.safety_factor is not None,
        risk=options.pool_risk,
        tested_over_share=overcommit.over_share,
        tested_node_days=overcommit.node_days,
        caution=overcommit.safety_factor,
        containers=sum(a is not b for a, b in zip(draft.sized, overcommit.advice, strict=True)),
        hourly_saving=round(max(hourly_saving, 0), 6),
        exempt=dict(exemptions(cluster)),
    )


def _peaks(advice: Sequence[Recommendation], *, current: bool = False) -> dict[str, int]:
    peaks = ((e.workload, e.current_peak_replicas if current else e.peak_replicas) for e in advice)
    return {workload: peak for workload, peak in peaks if peak is not None}


def _by_scheduler(nodes: _NodePlan) -> Layout:
    if nodes.mix is None or nodes.consolidated is not None:
        return nodes.layout
    return nodes.mix.by_scheduler_from(nodes.layout)


def _small_node(layout: Layout) -> Amounts | None:
    """None if memory is not limited, so that there is nothing to overcommit."""
    nodes = sorted(
        (node.allocatable for node in layout.nodes), key=lambda each: each.get(MEMORY, 0)
    )
    remaining = _SMALL_NODE_SHARE * sum(each.get(MEMORY, 0) for each in nodes)
    for node in nodes:
        remaining -= node.get(MEMORY, 0)
        if remaining < 0:
            return node if node[MEMORY] < UNLIMITED else None
    return None
