"""Argo CD's Applications, rendered as its repository server renders them."""

import dataclasses
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from tonnage.model.wording import some
from tonnage.sources.documents.embedded import INSIDE, leaves, with_value
from tonnage.sources.repository.charts import (
    chart_home,
    is_chart,
    load_chart,
    packed_values,
    published_chart,
)
from tonnage.sources.repository.helm import render_release
from tonnage.sources.repository.kustomization import REMOTE, kustomization_in
from tonnage.sources.repository.kustomize import build_kustomization
from tonnage.sources.repository.objects import (
    Manifest,
    Place,
    Release,
    UnavailableError,
    in_namespace,
)
from tonnage.sources.repository.remotes import local_path
from tonnage.sources.repository.values import layer_values, merged, set_path, set_value
from tonnage.sources.repository.workspace import (
    MANIFEST_SUFFIXES,
    Workspace,
    confined,
    files_under,
    from_root,
)

_IMAGE = re.compile(r"(?:([^=]+)=)?(.+?)(?::([\w.-]+))?(?:@(.+))?")


def unexpanded(application_set: Manifest) -> UnavailableError:
    """Its generators may ask clusters and servers, so they are not run."""
    paths = dict.fromkeys(
        str(value)
        for steps, value in leaves(application_set.get("spec"))
        if steps[-1:] == ("path",) and isinstance(value, str) and not value.startswith("{{")
    )
    where = f" ({some(list(paths))})" if paths else ""
    cause = (
        f"ApplicationSet {application_set.name} is not expanded; name the folders that it "
        f"deploys{where}, or a file of its Applications from: argocd appset generate FILE -o yaml"
    )
    return UnavailableError(cause, application_set.home.file, application_set.home.line)


def sources_of(application: Manifest) -> list[Place]:
    several = range(len(application.listed("spec", "sources")))
    spec = Place(application, ("spec",))
    return [spec.at("sources", index) for index in several] or [spec.at("source")]


def render_application(application: Manifest, workspace: Workspace) -> list[Manifest]:
    """Where two sources have the same object, the later one's counts."""
    namespace = application.text("spec", "destination", "namespace")
    rendered = {}
    for source in sources_of(application):
        for each in _render_source(source, namespace, workspace):
            placed = dataclasses.replace(each, data=in_namespace(each.data, namespace))
            rendered[placed.identity if placed.name else id(placed)] = placed
    return list(rendered.values())


def _text(place: Place, *steps: str | int) -> str:
    return place.manifest.text(*place.path, *steps)


def _listed(place: Place, *steps: str | int) -> list[Any]:
    return place.manifest.listed(*place.path, *steps)


def _render_source(source: Place, namespace: str, workspace: Workspace) -> list[Manifest]:
    application, url = source.manifest, _text(source, "repoURL")
    if source.at("plugin").value is not None:
        raise application.unavailable(
            "it is rendered by a plugin, and tonnage runs none; pass the output of "
            "argocd app manifests"
        )
    if name := _text(source, "chart"):
        url = url if "://" in url else f"oci://{url}"
        version, home = _text(source, "targetRevision"), chart_home(application)
        chart = published_chart(name, version, url, home, application.home, workspace.checkout)
    elif not _text(source, "path"):
        if _text(source, "ref"):
            return []
        raise application.unavailable(
            "it names no source; if it is a patch, name its kustomization"
        )
    elif not is_chart(chart := local_path(_text(source, "path"), url, application)):
        if kustomization_in(chart):
            return _kustomized(chart, source.at("kustomize"), workspace)
        return list(_directory(chart, source.at("directory"), workspace))
    return render_release(
        _release(source, chart, namespace, workspace), application.home, workspace
    )


def _release(source: Place, chart: Path, namespace: str, workspace: Workspace) -> Release:
    application, helm = source.manifest, source.at("helm")
    files = [
        Place(document)
        for name in _listed(helm, "valueFiles")
        for document in _values_file(str(name), source, chart, workspace)
    ]
    as_text = _text(helm, "values").strip() and not helm.at("valuesObject").value
    layers = (*files, helm.at("values", INSIDE) if as_text else helm.at("valuesObject"))
    values = merged(map(layer_values, layers))
    for index, _ in enumerate(_listed(helm, "parameters")):
        parameter = helm.at("parameters", index)
        text = _with_environment(_text(parameter, "value"), application, namespace)
        path = set_path(_text(parameter, "name"), application.home.at(*parameter.path))
        value = text if parameter.at("forceString").value else set_value(text)
        values = with_value(values, path, value)
    if _listed(helm, "fileParameters"):
        workspace.note(application, "its fileParameters, which tonnage does not read")
    return Release(
        chart,
        _text(helm, "releaseName") or application.name,
        _text(helm, "namespace") or namespace,
        values,
        layers,
        kube_version=_text(helm, "kubeVersion"),
        api_versions=tuple(map(str, _listed(helm, "apiVersions"))),
    )


def _with_environment(text: str, application: Manifest, namespace: str) -> str:
    known = {"ARGOCD_APP_NAME": application.name, "ARGOCD_APP_NAMESPACE": namespace}
    return re.sub(r"\$\{?(\w+)\}?", lambda match: known.get(match[1], match[0]), text)


def _values_file(name: str, source: Place, chart: Path, workspace: Workspace) -> list[Manifest]:
    application, may_lack = source.manifest, source.at("helm", "ignoreMissingValueFiles").value
    if REMOTE.match(name):
        raise application.unavailable("one of its valueFiles is a URL; put the file in git")
    if name.startswith(("$", "/")):
        ref, _, rest = name.partition("/")
        named = (each for each in sources_of(application) if f"${_text(each, 'ref')}" == ref)
        if may_lack and from_root(rest, application) is None:
            return []
        path = local_path(rest, _text(next(named, source), "repoURL"), application)
    elif _text(source, "chart"):
        is_absent = may_lack and name not in load_chart(chart, workspace.checkout).files
        return [] if is_absent else packed_values(chart, name, application, workspace)
    else:
        path = confined(chart, name, application.home)
    return [] if may_lack and not path.is_file() else workspace.whole_file(path)


def _kustomized(folder: Path, added: Place, workspace: Workspace) -> list[Manifest]:
    fields: dict[str, Any] = {}
    if images := _listed(added, "images"):
        fields["images"] = [_image(str(each)) for each in images]
    if replicas := _listed(added, "replicas"):
        fields["replicas"] = [
            {"name": _text(added, "replicas", index, "name"), "count": set_value(count)}
            for index in range(len(replicas))
            if (count := _text(added, "replicas", index, "count"))
        ]
    if labels := added.at("commonLabels").value:
        fields["labels"] = [{"pairs": labels, "includeSelectors": True}]
    if annotations := added.at("commonAnnotations").value:
        fields["commonAnnotations"] = annotations
    return build_kustomization(folder, workspace, added, fields)


def _image(text: str) -> dict[str, str]:
    """`old=new:tag`, as `kustomize edit set image` reads it."""
    match = _IMAGE.fullmatch(text)
    old, name, tag, digest = match.groups() if match else (None, text, None, None)
    parts = {"name": old or name, "newName": name, "newTag": tag, "digest": digest}
    return {key: value for key, value in parts.items() if value}


def directory_files(folder: Path, options: Place) -> Iterator[Path]:
    for file in files_under(folder):
        name = file.relative_to(folder).as_posix()
        is_wanted = _matches(name, _text(options, "include") or "*")
        is_reached = file.parent == folder or options.at("recurse").value
        if is_wanted and is_reached and not _matches(name, _text(options, "exclude")):
            yield confined(folder, name, options.manifest.home)


def _directory(folder: Path, options: Place, workspace: Workspace) -> Iterator[Manifest]:
    for file in directory_files(folder, options):
        if file.suffix == ".jsonnet":
            workspace.note(options.manifest, f"{file.name}, as tonnage does not run Jsonnet")
        elif file.suffix in MANIFEST_SUFFIXES:
            yield from (each for each in workspace.documents(file) if each.kind)


def _matches(name: str, pattern: str) -> bool:
    choices = pattern[1:-1].split(",") if pattern.startswith("{") else [pattern]
    return any(fnmatchcase(name, each.strip()) for each in choices)
