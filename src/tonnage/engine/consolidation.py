"""Karpenter's search for its next consolidation: empty nodes, several nodes together, or one.

Candidates are ordered as in release 1.13. Nothing here changes the cluster.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.bindings import NO_POD
from tonnage.engine.kernel import Flags, Floats, Ints, Longs, at, helper, inline, kernel
from tonnage.engine.ledger import NO_NODE
from tonnage.engine.node_claims import (
    NO_CLAIM,
    Claims,
    Offerings,
    Placement,
    Requirements,
    Search,
    first_with_room,
    has_values,
    try_placing,
)

#: The pool of a node that is not up, or that Karpenter does not own.
NOT_OURS = -1
NO_TYPE = -1

_MAX_NODES_AT_ONCE = 100
_MIN_SPOT_TYPES = 15
#: Under `Balanced`, a saving's share of its pool must be this part of the disruption's share.
_BALANCE = 0.5
#: Sums of prices that are equal must not differ by their rounding.
_PRICE_SLACK = 1e-9


class NodeFacts(NamedTuple):
    """What Karpenter knows of each node. Times are in seconds."""

    pool: Ints
    up: NDArray[np.bool_]
    spot: NDArray[np.bool_]
    price: Floats
    #: A number of `Offerings.instance_type`, or `NO_TYPE`.
    instance_type: Ints
    #: [node, limit]: what it takes from its pool's limits.
    capacity: Floats
    launched: Floats
    #: When a pod last came or went, and until when it is left alone whatever happens.
    last_event: Floats
    held_until: Floats
    #: Stands for its name.
    name_rank: Floats


class PodFacts(NamedTuple):
    """What Karpenter knows of each pod but the daemons of added nodes."""

    #: Its place in a queue, or negative if it goes with its node.
    rank: Longs
    #: What it costs to disrupt it.
    cost: Floats
    #: It blocks its node for this many seconds from its start.
    protection: Floats
    started: Floats
    #: An entry of `PoolRules.evictions`.
    budget: Longs
    #: [resource]: no pod requests less.
    smallest: Floats


class PoolRules(NamedTuple):
    """The NodePools' rules, and what budgets allow now."""

    #: [pool]
    consolidate_after: Floats
    lifetime: Floats
    only_empty: Flags
    balanced: Flags
    #: [pool, limit]
    limits: Floats
    #: [empty and underused, pool]: how many nodes may go.
    allowed: Longs
    #: By PodDisruptionBudget.
    evictions: Longs
    spot_to_spot: bool


class Survey(NamedTuple):
    """The nodes as Karpenter last saw them."""

    #: All nodes, by name and by what it costs to disrupt them.
    by_name: Ints
    by_cost: Ints
    #: By name, the nodes that have room for the smallest pod.
    targets: Ints
    #: [pool, limit]
    remaining: Floats
    #: [node]: what its pods cost to disrupt, and that weighed by its remaining life.
    cost: Floats
    weighed: Floats
    pods: Ints
    blocked: Flags
    #: Whether it may be consolidated, and from when.
    ready: Flags
    free_from: Floats


class Found(NamedTuple):
    """A consolidation, and space to look for it."""

    #: The nodes that go, the offerings that may replace them, and the nodes that take other pods.
    going: Ints
    options: Ints
    receivers: Ints
    #: How many options and receivers there are.
    counts: Longs
    candidates: Ints
    queue: Ints
    #: [pool]
    taken: Longs
    #: [resource]: the requests of pods that no target has room for.
    stranded: Floats
    #: [instance type]
    dearest: Floats


@helper
def _sort(order: Ints, first: Floats, second: Floats) -> None:
    """By insertion, since few nodes change their place from one call to the next."""
    for index in range(1, len(order)):
        node, slot = order[index], index
        while slot > 0 and (
            first[order[slot - 1]] > first[node]
            or (first[order[slot - 1]] == first[node] and second[order[slot - 1]] > second[node])
        ):
            order[slot], slot = order[slot - 1], slot - 1
        order[slot] = node


@kernel
def find_room(
    allocatable: Floats,
    requested: Floats,
    smallest: Floats,
    nodes: NodeFacts,
    limits: Floats,
    survey: Survey,
) -> int:
    """Fill in `targets` and `remaining`, and return the number of targets."""
    _sort(survey.by_name, nodes.name_rank, nodes.name_rank)
    for pool in range(limits.shape[0]):
        for limit in range(limits.shape[1]):
            survey.remaining[pool, limit] = limits[pool, limit]
    count = 0
    for node in survey.by_name:
        has_room = nodes.up[node]
        for row in range(len(smallest)):
            has_room &= allocatable[row, node] - requested[row, node] >= smallest[row]
        survey.targets[count] = node
        count += has_room
        for limit in range(limits.shape[1] if nodes.pool[node] != NOT_OURS else 0):
            survey.remaining[nodes.pool[node], limit] -= nodes.capacity[node, limit]
    return count


@kernel
def assess_nodes(
    node_of: Ints, nodes: NodeFacts, pods: PodFacts, rules: PoolRules, survey: Survey, now: float
) -> bool:
    """Fill in what the survey has by node. Returns whether other nodes are ready than before."""
    for node in range(len(nodes.pool)):
        survey.cost[node], survey.pods[node], survey.blocked[node] = 0, 0, False
    for pod in range(len(pods.cost)):
        node = np.uint32(node_of[pod])  # type: ignore[assignment]
        if node_of[pod] != NO_NODE and pods.rank[pod] >= 0:
            survey.cost[node] += pods.cost[pod]
            survey.pods[node] += 1
            is_protected = pods.protection[pod] > max(now - pods.started[pod], 0)
            survey.blocked[node] |= is_protected | (rules.evictions[pods.budget[pod]] <= 0)
    differs = False
    for node in range(len(nodes.pool)):
        pool, survey.free_from[node] = nodes.pool[node], np.inf
        if pool != NOT_OURS:
            quiet_from = nodes.last_event[node] + rules.consolidate_after[pool]
            survey.free_from[node] = max(quiet_from, nodes.held_until[node])
            left = 1 - (now - nodes.launched[node]) / max(rules.lifetime[pool], 1)
            survey.weighed[node] = survey.cost[node] * min(max(left, 0), 1)
        ready = survey.free_from[node] <= now and not survey.blocked[node]
        differs |= ready != survey.ready[node]
        survey.ready[node] = ready
    return differs


@helper
def _list_candidates(
    nodes: NodeFacts, rules: PoolRules, survey: Survey, found: Found, underused: int, capped: int
) -> int:
    """The empty or the underused nodes, the cheapest to disrupt first. `capped` by the budgets."""
    count, allowed = 0, rules.allowed[underused]
    for pool in range(len(found.taken)):
        found.taken[pool] = 0
    for node in survey.by_cost:
        pool = nodes.pool[node]
        if survey.ready[node] and (survey.pods[node] > 0) == (underused == 1):
            within = found.taken[pool] * capped < allowed[pool]
            if within and not (underused and rules.only_empty[pool]):
                found.candidates[count] = node
                found.taken[pool] += 1
                count += 1
    return count


@helper
def _take_turns(pool_of: Ints, found: Found, count: int) -> None:
    """Order the candidates by their place in their pool. `going` is the space to do it in."""
    turns, starts, order = found.receivers, found.queue, found.going
    for pool in range(len(found.taken)):
        found.taken[pool] = 0
    for index in range(count + 1):
        starts[index] = 0
    for index in range(count):
        order[index] = found.candidates[index]
        turns[index] = found.taken[pool_of[order[index]]]
        found.taken[pool_of[order[index]]] += 1
        starts[turns[index] + 1] += 1
    for index in range(count):
        starts[index + 1] += starts[index]
    for index in range(count):
        found.candidates[starts[turns[index]]] = order[index]
        starts[turns[index]] += 1


@helper
def _is_hopeless(
    place: Placement,
    offerings: Offerings,
    first_target: Ints,
    rank: Longs,
    stranded: Floats,
    targets: Ints,
    leaving: Ints,
    price: float,
) -> bool:
    """Whether nothing below the price holds even those of the pods that no target has room for."""
    bindings, request, any_stranded = place.bindings, place.sizes.request, False
    for row in range(len(stranded)):
        stranded[row] = 0
    for node in leaving:
        pod = bindings.first[node]
        while pod != NO_POD:
            if pod < len(rank) and rank[pod] >= 0:
                size = at(bindings.size, pod)
                if first_target[size] < 0:
                    first_target[size] = first_with_room(place, targets, size, 0)
                if first_target[size] == len(targets):
                    any_stranded = True
                    for row in range(len(stranded)):
                        stranded[row] += request[size, row]
            pod = bindings.following[pod]
    for offering in offerings.by_price:
        if not any_stranded or offerings.price[offering] >= price:
            break
        holds = True
        for row in range(len(stranded)):
            holds &= stranded[row] <= offerings.room[offering, row]
        if holds:
            return False
    return any_stranded


@inline
def _gather_pods(place: Placement, rank: Longs, leaving: Ints, queue: Ints) -> int:
    """Put the nodes' pods in the queue, in order, and return their number."""
    count = 0
    for node in leaving:
        pod = place.bindings.first[node]
        while pod != NO_POD:
            if pod < len(rank) and rank[pod] >= 0:
                slot, count = count, count + 1
                while slot > 0 and rank[queue[slot - 1]] > rank[pod]:
                    queue[slot], slot = queue[slot - 1], slot - 1
                queue[slot] = pod
            pod = place.bindings.following[pod]
    return count


@helper
def _keep_cheaper(
    offerings: Offerings,
    claims: Claims,
    nodes: NodeFacts,
    spot_to_spot: bool,
    dearest: Floats,
    leaving: Ints,
    below: float,
) -> int:
    """Put the claim's options that would pay in `claims.kept`, and return their number.

    A type counts at its dearest zone. Where spot is allowed, only spot will do.
    """
    options, types = claims.options[0, : claims.option_count[0]], offerings.instance_type
    could_be_spot, all_spot = False, True
    for option in options:
        could_be_spot |= offerings.spot[option] != 0
    for node in leaving:
        all_spot &= nodes.spot[node]
    if could_be_spot and all_spot and not spot_to_spot:
        return 0
    for number in range(len(dearest)):
        dearest[number] = 0
    for option in options:
        if (offerings.spot[option] != 0) == could_be_spot:
            dearest[types[option]] = max(dearest[types[option]], offerings.price[option])
    for node in leaving[: len(leaving) * (len(leaving) > 1)]:
        # To launch a type that is being removed is a detour to deleting the other nodes.
        number = nodes.instance_type[node]
        if number != NO_TYPE and 0 < dearest[number] < below:
            below = min(below, nodes.price[node] - _PRICE_SLACK)
    count = 0
    for option in options:
        claims.kept[count] = option
        count += (offerings.spot[option] != 0) == could_be_spot and dearest[types[option]] < below
    needs_choice = could_be_spot and all_spot and len(leaving) == 1
    enough = has_values(claims, types, count, _MIN_SPOT_TYPES if needs_choice else 1)
    for key in range(offerings.fewest.shape[1]):
        fewest = at(offerings.fewest[claims.pool[0]], key)
        enough &= has_values(claims, offerings.values[key], count, fewest)
    return count * enough


@inline
def _is_balanced(
    nodes: NodeFacts, rules: PoolRules, survey: Survey, taken: Longs, leaving: Ints, saving: float
) -> bool:
    disrupted, any_balanced = 0.0, False
    for pool in range(len(taken)):
        taken[pool] = 0
    for node in leaving:
        disrupted += 1 + max(survey.cost[node], 0)
        taken[nodes.pool[node]] = rules.balanced[nodes.pool[node]]
        any_balanced |= taken[nodes.pool[node]] != 0
    price = cost = 0.0
    for node in range(len(nodes.pool) * any_balanced):
        if nodes.pool[node] != NOT_OURS and taken[nodes.pool[node]]:
            price += nodes.price[node]
            cost += 1 + max(survey.cost[node], 0)
    return not any_balanced or saving / price >= _BALANCE * disrupted / cost


@kernel
def find_consolidation(
    place: Placement,
    wants: Requirements,
    offerings: Offerings,
    claims: Claims,
    nodes: NodeFacts,
    pods: PodFacts,
    rules: PoolRules,
    survey: Survey,
    found: Found,
    targets: Ints,
) -> int:
    """Fill in `found` from a fresh survey, and return how many nodes go."""
    _sort(survey.by_cost, survey.weighed, nodes.name_rank)
    found.counts[0] = found.counts[1] = 0
    going = _list_candidates(nodes, rules, survey, found, np.int64(0), np.int64(1))  # type: ignore[arg-type]
    for index in range(going):
        found.going[index] = found.candidates[index]
    if going:
        return going
    for size in range(len(claims.first_target)):
        claims.first_target[size] = -1

    # A binary search for the longest run of the first candidates, and then each of them alone.
    count = _list_candidates(nodes, rules, survey, found, np.int64(1), np.int64(1))  # type: ignore[arg-type]
    low, high, single = 1, min(count, _MAX_NODES_AT_ONCE + 1) - 1, -1
    while low <= high or not going:
        middle = (low + high) // 2
        leaving = found.candidates[: middle + 1]
        if low > high:
            if single < 0:
                count = _list_candidates(nodes, rules, survey, found, np.int64(1), np.int64(0))  # type: ignore[arg-type]
                _take_turns(nodes.pool, found, count)
            single += 1
            if single == count:
                break
            leaving = found.candidates[single : single + 1]
        # Taken as a failure until the trial has passed.
        high, beyond = min(high, middle - 1), high

        price = -_PRICE_SLACK
        for node in leaving:
            price += nodes.price[node]
        stranded, first_target = found.stranded, claims.first_target
        if _is_hopeless(
            place, offerings, first_target, pods.rank, stranded, targets, leaving, price
        ):
            continue
        for limit in range(rules.limits.shape[1]):
            for pool in range(rules.limits.shape[0]):
                claims.remaining[pool, limit] = survey.remaining[pool, limit]
            for node in leaving:
                claims.remaining[nodes.pool[node], limit] += nodes.capacity[node, limit]
        queue = found.queue[: _gather_pods(place, pods.rank, leaving, found.queue)]
        search = Search(1, True, True, price)
        if try_placing(place, wants, offerings, claims, search, leaving, targets, queue):
            continue
        options, best = 0, -1
        if claims.made[0]:
            options = _keep_cheaper(
                offerings, claims, nodes, rules.spot_to_spot, found.dearest, leaving, price
            )
            for option in claims.kept[:options]:
                if best < 0 or offerings.preference[option] < offerings.preference[best]:
                    best = option
        saving = price - (offerings.price[best] if options else 0)
        if claims.made[0] > min(options, 1):
            continue
        if not _is_balanced(nodes, rules, survey, found.taken, leaving, saving):
            continue

        going, receivers = len(leaving), 0
        if single < 0:
            low, high = middle + 1, beyond
        for index in range(going):
            found.going[index] = leaving[index]
        for index in range(options):
            found.options[index] = claims.kept[index]
        for position in range(len(queue)):
            found.receivers[receivers] = claims.node[position]
            receivers += claims.claim[position] == NO_CLAIM
        found.counts[0], found.counts[1] = options, receivers
    return going
