"""The kinds that own no pods but bear on them: classes, limits, budgets, services and volumes."""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import field

from tonnage.model import policies
from tonnage.model.cluster import Cluster
from tonnage.model.constraints import Toleration
from tonnage.model.origin import Origin
from tonnage.model.quantity import Written
from tonnage.model.resources import CPU
from tonnage.model.selectors import ApiStruct, LabelSelector
from tonnage.sources.kubernetes import wire
from tonnage.sources.kubernetes.fields import amounts, kept_annotations, namespace_of
from tonnage.sources.kubernetes.storage import STORAGE_KINDS


def _add_namespace(namespace: wire.Object, _: Origin, cluster: Cluster) -> None:
    cluster.namespace_labels[namespace.metadata.name] = namespace.metadata.labels
    cluster.namespace_annotations[namespace.metadata.name] = kept_annotations(namespace.metadata)


class _PriorityClass(wire.Object, frozen=True):
    value: wire.Int32 = 0
    preemption_policy: str = ""
    global_default: bool = False


def _add_priority_class(read: _PriorityClass, _: Origin, cluster: Cluster) -> None:
    cluster.priority_classes[read.metadata.name] = policies.PriorityClass(
        read.value, read.preemption_policy != "Never", read.global_default
    )


class _Overhead(ApiStruct, frozen=True):
    pod_fixed: dict[str, Written] = {}


class _Scheduling(ApiStruct, frozen=True):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class _RuntimeClass(wire.Object, frozen=True):
    overhead: _Overhead = field(default_factory=_Overhead)
    scheduling: _Scheduling = field(default_factory=_Scheduling)


def _add_runtime_class(read: _RuntimeClass, origin: Origin, cluster: Cluster) -> None:
    cluster.runtime_classes[read.metadata.name] = policies.RuntimeClass(
        amounts(read.overhead.pod_fixed, origin, "overhead", "podFixed"),
        read.scheduling.node_selector,
        read.scheduling.tolerations,
    )


class _Limit(ApiStruct, frozen=True):
    type: str
    min: dict[str, Written] = {}
    max: dict[str, Written] = {}
    default: dict[str, Written] = {}
    default_request: dict[str, Written] = {}
    max_limit_request_ratio: dict[str, Written] = {}


class _LimitRangeSpec(ApiStruct, frozen=True):
    limits: tuple[_Limit, ...] = ()


class _LimitRange(wire.Object, frozen=True):
    spec: _LimitRangeSpec = _LimitRangeSpec()


def _add_limit_range(read: _LimitRange, origin: Origin, cluster: Cluster) -> None:
    for index, limit in enumerate(read.spec.limits):
        entry = origin.at("spec", "limits", index)
        minimum, maximum = amounts(limit.min, entry, "min"), amounts(limit.max, entry, "max")
        limits = maximum | amounts(limit.default, entry, "default")
        requests = minimum | limits | amounts(limit.default_request, entry, "defaultRequest")
        ratios = {
            resource: _thousandths(ratio, entry.at("maxLimitRequestRatio", resource)) / 1000
            for resource, ratio in limit.max_limit_request_ratio.items()
        }
        name = namespace_of(read.metadata), read.metadata.name
        cluster.limit_ranges.append(
            policies.LimitRange(
                *name, limit.type, minimum, maximum, limits, requests, ratios, entry
            )
        )


def _thousandths(quantity: Written, origin: Origin) -> int:
    return amounts({CPU: quantity}, origin)[CPU]


class _QuotaSpec(ApiStruct, frozen=True):
    hard: dict[str, Written] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: wire.Present | None = None


class _ResourceQuota(wire.Object, frozen=True):
    spec: _QuotaSpec = field(default_factory=_QuotaSpec)


def _add_quota(read: _ResourceQuota, origin: Origin, cluster: Cluster) -> None:
    hard = amounts(read.spec.hard, origin, "spec", "hard")
    for key in hard.keys() & {"requests.cpu", "limits.cpu"}:
        hard[key] = _thousandths(read.spec.hard[key], origin)
    scoped = bool(read.spec.scopes or read.spec.scope_selector)
    name = namespace_of(read.metadata), read.metadata.name
    cluster.quotas.append(policies.ResourceQuota(*name, hard, scoped, origin))


class _BudgetSpec(ApiStruct, frozen=True):
    selector: LabelSelector | None = None
    min_available: wire.CountOrPercent | None = None
    max_unavailable: wire.CountOrPercent | None = None


class _BudgetStatus(ApiStruct, frozen=True):
    disruptions_allowed: wire.Int32 | None = None
    observed_generation: int | None = None
    expected_pods: int | None = None

    @property
    def is_placeholder(self) -> bool:
        """`kubectl create --dry-run` writes a status of zeros, which no controller has seen."""
        return not self.observed_generation and self.expected_pods == 0


class _PodDisruptionBudget(wire.Object, frozen=True):
    spec: _BudgetSpec = _BudgetSpec()
    status: _BudgetStatus = _BudgetStatus()


def _add_budget(read: _PodDisruptionBudget, origin: Origin, cluster: Cluster) -> None:
    spec = read.spec
    cluster.budgets.append(
        policies.DisruptionBudget(
            namespace_of(read.metadata),
            read.metadata.name,
            None if spec.selector is None else spec.selector.requirements,
            None if read.status.is_placeholder else read.status.disruptions_allowed,
            spec.min_available,
            spec.max_unavailable,
            origin=origin,
        )
    )


class _ServiceSpec(ApiStruct, frozen=True):
    selector: dict[str, str] = {}


class _Service(wire.Object, frozen=True):
    spec: _ServiceSpec = field(default_factory=_ServiceSpec)


def _add_service(read: _Service, _: Origin, cluster: Cluster) -> None:
    if read.spec.selector:
        cluster.services.append((namespace_of(read.metadata), read.spec.selector))


class PolicyKind(NamedTuple):
    """How to decode one kind, and how to add it to the cluster."""

    shape: type[wire.Object]
    add: Callable[[Any, Origin, Cluster], None]


POLICY_KINDS = {
    "Namespace": PolicyKind(wire.Object, _add_namespace),
    "PriorityClass": PolicyKind(_PriorityClass, _add_priority_class),
    "RuntimeClass": PolicyKind(_RuntimeClass, _add_runtime_class),
    "LimitRange": PolicyKind(_LimitRange, _add_limit_range),
    "ResourceQuota": PolicyKind(_ResourceQuota, _add_quota),
    "PodDisruptionBudget": PolicyKind(_PodDisruptionBudget, _add_budget),
    "Service": PolicyKind(_Service, _add_service),
    **{kind: PolicyKind(*reading) for kind, reading in STORAGE_KINDS.items()},  # type: ignore[arg-type]
}
