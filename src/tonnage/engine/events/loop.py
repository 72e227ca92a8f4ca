"""The event loop. At each instant: ends, arrivals, Kueue's admissions, a pass over the queue."""

from typing import Any

import numpy as np

from tonnage.engine.events.admission import admit_jobs, submit
from tonnage.engine.events.backfill import BackfillReservation, backfill
from tonnage.engine.events.heap import earliest
from tonnage.engine.events.lifecycle import arrive, demote, finish, start
from tonnage.engine.events.placing import fits_now, place
from tonnage.engine.events.preemption import could_evict, place_by_evicting
from tonnage.engine.events.queue import enqueue
from tonnage.engine.events.quota import could_fit, next_in_order, over_limit
from tonnage.engine.events.state import AMOUNTS, NEVER, NONE, Jobs, LoopState, Outcomes
from tonnage.engine.kernel import Ints, helper, inline, kernel
from tonnage.engine.kueue.admitted import release_quota
from tonnage.engine.kueue.state import Kueue
from tonnage.engine.select import Site


@inline
def _blocks(run: LoopState, job: Any) -> Any:
    """Whether the job holds up the queue if it does not fit.

    Under backfill it does so as soon as it is overdue, since short jobs can still pass it.
    """
    since = job.overdue if run.rules.backfill else job.deadline
    return run.rules.blocking or since <= run.clock[0].now


@helper
def _keep_eligible(run: LoopState, site: Site, count: int) -> int:
    """Drop the subqueues whose first job cannot start, cannot preempt and is not overdue."""
    kept = 0
    for index in range(count):
        job = run.active[run.subqueues[run.eligible[index]].first]
        if (
            job.overdue <= run.clock[0].now
            or could_evict(run, job)
            or (could_fit(run.allocation, job.shape) and fits_now(run, site, run.shapes[job.shape]))
        ):
            run.eligible[kept] = run.eligible[index]
            kept += 1
    return kept


@inline
def _start_pass(run: LoopState) -> Any:
    count = run.clock[0].nonempty
    for index in range(count):
        run.eligible[index] = run.nonempty[index]
        subqueue = run.subqueues[run.nonempty[index]]
        subqueue.candidate = subqueue.first
    return count


@inline
def _dispatch(
    run: LoopState,
    site: Site,
    outcomes: Outcomes,
    reservation: BackfillReservation | None,
    lifted: Ints | None,
) -> None:
    """Start jobs in queue order. An eviction changes the queue, so the pass then starts over."""
    count, only_small = _start_pass(run), False
    while count and not run.clock[0].needs_pass:
        index = next_in_order(run, count)
        subqueue = run.subqueues[run.eligible[index]]
        job, failed = run.active[subqueue.first], False
        may_pass = not only_small or run.shapes[job.shape].small or _blocks(run, job)
        if may_pass and not over_limit(run, job):
            placed = place(run, site, job)
            if lifted is not None:  # noqa: SIM102 (Numba prunes only a plain test for None)
                if not placed and could_evict(run, job):
                    placed = place_by_evicting(run, site, outcomes, lifted, job)
            if placed:
                start(run, outcomes, subqueue.first)
                subqueue.candidate = subqueue.first
                if subqueue.first != NONE:
                    continue
            elif _blocks(run, job):
                if reservation is not None:
                    backfill(run, site, outcomes, reservation, job, count)
                return
            failed = not placed
            only_small |= failed and job.overdue <= run.clock[0].now
        count -= 1
        run.eligible[index] = run.eligible[count]
        if failed and count > 1:
            count = _keep_eligible(run, site, count)


@inline
def _move_to(run: LoopState, time: int) -> None:
    clock = run.clock[0]
    elapsed = float(time - clock.now)
    clock.waiting_area += elapsed * clock.waiting
    for column in range(AMOUNTS):
        run.allocation.area[column] += elapsed * run.allocation.held[column]
    clock.now = time


@kernel
def advance(
    run: LoopState,
    site: Site,
    jobs: Jobs,
    outcomes: Outcomes,
    reservation: BackfillReservation | None,
    lifted: Ints | None,
    kueue: Kueue | None,
    until: int,
    steps: int,
) -> bool:
    """Handle events up to and at `until`, at most `steps` instants, and say whether it got there.

    `reservation` and `lifted` are scratch space for backfill and for eviction. For them and for
    `kueue`, None leaves that feature out of the compilation.
    """
    clock = run.clock[0]
    for _ in range(steps):
        arrival = jobs.submit[clock.arrived] if clock.arrived < len(jobs.submit) else NEVER
        time = clock.now if clock.needs_pass else min(arrival, earliest(run.events))
        if time > until or time == NEVER:
            if until != NEVER:
                _move_to(run, until)
            return True
        _move_to(run, time)
        clock.needs_pass = 0
        while earliest(run.events) <= time:
            slot = run.events.timers[0].slot
            if run.active[slot].resumed + run.active[slot].remaining <= time:
                if kueue is not None:
                    release_quota(kueue, np.int64(slot))  # type: ignore[arg-type]
                finish(run, site, jobs, outcomes, slot)
            elif lifted is not None:
                demote(run, slot)
        while clock.arrived < len(jobs.submit) and jobs.submit[clock.arrived] <= time:
            arrival_slot = arrive(run, jobs, outcomes)
            if kueue is not None:  # noqa: SIM102
                if submit(run, kueue, arrival_slot):
                    continue
            enqueue(run, arrival_slot)
        more_to_admit = False
        if kueue is not None:
            more_to_admit = admit_jobs(run, site, outcomes, kueue)
        _dispatch(run, site, outcomes, reservation, lifted)
        clock.needs_pass |= more_to_admit
    return False
