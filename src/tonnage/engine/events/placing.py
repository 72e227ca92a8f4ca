"""Puts a job's pieces on nodes, all or none, and takes them off again."""

from typing import Any

from tonnage.engine.devices import CLOSED, WHOLE, release, share_on, take
from tonnage.engine.events.quota import account, could_fit
from tonnage.engine.events.state import NONE, LoopState, Records
from tonnage.engine.filter import NOT_PINNED, fits, resources_fit
from tonnage.engine.kernel import helper, inline
from tonnage.engine.ledger import NO_NODE
from tonnage.engine.select import BEST_SCORE, Site, select_gpu, select_node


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


@helper
def fits_now(site: Site, shape: Any) -> Any:
    if shape.wholes:
        return _gang_fits(site, shape)
    return _node_for(site, shape.size) != NO_NODE


@inline
def _add_piece(clock: Any, pieces: Records, job: Any, node: int) -> None:
    piece = clock.free_piece
    if piece == NONE:
        piece = clock.pieces
        clock.pieces += 1
    else:
        clock.free_piece = pieces[piece].next
    pieces[piece].node, pieces[piece].next = node, job.piece
    job.piece = piece


@inline
def place(run: LoopState, site: Site, job: Any) -> bool:
    """Put the job where the policy says, if all of it fits."""
    shape = run.shapes[job.shape]
    if not could_fit(run.allocation, job.shape) or (shape.wholes and not fits_now(site, shape)):
        return False
    job.piece = job.node = NONE
    ledger, sizes, devices = site.ledger, site.sizes, site.devices
    for piece in range(shape.wholes + (shape.size != NONE)):
        size = shape.whole_size if piece < shape.wholes else shape.size
        node = _node_for(site, size)
        if node == NO_NODE:
            return False
        gpu = select_gpu(site, size, node)
        job.held = take(ledger, sizes, devices, size, node, gpu)
        if piece < shape.wholes:
            _add_piece(run.clock[0], run.pieces, job, node)
        else:
            job.node = node
    account(run, job, 1.0)
    return True


@inline
def lift(run: LoopState, site: Site, job: Any) -> None:
    """Give back what the job holds. It still knows its nodes, for `put_back`."""
    shape, piece = run.shapes[job.shape], job.piece
    while piece != NONE:
        release(
            site.ledger,
            site.sizes,
            site.devices,
            shape.whole_size,
            run.pieces[piece].node,
            job.held,
        )
        piece = run.pieces[piece].next
    if job.node != NONE:
        release(site.ledger, site.sizes, site.devices, shape.size, job.node, job.held)
    account(run, job, -1.0)


@inline
def forget_nodes(run: LoopState, job: Any) -> None:
    clock = run.clock[0]
    while job.piece != NONE:
        piece, job.piece = job.piece, run.pieces[job.piece].next
        run.pieces[piece].next, clock.free_piece = clock.free_piece, piece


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
    piece, stopped_at = job.piece, NONE
    while piece != NONE and stopped_at == NONE:
        node = run.pieces[piece].node
        if piece_fits(site, shape.whole_size, node):
            take(ledger, sizes, devices, shape.whole_size, node, job.held)
            piece = run.pieces[piece].next
        else:
            stopped_at = piece
    if stopped_at == NONE and (
        job.node == NONE or _fits_as_before(site, shape.size, job.node, job.held)
    ):
        if job.node != NONE:
            take(ledger, sizes, devices, shape.size, job.node, job.held)
        account(run, job, 1.0)
        return True
    piece = job.piece
    while piece != stopped_at:
        release(ledger, sizes, devices, shape.whole_size, run.pieces[piece].node, job.held)
        piece = run.pieces[piece].next
    return False


@helper
def lift_makes_room(run: LoopState, site: Site, job: Any, wanted: int) -> Any:
    """Lift a job, and say whether one of the `wanted` shape, which did not fit, then does."""
    lift(run, site, job)
    shape = run.shapes[wanted]
    if not could_fit(run.allocation, wanted):
        return False
    if job.piece == NONE:
        smallest = shape.whole_size if shape.size == NONE else shape.size
        if not piece_fits(site, smallest, job.node):
            return False
    return fits_now(site, shape)


# The same code again as calls, so that paths that are seldom taken do not each compile a copy.
@helper
def place_apart(run: LoopState, site: Site, job: Any) -> bool:
    return place(run, site, job)


@helper
def lift_apart(run: LoopState, site: Site, job: Any) -> None:
    lift(run, site, job)
