"""Counts of pods per topology domain, from which ports, spread and pod affinity are all judged."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.kernel import Flags, Ints, Longs, helper, inline
from tonnage.engine.ledger import Ledger

#: The domain of a node that lacks the topology key. Its count stays 0.
NO_DOMAIN = 0
NO_ROW = -1
#: How a key gives each node a domain of its own: node `n` has domain `n + 1`, or some other.
IN_ORDER, REORDERED = 1, 2


class Topology(NamedTuple):
    """Pod counts. A counter is a set of shapes, counted by one key's domains on some nodes."""

    #: [key, node]
    domains: NDArray[np.uint32]
    #: [key]: how many domains there are, `NO_DOMAIN` included.
    domain_count: Ints
    #: [key]: 0 if nodes share domains. `IN_ORDER` saves a lookup.
    per_node: Flags
    #: [scope, node]: whether pods on the node are counted.
    scopes: Flags
    #: [counter]
    key: Ints
    scope: Ints
    offset: Longs
    total: Longs
    #: `NO_ROW`, unless it counts by node the pods that share a volume. Then it is the resource of
    #: which they take one between them.
    shared_row: Ints
    #: [offset + domain]
    counts: Ints
    #: A shape is in the counters `member_of[member_start[shape] : member_start[shape + 1]]`.
    member_start: Ints
    member_of: Ints


@helper
def count_pods(topology: Topology, ledger: Ledger, shape: int, node: int, pods: int) -> None:
    """Count `pods` more of the shape on the node, or fewer if negative.

    It goes with a `charge`, which marks the node as changed.
    """
    for entry in range(topology.member_start[shape], topology.member_start[shape + 1]):
        counter = topology.member_of[entry]
        domain = topology.domains[topology.key[counter], node]
        if domain != NO_DOMAIN and topology.scopes[topology.scope[counter], node]:
            before = topology.counts[topology.offset[counter] + domain]
            topology.counts[topology.offset[counter] + domain] += pods
            topology.total[counter] += pods
            if topology.shared_row[counter] != NO_ROW:
                attached = min(before + pods, 1) - min(before, 1)
                ledger.requested[topology.shared_row[counter], node] += attached


@inline
def count_at(topology: Topology, counter: int, node: int) -> int:
    domain = topology.domains[topology.key[counter], node]
    return topology.counts[topology.offset[counter] + domain]  # type: ignore[no-any-return]


@helper
def counts_by_node(topology: Topology, counter: int, into: Ints) -> None:
    """For each node, the count in its domain."""
    key = topology.key[counter]
    if topology.total[counter] == 0:
        # Reading its counts would bring their pages into memory.
        for node in range(len(into)):
            into[node] = 0
    elif topology.per_node[key] == IN_ORDER:
        counts = topology.counts[topology.offset[counter] + 1 :]
        for node in range(len(into)):
            into[node] = counts[node]
    else:
        counts, domains = topology.counts[topology.offset[counter] :], topology.domains[key]
        for node in range(len(into)):
            into[node] = counts[domains[node]]


@helper
def distinct_domains(topology: Topology, key: int, chosen: Flags, seen: Flags) -> int:
    """How many domains the chosen nodes lie in, `NO_DOMAIN` included."""
    domains, found = topology.domains[key][: len(chosen)], 0
    for domain in range(topology.domain_count[key]):
        seen[domain] = 0
    # Stopping once all are seen usually spares most of the nodes.
    lowest = np.uint32(1)
    for node in range(len(domains)):
        lowest = min(lowest, domains[node])
    possible = topology.domain_count[key] - lowest
    for node in range(len(domains)):
        if chosen[node] and not seen[domains[node]]:
            seen[domains[node]] = 1
            found += 1
            if found == possible:
                break
    return found
