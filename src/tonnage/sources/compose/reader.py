"""Recognises Compose files, and works out which of them make one project."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from tonnage.errors import InputError
from tonnage.model.cluster import Cluster
from tonnage.model.origin import Origin
from tonnage.model.result import Skipped
from tonnage.model.workload import Workload
from tonnage.sources.compose.merge import Merger
from tonnage.sources.compose.services import service_workload
from tonnage.sources.compose.variables import UNSET, Variables, read_variables
from tonnage.sources.documents.cursor import Cursor
from tonnage.sources.documents.document import Document
from tonnage.sources.documents.referenced import documents_of
from tonnage.sources.workload_notes import latest_definitions, unresolved

_TOP_LEVEL_KEYS = "version name include services networks volumes secrets configs models"
_SERVICE_KEYS = frozenset(
    ["image", "build", "extends", "deploy", "command", "environment", "cpus", "mem_limit"]
)
COMPOSE_NAME = re.compile("compose(?!r)")
#: In the order in which Compose looks for them.
_BASES = ("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")
_OVERRIDES = (
    "compose.override.yml",
    "compose.override.yaml",
    "docker-compose.override.yml",
    "docker-compose.override.yaml",
)

_File = list[Document]


@dataclass
class _Project:
    #: As they would follow `-f`.
    files: list[_File]
    #: Files of its folder that would change it, but that Compose reads only when they are named.
    variants: list[_File] = field(default_factory=list)


class ComposeReader:
    """Gathers Compose files, and at the end merges each project into workloads."""

    def __init__(
        self, cluster: Cluster, fail: Callable[[InputError], None], named_files: Collection[str]
    ) -> None:
        self._cluster = cluster
        self._fail = fail
        self._named_files = named_files
        self._files: dict[str, _File] = defaultdict(list)

    def read(self, document: Document) -> bool:
        file = document.origin.file
        is_likely = COMPOSE_NAME.search(Path(file).name) or (
            self._files and file in self._named_files
        )
        if found := _is_compose(document.data, bool(is_likely)):
            self._files[file].append(document)
        return found

    def finish(self) -> None:
        parts = self._parts_of_others()
        files = [each for name, each in self._files.items() if os.path.realpath(name) not in parts]
        projects = _named_projects([each for each in files if _name(each) in self._named_files])
        folders: dict[Path, list[_File]] = defaultdict(list)
        for file in files:
            if _name(file) not in self._named_files:
                folders[Path(_name(file)).parent].append(file)
        workloads: list[Workload] = []
        for folder, found in folders.items():
            try:
                projects += _folder_projects(folder, found)
            except InputError as error:
                self._fail(error)
        for project in projects:
            self._note_unread_override(project)
            workloads += self._with_variants(project)
        for workload in latest_definitions(workloads, self._cluster).values():
            self._cluster.workloads.append(workload)
            self._cluster.skipped += unresolved(workload)

    def _parts_of_others(self) -> set[str]:
        """The files of a folder that another file includes or extends."""
        parts: set[str] = set()
        for name, file in self._files.items():
            parts |= files_referenced_by(Path(name), file)
        # A named file may be a base of `extends` and also a layer of the project.
        kept = {os.path.realpath(name) for name in self._files if name in self._named_files}
        everything = set(map(os.path.realpath, self._files))
        return set() if everything <= parts else parts - kept

    def _with_variants(self, project: _Project) -> Iterator[Workload]:
        """A variant is audited. Since it may be what runs, no file of its services is edited."""
        workloads = {each.name: each for each in self._workloads(project.files)}
        for variant in project.variants:
            base = _name(project.files[0])
            reason = f"only audited; to apply it, name the files in order: {base} {_name(variant)}"
            self._cluster.skipped.append(Skipped(_name(variant), reason))
            for each in self._workloads([project.files[0], variant], _name(variant)):
                self._cluster.superseded.append(each)
                if own := workloads.get(each.name):
                    workloads[each.name] = replace(own, rivals=(*own.rivals, each.origin))
        yield from workloads.values()

    def _workloads(self, files: list[_File], only_from: str | None = None) -> Iterator[Workload]:
        folder = Path(_name(files[0])).parent
        try:
            variables = _variables(folder)
            documents = [document for file in files for document in file]
            root = Merger(self._cluster.skipped).project(documents, folder, variables).cursor()
            stated = variables.get("COMPOSE_PROJECT_NAME") or root["name"].text()
            services = [each for each in root["services"].entries() if not each[1].absent]
        except InputError as error:
            self._fail(error)
            return
        project = _project_name(stated if stated and UNSET not in stated else None, folder)
        active = {each.strip() for each in variables.get("COMPOSE_PROFILES", "").split(",")}
        overlay = _own_overlay(files)
        for name, service in services:
            if only_from not in (None, service.origin.file):
                continue
            try:
                for each in self._workload(project, name, service, root, active):
                    yield _with_overlay(each, overlay) if overlay else each
            except InputError as error:
                self._fail(error)

    def _workload(
        self, project: str, name: str, service: Cursor, root: Cursor, active_profiles: set[str]
    ) -> Iterator[Workload]:
        skipped, file = self._cluster.skipped, service.origin.file
        profiles = {each.text() for each in service["profiles"].items()}
        is_off = profiles and active_profiles.isdisjoint({"*", *profiles})
        try:
            workload = service_workload(project, name, service, root)
        except InputError as error:
            if not is_off:
                raise
            # Compose, too, checks a service only once its profile is on.
            skipped.append(Skipped(file, f"{name}, whose profile is off and which has: {error}"))
            return
        if is_off:
            reason = f"{workload.key} counts as stopped, unless .env sets its COMPOSE_PROFILES"
            skipped.append(Skipped(file, reason))
        elif service["deploy"]["replicas"].unknown or service["scale"].unknown:
            reason = f"{workload.key}: the file does not settle its replicas (taken as 1)"
            skipped.append(Skipped(file, reason))
        yield replace(workload, replicas=0) if is_off else workload

    def _note_unread_override(self, project: _Project) -> None:
        base = Path(_name(project.files[0]))
        if len(project.files) == 1 and base.name in _BASES and not project.variants:
            for path in filter(Path.is_file, map(base.with_name, _OVERRIDES)):
                reason = "not named, though docker compose merges it by default; pass the folder"
                self._cluster.skipped.append(Skipped(str(path), reason))


def _own_overlay(files: list[_File]) -> Origin | None:
    """The last file, if the base also has such files for other environments."""
    base, last = Path(_name(files[0])), Path(_name(files[-1]))
    if len(files) < 2 or last.name in _OVERRIDES:
        return None
    own = {os.path.realpath(_name(each)) for each in files}
    for path in last.parent.glob(f"{glob.escape(base.stem)}[.-]*.y*ml"):
        if path.name not in _OVERRIDES and os.path.realpath(path) not in own:
            return files[-1][-1].origin
    return None


def _with_overlay(workload: Workload, overlay: Origin) -> Workload:
    [container] = workload.template.containers
    places = {**container.places, "overlay": overlay.at("services", workload.name)}
    containers = (replace(container, places=places),)
    return replace(workload, template=replace(workload.template, containers=containers))


def files_referenced_by(path: Path, documents: _File | None = None) -> set[str]:
    """The real paths of what it includes or extends. A fault is for its project to report."""
    merger = Merger([])
    try:
        merger.project(documents or documents_of(path), path.parent, _variables(path.parent))
    except InputError:
        return set()
    return merger.referenced - {os.path.realpath(path)}


def _named_projects(files: list[_File]) -> list[_Project]:
    """Named files merge in their order, but a whole project in another folder is its own."""
    projects: list[_Project] = []
    # A shell's `*` puts compose.override.yaml before the file that it overrides.
    for file in sorted(files, key=lambda each: _precedes_its_base(each, files)):
        beside = [each for each in projects if _folder(each.files[0]) == _folder(file)]
        if beside or (projects and not _is_whole(file)):
            (beside or projects)[-1].files.append(file)
        else:
            projects.append(_Project([file]))
    return projects


def _precedes_its_base(file: _File, files: list[_File]) -> bool:
    later = files[[_name(each) for each in files].index(_name(file)) :]
    return Path(_name(file)).name in _OVERRIDES and any(
        Path(_name(each)).name in _BASES and _folder(each) == _folder(file) for each in later
    )


def _folder_projects(folder: Path, files: list[_File]) -> list[_Project]:
    """The files that Compose takes by itself make one project."""
    by_name = {Path(_name(each)).name: each for each in files}
    if listed := _variables(folder).get("COMPOSE_FILE"):
        paths = [Path(os.path.normpath(folder / each)) for each in re.split("[:;]", listed)]
        chosen = list(map(documents_of, paths))
    else:
        base = next((by_name[each] for each in _BASES if each in by_name), None)
        base = base or next(filter(_is_whole, files), files[0])
        override = next((by_name[each] for each in _OVERRIDES if each in by_name), base)
        chosen = [base] if override is base else [base, override]
    chosen = [each for each in chosen if each]
    others = [each for each in files if _name(each) not in map(_name, chosen)]
    apart = [each for each in others if _is_whole(each) or not chosen]
    variants = [each for each in others if not _is_whole(each)]
    return [*(_Project([each]) for each in apart), *[_Project(chosen, variants)] * bool(chosen)]


def _is_compose(data: object, is_likely: bool) -> bool:
    """A chart's values can have `services` too, but beside other keys, or with split images."""
    if not (isinstance(data, dict) and data):
        return False
    if not all(key in _TOP_LEVEL_KEYS.split() or key.startswith("x-") for key in data):
        return False
    listed = data.get("services")
    if not isinstance(listed, dict):
        return listed is None and is_likely
    services = [each for each in listed.values() if isinstance(each, dict)]
    has_known_keys = any(not _SERVICE_KEYS.isdisjoint(each) for each in services)
    return (is_likely or has_known_keys or "include" in data) and not any(
        isinstance(each.get("image"), dict) for each in services
    )


def _is_whole(file: _File) -> bool:
    """Whether it could run by itself."""
    data = file[0].data
    services = (data.get("services") or {}).values()
    return bool(services or "include" in data) and all(
        isinstance(each, dict) and not each.keys().isdisjoint({"image", "build", "extends"})
        for each in services
    )


def _name(file: _File) -> str:
    return file[0].origin.file


def _folder(file: _File) -> Path:
    return Path(_name(file)).parent.resolve()


def _variables(folder: Path) -> Variables:
    """The shell's are not taken, so that a result depends on the files alone."""
    return read_variables([folder / ".env"], {})


def _project_name(stated: str | None, folder: Path) -> str:
    name = (stated or Path(os.path.abspath(folder)).name).lower()  # noqa: PTH100 (keeps links)
    return re.sub(r"[^a-z0-9_-]", "", name).lstrip("_-") or "compose"
