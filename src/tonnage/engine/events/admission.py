"""Kueue in the event loop: a job waits in its ClusterQueue, and once admitted waits for nodes."""

from typing import Any

from tonnage.engine.events.lifecycle import requeue
from tonnage.engine.events.placing import lift
from tonnage.engine.events.queue import add_to, dequeue, enqueue, take_from
from tonnage.engine.events.state import NONE, LoopState, Outcomes, of_job
from tonnage.engine.kernel import helper, inline
from tonnage.engine.kueue.admitted import release_quota, reserve_quota
from tonnage.engine.kueue.heads import SKIPPED, decide_heads
from tonnage.engine.kueue.hopeless import (
    forget_failures,
    learn_from_failure,
    must_fail,
    skip_failing_cycles,
)
from tonnage.engine.kueue.lines import bring_back, has_tried_flavors, line_up, next_kind, set_aside
from tonnage.engine.kueue.state import FITS, MAX_ROUNDS, NO_VICTIMS, OWN, Kueue
from tonnage.engine.select import Site


@helper
def _wait(run: LoopState, kueue: Kueue, slot: int) -> None:
    workload = kueue.workloads[slot]
    waiting = kueue.waiting[workload.kind]
    was_waiting = waiting.first != NONE
    add_to(run.active, waiting, slot)
    run.clock[0].waiting += 1
    _start_over(kueue, slot)
    if waiting.first == slot:
        line_up(run.active, kueue, workload.kind, was_waiting, False)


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
def _choose_head(kueue: Kueue, number: int) -> None:
    queue = kueue.quotas.holders[number]
    queue.head, queue.must_fail = queue.preemptor, False
    kind = next_kind(kueue, number)
    if queue.head == NONE and kind != NONE:
        queue.head = kueue.waiting[kind].first
        if queue.strict:
            queue.must_fail = queue.head == queue.failed and not has_tried_flavors(
                kueue, queue.head
            )
        elif kind == queue.cursor and queue.failed != NONE:
            queue.must_fail = must_fail(kueue, number, kind, OWN)
    queue.resumes = queue.head != NONE and has_tried_flavors(kueue, queue.head)


@inline
def _admit(run: LoopState, kueue: Kueue, slot: int) -> None:
    """The flavors decide which nodes it may use, and so its shape."""
    workload, job = kueue.workloads[slot], run.active[slot]
    kind = kueue.kinds[workload.kind]
    take_from(run.active, kueue.waiting[workload.kind], slot)
    run.clock[0].waiting -= 1
    line_up(run.active, kueue, workload.kind, True, False)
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
        lift(run, site, job)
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


@inline
def _act_on_head(run: LoopState, kueue: Kueue, number: int, is_still: bool) -> bool:
    """Say whether the queue has moved on. `is_still`: no head of this cycle changes the quotas."""
    queue = kueue.quotas.holders[number]
    kind, fails = kueue.workloads[queue.head].kind, SKIPPED < queue.mode <= NO_VICTIMS
    repeats = not (queue.resumes or (queue.strict and has_tried_flavors(kueue, queue.head)))
    if fails and is_still and repeats and not queue.must_fail:
        learn_from_failure(kueue, number)
    if queue.mode == SKIPPED or (queue.strict and fails):
        if has_tried_flavors(kueue, queue.head):
            line_up(run.active, kueue, kind, True, False)
        return False
    queue.preemptor = NONE if queue.strict or fails or queue.mode == FITS else queue.head
    if queue.mode == FITS:
        _admit(run, kueue, queue.head)
        return True
    _start_over(kueue, queue.head)
    if fails:
        set_aside(run.active, kueue, kind)
    return True


@helper
def _cycle(run: LoopState, site: Site, outcomes: Outcomes, kueue: Kueue, tree: Any) -> bool:
    """Try one head of each queue, and say whether any was admitted."""
    holders, heads, failing, can_skip = kueue.quotas.holders, 0, 0, False
    for index in range(tree.first, tree.queues_end):
        _choose_head(kueue, index)
        heads, failing = heads + (holders[index].head != NONE), failing + holders[index].must_fail
        can_skip |= holders[index].must_fail and not holders[index].strict
    if can_skip and failing == heads:
        skip_failing_cycles(kueue, tree)
        tree.quiet = 0
        return False
    doomed, moved, admitted = decide_heads(kueue, tree) if heads else 0, False, False
    for index in range(tree.first, tree.queues_end if heads else 0):
        admitted |= holders[index].mode == FITS
    for index in range(tree.first, tree.queues_end if heads else 0):
        if holders[index].head != NONE:
            moved |= _act_on_head(run, kueue, index, not (admitted or doomed))
    tree.returning |= admitted and tree.has_cohort_object
    for position in range(doomed):
        _preempt(run, site, outcomes, kueue, kueue.doomed[position])
    if doomed:
        forget_failures(kueue, tree)
    # A head that was skipped goes on with its next flavor, so a quiet cycle need not be the last.
    tree.quiet = 0 if moved else tree.quiet + 1
    any_waits = False
    for index in range(tree.first, tree.queues_end):
        any_waits |= kueue.lines.roots[index].root != NONE
    if not any_waits:
        tree.quiet = tree.unsettled = tree.returning = 0
    elif tree.quiet > (tree.retries if heads else 0):
        tree.quiet, tree.unsettled, tree.returning = 0, tree.returning, False
        for index in range(tree.first, tree.queues_end if tree.unsettled else 0):
            bring_back(kueue, index)
    return admitted


@helper
def admit_jobs(run: LoopState, site: Site, outcomes: Outcomes, kueue: Kueue) -> bool:
    """Run each tree's cycles up to its next admission. Says whether more may follow.

    What is admitted starts before the next cycle, which may preempt it.
    """
    kueue.totals[0].now, more = run.clock[0].now, False
    for root in kueue.roots:
        tree = kueue.quotas.holders[root]
        if tree.unsettled:
            forget_failures(kueue, tree)
        while tree.unsettled and not _cycle(run, site, outcomes, kueue, tree):
            pass
        more |= tree.unsettled != 0
    run.clock[0].needs_pass = 0
    return more
