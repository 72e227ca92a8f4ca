"""Passes over cycles in which every head would fail.

Each release of quota gives every waiting kind another cycle, and most of those change nothing.
While the quotas stand still, a failure also tells of others in its queue: of the kinds of its
class, and of those that ask for more than preemption could bring.
"""

import math
from typing import Any

from tonnage.engine.events.state import NEVER, NONE
from tonnage.engine.kernel import helper, inline
from tonnage.engine.kueue.flavors import nominate
from tonnage.engine.kueue.lines import neighbour, start_over
from tonnage.engine.kueue.quotas import available, borrowed_at, highest_rival_share
from tonnage.engine.kueue.state import MUST_TRY, NO_CLASS, NO_VICTIMS, OWN, SUBTREE, Kueue

#: The rows of `Lines.reach`: where it may borrow, and within its nominal quota.
_BORROWING, _NOMINAL = range(2)
#: With no more kinds than this, trying each costs less than learning.
_SHORT_LINE = 8


@inline
def _is_rest_ample(kueue: Kueue, number: int) -> bool:
    """Whether nobody would borrow for the resources in which the kinds of a class differ."""
    quotas, varied, ample = kueue.quotas, kueue.lines.varied, True
    for column in range(quotas.cells.shape[1]):
        holder, amount = number, varied[number, column]
        while amount > 0 and holder != NONE:
            cell = quotas.cells[holder, column]
            ample &= cell.usage + amount <= cell.quota
            amount -= max(cell.kept - cell.usage, 0.0)
            holder = quotas.holders[holder].parent
    return ample


@inline
def _find_reach(kueue: Kueue, kind: Any) -> None:
    """The most of each resource that the kind could get in any one flavor."""
    quotas, reach = kueue.quotas, kueue.lines.reach
    queue, resources = quotas.holders[kind.queue], reach.shape[2]
    reclaims, is_fair = kind.cohort_ceiling > -math.inf, kueue.fair_strategies != 0
    is_nested = queue.parent not in (NONE, queue.root)
    if (queue.preempts_to_borrow and not is_fair) or (reclaims and is_nested):
        return
    queue.reach_priority = kind.priority
    rival = highest_rival_share(quotas, kind.queue) if is_fair and reclaims else 0.0
    for column in range(quotas.cells.shape[1]):
        own, slot = 0.0, queue.cheapest
        while slot != NONE and kueue.workloads[slot].priority <= kind.queue_ceiling:
            own, slot = own + kueue.requests[slot, column], kueue.workloads[slot].dearer
        cell, resource = quotas.cells[kind.queue, column], column % resources
        borrowing = available(quotas, kind.queue, column) + own
        nominal = cell.quota - cell.usage + own if reclaims else 0.0
        if is_fair and reclaims:
            # It takes from others only while its share is no higher than theirs.
            borrowing = max(borrowing, nominal + borrowed_at(quotas, kind.queue, resource, rival))
        for row in range(2):
            earlier = reach[kind.queue, row, resource] if column >= resources else 0.0
            most = nominal if row == _NOMINAL else borrowing
            reach[kind.queue, row, resource] = max(most, earlier)


@inline
def _learn_from_failure(kueue: Kueue, kind: Any) -> None:
    number = kind.queue
    queue, root = kueue.quotas.holders[number], kueue.lines.roots[number].root
    if kueue.lines.spans[root, SUBTREE].kinds <= _SHORT_LINE:
        return
    if kind.class_bit != NO_CLASS and _is_rest_ample(kueue, number):
        queue.failed_classes |= kind.class_bit
    if queue.reach_priority != kind.priority:
        _find_reach(kueue, kind)


@helper
def _must_fail(kueue: Kueue, number: int, kind: int, part: int) -> bool:
    """For the kind's `OWN` first job, or for all in its `SUBTREE`."""
    queue, least, reach = kueue.quotas.holders[number], kueue.lines.least, kueue.lines.reach
    classes, resources = kueue.lines.spans[kind, part].classes, reach.shape[2]
    if not classes & ~queue.failed_classes:
        return True
    if classes & MUST_TRY or -least[kind, part, resources] > queue.reach_priority:
        return False
    exceeds_borrowing = exceeds_nominal = False
    for resource in range(resources):
        exceeds_borrowing |= least[kind, part, resource] > reach[number, _BORROWING, resource]
        exceeds_nominal |= least[kind, part, resource] > reach[number, _NOMINAL, resource]
    return exceeds_borrowing and exceeds_nominal


@helper
def _walk(kueue: Kueue, number: int, kind: int, most: int) -> tuple[int, int]:
    """Go past `most` kinds from this one, or with `NEVER` all that must fail.

    Returns where it stopped, and how many it passed.
    """
    nodes, spans, count, counts_only = kueue.lines.nodes, kueue.lines.spans, 0, most != NEVER
    while kind != NONE and count < most and (counts_only or _must_fail(kueue, number, kind, OWN)):
        count += 1
        child, below = nodes[kind].right, NONE
        while child != NONE:
            kinds = spans[child, SUBTREE].kinds
            if count + kinds <= most and (counts_only or _must_fail(kueue, number, child, SUBTREE)):
                count += kinds
                break
            below, child = child, nodes[child].left
        if below != NONE:
            kind = below
            continue
        while nodes[kind].parent != NONE and nodes[nodes[kind].parent].right == kind:
            kind = nodes[kind].parent
        kind = nodes[kind].parent
    return kind, count


@inline
def _probe_fails(kueue: Kueue, queue: Any) -> bool:
    """Try the queue's `probe` out of turn, which leaves no trace."""
    if kueue.lines.spans[queue.probe, OWN].classes & MUST_TRY:
        return False
    slot, queue.first_victim = kueue.waiting[queue.probe].first, 0
    nominate(kueue, slot)
    start_over(kueue, slot)
    return queue.mode <= NO_VICTIMS  # type: ignore[no-any-return]


@helper
def skip_failing_cycles(kueue: Kueue, tree: Any) -> None:
    """Set aside as many kinds in each queue, since it matters which heads meet in a cycle.

    No queue may have a fresh kind, and the head of a strict one must be known to fail.
    """
    holders = kueue.quotas.holders
    for index in range(tree.first, tree.queues_end):
        queue = holders[index]
        queue.failed_classes, queue.reach_priority = 0, -math.inf
        queue.probe, queue.distance = NONE if queue.strict else queue.cursor, 0
    while True:
        nearest, cycles = NONE, NEVER
        for index in range(tree.first, tree.queues_end):
            if holders[index].probe != NONE and holders[index].distance < cycles:
                nearest, cycles = index, holders[index].distance
        if nearest == NONE or not _probe_fails(kueue, holders[nearest]):
            break
        queue = holders[nearest]
        _learn_from_failure(kueue, kueue.kinds[queue.probe])
        following = neighbour(kueue.lines.nodes, queue.probe, True)
        queue.probe, passed = _walk(kueue, nearest, following, NEVER)
        queue.distance += 1 + passed
    for index in range(tree.first, tree.queues_end):
        queue = holders[index]
        if queue.strict:
            continue
        is_there = queue.distance <= cycles
        queue.cursor = queue.probe if is_there else _walk(kueue, index, queue.cursor, cycles)[0]
