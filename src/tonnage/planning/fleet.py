"""Nodes that can be opened and closed, each with the pods that come with it."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from tonnage.engine import reasons
from tonnage.engine.cycle import BEST_SCORE
from tonnage.engine.kernel import Floats
from tonnage.engine.ledger import ABSENT, NO_NODE, PODS_ROW, UP
from tonnage.model.node import Node
from tonnage.planning.demand import Demand
from tonnage.planning.layout import Layout, Unplaced
from tonnage.scheduling import messages
from tonnage.scheduling.caveats import cluster_profile
from tonnage.scheduling.interning import Numbering
from tonnage.scheduling.nearest import beyond_reach
from tonnage.scheduling.pods import missing_daemons


class Fleet:
    """The `present` nodes start open and the `spare` ones closed."""

    def __init__(self, demand: Demand, present: Sequence[Node], spare: Sequence[Node] = ()) -> None:
        self.nodes = [*present, *spare]
        pods = [*demand.pods, *missing_daemons(demand.agents, spare)]
        self._lasting = len(pods)
        self.surges: dict[str, range] = {}
        for workload, extra in demand.surges.items():
            self.surges[workload] = range(len(pods), len(pods) + len(extra))
            pods += extra
        cluster = demand.cluster
        self.scheduler = demand.scheduler(cluster, self.nodes, pods, cluster_profile(cluster))
        self.prices = np.array([node.hourly_price or 0 for node in self.nodes])

        position = self.scheduler.node_index.position
        self._daemons: dict[int, list[int]] = defaultdict(list)
        self.ordinary: list[int] = []
        for index, pod in enumerate(pods[: self._lasting]):
            if pod.per_node:
                self._daemons[position[pod.node or pod.pinned_to or ""]].append(index)
            else:
                self.ordinary.append(index)
        self._oversized = self._drop_oversized_daemons()
        kinds: Numbering[tuple[object, ...]] = Numbering()
        self._kind_of = [kinds[node.type_name, node.zone, node.taints] for node in self.nodes]
        self.open(range(len(present)))
        self.close(range(len(present), len(self.nodes)))

    def _drop_oversized_daemons(self) -> dict[int, list[int]]:
        """By node, the per-node pods that would not fit even with no ordinary pod there."""
        scheduler, oversized = self.scheduler, defaultdict(list)
        for node, daemons in self._daemons.items():
            free = scheduler.ledger.allocatable[:, node]
            if (scheduler.sizes.request[scheduler.roster.size[daemons]].sum(axis=0) <= free).all():
                continue
            for pod in sorted(daemons, key=lambda pod: scheduler.pods[pod].node is None):
                if (scheduler.request_of(pod) <= free).all():
                    free = free - scheduler.request_of(pod)
                else:
                    oversized[node].append(pod)
                    daemons.remove(pod)
        scheduler.move([pod for pods in oversized.values() for pod in pods], NO_NODE)
        return dict(oversized)

    @functools.cached_property
    def shapes_in_affinity(self) -> list[int]:
        """The shapes that must be near other pods, and those that they must be near."""
        index, bound = self.scheduler.shape_index, set()
        for number, shape in enumerate(index.shapes):
            for term in shape.spec.affinity.pod_affinity.required:
                bound |= {number, *index.targeted(term, shape)}
        return sorted(bound)

    def open(self, nodes: Iterable[int]) -> None:
        chosen = list(nodes)
        daemons = [(pod, node) for node in chosen for pod in self._daemons.get(node, ())]
        self.scheduler.move([pod for pod, _ in daemons], [node for _, node in daemons])
        self.scheduler.set_state(chosen, UP)

    def close(self, nodes: Iterable[int]) -> None:
        """Other pods stay counted on them until they are moved."""
        chosen = list(nodes)
        daemons = [pod for node in chosen for pod in self._daemons.get(node, ())]
        self.scheduler.move(daemons, NO_NODE)
        self.scheduler.set_state(chosen, ABSENT)

    def open_nodes(self) -> list[int]:
        return np.flatnonzero(self.scheduler.ledger.state == UP).tolist()

    def fullness(self) -> Floats:
        """Each node's requested share of its scarcest resource."""
        ledger = self.scheduler.ledger
        return np.asarray((ledger.requested / np.maximum(ledger.allocatable, 1)).max(axis=0))

    def residents(self, node: int) -> list[int]:
        """Its pods that would need another node."""
        pods = self.scheduler.pods
        return [pod for pod in self.scheduler.pods_on(node) if not pods[pod].per_node]

    def waiting(self) -> list[int]:
        pods = np.array(self.ordinary, np.int64)
        return pods[self.scheduler.node_of[pods] == NO_NODE].tolist()  # type: ignore[no-any-return]

    def retry_waiting(self) -> None:
        """Opening, closing or emptying a node can let in a pod that had no place."""
        if waiting := self.waiting():
            self.scheduler.place_with_retries(waiting)

    def could_hold(self, pod: int, nodes: Sequence[int]) -> list[int]:
        """Those of the nodes whose labels, taints and size allow the pod."""
        sizes, size = self.scheduler.sizes, self.scheduler.roster.size[pod]
        chosen = np.array(nodes, np.int64)
        allowed = sizes.refusals[sizes.node_class[size], chosen] == reasons.FEASIBLE
        large = self.scheduler.ledger.allocatable[:, chosen] >= sizes.request[size][:, None]
        return chosen[allowed & large.all(axis=0)].tolist()  # type: ignore[no-any-return]

    def place_growing(
        self, queue: Sequence[int], mode: int = BEST_SCORE, lost: Collection[int] = ()
    ) -> list[int]:
        """Place the pods, opening closed nodes where that helps. Returns those that are left.

        The `lost` nodes stay closed.
        """
        scheduler = self.scheduler
        left = scheduler.place_with_retries(queue, mode)
        hopeless: set[tuple[int, int]] = set()
        while hopeful := [pod for pod in left if scheduler.likeness(pod) not in hopeless]:
            if self._open_for(hopeful, lost):
                left = scheduler.place_with_retries(left, mode)
            else:
                hopeless.add(scheduler.likeness(hopeful[0]))
        return left

    def _open_for(self, pods: Sequence[int], lost: Collection[int]) -> bool:
        """Open nodes of the kind that takes the first pod, and the rest at the least cost."""
        scheduler = self.scheduler
        closed = np.flatnonzero(scheduler.ledger.state == ABSENT).tolist()
        kinds: dict[int, list[int]] = defaultdict(list)
        for node in self.could_hold(pods[0], [node for node in closed if node not in lost]):
            kinds[self._kind_of[node]].append(node)
        if not kinds:
            return False
        in_zone = Counter(self.nodes[node].zone for node in self.open_nodes())
        # Pods that need no GPU must not decide how many GPU nodes are opened.
        special = scheduler.sizes.request[scheduler.roster.size[pods], PODS_ROW + 1 :] > 0
        alike = np.array(pods)[(special == special[0]).all(axis=1)].tolist()
        options = []
        for nodes in kinds.values():
            wanted = self._nodes_for(alike, nodes[0])
            cost = self.prices[nodes[0]] * max(1, math.ceil(wanted))
            options.append((cost, in_zone[self.nodes[nodes[0]].zone], nodes, wanted))
        for _, _, nodes, wanted in sorted(options):
            self.open(nodes[:1])
            if scheduler.refusals(pods[0])[nodes[0]] == reasons.FEASIBLE:
                # A part of the estimate at a time, so that zones take turns and none overshoots.
                self.open(nodes[1 : int(wanted / 4)])
                return True
            self.close(nodes[:1])
        return False

    def _nodes_for(self, pods: Sequence[int], node: int) -> float:
        """How many nodes like this one the pods that it could hold would fill."""
        sizes, capacity = self.scheduler.sizes, self.scheduler.ledger.allocatable[:, node]
        size = self.scheduler.roster.size[pods]
        request = sizes.request[size]
        held = (sizes.refusals[sizes.node_class[size], node] == 0) & (request <= capacity).all(
            axis=1
        )
        return float((request[held].sum(axis=0) / np.maximum(capacity, 1)).max())

    def why_unplaced(self, pod: int) -> str:
        scheduler = self.scheduler
        if self.could_hold(pod, range(len(self.nodes))):
            return messages.unavailable(scheduler.refusals(pod), scheduler.resources)
        return beyond_reach(scheduler.pods[pod], self.nodes)

    def layout(self) -> Layout:
        self.retry_waiting()
        scheduler, nodes = self.scheduler, self.nodes
        homes = scheduler.node_of[: self._lasting].tolist()
        pods = [
            replace(pod, node=nodes[home].name)
            for pod, home in zip(scheduler.pods, homes, strict=False)
            if home != NO_NODE
        ]
        causes: dict[tuple[int, int], str] = {}
        unplaced = []
        for index in self.waiting():
            likeness, pod = scheduler.likeness(index), scheduler.pods[index]
            if likeness not in causes:
                causes[likeness] = self.why_unplaced(index)
            unplaced.append(Unplaced(pod.key, pod.workload, causes[likeness]))
        for node in self.open_nodes():
            for pod in (scheduler.pods[index] for index in self._oversized.get(node, ())):
                reason = f"a node of type {nodes[node].type_name} is too small for it"
                unplaced.append(Unplaced(pod.key, pod.workload, reason))
        return Layout([nodes[node] for node in self.open_nodes()], pods, unplaced)
