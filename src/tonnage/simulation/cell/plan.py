"""What happens to a run besides arrivals and ends."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tonnage.engine.events.node_pressure import TASK, UsageCurves
from tonnage.engine.events.state import Records
from tonnage.engine.kernel import Floats, Longs
from tonnage.model.job import SECOND_US, JobLog
from tonnage.model.units import STEP_SECONDS

STEP_US = STEP_SECONDS * SECOND_US


class Outage(NamedTuple):
    node: int
    start_us: int
    end_us: int


class Failures(NamedTuple):
    #: The mean time for which a node works.
    every_seconds: float
    repair_seconds: float


class Resize(NamedTuple):
    """New requests for these jobs, and the caps that go with them."""

    time_us: int
    jobs: Longs
    cpu_milli: Longs
    memory_bytes: Longs
    cpu_cap: Floats
    memory_limit: Floats


@dataclass(frozen=True, kw_only=True)
class Demand:
    """What the jobs of a log use. Step 0 is at the first submission."""

    log: JobLog
    #: A `TASK` for each job.
    tasks: Records
    curves: UsageCurves
    #: Services end on time whatever they waited. Jobs end when their work is done.
    services: bool = False
    kubelet: bool = False
    resizes: Sequence[Resize] = ()


@dataclass(frozen=True, kw_only=True)
class CellPlan:
    demand: Demand | None = None
    #: Whether usage is made up for each log, where there is no `demand`.
    generates_usage: bool = False
    failures: Failures | None = None
    #: The strategy that the demand's resizes came from.
    autopilot: str | None = None


def new_tasks(log: JobLog) -> Records:
    """With no limits, and each tier as its own priority."""
    tasks = np.zeros(len(log), TASK)
    tasks["cpu_cap"] = tasks["memory_limit"] = np.inf
    tasks["tier"] = tasks["priority"] = log.tier
    return tasks


def last_end_us(log: JobLog) -> int:
    """If no job waited."""
    return int((log.submit_us + log.duration_us).max())
