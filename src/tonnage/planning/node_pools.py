"""The node pools that a plan may add to, each with the types that it could have."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from tonnage.model.catalog import InstanceType
from tonnage.model.cluster import Cluster
from tonnage.model.constraints import Taint
from tonnage.model.node import Node, NodePool, NodeType
from tonnage.model.pod import PodSpec
from tonnage.model.resources import gpu_count
from tonnage.model.selectors import ARCH, GPU_MODEL, HOSTNAME, INSTANCE_TYPE, OS, ZONE, Labels
from tonnage.planning.options import PlanOptions
from tonnage.scheduling.eviction import node_obstacle

#: Where the input has no zones, new nodes are taken to lie in three.
ASSUMED_ZONES = ("zone-a", "zone-b", "zone-c")

_OF_ONE_MACHINE = {HOSTNAME, ZONE, INSTANCE_TYPE}
# Kubernetes sets these taints for a node's passing state, so a new node does not have them.
_PASSING_TAINTS = (
    "node.kubernetes.io/",
    "ToBeDeleted",
    "DeletionCandidate",
    "karpenter.sh/disrupt",
)


@dataclass
class _Pool:
    """Nodes that pods cannot tell apart, except by size and zone."""

    labels: Labels
    taints: tuple[Taint, ...] = ()
    zones: tuple[str, ...] = ASSUMED_ZONES
    #: Today's types. Empty for a pool that does not exist yet.
    type_names: frozenset[str] = frozenset()
    has_gpus: bool = False
    offered: list[NodeType] = field(default_factory=list)


def priced(nodes: Iterable[Node], options: PlanOptions) -> tuple[list[Node], set[str]]:
    """Each node with a price, and the types whose price is an estimate."""
    known = {each.name: each.hourly_price for each in options.node_types}
    known |= {each.name: each.hourly_price for each in options.catalog}
    result, estimated = [], set()
    for node in nodes:
        price = known.get(node.type_name) if node.hourly_price is None else node.hourly_price
        if price is None:
            price = options.rates.hourly_cost(node.allocatable)
            estimated.add(node.type_name)
        result.append(replace(node, hourly_price=price))
    return result, estimated


def node_pools(cluster: Cluster, options: PlanOptions) -> list[NodePool]:
    """The pools that some offered type suits."""
    todays, own = _todays_pools(cluster), []
    for node_type in options.node_types:
        if not (alike := _pools_for(node_type, todays)):
            own += (alike := [_Pool({}, zones=_zones_in(cluster))])
        for pool in alike:
            pool.offered.append(_stated_type(node_type, pool, options))
    usable = [each for each in options.catalog if options.burstable or not each.burstable]
    pools = todays or _wanted_pools(cluster)
    for pool in pools if usable else ():
        allowed = options.architectures or [pool.labels.get(ARCH, "amd64")]
        gpu_names = _gpu_names(pool, options.catalog)
        pool.offered += [
            _catalog_type(instance, pool)
            for instance in usable
            if instance.arch in allowed and _suits(instance, pool, gpu_names)
        ]
    return [
        NodePool(f"pool-{number}", tuple(pool.offered), pool.zones)
        for number, pool in enumerate((each for each in (*own, *pools) if each.offered), 1)
    ]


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
    return replace(
        node_type,
        labels={**pool.labels, INSTANCE_TYPE: node_type.name, **node_type.labels},
        taints=node_type.taints or pool.taints,
        hourly_price=options.rates.hourly_cost(node_type.allocatable) if price is None else price,
    )


def _catalog_type(instance: InstanceType, pool: _Pool) -> NodeType:
    model = {GPU_MODEL: instance.gpu_name} if instance.gpu_name else {}
    labels = {
        OS: "linux",
        **model,
        **pool.labels,
        INSTANCE_TYPE: instance.name,
        ARCH: instance.arch,
    }
    return NodeType(instance.name, instance.allocatable, labels, pool.taints, instance.hourly_price)


def _suits(instance: InstanceType, pool: _Pool, gpu_names: set[str] | None) -> bool:
    # A catalogue's prices are for Linux.
    if pool.labels.get(OS, "linux") != "linux":
        return False
    has_gpus = bool(gpu_count(instance.allocatable))
    if gpu_names is not None:
        return has_gpus and instance.gpu_name.lower() in gpu_names
    return not (has_gpus and pool.type_names)


def _gpu_names(pool: _Pool, catalog: Sequence[InstanceType]) -> set[str] | None:
    """A pool keeps its GPU model, since requests do not say how much GPU memory a pod needs."""
    if not (pool.has_gpus or GPU_MODEL in pool.labels):
        return None
    words = set(re.split(r"[-_ ]", pool.labels.get(GPU_MODEL, "").lower()))
    today = {each.gpu_name.lower() for each in catalog if each.name in pool.type_names}
    return (today or words) - {""}


def _todays_pools(cluster: Cluster) -> list[_Pool]:
    """The largest first."""
    keys = (_selected_keys(cluster) | {ARCH, OS, GPU_MODEL}) - _OF_ONE_MACHINE
    members: dict[tuple[object, ...], tuple[_Pool, list[Node]]] = {}
    for node in cluster.nodes:
        if node_obstacle(node):
            continue
        labels = {key: node.labels[key] for key in sorted(keys & node.labels.keys())}
        taints = tuple(each for each in node.taints if not each.key.startswith(_PASSING_TAINTS))
        has_gpus = bool(gpu_count(node.allocatable))
        identity = *labels.items(), frozenset(taints), has_gpus
        members.setdefault(identity, (_Pool(labels, taints, has_gpus=has_gpus), []))[1].append(node)
    for pool, nodes in members.values():
        pool.zones = tuple(sorted({node.zone for node in nodes if node.zone})) or ASSUMED_ZONES
        pool.type_names = frozenset(node.type_name for node in nodes)
    return [pool for pool, _ in sorted(members.values(), key=lambda each: -len(each[1]))]


def _wanted_pools(cluster: Cluster) -> list[_Pool]:
    """With no nodes to go by, a pool for each node selector, as a provisioner would make."""
    pools: dict[tuple[object, ...], _Pool] = {(): _Pool({}, zones=_zones_in(cluster))}
    for workload in cluster.workloads:
        stated = workload.template.node_selector
        labels = {key: stated[key] for key in sorted(stated.keys() - _OF_ONE_MACHINE)}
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
    keys: set[str] = set()
    for spec in {id(spec): spec for spec in specs}.values():
        keys.update(key for key, _ in _selected_values(spec))
        keys.update(constraint.topology_key for constraint in spec.spread)
        for affinity in (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity):
            keys.update(term.topology_key for term in affinity.required)
    return keys


def _selected_values(spec: PodSpec) -> list[tuple[str, str]]:
    required = spec.affinity.node_affinity.required
    expressions = [
        e for term in (required.terms if required else ()) for e in term.match_expressions
    ]
    listed = [(each.key, value) for each in expressions for value in each.values or ("",)]
    return [*spec.node_selector.items(), *listed]
