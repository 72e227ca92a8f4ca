"""Which autoscaler owns which nodes, and what each pool can launch: as stated, or inferred."""

import dataclasses
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from tonnage.autoscaling.options import (
    ClusterAutoscalerOptions,
    KarpenterOptions,
    cluster_autoscaler_options,
    controller_of,
    karpenter_options,
)
from tonnage.autoscaling.prices import PriceList
from tonnage.model.catalog import InstanceType
from tonnage.model.cluster import Cluster
from tonnage.model.constraints import Taint
from tonnage.model.node import MAX_NODES, Node, NodePool, NodeType
from tonnage.model.node_autoscalers import (
    CLUSTER_AUTOSCALER_IMAGES,
    PRIORITY_CONFIG_MAP,
    STATUS_CONFIG_MAP,
    KarpenterPool,
    NodeGroup,
)
from tonnage.model.node_labels import (
    KARPENTER_POOL,
    capacity_type,
    describes_type,
    pool_name,
    type_labels,
)
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.result import Doubt
from tonnage.model.selectors import ARCH, HOSTNAME, OS, ZONE, Labels, Requirement, equal_to, selects
from tonnage.model.wording import some

CAPACITY_TYPE = "karpenter.sh/capacity-type"

_ASSUMED_ZONES = ("zone-a", "zone-b", "zone-c")
_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
_GET_POOLS = "kubectl get nodepools -o yaml"
_GET_STATUS = f"kubectl -n kube-system get configmap {STATUS_CONFIG_MAP} -o yaml"


@dataclass(frozen=True)
class ManagedPool:
    """A NodePool or node group: what it can launch, its rules, and today's nodes by name."""

    pool: NodePool
    rules: KarpenterPool | NodeGroup
    members: frozenset[str] = frozenset()
    inferred: bool = False


@dataclass(frozen=True)
class Pools:
    """A cluster's node autoscalers. A node that is in none of their pools is fixed."""

    managed: Sequence[ManagedPool]
    prices: PriceList
    karpenter: KarpenterOptions = field(default_factory=KarpenterOptions)
    cluster_autoscaler: ClusterAutoscalerOptions = field(default_factory=ClusterAutoscalerOptions)
    doubts: Sequence[Doubt] = ()


def is_autoscaled(cluster: Cluster) -> bool:
    """Whether the input shows a node autoscaler. A node group's label alone does not."""
    stated = cluster.karpenter_pools
    named = {node.labels[KARPENTER_POOL] for node in cluster.nodes if KARPENTER_POOL in node.labels}
    if named - stated.keys() or any(each.replicas is None for each in stated.values()):
        return True
    if cluster.node_groups is not None:
        members = _group_members(cluster.nodes, cluster.node_groups)
        return any(g.min_size < g.max_size and members[g.name] for g in cluster.node_groups)
    in_groups = any(pool_name(node.labels) for node in cluster.nodes)
    return in_groups and controller_of(cluster, CLUSTER_AUTOSCALER_IMAGES) is not None


def unmatched_groups(cluster: Cluster) -> list[str]:
    """The growing node groups in which no node is found, while some nodes are in no group."""
    groups = cluster.node_groups or ()
    members = _group_members(_machines(cluster), groups)
    return [
        g.name for g in groups if g.min_size < g.max_size and members[""] and not members[g.name]
    ]


def find_pools(cluster: Cluster, prices: PriceList) -> Pools:
    doubts: list[Doubt] = []
    machines = _machines(cluster)
    maker = _PoolMaker(cluster, machines, prices, doubts)
    managed = maker.karpenter_pools()
    others = [node for node in machines if KARPENTER_POOL not in node.labels]
    options = cluster_autoscaler_options(cluster)
    if cluster.node_groups is not None:
        managed += maker.stated_groups(others, cluster.node_groups)
    elif controller_of(cluster, CLUSTER_AUTOSCALER_IMAGES) or not managed:
        managed += maker.inferred_groups(others)
    if "priority" in options.expanders and not cluster.expander_priorities:
        reason = f"The priority expander's ConfigMap, {PRIORITY_CONFIG_MAP}, is not in the input"
        doubts.append(Doubt("autoscaler settings", f"{reason}, so all groups rank alike."))
    return Pools(managed, prices, karpenter_options(cluster), options, doubts)


def restated(cluster: Cluster, pools: Pools, rules: KarpenterPool) -> Pools:
    """The pools with other rules for the NodePool of that name."""
    machines = _machines(cluster)
    members = [node for node in machines if node.labels.get(KARPENTER_POOL) == rules.name]
    pool = _PoolMaker(cluster, machines, pools.prices, []).stated_pool(rules, members)
    managed = [
        pool if isinstance(each.rules, KarpenterPool) and each.rules.name == rules.name else each
        for each in pools.managed
    ]
    return dataclasses.replace(pools, managed=managed)


def pool_of_type(
    pool: NodePool, instance: InstanceType, labels: Labels, prices: PriceList
) -> NodePool:
    """A node group that launches another type, with these labels too."""
    [old] = pool.node_types
    made = replace(old, labels={**old.labels, **labels})
    if instance.name != old.name:
        kept = {key: value for key, value in made.labels.items() if not describes_type(key)}
        size = {"name": instance.name, "allocatable": instance.allocatable}
        made = replace(made, **size, labels=kept | type_labels(instance))
    return replace(pool, node_types=(replace(made, hourly_price=prices.price(made)),))


def without_removals(pools: Pools) -> Pools:
    """Autoscalers that add nodes for pending pods, and take none away."""
    never = {"consolidate_after_seconds": math.inf, "expire_after_seconds": math.inf}
    managed = [
        dataclasses.replace(each, rules=replace(each.rules, **never))
        if isinstance(each.rules, KarpenterPool)
        else each
        for each in pools.managed
    ]
    options = dataclasses.replace(pools.cluster_autoscaler, scales_down=False)
    return dataclasses.replace(pools, managed=managed, cluster_autoscaler=options)


def node_requirements(cluster: Cluster) -> set[Requirement]:
    """All that pods and volumes ask of a node's labels, or prefer."""
    specs = [each.template for each in cluster.workloads] + [pod.spec for pod in cluster.pods]
    found: set[Requirement] = set()
    selectors = [volume.node_affinity for volume in cluster.volumes.values()]
    for spec in {id(spec): spec for spec in specs}.values():
        affinity = spec.affinity.node_affinity
        found.update(equal_to(spec.node_selector), spec.foreign_platforms)
        found.update(e for each in affinity.preferred for e in each.preference.match_expressions)
        selectors.append(affinity.required)
    terms = (term for selector in selectors if selector for term in selector.terms)
    return found.union(each for term in terms for each in term.match_expressions)


class _PoolMaker:
    def __init__(
        self, cluster: Cluster, nodes: Sequence[Node], prices: PriceList, doubts: list[Doubt]
    ) -> None:
        self._cluster, self._nodes, self._prices, self._doubts = cluster, nodes, prices, doubts
        self._selected: dict[str, set[str]] = defaultdict(set)
        for each in node_requirements(cluster):
            self._selected[each.key].update(each.values)
        by_zone = _grouped(nodes, [node.zone for node in nodes])
        self._zone_labels = {zone: _place_labels(each) for zone, each in by_zone.items()}

    def karpenter_pools(self) -> list[ManagedPool]:
        stated = self._cluster.karpenter_pools
        members = _grouped(self._nodes, [node.labels.get(KARPENTER_POOL) for node in self._nodes])
        pools = [
            self.stated_pool(rules, members.get(name, []))
            for name, rules in stated.items()
            if rules.replicas is None
        ]
        if inferred := sorted(members.keys() - stated.keys()):
            reason = (
                f"Inferred from their nodes, with today's types, no limits and Karpenter's "
                f"defaults: NodePool {some(inferred, 6)}. To settle it, add: {_GET_POOLS}"
            )
            self._doubts.append(Doubt("autoscaler settings", reason))
        for name in inferred:
            kinds = {(node.type_name, capacity_type(node.labels)): node for node in members[name]}
            types = [self._type_like(node, members[name]) for node in kinds.values()]
            # Karpenter spreads over all its zones, even where few nodes show only some of them.
            pool = NodePool(name, tuple(types), tuple(sorted(self._zone_labels)) or ("",))
            pools.append(ManagedPool(pool, KarpenterPool(name), _names(members[name]), True))
        return pools

    def stated_groups(
        self, nodes: Sequence[Node], groups: Sequence[NodeGroup]
    ) -> list[ManagedPool]:
        members = _group_members(nodes, groups)
        if empty := [group.name for group in groups if group.max_size and not members[group.name]]:
            reason = f"No node in the input shows what the node groups {some(empty)} launch"
            self._doubts.append(Doubt("autoscaler settings", f"{reason}, so they never grow here."))
        return [self._group(each, members[each.name]) for each in groups if members[each.name]]

    def inferred_groups(self, nodes: Sequence[Node]) -> list[ManagedPool]:
        members = _grouped(nodes, [pool_name(node.labels) for node in nodes])
        if members:
            reason = (
                f"The node groups {some(sorted(members), 6)} are taken to scale from 1 node with "
                f"no maximum, under cluster-autoscaler. To settle it, add: {_GET_STATUS}"
            )
            self._doubts.append(Doubt("autoscaler settings", reason))
        return [
            self._group(NodeGroup(name, 1, MAX_NODES), each, inferred=True)
            for name, each in members.items()
        ]

    def _group(self, rules: NodeGroup, nodes: list[Node], inferred: bool = False) -> ManagedPool:
        [(usual, _)] = Counter(node.type_name for node in nodes).most_common(1)
        model = next(node for node in nodes if node.type_name == usual)
        zones = tuple(sorted({node.zone or "" for node in nodes}))
        name = pool_name(model.labels) or rules.name
        pool = NodePool(name, (self._type_like(model, nodes),), zones)
        return ManagedPool(pool, rules, _names(nodes), inferred)

    def _type_like(self, node: Node, pool: Sequence[Node]) -> NodeType:
        own = {k: v for k, v in node.labels.items() if describes_type(k) or k == CAPACITY_TYPE}
        taints = (each for each in node.lasting_taints if all(each in n.taints for n in pool))
        return self._type(node.type_name, node, _pool_labels(pool) | own, tuple(taints))

    def _type(
        self, name: str, size: Node | InstanceType, labels: Labels, taints: tuple[Taint, ...]
    ) -> NodeType:
        made = NodeType(name, size.allocatable, labels, taints, zone_labels=self._zone_labels)
        return replace(made, hourly_price=self._prices.price(made))

    def stated_pool(self, rules: KarpenterPool, nodes: Sequence[Node]) -> ManagedPool:
        seen = {node.type_name: node for node in nodes}
        todays = {} if self._prices.catalog else {node.type_name: node for node in self._nodes}
        sizes: dict[str, Node | InstanceType] = {**self._prices.catalog, **todays, **seen}
        facts = {name: self._type_labels(name, size) for name, size in sizes.items()}
        known = {key for name in sizes for key in type_labels(self._instance(name, sizes[name]))}
        on_type = [each for each in rules.requirements if describes_type(each.key)]
        unknown = {
            each.key
            for each in on_type
            if each.key not in known and not each.key.endswith(("gpu-name", "gpu-count"))
        }
        if unknown:
            reason = f"The NodePool {rules.name} asks for {some(sorted(unknown))}"
            self._doubts.append(
                Doubt(
                    "autoscaler settings",
                    f"{reason}, which a catalogue lacks; every type is let pass.",
                )
            )
        names = list(sizes)
        for each in on_type:
            names = [
                name
                for name in names
                if each.accepts(facts[name].get(each.key))
                or (each.key in unknown and each.key not in facts[name])
            ]
            if not names and sizes:
                raise rules.origin.error(self._unsatisfied(rules, each))
        if not sizes:
            raise rules.origin.error(self._unsatisfied(rules, None))
        if not self._prices.catalog:
            reason = f"Without --catalog, the NodePool {rules.name} launches only today's types."
            self._doubts.append(Doubt("autoscaler settings", reason))
        shared = {**_pool_labels(nodes), **rules.labels, KARPENTER_POOL: rules.name}
        types = tuple(
            self._type(name, sizes[name], {**facts[name], **shared, **chosen}, rules.taints)
            for chosen in self._free_labels(rules)
            for name in names
        )
        return ManagedPool(NodePool(rules.name, types, self._zones(rules)), rules, _names(nodes))

    def _instance(self, name: str, size: Node | InstanceType) -> InstanceType:
        if isinstance(size, InstanceType) or name in self._prices.catalog:
            return self._prices.catalog[name]
        capacity, arch = self._prices.capacity(size), size.labels.get(ARCH, "amd64")
        memory = capacity.get(MEMORY, 0)
        return InstanceType(name, size.allocatable, capacity[CPU] / 1000, memory, 0, arch)

    def _type_labels(self, name: str, size: Node | InstanceType) -> dict[str, str]:
        own = size.labels if isinstance(size, Node) else {}
        told = {key: value for key, value in own.items() if describes_type(key)}
        return type_labels(self._instance(name, size)) | told

    def _unsatisfied(self, rules: KarpenterPool, requirement: Requirement | None) -> str:
        cause = f"no instance type satisfies the NodePool {rules.name}"
        if requirement:
            values = f"[{some(requirement.values, 6)}]" if requirement.values else ""
            cause += f": none is left by {requirement.key} {requirement.operator} {values}".rstrip()
        fix = "check it against the catalogue" if self._prices.catalog else "add --catalog"
        return f"{cause}; {fix}"

    def _free_labels(self, rules: KarpenterPool) -> Iterator[dict[str, str]]:
        """Each choice of the labels that Karpenter sets as pods need them."""
        by_key: dict[str, list[Requirement]] = {CAPACITY_TYPE: [], OS: []}
        for each in rules.requirements:
            if not (describes_type(each.key) or _is_place(each.key) or each.key in rules.labels):
                by_key.setdefault(each.key, []).append(each)
        choices = []
        for key, requirements in by_key.items():
            listed = [v for each in requirements if each.operator == "In" for v in each.values]
            usual = {CAPACITY_TYPE: ["spot", "on-demand"], OS: ["linux"]}.get(key)
            wanted = sorted(self._selected[key]) if usual is None else usual
            values = [v for v in wanted if all(each.accepts(v) for each in requirements)]
            values = values or [v for v in listed if all(r.accepts(v) for r in requirements)][:1]
            if listed and not values:
                raise rules.origin.error(self._unsatisfied(rules, requirements[-1]))
            choices += [[(key, value) for value in values]] if values else []
        return map(dict, itertools.product(*choices))

    def _zones(self, rules: KarpenterPool) -> tuple[str, ...]:
        on_place = [each for each in rules.requirements if _is_place(each.key)]
        listed = {v for r in on_place if r.key == ZONE and r.operator == "In" for v in r.values}
        named = sorted(listed or self._zone_labels or self._selected[ZONE])
        if not (listed or self._zone_labels):
            named += _ASSUMED_ZONES[len(named) :]
        zones = []
        for zone in named:
            labels = {**self._zone_labels.get(zone, {}), ZONE: zone}
            if selects(tuple(each for each in on_place if each.key in labels), labels):
                zones.append(zone)
        if not zones:
            raise rules.origin.error(self._unsatisfied(rules, on_place[-1]))
        return tuple(zones)


def _machines(cluster: Cluster) -> list[Node]:
    return [n for n in cluster.nodes if not (n.serverless or _CONTROL_PLANE in n.labels)]


def _names(nodes: Sequence[Node]) -> frozenset[str]:
    return frozenset(node.name for node in nodes)


def _grouped(nodes: Sequence[Node], names: Sequence[str | None]) -> dict[str, list[Node]]:
    groups: dict[str, list[Node]] = {}
    for node, name in zip(nodes, names, strict=True):
        if name:
            groups.setdefault(name, []).append(node)
    return groups


def _is_place(key: str) -> bool:
    return key.endswith(("/zone", "/zone-id", "/region"))


def _common_labels(nodes: Sequence[Node]) -> dict[str, str]:
    first = nodes[0].labels.items() if nodes else ()
    return {key: value for key, value in first if all(n.labels.get(key) == value for n in nodes)}


def _place_labels(nodes: Sequence[Node]) -> dict[str, str]:
    return {key: value for node in nodes for key, value in node.labels.items() if _is_place(key)}


def _pool_labels(nodes: Sequence[Node]) -> dict[str, str]:
    return {
        key: value
        for key, value in _common_labels(nodes).items()
        if not (key == HOSTNAME or describes_type(key) or _is_place(key))
    }


def _group_members(nodes: Sequence[Node], groups: Sequence[NodeGroup]) -> Mapping[str, list[Node]]:
    """On GKE and AKS a group's name begins its nodes' names. Elsewhere it holds their pool's."""
    prefixes = {each.name: each.name.rpartition("/")[2].removesuffix("grp") for each in groups}
    pools = {name for node in nodes if (name := pool_name(node.labels))}
    by_pool = {}
    for group in groups:
        # `eks-web-large-ID` is of the pool web-large, and not of web.
        named = [pool for pool in pools if _parts(pool) in _parts(group.name)]
        if named:
            by_pool[max(sorted(named), key=len)] = group.name
    members = defaultdict(list)
    for node in nodes:
        named = [name for name, prefix in prefixes.items() if node.name.startswith(prefix)]
        owner = max(named, key=len) if named else by_pool.get(pool_name(node.labels) or "")
        members[owner or ""].append(node)
    return members


def _parts(name: str) -> str:
    """kOps joins a pool's name to its cluster's with a dot."""
    return f"-{name.replace('.', '-')}-"
