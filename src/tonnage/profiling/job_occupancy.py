"""The occupancy that a job log asks for, with every job starting as it is submitted."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from tonnage.model.job import SECOND_US, Categories, JobLog, is_constant
from tonnage.model.node import Node
from tonnage.model.occupancy import (
    GPU,
    HOUR_SECONDS,
    Holding,
    Hours,
    Occupancy,
    Timeline,
    even_edges,
)
from tonnage.model.resources import CPU, MEMORY, WHOLE_GPU
from tonnage.model.tier import DEFAULT_TIER
from tonnage.profiling.capacity import steady, total_capacity
from tonnage.simulation.borg_like import BorgLikeWork

#: Later submit times are dates. This is in September 2001.
_DATED_FROM_SECONDS = 1e9


def job_occupancy(
    log: JobLog, nodes: Sequence[Node], used_shares: Mapping[str, Hours] | None = None
) -> Occupancy:
    """`used_shares` gives each job's usage over its request, by resource."""
    start, seconds = log.submit_us / SECOND_US, log.duration_us / SECOND_US
    edges = even_edges(start.min(), (start + seconds).max())
    capacity = total_capacity(nodes)

    def spread(amount: Hours) -> tuple[Hours, Timeline]:
        timeline = Timeline(edges)
        timeline.add(log.tier, start, start + seconds, amount)
        return amount * seconds / HOUR_SECONDS, timeline

    holdings = {}
    columns = (
        (CPU, log.cpu_milli, 1000),
        (MEMORY, log.memory_bytes, 1),
        (GPU, log.gpu_milli, WHOLE_GPU),
    )
    for resource, column, per_unit in columns:
        if column.any():
            amount, share = column / per_unit, (used_shares or {}).get(resource)
            used_hours, used = (None, None) if share is None else spread(amount * share)
            available = steady(capacity.get(resource), edges)
            holdings[resource] = Holding(*spread(amount), used_hours, used, capacity=available)
    notes = ["Each job counts from its submission, as if it never waited.", *log.notes]
    if is_constant(log.tier):
        notes.append(f"The log states no tiers, so every job is taken as {DEFAULT_TIER.label}.")
    by_team = log.team.stated and not log.user.stated
    return Occupancy(
        holder_noun="job",
        names=pl.int_range(1, len(log) + 1, eager=True) if log.ids is None else log.ids,
        tiers=log.tier,
        group_noun="team" if by_team else "user",
        groups=log.team if by_team else log.user,
        holdings=holdings,
        edges_seconds=edges,
        dated=bool(edges[0] > _DATED_FROM_SECONDS),
        notes=notes,
        skipped=list(log.skipped),
    )


def generated_occupancy(work: BorgLikeWork, nodes: Sequence[Node]) -> Occupancy:
    """With each job's tasks added together."""
    tasks = job_occupancy(work.tasks, nodes, {CPU: work.cpu_used, MEMORY: work.memory_used})
    _, first_tasks = np.unique(work.job, return_index=True)

    def by_job(hours: Hours | None) -> Hours:
        return np.bincount(work.job, hours).astype(float)

    holdings = {
        resource: replace(
            each, allocated_hours=by_job(each.allocated_hours), used_hours=by_job(each.used_hours)
        )
        for resource, each in tasks.holdings.items()
    }
    return replace(
        tasks,
        names="job-" + pl.int_range(1, len(first_tasks) + 1, eager=True).cast(pl.String),
        tiers=tasks.tiers[first_tasks],
        groups=Categories.blank(len(first_tasks)),
        holdings=holdings,
    )
