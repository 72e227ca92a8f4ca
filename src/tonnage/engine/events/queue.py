"""The queue: subqueues of waiting jobs, each a treap in queue order.

They are trees and not heaps, because backfill needs the first job that is short enough.
"""

from typing import Any

from tonnage.engine.events.state import NONE, LoopState, Records
from tonnage.engine.kernel import helper, inline


@inline
def goes_before(job: Any, other: Any) -> Any:
    if job.rank != other.rank:
        return job.rank > other.rank
    return (job.key < other.key) | ((job.key == other.key) & (job.job < other.job))


@inline
def _tree_priority(job: int) -> int:
    mixed = (job + 1) * 0x2545F4914F6CDD1D
    return (mixed ^ (mixed >> 29)) * 0x369DEA0F31A53F85


@inline
def _shortest_below(active: Records, job: Any) -> Any:
    shortest = job.estimate
    if job.left != NONE:
        shortest = min(shortest, active[job.left].shortest)
    if job.right != NONE:
        shortest = min(shortest, active[job.right].shortest)
    return shortest


@inline
def _relink(active: Records, subqueue: Any, parent: int, old: int, new: int) -> None:
    if parent == NONE:
        subqueue.root = new
    elif active[parent].left == old:
        active[parent].left = new
    else:
        active[parent].right = new
    if new != NONE:
        active[new].parent = parent


@inline
def _rotate_up(active: Records, subqueue: Any, slot: int) -> None:
    job = active[slot]
    above = job.parent
    parent = active[above]
    _relink(active, subqueue, parent.parent, above, slot)
    if parent.left == slot:
        moved = parent.left = job.right
        job.right = above
    else:
        moved = parent.right = job.left
        job.left = above
    if moved != NONE:
        active[moved].parent = above
    parent.parent = slot
    job.shortest = parent.shortest
    parent.shortest = _shortest_below(active, parent)


@helper
def _insert(active: Records, subqueue: Any, slot: int) -> None:
    job = active[slot]
    below, on_left = subqueue.root, False
    while below != NONE:
        job.parent = below
        parent = active[below]
        parent.shortest = min(parent.shortest, job.estimate)
        on_left = goes_before(job, parent)
        below = parent.left if on_left else parent.right
    if on_left:
        active[job.parent].left = slot
        if job.parent == subqueue.first:
            subqueue.first = slot
    else:
        active[job.parent].right = slot
    priority = _tree_priority(job.job)
    while job.parent != NONE and priority > _tree_priority(active[job.parent].job):
        _rotate_up(active, subqueue, slot)


@helper
def take_from(active: Records, subqueue: Any, slot: int) -> None:
    job = active[slot]
    while job.left != NONE and job.right != NONE:
        left_rises = _tree_priority(active[job.left].job) > _tree_priority(active[job.right].job)
        _rotate_up(active, subqueue, job.left if left_rises else job.right)
    above, child = job.parent, max(job.left, job.right)
    _relink(active, subqueue, above, slot, child)
    if subqueue.first == slot:
        subqueue.first = above
        while child != NONE:
            subqueue.first, child = child, active[child].left
    while above != NONE and active[above].shortest != _shortest_below(active, active[above]):
        active[above].shortest = _shortest_below(active, active[above])
        above = active[above].parent


@inline
def add_to(active: Records, subqueue: Any, slot: int) -> None:
    job = active[slot]
    job.left = job.right = job.parent = NONE
    job.shortest = job.estimate
    if subqueue.root == NONE:
        subqueue.root = subqueue.first = slot
    else:
        _insert(active, subqueue, slot)


@inline
def _mark_stale(run: LoopState, number: int) -> None:
    if not run.subqueues[number].is_stale:
        run.subqueues[number].is_stale = 1
        run.stale[run.clock[0].stale] = number
        run.clock[0].stale += 1


@inline
def enqueue(run: LoopState, slot: int) -> None:
    clock, job = run.clock[0], run.active[slot]
    subqueue = run.subqueues[job.subqueue]
    clock.waiting += 1
    _mark_stale(run, job.subqueue)
    if subqueue.root == NONE:
        subqueue.position = clock.nonempty
        run.nonempty[clock.nonempty] = job.subqueue
        clock.nonempty += 1
    add_to(run.active, subqueue, slot)


@inline
def dequeue(run: LoopState, slot: int) -> None:
    clock, subqueue = run.clock[0], run.subqueues[run.active[slot].subqueue]
    clock.waiting -= 1
    _mark_stale(run, run.active[slot].subqueue)
    take_from(run.active, subqueue, slot)
    if subqueue.root == NONE:
        clock.nonempty -= 1
        last = run.nonempty[subqueue.position] = run.nonempty[clock.nonempty]
        run.subqueues[last].position = subqueue.position


@helper
def first_within(active: Records, root: int, limit: int) -> int:
    """The first job of a tree whose estimate is at most `limit`, or `NONE`."""
    if root == NONE or active[root].shortest > limit:
        return NONE
    slot = root
    while True:
        job = active[slot]
        if job.left != NONE and active[job.left].shortest <= limit:
            slot = job.left
        elif job.estimate <= limit:
            return slot
        else:
            slot = job.right
