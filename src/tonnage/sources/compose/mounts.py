"""The files that a Compose service mounts over its image's configuration."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from tonnage.model.runtimes.config_files import CONFIG_FILES, is_config_mount
from tonnage.sources.documents.cursor import Cursor

_MAX_CONFIG_BYTES = 2**20


def config_mounts(service: Cursor, configs: Cursor) -> dict[str, str | None]:
    """A later mount at the same path wins."""
    mounts = {}
    for target, source in _volumes(service):
        if is_config_mount(target):
            mounts[target] = _text(source, target)
    for entry in service["configs"].items():
        target = (entry["target"].text() if isinstance(entry.value, dict) else None) or ""
        if is_config_mount(target):
            config = configs[entry["source"].text() or ""]
            file = config["file"]
            path = file.raw.folder / name if (name := file.text()) else None
            mounts[target] = config["content"].text() or _text(path, target)
    return mounts


def _volumes(service: Cursor) -> Iterator[tuple[str, Path | None]]:
    """Each target, with the path on this machine if it is within the project."""
    for entry in service["volumes"].items():
        if isinstance(entry.value, dict):
            source, target = entry["source"].text() or "", entry["target"].text() or ""
        else:
            source, _, rest = str(entry.raw.content).partition(":")
            target = rest.partition(":")[0]
        yield target, entry.raw.folder / source if source.startswith(".") else None


def _text(source: Path | None, target: str) -> str | None:
    if source is None:
        return None
    for config in CONFIG_FILES.values():
        if PurePosixPath(target) in config.path.parents:
            source = source / config.path.relative_to(target)
            break
    try:
        is_small = source.is_file() and source.stat().st_size <= _MAX_CONFIG_BYTES
        return source.read_text("latin-1") if is_small else None
    except (OSError, ValueError):
        return None
