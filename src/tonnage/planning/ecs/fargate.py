"""Fargate: no nodes, and a bill for each task by its size."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from tonnage.model.cluster import Cluster
from tonnage.model.ecs import MIB_PER_GB, UNITS_PER_VCPU, FargateSize, smallest_fargate_size
from tonnage.model.node import Node
from tonnage.model.pod import PodSpec
from tonnage.model.prices import UnitRates
from tonnage.model.recommendation import Recommendation
from tonnage.model.replicas import new_replicas
from tonnage.model.resources import CPU, MEMORY, MIB, Allocated, gpu_count
from tonnage.model.wording import some
from tonnage.model.workload import Workload
from tonnage.planning import assumptions, result_rows
from tonnage.planning.ecs.reservations import CPU_UNITS, reserving
from tonnage.planning.ecs.tasks import task_of
from tonnage.planning.holdout import Replay, overruns
from tonnage.planning.node_layout import Layout, Unplaced
from tonnage.planning.options import PlanOptions
from tonnage.planning.resizing import Resizer
from tonnage.planning.result import (
    After,
    Assignment,
    FargateService,
    PlanResult,
    Side,
    Totals,
    WorkloadChange,
)
from tonnage.planning.savings import Savings
from tonnage.planning.usage_history import History
from tonnage.rightsize.advice import full_advice


class _Bill(NamedTuple):
    """For one service."""

    size: FargateSize
    tasks: float
    hourly_cost: float


def plan_fargate(
    cluster: Cluster,
    history: History | None,
    options: PlanOptions,
    ceilings: Mapping[tuple[str, str], float],
) -> PlanResult[Any]:
    advice, mean_tasks = _advice(cluster, history)
    resizer, rates = Resizer(advice), options.rates
    refused = {each.key: why for each in cluster.workloads if (why := _refusal(each))}
    workloads = [_as_billed(each) for each in cluster.workloads if each.key not in refused]
    olds, news, unusable = [], [], 0.0
    for each in workloads:
        old_tasks, new_tasks = mean_tasks.get(each.key, (_steady(each), _steady(each)))
        olds.append(_bill(each, each.template, old_tasks, rates))
        news.append(_bill(each, resizer.spec(each.key, each.template), new_tasks, rates))
        unusable += _unusable_cost(each, olds[-1], news[-1], ceilings, rates)
    tasks = [(each.key, key) for each in cluster.workloads for key in _task_keys(each)]
    unplaced = [Unplaced(key, owner, refused[owner]) for owner, key in tasks if owner in refused]
    before, after = _side(olds, len(unplaced)), _side(news, len(unplaced))
    saving = before.hourly_cost - after.hourly_cost
    rows = list(zip(workloads, olds, news, strict=True))
    return PlanResult(
        before=before,
        after=After(**vars(after), lower_bound_cost=after.hourly_cost),
        method="fargate",
        survive="none",
        by_scheduler=Totals(0, after.hourly_cost, after.unplaced),
        by_consolidation=None,
        savings=Savings(round(unusable, 6), round(saving - unusable, 6), 0.0, 0.0, 0.0),
        recommendations=advice,
        changes=[_change(each, old, new) for each, old, new in rows if old.size != new.size],
        findings=[],
        assignments=[
            Assignment(key, owner, None, None if owner in refused else "fargate")
            for owner, key in tasks
        ],
        nodes=[],
        nodes_before=[],
        fargate=[_service(*row) for row in rows],
        removals=[],
        kept=[],
        unplaced=unplaced,
        exposures=[],
        replay=_replay(cluster, workloads, history),
        pooling=None,
        unmodelled=[],
        assumptions=[
            *assumptions.about_sizing([], history, advice),
            *_assumptions(workloads, mean_tasks, history, rates),
        ],
        skipped=[],
        daily_usage=result_rows.daily_usage(history) if history and history.matching.series else {},
    )


def task_price(workload: Workload, rates: UnitRates) -> float | None:
    """Per hour, for one task. None for one that Fargate would not run."""
    if _refusal(workload):
        return None
    return _bill(workload, _as_billed(workload).template, 1, rates).hourly_cost


def _advice(
    cluster: Cluster, history: History | None
) -> tuple[list[Recommendation], dict[str, tuple[float, float]]]:
    """Also each autoscaled service's mean count, since smaller tasks may mean more of them."""
    if history is None:
        return [], {}
    advice = full_advice(history.summary, history.matching, cluster, history.sizing)
    return advice.recommendations, {
        each.workload: (each.current_mean_replicas, each.mean_replicas)
        for each in advice.replicas
        if each.autoscaler is not None and each.current_mean_replicas is not None
    }


def _refusal(workload: Workload) -> str | None:
    task = task_of(workload)
    if not (task.cpu.amount and task.memory.amount):
        return "Fargate bills by the task's cpu and memory, and the input does not give both"
    if smallest_fargate_size(task.cpu.amount, task.memory.amount, task.windows) is None:
        return "it is larger than any Fargate size"
    if gpu_count(workload.template.requests()):
        return "Fargate has no GPUs"
    return "Fargate runs no daemon services" if task.daemon else None


def _as_billed(workload: Workload) -> Workload:
    return replace(workload, template=reserving(workload.template, task_of(workload).cpu.amount))


def _steady(workload: Workload) -> int:
    return max(workload.replicas, workload.autoscaler.min_replicas if workload.autoscaler else 0)


def _task_keys(workload: Workload) -> list[str]:
    live = workload.live_pods[: _steady(workload)]
    return [pod.key for pod in (*live, *new_replicas(workload, _steady(workload) - len(live)))]


def _size(workload: Workload, spec: PodSpec) -> FargateSize:
    stated = FargateSize(spec.pod_requests[CPU_UNITS], spec.pod_requests[MEMORY] // MIB)
    return smallest_fargate_size(*stated, task_of(workload).windows) or stated


def _platform(workload: Workload) -> str:
    task = task_of(workload)
    return "windows" if task.windows else "arm" if task.architecture == "ARM64" else "x86"


def _bill(workload: Workload, spec: PodSpec, tasks: float, rates: UnitRates) -> _Bill:
    size, (per_vcpu, per_gb) = _size(workload, spec), rates.fargate(_platform(workload))
    each = per_vcpu * size.cpu_units / UNITS_PER_VCPU + per_gb * size.memory_mib / MIB_PER_GB
    return _Bill(size, tasks, tasks * each)


def _unusable_cost(
    workload: Workload,
    old: _Bill,
    new: _Bill,
    ceilings: Mapping[tuple[str, str], float],
    rates: UnitRates,
) -> float:
    """What is saved on vCPUs that the task's threads could never use."""
    running = [each for each in workload.template.containers if each.role != "init"]
    usable = sum(ceilings.get((workload.key, each.name), float("inf")) for each in running)
    old_vcpus, new_vcpus = (bill.size.cpu_units / UNITS_PER_VCPU for bill in (old, new))
    per_vcpu, _ = rates.fargate(_platform(workload))
    return max(old_vcpus - max(usable, new_vcpus), 0) * per_vcpu * old.tasks


def _side(bills: Sequence[_Bill], unplaced: int) -> Side:
    return Side(
        nodes=0,
        hourly_cost=round(sum(each.hourly_cost for each in bills), 6),
        unplaced=unplaced,
        cpu_request_cores=round(sum(b.tasks * b.size.cpu_units for b in bills) / UNITS_PER_VCPU, 3),
        memory_request_bytes=round(sum(b.tasks * b.size.memory_mib for b in bills) * MIB),
        allocated=Allocated(None, None, None),
        cost_is_estimate=True,
    )


def _change(workload: Workload, old: _Bill, new: _Bill) -> WorkloadChange:
    old_cores, new_cores = (bill.size.cpu_units / UNITS_PER_VCPU for bill in (old, new))
    old_bytes, new_bytes = old.size.memory_mib * MIB, new.size.memory_mib * MIB
    value = round(old.hourly_cost - new.hourly_cost, 6)
    return WorkloadChange(
        workload.key, _steady(workload), old_cores, new_cores, old_bytes, new_bytes, value
    )


def _service(workload: Workload, old: _Bill, new: _Bill) -> FargateService:
    return FargateService(
        workload.key,
        _platform(workload),
        old.tasks,
        *old.size,
        round(old.hourly_cost, 6),
        new.tasks,
        *new.size,
        round(new.hourly_cost, 6),
    )


def _replay(
    cluster: Cluster, workloads: Sequence[Workload], history: History | None
) -> Replay | None:
    if history is None or not (history.held_out_days and history.matching.series):
        return None
    blind = history.advice(cluster, history.held_out_days)
    before, after = (overruns(_as_nodes(workloads, each), history) for each in ([], blind))
    return Replay(history.held_out_days, before, after)


def _as_nodes(workloads: Sequence[Workload], advice: Sequence[Recommendation]) -> Layout:
    """One task of each service, alone on a node of its size."""
    resizer, layout = Resizer(advice), Layout([], [])
    for workload in workloads:
        spec = resizer.spec(workload.key, workload.template)
        layout.nodes.append(Node(workload.key, {r: spec.pod_limits[r] for r in (CPU, MEMORY)}))
        layout.pods += [replace(p, spec=spec, node=workload.key) for p in new_replicas(workload, 1)]
    return layout


def _assumptions(
    billed: Sequence[Workload],
    mean_tasks: Mapping[str, object],
    history: History | None,
    rates: UnitRates,
) -> Iterator[str]:
    for platform in sorted({_platform(each) for each in billed}):
        per_vcpu, per_gb = rates.fargate(platform)
        key = "fargate" if platform == "x86" else f"fargate-{platform}"
        yield (
            f"Fargate on {platform} is estimated at ${per_vcpu:g} a vCPU and ${per_gb:g} a GB, per "
            f"hour; change these with --rates {key}-cpu=...,{key}-memory=..."
        )
    yield "The Fargate cost leaves out extra storage, public addresses, and tasks of a deployment."
    groups: dict[str, list[str]] = defaultdict(list)
    for each in billed:
        task = task_of(each)
        if "FARGATE_SPOT" in task.capacity_providers:
            groups["Fargate Spot is priced as on demand"].append(each.key)
        if _size(each, each.template) != (task.cpu.amount, task.memory.amount):
            groups["A size that Fargate lacks is priced as the next one up"].append(each.key)
        if each.key in mean_tasks:
            groups["The mean count of tasks comes from replaying the autoscaler"].append(each.key)
        elif each.autoscaler:
            groups["Though autoscaled, these are priced at today's count"].append(each.key)
    yield from (f"{what}: {some(keys)}." for what, keys in groups.items())
    if history is not None and history.held_out_days:
        yield "In the replay, one task of each Fargate service counts as an instance."
