"""Renders a release with `helm template`."""

import dataclasses
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from tonnage.errors import InputError
from tonnage.model.origin import Origin
from tonnage.sources.documents.embedded import value_at, with_value
from tonnage.sources.repository import programs
from tonnage.sources.repository.charts import VALUES_FILE, Chart, load_chart, published_chart
from tonnage.sources.repository.objects import Manifest, Release, UnavailableError, in_namespace
from tonnage.sources.repository.workspace import Workspace, parse_manifests, real, write_copies

_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?")
_VERSION = re.compile(r"\w[\w./+-]*")


def render_release(release: Release, about: Origin, workspace: Workspace) -> list[Manifest]:
    """Values go in as data on standard input, so that none of them can become a flag."""
    chart = _edited_chart(release.chart, about, workspace)
    arguments = _arguments(release, about)
    checks = workspace.checks_schemas and (workspace.checkout.fetch or not chart.has_remote_schema)
    if chart.schemas and not checks:
        arguments.insert(0, "--skip-schema-validation")
    values = msgspec.json.encode(_marked_values(release, chart, workspace))

    def run() -> list[Manifest]:
        with tempfile.TemporaryDirectory(prefix="tonnage-") as folder:
            write_copies(Path(folder), chart.files)
            try:
                output = programs.helm(["template", *arguments, folder], about, values)
                return _parsed(output, about)
            except InputError as error:
                raise about.error(error.cause.replace(folder, chart.label)) from None

    key = "helm", workspace.attempt, *arguments, values, *chart.files.items()
    return [
        Manifest(
            in_namespace(each.data, release.namespace),
            _template(each.home, release, chart, about),
            release=release,
        )
        for each in workspace.checkout.once(key, run)
    ]


def _marked_values(release: Release, chart: Chart, workspace: Workspace) -> dict[str, Any]:
    values = release.values
    marks = workspace.marks.get(release.id, {}) if workspace.marks else {}
    for path, mark in marks.items():
        # Helm does not merge lists, so a default one has to be given whole.
        start = path[: next((d for d, step in enumerate(path) if isinstance(step, int)), 0)]
        if start and value_at(values, start) is None:
            values = with_value(values, start, value_at(chart.defaults, start))
        values = with_value(values, path, mark)
    return values


def _arguments(release: Release, about: Origin) -> list[str]:
    namespace = release.namespace or "default"
    for what, name in (("release", release.name), ("namespace", namespace)):
        if not _NAME.fullmatch(name):
            raise about.error(f"{name!r} is not the name of a {what}; use a-z, 0-9 and -")
    versions = [("api-versions", each) for each in release.api_versions]
    versions += [("kube-version", release.kube_version)] if release.kube_version else []
    for _, version in versions:
        if not _VERSION.fullmatch(version):
            raise about.error(f"{version!r} is not a version")
    flags = [f"--{flag}={value}" for flag, value in [*versions, ("namespace", namespace)]]
    return [*flags, "--skip-tests", "--values=-", "--", release.name]


def _edited_chart(path: Path, about: Origin, workspace: Workspace) -> Chart:
    workspace.charts.add(path)
    chart = load_chart(path, workspace.checkout)
    if chart.missing_dependencies:
        chart = workspace.checkout.once(("built", path), lambda: _built(chart, about, workspace))
    edited: dict[str, bytes] = {}
    for name in chart.files:
        if name.rpartition("/")[2] == VALUES_FILE and (file := real(path / name)).is_file():
            workspace.used.add(file)
            edited |= {name: workspace.edits[file]} if file in workspace.edits else {}
    return dataclasses.replace(chart, files={**chart.files, **edited}) if edited else chart


def built_chart(release: Release, workspace: Workspace) -> Chart:
    """With all its dependencies."""
    return _edited_chart(release.chart, Origin(str(release.chart)), workspace)


def _built(chart: Chart, about: Origin, workspace: Workspace) -> Chart:
    files = dict(chart.files)
    if not workspace.checkout.fetch:
        names = ", ".join(str(each.get("name")) for each in chart.missing_dependencies)
        cause = f"the chart lacks {names}; add --fetch, or run: helm dependency build {chart.label}"
        raise UnavailableError(cause, about.file, about.line)
    for index, each in enumerate(chart.missing_dependencies):
        name, url = str(each.get("name")), str(each.get("repository") or "")
        version = chart.locked_versions.get(name) or str(each.get("version") or "")
        home = real(chart.label) / "charts"
        archive = published_chart(name, version, url, home, about, workspace.checkout)
        files[f"charts/dependency-{index}.tgz"] = workspace.checkout.read(archive)
    return Chart(files, chart.label)


def _parsed(output: bytes, about: Origin) -> list[Manifest]:
    try:
        return list(_objects(parse_manifests(output, about.file)))
    except InputError as error:
        raise about.error(f"in what helm renders: {error.cause}") from error


def _objects(documents: list[Manifest]) -> Iterator[Manifest]:
    for each in documents:
        items = each.get("items") if each.kind.endswith("List") else [each.data]
        yield from (Manifest(item, each.home) for item in items or () if isinstance(item, Mapping))


def _template(rendered: Origin, release: Release, chart: Chart, about: Origin) -> Origin:
    """The template's file. One in an archive cannot be cited, so the release stands for it."""
    name = rendered.rendered_from.template.partition("/")[2] if rendered.rendered_from else ""
    is_file = name and (release.chart / name).is_file()
    return Origin(str(Path(chart.label, name))) if is_file else about
