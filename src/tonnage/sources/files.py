"""Finds and opens input: files, folders, standard input and gzip."""

import contextlib
import gzip
import io
import itertools
import mmap
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from tonnage.errors import InputError
from tonnage.model.result import Skipped
from tonnage.output_files.guard import is_claimed
from tonnage.output_files.kinds import is_receipt
from tonnage.sources.documents.decoding import as_utf8
from tonnage.temporary_files import temporary_folder

PathLike = str | os.PathLike[str]
Content = bytes | mmap.mmap

STDIN = "-"
GZIP_MAGIC = b"\x1f\x8b"
PARQUET_MAGIC = b"PAR1"
MAX_DOCUMENT_FILE_BYTES = 4 * 2**30
MIN_MAPPED_BYTES = 256 * 2**20
#: Dumps and tables shrink 10 to 100 times, and gzip cannot pass 1,032.
MAX_GZIP_RATIO = 300
#: Up to this size a file may have shrunk by any ratio.
GZIP_ALLOWANCE_BYTES = 16 * 2**20
MAX_PIPED_TABLE_BYTES = 64 * 2**30

DOCUMENT_SUFFIXES = (".json", ".yaml", ".yml", ".template")
_CHUNK_BYTES = 2**22
_PLAIN_JSON = re.compile(rb'\{\s*"')


@dataclass(frozen=True)
class InputFile:
    """A file to read, or standard input."""

    #: None for standard input.
    path: Path | None
    #: Whether the user named the file itself, and not a folder above it.
    named: bool = True

    @property
    def name(self) -> str:
        return "(stdin)" if self.path is None else str(self.path)

    def read_bytes(self) -> bytes:
        """The whole content, decompressed."""
        return self._joined(read_chunks(self.path, self.name))

    def read_utf8(self) -> bytes:
        """The whole content, decompressed, in UTF-8 and without a byte-order mark."""
        chunks = read_chunks(self.path, self.name)
        first = next(chunks, b"")
        chunks = itertools.chain([first], chunks)
        return self._joined(chunks if _is_large_json(first) else as_utf8(chunks, self.name))

    def _joined(self, chunks: Iterable[bytes]) -> bytes:
        content = io.BytesIO()
        content.writelines(_at_most(MAX_DOCUMENT_FILE_BYTES, chunks, self.name))
        return content.getvalue()

    def read_or_map(self) -> Content:
        """As `read_utf8`, but large plain JSON is read whole or mapped, which saves a copy."""
        with contextlib.suppress(OSError):
            size = self.path.stat().st_size if self.path else 0
            if self.path and _CHUNK_BYTES <= size <= MAX_DOCUMENT_FILE_BYTES:
                with self.path.open("rb") as stream:
                    if _is_large_json(stream.read(_CHUNK_BYTES)):
                        is_huge = size >= MIN_MAPPED_BYTES
                        return _mapped(stream.fileno()) if is_huge else self.path.read_bytes()
        return self.read_utf8()


class TemporaryCopy:
    """The content of a pipe or a gzip file, on disk for as long as this object lives."""

    def __init__(self, file: InputFile) -> None:
        try:
            self.path = temporary_folder(self) / "copy"
            with self.path.open("wb") as copy:
                chunks = read_chunks(file.path, file.name)
                copy.writelines(_at_most(MAX_PIPED_TABLE_BYTES, chunks, file.name))
        except OSError as error:
            cause = f"cannot be copied to a temporary file ({error.strerror}); set TMPDIR"
            raise InputError(cause, file.name) from error


def input_file(path: PathLike) -> InputFile:
    return InputFile(None if os.fspath(path) == STDIN else Path(path))


def unreadable(name: str, error: OSError) -> InputError:
    if isinstance(error, FileNotFoundError):
        return InputError("no such file or folder", name)
    return InputError(f"cannot be read: {error.strerror or error}", name)


def find_documents(paths: Iterable[PathLike], skipped: list[Skipped]) -> Iterator[InputFile]:
    """Each named file, and the JSON and YAML files under each named folder, once."""
    return find_files(paths, DOCUMENT_SUFFIXES, "JSON or YAML", skipped)


def find_files(
    paths: Iterable[PathLike], suffixes: tuple[str, ...], formats: str, skipped: list[Skipped]
) -> Iterator[InputFile]:
    """Each named file, and the files with those suffixes under each named folder, once."""
    seen: set[str | None] = set()
    given = list(map(input_file, paths))
    named_paths = {os.path.realpath(each.path) for each in given if each.path}
    for named in given:
        folder = named.path if named.path and _is_folder(named.path) else None
        for file in _walk(folder, skipped) if folder else [named]:
            identity = os.path.realpath(file.path) if file.path else None
            if not (file.named or file.name.lower().removesuffix(".gz").endswith(suffixes)):
                skipped.append(Skipped(file.name, f"not a {formats} file"))
            elif identity not in seen:
                seen.add(identity)
                yield InputFile(file.path, file.named or identity in named_paths)


def _is_folder(path: Path) -> bool:
    try:
        return path.is_dir()
    except OSError as error:
        raise unreadable(str(path), error) from error


def _walk(folder: Path, skipped: list[Skipped]) -> Iterator[InputFile]:
    try:
        entries = sorted(entry for entry in folder.iterdir() if not is_receipt(entry))
    except OSError as error:
        raise unreadable(str(folder), error) from error
    for entry in entries:
        if _is_folder(entry):
            if entry.name.startswith(".") or entry.is_symlink():
                skipped.append(Skipped(str(entry), "a hidden or linked folder; name it to read it"))
            else:
                yield from _walk(entry, skipped)
        elif is_claimed(entry):
            skipped.append(Skipped(str(entry), "an output of this command"))
        elif entry.is_file():
            yield InputFile(entry, named=False)
        else:
            skipped.append(Skipped(str(entry), "a broken link, a pipe or a device"))


def read_chunks(path: Path | None, name: str, size: int = _CHUNK_BYTES) -> Iterator[bytes]:
    """The decompressed content of a file, or of standard input where `path` is None."""
    try:
        with path.open("rb") if path else _standard_input(name) as stream:
            source = _PeekedStream(stream)
            if source.start == GZIP_MAGIC:
                yield from _decompressed(source, name, size)
            else:
                yield from iter(lambda: source.read(size), b"")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"the gzip data is damaged or cut off ({error})", name) from error
    except OSError as error:
        raise unreadable(name, error) from error


def _is_large_json(first_chunk: bytes) -> bool:
    """Programs write JSON in UTF-8, and decoding a dump would add a third to reading it."""
    return len(first_chunk) == _CHUNK_BYTES and _PLAIN_JSON.match(first_chunk) is not None


def _standard_input(name: str) -> contextlib.nullcontext[BinaryIO]:
    if sys.stdin is None:
        raise InputError("standard input is closed", name)
    return contextlib.nullcontext(sys.stdin.buffer)


class _PeekedStream(io.BufferedIOBase):
    """Shows its first bytes ahead of time and counts the rest, which a pipe cannot."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self.start = self._unread = stream.read(len(GZIP_MAGIC))
        self.bytes_read = 0

    def read(self, size: int | None = -1) -> bytes:
        assert size is not None
        data, self._unread = self._unread[:size], self._unread[size:]
        data += self._stream.read(size - len(data))
        self.bytes_read += len(data)
        return data


def _decompressed(source: _PeekedStream, name: str, size: int) -> Iterator[bytes]:
    with gzip.GzipFile(fileobj=source, mode="rb") as stream:
        while chunk := stream.read(size):
            if stream.tell() > max(GZIP_ALLOWANCE_BYTES, MAX_GZIP_RATIO * source.bytes_read):
                cause = f"grows over {MAX_GZIP_RATIO} times when decompressed; "
                raise InputError(cause + "if that is right, decompress it first", name)
            yield chunk


def _at_most(limit_bytes: int, chunks: Iterable[bytes], name: str) -> Iterator[bytes]:
    total = 0
    for chunk in chunks:
        total += len(chunk)
        if total > limit_bytes:
            raise InputError(f"holds over {limit_bytes / 2**30:g} GiB; split it", name)
        yield chunk


def _mapped(descriptor: int) -> mmap.mmap:
    """All of it is read, so where Linux allows, its pages are mapped at once and not one by one."""
    if sys.platform == "linux":
        return mmap.mmap(descriptor, 0, mmap.MAP_SHARED | mmap.MAP_POPULATE, mmap.PROT_READ)
    return mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
