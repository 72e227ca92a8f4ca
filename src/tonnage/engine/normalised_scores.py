"""The score plugins that are normalised over the feasible nodes, and ImageLocality."""

import math
from typing import NamedTuple

import numpy as np

from tonnage.engine.filter import INFEASIBLE
from tonnage.engine.kernel import Flags, Floats, Ints, helper
from tonnage.engine.ledger import ABSENT
from tonnage.engine.scratch import Scratch
from tonnage.engine.topology import NO_DOMAIN, Topology, counts_by_node, distinct_domains

#: The row of `Preferences.values` that is 0 on every node.
INDIFFERENT = 0

_MIN_IMAGE_BYTES = 23 * 2**20
_MAX_IMAGE_BYTES_PER_CONTAINER = 1000 * 2**20
_LARGEST = 2**31 - 1


class Preferences(NamedTuple):
    """TaintToleration and NodeAffinity: raw scores that do not depend on other pods."""

    taint_weight: int
    affinity_weight: int
    #: [row, node]
    values: Ints
    #: [shape]: the rows with its untolerated PreferNoSchedule taints, and its preferred terms.
    taint_row: Ints
    affinity_row: Ints


class Terms(NamedTuple):
    """One plugin's terms. A shape has those from `start[shape]` to `start[shape + 1]`."""

    weight: int
    start: Ints
    counter: Ints
    #: Spread: maxSkew. Pod affinity: the term's weight, negative for anti-affinity.
    value: Ints


class Images(NamedTuple):
    """ImageLocality: the images that each shape uses, and the nodes that hold them."""

    weight: int
    #: [shape]
    containers: Ints
    #: A shape uses the images `used[used_start[shape] : used_start[shape + 1]]`.
    used_start: Ints
    used: Ints
    #: An image is on the nodes `holders[holder_start[image] : holder_start[image + 1]]`.
    holder_start: Ints
    holders: Ints
    size_bytes: Floats


@helper
def add_preference(totals: Ints, values: Ints, weight: int, reverse: bool) -> None:
    """100 * value // max, or 100 minus that."""
    top = np.int32(1)
    for node in range(len(totals)):
        value = values[node]
        top = max(top, value if totals[node] != INFEASIBLE else np.int32(0))
    for node in range(len(totals)):
        score = np.floor(100.0 * values[node] / top)
        added = np.int32(weight * (100 - score if reverse else score))
        totals[node] = totals[node] + added if totals[node] != INFEASIBLE else INFEASIBLE


@helper
def _range(values: Ints, chosen: Flags) -> tuple[float, float]:
    low, high = np.int32(_LARGEST), np.int32(-_LARGEST)
    for node in range(len(values)):
        value = values[node]
        low = min(low, value if chosen[node] else np.int32(_LARGEST))
        high = max(high, value if chosen[node] else np.int32(-_LARGEST))
    return float(low), float(high)


@helper
def _choose_feasible(scratch: Scratch) -> None:
    totals, chosen, raw = scratch.totals, scratch.chosen, scratch.raw
    for node in range(len(totals)):
        chosen[node] = totals[node] != INFEASIBLE
    for node in range(len(totals)):
        raw[node] = 0


@helper
def _add_spread_cost(topology: Topology, scratch: Scratch, counter: int, max_skew: int) -> None:
    """count * ln(domains + 2) + maxSkew - 1, on each node that has the key."""
    raw, chosen = scratch.raw[: len(scratch.totals)], scratch.chosen[: len(scratch.totals)]
    costs, key = scratch.costs, topology.key[counter]
    domains, counts = topology.domains[key], topology.counts[topology.offset[counter] :]
    skew = float(max_skew - 1)
    if topology.per_node[key]:
        size = np.int32(0)
        for node in range(len(raw)):
            size = np.int32(size + chosen[node])
        weight, own_counts = math.log(size + 2), scratch.counts[: len(raw)]
        counts_by_node(topology, counter, own_counts)
        for node in range(len(raw)):
            cost = own_counts[node] * weight + skew
            raw[node] += cost if domains[node] != NO_DOMAIN else 0.0
    else:
        weight = math.log(distinct_domains(topology, key, chosen, scratch.seen) + 2)
        for domain in range(topology.domain_count[key]):
            costs[domain] = counts[domain] * weight + skew
        costs[NO_DOMAIN] = 0
        for node in range(len(raw)):
            raw[node] += costs[domains[node]]


@helper
def add_spread(
    terms: Terms, topology: Topology, scratch: Scratch, shape: int, needs_keys: bool
) -> None:
    """PodTopologySpread. With `needs_keys`, a node that lacks any of the keys scores 0."""
    totals, chosen, raw = scratch.totals, scratch.chosen, scratch.raw
    counts = scratch.counts[: len(totals)]
    _choose_feasible(scratch)
    if needs_keys:
        for term in range(terms.start[shape], terms.start[shape + 1]):
            domains = topology.domains[topology.key[terms.counter[term]]]
            for node in range(len(totals)):
                chosen[node] &= domains[node] != NO_DOMAIN
    for term in range(terms.start[shape], terms.start[shape + 1]):
        _add_spread_cost(topology, scratch, terms.counter[term], terms.value[term])
    for node in range(len(totals)):
        counts[node] = np.int32(min(raw[node] + 0.5, _LARGEST))
    low, high = _range(counts, chosen)
    if high == 0:
        low, high = 0.0, 1.0  # every node then scores 100
    # 100 * (high + low - cost) // high. The half keeps the product from rounding below a whole.
    top, inverse, weight = 100 * (high + low) + 0.5, 1 / high, np.int32(terms.weight)
    for node in range(len(totals)):
        added = np.int32(weight * np.int32((top - 100.0 * counts[node]) * inverse))
        totals[node] += added if chosen[node] else np.int32(0)


@helper
def add_pod_affinity(terms: Terms, topology: Topology, scratch: Scratch, shape: int) -> None:
    """InterPodAffinity: the credits of the node's domains, scaled between the least and most."""
    totals, chosen, raw = scratch.totals, scratch.chosen, scratch.raw
    counts = scratch.counts[: len(totals)]
    _choose_feasible(scratch)
    for term in range(terms.start[shape], terms.start[shape + 1]):
        if topology.total[terms.counter[term]]:
            counts_by_node(topology, terms.counter[term], counts)
            weight = float(terms.value[term])
            for node in range(len(totals)):
                raw[node] += weight * counts[node]
    for node in range(len(totals)):
        counts[node] = np.int32(raw[node])
    low, high = _range(counts, chosen)
    if high > low:
        for node in range(len(totals)):
            added = np.int32(terms.weight * np.floor(100 * ((raw[node] - low) / (high - low))))
            totals[node] += added if chosen[node] else np.int32(0)


@helper
def add_image_locality(images: Images, state: Flags, scratch: Scratch, shape: int) -> None:
    """Each image counts by its size and by the share of nodes that hold it."""
    totals, chosen, raw = scratch.totals, scratch.chosen, scratch.raw
    _choose_feasible(scratch)
    nodes = 0
    for node in range(len(state)):
        nodes += state[node] != ABSENT
    for use in range(images.used_start[shape], images.used_start[shape + 1]):
        image = images.used[use]
        holders = images.holders[images.holder_start[image] : images.holder_start[image + 1]]
        present = 0
        for holder in holders:
            present += state[holder] != ABSENT
        credit = np.floor(images.size_bytes[image] * (present / max(nodes, 1)))
        for holder in holders:
            raw[holder] += credit
    low = float(_MIN_IMAGE_BYTES)
    high = float(_MAX_IMAGE_BYTES_PER_CONTAINER * images.containers[shape])
    for node in range(len(totals)):
        score = np.floor(100 * (min(max(raw[node], low), high) - low) / (high - low))
        totals[node] += np.int32(images.weight * score) if chosen[node] else np.int32(0)
