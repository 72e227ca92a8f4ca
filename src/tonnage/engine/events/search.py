"""Finds the waiting job whose turn is next, among those that a pass still has a use for.

A short queue is looked through. In a long one, the size tree rules out most subqueues unseen.
"""

import math
from typing import Any

from tonnage.engine.events.placing import fits_now
from tonnage.engine.events.preemption import could_evict
from tonnage.engine.events.queue import first_within
from tonnage.engine.events.quota import (
    Turn,
    account,
    could_fit,
    exceeds_quota,
    is_earlier,
    over_limit,
    spare_amount,
    turn_at,
    turn_of,
)
from tonnage.engine.events.rooms import count_victims, first_room, list_rooms
from tonnage.engine.events.size_tree import (
    DEADLINE,
    ESTIMATE,
    JOB,
    KEY,
    LARGE,
    MAIN,
    OVERDUE,
    SUBQUEUE,
    SizeTree,
    ask_for,
    refresh,
)
from tonnage.engine.events.state import NONE, LoopState
from tonnage.engine.kernel import Floats, helper, inline
from tonnage.engine.select import Site

#: Which jobs a search is for: the first of any subqueue; one that may start, evict or hold up the
#: rest; any that fits and is short enough; a first that fits and that backfill has not passed.
ANY, USEFUL, FITTING, UNPASSED = range(4)

_LAST: Turn = (math.inf, 0.0, 0, 0.0, 0)


@inline
def blocks(run: LoopState, job: Any) -> Any:
    """Whether the job holds up the queue if it does not fit.

    Under backfill it does so as soon as it is overdue, since short jobs can still pass it.
    """
    since = job.overdue if run.rules.backfill else job.deadline
    return run.rules.blocking or since <= run.clock[0].now


@inline
def first_in_order(run: LoopState) -> Any:
    """For a strict queue, which has a subqueue for each owner and team, and none for a size."""
    best, best_turn, count = NONE, _LAST, run.clock[0].nonempty
    for index in range(count):
        slot = run.subqueues[run.nonempty[index]].first
        if not over_limit(run, run.active[slot]):
            if count == 1:
                return slot
            turn = turn_of(run, run.active[slot])
            if is_earlier(turn, best_turn):
                best, best_turn = slot, turn
    return best


@helper
def _was_passed(run: LoopState, job: Any) -> bool:
    """Whether a job that was behind it has started since its subqueue last moved.

    A job has one turn in a pass. Shares and quotas are wound back to judge each start.
    """
    index, passed = run.search[0].starts, False
    while index and not passed and run.active[run.started[index - 1]].subqueue != job.subqueue:
        index -= 1
        other = run.active[run.started[index]]
        account(run, other, -1.0)
        passed = is_earlier(turn_of(run, job), turn_of(run, other))
    for later in range(index, run.search[0].starts):
        account(run, run.active[run.started[later]], 1.0)
    return passed


@helper
def _offer(run: LoopState, site: Site, number: int) -> bool:
    """Make the subqueue's job the `best`, if it is wanted and goes earlier."""
    search, subqueue = run.search[0], run.subqueues[number]
    slot = subqueue.first
    if search.wanted == FITTING:
        slot = first_within(run.active, subqueue.root, search.longest)
    if slot == NONE or subqueue.tried == search.number:
        return False
    job = run.active[slot]
    if over_limit(run, job) or (
        search.best != NONE
        and not is_earlier(turn_of(run, job), turn_of(run, run.active[search.best]))
    ):
        return False
    shape, is_wanted = run.shapes[job.shape], search.wanted == ANY
    if search.wanted == USEFUL:
        if search.only_small and not (shape.small or blocks(run, job)):
            return False
        # A start can put its team over quota, and so make victims for a job that had none.
        is_wanted = (job.deadline if search.only_small else job.overdue) <= run.clock[0].now or (
            could_evict(run, job) and not (run.rules.by_quota and _was_passed(run, job))
        )
    if not is_wanted and could_fit(run.allocation, job.shape) and fits_now(run, site, shape):
        is_wanted = search.wanted != UNPASSED or not _was_passed(run, job)
    if is_wanted:
        search.best = slot
    return is_wanted  # type: ignore[no-any-return]


@inline
def _earliest_turn(run: LoopState, vertex: Any, least: Floats, rank: int) -> Turn:
    """No job below the vertex goes before this."""
    borrows = vertex.team != NONE and exceeds_quota(run.allocation, vertex.team, least[MAIN])
    share = 0.0 if vertex.owner == NONE else run.allocation.shares[vertex.owner]
    return turn_at(rank, borrows, share, least[KEY], int(least[JOB]) - 1)


@inline
def _needs_room(run: LoopState, least: Floats) -> bool:
    """Whether the jobs below a vertex are of no use unless there is room for them."""
    search = run.search[0]
    if search.wanted == USEFUL:
        return least[DEADLINE if search.only_small else OVERDUE] > run.clock[0].now  # type: ignore[no-any-return]
    return search.wanted != ANY  # type: ignore[no-any-return]


@helper
def _search_layer(run: LoopState, site: Site, tree: SizeTree, layer: int, reclaims: bool) -> None:
    """Depth first, with the earlier child first. If `reclaims`, only for jobs within quota."""
    search, stack, least = run.search[0], tree.stack, tree.least[layer]
    rank, root = int(tree.ranks[layer]), tree.root
    best_turn = _LAST if search.best == NONE else turn_of(run, run.active[search.best])
    depth, rooms, spare = 1, NONE, spare_amount(run)
    stack[0, 0], stack[0, 1] = root, 0
    while depth:
        depth -= 1
        number, room = int(stack[depth, 0]), int(stack[depth, 1])
        vertex, row = tree.vertices[number], least[number]
        if row[JOB] == 0 or (search.wanted == FITTING and row[ESTIMATE] > search.longest):
            continue
        ask_for(least, vertex.left)
        ask_for(least, vertex.right)
        if not is_earlier(_earliest_turn(run, vertex, row, rank), best_turn):
            continue
        needs_quota = (reclaims or not run.rules.borrowing) and vertex.team != NONE
        if needs_quota and exceeds_quota(run.allocation, vertex.team, row[MAIN]):
            continue
        if _needs_room(run, row):
            if search.only_small and row[LARGE]:
                continue
            if rooms == NONE:
                if search.wanted == USEFUL and run.rules.evicts:
                    spare += count_victims(run, site, tree, rank, reclaims)
                elif least[root, MAIN] > spare:
                    spare = -1.0
                rooms = list_rooms(site, tree, least[root]) if spare >= 0 else 0
            if row[MAIN] > spare:
                continue
            room = first_room(site, tree, row, vertex.node_class, room, rooms)
            if room == rooms:
                continue
        # Where any job will do and all have one owner, the first is most often the answer.
        is_first = search.wanted == ANY and vertex.owner != NONE and vertex.team != NONE
        if (is_first or vertex.left == NONE) and _offer(run, site, int(row[SUBQUEUE])):
            best_turn = turn_of(run, run.active[search.best])
        if vertex.left == NONE:
            continue
        sooner, later = vertex.left, vertex.right
        if is_earlier(
            _earliest_turn(run, tree.vertices[later], least[later], rank),
            _earliest_turn(run, tree.vertices[sooner], least[sooner], rank),
        ):
            sooner, later = later, sooner
        stack[depth, 0], stack[depth + 1, 0] = later, sooner
        stack[depth, 1] = stack[depth + 1, 1] = room
        depth += 2


@helper
def find_next(run: LoopState, site: Site, tree: SizeTree) -> Any:
    """The first job that is `wanted`, if it goes before the `best` so far, and otherwise that."""
    search, count = run.search[0], run.clock[0].nonempty
    if count <= tree.short_queue:
        for index in range(count):
            _offer(run, site, int(run.nonempty[index]))
        return search.best
    refresh(run, tree)
    for layer in range(len(tree.ranks)):
        for reclaims in range(1 + (run.rules.by_quota and search.wanted == USEFUL)):
            _search_layer(run, site, tree, layer, reclaims == 1)
    return search.best
