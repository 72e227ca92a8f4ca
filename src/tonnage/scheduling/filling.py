"""How many copies of a pod fit, where that is the same whichever nodes the scheduler chooses."""

from typing import NamedTuple

import numpy as np

from tonnage.engine import reasons
from tonnage.engine.kernel import Floats, Longs
from tonnage.engine.ledger import ABSENT
from tonnage.engine.topology import NO_DOMAIN, counts_by_domain
from tonnage.scheduling.snapshot import ClusterSnapshot

_ANY_SKEW = 2**30
_EXCLUSIVE = (reasons.PORTS, reasons.ANTI_AFFINITY, reasons.EXISTING_ANTI_AFFINITY)


class Filling(NamedTuple):
    """Where placing copies of a pod would end."""

    replicas: int
    #: The node of each, unless that is the scheduler's choice or they reach the limit.
    nodes: Longs | None


def copies_by_resource(snapshot: ClusterSnapshot, pod: int, nodes: Longs) -> tuple[Longs, Floats]:
    """The rows that the pod requests, and [row, node] how many copies each leaves room for."""
    request, ledger = snapshot.request_of(pod), snapshot.state.arrays[0]
    rows = np.flatnonzero(request)
    free = (ledger.allocatable[rows] - ledger.requested[rows]).take(nodes, axis=1)
    return rows, np.maximum(np.floor(free / request[rows, None]), 0)


def fill_by_formula(snapshot: ClusterSnapshot, pod: int, limit: int) -> Filling | None:
    """For a pod that asks only for amounts. A count from `limit` up may be too low.

    A rule that does not count the copies says the same of a node however many are placed. Of those
    that do, the formula covers any that allow one copy on a node, and one spread constraint.
    """
    rules, topology, _ = snapshot.state.arrays[3]
    shape = snapshot.bindings.shape[pod]
    counted_by = topology.member_of[topology.member_start[shape] : topology.member_start[shape + 1]]
    own_counters = set(counted_by.tolist())
    exclusive_keys: list[int] = []
    spreads: list[int] = []
    for rule in range(rules.start[shape], rules.start[shape + 1]):
        kind, counter = int(rules.kind[rule]), int(rules.counter[rule])
        if counter not in own_counters:
            continue
        if kind == reasons.SPREAD and not spreads and rules.max_skew[rule] > 0:
            spreads.append(rule)
        elif kind == reasons.POD_AFFINITY and topology.total[counter]:
            continue  # Copies join only the domains that have a partner, and so open no other.
        elif kind in _EXCLUSIVE and topology.per_node[topology.key[counter]]:
            exclusive_keys.append(topology.key[counter])
        else:
            return None

    skews = rules.max_skew[spreads]
    rules.max_skew[spreads] = _ANY_SKEW
    try:
        nodes = np.flatnonzero(snapshot.filter_reasons(pod) == reasons.FEASIBLE)
    finally:
        rules.max_skew[spreads] = skews
    room = copies_by_resource(snapshot, pod, nodes)[1].min(axis=0, initial=limit).astype(np.int64)
    for key in exclusive_keys:
        room[topology.domains[key].take(nodes) != NO_DOMAIN] = 1
    most = int(room.sum())
    replicas = _within_skew(snapshot, spreads[0], nodes, room) if spreads else most
    return Filling(replicas, np.repeat(nodes, room) if replicas == most < limit else None)


def _within_skew(snapshot: ClusterSnapshot, rule: int, nodes: Longs, room: Longs) -> int:
    """The emptiest domain takes copies until it is full, and others may pass it by the skew."""
    ledger, _, _, (rules, topology, _) = snapshot.state.arrays
    counter = rules.counter[rule]
    domains = topology.domains[topology.key[counter]]
    counts = counts_by_domain(topology, counter)
    full = counts + np.bincount(domains.take(nodes), room, len(counts))
    in_scope = (topology.scopes[topology.scope[counter]] != 0) & (ledger.state != ABSENT)
    eligible = np.bincount(domains, in_scope, len(counts)) > 0
    lowest = full[eligible].min() if eligible.sum() >= max(1, rules.min_domains[rule]) else 0
    highest = lowest + rules.max_skew[rule] - rules.matches_self[rule] + 1
    return int(np.maximum(np.minimum(full, highest) - counts, 0).sum())
