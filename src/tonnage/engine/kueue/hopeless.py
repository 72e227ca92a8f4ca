"""Passes over cycles in which every head is known to fail.

Each release of quota gives every waiting kind another cycle, and most of those change nothing.
While the quotas stand still, a failure tells of others in its queue: of the kinds of its class,
and of those that ask for more than preemption could bring.
"""

import math
from typing import Any

from tonnage.engine.events.state import NEVER, NONE
from tonnage.engine.kernel import helper, inline
from tonnage.engine.kueue.quotas import available
from tonnage.engine.kueue.state import MUST_TRY, NO_CLASS, OWN, SUBTREE, Kueue

#: The rows of `Lines.reach`: with only its own jobs preempted, and within its nominal quota.
_BORROWING, _NOMINAL = range(2)
#: With no more kinds than this, trying each costs less than learning.
_SHORT_LINE = 8


@inline
def forget_failures(kueue: Kueue, tree: Any) -> None:
    for index in range(tree.first, tree.queues_end):
        queue = kueue.quotas.holders[index]
        queue.failed, queue.failed_classes, queue.reach_priority = NONE, 0, -math.inf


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
    reclaims = kind.cohort_ceiling > -math.inf
    if queue.preempts_to_borrow or (reclaims and queue.parent not in (NONE, queue.root)):
        return
    queue.reach_priority = kind.priority
    for column in range(quotas.cells.shape[1]):
        own, slot = 0.0, queue.cheapest
        while slot != NONE and kueue.workloads[slot].priority <= kind.queue_ceiling:
            own, slot = own + kueue.requests[slot, column], kueue.workloads[slot].dearer
        cell, resource = quotas.cells[kind.queue, column], column % resources
        for row in range(2):
            most = available(quotas, kind.queue, column) + own
            if row == _NOMINAL:
                most = cell.quota - cell.usage + own if reclaims else 0.0
            earlier = reach[kind.queue, row, resource] if column >= resources else 0.0
            reach[kind.queue, row, resource] = max(most, earlier)


@helper
def learn_from_failure(kueue: Kueue, number: int) -> None:
    """The queue's head has tried all its flavors, and can neither start nor preempt."""
    queue, root = kueue.quotas.holders[number], kueue.lines.roots[number].root
    queue.failed = queue.head
    if queue.strict or kueue.lines.spans[root, SUBTREE].kinds <= _SHORT_LINE:
        return
    kind = kueue.kinds[kueue.workloads[queue.head].kind]
    if kind.class_bit != NO_CLASS and _is_rest_ample(kueue, number):
        queue.failed_classes |= kind.class_bit
    if queue.reach_priority != kind.priority:
        _find_reach(kueue, kind)


@helper
def must_fail(kueue: Kueue, number: int, kind: int, part: int) -> bool:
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


@inline
def _may_pass(kueue: Kueue, number: int, kind: int, most: int) -> Any:
    count = kueue.lines.spans[kind, SUBTREE].kinds
    return count <= most and must_fail(kueue, number, kind, SUBTREE)


@helper
def _walk(kueue: Kueue, number: int, most: int) -> tuple[int, int]:
    """Go from the cursor past at most `most` kinds that must fail. Returns where, and how far."""
    nodes, kind, count = kueue.lines.nodes, kueue.quotas.holders[number].cursor, 0
    while kind != NONE and count < most and must_fail(kueue, number, kind, OWN):
        count += 1
        child, below = nodes[kind].right, NONE
        while child != NONE and not _may_pass(kueue, number, child, most - count):
            below, child = child, nodes[child].left
        count += 0 if child == NONE else kueue.lines.spans[child, SUBTREE].kinds
        if below != NONE:
            kind = below
            continue
        while nodes[kind].parent != NONE and nodes[nodes[kind].parent].right == kind:
            kind = nodes[kind].parent
        kind = nodes[kind].parent
    return kind, count


@helper
def skip_failing_cycles(kueue: Kueue, tree: Any) -> None:
    """Move all cursors alike, since it matters which heads meet in a cycle."""
    holders, cycles = kueue.quotas.holders, NEVER
    for index in range(tree.first, tree.queues_end):
        if not holders[index].strict:
            kind, count = _walk(kueue, index, cycles)
            cycles = cycles if kind == NONE else count
    for index in range(tree.first, tree.queues_end):
        if not holders[index].strict:
            holders[index].cursor = NONE if cycles == NEVER else _walk(kueue, index, cycles)[0]
