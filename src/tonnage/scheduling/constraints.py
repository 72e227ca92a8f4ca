"""Turns host ports, shared volumes, spread and pod affinity into rules and terms over counters."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tonnage.engine import reasons
from tonnage.engine.filter import Constraints, PodRules
from tonnage.engine.scratch import new_scratch
from tonnage.engine.topology import BLOCK, NO_ROW, Topology, blocks_for, new_counts
from tonnage.model.cluster import Cluster
from tonnage.model.constraints import NO_AFFINITY, PodAffinityTerm, SpreadConstraint
from tonnage.model.container import HostPort
from tonnage.model.scheduler_profile import SchedulerProfile
from tonnage.model.selectors import HOSTNAME, ZONE, Selector, equal_to, selects
from tonnage.model.storage import ClaimKey
from tonnage.scheduling.interning import Numbering, RowTable, columns, int32s, joined, starts
from tonnage.scheduling.node_classes import Mask, NodeClass, NodeIndex
from tonnage.scheduling.shapes import Shape, ShapeIndex, with_label_keys

#: A topology key under which every node is a domain of its own.
_EACH_NODE = ""
#: The same for nodes with a hostname. Spread scores them so even where two have the same one.
_EACH_HOST = " "
#: A key under which all nodes are one domain.
_WHOLE_CLUSTER = "*"
_ALL_NODES = 0

_BUILT_IN_SPREAD = (
    SpreadConstraint(3, HOSTNAME, "ScheduleAnyway"),
    SpreadConstraint(5, ZONE, "ScheduleAnyway"),
)

#: By the shapes that a term is about and its key: an amount for each shape that has such a term.
_Holders = dict[tuple[frozenset[int], str], Counter[int]]
#: Its attach limit and its claim.
_SharedVolume = tuple[str, ClaimKey]


class Rule(NamedTuple):
    """One entry of `PodRules`."""

    kind: int
    counter: int
    matches_self: int = 0
    max_skew: int = 0
    min_domains: int = 0
    own_volumes: int = 0


class Term(NamedTuple):
    """One entry of a score plugin's `Terms`."""

    counter: int
    value: int


class _Counters:
    """The distinct pod counts that rules and score terms need."""

    def __init__(self, index: NodeIndex) -> None:
        self._index = index
        self._keys: Numbering[str] = Numbering()
        self._scopes = RowTable(index.everywhere().astype(np.uint8))
        self._counters: Numbering[tuple[frozenset[int], int, int, _SharedVolume | None]] = (
            Numbering()
        )

    def scope(self, nodes: Mask) -> int:
        return self._scopes.number(nodes)

    def of(self, shapes: frozenset[int], key: str, scope: int = _ALL_NODES) -> int:
        """The counter of these shapes' pods, by the key's domains, on the scope's nodes."""
        return self._counters[shapes, self._keys[key], scope, None]

    def of_volume(self, shapes: frozenset[int], volume: _SharedVolume) -> int:
        """The counter that charges a node for the volume while any of its pods is there."""
        return self._counters[shapes, self._keys[_EACH_NODE], _ALL_NODES, volume]

    def members(self, counters: set[int]) -> list[frozenset[int]]:
        return [shapes for (shapes, *_), number in self._counters.items() if number in counters]

    def topology(self, shape_count: int, resources: Sequence[str]) -> Topology:
        node_count = len(self._index.nodes)
        domains = np.zeros((len(self._keys), node_count), np.uint32)
        domain_count = np.zeros(len(self._keys), np.int32)
        per_node = np.zeros(len(self._keys), np.uint8)
        own_domains = np.arange(1, node_count + 1)
        for number, key in enumerate(self._keys):
            if key == _WHOLE_CLUSTER:
                domains[number], domain_count[number] = 1, 2
                continue
            values, codes = self._index.label_values(HOSTNAME if key == _EACH_HOST else key)
            present = self._index.everywhere() if key == _EACH_NODE else codes > 0
            alone = key in (_EACH_NODE, _EACH_HOST) or len(values) - 1 == node_count
            domains[number] = own_domains * present if alone else codes
            domain_count[number] = node_count + 1 if alone else len(values)
            per_node[number] = alone
        memberships: list[list[int]] = [[] for _ in range(shape_count)]
        for counter, (shapes, *_) in enumerate(self._counters):
            for shape in shapes:
                memberships[shape].append(counter)
        keys = int32s([key for _, key, _, _ in self._counters])
        by_node, blocks = per_node[keys] > 0, blocks_for(node_count + 1)
        offsets = np.cumsum(np.append(BLOCK, np.where(by_node, blocks, domain_count[keys])))
        blocks_used = blocks_for(int(offsets[-1]))
        return Topology(
            domains,
            domain_count,
            per_node,
            np.arange(-1, node_count, dtype=np.int32),
            self._scopes.array(),
            keys,
            int32s([scope for _, _, scope, _ in self._counters]),
            offsets,
            np.zeros(len(keys), np.int64),
            int32s([resources.index(each[0]) if each else NO_ROW for *_, each in self._counters]),
            new_counts((blocks_used + int(by_node.sum()) * blocks) * BLOCK),
            np.array([blocks_used], np.int64),
            starts(memberships),
            joined(memberships),
        )


class RuleBuilder:
    """For each shape: its rules in filter order, its soft spread and its pod affinity scores."""

    def __init__(
        self,
        cluster: Cluster,
        profiles: Sequence[SchedulerProfile],
        nodes: NodeIndex,
        shapes: ShapeIndex,
        classes: Sequence[NodeClass],
    ) -> None:
        """`profiles` and `classes` are by shape."""
        self._profiles, self._nodes, self._shapes, self._classes = profiles, nodes, shapes, classes
        self._scopes: dict[tuple[object, ...], int] = {}
        self._counters = _Counters(nodes)
        self.rules: list[list[Rule]] = [[] for _ in classes]
        self.spread: list[list[Term]] = [[] for _ in classes]
        self.pod_affinity: list[list[Term]] = [[] for _ in classes]
        self.spread_needs_keys = [True] * len(classes)

        self._add_ports(("main", "sidecar") if cluster.version.checks_sidecar_ports else ("main",))
        self._add_shared_volumes()
        defaults = self._default_selectors(cluster)
        for number, shape in enumerate(shapes.shapes):
            self._add_spread(number, shape, defaults[number])
            if shape.spec.affinity is not NO_AFFINITY:
                self._add_own_affinity(number, shape)
        self._add_others_affinity()

    def constraints(self, resources: Sequence[str]) -> Constraints:
        """With no pod counted yet. One more shape, the last, has no rule and is in no counter.

        `resources` are the rows of the ledger.
        """
        rules = [*self.rules, []]
        arrays = PodRules(starts(rules), *columns(rules, len(Rule._fields)))
        scratch = new_scratch(len(self._nodes.nodes), len(arrays.kind))
        return Constraints(arrays, self._counters.topology(len(rules), resources), scratch)

    def preferred_rules(self, number: int) -> list[Rule]:
        """The soft spread and pod affinity that the shape itself states, as if they were hard."""
        shape = self._shapes.shapes[number]
        soft = [each for each in shape.spec.spread if not each.hard]
        rules = []
        for constraint, (counter, max_skew) in zip(soft, self.spread[number], strict=False):
            selector = constraint.label_selector
            is_own = selector is not None and selects(selector.requirements, shape.labels)
            rules.append(Rule(reasons.SPREAD, counter, is_own, max_skew, 1))
        own_terms = zip(_preferences(shape), self.pod_affinity[number], strict=False)
        for (term, weight), (counter, _) in own_terms:
            kind = reasons.POD_AFFINITY if weight > 0 else reasons.ANTI_AFFINITY
            rules.append(Rule(kind, counter, number in self._shapes.targeted(term, shape)))
        return rules

    def entangled(self) -> Mask:
        """[shape]: whether it has a rule, or a rule counts it."""
        found = np.array([bool(each) for each in self.rules], bool)
        for shapes in self._counters.members(
            {rule.counter for each in self.rules for rule in each}
        ):
            found[list(shapes)] = True
        return found

    def _add_ports(self, roles: Sequence[str]) -> None:
        users: dict[int, list[tuple[HostPort, int]]] = defaultdict(list)
        wanted: dict[int, list[HostPort]] = defaultdict(list)
        for number, shape in enumerate(self._shapes.shapes):
            for container in shape.spec.containers:
                for port in container.host_ports if container.role in roles else ():
                    users[port.port].append((port, number))
                    wanted[number].append(port)
        counters: dict[HostPort, int] = {}
        for number, ports in wanted.items():
            for port in ports:
                if port not in counters:
                    rivals = (user for held, user in users[port.port] if port.conflicts_with(held))
                    counters[port] = self._counters.of(frozenset(rivals), _EACH_NODE)
                self.rules[number].append(Rule(reasons.PORTS, counters[port]))

    def _add_shared_volumes(self) -> None:
        shapes = self._shapes.shapes
        rivals: dict[ClaimKey, set[int]] = defaultdict(set)
        sharers: dict[_SharedVolume, set[int]] = defaultdict(set)
        for number, shape in enumerate(shapes):
            for claim in shape.volumes.exclusive:
                rivals[claim].add(number)
            for volume in shape.volumes.shared:
                if volume[0] in self._nodes.attach_limits:
                    sharers[volume].add(number)
        for users in rivals.values():
            counter = self._counters.of(frozenset(users), _WHOLE_CLUSTER)
            for number in users:
                self.rules[number].append(Rule(reasons.CLAIM_IN_USE, counter))
        for volume, users in sharers.items():
            counter = self._counters.of_volume(frozenset(users), volume)
            for number in users:
                own = shapes[number].volumes.own.count(volume[0])
                self.rules[number].append(Rule(reasons.VOLUME_LIMIT, counter, own_volumes=own))

    def _default_selectors(self, cluster: Cluster) -> list[Selector]:
        """The selectors of the Services and the controller that each shape belongs to."""
        selectors: list[Selector] = [
            cluster.owner_selectors.get((shape.namespace, shape.owner), ()) if shape.owner else ()
            for shape in self._shapes.shapes
        ]
        for namespace, labels in cluster.services:
            selector = equal_to(labels)
            for number in self._shapes.selected(namespace, selector):
                selectors[number] += selector
        return selectors

    def _add_spread(self, number: int, shape: Shape, default_selector: Selector) -> None:
        constraints, profile = shape.spec.spread, self._profiles[number]
        if not constraints and default_selector:
            stated = profile.default_spread
            constraints = _BUILT_IN_SPREAD if stated is None else stated
            self.spread_needs_keys[number] = stated is not None
        for constraint in constraints:
            selector: Selector | None = default_selector
            if shape.spec.spread:
                selector = with_label_keys(
                    constraint.label_selector, shape.labels, constraint.match_label_keys
                )
            matching = self._shapes.selected(shape.namespace, selector)
            # kube-scheduler counts no pods for an empty selector, though the pod matches it.
            counted = self._shapes.not_terminating(matching) if selector else frozenset()
            needed = constraints if self.spread_needs_keys[number] else ()
            keys = [each.topology_key for each in needed if each.hard == constraint.hard]
            scope = self._scope(number, constraint, keys)
            key = constraint.topology_key
            if constraint.hard:
                counter = self._counters.of(counted, key, scope)
                bounds = constraint.max_skew, constraint.min_domains
                self.rules[number].append(
                    Rule(reasons.SPREAD, counter, number in matching, *bounds)
                )
            elif "PodTopologySpread" in profile.score_weights:
                counter = self._counters.of(counted, _EACH_HOST if key == HOSTNAME else key, scope)
                self.spread[number].append(Term(counter, constraint.max_skew))

    def _scope(self, number: int, constraint: SpreadConstraint, keys: Sequence[str]) -> int:
        """The nodes whose pods and domains a constraint takes into account."""
        node_class = self._classes[number]
        policies = constraint.node_affinity_policy, constraint.node_taints_policy
        identity = node_class.number, policies, *keys
        if identity not in self._scopes:
            nodes = self._nodes.everywhere()
            if constraint.node_affinity_policy == "Honor":
                nodes &= node_class.selected
            if constraint.node_taints_policy == "Honor":
                nodes &= node_class.tolerated
            for key in keys:
                nodes &= self._nodes.having(key)
            self._scopes[identity] = self._counters.scope(nodes)
        return self._scopes[identity]

    def _add_own_affinity(self, number: int, shape: Shape) -> None:
        affinity, targeted = shape.spec.affinity, self._shapes.targeted
        if required := affinity.pod_affinity.required:
            hosts = frozenset.intersection(*(targeted(term, shape) for term in required))
            for term in required:
                counter = self._counters.of(hosts, term.topology_key)
                self.rules[number].append(Rule(reasons.POD_AFFINITY, counter, number in hosts))
        for term in affinity.pod_anti_affinity.required:
            counter = self._counters.of(targeted(term, shape), term.topology_key)
            self.rules[number].append(Rule(reasons.ANTI_AFFINITY, counter))
        for term, weight in _preferences(shape):
            counter = self._counters.of(targeted(term, shape), term.topology_key)
            self.pod_affinity[number].append(Term(counter, weight))

    def _add_others_affinity(self) -> None:
        """Pods that are already placed repel and attract the pods that their terms are about."""
        repelling: _Holders = defaultdict(Counter)
        needing: _Holders = defaultdict(Counter)
        preferring: _Holders = defaultdict(Counter)
        targeted = self._shapes.targeted
        for number, shape in enumerate(self._shapes.shapes):
            if (affinity := shape.spec.affinity) is NO_AFFINITY:
                continue
            for term in affinity.pod_anti_affinity.required:
                repelling[targeted(term, shape), term.topology_key][number] += 1
            for term in affinity.pod_affinity.required:
                needing[targeted(term, shape), term.topology_key][number] += 1
            for term, weight in _preferences(shape):
                preferring[targeted(term, shape), term.topology_key][number] += weight

        for (targets, key), owners in repelling.items():
            counter = self._counters.of(frozenset(owners), key)
            for target in targets:
                # The target's own rule on the same counter would always fail first.
                if Rule(reasons.ANTI_AFFINITY, counter) not in self.rules[target]:
                    self.rules[target].append(Rule(reasons.EXISTING_ANTI_AFFINITY, counter))
        for target, counter, weight in self._credits(preferring):
            self.pod_affinity[target].append(Term(counter, weight))
        for target, counter, terms in self._credits(needing):
            weight = terms * self._profiles[target].hard_pod_affinity_weight
            self.pod_affinity[target].append(Term(counter, weight))

    def _credits(self, holders: _Holders) -> Iterator[tuple[int, int, int]]:
        """Each target, with a counter of the pods that give it the same amount, and that amount."""
        for (targets, key), amounts in holders.items():
            for amount in set(amounts.values()) - {0} if targets else ():
                owners = frozenset(owner for owner, each in amounts.items() if each == amount)
                counter = self._counters.of(owners, key)
                yield from ((target, counter, amount) for target in targets)


def _preferences(shape: Shape) -> list[tuple[PodAffinityTerm, int]]:
    affinity = shape.spec.affinity
    liked = [(each.term, each.weight) for each in affinity.pod_affinity.preferred]
    return liked + [(each.term, -each.weight) for each in affinity.pod_anti_affinity.preferred]


def no_constraints(node_count: int) -> Constraints:
    """For pods that have no rules about each other. They all have shape 0."""
    rules = PodRules(starts([[]]), *columns([], len(Rule._fields)))
    topology = _Counters(NodeIndex([])).topology(1, ())
    return Constraints(rules, topology, new_scratch(node_count, 0))
