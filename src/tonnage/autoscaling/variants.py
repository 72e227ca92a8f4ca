"""Changes to the autoscalers themselves that may lower the bill, each with its patch."""

import dataclasses
import json
import math
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec.structs import replace

from tonnage.autoscaling.history import ReplicaHistory
from tonnage.autoscaling.settings import CAPACITY_TYPE, ManagedPool, Pools, pool_of_type, restated
from tonnage.model.catalog import InstanceType
from tonnage.model.cluster import Cluster
from tonnage.model.node_autoscalers import KarpenterPool, NodeGroup
from tonnage.model.node_labels import capacity_type, describes_type, type_labels
from tonnage.model.origin import Origin
from tonnage.model.resources import CPU, MEMORY, Amounts, gpu_count
from tonnage.model.selectors import ARCH, INSTANCE_TYPE, ZONE, Requirement, Selector, selects
from tonnage.model.wording import counted, some
from tonnage.model.workload import Workload

Kind = Literal[
    "consolidation",
    "instance-types",
    "group-type",
    "group-minimum",
    "utilization-threshold",
    "min-replicas",
    "spot",
    "arm",
]

_CONSOLIDATE_AFTER_SECONDS = 300
_THRESHOLD = 0.7
#: A workload keeps this many replicas, so that one can go. With a spread over zones, one for each.
_LEAST_REPLICAS, _LEAST_SPREAD_REPLICAS = 2, 3
#: A node group's next type is within this factor of its present size, so that its bounds still fit.
_SIZE_FACTOR = 2
_REQUIREMENTS = "/spec/template/spec/requirements"
_SPOT = "Its pods must bear a node's loss at two minutes' notice or less, which is not replayed."
_ARM = "Every image that may land there must be built for arm64, which the input does not show."


@dataclass(frozen=True)
class ObjectPatch:
    """A JSON patch of one object, and where the input defines that."""

    kind: str
    namespace: str | None
    name: str
    operations: list[dict[str, Any]]
    command: str
    file: str
    line: int | None


@dataclass(frozen=True)
class Variant:
    """The autoscalers' settings with one change."""

    kind: Kind
    #: Null where it concerns all pools.
    pool: str | None
    description: str
    pools: Pools
    #: Empty where the setting is not in an object of the input, but at the cloud.
    patches: list[ObjectPatch] = field(default_factory=list)
    #: What must hold, and tonnage cannot tell.
    condition: str | None = None
    #: By workload.
    min_replicas: Mapping[str, int] = field(default_factory=dict)
    #: The nodes that the change replaces.
    replaced: Collection[str] = ()


class KarpenterVariants:
    """The changes to one NodePool. One that was inferred gets no patch."""

    def __init__(self, cluster: Cluster, pools: Pools, managed: ManagedPool) -> None:
        assert isinstance(managed.rules, KarpenterPool)
        self._cluster, self._pools, self._managed = cluster, pools, managed
        self._rules, self._types = managed.rules, managed.pool.node_types
        self._architectures = {each.labels.get(ARCH, "amd64") for each in self._types}
        if managed.inferred:
            requirements = (
                _one_of(INSTANCE_TYPE, (each.name for each in self._types)),
                _one_of(CAPACITY_TYPE, (capacity_type(each.labels) for each in self._types)),
            )
            taints = self._types[0].taints
            self._rules = replace(self._rules, requirements=requirements, taints=taints)

    def consolidation(self) -> Variant | None:
        rules, settings = self._rules, {}
        if rules.policy == "WhenEmpty":
            rules = replace(rules, policy="WhenEmptyOrUnderutilized")
            settings["consolidationPolicy"] = str(rules.policy)
        if rules.consolidate_after_seconds > _CONSOLIDATE_AFTER_SECONDS:
            rules = replace(rules, consolidate_after_seconds=_CONSOLIDATE_AFTER_SECONDS)
            settings["consolidateAfter"] = f"{_CONSOLIDATE_AFTER_SECONDS // 60}m"
        if not settings:
            return None
        text = " and ".join(f"{name} to {value}" for name, value in settings.items())
        operations = [_add(f"/spec/disruption/{name}", each) for name, each in settings.items()]
        return self._variant("consolidation", f"Set {text}", rules, operations)

    def more_types(self, kind: Kind, only: Collection[str] | None = None) -> Variant | None:
        """Lists of allowed values grow. What the pool excludes by name stays excluded."""
        wanted = {"arm64"} - self._architectures if kind == "arm" else self._architectures
        if any(gpu_count(each.allocatable) for each in self._types):
            return None
        allowed = {each.name for each in self._types}
        fixed = [
            r for r in self._rules.requirements if describes_type(r.key) and r.operator != "In"
        ]
        others = {
            each.name: type_labels(each)
            for each in _ordinary(self._pools, wanted)
            if each.name not in allowed and (only is None or each.name in only)
        }
        added = {name: labels for name, labels in others.items() if selects(tuple(fixed), labels)}
        values = {
            r.key: {labels[r.key] for labels in added.values() if r.key in labels}
            for r in self._rules.requirements
            if describes_type(r.key)
        }
        condition = _ARM if kind == "arm" else None
        return self._widened(kind, f"Allow {some(sorted(added), 4)}", values, condition)

    def spot(self) -> Variant | None:
        catalog = self._pools.prices.catalog
        if not any(t.name in catalog and catalog[t.name].spot_hourly_price for t in self._types):
            return None
        return self._widened("spot", "Allow spot capacity", {CAPACITY_TYPE: {"spot"}}, _SPOT)

    def _widened(
        self, kind: Kind, text: str, values: Mapping[str, set[str]], condition: str | None
    ) -> Variant | None:
        requirements: Selector = ()
        operations: list[dict[str, Any]] = []
        for index, each in enumerate(self._rules.requirements):
            more = sorted(values.get(each.key, set()) - set(each.values))
            if each.operator == "In" and more:
                operations.append(_test(f"{_REQUIREMENTS}/{index}/key", each.key))
                operations += [_add(f"{_REQUIREMENTS}/{index}/values/-", value) for value in more]
            grows = each.operator == "In"
            requirements += (replace(each, values=(*each.values, *more)) if grows else each,)
        if not operations:
            return None
        rules = replace(self._rules, requirements=requirements)
        return self._variant(kind, text, rules, operations, condition)

    def _variant(
        self,
        kind: Kind,
        text: str,
        rules: KarpenterPool,
        operations: list[dict[str, Any]],
        condition: str | None = None,
    ) -> Variant:
        pools, text = (
            restated(self._cluster, self._pools, rules),
            f"{text} in NodePool {rules.name}",
        )
        if self._managed.inferred:
            return Variant(kind, rules.name, f"{text}, if it does not yet", pools, [], condition)
        patch = _patch("nodepools.karpenter.sh", None, rules.name, operations, rules.origin)
        return Variant(kind, rules.name, text, pools, [patch], condition)


def group_variants(
    cluster: Cluster, pools: Pools, managed: ManagedPool, requested: Amounts
) -> Iterator[Variant]:
    """`requested` is what the group's pods ask for. A group's settings are kept at the cloud."""
    assert isinstance(managed.rules, NodeGroup)
    rules, name, [today] = managed.rules, managed.pool.name, managed.pool.node_types
    if rules.min_size > (zones := len(managed.pool.zones)):
        lower = dataclasses.replace(managed, rules=replace(rules, min_size=zones))
        text = f"Lower the minimum of node group {name} from {rules.min_size} to {zones}"
        yield Variant("group-minimum", name, text, _with(pools, managed, lower))
    instance = pools.prices.catalog.get(today.name)
    if instance is None or gpu_count(today.allocatable):
        return

    def changed(kind: Kind, text: str, to: InstanceType, condition: str | None) -> Variant:
        labels = {CAPACITY_TYPE: "spot"} if kind == "spot" else {}
        pool = pool_of_type(managed.pool, to, labels, pools.prices)
        other = _with(pools, managed, dataclasses.replace(managed, pool=pool))
        # The new group begins at its minimum.
        filled = dataclasses.replace(pools.cluster_autoscaler, enforces_minimum=True)
        other = dataclasses.replace(other, cluster_autoscaler=filled)
        return Variant(kind, name, text, other, [], condition, replaced=managed.members)

    def cost(each: InstanceType) -> float:
        nodes = max(requested.get(r, 0) / each.allocatable[r] for r in (CPU, MEMORY))
        return pools.prices.price(replace(today, name=each.name)) * max(nodes, rules.min_size)

    choices: list[tuple[Kind, set[str], str | None]] = [
        ("group-type", {instance.arch}, None),
        ("arm", {"arm64"} - {instance.arch}, _ARM),
    ]
    for kind, architectures, condition in choices:
        others = [
            each
            for each in _ordinary(pools, architectures)
            if 1 / _SIZE_FACTOR <= each.vcpu / instance.vcpu <= _SIZE_FACTOR
        ]
        # Of types that cost the same, the one nearest to today's size.
        best = min(
            others, key=lambda t: (round(cost(t), 6), abs(t.vcpu - instance.vcpu)), default=None
        )
        if best and cost(best) < cost(instance):
            text = f"Change node group {name} from {today.name} to {best.name}"
            yield changed(kind, text, best, condition)
    if instance.spot_hourly_price and capacity_type(today.labels) != "spot":
        yield changed("spot", f"Run node group {name} on spot capacity", instance, _SPOT)


def threshold_variant(pools: Pools) -> Variant | None:
    options = pools.cluster_autoscaler
    in_use = any(isinstance(each.rules, NodeGroup) for each in pools.managed)
    if not (in_use and options.scales_down and options.threshold < _THRESHOLD):
        return None
    flag = "--scale-down-utilization-threshold"
    text = f"Raise cluster-autoscaler's {flag} from {options.threshold:g} to {_THRESHOLD:g}"
    higher = dataclasses.replace(options, threshold=_THRESHOLD)
    patches = []
    if options.defined_in and options.defined_in[0].declared:
        workload, container = options.defined_in
        index = [c for c in workload.template.containers if c.role == "main"].index(container)
        path = f"/spec/template/spec/containers/{index}"
        # Of two values of one flag, the last counts.
        words = "args" if container.args else "command"
        operations = [
            _test(f"{path}/name", container.name),
            _add(f"{path}/{words}/-", f"{flag}={_THRESHOLD:g}"),
        ]
        about = workload.kind.lower(), workload.namespace, workload.name
        patches = [_patch(*about, operations, workload.origin)]
    changed = dataclasses.replace(pools, cluster_autoscaler=higher)
    return Variant("utilization-threshold", None, text, changed, patches)


def min_replicas_variant(cluster: Cluster, pools: Pools, history: ReplicaHistory) -> Variant | None:
    """For the HPAs that were held at their minimum, and follow only what the history has."""
    lowered, patches = {}, []
    for workload in cluster.workloads:
        scaler, counts = workload.autoscaler, history.replicas.get(workload.key)
        if scaler is None or counts is None or scaler.has_other_metrics:
            continue
        least = _least_replicas(workload, cluster)
        if counts.min() <= scaler.min_replicas > least and not scaler.scaled_object:
            lowered[workload.key] = least
            operations = [
                _test("/spec/minReplicas", scaler.min_replicas),
                _add("/spec/minReplicas", least),
            ]
            patches.append(
                _patch("hpa", workload.namespace, scaler.name, operations, scaler.origin)
            )
    if not lowered:
        return None
    listed = some([f"{key} to {least}" for key, least in lowered.items()], 2)
    text = f"Lower minReplicas of {counted(len(lowered), 'HPA')}: {listed}"
    condition = "Fewer pods meet a sudden burst, until more have started."
    return Variant("min-replicas", None, text, pools, patches, condition, lowered)


def _least_replicas(workload: Workload, cluster: Cluster) -> int:
    """A budget must still allow an eviction."""
    spreads = any(each.topology_key == ZONE for each in workload.template.spread)
    least = _LEAST_SPREAD_REPLICAS if spreads else _LEAST_REPLICAS
    for budget in cluster.budgets:
        covers = budget.selector is not None and selects(budget.selector, workload.labels)
        if covers and budget.namespace == workload.namespace:
            if isinstance(wanted := budget.min_available, int):
                least = max(least, wanted + 1)
            elif wanted is not None:
                least = max(least, math.ceil(100 / max(100 - int(wanted.removesuffix("%")), 0.01)))
    return least


def _ordinary(pools: Pools, architectures: Collection[str]) -> Iterator[InstanceType]:
    for each in pools.prices.catalog.values():
        special = each.burstable or gpu_count(each.allocatable) or "metal" in each.name
        if each.arch in architectures and not special:
            yield each


def _with(pools: Pools, old: ManagedPool, new: ManagedPool) -> Pools:
    return dataclasses.replace(pools, managed=[new if p is old else p for p in pools.managed])


def _one_of(key: str, values: Iterable[str]) -> Requirement:
    return Requirement(key, "In", tuple(sorted(set(values))))


def _add(path: str, value: object) -> dict[str, Any]:
    return {"op": "add", "path": path, "value": value}


def _test(path: str, value: object) -> dict[str, Any]:
    return {"op": "test", "path": path, "value": value}


def _patch(
    kind: str, namespace: str | None, name: str, operations: Sequence[Any], origin: Origin
) -> ObjectPatch:
    words = ["kubectl", "patch", *([f"--namespace={namespace}"] if namespace else [])]
    words += [
        f"{kind}/{name}",
        "--type=json",
        "--patch",
        json.dumps(operations, separators=(",", ":")),
    ]
    return ObjectPatch(
        kind, namespace, name, list(operations), shlex.join(words), origin.file, origin.line
    )
