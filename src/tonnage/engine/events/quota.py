"""Quotas and fair shares: the totals that running jobs hold, and who goes next because of them."""

from typing import Any

from tonnage.engine.events.state import AMOUNTS, BANDS, Allocation, LoopState
from tonnage.engine.kernel import helper, inline

# Sums of bytes over a large cluster can pass 2**53, and are then not exact.
_ROUNDING = 1 + 1e-9

#: A place in the queue. The lowest goes first.
Turn = tuple[float, float, int, float, int]


@helper
def _account_to_owner(allocation: Allocation, owner: int, shape: int, sign: float) -> None:
    share = 0.0
    for column in range(AMOUNTS):
        allocation.by_owner[owner, column] += sign * allocation.amounts[shape, column]
        if allocation.capacity[column] > 0:
            share = max(share, allocation.by_owner[owner, column] / allocation.capacity[column])
    allocation.shares[owner] = share


@helper
def account(run: LoopState, job: Any, sign: float) -> None:
    allocation, subqueue = run.allocation, run.subqueues[job.subqueue]
    for column in range(AMOUNTS):
        amount = sign * allocation.amounts[job.shape, column]
        allocation.held[column] += amount
        if run.rules.evicts:
            allocation.by_rank[job.rank, column] += amount
    if run.rules.fair_share:
        _account_to_owner(allocation, subqueue.owner, job.shape, sign)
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
def spare_amount(run: LoopState) -> float:
    """No job with more of the main amount passes `could_fit`."""
    capacity = run.allocation.capacity[run.rules.main_amount] * _ROUNDING
    return capacity - run.allocation.held[run.rules.main_amount]  # type: ignore[no-any-return]


@inline
def exceeds_quota(allocation: Allocation, team: int, amount: float) -> Any:
    return (amount > 0) & (allocation.by_team[team] + amount > allocation.quota[team])


@inline
def would_borrow(run: LoopState, job: Any) -> Any:
    """Whether starting the job would take its team past its quota."""
    amount = run.allocation.amounts[job.shape, run.rules.main_amount]
    return exceeds_quota(run.allocation, run.subqueues[job.subqueue].team, amount)


@inline
def over_limit(run: LoopState, job: Any) -> Any:
    return not run.rules.borrowing and would_borrow(run, job)


@inline
def turn_at(rank: int, borrows: bool, share: float, key: float, job: int) -> Turn:
    """By tier, then teams within their quota, then the smaller share, then queue order."""
    return borrows / 2 - rank // BANDS, share, -rank, key, job


@inline
def turn_of(run: LoopState, job: Any) -> Turn:
    share = run.allocation.shares[run.subqueues[job.subqueue].owner]
    return turn_at(int(job.rank), would_borrow(run, job), share, job.key, int(job.job))


@inline
def is_earlier(turn: Turn, other: Turn) -> bool:
    if turn[0] != other[0]:
        return turn[0] < other[0]
    if turn[1] != other[1]:
        return turn[1] < other[1]
    if turn[2] != other[2]:
        return turn[2] < other[2]
    return (turn[3] < other[3]) | ((turn[3] == other[3]) & (turn[4] < other[4]))
