"""HorizontalPodAutoscalers, and KEDA's ScaledObjects as the autoscalers that KEDA makes of them."""

from typing import Annotated, Literal

from msgspec import Meta, field

from tonnage.model.kinds import qualified_kind
from tonnage.model.origin import Origin
from tonnage.model.quantity import Written
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.selectors import ApiStruct
from tonnage.model.workload import (
    DEFAULT_SCALE_DOWN,
    DEFAULT_SCALE_UP,
    Autoscaler,
    ScalingPolicy,
    ScalingRules,
    ScalingTarget,
    workload_key,
)
from tonnage.sources.documents.document import Document
from tonnage.sources.kubernetes import wire
from tonnage.sources.kubernetes.fields import amounts, name_of, namespace_of, text, version_of

_DEFAULT_CPU_PERCENT = 80


_MAX_PERCENT_DIGITS = 6


class _MetricTarget(ApiStruct, frozen=True):
    average_utilization: wire.Count | None = None
    average_value: Written | None = None


class _ResourceMetric(ApiStruct, frozen=True):
    name: str
    target: _MetricTarget = _MetricTarget()
    container: str | None = None
    #: Where `v2beta1` has the target.
    target_average_utilization: wire.Count | None = None


class _Metric(ApiStruct, frozen=True):
    resource: _ResourceMetric | None = None
    container_resource: _ResourceMetric | None = None


class _Policy(ApiStruct, frozen=True):
    type: Literal["Pods", "Percent"]
    value: wire.Count
    period_seconds: Annotated[int, Meta(ge=1, le=1800)]


class _Rules(ApiStruct, frozen=True):
    stabilization_window_seconds: Annotated[int, Meta(ge=0, le=3600)] | None = None
    select_policy: Literal["Max", "Min", "Disabled"] = "Max"
    policies: tuple[_Policy, ...] = ()
    tolerance: Written | None = None


class _Behavior(ApiStruct, frozen=True):
    scale_up: _Rules = _Rules()
    scale_down: _Rules = _Rules()


class _AutoscalerSpec(ApiStruct, frozen=True):
    scale_target_ref: wire.OwnerReference
    max_replicas: wire.Count
    min_replicas: wire.Count = 1
    metrics: tuple[_Metric, ...] = ()
    cpu_percent: wire.Count | None = field(default=None, name="targetCPUUtilizationPercentage")
    behavior: _Behavior = _Behavior()


class HorizontalPodAutoscaler(wire.VersionedObject, frozen=True):
    """A HorizontalPodAutoscaler, in `autoscaling/v1` or `v2`."""

    spec: _AutoscalerSpec


def read_autoscaler(document: Document) -> tuple[str, Autoscaler]:
    """The key of the workload that it scales, and the autoscaler."""
    hpa = document.decode(HorizontalPodAutoscaler)
    spec, spec_origin = hpa.spec, document.origin.at("spec")
    targets = []
    for index, metric in enumerate(spec.metrics):
        if source := metric.resource or metric.container_resource:
            block = "resource" if metric.resource else "containerResource"
            targets.append(_target(source, spec_origin.at("metrics", index, block, "target")))
    has_other_metrics = len(targets) < len(spec.metrics)
    if not spec.metrics:
        percent = spec.cpu_percent or _DEFAULT_CPU_PERCENT
        origin = spec_origin.at("targetCPUUtilizationPercentage")
        targets.append(ScalingTarget(CPU, percent / 100, origin=origin))
    scaled, owners = spec.scale_target_ref, hpa.metadata.owner_references
    kind = qualified_kind(scaled.kind, scaled.api_version)
    return workload_key(namespace_of(hpa.metadata), kind, scaled.name), Autoscaler(
        name_of(hpa.metadata, document.origin),
        spec.min_replicas,
        spec.max_replicas,
        tuple(targets),
        has_other_metrics,
        document.origin,
        version_of(hpa.metadata),
        scale_up=_rules(spec.behavior.scale_up, DEFAULT_SCALE_UP, spec_origin),
        scale_down=_rules(spec.behavior.scale_down, DEFAULT_SCALE_DOWN, spec_origin),
        scaled_object=next((each.name for each in owners if each.kind == "ScaledObject"), None),
    )


def _rules(written: _Rules, default: ScalingRules, origin: Origin) -> ScalingRules:
    window, tolerance = written.stabilization_window_seconds, default.tolerance
    if written.tolerance is not None:
        # A quantity, such as 50m. CPU is the one resource that keeps its thousandths.
        tolerance = amounts({CPU: written.tolerance}, origin, "behavior")[CPU] / 1000
    policies = tuple(
        ScalingPolicy(each.period_seconds, pods=each.value)
        if each.type == "Pods"
        else ScalingPolicy(each.period_seconds, share=each.value / 100)
        for each in written.policies
    )
    return ScalingRules(
        default.window_seconds if window is None else window,
        policies or default.policies,
        written.select_policy,
        tolerance,
    )


def _target(metric: _ResourceMetric, origin: Origin) -> ScalingTarget:
    name, container = metric.name, metric.container
    if percent := metric.target.average_utilization or metric.target_average_utilization:
        return ScalingTarget(name, percent / 100, None, container, origin.at("averageUtilization"))
    value = metric.target.average_value
    amount = None if value is None else amounts({name: value}, origin)[name]
    return ScalingTarget(name, None, amount, container, origin.at("averageValue"))


_TRIGGER_KEYS = "value", "containerName", "type"


class Trigger(ApiStruct, frozen=True):
    """An entry of a ScaledObject's `triggers`."""

    type: str
    metric_type: str = ""
    metadata: dict[str, wire.Scalar | None] = {}

    def without_secrets(self) -> "Trigger":
        """Other triggers hold addresses, queries and passwords."""
        keys = _TRIGGER_KEYS if self.type in (CPU, MEMORY) else ()
        kept = {key: self.metadata[key] for key in keys if key in self.metadata}
        return Trigger(self.type, self.metric_type, kept)


class _ScaleTarget(ApiStruct, frozen=True):
    name: str
    kind: str = "Deployment"
    api_version: str = ""


class _AutoscalerConfig(ApiStruct, frozen=True):
    behavior: _Behavior = _Behavior()


class _Advanced(ApiStruct, frozen=True):
    horizontal_pod_autoscaler_config: _AutoscalerConfig = _AutoscalerConfig()


class _ScaledObjectSpec(ApiStruct, frozen=True):
    scale_target_ref: _ScaleTarget
    min_replica_count: wire.Count = 0
    max_replica_count: wire.Count = 100
    triggers: tuple[Trigger, ...] = ()
    advanced: _Advanced = _Advanced()


class ScaledObject(wire.VersionedObject, frozen=True):
    """KEDA's ScaledObject."""

    spec: _ScaledObjectSpec


def read_scaled_object(document: Document) -> tuple[str, Autoscaler]:
    """The key of the workload that it scales, and the autoscaler."""
    scaled, origin = document.decode(ScaledObject), document.origin
    spec, target = scaled.spec, scaled.spec.scale_target_ref
    targets = tuple(
        _trigger_target(trigger, origin.at("spec", "triggers", index, "metadata", "value"))
        for index, trigger in enumerate(spec.triggers)
        if trigger.type in (CPU, MEMORY)
    )
    behavior = spec.advanced.horizontal_pod_autoscaler_config.behavior
    kind = qualified_kind(target.kind, target.api_version)
    return workload_key(namespace_of(scaled.metadata), kind, target.name), Autoscaler(
        f"keda-hpa-{name_of(scaled.metadata, origin)}",
        # KEDA itself scales between 0 and 1.
        max(spec.min_replica_count, 1),
        spec.max_replica_count,
        targets,
        len(targets) < len(spec.triggers),
        origin,
        version_of(scaled.metadata),
        scale_up=_rules(behavior.scale_up, DEFAULT_SCALE_UP, origin),
        scale_down=_rules(behavior.scale_down, DEFAULT_SCALE_DOWN, origin),
        scaled_object=name_of(scaled.metadata, origin),
        is_scaled_object=True,
    )


def _trigger_target(trigger: Trigger, origin: Origin) -> ScalingTarget:
    resource = trigger.type
    value, container, older_type = (text(trigger.metadata.get(key) or "") for key in _TRIGGER_KEYS)
    if (trigger.metric_type or older_type) != "Utilization":
        amount = amounts({resource: value}, origin)[resource]
        return ScalingTarget(resource, None, amount, container or None, origin)
    if not (value.isdecimal() and len(value) <= _MAX_PERCENT_DIGITS and int(value)):
        raise origin.error("a Utilization trigger's value is a whole percentage, such as 60")
    return ScalingTarget(resource, int(value) / 100, None, container or None, origin)
