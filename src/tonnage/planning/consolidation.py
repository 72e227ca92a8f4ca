"""Which of today's nodes can go, when the cluster's own scheduler places their pods."""

import dataclasses
import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tonnage import progress
from tonnage.engine import reasons
from tonnage.engine.ledger import NO_NODE
from tonnage.model.node import Node, NodePool
from tonnage.model.pod import Pod
from tonnage.model.selectors import ZONE
from tonnage.planning.availability import Availability
from tonnage.planning.node_layout import Kept, Landing, Layout, Removal, layout_of
from tonnage.planning.provisioning import provision, provision_failover, shrink_spares, worse
from tonnage.scheduling.explain import relief, room_for
from tonnage.scheduling.failover import Exposure, Survive, exposures
from tonnage.scheduling.gangs import NO_GANG
from tonnage.scheduling.snapshot import ClusterSnapshot

#: From this many nodes on, the search takes larger steps, since each try is slow.
_LARGE_NODES = 250
#: Up to this many nodes that stay are each tried once more, against the finished plan.
_MAX_SECOND_TRIES = 40
_MAX_PODS_MOVED_FOR = 200
#: On a large cluster, the first step leaves the nodes of each type this full.
_FIRST_STEP_FULLNESS = 0.85
#: A rough layout has only that step, and goes about as far as the whole search does.
_ROUGH_FULLNESS = 0.95
#: When room is short, this share of a large cluster's nodes is kept on top, and half as much
#: again each further time.
_MARGIN_SHARE = 0.02
#: After this many rounds of new nodes, one that still cannot be drained stays.
_MAX_REPLACEMENTS = 8
_OF_THE_MIX = "the plan needs {} of its type there"


@dataclass(frozen=True)
class ConsolidationTerms:
    """What a consolidation must keep, and what it may use."""

    survive: Survive = "none"
    #: By name, the nodes that must stay, with the reason.
    pinned: Mapping[str, str] = field(default_factory=dict)
    #: Whether a rollout moves the pod anyway, and whether it may be moved at all.
    is_resized: Callable[[Pod], bool] = lambda _: False
    may_move: Callable[[Pod], bool] = lambda _: True
    #: Whether one may be evicted to make room for a pending pod.
    evicts: bool = True
    #: The workloads that must go on spanning zones, and the pods that do not count toward that.
    spanning: set[str] = field(default_factory=set)
    at_peak_only: set[str] = field(default_factory=set)
    #: Where new nodes come from, for pods and failover that today's cannot serve.
    pools: Sequence[NodePool] = ()
    buys_cover: bool = True
    #: The nodes to remove, where those are already chosen, and whether new ones replace them.
    removing: Sequence[str] | None = None
    replacing: bool = False
    #: Whether a layout like the search's will do, with no drains that could be run.
    rough: bool = False


def consolidate(snapshot: ClusterSnapshot, terms: ConsolidationTerms) -> Layout:
    """Remove as many nodes as possible. The layout's `removals` are the drains to run."""
    # 1. Place the pods that are pending, or that no longer fit their node.
    homes = snapshot.node_of.copy()
    today = Availability(snapshot, terms.spanning, terms.at_peak_only)
    evictions = _place_resized_pods(snapshot, terms, today)
    moved = np.flatnonzero((homes != NO_NODE) & (homes != snapshot.node_of[: len(homes)])).tolist()
    parted = {snapshot.pods[p].workload: why for p in moved if (why := today.harm([p], homes[p]))}

    # 2. Set aside the nodes that must stay.
    search = _Search(snapshot, terms)
    for node, pod in _nodes_for_pending(snapshot).items():
        search.hold(
            node,
            f"{snapshot.pods[pod].key} has no {snapshot.words.units.node}, and could run on it",
        )

    # 3. Drain each of the others: failed and cordoned nodes first, then the idlest.
    large = len(snapshot.up_nodes()) >= _LARGE_NODES
    if terms.removing is not None:
        search.remove(snapshot.node_index.position[name] for name in terms.removing)
    elif terms.rough:
        search.drain_surplus(_ROUGH_FULLNESS)
        return search.layout([])
    elif large:
        search.drain_surplus(_FIRST_STEP_FULLNESS)
        search.try_every_node()
        # Single drains fill the other nodes completely. The real sequence needs some slack.
        search.keep_margin(snapshot.up_nodes())
    else:
        search.try_every_node()

    # 4. Keep or add nodes until the real sequence of drains works, and leaves failover headroom.
    uncovered = search.keep_what_is_needed(large)

    # 5. A node that was kept late may have made an earlier one spare, or too large.
    if not large and len(snapshot.up_nodes()) <= _MAX_SECOND_TRIES:
        uncovered = search.try_again(uncovered)
    if terms.pools and terms.buys_cover and not large:
        uncovered = search.shrink_spares(uncovered)
    return dataclasses.replace(search.layout(uncovered), evictions=evictions, parted=parted)


def drain_and_remove(snapshot: ClusterSnapshot, node: int) -> list[int]:
    """As an operator does it: a node counts as a topology domain until it is drained and deleted.

    Returns the pods that find no node. A pod may wait for the deletion, but no second one of its
    workload, since a budget would hold that back.
    """
    left = snapshot.drain([node], registered=True)
    snapshot.remove_nodes([node])
    if left and len({snapshot.pods[pod].workload for pod in left}) == len(left):
        waiting = [pod for pod in left if snapshot.has_pod_rules(pod)]
        placed = set(waiting).difference(snapshot.schedule_with_retries(waiting))
        return [pod for pod in left if pod not in placed]
    return left


def _place_resized_pods(
    snapshot: ClusterSnapshot, terms: ConsolidationTerms, today: Availability
) -> dict[str, str]:
    """Resized pods stay where they are, unless their node is then overfull. Others are placed.

    Returns the pods to evict for a pending one, each with that pod.
    """
    pods = snapshot.pods
    for node in np.flatnonzero((snapshot.state.free < 0).any(axis=0)).tolist():
        residents = [
            pod
            for pod in snapshot.residents(node)
            if terms.is_resized(pods[pod]) or terms.may_move(pods[pod])
        ]
        while residents and (excess := np.maximum(-snapshot.free_on(node), 0)).any():
            reliefs = {pod: relief(snapshot, pod, excess) for pod in residents}
            useful = [pod for pod in residents if reliefs[pod] > 0]
            if not useful:
                break
            in_affinity = dict(zip(useful, snapshot.in_affinity(useful).tolist(), strict=True))
            chosen = max(
                useful, key=lambda p: (terms.is_resized(pods[p]), -in_affinity[p], reliefs[p])
            )
            residents.remove(chosen)
            snapshot.move([chosen], NO_NODE)
    left = snapshot.schedule_with_retries(snapshot.in_queue_order(snapshot.pending()))
    stuck: set[tuple[int, int]] = set()
    evictions: dict[str, str] = {}
    existing = {pod.key for pod in snapshot.cluster.pods} if left else set()

    def is_movable(waiting: int, other: Pod) -> bool:
        """An evicted pod would take its room back, unless another is already waiting for it."""
        runs = terms.evicts and other.node is not None and other.key in existing
        evictable = runs and pods[waiting].key in existing and terms.may_move(other)
        return evictable or (terms.is_resized(other) and not other.per_node)

    for pod in left[:_MAX_PODS_MOVED_FOR]:
        if snapshot.equivalence_class(pod) in stuck or snapshot.gangs.of_pod[pod] != NO_GANG:
            continue
        moves = room_for(snapshot, pod, functools.partial(is_movable, pod))
        homes = {m: int(snapshot.node_of[m]) for m in moves}
        with snapshot.fork() as fork:
            snapshot.move(list(moves), list(moves.values()))
            if not any(today.harm([m], home) for m, home in homes.items()):
                fork.commit()
                evicted = (pods[m] for m in moves if not terms.is_resized(pods[m]))
                evictions |= {each.key: pods[pod].key for each in evicted}
        if not snapshot.schedule([pod]):
            stuck.add(snapshot.equivalence_class(pod))
    if terms.pools:
        provision(snapshot, snapshot.in_queue_order(snapshot.pending()), terms.pools)
    return evictions


def _nodes_for_pending(snapshot: ClusterSnapshot) -> dict[int, int]:
    """For each pod that lacks room, the emptiest node that could hold it."""
    emptiest_first = sorted(snapshot.up_nodes(), key=snapshot.fullness().__getitem__)
    candidates: dict[tuple[int, int], Iterator[int]] = {}
    wanted: dict[int, int] = {}
    for pod in snapshot.pending():
        alike = snapshot.equivalence_class(pod)
        if alike not in candidates:
            candidates[alike] = iter(snapshot.could_hold(pod, emptiest_first))
        if (node := next((n for n in candidates[alike] if n not in wanted), None)) is not None:
            wanted[node] = pod
    return wanted


class _Search:
    """The nodes that go, in order, and the reason why each other one stays."""

    def __init__(self, snapshot: ClusterSnapshot, terms: ConsolidationTerms) -> None:
        self._snapshot, self._terms = snapshot, terms
        self._todays = [index for index, node in enumerate(snapshot.nodes) if not node.made_from]
        self._added = {node for node in snapshot.up_nodes() if snapshot.nodes[node].made_from}
        names = {node: snapshot.nodes[node].name for node in self._todays}
        self._reasons = {n: terms.pinned[name] for n, name in names.items() if name in terms.pinned}
        self._pinned, self._held = set(self._reasons), set(self._reasons)
        self._zones: dict[str | None, list[int]] = defaultdict(list)
        for node in snapshot.up_nodes():
            self._zones[snapshot.nodes[node].zone].append(node)
        self._going: dict[int, None] = {}
        self._margins: Counter[object] = Counter()
        self._pods = snapshot.ordinary_pods()
        self._homes = snapshot.node_of[self._pods]
        self._availability = Availability(snapshot, terms.spanning, terms.at_peak_only)

    def remove(self, nodes: Iterable[int]) -> None:
        chosen = set(nodes)
        self._going = {node: None for node in self._undecided() if node in chosen}

    def hold(self, node: int, reason: str) -> None:
        """Keep the node for good."""
        self._keep(node, reason)
        self._held.add(node)

    def drain_surplus(self, fullest: float) -> None:
        """Remove at once the nodes that are plainly spare, so that their pods move only once."""
        snapshot, state = self._snapshot, self._snapshot.state
        spare = []
        for nodes in self._by_kind(self._idlest_first(), by_zone=True).values():
            capacity = state.allocatable[:, nodes]
            left = np.cumsum(capacity[:, ::-1], axis=1)[:, ::-1] * fullest
            enough = (left >= state.requested[:, nodes].sum(axis=1, keepdims=True)).all(axis=0)
            surplus = len(nodes) if snapshot.nodes[nodes[0]].closed else max(enough.sum() - 1, 0)
            spare += [node for node in nodes[:surplus] if node not in self._reasons]
        fullness = snapshot.fullness()
        spare.sort(key=lambda node: (not snapshot.nodes[node].closed, fullness[node]))
        snapshot.remove_nodes(spare)
        self._going.update((node, None) for node in spare if self._drain(node) is None)

    def try_every_node(self) -> None:
        candidates = self._undecided()
        with progress.task("Trying to empty each node", len(candidates)) as advance:
            for node in candidates:
                advance(1)
                if reason := self._last_in_zone(node):
                    self.hold(node, reason)
                elif reason := self._drain(node):
                    self._keep(node, reason)
                else:
                    self._going[node] = None

    def keep_margin(self, needed: Collection[int]) -> None:
        """Keep more nodes like the needed ones. One at a time would take too many simulations."""
        going, staying = self._by_kind(self._going), self._by_kind(self._snapshot.up_nodes())
        for kind in self._by_kind(node for node in needed if not self._snapshot.nodes[node].closed):
            count = int(len(staying[kind]) * _MARGIN_SHARE * 1.5 ** self._margins[kind])
            self._margins[kind] += 1
            for node in going[kind][::-1][:count]:
                self._keep(node, "its room is a margin for drains, losses and rolling updates")

    def keep_what_is_needed(self, large: bool) -> list[Exposure]:
        snapshot, terms = self._snapshot, self._terms
        pools = terms.pools if terms.buys_cover else ()
        for attempt in itertools.count():
            needed = self._simulate_drains()
            if needed and terms.replacing and attempt < _MAX_REPLACEMENTS and self._add_for(needed):
                continue
            if not needed:
                launched, uncovered = provision_failover(
                    snapshot, terms.survive, pools, self._may_cover, until_launch=large
                )
                needed = {node: f"its room is needed for {each}" for node, each in launched.items()}
            if not needed:
                break
            for node, reason in needed.items():
                self._keep(node, reason)
            if large:
                self.keep_margin(needed)
        return uncovered

    def try_again(self, known: list[Exposure]) -> list[Exposure]:
        snapshot, survive = self._snapshot, self._terms.survive
        pending = len(snapshot.pending())
        for node in self._undecided():
            if reason := self._last_in_zone(node):
                self.hold(node, reason)
                continue
            if node in self._added:
                self._added.remove(node)
            else:
                self._going[node] = None
            failed = self._simulate_drains()
            reason = failed.get(node) or next(iter(failed.values()), None)
            if not reason and len(snapshot.pending()) > pending:
                reason = f"{snapshot.pods[snapshot.pending()[0]].key} needs its room"
            if not reason and (disruption := worse(exposures(snapshot, survive), known)):
                reason = f"its room is needed for {disruption}"
            if reason:
                self._keep(node, reason)
                self._simulate_drains()
        return list(exposures(snapshot, survive))

    def shrink_spares(self, known: list[Exposure]) -> list[Exposure]:
        snapshot, terms = self._snapshot, self._terms
        before = set(self._added), dict(self._going)
        price = snapshot.prices[snapshot.up_nodes()].sum()
        if not shrink_spares(snapshot, terms.survive, terms.pools, known):
            return known
        self._added = {node for node in snapshot.up_nodes() if snapshot.nodes[node].made_from}
        # With other nodes there, the drains go otherwise.
        uncovered = self.keep_what_is_needed(large=False)
        if snapshot.prices[snapshot.up_nodes()].sum() < price and not worse(uncovered, known):
            return uncovered
        self._added, self._going = before
        self._simulate_drains()
        return known

    def layout(self, uncovered: list[Exposure]) -> Layout:
        layout, nodes = layout_of(self._snapshot), self._snapshot.nodes
        layout.removals, layout.exposures = self._removals(), uncovered
        layout.kept = [
            Kept(
                nodes[node].name,
                self._reasons.get(node, _OF_THE_MIX.format(self._snapshot.words.units.a_node)),
                node in self._pinned,
            )
            for node in self._todays
            if node not in self._going
        ]
        return layout

    def _keep(self, node: int, reason: str) -> None:
        self._going.pop(node, None)
        if self._snapshot.nodes[node].made_from:
            self._added.add(node)
        elif node not in self._held:
            self._reasons[node] = reason

    def _is_usable(self, node: Node) -> bool:
        return not node.closed and (node.made_from is not None or not self._terms.replacing)

    def _may_cover(self, node: Node) -> bool:
        return self._is_usable(node) and (self._terms.buys_cover or not node.made_from)

    def _add_for(self, undrained: Iterable[int]) -> bool:
        """Launch new nodes for the pods that these could not be rid of."""
        snapshot = self._snapshot
        left = snapshot.drain(list(undrained))
        launched, _ = provision(snapshot, left, self._terms.pools, usable=self._is_usable)
        self._added.update(launched)
        return bool(launched)

    def _undecided(self) -> list[int]:
        """The nodes that stay and might not have to, the idlest first."""
        settled = self._held | self._going.keys()
        return [node for node in self._idlest_first() if node not in settled]

    def _idlest_first(self) -> list[int]:
        snapshot = self._snapshot
        idle_cost = np.maximum(snapshot.prices, 1e-9) * (1 - snapshot.fullness())
        healthy = np.array([node.ailment is None for node in snapshot.nodes])
        order = np.lexsort((-idle_cost, ~snapshot.node_index.closed, healthy)).tolist()
        return [node for node in order if node < len(self._todays) or node in self._added]

    def _last_in_zone(self, node: int) -> str | None:
        """Without it, a spread over zones would hold and mean less."""
        snapshot, zone = self._snapshot, self._snapshot.nodes[node].zone
        others = (each for each in reversed(self._zones[zone]) if each != node)
        if not zone or any(self._stays(each) for each in others) or snapshot.nodes[node].closed:
            return None
        specs = (snapshot.pods[pod].spec for pod in snapshot.residents(node))
        spread = any(each.topology_key == ZONE for spec in specs for each in spec.spread)
        units = snapshot.words.units
        why = f"it is the last {units.node} in {zone}, and {units.pod}s are spread by zone"
        return why if spread else None

    def _stays(self, node: int) -> bool:
        is_there = node in self._added or node < len(self._todays)
        return is_there and node not in self._going and not self._snapshot.nodes[node].closed

    def _drain(self, node: int, *, cordoned: Collection[int] = ()) -> str | None:
        """Remove the node and place its pods, or leave it up as it was and say why not."""
        snapshot, pods = self._snapshot, self._snapshot.residents(node)
        reason: str | None
        with snapshot.fork() as fork:
            if left := drain_and_remove(snapshot, node):
                reason = self._why_stuck(left[0], cordoned)
            elif not (reason := self._availability.harm(pods, node)):
                fork.commit()
                return None
        snapshot.restore_nodes([node])
        return reason

    def _why_stuck(self, pod: int, cordoned: Collection[int]) -> str:
        snapshot = self._snapshot
        snapshot.remove_nodes(
            set(cordoned).difference(snapshot.up_nodes(), snapshot.standby_nodes())
        )
        key = snapshot.pods[pod].key
        if (snapshot.filter_reasons(pod) == reasons.FEASIBLE).any():
            return f"{key} could not start while the nodes that go still count for its spread"
        return (
            f"{key} fits on no other {snapshot.words.units.node}: {snapshot.commonest_reason(pod)}"
        )

    def _simulate_drains(self) -> dict[int, str]:
        """From the start: cordon all that go, so that no pod moves twice, and drain them in order.

        Returns the nodes that could not be drained, with the reasons.
        """
        snapshot, present = self._snapshot, [*self._todays, *sorted(self._added)]
        snapshot.remove_nodes(set(range(len(self._todays), len(snapshot.nodes))) - self._added)
        snapshot.restore_nodes(present)
        snapshot.move(self._pods, np.where(np.isin(self._homes, present), self._homes, NO_NODE))
        snapshot.mark_down(self._going)
        failed = {
            node: reason
            for node in self._going
            if (reason := self._drain(node, cordoned=self._going))
        }
        snapshot.schedule_with_retries(snapshot.pending())
        return failed

    def _by_kind(self, nodes: Iterable[int], *, by_zone: bool = False) -> dict[object, list[int]]:
        kinds: dict[object, list[int]] = defaultdict(list)
        for index in nodes:
            node = self._snapshot.nodes[index]
            kinds[node.type_name, node.taints, node.closed, by_zone and node.zone].append(index)
        return kinds

    def _removals(self) -> list[Removal]:
        snapshot, nodes = self._snapshot, self._snapshot.nodes
        moves: dict[int, list[Landing]] = {node: [] for node in self._going}
        now = snapshot.node_of[self._pods].tolist()
        for pod, home, node in zip(self._pods.tolist(), self._homes.tolist(), now, strict=True):
            if home in moves:
                moves[home].append(Landing(snapshot.pods[pod].key, nodes[node].name))
        return [
            Removal(
                nodes[node].name, nodes[node].type_name, nodes[node].hourly_price or 0, landings
            )
            for node, landings in moves.items()
        ]
