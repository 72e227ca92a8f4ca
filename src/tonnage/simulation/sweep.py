"""How far can the nodes be overcommitted before production is evicted too often?"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from tonnage.errors import InputError
from tonnage.model.job import JobLog
from tonnage.model.node import MAX_NODES, Node
from tonnage.model.resources import PODS
from tonnage.simulation.jobs import amount_columns
from tonnage.simulation.nodes import node_amounts, overcommitted
from tonnage.simulation.options import MAX_OVERCOMMIT
from tonnage.simulation.results import SimulatedRun, Sweep, SweepPoint
from tonnage.simulation.settings import Settings

DEFAULT_MAX_EVICTIONS = 0.01
#: How full `nodes_needed` lets the nodes be at the peak, since tasks never pack exactly.
FILL = 0.9
#: A shortage of CPU evicts nobody, so it needs a target of its own.
MAX_CPU_TAKEN = 0.01
_MAX_POINTS = 50


def sweep_factors(given: Sequence[float | str]) -> list[float]:
    factors = set()
    for each in given:
        try:
            factor = float(each)
        except ValueError:
            factor = math.nan
        if not 1 <= factor <= MAX_OVERCOMMIT:
            cause = f"give factors from 1 to {MAX_OVERCOMMIT}, as in 1,1.5,2; got {each!r}"
            raise InputError(cause, "--sweep")
        factors.add(factor)
    if len(factors) > _MAX_POINTS:
        raise InputError(f"the limit is {_MAX_POINTS} factors", "--sweep")
    return sorted(factors)


def nodes_needed(log: JobLog, node: Node, settings: Settings) -> int:
    """How many such nodes hold the highest total of requests, if no job waited."""
    order = np.argsort(np.append(log.submit_us + log.duration_us, log.submit_us), kind="stable")
    admitted = [*node_amounts(overcommitted([node], settings))[0], node.allocatable.get(PODS, 0)]
    needed = 1
    for column, room in zip([*amount_columns(log), np.ones(len(log))], admitted, strict=True):
        if room:
            peak = np.append(-column, column)[order].cumsum(dtype=np.float64).max()
            needed = max(needed, math.ceil(peak / room / FILL))
    if needed > MAX_NODES:
        raise InputError(f"{needed:,} are needed; the limit is {MAX_NODES:,}", "--nodes")
    return needed


def judge_sweeps(
    runs: Sequence[SimulatedRun], factors: Sequence[float], resources: Sequence[str], most: float
) -> list[Sweep]:
    """`runs` has every factor in turn for each setting of Autopilot."""
    sweeps = []
    for first in range(0, len(runs), len(factors)) if factors else ():
        points = [_point(runs, first + at, factor, most) for at, factor in enumerate(factors)]
        # Low factors can fail too, where crowding makes monitoring preempt production.
        roomy = itertools.dropwhile(lambda point: not point.meets_target, points)
        safe = list(itertools.takewhile(lambda point: point.meets_target, roomy))
        served = itertools.takewhile(lambda point: _cpu_is_served(runs[point.run]), safe)
        cell = runs[first].cell
        sweeps.append(
            Sweep(
                resources=resources,
                autopilot=cell.autopilot if cell else None,
                max_evictions_per_task_day=most,
                factor=max((point.factor for point in safe), default=None),
                factor_with_cpu_served=max((point.factor for point in served), default=None),
                points=points,
            )
        )
    return sweeps


def _cpu_is_served(run: SimulatedRun) -> bool:
    """Whether production gets its CPU, apart from what its own limits or threads hold back."""
    usage = run.cell.production.usage if run.cell else None
    if usage is None or not usage.unserved_cpu_share:
        return True
    taken = 1 - usage.capped_core_hours / usage.unserved_core_hours
    return usage.unserved_cpu_share * taken <= MAX_CPU_TAKEN


def _point(runs: Sequence[SimulatedRun], index: int, factor: float, most: float) -> SweepPoint:
    cell = runs[index].cell
    rate = cell.production.evictions_per_task_day if cell else None
    return SweepPoint(
        factor=factor,
        nodes=runs[index].nodes,
        run=index,
        production_evictions_per_task_day=rate,
        meets_target=rate is not None and rate <= most,
    )
