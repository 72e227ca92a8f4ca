"""A job's steps: it arrives, starts, may be demoted or evicted, and ends."""

import math
from typing import Any

from tonnage.engine.events.heap import push, remove
from tonnage.engine.events.placing import forget_nodes, lift
from tonnage.engine.events.prediction import learn, predicted_duration, set_predicted_key
from tonnage.engine.events.queue import dequeue, enqueue
from tonnage.engine.events.quota import account
from tonnage.engine.events.state import (
    BANDS,
    GIVEN_KEY,
    NEVER,
    NONE,
    Jobs,
    LoopState,
    Outcomes,
    of_job,
)
from tonnage.engine.kernel import helper, inline
from tonnage.engine.select import Site


@inline
def arrive(run: LoopState, jobs: Jobs, outcomes: Outcomes) -> Any:
    """Give the next job of the log a slot, and return that."""
    clock = run.clock[0]
    index, slot = clock.arrived, clock.free_slot
    clock.arrived += 1
    if slot == NONE:
        slot = clock.slots
        clock.slots += 1
    else:
        clock.free_slot = run.active[slot].parent
    outcomes.slot[index] = slot
    job = run.active[slot]
    job.job, job.shape, job.subqueue = (
        index,
        of_job(jobs.shape, index),
        of_job(jobs.subqueue, index),
    )
    job.rank = of_job(jobs.tier, index) * BANDS + BANDS - 1
    job.remaining, job.estimate = jobs.duration[index], of_job(jobs.estimate, index)
    job.key, job.served = of_job(jobs.key, index), 0
    job.overdue = job.deadline = NEVER
    if run.rules.key != GIVEN_KEY:
        peers, size_peers = of_job(jobs.peers, index), of_job(jobs.size_peers, index)
        duration = predicted_duration(run.history, peers, size_peers)
        set_predicted_key(run.rules, clock, job, duration, run.shapes[job.shape].weight)
    return slot


@inline
def _next_event(run: LoopState, job: Any) -> Any:
    """Its end, or before that the time at which it leaves its band."""
    end = job.resumed + job.remaining
    if not run.rules.by_band:
        return end
    allowed = run.band_limits[job.rank % BANDS] / run.shapes[job.shape].weight - job.served
    return job.started + max(math.ceil(allowed), 0) if allowed < end - job.started else end


@inline
def join_rank(run: LoopState, slot: int) -> None:
    job = run.active[slot]
    job.newer, job.older = NONE, run.newest[job.rank]
    if job.older != NONE:
        run.active[job.older].newer = slot
    run.newest[job.rank] = slot


@inline
def leave_rank(run: LoopState, job: Any) -> None:
    if job.newer == NONE:
        run.newest[job.rank] = job.older
    else:
        run.active[job.newer].older = job.older
    if job.older != NONE:
        run.active[job.older].newer = job.newer


@inline
def start(run: LoopState, outcomes: Outcomes, slot: int) -> None:
    """Run a waiting job that has just been placed."""
    job, now = run.active[slot], run.clock[0].now
    dequeue(run, slot)
    run.started[run.search[0].starts] = slot
    run.search[0].starts += 1
    job.started, job.resumed, job.running = now, now, 1
    if outcomes.start[job.job] == NONE:
        outcomes.start[job.job] = now
    else:
        job.resumed += run.rules.restart_cost
    push(run.events, _next_event(run, job), job.job, slot)
    if run.rules.backfill:
        push(run.estimated_ends, now + job.estimate, job.job, slot)
    if run.rules.evicts:
        join_rank(run, slot)


@inline
def _stop(run: LoopState, slot: int) -> None:
    job = run.active[slot]
    job.running = 0
    forget_nodes(run, job)
    remove(run.events, slot)
    if run.rules.backfill:
        remove(run.estimated_ends, slot)
    if run.rules.evicts:
        leave_rank(run, job)


@inline
def finish(run: LoopState, site: Site, jobs: Jobs, outcomes: Outcomes, slot: int) -> None:
    clock, job = run.clock[0], run.active[slot]
    lift(run, site, job)
    _stop(run, slot)
    outcomes.end[job.job] = clock.now
    clock.finished += 1
    job.parent, clock.free_slot = clock.free_slot, slot
    if run.rules.key != GIVEN_KEY:
        peers, size_peers = of_job(jobs.peers, job.job), of_job(jobs.size_peers, job.job)
        weight = run.shapes[job.shape].weight
        learn(clock, run.history, peers, size_peers, jobs.duration[job.job], weight)


@helper
def demote(run: LoopState, slot: int) -> None:
    job = run.active[slot]
    leave_rank(run, job)
    account(run, job, -1.0)
    job.rank -= 1
    account(run, job, 1.0)
    join_rank(run, slot)
    remove(run.events, slot)
    push(run.events, _next_event(run, job), job.job, slot)


@helper
def requeue(run: LoopState, outcomes: Outcomes, slot: int, checkpoint: int) -> None:
    """Return a lifted job to its place in the queue, with the work up to its last checkpoint."""
    clock, job = run.clock[0], run.active[slot]
    _stop(run, slot)
    done = max(clock.now - job.resumed, 0)
    kept = done - done % checkpoint
    job.remaining -= kept
    job.served += clock.now - job.started
    if run.rules.backfill:
        was_restart = job.resumed > job.started
        job.estimate = max(job.estimate - kept, 0) + (0 if was_restart else run.rules.restart_cost)
    outcomes.evictions[job.job] += 1
    outcomes.lost[job.job] += clock.now - job.started - kept
    enqueue(run, slot)
    clock.needs_pass = 1
