"""The repository's files as one rendering sees them: as they were read, or with edits on trial."""

import os
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from tonnage.errors import InputError
from tonnage.model.origin import Origin, Steps
from tonnage.model.result import Skipped
from tonnage.sources.documents.decoding import as_utf8
from tonnage.sources.documents.splitting import parse_documents
from tonnage.sources.files import unreadable
from tonnage.sources.repository.objects import Manifest

T = TypeVar("T")

MANIFEST_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass
class Checkout:
    """What all renderings of one command share. Paths are absolute, with links resolved."""

    fetch: bool = False
    #: Whether files are shown by their absolute paths, as the user named them.
    absolute: bool = False
    #: What the user calls the files that were named or found.
    names: dict[Path, str] = field(default_factory=dict)
    #: Each file as it was when first read, so that an edit is never made to another version.
    contents: dict[Path, bytes] = field(default_factory=dict, repr=False)
    _remembered: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def name(self, path: Path) -> str:
        if path not in self.names:
            self.names[path] = str(path) if self.absolute else os.path.relpath(path)
        return self.names[path]

    def read(self, path: Path) -> bytes:
        if path not in self.contents:
            try:
                self.contents[path] = path.read_bytes()
            except OSError as error:
                raise unreadable(self.name(path), error) from error
        return self.contents[path]

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._remembered:
            self._remembered[key] = make()
        result: T = self._remembered[key]
        return result


@dataclass
class Workspace:
    """One rendering, which notes the files that it uses and what it leaves out."""

    checkout: Checkout
    #: New content for some files.
    edits: Mapping[Path, bytes] = field(default_factory=dict)
    #: Marked values need not fit a chart's schema.
    checks_schemas: bool = True
    #: Values that are put over a release's own, by its `id` and their paths.
    marks: Mapping[Hashable, Mapping[Steps, Any]] = field(default_factory=dict)
    #: Programs are run again only for other input, or under another number here.
    attempt: int = 0
    used: set[Path] = field(default_factory=set)
    #: Files that it only takes a ConfigMap or a source from. They are inputs in their own right.
    consulted: set[Path] = field(default_factory=set)
    charts: set[Path] = field(default_factory=set)
    #: The kind and name of each object that values or variables were taken from.
    carriers: set[tuple[str, str]] = field(default_factory=set)
    notes: list[Skipped] = field(default_factory=list)

    def read(self, path: Path) -> bytes:
        self.used.add(path)
        return self.edits[path] if path in self.edits else self.checkout.read(path)

    def documents(self, path: Path) -> list[Manifest]:
        content, name = self.read(path), self.checkout.name(path)
        return self.checkout.once((name, content), lambda: parse_manifests(content, name))

    def consult(self, path: Path) -> list[Manifest]:
        return Workspace(self.checkout, self.edits, used=self.consulted).documents(path)

    def whole_file(self, path: Path) -> list[Manifest]:
        """As `documents`, but a file that has none yet gives an empty one to write in."""
        return self.documents(path) or [Manifest({}, Origin(self.checkout.name(path)), {})]

    def note(self, about: Manifest, reason: str) -> None:
        self.notes.append(Skipped(about.home.file, f"{about.kind} {about.name}: {reason}"))


def parse_manifests(content: bytes, name: str) -> list[Manifest]:
    manifests = []
    text = b"".join(as_utf8([content], name))
    for document in parse_documents(text, name, is_yaml=not name.endswith(".json")):
        if isinstance(document, InputError):
            raise document
        manifests.append(Manifest(document.data, document.origin, document.data))
    return manifests


def real(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(path))


def git_root(path: Path) -> Path | None:
    return next((each for each in (path, *path.parents) if (each / ".git").exists()), None)


def confined(folder: Path, reference: str, about: Origin) -> Path:
    """Where a reference leads. A pull request must not make a run read the rest of the machine."""
    path, root = real(folder / reference.replace("\0", "")), git_root(folder)
    if Path(reference).is_absolute() or (root and not path.is_relative_to(root)):
        raise about.error(f"{reference} is outside the repository")
    return path


def from_root(reference: str, about: Manifest) -> Path | None:
    """A path from the git root or, outside git, from the nearest folder above that has it."""
    file = real((about.deployers[0] if about.deployers else about).home.file)
    root = git_root(file)
    for folder in [root] if root else file.parents[:-1]:
        path = confined(folder, reference.lstrip("/"), about.home)
        if os.path.exists(path):  # noqa: PTH110 (never raises)
            return path
    return None


def files_under(folder: Path) -> Iterator[Path]:
    """In order, and not those in hidden folders."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(each for each in folders if not each.startswith("."))
        paths = (Path(parent, name) for name in sorted(names))
        yield from (path for path in paths if path.is_file())


def write_copies(folder: Path, files: Mapping[str, bytes]) -> None:
    """Into a temporary folder, for helm or kustomize to read."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
