"""Why the GPUs that are left idle cannot take any of the pods that found no room."""

from tonnage.engine.devices import WHOLE, Devices, devices_fit, share_on
from tonnage.engine.filter import has_room
from tonnage.engine.kernel import Floats, Ints, inline, kernel
from tonnage.engine.ledger import CPU_ROW, GPU_ROW, MEMORY_ROW, Ledger, Sizes

#: In the order of the checks, so that a later cause is a nearer miss.
FRAGMENTS, NO_CPU, NO_MEMORY, OTHER_RESOURCE, WRONG_MODEL = range(5)
CAUSES = 5


@inline
def _cause(ledger: Ledger, sizes: Sizes, size: int, node: int) -> int:
    for row in range(sizes.request.shape[1]):
        request = sizes.request[size, row]
        if not has_room(request, ledger.allocatable[row, node], ledger.requested[row, node]):
            return NO_CPU if row == CPU_ROW else NO_MEMORY if row == MEMORY_ROW else OTHER_RESOURCE
    return WRONG_MODEL


@kernel
def explain_idle(
    ledger: Ledger, sizes: Sizes, devices: Devices, waiting: Ints, idle: Floats
) -> None:
    """Add each node's idle GPU to `idle`, under what stops the waiting size that comes nearest.

    Gaps too small for every waiting size are fragments, whatever else the node lacks.
    """
    for node in range(len(ledger.state)):
        free = ledger.allocatable[GPU_ROW, node] - ledger.requested[GPU_ROW, node]
        if free <= 0:
            continue
        cause, smallest = FRAGMENTS, WHOLE
        for size in waiting:
            if devices_fit(devices, size, node):
                cause = max(cause, _cause(ledger, sizes, size, node))
                smallest = min(smallest, share_on(devices, size, node))
        gaps = 0.0
        for slot in range(devices.slots[node]):
            if 0 < devices.free[node, slot] < smallest:
                gaps += devices.free[node, slot]
        idle[FRAGMENTS] += min(gaps, free)
        idle[cause] += max(free - gaps, 0.0)
