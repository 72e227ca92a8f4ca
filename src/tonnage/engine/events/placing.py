"""Puts a job's pieces on nodes, all or none, and takes them off again."""

from typing import Any

import numpy as np

from tonnage.engine.devices import CLOSED, TIGHTEST, WHOLE, Devices, release, share_on, take
from tonnage.engine.events.quota import account, could_fit
from tonnage.engine.events.state import NONE, LoopState, Records
from tonnage.engine.filter import NOT_PINNED, fits, resources_fit
from tonnage.engine.kernel import Ints, expanded, helper, inline
from tonnage.engine.ledger import NO_NODE, Ledger, Sizes
from tonnage.engine.select import BEST_SCORE, Site, select_gpu, select_node

# Numba compiles a function again for each plain constant that it is given.
_NO_PIECE: Any = np.int32(NONE)
_ANY_GPU: Any = np.int64(TIGHTEST)


@inline
def _node_for(site: Site, size: int) -> int:
    cache, policy, tables, ledger, sizes, devices = site
    return select_node(
        cache, None, policy, tables, None, ledger, sizes, devices, size, 0, NOT_PINNED, BEST_SCORE
    )


@inline
def piece_fits(site: Site, size: int, node: int) -> bool:
    return fits(site.ledger, site.sizes, site.devices, size, node)


@inline
def _gang_fits(site: Site, shape: Any) -> Any:
    """The remainder is no larger than a whole piece, so any spare node for one will do for it."""
    wholes, remainder = 0, shape.size == NONE
    for node in range(len(site.ledger.state)):
        if wholes < shape.wholes and piece_fits(site, shape.whole_size, node):
            wholes += 1
        elif not remainder:
            remainder = piece_fits(site, shape.size, node)
        if wholes == shape.wholes and remainder:
            return True
    return False


@inline
def _add_piece(clock: Any, pieces: Records, job: Any, size: int, node: int, held: int) -> None:
    index = clock.free_piece
    if index == NONE:
        index = clock.pieces
        clock.pieces += 1
    else:
        clock.free_piece = pieces[index].next
    piece = pieces[index]
    piece.size, piece.node, piece.held, piece.next = size, node, held, job.piece
    job.piece = index


@inline
def _free_pieces(clock: Any, pieces: Records, job: Any) -> None:
    while job.piece != NONE:
        piece, job.piece = job.piece, pieces[job.piece].next
        pieces[piece].next, clock.free_piece = clock.free_piece, piece


@helper
def _lift_pieces(
    pieces: Records, ledger: Ledger, sizes: Sizes, devices: Devices, index: int, end: Any
) -> None:
    while index != end:
        release(ledger, sizes, devices, pieces[index].size, pieces[index].node, pieces[index].held)
        index = pieces[index].next


@helper
def _first_fit(
    clock: Any,
    pieces: Records,
    ledger: Ledger,
    sizes: Sizes,
    devices: Devices,
    pods: Ints,
    job: Any,
) -> bool:
    """Move a gang's pods to the first nodes with room. Unless it is a job's and fits, lift it."""
    _lift_pieces(pieces, ledger, sizes, devices, job.piece, _NO_PIECE)
    _free_pieces(clock, pieces, job)
    node: Any = np.int64(0)
    nodes = len(ledger.state)
    for index in range(len(pods)):
        size = pods[index]
        node = node if index and size == pods[index - 1] else np.int64(0)
        while node < nodes and not fits(ledger, sizes, devices, size, node):
            node += 1
        if node == nodes:
            break
        _add_piece(
            clock, pieces, job, size, node, take(ledger, sizes, devices, size, node, _ANY_GPU)
        )
    if node == nodes or job.job == NONE:
        _lift_pieces(pieces, ledger, sizes, devices, job.piece, _NO_PIECE)
        _free_pieces(clock, pieces, job)
    return bool(node < nodes)


@expanded
def _refit(run: LoopState, site: Site, job: Any, shape: Any) -> bool:
    pods = run.pod_sizes[shape.first_pod : shape.first_pod + shape.pods]
    return _first_fit(run.clock[0], run.pieces, site.ledger, site.sizes, site.devices, pods, job)


@expanded
def fits_now(run: LoopState, site: Site, shape: Any) -> Any:
    """A gang of pods is judged by first fit, so that the answer is the same under every policy."""
    if not shape.pods:
        return _pieces_fit(site, shape)
    trial = run.active[len(run.active) - 1]
    trial.job = trial.piece = NONE
    return _refit(run, site, trial, shape)


@helper
def _pieces_fit(site: Site, shape: Any) -> Any:
    if shape.wholes:
        return _gang_fits(site, shape)
    return _node_for(site, shape.size) != NO_NODE


@inline
def place(run: LoopState, site: Site, job: Any) -> bool:
    """Put the job where the policy says, if all of it fits."""
    shape = run.shapes[job.shape]
    if not could_fit(run.allocation, job.shape) or (shape.wholes and not _pieces_fit(site, shape)):
        return False
    job.piece = job.node = NONE
    ledger, sizes, devices = site.ledger, site.sizes, site.devices
    for piece in range(shape.pods + shape.wholes + (shape.size != NONE)):
        size = shape.whole_size if piece < shape.wholes else shape.size
        size = run.pod_sizes[shape.first_pod + piece] if shape.pods else size
        node = _node_for(site, size)
        if node == NO_NODE:
            # The policy may have spent on one role the room that a later one needs.
            if shape.pods and _refit(run, site, job, shape):
                break
            return False
        held = take(ledger, sizes, devices, size, node, select_gpu(site, size, node))
        if piece < shape.pods + shape.wholes:
            _add_piece(run.clock[0], run.pieces, job, size, node, held)
        else:
            job.node, job.held = node, held
    account(run, job, 1.0)
    return True


@inline
def lift(run: LoopState, site: Site, job: Any) -> None:
    """Give back what the job holds. It still knows its nodes, for `put_back`."""
    if job.piece != NONE:
        _lift_pieces(run.pieces, site.ledger, site.sizes, site.devices, job.piece, _NO_PIECE)
    if job.node != NONE:
        size = run.shapes[job.shape].size
        release(site.ledger, site.sizes, site.devices, size, job.node, job.held)
    account(run, job, -1.0)


@inline
def forget_nodes(run: LoopState, job: Any) -> None:
    _free_pieces(run.clock[0], run.pieces, job)


@inline
def _shares_gpu(site: Site, size: int, node: int) -> Any:
    return site.devices.needed[size] == 1 and share_on(site.devices, size, node) < WHOLE


@inline
def _fits_as_before(site: Site, size: int, node: int, gpu: int) -> Any:
    if _shares_gpu(site, size, node) and site.devices.free[node, gpu] != CLOSED:
        room = site.devices.free[node, gpu] >= share_on(site.devices, size, node)
    else:
        room = site.devices.untouched[node] >= site.devices.needed[size]
    return room and resources_fit(site.ledger, site.sizes, size, node)


@helper
def put_back(run: LoopState, site: Site, job: Any) -> bool:
    """Return a lifted job to the very nodes and GPU that it had, if they still have room."""
    shape, (_, _, _, ledger, sizes, devices) = run.shapes[job.shape], site
    piece, stopped_at = job.piece, _NO_PIECE
    while piece != NONE and stopped_at == NONE:
        each = run.pieces[piece]
        if _fits_as_before(site, each.size, each.node, each.held):
            take(ledger, sizes, devices, each.size, each.node, each.held)
            piece = each.next
        else:
            stopped_at = piece
    if stopped_at == NONE and (
        job.node == NONE or _fits_as_before(site, shape.size, job.node, job.held)
    ):
        if job.node != NONE:
            take(ledger, sizes, devices, shape.size, job.node, job.held)
        account(run, job, 1.0)
        return True
    _lift_pieces(run.pieces, ledger, sizes, devices, job.piece, stopped_at)
    return False


@helper
def lift_makes_room(run: LoopState, site: Site, job: Any, wanted: int) -> Any:
    """Lift a job, and say whether one of the `wanted` shape, which did not fit, then does."""
    lift(run, site, job)
    shape = run.shapes[wanted]
    if not could_fit(run.allocation, wanted):
        return False
    if job.piece == NONE and not shape.pods:
        smallest = shape.whole_size if shape.size == NONE else shape.size
        if not piece_fits(site, smallest, job.node):
            return False
    return fits_now(run, site, shape)


# The same code again as calls, so that paths that are seldom taken do not each compile a copy.
@helper
def place_apart(run: LoopState, site: Site, job: Any) -> bool:
    return place(run, site, job)


@helper
def lift_apart(run: LoopState, site: Site, job: Any) -> None:
    lift(run, site, job)
