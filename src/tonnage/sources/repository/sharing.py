"""Which of an environment's files are its own, and which other environments use too."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from os.path import commonpath
from pathlib import Path
from typing import NamedTuple

from tonnage.errors import InputError
from tonnage.sources.documents.embedded import leaves
from tonnage.sources.repository.charts import (
    CHART_FILE,
    VALUES_FILE,
    is_chart,
    load_chart,
    local_dependencies,
)
from tonnage.sources.repository.environment import Environment
from tonnage.sources.repository.kustomization import (
    KUSTOMIZATION_FILES,
    chart_folder,
    chart_values_files,
    kustomization_in,
    references,
)
from tonnage.sources.repository.objects import Manifest
from tonnage.sources.repository.survey import (
    deployer_kind,
    flux_and_argo_objects,
    is_generated,
    repository_files,
)
from tonnage.sources.repository.workspace import Checkout, Workspace, git_root, real

#: What is in such a folder is meant for many, even if only one uses it so far.
_BASE_FOLDERS = frozenset({"base", "bases", "common", "shared"})
#: A kustomization with only these gathers its resources, and deploys them as they are.
_GATHERING_KEYS = frozenset({"apiVersion", "kind", "metadata", "resources", "bases"})
_VALUES_KEYS = {"values", "valuesObject", "valuesFrom", "valueFiles", "valuesFiles", "parameters"}
#: SOPS signs the whole file, so an edit to a plain value would keep it from being decrypted.
_SOPS = re.compile(rb'^sops:|"sops"\s*:\s*\{', re.MULTILINE)
_PLACEHOLDER = re.compile(r"(\{\{.*?\}\}|\$\{.*?\}|\*)+")


class Ownership(NamedTuple):
    #: The files that may be edited.
    files: frozenset[Path]
    #: The files of the environments that are built on this one. If there are any, it owns nothing.
    dependents: tuple[Path, ...] = ()


class _Use(NamedTuple):
    """A document's use of a file."""

    user: Path
    #: Whether what the user deploys differs from what the file does.
    alters: bool
    is_deployer: bool


def ownership(environment: Environment, others: Iterable[Environment]) -> Ownership:
    """`others` are the environments of the input. The rest of the repository is searched too."""
    checkout, files, top = environment.checkout, environment.rendered.files, environment.file
    root = git_root(top) or Path(commonpath([each.parent for each in (top, *files)]))
    users = checkout.once(("users", root), lambda: _users(root, checkout))
    if dependents := _dependents(top, users, files) or _other_values(top):
        return Ownership(frozenset(), tuple(dependents))
    shared = {file for each in others if each is not environment for file in each.rendered.files}
    shared = (shared | _used_by_others(top, users, files)) - {top}
    shared |= _shared_config_maps(environment, root)
    shared |= _chart_defaults(environment)
    own = (each for each in files - shared if not (_is_base(each, top) or is_generated(each)))
    return Ownership(frozenset(each for each in own if not _SOPS.search(checkout.read(each))))


def _is_base(file: Path, top: Path) -> bool:
    below = file.relative_to(commonpath([file, top]))
    return not _BASE_FOLDERS.isdisjoint(below.parts[:-1])


def _other_values(top: Path) -> list[Path]:
    """The values files in a chart. They are environments, even if only a script says so."""
    if top.name != CHART_FILE:
        return []
    found = [*top.parent.glob("*values*.y*ml"), *top.parent.glob("values/*.y*ml")]
    return sorted(set(found) - {top.with_name(VALUES_FILE)})


def _chart_defaults(environment: Environment) -> set[Path]:
    """A chart's defaults are edited only for a release that has no values but them."""
    rendered = environment.rendered
    releases = {each.release for each in rendered.objects.values() if each.release}
    defaults = {
        file for file in rendered.files if file.name == VALUES_FILE and is_chart(file.parent)
    }
    for chart in {each.chart for each in releases}:
        layers = [layer for each in releases if each.chart == chart for layer in each.layers]
        written = {real(each.manifest.home.file) for each in layers if each.value is not None}
        if written <= {chart / VALUES_FILE} and not _other_values(chart / CHART_FILE):
            defaults.discard(chart / VALUES_FILE)
    return defaults


def _shared_config_maps(environment: Environment, root: Path) -> set[Path]:
    """Those that lie outside it, and that some other Flux object takes values from too."""
    rendered, checkout = environment.rendered, environment.checkout
    names = {name for _, name in rendered.workspace.carriers}
    is_shared = any(
        value in names
        for each in (flux_and_argo_objects(root, checkout, root) if names else ())
        if real(each.home.file) not in rendered.files
        for path, value in leaves(each.data)
        if "valuesFrom" in path or "substituteFrom" in path
    )
    return rendered.workspace.consulted - rendered.workspace.used if is_shared else set()


def _dependents(top: Path, users: dict[Path, list[_Use]], files: set[Path]) -> list[Path]:
    """Empty if at most one chain of files leads to `top`, and only deploys it."""
    seen, file, is_deployed = set(files), top, False
    while uses := [each for each in users.get(file, ()) if each.user not in seen]:
        if len(uses) > 1 or (uses[0].alters and not is_deployed):
            return sorted({each.user for each in uses})
        file, is_deployed = uses[0].user, is_deployed or uses[0].is_deployer
        seen.add(file)
    return []


def _used_by_others(top: Path, users: dict[Path, list[_Use]], files: set[Path]) -> set[Path]:
    """The files that something outside the environment reaches, other than through `top`."""
    inside = files | {top}
    shared: set[Path] = set()
    while more := {
        file
        for file in inside - shared - {top}
        if any(each.user in shared or each.user not in inside for each in users.get(file, ()))
    }:
        shared |= more
    return shared


def _users(root: Path, checkout: Checkout) -> dict[Path, list[_Use]]:
    users: dict[Path, list[_Use]] = defaultdict(list)
    for file in dict.fromkeys(repository_files(root, checkout)):
        with suppress(InputError, OSError, ValueError):
            for used, alters in _used_by_file(file, checkout):
                users[used].append(_Use(file, alters, is_deployer=False))
    objects = flux_and_argo_objects(root, checkout, root)
    for deployer in (e for e in objects if deployer_kind(e) or e.kind == "ApplicationSet"):
        with suppress(InputError, OSError, ValueError):
            for used, alters in set(_used_by_deployer(deployer, root)):
                users[used].append(_Use(real(deployer.home.file), alters, is_deployer=True))
    return users


def _used_by_file(file: Path, checkout: Checkout) -> Iterator[tuple[Path, bool]]:
    if file.name == CHART_FILE and b"file://" in checkout.read(file):
        for folder in local_dependencies(load_chart(file.parent, checkout), file.parent).values():
            yield from ((each, True) for each in _files_at(folder))
    if file.name not in KUSTOMIZATION_FILES:
        return
    written = Workspace(checkout).whole_file(file)[0]
    if written.group.endswith("fluxcd.io"):
        return
    names = [each.target for each in references(written.data) if not each.is_inline]
    for index, _ in enumerate(written.listed("helmCharts")):
        names.append(f"{chart_folder(written)}/{written.text('helmCharts', index, 'name')}")
        names += [name for each in chart_values_files(written, index) for name in each]
    alters = not written.mapping().keys() <= _GATHERING_KEYS
    yield from ((each, alters) for name in names for each in _files_at(real(file.parent / name)))


def _used_by_deployer(deployer: Manifest, root: Path) -> Iterator[tuple[Path, bool]]:
    """Of any shape that has such keys, so that patches and ApplicationSets count too."""
    texts = [(path, str(value)) for path, value in leaves(deployer.mapping("spec"))]
    has_values = any(not _VALUES_KEYS.isdisjoint(path) for path, _ in texts)
    resizes = any("patches" in path and "resources" in text for path, text in texts)
    folders = []
    for path, text in texts:
        if path[-1] in ("path", "chart") and {*_VALUES_KEYS, "generators"}.isdisjoint(path):
            # An ApplicationSet with one fixed path deploys it many times over.
            is_many = deployer.kind == "ApplicationSet" and not _PLACEHOLDER.search(text)
            for folder in _matches(root, text, deployer):
                folders.append(folder)
                alters = is_many or resizes or (has_values and is_chart(folder))
                yield from ((each, alters) for each in _files_at(folder))
    for path, text in texts:
        if len(path) > 1 and path[-2] in ("valueFiles", "valuesFiles", "components"):
            from_top = path[-2] == "valuesFiles" or text.startswith(("$", "/"))
            for start in [root] if from_top else folders:
                for match in _matches(start, re.sub(r"^\$\w+/", "", text), deployer):
                    yield from ((each, False) for each in _files_at(match))


def _matches(start: Path, text: str, deployer: Manifest) -> list[Path]:
    """A placeholder may stand for any name, or for any folder that a generator lists."""
    if _PLACEHOLDER.fullmatch(text):
        listed = leaves(deployer.get("spec", "generators"))
        patterns = [str(value) for path, value in listed if path[-1:] == ("path",)]
    else:
        patterns = [text]
    globs = (_PLACEHOLDER.sub("*", each).strip("/") or "." for each in patterns)
    return [
        real(match)
        for each in globs
        for match in (start.glob(each) if "*" in each else [start / each])
    ]


def _files_at(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if own := kustomization_in(path):
        return [real(own)]
    if is_chart(path):
        return [path / CHART_FILE, path / VALUES_FILE]
    entries = (each for each in path.iterdir() if not each.name.startswith("."))
    return [file for each in entries if not each.is_symlink() for file in _files_at(each)]
