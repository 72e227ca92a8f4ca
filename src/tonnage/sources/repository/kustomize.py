"""Builds a kustomization with `kustomize`, from a copy of the files that it refers to.

The copy can hold edits on trial, and has only what was checked to be local.
"""

import dataclasses
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from tonnage.errors import InputError
from tonnage.model.origin import Origin
from tonnage.sources.documents.embedded import INSIDE, value_at
from tonnage.sources.repository import programs
from tonnage.sources.repository.charts import published_chart
from tonnage.sources.repository.helm import render_release
from tonnage.sources.repository.kustomization import (
    KUSTOMIZATION_FILES,
    REMOTE,
    Reference,
    chart_folder,
    chart_values_files,
    kustomization_in,
    references,
)
from tonnage.sources.repository.objects import Manifest, Overlay, Place, Release, UnavailableError
from tonnage.sources.repository.values import layer_values, merged
from tonnage.sources.repository.workspace import (
    Workspace,
    confined,
    parse_manifests,
    real,
    write_copies,
)

_ORIGIN = "config.kubernetes.io/origin"
#: What Flux and Argo CD add to a kustomization. Its lists grow, and the rest is replaced.
_ADDED_FIELDS = ("patches", "components", "images", "namespace", "namePrefix", "nameSuffix")


class _Level(NamedTuple):
    """A kustomization on the way to a resource."""

    data: Mapping[str, Any]
    overlays: tuple[Overlay, ...]


def build_kustomization(
    folder: Path,
    workspace: Workspace,
    added: Place | None = None,
    fields: Mapping[str, Any] | None = None,
) -> list[Manifest]:
    """`added` is the part of a Flux or Argo CD object that adds to it, with any other `fields`."""
    build = _Build(workspace)
    about = build.add_kustomization(folder, (), added, fields or {})
    key = "kustomize", workspace.attempt, folder, *build.files.items(), *build.links.items()
    built = workspace.checkout.once(key, lambda: build.run(folder, about))
    return [build.traced(data, folder / path if path else None, about) for data, path in built]


class _Build:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.files: dict[Path, bytes] = {}
        self.links: dict[Path, Path] = {}
        #: For each file of resources, the kustomizations on each way to it, the outermost first.
        self._routes: dict[Path, list[tuple[_Level, ...]]] = defaultdict(list)
        self._from_charts: dict[Path, list[Manifest]] = {}
        self._open: list[Path] = []
        self._top: tuple[_Level, ...] = ()

    def add_kustomization(
        self,
        folder: Path,
        route: tuple[_Level, ...],
        added: Place | None = None,
        fields: Mapping[str, Any] | None = None,
    ) -> Origin:
        file = kustomization_in(folder)
        if file is None:
            assert added is not None
            own, overlays = Manifest({}, added.manifest.home), []
        else:
            own = self._workspace.whole_file(real(file))[0]
            overlays = [self._overlay(Place(own), folder)]
        if not isinstance(own.data, dict):
            raise own.home.error("a kustomization must be a mapping")
        data = own.data | dict(fields or {})
        if added is not None:
            overlays.append(self._overlay(added, folder))
            for key in _ADDED_FIELDS:
                if value := added.at(key).value:
                    data[key] = [*own.listed(key), *value] if isinstance(value, list) else value
        route = (*route, _Level(data, tuple(overlays)))
        self._open.append(folder)
        for reference in references(data):
            self._add_reference(reference, folder, route, own.home.at(*reference.steps))
        self._open.pop()
        if own.listed("helmCharts"):
            charts = [*own.listed("resources"), *self._add_charts(own, folder, route)]
            data = {k: v for k, v in data.items() if not k.startswith("helm")}
            data["resources"] = charts
        if len(route) == 1:
            self._top = route
            data["buildMetadata"] = sorted({*own.listed("buildMetadata"), "originAnnotations"})
        self.files[folder / KUSTOMIZATION_FILES[0]] = msgspec.json.encode(data)
        return own.home

    def _add_reference(
        self, reference: Reference, folder: Path, route: tuple[_Level, ...], about: Origin
    ) -> None:
        target = reference.target
        if reference.is_inline:
            plugins = parse_manifests(target.encode(), about.file) if reference.is_plugin else []
            self._add_plugins(plugins, folder, about)
            return
        if REMOTE.match(target):
            if self._workspace.checkout.fetch:
                return
            shown = re.sub(r"(?<=//)[^/]*@|\?.*", "", target)
            cause = f"{shown} is not in the repository; add --fetch to let kustomize download it"
            raise UnavailableError(cause, about.file, about.line)
        path = confined(folder, target, about)
        if (spelled := Path(os.path.normpath(folder / target))) != path:
            self.links[spelled] = path
        if path.is_dir():
            if path in self._open:
                raise about.error(f"{target} includes this kustomization in turn")
            if kustomization_in(path) is None:
                raise about.error(f"{target} is a folder with no kustomization.yaml")
            known = set(self._routes)
            self.add_kustomization(path, route)
            for file in set(self._routes) - known if reference.is_plugin else ():
                self._add_plugins(self._workspace.documents(file), folder, about)
        elif path.is_file():
            self.files[path] = self._workspace.read(path)
            if reference.is_resource:
                self._routes[path].append(route)
            elif reference.is_plugin:
                self._add_plugins(self._workspace.documents(path), folder, about)
        elif reference.field.endswith("generator"):
            # Such files hold secrets, and are often kept out of git.
            cause = f"{target} is not in the repository; make it, even as an empty file"
            raise UnavailableError(cause, about.file, about.line)
        else:
            raise about.error(f"{target}: no such file or folder")

    def _add_plugins(self, plugins: list[Manifest], folder: Path, about: Origin) -> None:
        for plugin in plugins:
            if plugin.text("apiVersion") != "builtin" or plugin.kind.startswith("Helm"):
                cause = (
                    f"{plugin.kind} is a plugin, and tonnage runs none; build this yourself and "
                    "pass the result on standard input"
                )
                raise UnavailableError(cause, about.file, about.line)
            for reference in references(plugin.data):
                self._add_reference(reference, folder, self._top, about)

    def _overlay(self, place: Place, folder: Path) -> Overlay:
        patches = []
        for field, key in (("patchesStrategicMerge", ()), ("patches", ("path",))):
            for index, _ in enumerate(place.manifest.listed(*place.path, field)):
                entry = place.at(field, index)
                patches.append(entry.at("patch", INSIDE) if key else entry.at(INSIDE))
                name = entry.at(*key).value
                if isinstance(name, str) and os.path.isfile(folder / name):  # noqa: PTH113
                    path = confined(folder, name, place.manifest.home)
                    patches += map(Place, self._workspace.documents(path))
        return Overlay(place, tuple(each for each in patches if isinstance(each.value, dict)))

    def _add_charts(self, own: Manifest, folder: Path, route: tuple[_Level, ...]) -> Iterator[str]:
        """Kustomize would pass these fields to helm as flags, and let it download the chart."""
        for index, _ in enumerate(own.listed("helmCharts")):
            about = own.home.at("helmCharts", index)
            rendered = render_release(self._release(own, index, folder), about, self._workspace)
            path = folder / f".tonnage-chart-{index}.yaml"
            self.files[path] = b"\n---\n".join(msgspec.json.encode(each.data) for each in rendered)
            self._from_charts[path] = rendered
            self._routes[path].append(route)
            yield path.name

    def _release(self, own: Manifest, index: int, folder: Path) -> Release:
        entry, about = Place(own, ("helmCharts", index)), own.home.at("helmCharts", index)
        workspace = self._workspace

        def text(key: str) -> str:
            return own.text(*entry.path, key)

        below, above = (
            [
                Place(each)
                for n in names
                for each in workspace.whole_file(confined(folder, n, about))
            ]
            for names in chart_values_files(own, index)
        )
        inline = entry.at("valuesInline")
        by_mode = {"merge": [inline, *below], "replace": [inline] if inline.value else below}
        layers = (*by_mode.get(text("valuesMerge"), [*below, inline]), *above)
        home = confined(folder, chart_folder(own), about)
        source = text("name"), text("version"), text("repo")
        return Release(
            published_chart(*source, home, about, workspace.checkout),
            text("releaseName") or "release-name",
            text("namespace") or own.text("namespace"),
            merged(map(layer_values, layers)),
            layers,
            kube_version=text("kubeVersion"),
            api_versions=tuple(map(str, own.listed(*entry.path, "apiVersions"))),
        )

    def run(self, folder: Path, about: Origin) -> list[tuple[Any, str | None]]:
        """Each object, with the path of the file that defines it."""
        with tempfile.TemporaryDirectory(prefix="tonnage-") as name:
            top = real(name)
            write_copies(top, {_below(path): content for path, content in self.files.items()})
            for link, target in sorted(self.links.items()):
                (top / _below(link)).parent.mkdir(parents=True, exist_ok=True)
                if not (top / _below(link)).exists():
                    (top / _below(link)).symlink_to(top / _below(target))
            try:
                fetch = self._workspace.checkout.fetch
                output = programs.kustomize_build(top / _below(folder), about, fetch=fetch)
            except InputError as error:
                raise about.error(error.cause.replace(str(top), "")) from None
        return [_without_origin(each) for each in parse_manifests(output, about.file)]

    def traced(self, data: Any, file: Path | None, about: Origin) -> Manifest:
        """The object with its definition: the one that the way to it gives this name."""
        built = Manifest(data, about)
        path = real(file) if file else None
        candidates = [
            (source, *_overlays(source, route))
            for source in self._definitions(path)
            if source.kind == built.kind and source.name in built.name
            for route in (self._routes[path] if path else ())
        ]
        if not candidates:
            top, overlays = self._top[0]
            name = built.name.removeprefix(top.get("namePrefix") or "")
            name = name.removesuffix(top.get("nameSuffix") or "")
            named = tuple(each._replace(name=name) for each in overlays)
            return dataclasses.replace(built, overlays=named)
        source, overlays, *_ = max(
            candidates, key=lambda each: (each[2] == built.name, each[3] == built.namespace)
        )
        return dataclasses.replace(source, data=data, overlays=overlays)

    def _definitions(self, path: Path | None) -> list[Manifest]:
        if path is None or path not in self._routes:
            return []
        if path in self._from_charts:
            return self._from_charts[path]
        return self._workspace.documents(path)


def _overlays(source: Manifest, route: tuple[_Level, ...]) -> tuple[tuple[Overlay, ...], str, str]:
    """With the name and the namespace that the object has at the end of the route."""
    name, namespace = source.name, source.namespace
    overlays: list[Overlay] = []
    for data, own in reversed(route):
        overlays += [each._replace(name=name, namespace=namespace) for each in own]
        name = f"{data.get('namePrefix') or ''}{name}{data.get('nameSuffix') or ''}"
        namespace = data.get("namespace") or namespace
    return tuple(overlays), name, namespace


def _below(path: Path) -> str:
    return path.relative_to(path.anchor).as_posix()


def _without_origin(built: Manifest) -> tuple[Any, str | None]:
    annotations = dict(built.mapping("metadata", "annotations"))
    origin = annotations.pop(_ORIGIN, None)
    metadata = {k: v for k, v in built.mapping("metadata").items() if k != "annotations"}
    metadata |= {"annotations": annotations} if annotations else {}
    is_local = value_at(origin, (INSIDE, "repo")) is None
    path = value_at(origin, (INSIDE, "path")) if is_local else None
    return {**built.data, "metadata": metadata}, None if path is None else str(path)
