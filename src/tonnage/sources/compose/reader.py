"""Recognises Compose files, and merges services that extend or override one another."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from tonnage.errors import InputError
from tonnage.model.cluster import Cluster
from tonnage.model.result import Skipped
from tonnage.sources.compose.services import service_workload
from tonnage.sources.compose.variables import interpolate
from tonnage.sources.documents.cursor import Cursor
from tonnage.sources.documents.document import Document
from tonnage.sources.workload_notes import latest_definitions, unresolved

_TOP_LEVEL_KEYS = [
    "version",
    "name",
    "include",
    "services",
    "networks",
    "volumes",
    "secrets",
    "configs",
    "models",
]
_SERVICE_KEYS = frozenset(
    ["image", "build", "extends", "deploy", "command", "environment", "cpus", "mem_limit"]
)
_MAX_EXTENDS = 20


class ComposeReader:
    """Gathers Compose services, and at the end merges overrides into workloads."""

    def __init__(self, cluster: Cluster, fail: Callable[[InputError], None]) -> None:
        self._cluster = cluster
        self._fail = fail
        #: Each service's project, name and settings.
        self._services: list[tuple[str, str, Cursor]] = []

    def read(self, document: Document) -> bool:
        data = document.data
        if not _is_compose(data):
            return False
        root = Cursor(data, document.origin, interpolate)
        project = root["name"].text() or Path(root.origin.file).absolute().parent.name or "compose"
        for name, service in root["services"].entries():
            try:
                self._services.append((project, name, self._extended(service, root["services"])))
            except InputError as error:
                self._fail(error)
        return True

    def finish(self) -> None:
        workloads = []
        for project, name, service in self._merged():
            try:
                workload = service_workload(project, name, service)
                # Two files that override one base are usually two environments.
                files = {each.origin.file: each.origin for each in service.layers()}
                workloads.append(replace(workload, rivals=tuple(files.values())[1:-1]))
            except InputError as error:
                self._fail(error)
        for workload in latest_definitions(workloads, self._cluster).values():
            self._cluster.workloads.append(workload)
            self._cluster.skipped += unresolved(workload)

    def _extended(self, service: Cursor, services: Cursor) -> Cursor:
        extends = service["extends"]
        for _ in range(_MAX_EXTENDS):
            if extends.absent:
                return service
            by_name = isinstance(extends.value, str)
            base = services[(extends if by_name else extends["service"]).text() or ""]
            if base.absent or not (by_name or extends["file"].absent):
                reason = f"line {extends.origin.line}: the service that this one extends"
                self._cluster.skipped.append(Skipped(service.origin.file, reason))
                return service
            service, extends = service.over(base), base["extends"]
        raise extends.error(f"more than {_MAX_EXTENDS} services extend one another")

    def _merged(self) -> list[tuple[str, str, Cursor]]:
        """A service with no image or build of its own overrides the one that has."""
        whole: list[tuple[str, str, Cursor]] = []
        positions: dict[tuple[str, str], int] = {}
        for project, name, service in sorted(self._services, key=lambda e: _is_override(e[2])):
            position = positions.get((project, name))
            if position is not None and _is_override(service):
                whole[position] = project, name, service.over(whole[position][2])
            else:
                positions[project, name] = len(whole)
                whole.append((project, name, service))
        return whole


def _is_compose(data: object) -> bool:
    """A chart's values can have `services` too, but beside other keys, or with split images."""
    if not (isinstance(data, dict) and isinstance(data.get("services"), dict)):
        return False
    services = [each for each in data["services"].values() if isinstance(each, dict)]
    return (
        all(key in _TOP_LEVEL_KEYS or key.startswith("x-") for key in data)
        and any(not _SERVICE_KEYS.isdisjoint(each) for each in services)
        and not any(isinstance(each.get("image"), dict) for each in services)
    )


def _is_override(service: Cursor) -> bool:
    has_no_image = service["image"].absent and service["build"].absent
    return has_no_image or ".override." in Path(service.origin.file).name
