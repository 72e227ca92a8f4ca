"""Puts a job's pieces on nodes, all or none, and takes them off again."""

from typing import Any

from tonnage.engine.devices import CLOSED, TIGHTEST, WHOLE, release, share_on, take
from tonnage.engine.events.quota import account, could_fit
from tonnage.engine.events.state import NONE, LoopState
from tonnage.engine.filter import NOT_PINNED, fits, resources_fit
from tonnage.engine.kernel import helper, inline
from tonnage.engine.ledger import NO_NODE
from tonnage.engine.select import BEST_SCORE, Site, select_gpu, select_node


@helper
def _node_for(site: Site, size: int) -> int:
    cache, policy, tables, ledger, sizes, devices = site
    return select_node(
        cache, None, policy, tables, None, ledger, sizes, devices, size, 0, NOT_PINNED, BEST_SCORE
    )


@helper
def piece_fits(site: Site, size: int, node: int) -> bool:
    return fits(site.ledger, site.sizes, site.devices, size, node)


@helper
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
def _take(site: Site, size: int, node: int, gpu: int) -> int:
    return take(site.ledger, site.sizes, site.devices, size, node, gpu)


@helper
def _release(site: Site, size: int, node: int, held: int) -> None:
    release(site.ledger, site.sizes, site.devices, size, node, held)


@inline
def _add_piece(run: LoopState, job: Any, size: int, node: int, held: int) -> None:
    clock = run.clock[0]
    index = clock.free_piece
    if index == NONE:
        index = clock.pieces
        clock.pieces += 1
    else:
        clock.free_piece = run.pieces[index].next
    piece = run.pieces[index]
    piece.size, piece.node, piece.held, piece.next = size, node, held, job.piece
    job.piece = index


@inline
def forget_nodes(run: LoopState, job: Any) -> None:
    clock, pieces = run.clock[0], run.pieces
    while job.piece != NONE:
        piece, job.piece = job.piece, pieces[job.piece].next
        pieces[piece].next, clock.free_piece = clock.free_piece, piece


@inline
def _lift_pieces(run: LoopState, site: Site, index: int, end: int) -> None:
    while index != end:
        piece = run.pieces[index]
        _release(site, piece.size, piece.node, piece.held)
        index = piece.next


@helper
def _first_fit(run: LoopState, site: Site, job: Any, shape: Any) -> bool:
    """Move a gang's pods to the first nodes with room. Unless it is a job's and fits, lift it."""
    _lift_pieces(run, site, job.piece, NONE)
    forget_nodes(run, job)
    node, nodes, previous = 0, len(site.ledger.state), NONE
    for index in range(shape.pods):
        size = run.pod_sizes[shape.first_pod + index]
        node, previous = node if size == previous else 0, size
        while node < nodes and not piece_fits(site, size, node):
            node += 1
        if node == nodes:
            break
        _add_piece(run, job, size, node, _take(site, size, node, TIGHTEST))
    if node == nodes or job.job == NONE:
        _lift_pieces(run, site, job.piece, NONE)
        forget_nodes(run, job)
    return node < nodes


@helper
def fits_now(run: LoopState, site: Site, shape: Any) -> Any:
    """A gang of pods is judged by first fit, so that the answer is the same under every policy."""
    if shape.wholes:
        return _gang_fits(site, shape)
    if not shape.pods:
        return _node_for(site, shape.size) != NO_NODE
    trial = run.active[len(run.active) - 1]
    trial.job = trial.piece = NONE
    return _first_fit(run, site, trial, shape)


@helper
def place(run: LoopState, site: Site, job: Any) -> bool:
    """Put the job where the policy says, if all of it fits."""
    shape = run.shapes[job.shape]
    if not could_fit(run.allocation, job.shape) or (shape.wholes and not _gang_fits(site, shape)):
        return False
    job.piece = job.node = NONE
    for piece in range(shape.pods + shape.wholes + (shape.size != NONE)):
        size = shape.whole_size if piece < shape.wholes else shape.size
        size = run.pod_sizes[shape.first_pod + piece] if shape.pods else size
        node = _node_for(site, size)
        if node == NO_NODE:
            # The policy may have spent on one role the room that a later one needs.
            if shape.pods and _first_fit(run, site, job, shape):
                break
            return False
        held = _take(site, size, node, select_gpu(site, size, node))
        if piece < shape.pods + shape.wholes:
            _add_piece(run, job, size, node, held)
        else:
            job.node, job.held = node, held
    account(run, job, 1.0)
    return True


@helper
def lift(run: LoopState, site: Site, job: Any) -> None:
    """Give back what the job holds. It still knows its nodes, for `put_back`."""
    _lift_pieces(run, site, job.piece, NONE)
    if job.node != NONE:
        _release(site, run.shapes[job.shape].size, job.node, job.held)
    account(run, job, -1.0)


@inline
def _shares_gpu(site: Site, size: int, node: int) -> Any:
    return site.devices.needed[size] == 1 and share_on(site.devices, size, node) < WHOLE


@helper
def _fits_as_before(site: Site, size: int, node: int, gpu: int) -> Any:
    if _shares_gpu(site, size, node) and site.devices.free[node, gpu] != CLOSED:
        room = site.devices.free[node, gpu] >= share_on(site.devices, size, node)
    else:
        room = site.devices.untouched[node] >= site.devices.needed[size]
    return room and resources_fit(site.ledger, site.sizes, size, node)


@helper
def put_back(run: LoopState, site: Site, job: Any) -> bool:
    """Return a lifted job to the very nodes and GPU that it had, if they still have room."""
    shape, piece, stopped_at = run.shapes[job.shape], job.piece, NONE
    while piece != NONE and stopped_at == NONE:
        each = run.pieces[piece]
        if _fits_as_before(site, each.size, each.node, each.held):
            _take(site, each.size, each.node, each.held)
            piece = each.next
        else:
            stopped_at = piece
    if stopped_at == NONE and (
        job.node == NONE or _fits_as_before(site, shape.size, job.node, job.held)
    ):
        if job.node != NONE:
            _take(site, shape.size, job.node, job.held)
        account(run, job, 1.0)
        return True
    _lift_pieces(run, site, job.piece, stopped_at)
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
