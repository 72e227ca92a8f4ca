"""EASY backfill: later jobs may start, but not so as to delay the one at the head of the queue.

The head's start is the first estimated end after which it fits. A later job must either be
estimated to end by then, or fit beside what the head and the jobs still running then will hold.
"""

from typing import Any, NamedTuple

import numpy as np

from tonnage.engine.events.heap import earliest, push, remove
from tonnage.engine.events.lifecycle import start
from tonnage.engine.events.placing import (
    forget_nodes,
    lift,
    lift_makes_room,
    place,
    put_back,
)
from tonnage.engine.events.search import FITTING, UNPASSED, find_next
from tonnage.engine.events.size_tree import SizeTree
from tonnage.engine.events.state import NEVER, NONE, LoopState, Outcomes
from tonnage.engine.kernel import Floats, Ints, Longs, helper, inline
from tonnage.engine.ledger import mark_changed
from tonnage.engine.select import Site


class BackfillReservation(NamedTuple):
    """The nodes reserved for the head, and how much more each will hold when it starts."""

    #: [1]
    length: Longs
    nodes: Ints
    #: [index, resource], and [index] of untouched GPUs.
    extra: Floats
    extra_gpus: Ints
    #: [index]: the node's shared GPU slots, which are hidden while the extra is held.
    slots: Ints
    #: The jobs that end before the head starts.
    lifted: Ints


def new_reservation(pieces: int, resources: int, jobs: int) -> BackfillReservation:
    nodes, gpus, slots = (np.zeros(pieces, np.int32) for _ in range(3))
    extra = np.zeros((pieces, resources))
    return BackfillReservation(
        np.zeros(1, np.int64), nodes, extra, gpus, slots, np.zeros(jobs, np.int32)
    )


@inline
def _note_future(run: LoopState, site: Site, reservation: BackfillReservation, head: Any) -> None:
    """List the placed head's nodes once each, with all that they hold."""
    count, piece, node = 0, head.piece, head.node
    while node != NONE or piece != NONE:
        if node == NONE:
            node, piece = run.pieces[piece].node, run.pieces[piece].next
        listed = False
        for index in range(count):
            listed |= reservation.nodes[index] == node
        if not listed:
            reservation.nodes[count] = node
            reservation.extra_gpus[count] = site.devices.untouched[node]
            for row in range(reservation.extra.shape[1]):
                reservation.extra[count, row] = site.ledger.requested[row, node]
            count += 1
        node = NONE
    reservation.length[0] = count


@inline
def _subtract_present(site: Site, reservation: BackfillReservation) -> None:
    for index in range(reservation.length[0]):
        node = reservation.nodes[index]
        future = reservation.extra_gpus[index]
        reservation.extra_gpus[index] = max(site.devices.untouched[node] - future, 0)
        for row in range(reservation.extra.shape[1]):
            extra = reservation.extra[index, row] - site.ledger.requested[row, node]
            reservation.extra[index, row] = max(extra, 0.0)


@helper
def _reserve(run: LoopState, site: Site, reservation: BackfillReservation, head: Any) -> int:
    """Fill in the reservation, and return how long it is until the head starts."""
    ends, now = run.estimated_ends, run.clock[0].now
    count, start_time = 0, NEVER
    while ends.size[0] and earliest(ends) <= start_time:
        end, slot = earliest(ends), ends.timers[0].slot
        remove(ends, slot)
        reservation.lifted[count] = slot
        count += 1
        if lift_makes_room(run, site, run.active[slot], head.shape):
            start_time = max(end, now)
    reservation.length[0] = 0
    if place(run, site, head):
        _note_future(run, site, reservation, head)
        lift(run, site, head)
        forget_nodes(run, head)
    for index in range(count - 1, -1, -1):
        job = run.active[reservation.lifted[index]]
        put_back(run, site, job)
        push(ends, job.started + job.estimate, job.job, reservation.lifted[index])
    _subtract_present(site, reservation)
    return start_time - now  # type: ignore[no-any-return]


@helper
def _hold(site: Site, reservation: BackfillReservation, sign: float) -> None:
    """A GPU that is shared now may be one that the head needs whole, so those are hidden."""
    ledger, devices = site.ledger, site.devices
    for index in range(reservation.length[0]):
        node = reservation.nodes[index]
        for row in range(reservation.extra.shape[1]):
            ledger.requested[row, node] += sign * reservation.extra[index, row]
        devices.untouched[node] -= int(sign) * reservation.extra_gpus[index]
        if sign > 0:
            reservation.slots[index], devices.slots[node] = devices.slots[node], 0
        else:
            devices.slots[node] = max(devices.slots[node], reservation.slots[index])
        mark_changed(ledger, node)


@helper
def backfill(
    run: LoopState,
    site: Site,
    outcomes: Outcomes,
    tree: SizeTree,
    reservation: BackfillReservation,
    head: Any,
) -> None:
    """Start what can pass the head, in queue order."""
    search, window, is_reserved = run.search[0], NEVER, False
    search.starts = 0
    while True:
        search.wanted, search.longest, search.best = FITTING, NEVER, NONE
        slot = find_next(run, site, tree)
        if slot == NONE:
            return
        if not is_reserved:
            window, is_reserved = _reserve(run, site, reservation, head), True
        outlasts = run.active[slot].estimate > window
        if outlasts:
            search.longest, search.best = window, NONE
            find_next(run, site, tree)
            _hold(site, reservation, 1.0)
            search.wanted = UNPASSED
            slot = find_next(run, site, tree)
            outlasts = slot != NONE and run.active[slot].estimate > window
            if not outlasts:
                _hold(site, reservation, -1.0)
            if slot == NONE:
                return
        placed = place(run, site, run.active[slot])
        if outlasts:
            _hold(site, reservation, -1.0)
        if placed:
            start(run, outcomes, slot)
            is_reserved = outlasts
        else:
            run.subqueues[run.active[slot].subqueue].tried = search.number
