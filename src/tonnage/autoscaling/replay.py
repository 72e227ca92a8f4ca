"""`tonnage replay`: the history in five-minute steps, through the cluster's own autoscalers."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from tonnage import progress
from tonnage.autoscaling.cluster_autoscaler import ClusterAutoscaler
from tonnage.autoscaling.fleet import Fleet
from tonnage.autoscaling.history import ReplicaHistory
from tonnage.autoscaling.karpenter import Karpenter
from tonnage.autoscaling.replicas import Advice, replica_counts
from tonnage.autoscaling.result import ReplayResult
from tonnage.autoscaling.settings import Pools
from tonnage.autoscaling.state import MICROSECONDS, ReplayState
from tonnage.autoscaling.timeline import STEP_HOURS, Timeline, Watcher, recorded_nodes
from tonnage.autoscaling.workloads import WorkloadController
from tonnage.engine.kernel import Longs
from tonnage.engine.ledger import NO_NODE
from tonnage.model.assumed_volumes import with_assumed_volumes
from tonnage.model.cluster import Cluster
from tonnage.model.node_autoscalers import KarpenterPool, NodeGroup
from tonnage.model.result import Doubt, Skipped
from tonnage.model.selectors import HOSTNAME
from tonnage.model.wording import counted, some
from tonnage.scheduling.eviction import unmodelled_features
from tonnage.scheduling.pods import PodOptions, pods_of
from tonnage.scheduling.snapshot import ClusterSnapshot
from tonnage.simulation.controllers.driver import Controller, drive

#: A dump shows another hour than the history's first. It gets this long to adapt, uncounted.
_WARM_UP_STEPS = 24


def replay_cluster(
    cluster: Cluster,
    advice: Advice | None,
    history: ReplicaHistory,
    pools: Pools,
    load: float = 1,
    seed: int = 0,
    watchers: Sequence[Watcher] = (),
) -> ReplayResult:
    """It changes none of its inputs, so one history serves a before and an after."""
    # 1. Decide how many pods each workload wants in each step.
    replicas = replica_counts(cluster, history, advice, load)

    # 2. Put today's nodes, and every pod that will be needed, on one snapshot.
    cluster, serverless = _without_serverless(advice.cluster if advice else cluster)
    counts = {key: each for key, each in replicas.counts.items() if key not in serverless}
    first_step = -_WARM_UP_STEPS if any(pod.node for pod in cluster.pods) else 0
    start = history.seconds_at(first_step)
    state, skipped = starting_state(cluster, pools, counts, start, seed)

    # 3. In each step: the workloads and the scheduler, then the node autoscalers.
    controllers: list[Controller[ReplayState]] = [
        WorkloadController(state, counts, history.start_seconds, first_step)
    ]
    for rules, autoscaler in ((KarpenterPool, Karpenter), (NodeGroup, ClusterAutoscaler)):
        if any(isinstance(each.rules, rules) for each in pools.managed):
            controllers.append(autoscaler(state, pools, start))
    for _ in drive(state, controllers, history.start_seconds * MICROSECONDS - 1):
        state.forget_events()
    timeline = Timeline(history, pools.managed, watchers)
    controllers.append(timeline)
    last_us = history.seconds_at(history.steps - 1) * MICROSECONDS
    with progress.task("Replaying", history.steps * len(controllers)) as advance:
        for _ in drive(state, controllers, last_us):
            advance(1)

    # 4. Add up.
    timeline.close()
    recorded = recorded_nodes(cluster, history) if advice is None and load == 1 else None
    cost, hours = float(timeline.cost.sum()) * STEP_HOURS, history.steps * STEP_HOURS
    by_pool = timeline.pool_costs(state.fleet.launches)
    limits = [*replicas.limits, *state.limits.values()]
    doubts = [*pools.doubts, *history.doubts, *replicas.doubts, *_doubts(state, pools, serverless)]
    return ReplayResult(
        hours=round(hours, 4),
        load=load,
        total_cost=round(cost, 4),
        node_hours=round(float(timeline.nodes.sum()) * STEP_HOURS, 4),
        hourly_cost=round(cost / hours, 6),
        estimated_share=round(float(timeline.estimated_cost) / cost, 4) if cost else 0,
        evictions=int(timeline.evictions.sum()),
        pools=by_pool,
        limits=sorted(limits, key=lambda each: each.timestamp),
        pending_workloads=timeline.pending_workloads(),
        recorded=timeline.beside(*recorded) if recorded else None,
        doubts=doubts,
        assumptions=list(_assumptions(pools, spot=any(each.spot_share for each in by_pool))),
        skipped=[*cluster.skipped, *skipped],
        timeline=timeline.steps(recorded[1] if recorded else None),
    )


def starting_state(
    cluster: Cluster, pools: Pools, counts: Mapping[str, Longs], start_seconds: int, seed: int = 0
) -> tuple[ReplayState, list[Skipped]]:
    # Images are dropped, or the scheduler would favour today's nodes for ever.
    nodes = [
        replace(
            node,
            labels={HOSTNAME: node.name, **node.labels},
            images={},
            hourly_price=pools.prices.price(node)
            if node.hourly_price is None
            else node.hourly_price,
        )
        for node in cluster.nodes
        if not node.ailment
    ]
    peaks = {key: int(each.max()) for key, each in counts.items()}
    found = pods_of(cluster, nodes, PodOptions(scaled=peaks, terminating=False))
    pods = [replace(pod, nominated=None) if pod.nominated else pod for pod in found.pods]
    snapshot = ClusterSnapshot(
        with_assumed_volumes(cluster), nodes, pods, daemon_sets=found.daemon_sets
    )
    snapshot.start_daemons()
    # Larger requests can overfill a node. The pods that came last look for another.
    for node in np.flatnonzero((snapshot.state.free < 0).any(axis=0)).tolist():
        for pod in reversed(snapshot.residents(node)):
            if ((snapshot.free_on(node) < 0) & (snapshot.request_of(pod) > 0)).any():
                snapshot.move([pod], NO_NODE)
    random = np.random.default_rng(seed)
    state = ReplayState(snapshot, Fleet(snapshot, pools, start_seconds, random), random)
    ailing = [
        Skipped(node.origin.file, f"the node {node.name}, which is {node.ailment}")
        for node in cluster.nodes
        if node.ailment
    ]
    return state, [*found.skipped, *ailing]


def _without_serverless(cluster: Cluster) -> tuple[Cluster, set[str]]:
    """The cluster less its virtual nodes and the workloads on them, and those workloads' keys."""
    virtual = {node.name for node in cluster.nodes if node.serverless}
    keys = {pod.workload for pod in cluster.pods if pod.node in virtual and not pod.per_node}
    rest = dataclasses.replace(
        cluster,
        nodes=[node for node in cluster.nodes if node.name not in virtual],
        pods=[pod for pod in cluster.pods if pod.workload not in keys],
        workloads=[each for each in cluster.workloads if each.key not in keys],
    )
    return rest, keys


def _doubts(state: ReplayState, pools: Pools, serverless: set[str]) -> Iterator[Doubt]:
    if types := sorted(state.fleet.unpriced["on-demand"]):
        reason = f"No catalogue prices {some(types)}, so they are estimated at {pools.prices.rates}"
        yield Doubt("prices", f"{reason}. Add --catalog.")
    if types := sorted(state.fleet.unpriced["spot"]):
        reason = f"Spot nodes of {some(types)} are priced as on-demand, which is too high"
        yield Doubt("prices", f"{reason}. Add spot_usd_per_hour to the catalogue.")
    if serverless:
        reason = f"The cost leaves out {some(sorted(serverless))}, whose pods run on virtual nodes."
        yield Doubt("virtual nodes", reason)
    features = unmodelled_features(state.snapshot.cluster, state.snapshot.pods)
    for what in dict.fromkeys(features.values()):
        pods = counted(sum(each == what for each in features.values()), "pod")
        yield Doubt(
            "what is not modelled", f"Not modelled, so the replay never evicts {pods}: {what}."
        )


def _assumptions(pools: Pools, spot: bool) -> Iterator[str]:
    kinds = {type(each.rules) for each in pools.managed}
    if not kinds:
        yield "No node autoscaler is in the input, so the nodes are fixed."
    if KarpenterPool in kinds and not pools.karpenter.stated:
        yield "Karpenter's own settings are not in the input, so it swaps no spot node for another."
    if NodeGroup in kinds and not pools.cluster_autoscaler.defined_in:
        expander = pools.cluster_autoscaler.expanders[0]
        yield f"cluster-autoscaler's flags are not in the input: it has the defaults, {expander}."
    if spot:
        yield "Spot capacity is always there, at one price, and is never interrupted."
    yield from pools.prices.rates.assumptions()
