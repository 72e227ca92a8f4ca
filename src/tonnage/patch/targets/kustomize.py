"""The Kustomize component of a `--patch-dir`, which carries on from the one that is there."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from tonnage.errors import InputError
from tonnage.model.cluster import Cluster
from tonnage.model.definitions import running_autoscaler, running_workloads
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.sidecars import SIZE_ANNOTATIONS
from tonnage.model.workload import Autoscaler, Workload
from tonnage.output_files.kinds import GENERATED_HEADER
from tonnage.patch.resize import Resize
from tonnage.patch.targets.cluster import (
    ANNOTATIONS,
    API_VERSIONS,
    TRIGGER,
    MetricField,
    SizeField,
    annotation_field,
    merge_patch,
    new_sizes,
    new_targets,
    sizes_of,
    target_operations,
    targets_of,
    template_path,
)
from tonnage.sources.documents.yaml_tree import parse_yaml
from tonnage.sources.repository.components import Renaming

KUSTOMIZATION = "kustomization.yaml"

_HPA, _SCALED_OBJECT = _AUTOSCALERS = "HorizontalPodAutoscaler", "ScaledObject"
_COMPONENT = {"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component"}
_Dumper = yaml.CSafeDumper if yaml.__with_libyaml__ else yaml.SafeDumper


class ObjectName(NamedTuple):
    """What Kustomize finds an object by."""

    namespace: str
    kind: str
    name: str


#: By object, the values of its `SizeField`s or, for an autoscaler, its `MetricField`s.
ObjectValues = dict[ObjectName, dict[Any, Any]]


@dataclass(frozen=True)
class ComponentUpdate:
    """What one run knows that bears on a component."""

    #: What the component is to set.
    patched: ObjectValues = field(default_factory=dict)
    #: What is set by editing a file. An earlier patch must not override it.
    edited: ObjectValues = field(default_factory=dict)
    #: What the cluster has now.
    running: ObjectValues = field(default_factory=dict)
    #: The running objects that were read whole, so that a value which they lack is gone.
    whole: frozenset[ObjectName] = frozenset()
    #: Every workload and autoscaler of the input.
    names: frozenset[ObjectName] = frozenset()


def component_update(
    cluster: Cluster, patched: Iterable[Resize], edited: Iterable[Resize]
) -> ComponentUpdate:
    running: ObjectValues = {}
    whole = set()
    for key, workload in running_workloads(cluster).items():
        running[_name(workload)] = sizes_of(workload.template) | {
            annotation_field(key): value
            for key, value in workload.annotations.items()
            if key in SIZE_ANNOTATIONS
        }
        if workload.version:
            whole.add(_name(workload))
        if autoscaler := running_autoscaler(cluster, key):
            running[_name(workload, autoscaler)] = targets_of(autoscaler)
            whole.add(_name(workload, autoscaler))
    names = {_name(each, of) for each in cluster.workloads for of in (None, each.autoscaler)}
    in_manifests = [each for each in edited if each.workload.platform == "kubernetes"]
    return ComponentUpdate(
        _values(patched), _values(in_manifests), running, frozenset(whole), frozenset(names)
    )


def component_files(
    update: ComponentUpdate, earlier: Mapping[str, str], renamings: Sequence[Renaming] = ()
) -> dict[str, str]:
    """Each file's name and text. `earlier` has those that tonnage wrote to the folder before.

    `renamings` are those of the kustomizations that list the component.
    """
    top, values, file_names = _read_component(earlier)
    values = {name: _carried_over(name, held, update) for name, held in values.items()}
    for name, new in update.patched.items():
        values[name] = values.get(name, {}) | new
    namesakes = Counter(name[1:] for name in update.names | set(values))
    _check_earlier_names(values, update.names, renamings)
    files, entries = {}, []
    taken = {KUSTOMIZATION, *file_names.values()}
    for name, held in values.items():
        target = _selector(name, renamings, is_unique=namesakes[name[1:]] == 1)
        if name.kind not in _AUTOSCALERS:
            file_name = file_names.get(name) or _unused_name(name, taken)
            files[file_name] = _yaml(_patch(name, held))
            entries.append({"path": file_name, "target": target})
        elif held:
            entries.append({"target": target, "patch": json.dumps(target_operations(held))})
    return {KUSTOMIZATION: _yaml(top | {"patches": [*entries, *top["patches"]]}), **files}


def _name(workload: Workload, autoscaler: Autoscaler | None = None) -> ObjectName:
    if autoscaler is None:
        return ObjectName(workload.namespace, *workload.template_holder)
    if autoscaler.is_scaled_object:
        return ObjectName(workload.namespace, _SCALED_OBJECT, autoscaler.scaled_object or "")
    return ObjectName(workload.namespace, _HPA, autoscaler.name)


def _values(resizes: Iterable[Resize]) -> ObjectValues:
    values: ObjectValues = {}
    for resize in resizes:
        workload = resize.workload
        values.setdefault(_name(workload), {}).update(new_sizes(resize.settings))
        if targets := new_targets(workload, resize.settings):
            values.setdefault(_name(workload, workload.autoscaler), {}).update(targets)
    return values


def _carried_over(
    name: ObjectName, held: dict[Any, Any], update: ComponentUpdate
) -> dict[Any, Any]:
    """The cluster's value: the earlier patch's if that was applied, and otherwise no change."""
    running, edited = update.running.get(name, {}), update.edited.get(name, {})
    if name.kind in _AUTOSCALERS and name in update.whole:
        # Its metrics may have been reordered.
        metrics = {each[1:] for each in held}
        held = {each: value for each, value in running.items() if each[1:] in metrics}
    return {
        each: edited.get(each, running.get(each, value))
        for each, value in held.items()
        if each in running or name not in update.whole
    }


def _selector(
    name: ObjectName, renamings: Sequence[Renaming], *, is_unique: bool
) -> dict[str, str]:
    """With a `target`, Kustomize passes over a patch whose object is not in the build.

    A component is applied before its overlay renames the object or gives it a namespace. One that
    states none is then still in `default`.
    """
    names = dict.fromkeys([name.name, *_earlier_names(name, renamings)])
    namespace, *spelled = (re.sub(r"[^\w-]", r"\\\g<0>", e) for e in (name.namespace, *names))
    if is_unique and any(each.namespace == name.namespace for each in renamings):
        namespace += "|.*"
    elif is_unique and namespace != "default":
        namespace += "|default"
    return {"kind": name.kind, "name": "|".join(spelled), "namespace": namespace}


def _earlier_names(name: ObjectName, renamings: Sequence[Renaming]) -> list[str]:
    return [
        name.name.removeprefix(each.prefix).removesuffix(each.suffix)
        for each in renamings
        if each.namespace in ("", name.namespace) and (each.prefix or each.suffix)
        if name.name.startswith(each.prefix) and name.name.endswith(each.suffix)
    ]


def _check_earlier_names(
    patched: Collection[ObjectName], known: Collection[ObjectName], renamings: Sequence[Renaming]
) -> None:
    """A patch for `web` also fits what is about to become `eu-web`, and the other way round."""
    claims: dict[ObjectName, list[ObjectName]] = defaultdict(list)
    for name in sorted({*patched, *known}) if renamings else ():
        for text in set(_earlier_names(name, renamings)) or [name.name]:
            claims[name._replace(name=text)].append(name)
    for earlier, names in claims.items():
        if len(names) > 1 and any(each in patched for each in names):
            raise InputError(
                f"{names[0].name} and {names[1].name} are both called {earlier.name} when this "
                "component is applied; pass the overlay itself with --write instead",
                KUSTOMIZATION,
            )


def _patch(name: ObjectName, sizes: Mapping[SizeField, str]) -> dict[str, Any]:
    metadata = {"name": name.name, "namespace": name.namespace}
    header = {"apiVersion": API_VERSIONS[name.kind], "kind": name.kind, "metadata": metadata}
    return header | merge_patch(name.kind, sizes)


def _unused_name(name: ObjectName, taken: set[str]) -> str:
    stem = re.sub(r"[^a-z0-9-]", "_", "/".join(name).lower())[:200]
    file_name = f"{stem}.yaml" if f"{stem}.yaml" not in taken else f"{stem}.{len(taken)}.yaml"
    taken.add(file_name)
    return file_name


def _yaml(data: object) -> str:
    return GENERATED_HEADER + yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=1000)


def _read_component(
    files: Mapping[str, str],
) -> tuple[dict[str, Any], ObjectValues, dict[ObjectName, str]]:
    """The kustomization with only the patches that people added, and what the others set, where."""
    values: ObjectValues = {}
    file_names, others, reading = {}, [], KUSTOMIZATION
    try:
        top: Any = _load(files, KUSTOMIZATION) if KUSTOMIZATION in files else _COMPONENT
        for entry in top.get("patches") or ():
            reading = KUSTOMIZATION
            if entry.get("path") in files:
                reading = entry["path"]
                name, sizes = _read_patch(_load(files, reading))
                values[name], file_names[name] = sizes, reading
            elif "patch" in entry and entry.get("target", {}).get("kind") in _AUTOSCALERS:
                name, targets = _read_operations(entry)
                values[name] = targets
            else:
                others.append(entry)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        cause = "has been edited in a way that tonnage would lose; move the edit to another file"
        raise InputError(cause, reading) from error
    return top | {"patches": others}, values, file_names


def _load(files: Mapping[str, str], name: str) -> Any:
    """As plain dicts and lists, which the dumper takes."""
    return json.loads(json.dumps(parse_yaml(files[name], name).data))


def _read_patch(patch: Any) -> tuple[ObjectName, dict[SizeField, str]]:
    name = ObjectName(patch["metadata"]["namespace"], patch["kind"], patch["metadata"]["name"])
    spec = patch
    for key in template_path(name.kind)[:-1]:
        spec = spec[key]
    annotations, spec = spec.get("metadata", {}).get(ANNOTATIONS, {}), spec["spec"]
    owners = [("", "", spec)]
    for group in ("containers", "initContainers"):
        owners += [(group, each["name"], each) for each in spec.get(group, ())]
    sizes = {
        SizeField(group, container, block, resource): value
        for group, container, owner in owners
        for block, amounts in owner.get("resources", {}).items()
        for resource, value in amounts.items()
    }
    has_others = any(each.resource not in (CPU, MEMORY) for each in sizes)
    sizes |= {annotation_field(k): v for k, v in annotations.items() if k in SIZE_ANNOTATIONS}
    if has_others or _patch(name, sizes) != patch:
        raise ValueError(name)
    return name, sizes


def _read_operations(entry: Any) -> tuple[ObjectName, dict[MetricField, int]]:
    target, operations = entry["target"], json.loads(entry["patch"])
    namespace, own = (target[key].split("|")[0].replace("\\", "") for key in ("namespace", "name"))
    name = ObjectName(namespace, target["kind"], own)
    targets = {}
    for test, change in zip(operations[::2], operations[1::2], strict=True):
        position, block = test["path"].split("/")[3:5]
        block = TRIGGER if name.kind == _SCALED_OBJECT else block
        targets[MetricField(int(position), block, test["value"])] = int(change["value"])
    if target_operations(targets) != operations:
        raise ValueError(name)
    return name, targets
