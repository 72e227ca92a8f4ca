"""Which of today's nodes can go, when the cluster's own scheduler places their pods."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator

import numpy as np

from tonnage import progress
from tonnage.engine.ledger import NO_NODE
from tonnage.model.selectors import ZONE
from tonnage.planning.layout import Kept, Landing, Layout, Removal, layout_of
from tonnage.planning.provisioning import provision_failover
from tonnage.scheduling.eviction import EvictionRules, node_obstacle
from tonnage.scheduling.explain import relief, room_for
from tonnage.scheduling.failover import Disruption, Exposure, Survive, exposures
from tonnage.scheduling.snapshot import ClusterSnapshot

#: From this many nodes on, the search takes larger steps, since each try is slow.
_LARGE_NODES = 250
#: Up to this many nodes that stay are each tried once more, against the finished plan.
_MAX_SECOND_TRIES = 40
_MAX_PODS_MOVED_FOR = 200
#: On a large cluster, the first step leaves the nodes of each type this full.
_FIRST_STEP_FULLNESS = 0.85
#: When room is short, this share of a large cluster's nodes is kept on top, and half as much
#: again each further time.
_MARGIN_SHARE = 0.02


def consolidate(
    snapshot: ClusterSnapshot, survive: Survive, candidates: Collection[int] | None = None
) -> Layout:
    """Remove as many of the `candidates` as possible. By default every node is one."""
    eviction = EvictionRules(snapshot.cluster, snapshot.words)
    # 1. Place the pods that are pending, or that no longer fit their node.
    _place_resized_pods(snapshot, eviction)

    # 2. Set aside the nodes that must stay.
    search = _Search(snapshot, _pinned_nodes(snapshot, eviction, candidates))
    for node, pod in _nodes_for_pending(snapshot).items():
        search.hold(node, f"{snapshot.pods[pod].key} has no node, and could run on it")

    # 3. Drain each of the others, the idlest first.
    large = len(snapshot.nodes) >= _LARGE_NODES
    if large:
        search.drain_surplus()
    search.try_every_node()
    if large:
        # Single drains fill the other nodes completely. The real sequence needs some slack.
        search.keep_margin(snapshot.up_nodes())

    # 4. Keep nodes until the real sequence of drains works, and leaves failover headroom.
    uncovered = search.keep_what_is_needed(survive, large)

    # 5. A node that was kept late may have made an earlier one spare.
    if not large and len(snapshot.up_nodes()) <= _MAX_SECOND_TRIES:
        uncovered = search.try_again(survive, uncovered)
    return search.layout(uncovered)


def _place_resized_pods(snapshot: ClusterSnapshot, eviction: EvictionRules) -> None:
    """Resized pods stay where they are, unless their node is then overfull. Others are placed."""
    for node in np.flatnonzero((snapshot.state.free < 0).any(axis=0)).tolist():
        residents = snapshot.residents(node)
        while residents and (excess := np.maximum(-snapshot.free_on(node), 0)).any():
            reliefs = {pod: relief(snapshot, pod, excess) for pod in residents}
            useful = [pod for pod in residents if reliefs[pod] > 0]
            if not useful:
                break
            chosen = max(useful, key=lambda p: (eviction.may_move(snapshot.pods[p]), reliefs[p]))
            residents.remove(chosen)
            snapshot.move([chosen], NO_NODE)
    left = snapshot.schedule_with_retries(snapshot.in_queue_order(snapshot.pending()))
    stuck = set()
    for pod in left[:_MAX_PODS_MOVED_FOR]:
        if snapshot.equivalence_class(pod) in stuck:
            continue
        moves = room_for(snapshot, pod, eviction.may_move)
        snapshot.move(list(moves), list(moves.values()))
        if not snapshot.schedule([pod]):
            stuck.add(snapshot.equivalence_class(pod))


def _pinned_nodes(
    snapshot: ClusterSnapshot, eviction: EvictionRules, candidates: Collection[int] | None
) -> dict[int, str]:
    pods, pinned = snapshot.pods, {}
    for index, node in enumerate(snapshot.nodes):
        running = (pods[pod] for pod in snapshot.residents(index) if pods[pod].node == node.name)
        obstacles = (eviction.obstacle(pod) for pod in running)
        if reason := node_obstacle(node) or next(filter(None, obstacles), None):
            pinned[index] = reason
        elif candidates is not None and index not in candidates:
            pinned[index] = "it is not a candidate for removal"
    return pinned


def _nodes_for_pending(snapshot: ClusterSnapshot) -> dict[int, int]:
    """For each pod that lacks room, the emptiest node that could hold it."""
    emptiest_first = np.argsort(snapshot.fullness(), kind="stable").tolist()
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

    def __init__(self, snapshot: ClusterSnapshot, pinned: dict[int, str]) -> None:
        self._snapshot, self._pinned = snapshot, pinned
        self._reasons = dict(pinned)
        self._held = set(pinned)
        self._zones: dict[str | None, list[int]] = defaultdict(list)
        for index, node in enumerate(snapshot.nodes):
            self._zones[node.zone].append(index)
        self._going: dict[int, None] = {}
        self._margins: Counter[object] = Counter()
        self._pods = snapshot.ordinary_pods()
        self._homes = snapshot.node_of[self._pods]

    def hold(self, node: int, reason: str) -> None:
        """Keep the node for good."""
        self._keep(node, reason)
        self._held.add(node)

    def drain_surplus(self) -> None:
        """Remove at once the nodes that are plainly spare, so that their pods move only once."""
        snapshot, state = self._snapshot, self._snapshot.state
        spare = []
        for nodes in self._by_kind(self._idlest_first(), by_zone=True).values():
            capacity = state.allocatable[:, nodes]
            left = np.cumsum(capacity[:, ::-1], axis=1)[:, ::-1] * _FIRST_STEP_FULLNESS
            enough = (left >= state.requested[:, nodes].sum(axis=1, keepdims=True)).all(axis=0)
            spare += [n for n in nodes[: max(enough.sum() - 1, 0)] if n not in self._reasons]
        spare.sort(key=snapshot.fullness().__getitem__)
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
        for kind in self._by_kind(needed):
            count = int(len(staying[kind]) * _MARGIN_SHARE * 1.5 ** self._margins[kind])
            self._margins[kind] += 1
            for node in going[kind][::-1][:count]:
                self._keep(node, "its room is a margin for drains, losses and rolling updates")

    def keep_what_is_needed(self, survive: Survive, large: bool) -> list[Exposure]:
        while True:
            needed = self._simulate_drains()
            if not needed:
                launched, uncovered = provision_failover(
                    self._snapshot, survive, until_launch=large
                )
                needed = {node: f"its room is needed for {each}" for node, each in launched.items()}
            if not needed:
                return uncovered
            for node, reason in needed.items():
                self._keep(node, reason)
            if large:
                self.keep_margin(needed)

    def try_again(self, survive: Survive, known: list[Exposure]) -> list[Exposure]:
        for node in self._undecided():
            if reason := self._last_in_zone(node):
                self.hold(node, reason)
                continue
            self._going[node] = None
            failed = self._simulate_drains()
            reason = failed.get(node) or next(iter(failed.values()), None)
            if reason := reason or self._new_exposure(survive, known):
                self._keep(node, reason)
                self._simulate_drains()
        return list(exposures(self._snapshot, survive))

    def layout(self, uncovered: list[Exposure]) -> Layout:
        layout, nodes = layout_of(self._snapshot), self._snapshot.nodes
        layout.removals, layout.exposures = self._removals(), uncovered
        layout.kept = [
            Kept(nodes[node].name, self._reasons[node], node in self._pinned)
            for node in self._snapshot.up_nodes()
        ]
        return layout

    def _keep(self, node: int, reason: str) -> None:
        self._going.pop(node, None)
        if node not in self._held:
            self._reasons[node] = reason

    def _undecided(self) -> list[int]:
        """The nodes that stay and might not have to, the idlest first."""
        settled = self._held | self._going.keys()
        return [node for node in self._idlest_first() if node not in settled]

    def _idlest_first(self) -> list[int]:
        snapshot = self._snapshot
        idle_cost = np.maximum(snapshot.prices, 1e-9) * (1 - snapshot.fullness())
        return np.lexsort((-idle_cost, ~snapshot.node_index.cordoned)).tolist()  # type: ignore[no-any-return]

    def _last_in_zone(self, node: int) -> str | None:
        """Without it, a spread over zones would hold and mean less."""
        snapshot, zone = self._snapshot, self._snapshot.nodes[node].zone
        others = (each for each in reversed(self._zones[zone]) if each != node)
        if not zone or any(each not in self._going for each in others):
            return None
        specs = (snapshot.pods[pod].spec for pod in snapshot.residents(node))
        spread = any(each.topology_key == ZONE for spec in specs for each in spec.spread)
        return f"it is the last node in {zone}, and pods are spread by zone" if spread else None

    def _drain(self, node: int) -> str | None:
        """Remove the node and place its pods, or leave it up as it was and say why not."""
        snapshot = self._snapshot
        with snapshot.fork() as fork:
            if not (left := snapshot.drain([node])):
                fork.commit()
                return None
            reason = snapshot.commonest_reason(left[0])
        snapshot.restore_nodes([node])
        return f"{snapshot.pods[left[0]].key} fits on no other node: {reason}"

    def _simulate_drains(self) -> dict[int, str]:
        """From the start: cordon all that go, so that no pod moves twice, and drain them in order.

        Returns the nodes that could not be drained, with the reasons.
        """
        snapshot = self._snapshot
        snapshot.restore_nodes(range(len(snapshot.nodes)))
        snapshot.move(self._pods, self._homes)
        snapshot.remove_nodes(self._going)
        failed = {node: reason for node in self._going if (reason := self._drain(node))}
        snapshot.schedule_with_retries(snapshot.pending())
        return failed

    def _new_exposure(self, survive: Survive, known: Collection[Exposure]) -> str | None:
        stranded = {(each.kind, each.name): len(each.pods) for each in known}
        for each in exposures(self._snapshot, survive):
            if len(each.pods) > stranded.get((each.kind, each.name), 0):
                return f"its room is needed for {Disruption(each.kind, each.name)}"
        return None

    def _by_kind(self, nodes: Iterable[int], *, by_zone: bool = False) -> dict[object, list[int]]:
        kinds: dict[object, list[int]] = defaultdict(list)
        for index in nodes:
            node = self._snapshot.nodes[index]
            kinds[node.type_name, node.taints, by_zone and node.zone].append(index)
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
