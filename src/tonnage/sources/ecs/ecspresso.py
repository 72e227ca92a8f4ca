"""ecspresso keeps a service in three files: its names, its settings and its task definition."""

from pathlib import Path
from typing import NamedTuple

from tonnage.sources.documents.cursor import UNKNOWN, Cursor
from tonnage.sources.documents.referenced import referenced_path
from tonnage.sources.sniffing import NothingToReadError, lookalike

_SERVICE_KEYS = frozenset(
    ["desiredCount", "launchType", "deploymentConfiguration", "capacityProviderStrategy"]
)


class Project(NamedTuple):
    """An `ecspresso.yml`."""

    config: Cursor
    definition_file: Path
    service_file: Path | None


def is_service_file(data: dict[str, object]) -> bool:
    return "taskDefinition" not in data and not _SERVICE_KEYS.isdisjoint(data)


def read_project(config: Cursor) -> Project:
    service = config["service_definition"]
    return Project(
        config, _file(config["task_definition"]), _file(service) if service.value else None
    )


def _file(name: Cursor) -> Path:
    if name.unknown or lookalike(name.text() or ""):
        cause = "its definitions must be rendered first; pass the output of: ecspresso render"
        raise NothingToReadError(f"{cause} taskdef servicedef", name.origin.file)
    return referenced_path(name, Path(name.origin.file).parent)


def whole_service(settings: Cursor, config: Cursor | None) -> Cursor:
    """Without a `desiredCount`, ecspresso keeps whatever count the service has."""
    own = {} if settings is config else {key: each.raw for key, each in settings.entries()}
    service = {"desiredCount": UNKNOWN} | own
    if config is not None:
        names = {"serviceName": config["service"].text(), "cluster": config["cluster"].text()}
        service |= {key: name for key, name in names.items() if name}
    return settings.holding(service)
