"""A profile of an occupancy: its shares, its slack and its skew."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tonnage.allocation.groups import GroupCost, WorkloadCost
from tonnage.errors import InputError
from tonnage.model.cluster import Cluster
from tonnage.model.gpus import physical_gpus
from tonnage.model.job import JobLog
from tonnage.model.node import Node
from tonnage.model.occupancy import GPU, RESOURCES, Holding, Hours, Occupancy
from tonnage.model.pod import Pod
from tonnage.model.prices import UnitRates, parse_rates
from tonnage.model.result import VIEW_ONLY, Result, Skipped
from tonnage.model.tier import TIER_NAMES
from tonnage.profiling.overcommit import Overcommit, by_requests, with_limits
from tonnage.profiling.separation import Separation, separate_hogs
from tonnage.profiling.shares import (
    MAX_ROWS,
    Holder,
    Holders,
    TierShare,
    largest_first,
    tier_shares,
)
from tonnage.profiling.skew import (
    BORG_2019,
    Skew,
    TailCurve,
    descending,
    measure_skew,
    tail_curve,
    top_count,
)
from tonnage.usage.samples import UsageSource

MAX_HOGS = 100


@dataclass(frozen=True)
class Hog:
    """One of the largest 1% by the resource-hours of one resource."""

    resource: str
    name: str
    tier: str
    #: Its namespace, team or user, where known.
    group: str | None
    #: Core-hours, byte-hours or GPU-hours.
    resource_hours: float
    share: float


@dataclass(frozen=True, kw_only=True)
class Profile(Result):
    """What `profile` returns. Lists of holders start with the costliest slack."""

    tiers: list[TierShare]
    #: By resource. Of usage where that is known, and of requests otherwise and for GPUs.
    skew: dict[str, Skew | None]
    #: The published figures for Google's cells.
    borg_2019_skew: dict[str, Skew]
    hogs: list[Hog]
    overcommit: list[Overcommit]
    by_tier: list[Holder]
    #: For a job log, by user or else by team.
    by_namespace: list[Holder]
    #: For a job log, by job.
    by_workload: list[Holder]
    slack_hourly_cost: float | None
    #: A cluster's cards that no pod holds, on average. They are in no one's slack.
    unallocated_gpus: float | None = None
    #: With `--by`: what today's nodes cost or, with no nodes, the pods at the unit rates.
    hourly_cost: float | None = None
    #: As `--by` was given, and the one group that this result is cut down to.
    by: str | None = None
    team: str | None = None
    #: They add up to `hourly_cost`.
    groups: list[GroupCost] = field(default_factory=list)
    workload_costs: list[WorkloadCost] = field(default_factory=list)
    #: What the costs are estimated from. None where amounts are normalised.
    rates: UnitRates | None
    #: Simulated waits with hogs and mice together and apart. Needs a job log and nodes.
    separation: list[Separation] = field(default_factory=list)
    #: None for a snapshot with no usage.
    period_hours: float | None
    #: Whether "cores" and "bytes" are in fact multiples of the largest machine.
    normalised: bool
    notes: list[str]
    skipped: list[Skipped]
    occupancy: Occupancy = field(metadata=VIEW_ONLY, repr=False)
    tails: dict[str, TailCurve] = field(metadata=VIEW_ONLY, repr=False)


class ProfileInput(NamedTuple):
    """Who held what over time, and the nodes that they held it on."""

    occupancy: Occupancy
    nodes: Sequence[Node] = ()
    #: A cluster's pods, for their limits.
    pods: Sequence[Pod] = ()
    #: A job log, for its waits.
    log: JobLog | None = None
    #: What a cluster's occupancy was read from, for the cost by owner.
    cluster: Cluster | None = None
    usage: UsageSource | None = None


def unit_rates(written: str | None, nodes: Sequence[Node]) -> UnitRates:
    """Where every node has a price, the default rates are scaled to add up to it."""
    rates = parse_rates(written)
    prices = [node.hourly_price for node in nodes if node.hourly_price is not None]
    at_default_rates = sum(rates.hourly_cost(n.allocatable, physical_gpus(n)) for n in nodes)
    if written or len(prices) < len(nodes) or not at_default_rates:
        return rates
    scale = sum(prices) / at_default_rates
    return UnitRates(rates.cpu * scale, rates.memory * scale, rates.gpu * scale)


def profile_of(given: ProfileInput, rates: UnitRates | None) -> Profile:
    occupancy, nodes, pods, log, *_ = given
    held = (h.allocated_hours.any() or h.used is not None for h in occupancy.holdings.values())
    if not any(held):
        raise InputError(f"no {occupancy.holder_noun} holds any CPU, memory or GPU for any time")
    hours = {name: _size(name, holding) for name, holding in occupancy.holdings.items()}
    sizes = {name: descending(each) for name, each in hours.items() if each.any()}
    holders = Holders(occupancy, rates)
    by_tier = holders.by_tier()
    costs = [each.slack_hourly_cost for each in by_tier if each.slack_hourly_cost is not None]
    overcommit = (by_requests(name, holding) for name, holding in occupancy.holdings.items())
    separation, wait_notes = separate_hogs(log, nodes) if log is not None and nodes else ([], [])
    cut = f"Lists keep their first {MAX_ROWS:,} rows. Totals leave nothing out."
    return Profile(
        tiers=tier_shares(occupancy),
        skew={name: measure_skew(sizes[name]) if name in sizes else None for name in RESOURCES},
        borg_2019_skew=dict(BORG_2019),
        hogs=[hog for name in sizes for hog in _hogs(occupancy, name, hours[name])],
        overcommit=[with_limits(each, pods, nodes) for each in overcommit if each],
        by_tier=by_tier,
        by_namespace=holders.by_group(),
        by_workload=holders.singly(),
        slack_hourly_cost=sum(costs) if costs else None,
        unallocated_gpus=_unallocated_gpus(occupancy) if pods else None,
        rates=rates,
        separation=separation,
        period_hours=None if occupancy.snapshot else occupancy.period_hours,
        normalised=occupancy.normalised,
        notes=occupancy.notes + ([cut] if len(occupancy.tiers) > MAX_ROWS else []) + wait_notes,
        skipped=occupancy.skipped,
        occupancy=occupancy,
        tails={name: tail_curve(each) for name, each in sizes.items()},
    )


def _unallocated_gpus(occupancy: Occupancy) -> float | None:
    holding = occupancy.holdings.get(GPU)
    if holding is None or holding.capacity is None:
        return None
    allocated = holding.allocated_hours.sum() / occupancy.period_hours
    return round(max(float(holding.capacity.mean() - allocated), 0), 4)


def _size(resource: str, holding: Holding) -> Hours:
    """A GPU that is held is lost to others, whether or not it is busy."""
    if holding.used_hours is None or resource == GPU:
        return holding.allocated_hours
    return holding.used_hours


def _hogs(occupancy: Occupancy, resource: str, hours: Hours) -> list[Hog]:
    count, total = min(top_count(int(np.count_nonzero(hours)), 100), MAX_HOGS), hours.sum()
    groups = occupancy.groups
    return [
        Hog(
            resource,
            str(occupancy.names[index]),
            TIER_NAMES[occupancy.tiers[index]],
            groups.names[groups.codes[index]] or None,
            float(hours[index]),
            float(hours[index] / total),
        )
        for index in largest_first(hours, count)
    ]
