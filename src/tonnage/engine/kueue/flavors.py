"""Gives a Workload its flavors and its victims, against the quotas as they stand."""

from typing import Any

from tonnage.engine.events.state import NONE
from tonnage.engine.kernel import Floats, helper, inline
from tonnage.engine.kueue.quotas import available, lowest_holder
from tonnage.engine.kueue.state import FITS, NO_FIT, NO_VICTIMS, PREEMPTS, RECLAIMS, Kueue
from tonnage.engine.kueue.victims import ALONE, SHORT, charge_job, take_victims


@inline
def _clear(row: Floats) -> None:
    for column in range(len(row)):
        row[column] = 0.0


@inline
def _return_victims(kueue: Kueue, head: Any) -> int:
    """Put the queue's victims back in the quotas, and say how the head stands with them."""
    queue = kueue.quotas.holders[head.queue]
    mode = RECLAIMS if queue.victim_count else NO_VICTIMS
    for index in range(queue.first_victim, queue.first_victim + queue.victim_count):
        charge_job(kueue, kueue.victims[index], 1.0)
        mode = PREEMPTS if kueue.workloads[kueue.victims[index]].queue == head.queue else mode
    return mode


@helper
def _has_own_victim(kueue: Kueue, head: Any) -> Any:
    cheapest = kueue.quotas.holders[head.queue].cheapest
    ceiling = kueue.kinds[head.kind].queue_ceiling
    return cheapest != NONE and kueue.workloads[cheapest].priority <= ceiling


@helper
def _judge(kueue: Kueue, head: Any, column: int, amount: float) -> tuple[int, int]:
    """How one resource stands by itself, and the height of the holder that would supply it."""
    quotas, alone = kueue.quotas, kueue.scratch[ALONE]
    queue, cell = quotas.holders[head.queue], quotas.cells[head.queue, column]
    supplier = quotas.holders[lowest_holder(quotas, head.queue, column, amount)]
    if amount <= available(quotas, head.queue, column):
        return FITS, supplier.height
    may_preempt = amount <= cell.quota or supplier.parent != NONE or queue.preempts_to_borrow
    if amount > cell.potential or not may_preempt:
        return NO_FIT, 0
    # Most that wait are so: it must borrow from the root, and has nobody of its own to preempt.
    if supplier.parent == NONE and not (queue.preempts_to_borrow or _has_own_victim(kueue, head)):
        queue.victim_count = 0
        return NO_VICTIMS, supplier.height
    alone[column] = amount
    queue.victim_count = take_victims(kueue, head, alone, alone, queue.first_victim)
    alone[column] = 0.0
    level = quotas.holders[lowest_holder(quotas, head.queue, column, amount)].height
    return _return_victims(kueue, head), level


@inline
def _is_better(queue: Any, mode: int, level: int, other_mode: int, other_level: int) -> bool:
    level_first = queue.prefers_preemption and min(mode, other_mode) > NO_VICTIMS
    if mode == other_mode or (level_first and level != other_level):
        return mode != NO_FIT and level < other_level
    return mode > other_mode


@helper
def _judge_flavor(
    kueue: Kueue, head: Any, request: Floats, asks: Floats, flavor: int
) -> tuple[int, int, int]:
    """The mode and level of its worst resource, and the highest level of any."""
    queue = kueue.quotas.holders[head.queue]
    worst_mode, worst_level, highest = FITS, 0, 0
    for resource in range(len(asks)):
        if asks[resource] > 0 and worst_mode != NO_FIT:
            column = flavor * len(asks) + resource
            mode, level = _judge(kueue, head, column, request[column] + asks[resource])
            highest = max(highest, level)
            if _is_better(queue, worst_mode, worst_level, mode, level):
                worst_mode, worst_level = mode, level
    return worst_mode, worst_level, highest


@inline
def _ends_search(queue: Any, mode: int, level: int) -> Any:
    is_allowed = mode == FITS or (mode > NO_VICTIMS and queue.stops_to_preempt != 0)
    return is_allowed and (level == 0 or queue.stops_to_borrow != 0)


@helper
def _choose_flavor(kueue: Kueue, slot: int, position: int) -> tuple[int, int]:
    """Add one choice to the Workload's request. Returns its mode, and its highest level."""
    head, request, pick = kueue.workloads[slot], kueue.requests[slot], kueue.picks[slot, position]
    queue, number = kueue.quotas.holders[head.queue], kueue.kinds[head.kind].first_choice + position
    choice, asks = kueue.choices[number], kueue.asks[number]
    best_mode, best_level, best_highest = NO_FIT, 0, 0
    first_option, pick.resume = pick.resume, 0
    for option in range(first_option, choice.options):
        flavor = kueue.options[choice.first_option + option]
        if flavor == NONE:
            continue
        mode, level, highest = _judge_flavor(kueue, head, request, asks, flavor)
        ends = _ends_search(queue, mode, level)
        if ends or _is_better(queue, mode, level, best_mode, best_level):
            pick.option, best_mode, best_level, best_highest = option, mode, level, highest
        if ends:
            pick.resume = (option + 1) % choice.options
            break
    for resource in range(len(asks) if best_mode != NO_FIT else 0):
        column = kueue.options[choice.first_option + pick.option] * len(asks) + resource
        request[column] += asks[resource]
    return best_mode, best_highest


@helper
def nominate(kueue: Kueue, slot: int) -> None:
    """Set the Workload's request, and its queue's `mode`, `level` and victims."""
    head, request, short = kueue.workloads[slot], kueue.requests[slot], kueue.scratch[SHORT]
    queue = kueue.quotas.holders[head.queue]
    _clear(request)
    queue.mode, queue.level = FITS, 0
    for position in range(kueue.kinds[head.kind].choices):
        if queue.mode == NO_FIT:
            kueue.picks[slot, position].resume = 0
            continue
        mode, level = _choose_flavor(kueue, slot, position)
        queue.mode, queue.level = min(queue.mode, mode), max(queue.level, level)
    if queue.mode == NO_FIT:
        _clear(request)
    if not NO_FIT < queue.mode < FITS:
        queue.victim_count = 0
    elif not kueue.kinds[head.kind].has_one_column:
        for column in range(len(request)):
            short[column] = request[column] > available(kueue.quotas, head.queue, column)
        queue.victim_count = take_victims(kueue, head, request, short, queue.first_victim)
        queue.mode = _return_victims(kueue, head)
