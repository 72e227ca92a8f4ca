"""What the jobs of a log use over time, and usage that is generated for jobs that have none."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.events.node_pressure import TASK, UsageCurves
from tonnage.engine.events.state import Records
from tonnage.engine.kernel import Floats, Longs
from tonnage.model.job import SECOND_US, JobLog
from tonnage.model.units import STEP_SECONDS, STEPS_PER_DAY
from tonnage.simulation.borg_like import BorgLike, generate_borg_like, used_shares

STEP_US = STEP_SECONDS * SECOND_US


GENERATED_NOTE = (
    "usage is generated, not measured: tasks use about 30% of their request in production and 50% "
    "below, with a daily cycle and noise"
)

#: The figures of generated usage are this project's own choices, not measurements.
_CURVES, _DAYS = 512, 7
#: How much of its noise a curve keeps from one step to the next.
_PERSISTENCE = 0.95
_SIZES_PER_DOUBLING = 2
_JOBS_PER_MACHINE = 200


class TaskResize(NamedTuple):
    """New requests for these jobs, and the caps that go with them."""

    time_us: int
    jobs: Longs
    cpu_milli: Longs
    memory_bytes: Longs
    cpu_cap: Floats
    memory_limit: Floats


@dataclass(frozen=True, kw_only=True)
class TaskDemand:
    """What the jobs of a log use. Step 0 is at the first submission."""

    log: JobLog
    #: A `TASK` for each job.
    tasks: Records
    curves: UsageCurves
    #: Services end on time whatever they waited. Jobs end when their work is done.
    services: bool = False
    kubelet: bool = False
    resizes: Sequence[TaskResize] = ()


def new_tasks(log: JobLog) -> Records:
    """With no limits, and each tier as its own priority."""
    tasks = np.zeros(len(log), TASK)
    tasks["cpu_cap"] = tasks["memory_limit"] = np.inf
    tasks["tier"] = tasks["priority"] = log.tier
    return tasks


def generated_demand(log: JobLog, seed: int) -> TaskDemand:
    rng = np.random.default_rng(seed)
    cpu_used, memory_used = used_shares(log.tier, rng)
    return _demand(log, np.arange(len(log)), cpu_used, memory_used, rng)


def borg_like_jobs(machines: int) -> int:
    """How many jobs a simulated day has by default."""
    return min(machines * _JOBS_PER_MACHINE, BorgLike.jobs)


def borg_like_demand(cell: BorgLike, seed: int) -> TaskDemand:
    """Requests are rounded to a few sizes, as real ones are. The tasks of a job share one curve."""
    work = generate_borg_like(cell, seed)
    cpu_milli = _rounded_sizes(work.tasks.cpu_milli, round(cell.machine_cores * 1000))
    memory_bytes = _rounded_sizes(work.tasks.memory_bytes, round(cell.machine_bytes))
    log = dataclasses.replace(work.tasks, cpu_milli=cpu_milli, memory_bytes=memory_bytes)
    return _demand(log, work.job, work.cpu_used, work.memory_used, np.random.default_rng(seed))


def _rounded_sizes(amounts: Longs, machine: int) -> Longs:
    sizes = np.round(np.log2(amounts / machine) * _SIZES_PER_DOUBLING) / _SIZES_PER_DOUBLING
    return np.asarray(np.ceil(machine * 2**sizes), np.int64)


def _demand(
    log: JobLog, job: NDArray[np.intp], cpu: Floats, memory: Floats, rng: np.random.Generator
) -> TaskDemand:
    tasks = new_tasks(log)
    tasks["curve"] = job % _CURVES
    tasks["cpu_scale"], tasks["memory_scale"] = log.cpu_milli * cpu, log.memory_bytes * memory
    curves = UsageCurves(_curves(rng, cycle=0.2, noise=0.35), _curves(rng, cycle=0.05, noise=0.15))
    return TaskDemand(log=log, tasks=tasks, curves=curves)


def _curves(rng: np.random.Generator, cycle: float, noise: float) -> NDArray[np.float32]:
    """Around 1: a daily cycle that all share, times lognormal noise of their own."""
    logs = rng.normal(0, noise, (_DAYS * STEPS_PER_DAY, _CURVES))
    for step in range(1, len(logs)):
        logs[step] = _PERSISTENCE * logs[step - 1] + np.sqrt(1 - _PERSISTENCE**2) * logs[step]
    daily = 1 - cycle * np.cos(2 * np.pi * np.arange(len(logs)) / STEPS_PER_DAY)
    return np.asarray(daily[:, None] * np.exp(logs - noise**2 / 2), np.float32)
