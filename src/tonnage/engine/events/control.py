"""Changes that controllers make to a run between two calls of the event loop."""

from tonnage.engine.events.heap import push, remove
from tonnage.engine.events.lifecycle import finish, join_rank, leave_rank, requeue
from tonnage.engine.events.placing import lift, put_back
from tonnage.engine.events.queue import dequeue, enqueue
from tonnage.engine.events.state import NONE, Jobs, LoopState, Outcomes, Records
from tonnage.engine.kernel import Flags, Floats, Ints, Longs, kernel
from tonnage.engine.ledger import PODS_ROW, Ledger, mark_changed
from tonnage.engine.select import Site


@kernel
def evict_jobs(run: LoopState, site: Site, outcomes: Outcomes, jobs: Longs) -> None:
    """Send running jobs back to the queue. Others are left as they are."""
    for index in jobs:
        slot = outcomes.slot[index]
        job = run.active[slot]
        if job.job == index and job.running:
            lift(run, site, job)
            requeue(run, outcomes, slot, run.rules.checkpoint)


@kernel
def reshape_jobs(
    run: LoopState,
    site: Site,
    outcomes: Outcomes,
    jobs: Longs,
    shapes: Ints,
    subqueues: Ints,
    done: Flags,
) -> None:
    """Give each job its new shape and subqueue. `done` is 0 for one whose node lacks the room."""
    clock = run.clock[0]
    clock.needs_pass = 1
    for position in range(len(jobs)):
        index, done[position] = jobs[position], 1
        if index >= clock.arrived or outcomes.end[index] != NONE:
            continue
        slot = outcomes.slot[index]
        job = run.active[slot]
        if not job.running:
            dequeue(run, slot)
            job.shape, job.subqueue = shapes[position], subqueues[position]
            enqueue(run, slot)
            continue
        lift(run, site, job)
        shape, subqueue = job.shape, job.subqueue
        job.shape, job.subqueue = shapes[position], subqueues[position]
        if not put_back(run, site, job):
            job.shape, job.subqueue, done[position] = shape, subqueue, 0
            put_back(run, site, job)


@kernel
def set_node_states(ledger: Ledger, nodes: Longs, state: int) -> None:
    for node in nodes:
        ledger.state[node] = state
        mark_changed(ledger, node)


@kernel
def end_jobs(
    run: LoopState, site: Site, jobs: Jobs, outcomes: Outcomes, ending: Longs, undone: Longs
) -> None:
    """End jobs that have arrived, running or not. `undone` gets the work that each had left."""
    clock = run.clock[0]
    clock.needs_pass = 1
    for index in ending:
        if outcomes.end[index] != NONE:
            continue
        slot = outcomes.slot[index]
        job = run.active[slot]
        # A job's last restart is charged in full when it has ended.
        unspent = run.rules.restart_cost
        undone[index] = job.remaining
        if job.running:
            unspent = max(job.resumed - clock.now, 0)
            undone[index] -= max(clock.now - job.resumed, 0)
            finish(run, site, jobs, outcomes, slot)
        else:
            dequeue(run, slot)
            outcomes.end[index] = clock.now
            clock.finished += 1
            job.parent, clock.free_slot = clock.free_slot, slot
        if outcomes.evictions[index]:
            outcomes.lost[index] -= unspent


@kernel
def slow_jobs(run: LoopState, residents: Records, step: int) -> None:
    """For the coming step, each job goes at the pace of its piece that is shortest of CPU."""
    pace, now = 1.0, run.clock[0].now
    for index in range(len(residents)):
        piece = residents[index]
        if piece.cpu_granted < piece.cpu and not piece.evicted:
            pace = min(pace, piece.cpu_granted / piece.cpu)
        if pace == 1 or (index + 1 < len(residents) and residents[index + 1].slot == piece.slot):
            continue
        job = run.active[piece.slot]
        end = job.resumed + job.remaining
        delay = round(min(step, (end - now) / pace) * (1 - pace))
        pace = 1.0
        job.resumed += delay
        if run.events.timers[run.events.position[piece.slot]].time == end:
            remove(run.events, piece.slot)
            push(run.events, end + delay, job.job, piece.slot)


@kernel
def protect_jobs(run: LoopState, slots: Longs, protected: bool) -> None:
    """Take running jobs out of preemption's reach, or put them back as the newest of their rank.

    A protected job links to itself, so that `leave_rank` needs no special case when it stops.
    """
    for slot in slots:
        job = run.active[slot]
        if not (run.rules.evicts and job.running) or protected == (job.newer == slot):
            continue
        if protected:
            leave_rank(run, job)
            job.newer = job.older = slot
        else:
            join_rank(run, slot)


@kernel
def list_jobs_on(run: LoopState, chosen: Flags, found: Longs) -> int:
    """The running jobs with a piece on a chosen node. Returns how many there are."""
    count = 0
    for slot in range(run.clock[0].slots):
        job = run.active[slot]
        if job.running:
            there, piece = job.node != NONE and chosen[job.node] != 0, job.piece
            while piece != NONE:
                there |= chosen[run.pieces[piece].node] != 0
                piece = run.pieces[piece].next
            found[count] = job.job
            count += there
    return count


@kernel
def set_pod_limits(ledger: Ledger, nodes: Longs, pods: Floats) -> None:
    for index in range(len(nodes)):
        ledger.allocatable[PODS_ROW, nodes[index]] = pods[index]
        mark_changed(ledger, nodes[index])
