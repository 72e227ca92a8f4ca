"""Runs a node autoscaler's own trials on a snapshot: which nodes would these pods take?"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tonnage.engine import node_claims
from tonnage.engine.filter import PodRules
from tonnage.engine.kernel import Flags, Floats, Ints, Longs
from tonnage.engine.ledger import CPU_ROW, MEMORY_ROW, NO_NODE
from tonnage.engine.node_claims import (
    NO_CLAIM,
    Candidates,
    Claims,
    Offerings,
    Placement,
    Requirements,
    Search,
)
from tonnage.engine.scratch import new_scratch
from tonnage.scheduling.constraints import Rule
from tonnage.scheduling.interning import RowTable, columns, int32s, starts
from tonnage.scheduling.snapshot import ClusterSnapshot, Indexes

#: One trial makes no more. The pods that are left wait for the next.
MAX_CLAIMS = 1000

_NO_NODES = np.zeros(0, np.int32)
_AS_SCHEDULER = Search(0, all_or_nothing=False, as_karpenter=False)
_REPLACEMENT = Search(1, all_or_nothing=True, as_karpenter=True)


class Claim(NamedTuple):
    """A node to launch: the offerings that hold its pods, and those pods."""

    offerings: Ints
    pods: Ints


class Trial(NamedTuple):
    """What an autoscaler expects of some pods."""

    claims: list[Claim]
    #: The existing nodes that take the others.
    nodes: Ints
    unplaced: Ints


class ClaimSolver:
    """Places pods as autoscalers do, and changes nothing. It lasts until the snapshot grows."""

    def __init__(
        self, snapshot: ClusterSnapshot, widest_pool: int, *, heed_preferences: bool = True
    ) -> None:
        """`widest_pool` is the most offerings that one pool has."""
        self._snapshot = snapshot
        ledger, sizes, devices, constraints = snapshot.state.arrays
        self._place = Placement(ledger, sizes, devices, constraints.topology, snapshot.bindings)
        self._wants = _requirements(snapshot, heed_preferences)
        self._claims = _new_claims(snapshot, widest_pool)
        self._pod_rank = _largest_first(snapshot)
        self._queue = np.zeros(len(snapshot.pods), np.int32)
        rows = len(snapshot.state.resources)
        nothing = np.zeros((0, rows)), _NO_NODES, np.zeros(0), np.zeros(0, bool), np.zeros((0, 0))
        self._no_offerings = offering_arrays([], *nothing)

    def first_fit(self, pods: Indexes, nodes: Indexes) -> Ints:
        """Each pod's first node that passes the scheduler's filter, or `NO_NODE`."""
        queue = int32s(pods)
        self._run(self._no_offerings, np.zeros((0, 0)), _AS_SCHEDULER, _NO_NODES, nodes, queue)
        return self._claims.node[: len(queue)].copy()

    def estimate(self, pods: Indexes, offerings: Offerings, most_nodes: int) -> Trial:
        """cluster-autoscaler: the pods in their order, on new nodes only."""
        queue, room = int32s(pods), np.array([[float(min(most_nodes, MAX_CLAIMS))]])
        search = Search(MAX_CLAIMS, all_or_nothing=False, as_karpenter=False)
        self._run(offerings, room, search, _NO_NODES, _NO_NODES, queue)
        return self._trial(queue)

    def provision(
        self, pods: Indexes, offerings: Offerings, remaining: Floats, targets: Indexes
    ) -> Trial:
        """Karpenter: the largest pod first. `remaining` [pool, limit] is what limits leave."""
        queue = self._in_order(pods)
        search = Search(MAX_CLAIMS, all_or_nothing=False, as_karpenter=True)
        self._run(offerings, remaining, search, _NO_NODES, targets, queue)
        return self._trial(queue)

    def pods_on(self, nodes: Indexes) -> tuple[Ints, Ints]:
        """Their pods but for daemons, as a queue, and the position of each one's node."""
        position = np.full(len(self._snapshot.nodes) + 1, -1, np.int32)
        position[nodes] = np.arange(len(nodes))
        homes = position.take(self._snapshot.node_of)
        on_them = np.flatnonzero(homes >= 0)
        queue = self._in_order(on_them[self._pod_rank[on_them] >= 0])
        return queue, homes[queue]

    def replace(
        self, nodes: Indexes, queue: Ints, offerings: Offerings, remaining: Floats, targets: Indexes
    ) -> Trial | None:
        """Provision for the pods of nodes that go. None unless all fit, with one claim at most."""
        left = self._run(offerings, remaining, _REPLACEMENT, int32s(nodes), targets, queue)
        return None if left or self._claims.made[0] > 1 else self._trial(queue)

    def worth_replacing(
        self,
        nodes: Ints,
        refuses_spot: Flags,
        pools: Ints,
        capacity: Floats,
        offerings: Offerings,
        remaining: Floats,
        targets: Indexes,
    ) -> Iterator[tuple[int, Ints]]:
        """Those that could go alone, or be replaced by a cheaper offering, with their pods."""
        stranded = np.zeros((2, offerings.room.shape[1]))
        prices, spot = self._snapshot.prices[nodes], refuses_spot.astype(np.uint8)
        candidates = Candidates(
            int32s(nodes), prices, spot, pools, capacity, self._pod_rank, self._queue, stranded
        )
        claims = self._claims._replace(remaining=remaining.copy())
        arrays = self._place, self._wants, offerings, claims, _REPLACEMENT, candidates, remaining
        found = -1
        while True:
            claims.first_target[:] = -1
            found = node_claims.first_worth_replacing(*arrays, int32s(targets), found + 1)
            if found == len(nodes):
                return
            yield int(nodes[found]), self._queue[: len(self._snapshot.residents(nodes[found]))]

    def _in_order(self, pods: Indexes) -> Ints:
        return int32s(pods)[np.argsort(self._pod_rank[pods])]

    def _run(
        self,
        offerings: Offerings,
        remaining: Floats,
        search: Search,
        leaving: Ints,
        targets: Indexes,
        queue: Ints,
    ) -> int:
        claims = self._claims._replace(remaining=remaining.copy())
        claims.first_target[:] = -1
        arrays = self._place, self._wants, offerings, claims
        return node_claims.try_placing(*arrays, search, leaving, int32s(targets), queue)

    def _trial(self, queue: Ints) -> Trial:
        work = self._claims
        claim_of, node_of = work.claim[: len(queue)], work.node[: len(queue)]
        claims = [
            Claim(work.options[claim, : work.option_count[claim]].copy(), queue[claim_of == claim])
            for claim in range(work.made[0])
        ]
        placed = node_of != NO_NODE
        return Trial(claims, node_of[placed & (claim_of == NO_CLAIM)], queue[~placed])


def offering_arrays(
    pool_sizes: Sequence[int],
    room: Floats,
    templates: Ints,
    prices: Floats,
    spot: Flags,
    capacity: Floats,
    min_values: tuple[Ints, Ints] | None = None,
) -> Offerings:
    """The arguments are the fields of `Offerings`, with the offerings pool by pool."""
    no_minimum = np.zeros((len(pool_sizes), 0), np.int32), np.zeros((0, len(prices)), np.int32)
    return Offerings(
        int32s(np.cumsum([0, *pool_sizes])),
        np.ascontiguousarray(room),
        int32s(templates),
        np.ascontiguousarray(prices),
        spot.astype(np.uint8),
        np.ascontiguousarray(capacity),
        int32s(np.argsort(prices, kind="stable")),
        int32s(np.unique(templates)),
        *(min_values or no_minimum),
    )


def _largest_first(snapshot: ClusterSnapshot) -> Longs:
    """Each pod's rank by CPU and then memory, or -1 for a daemon."""
    pods = snapshot.ordinary_pods()
    request = snapshot.request_of(pods)
    order = np.lexsort((snapshot.size_of(pods), -request[:, MEMORY_ROW], -request[:, CPU_ROW]))
    rank = np.full(len(snapshot.pods), -1, np.int64)
    rank[pods[order]] = np.arange(len(pods))
    return rank


def _requirements(snapshot: ClusterSnapshot, heed_preferences: bool) -> Requirements:
    builder, nodes = snapshot.rule_builder, len(snapshot.nodes)
    shapes = range(len(builder.rules))
    preferred = [builder.preferred_rules(shape) if heed_preferences else [] for shape in shapes]
    unwanted = RowTable(np.zeros(nodes, np.uint8))
    rows = [unwanted.number(each) if heed_preferences else 0 for each in snapshot.unwanted_nodes()]
    lists = [*builder.rules, *(builder.rules[shape] + preferred[shape] for shape in shapes)]
    rules = PodRules(starts(lists), *columns(lists, len(Rule._fields)))
    return Requirements(
        len(shapes),
        rules,
        new_scratch(nodes, len(rules.kind)),
        np.array([bool(preferred[shape] or rows[shape]) for shape in shapes], np.uint8),
        int32s([0] * len(shapes) + rows),
        unwanted.array(),
    )


def _new_claims(snapshot: ClusterSnapshot, widest_pool: int) -> Claims:
    claims, pods, width = MAX_CLAIMS + 1, len(snapshot.pods), widest_pool + 1
    pool, pod_count, option_count, order, last = np.zeros((5, claims), np.int32)
    requested, largest = np.zeros((2, claims, len(snapshot.state.resources)))
    claim, node, earlier = np.zeros((3, pods), np.int32)
    return Claims(
        made=np.zeros(1, np.int64),
        pool=pool,
        pods=pod_count,
        option_count=option_count,
        options=np.zeros((claims, width), np.int32),
        requested=requested,
        largest=largest,
        order=order,
        remaining=np.zeros((0, 0)),
        claim=claim,
        node=node,
        held=np.zeros(pods, np.int64),
        last=last,
        earlier=earlier,
        rank=np.zeros(len(snapshot.nodes), np.int64),
        first_target=np.zeros(len(snapshot.state.request), np.int32),
        kept=np.zeros(width, np.int32),
        seen=np.zeros(width, np.uint8),
    )
