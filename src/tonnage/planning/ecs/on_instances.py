"""The plan for container instances: the common planner, with ECS's rules and in its words."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tonnage.engine import reasons
from tonnage.model.cluster import Cluster
from tonnage.model.ecs import UNNAMED_CLUSTER
from tonnage.model.nouns import NOUNS
from tonnage.model.recommendation import Recommendation
from tonnage.model.resources import CPU, UNLIMITED
from tonnage.model.wording import some
from tonnage.planning.ecs.instances import (
    REGISTERED_SHARE,
    UNREGISTERED_MIB,
    Registry,
    uses_interface,
)
from tonnage.planning.ecs.reservations import CPU_UNITS, INTERFACES
from tonnage.planning.ecs.strategies import StrategyScorer, step_of
from tonnage.planning.ecs.tasks import Translator, lacks_maximum, task_of
from tonnage.planning.options import PlanOptions
from tonnage.planning.planner import plan_nodes
from tonnage.planning.result import PlanResult
from tonnage.planning.usage_history import History
from tonnage.scheduling.caveats import Unmodelled
from tonnage.scheduling.messages import KUBERNETES_WORDS, Vocabulary
from tonnage.scheduling.snapshot import Platform

_WORDS = Vocabulary(
    reasons={
        **KUBERNETES_WORDS.reasons,
        reasons.NOT_NAMED: "instance(s) are not the one that it is tied to",
        reasons.NODE_AFFINITY: "instance(s) didn't meet its placement constraints",
        reasons.ANTI_AFFINITY: "instance(s) run a task that it must stay away from",
        reasons.EXISTING_ANTI_AFFINITY: "instance(s) run a task that must stay away from it",
        reasons.POD_AFFINITY: "instance(s) run no task of the group that it must be near",
        reasons.PORTS: "instance(s) have its host port taken",
        reasons.UNSCHEDULABLE: "instance(s) are draining or disconnected",
    },
    nouns={CPU_UNITS: "CPU units", INTERFACES: "network interfaces"},
    short_as={CPU_UNITS: CPU},
    constraints="placement constraints",
    no_controller="is a standalone task, which nothing starts again",
    units=NOUNS["ecs"],
)


@dataclass(frozen=True)
class _TranslatedHistory(History):
    """Its workloads are the translated ones, but advice is about the tasks as they are written."""

    written: History

    def advice(self, cluster: Cluster, newest_day: int = 0) -> list[Recommendation]:
        return self.written.advice(cluster, newest_day)


class Translation(NamedTuple):
    """An ECS cluster and the options for it, in the terms of the scheduler."""

    cluster: Cluster
    options: PlanOptions
    registry: Registry
    #: By workload, what keeps it from being placed with certainty.
    unresolved: Mapping[str, list[str]]


def translate(cluster: Cluster, options: PlanOptions) -> Translation:
    registry = Registry(cluster.nodes, cluster.workloads, options)
    nodes = registry.nodes()
    platform = Platform(functools.partial(StrategyScorer, seed=options.seed), _WORDS)
    options = dataclasses.replace(registry.options(), platform=platform)
    translator = Translator(nodes, cluster.workloads, options)
    workloads = [translator.workload(each) for each in cluster.workloads]
    pods = [pod for each in workloads for pod in each.pods]
    translated = dataclasses.replace(cluster, nodes=nodes, workloads=workloads, pods=pods)
    return Translation(translated, options, registry, translator.unresolved)


def plan_instances(
    cluster: Cluster,
    history: History | None,
    options: PlanOptions,
    ceilings: Mapping[tuple[str, str], float],
) -> PlanResult[Any]:
    translated, options, registry, unresolved = translate(cluster, options)
    if history is not None:
        matching = dataclasses.replace(history.matching, workloads=translated.workloads)
        fields = vars(dataclasses.replace(history, matching=matching))
        history = _TranslatedHistory(**fields, written=history)
    result = plan_nodes(translated, history, options, ceilings)
    return dataclasses.replace(
        _with_causes(result, unresolved),
        unmodelled=[
            *_unresolved(cluster, unresolved),
            *_unmodelled(translated, options, result),
        ],
        assumptions=[*result.assumptions, *_assumptions(cluster, registry, options, result)],
    )


def _with_causes(result: PlanResult[Any], unresolved: Mapping[str, list[str]]) -> PlanResult[Any]:
    """A task with a constraint that cannot be resolved stays, and that is the reason."""
    causes = {workload: "; ".join(each) for workload, each in unresolved.items()}
    pins = {
        each.node: f"{each.pod} is left in place, since {causes[each.workload]}"
        for each in result.assignments
        if each.workload in causes
    }
    return dataclasses.replace(
        result,
        unplaced=[
            dataclasses.replace(each, reason=causes.get(each.workload) or each.reason)
            for each in result.unplaced
        ],
        kept=[
            dataclasses.replace(each, reason=pins[each.node], pinned=True)
            if each.node in pins
            else each
            for each in result.kept
        ],
    )


def _unresolved(cluster: Cluster, unresolved: Mapping[str, list[str]]) -> Iterator[Unmodelled]:
    for workload in cluster.workloads:
        task = task_of(workload)
        stays = "its tasks stay on the instances that they run on"
        outcome = "it gets room on every instance" if task.daemon else stays
        for cause in unresolved.get(workload.key, ()):
            yield Unmodelled(f"{cause}, so {outcome}", [workload.key])
        for rule in task.strategies:
            if step_of(rule) is None:
                named = f"{rule.type} {rule.argument or ''}".strip()
                yield Unmodelled(f"the strategy '{named}', which is passed over", [workload.key])
        if lacks_maximum(workload):
            what = "the autoscaler's maximum, which is not in the input"
            yield Unmodelled(what, [workload.key])
        if task.launch_type == "MANAGED_INSTANCES":
            what = "Managed Instances, which AWS chooses and charges a fee for"
            yield Unmodelled(what, [workload.key])


def _unmodelled(
    cluster: Cluster, options: PlanOptions, result: PlanResult[Any]
) -> Iterator[Unmodelled]:
    sizes = [(node.type_name, node.allocatable) for node in cluster.nodes]
    sizes += [(each.name, each.allocatable) for each in options.node_types]
    sizes += [(each.name, each.allocatable) for each in options.catalog]
    unlimited = {name for name, amounts in sizes if amounts[INTERFACES] == UNLIMITED}
    types = sorted(unlimited.intersection(node.node_type for node in result.nodes))
    if types and (users := [each.key for each in cluster.workloads if uses_interface(each)]):
        what = (
            f"how many awsvpc tasks {some(types)} can run, which without trunking is as few as 2 "
            f"(--catalog aws knows it, and --nodes takes {INTERFACES}=N)"
        )
        yield Unmodelled(what, users)


def _assumptions(
    cluster: Cluster, registry: Registry, options: PlanOptions, result: PlanResult[Any]
) -> Iterator[str]:
    if len(names := {each.namespace for each in cluster.workloads} - {UNNAMED_CLUSTER}) > 1:
        yield f"The services of {some(sorted(names))} are planned as one cluster."
    used = {node.node_type for node in result.nodes}
    listed = {each.name for each in options.catalog}
    if new := sorted(used & listed - registry.memory_bytes.keys()):
        yield (
            f"{some(new)} is taken to register 1,024 CPU units a vCPU, and {REGISTERED_SHARE:.0%} "
            f"of its memory less {UNREGISTERED_MIB} MiB. Subtract any ECS_RESERVED_MEMORY yourself."
        )
    seen = [f"{n} on {name}" for name, n in registry.interfaces_seen().items() if name in used]
    if seen and any(map(uses_interface, cluster.workloads)):
        yield (
            f"No instance gets more awsvpc tasks than its type runs today ({some(seen)}); "
            "--catalog aws knows the real limit."
        )
    if cluster.nodes and result.changes:
        yield "A resized task is counted on its old instance, though its deployment may move it."
    if options.surge and any(each.surge for each in cluster.workloads):
        yield (
            "Any one deployment has room for what its maximumPercent allows, unless its "
            "minimumHealthyPercent lets a task stop first; --no-surge drops this."
        )
    yield "Where a strategy leaves a tie or is random, the instance is one draw; see --seed."
