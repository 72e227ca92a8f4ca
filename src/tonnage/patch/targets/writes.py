"""Writes to a repository's files, by which a rendered value is changed."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from tonnage.model.origin import Steps
from tonnage.patch.edits import Items, NewValue
from tonnage.patch.text.splices import block_yaml
from tonnage.sources.documents.embedded import value_at, with_value
from tonnage.sources.repository.objects import Manifest
from tonnage.sources.repository.tracing import Slot

#: Kustomize merges these lists by name, in Kubernetes' own kinds. It replaces any other list.
_NAMED_LISTS = ("containers", "initContainers")
_BUILT_IN_GROUPS = ("", "apps", "batch")


class NewPatch(NamedTuple):
    """An entry to add to a list of Kustomize patches."""

    manifest: Manifest
    #: What it is selected by. The namespace may be empty.
    name: str
    namespace: str


class Write(NamedTuple):
    """A value for a place in a file, or for a path in a new patch that is listed at that place."""

    slot: Slot
    value: str | int
    #: Whether it only keeps a value as it is rendered now, and so yields to any other write.
    is_default: bool = False
    patch: NewPatch | None = None
    path: Steps = ()


#: One way of changing a rendered value.
Option = tuple[Write, ...]


def new_values(writes: Iterable[Write]) -> dict[tuple[Path, int], dict[Steps, NewValue]]:
    """By file and document. All writes to one object's new patch are joined in it."""
    values: dict[tuple[Path, int], dict[Steps, NewValue]] = defaultdict(dict)
    patches: dict[Slot, dict[NewPatch, dict[Steps, str | int]]] = defaultdict(dict)
    for slot, value, is_default, patch, path in writes:
        held: dict[Steps, Any] = (
            patches[slot].setdefault(patch, {}) if patch else values[slot.file, slot.document]
        )
        if not (is_default and (path or slot.path) in held):
            held[path or slot.path] = value
    for slot, listed in patches.items():
        entries = [_entry(patch, own) for patch, own in listed.items()]
        values[slot.file, slot.document][slot.path] = Items(entries)
    return values


def _entry(patch: NewPatch, values: dict[Steps, str | int]) -> dict[str, Any]:
    manifest = patch.manifest
    target = {"kind": manifest.kind, "name": patch.name.replace(".", r"\.")}
    target |= {"namespace": patch.namespace} if patch.namespace else {}
    lists = {
        path[at - 1] for path in values for at, step in enumerate(path) if isinstance(step, int)
    }
    can_merge = not lists or (manifest.group in _BUILT_IN_GROUPS and lists <= set(_NAMED_LISTS))
    content = _merge_patch(patch, values) if can_merge else _operations(manifest, values)
    return {"target": target, "patch": block_yaml(content)}


def _merge_patch(patch: NewPatch, values: dict[Steps, str | int]) -> dict[str, Any]:
    manifest = patch.manifest
    top: dict[str, Any] = {"apiVersion": manifest.text("apiVersion"), "kind": manifest.kind}
    top["metadata"] = {"name": patch.name}
    for path, value in values.items():
        parent: Any = top
        for depth, step in enumerate(path[:-1]):
            if isinstance(step, int):
                name = manifest.get(*path[: depth + 1], "name")
                if all(each["name"] != name for each in parent):
                    parent.append({"name": name})
                parent = next(each for each in parent if each["name"] == name)
            else:
                parent = parent.setdefault(step, [] if isinstance(path[depth + 1], int) else {})
        parent[path[-1]] = value
    return top


def _operations(manifest: Manifest, values: dict[Steps, str | int]) -> list[dict[str, Any]]:
    """A JSON patch, which fails if a later change to the base moves an item that it counts on."""
    tests: dict[Steps, Any] = {}
    additions: dict[Steps, Any] = {}
    for path, value in values.items():
        first_index = next((at for at, step in enumerate(path) if isinstance(step, int)), len(path))
        for depth in range(first_index + 1, len(path)):
            for key in ("name", "type"):
                if isinstance(held := manifest.get(*path[:depth], key), str):
                    tests[*path[:depth], key] = held
        absent = (d for d in range(1, len(path)) if value_at(manifest.data, path[:d]) is None)
        depth = next(absent, len(path))
        additions[path[:depth]] = with_value(additions.get(path[:depth]), path[depth:], value)
    return [
        {"op": operation, "path": functools.reduce(_pointer, path, ""), "value": value}
        for operation, listed in (("test", tests), ("add", additions))
        for path, value in listed.items()
    ]


def _pointer(start: str, step: str | int) -> str:
    return f"{start}/{str(step).replace('~', '~0').replace('/', '~1')}"
