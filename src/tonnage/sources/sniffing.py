"""Tells tables from JSON and YAML by how they start, for commands that take either."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from tonnage.errors import InputError
from tonnage.model.result import Skipped
from tonnage.sources.documents.decoding import decode_chunks
from tonnage.sources.files import (
    PARQUET_MAGIC,
    PathLike,
    TemporaryCopy,
    input_file,
    read_chunks,
    unreadable,
)

_START_BYTES = 2**16
_PARQUET = PARQUET_MAGIC.decode()
_JSON = re.compile(r'\s*(\{|\[\s*["{\]])')
_KNOWN_KEY = re.compile(
    r"^(- )?(apiVersion|kind|items|services|Resources|arrivals|classes):(\s|$)", re.MULTILINE
)
_YAML_LINE = re.compile(r"""\s|%|---|-( |$)|["']?[\w./-]+["']?\s*:(\s|$)""")
_SEPARATOR = re.compile(r"[,;|\t]")


@dataclass
class SortedInputs:
    """The inputs of a command, told apart into tables and documents."""

    tables: list[PathLike] = field(default_factory=list)
    #: With folders.
    documents: list[PathLike] = field(default_factory=list)
    #: The user's name for each copy of a pipe.
    names: dict[str, str] = field(default_factory=dict)

    def renamed(self, skipped: Iterable[Skipped]) -> list[Skipped]:
        return [Skipped(self.names.get(each.file, each.file), each.reason) for each in skipped]


@contextmanager
def sorted_inputs(paths: Iterable[PathLike]) -> Iterator[SortedInputs]:
    """A pipe can be read only once, so it is copied to a file that lasts as long as the block."""
    inputs, copies = SortedInputs(), []
    try:
        for file in map(input_file, paths):
            path = file.path
            if path is None or _is_pipe(path):
                copies.append(TemporaryCopy(file))
                path = copies[-1].path
                inputs.names[str(path)] = file.name
            (inputs.tables if is_table(path) else inputs.documents).append(path)
        yield inputs
    except InputError as error:
        if error.file in inputs.names:
            raise InputError(error.cause, inputs.names[error.file], error.line) from error
        raise


def is_table(path: PathLike) -> bool:
    """Never true of a pipe, which a look would use up: see `sorted_inputs`."""
    file = input_file(path).path
    return file is not None and file.is_file() and not starts_documents(start_of(file))


def start_of(path: Path) -> str:
    """A file's first lines, decompressed and decoded. Of a Parquet file, only its mark."""
    chunks = read_chunks(path, str(path), _START_BYTES)
    first = next(chunks, b"")
    if first.startswith(PARQUET_MAGIC):
        return _PARQUET
    start = next(decode_chunks(chain([first], chunks), str(path)), None)
    return "\n".join(start.text.splitlines()) if start else ""


def starts_documents(start: str) -> bool:
    """A table's title can look like a YAML key, but the rows below it do not."""
    lines = [line for line in start.splitlines() if line.strip() and not line.startswith("#")]
    if not lines or _JSON.match("\n".join(lines)) or _KNOWN_KEY.search(start):
        return True
    rows = (line for line in lines if not _YAML_LINE.match(line) and _SEPARATOR.search(line))
    return bool(_YAML_LINE.match(lines[0].lstrip())) and not any(rows)


def _is_pipe(path: Path) -> bool:
    try:
        return path.exists() and not (path.is_file() or path.is_dir())
    except OSError as error:
        raise unreadable(str(path), error) from error
