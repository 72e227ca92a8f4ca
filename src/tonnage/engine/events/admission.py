"""Kueue in the event loop: a job waits in its ClusterQueue, and once admitted waits for nodes."""

from typing import Any

from tonnage.engine.events.lifecycle import requeue
from tonnage.engine.events.placing import lift
from tonnage.engine.events.queue import add_to, dequeue, enqueue, take_from
from tonnage.engine.events.state import NONE, LoopState, Outcomes, of_job
from tonnage.engine.kernel import helper, inline
from tonnage.engine.kueue.admitted import release_quota, reserve_quota
from tonnage.engine.kueue.heads import SKIPPED, decide_heads
from tonnage.engine.kueue.hopeless import skip_failing_cycles
from tonnage.engine.kueue.lines import (
    bring_back,
    has_fresh_kind,
    has_tried_flavors,
    line_up,
    next_kind,
    set_aside,
    start_over,
)
from tonnage.engine.kueue.state import FITS, MAX_ROUNDS, NO_VICTIMS, Kueue
from tonnage.engine.select import Site


@helper
def _wait(run: LoopState, kueue: Kueue, slot: int) -> None:
    workload = kueue.workloads[slot]
    waiting = kueue.waiting[workload.kind]
    was_waiting = waiting.first != NONE
    add_to(run.active, waiting, slot)
    run.clock[0].waiting += 1
    start_over(kueue, slot)
    if waiting.first == slot:
        line_up(run.active, kueue, workload.kind, was_waiting, False)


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
    queue.head, kind = queue.preemptor, next_kind(kueue, number)
    if queue.head == NONE and kind != NONE:
        queue.head = kueue.waiting[kind].first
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
def _act_on_head(run: LoopState, kueue: Kueue, queue: Any) -> bool:
    """Say whether the queue has moved on."""
    kind, fails = kueue.workloads[queue.head].kind, SKIPPED < queue.mode <= NO_VICTIMS
    if queue.mode == SKIPPED or (queue.strict and fails):
        if has_tried_flavors(kueue, queue.head):
            line_up(run.active, kueue, kind, True, False)
        return False
    queue.preemptor = NONE if queue.strict or fails or queue.mode == FITS else queue.head
    if queue.mode == FITS:
        _admit(run, kueue, queue.head)
        return True
    start_over(kueue, queue.head)
    if fails:
        set_aside(run.active, kueue, kind)
    return True


@inline
def _is_predictable(kueue: Kueue, number: int) -> Any:
    """Whether its head has failed, and its next is that one again or the one at its cursor."""
    queue = kueue.quotas.holders[number]
    if queue.head == NONE or not SKIPPED < queue.mode <= NO_VICTIMS:
        return queue.head == NONE
    if queue.strict:
        return not (queue.resumes or has_tried_flavors(kueue, queue.head))
    return not has_fresh_kind(kueue, number)


@helper
def _cycle(run: LoopState, site: Site, outcomes: Outcomes, kueue: Kueue, tree: Any) -> bool:
    """Try one head of each queue, and say whether any was admitted."""
    holders, heads, moved, admitted, can_skip = kueue.quotas.holders, 0, False, False, True
    for index in range(tree.first, tree.queues_end):
        _choose_head(kueue, index)
        heads += holders[index].head != NONE
    doomed = decide_heads(kueue, tree) if heads else 0
    for index in range(tree.first, tree.queues_end if heads else 0):
        if holders[index].head != NONE:
            moved |= _act_on_head(run, kueue, holders[index])
            admitted |= holders[index].mode == FITS
        can_skip &= _is_predictable(kueue, index)
    tree.returning |= admitted and tree.has_cohort_object
    for position in range(doomed):
        _preempt(run, site, outcomes, kueue, kueue.doomed[position])
    if moved and can_skip:
        skip_failing_cycles(kueue, tree)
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
        while tree.unsettled and not _cycle(run, site, outcomes, kueue, tree):
            pass
        more |= tree.unsettled != 0
    run.clock[0].needs_pass = 0
    return more
