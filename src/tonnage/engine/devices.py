"""The GPUs of each node, one by one.

Untouched GPUs are interchangeable, so they are only counted. A GPU that pods share gets a slot,
which holds its free share and closes when the last of those pods leaves.
"""

from typing import NamedTuple

from tonnage.engine.kernel import Floats, Ints, Longs, helper, inline
from tonnage.engine.ledger import GPU_ROW, Ledger, Sizes, charge

#: One device in `GPU_ROW`. Fine enough to tell single mebibytes of GPU memory apart.
WHOLE = 1e9
#: The free share of a slot that is not in use. No request fits in it.
CLOSED = -1.0
#: In place of a slot: an untouched GPU.
FRESH = -1
#: In place of a slot: whichever GPU `tightest_slot` gives.
TIGHTEST = -2
#: What a pod holds if it was put on a node whose GPUs have no room for it.
OVERFLOWED = -1
#: A pod that shares several GPUs records its slots as the bits of one integer.
MAX_MASKED_SLOTS = 63


class Devices(NamedTuple):
    """The GPUs of every node, and what each size needs of them."""

    #: [node]: how many GPUs it has, and how many of them no pod touches.
    installed: Ints
    untouched: Ints
    #: [node, slot]: the free share of each shared GPU.
    free: Floats
    #: [node]: all slots from this one on are closed.
    slots: Ints
    #: [node]: a column of `share`. Nodes whose GPUs have the same memory have the same build.
    build: Ints
    #: [size]: how many GPUs a pod needs.
    needed: Ints
    #: [size, build]: how much of each. It differs by build for a pod that asks for GPU memory.
    share: Floats
    #: [size]: 0 for a fraction, and another number for each count of whole GPUs.
    kind: Ints
    #: [node, kind]: its GPU pods. [node]: how many kinds those are.
    residents: Ints
    kinds: Ints
    #: [node]: the ledger version just after a pod last came or left.
    changed: Longs


@inline
def share_on(devices: Devices, size: int, node: int) -> float:
    return devices.share[size, devices.build[node]]  # type: ignore[no-any-return]


@inline
def devices_fit(devices: Devices, size: int, node: int) -> bool:
    share = share_on(devices, size, node)
    missing = devices.needed[size] - devices.untouched[node]
    if missing > 0 and share < WHOLE:
        for slot in range(devices.slots[node]):
            missing -= devices.free[node, slot] >= share
    return missing <= 0 and share <= WHOLE


@helper
def tightest_slot(devices: Devices, node: int, share: float, excluded: int) -> int:
    """The fullest shared GPU with room, or `FRESH`. The bits of `excluded` rule slots out."""
    best, least = FRESH, WHOLE
    for slot in range(devices.slots[node]):
        free = devices.free[node, slot]
        if share <= free < least and not (excluded and (excluded >> slot) & 1):
            best, least = slot, free
    return best


@helper
def _occupy(devices: Devices, node: int, slot: int, share: float) -> int:
    if slot == FRESH:
        slot = 0
        while devices.free[node, slot] != CLOSED:
            slot += 1
    if devices.free[node, slot] == CLOSED:
        devices.free[node, slot] = WHOLE
        devices.slots[node] = max(devices.slots[node], slot + 1)
        devices.untouched[node] -= 1
    devices.free[node, slot] -= share
    return slot


@inline
def _vacate(devices: Devices, node: int, slot: int, share: float) -> None:
    devices.free[node, slot] += share
    if devices.free[node, slot] == WHOLE:
        devices.free[node, slot] = CLOSED
        devices.untouched[node] += 1


@inline
def _book(ledger: Ledger, sizes: Sizes, devices: Devices, size: int, node: int, pods: int) -> None:
    charge(ledger, sizes, size, node, pods)
    devices.changed[node] = ledger.version[0]
    if devices.needed[size]:
        # The size's own request is its least over the builds.
        held = devices.needed[size] * share_on(devices, size, node)
        ledger.requested[GPU_ROW, node] += pods * (held - sizes.request[size, GPU_ROW])
        before = devices.residents[node, devices.kind[size]]
        devices.residents[node, devices.kind[size]] = before + pods
        devices.kinds[node] += (before == 0) - (before + pods == 0)


@inline
def take(ledger: Ledger, sizes: Sizes, devices: Devices, size: int, node: int, slot: int) -> int:
    """Put a pod that fits on the node, and return what it holds, which `release` needs.

    `slot` matters only to a pod that shares one GPU. What it holds is then its slot; for a pod
    that shares several, it is a bit for each.
    """
    count, share, held = devices.needed[size], share_on(devices, size, node), 0
    if count == 0 or share == WHOLE:
        devices.untouched[node] -= count
    elif count == 1:
        chosen = tightest_slot(devices, node, share, 0) if slot == TIGHTEST else slot
        held = _occupy(devices, node, chosen, share)
    else:
        for _ in range(count):
            held |= 1 << _occupy(devices, node, tightest_slot(devices, node, share, held), share)
    _book(ledger, sizes, devices, size, node, 1)
    return held


@inline
def release(
    ledger: Ledger, sizes: Sizes, devices: Devices, size: int, node: int, held: int
) -> None:
    """Undo `take`."""
    count, share = devices.needed[size], share_on(devices, size, node)
    if count == 0 or share == WHOLE:
        devices.untouched[node] += count
    elif count == 1:
        _vacate(devices, node, held, share)
    else:
        for slot in range(devices.slots[node]):
            if (held >> slot) & 1:
                _vacate(devices, node, slot, share)
    _book(ledger, sizes, devices, size, node, -1)


@helper
def force(ledger: Ledger, sizes: Sizes, devices: Devices, size: int, node: int, held: int) -> int:
    """Put a pod on the node whether or not it fits, and return what it holds.

    `held` is `TIGHTEST`, or what the pod held there before, which must be free again.
    """
    if held == OVERFLOWED or (held == TIGHTEST and not devices_fit(devices, size, node)):
        charge(ledger, sizes, size, node, 1)
        return OVERFLOWED
    share = share_on(devices, size, node)
    if held == TIGHTEST or devices.needed[size] < 2 or share == WHOLE:
        return take(ledger, sizes, devices, size, node, held)
    for slot in range(devices.free.shape[1]):
        if (held >> slot) & 1:
            _occupy(devices, node, slot, share)
    _book(ledger, sizes, devices, size, node, 1)
    return held


@helper
def undo_force(
    ledger: Ledger, sizes: Sizes, devices: Devices, size: int, node: int, held: int
) -> None:
    if held == OVERFLOWED:
        charge(ledger, sizes, size, node, -1)
    else:
        release(ledger, sizes, devices, size, node, held)
