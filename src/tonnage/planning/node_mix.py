"""Chooses the types and counts of new nodes, and confirms the choice by placing every pod."""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from tonnage.engine.kernel import Floats, Longs
from tonnage.engine.ledger import NO_NODE
from tonnage.model.node import Node, NodePool
from tonnage.model.selectors import ZONE
from tonnage.planning.cost_lp import CostLp, cheapest_mix, fluid_mix, lower_bound, shortlist
from tonnage.planning.cost_lp_builder import CostLpBuilder, supply_of_nodes, supply_of_pools
from tonnage.planning.node_layout import Layout, layout_of
from tonnage.planning.node_pools import spare_pools
from tonnage.planning.pod_demand import Demand
from tonnage.planning.provisioning import cover_failover, new_nodes, provision, shrink_spares
from tonnage.scheduling.failover import Survive, exposures
from tonnage.scheduling.snapshot import ClusterSnapshot, NodeScorer

# These bound the search, and trade its time for a few percent of cost. None affects safety.
#: Above this many pods the first mix is close enough, and further ones would take too long.
MAX_PODS_FOR_SEARCH = 3000
_MAX_NODES_FOR_SHEDDING = 60
_PACKING_ATTEMPTS = 40
_SCHEDULER_RESTARTS = 3
#: A pod that was left over counts as this much larger in the next attempt.
_PROMOTION = 1.5
#: Shedding stops after this many nodes in a row could not be emptied.
_PATIENCE = 10
#: A plan this near its lower bound is not worth more search.
_GOOD_ENOUGH = 1.025
#: The shares of room to leave for imperfect packing, tried in turn.
_SLACKS = (0.0, 0.02, 0.035, 0.06)
#: The most that one node may cost, as a share of the whole.
_LOSS_SHARES = (1 / 12, 1 / 4)
#: Smaller spares are not expected to save a mix that is dearer than this many times the limit.
_SHRINKABLE = 1.15
_MINOR_SHARE = 0.05
_SINGLE_TYPES = 3


class NodeMix:
    """The search for new nodes. `fixed` nodes stay, with the pods that the demand has on them.

    The `spanning` workloads get nodes in several zones.
    """

    def __init__(
        self,
        demand: Demand,
        pools: Sequence[NodePool],
        fixed: Sequence[Node],
        survive: Survive,
        spanning: Collection[str] = (),
    ) -> None:
        self.demand, self._fixed, self._survive = demand, fixed, survive
        self._spanning, self._spare_pools = spanning, spare_pools(pools)
        #: The first types of the linear program, in its order.
        self._offers = [(pool, each) for pool in pools for each in pool.node_types]
        self.costs = CostLpBuilder(
            demand, supply_of_pools(pools) + supply_of_nodes(fixed, paid_for=True)
        )
        self._lp = self.costs.program()
        self._fluid_cost = lower_bound(self._lp, whole_nodes=False)
        self._searches = len(demand.pods) <= MAX_PODS_FOR_SEARCH

    def best(self, *, by_scheduler: bool, max_cost: float = math.inf) -> Layout:
        """The cheapest layout found, packed by tonnage or placed by the cluster's scheduler.

        After the first, no mix is tried that costs `max_cost` before any spare node.
        """
        found: dict[bytes, tuple[Layout, Longs, Longs]] = {}
        fixed_cost = sum(node.hourly_price or 0 for node in self._fixed)
        target = self._fluid_cost * _GOOD_ENOUGH + fixed_cost
        for mix, types in _mixes(self._lp, self._fluid_cost, self._survive, self._searches):
            counts = mix[: len(self._offers)]
            too_dear = fixed_cost + counts @ self._lp.price[: len(counts)] >= max_cost
            if counts.tobytes() not in found and not (found and too_dear):
                layout = self._confirm(counts, types, by_scheduler)
                found[counts.tobytes()] = layout, counts, types
                if layout.hourly_cost <= target and not layout.unplaced:
                    break
        layout, counts, types = min(found.values(), key=lambda each: each[0].rank)
        # Looking for smaller spares is slow, so only the best mix gets that.
        busy = {pod.node for pod in layout.pods if not pod.per_node}
        has_spares = any(node.made_from and node.name not in busy for node in layout.nodes)
        if (
            has_spares
            and len(layout.nodes) <= _MAX_NODES_FOR_SHEDDING
            and layout.rank[2] < max_cost * _SHRINKABLE
        ):
            return self._confirm(counts, types, by_scheduler, self._spare_pools)
        return layout

    def by_scheduler_from(self, layout: Layout) -> Layout:
        """Start the scheduler on the layout's nodes, and add nodes until it places every pod."""
        made = Counter(id(node.made_from) for node in layout.nodes)
        counts = np.array([made[id(node_type)] for _, node_type in self._offers], np.int64)
        return self._confirm(counts, np.flatnonzero(counts), by_scheduler=True)

    def _confirm(
        self, counts: Longs, types: Longs, by_scheduler: bool, spares: Sequence[NodePool] = ()
    ) -> Layout:
        """Fill the planned nodes, and add from the planned types and the shortlisted `types`."""
        wanted = counts > 0
        wanted[types[types < len(counts)]] = True
        # The largest type lets a pod that fits nowhere be told how far off it is.
        wanted[np.lexsort(self._lp.capacity[: len(counts), :2].T)[-1]] = True
        planned: list[Node] = []
        standby: list[Node] = []
        pools = []
        for number in np.flatnonzero(wanted).tolist():
            (pool, node_type), count = self._offers[number], int(counts[number])
            # Enough to start with that the snapshot seldom has to grow.
            stock = count + 6 + int(count * (1 if self._survive == "zone" else 0.4))
            nodes = new_nodes(
                pool,
                node_type,
                min(stock, node_type.count or stock),
                first_number=len(planned) + len(standby),
                # Each type starts in the zone after the last one's, which keeps zones even.
                first_zone=len(planned),
            )
            planned += nodes[:count]
            standby += nodes[count:]
            pools.append(replace(pool, node_types=(node_type,)))
        snapshot = self.demand.snapshot(self._fixed, [*planned, *standby])
        first = len(self._fixed)
        planned_nodes = range(first, first + len(planned))
        filler = _Filler(snapshot, pools, spares, planned_nodes, self._survive, self._spanning)
        if by_scheduler:
            return filler.by_scheduler()
        scorers: list[NodeScorer] = ["first-fit", "platform"] if self._searches else ["first-fit"]
        attempts = _PACKING_ATTEMPTS if self._searches else 1
        return min((filler.packed(each, attempts) for each in scorers), key=lambda each: each.rank)


@dataclasses.dataclass
class _Filler:
    """Fills the planned nodes from empty. The nodes before them in the snapshot are fixed."""

    snapshot: ClusterSnapshot
    #: The types to add for pods, and those to try as spare nodes.
    pools: Sequence[NodePool]
    spare_pools: Sequence[NodePool]
    planned: range
    survive: Survive
    spanning: Collection[str]

    def __post_init__(self) -> None:
        self._movable = self.snapshot.pending()

    def by_scheduler(self) -> Layout:
        """Add nodes for what stays pending, and start again, until one pass needs no more."""
        snapshot, needed = self.snapshot, self._start()
        queue = snapshot.in_queue_order(self._movable)
        for _ in range(_SCHEDULER_RESTARTS):
            snapshot.move(queue, NO_NODE)
            if not provision(snapshot, queue, self.pools).launched:
                break
        return self._finish(needed, "platform", self._movable)

    def packed(self, scorer: NodeScorer, attempts: int) -> Layout:
        """Pack the hardest pods first. Each further attempt moves up those that were left over."""
        snapshot, needed, every = self.snapshot, self._start(), np.array(self._movable, np.int64)
        # Pods that must be near each other go first and are spread, to leave room beside them.
        bound = snapshot.in_affinity(every)
        provision(snapshot, self._hardest_first(every[bound]), self.pools)
        chosen = every[~bound]
        bulk = self._bulk(chosen)
        urgency = bulk.copy()
        best_order, least_left = self._hardest_first(chosen, urgency), np.inf
        for _ in range(attempts - 1):
            order = self._hardest_first(chosen, urgency)
            left = np.isin(chosen, snapshot.schedule_with_retries(order, scorer))
            snapshot.move(chosen, NO_NODE)
            if bulk[left].sum() < least_left:
                best_order, least_left = order, bulk[left].sum()
            if not left.any():
                break
            urgency[left] *= _PROMOTION
        provision(snapshot, best_order, self.pools, scorer)
        self._shed(needed, "first-fit", lambda: True)
        return self._finish(needed, scorer, ())

    def _start(self) -> set[int]:
        """Bring up the planned nodes, empty. Returns the nodes that must not be shed."""
        snapshot = self.snapshot
        snapshot.move(self._movable, NO_NODE)
        snapshot.remove_nodes(range(self.planned.start, len(snapshot.nodes)))
        snapshot.restore_nodes(self.planned)
        return self._spread_zones().union(range(self.planned.start))

    def _finish(self, needed: set[int], scorer: NodeScorer, queue: Sequence[int]) -> Layout:
        snapshot = self.snapshot
        uncovered = cover_failover(snapshot, self.survive, self.pools)
        small = len(snapshot.up_nodes()) <= _MAX_NODES_FOR_SHEDDING
        if small and not uncovered and self.survive != "none":
            self._shed(needed, scorer, functools.partial(self._holds, queue))
        if self.spare_pools and shrink_spares(snapshot, self.survive, self.spare_pools, uncovered):
            uncovered = list(exposures(snapshot, self.survive))
        return dataclasses.replace(layout_of(snapshot), exposures=uncovered)

    def _holds(self, queue: Sequence[int]) -> bool:
        """Whether the failover headroom holds, and the scheduler could place the queue anew."""
        snapshot = self.snapshot
        if any(exposures(snapshot, self.survive)):
            return False
        unplaced = len(snapshot.pending())
        with snapshot.fork():
            snapshot.move(queue, NO_NODE)
            return len(snapshot.schedule_with_retries(snapshot.in_queue_order(queue))) <= unplaced

    def _shed(self, needed: set[int], scorer: NodeScorer, acceptable: Callable[[], bool]) -> None:
        """Give up the idlest nodes, or swap them for cheaper ones, while that is acceptable."""
        snapshot, failures = self.snapshot, 0
        idle_cost = np.maximum(snapshot.prices, 1e-9) * (1 - snapshot.fullness())
        candidates = [node for node in snapshot.up_nodes() if node not in needed]
        for node in sorted(candidates, key=lambda node: -idle_cost[node]):
            residents, price = np.array(snapshot.residents(node), np.int64), snapshot.prices[node]
            if snapshot.in_affinity(residents).any():
                continue  # moving one pod could part it from another that needs it
            pods, cheaper = self._hardest_first(residents), functools.partial(_costs_less, price)
            with snapshot.fork() as fork:
                snapshot.move(pods, NO_NODE)
                snapshot.remove_nodes([node])
                added, left = provision(snapshot, pods, self.pools, scorer, cheaper)
                if (
                    not left
                    and (not added or snapshot.prices[added].sum() < price)
                    and acceptable()
                ):
                    fork.commit()
            failures = 0 if fork.committed else failures + 1
            if failures == _PATIENCE:
                return

    def _spread_zones(self) -> set[int]:
        """A node in as many zones as pods ask to be spread over, brought up if need be.

        With nodes in one zone only, a spread constraint would hold and mean nothing.
        """
        snapshot, every = self.snapshot, self.snapshot.pods
        spread = [
            pod
            for pod in self._movable
            if every[pod].workload in self.spanning
            or any(each.hard and each.topology_key == ZONE for each in every[pod].spec.spread)
        ]
        replicas = Counter(every[pod].workload for pod in spread)
        # One workload stands for all that are allowed on the same nodes.
        ranked = sorted(spread, key=lambda pod: replicas[every[pod].workload])
        needed: set[int] = set()
        for pod in {snapshot.node_class_of(pod): pod for pod in ranked}.values():
            nodes = snapshot.could_hold(pod, range(len(snapshot.nodes)))
            in_zone: dict[str | None, int] = {}
            for node in sorted(nodes, key=lambda n: (not snapshot.is_up(n), snapshot.prices[n])):
                in_zone.setdefault(snapshot.nodes[node].zone, node)
            chosen = list(in_zone.values())[: replicas[every[pod].workload]]
            snapshot.restore_nodes(chosen)
            needed.update(chosen)
        return needed

    def _bulk(self, pods: Longs) -> Floats:
        """Each pod's share of the nodes that are up, with scarce resources counting for more."""
        snapshot = self.snapshot
        capacity = snapshot.state.allocatable[:, snapshot.up_nodes()].sum(axis=1)
        share = snapshot.request_of(pods) / np.maximum(capacity, 1)
        return np.asarray(share @ share.sum(axis=0))

    def _hardest_first(self, pods: Longs, urgency: Floats | None = None) -> list[int]:
        """Pods with few nodes to choose from, then the most urgent: by default, the largest."""
        snapshot = self.snapshot
        choices = snapshot.state.allowed(slice(None)).sum(axis=1)[snapshot.node_class_of(pods)]
        order = np.lexsort((-(self._bulk(pods) if urgency is None else urgency), choices))
        return pods[order].tolist()  # type: ignore[no-any-return]


def _costs_less(price: float, node: Node) -> bool:
    return (node.hourly_price or 0) < price


def _mixes(
    lp: CostLp, fluid_cost: float, survive: Survive, search: bool
) -> Iterator[tuple[Longs, Longs]]:
    """Counts of every type that are worth trying, each with the types that it may add from."""
    lp = lp.placeable()
    if survive == "none":
        types = shortlist(lp)
        for slack in _SLACKS if search and len(types) > 1 else _SLACKS[:1]:
            yield cheapest_mix(lp, types, slack), types
        return
    for share in _LOSS_SHARES if search else _LOSS_SHARES[:1]:
        capped = _with_small_nodes(lp, share * fluid_cost)
        listed = shortlist(capped)
        main = _main_types(capped, listed)
        yield cheapest_mix(capped, main), main
    if search:
        for types in _around_one_type(lp, listed, main):
            yield cheapest_mix(lp, types), types


def _with_small_nodes(lp: CostLp, max_price: float) -> CostLp:
    """The larger the nodes, the more a spare one costs. Pods that need large ones keep them."""
    prices = np.where(lp.eligible, lp.price, np.inf)
    cap = np.maximum(max_price, 2 * prices.min(axis=1, keepdims=True))
    small = (prices <= cap) | np.isfinite(lp.limit)
    return dataclasses.replace(lp, eligible=lp.eligible & small)


def _main_types(lp: CostLp, types: Longs) -> Longs:
    """Without the types that only round off. Next to a spare node they would save nothing."""
    spent = fluid_mix(lp, types) * lp.price
    main = [each for each in types.tolist() if spent[each] > 0 or lp.price[each] == 0]
    for minor in sorted(main, key=lambda each: spent[each]):
        others = [each for each in main if each != minor]
        unlimited = [each for each in others if np.isinf(lp.limit[each])]
        if 0 < spent[minor] < _MINOR_SHARE * spent.sum() and _hold_all(lp, unlimited):
            main = others
    return np.array(main, np.int64)


def _around_one_type(lp: CostLp, listed: Longs, main: Longs) -> list[Longs]:
    """One type, and others only for what it cannot hold. A scheduler fills like nodes best."""
    paid_for = [each for each in listed.tolist() if lp.price[each] == 0]
    ranked = []
    for single in listed[np.isinf(lp.limit[listed])].tolist():
        rest = ~lp.eligible[:, single]
        prices = np.where(lp.eligible[rest][:, main], lp.price[main], np.inf)
        types = np.unique([single, *main[prices.argmin(axis=1)], *paid_for])
        nodes = fluid_mix(lp, types)
        if nodes[single] > 0:
            # Half a node is lost to rounding, a whole one is spare, and each is left with a gap.
            gaps = nodes[single] * _largest_share(lp, single) / 4
            extra = (1.5 + gaps) * lp.price[single]
            ranked.append((float(nodes @ lp.price + extra), types))
    return [types for _, types in sorted(ranked, key=lambda each: each[0])[:_SINGLE_TYPES]]


def _largest_share(lp: CostLp, node_type: int) -> float:
    held = lp.request[lp.eligible[:, node_type]]
    return float((held / np.maximum(lp.capacity[node_type], 1)).max(initial=0))


def _hold_all(lp: CostLp, types: list[int]) -> bool:
    return bool(lp.eligible[:, types].any(axis=1).all())
