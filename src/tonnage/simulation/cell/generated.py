"""Usage for jobs that have none. Its figures are this project's own choices, not measurements."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.events.node_pressure import UsageCurves
from tonnage.engine.kernel import Floats, Longs
from tonnage.model.job import JobLog
from tonnage.model.units import STEPS_PER_DAY
from tonnage.simulation.borg_like import BorgLike, generate_borg_like, used_shares
from tonnage.simulation.cell.plan import Demand, new_tasks

NOTE = (
    "usage is generated, not measured: tasks use about 30% of their request in production and 50% "
    "below, with a daily cycle and noise"
)

_CURVES, _DAYS = 512, 7
#: How much of its noise a curve keeps from one step to the next.
_PERSISTENCE = 0.95
_SIZES_PER_DOUBLING = 2


def generated_demand(log: JobLog, seed: int) -> Demand:
    rng = np.random.default_rng(seed)
    cpu_used, memory_used = used_shares(log.tier, rng)
    return _demand(log, np.arange(len(log)), cpu_used, memory_used, rng)


def borg_like_demand(cell: BorgLike, seed: int) -> Demand:
    """Requests come from a menu, as people's do. The tasks of a job share one curve."""
    work = generate_borg_like(cell, seed)
    cpu_milli = _on_menu(work.tasks.cpu_milli, round(cell.machine_cores * 1000))
    memory_bytes = _on_menu(work.tasks.memory_bytes, round(cell.machine_bytes))
    log = dataclasses.replace(work.tasks, cpu_milli=cpu_milli, memory_bytes=memory_bytes)
    return _demand(log, work.job, work.cpu_used, work.memory_used, np.random.default_rng(seed))


def _on_menu(amounts: Longs, machine: int) -> Longs:
    sizes = np.round(np.log2(amounts / machine) * _SIZES_PER_DOUBLING) / _SIZES_PER_DOUBLING
    return np.asarray(np.ceil(machine * 2**sizes), np.int64)


def _demand(
    log: JobLog, job: NDArray[np.intp], cpu: Floats, memory: Floats, rng: np.random.Generator
) -> Demand:
    tasks = new_tasks(log)
    tasks["curve"] = job % _CURVES
    tasks["cpu_scale"], tasks["memory_scale"] = log.cpu_milli * cpu, log.memory_bytes * memory
    curves = UsageCurves(_curves(rng, cycle=0.2, noise=0.35), _curves(rng, cycle=0.05, noise=0.15))
    return Demand(log=log, tasks=tasks, curves=curves)


def _curves(rng: np.random.Generator, cycle: float, noise: float) -> NDArray[np.float32]:
    """Around 1: a daily cycle that all share, times lognormal noise of their own."""
    logs = rng.normal(0, noise, (_DAYS * STEPS_PER_DAY, _CURVES))
    for step in range(1, len(logs)):
        logs[step] = _PERSISTENCE * logs[step - 1] + np.sqrt(1 - _PERSISTENCE**2) * logs[step]
    daily = 1 - cycle * np.cos(2 * np.pi * np.arange(len(logs)) / STEPS_PER_DAY)
    return np.asarray(daily[:, None] * np.exp(logs - noise**2 / 2), np.float32)
