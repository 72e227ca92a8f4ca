"""A node autoscaler's own trial: pods go to the first node that fits, and the rest into claims.

A claim is a node that is not launched yet: its pods, and the offerings that could hold them all.
Each offering has a template, a standby node that selectors and topology cannot tell from it.
Every kernel here leaves the cluster as it found it.
"""

from typing import NamedTuple

import numpy as np

from tonnage.engine.bindings import NO_POD, Bindings
from tonnage.engine.devices import TIGHTEST, Devices, force, undo_force
from tonnage.engine.filter import INFEASIBLE, PodRules, apply_rules, fits, has_rules
from tonnage.engine.kernel import Flags, Floats, Ints, Longs, at, helper, inline, kernel
from tonnage.engine.ledger import ABSENT, DOWN, NO_NODE, UP, Ledger, Sizes
from tonnage.engine.reasons import POD_AFFINITY, SPREAD, VOLUME_LIMIT
from tonnage.engine.scratch import Scratch
from tonnage.engine.topology import NO_DOMAIN, Topology, count_at, count_pods

NO_CLAIM = -1
_REFUSED = -1
_TIE_BREAKS = 61


class Placement(NamedTuple):
    """A snapshot's arrays."""

    ledger: Ledger
    sizes: Sizes
    devices: Devices
    topology: Topology
    bindings: Bindings


class Requirements(NamedTuple):
    """What each shape asks of a node. With `shapes` added to its number, it insists on more."""

    shapes: int
    rules: PodRules
    scratch: Scratch
    #: [shape]: whether it has preferences to insist on.
    prefers: Flags
    #: [twice the shapes]: its row of `unwanted` [row, node].
    unwanted_row: Ints
    unwanted: Flags


class Offerings(NamedTuple):
    """What pools can launch: an instance type in one zone, at one price."""

    #: The pools are tried in order. Each has those from `start[pool]` to `start[pool + 1]`.
    start: Ints
    #: [offering, resource]: what its daemons leave.
    room: Floats
    template: Ints
    price: Floats
    spot: Flags
    #: A number for its instance type, and its rank when one is to be launched: the lowest wins.
    instance_type: Ints
    preference: Ints
    #: [offering, limit]: what it takes from its pool's limits.
    capacity: Floats
    #: The offerings, the cheapest first, and the distinct templates.
    by_price: Ints
    templates: Ints
    #: minValues: a claim keeps `fewest[pool, key]` distinct `values[key, offering]`.
    fewest: Ints
    values: Ints


class Claims(NamedTuple):
    """The claims of a trial, where its pods went, and space to work in."""

    #: [1]
    made: Longs
    #: [claim]
    pool: Ints
    pods: Ints
    option_count: Ints
    #: The lowest price among its options.
    cheapest: Floats
    #: [claim, option]: the offerings that remain.
    options: Ints
    #: [claim, resource]: what its pods request, and the most room that an option has.
    requested: Floats
    largest: Floats
    #: The claims in the order in which they are tried.
    order: Ints
    #: [pool, limit]
    remaining: Floats
    #: [position in the queue]: its claim or `NO_CLAIM`, and its node, template or `NO_NODE`.
    claim: Ints
    node: Ints
    held: Longs
    #: A claim's positions form a list, from `last[claim]` through `earlier[position]`.
    last: Ints
    earlier: Ints
    #: [node]: for a template, `_REFUSED` or the rank of its topology domains for the pod.
    rank: Longs
    #: [size]: no target before this one has room for it. Negative where that is not known.
    first_target: Ints
    kept: Ints
    seen: Flags


class Search(NamedTuple):
    """How a trial goes."""

    most_claims: int
    #: Whether it ends as soon as a pod is sure to stay pending.
    all_or_nothing: bool
    #: Karpenter insists on preferences while it can, and tries the claim with the fewest pods.
    as_karpenter: bool
    #: It also ends once a claim has no option that costs less.
    below_price: float = np.inf


@inline
def _holds(offerings: Offerings, offering: int, requested: Floats, request: Floats) -> bool:
    for row in range(len(request)):
        if requested[row] + request[row] > offerings.room[offering, row]:
            return False
    return True


@inline
def _has_value_for(topology: Topology, rules: PodRules, rule: int) -> bool:
    """Whether the rule is about a label that several nodes share, such as the zone."""
    return bool(topology.per_node[topology.key[rules.counter[rule]]] == 0)


@inline
def _allows(rules: PodRules, topology: Topology, rule: int, count: int, ceiling: int) -> bool:
    kind = rules.kind[rule]
    if kind == POD_AFFINITY:
        is_first = rules.matches_self[rule] != 0 and topology.total[rules.counter[rule]] == 0
        return bool(count > 0 or is_first)
    if kind == SPREAD:
        return count <= ceiling
    return bool(count == 0 or kind == VOLUME_LIMIT)


@helper
def _rank_templates(
    topology: Topology,
    wants: Requirements,
    refusals: Flags,
    templates: Ints,
    rank: Longs,
    asked: int,
    salt: int,
) -> None:
    """A spread prefers the domain with the fewest pods. `salt` lets equal ones take turns."""
    rules = wants.rules
    for template in templates:
        refused = refusals[template] != 0 or wants.unwanted[wants.unwanted_row[asked], template]
        peers = 0
        for rule in range(rules.start[asked], rules.start[asked + 1]):
            if _has_value_for(topology, rules, rule):
                counter, kind = rules.counter[rule], rules.kind[rule]
                count = count_at(topology, counter, template)
                lacks_key = topology.domains[topology.key[counter], template] == NO_DOMAIN
                refused = refused or (lacks_key and kind in (SPREAD, POD_AFFINITY))
                ceiling = wants.scratch.ceilings[rule]
                refused = refused or not _allows(rules, topology, rule, count, ceiling)
                peers += count if kind == SPREAD else 0
        tie = (template + 1) * (salt % (_TIE_BREAKS - 1) + 1) % _TIE_BREAKS
        rank[template] = _REFUSED if refused else peers * _TIE_BREAKS + tie


@inline
def _suits_neighbours(
    place: Placement, rules: PodRules, claims: Claims, queue: Ints, claim: int, asked: int
) -> bool:
    """The rules about the node itself, judged by the claim's own pods."""
    topology = place.topology
    for rule in range(rules.start[asked], rules.start[asked + 1]):
        if not _has_value_for(topology, rules, rule):
            count, position = 0, claims.last[claim]
            while position != NO_POD:
                shape = place.bindings.shape[queue[position]]
                for entry in range(topology.member_start[shape], topology.member_start[shape + 1]):
                    count += topology.member_of[entry] == rules.counter[rule]
                position = claims.earlier[position]
            ceiling = rules.max_skew[rule] - rules.matches_self[rule]
            if not _allows(rules, topology, rule, count, ceiling):
                return False
    return True


@helper
def has_values(claims: Claims, values: Ints, count: int, fewest: int) -> bool:
    """Whether the first `count` offerings in `claims.kept` have so many distinct values."""
    distinct = 0
    for index in range(count):
        claims.seen[values[claims.kept[index]]] = 0
    for index in range(count):
        distinct += claims.seen[values[claims.kept[index]]] == 0
        claims.seen[values[claims.kept[index]]] = 1
    return distinct >= fewest


@helper
def _narrow(
    topology: Topology,
    rules: PodRules,
    offerings: Offerings,
    claims: Claims,
    claim: int,
    request: Floats,
    asked: int,
) -> int:
    """Keep the options that take the pod too, and return its template. `NO_NODE` keeps all."""
    options, kept, requested = claims.options[claim], claims.kept, claims.requested[claim]
    count, best = 0, NO_NODE
    for index in range(claims.option_count[claim]):
        template = at(offerings.template, options[index])
        if claims.rank[template] != _REFUSED and _holds(
            offerings, options[index], requested, request
        ):
            kept[count] = options[index]
            count += 1
            if best == NO_NODE or claims.rank[template] < claims.rank[best]:
                best = template
    for rule in range(rules.start[asked], rules.start[asked + 1]):
        if _has_value_for(topology, rules, rule):
            domains, before, count = topology.domains[topology.key[rules.counter[rule]]], count, 0
            for index in range(before):
                kept[count] = kept[index]
                count += domains[offerings.template[kept[index]]] == domains[best]
    for key in range(offerings.fewest.shape[1]):
        fewest = at(offerings.fewest[claims.pool[claim]], key)
        count *= has_values(claims, offerings.values[key], count, fewest)
    if count == 0:
        return NO_NODE
    claims.option_count[claim], claims.cheapest[claim] = count, np.inf
    for row in range(len(request)):
        requested[row] += request[row]
        claims.largest[claim, row] = 0
    for index in range(count):
        options[index] = kept[index]
        claims.cheapest[claim] = min(claims.cheapest[claim], offerings.price[kept[index]])
        for row in range(len(request)):
            room = offerings.room[kept[index], row]
            claims.largest[claim, row] = max(claims.largest[claim, row], room)
    return best


@inline
def _open(offerings: Offerings, claims: Claims, claim: int, pool: int) -> None:
    """An empty claim with every offering that the pool's limits leave room for."""
    count = 0
    for offering in range(offerings.start[pool], offerings.start[pool + 1]):
        within = True
        for limit in range(offerings.capacity.shape[1]):
            within &= offerings.capacity[offering, limit] <= claims.remaining[pool, limit]
        claims.options[claim, count] = offering
        count += within
    claims.pool[claim], claims.option_count[claim] = pool, count
    claims.pods[claim], claims.last[claim], claims.order[claim] = 0, NO_POD, claim
    for row in range(claims.requested.shape[1]):
        claims.requested[claim, row], claims.largest[claim, row] = 0, np.inf


@inline
def _charge_limits(offerings: Offerings, claims: Claims, claim: int) -> None:
    """It could still become any of its options, so it is charged for the largest."""
    for limit in range(offerings.capacity.shape[1]):
        most = 0.0
        for index in range(claims.option_count[claim]):
            most = max(most, offerings.capacity[claims.options[claim, index], limit])
        claims.remaining[claims.pool[claim], limit] -= most


@helper
def _join_claim(
    place: Placement,
    rules: PodRules,
    offerings: Offerings,
    claims: Claims,
    search: Search,
    queue: Ints,
    position: int,
    asked: int,
) -> bool:
    """Try the claims that there are, and then a new one from each pool."""
    count, order = claims.made[0], claims.order
    request = place.sizes.request[place.bindings.size[queue[position]]]
    for attempt in range(count + len(offerings.start) - 1):
        turn = min(attempt, count)
        if turn == count:
            _open(offerings, claims, count, attempt - count)
        claim, has_room = at(order, turn), True
        for row in range(len(request)):
            has_room &= claims.requested[claim, row] + request[row] <= claims.largest[claim, row]
        if not (has_room and _suits_neighbours(place, rules, claims, queue, claim, asked)):
            continue
        template = _narrow(place.topology, rules, offerings, claims, claim, request, asked)
        if template == NO_NODE:
            continue
        if turn == count:
            claims.made[0] += 1
            _charge_limits(offerings, claims, claim)
        claims.claim[position], claims.node[position] = claim, template
        claims.earlier[position], claims.last[claim] = claims.last[claim], position
        claims.pods[claim] += 1
        if search.as_karpenter:
            while turn > 0 and claims.pods[order[turn - 1]] > claims.pods[claim]:
                order[turn], turn = order[turn - 1], turn - 1
            while turn + 1 < claims.made[0] and claims.pods[order[turn + 1]] < claims.pods[claim]:
                order[turn], turn = order[turn + 1], turn + 1
            order[turn] = claim
        return True
    return False


@inline
def first_with_room(place: Placement, targets: Ints, size: int, first: int) -> int:
    ledger, sizes, devices = place.ledger, place.sizes, place.devices
    while first < len(targets) and not fits(ledger, sizes, devices, size, targets[first]):
        first += 1
    return first


@inline
def _count(place: Placement, pod: int, node: int, pods: int) -> None:
    count_pods(place.topology, place.ledger, at(place.bindings.shape, pod), node, pods)


@helper
def _place_all(
    place: Placement,
    wants: Requirements,
    offerings: Offerings,
    claims: Claims,
    search: Search,
    targets: Ints,
    queue: Ints,
) -> int:
    """Go round while that helps, since one pod can let another in. Returns how many are left."""
    ledger, sizes, devices, topology, bindings = place
    left, before, totals = len(queue), len(queue) + 1, wants.scratch.totals
    while 0 < left < before:
        before, last_size, first = left, -1, 0
        for position in range(len(queue)):
            if claims.node[position] != NO_NODE:
                continue
            pod = at(queue, position)
            size, shape = at(bindings.size, pod), at(bindings.shape, pod)
            if size != last_size:
                last_size, first = size, max(at(claims.first_target, size), 0)
            first = first_with_room(place, targets, size, first)
            if first == len(targets) and len(offerings.templates) == 0:
                continue
            for insists in range(search.as_karpenter and wants.prefers[shape] != 0, -1, -1):
                asked = shape + insists * wants.shapes
                ruled = has_rules(wants.rules, asked)
                if ruled:
                    for node in range(len(totals)):
                        totals[node] = 0
                    apply_rules(wants.rules, topology, ledger, wants.scratch, asked)
                unwanted = wants.unwanted[wants.unwanted_row[asked]]
                for index in range(first, len(targets)):
                    node = at(targets, index)
                    refused = unwanted[node] or (ruled and totals[node] == INFEASIBLE)
                    if not refused and fits(ledger, sizes, devices, size, node):
                        claims.node[position] = node
                        claims.held[position] = force(ledger, sizes, devices, size, node, TIGHTEST)
                        break
                if claims.node[position] != NO_NODE:
                    break
                refusals = sizes.refusals[sizes.node_class[size]]
                _rank_templates(
                    topology, wants, refusals, offerings.templates, claims.rank, asked, pod
                )
                if _join_claim(
                    place, wants.rules, offerings, claims, search, queue, position, asked
                ):
                    break
            if claims.node[position] != NO_NODE:
                _count(place, pod, at(claims.node, position), 1)
                left -= 1
            elif search.all_or_nothing and not has_rules(wants.rules, shape):
                return left
            too_dear = claims.made[0] > 0 and claims.cheapest[0] >= search.below_price
            if too_dear or claims.made[0] > search.most_claims:
                return max(left, 1)
    return left


@kernel
def try_placing(
    place: Placement,
    wants: Requirements,
    offerings: Offerings,
    claims: Claims,
    search: Search,
    leaving: Ints,
    targets: Ints,
    queue: Ints,
) -> int:
    """Fill in `claims` for the queue, without the `leaving` nodes. Returns how many are left.

    It stops at one claim more than `search` allows.
    """
    ledger, sizes, devices, _, bindings = place
    claims.made[0] = 0
    for node in leaving:
        ledger.state[node] = ABSENT
    # An autoscaler counts the zones that it could launch in, where kube-scheduler does not.
    for node in offerings.templates:
        ledger.state[node] = DOWN
    for position in range(len(queue)):
        pod = at(queue, position)
        claims.claim[position], claims.node[position] = NO_CLAIM, NO_NODE
        if bindings.node[pod] != NO_NODE:
            _count(place, pod, at(bindings.node, pod), -1)

    left = _place_all(place, wants, offerings, claims, search, targets, queue)

    for position in range(len(queue) - 1, -1, -1):
        pod, node = at(queue, position), at(claims.node, position)
        if node != NO_NODE:
            _count(place, pod, node, -1)
            if claims.claim[position] == NO_CLAIM:
                size = at(bindings.size, pod)
                undo_force(ledger, sizes, devices, size, node, claims.held[position])
        if bindings.node[pod] != NO_NODE:
            _count(place, pod, at(bindings.node, pod), 1)
    for node in offerings.templates:
        ledger.state[node] = ABSENT
    for node in leaving:
        ledger.state[node] = UP
    return left
