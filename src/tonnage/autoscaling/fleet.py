"""The nodes of a replay: what the pools offer, which nodes are up, and the stock on standby."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonnage.autoscaling.settings import Pools, node_requirements
from tonnage.engine.kernel import Floats, Ints, Longs
from tonnage.engine.ledger import GPU_ROW
from tonnage.engine.node_claims import Offerings
from tonnage.errors import InputError
from tonnage.model.cluster import Cluster
from tonnage.model.node import MAX_NODES, Node, NodeType
from tonnage.model.node_labels import capacity_type, describes_type
from tonnage.model.resources import CPU, MEMORY, PODS
from tonnage.model.selectors import GPU_MEMORY, GPU_MODEL
from tonnage.scheduling.interning import Numbering, int32s
from tonnage.scheduling.node_claims import ClaimSolver, offering_arrays
from tonnage.scheduling.snapshot import ClusterSnapshot
from tonnage.scheduling.state import amount_matrix

#: The pool of a node that no autoscaler owns.
FIXED = -1

_SIZE = (CPU, MEMORY, PODS)
_FIRST_STOCK = 4
_NODE_FIELDS = np.dtype(
    [
        ("pool", np.int32),
        ("up", bool),
        ("spot", bool),
        #: Whether its price is an estimate.
        ("estimated", bool),
        #: In seconds: when it was launched, and when a pod last came or went.
        ("launched", np.float64),
        ("last_event", np.float64),
        #: Stands for its name, by which Karpenter orders nodes.
        ("name_rank", np.float64),
    ],
    align=True,
)


class Offering(NamedTuple):
    """One type of one pool in one zone."""

    pool: int
    node_type: NodeType
    zone: str
    #: Equal for offerings that pods can tell apart only by size.
    kind: int

    def node(self, name: str) -> Node:
        return self.node_type.node(name, self.zone or None)


def list_offerings(cluster: Cluster, pools: Pools) -> list[Offering]:
    """Pool by pool. Kinds keep a catalogue of a thousand types down to a few standby nodes."""
    asked = [each for each in node_requirements(cluster) if describes_type(each.key)]
    keys = [key for key in _topology_keys(cluster) | {GPU_MODEL, GPU_MEMORY} if describes_type(key)]
    kinds: Numbering[object] = Numbering()
    offerings = []
    for number, managed in enumerate(pools.managed):
        for node_type in managed.pool.node_types:
            labels = node_type.labels
            look = (
                frozenset(item for item in labels.items() if not describes_type(item[0])),
                tuple(each.accepts(labels.get(each.key)) for each in asked),
                tuple(labels.get(key) for key in keys),
                frozenset(item for item in node_type.allocatable.items() if item[0] not in _SIZE),
                node_type.taints,
            )
            offerings += [
                Offering(number, node_type, zone, kinds[number, zone, look])
                for zone in managed.pool.zones_of(node_type)
            ]
    return offerings


def _topology_keys(cluster: Cluster) -> set[str]:
    keys: set[str] = set()
    for spec in [each.template for each in cluster.workloads] + [pod.spec for pod in cluster.pods]:
        keys.update(constraint.topology_key for constraint in spec.spread)
        for affinity in (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity):
            terms = (*affinity.required, *(each.term for each in affinity.preferred))
            keys.update(term.topology_key for term in terms)
    return keys


class Fleet:
    """Launches and removes the nodes of a snapshot, and keeps what autoscalers know of each."""

    def __init__(
        self,
        snapshot: ClusterSnapshot,
        pools: Pools,
        start_seconds: float,
        random: np.random.Generator,
    ) -> None:
        self._snapshot, self._pools, self._random = snapshot, pools, random
        self.offerings = list_offerings(snapshot.cluster, pools)
        #: A record of `_NODE_FIELDS` for each node of the snapshot.
        self.nodes: NDArray[Any] = np.zeros(len(snapshot.nodes), _NODE_FIELDS)
        self.launches = Counter[int]()
        #: By the price that is lacking, the types that have run without it.
        self.unpriced: dict[str, set[str]] = defaultdict(set)
        pool_of = {name: pool for pool, each in enumerate(pools.managed) for name in each.members}
        for index, node in enumerate(snapshot.nodes):
            self._register(index, pool_of.get(node.name, FIXED), start_seconds)
        self.nodes["up"] = True
        #: By pool, the nodes that are up.
        self.sizes = Counter[int](self.nodes["pool"].tolist())

        #: A standby node has the largest size of its kind, so that it gets all its daemons.
        self._models = {
            each.kind: each
            for each in sorted(self.offerings, key=lambda o: o.node_type.allocatable.get(CPU, 0))
        }
        self._kind_of: dict[int, int] = {}
        self._stock: dict[int, list[int]] = defaultdict(list)
        self._made = Counter[int]()
        self._solver: ClaimSolver | None = None
        self._add_standby(dict.fromkeys(sorted(self._models), 1 + _FIRST_STOCK))
        #: By kind, a node that is never launched.
        self._templates = {kind: stock.pop() for kind, stock in self._stock.items()}

    def solver(self) -> ClaimSolver:
        if self._solver is None:
            heeds = self._pools.karpenter.heeds_preferences
            self._solver = ClaimSolver(self._snapshot, len(self.offerings), heed_preferences=heeds)
        return self._solver

    def offered_by(self, pools: Iterable[int]) -> list[list[int]]:
        return [[n for n, each in enumerate(self.offerings) if each.pool == p] for p in pools]

    def arrays(
        self,
        by_pool: Sequence[Sequence[int]],
        capacity: Floats,
        min_values: tuple[Ints, Ints] | None = None,
    ) -> Offerings:
        """These offerings for the solver. They stay valid as the snapshot grows."""
        snapshot = self._snapshot
        chosen = [self.offerings[number] for numbers in by_pool for number in numbers]
        templates = int32s([self._templates[each.kind] for each in chosen])
        room = snapshot.state.allocatable[:, templates].T.copy()
        room[:, :GPU_ROW] = amount_matrix([each.node_type.allocatable for each in chosen], _SIZE).T
        for template in np.unique(templates).tolist():
            room[templates == template] -= snapshot.daemon_requests(template)
        prices = np.array([each.node_type.hourly_price or 0 for each in chosen], np.float64)
        spot = np.array(
            [capacity_type(each.node_type.labels) == "spot" for each in chosen], np.uint8
        )
        sizes = list(map(len, by_pool))
        return offering_arrays(sizes, room, templates, prices, spot, capacity, min_values)

    def members(self, pool: int) -> Longs:
        return np.flatnonzero(self.nodes["up"] & (self.nodes["pool"] == pool))

    def reserve(self, offerings: Sequence[int], now: float) -> list[int]:
        """A standby node for each of the offerings, ready for `start`."""
        wanted = Counter(self.offerings[number].kind for number in offerings)
        if any(count > len(self._stock[kind]) for kind, count in wanted.items()):
            # Adding nodes is slow, so every kind that is running low is stocked up at once.
            low = [
                k for k, made in self._made.items() if len(self._stock[k]) < wanted[k] + made // 4
            ]
            self._add_standby({kind: wanted[kind] + self._made[kind] // 2 for kind in low})
        nodes = []
        for number in offerings:
            offering = self.offerings[number]
            nodes.append(node := self._stock[offering.kind].pop())
            self._snapshot.resize_standby(node, offering.node(self._snapshot.nodes[node].name))
            self._register(node, offering.pool, now)
            self.launches[offering.pool] += 1
        return nodes

    def start(self, node: int) -> None:
        self._snapshot.restore_nodes([node])
        self.nodes["up"][node] = True
        self.sizes[int(self.nodes["pool"][node])] += 1

    def retire(self, nodes: Sequence[int]) -> None:
        """For nodes that are off the snapshot. Those of the input never come back."""
        for node in nodes:
            self.nodes["up"][node] = False
            self.sizes[int(self.nodes["pool"][node])] -= 1
            if node in self._kind_of:
                self._stock[self._kind_of[node]].append(node)

    def _register(self, index: int, pool: int, now: float) -> None:
        node = self._snapshot.nodes[index]
        if lacking := self._pools.prices.lacks(node):
            self.unpriced[lacking].add(node.type_name)
        is_spot = capacity_type(node.labels) == "spot"
        self.nodes[index] = pool, False, is_spot, bool(lacking), now, now, self._random.random()

    def _add_standby(self, counts: dict[int, int]) -> None:
        first = len(self.nodes)
        kinds = [kind for kind, count in counts.items() for _ in range(count)]
        if first + len(kinds) > 2 * MAX_NODES:
            raise InputError(f"the replay would need more than {MAX_NODES:,} nodes")
        added = []
        for index, kind in enumerate(kinds, first):
            model = self._models[kind]
            added.append(model.node(f"{self._pools.managed[model.pool].pool.name}/{index}"))
            self._kind_of[index] = kind
            self._stock[kind].append(index)
        self._made.update(kinds)
        if added:
            self._snapshot.add_nodes(added, standby=True)
        self.nodes = np.concatenate([self.nodes, np.zeros(len(kinds), _NODE_FIELDS)])
        self._solver = None
