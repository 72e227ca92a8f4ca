"""`tonnage plan`: from usage to requests to nodes, and back to the usage to test the result."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from tonnage.errors import InputError
from tonnage.model.cluster import Cluster
from tonnage.model.node import NodePool
from tonnage.model.recommendation import Recommendation, Refusal
from tonnage.planning import assumptions, result_rows
from tonnage.planning.availability import spanning_zones
from tonnage.planning.doubts import doubts_of
from tonnage.planning.drain_search import ConsolidationTerms
from tonnage.planning.holdout import Replay, overruns
from tonnage.planning.memory_overcommit import Overcommit, overcommit_memory, small_node
from tonnage.planning.node_layout import Layout, as_dumped, renumbered, with_unplaced
from tonnage.planning.node_pools import node_pools, priced
from tonnage.planning.node_search import NodePlan, at_least, find_nodes, todays_costs
from tonnage.planning.one_host import limits_above_host
from tonnage.planning.options import PlanOptions
from tonnage.planning.owners import LayoutCharger
from tonnage.planning.pod_demand import Demand, demand_of
from tonnage.planning.queued_work import with_queued_work
from tonnage.planning.resizing import Resizer, changes_something, without_refused
from tonnage.planning.result import After, PlanResult, UnchangedWorkload
from tonnage.planning.safeguards import (
    Safeguards,
    Unpatchable,
    safeguards_of,
    with_closed_nodes,
    with_platforms_kept,
)
from tonnage.planning.savings import fluid_costs, only_unusable_cpu, split
from tonnage.planning.serverless import Serverless
from tonnage.planning.steps import Sequencing, sequence, steps_of
from tonnage.planning.unadvised_use import with_room_for_use
from tonnage.planning.usage_history import History
from tonnage.scheduling.caveats import cluster_profile, unmodelled
from tonnage.scheduling.snapshot import KUBERNETES

#: Finding failover headroom is the slow part, and changes a large replay little.
_MAX_PODS_FOR_FULL_REPLAY = 20_000
#: How often to plan again without the resizes and drains that found no room.
_MAX_REVISIONS = 5


@dataclass(frozen=True)
class _Setting:
    """What every draft of a plan starts from."""

    #: Its machines, with their prices. `whole` has the virtual nodes too.
    cluster: Cluster
    whole: Cluster
    history: History | None
    options: PlanOptions
    pools: Sequence[NodePool]
    safeguards: Safeguards
    unpatchable: Unpatchable
    rough: bool = False
    evicts: bool = True
    #: The nodes that an earlier draft cordons, where this one should cordon the same.
    cordoned: Sequence[str] = ()
    todays: dict[object, Demand] = dataclasses.field(default_factory=dict)

    def today(self, peaks: Mapping[str, int]) -> Demand:
        if (key := frozenset(peaks.items())) not in self.todays:
            # Only a cluster without nodes is packed at today's requests.
            surge = self.options.surge and not self.whole.nodes
            options = dataclasses.replace(self.options, surge=surge)
            self.todays[key] = demand_of(self.cluster, options, peaks)
        return self.todays[key]

    def planned(self, advice: Sequence[Recommendation], peaks: Mapping[str, int]) -> Demand:
        """The demand, with room for what is used where no recommendation covers it."""
        cluster = Resizer(advice).cluster(self.cluster)
        types = [each for pool in self.pools for each in pool.node_types]
        sizes = [each.allocatable for each in cluster.nodes] + [t.allocatable for t in types]
        cluster = with_room_for_use(cluster, advice, sizes)
        return demand_of(cluster, self.options, peaks)


@dataclass(frozen=True)
class _Draft:
    """A plan from the usage up to some day."""

    #: Before memory overcommit, and as applied.
    sized: list[Recommendation]
    advice: list[Recommendation]
    refusals: list[Refusal]
    overcommit: Overcommit | None
    demand: Demand
    nodes: NodePlan
    #: The layout, with its new nodes named.
    layout: Layout
    sequencing: Sequencing


def plan_nodes(
    cluster: Cluster,
    history: History | None,
    options: PlanOptions,
    ceilings: Mapping[tuple[str, str], float],
    unpatchable: Unpatchable = lambda _: (),
) -> PlanResult[Any]:
    """`ceilings` has the CPUs that each container's threads can use, where that is known."""
    # 1. Find the machines, their prices and pools, and what must stay as it is.
    workloads = cluster.workloads if history is None else history.matching.workloads
    whole = dataclasses.replace(cluster, workloads=workloads)
    serverless = Serverless(whole, options.rates)
    nodes, estimated = priced(with_closed_nodes(serverless.machines.nodes), options)
    estimated |= {each.name for each in options.node_types if each.hourly_price is None}
    cluster = dataclasses.replace(serverless.machines, nodes=nodes)
    pools = node_pools(cluster, options)
    if not (whole.nodes or pools):
        raise InputError("no type in the catalogue is allowed; see --arch and --burstable")
    cluster = with_platforms_kept(cluster, pools, options.architectures)
    cluster, awaited = with_queued_work(cluster)
    safeguards = safeguards_of(cluster, options)
    safeguards = dataclasses.replace(safeguards, pinned={**safeguards.pinned, **awaited})
    safeguards = dataclasses.replace(safeguards, tied={**serverless.tied, **safeguards.tied})
    pools = [] if safeguards.partial else pools
    setting = _Setting(cluster, whole, history, options, pools, safeguards, unpatchable)

    # 2. Size the containers and find their nodes: once from all the usage, and once without the
    # newest days, which then test the result.
    large = len(cluster.pods) > _MAX_PODS_FOR_FULL_REPLAY
    draft, blind = _drafts(setting, history.held_out_days if history else 0, large=large)

    # 3. Compare with today, and split the saving by its causes.
    today = setting.today(_peaks(draft.advice, history, current=True))
    baseline = _baseline(today, draft, setting)
    layout = serverless.added_to(draft.layout)
    consolidated = draft.nodes.consolidated and serverless.added_to(draft.nodes.consolidated)
    before = serverless.added_to(baseline.layout) if baseline else None
    costs, overcommit_saving = _fluid_costs(draft, baseline, ceilings, options)
    savings = None
    if before is not None:
        savings = split(before.hourly_cost - layout.hourly_cost, draft.nodes.type_saving, costs)

    # 4. Replay the newest days against the plan that did not see them.
    replay = None
    if history and blind:
        new = overruns(blind.layout, history, blind.demand.pod_set.at_peak_only)
        past = overruns(baseline.layout, history, today.pod_set.at_peak_only) if baseline else None
        replay = Replay(history.held_out_days, past, new, not large)

    # 5. Report.
    estimated |= serverless.types
    after, new_nodes = result_rows.describe(layout, estimated)
    old, old_nodes = result_rows.describe(before, estimated) if before else (None, [])
    used_types = {each.node_type for each in (*new_nodes, *old_nodes)}
    bound = draft.nodes.lower_bound_cost() + layout.hourly_cost - draft.layout.hourly_cost
    caveats = unmodelled(cluster, cluster_profile(cluster), draft.demand.pods)
    charged = LayoutCharger(whole, history, options)
    return PlanResult(
        before=old,
        after=After(**vars(after), lower_bound_cost=round(bound, 6)),
        method="node-mix" if draft.nodes.adds_nodes else "consolidation",
        survive=options.survive,
        by_scheduler=result_rows.totals(
            draft.nodes.mix.by_scheduler_from(draft.nodes.layout) if draft.nodes.mix else layout
        ),
        by_consolidation=result_rows.totals(consolidated) if consolidated else None,
        savings=savings,
        doubts=[
            *doubts_of(draft.demand, draft.layout, safeguards, draft.sequencing, caveats),
            *(limits_above_host(draft.layout, options) if options.one_host else ()),
        ],
        charges=(charged(before, today), charged(layout, draft.demand, draft.advice)),
        steps=steps_of(today, draft.layout, draft.sequencing),
        left_alone=[UnchangedWorkload(each.workload, each.reason) for each in draft.refusals],
        recommendations=draft.advice,
        changes=result_rows.workload_changes(
            cluster, draft.demand.cluster, layout.pods, options.rates
        ),
        findings=[],
        assignments=result_rows.assignments(layout, draft.demand.pod_set.at_peak_only),
        nodes=new_nodes,
        nodes_before=old_nodes,
        removals=consolidated.removals if consolidated else [],
        kept=consolidated.kept if consolidated else [],
        unplaced=layout.unplaced,
        exposures=layout.exposures,
        replay=replay,
        pooling=result_rows.pooling(
            cluster, draft.sized, draft.overcommit, overcommit_saving, options
        ),
        unmodelled=caveats,
        assumptions=[
            *assumptions.about_sizing(draft.demand.pods, history, draft.advice),
            *assumptions.about_costs(estimated & used_types, options),
            *assumptions.about_room(draft.demand, layout, options),
        ],
        skipped=[
            *cluster.skipped,
            *serverless.skipped,
            *(history.matching.skipped if history else []),
        ],
        daily_usage=result_rows.daily_usage(history) if history else {},
    )


def _drafts(setting: _Setting, held_out_days: int, *, large: bool) -> tuple[_Draft, _Draft | None]:
    if not held_out_days:
        return _workable_draft(setting, 0), None
    if setting.pools or not large:
        return _workable_draft(setting, 0), _workable_draft(setting, held_out_days)
    # Much of either is spent in the engine, which leaves Python to the other.
    with ThreadPoolExecutor(1) as thread:
        blind = thread.submit(_workable_draft, setting, held_out_days)
        return _workable_draft(setting, 0), blind.result()


def _workable_draft(setting: _Setting, newest_day: int) -> _Draft:
    """A draft that counts only what can be carried out."""
    draft = _revised_draft(setting, newest_day)
    buys = setting.whole.nodes and draft.nodes.adds_nodes and not setting.options.node_types
    if not (buys and draft.layout.unplaced and draft.sequencing.waiting_at_best):
        return draft
    # Nodes were bought for pods that the steps still leave waiting, so they may serve nothing.
    without = _revised_draft(dataclasses.replace(setting, pools=[]), newest_day)
    return min(
        without, draft, key=lambda each: (len(each.layout.unplaced), each.layout.hourly_cost)
    )


def _revised_draft(setting: _Setting, newest_day: int) -> _Draft:
    """Planned again without the resizes and drains that found no room."""
    history, safeguards = setting.history, setting.safeguards
    is_kubernetes = setting.options.platform is KUBERNETES and bool(setting.whole.nodes)
    large = len(setting.cluster.pods) > _MAX_PODS_FOR_FULL_REPLAY
    if newest_day and large:
        options = dataclasses.replace(setting.options, survive="none", surge=False)
        setting = dataclasses.replace(setting, options=options, rough=not setting.pools)
    advice = history.advice(setting.whole, newest_day) if history else []
    unpatchable = None if newest_day and large else setting.unpatchable
    refusals = safeguards.refusals(advice, unpatchable) if is_kubernetes else []
    draft = _draft(setting, advice, refusals, newest_day)
    for _ in range(_MAX_REVISIONS if is_kubernetes else 0):
        if stuck := draft.sequencing.stuck_workloads:
            refusals = [*refusals, *(Refusal(*each) for each in stuck.items())]
            setting = dataclasses.replace(setting, cordoned=())
        elif stuck := draft.sequencing.stuck_nodes:
            safeguards = dataclasses.replace(safeguards, pinned={**safeguards.pinned, **stuck})
            # With the same cordon the rollouts go as before, and no other node gets stuck.
            cordoned = draft.layout.cordoned
            setting = dataclasses.replace(setting, safeguards=safeguards, cordoned=cordoned)
        elif draft.layout.evictions and _leaves_pods_waiting(draft):
            setting = dataclasses.replace(setting, evicts=False)
        else:
            break
        draft = _draft(setting, advice, refusals, newest_day)
    if _leaves_pods_waiting(draft) and draft.sequencing.waiting_at_best:
        why = "there is room in all, but the rollouts leave gaps that are too small for it"
        layout = with_unplaced(draft.layout, draft.sequencing.waiting_at_best, why)
        return dataclasses.replace(draft, layout=layout)
    return draft


def _leaves_pods_waiting(draft: _Draft) -> bool:
    """Whether the layout has a place for every pod, which the steps do not reach."""
    return bool(draft.sequencing.still_waiting) and not draft.layout.unplaced


def _draft(
    setting: _Setting, advised: list[Recommendation], refusals: list[Refusal], newest_day: int
) -> _Draft:
    history, options, pools = setting.history, setting.options, setting.pools
    sized = without_refused(advised, refusals)
    advice, demand = sized, setting.planned(sized, _peaks(sized, history))
    nodes = _find_nodes(demand, pools, setting, sized)
    small, overcommit = small_node(nodes.layout), None
    # The plain plan says what overcommit would save, but its replay has no need of that.
    if history and small and (options.pool_memory or not newest_day):
        overcommit = overcommit_memory(
            setting.cluster, history, sized, small, options.pool_risk, options.seed, newest_day
        )
    if options.pool_memory and overcommit and small and overcommit.safety_factor is not None:
        advice, demand = (
            overcommit.advice,
            setting.planned(overcommit.advice, _peaks(sized, history)),
        )
        nodes = _find_nodes(demand, at_least(small, pools), setting, advice)
    layout = renumbered(nodes.layout, {node.name for node in setting.whole.nodes})
    sequencing = Sequencing()
    if not newest_day:
        today, blocking = setting.today({}), setting.safeguards.blocking
        sequencing = sequence(today, layout, advice, blocking, surge=options.surge)
    return _Draft(sized, advice, refusals, overcommit, demand, nodes, layout, sequencing)


def _find_nodes(
    demand: Demand, pools: Sequence[NodePool], setting: _Setting, advice: Sequence[Recommendation]
) -> NodePlan:
    options = setting.options
    resized = {each.workload for each in advice if changes_something(each)}
    terms = ConsolidationTerms(
        survive=options.survive,
        pinned=setting.safeguards.pinned,
        is_resized=lambda pod: pod.workload in resized,
        may_move=setting.safeguards.eviction.may_move,
        spanning=set() if options.survive == "none" else spanning_zones(demand.cluster),
        at_peak_only=demand.pod_set.at_peak_only,
        rough=setting.rough,
        evicts=setting.evicts,
        cordoned=setting.cordoned,
        uncordons=options.platform is KUBERNETES,
    )
    return find_nodes(demand, pools, terms, options)


def _baseline(today: Demand, draft: _Draft, setting: _Setting) -> NodePlan | None:
    """The cluster as dumped or, without nodes, today's requests packed as the plan's are."""
    if setting.whole.nodes:
        return NodePlan(as_dumped(today.cluster), functools.partial(todays_costs, today))
    if not any(pod.spec.requests() for pod in today.pods):
        return None
    packed = _find_nodes(today, setting.pools, setting, []) if draft.advice else draft.nodes
    return dataclasses.replace(packed, layout=renumbered(packed.layout, ()))


def _fluid_costs(
    draft: _Draft,
    baseline: NodePlan | None,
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
    if draft.nodes.adds_nodes and draft.demand.cluster.nodes:
        sized, pooled = fluid_costs(draft.nodes.costs, stages[2:])
    return [*costs[:3], costs[2]], sized - pooled


def _peaks(
    advice: Sequence[Recommendation], history: History | None, *, current: bool = False
) -> dict[str, int]:
    """What also scales on another metric, as under KEDA, needs at least its recorded peak."""
    peaks = ((e.workload, e.current_peak_replicas if current else e.peak_replicas) for e in advice)
    found = {workload: peak for workload, peak in peaks if peak is not None}
    for workload, counts in (
        history.replicas.replicas.items() if history and history.replicas else ()
    ):
        found[workload] = max(found.get(workload, 0), int(counts.max()))
    return found
