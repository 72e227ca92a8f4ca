"""DefaultPreemption: which pods on which node make way for one of higher priority."""

from typing import NamedTuple

from tonnage.engine.bindings import NO_POD, Bindings, hold, lift
from tonnage.engine.devices import Devices
from tonnage.engine.filter import Constraints, refusal
from tonnage.engine.kernel import Flags, Ints, Longs, at, helper, inline, kernel
from tonnage.engine.ledger import NO_NODE, Ledger, Sizes
from tonnage.engine.reasons import (
    ANTI_AFFINITY,
    CLAIM_IN_USE,
    EXISTING_ANTI_AFFINITY,
    FEASIBLE,
    NO_VICTIMS,
    NOT_HELPFUL,
    NOT_IN_CLUSTER,
    PORTS,
    REASON_MASK,
    RESOURCE_SHIFT,
    RESOURCES,
    SPREAD,
    VOLUME_LIMIT,
)


class Budgets(NamedTuple):
    """The disruption budgets that preemption tries to respect."""

    #: A shape is under the budgets `covering[start[shape] : start[shape + 1]]`.
    start: Ints
    covering: Ints
    #: [budget]
    allowed: Longs
    spent: Longs


class Candidates(NamedTuple):
    """Working arrays, each long enough for the pods of one node."""

    pods: Ints
    violating: Flags
    evicted: Ints
    #: The victims on the best node so far.
    victims: Ints


@inline
def eviction_can_help(reason: int) -> bool:
    by_rule = reason in (PORTS, SPREAD, ANTI_AFFINITY, EXISTING_ANTI_AFFINITY)
    return by_rule or reason & REASON_MASK in (RESOURCES, CLAIM_IN_USE, VOLUME_LIMIT)


@inline
def _is_too_small(ledger: Ledger, sizes: Sizes, size: int, node: int, reason: int) -> bool:
    for row in range(sizes.request.shape[1]):
        short = reason >> (RESOURCE_SHIFT + row) & 1
        if short and sizes.request[size, row] > ledger.allocatable[row, node]:
            return True
    return False


@inline
def _more_important(bindings: Bindings, pod: int, other: int) -> bool:
    if bindings.priority[pod] != bindings.priority[other]:
        return bool(bindings.priority[pod] > bindings.priority[other])
    return bool(bindings.started[pod] < bindings.started[other])


@helper
def _list_lower(bindings: Bindings, node: int, priority: int, pods: Ints) -> int:
    """The node's pods of lower priority, most important first."""
    count, pod = 0, bindings.first[node]
    while pod != NO_POD:
        if bindings.priority[pod] < priority:
            position = count
            while position and _more_important(bindings, pod, pods[position - 1]):
                pods[position] = pods[position - 1]
                position -= 1
            pods[position] = pod
            count += 1
        pod = bindings.following[pod]
    return count


@helper
def _mark_violations(budgets: Budgets, shapes: Ints, pods: Ints, violating: Flags) -> None:
    for index in range(len(pods)):
        violating[index] = 0
        shape = shapes[pods[index]]
        for budget in budgets.covering[budgets.start[shape] : budgets.start[shape + 1]]:
            budgets.spent[budget] += 1
            violating[index] |= budgets.spent[budget] > budgets.allowed[budget]
    for pod in pods:
        shape = shapes[pod]
        for budget in budgets.covering[budgets.start[shape] : budgets.start[shape + 1]]:
            budgets.spent[budget] = 0


@helper
def _cost(bindings: Bindings, victims: Ints, violations: int) -> tuple[int, int, int, int, int]:
    """The keys by which a node is chosen, lowest first."""
    top, summed = victims[0], 0
    for victim in victims:
        summed += bindings.priority[victim] + 2**31
        if _more_important(bindings, victim, top):
            top = victim
    return violations, bindings.priority[top], summed, len(victims), -bindings.started[top]


@kernel
def preempt(
    ledger: Ledger,
    sizes: Sizes,
    devices: Devices,
    constraints: Constraints,
    bindings: Bindings,
    budgets: Budgets,
    work: Candidates,
    lowest_priority: int,
    skips_small_nodes: bool,
    pod: int,
    reasons: Longs,
) -> tuple[int, int]:
    """The chosen node and how many of `work.victims` go. Nothing is moved.

    `reasons` and the ceilings come from `diagnose`. Each reason is replaced by why preemption does
    not work on that node.
    """
    size, shape, pin = at(bindings.size, pod), at(bindings.shape, pod), at(bindings.pin, pod)
    priority, topology = bindings.priority[pod], constraints.topology
    best_node, best_cost = NO_NODE, (0, 0, 0, 0, 0)
    for node in range(len(reasons)):
        if reasons[node] == NOT_IN_CLUSTER:
            continue
        too_small = skips_small_nodes and _is_too_small(ledger, sizes, size, node, reasons[node])
        if too_small or not eviction_can_help(reasons[node]):
            reasons[node] = NOT_HELPFUL
            continue
        count = (
            _list_lower(bindings, node, priority, work.pods) if priority > lowest_priority else 0
        )
        lower = work.pods[:count]
        if len(lower) == 0:
            reasons[node] = NO_VICTIMS
            continue
        for index in range(len(lower)):
            lift(ledger, sizes, devices, topology, bindings, at(lower, index))
        reasons[node] = refusal(ledger, sizes, devices, constraints, size, shape, pin, node)
        _mark_violations(budgets, bindings.shape, lower, work.violating)

        # Reprieve as many as possible, those under a spent budget first.
        evicted, violations = 0, 0
        for violating in range(1, -1, -1):
            for index in range(len(lower)):
                if work.violating[index] != violating:
                    continue
                hold(ledger, sizes, devices, topology, bindings, at(lower, index))
                if reasons[node] == FEASIBLE and refusal(
                    ledger, sizes, devices, constraints, size, shape, pin, node
                ):
                    lift(ledger, sizes, devices, topology, bindings, at(lower, index))
                    work.evicted[evicted] = lower[index]
                    evicted += 1
                    violations += violating
        for index in range(evicted):
            hold(ledger, sizes, devices, topology, bindings, at(work.evicted, index))

        if evicted:
            cost = _cost(bindings, work.evicted[:evicted], violations)
            if best_node == NO_NODE or cost < best_cost:
                best_node, best_cost = node, cost
                for index in range(evicted):
                    work.victims[index] = work.evicted[index]
    return best_node, best_cost[3]
