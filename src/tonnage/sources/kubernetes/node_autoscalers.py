"""Karpenter's NodePools, and the two ConfigMaps of cluster-autoscaler."""

import math
import re
from datetime import UTC, datetime
from typing import Annotated

import msgspec
import yaml
from cronsim import CronSim, CronSimError

from tonnage.errors import InputError
from tonnage.model.cluster import Cluster
from tonnage.model.constraints import Taint
from tonnage.model.node_autoscalers import (
    PRIORITY_CONFIG_MAP,
    STATUS_CONFIG_MAP,
    ConsolidationPolicy,
    DisruptionReason,
    KarpenterPool,
    NodeBudget,
    NodeGroup,
)
from tonnage.model.origin import Origin
from tonnage.model.quantity import Written
from tonnage.model.result import Skipped
from tonnage.model.selectors import ApiStruct, Requirement
from tonnage.model.units import parse_duration_seconds
from tonnage.sources.documents.document import Document
from tonnage.sources.kubernetes import wire
from tonnage.sources.kubernetes.fields import amounts, name_of

_CRON_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_INCLUSIVE = {"Gte": ("Gt", -1), "Lte": ("Lt", 1)}
#: A group in the status as releases before 1.30 write it.
_GROUP_IN_TEXT = re.compile(r"Name: +(\S+)\s+Health:.*?minSize=(\d{1,9}), maxSize=(\d{1,9})")


class _Requirement(ApiStruct, frozen=True):
    key: str
    operator: str
    values: tuple[str | int, ...] = ()
    min_values: wire.Count | None = None


class _NodeClaimSpec(ApiStruct, frozen=True):
    requirements: tuple[_Requirement, ...] = ()
    taints: tuple[Taint, ...] = ()
    expire_after: str = "720h"


class _TemplateMetadata(ApiStruct, frozen=True):
    labels: dict[str, str] = {}


class _Template(ApiStruct, frozen=True):
    metadata: _TemplateMetadata = _TemplateMetadata()
    spec: _NodeClaimSpec = _NodeClaimSpec()


class _Budget(ApiStruct, frozen=True):
    nodes: wire.Count | Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,6}%?$")] = "10%"
    reasons: tuple[DisruptionReason, ...] = ()
    schedule: str | None = None
    duration: str | None = None


class _Disruption(ApiStruct, frozen=True):
    consolidation_policy: str = "WhenEmptyOrUnderutilized"
    consolidate_after: str = "0s"
    budgets: tuple[_Budget, ...] = (_Budget(),)
    #: Where `v1beta1` has it.
    expire_after: str | None = None


class _NodePoolSpec(ApiStruct, frozen=True):
    template: _Template = _Template()
    disruption: _Disruption = _Disruption()
    limits: dict[str, Written] = {}
    weight: wire.Count = 0
    replicas: wire.Count | None = None


class NodePoolObject(wire.Object, frozen=True):
    """A NodePool, in `karpenter.sh/v1` or `v1beta1`."""

    api_version: str
    spec: _NodePoolSpec


class _AutoscalerData(ApiStruct, frozen=True):
    status: str = ""
    priorities: str = ""


class AutoscalerConfigMap(wire.Object, frozen=True):
    """One of cluster-autoscaler's ConfigMaps."""

    data: _AutoscalerData = _AutoscalerData()


class _GroupHealth(ApiStruct, frozen=True):
    min_size: wire.Count
    max_size: wire.Count


class _GroupStatus(ApiStruct, frozen=True):
    name: str
    health: _GroupHealth


class _Status(ApiStruct, frozen=True):
    node_groups: tuple[_GroupStatus, ...] = ()


def settings_shape(document: Document, kind: str) -> type[wire.Object] | None:
    """What the object is decoded as. None for other ConfigMaps and other makers' NodePools."""
    if kind == "NodePool":
        is_karpenters = document.api_version.startswith("karpenter.sh/")
        return NodePoolObject if is_karpenters else None
    metadata = document.data.get("metadata") if kind == "ConfigMap" else None
    name = metadata.get("name") if isinstance(metadata, dict) else None
    return AutoscalerConfigMap if name in (STATUS_CONFIG_MAP, PRIORITY_CONFIG_MAP) else None


def add_settings(document: Document, kind: str, cluster: Cluster) -> None:
    """For an object that has a `settings_shape`. The last definition wins."""
    origin = document.origin
    if kind == "NodePool":
        pool = _node_pool(document.decode(NodePoolObject), origin)
        cluster.karpenter_pools[pool.name] = pool
        return
    config_map = document.decode(AutoscalerConfigMap)
    try:
        if config_map.metadata.name == STATUS_CONFIG_MAP:
            cluster.node_groups = _node_groups(config_map.data.status, origin)
        else:
            cluster.expander_priorities = _priorities(config_map.data.priorities)
    except (yaml.YAMLError, msgspec.ValidationError, re.error, RecursionError) as error:
        # Only a replay needs it, and that says what it does without.
        cause = " ".join(str(error).split())
        reason = f"the ConfigMap {config_map.metadata.name}, which cannot be read: {cause}"
        cluster.skipped.append(Skipped(origin.file, reason))


def _node_groups(status: str, origin: Origin) -> list[NodeGroup]:
    if status.startswith("Cluster-autoscaler status at"):
        found = _GROUP_IN_TEXT.findall(status)
        return [NodeGroup(name, int(least), int(most), origin) for name, least, most in found]
    groups = msgspec.convert(yaml.safe_load(status), _Status).node_groups
    return [NodeGroup(g.name, g.health.min_size, g.health.max_size, origin) for g in groups]


def _priorities(text: str) -> dict[int, list[re.Pattern[str]]]:
    written = msgspec.convert(yaml.safe_load(text), dict[int, list[str]], strict=False)
    return {priority: list(map(re.compile, patterns)) for priority, patterns in written.items()}


def _node_pool(pool: NodePoolObject, origin: Origin) -> KarpenterPool:
    spec, claim, disruption = pool.spec, pool.spec.template.spec, pool.spec.disruption
    at_claim, at_disruption = origin.at("spec", "template", "spec"), origin.at("spec", "disruption")
    return KarpenterPool(
        name_of(pool.metadata, origin),
        tuple(
            _requirement(each, at_claim.at("requirements", index))
            for index, each in enumerate(claim.requirements)
        ),
        {each.key: each.min_values for each in claim.requirements if each.min_values},
        spec.template.metadata.labels,
        claim.taints,
        spec.weight,
        amounts(spec.limits, origin, "spec", "limits"),
        _policy(disruption.consolidation_policy, at_disruption.at("consolidationPolicy")),
        _seconds(disruption.consolidate_after, at_disruption.at("consolidateAfter")),
        _seconds(disruption.expire_after or claim.expire_after, at_claim.at("expireAfter")),
        tuple(
            _budget(each, at_disruption.at("budgets", index))
            for index, each in enumerate(disruption.budgets)
        ),
        spec.replicas,
        origin,
    )


def _requirement(written: _Requirement, origin: Origin) -> Requirement:
    operator, values = written.operator, tuple(map(str, written.values))
    try:
        if operator in _INCLUSIVE:
            operator, shift = _INCLUSIVE[operator]
            values = tuple(str(int(value) + shift) for value in values)
        fields = {"key": written.key, "operator": operator, "values": values}
        return msgspec.convert(fields, Requirement)
    except ValueError as error:
        raise origin.error(f"the requirement on {written.key} is not valid: {error}") from error


def _policy(written: str, origin: Origin) -> ConsolidationPolicy:
    match written:
        case "WhenEmpty" | "Balanced":
            return "WhenEmpty" if written == "WhenEmpty" else "Balanced"
        case "WhenEmptyOrUnderutilized" | "WhenUnderutilized":
            return "WhenEmptyOrUnderutilized"
    known = "WhenEmpty, WhenEmptyOrUnderutilized or Balanced"
    raise origin.error(f"consolidationPolicy: Karpenter has no {written!r}; write {known}")


def _seconds(written: str, origin: Origin) -> float:
    try:
        return math.inf if written == "Never" else parse_duration_seconds(written, origin.file)
    except InputError as error:
        raise origin.error(error.cause) from error


def _budget(written: _Budget, origin: Origin) -> NodeBudget:
    nodes = written.nodes if str(written.nodes).endswith("%") else int(written.nodes)
    if written.schedule is None:
        return NodeBudget(nodes, written.reasons)
    if written.duration is None:
        raise origin.error("a budget with a schedule needs a duration")
    schedule = _CRON_MACROS.get(written.schedule, written.schedule)
    try:
        CronSim(schedule, datetime.fromtimestamp(0, UTC))
    except CronSimError as error:
        raise origin.at("schedule").error(f"not a cron schedule: {error}") from error
    duration = _seconds(written.duration, origin.at("duration"))
    return NodeBudget(nodes, written.reasons, schedule, duration)
