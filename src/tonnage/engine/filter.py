"""The one filter: whether a pod fits a node, and if not, why not.

`fits` judges the node alone: its state, selectors and taints, resources and GPUs. `apply_rules`
adds what depends on other pods. Each such rule bounds a count in the node's topology domain.
"""

from typing import NamedTuple

import numpy as np

from tonnage.engine.devices import Devices, devices_fit
from tonnage.engine.kernel import Flags, Ints, Longs, helper, inline, kernel
from tonnage.engine.ledger import ABSENT, DOWN, GPU_ROW, UP, Ledger, Sizes
from tonnage.engine.reasons import (
    FEASIBLE,
    NOT_IN_CLUSTER,
    NOT_NAMED,
    POD_AFFINITY,
    PORTS,
    RESOURCE_SHIFT,
    RESOURCES,
    SPREAD,
    SPREAD_LABEL,
    TAINTED,
    UNSCHEDULABLE,
    UNUSABLE_CLAIM,
    VOLUME_BINDING,
    VOLUME_LIMIT,
    VOLUME_ZONE,
)
from tonnage.engine.scratch import Scratch
from tonnage.engine.topology import NO_DOMAIN, Topology, count_at, counts_by_node, distinct_domains

#: The score of a node that a pod does not fit.
INFEASIBLE = -1
NOT_PINNED = -1

_NO_CEILING = 2**31 - 1


class PodRules(NamedTuple):
    """Host ports, shared volumes, hard topology spread and required pod affinity, by shape."""

    #: A shape has the rules from `start[shape]` to `start[shape + 1]`, in filter order.
    start: Ints
    #: [rule]: the reason that it gives.
    kind: Ints
    counter: Ints
    #: 1 if the pod matches the rule's own selector.
    matches_self: Ints
    max_skew: Ints
    min_domains: Ints
    #: For a shared volume: how many of the same driver the pod has to itself.
    own_volumes: Ints


class Constraints(NamedTuple):
    """The rules between pods, with the counts that they are judged by."""

    rules: PodRules
    topology: Topology
    scratch: Scratch


@inline
def has_room(request: float, allocatable: float, requested: float) -> bool:
    """A resource that the pod does not ask for is no obstacle, even where it is overcommitted."""
    return (request == 0) | (request <= allocatable - requested)


@inline
def _admits(ledger: Ledger, refusals: Flags, node: int) -> bool:
    return (ledger.state[node] == UP) & (refusals[node] == FEASIBLE)  # type: ignore[no-any-return]


@inline
def resources_fit(ledger: Ledger, sizes: Sizes, size: int, node: int) -> bool:
    """`fits`, for a caller that judges the GPUs one by one itself."""
    if not _admits(ledger, sizes.refusals[sizes.node_class[size]], node):
        return False
    for row in range(sizes.request.shape[1]):
        request = sizes.request[size, row]
        if not has_room(request, ledger.allocatable[row, node], ledger.requested[row, node]):
            return False
    return True


@inline
def fits(ledger: Ledger, sizes: Sizes, devices: Devices, size: int, node: int) -> bool:
    return resources_fit(ledger, sizes, size, node) and (
        devices.needed[size] == 0 or devices_fit(devices, size, node)
    )


@helper
def strike_unfit(ledger: Ledger, sizes: Sizes, devices: Devices, size: int, scores: Ints) -> None:
    """`fits` for all nodes, one check at a time so that each vectorises."""
    refusals = sizes.refusals[sizes.node_class[size]]
    for node in range(len(scores)):
        scores[node] = scores[node] if _admits(ledger, refusals, node) else INFEASIBLE
    for row in range(sizes.request.shape[1]):
        request = sizes.request[size, row]
        allocatable, requested = ledger.allocatable[row], ledger.requested[row]
        if request > 0:
            for node in range(len(scores)):
                room = has_room(request, allocatable[node], requested[node])
                scores[node] = scores[node] if room else INFEASIBLE
    for node in range(len(scores) if devices.needed[size] else 0):
        scores[node] = scores[node] if devices_fit(devices, size, node) else INFEASIBLE


@inline
def has_rules(rules: PodRules, shape: int) -> bool:
    return bool(rules.start[shape] < rules.start[shape + 1])


@helper
def _spread_ceiling(
    rules: PodRules, topology: Topology, state: Flags, scratch: Scratch, rule: int
) -> int:
    """count + self - minimum <= maxSkew. Expects the counts in `scratch.counts`."""
    counter, counts, chosen = rules.counter[rule], scratch.counts, scratch.chosen
    scope = topology.scopes[topology.scope[counter]]
    minimum = np.int32(_NO_CEILING)
    for node in range(len(counts)):
        chosen[node] = (scope[node] != 0) & (state[node] != ABSENT)
    for node in range(len(counts)):
        count = counts[node]
        minimum = min(minimum, count if chosen[node] else np.int32(_NO_CEILING))
    too_few = minimum == _NO_CEILING
    if rules.min_domains[rule] > 1:
        domains = distinct_domains(topology, topology.key[counter], chosen, scratch.seen)
        too_few = domains < rules.min_domains[rule]
    ceiling = (0 if too_few else minimum) + rules.max_skew[rule] - rules.matches_self[rule]
    return min(ceiling, _NO_CEILING)


@inline
def _floor(rules: PodRules, topology: Topology, shape: int, rule: int) -> int:
    """Pod affinity needs a matching pod, except for the first of a group that wants itself."""
    if rules.kind[rule] != POD_AFFINITY:
        return 0
    for other in range(rules.start[shape], rules.start[shape + 1]):
        if rules.kind[other] == POD_AFFINITY and topology.total[rules.counter[other]]:
            return 1
    return 0 if rules.matches_self[rule] else 1


@helper
def _can_attach(
    rules: PodRules, topology: Topology, ledger: Ledger, shape: int, rule: int, node: int
) -> bool:
    """Whether the node has room for those of the pod's volumes of this driver that it lacks."""
    row, new = topology.shared_row[rules.counter[rule]], np.float64(rules.own_volumes[rule])
    for other in range(rules.start[shape], rules.start[shape + 1]):
        counter = rules.counter[other]
        if rules.kind[other] == VOLUME_LIMIT and topology.shared_row[counter] == row:
            new += count_at(topology, counter, node) == 0
    return has_room(new, ledger.allocatable[row, node], ledger.requested[row, node])


@helper
def apply_rules(
    rules: PodRules, topology: Topology, ledger: Ledger, scratch: Scratch, shape: int
) -> None:
    """Strike from `scratch.totals` the nodes that break a rule, and set `scratch.ceilings`."""
    totals, counts, state = scratch.totals, scratch.counts, ledger.state
    for rule in range(rules.start[shape], rules.start[shape + 1]):
        kind, counter = rules.kind[rule], rules.counter[rule]
        if kind == VOLUME_LIMIT:
            for node in range(len(totals)):
                if not _can_attach(rules, topology, ledger, shape, rule, node):
                    totals[node] = INFEASIBLE
            continue
        needs_key = kind in (SPREAD, POD_AFFINITY)
        scratch.ceilings[rule] = _NO_CEILING if kind == POD_AFFINITY else 0
        if not needs_key and topology.total[counter] == 0:
            continue
        # Nodes that take no pod still count toward the skew.
        counts_by_node(topology, counter, counts if kind == SPREAD else counts[: len(totals)])
        if kind == SPREAD:
            scratch.ceilings[rule] = _spread_ceiling(rules, topology, state, scratch, rule)
        floor, ceiling = np.int32(_floor(rules, topology, shape, rule)), scratch.ceilings[rule]
        domains = topology.domains[topology.key[counter]]
        for node in range(len(totals)):
            lacks_key = needs_key & (domains[node] == NO_DOMAIN)
            broken = lacks_key | (counts[node] < floor) | (counts[node] > ceiling)
            totals[node] = INFEASIBLE if broken else totals[node]


@helper
def _broken_rule(
    rules: PodRules, topology: Topology, ledger: Ledger, ceilings: Ints, shape: int, node: int
) -> int:
    for rule in range(rules.start[shape], rules.start[shape + 1]):
        kind, counter = rules.kind[rule], rules.counter[rule]
        if kind == VOLUME_LIMIT:
            if not _can_attach(rules, topology, ledger, shape, rule, node):
                return VOLUME_LIMIT
            continue
        if topology.domains[topology.key[counter], node] == NO_DOMAIN:
            if kind == SPREAD:
                return SPREAD_LABEL
            if kind == POD_AFFINITY:
                return POD_AFFINITY
        count = count_at(topology, counter, node)
        if count < _floor(rules, topology, shape, rule) or count > ceilings[rule]:
            return int(kind)
    return FEASIBLE


@inline
def _earlier(reason: int, other: int) -> int:
    """The reason of the filter that runs first."""
    if reason == FEASIBLE or other == FEASIBLE:
        return reason | other
    if min(reason, other) > VOLUME_BINDING and max(reason, other) < VOLUME_ZONE:
        return reason | other
    return min(reason, other)


@helper
def refusal(
    ledger: Ledger,
    sizes: Sizes,
    devices: Devices,
    constraints: Constraints,
    size: int,
    shape: int,
    pin: int,
    node: int,
) -> int:
    """The reason of the first filter that fails. `apply_rules` must have set the ceilings.

    They stay valid while pods are taken off this node: if its domain falls below the old
    minimum, the skew is within bounds by either figure.
    """
    if ledger.state[node] == ABSENT:
        return NOT_IN_CLUSTER
    fixed = int(sizes.refusals[sizes.node_class[size], node])
    if fixed == UNUSABLE_CLAIM:
        return UNUSABLE_CLAIM
    if fixed == NOT_NAMED or pin not in (NOT_PINNED, node):
        return NOT_NAMED
    if ledger.state[node] == DOWN and fixed != UNSCHEDULABLE:
        return TAINTED
    if FEASIBLE < fixed < PORTS:
        return fixed
    rules, topology, scratch = constraints
    broken = _broken_rule(rules, topology, ledger, scratch.ceilings, shape, node)
    if broken == PORTS:
        return PORTS
    short = 0
    for row in range(sizes.request.shape[1]):
        request = sizes.request[size, row]
        if not has_room(request, ledger.allocatable[row, node], ledger.requested[row, node]):
            if sizes.shortage[row] == RESOURCES:
                short |= 1 << row
            else:
                broken = _earlier(broken, np.int64(sizes.shortage[row]))  # type: ignore[arg-type]
    if short >> GPU_ROW + 1:
        short &= ~(1 << GPU_ROW)  # a vendor's own resource says it better
    elif not devices_fit(devices, size, node):
        short |= 1 << GPU_ROW
    if short:
        return RESOURCES | short << RESOURCE_SHIFT
    return _earlier(np.int64(fixed), broken)  # type: ignore[arg-type]


@kernel
def diagnose(
    ledger: Ledger,
    sizes: Sizes,
    devices: Devices,
    constraints: Constraints,
    size: int,
    shape: int,
    pin: int,
    reasons: Longs,
) -> None:
    """Fill in each node's reason, and leave the pod's ceilings for a preemption that follows."""
    apply_rules(constraints.rules, constraints.topology, ledger, constraints.scratch, shape)
    for node in range(len(reasons)):
        reasons[node] = refusal(ledger, sizes, devices, constraints, size, shape, pin, node)
