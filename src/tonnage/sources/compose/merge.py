"""Merges Compose files as `docker compose config` does. Each value keeps its file and line."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tonnage.errors import InputError
from tonnage.model.origin import Origin
from tonnage.model.result import Skipped
from tonnage.sources.compose.variables import UNSET, Variables, interpolated, read_variables
from tonnage.sources.documents.cursor import UNKNOWN, Cursor
from tonnage.sources.documents.document import Document
from tonnage.sources.documents.referenced import documents_of, referenced_path
from tonnage.sources.documents.yaml_tree import OVERRIDE, RESET, merge_tags

#: Any other list is appended to.
_REPLACED = ("command", "entrypoint")
#: Written as a mapping or as a list of `NAME=value`, and merged by name.
_PAIRS = ("environment", "labels")
_MAX_CHAIN = 20
_MAX_FILES = 1000


@dataclass(frozen=True)
class Value:
    """A value with its variables filled in."""

    #: A scalar, or a list or mapping of values.
    content: Any
    origin: Origin
    #: What a relative path in it starts from.
    folder: Path
    #: `!reset` or `!override`.
    tag: str | None = None
    #: Of a service: those that it extends, and those that it would if they could be read.
    bases: tuple[Origin, ...] = ()
    lacks_base: bool = False

    @property
    def entries(self) -> dict[str, "Value"]:
        return self.content if isinstance(self.content, dict) else {}

    def cursor(self) -> Cursor:
        return Cursor(self, self.origin, _resolved)


def _resolved(raw: Value | None, place: Origin) -> tuple[Any, Origin]:
    if not isinstance(raw, Value) or raw.tag == RESET:
        return UNKNOWN if raw is UNKNOWN else None, place
    if isinstance(raw.content, str):
        return UNKNOWN if UNSET in raw.content else raw.content or None, raw.origin
    return raw.content, raw.origin


def merged(base: Value | None, over: Value, key: str = "") -> Value:
    if base is None or base.tag == RESET or over.tag or key in _REPLACED:
        return over
    if over.content is None:
        return base
    if isinstance(base.content, list) and isinstance(over.content, list):
        return replace(over, content=base.content + over.content)
    if not (isinstance(base.content, dict) and isinstance(over.content, dict)):
        return over
    content = dict(base.content)
    for name, value in over.content.items():
        content[name] = value if key in _PAIRS else merged(content.get(name), value, name)
    lacks_base = base.lacks_base or over.lacks_base
    return replace(over, content=content, bases=base.bases + over.bases, lacks_base=lacks_base)


def _untagged(value: Value) -> Value:
    """A tag acts only where it is written, and not where its service is extended or included."""
    if not isinstance(value.content, dict):
        return replace(value, tag=None)
    content = {k: _untagged(each) for k, each in value.content.items() if each.tag != RESET}
    return replace(value, content=content, tag=None)


class Merger:
    """Merges the files of one project, with those that they include or extend."""

    def __init__(self, skipped: list[Skipped]) -> None:
        self._skipped = skipped
        #: The real path of each file that was included or extended.
        self.referenced: set[str] = set()
        self._files_read = 0

    def project(
        self, documents: Sequence[Document], folder: Path, variables: Variables, depth: int = 0
    ) -> Value:
        """The later document wins."""
        whole = None
        for document in documents:
            file = _value(document.data, document.origin, folder, variables)
            for entry in file.cursor()["include"].items():
                if included := self._included(entry, folder, variables, depth):
                    whole = merged(whole, included)
            services = {
                name: self._extended(service, file, variables)
                for name, service in _services(file).items()
            }
            if services:
                file.content["services"] = replace(file.content["services"], content=services)
            whole = merged(whole, file)
        return whole or Value(None, Origin(""), folder)

    def _included(
        self, entry: Cursor, folder: Path, variables: Variables, depth: int
    ) -> Value | None:
        if depth >= _MAX_CHAIN:
            raise entry.error(f"more than {_MAX_CHAIN} files include one another")
        is_short = not isinstance(entry.value, dict)
        names = _one_or_more(entry if is_short else entry["path"])
        found = [self._documents(name, folder, "the included file") for name in names]
        if not (found and all(found)):
            return None
        own_folder = Path(found[0][0].origin.file).parent
        if not is_short and (stated := entry["project_directory"].text()):
            own_folder = folder / stated
        env_files = [] if is_short else _one_or_more(entry["env_file"])
        paths = [folder / (each.text() or "") for each in env_files] or [own_folder / ".env"]
        documents = [document for each in found for document in each]
        project = self.project(documents, own_folder, read_variables(paths, variables), depth + 1)
        kept = {key: each for key, each in project.entries.items() if key != "name"}
        return _untagged(replace(project, content=kept))

    def _extended(self, service: Value, file: Value, variables: Variables, depth: int = 0) -> Value:
        if not isinstance(service.content, dict) or (extends := service.cursor()["extends"]).absent:
            return service
        if depth >= _MAX_CHAIN:
            raise extends.error(f"more than {_MAX_CHAIN} services extend one another")
        is_short = not isinstance(extends.value, dict)
        if not (is_short or extends["file"].absent):
            documents = self._documents(extends["file"], file.folder, "the extended file")
            if not documents:
                return replace(service, lacks_base=True)
            data, origin = documents[0].data, documents[0].origin
            file = _value(data, origin, Path(origin.file).parent, variables)
        base = _services(file).get((extends if is_short else extends["service"]).text() or "")
        if base is None:
            self._skip(extends, "the service that this one extends, which is not there")
            return replace(service, lacks_base=True)
        base = _untagged(self._extended(base, file, variables, depth + 1))
        # `!override` on the whole service is about earlier files, and it still extends its base.
        whole = merged(replace(base, bases=(*base.bases, base.origin)), replace(service, tag=None))
        return replace(whole, tag=service.tag)

    def _documents(self, name: Cursor, folder: Path, what: str) -> list[Document]:
        """Empty where it is not a file here, such as one in a registry."""
        try:
            path = referenced_path(name, folder)
        except InputError:
            self._skip(name, f"{what}, which is not a file on this machine")
            return []
        self._files_read += 1
        if self._files_read > _MAX_FILES:
            raise name.error(f"files are included or extended more than {_MAX_FILES:,} times")
        self.referenced.add(os.path.realpath(path))
        return documents_of(path)

    def _skip(self, place: Cursor, what: str) -> None:
        note = Skipped(place.origin.file, f"line {place.origin.line}: {what}")
        if note not in self._skipped:
            self._skipped.append(note)


def _services(file: Value) -> dict[str, Value]:
    return {name: each.raw for name, each in file.cursor()["services"].entries()}


def _one_or_more(names: Cursor) -> list[Cursor]:
    return names.items() if isinstance(names.value, list) or names.absent else [names]


def _value(raw: Any, origin: Origin, folder: Path, variables: Variables) -> Value:
    def made(raw: Any, origin: Origin, tag: str | None = None) -> Value:
        if isinstance(raw, dict):
            tags = merge_tags(raw)
            raw = {key: made(each, origin.at(key), tags.get(key)) for key, each in raw.items()}
        elif isinstance(raw, list):
            raw = [made(each, origin.at(index)) for index, each in enumerate(raw)]
            if len(origin.path) > 2 and origin.path[-1] in _PAIRS:
                raw = dict(map(_pair, raw))
        elif isinstance(raw, str):
            raw = interpolated(raw, variables)
        return Value(raw, origin, folder, tag if tag in (RESET, OVERRIDE) else None)

    return made(raw, origin)


def _pair(item: Value) -> tuple[str, Value]:
    """A name alone takes its value from the host."""
    if isinstance(item.content, dict | list):
        raise item.cursor().error("expected NAME=value")
    name, equals, text = str(item.content).partition("=")
    return name, replace(item, content=text if equals else None)
