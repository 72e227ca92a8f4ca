"""The node pools that a plan may add to, and what a new node of each type would really be."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from tonnage.model.allocatable import cloud_allocatable
from tonnage.model.catalog import InstanceType
from tonnage.model.cluster import Cluster
from tonnage.model.constraints import NodeSelector, Taint
from tonnage.model.gpus import physical_gpus
from tonnage.model.node import Node, NodePool, NodeType
from tonnage.model.node_labels import (
    POOL_LABELS,
    describes_gpu,
    describes_type,
    is_spot,
    pool_name,
    type_labels,
)
from tonnage.model.pod import PodSpec
from tonnage.model.resources import CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Amounts, gpu_count
from tonnage.model.selectors import ARCH, GPU_MODEL, HOSTNAME, INSTANCE_TYPE, OS, ZONE, Labels
from tonnage.planning.options import PlanOptions
from tonnage.scheduling.eviction import node_obstacle
from tonnage.scheduling.snapshot import KUBERNETES

#: Where the input has no zones, new nodes are taken to lie in three.
ASSUMED_ZONES = ("zone-a", "zone-b", "zone-c")

_ATTACH_LIMIT = "attachable-volumes-"
#: A pool offers about this many types as spare nodes.
_SPARE_TYPES = 12


@dataclass
class _Pool:
    """Nodes that pods cannot tell apart, except by type and zone."""

    #: What all its nodes have, apart from what follows from their type or zone.
    labels: Labels
    taints: tuple[Taint, ...] = ()
    zones: tuple[str, ...] = ASSUMED_ZONES
    zone_labels: dict[str, Labels] = field(default_factory=dict)
    #: Empty for a pool that does not exist yet.
    nodes: list[Node] = field(default_factory=list)
    offered: list[NodeType] = field(default_factory=list)

    @property
    def has_gpus(self) -> bool:
        return any(map(physical_gpus, self.nodes[:1]))


def priced(nodes: Iterable[Node], options: PlanOptions) -> tuple[list[Node], set[str]]:
    """Each node with a price, and the types whose price is an estimate."""
    known = {each.name: each.hourly_price for each in options.node_types}
    listed = {each.name: each for each in options.catalog}
    result, estimated = [], set()
    for node in nodes:
        price, spot = node.hourly_price, is_spot(node.labels)
        if price is None:
            instance = listed.get(node.type_name)
            price = instance.price(spot) if instance else known.get(node.type_name)
        if price is None:
            price = options.rates.node_price(node.allocatable, spot, physical_gpus(node))
            estimated.add(node.type_name)
        result.append(replace(node, hourly_price=price))
    return result, estimated


def node_pools(cluster: Cluster, options: PlanOptions) -> list[NodePool]:
    """The pools that some offered type suits."""
    if not (options.node_types or options.catalog):
        return []
    selected = _selected_keys(cluster)
    todays, own = _todays_pools(cluster, selected), []
    by_type: dict[str, list[Node]] = defaultdict(list)
    for node in cluster.nodes:
        by_type[node.type_name].append(node)
    for node_type in options.node_types:
        if not (alike := _pools_for(node_type, todays)):
            own += (alike := [_Pool(node_type.labels, node_type.taints, _zones_in(cluster))])
        for pool in alike:
            pool.offered.append(_stated_type(node_type, pool, options))
    usable = [each for each in options.catalog if options.burstable or not each.burstable]
    pools = todays or _wanted_pools(cluster)
    for pool in pools if usable else ():
        maker = _CatalogTypes(pool, by_type, selected, options)
        pool.offered += filter(None, map(maker.node_type, usable))
    names: Counter[str] = Counter()
    found = []
    for pool in (each for each in (*own, *pools) if each.offered):
        names[name := _name(pool, selected)] += 1
        name += f" ({names[name]})" if names[name] > 1 else ""
        types = (replace(each, pool=name, zone_labels=pool.zone_labels) for each in pool.offered)
        found.append(NodePool(name, tuple(types), pool.zones))
    return found


def spare_pools(pools: Iterable[NodePool], todays_types: Iterable[str] = ()) -> list[NodePool]:
    """The pools with today's types, and a few others from the smallest to the largest."""
    todays, narrowed = set(todays_types), []
    for pool in pools:
        best: list[NodeType] = []
        for each in sorted(pool.node_types, key=lambda each: each.hourly_price or 0):
            if not any(_covers(cheaper, each) for cheaper in best):
                best.append(each)
        chosen = [*best[:: len(best) // _SPARE_TYPES + 1], best[-1]]
        types = (t for t in pool.node_types if t.name in todays or any(t is c for c in chosen))
        narrowed.append(replace(pool, node_types=tuple(types)))
    return narrowed


def _covers(one: NodeType, other: NodeType) -> bool:
    return (
        one.count is None
        and one.labels.get(ARCH) == other.labels.get(ARCH)
        and all(
            one.allocatable.get(name, 0) >= amount for name, amount in other.allocatable.items()
        )
    )


def _name(pool: _Pool, selected: set[str]) -> str:
    """Where no label names the pool, what tells it apart does."""
    traits = [f"{k}={v}" for k, v in pool.labels.items() if k in selected - {OS, ARCH}]
    traits += [f"{taint.key}:{taint.effect}" for taint in pool.taints]
    usual = {OS: "linux", ARCH: "amd64"}
    traits += [pool.labels[key] for key in usual if pool.labels.get(key, usual[key]) != usual[key]]
    return pool_name(pool.labels) or ",".join(traits) or ("gpu" if pool.has_gpus else "default")


def _pools_for(node_type: NodeType, pools: Sequence[_Pool]) -> list[_Pool]:
    """A type stands in for today's pools, unless it has labels or taints of its own."""
    if node_type.taints or set(node_type.labels) - {OS, ARCH, ZONE, GPU_MODEL}:
        return []
    alike = [
        pool
        for pool in pools
        if pool.has_gpus == bool(gpu_count(node_type.allocatable))
        and all(pool.labels.get(key, value) == value for key, value in node_type.labels.items())
    ]
    return alike if node_type.count is None else alike[:1]


def _stated_type(node_type: NodeType, pool: _Pool, options: PlanOptions) -> NodeType:
    price = node_type.hourly_price
    if price is None:
        price = options.rates.node_price(node_type.allocatable, is_spot(pool.labels))
    own = _type_labels_of([node for node in pool.nodes if node.type_name == node_type.name])
    return replace(
        node_type,
        allocatable={**_attach_limits(pool), **node_type.allocatable},
        labels={**pool.labels, INSTANCE_TYPE: node_type.name, **own, **node_type.labels},
        taints=node_type.taints or pool.taints,
        hourly_price=price,
    )


class _CatalogTypes:
    """Makes a catalogue's types into those of one pool."""

    def __init__(
        self, pool: _Pool, by_type: dict[str, list[Node]], selected: set[str], options: PlanOptions
    ) -> None:
        self._pool, self._by_type, self._is_kubernetes = (
            pool,
            by_type,
            options.platform is KUBERNETES,
        )
        self._architectures = options.architectures or [pool.labels.get(ARCH, "amd64")]
        self._gpu_names = _gpu_names(pool, options.catalog)
        self._todays = {node.type_name for node in pool.nodes}
        self._sliced = any(physical_gpus(n) != gpu_count(n.allocatable) for n in pool.nodes)
        in_use = {key for node in pool.nodes for key in node.labels if describes_type(key)}
        self._shown = (in_use or selected) | {ARCH, INSTANCE_TYPE, GPU_MODEL}
        self._needed = (in_use & selected).difference(pool.labels)
        self._least = _least([node.allocatable for node in pool.nodes])
        self._attach_limits = _attach_limits(pool)

    def node_type(self, instance: InstanceType) -> NodeType | None:
        """None if the pool could not have it, or if what pods would see of it is not known."""
        pool, todays = self._pool, instance.name in self._todays
        if not self._suits(instance, todays):
            return None
        models = self._by_type.get(instance.name, [])
        if todays:
            models = [node for node in pool.nodes if node.type_name == instance.name]
        derived = {k: v for k, v in type_labels(instance).items() if k in self._shown}
        labels = {OS: "linux", **derived, **_type_labels_of(models), **pool.labels}
        labels |= {key: derived[key] for key in (ARCH, INSTANCE_TYPE)}
        if not (todays or self._needed <= labels.keys()):
            return None
        allocatable = self._allocatable(instance, models, todays)
        price = instance.price(is_spot(labels))
        return NodeType(instance.name, allocatable, labels, pool.taints, price)

    def _suits(self, instance: InstanceType, todays: bool) -> bool:
        pool, has_gpus = self._pool, bool(gpu_count(instance.allocatable))
        # A catalogue's prices are for Linux.
        if pool.labels.get(OS, "linux") != "linux" or instance.arch not in self._architectures:
            return False
        if todays or self._sliced:
            return todays
        if self._gpu_names is not None:
            return has_gpus and instance.gpu_name.lower() in self._gpu_names
        return not has_gpus if pool.nodes else has_gpus or not any(map(describes_gpu, pool.labels))

    def _allocatable(self, instance: InstanceType, models: Sequence[Node], todays: bool) -> Amounts:
        if not self._is_kubernetes:
            return instance.allocatable
        # The disk, and a limit on pods that no type dictates, are settings of the pool.
        settings = (EPHEMERAL_STORAGE, *({PODS} & set(instance.unstated)))
        own = {name: self._least[name] for name in settings if name in self._least}
        cloud = cloud_allocatable(replace(instance, allocatable={**instance.allocatable, **own}))
        amounts = {**instance.allocatable, **self._attach_limits}
        amounts |= {k: v for k, v in cloud.items() if k in (EPHEMERAL_STORAGE, *instance.unstated)}
        seen = _least([node.allocatable for node in models])
        if todays:
            return {EPHEMERAL_STORAGE: cloud[EPHEMERAL_STORAGE], **seen}
        return amounts | {name: seen[name] for name in (CPU, MEMORY, PODS) if name in seen} | own


def _least(amounts: Sequence[Amounts]) -> dict[str, int]:
    """The least of each resource, among those that have it."""
    least: dict[str, int] = {}
    for each in amounts:
        for name, amount in each.items():
            least[name] = min(amount, least.get(name, amount))
    return least


def _attach_limits(pool: _Pool) -> dict[str, int]:
    least = _least([node.allocatable for node in pool.nodes])
    return {name: count for name, count in least.items() if name.startswith(_ATTACH_LIMIT)}


def _common_labels(nodes: Sequence[Node]) -> dict[str, str]:
    shared = set.intersection(*(set(node.labels.items()) for node in nodes)) if nodes else set()
    return dict(sorted(shared))


def _type_labels_of(nodes: Sequence[Node]) -> dict[str, str]:
    common = _common_labels(nodes)
    return {k: v for k, v in common.items() if describes_type(k) and not describes_gpu(k)}


def _gpu_names(pool: _Pool, catalog: Sequence[InstanceType]) -> set[str] | None:
    """A pool keeps its GPU model, since requests do not say how much GPU memory a pod needs."""
    if not (pool.has_gpus or GPU_MODEL in pool.labels):
        return None
    words = set(re.split(r"[-_ ]", pool.labels.get(GPU_MODEL, "").lower()))
    names = {node.type_name for node in pool.nodes}
    today = {each.gpu_name.lower() for each in catalog if each.name in names}
    return (today or words) - {""}


def _todays_pools(cluster: Cluster, selected: set[str]) -> list[_Pool]:
    """The largest first."""
    members: dict[tuple[object, ...], list[Node]] = defaultdict(list)
    for node in cluster.nodes:
        if not node_obstacle(node):
            keys = sorted((selected | {ARCH, OS, GPU_MODEL}) & node.labels.keys())
            told_apart = [(key, node.labels[key]) for key in keys if _is_of_the_pool(key, node)]
            gpus = bool(physical_gpus(node))
            members[
                pool_name(node.labels), frozenset(node.lasting_taints), gpus, *told_apart
            ].append(node)
    pools = []
    for nodes in sorted(members.values(), key=len, reverse=True):
        labels = {k: v for k, v in _common_labels(nodes).items() if _is_of_the_pool(k, nodes[0])}
        zones = sorted({node.zone for node in nodes if node.zone})
        zone_labels: dict[str, Labels] = {
            zone: {k: v for k, v in node.labels.items() if _is_of_the_zone(k)}
            for node in nodes
            if (zone := node.zone)
        }
        in_zones = tuple(zones) or ASSUMED_ZONES
        pools.append(_Pool(labels, nodes[0].lasting_taints, in_zones, zone_labels, nodes))
    return pools


def _is_of_the_zone(key: str) -> bool:
    """Storage drivers have zone labels of their own."""
    return "/" in key and key.endswith(("/zone", "/zone-id"))


def _is_of_the_pool(key: str, node: Node | None = None) -> bool:
    if key in POOL_LABELS:
        return True
    if key == HOSTNAME or _is_of_the_zone(key) or (node and node.labels[key] == node.name):
        return False
    return key == ARCH or describes_gpu(key) or not describes_type(key)


def _wanted_pools(cluster: Cluster) -> list[_Pool]:
    """With no nodes to go by, a pool for each node selector, as a provisioner would make."""
    pools: dict[tuple[object, ...], _Pool] = {(): _Pool({}, zones=_zones_in(cluster))}
    for workload in cluster.workloads:
        stated = workload.template.node_selector
        labels = {key: stated[key] for key in sorted(stated) if _is_of_the_pool(key)}
        if labels.get(OS) == "linux":
            del labels[OS]
        if not workload.per_node:
            pools.setdefault(tuple(labels.items()), _Pool(labels, zones=pools[()].zones))
    return list(pools.values())


def _zones_in(cluster: Cluster) -> tuple[str, ...]:
    """The zones of the nodes, or else those that workloads name."""
    named = {node.zone for node in cluster.nodes if node.zone}
    if named:
        return tuple(sorted(named))
    for workload in cluster.workloads:
        named |= {value for key, value in _selected_values(workload.template) if key == ZONE} - {""}
    return (*sorted(named), *ASSUMED_ZONES[len(named) :])


def _selected_keys(cluster: Cluster) -> set[str]:
    specs = [each.template for each in cluster.workloads] + [pod.spec for pod in cluster.pods]
    keys = {key for each in cluster.volumes.values() for key, _ in _values_in(each.node_affinity)}
    for spec in {id(spec): spec for spec in specs}.values():
        keys.update(key for key, _ in _selected_values(spec))
        keys.update(constraint.topology_key for constraint in spec.spread)
        for affinity in (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity):
            keys.update(term.topology_key for term in affinity.required)
    return keys


def _selected_values(spec: PodSpec) -> list[tuple[str, str]]:
    return [*spec.node_selector.items(), *_values_in(spec.affinity.node_affinity.required)]


def _values_in(selector: NodeSelector | None) -> list[tuple[str, str]]:
    expressions = [
        e for term in (selector.terms if selector else ()) for e in term.match_expressions
    ]
    return [(each.key, value) for each in expressions for value in each.values or ("",)]
