"""One cycle's decisions: the order of the queues' heads, and what becomes of each."""

import math
from typing import Any

from tonnage.engine.events.state import NONE
from tonnage.engine.kernel import helper, inline
from tonnage.engine.kueue.flavors import nominate
from tonnage.engine.kueue.quotas import borrows_any, has_quota, share_of
from tonnage.engine.kueue.state import NO_FIT, NO_VICTIMS, Kueue
from tonnage.engine.kueue.victims import charge_job

#: The mode of a head whose quota or victims went to an earlier one.
SKIPPED = -1


@inline
def _is_more_urgent(kueue: Kueue, queue: Any, other_queue: Any) -> Any:
    one, other = kueue.workloads[queue.head], kueue.workloads[other_queue.head]
    return one.priority > other.priority if one.priority != other.priority else one.job < other.job


@inline
def _next_by_level(kueue: Kueue, tree: Any) -> int:
    holders, best = kueue.quotas.holders, NONE
    for index in range(tree.first, tree.queues_end):
        queue = holders[index]
        if queue.undecided and (
            best == NONE
            or queue.level < holders[best].level
            or (queue.level == holders[best].level and _is_more_urgent(kueue, queue, holders[best]))
        ):
            best = index
    return best


@inline
def _next_by_share(kueue: Kueue, tree: Any) -> int:
    """From the leaves up, each cohort compares its children, each with its own head added."""
    holders = kueue.quotas.holders
    for index in range(tree.first, tree.root + 1):
        holders[index].best = index if holders[index].undecided else NONE
    for index in range(tree.first, tree.root):
        if holders[index].best == NONE:
            continue
        queue, parent = holders[holders[index].best], holders[holders[index].parent]
        charge_job(kueue, queue.head, 1.0)
        borrows = int(borrows_any(kueue.quotas, index, kueue.requests[queue.head]))
        share = share_of(kueue.quotas, index)
        charge_job(kueue, queue.head, -1.0)
        if parent.best == NONE:
            wins = True
        elif borrows != parent.borrows:
            wins = borrows < parent.borrows
        elif share != parent.share:
            wins = share < parent.share
        else:
            wins = _is_more_urgent(kueue, queue, holders[parent.best])
        if wins:
            parent.best, parent.borrows, parent.share = holders[index].best, borrows, share
    return tree.best  # type: ignore[no-any-return]


@inline
def _cap_to_own_quota(kueue: Kueue, index: int) -> None:
    queue = kueue.quotas.holders[index]
    request = kueue.requests[queue.head]
    for column in range(len(request)):
        cell = kueue.quotas.cells[index, column]
        unused = (cell.limit if queue.level else cell.quota) - cell.usage
        request[column] = max(min(request[column], unused), 0.0)


@inline
def _still_fits(kueue: Kueue, index: int, doomed: int) -> bool:
    """With the cycle's victims gone, and its own, which it adds to `doomed`."""
    queue = kueue.quotas.holders[index]
    for position in range(queue.victim_count):
        slot = kueue.doomed[doomed + position] = kueue.victims[queue.first_victim + position]
        if kueue.workloads[slot].doomed:
            return False
    for position in range(doomed + queue.victim_count):
        charge_job(kueue, kueue.doomed[position], -1.0)
    fits = has_quota(kueue.quotas, index, kueue.requests[queue.head], True)
    for position in range(doomed + queue.victim_count):
        charge_job(kueue, kueue.doomed[position], 1.0)
    return fits


@inline
def _holds_quota_back(kueue: Kueue, queue: Any) -> Any:
    """A queue that can always reclaim its quota need not keep others from borrowing it."""
    ceiling = kueue.kinds[kueue.workloads[queue.head].kind].cohort_ceiling
    return queue.mode == NO_VICTIMS and ceiling < math.inf


@helper
def decide_heads(kueue: Kueue, tree: Any) -> int:
    """Set the `mode` of each queue that has a `head`. Returns how many jobs are in `doomed`.

    The quotas are left as they were.
    """
    holders, heads, hopeful, listed, doomed = kueue.quotas.holders, 0, 0, 0, 0
    # A head that claims nothing still stands for its nested cohort in the order by share.
    all_count = kueue.fair_strategies != 0 and tree.height > 1
    # 1. Give every head its flavors and victims, against the same state.
    for index in range(tree.first, tree.queues_end):
        queue = holders[index]
        queue.mode, queue.first_victim, queue.claims = SKIPPED, listed, False
        has_space = listed + kueue.totals[0].admitted <= len(kueue.victims)
        queue.undecided = queue.head != NONE and has_space
        if queue.undecided:
            nominate(kueue, queue.head)
            queue.undecided = (
                all_count or queue.mode > NO_VICTIMS or _holds_quota_back(kueue, queue)
            )
            heads, listed = heads + queue.undecided, listed + queue.victim_count
            hopeful += queue.mode > NO_VICTIMS
    if heads == 1 and not listed:
        return 0
    # 2. Let them claim quota in turn, up to the last that may get some.
    while hopeful:
        by_share = kueue.fair_strategies and heads > 1
        index = _next_by_share(kueue, tree) if by_share else _next_by_level(kueue, tree)
        queue = holders[index]
        queue.undecided = False
        if queue.mode == NO_VICTIMS:
            queue.claims = _holds_quota_back(kueue, queue)
            _cap_to_own_quota(kueue, index)
        elif queue.mode != NO_FIT:
            hopeful -= 1
            queue.claims = _still_fits(kueue, index, doomed)
            queue.mode = queue.mode if queue.claims else SKIPPED
            for _ in range(queue.victim_count * queue.claims):
                kueue.workloads[kueue.doomed[doomed]].doomed = True
                doomed += 1
        if queue.claims:
            charge_job(kueue, queue.head, 1.0)
    for index in range(tree.first, tree.queues_end):
        if holders[index].claims:
            charge_job(kueue, holders[index].head, -1.0)
    return doomed
