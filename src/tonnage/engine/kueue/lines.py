"""Each ClusterQueue's waiting kinds, as a treap in the order of their first jobs.

A queue tries its kinds one in each cycle, and sets aside those that fail until quota is released.
Those before its `cursor` are set aside, unless they are fresh: they came there after it passed.
"""

from typing import Any

from tonnage.engine.events.queue import add_to, first_within, goes_before, take_from
from tonnage.engine.events.state import NONE, Records
from tonnage.engine.kernel import helper, inline
from tonnage.engine.kueue.state import MUST_TRY, OWN, SUBTREE, Kueue, Lines


@inline
def _fresh_mark(queue: Any) -> int:
    """It stands in the place of an estimate, so that `first_within` finds the first fresh kind."""
    return -1 - queue.epoch  # type: ignore[no-any-return]


@helper
def neighbour(nodes: Records, kind: int, forward: bool) -> int:
    child = nodes[kind].right if forward else nodes[kind].left
    if child == NONE:
        above = nodes[kind].parent
        while above != NONE and (nodes[above].right == kind) == forward:
            kind, above = above, nodes[above].parent
        return above  # type: ignore[no-any-return]
    while child != NONE:
        kind, child = child, nodes[child].left if forward else nodes[child].right
    return kind


@helper
def _sum_up(lines: Lines, kind: int) -> None:
    """Work out again what the subtrees hold, from this one to the root."""
    spans, least = lines.spans, lines.least
    while kind != NONE:
        node, span = lines.nodes[kind], spans[kind, SUBTREE]
        span.kinds, span.classes = 1, spans[kind, OWN].classes
        for column in range(least.shape[2]):
            least[kind, SUBTREE, column] = least[kind, OWN, column]
        for side in range(2):
            child = node.right if side else node.left
            if child != NONE:
                span.kinds += spans[child, SUBTREE].kinds
                span.classes |= spans[child, SUBTREE].classes
                for column in range(least.shape[2]):
                    lower = min(least[kind, SUBTREE, column], least[child, SUBTREE, column])
                    least[kind, SUBTREE, column] = lower
        kind = node.parent


@inline
def has_tried_flavors(kueue: Kueue, slot: int) -> bool:
    """Whether the Workload's next search would begin at a later flavor."""
    tried = False
    for position in range(kueue.picks.shape[1]):
        tried |= kueue.picks[slot, position].resume != 0
    return tried


@inline
def start_over(kueue: Kueue, slot: int) -> None:
    for position in range(kueue.picks.shape[1]):
        kueue.picks[slot, position].resume = 0


@inline
def _is_passed(nodes: Records, queue: Any, kind: int) -> Any:
    return queue.cursor == NONE or goes_before(nodes[kind], nodes[queue.cursor])


@helper
def line_up(active: Records, kueue: Kueue, kind: int, was_waiting: bool, fails: bool) -> None:
    """Move a kind to the place of its first job. If it `fails`, set it aside."""
    lines, nodes, number = kueue.lines, kueue.lines.nodes, kueue.kinds[kind].queue
    queue, line, node = kueue.quotas.holders[number], lines.roots[number], nodes[kind]
    first, is_aside = kueue.waiting[kind].first, fails or kueue.kinds[kind].aside == queue.epoch
    if was_waiting:
        is_aside |= node.estimate != _fresh_mark(queue) and _is_passed(nodes, queue, kind)
        before, after = neighbour(nodes, kind, False), neighbour(nodes, kind, True)
        queue.cursor = after if queue.cursor == kind else queue.cursor
        take_from(nodes, line, kind)
        # A treap changes only above the neighbours of what comes or goes.
        _sum_up(lines, before)
        _sum_up(lines, after)
    if first == NONE:
        return
    node.rank, node.key, node.job = active[first].rank, active[first].key, active[first].job
    is_passed = _is_passed(nodes, queue, kind)
    node.estimate = _fresh_mark(queue) if is_passed and not is_aside else 0
    # One that is set aside ahead of the cursor takes no cycle, and so must not be counted as one.
    kueue.kinds[kind].aside = queue.epoch if is_aside and not is_passed else NONE
    must_try = (is_aside and not is_passed) or has_tried_flavors(kueue, first)
    lines.spans[kind, OWN].classes = kueue.kinds[kind].class_bit | MUST_TRY * must_try
    add_to(nodes, line, kind)
    _sum_up(lines, neighbour(nodes, kind, False) if node.left != NONE else kind)
    if node.right != NONE:
        _sum_up(lines, neighbour(nodes, kind, True))


@inline
def set_aside(active: Records, kueue: Kueue, kind: int) -> None:
    queue = kueue.quotas.holders[kueue.kinds[kind].queue]
    if queue.cursor == kind and not kueue.lines.spans[kind, OWN].classes & MUST_TRY:
        queue.cursor = neighbour(kueue.lines.nodes, kind, True)
    else:
        line_up(active, kueue, kind, True, True)


@inline
def has_fresh_kind(kueue: Kueue, number: int) -> Any:
    root, mark = kueue.lines.roots[number].root, _fresh_mark(kueue.quotas.holders[number])
    return root != NONE and kueue.lines.nodes[root].shortest <= mark


@inline
def next_kind(kueue: Kueue, number: int) -> int:
    """The queue's first kind that is not set aside, or `NONE`."""
    queue, nodes = kueue.quotas.holders[number], kueue.lines.nodes
    if has_fresh_kind(kueue, number):
        return first_within(nodes, kueue.lines.roots[number].root, _fresh_mark(queue))
    while queue.cursor != NONE and kueue.kinds[queue.cursor].aside == queue.epoch:
        queue.cursor = neighbour(nodes, queue.cursor, True)
    return queue.cursor  # type: ignore[no-any-return]


@inline
def bring_back(kueue: Kueue, number: int) -> None:
    """Give all that the queue has set aside another try."""
    queue = kueue.quotas.holders[number]
    queue.epoch += 1
    queue.cursor = kueue.lines.roots[number].first
