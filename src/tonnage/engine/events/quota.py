"""Quotas and fair shares: the totals that running jobs hold, and who goes next because of them."""

from typing import Any

from tonnage.engine.events.queue import goes_before
from tonnage.engine.events.state import AMOUNTS, BANDS, Allocation, LoopState
from tonnage.engine.kernel import helper, inline

# Sums of bytes over a large cluster can pass 2**53, and are then not exact.
_ROUNDING = 1 + 1e-9


@inline
def account(run: LoopState, job: Any, sign: float) -> None:
    allocation, subqueue = run.allocation, run.subqueues[job.subqueue]
    for column in range(AMOUNTS):
        amount = sign * allocation.amounts[job.shape, column]
        allocation.held[column] += amount
        if run.rules.evicts:
            allocation.by_rank[job.rank, column] += amount
        if run.rules.fair_share:
            allocation.by_owner[subqueue.owner, column] += amount
    allocation.by_team[subqueue.team] += sign * allocation.amounts[job.shape, run.rules.main_amount]


@inline
def could_fit(allocation: Allocation, shape: int) -> bool:
    """A quick test that never says no wrongly: whether all nodes together have the room."""
    room = True
    for column in range(AMOUNTS):
        wanted = allocation.held[column] + allocation.amounts[shape, column]
        room &= wanted <= allocation.capacity[column] * _ROUNDING
    return room


@helper
def could_fit_without(allocation: Allocation, shape: int, ranks: int) -> bool:
    """`could_fit`, once the lowest `ranks` are gone."""
    for column in range(AMOUNTS):
        wanted = allocation.held[column] + allocation.amounts[shape, column]
        for rank in range(ranks):
            wanted -= allocation.by_rank[rank, column]
        if wanted > allocation.capacity[column] * _ROUNDING:
            return False
    return True


@inline
def would_borrow(run: LoopState, job: Any) -> Any:
    """Whether starting the job would take its team past its quota."""
    allocation, team = run.allocation, run.subqueues[job.subqueue].team
    amount = allocation.amounts[job.shape, run.rules.main_amount]
    return (amount > 0) & (allocation.by_team[team] + amount > allocation.quota[team])


@inline
def over_limit(run: LoopState, job: Any) -> Any:
    return not run.rules.borrowing and would_borrow(run, job)


@inline
def _dominant_share(run: LoopState, job: Any) -> float:
    share, owner = 0.0, run.subqueues[job.subqueue].owner
    for column in range(AMOUNTS):
        if run.allocation.capacity[column] > 0:
            share = max(
                share, run.allocation.by_owner[owner, column] / run.allocation.capacity[column]
            )
    return share


@inline
def _is_ahead_of(run: LoopState, job: Any, other: Any) -> Any:
    """By tier, then teams within their quota, then the smaller share, then queue order."""
    if job.rank // BANDS == other.rank // BANDS:
        borrows = would_borrow(run, job)
        if borrows != would_borrow(run, other):
            return not borrows
        if run.rules.fair_share:
            share, other_share = _dominant_share(run, job), _dominant_share(run, other)
            if share != other_share:
                return share < other_share
    return goes_before(job, other)


@inline
def next_in_order(run: LoopState, count: int) -> int:
    """Which of the first `count` eligible subqueues has the candidate that goes first."""
    best = 0
    for index in range(1, count):
        job = run.active[run.subqueues[run.eligible[index]].candidate]
        if _is_ahead_of(run, job, run.active[run.subqueues[run.eligible[best]].candidate]):
            best = index
    return best
