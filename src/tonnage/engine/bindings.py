"""Which pod is on which node."""

from typing import NamedTuple

from tonnage.engine.devices import Devices, force, undo_force
from tonnage.engine.kernel import Ints, Longs, at, helper, kernel
from tonnage.engine.ledger import NO_NODE, Ledger, Sizes
from tonnage.engine.topology import Topology, count_pods

NO_POD = -1


class Bindings(NamedTuple):
    """Every pod of a snapshot, and where it is."""

    #: [pod]. A size is what it asks of one node. A shape adds its rules about other pods.
    size: Ints
    shape: Ints
    #: The only node that it may use, or `NOT_PINNED`.
    pin: Ints
    priority: Longs
    #: The rank of its start time.
    started: Longs
    node: Ints
    #: Its GPUs there, as `devices.force` gave them.
    held: Longs
    #: The pods of a node form a list, from `first[node]` through `following[pod]`.
    following: Ints
    first: Ints
    #: [1]: the start rank of the next pod to be placed.
    clock: Longs


@helper
def hold(
    ledger: Ledger, sizes: Sizes, devices: Devices, topology: Topology, bindings: Bindings, pod: int
) -> None:
    """Count the pod on its node, and on the GPUs that `held` names."""
    size, node = at(bindings.size, pod), at(bindings.node, pod)
    bindings.held[pod] = force(ledger, sizes, devices, size, node, bindings.held[pod])
    count_pods(topology, ledger, at(bindings.shape, pod), node, 1)


@helper
def lift(
    ledger: Ledger, sizes: Sizes, devices: Devices, topology: Topology, bindings: Bindings, pod: int
) -> None:
    """Stop counting the pod. It still knows its node and GPUs, so `hold` undoes this."""
    size, node = at(bindings.size, pod), at(bindings.node, pod)
    undo_force(ledger, sizes, devices, size, node, bindings.held[pod])
    count_pods(topology, ledger, at(bindings.shape, pod), node, -1)


@helper
def link(bindings: Bindings, pod: int, node: int, held: int) -> None:
    """Record a pod that has no node as the newest on this one. `hold` then counts it there."""
    bindings.node[pod], bindings.held[pod] = node, held
    bindings.following[pod] = bindings.first[node]
    bindings.first[node] = pod


@helper
def unbind(
    ledger: Ledger, sizes: Sizes, devices: Devices, topology: Topology, bindings: Bindings, pod: int
) -> None:
    """Take the pod off its node, if it has one."""
    node = bindings.node[pod]
    if node == NO_NODE:
        return
    lift(ledger, sizes, devices, topology, bindings, pod)
    if bindings.first[node] == pod:
        bindings.first[node] = bindings.following[pod]
    else:
        previous = bindings.first[node]
        while bindings.following[previous] != pod:
            previous = bindings.following[previous]
        bindings.following[previous] = bindings.following[pod]
    bindings.node[pod] = NO_NODE


@kernel
def move_all(
    ledger: Ledger,
    sizes: Sizes,
    devices: Devices,
    topology: Topology,
    bindings: Bindings,
    pods: Ints,
    nodes: Ints,
    held: Longs,
) -> None:
    """Put distinct pods on nodes, or on `NO_NODE`, without any check. All leave, then all land."""
    for index in range(len(pods)):
        unbind(ledger, sizes, devices, topology, bindings, at(pods, index))
    for index in range(len(pods)):
        if nodes[index] != NO_NODE:
            link(bindings, at(pods, index), at(nodes, index), held[index])
            hold(ledger, sizes, devices, topology, bindings, at(pods, index))
