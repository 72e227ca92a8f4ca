"""Patches to Kubernetes objects, for workloads with no file to edit."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tonnage.model.container import Container
from tonnage.model.kinds import ROLLOUT
from tonnage.model.operators import CustomResource
from tonnage.model.origin import Steps
from tonnage.model.pod import PodSpec
from tonnage.model.quantity import format_amount
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.wording import some
from tonnage.model.workload import Autoscaler, ScalingTarget, Workload
from tonnage.patch.edits import CannotEditError
from tonnage.patch.resize import Resize, Setting
from tonnage.sources.documents.embedded import value_at

API_VERSIONS = {
    **dict.fromkeys(["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"], "apps/v1"),
    "ReplicationController": "v1",
    "CronJob": "batch/v1",
}
ANNOTATIONS = "annotations"
TRIGGER = "trigger"


class SizeField(NamedTuple):
    """One request or limit in a pod template."""

    #: `containers` or `initContainers`. It and the container are empty for the pod's own size.
    #: For a sidecar's it is `annotations`, and the container is the annotation's key.
    group: str
    container: str
    #: `requests` or `limits`.
    block: str
    resource: str


class MetricField(NamedTuple):
    """The utilisation target of one metric of a HorizontalPodAutoscaler or a ScaledObject."""

    position: int
    #: `resource`, `containerResource` or `trigger`.
    block: str
    resource: str


class ResourcePatch(NamedTuple):
    """New sizes for one container, in an operator's resource that is in the cluster."""

    resource: CustomResource
    #: The steps to the container's `resources`.
    block: Steps
    #: By `requests` or `limits`, and then by resource.
    sizes: Mapping[str, Mapping[str, str]]


class ClusterTarget:
    """Collects the resizes that `kubectl` and `kustomize` make."""

    def __init__(self) -> None:
        self.resizes: list[Resize] = []
        #: Those of `resizes` that go to an operator's resource.
        self.operated: dict[Resize, ResourcePatch] = {}

    @property
    def built_in(self) -> list[Resize]:
        """Those that a strategic merge patch can make."""
        own = (each for each in self.resizes if each not in self.operated)
        return [each for each in own if each.workload.template_holder.kind in API_VERSIONS]

    def notes(self) -> Iterator[str]:
        built_in = set(self.built_in)
        if custom := dict.fromkeys(e.workload.key for e in self.resizes if e not in built_in):
            yield f"only the commands resize {some(list(custom))}; the component does not"

    def add_operated(self, resize: Resize, patch: ResourcePatch) -> None:
        self.resizes.append(resize)
        self.operated[resize] = patch

    def add(self, resize: Resize) -> None:
        kind = resize.workload.template_holder.kind
        if kind == ROLLOUT and resize.workload.version:
            rollout_operations(resize.settings)
        elif kind not in API_VERSIONS:
            reason = f"kubectl cannot resize a {kind}; change the file that it is made from"
            raise CannotEditError(reason)
        new_targets(resize.workload, resize.settings)
        self.resizes.append(resize)


def template_path(kind: str) -> list[str]:
    """The keys from an object to its pods' spec."""
    return [*(["spec", "jobTemplate"] if kind == "CronJob" else []), "spec", "template", "spec"]


def size_field(container: Container | None, block: str, resource: str) -> SizeField:
    if container is None:
        return SizeField("", "", block, resource)
    group = "containers" if container.role == "main" else "initContainers"
    return SizeField(group, container.name, block, resource)


def new_sizes(settings: Iterable[Setting]) -> dict[SizeField, str]:
    sizes = {}
    for each in settings:
        if each.annotation:
            sizes[annotation_field(each.annotation)] = each.as_annotation
        elif each.target is None:
            field = size_field(each.container, f"{each.part}s", each.resource)
            sizes[field] = each.spelled(each.new)
    return sizes


def annotation_field(key: str) -> SizeField:
    return SizeField(ANNOTATIONS, key, "", "")


def sizes_of(spec: PodSpec) -> dict[SizeField, str]:
    owners: list[tuple[Container | None, Mapping[str, int], Mapping[str, int]]]
    owners = [(None, spec.pod_requests, spec.pod_limits)]
    owners += [(each, each.requests, each.limits) for each in spec.containers]
    return {
        size_field(owner, block, resource): format_amount(resource, amounts[resource])
        for owner, requests, limits in owners
        for block, amounts in (("requests", requests), ("limits", limits))
        for resource in (CPU, MEMORY)
        if resource in amounts
    }


def merge_patch(kind: str, sizes: Mapping[SizeField, str]) -> dict[str, Any]:
    """A strategic merge patch."""
    patch: dict[str, Any] = {}
    containers: dict[str, dict[str, Any]] = {}
    annotations = {each.container: sizes[each] for each in sizes if each.group == ANNOTATIONS}
    for field, value in (each for each in sizes.items() if each[0].group != ANNOTATIONS):
        if field.group and field.container not in containers:
            containers[field.container] = {"name": field.container}
            patch.setdefault(field.group, []).append(containers[field.container])
        owner = containers[field.container] if field.group else patch
        owner.setdefault("resources", {}).setdefault(field.block, {})[field.resource] = value
    patch = ({"metadata": {ANNOTATIONS: annotations}} if annotations else {}) | {"spec": patch}
    for key in reversed(template_path(kind)[:-1]):
        patch = {key: patch}
    return patch


def rollout_operations(settings: Iterable[Setting]) -> list[dict[str, Any]]:
    """A JSON patch, since any other would replace a custom resource's list of containers."""
    operations = []
    for each in (each for each in settings if each.target is None):
        container, block = each.container, f"{each.part}s"
        if container is None or each.annotation or not getattr(container.written, block):
            reason = "kubectl sets only the requests and limits that a Rollout's containers have"
            raise CannotEditError(f"{reason}; pass its manifest")
        path = _pointer([*template_path(ROLLOUT), *container.origin.path[-2:]])
        size = f"{path}/resources/{block}/{each.resource}"
        operations += [
            {"op": "test", "path": f"{path}/name", "value": container.name},
            {"op": "add", "path": size, "value": each.spelled(each.new)},
        ]
    return operations


def resource_operations(patch: ResourcePatch) -> list[dict[str, Any]]:
    """A JSON patch, which fails unless each list has its items in the order that was read."""
    operations = []

    def add(steps: Steps, old: Any, new: Any) -> None:
        if not (isinstance(old, dict) and isinstance(new, dict)):
            operations.append({"op": "add", "path": _pointer(steps), "value": new})
            return
        for key, value in new.items():
            add((*steps, key), old.get(key), value)

    outline, steps, new = patch.resource.outline, patch.block, dict[Any, Any](patch.sizes)
    for end in (end for end, step in enumerate(steps, 1) if isinstance(step, int)):
        name = (*steps[:end], "name")
        operations.append({"op": "test", "path": _pointer(name), "value": value_at(outline, name)})
    while value_at(outline, steps[:-1]) is None:
        steps, new = steps[:-1], {steps[-1]: new}
    add(steps, value_at(outline, steps), new)
    return operations


def _pointer(steps: Iterable[str | int]) -> str:
    return "".join(f"/{each}" for each in steps)


def new_targets(workload: Workload, settings: Sequence[Setting]) -> dict[MetricField, int]:
    autoscaler = workload.autoscaler
    return {
        _metric_field(autoscaler, each.target): each.new
        for each in settings
        if each.target and autoscaler
    }


def targets_of(autoscaler: Autoscaler) -> dict[MetricField, int]:
    return {
        _metric_field(autoscaler, each): round(each.utilisation * 100)
        for each in autoscaler.targets
        if each.utilisation is not None
    }


def target_operations(targets: Mapping[MetricField, int]) -> list[dict[str, Any]]:
    """A JSON patch, which fails unless the metric is the one that was read."""
    operations: list[dict[str, Any]] = []
    for field, percent in targets.items():
        metric = f"/spec/metrics/{field.position}/{field.block}"
        name, target = f"{metric}/name", f"{metric}/target/averageUtilization"
        if is_trigger := field.block == TRIGGER:
            trigger = f"/spec/triggers/{field.position}"
            name, target = f"{trigger}/type", f"{trigger}/metadata/value"
        operations += [
            {"op": "test", "path": name, "value": field.resource},
            {"op": "replace", "path": target, "value": str(percent) if is_trigger else percent},
        ]
    return operations


def _metric_field(autoscaler: Autoscaler, target: ScalingTarget) -> MetricField:
    steps = target.origin.path
    if autoscaler.is_scaled_object:
        return MetricField(int(steps[steps.index("triggers") + 1]), TRIGGER, target.resource)
    if "metrics" in steps:
        position = int(steps[steps.index("metrics") + 1])
    elif len(autoscaler.targets) == 1 and not autoscaler.has_other_metrics:
        position = 0
    else:
        raise CannotEditError("its autoscaler has several metrics; pass its manifest or a dump")
    block = "containerResource" if target.container else "resource"
    return MetricField(position, block, target.resource)
