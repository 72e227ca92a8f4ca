"""Counts of pods per topology domain, from which ports, spread and pod affinity are all judged."""

import mmap
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.kernel import Flags, Ints, Longs, at, helper, inline
from tonnage.engine.ledger import Ledger

#: The domain of a node that lacks the topology key. Its count stays 0.
NO_DOMAIN = 0
NO_ROW = -1
#: A workload is on few of the nodes, so counts by node are held in blocks of so many, as needed.
BLOCK = 16


class Topology(NamedTuple):
    """Pod counts. A counter is a set of shapes, counted by one key's domains on some nodes."""

    #: [key, node]
    domains: NDArray[np.uint32]
    #: [key]: how many domains there are, `NO_DOMAIN` included.
    domain_count: Ints
    #: [key]: whether each node has a domain of its own; and [domain]: that node.
    per_node: Flags
    node_of: Ints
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
    #: [offset + domain]; or by node, [offset + domain // BLOCK] is the number of a block of this
    #: array. Block 0 stays empty, and stands for those that are not in use.
    counts: Ints
    #: [1]: the blocks from this one on are free.
    blocks_used: Longs
    #: A shape is in the counters `member_of[member_start[shape] : member_start[shape + 1]]`.
    member_start: Ints
    member_of: Ints


def new_counts(length: int) -> Ints:
    """Zeros that take memory only once they are used. NumPy's come in huge pages."""
    return np.frombuffer(mmap.mmap(-1, 4 * length, access=mmap.ACCESS_COPY), np.int32)


def with_own_counts(topology: Topology) -> Topology:
    counts, used = new_counts(len(topology.counts)), topology.blocks_used[0] * BLOCK
    counts[:used] = topology.counts[:used]
    return topology._replace(
        counts=counts, blocks_used=topology.blocks_used.copy(), total=topology.total.copy()
    )


def counts_by_domain(topology: Topology, counter: int) -> Ints:
    key, start = topology.key[counter], topology.offset[counter]
    own = topology.counts[start : topology.offset[counter + 1]]
    counts = topology.counts.reshape(-1, BLOCK)[own].ravel() if topology.per_node[key] else own
    return counts[: topology.domain_count[key]]


@inline
def blocks_for(counts: int) -> int:
    return (counts + BLOCK - 1) // BLOCK


@inline
def _place(topology: Topology, counter: int, domain: int) -> int:
    start = at(topology.offset, counter)
    if topology.per_node[topology.key[counter]]:
        return at(topology.counts, start + domain // BLOCK) * BLOCK + domain % BLOCK
    return start + domain


@helper
def count_pods(topology: Topology, ledger: Ledger, shape: int, node: int, pods: int) -> None:
    """Count `pods` more of the shape on the node, or fewer if negative.

    It goes with a `charge`, which marks the node as changed.
    """
    for entry in range(topology.member_start[shape], topology.member_start[shape + 1]):
        counter = topology.member_of[entry]
        domain = topology.domains[topology.key[counter], node]
        if domain != NO_DOMAIN and topology.scopes[topology.scope[counter], node]:
            if _place(topology, counter, domain) < BLOCK:
                block = topology.blocks_used[0]
                topology.counts[topology.offset[counter] + domain // BLOCK] = block
                topology.blocks_used[0] += 1
            place = _place(topology, counter, domain)
            before = topology.counts[place]
            topology.counts[place] += pods
            topology.total[counter] += pods
            if topology.shared_row[counter] != NO_ROW:
                attached = min(before + pods, 1) - min(before, 1)
                ledger.requested[topology.shared_row[counter], node] += attached


@inline
def count_in(topology: Topology, counter: int, domain: int) -> int:
    return topology.counts[_place(topology, counter, domain)]  # type: ignore[no-any-return]


@inline
def count_at(topology: Topology, counter: int, node: int) -> int:
    return count_in(topology, counter, topology.domains[topology.key[counter], node])


@helper
def counts_by_node(topology: Topology, counter: int, into: Ints) -> None:
    """For each node, the count in its domain."""
    key, own = topology.key[counter], topology.counts[topology.offset[counter] :]
    if not topology.per_node[key]:
        domains = topology.domains[key]
        for node in range(len(into)):
            into[node] = own[domains[node]]
        return
    for node in range(len(into)):
        into[node] = 0
    for entry in range(blocks_for(topology.domain_count[key]) if topology.total[counter] else 0):
        for slot in range(BLOCK if own[entry] else 0):
            count = topology.counts[own[entry] * BLOCK + slot]
            if count:
                node = topology.node_of[entry * BLOCK + slot]
                if node < len(into):
                    into[node] = count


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
