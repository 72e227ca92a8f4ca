"""What each node has and what is requested on it.

Amounts are whole numbers held as float64, which vectorises where integer division does not.
`floor(x * 100 / y)` is then the exact integer quotient as long as `x * 100 < 2**53`.
"""

from typing import NamedTuple

import numpy as np

from tonnage.engine.kernel import Flags, Floats, Ints, Longs, inline, kernel

#: The first rows of every resource axis. `GPU_ROW` counts the devices of every vendor.
CPU_ROW, MEMORY_ROW, PODS_ROW, GPU_ROW = range(4)
MAX_EXACT_AMOUNT = 2**53 // 100

#: A node that is down takes no pods but still counts as a topology domain. An absent one does not.
UP, DOWN, ABSENT = 0, 1, 2
NO_NODE = -1


class Ledger(NamedTuple):
    """The resources of every node."""

    #: [resource, node]. Infinite where a resource is not limited.
    allocatable: Floats
    requested: Floats
    #: [cpu and memory, node]: `requested` with the floors that NodeResourcesFit scores with.
    floored: Floats
    state: Flags
    #: A ring of the nodes that changed last, so that cached scores can catch up.
    changes: Ints
    #: [1]: how many changes there have been.
    version: Longs


class Sizes(NamedTuple):
    """The distinct demands that pods make of a single node."""

    #: [size, resource]
    request: Floats
    #: [size, cpu and memory]: the floored request while the pod is scored, and once it is placed.
    incoming: Floats
    resident: Floats
    #: [size]: a row of `refusals`.
    node_class: Ints
    #: [class, node]: 0, or why selectors, taints or the like rule the node out whatever it holds.
    refusals: Flags
    #: [resource]: the reason that a node gives when it is short of it. Volumes have their own.
    shortage: Flags


def new_ledger(allocatable: Floats) -> Ledger:
    """Empty nodes, from their allocatable amounts as [resource, node]."""
    nodes = allocatable.shape[1]
    ring = 1 << max(4, (nodes // 4).bit_length())
    return Ledger(
        np.ascontiguousarray(allocatable, np.float64),
        np.zeros(allocatable.shape),
        np.zeros((2, nodes)),
        np.full(nodes, UP, np.uint8),
        np.zeros(ring, np.int32),
        np.zeros(1, np.int64),
    )


@inline
def mark_changed(ledger: Ledger, node: int) -> None:
    ledger.changes[ledger.version[0] & (len(ledger.changes) - 1)] = node
    ledger.version[0] += 1


@inline
def charge(ledger: Ledger, sizes: Sizes, size: int, node: int, pods: int) -> None:
    """Put `pods` of a size on the node, or take them off if negative."""
    for row in range(sizes.request.shape[1]):
        ledger.requested[row, node] += pods * sizes.request[size, row]
    for row in range(2):
        ledger.floored[row, node] += pods * sizes.resident[size, row]
    mark_changed(ledger, node)


@kernel
def set_states(ledger: Ledger, nodes: Ints, states: Flags) -> None:
    for index in range(len(nodes)):
        ledger.state[nodes[index]] = states[index]
        mark_changed(ledger, nodes[index])
