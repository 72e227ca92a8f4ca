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
from tonnage.engine.events.state import NEVER, NONE, LoopState, Outcomes, Records, record
from tonnage.engine.kernel import Floats, Ints, helper, inline
from tonnage.engine.ledger import mark_changed
from tonnage.engine.select import Site

#: `length` nodes are reserved for a head of this `shape` from its `start`. That stays so while the
#: ledger has this `version`.
_BASIS = record(longs="length shape start version")


class BackfillReservation(NamedTuple):
    """The nodes reserved for the head, and how much more each will hold when it starts."""

    #: [1]
    basis: Records
    nodes: Ints
    #: [index, resource], and [index] of untouched GPUs: then, and the difference from now.
    future: Floats
    future_gpus: Ints
    extra: Floats
    extra_gpus: Ints
    #: [index]: the node's shared GPU slots, which are hidden while the extra is held.
    slots: Ints
    #: The jobs that end before the head starts.
    lifted: Ints


def new_reservation(pieces: int, resources: int, jobs: int) -> BackfillReservation:
    return BackfillReservation(
        basis=np.full(1, NONE, _BASIS),
        nodes=np.zeros(pieces, np.int32),
        future=np.zeros((pieces, resources)),
        future_gpus=np.zeros(pieces, np.int32),
        extra=np.zeros((pieces, resources)),
        extra_gpus=np.zeros(pieces, np.int32),
        slots=np.zeros(pieces, np.int32),
        lifted=np.zeros(jobs, np.int32),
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
            reservation.future_gpus[count] = site.devices.untouched[node]
            for row in range(reservation.extra.shape[1]):
                reservation.future[count, row] = site.ledger.requested[row, node]
            count += 1
        node = NONE
    reservation.basis[0].length = count


@inline
def _subtract_present(site: Site, reservation: BackfillReservation) -> None:
    for index in range(reservation.basis[0].length):
        node = reservation.nodes[index]
        future = reservation.future_gpus[index]
        reservation.extra_gpus[index] = max(site.devices.untouched[node] - future, 0)
        for row in range(reservation.extra.shape[1]):
            extra = reservation.future[index, row] - site.ledger.requested[row, node]
            reservation.extra[index, row] = max(extra, 0.0)


@helper
def _reserve(run: LoopState, site: Site, reservation: BackfillReservation, head: Any) -> None:
    ends, now = run.estimated_ends, run.clock[0].now
    count, start_time = 0, NEVER
    while ends.size[0] and earliest(ends) <= start_time:
        end, slot = earliest(ends), ends.timers[0].slot
        remove(ends, slot)
        reservation.lifted[count] = slot
        count += 1
        if lift_makes_room(run, site, run.active[slot], head.shape):
            start_time = max(end, now)
    reservation.basis[0].length = 0
    if place(run, site, head):
        _note_future(run, site, reservation, head)
        lift(run, site, head)
        forget_nodes(run, head)
    for index in range(count - 1, -1, -1):
        job = run.active[reservation.lifted[index]]
        put_back(run, site, job)
        push(ends, job.started + job.estimate, job.job, reservation.lifted[index])
    reservation.basis[0].shape, reservation.basis[0].start = head.shape, start_time


@helper
def _hold(site: Site, reservation: BackfillReservation, sign: float) -> None:
    """A GPU that is shared now may be one that the head needs whole, so those are hidden."""
    ledger, devices = site.ledger, site.devices
    for index in range(reservation.basis[0].length):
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
    search, basis, now = run.search[0], reservation.basis[0], run.clock[0].now
    # First fit is not monotonic, so a gang of pods may get nodes sooner once more is running.
    is_steady = not run.shapes[head.shape].pods
    is_valid = basis.shape == head.shape and basis.version == site.ledger.version[0]
    is_valid &= is_steady and basis.start >= now
    search.starts, needs_extra = 0, True
    while True:
        search.wanted, search.longest, search.best = FITTING, NEVER, NONE
        slot = find_next(run, site, tree)
        if slot == NONE:
            break
        if needs_extra:
            if not is_valid:
                _reserve(run, site, reservation, head)
            _subtract_present(site, reservation)
            is_valid, needs_extra = True, False
        window = basis.start - now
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
                break
        placed = place(run, site, run.active[slot])
        if outlasts:
            _hold(site, reservation, -1.0)
        if placed:
            start(run, outcomes, slot)
            # A job that ends before the head starts changes nothing of what is then held.
            is_valid &= is_steady and not outlasts
            needs_extra = not outlasts
        else:
            run.subqueues[run.active[slot].subqueue].tried = search.number
    basis.version = site.ledger.version[0] if is_valid else NONE
