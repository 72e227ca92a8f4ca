"""What a plan takes for granted, in sentences."""

from collections.abc import Collection, Iterator, Sequence

from tonnage.model.node_autoscalers import STATUS_CONFIG_MAP
from tonnage.model.node_labels import pool_name
from tonnage.model.pod import Pod
from tonnage.model.recommendation import Recommendation
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.selectors import ZONE
from tonnage.model.wording import counted, some
from tonnage.planning.node_layout import Layout
from tonnage.planning.node_pools import ASSUMED_ZONES
from tonnage.planning.one_host import about_the_host
from tonnage.planning.options import PlanOptions
from tonnage.planning.pod_demand import Demand
from tonnage.planning.usage_history import History

_REPLICAS = {
    "peak": "the most replicas that its history calls for, or its maximum where that is not known",
    "max": "its maximum of replicas",
}


def about_sizing(
    pods: Sequence[Pod],
    history: History | None,
    advice: Sequence[Recommendation],
    *,
    holds_room: bool = True,
) -> Iterator[str]:
    if history is None:
        yield "No usage was given, so every request stays as it is; add --usage or --prometheus."
    elif (load := history.sizing.load) != 1:
        yield (
            f"At {load:g} times the load, CPU use changes by that factor and memory stays. "
            "No recorded days test such a plan."
        )
    elif not history.held_out_days:
        yield "The plan is untested: a replay needs at least three days of usage."
    unadvised = [
        f"{each.workload} ({each.container}{_only(each)})"
        for each in advice
        if each.cpu_request_cores is None or each.memory_request_bytes is None
    ]
    if unadvised:
        room = ", and room is held for any use above them" if holds_room else ""
        yield f"Without advice, requests stay as they are{room}: {some(unadvised)}."
    specs = {id(pod.spec): pod for pod in pods}.values()
    unsized = {pod.workload for pod in specs if not {CPU, MEMORY} <= pod.spec.requests().keys()}
    if unsized:
        yield f"What has no request and no known use gets no room: {some(sorted(unsized))}."


def _only(advice: Recommendation) -> str:
    if advice.cpu_request_cores is not None:
        return ", memory"
    return "" if advice.memory_request_bytes is None else ", CPU"


def about_costs(estimated: Collection[str], options: PlanOptions) -> Iterator[str]:
    yield from options.rates.assumptions()
    if "fargate" in estimated:
        yield "Pods on Fargate are priced at its rates in us-east-1; change these with --rates."
    if estimated := set(estimated) - {"fargate"}:
        yield (
            f"The price of {some(sorted(estimated))} is an estimate, from {options.rates}; "
            "change these with --rates."
        )


def about_autoscalers() -> Iterator[str]:
    yield (
        "Autoscalers add nodes for failures and rollouts, and keep none spare, so --survive and "
        "--replicas do not apply. Nodes that no autoscaler owns stay."
    )


def about_room(demand: Demand, layout: Layout, options: PlanOptions) -> Iterator[str]:
    cluster, nouns = demand.cluster, options.platform.words.units
    if demand.pod_set.at_peak_only:
        pods = counted(len(demand.pod_set.at_peak_only), f"more {nouns.pod}")
        yield f"Each autoscaled workload has room for {_REPLICAS[options.replicas]} ({pods})."
    if any(each.kind == "CronJob" and each.replicas for each in cluster.workloads):
        yield "Every CronJob has room for one run, all at the same time."
    if options.one_host:
        yield from about_the_host(cluster)
    elif options.survive == "none":
        yield f"No room is kept for the loss of {nouns.a_node}; --survive node keeps it."
    if cluster.nodes and layout.kept and not any(each.ecs for each in cluster.workloads):
        yield "Assignments show one placement that works; after a rollout the scheduler may differ."
    if layout.removals and any(pool_name(node.labels) for node in cluster.nodes):
        yield (
            "The node groups are taken as fixed. If cluster-autoscaler scales them, add its "
            f"ConfigMap, {STATUS_CONFIG_MAP}."
        )
    by_zone = options.survive == "zone" or any(
        each.topology_key == ZONE
        for workload in cluster.workloads
        for each in workload.template.spread
    )
    if by_zone and not cluster.nodes and any(node.zone in ASSUMED_ZONES for node in layout.nodes):
        yield f"New {nouns.node}s are taken to lie in three zones."
