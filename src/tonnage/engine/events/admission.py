"""Kueue in the event loop: a job waits in its ClusterQueue, and once admitted waits for nodes."""

from typing import Any

import numpy as np

from tonnage.engine.events.lifecycle import requeue
from tonnage.engine.events.placing import lift_apart
from tonnage.engine.events.queue import add_to, dequeue, enqueue, goes_before, take_from
from tonnage.engine.events.state import NONE, LoopState, Outcomes, Records, of_job
from tonnage.engine.kernel import expanded, inline
from tonnage.engine.kueue.admitted import release_quota, reserve_quota
from tonnage.engine.kueue.heads import SKIPPED, decide_heads
from tonnage.engine.kueue.state import FITS, MAX_ROUNDS, NO_VICTIMS, Kueue
from tonnage.engine.select import Site


@inline
def _line_up(active: Records, kueue: Kueue, kind: int, was_waiting: bool) -> None:
    """Keep a queue's waiting kinds in the order of their first jobs, after this one's changed."""
    queue, line, waiting = kueue.quotas.holders[kueue.kinds[kind].queue], kueue.line, kueue.waiting
    position = end = queue.line_start + queue.line_length
    if was_waiting:
        position = queue.line_start
        while line[position] != kind:
            position += 1
        end -= 1
        for index in range(position, end):
            line[index] = line[index + 1]
    queue.line_length, queue.cursor = end - queue.line_start, 0
    if waiting[kind].first == NONE:
        return
    first = active[waiting[kind].first]
    while end > queue.line_start and goes_before(first, active[waiting[line[end - 1]].first]):
        line[end] = line[end - 1]
        end -= 1
    line[end] = kind
    queue.line_length += 1


@inline
def _wait(run: LoopState, kueue: Kueue, slot: int) -> None:
    workload = kueue.workloads[slot]
    waiting = kueue.waiting[workload.kind]
    was_waiting = waiting.first != NONE
    add_to(run.active, waiting, slot)
    run.clock[0].waiting += 1
    if waiting.first == slot:
        _line_up(run.active, kueue, workload.kind, was_waiting)
    _start_over(kueue, slot)


@inline
def _start_over(kueue: Kueue, slot: int) -> None:
    for position in range(kueue.picks.shape[1]):
        kueue.picks[slot, position].resume = 0


@inline
def submit(run: LoopState, kueue: Kueue, slot: int) -> bool:
    """Put a job that has arrived in its ClusterQueue, and say whether it has one."""
    workload, job = kueue.workloads[slot], run.active[slot].job
    workload.job, workload.kind, workload.rounds = job, of_job(kueue.kind_of, job), 0
    if workload.kind == NONE:
        return False
    kind = kueue.kinds[workload.kind]
    workload.queue, workload.priority = kind.queue, kind.priority
    _wait(run, kueue, slot)
    tree = kueue.quotas.holders[kueue.quotas.holders[kind.queue].root]
    tree.unsettled = True
    tree.returning |= tree.has_cohort_object
    return True


@inline
def _head_of(kueue: Kueue, queue: Any) -> int:
    if queue.preemptor != NONE:
        return queue.preemptor  # type: ignore[no-any-return]
    while queue.cursor < queue.line_length:
        kind = kueue.line[queue.line_start + queue.cursor]
        if kueue.kinds[kind].aside != queue.epoch:
            return np.int64(kueue.waiting[kind].first)  # type: ignore[return-value]
        queue.cursor += 1
    return NONE


@inline
def _admit(run: LoopState, kueue: Kueue, slot: int) -> None:
    """The flavors decide which nodes it may use, and so its shape."""
    workload, job = kueue.workloads[slot], run.active[slot]
    kind = kueue.kinds[workload.kind]
    take_from(run.active, kueue.waiting[workload.kind], slot)
    run.clock[0].waiting -= 1
    _line_up(run.active, kueue, workload.kind, True)
    reserve_quota(kueue, slot)
    variant = kind.first_shape
    for position in range(kind.choices):
        stride = kueue.choices[kind.first_choice + position].stride
        variant += stride * kueue.picks[slot, position].option
    job.shape = job.subqueue = kueue.placed_as[variant]
    enqueue(run, slot)


@inline
def _preempt(run: LoopState, site: Site, outcomes: Outcomes, kueue: Kueue, slot: int) -> None:
    workload, job, totals = kueue.workloads[slot], run.active[slot], kueue.totals[0]
    if job.running:
        lift_apart(run, site, job)
        requeue(run, outcomes, slot, run.rules.checkpoint)
    else:
        outcomes.evictions[job.job] += 1
    dequeue(run, slot)
    release_quota(kueue, slot)
    _wait(run, kueue, slot)
    workload.rounds = workload.rounds + 1 if workload.preempted == totals.now else 1
    workload.preempted, workload.doomed = totals.now, False
    if workload.rounds == MAX_ROUNDS and totals.last_loop != totals.now:
        totals.first_looping_job = totals.first_looping_job if totals.loops else job.job
        totals.loops, totals.last_loop = totals.loops + 1, totals.now


@expanded
def _cycle(run: LoopState, site: Site, outcomes: Outcomes, kueue: Kueue, tree: Any) -> bool:
    """Try one head of each queue, and say whether any was admitted."""
    holders, heads, moved, admitted = kueue.quotas.holders, 0, False, False
    for index in range(tree.first, tree.queues_end):
        holders[index].head = _head_of(kueue, holders[index])
        heads += holders[index].head != NONE
    doomed = decide_heads(kueue, tree) if heads else 0
    for index in range(tree.first, tree.queues_end if heads else 0):
        queue = holders[index]
        if queue.mode == SKIPPED or (queue.strict and queue.mode <= NO_VICTIMS):
            continue
        moved, queue.preemptor = True, NONE
        if queue.mode == FITS:
            _admit(run, kueue, queue.head)
            admitted = True
            tree.returning |= tree.has_cohort_object
        elif queue.mode <= NO_VICTIMS:
            kueue.kinds[kueue.workloads[queue.head].kind].aside = queue.epoch
            _start_over(kueue, queue.head)
        else:
            _start_over(kueue, queue.head)
            queue.preemptor = NONE if queue.strict else queue.head
    for position in range(doomed):
        _preempt(run, site, outcomes, kueue, kueue.doomed[position])
    # A head that was skipped goes on with its next flavor, so a quiet cycle need not be the last.
    tree.quiet = 0 if moved else tree.quiet + 1
    waiting_kinds = 0
    for index in range(tree.first, tree.queues_end):
        waiting_kinds += holders[index].line_length
    if not waiting_kinds:
        tree.quiet = tree.unsettled = tree.returning = 0
    elif tree.quiet > (tree.retries if heads else 0):
        tree.quiet, tree.unsettled, tree.returning = 0, tree.returning, False
        for index in range(tree.first, tree.queues_end if tree.unsettled else 0):
            holders[index].epoch += 1
            holders[index].cursor = 0
    return admitted


@expanded
def admit_jobs(run: LoopState, site: Site, outcomes: Outcomes, kueue: Kueue) -> bool:
    """Run each tree's cycles up to its next admission. Says whether more may follow.

    What is admitted starts before the next cycle, which may preempt it.
    """
    kueue.totals[0].now, more = run.clock[0].now, False
    for root in kueue.roots:
        tree = kueue.quotas.holders[root]
        while tree.unsettled and not _cycle(run, site, outcomes, kueue, tree):
            pass
        more |= tree.unsettled != 0
    run.clock[0].needs_pass = 0
    return more
