"""Workloads with measured usage, as tasks that run from their first sample to their last."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tonnage.engine.events.node_pressure import UsageCurves
from tonnage.engine.kernel import Floats, Ints, Longs
from tonnage.errors import InputError
from tonnage.model.job import NO_ESTIMATE, Categories, JobLog, JobPods, constant
from tonnage.model.result import Skipped
from tonnage.model.tier import Tier
from tonnage.model.units import STEPS_PER_DAY
from tonnage.simulation.demand import STEP_US, TaskDemand, TaskResize, new_tasks

MAX_REPLICAS = 2_000_000


class SimulatedService(NamedTuple):
    """A workload's replicas. Amounts are those of one, in millicores and bytes."""

    name: str
    tier: Tier
    priority: int
    cpu_milli: int
    memory_bytes: int
    replicas: int = 1
    #: What Autopilot may make of `replicas`.
    min_replicas: int = 1
    max_replicas: int = 1
    gpu_milli: int = 0
    cpu_limit: float = np.inf
    memory_limit: float = np.inf
    thread_ceiling: float = np.inf
    #: The most that one replica was seen to use.
    peak_cpu_milli: float = 0
    #: By replica: its index into `Services.pods`. Those that Autopilot adds are like the last.
    pods: Sequence[int] = ()


@dataclass(frozen=True, kw_only=True)
class Services:
    """The services of a run, and their measured usage."""

    source: str
    each: Sequence[SimulatedService]
    #: None for the workloads of a usage table, which may run on any node.
    pods: JobPods | None = None
    start_ms: int
    #: [step, service], negative where there is no sample: the CPU of all replicas together, and
    #: the memory of one.
    cpu_cores: NDArray[np.float32]
    memory_bytes: NDArray[np.float32]
    kubelet: bool = False
    notes: Sequence[str] = ()
    skipped: Sequence[Skipped] = ()

    @property
    def days(self) -> int:
        return -(-len(self.cpu_cores) // STEPS_PER_DAY)

    def column(self, field: str) -> NDArray[np.float64]:
        return np.array([getattr(service, field) for service in self.each], np.float64)


class Schedule(NamedTuple):
    """Replica counts and sizes, by [day, service]."""

    replicas: Longs
    cpu_milli: Longs
    memory_bytes: Longs


def unchanging(services: Services) -> Schedule:
    columns = (services.column(field).astype(np.int64) for field in Schedule._fields)
    return Schedule(*(np.tile(column, (services.days, 1)) for column in columns))


def service_demand(services: Services, schedule: Schedule) -> TaskDemand:
    """A workload's CPU is spread evenly over the replicas that it should have."""
    service, number, first, last = _replica_lifetimes(services, schedule.replicas)
    day = first // STEPS_PER_DAY
    names = [services.each[each].name for each in service]
    blank = Categories.blank(len(service))
    log = JobLog(
        source=services.source,
        ids=pl.Series([f"{name}#{n}" for name, n in zip(names, number + 1, strict=True)]),
        submit_us=first * STEP_US,
        duration_us=(last - first) * STEP_US,
        estimate_us=constant(NO_ESTIMATE, len(service), np.int64),
        gpu_milli=services.column("gpu_milli").astype(np.int32)[service],
        cpu_milli=schedule.cpu_milli[day, service],
        memory_bytes=schedule.memory_bytes[day, service],
        tier=services.column("tier").astype(np.uint8)[service],
        user=blank,
        team=blank,
        job_class=blank,
        gpu_models=blank,
        pods=services.pods,
        pod=_pod_of_each(services, service, number) if services.pods else None,
        notes=tuple(services.notes),
        skipped=tuple(services.skipped),
    )
    cpu_cap, memory_limit = _caps(services, schedule)
    tasks = new_tasks(log)
    tasks["curve"], tasks["cpu_scale"], tasks["memory_scale"] = service, 1000, 1
    tasks["priority"] = services.column("priority")[service]
    tasks["cpu_cap"], tasks["memory_limit"] = cpu_cap[day, service], memory_limit[day, service]
    sizes = schedule.cpu_milli, schedule.memory_bytes
    resizes = []
    for today in range(1, services.days):
        step = today * STEPS_PER_DAY
        changed = np.any([size[today] != size[today - 1] for size in sizes], axis=0)
        if len(jobs := np.flatnonzero((first < step) & (step < last) & changed[service])):
            figures = (each[today, service[jobs]] for each in (*sizes, cpu_cap, memory_limit))
            resizes.append(TaskResize(step * STEP_US, jobs, *figures))
    return TaskDemand(
        log=log,
        tasks=tasks,
        curves=_curves(services, schedule, int(first[0])),
        services=True,
        kubelet=services.kubelet,
        resizes=resizes,
    )


def _pod_of_each(services: Services, service: Longs, number: Longs) -> Ints:
    own = (services.each[index].pods for index in service)
    pods = [each[min(n, len(each) - 1)] for each, n in zip(own, number.tolist(), strict=True)]
    return np.array(pods, np.int32)


def _replica_lifetimes(services: Services, replicas: Longs) -> Longs:
    """Each replica's service, number, first step and the step after its last, by first step."""
    if replicas.max(axis=0).sum() > MAX_REPLICAS:
        raise InputError(f"the limit is {MAX_REPLICAS:,} replicas", services.source)
    sampled = (services.cpu_cores >= 0) | (services.memory_bytes >= 0)
    born, gone = sampled.argmax(axis=0), len(sampled) - sampled[::-1].argmax(axis=0)
    lifetimes = []
    for service, counts in enumerate(replicas.T):
        wanted = np.pad(counts > np.arange(counts.max())[:, None], ((0, 0), (1, 1)))
        numbers, days = np.nonzero(np.diff(wanted))
        steps = np.clip(days * STEPS_PER_DAY, born[service], gone[service])
        lifetimes.append([np.full(len(days) // 2, service), numbers[::2], steps[::2], steps[1::2]])
    table = np.hstack(lifetimes)
    table = table[:, table[2] < table[3]]
    # Of those that start together the largest go first, while there are empty nodes for them.
    sizes = (-services.column(field)[table[0]] for field in ("cpu_milli", "gpu_milli"))
    return table[:, np.lexsort((*sizes, table[2]))]


def _caps(services: Services, schedule: Schedule) -> tuple[Floats, Floats]:
    """[day, service]. A CPU limit rises with its request, and a memory limit becomes it."""
    cpu_limit = np.maximum(services.column("cpu_limit"), schedule.cpu_milli)
    # Usage above the ceiling shows that the guess at the runtime is wrong.
    ceiling = np.maximum(services.column("thread_ceiling"), services.column("peak_cpu_milli"))
    memory_limit = services.column("memory_limit")
    resized = np.isfinite(memory_limit) & (schedule.memory_bytes != schedule.memory_bytes[0])
    return np.minimum(cpu_limit, ceiling), np.where(resized, schedule.memory_bytes, memory_limit)


def _curves(services: Services, schedule: Schedule, first_step: int) -> UsageCurves:
    steps = np.arange(first_step, len(services.cpu_cores))
    cpu = np.maximum(services.cpu_cores[first_step:], 0)
    cpu /= schedule.replicas.astype(np.float32)[steps // STEPS_PER_DAY]
    memory = np.maximum(services.memory_bytes[first_step:], 0)
    return UsageCurves(np.ascontiguousarray(cpu), np.ascontiguousarray(memory))
