"""A cluster whose pods can be placed, moved and drained, and whose changes can be undone."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tonnage.engine import preemption, reasons, replica_runs, select
from tonnage.engine.bindings import NO_POD, Bindings, move_all
from tonnage.engine.devices import TIGHTEST
from tonnage.engine.drains import STAYS
from tonnage.engine.filter import NOT_PINNED, has_rules
from tonnage.engine.kernel import Flags, Floats, Ints, Longs
from tonnage.engine.ledger import ABSENT, DOWN, GPU_ROW, NO_NODE, UP, set_states
from tonnage.engine.score_cache import new_score_cache
from tonnage.engine.scratch import MAX_GROUPS
from tonnage.model.cluster import Cluster
from tonnage.model.node import Node
from tonnage.model.pod import Pod
from tonnage.model.scheduler_profile import SchedulerProfile
from tonnage.model.workload import Workload
from tonnage.scheduling import messages
from tonnage.scheduling.caveats import cluster_profile, other_profiles
from tonnage.scheduling.claim_filter import ClaimFilter
from tonnage.scheduling.constraints import RuleBuilder
from tonnage.scheduling.demands import demands_of
from tonnage.scheduling.device_allocator import CANNOT_ALLOCATE
from tonnage.scheduling.engine_arrays import EngineArrays
from tonnage.scheduling.eviction import budget_arrays
from tonnage.scheduling.gangs import NO_GANG, GangIndex
from tonnage.scheduling.interning import Numbering, int32s
from tonnage.scheduling.node_classes import Mask, NodeIndex
from tonnage.scheduling.nominations import Nominations
from tonnage.scheduling.pods import missing_daemons
from tonnage.scheduling.scorers import image_arrays, score_plugins, scored_resources
from tonnage.scheduling.shapes import Shape, ShapeIndex, ShapeTable
from tonnage.scheduling.state import ClusterState, amount_matrix

Indexes = Sequence[int] | Ints | Longs
#: From a pod and its feasible nodes, a score for each of those. The first highest wins.
PythonScorer = Callable[[int, Longs], ArrayLike]
#: `platform` chooses as the cluster's own scheduler does.
NodeScorer = Literal["platform", "first-fit"] | PythonScorer

#: Returning to Python this often lets progress show and Ctrl-C work.
BATCH_PODS = 10_000


@dataclass(frozen=True)
class Platform:
    """How a platform's scheduler differs from kube-scheduler."""

    #: Makes the scorer for a snapshot. None follows the cluster's scheduler profiles.
    scorer: Callable[["ClusterSnapshot"], PythonScorer] | None = None
    words: messages.Vocabulary = messages.KUBERNETES_WORDS


KUBERNETES = Platform()


class Preemption(NamedTuple):
    """What the scheduler would evict for a pod."""

    #: `NO_NODE` if it does not help anywhere.
    node: int
    victims: list[int]
    #: Why it does not help on each node.
    reasons: Longs


@dataclass
class Fork:
    """A trial. Unless it is committed, its changes are undone when it ends."""

    committed: bool = False
    #: What each change replaced: pods with their nodes, GPUs and start ranks; nodes with states.
    pods: list[tuple[Ints, Ints, Longs, Longs]] = field(default_factory=list)
    nodes: list[tuple[Ints, Flags]] = field(default_factory=list)

    def commit(self) -> None:
        self.committed = True


class ClusterSnapshot:
    """A cluster's nodes and pods, and which pod is where. Both are addressed by their index.

    A node is up, down (registered, but taking no pod) or on standby (not in the cluster).
    """

    _bindings: Bindings

    def __init__(
        self,
        cluster: Cluster,
        nodes: Sequence[Node],
        pods: Sequence[Pod],
        profile: SchedulerProfile | None = None,
        *,
        standby: Sequence[Node] = (),
        daemon_sets: Sequence[Workload] = (),
        surges: Mapping[str, Sequence[Pod]] | None = None,
        platform: Platform = KUBERNETES,
    ) -> None:
        """Pods whose `node` is among `nodes` start there. `cluster` supplies everything else.

        `profile` places the pods that name no other. New and `standby` nodes get a pod of each of
        the `daemon_sets` that selects them. `surges` has the extra pods of each rolling update.
        """
        self.cluster, self.words = cluster, messages.words_of(cluster.version, platform.words)
        self.nodes = [*nodes, *standby]
        self.pods = [*pods, *missing_daemons(daemon_sets, standby)]
        self._profile, self._daemon_sets = profile or cluster_profile(cluster), daemon_sets
        self._forks: list[Fork] = []
        self._queue_ranks = np.zeros(0, np.int64)
        #: By node, the daemons that come and go with it, and those that it is too small for.
        self._daemons: dict[int, list[int]] = {}
        self.oversized_daemons: dict[int, list[int]] = defaultdict(list)
        self._is_ordinary = np.array([not pod.per_node for pod in self.pods], bool)
        #: By workload, the extra pods of its rolling update. They never count as pending.
        self.surges: dict[str, range] = {}
        for workload, extra in (surges or {}).items():
            self.surges[workload] = range(len(self.pods), len(self.pods) + len(extra))
            self.pods += extra
        self._is_ordinary.resize(len(self.pods), refcheck=False)

        self._gangs = GangIndex(cluster, self.pods)
        self._shapes = ShapeTable(self.pods, cluster)
        self._compile(int32s(self._shapes.of_pod), _start_ranks(self.pods))
        position = self.node_index.position
        self._first_nodes = int32s([position.get(pod.node or "", NO_NODE) for pod in self.pods])
        order = self.state.largest_shares_first(self._bindings.size)
        self.move(order, self._first_nodes[order])
        self._claims = ClaimFilter(self)
        if standby:
            self._set_state(range(len(nodes), len(self.nodes)), ABSENT)
        self.nominations = Nominations(self)
        self._scorer = platform.scorer(self) if platform.scorer else None

    # What there is

    @property
    def node_of(self) -> Ints:
        """Each pod's node, or `NO_NODE`. A view, which follows moves until the snapshot grows."""
        return self._bindings.node

    @property
    def bindings(self) -> Bindings:
        """An argument of the engine's kernels. Only this package may use it."""
        return self._bindings

    @property
    def gangs(self) -> GangIndex:
        if len(self._gangs.of_pod) != len(self.pods):
            self._gangs = GangIndex(self.cluster, self.pods)
        return self._gangs

    def up_nodes(self) -> list[int]:
        return np.flatnonzero(self._ledger.state == UP).tolist()

    def standby_nodes(self) -> list[int]:
        return np.flatnonzero(self._ledger.state == ABSENT).tolist()

    def is_up(self, node: int) -> bool:
        return bool(self._ledger.state[node] == UP)

    def pods_on(self, node: int) -> list[int]:
        """The oldest binding first."""
        pods, pod, following = [], int(self._bindings.first[node]), self._bindings.following.data
        while pod != NO_POD:
            pods.append(pod)
            pod = following[pod]
        return pods[::-1]

    def residents(self, node: int) -> list[int]:
        """The node's pods that would need another node if it went."""
        pods, ordinary = self.pods, self._is_ordinary.data
        return [
            p
            for p in self.pods_on(node)
            if (ordinary[p] or not pods[p].per_node) and not pods[p].terminating
        ]

    def ordinary_pods(self) -> Longs:
        """All but daemons and the extra pods of rolling updates."""
        return np.flatnonzero(self._is_ordinary)

    def pending(self) -> list[int]:
        """The ordinary pods that have no node."""
        return np.flatnonzero(self._is_ordinary & (self.node_of == NO_NODE)).tolist()

    def size_of(self, pods: Any) -> Any:
        """The size in `state` of a pod, or of each of several."""
        return self._bindings.size[pods]

    def request_of(self, pods: Any) -> Floats:
        """[resource] for a pod, and [pod, resource] for several."""
        return np.asarray(self._sizes.request.take(self._bindings.size[pods], axis=0))

    def free_on(self, node: int) -> Floats:
        return np.asarray(self._ledger.allocatable[:, node] - self._ledger.requested[:, node])

    def daemon_requests(self, node: int) -> Floats:
        """[resource]: what the daemons that come with the node request."""
        return np.asarray(self.request_of(int32s(self._daemons.get(node, []))).sum(axis=0))

    def unwanted_nodes(self) -> Iterator[Mask]:
        """For each shape, the nodes with a soft taint against it, or that it prefers others to."""
        preferences = self._scoring[0][1].preferences
        for taints, liked in zip(preferences.taint_row, preferences.affinity_row, strict=True):
            points = preferences.values[liked]
            yield (preferences.values[taints] > 0) | (points < points.max(initial=0))

    def fullness(self) -> Floats:
        """Each node's requested share of its scarcest resource."""
        ledger = self._ledger
        return np.asarray((ledger.requested / np.maximum(ledger.allocatable, 1)).max(axis=0))

    def shares_of(self, pods: Indexes) -> Floats:
        """The most that each pod takes of any resource, as a share of the largest node's."""
        capacity = np.maximum(self._ledger.allocatable.max(axis=1, initial=0), 1)
        return np.asarray((self._sizes.request / capacity).max(axis=1)[self.size_of(int32s(pods))])

    def could_hold(self, pod: int, nodes: Indexes) -> list[int]:
        """Those of the nodes whose labels, taints and size allow the pod."""
        chosen = np.array(nodes, np.int64)
        allowed = self.state.allowed(self.node_class_of(pod), chosen)
        large = self._ledger.allocatable[:, chosen] >= self.request_of(pod)[:, None]
        return chosen[allowed & large.all(axis=0)].tolist()  # type: ignore[no-any-return]

    def node_class_of(self, pods: Any) -> Any:
        """The class in `state` of a pod, or of each of several."""
        return self._sizes.node_class[self._bindings.size[pods]]

    def shape_of(self, pod: int) -> Shape:
        return self._shapes.shapes[int(self._bindings.shape[pod])]

    def profile_of(self, pod: int) -> SchedulerProfile:
        return self._profiles[int(self._profile_of_shape[self._bindings.shape[pod]])]

    def equivalence_class(self, pod: int) -> tuple[int, int]:
        """Equal for pods that would be judged alike."""
        if self.pods[pod].nominated:
            return int(self._bindings.shape[pod]), NOT_PINNED - 1 - int(pod)
        return int(self._bindings.shape[pod]), int(self._bindings.pin[pod])

    def has_pod_rules(self, pod: int) -> bool:
        """Whether other pods decide where it may run, beyond the room that they take."""
        return has_rules(self._constraints.rules, self._bindings.shape[pod])

    @property
    def has_hard_spread(self) -> bool:
        return bool((self._constraints.rules.kind == reasons.SPREAD).any())

    def in_affinity(self, pods: Indexes) -> Mask:
        """Whether each pod must be near another, or another must be near it."""
        return np.isin(self._bindings.shape[pods], self._shapes_in_affinity)

    def required_partners(self) -> list[tuple[Longs, Longs, str]]:
        """For each required affinity term: the pods that have it, those it wants, and its key."""
        shapes, found = self._bindings.shape, []
        for number, shape in enumerate(self._shapes.shapes):
            for term in shape.spec.affinity.pod_affinity.required:
                wanted = np.isin(shapes, list(self._shape_index.targeted(term, shape)))
                own = np.flatnonzero(shapes == number)
                found.append((own, np.flatnonzero(wanted), term.topology_key))
        return found

    def in_queue_order(self, pods: Iterable[int]) -> list[int]:
        """Higher priority first, then the older. Pods that are not created yet come last."""
        every = self.pods
        return sorted(pods, key=lambda p: (-(every[p].spec.priority or 0), every[p].created or "~"))

    # Growing and shrinking

    def add_pods(self, pods: Sequence[Pod]) -> range:
        """They have no node yet. A fork does not take them away again, but only unbinds them."""
        return self._grow([], pods)

    def add_nodes(self, nodes: Sequence[Node], *, standby: bool = False) -> range:
        """They come with their daemons. A fork that ends leaves them on standby.

        This rebuilds the arrays, so add many at once, and keep on standby those not yet needed.
        """
        added = range(len(self.nodes), len(self.nodes) + len(nodes))
        self._assign_daemons(self._grow(nodes, missing_daemons(self._daemon_sets, nodes)))
        if not standby:
            self.restore_nodes(added)
        return added

    def resize_standby(self, index: int, node: Node) -> None:
        """Give a standby node another size and price, without rebuilding the arrays.

        Only its CPU, memory and pods may differ, and labels that nothing selects.
        """
        self.nodes[index], self.prices[index] = node, node.hourly_price or 0
        rows = self.state.resources[:GPU_ROW]
        self._ledger.allocatable[:GPU_ROW, index] = amount_matrix([node.allocatable], rows)[:, 0]

    def start_daemons(self) -> None:
        """From now on, every node that is up runs those of its daemons that it can hold."""
        self._assign_daemons(index for index, pod in enumerate(self.pods) if pod.per_node)
        self.restore_nodes(self.up_nodes())

    def remove_nodes(self, nodes: Iterable[int]) -> None:
        """Put nodes on standby, with their daemons. Other pods count there until they are moved."""
        chosen = list(nodes)
        self.move([pod for node in chosen for pod in self._daemons.get(node, ())], NO_NODE)
        self._set_state(chosen, ABSENT)

    def restore_nodes(self, nodes: Iterable[int]) -> None:
        """Bring nodes up, with their daemons."""
        chosen = list(dict.fromkeys(nodes))
        daemons = [(pod, node) for node in chosen for pod in self._daemons.get(node, ())]
        self.move([pod for pod, _ in daemons], [node for _, node in daemons])
        self._set_state(chosen, UP)

    def mark_down(self, nodes: Iterable[int]) -> None:
        """The nodes take no pod, but still count as topology domains."""
        self._set_state(list(nodes), DOWN)

    @contextmanager
    def fork(self) -> Iterator[Fork]:
        fork = Fork()
        self._forks.append(fork)
        try:
            yield fork
        finally:
            self._forks.pop()
            if not fork.committed:
                self._revert(fork)
            else:
                self.record(fork)

    @contextmanager
    def copies_of(self, pod: int, count: int) -> Iterator[range]:
        """Further pods like this one, which exist only inside the block."""
        bindings, ordinary, first = self._bindings, self._is_ordinary, len(self.pods)
        self._bindings = _with_pods(bindings, np.append(np.arange(first), np.full(count, pod)))
        self._bindings.node[first:] = NO_NODE
        self._is_ordinary = np.append(ordinary, np.zeros(count, bool))
        self.pods += [self.pods[pod]] * count
        try:
            with self.fork():
                yield range(first, first + count)
        finally:
            self._bindings = _with_pods(self._bindings, slice(first))
            self._is_ordinary, self._queue_ranks = ordinary, self._queue_ranks[:first]
            del self.pods[first:]

    def make_like(self, copies: range, pod: int) -> None:
        """Turn unbound `copies_of` one pod into those of another. New ones take longer."""
        span, bindings = slice(copies.start, copies.stop), self._bindings
        for column in (bindings.size, bindings.shape, bindings.pin, bindings.priority):
            column[span] = column[pod]
        self.pods[span] = [self.pods[pod]] * len(copies)

    # Placing

    def move(self, pods: Indexes, nodes: Indexes | int) -> None:
        """Put pods on nodes, or on `NO_NODE`, without any check."""
        if len(pods):
            chosen = int32s(pods)
            self._record(chosen)
            targets, held = np.full(len(pods), nodes, np.int32), np.full(len(pods), TIGHTEST)
            self._move(chosen, targets, held)

    def start(self, pod: int, node: int) -> None:
        """Put a pod on a node as the newest one to start."""
        self.move([pod], node)
        self._bindings.started[pod] = self._bindings.clock[0]
        self._bindings.clock[0] += 1

    def schedule(self, queue: Indexes, scorer: NodeScorer = "platform") -> int:
        """Place pods that have no node, up to the first that fits nowhere. Returns how many."""
        pods, placed = int32s(queue), 0
        while self.nominations and placed < len(pods):
            pod = int(pods[placed])
            with self._closed(self.nominations.closed_to(pod)):
                has_node = self._schedule(pods[placed : placed + 1], scorer) == 1
            self.nominations.end_turn(pod, placed=has_node)
            if not has_node:
                return placed
            placed += 1
        return placed + self._schedule(pods[placed:], scorer)

    def _schedule(self, pods: Ints, scorer: NodeScorer) -> int:
        if not self._claims:
            return self._schedule_run(pods, scorer)
        placed = 0
        for run in self._claims.runs(pods):
            with self._closed(self._claims.closed_to(int(run[0]))):
                count = self._schedule_run(run, scorer)
            placed += count
            if count < len(run):
                break
        return placed

    def _schedule_run(self, pods: Ints, scorer: NodeScorer) -> int:
        if scorer == "first-fit":
            return self._schedule_compiled(pods, select.FIRST_FEASIBLE)
        score = scorer if callable(scorer) else self._scorer
        if score is None:
            return self._schedule_compiled(pods, select.BEST_SCORE)
        for position, pod in enumerate(pods.tolist()):
            feasible = np.flatnonzero(self.filter_reasons(pod) == reasons.FEASIBLE)
            if not len(feasible):
                return position
            self.start(pod, int(feasible[np.argmax(score(pod, feasible))]))
        return len(pods)

    def schedule_each(self, queue: Indexes, scorer: NodeScorer = "platform") -> list[int]:
        """Place every pod that fits, without preemption, and return the others."""
        pods, position, left = int32s(queue), 0, []
        while position < len(pods):
            batch = pods[position : position + BATCH_PODS]
            placed = self.schedule(batch, scorer)
            position += placed
            if placed < len(batch):
                # The replicas behind it would fail in the same way.
                like = self.equivalence_class(pods[position])
                while position < len(pods) and self.equivalence_class(pods[position]) == like:
                    left.append(int(pods[position]))
                    position += 1
        return left

    def schedule_with_retries(self, queue: Indexes, scorer: NodeScorer = "platform") -> list[int]:
        """As `schedule_apart`, but a gang starts whole or not at all."""
        if not self.gangs:
            return self.schedule_apart(queue, scorer)
        left: list[int] = []
        for gang, pods in self.gangs.turns(int32s(queue)):
            with self.fork() as fork:
                unplaced = self.schedule_apart(pods, scorer)
                if gang == NO_GANG or self.gangs.has_started(gang, self.node_of):
                    fork.commit()
            left += unplaced if fork.committed else pods.tolist()
        if len(left) < len(queue) and any(map(self.has_pod_rules, left)):
            return self.schedule_with_retries(left, scorer)
        return left

    def undo_partial_gangs(self, tried: Indexes) -> list[int]:
        """Take those of the pods off their nodes whose gang is not whole, and return them."""
        turns = self.gangs.turns(int32s(tried)) if self.gangs else ()
        partial = [
            pod
            for gang, pods in turns
            if gang != NO_GANG and not self.gangs.has_started(gang, self.node_of)
            for pod in pods[self.node_of[pods] != NO_NODE].tolist()
        ]
        self.move(partial, NO_NODE)
        return partial

    def schedule_apart(self, queue: Indexes, scorer: NodeScorer = "platform") -> list[int]:
        """As `schedule_each`, but go round again while it helps: one pod can let another in."""
        tried, left = len(queue), self.schedule_each(queue, scorer)
        while 0 < len(left) < tried and (waiting := list(filter(self.has_pod_rules, left))):
            tried = len(left)
            placed = set(waiting).difference(self.schedule_each(waiting, scorer))
            left = [pod for pod in left if pod not in placed]
        return left

    def drain(self, nodes: Sequence[int], *, registered: bool = False) -> list[int]:
        """Take the nodes out and place their pods elsewhere. Returns those that find no node.

        Nodes that stay `registered` still count as topology domains.
        """
        residents = [pod for node in nodes for pod in self.residents(node)]
        self.move([pod for node in nodes for pod in self.pods_on(node)], NO_NODE)
        self._set_state(nodes, DOWN if registered else ABSENT)
        return self.schedule_with_retries(self.in_queue_order(residents))

    # For `trials`

    @property
    def arrays(self) -> EngineArrays:
        """The arrays of the main profile. Only this package may use them."""
        cache, plugins = self._scoring[0]
        return EngineArrays(cache, plugins, *self.state.arrays, self._bindings)

    def queue_ranks(self) -> Longs:
        """Numbers in the order of `in_queue_order`, and `STAYS` for pods that are not residents."""
        pods = self.pods
        if len(self._queue_ranks) != len(pods):
            times = [pod.created or "~" for pod in pods]
            age = {time: rank for rank, time in enumerate(sorted(set(times)))}
            urgency = np.unique(-self._bindings.priority, return_inverse=True)[1]
            ranks = urgency * len(age) + np.array([age[time] for time in times], np.int64)
            ranks[np.array([pod.per_node or pod.terminating for pod in pods], bool)] = STAYS
            self._queue_ranks = ranks
        return self._queue_ranks

    def exceptional_pods(self) -> Mask:
        """Those that the engine cannot place by itself, with the main profile."""
        if self.nominations or self._scorer:
            return np.ones(len(self.pods), bool)
        by_shape = self._profile_of_shape != 0
        if self._claims:
            by_shape |= [bool(each.spec.device_claims) for each in self._shapes.shapes]
        return np.asarray(by_shape[self._bindings.shape] | (self.gangs.of_pod != NO_GANG))

    def record(self, changes: Fork) -> None:
        """Let the open fork undo what the engine has changed."""
        if self._forks:
            self._forks[-1].pods += changes.pods
            self._forks[-1].nodes += changes.nodes

    # Explaining

    def totals(self, pod: int) -> Ints:
        """Each node's weighted score for the pod, or `INFEASIBLE`."""
        with (
            self._closed(self.nominations.closed_to(pod)),
            self._closed(self._claims.closed_to(pod)),
        ):
            self._schedule_compiled(int32s([pod]), select.EVERY_TOTAL)
        return self._constraints.scratch.totals.copy()

    def filter_reasons(self, pod: int) -> Longs:
        """Why each node refuses the pod, from `engine.reasons`."""
        by_node = self._claims.filter_reasons(pod)
        for node, nominees in self.nominations.ahead_of(pod).items():
            # The pod must fit both with them and without them, as they may never come.
            with self.fork():
                self.move(nominees, node)
                by_node[node] = self._claims.filter_reasons(pod)[node] or by_node[node]
        return by_node

    def filter_reasons_given_room(self, pod: int) -> Longs:
        """The same if resources were no obstacle."""
        size, needed = self._bindings.size[pod], self._devices.needed
        request, share = self._sizes.request[size], self._devices.share[size]
        saved = request.copy(), share.copy(), needed[size]
        request[:], share[:], needed[size] = 0, 0, 0
        try:
            return self.filter_reasons(pod)
        finally:
            request[:], share[:], needed[size] = saved

    def explain(self, pod: int) -> str:
        """kube-scheduler's sentence for a pod that fits nowhere."""
        shape = self.shape_of(pod)
        by_node = messages.first_claim_only(self.filter_reasons(pod), shape.volumes.topology)
        named = np.flatnonzero((by_node == reasons.TAINTED) & self.cluster.version.names_taints)
        return messages.unavailable(
            by_node,
            self.state.resources,
            self.words,
            unusable_claim=shape.unusable_claim,
            taints=[
                t for n in named for t in self.nodes[n].untolerated(shape.spec.tolerations)[:1]
            ],
        )

    def commonest_reason(self, pod: int) -> str:
        return messages.commonest(self.filter_reasons(pod), self.state.resources, self.words)

    def preempt(self, pod: int) -> Preemption:
        """What the scheduler would evict for a pod that fits nowhere. Nothing is moved."""
        budgets, work, lowest = self._preemption_arrays
        skips = self.cluster.version.preemption_skips_small_nodes
        with self.nominations.in_place(pod):
            by_node = self.filter_reasons(pod)
            arguments = *self.state.arrays, self._bindings, budgets, work, lowest, skips, int(pod)
            before = by_node.copy()
            node, count = preemption.preempt(*arguments, by_node)
            if self.pods[pod].spec.device_claims:
                # The scheduler does not count on a victim's devices.
                lacking = self._claims.lacking_devices(pod)
                by_node[lacking & (by_node == reasons.FEASIBLE)] = CANNOT_ALLOCATE
                before[lacking] = reasons.NOT_IN_CLUSTER
                node, count = preemption.preempt(*arguments, before)
        by_node = messages.first_claim_only(by_node, self.shape_of(pod).volumes.topology)
        return Preemption(node, work.victims[:count].tolist(), by_node)

    # The arrays

    @contextmanager
    def _closed(self, closed: Indexes) -> Iterator[None]:
        """Inside the block, these nodes, which are up, take no pod."""
        set_states(self._ledger, int32s(closed), np.full(len(closed), DOWN, np.uint8))
        try:
            yield
        finally:
            set_states(self._ledger, int32s(closed), np.full(len(closed), UP, np.uint8))

    def _compile(self, shape_of_pod: Ints, started: Longs) -> None:
        """Build the arrays for the present nodes and shapes, with every node up and empty."""
        cluster, shapes = self.cluster, self._shapes.shapes
        self.node_index, self._shape_index = NodeIndex(self.nodes), ShapeIndex(shapes, cluster)
        self.prices = np.array([node.hourly_price or 0 for node in self.nodes])
        self._profiles, self._profile_of_shape = _profiles_in_use(shapes, self._profile, cluster)
        asked = demands_of(self._shapes, self.node_index, pooled_gpus=False)
        profiles = [self._profiles[number] for number in self._profile_of_shape]
        rules = RuleBuilder(cluster, profiles, self.node_index, self._shape_index, asked.classes)
        self.rule_builder = rules
        scored = set().union(*map(scored_resources, self._profiles))
        #: The amounts on the nodes, and the sizes of the pods.
        self.state = state = ClusterState(self.nodes, asked.demands, rules, scored)
        self._ledger, self._sizes, self._devices, self._constraints = state.arrays
        images = image_arrays(self.nodes, shapes)
        self._scoring = [
            (
                new_score_cache(len(state.request), len(self.nodes)),
                score_plugins(each, cluster.version, state.resources, rules, asked, images),
            )
            for each in self._profiles
        ]
        self._bindings = self._unbound(self.pods, shape_of_pod, started)
        for stale in ("_preemption_arrays", "_shapes_in_affinity"):
            vars(self).pop(stale, None)

    def _unbound(self, pods: Sequence[Pod], shapes: Ints, started: Longs) -> Bindings:
        position, no_such_node = self.node_index.position, len(self.nodes)
        pins = [
            NOT_PINNED if pod.pinned_to is None else position.get(pod.pinned_to, no_such_node)
            for pod in pods
        ]
        priorities = np.array([each.spec.priority or 0 for each in self._shapes.shapes], np.int64)
        return Bindings(
            size=self.state.size_of[shapes],
            shape=shapes,
            pin=int32s(pins),
            priority=priorities[shapes],
            started=started,
            node=np.full(len(pods), NO_NODE, np.int32),
            held=np.zeros(len(pods), np.int64),
            following=np.full(len(pods), NO_POD, np.int32),
            first=np.full(len(self.nodes), NO_POD, np.int32),
            clock=np.array([len(pods)], np.int64),
        )

    def _grow(self, nodes: Sequence[Node], pods: Sequence[Pod]) -> range:
        """Add standby nodes and unbound pods, and return the indexes of the pods."""
        old, states, counted_gpus = self._bindings, self._ledger.state, self._devices.needed.any()
        added = range(len(self.pods), len(self.pods) + len(pods))
        self.nodes += nodes
        self.pods += pods
        self._is_ordinary = np.append(self._is_ordinary, [not pod.per_node for pod in pods]) > 0
        started, shapes = np.full(len(pods), old.clock[0]), self._shapes.find(pods)
        if shapes is not None and not nodes:
            more = self._unbound(pods, int32s(shapes), started)
            joined = {name: np.append(getattr(old, name), getattr(more, name)) for name in _BY_POD}
            self._bindings = old._replace(**joined)
            vars(self).pop("_preemption_arrays", None)
            return added
        if shapes is None:
            self._shapes = ShapeTable(self.pods, self.cluster)
        every_shape = self._shapes.of_pod if shapes is None else np.append(old.shape, shapes)
        self._compile(int32s(every_shape), np.append(old.started, started))
        self._claims.follow_nodes()
        held = old.held if counted_gpus else np.full(added.start, TIGHTEST)
        self._move(np.arange(added.start, dtype=np.int32), old.node, held)
        new = self._bindings
        new.following[: added.start], new.first[: len(states)] = old.following, old.first
        new.clock[0] = old.clock[0]
        self._ledger.state[: len(states)], self._ledger.state[len(states) :] = states, ABSENT
        return added

    def _assign_daemons(self, daemons: Iterable[int]) -> None:
        """Those that run already have the first claim on a node that cannot hold them all."""
        by_node: dict[int, list[int]] = defaultdict(list)
        for index in daemons:
            pod = self.pods[index]
            by_node[self.node_index.position[pod.node or pod.pinned_to or ""]].append(index)
        for node, pods in by_node.items():
            self._daemons[node], free = pods, self._ledger.allocatable[:, node]
            if (self.request_of(pods).sum(axis=0) <= free).all():
                continue
            for index in sorted(pods, key=lambda each: self.pods[each].node is None):
                if (self.request_of(index) <= free).all():
                    free = free - self.request_of(index)
                else:
                    self.oversized_daemons[node].append(index)
                    pods.remove(index)
            self.move(self.oversized_daemons[node], NO_NODE)

    def _schedule_compiled(self, queue: Ints, mode: int) -> int:
        placed, bindings = 0, self._bindings
        for profile, pods in self._runs_of_one_profile(queue):
            started = bindings.started[pods] if self._forks else None
            arrays = *self._scoring[profile], *self.state.arrays, bindings
            if mode == select.BEST_SCORE and len(pods) * len(self.nodes) >= replica_runs.MIN_PAIRS:
                count = replica_runs.schedule_runs(*arrays, pods, np.zeros(MAX_GROUPS, np.int32))
            else:
                count = select.schedule(*arrays, pods, mode)
            if count and started is not None:
                nowhere = np.full(count, NO_NODE, np.int32)
                before = pods[:count].copy(), nowhere, np.zeros(count, np.int64), started[:count]
                self._forks[-1].pods.append(before)
            placed += count
            if count < len(pods):
                break
        return placed

    def _runs_of_one_profile(self, queue: Ints) -> Iterable[tuple[int, Ints]]:
        if len(self._profiles) == 1 or not len(queue):
            return [(0, queue)]
        profiles = self._profile_of_shape[self._bindings.shape[queue]]
        bounds = [0, *(np.flatnonzero(np.diff(profiles)) + 1).tolist(), len(queue)]
        return ((profiles[start], queue[start:end]) for start, end in itertools.pairwise(bounds))

    def _move(self, pods: Ints, nodes: Ints, held: Longs) -> None:
        arrays = self._ledger, self._sizes, self._devices, self._constraints.topology
        move_all(*arrays, self._bindings, pods, nodes, held)

    def _set_state(self, nodes: Indexes, state: int) -> None:
        chosen = int32s(nodes)
        if self._forks:
            self._forks[-1].nodes.append((chosen.copy(), self._ledger.state[chosen]))
        set_states(self._ledger, chosen, np.full(len(chosen), state, np.uint8))

    def _record(self, pods: Ints) -> None:
        if self._forks:
            now = self._bindings
            self._forks[-1].pods.append(
                (pods.copy(), now.node[pods], now.held[pods], now.started[pods])
            )

    def _revert(self, fork: Fork) -> None:
        for nodes, states in reversed(fork.nodes):
            set_states(self._ledger, nodes, states)
        if fork.pods:
            pods, nodes, held, started = map(np.concatenate, zip(*fork.pods, strict=True))
            first = np.sort(np.unique(pods, return_index=True)[1])
            self._move(pods[first], nodes[first], held[first])
            self._bindings.started[pods[first]] = started[first]

    @functools.cached_property
    def _shapes_in_affinity(self) -> list[int]:
        bound = set()
        for number, shape in enumerate(self._shapes.shapes):
            for term in shape.spec.affinity.pod_affinity.required:
                bound |= {number, *self._shape_index.targeted(term, shape)}
        return sorted(bound)

    @functools.cached_property
    def _preemption_arrays(self) -> tuple[preemption.Budgets, preemption.Candidates, int]:
        """The budgets, space to work in, and the lowest priority of any pod."""
        running = self._bindings.shape[np.flatnonzero(self._first_nodes != NO_NODE)]
        by_shape = np.bincount(running, minlength=len(self._shapes.shapes))
        pods, evicted, victims = np.zeros((3, len(self.pods)), np.int32)
        return (
            budget_arrays(self.cluster.budgets, self._shape_index, by_shape),
            preemption.Candidates(pods, np.zeros(len(pods), np.uint8), evicted, victims),
            int(self._bindings.priority.min()),
        )


_BY_POD = tuple(name for name in Bindings._fields if name not in ("first", "clock"))


def _with_pods(bindings: Bindings, pods: Any) -> Bindings:
    return bindings._replace(**{name: getattr(bindings, name)[pods] for name in _BY_POD})


def _start_ranks(pods: Sequence[Pod]) -> Longs:
    """A pod with no start time counts as just started. Equal times keep input order."""
    times = [pod.started or "~" for pod in pods]
    ranks = np.zeros(len(pods), np.int64)
    ranks[sorted(range(len(pods)), key=times.__getitem__)] = np.arange(len(pods))
    return ranks


def _profiles_in_use(
    shapes: Sequence[Shape], main: SchedulerProfile, cluster: Cluster
) -> tuple[list[SchedulerProfile], Ints]:
    """`main` and the profiles that shapes name, and each shape's index into them."""
    known = {main.scheduler_name: main, **other_profiles(cluster, main)}
    numbers: Numbering[str] = Numbering({main.scheduler_name: 0})
    names = (shape.spec.scheduler for shape in shapes)
    by_shape = [numbers[name] if name in known else 0 for name in names]
    return [known[name] for name in numbers], int32s(by_shape)
