"""Whom a Workload preempts: by priority and reclaim, or by fair sharing.

Candidates are taken out of the quotas until the request fits. `short` is above 0 in the columns
that the request lacks.
"""

import math
from typing import Any

from tonnage.engine.events.state import NONE
from tonnage.engine.kernel import Floats, helper, inline
from tonnage.engine.kueue.quotas import (
    borrows_any,
    charge,
    has_quota,
    highest_rival_share,
    pass_up,
    share_of,
)
from tonnage.engine.kueue.state import FINAL_SHARE, INITIAL_SHARE, MAX_ROUNDS, Kueue

#: The rows of `Kueue.scratch`.
SHORT, ALONE, _UNMET = range(3)
SCRATCH_ROWS = 3


@inline
def charge_job(kueue: Kueue, slot: int, sign: float) -> None:
    charge(kueue.quotas, kueue.workloads[slot].queue, kueue.requests[slot], sign)


@inline
def _next_candidate(kueue: Kueue, head: Any, slot: int, short: Floats) -> int:
    """The first job from this one on, in its queue's list, that the head's policies allow."""
    kind = kueue.kinds[head.kind]
    while slot != NONE:
        other = kueue.workloads[slot]
        is_own = other.queue == head.queue
        if other.priority > (kind.queue_ceiling if is_own else kind.cohort_ceiling):
            return NONE
        is_older_equal = is_own and other.priority == head.priority and other.job < head.job
        is_spared = other.rounds >= MAX_ROUNDS and other.preempted == kueue.totals[0].now
        if not (is_older_equal or is_spared):
            for column in range(len(short)):
                if short[column] > 0 and kueue.requests[slot, column] > 0:
                    return slot
        slot = other.dearer
    return NONE


@inline
def _is_in_debt(kueue: Kueue, queue: int, short: Floats) -> bool:
    """Whether it and its cohorts below the common ancestor all borrow something that is short."""
    holder, common = queue, kueue.quotas.holders[queue].common
    while holder != common and borrows_any(kueue.quotas, holder, short):
        holder = kueue.quotas.holders[holder].parent
    return holder == common  # type: ignore[no-any-return]


@inline
def _relate(kueue: Kueue, queue: int, request: Floats) -> None:
    """Set each holder's `common` and `outranked`."""
    holders, unmet = kueue.quotas.holders, kueue.scratch[_UNMET]
    root = holders[queue].root
    for index in range(holders[root].first, root + 1):
        holders[index].common = NONE
    for column in range(len(request)):
        unmet[column] = request[column]
    holder, unborrowed = queue, False
    while holder != NONE:
        holders[holder].common, holders[holder].outranked = holder, unborrowed
        unborrowed |= pass_up(kueue.quotas, holder, unmet)
        holder = holders[holder].parent
    for index in range(root, holders[root].first - 1, -1):
        if holders[index].common == NONE:
            parent = holders[holders[index].parent]
            holders[index].common, holders[index].outranked = parent.common, parent.outranked


@inline
def _find_candidates(kueue: Kueue, head: Any, short: Floats) -> tuple[bool, bool]:
    """Give each queue its first. Says whether any other has one, and whether one is outranked."""
    holders, others, outranked = kueue.quotas.holders, False, False
    tree = holders[holders[head.queue].root]
    for index in range(tree.first, tree.queues_end):
        queue = holders[index]
        queue.candidate = queue.refused = NONE
        if _is_in_debt(kueue, index, short) or (
            kueue.fair_strategies and borrows_any(kueue.quotas, index, short)
        ):
            queue.candidate = _next_candidate(kueue, head, queue.cheapest, short)
        if index != head.queue and queue.candidate != NONE:
            others, outranked = True, outranked or queue.outranked != 0
    return others, outranked


@inline
def _goes_sooner(kueue: Kueue, head: Any, slot: int, other_slot: int) -> Any:
    """Other queues before its own, then the lowest priority, then the latest admitted."""
    one, other = kueue.workloads[slot], kueue.workloads[other_slot]
    if (one.queue == head.queue) != (other.queue == head.queue):
        return other.queue == head.queue
    if one.priority != other.priority:
        return one.priority < other.priority
    return one.admission > other.admission


@inline
def _next_by_priority(kueue: Kueue, head: Any, short: Floats, may_borrow: bool) -> int:
    """The queue of the next victim."""
    holders, best = kueue.quotas.holders, NONE
    tree, ceiling = holders[holders[head.queue].root], kueue.kinds[head.kind].borrowing_ceiling
    for index in range(tree.first, tree.queues_end):
        queue = holders[index]
        if queue.candidate == NONE:
            continue
        is_guarded = may_borrow and index != head.queue and not queue.outranked
        too_dear = is_guarded and kueue.workloads[queue.candidate].priority > ceiling
        if too_dear or not _is_in_debt(kueue, index, short):
            queue.candidate = NONE
        elif best == NONE or (
            queue.outranked
            if queue.outranked != holders[best].outranked
            else _goes_sooner(kueue, head, queue.candidate, holders[best].candidate)
        ):
            best = index
    return best


@inline
def _next_by_share(kueue: Kueue, head: Any) -> int:
    """The queue reached from the root by the children of highest share that have candidates."""
    holders = kueue.quotas.holders
    root = holders[head.queue].root
    first, queues_end = holders[root].first, holders[root].queues_end
    for index in range(first, root + 1):
        has_candidate = index < queues_end and holders[index].candidate != NONE
        holders[index].best = index if has_candidate else NONE
    for index in range(first, root):
        child = holders[index]
        if child.best == NONE:
            continue
        share, parent = share_of(kueue.quotas, index), holders[child.parent]
        if share == 0 and child.common != index:
            continue
        # Until its own turn comes, a cohort's `share` is that of its best child.
        if parent.best != NONE and share <= parent.share:
            rival = holders[parent.best].candidate
            wins_tie = index >= queues_end or _goes_sooner(kueue, head, child.candidate, rival)
            if share < parent.share or not wins_tie:
                continue
        parent.best, parent.share = child.best, share
    return holders[root].best  # type: ignore[no-any-return]


@inline
def _share_below(kueue: Kueue, holder: int, common: int) -> float:
    """The share of the holder's side: its ancestor just under the common one."""
    while kueue.quotas.holders[holder].parent != common:
        holder = kueue.quotas.holders[holder].parent
    return share_of(kueue.quotas, holder)


@inline
def _judge_by_share(kueue: Kueue, head: Any, slot: int, by_final_share: bool) -> tuple[bool, bool]:
    """Whether the head may take this job of another queue, and whether it may take any there."""
    queue = kueue.workloads[slot].queue
    common = kueue.quotas.holders[queue].common
    own_share, initial = _share_below(kueue, head.queue, common), _share_below(kueue, queue, common)
    if own_share > initial or not by_final_share:
        return own_share < initial, own_share < initial
    charge_job(kueue, slot, -1.0)
    final = _share_below(kueue, queue, common)
    charge_job(kueue, slot, 1.0)
    return own_share <= final, True


@helper
def _take_fairly(kueue: Kueue, head: Any, request: Floats, short: Floats, first: int) -> int:
    """Take victims until the request fits. Returns how many, negated if it never does."""
    quotas, count, is_last_resort = kueue.quotas, 0, False
    charge(quotas, head.queue, request, 1.0)
    is_entitled = not borrows_any(quotas, head.queue, short)
    index, stays, fits = NONE, False, False
    while not fits:
        index = index if stays else _next_by_share(kueue, head)
        if index == NONE:
            if is_last_resort or kueue.fair_strategies != FINAL_SHARE | INITIAL_SHARE:
                break
            is_last_resort, tree = True, quotas.holders[quotas.holders[head.queue].root]
            for each in range(tree.first, tree.queues_end):
                quotas.holders[each].candidate = quotas.holders[each].refused
            continue
        queue = quotas.holders[index]
        slot = queue.candidate
        by_final_share = kueue.fair_strategies & FINAL_SHARE != 0 and not is_last_resort
        is_fair = has_hope = True
        if index != head.queue and not is_entitled:
            is_fair, has_hope = _judge_by_share(kueue, head, slot, by_final_share)
        following = kueue.workloads[slot].dearer if has_hope and not is_last_resort else NONE
        queue.candidate = _next_candidate(kueue, head, following, short)
        if is_fair:
            kueue.victims[first + count], stays = slot, False
            count += 1
            charge_job(kueue, slot, -1.0)
            charge(quotas, head.queue, request, -1.0)
            fits = has_quota(quotas, head.queue, request, True)
            charge(quotas, head.queue, request, 1.0)
        else:
            stays = queue.candidate != NONE
            queue.refused = slot if queue.refused == NONE else queue.refused
    charge(quotas, head.queue, request, -1.0)
    return count if fits else -count


@inline
def _could_end_within_nominal(kueue: Kueue, head: Any, request: Floats) -> bool:
    """A quick test that never says no wrongly: only its own queue's jobs count against that."""
    for column in range(len(request)):
        cell = kueue.quotas.cells[head.queue, column]
        excess = cell.usage + request[column] - cell.quota if request[column] > 0 else 0.0
        slot = kueue.quotas.holders[head.queue].candidate
        while excess > 0:
            if (
                slot == NONE
                or kueue.workloads[slot].priority > kueue.kinds[head.kind].queue_ceiling
            ):
                return False
            excess -= kueue.requests[slot, column]
            slot = kueue.workloads[slot].dearer
    return True


@helper
def _take_by_priority(
    kueue: Kueue, head: Any, request: Floats, short: Floats, first: int, may_borrow: bool
) -> int:
    """As `_take_fairly`."""
    count = 0
    if not (may_borrow or _could_end_within_nominal(kueue, head, request)):
        return count
    while True:
        index = _next_by_priority(kueue, head, short, may_borrow)
        if index == NONE:
            return -count
        queue = kueue.quotas.holders[index]
        slot = kueue.victims[first + count] = queue.candidate
        queue.candidate = _next_candidate(kueue, head, kueue.workloads[slot].dearer, short)
        count += 1
        charge_job(kueue, slot, -1.0)
        if has_quota(kueue.quotas, head.queue, request, may_borrow):
            return count


@inline
def _is_below_nominal(kueue: Kueue, queue: int, short: Floats) -> bool:
    below = True
    for column in range(len(short)):
        cell = kueue.quotas.cells[queue, column]
        below &= short[column] == 0 or cell.usage < cell.quota
    return below


@inline
def _spare(kueue: Kueue, head: Any, request: Floats, first: int, end: int, may_borrow: bool) -> int:
    """Put back those that need not go, from the last but one. Returns how many must."""
    for index in range(end - 2, first - 1, -1):
        charge_job(kueue, kueue.victims[index], 1.0)
        if has_quota(kueue.quotas, head.queue, request, may_borrow):
            end -= 1
            kueue.victims[index] = kueue.victims[end]
        else:
            charge_job(kueue, kueue.victims[index], -1.0)
    return end - first


@inline
def _is_outweighed(kueue: Kueue, head: Any, request: Floats, short: Floats) -> bool:
    """A quick test that never says yes wrongly, for a queue right under the root.

    Even with all its own victims gone the request does not fit, and takes the highest share.
    """
    quotas, ceiling = kueue.quotas, kueue.kinds[head.kind].queue_ceiling
    queue, own, borrows = quotas.holders[head.queue], kueue.scratch[_UNMET], False
    for column in range(len(own)):
        cell, own[column] = quotas.cells[head.queue, column], 0.0
        borrows |= short[column] > 0 and cell.usage + request[column] > cell.quota
    if queue.parent != queue.root or not borrows:
        return False
    slot = queue.cheapest
    while slot != NONE and kueue.workloads[slot].priority <= ceiling:
        for column in range(len(own)):
            own[column] += kueue.requests[slot, column]
        slot = kueue.workloads[slot].dearer
    charge(quotas, head.queue, own, -1.0)
    hopeless = not has_quota(quotas, head.queue, request, True)
    if hopeless:
        charge(quotas, head.queue, request, 1.0)
        hopeless = share_of(quotas, head.queue) > highest_rival_share(quotas, head.queue)
        charge(quotas, head.queue, request, -1.0)
    charge(quotas, head.queue, own, 1.0)
    return hopeless


@helper
def take_victims(kueue: Kueue, head: Any, request: Floats, short: Floats, first: int) -> int:
    """List them in `victims` from `first`, and return how many. They stay out of the quotas."""
    kind = kueue.kinds[head.kind]
    if max(kind.queue_ceiling, kind.cohort_ceiling) == -math.inf:
        return 0
    if kueue.fair_strategies and _is_outweighed(kueue, head, request, short):
        return 0
    _relate(kueue, head.queue, request)
    only_reclaims = kind.borrowing_ceiling == -math.inf
    may_borrow, tries_both = True, False
    for attempt in range(2):
        others, outranked = _find_candidates(kueue, head, short)
        if attempt:
            may_borrow = not may_borrow
        elif others and not kueue.fair_strategies:
            tries_both = not only_reclaims or _is_below_nominal(kueue, head.queue, short)
            may_borrow = not (tries_both and only_reclaims and not outranked)
        if kueue.fair_strategies:
            count = _take_fairly(kueue, head, request, short, first)
        else:
            count = _take_by_priority(kueue, head, request, short, first, may_borrow)
        if count > 0:
            return _spare(kueue, head, request, first, first + count, may_borrow)
        for index in range(first, first - count):
            charge_job(kueue, kueue.victims[index], 1.0)
        if not tries_both:
            break
    return 0
