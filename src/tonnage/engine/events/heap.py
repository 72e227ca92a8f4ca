"""A binary heap of running jobs by time, then by job, from which any of them can be removed."""

from tonnage.engine.events.state import NEVER, Heap
from tonnage.engine.kernel import inline


@inline
def earliest(heap: Heap) -> int:
    return heap.timers[0].time if heap.size[0] else NEVER


@inline
def _precedes(time: int, job: int, other_time: int, other_job: int) -> bool:
    return (time < other_time) | ((time == other_time) & (job < other_job))


@inline
def _put(heap: Heap, index: int, time: int, job: int, slot: int) -> None:
    timer = heap.timers[index]
    timer.time, timer.job, timer.slot = time, job, slot
    heap.position[slot] = index


@inline
def _rise(heap: Heap, index: int, time: int, job: int, slot: int) -> None:
    while index:
        parent = heap.timers[(index - 1) >> 1]
        if not _precedes(time, job, parent.time, parent.job):
            break
        _put(heap, index, parent.time, parent.job, parent.slot)
        index = (index - 1) >> 1
    _put(heap, index, time, job, slot)


@inline
def push(heap: Heap, time: int, job: int, slot: int) -> None:
    heap.size[0] += 1
    _rise(heap, heap.size[0] - 1, time, job, slot)


@inline
def remove(heap: Heap, slot: int) -> None:
    """Move the gap down to a leaf, and let the last timer rise from there."""
    size = heap.size[0] = heap.size[0] - 1
    gap = heap.position[slot]
    while 2 * gap + 1 < size:
        child = 2 * gap + 1
        left, right = heap.timers[child], heap.timers[child + 1]
        child += (child + 1 < size) & _precedes(right.time, right.job, left.time, left.job)
        timer = heap.timers[child]
        _put(heap, gap, timer.time, timer.job, timer.slot)
        gap = child
    if gap < size:
        last = heap.timers[size]
        _rise(heap, gap, last.time, last.job, last.slot)
