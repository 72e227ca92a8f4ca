"""HorizontalPodAutoscalers, in `autoscaling/v1` and `v2`."""

from msgspec import field

from tonnage.model.origin import Origin
from tonnage.model.quantity import Written
from tonnage.model.resources import CPU
from tonnage.model.selectors import ApiStruct
from tonnage.model.workload import Autoscaler, ScalingTarget, workload_key
from tonnage.sources.documents.document import Document
from tonnage.sources.kubernetes import wire
from tonnage.sources.kubernetes.fields import amounts, name_of, namespace_of, version_of

_DEFAULT_CPU_PERCENT = 80


class MetricTarget(ApiStruct, frozen=True):
    average_utilization: wire.Count | None = None
    average_value: Written | None = None


class ResourceMetric(ApiStruct, frozen=True):
    name: str
    target: MetricTarget = MetricTarget()
    container: str | None = None
    #: Where `v2beta1` has the target.
    target_average_utilization: wire.Count | None = None


class Metric(ApiStruct, frozen=True):
    resource: ResourceMetric | None = None
    container_resource: ResourceMetric | None = None


class AutoscalerSpec(ApiStruct, frozen=True):
    scale_target_ref: wire.OwnerReference
    max_replicas: wire.Count
    min_replicas: wire.Count = 1
    metrics: tuple[Metric, ...] = ()
    cpu_percent: wire.Count | None = field(default=None, name="targetCPUUtilizationPercentage")


class HorizontalPodAutoscaler(wire.VersionedObject, frozen=True):
    spec: AutoscalerSpec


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
    scaled = spec.scale_target_ref
    return workload_key(namespace_of(hpa.metadata), scaled.kind, scaled.name), Autoscaler(
        name_of(hpa.metadata, document.origin),
        spec.min_replicas,
        spec.max_replicas,
        tuple(targets),
        has_other_metrics,
        document.origin,
        version_of(hpa.metadata),
    )


def _target(metric: ResourceMetric, origin: Origin) -> ScalingTarget:
    name, container = metric.name, metric.container
    if percent := metric.target.average_utilization or metric.target_average_utilization:
        return ScalingTarget(name, percent / 100, None, container, origin.at("averageUtilization"))
    value = metric.target.average_value
    amount = None if value is None else amounts({name: value}, origin)[name]
    return ScalingTarget(name, None, amount, container, origin.at("averageValue"))
