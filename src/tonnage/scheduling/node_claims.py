"""Runs a node autoscaler's own trials on a snapshot: which nodes would these pods take?"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tonnage.engine import node_claims
from tonnage.engine.consolidation import (
    Found,
    NodeFacts,
    PodFacts,
    PoolRules,
    Survey,
    find_consolidation,
)
from tonnage.engine.filter import PodRules
from tonnage.engine.kernel import Flags, Floats, Ints, Longs
from tonnage.engine.ledger import CPU_ROW, MEMORY_ROW, NO_NODE
from tonnage.engine.node_claims import (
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
_NO_LIMITS = np.zeros((0, 0))


class Claim(NamedTuple):
    """A node to launch: the offerings that hold its pods, and those pods."""

    offerings: Ints
    pods: Ints


class Trial(NamedTuple):
    """What an autoscaler expects of some pods."""

    claims: list[Claim]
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
        self._pod_rank = largest_first(snapshot)
        self._claims_by_limits: dict[tuple[int, ...], Claims] = {}
        rows = len(snapshot.state.resources)
        nothing = np.zeros((0, rows)), _NO_NODES, np.zeros(0), np.zeros(0, bool), np.zeros((0, 0))
        self._no_offerings = offering_arrays([], *nothing)

    def first_fit(self, pods: Indexes, nodes: Indexes) -> Ints:
        """Each pod's first node that passes the scheduler's filter, or `NO_NODE`."""
        queue = int32s(pods)
        self._run(self._no_offerings, _NO_LIMITS, _AS_SCHEDULER, nodes, queue)
        return self._claims.node[: len(queue)].copy()

    def estimate(self, pods: Indexes, offerings: Offerings, most_nodes: int) -> Trial:
        """cluster-autoscaler: the pods in their order, on new nodes only."""
        queue, room = int32s(pods), np.array([[float(min(most_nodes, MAX_CLAIMS))]])
        search = Search(MAX_CLAIMS, all_or_nothing=False, as_karpenter=False)
        self._run(offerings, room, search, _NO_NODES, queue)
        return self._trial(queue)

    def provision(
        self, pods: Indexes, offerings: Offerings, remaining: Floats, targets: Indexes
    ) -> Trial:
        """Karpenter: the largest pod first. `remaining` [pool, limit] is what limits leave."""
        queue = self._in_order(pods)
        search = Search(MAX_CLAIMS, all_or_nothing=False, as_karpenter=True)
        self._run(offerings, remaining, search, targets, queue)
        return self._trial(queue)

    def find_consolidation(
        self,
        offerings: Offerings,
        nodes: NodeFacts,
        pods: PodFacts,
        rules: PoolRules,
        survey: Survey,
        found: Found,
        targets: Ints,
    ) -> int:
        """Karpenter: how many nodes can go, with the rest of the command in `found`."""
        arrays = self._place, self._wants, offerings, self._claims_within(survey.remaining)
        return find_consolidation(*arrays, nodes, pods, rules, survey, found, targets)

    def _claims_within(self, remaining: Floats) -> Claims:
        if remaining.shape not in self._claims_by_limits:
            empty = np.zeros(remaining.shape)
            self._claims_by_limits[remaining.shape] = self._claims._replace(remaining=empty)
        claims = self._claims_by_limits[remaining.shape]
        claims.remaining[:] = remaining
        return claims

    def _in_order(self, pods: Indexes) -> Ints:
        return int32s(pods)[np.argsort(self._pod_rank[pods])]

    def _run(
        self,
        offerings: Offerings,
        remaining: Floats,
        search: Search,
        targets: Indexes,
        queue: Ints,
    ) -> int:
        claims = self._claims_within(remaining)
        claims.first_target.fill(-1)
        arrays = self._place, self._wants, offerings, claims
        return node_claims.try_placing(*arrays, search, _NO_NODES, int32s(targets), queue)

    def _trial(self, queue: Ints) -> Trial:
        work = self._claims
        claim_of, node_of = work.claim[: len(queue)], work.node[: len(queue)]
        claims = [
            Claim(work.options[claim, : work.option_count[claim]].copy(), queue[claim_of == claim])
            for claim in range(work.made[0])
        ]
        return Trial(claims, queue[node_of == NO_NODE])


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
        np.zeros(len(prices), np.int32),
        np.zeros(len(prices), np.int32),
        np.ascontiguousarray(capacity),
        int32s(np.argsort(prices, kind="stable")),
        int32s(np.unique(templates)),
        *(min_values or no_minimum),
    )


def largest_first(snapshot: ClusterSnapshot) -> Longs:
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
        cheapest=np.zeros(claims),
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
