"""Where a Kubernetes manifest keeps each setting."""

from collections.abc import Iterator

from msgspec.structs import replace

from tonnage.model.container import Container
from tonnage.model.origin import Origin
from tonnage.model.pod import PodSpec
from tonnage.model.quantity import format_amount, parse_amount
from tonnage.model.workload import Autoscaler
from tonnage.patch.edits import CannotEditError, Edit, Lookup, NoSourceError, expect
from tonnage.patch.resize import Resize, Setting, new_amounts, resized
from tonnage.sources.kubernetes.snapshot import SNAPSHOT_KIND

#: Only the API server sets these, so an object that has one is a dump.
_SERVER_FIELDS = ("uid", "resourceVersion", "managedFields")
#: What webhooks commonly add. A pod does not say which of its containers they are.
_INJECTED = (
    *("istio-proxy", "istio-init", "istio-validation", "linkerd-proxy", "linkerd-init"),
    *("vault-agent", "vault-agent-init", "daprd", "consul-dataplane", "kuma-sidecar"),
)
_V1_TARGET = "targetCPUUtilizationPercentage"


def prepare_kubernetes(resize: Resize, _lookup: Lookup) -> Resize:
    """Refuse what no edit or command could apply."""
    workload = resize.workload
    if workload.kind == "SparkApplication":
        raise CannotEditError("Spark works its requests out from its own settings; change those")
    own = {container.name for container in workload.template.containers}
    for setting in resize.settings:
        name = setting.container and not setting.annotation and setting.container.name
        if name and (name not in own or (name in _INJECTED and not workload.declared)):
            raise CannotEditError(f"{name} is injected into the pods; set it in its injector")
        if setting.target and workload.autoscaler and _is_made_by_keda(workload.autoscaler):
            named = workload.autoscaler.scaled_object or workload.name
            raise CannotEditError(f"KEDA would undo the target; pass the ScaledObject {named}")
    for resource in dict.fromkeys(each.resource for each in resize.settings):
        _check_bounds(_resized_spec(workload.template, resize), resource)
    return resize


def _is_made_by_keda(autoscaler: Autoscaler) -> bool:
    """Metrics show no owner, so there KEDA's usual name has to tell."""
    is_kedas = autoscaler.scaled_object is not None or autoscaler.name.startswith("keda-hpa-")
    return is_kedas and not autoscaler.is_scaled_object


def _resized_spec(spec: PodSpec, resize: Resize) -> PodSpec:
    return replace(
        spec,
        containers=tuple(resized(container, resize.settings) for container in spec.containers),
        pod_requests={**spec.pod_requests, **new_amounts(resize.settings, None, "request")},
        pod_limits={**spec.pod_limits, **new_amounts(resize.settings, None, "limit")},
    )


def _check_bounds(spec: PodSpec, resource: str) -> None:
    for container in spec.containers:
        limit = container.limits.get(resource)
        if limit is not None and container.requests.get(resource, 0) > limit:
            raise CannotEditError(f"{container.name} would request more than its {resource} limit")
        if limit is not None and limit > spec.pod_limits.get(resource, limit):
            raise CannotEditError(f"{container.name}'s {resource} limit would be above the pod's")
    bound = spec.pod_requests.get(resource)
    if bound is not None and spec.container_requests().get(resource, 0) > bound:
        raise CannotEditError(f"the containers would request more {resource} than the pod does")


def kubernetes_edits(resize: Resize, lookup: Lookup) -> Iterator[Edit]:
    workload = resize.workload
    # `version` settles most without parsing the file again.
    if not workload.declared or workload.version or is_dump(workload.origin, lookup):
        raise NoSourceError("it is not in a manifest")
    for setting in resize.settings:
        if setting.target is not None and workload.autoscaler is not None:
            yield _target_edit(setting, setting.target.origin, workload.autoscaler.origin, lookup)
        elif setting.annotation:
            yield from _annotation_edit(setting, setting.annotation, workload.template, lookup)
        else:
            yield from _resource_edit(setting, setting.container or workload.template, lookup)


def is_dump(origin: Origin, lookup: Lookup) -> bool:
    in_snapshot = lookup(replace(origin, path=("kind",))) == SNAPSHOT_KIND
    return in_snapshot or any(lookup(origin.at("metadata", name)) for name in _SERVER_FIELDS)


def _resource_edit(setting: Setting, owner: Container | PodSpec, lookup: Lookup) -> Iterator[Edit]:
    resource = setting.resource
    block = owner.written.requests if setting.part == "request" else owner.written.limits
    origin = _resources_origin(owner).at(f"{setting.part}s", resource)
    if isinstance(owner, Container) and not owner.places:
        expect(lookup, owner.origin.at("name"), owner.name)
    expect(lookup, origin, block.get(resource))
    if resource not in block or parse_amount(resource, block[resource]) != setting.new:
        yield Edit(origin, format_amount(resource, setting.new))


def _annotation_edit(setting: Setting, key: str, spec: PodSpec, lookup: Lookup) -> Iterator[Edit]:
    path = spec.origin.path
    if path[-1:] != ("spec",) or any(each.places for each in spec.containers):
        raise CannotEditError(f"it has no pod template to hold the annotation {key}")
    origin = replace(spec.origin, path=(*path[:-1], "metadata", "annotations", key))
    # One that stays may differ in the file, by a change that is not rolled out yet.
    if lookup(origin) is None or (setting.differs and lookup(origin) != setting.as_annotation):
        yield Edit(origin, setting.as_annotation)


def _resources_origin(owner: Container | PodSpec) -> Origin:
    """A custom resource may have another name for the block."""
    place = next(iter(owner.places.values()), None) if isinstance(owner, Container) else None
    return owner.origin.at("resources") if place is None else replace(place, path=place.path[:-2])


def _target_edit(setting: Setting, origin: Origin, autoscaler: Origin, lookup: Lookup) -> Edit:
    try:
        has_source = not is_dump(autoscaler, lookup)
    except NoSourceError:
        has_source = False
    if not has_source:
        raise CannotEditError("its autoscaler must change too, and is in no manifest; pass that")
    version = lookup(autoscaler.at("apiVersion"))
    if origin.path[-1] == _V1_TARGET and lookup(origin) is None:
        if version != "autoscaling/v1":
            raise CannotEditError("its autoscaler states no metric; add one", autoscaler)
        return Edit(origin, setting.new)
    if "triggers" in origin.path:
        # KEDA's are text.
        expect(lambda at: str(lookup(at)), origin, str(setting.old))
        return Edit(origin, str(setting.new))
    if version == "autoscaling/v2beta1":
        origin = replace(origin, path=(*origin.path[:-2], "targetAverageUtilization"))
    expect(lookup, origin, setting.old)
    return Edit(origin, setting.new)
