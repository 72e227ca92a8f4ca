"""The search for the most nodes whose drains, run in order, leave the room that is asked for."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tonnage import progress
from tonnage.engine import reasons
from tonnage.engine.drains import PASSED, UNSETTLED
from tonnage.engine.ledger import NO_NODE
from tonnage.model.node import Node, NodePool
from tonnage.model.pod import Pod
from tonnage.model.selectors import ZONE
from tonnage.planning.availability import Availability
from tonnage.planning.node_layout import Kept, Landing, Layout, Removal, layout_of
from tonnage.planning.provisioning import provision, provision_failover, shrink_spares, worse
from tonnage.scheduling import messages, trials
from tonnage.scheduling.failover import Exposure, Survive, exposures
from tonnage.scheduling.snapshot import ClusterSnapshot

#: Up to this many nodes that stay are each tried once more, against the finished plan.
MAX_SECOND_TRIES = 40
#: Where up to this share of the nodes cannot be drained, they stay cordoned until the others are.
#: Opening them earlier changes every drain, and others would fail in their place.
_UNDRAINED_SHARE = 0.005
#: Up to this share of the nodes may be emptied to stand by for losses and rolling updates. Left
#: open, their room would be scattered over all nodes, in gaps too small for the larger pods.
_SPARE_SHARE = 0.1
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
    #: Whether a node that has been cordoned, and perhaps drained, can be put back into use.
    uncordons: bool = False
    #: An earlier layout's `cordoned`, to revise it. Those that are now pinned are not drained.
    cordoned: Sequence[str] = ()
    #: Whether a layout like the search's will do, with no drains that could be run.
    rough: bool = False


def drain_node(snapshot: ClusterSnapshot, node: int, *, stays: bool) -> list[int]:
    """As an operator does it: a node counts as a topology domain until it is drained and deleted.

    Returns the pods that find no node. A pod may wait for the deletion, but no second one of its
    workload, since a budget would hold that back.
    """
    left = snapshot.drain([node], registered=True)
    if stays:
        return left
    snapshot.remove_nodes([node])
    if left and len({snapshot.pods[pod].workload for pod in left}) == len(left):
        waiting = [pod for pod in left if snapshot.has_pod_rules(pod)]
        placed = set(waiting).difference(snapshot.schedule_with_retries(waiting))
        return [pod for pod in left if pod not in placed]
    return left


class DrainSearch:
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
        #: The nodes to cordon, in the order of their drains. Of those, with the reasons, the ones
        #: that are drained and stay, and the ones that the last simulation could not drain.
        self._going: dict[int, None] = {}
        self._spares: dict[int, str] = {}
        self._undrained: dict[int, str] = {}
        #: The nodes that stay for a pod that found no other. Few of them need the words for it.
        self._stuck: dict[int, int] = {}
        self._pods = snapshot.ordinary_pods()
        self._homes = snapshot.node_of[self._pods]
        self._availability = Availability(snapshot, terms.spanning, terms.at_peak_only)

    def remove(self, nodes: Iterable[int]) -> None:
        chosen = set(nodes)
        going = [node for node in self._undecided() if node in chosen]
        is_large = len(self._snapshot.up_nodes()) - len(going) > MAX_SECOND_TRIES
        self._going = dict.fromkeys(self._in_drain_order(going) if is_large else going)

    def cordon(self, nodes: Iterable[int]) -> None:
        """One that is held is uncordoned in the end, which one that is closed today must not be."""
        every = self._snapshot.nodes
        self._going = dict.fromkeys(n for n in nodes if not (n in self._held and every[n].closed))

    def hold(self, node: int, reason: str) -> None:
        """Keep the node for good."""
        self._keep(node, reason)
        self._held.add(node)

    def drain_surplus(self) -> bool:
        """Of each kind, drain the idlest nodes that a perfect packing would not need, if any."""
        snapshot, state = self._snapshot, self._snapshot.state
        surplus = []
        for nodes in self._by_kind(sorted(self._idlest_first(), key=self._held.__contains__)):
            left = np.cumsum(state.allocatable[:, nodes[::-1]], axis=1)[:, ::-1]
            enough = (left >= state.requested[:, nodes].sum(axis=1, keepdims=True)).all(axis=0)
            count = len(nodes) if snapshot.nodes[nodes[0]].closed else max(enough.sum() - 1, 0)
            surplus += [node for node in nodes[:count] if node not in self._held]
        # Where few nodes stay, one more or less matters, and single tries choose them better.
        if len(self._todays) - len(surplus) <= MAX_SECOND_TRIES:
            return False
        self._going = dict.fromkeys(self._in_drain_order(surplus))
        for node, reason in self._simulate_drains().items():
            self._keep(node, reason)
        return True

    def try_every_node(self) -> None:
        snapshot = self._snapshot
        candidates = [node for node in self._undecided() if node not in self._reasons]
        last_of_zones = set({snapshot.nodes[node].zone: node for node in candidates}.values())
        for node, outcome in self._drains(candidates, last_of_zones, "Trying to empty each node"):
            if outcome == PASSED:
                self._going[node] = None
            elif node in last_of_zones and (reason := self._last_in_zone(node)):
                self.hold(node, reason)
            elif outcome != UNSETTLED and not snapshot.nodes[node].made_from:
                self._stuck[node] = outcome
            elif reason := self._drain(node):
                self._keep(node, reason)
            else:
                self._going[node] = None

    def keep_what_is_needed(self) -> list[Exposure]:
        for attempt in itertools.count():
            needed = self._simulate_drains()
            replaces = self._terms.replacing and attempt < _MAX_REPLACEMENTS
            if needed and replaces and self._add_for(needed):
                continue
            if not needed:
                needed, uncovered = self._cover_failover()
            if not needed:
                break
            for node, reason in needed.items():
                self._keep(node, reason)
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
        before = set(self._added), dict(self._going), dict(self._spares)
        price = snapshot.prices[snapshot.up_nodes()].sum()
        if not shrink_spares(snapshot, terms.survive, terms.pools, known):
            return known
        self._added = {node for node in snapshot.up_nodes() if snapshot.nodes[node].made_from}
        # With other nodes there, the drains go otherwise.
        uncovered = self.keep_what_is_needed()
        if snapshot.prices[snapshot.up_nodes()].sum() < price and not worse(uncovered, known):
            return uncovered
        self._added, self._going, self._spares = before
        self._simulate_drains()
        return known

    def open_idle_spares(self, known: list[Exposure]) -> list[Exposure]:
        """Where no node in use goes, spares save nothing, and must cover more than the gaps do."""
        snapshot, staying = self._snapshot, self._spares | self._undrained
        if not staying or any(not snapshot.nodes[n].closed for n in self._going.keys() - staying):
            return known
        before, pending = (dict(self._going), dict(self._spares)), len(snapshot.pending())
        for node, reason in staying.items():
            self._keep(node, reason)
        if not self._simulate_drains() and len(snapshot.pending()) <= pending:
            uncovered = list(exposures(snapshot, self._terms.survive))
            if not worse(uncovered, known):
                return uncovered
        self._going, self._spares = before
        self._simulate_drains()
        return known

    def layout(self, uncovered: list[Exposure]) -> Layout:
        layout, nodes = layout_of(self._snapshot), self._snapshot.nodes
        spares = {node: f"{why}, so it stays as a spare" for node, why in self._spares.items()}
        uncordoned = spares | self._undrained
        layout.drains, layout.exposures = self._moves(), uncovered
        layout.uncordoned = [nodes[node].name for node in sorted(uncordoned)]
        if self._may_uncordon():
            layout.cordoned = [nodes[node].name for node in self._going]
        kept = [node for node in self._todays if node in uncordoned or node not in self._going]
        why = self._why_kept(node for node in kept if node not in self._reasons) | self._reasons
        why |= uncordoned
        layout.kept = [Kept(nodes[node].name, why[node], node in self._pinned) for node in kept]
        return layout

    def _keep(self, node: int, reason: str) -> None:
        self._going.pop(node, None)
        self._spares.pop(node, None)
        if self._snapshot.nodes[node].made_from:
            self._added.add(node)
        elif node not in self._held:
            self._reasons[node] = reason

    def _cover_failover(self) -> tuple[dict[int, str], list[Exposure]]:
        """Take spares, or else return the nodes to keep open. Also returns what stays exposed."""
        snapshot, terms = self._snapshot, self._terms
        pools, most = terms.pools if terms.buys_cover else (), self._allowance(_SPARE_SHARE)
        # Rolling updates are quicker to try, and the spares that they need cover most losses.
        survive = "none" if most else terms.survive
        while True:
            launched, uncovered = provision_failover(snapshot, survive, pools, self._may_cover)
            needed = {node: f"its room is needed for {each}" for node, each in launched.items()}
            is_too_many = bool(needed) and len(self._spares) + len(needed) > most
            if is_too_many or not needed.keys() <= self._going.keys():
                return needed, uncovered
            if not needed and survive == terms.survive:
                return {}, uncovered
            self._spares |= needed
            # A drained node that stays goes on counting as a domain in the later drains.
            if needed and snapshot.has_hard_spread and (failed := self._simulate_drains()):
                return failed, uncovered
            snapshot.schedule_with_retries(snapshot.pending())
            survive = terms.survive

    def _may_uncordon(self) -> bool:
        """Not where so few nodes stay that each gets a second try."""
        is_large = len(self._todays) - len(self._going) > MAX_SECOND_TRIES
        return is_large and self._terms.uncordons and not self._terms.replacing

    def _allowance(self, share: float) -> int:
        return int(share * (len(self._todays) - len(self._going))) * self._may_uncordon()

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
            if left := drain_node(snapshot, node, stays=node in self._spares):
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

    def _why_kept(self, nodes: Iterable[int]) -> dict[int, str]:
        """For nodes that have no reason yet, as it stands in the finished layout."""
        snapshot, units = self._snapshot, self._snapshot.words.units
        why = dict.fromkeys(nodes, _OF_THE_MIX.format(units.a_node))
        with snapshot.fork():
            snapshot.remove_nodes([*self._spares, *self._undrained])
            for node in why.keys() & self._stuck.keys():
                pod = self._stuck[node]
                by_node, key = snapshot.filter_reasons(pod), snapshot.pods[pod].key
                by_node[node] = reasons.NOT_IN_CLUSTER
                if (by_node == reasons.FEASIBLE).any():
                    why[node] = f"its {units.pod}s did not all fit elsewhere, and {key} was left"
                else:
                    cause = messages.commonest(by_node, snapshot.state.resources, snapshot.words)
                    why[node] = f"{key} fits on no other {units.node}: {cause}"
        return why

    def _drains(
        self, nodes: Collection[int], skipped: Collection[int], label: str
    ) -> Iterator[tuple[int, int]]:
        movers = trials.movers_of(self._snapshot, self._availability.watched())
        with progress.task(label, len(nodes)) as advance:
            for each in trials.drain_in_turn(self._snapshot, nodes, movers, skipped):
                yield each
                advance(1)

    def _simulate_drains(self) -> dict[int, str]:
        """From the start: cordon all that go, so that no pod moves twice, and drain them in order.

        Returns the nodes that could not be drained, with the reasons, unless they are so few that
        they can wait to be uncordoned.
        """
        snapshot, present = self._snapshot, [*self._todays, *sorted(self._added)]
        snapshot.remove_nodes(set(range(len(self._todays), len(snapshot.nodes))) - self._added)
        snapshot.restore_nodes(present)
        snapshot.move(self._pods, np.where(np.isin(self._homes, present), self._homes, NO_NODE))
        snapshot.mark_down(self._going)
        failed: dict[int, str] = {}
        most = self._allowance(_UNDRAINED_SHARE)
        held = {node: self._reasons[node] for node in self._going if node in self._held}
        draining = [node for node in self._going if node not in held]
        for node, outcome in self._drains(draining, self._spares, "Rehearsing the drains"):
            if outcome != PASSED and (reason := self._drain(node, cordoned=self._going)):
                failed[node] = reason
                most = 0 if snapshot.nodes[node].closed else most
                # Once they are too many they will stay open, and the other drains can count on it.
                (snapshot.mark_down if len(failed) <= most else snapshot.restore_nodes)(failed)
        snapshot.restore_nodes([*self._spares, *failed, *held])
        snapshot.schedule_with_retries(snapshot.pending())
        waiting, too_many = (failed, {}) if len(failed) <= most else ({}, failed)
        self._undrained = held | waiting
        return too_many

    def _by_kind(self, nodes: Iterable[int]) -> Iterable[list[int]]:
        kinds: dict[object, list[int]] = defaultdict(list)
        for index in nodes:
            node = self._snapshot.nodes[index]
            kinds[node.type_name, node.taints, node.closed, node.zone].append(index)
        return kinds.values()

    def _in_drain_order(self, nodes: Iterable[int]) -> list[int]:
        """Failed and cordoned nodes first. Then large pods move while the gaps are still large."""
        snapshot, placed = self._snapshot, self._homes != NO_NODE
        homes, largest = self._homes[placed], np.zeros(len(snapshot.nodes))
        np.maximum.at(largest, homes, snapshot.shares_of(self._pods[placed]))
        every = snapshot.nodes
        return sorted(nodes, key=lambda n: (not every[n].ailment, not every[n].closed, -largest[n]))

    def _moves(self) -> list[Removal]:
        snapshot, nodes = self._snapshot, self._snapshot.nodes
        moves: dict[int, list[Landing]] = {n: [] for n in self._going if n not in self._undrained}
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
