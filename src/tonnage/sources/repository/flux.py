"""Flux's Kustomizations and HelmReleases, rendered as its controllers render them."""

import base64
import dataclasses
import hashlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tonnage.errors import InputError
from tonnage.sources.documents.embedded import INSIDE, leaves, with_value
from tonnage.sources.documents.yaml_tree import plain_scalar
from tonnage.sources.repository.charts import chart_home, is_chart, packed_values, published_chart
from tonnage.sources.repository.helm import render_release
from tonnage.sources.repository.kustomization import kustomization_in
from tonnage.sources.repository.kustomize import build_kustomization
from tonnage.sources.repository.objects import Manifest, Place, Release
from tonnage.sources.repository.remotes import local_path
from tonnage.sources.repository.values import layer_values, merged, set_path, set_value
from tonnage.sources.repository.workspace import Workspace, from_root, real

#: The object of a kind and a name that the given object refers to, if it is in the repository.
Finder = Callable[[str, str, str, Manifest], Manifest | None]

_VARIABLE = re.compile(r"\$(\$?)\{(\w+)(?::?[=-]([^}]*))?\}")
_SUBSTITUTE = "kustomize.toolkit.fluxcd.io/substitute"
_SIZES = re.compile(r"resources|replicas|Utilization")
_MAX_RELEASE_NAME = 53


def render_kustomization(flux: Manifest, find: Finder, workspace: Workspace) -> list[Manifest]:
    source = _source(flux, ("spec", "sourceRef"), find)
    url = source.text("spec", "url") if source else ""
    folder = local_path(flux.text("spec", "path") or ".", url, flux)
    if not folder.is_dir():
        raise flux.home.at("spec", "path").error("path: expected a folder")
    fields: dict[str, Any] = {}
    if namespace := flux.text("spec", "targetNamespace"):
        fields["namespace"] = namespace
    if kustomization_in(folder) is None:
        fields["resources"] = [os.path.relpath(each, folder) for each in _found(folder, workspace)]
        if not fields["resources"]:
            return []
    built = build_kustomization(folder, workspace, Place(flux, ("spec",)), fields)
    return _with_variables(built, flux, find, workspace)


def _found(folder: Path, workspace: Workspace) -> Iterator[Path]:
    """Where a folder has no kustomization, Flux makes one of all that is under it."""
    for entry in sorted(each for each in folder.iterdir() if not each.name.startswith(".")):
        if entry.is_dir() and not (entry.is_symlink() or is_chart(entry)):
            yield from [entry] if kustomization_in(entry) else _found(entry, workspace)
        elif entry.suffix in (".yaml", ".yml") and entry.is_file():
            documents = Workspace(workspace.checkout).documents(real(entry))
            if documents and all(each.kind and each.name for each in documents):
                yield entry


def _with_variables(
    built: list[Manifest], flux: Manifest, find: Finder, workspace: Workspace
) -> list[Manifest]:
    if not flux.mapping("spec", "postBuild"):
        return built
    variables: dict[str, Any] = {}
    is_complete = True
    for index, _ in enumerate(flux.listed("spec", "postBuild", "substituteFrom")):
        entry = "spec", "postBuild", "substituteFrom", index
        kind, name = flux.text(*entry, "kind"), flux.text(*entry, "name")
        own = (each for each in built if (each.kind, each.name) == (kind, name))
        entries = _entries(next(own, None) or find(kind, flux.namespace, name, flux))
        variables |= entries or {}
        workspace.carriers.add((kind, name))
        if entries is None and not flux.get(*entry, "optional"):
            is_complete = False
            workspace.note(flux, f"the variables of the {kind} {name}, which cannot be read here")
    variables |= flux.mapping("spec", "postBuild", "substitute")

    def value_of(match: re.Match[str]) -> str:
        escaped, name, default = match.groups()
        if escaped or not (name in variables or default is not None or is_complete):
            return match[0][len(escaped) :]
        return str(variables.get(name, "")) or default or ""

    def filled(manifest: Manifest) -> Manifest:
        data = manifest.data
        marks = (manifest.get("metadata", part, _SUBSTITUTE) for part in ("labels", "annotations"))
        for path, value in () if "disabled" in marks else leaves(manifest.data):
            if isinstance(value, str) and (text := _VARIABLE.sub(value_of, value)) != value:
                data = with_value(data, path, _retyped(text))
        return dataclasses.replace(manifest, data=data)

    return [filled(each) for each in built]


def _retyped(text: str) -> Any:
    """Flux fills variables into the YAML's text, and then parses that."""
    quoted = re.fullmatch(r"""(["'])(.*)\1""", text)
    return quoted[2] if quoted else plain_scalar(text)


def render_helm_release(flux: Manifest, find: Finder, workspace: Workspace) -> list[Manifest]:
    if renderers := flux.listed("spec", "postRenderers"):
        if _SIZES.search(str(renderers)):
            raise flux.unavailable(
                "its postRenderers change sizes, and tonnage runs none; pass the output of "
                "helm get manifest"
            )
        workspace.note(flux, "its postRenderers, which tonnage does not run")
    chart, layers = _chart(flux, find, workspace)
    values = merged(map(layer_values, layers))
    targeted = []
    for index, _ in enumerate(flux.listed("spec", "valuesFrom")):
        entry = Place(flux, ("spec", "valuesFrom", index))
        if (found := _values_from(entry, find, workspace)) is None:
            continue
        carrier, key, text = found
        workspace.carriers.add((carrier.kind, carrier.name))
        if target := flux.text(*entry.path, "targetPath"):
            targeted.append((set_path(target, flux.home.at(*entry.path)), set_value(text)))
            continue
        held = Place(Manifest({key: text}, carrier.home), (key, INSIDE))
        values = merged([values, layer_values(held)])
        layers += _carried_layers(carrier, key, text, workspace)
    layers.append(Place(flux, ("spec", "values")))
    values = merged([values, layer_values(layers[-1])])
    for path, value in targeted:
        values = with_value(values, path, value)
    namespace = flux.text("spec", "targetNamespace") or flux.namespace
    release = Release(chart, _release_name(flux), namespace, values, tuple(layers))
    return render_release(release, flux.home, workspace)


def _release_name(flux: Manifest) -> str:
    namespace = flux.text("spec", "targetNamespace")
    name = flux.text("spec", "releaseName") or "-".join(filter(None, [namespace, flux.name]))
    if len(name) <= _MAX_RELEASE_NAME:
        return name
    return f"{name[:40]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"


def _chart(flux: Manifest, find: Finder, workspace: Workspace) -> tuple[Path, list[Place]]:
    """The chart, and the values files that are named with it."""
    spec, home = Place(flux, ("spec", "chart", "spec")), chart_home(flux)
    if flux.get("spec", "chartRef"):
        source = _source(flux, ("spec", "chartRef"), find)
        if source is None:
            name = flux.text("spec", "chartRef", "name")
            raise flux.unavailable(f"its chartRef {name} is not in the repository; name its file")
        if source.kind != "HelmChart":
            url, _, name = source.text("spec", "url").rpartition("/")
            version = source.text("spec", "ref", "tag") or source.text("spec", "ref", "semver")
            return published_chart(name, version, url, home, flux.home, workspace.checkout), []
        spec = Place(source, ("spec",))
    owner, path = spec
    name, source = owner.text(*path, "chart"), _source(owner, (*path, "sourceRef"), find)
    if not name:
        raise flux.unavailable("it names no chart; if it is a patch, name its kustomization")
    url = source.text("spec", "url") if source else ""
    names = [str(each) for each in owner.listed(*path, "valuesFiles")]
    if owner.text(*path, "sourceRef", "kind") == "HelmRepository":
        version = owner.text(*path, "version")
        chart = published_chart(name, version, url, home, flux.home, workspace.checkout)
        return chart, [
            Place(each) for n in names for each in packed_values(chart, n, flux, workspace)
        ]
    if owner.get(*path, "ignoreMissingValuesFiles"):
        names = [each for each in names if from_root(each, flux)]
    files = [local_path(each, url, flux) for each in names]
    layers = [Place(each) for file in files for each in workspace.whole_file(file)]
    return local_path(name, url, flux), layers


def _source(owner: Manifest, path: tuple[str | int, ...], find: Finder) -> Manifest | None:
    namespace = owner.text(*path, "namespace") or owner.namespace
    return find(owner.text(*path, "kind"), namespace, owner.text(*path, "name"), owner)


def _values_from(
    entry: Place, find: Finder, workspace: Workspace
) -> tuple[Manifest, str, str] | None:
    """The ConfigMap or Secret, the key, and its text."""
    flux, path = entry
    kind, name = flux.text(*path, "kind"), flux.text(*path, "name")
    key = flux.text(*path, "valuesKey") or "values.yaml"
    carrier = find(kind, flux.namespace, name, flux)
    entries = _entries(carrier)
    if carrier and entries and key in entries:
        return carrier, key, str(entries[key])
    if kind == "ConfigMap" and not flux.get(*path, "optional"):
        raise flux.unavailable(
            f"it takes {key} from the ConfigMap {name}, which is not in the input; name the "
            "kustomization or the file that has it"
        )
    workspace.note(flux, f"the values in the {kind} {name}, which cannot be read here")
    return None


def _carried_layers(carrier: Manifest, key: str, text: str, workspace: Workspace) -> list[Place]:
    if carrier.kind == "Secret":
        return []
    if carrier.written is not None:
        return [Place(carrier, ("data", key, INSIDE))]
    # A generator made it from a file, which is known by its content.
    files = [each for each in sorted(workspace.used) if workspace.read(each) == text.encode()]
    return [Place(each) for file in files for each in workspace.whole_file(file)]


def _entries(holder: Manifest | None) -> dict[str, Any] | None:
    """Those of a ConfigMap or a Secret. None if it is absent or encrypted."""
    if holder is None or holder.get("sops") or "ENC[" in str(holder.data):
        return None
    if holder.kind != "Secret":
        return holder.mapping("data")
    try:
        decoded = {k: base64.b64decode(str(v)).decode() for k, v in holder.mapping("data").items()}
    except (ValueError, InputError):
        return None
    return decoded | holder.mapping("stringData")
