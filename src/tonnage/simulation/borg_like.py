"""Generates work like that of a Borg cell: very many mice, and a few hogs that hold nearly all.

Only the tail of job sizes follows published figures. The tier mix, the shapes of tasks and their
usage are this project's own choices.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tonnage.errors import InputError
from tonnage.model.job import NO_ESTIMATE, SECOND_US, Categories, JobLog, constant
from tonnage.model.node import Node
from tonnage.model.occupancy import HOUR_SECONDS
from tonnage.model.resources import CPU, GIB, MEMORY, UNLIMITED
from tonnage.model.tier import TIER_NAMES, Tier, find_tier
from tonnage.model.units import parse_share

MAX_TASKS = 20_000_000

#: Each tier's share of the allocated core-hours.
DEFAULT_TIER_MIX = {
    Tier.FREE: 0.05,
    Tier.BATCH: 0.3,
    Tier.MID: 0.1,
    Tier.PRODUCTION: 0.53,
    Tier.MONITORING: 0.02,
}
#: The mean of usage over request in each tier. Production reserves for its worst day.
_USED_SHARE = np.array([0.5, 0.55, 0.45, 0.3, 0.3])
_USED_CONCENTRATION = 20

# With these three, 200,000 jobs give the published shares of the top 1% and 0.1%.
_TAIL_SHARE = 0.01
_BODY_ALPHA = 0.35
_LARGEST_IN_TAIL = 2.5e4

_JOBS_DEALT_BY_SIZE = 2000

Floats = NDArray[np.float64]


@dataclass(frozen=True, kw_only=True)
class BorgLike:
    """The size and tier mix of generated Borg-like work."""

    jobs: int = 200_000
    hours: float = 24
    machines: int = 1000
    machine_cores: float = 64
    machine_bytes: float = 256 * GIB
    #: The mean of CPU requests over capacity, if no task waited.
    allocation: float = 1.5
    #: The Pareto exponent of the largest 1% of jobs' core-hours.
    alpha: float = 0.69
    tier_mix: Mapping[Tier, float] = field(default_factory=DEFAULT_TIER_MIX.copy)

    def __post_init__(self) -> None:
        limits = {"jobs": MAX_TASKS, "hours": 10_000, "machines": 1e6, "allocation": 10, "alpha": 5}
        for name, most in (limits | {"machine_cores": 1e4, "machine_bytes": 2.0**50}).items():
            if not 0 < getattr(self, name) <= most:
                raise InputError(
                    f"{name} must be above 0 and at most {most:,.0f}", "Borg-like work"
                )
        shares = self.tier_mix.values()
        if min(shares, default=0) < 0 or not math.isclose(sum(shares), 1, abs_tol=0.001):
            raise InputError(f"the shares must add up to 1, not {sum(shares):g}", "--tier-mix")


@dataclass(frozen=True)
class BorgLikeWork:
    """Generated tasks, with the job and the mean usage of each."""

    #: One row for each task. A job's tasks are alike, and each fits a machine.
    tasks: JobLog
    #: For each task: the number of its job, and that job's mean usage over its request.
    job: NDArray[np.intp]
    cpu_used: Floats
    memory_used: Floats


def parse_tier_mix(text: str) -> dict[Tier, float]:
    """Read `production=60%,batch=0.4`."""
    mix = {}
    for part in text.split(","):
        name, _, share = part.partition("=")
        if (tier := find_tier(name)) is None:
            cause = f"unknown tier {name!r}; the tiers are {', '.join(TIER_NAMES)}"
            raise InputError(cause, "--tier-mix")
        mix[tier] = parse_share(share, "--tier-mix")
    return mix


def borg_like_on(
    nodes: Sequence[Node], tier_mix: str | None, jobs: int = BorgLike.jobs
) -> BorgLike:
    size = nodes[0].allocatable
    if UNLIMITED in (size[CPU], size[MEMORY]) or any(node.allocatable != size for node in nodes):
        raise InputError("generated work needs one type of node, with cpu and memory", "--nodes")
    return BorgLike(
        jobs=jobs,
        machines=len(nodes),
        machine_cores=size[CPU] / 1000,
        machine_bytes=size[MEMORY],
        tier_mix=parse_tier_mix(tier_mix) if tier_mix else DEFAULT_TIER_MIX,
    )


def generate_borg_like(cell: BorgLike, seed: int = 0) -> BorgLikeWork:
    rng = np.random.default_rng(seed)
    core_hours = _job_sizes(cell, rng)
    tier = _tiers(core_hours, cell.tier_mix, rng)
    task_count, cpu_milli, hours = _shapes(core_hours, cell, rng)
    submit_hours = rng.random(cell.jobs) * np.maximum(cell.hours - hours, 0)
    machine_share = cpu_milli / 1000 / cell.machine_cores * rng.lognormal(-0.08, 0.4, cell.jobs)
    memory_bytes = np.ceil(np.minimum(machine_share, 0.5) * cell.machine_bytes).astype(np.int64)
    cpu_used, memory_used = used_shares(tier, rng)

    if task_count.sum() > MAX_TASKS:
        cause = f"this would be over {MAX_TASKS:,} tasks; use fewer machines or jobs"
        raise InputError(cause, "Borg-like work")
    order = np.argsort(submit_hours, kind="stable")
    job = np.repeat(np.arange(cell.jobs), task_count[order])
    row, blank = order[job], Categories.blank(len(job))
    tasks = JobLog(
        source="Borg-like work",
        ids=None,
        submit_us=_microseconds(submit_hours)[row],
        duration_us=np.maximum(_microseconds(hours), 1)[row],
        estimate_us=constant(NO_ESTIMATE, len(job), np.int64),
        gpu_milli=constant(0, len(job), np.int32),
        cpu_milli=cpu_milli[row],
        memory_bytes=memory_bytes[row],
        tier=tier[row],
        user=blank,
        team=blank,
        job_class=blank,
        gpu_models=blank,
        notes=(_description(cell),),
    )
    return BorgLikeWork(tasks, job, cpu_used[row], memory_used[row])


def used_shares(tiers: NDArray[np.uint8], rng: np.random.Generator) -> Floats:
    """[cpu and memory, job]: its mean usage over its request."""
    mean_used = _USED_SHARE[tiers] * _USED_CONCENTRATION
    return rng.beta(mean_used, _USED_CONCENTRATION - mean_used, (2, len(tiers)))


def _job_sizes(cell: BorgLike, rng: np.random.Generator) -> Floats:
    """Core-hours, largest first. One draw from each slice of the law keeps the tail's shape."""
    share_above = (np.arange(1, cell.jobs + 1) - rng.random(cell.jobs)) / cell.jobs
    exponent = np.where(share_above < _TAIL_SHARE, cell.alpha, _BODY_ALPHA)
    logs = np.minimum(-np.log(share_above / _TAIL_SHARE) / exponent, math.log(_LARGEST_IN_TAIL))
    sizes: Floats = np.exp(logs)
    sizes *= cell.allocation * cell.machines * cell.machine_cores * cell.hours / sizes.sum()
    return sizes


def _tiers(sizes: Floats, mix: Mapping[Tier, float], rng: np.random.Generator) -> NDArray[np.uint8]:
    """Each large job goes to the tier furthest below its share, as one could skew the mix."""
    shares = np.array([mix.get(tier, 0) for tier in Tier]) / sum(mix.values())
    tiers = rng.choice(len(Tier), len(sizes), p=shares).astype(np.uint8)
    hogs = sizes[:_JOBS_DEALT_BY_SIZE]
    lacking = np.where(shares > 0, shares * hogs.sum(), -np.inf)
    for job, size in enumerate(hogs):
        tiers[job] = lacking.argmax()
        lacking[tiers[job]] -= size
    return tiers


def _shapes(
    core_hours: Floats, cell: BorgLike, rng: np.random.Generator
) -> tuple[NDArray[np.int64], NDArray[np.int64], Floats]:
    """Each job's tasks, their millicores and their hours. Larger jobs are wider and longer."""
    hours = np.sqrt(core_hours) / 4 * rng.lognormal(0, 0.7, cell.jobs)
    cores = core_hours / np.minimum(hours, cell.hours * rng.uniform(0.85, 0.99, cell.jobs))
    task_share = np.minimum(rng.lognormal(math.log(1 / 40), 0.6, cell.jobs), 1 / 4)
    task_count = np.ceil(cores / (task_share * cell.machine_cores)).astype(np.int64)
    cpu_milli = np.ceil(1000 * cores / task_count).astype(np.int64)
    return task_count, cpu_milli, core_hours / (task_count * cpu_milli / 1000)


def _microseconds(hours: Floats) -> NDArray[np.int64]:
    return np.round(hours * HOUR_SECONDS * SECOND_US).astype(np.int64)


def _description(cell: BorgLike) -> str:
    mix = ", ".join(f"{tier.label} {share:.0%}" for tier, share in cell.tier_mix.items())
    return (
        f"Generated work, not a real cluster: {cell.jobs:,} jobs on {cell.machines:,} machines, "
        f"with a Pareto exponent of {cell.alpha:g}. Shares of allocated CPU: {mix}."
    )
