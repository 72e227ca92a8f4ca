"""What is free on the nodes, as a quick test of many sizes at once. It never says no wrongly."""

from typing import Any

from tonnage.engine.devices import WHOLE, Devices
from tonnage.engine.events.preemption import may_evict, ranks_in_reach
from tonnage.engine.events.size_tree import PIECES, REQUEST, SizeTree
from tonnage.engine.events.state import NONE, LoopState
from tonnage.engine.kernel import Floats, helper, inline
from tonnage.engine.ledger import GPU_ROW, UP
from tonnage.engine.select import Site


@helper
def count_victims(run: LoopState, site: Site, tree: SizeTree, rank: int, reclaims: bool) -> float:
    """Add to `freed` all that a job of this rank may evict. Returns their main amount."""
    total, request, by_team = 0.0, site.sizes.request, run.allocation.by_team
    for team in range(len(by_team)):
        tree.by_team[team] = by_team[team]
    for lower in range(ranks_in_reach(run, rank, reclaims)):
        slot = run.newest[lower]
        while slot != NONE:
            victim = run.active[slot]
            slot = victim.older
            if not may_evict(run, rank, reclaims, victim):
                continue
            amount = run.allocation.amounts[victim.shape, run.rules.main_amount]
            total += amount
            # A team gives up jobs only until it is within its quota.
            by_team[run.subqueues[victim.subqueue].team] -= amount
            size, node, piece = run.shapes[victim.shape].size, victim.node, victim.piece
            while True:
                for row in range(request.shape[1] if node != NONE else 0):
                    tree.freed[node, row] += request[size, row]
                if piece == NONE:
                    break
                each = run.pieces[piece]
                size, node, piece = each.size, each.node, each.next
    for team in range(len(by_team)):
        by_team[team] = tree.by_team[team]
    return total


@inline
def _largest_gpu_request(devices: Devices, node: int) -> float:
    """A job takes whole GPUs or a share of one, so what is left of several does not add up."""
    largest = devices.untouched[node] * WHOLE
    for slot in range(devices.slots[node]):
        largest = max(largest, devices.free[node, slot])
    return largest  # type: ignore[no-any-return]


@helper
def list_rooms(site: Site, tree: SizeTree, least: Floats) -> int:
    """List the nodes that could take the least request, and return how many. Clears `freed`."""
    ledger, rooms, count = site.ledger, tree.rooms, 0
    for node in range(len(ledger.state)):
        suits, frees_gpus = ledger.state[node] == UP, tree.freed[node, GPU_ROW] > 0
        for row in range(rooms.shape[1]):
            free = ledger.allocatable[row, node] - ledger.requested[row, node]
            rooms[count, row] = free = max(free + tree.freed[node, row], 0.0)
            tree.freed[node, row] = 0.0
            suits &= least[REQUEST + row] <= free
        if suits and not frees_gpus:
            largest = max(_largest_gpu_request(site.devices, node), 0.0)
            rooms[count, GPU_ROW] = min(rooms[count, GPU_ROW], largest)
        tree.room_nodes[count] = node
        count += suits
    return count


@inline
def first_room(
    site: Site, tree: SizeTree, least: Floats, node_class: int, start: int, end: int
) -> Any:
    """The first room from `start` that has the least request, or `end` unless enough of them do."""
    first, missing = end, least[PIECES]
    for room in range(start, end):
        suits = node_class == NONE or site.sizes.refusals[node_class, tree.room_nodes[room]] == 0
        for row in range(tree.rooms.shape[1]):
            suits &= least[REQUEST + row] <= tree.rooms[room, row]
        if suits:
            first, missing = min(first, room), missing - 1
            if missing <= 0:
                return first
    return end
