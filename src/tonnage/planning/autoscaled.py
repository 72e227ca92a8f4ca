"""`tonnage plan` where autoscalers choose the nodes: two replays, and their mean costs."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tonnage.allocation.charges import Charges
from tonnage.allocation.holding import MeanUsage
from tonnage.autoscaling.cost_meter import CostMeter
from tonnage.autoscaling.credibility import disagreements, short_history
from tonnage.autoscaling.history import NO_COUNTS, STILL_STEPS, ReplicaHistory
from tonnage.autoscaling.prices import PriceList
from tonnage.autoscaling.replay import replay_cluster
from tonnage.autoscaling.replicas import Advice
from tonnage.autoscaling.result import ReplayResult
from tonnage.autoscaling.settings import Pools, find_pools, is_autoscaled, without_removals
from tonnage.autoscaling.timeline import Watcher
from tonnage.autoscaling.tuning import Tuner
from tonnage.model.cluster import Cluster
from tonnage.model.node_autoscalers import NodeGroup
from tonnage.model.recommendation import Recommendation, Refusal
from tonnage.model.result import Doubt
from tonnage.model.wording import some
from tonnage.planning import assumptions, result_rows
from tonnage.planning.doubts import about_the_dump
from tonnage.planning.holdout import Replay, overruns
from tonnage.planning.memory_overcommit import overcommit_memory, small_node
from tonnage.planning.node_layout import Layout, as_dumped
from tonnage.planning.options import PlanOptions
from tonnage.planning.owners import LayoutCharger, mean_usage
from tonnage.planning.pod_demand import demand_of
from tonnage.planning.replayed_side import ReplayedSide
from tonnage.planning.resizing import Resizer, changes_something, without_refused
from tonnage.planning.result import After, Autoscaling, PlanResult, Totals, UnchangedWorkload
from tonnage.planning.safeguards import (
    Safeguards,
    Unpatchable,
    foreign_nodes,
    safeguards_of,
    with_platforms_kept,
)
from tonnage.planning.savings import split_by_value
from tonnage.planning.serverless import Serverless
from tonnage.planning.steps import Sequencing, in_stages, resize_steps, sequence
from tonnage.planning.usage_history import History
from tonnage.scheduling.caveats import cluster_profile, unmodelled
from tonnage.scheduling.node_classes import NodeClasses, NodeIndex

#: How often to plan again without the resizes that find no room.
_MAX_REVISIONS = 3


@dataclass(frozen=True)
class _Run:
    """One replay, of the cluster with some recommendations applied."""

    advice: Advice
    result: ReplayResult
    side: ReplayedSide
    #: At its fullest.
    layout: Layout
    charges: Charges | None


@dataclass(frozen=True)
class _Replayer:
    cluster: Cluster
    history: ReplicaHistory
    pools: Pools
    load: float
    seed: int
    by: str | None
    usage: MeanUsage | None

    def run(self, advice: Sequence[Recommendation] = ()) -> _Run:
        applied, side = Advice(advice, Resizer(advice).cluster(self.cluster)), ReplayedSide()
        meter = None
        if self.by:
            meter = CostMeter(self.history, self.pools, self.load, self.by, self.usage)
        watchers: list[Watcher] = [side, meter] if meter else [side]
        arguments = self.history, self.pools, self.load, self.seed, watchers
        result = replay_cluster(self.cluster, applied if advice else None, *arguments)
        names = {node.name for node in self.cluster.nodes}
        return _Run(
            applied, result, side, side.layout(result, names), meter.charges() if meter else None
        )

    def at_peak(self, of: ReplayResult) -> "_Replayer":
        step = int(np.argmax([each.pods for each in of.timeline]))
        return dataclasses.replace(self, history=self.history.part(step, 1), by=None)


def is_replayed(cluster: Cluster, options: PlanOptions) -> bool:
    """Nodes that the user describes replace today's, and their autoscalers with them."""
    return bool(cluster.workloads) and not options.node_types and is_autoscaled(cluster)


def plan_autoscaled(
    whole: Cluster,
    history: History | None,
    options: PlanOptions,
    ceilings: Mapping[tuple[str, str], float],
    unpatchable: Unpatchable,
) -> PlanResult[Any]:
    """`ceilings` has the CPUs that each container's threads can use, where that is known."""
    # 1. Find the autoscalers, the replica counts, and what must stay as it is.
    if history is not None:
        whole = dataclasses.replace(whole, workloads=history.matching.workloads)
    serverless = Serverless(whole, options.rates)
    cluster = with_platforms_kept(serverless.machines, (), options.architectures)
    safeguards = safeguards_of(cluster, options)
    safeguards = dataclasses.replace(safeguards, tied={**serverless.tied, **safeguards.tied})
    pools = find_pools(cluster, PriceList(options.catalog, options.rates))
    recorded = _replica_history(history)
    counts = dataclasses.replace(recorded, replicas=serverless.on_machines(recorded.replicas))
    load = history.sizing.load if history else 1
    replayer = _Replayer(
        cluster, counts, pools, load, options.seed, options.by, mean_usage(history)
    )

    # 2. Replay today's requests. With nothing to change, or pods that the dump may lack, no node
    # is taken to go.
    holds_nodes = history is None or safeguards.partial
    held = dataclasses.replace(replayer, pools=without_removals(pools)) if holds_nodes else replayer
    before = held.run()

    # 3. Replay the recommendations that can be carried out.
    advised = history.advice(whole) if history else []
    refusals = safeguards.refusals(advised, unpatchable)
    after, sequencing = _workable_run(held, before, advised, refusals, safeguards, options)
    sized, unpooled, pooling = list(after.advice.recommendations), after, None
    if history and options.pool_memory and (small := small_node(after.layout)):
        overcommit = overcommit_memory(
            cluster, history, sized, small, options.pool_risk, options.seed
        )
        if overcommit.safety_factor is not None:
            pooled = overcommit.advice
            after, sequencing = _workable_run(held, before, pooled, refusals, safeguards, options)
        saving = unpooled.result.hourly_cost - after.result.hourly_cost
        pooling = result_rows.pooling(cluster, sized, overcommit, saving, options)
    advice = list(after.advice.recommendations)

    # 4. Try changes to the autoscalers, and test the sizes on days that they did not see.
    changes, settled = [], before.result
    if not safeguards.partial:
        tuner = Tuner(
            cluster, after.advice, counts, pools, after.result, options.seed, options.executor
        )
        changes = tuner.options(safeguards.pinned)
        settled = settled if history else tuner.unchanged
    holdout = _holdout(held, before, history, whole, refusals, options) if history else None

    # 5. Report.
    virtual = serverless.at_mean_counts(recorded.replicas)
    layout = serverless.added_to(after.layout)
    old, old_nodes = before.side.describe(
        before.result, serverless.added_to(before.layout), virtual
    )
    new, new_nodes = after.side.describe(after.result, layout, virtual)
    owned = {name for each in pools.managed for name in each.members}
    fixed = [node for node in cluster.nodes if not (node.name in owned or node.ailment)]
    bound = min(after.side.lower_bound_cost(pools, fixed) + virtual.hourly_cost, new.hourly_cost)
    caveats = unmodelled(cluster, cluster_profile(cluster), after.layout.pods)
    doubts = [
        *about_the_dump(safeguards, caveats),
        *_doubts(history, settled, after.result, cluster, pools),
        *_foreign_rollouts(cluster, sequencing),
        *after.result.doubts,
        *(e for e in before.result.doubts if all(e.about != d.about for d in after.result.doubts)),
    ]
    if options.survive != "none" and options.buys_partial_cover:
        reason = (
            f"No room is kept for the loss of a {options.survive}: its pods wait for new nodes."
        )
        doubts.append(Doubt("failover", reason))
    assumed = [
        *assumptions.about_sizing(layout.pods, history, advice, holds_room=False),
        *assumptions.about_costs(serverless.types, options),
        *assumptions.about_autoscalers(),
        *after.result.assumptions,
    ]
    mean_pods = {key: float(each.mean()) for key, each in counts.replicas.items()}
    fees = LayoutCharger(whole, history, options)(virtual) or Charges()
    return PlanResult(
        before=old,
        after=After(**vars(new), lower_bound_cost=round(bound, 6)),
        method="autoscaler-replay",
        survive="none",
        by_scheduler=Totals(new.nodes, new.hourly_cost, new.unplaced),
        by_consolidation=None,
        savings=split_by_value(
            (before.result.hourly_cost, unpooled.result.hourly_cost, after.result.hourly_cost),
            sized,
            ceilings,
            before.layout.pods,
            options.rates,
        ),
        autoscaling=Autoscaling(
            _bare(before.result), _bare(after.result), changes, bool(counts.replicas)
        ),
        charges=(before.charges and before.charges + fees, after.charges and after.charges + fees),
        doubts=doubts,
        steps=resize_steps(sequencing),
        left_alone=[UnchangedWorkload(each.workload, each.reason) for each in refusals],
        recommendations=advice,
        changes=result_rows.workload_changes(
            cluster, after.advice.cluster, layout.pods, options.rates, mean_pods
        ),
        findings=[],
        assignments=result_rows.assignments(layout, ()),
        nodes=new_nodes,
        nodes_before=old_nodes,
        removals=[],
        kept=[],
        unplaced=layout.unplaced,
        exposures=[],
        replay=holdout,
        pooling=pooling,
        unmodelled=caveats,
        assumptions=list(dict.fromkeys(assumed)),
        skipped=[
            *before.result.skipped,
            *serverless.skipped,
            *(history.matching.skipped if history else []),
        ],
        daily_usage=result_rows.daily_usage(history) if history else {},
    )


def _replica_history(history: History | None) -> ReplicaHistory:
    if history and history.replicas and history.replicas.replicas:
        return history.replicas
    start = history.replicas.start_seconds if history and history.replicas else 0
    return ReplicaHistory(start, STILL_STEPS, {})


def _workable_run(
    replayer: _Replayer,
    before: _Run,
    advised: Sequence[Recommendation],
    refusals: list[Refusal],
    safeguards: Safeguards,
    options: PlanOptions,
) -> tuple[_Run, Sequencing]:
    """Adds to `refusals` each resize whose rollout or new size finds no room."""
    waited = {each.workload: each.hours for each in before.result.pending_workloads}
    confined = confined_workloads(replayer.cluster, replayer.pools, before.result)
    for revisions_left in reversed(range(_MAX_REVISIONS + 1)):
        advice = without_refused(advised, refusals)
        if not any(map(changes_something, advice)):
            break
        sequencing = _sequencing(replayer.cluster, advice, confined, safeguards, options)
        stuck = sequencing.stuck_workloads
        if not stuck:
            run, resized = replayer.run(advice), set(sequencing.order)
            stuck = {
                each.workload: f"there is no room for its new size: {each.reason}"
                for each in run.result.pending_workloads
                if each.workload in resized and each.hours > waited.get(each.workload, 0)
            }
            if not (stuck and revisions_left):
                return run, sequencing
        elif revisions_left == 1:
            # The rest may well stall in turn, and the last round has to reach its replay.
            why = "no order was found in which the fixed nodes have room for its rollout"
            stuck = dict.fromkeys(confined.intersection(in_stages(advice)), why) | stuck
        refusals += [Refusal(*each) for each in stuck.items()]
    unchanged = Advice(without_refused(advised, refusals), replayer.cluster)
    return dataclasses.replace(before, advice=unchanged), Sequencing()


def confined_workloads(cluster: Cluster, pools: Pools, replay: ReplayResult) -> set[str]:
    """Those for whose rollout no autoscaler would add a node."""
    full = {each.name for each in replay.limits if each.kind in ("pool-limit", "group-maximum")}
    growing = [
        each.pool
        for each in pools.managed
        if each.pool.name not in full
        and not (isinstance(each.rules, NodeGroup) and len(each.members) >= each.rules.max_size)
    ]
    offered = [
        node_type.node("", zone or None)
        for pool in growing
        for node_type in pool.node_types
        for zone in pool.zones_of(node_type)
    ]
    classes, confined = NodeClasses(NodeIndex(offered)), set()
    for workload in cluster.workloads:
        node_class = classes.of(workload.template)
        if workload.per_node or not (node_class.selected & node_class.tolerated).any():
            confined.add(workload.key)
    return confined


def _sequencing(
    cluster: Cluster,
    advice: Sequence[Recommendation],
    confined: set[str],
    safeguards: Safeguards,
    options: PlanOptions,
) -> Sequencing:
    """The confined workloads go first, since their trial starts from today's cluster."""
    found = Sequencing()
    own = [each for each in advice if each.workload in confined]
    if any(map(changes_something, own)):
        today = demand_of(cluster, dataclasses.replace(options, replicas="current"), {})
        found = sequence(today, as_dumped(cluster), own, safeguards.blocking, surge=options.surge)
    found.order += in_stages(each for each in advice if each.workload not in confined)
    return found


def _holdout(
    replayer: _Replayer,
    before: _Run,
    history: History,
    whole: Cluster,
    refusals: Sequence[Refusal],
    options: PlanOptions,
) -> Replay | None:
    """The newest days, on the nodes of the peak under advice that did not see them."""
    if not (days := history.held_out_days):
        return None
    peak = replayer.at_peak(before.result)
    advice = without_refused(history.advice(whole, days), refusals)
    layout = peak.run(advice).layout
    if options.pool_memory and (small := small_node(layout)):
        arguments = advice, small, options.pool_risk, options.seed, days
        layout = peak.run(overcommit_memory(replayer.cluster, history, *arguments).advice).layout
    return Replay(days, overruns(before.layout, history), overruns(layout, history))


def _doubts(
    history: History | None,
    before: ReplayResult,
    after: ReplayResult,
    cluster: Cluster,
    pools: Pools,
) -> Iterator[Doubt]:
    if history is None or not (history.replicas and history.replicas.replicas):
        cause = NO_COUNTS if history else "no usage was given; add --usage or --prometheus"
        reason = f"The costs are those of the input's moment, and not of a month, since {cause}."
        yield Doubt("replica counts", reason)
    else:
        yield from short_history(after)
    if queued := [key for key, gang in cluster.gangs.items() if gang.queued]:
        yield Doubt(
            "queued jobs", f"The nodes for {some(queued)}, now queued, are in neither cost."
        )
    yield from disagreements(before, cluster, pools)
    waited = {each.workload: each.hours for each in before.pending_workloads}
    waiting = after.pending_workloads
    if longer := [each.workload for each in waiting if each.hours > waited.get(each.workload, 0)]:
        yield Doubt("pending pods", f"The pods of {some(longer)} wait for a node more than today.")


def _foreign_rollouts(cluster: Cluster, sequencing: Sequencing) -> Iterator[Doubt]:
    """No cordon can guard these, as it does on fixed nodes, since nodes come and go."""
    foreign = foreign_nodes(cluster.pods, cluster.nodes)
    if exposed := [key for key in sequencing.order if key in foreign]:
        yield Doubt(
            "systems and architectures",
            f"New pods of {some(exposed)} may land on a system or architecture that they do not "
            "run on today. Give them a nodeSelector first, or name with --arch what all run on.",
        )


def _bare(result: ReplayResult) -> ReplayResult:
    """Without what the plan itself lists."""
    return dataclasses.replace(result, doubts=[], assumptions=[], skipped=[])
