"""The event loop. At each instant: ends, arrivals, Kueue's admissions, a pass over the queue."""

from tonnage.engine.events.admission import admit_jobs, submit
from tonnage.engine.events.backfill import BackfillReservation, backfill
from tonnage.engine.events.heap import earliest
from tonnage.engine.events.lifecycle import arrive, demote, finish, start
from tonnage.engine.events.placing import place
from tonnage.engine.events.preemption import could_evict, place_by_evicting
from tonnage.engine.events.queue import enqueue
from tonnage.engine.events.search import ANY, USEFUL, blocks, find_next, first_in_order
from tonnage.engine.events.size_tree import SizeTree
from tonnage.engine.events.state import AMOUNTS, NEVER, NONE, Jobs, LoopState, Outcomes
from tonnage.engine.kernel import Ints, inline, kernel
from tonnage.engine.kueue.admitted import release_quota
from tonnage.engine.kueue.state import Kueue
from tonnage.engine.select import Site


@inline
def _dispatch(
    run: LoopState,
    site: Site,
    outcomes: Outcomes,
    tree: SizeTree | None,
    reservation: BackfillReservation | None,
    lifted: Ints | None,
) -> None:
    """Start jobs in queue order. An eviction changes the queue, so the pass then starts over."""
    clock, search = run.clock[0], run.search[0]
    search.number += 1
    search.wanted, search.starts, search.only_small = ANY, 0, False
    while clock.nonempty and not clock.needs_pass:
        if tree is None:
            slot = first_in_order(run)
        else:
            search.best = NONE
            slot = find_next(run, site, tree)
        if slot == NONE:
            return
        job = run.active[slot]
        placed = place(run, site, job)
        if lifted is not None:  # noqa: SIM102 (Numba prunes only a plain test for None)
            if not placed and could_evict(run, job):
                placed = place_by_evicting(run, site, outcomes, lifted, job)
        if placed:
            start(run, outcomes, slot)
            continue
        run.subqueues[job.subqueue].tried = search.number
        if blocks(run, job):
            if reservation is not None:
                backfill(run, site, outcomes, tree, reservation, job)  # type: ignore[arg-type]
            return
        search.wanted = USEFUL
        search.only_small |= job.overdue <= clock.now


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
    tree: SizeTree | None,
    reservation: BackfillReservation | None,
    lifted: Ints | None,
    kueue: Kueue | None,
    until: int,
    steps: int,
) -> bool:
    """Handle events up to and at `until`, at most `steps` instants, and say whether it got there.

    `reservation` and `lifted` are scratch space for backfill and for eviction. A strict queue has
    no `tree`. For these and for `kueue`, None leaves that feature out of the compilation.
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
                    release_quota(kueue, slot)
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
        _dispatch(run, site, outcomes, tree, reservation, lifted)
        clock.needs_pass |= more_to_admit
    return False
