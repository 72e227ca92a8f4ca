"""The pods of custom resources: templates that are found by their shape, and bare sizes."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from tonnage.errors import InputError
from tonnage.model.container import Container, Unresolved, WrittenResources
from tonnage.model.kinds import VOLCANO_JOB
from tonnage.model.origin import Origin, Steps
from tonnage.model.pod import DEFAULT_SCHEDULER, Owner, PodSpec
from tonnage.model.resources import CPU, MEMORY, MIB, UNLIMITED
from tonnage.model.result import Skipped
from tonnage.model.selectors import ApiStruct
from tonnage.model.workload import MAX_REPLICAS, Workload
from tonnage.sources.documents.document import Document, ParsedDocument
from tonnage.sources.kubernetes import wire
from tonnage.sources.kubernetes.fields import (
    amounts,
    name_of,
    namespace_of,
    text,
    version_of,
    workload_annotations,
)
from tonnage.sources.kubernetes.operators import as_its_operator_names_it
from tonnage.sources.kubernetes.pods import claim_names, pod_spec

#: Kinds that are large or many, and make no pods.
_WITHOUT_PODS = frozenset(
    {"ConfigMap", "Secret", "CustomResourceDefinition", "ControllerRevision", "Event", "Endpoints"}
)
#: Groups whose objects match, patch or mirror pods, and make none.
_POLICY_GROUP = re.compile(r"(.*\.)?(kyverno\.io|gatekeeper\.sh|karpenter\.sh|kueue\.x-k8s\.io)/")
#: Kinds, by their endings, whose pods are made by some other object.
_BLUEPRINTS = ("Template", "Runtime", "HelmRelease", "Application", "ApplicationSet")
#: Keys that multiply the pods below them.
_COUNT_KEYS: tuple[str, ...] = ("replicas", "parallelism", "numOfHosts", "numNodes", "instances")
_COUNT_KEYS += ("numberOfInstances", "replicaCount", "count")
_OUTLINE_KEYS = (*_COUNT_KEYS, "completions", "size", "name", "groupName", "image", "schedulerName")
#: Keys that say nothing of what a pod is for.
_PLAIN_KEYS = re.compile(r"spec|template|.*(Specs?|Template|Config)|components|templates|container")
_ROLE_KEYS = {"headGroupSpec": "head", "leaderTemplate": "leader", "workerTemplate": "worker"}
_ROLE_KEYS |= {"submitterPodTemplate": "submitter"}

_RESOURCE_KEYS = ("resources", "resourcesPerNode", "computeResources")
_JAVA_SIZE = re.compile(r"([0-9]{1,12})([kmgt]?)b?", re.IGNORECASE)
_SPARK_OVERHEAD_FACTOR = 0.1
_SPARK_LEAST_OVERHEAD = 384 * MIB


class _Place(NamedTuple):
    steps: Steps
    role: str
    replicas: int


class _Found(NamedTuple):
    place: _Place
    spec: PodSpec
    metadata: wire.Metadata
    claims: tuple[str, ...] = ()


class _VolcanoSpec(ApiStruct, frozen=True):
    scheduler_name: str = "volcano"


class _VolcanoJob(ApiStruct, frozen=True):
    spec: _VolcanoSpec


class _UnusualShapeError(Exception):
    pass


def read_custom_resource(document: Document, kind: str, skipped: list[Skipped]) -> list[Workload]:
    """One workload for each pod template. Where there are several, each is named for its role."""
    if kind in _WITHOUT_PODS or _POLICY_GROUP.match(document.api_version):
        return []
    root = "template" if kind == "PodTemplate" else "spec"
    try:
        found = list(_search(document, document.data.get(root), _Place((root,), "", 1)))
    except _UnusualShapeError as problem:
        skipped.append(Skipped(document.origin.file, f"the pods of a {kind}: {problem}"))
        return []
    if not found:
        return []
    metadata = document.decode(wire.VersionedObject).metadata
    name = name_of(metadata, document.origin)
    roles = [each.place.role for each in found]
    runs_pods = kind == "SparkApplication" or not kind.endswith(_BLUEPRINTS)
    if kind == VOLCANO_JOB:
        job = document.decode(_VolcanoJob)
        found = [_with_scheduler(each, job.spec.scheduler_name) for each in found]
    workloads = [
        Workload(
            kind,
            name if len(found) == 1 else f"{name}-{_distinct(roles, position)}",
            namespace_of(metadata),
            each.spec,
            replicas=each.place.replicas if runs_pods else 0,
            labels=each.metadata.labels,
            annotations=workload_annotations(metadata, each.metadata),
            pod_owner=Owner(kind, name),
            claims=each.claims,
            origin=document.origin,
            own_labels=metadata.labels,
            version=version_of(metadata),
        )
        for position, each in enumerate(found)
    ]
    return [as_its_operator_names_it(each, document) for each in workloads]


def pod_outline(document: Document, reduce: Callable[[Document], Any]) -> dict[str, Any]:
    """Of its `spec`, only the pods and what counts and names them. `reduce` takes a template."""
    try:
        found = list(_search(document, document.data.get("spec"), _Place(("spec",), "", 1)))
    except _UnusualShapeError:
        found = []
    pods = {each.place.steps for each in found}
    on_the_way = {steps[:length] for steps in pods for length in range(1, len(steps) + 1)}

    def outline(value: Any, steps: Steps) -> Any:
        if isinstance(value, list):
            items = ((item, (*steps, index)) for index, item in enumerate(value))
            return [outline(*each) if each[1] in on_the_way else {} for each in items]
        kept = {key: value[key] for key in _OUTLINE_KEYS if isinstance(value.get(key), int | str)}
        if steps not in pods:
            below = (key for key in value if (*steps, key) in on_the_way)
            return kept | {key: outline(value[key], (*steps, key)) for key in below}
        if _is_pod_spec(value.get("spec")):
            return kept | reduce(document.child(*steps))
        sized = (key for key in _RESOURCE_KEYS if _sizes_a_container(value.get(key)))
        return kept | {
            k: {part: value[k].get(part) for part in ("requests", "limits")} for k in sized
        }

    return outline(document.data["spec"], ("spec",)) if pods else {}


def _with_scheduler(task: _Found, scheduler: str) -> _Found:
    """A Volcano Job names the scheduler once, for the tasks that name none."""
    if task.spec.scheduler != DEFAULT_SCHEDULER:
        return task
    return task._replace(spec=replace(task.spec, scheduler=scheduler))


def _distinct(roles: list[str], position: int) -> str:
    role = roles[position]
    return role if role and roles.count(role) == 1 else f"{role or 'pod'}-{position}"


def _search(document: Document, value: Any, place: _Place) -> Iterator[_Found]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _search(document, item, place._replace(steps=(*place.steps, index)))
    if not isinstance(value, dict):
        return
    place = _Place(place.steps, _own_name(value) or place.role, _replicas(value, place.replicas))
    if (found := _pod_at(document, value, place)) is not None:
        yield found
        return
    for key, child in value.items():
        if isinstance(child, dict | list):
            yield from _search(document, child, _below(place, key, value))


def _below(place: _Place, key: str, parent: dict[str, Any]) -> _Place:
    role = _ROLE_KEYS.get(key) or (place.role if _PLAIN_KEYS.fullmatch(key) else key.lower())
    replicas = place.replicas
    if key == "autoscalerOptions":
        replicas = 0  # a container in Ray's head pod
    if key == "workerTemplate" and isinstance(size := parent.get("size"), int):
        # A LeaderWorkerSet's size counts the leader.
        replicas *= max(0, size - ("leaderTemplate" in parent))
    return _Place((*place.steps, key), role, min(replicas, MAX_REPLICAS))


def _own_name(value: dict[str, Any]) -> str | None:
    name = value.get("groupName") or value.get("name")
    return name if isinstance(name, str) else None


def _replicas(value: dict[str, Any], replicas: int) -> int:
    for key in _COUNT_KEYS:
        if type(count := value.get(key)) is int and count >= 0:
            if key == "parallelism" and type(completions := value.get("completions")) is int:
                count = max(0, min(count, completions))
            replicas = min(replicas * count, MAX_REPLICAS)
    return replicas


def _pod_at(document: Document, value: dict[str, Any], place: _Place) -> _Found | None:
    origin = document.origin.at(*place.steps)
    no_metadata = wire.Metadata()
    if _is_pod_spec(value.get("spec")):
        template = _decoded(ParsedDocument(value, origin), wire.PodTemplate)
        spec = pod_spec(template.spec, origin.at("spec"))
        return _Found(place, spec, template.metadata, claim_names(template.spec))
    if place.steps[-1] in ("driver", "executor") and document.kind == "SparkApplication":
        return _Found(place, _spark_pod(value, origin, str(place.steps[-1])), no_metadata)
    if (lone := _lone_container(value, origin, place.role or "main")) is not None:
        return _Found(place, lone, no_metadata)
    if _is_pod_spec(value):
        read = _decoded(ParsedDocument(value, origin), wire.V1PodSpec)
        return _Found(place, pod_spec(read, origin), no_metadata)
    return None


def _is_pod_spec(value: Any) -> bool:
    containers = value.get("containers") if isinstance(value, dict) else None
    return isinstance(containers, list) and any(
        isinstance(each, dict) and ("image" in each or "resources" in each) for each in containers
    )


def _decoded(document: Document, shape: Any) -> Any:
    """An operator is free to give its containers another shape, so that is no error."""
    try:
        return document.decode(shape)
    except InputError as error:
        raise _UnusualShapeError(f"line {error.line}: {error.cause}") from error


def _lone_container(value: dict[str, Any], origin: Origin, name: str) -> PodSpec | None:
    """The pod of a mapping that has `resources`, as Prometheus, Argo and a TrainJob do."""
    key = next((key for key in _RESOURCE_KEYS if _sizes_a_container(value.get(key))), None)
    if key is None:
        return None
    blocks = {part: value[key].get(part) for part in ("requests", "limits")}
    written = ParsedDocument(blocks, origin.at(key)).decode(WrittenResources)
    requests = amounts(written.requests, origin, key, "requests")
    limits = amounts(written.limits, origin, key, "limits")
    image = value.get("image")
    container = Container(
        name,
        limits | requests,
        limits,
        image=image if isinstance(image, str) else "",
        command=_words(value.get("command")),
        args=_words(value.get("args")),
        env={
            str(each.get("name")): text(each["value"]) if "value" in each else Unresolved()
            for each in _listed(value.get("env"))
            if isinstance(each, dict)
        },
        has_hidden_env=True,
        written=written,
        origin=origin,
        places={
            f"{part}.{resource}": origin.at(key, part, resource)
            for part in blocks
            for resource in limits | requests
        },
    )
    return PodSpec((container,), origin=origin)


def _spark_pod(value: dict[str, Any], origin: Origin, role: str) -> PodSpec:
    """Spark adds an overhead to the heap. Without `memoryOverhead`, its default is assumed."""
    cpu_key = "coreRequest" if "coreRequest" in value else "cores"
    requests = amounts({CPU: str(value.get(cpu_key, 1))}, origin, cpu_key)
    limits = amounts({CPU: str(value["coreLimit"])}, origin) if "coreLimit" in value else {}
    if heap := _java_bytes(value, "memory", origin):
        usual = max(int(heap * _SPARK_OVERHEAD_FACTOR), _SPARK_LEAST_OVERHEAD)
        overhead = _java_bytes(value, "memoryOverhead", origin) or usual
        requests[MEMORY] = limits[MEMORY] = min(heap + overhead, UNLIMITED)
    places = {"requests.cpu": origin.at(cpu_key), "limits.cpu": origin.at("coreLimit")}
    places |= dict.fromkeys(["requests.memory", "limits.memory"], origin.at("memory"))
    container = Container(role, requests, limits, origin=origin, places=places)
    return PodSpec((container,), origin=origin)


def _sizes_a_container(resources: Any) -> bool:
    """A volume claim has `resources` too, with only `storage` in them."""
    if not isinstance(resources, dict):
        return False
    blocks = resources.get("requests"), resources.get("limits")
    return any(isinstance(block, dict) and block.keys() - {"storage"} for block in blocks)


def _java_bytes(value: dict[str, Any], key: str, origin: Origin) -> int | None:
    if value.get(key) is None:
        return None
    size = _JAVA_SIZE.fullmatch(str(value[key]))
    if size is None:
        raise origin.at(key).error(f"{key}: Spark takes a size such as 512m or 2g")
    return int(size[1]) << 10 * (1 + "kmgt".index(size[2].lower() or "m"))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _words(value: Any) -> tuple[str, ...]:
    return tuple(map(text, _listed(value)))
