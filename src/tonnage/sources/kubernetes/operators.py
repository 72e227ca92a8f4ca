"""Ties the bare sizes in a custom resource to the container that its operator runs with them."""

from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from tonnage.model.container import Container
from tonnage.model.kinds import api_group
from tonnage.model.operators import OPERATED_KINDS, OPERATORS, CustomResource
from tonnage.model.pod import Owner, Pod
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.workload import Workload
from tonnage.sources.documents.document import Document
from tonnage.sources.documents.embedded import value_at


def custom_resource_of(document: Document) -> CustomResource | None:
    """None for Kubernetes' own kinds, for lists, and for a cluster's of unknown operators."""
    group, kind = api_group(document.api_version), document.kind or "List"
    if "." not in group or group.endswith(".k8s.io") or kind.endswith("List"):
        return None
    metadata = value_at(document.data, ("metadata",))
    if not isinstance(metadata, dict):
        return None
    uid = str(metadata.get("uid") or "") if is_operated(document) else ""
    if metadata.keys() & {"uid", "resourceVersion"} and not uid:
        return None
    labels = metadata.get("labels")
    return CustomResource(
        f"{kind}.{group}",
        str(metadata.get("namespace") or "default"),
        str(metadata.get("name")),
        {key: str(value) for key, value in labels.items()} if isinstance(labels, dict) else {},
        document.origin,
        uid,
        sizes_outline(document) if uid else None,
    )


def is_operated(document: Document) -> bool:
    return _kind(document) in OPERATED_KINDS


def _kind(document: Document) -> str:
    return f"{document.kind}.{api_group(document.api_version)}"


def sizes_outline(document: Document) -> dict[str, Any]:
    """Of a built-in operator's resource, only its sizes and the keys and names that lead there."""
    paths = [
        keys
        for each in OPERATORS
        for of_override in (False, True)
        if each.kind == _kind(document)
        and (keys := tuple(key for key, _ in each.steps(of_override=of_override)))
    ]
    return _outline(document.data, paths)


def _outline(value: Any, paths: list[tuple[str, ...]]) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    for key, child in value.items() if isinstance(value, dict) else ():
        below = [path[1:] for path in paths if path[0] == key]
        if () in below and isinstance(child, dict):
            kept[key] = {
                part: {each: block[each] for each in (CPU, MEMORY) if each in block}
                for part in ("requests", "limits")
                if isinstance(block := child.get(part), dict)
            }
        elif below and isinstance(child, dict):
            kept[key] = _outline(child, below)
        elif below and () not in below and isinstance(child, list):
            kept[key] = [{"name": value_at(e, ("name",)), **_outline(e, below)} for e in child]
    return kept


def as_its_operator_names_it(workload: Workload, document: Document) -> Workload:
    """The container's name stands in for an image that is left to the operator.

    That is what tells a database or a JVM, whose memory must not follow its usage.
    """
    kind = _kind(document)
    name, own = (workload.pod_owner or workload).name, _bare_container(workload)
    resource = CustomResource(kind, workload.namespace, name, workload.own_labels, workload.origin)
    for operator in (each for each in OPERATORS if each.kind == kind):
        keys = tuple(key for key, _ in operator.steps())
        if own and (*own.origin.path[len(workload.origin.path) :], "resources") == keys:
            named = replace(own, name=operator.container, image=own.image or operator.container)
            template = replace(workload.template, containers=(named,))
            return replace(workload, template=template, runs_as=operator.workload_of(resource))
    return workload


def as_it_runs(workload: Workload, pod: Pod | None) -> Workload:
    """Bare sizes are for the pod's container of their name, or else for the one that has them."""
    own = _bare_container(workload)
    if own is None or pod is None:
        return workload
    main = [each for each in pod.spec.containers if each.role == "main"]
    fitting = (
        [each for each in main if each.name == own.name]
        or [each for each in main if (each.requests, each.limits) == (own.requests, own.limits)]
        or main
    )
    if len(fitting) != 1:
        return workload
    container = replace(own, name=fitting[0].name, command=fitting[0].command, args=fitting[0].args)
    container = replace(
        container, image=own.image or fitting[0].image, env={**fitting[0].env, **own.env}
    )
    return replace(workload, template=replace(workload.template, containers=(container,)))


def is_running_elsewhere(workload: Workload, pod_owners: Collection[object]) -> bool:
    """Whether its pods are there under what its operator makes, which a dump may not have."""
    kind, _, name = workload.runs_as.partition("/")
    return kind != workload.kind and (workload.namespace, Owner(kind, name)) in pod_owners


def _bare_container(workload: Workload) -> Container | None:
    """The container that was made up for a `resources` which stands by itself."""
    containers = workload.template.containers
    is_bare = len(containers) == 1 and containers[0].places and workload.kind != "SparkApplication"
    return containers[0] if is_bare else None
