"""Preemption: a job evicts others, the lowest rank first, and in it the newest.

Jobs are lifted, or taken off their nodes on trial, in that order until the newcomer fits. It is
placed, and every lifted job that still has room goes back, so only those in its way are evicted.
"""

from typing import Any

from tonnage.engine.events.lifecycle import requeue
from tonnage.engine.events.placing import lift_makes_room, place, put_back
from tonnage.engine.events.quota import could_fit_without, would_borrow
from tonnage.engine.events.state import BANDS, NONE, LoopState, Outcomes
from tonnage.engine.kernel import Ints, helper, inline
from tonnage.engine.select import Site


@inline
def _reclaims(run: LoopState, job: Any) -> Any:
    return run.rules.by_quota and not would_borrow(run, job)


@inline
def ranks_in_reach(run: LoopState, rank: int, reclaims: bool) -> int:
    """A job has no victims from this rank upward."""
    lowest_of_tier = rank - rank % BANDS
    if reclaims:
        return lowest_of_tier + BANDS
    return rank if run.rules.by_band else lowest_of_tier


@inline
def could_evict(run: LoopState, job: Any) -> Any:
    return run.rules.evicts and could_fit_without(
        run.allocation, job.shape, ranks_in_reach(run, int(job.rank), _reclaims(run, job))
    )


@inline
def may_evict(run: LoopState, rank: int, reclaims: bool, victim: Any) -> Any:
    if victim.rank // BANDS < rank // BANDS:
        if run.rules.by_tier:
            return True
    elif victim.started == run.clock[0].now:
        return False  # otherwise two jobs could evict each other for ever in one instant
    elif run.rules.by_band and victim.rank < rank:
        return True
    team, allocation = run.subqueues[victim.subqueue].team, run.allocation
    holds_some = allocation.amounts[victim.shape, run.rules.main_amount] > 0
    return reclaims and holds_some and allocation.by_team[team] > allocation.quota[team]


@helper
def place_by_evicting(
    run: LoopState, site: Site, outcomes: Outcomes, lifted: Ints, job: Any
) -> bool:
    rank, reclaims, count, has_room = int(job.rank), _reclaims(run, job), 0, False
    for lower in range(ranks_in_reach(run, rank, reclaims)):
        slot = run.newest[lower]
        while slot != NONE and not has_room:
            victim = run.active[slot]
            if may_evict(run, rank, reclaims, victim):
                lifted[count] = slot
                count += 1
                has_room = lift_makes_room(run, site, victim, job.shape)
            slot = victim.older
    placed = has_room and place(run, site, job)
    for index in range(count - 1, -1, -1):
        slot = lifted[index]
        victim = run.active[slot]
        if not put_back(run, site, victim):
            # Least attained service suspends a job with its state, and does not kill it.
            suspended = run.rules.by_band and victim.rank // BANDS == job.rank // BANDS
            requeue(run, outcomes, slot, 1 if suspended else run.rules.checkpoint)
    return placed
