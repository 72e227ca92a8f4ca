"""Finds the best node under the built-in spread constraints, without scoring every node.

Most pods have these constraints. Nodes of one zone that hold equally many of the pod's peers get
the same spread score, so only the best node of each such group can win. There are few groups.
"""

import math

import numpy as np

from tonnage.engine.filter import INFEASIBLE
from tonnage.engine.kernel import Ints, helper
from tonnage.engine.ledger import NO_NODE
from tonnage.engine.normalised_scores import Terms
from tonnage.engine.scratch import MAX_GROUPS, Scratch
from tonnage.engine.topology import NO_DOMAIN, Topology, count_in, counts_by_node

#: There are too many groups, and `add_spread` has to score each node.
UNDECIDED = -2

_NO_GROUP = -1


@helper
def assign_groups(
    topology: Topology, by_host: int, zone_key: int, totals: Ints, groups: Ints
) -> tuple[int, int]:
    """A group is `level * zones + zone`, where the level is 1 + peers, or 0 without a hostname.

    Returns the set of groups that have a feasible node, and the number of feasible nodes.
    """
    hosts, zones = topology.domains[topology.key[by_host]], topology.domains[zone_key]
    zone_count = topology.domain_count[zone_key]
    counts_by_node(topology, by_host, groups)
    occupied, feasible, one, last = np.int32(0), np.int32(0), np.int32(1), np.int32(MAX_GROUPS)
    for node in range(len(totals)):
        level = np.int32(min(groups[node], last) + (hosts[node] != NO_DOMAIN))
        group = min(np.int32(level * zone_count + zones[node]), last)
        fits = totals[node] != INFEASIBLE
        groups[node] = group if fits else _NO_GROUP
        occupied = np.int32(occupied | (np.int32(one << group) if fits else np.int32(0)))
        feasible = np.int32(feasible + fits)
    return occupied, feasible  # type: ignore[return-value]


@helper
def best_total(totals: Ints, groups: Ints, group: int) -> int:
    best, wanted = np.int32(INFEASIBLE), np.int32(group)
    for node in range(len(totals)):
        total = totals[node]
        best = max(best, total if groups[node] == wanted else np.int32(INFEASIBLE))
    return best  # type: ignore[return-value]


@helper
def first_with(totals: Ints, groups: Ints, group: int, total: int) -> int:
    none, wanted = np.int32(len(totals)), np.int32(group)
    first = none
    for node in range(len(totals)):
        found = (groups[node] == wanted) & (totals[node] == np.int32(total))
        first = min(first, np.int32(node) if found else none)
    return first  # type: ignore[return-value]


@helper
def cost_groups(
    terms: Terms, topology: Topology, scratch: Scratch, term: int, occupied: int, feasible: int
) -> tuple[int, int]:
    """Fill `scratch.group_costs` as `add_spread` would, and return the least and the most."""
    by_zone = terms.counter[term + 1]
    zone_count, zones_seen, zones = topology.domain_count[topology.key[by_zone]], 0, 0
    for group in range(MAX_GROUPS):
        if occupied >> group & 1 and not zones_seen >> group % zone_count & 1:
            zones_seen |= 1 << group % zone_count
            zones += 1
    host_weight, zone_weight = math.log(feasible + 2), math.log(zones + 2)
    low, high = 2**31, 0
    for group in range(MAX_GROUPS):
        if occupied >> group & 1:
            level, zone, raw = group // zone_count, group % zone_count, 0.0
            if level:
                raw += (level - 1) * host_weight + (terms.value[term] - 1)
            if zone != NO_DOMAIN:
                peers = count_in(topology, by_zone, zone)
                raw += peers * zone_weight + (terms.value[term + 1] - 1)
            scratch.group_costs[group] = cost = int(raw + 0.5)
            low, high = min(low, cost), max(high, cost)
    return low, high


@helper
def best_with_built_in_spread(
    terms: Terms, topology: Topology, scratch: Scratch, shape: int
) -> int:
    """The node that `add_spread` and `best_node` would give, or `UNDECIDED`."""
    totals, term = scratch.totals, terms.start[shape]
    groups = scratch.counts[: len(totals)]
    zone_key = topology.key[terms.counter[term + 1]]
    occupied, feasible = assign_groups(topology, terms.counter[term], zone_key, totals, groups)
    if occupied >> MAX_GROUPS:
        return UNDECIDED
    low, high = cost_groups(terms, topology, scratch, term, occupied, feasible)
    chosen, best = NO_NODE, INFEASIBLE
    for group in range(MAX_GROUPS):
        if occupied >> group & 1:
            score = 100 * (high + low - scratch.group_costs[group]) // high if high else 100
            before = best_total(totals, groups, group)
            total = before + terms.weight * score
            if total >= best:
                node = first_with(totals, groups, group, before)
                chosen, best = node if total > best else min(node, chosen), total
    return chosen
