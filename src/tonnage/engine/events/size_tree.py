"""A tree over the subqueues, in which like sizes are neighbours.

Each vertex holds the least of every figure over the first jobs below it. A search can then pass
over thousands of sizes at once, because none of them fits, or none goes first.
"""

from typing import NamedTuple

from tonnage.engine.events.state import NONE, LoopState, Records, record
from tonnage.engine.kernel import Floats, Ints, helper, inline
from tonnage.engine.prefetch import prefetch

#: They are numbered from left to right, so that a subtree lies together in memory. `owner`, `team`
#: and `node_class` are `NONE` where the subqueues below differ in them.
VERTEX = record(ints="parent left right owner team node_class")

#: The columns of `least`. The first three are those of the job that goes first. Jobs count from 1,
#: so that untouched memory is an empty tree.
KEY, JOB, SUBQUEUE, ESTIMATE, OVERDUE, DEADLINE = range(6)
#: From `needs`: on how many nodes a job needs a piece, 1 unless it is `small`, its main amount in
#: all, and from `REQUEST` on what the piece requests, by row of the ledger.
PIECES, LARGE, MAIN, REQUEST = range(6, 10)


class SizeTree(NamedTuple):
    """The tree, and space to search it in."""

    #: Up to this many subqueues with jobs in them are looked through instead.
    short_queue: int
    vertices: Records
    root: int
    #: [subqueue]
    leaves: Ints
    #: [shape, column]
    needs: Floats
    #: [layer, vertex, column]. A subqueue is in the layer of its first job's rank.
    least: Floats
    #: [layer], from the highest. A rank that no job can have has no layer.
    ranks: Ints
    #: [depth, 2]: a vertex, and the first of `rooms` that may suit it.
    stack: Ints
    #: [room, resource] and [room]: what is free on each node that could take a waiting job.
    rooms: Floats
    room_nodes: Ints
    #: [node, resource]: what a job's possible victims hold. All 0 between searches.
    freed: Floats
    #: [team]: what it holds, kept while those are counted.
    by_team: Floats


@inline
def ask_for(least: Floats, vertex: int) -> None:
    """A large tree is mostly outside the processor's caches."""
    prefetch(least, vertex * least.shape[1])
    prefetch(least, (vertex + 1) * least.shape[1] - 1)


@inline
def _merge(least: Floats, vertex: int, left: int, right: int) -> bool:
    """Set a vertex from its children, and say whether that changed it."""
    if least[left, JOB] == 0:
        left = right
    elif least[right, JOB] == 0:
        right = left
    key, other_key = least[left, KEY], least[right, KEY]
    leads = (key < other_key) | ((key == other_key) & (least[left, JOB] < least[right, JOB]))
    first = left if leads else right
    changed = (least[vertex, KEY] != least[first, KEY]) | (least[vertex, JOB] != least[first, JOB])
    changed |= least[vertex, SUBQUEUE] != least[first, SUBQUEUE]
    least[vertex, KEY], least[vertex, JOB] = least[first, KEY], least[first, JOB]
    least[vertex, SUBQUEUE] = least[first, SUBQUEUE]
    for column in range(ESTIMATE, least.shape[1]):
        one, other = least[left, column], least[right, column]
        lower = one if one < other else other
        changed |= least[vertex, column] != lower
        least[vertex, column] = lower
    return changed  # type: ignore[no-any-return]


@helper
def _pass_up(vertices: Records, least: Floats, leaf: int) -> None:
    vertex = vertices[leaf].parent
    while vertex != NONE:
        ask_for(least, vertices[vertex].left)
        ask_for(least, vertices[vertex].right)
        vertex = vertices[vertex].parent
    vertex = vertices[leaf].parent
    while vertex != NONE and _merge(least, vertex, vertices[vertex].left, vertices[vertex].right):
        vertex = vertices[vertex].parent


@helper
def refresh(run: LoopState, tree: SizeTree) -> None:
    """Take in the subqueues that have changed. A short queue is never searched, and saves this."""
    clock = run.clock[0]
    for index in range(clock.stale):
        number = run.stale[index]
        subqueue, leaf, layer = run.subqueues[number], tree.leaves[number], NONE
        subqueue.is_stale = 0
        if subqueue.first != NONE:
            job, layer = run.active[subqueue.first], 0
            while tree.ranks[layer] != job.rank:
                layer += 1
            row = tree.least[layer, leaf]
            row[KEY], row[JOB], row[SUBQUEUE] = job.key, job.job + 1, number
            row[ESTIMATE] = run.active[subqueue.root].shortest
            row[OVERDUE], row[DEADLINE] = job.overdue, job.deadline
            for column in range(PIECES, len(row)):
                row[column] = tree.needs[job.shape, column]
            _pass_up(tree.vertices, tree.least[layer], leaf)
        if subqueue.layer != layer and subqueue.layer != NONE:
            tree.least[subqueue.layer, leaf, JOB] = 0
            _pass_up(tree.vertices, tree.least[subqueue.layer], leaf)
        subqueue.layer = layer
    clock.stale = 0
