"""KEDA's ScaledObjects, each read as the HorizontalPodAutoscaler that KEDA makes of it."""

from tonnage.model.origin import Origin
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.selectors import ApiStruct
from tonnage.model.workload import Autoscaler, ScalingTarget, workload_key
from tonnage.sources.documents.document import Document
from tonnage.sources.kubernetes import wire
from tonnage.sources.kubernetes.fields import amounts, name_of, namespace_of, text

_MAX_PERCENT_DIGITS = 6


class Trigger(ApiStruct, frozen=True):
    type: str
    metric_type: str = ""
    metadata: dict[str, wire.Scalar | None] = {}


class ScaleTarget(ApiStruct, frozen=True):
    name: str
    kind: str = "Deployment"


class ScaledObjectSpec(ApiStruct, frozen=True):
    scale_target_ref: ScaleTarget
    min_replica_count: wire.Count = 0
    max_replica_count: wire.Count = 100
    triggers: tuple[Trigger, ...] = ()


class ScaledObject(wire.Object, frozen=True):
    spec: ScaledObjectSpec


def read_scaled_object(document: Document) -> tuple[str, Autoscaler]:
    """The key of the workload that it scales, and the autoscaler."""
    scaled, origin = document.decode(ScaledObject), document.origin
    spec, target = scaled.spec, scaled.spec.scale_target_ref
    targets = tuple(
        _target(trigger, origin.at("spec", "triggers", index, "metadata", "value"))
        for index, trigger in enumerate(spec.triggers)
        if trigger.type in (CPU, MEMORY)
    )
    return workload_key(namespace_of(scaled.metadata), target.kind, target.name), Autoscaler(
        f"keda-hpa-{name_of(scaled.metadata, origin)}",
        # KEDA itself scales between 0 and 1.
        max(spec.min_replica_count, 1),
        spec.max_replica_count,
        targets,
        len(targets) < len(spec.triggers),
        origin,
    )


def _target(trigger: Trigger, origin: Origin) -> ScalingTarget:
    resource = trigger.type
    value, container, older_type = (
        text(trigger.metadata.get(key) or "") for key in ("value", "containerName", "type")
    )
    if (trigger.metric_type or older_type) != "Utilization":
        amount = amounts({resource: value}, origin)[resource]
        return ScalingTarget(resource, None, amount, container or None, origin)
    if not (value.isdecimal() and len(value) <= _MAX_PERCENT_DIGITS and int(value)):
        raise origin.error("a Utilization trigger's value is a whole percentage, such as 60")
    return ScalingTarget(resource, int(value) / 100, None, container or None, origin)
