"""Plans an ECS cluster's instances and its Fargate tasks apart, and adds the two up."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from tonnage.errors import InputError
from tonnage.model.cluster import Cluster
from tonnage.model.ecs import CLUSTER, SERVICE, UNNAMED_CLUSTER
from tonnage.model.prices import UnitRates
from tonnage.model.result import Skipped
from tonnage.model.wording import some
from tonnage.model.workload import Workload
from tonnage.planning.ecs.fargate import plan_fargate
from tonnage.planning.ecs.on_instances import plan_instances
from tonnage.planning.ecs.tasks import task_of
from tonnage.planning.holdout import Overruns, Replay
from tonnage.planning.options import PlanOptions
from tonnage.planning.result import PlanResult, Side, Totals
from tonnage.planning.savings import Savings
from tonnage.planning.usage_history import History

T = TypeVar("T", bound=Totals)
S = TypeVar("S", bound=Side)


def is_ecs(cluster: Cluster) -> bool:
    """Raises where ECS is mixed with another platform, since they share no machines."""
    ours = [f"{each.key} ({each.origin.file})" for each in cluster.workloads if each.ecs]
    others = [f"{each.key} ({each.origin.file})" for each in cluster.workloads if not each.ecs]
    for node in cluster.nodes:
        (ours if CLUSTER in node.annotations else others).append(
            f"{node.name} ({node.origin.file})"
        )
    if ours and others:
        raise InputError(
            f"the input mixes ECS, such as {ours[0]}, with Kubernetes or Compose, such as "
            f"{others[0]}; plan each on its own"
        )
    return any(each.ecs for each in cluster.workloads)


def plan_ecs(
    cluster: Cluster,
    history: History | None,
    options: PlanOptions,
    ceilings: Mapping[tuple[str, str], float],
) -> PlanResult[Any]:
    workloads, skipped = _with_counts(cluster.workloads)
    has_machines = bool(cluster.nodes or options.node_types or options.catalog)
    on_fargate = [each for each in workloads if runs_on_fargate(each, has_machines)]
    on_instances = [each for each in workloads if not runs_on_fargate(each, has_machines)]
    parts = []
    if cluster.nodes or any(each.replicas for each in on_instances) or not on_fargate:
        _check_instances(cluster, on_instances, has_machines)
        parts.append(plan_instances(*_part(cluster, history, on_instances), options, ceilings))
    elif has_machines:
        reason = "every task runs on Fargate, so no instance is needed"
        skipped.append(Skipped("--catalog" if options.catalog else "--nodes", reason))
    if not parts and options.pool_memory:
        skipped.append(Skipped("--pool-memory", "Fargate tasks share no memory"))
    if not parts and str(options.rates) != str(UnitRates()):
        reason = "cpu, memory and gpu price instances; Fargate's keys are such as fargate-cpu"
        skipped.append(Skipped("--rates", reason))
    if on_fargate:
        parts.append(plan_fargate(*_part(cluster, history, on_fargate), options, ceilings))
    result = _joined(*parts) if parts[1:] else parts[0]
    return dataclasses.replace(
        result,
        changes=sorted(result.changes, key=lambda each: -abs(each.hourly_value)),
        skipped=cluster.skipped + skipped + (history.matching.skipped if history else []),
    )


def _with_counts(workloads: Sequence[Workload]) -> tuple[list[Workload], list[Skipped]]:
    """A definition counts as one task, unless the input shows what runs and it is not among it."""
    idle = {each.key: each for each in workloads if each.kind != SERVICE and not each.pods}
    if len(idle) == len(workloads):
        return list(workloads), []
    skipped = [
        Skipped(each.origin.file, f"no service or task in the input runs {key}, so it gets no room")
        for key, each in idle.items()
    ]
    return [replace(w, replicas=0) if w.key in idle else w for w in workloads], skipped


def runs_on_fargate(workload: Workload, has_machines: bool) -> bool:
    task = task_of(workload)
    if any(pod.node for pod in workload.live_pods):
        return False
    if task.launch_type is None:
        return task.requires_fargate and not (has_machines or task.capacity_providers)
    return task.launch_type == "FARGATE"


def _check_instances(cluster: Cluster, workloads: Sequence[Workload], has_machines: bool) -> None:
    if not has_machines:
        raise InputError(
            f"the input has no container instances for {some([w.key for w in workloads])}; add the "
            "output of aws ecs describe-container-instances, describe them as in "
            "--nodes cpu=16,memory=61Gi,price=0.77, or let --catalog choose"
        )
    names = {node.annotations[CLUSTER] for node in cluster.nodes} - {""}
    if len(names | {w.namespace for w in workloads if w.pods} - {UNNAMED_CLUSTER}) > 1:
        names |= {each.namespace for each in workloads}
        listed = some(sorted(names - {UNNAMED_CLUSTER}))
        raise InputError(f"the input has several ECS clusters ({listed}); plan each on its own")


def _part(
    cluster: Cluster, history: History | None, workloads: list[Workload]
) -> tuple[Cluster, History | None]:
    part = dataclasses.replace(cluster, workloads=workloads)
    if history is None or not workloads:
        return part, None
    keys = {each.key for each in workloads}
    series = {key: rows for key, rows in history.matching.series.items() if key[0] in keys}
    matching = dataclasses.replace(history.matching, workloads=workloads, series=series)
    return part, dataclasses.replace(history, matching=matching)


def _joined(instances: PlanResult[Any], fargate: PlanResult[Any]) -> PlanResult[Any]:
    after = dataclasses.replace(
        _sides(instances.after, fargate.after),
        lower_bound_cost=round(instances.after.lower_bound_cost + fargate.after.hourly_cost, 6),
    )
    before, consolidated = instances.before, instances.by_consolidation
    return dataclasses.replace(
        instances,
        before=_sides(before, fargate.before) if before and fargate.before else None,
        after=after,
        by_scheduler=_totals(instances.by_scheduler, fargate.after),
        by_consolidation=_totals(consolidated, fargate.after) if consolidated else None,
        savings=_savings(instances.savings, fargate.savings),
        recommendations=instances.recommendations + fargate.recommendations,
        changes=instances.changes + fargate.changes,
        assignments=instances.assignments + fargate.assignments,
        fargate=fargate.fargate,
        unplaced=instances.unplaced + fargate.unplaced,
        replay=_replays(instances.replay, fargate.replay),
        assumptions=list(dict.fromkeys(instances.assumptions + fargate.assumptions)),
        daily_usage=instances.daily_usage | fargate.daily_usage,
    )


def _totals(one: T, other: Totals) -> T:
    cost = round(one.hourly_cost + other.hourly_cost, 6)
    return dataclasses.replace(one, hourly_cost=cost, unplaced=one.unplaced + other.unplaced)


def _sides(one: S, other: Side) -> S:
    return dataclasses.replace(
        _totals(one, other),
        cpu_request_cores=round(one.cpu_request_cores + other.cpu_request_cores, 3),
        memory_request_bytes=one.memory_request_bytes + other.memory_request_bytes,
        cost_is_estimate=one.cost_is_estimate or other.cost_is_estimate,
    )


def _savings(one: Savings | None, other: Savings | None) -> Savings | None:
    if one is None or other is None:
        return None
    return Savings(**{k: round(part + vars(other)[k], 6) for k, part in vars(one).items()})


def _replays(one: Replay | None, other: Replay | None) -> Replay | None:
    if one is None or other is None:
        return one or other
    before = _overruns(one.before, other.before) if one.before and other.before else None
    return dataclasses.replace(one, before=before, after=_overruns(one.after, other.after))


def _overruns(one: Overruns, other: Overruns) -> Overruns:
    """Counts and lists add up. Shares are averaged by containers, or for nodes by node-days."""

    def combined(name: str) -> Any:
        first, second = getattr(one, name), getattr(other, name)
        if not name.endswith("_share"):
            return first + second
        a, b = (e.node_days if name.startswith("node") else e.containers for e in (one, other))
        return (first * a + second * b) / max(a + b, 1)

    return Overruns(**{name: combined(name) for name in vars(one)})
