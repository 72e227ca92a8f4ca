"""The rule for every output: it replaces neither an input nor a file that tonnage did not write."""

import errno
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from tonnage.errors import InputError, TonnageError
from tonnage.output_files.kinds import OutputFolder, OutputKind

PathLike = str | os.PathLike[str]

_claimed: ContextVar[frozenset[Path]] = ContextVar("claimed", default=frozenset())


class Output(NamedTuple):
    """A place that a command was told to write to."""

    #: None where the option was not given.
    path: PathLike | None
    kind: OutputKind | OutputFolder
    #: The option that names it.
    flag: str


@contextmanager
def claim_outputs(outputs: Iterable[Output], inputs: Iterable[object] = ()) -> Iterator[None]:
    """Refuse, before the work starts, any output that could not or may not be written.

    Within the block, a folder that is read does not give up these outputs as inputs, so a command
    can be run again where it wrote the last time.
    """
    given = [(Path(path), kind, flag) for path, kind, flag in outputs if path is not None]
    for named, _, _ in given:
        with write_errors(named), suppress(FileNotFoundError):
            named.stat()  # Unlike `resolve`, it reports a loop of links as an OSError.
    folders = [path.resolve() for path, kind, _ in given if isinstance(kind, OutputFolder)]
    read = list(_statuses(inputs)) if given else []
    files: dict[Path, str] = {}
    for named, declared, flag in given:
        with write_errors(named):
            for path, kind in _files(named, declared):
                if is_stream(path):
                    continue
                if path.exists() and any(os.path.samestat(path.stat(), each) for each in read):
                    raise InputError(f"{path} is also an input; name another file", flag)
                if (other := files.setdefault(path.resolve(), flag)) != flag:
                    raise InputError(f"{path} is also written by {other}; name another file", flag)
                _check_place(path, folders)
                check_replaceable(path, kind, flag)
    token = _claimed.set(_claimed.get() | set(files))
    try:
        yield
    finally:
        _claimed.reset(token)


def check_outputs(outputs: Iterable[Output], inputs: Iterable[object] = ()) -> None:
    """The checks of `claim_outputs`, where no folder is read."""
    with claim_outputs(outputs, inputs):
        pass


def is_claimed(path: Path) -> bool:
    """Whether the running command is going to replace this file."""
    return bool(claimed := _claimed.get()) and Path(os.path.realpath(path)) in claimed


def check_replaceable(path: Path, kind: OutputKind, flag: str | None = None) -> None:
    """An empty file, as `mktemp` makes, has nothing to lose."""
    if not path.is_file() or is_stream(path) or not path.stat().st_size or kind.is_kind_of(path):
        return
    doubt = ", or it has changed since" if kind.signature is None else ""
    place = f"give {flag} another name" if flag else "write elsewhere"
    cause = f"tonnage did not write this file as a {kind.name}{doubt}; {place}, or delete the file"
    raise InputError(cause, str(path))


def is_stream(path: Path) -> bool:
    """A pipe, a device or standard output, which is written to and never replaced."""
    return is_standard_output(path) or (path.exists() and not (path.is_file() or path.is_dir()))


def is_standard_output(path: Path) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
    except (AttributeError, OSError, ValueError):
        return False  # a new file, or an output that is not a file


@contextmanager
def write_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise TonnageError(f"{path}: cannot be written: {error.strerror or error}") from error


def os_error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def _files(path: Path, kind: OutputKind | OutputFolder) -> list[tuple[Path, OutputKind]]:
    if isinstance(kind, OutputKind):
        return [(path, kind)]
    if path.exists() and not path.is_dir():
        raise os_error(errno.ENOTDIR)
    for clash in (path / name for name in kind.clashes if (path / name).exists()):
        raise InputError("tonnage's files would break this one; name another folder", str(clash))
    named = [path / name for name in kind.names]
    return [(each, kind.kind) for each in (*named, *kind.own_files(path))]


def _check_place(path: Path, new_folders: Sequence[Path]) -> None:
    target = path.resolve()
    if target.is_dir():
        raise os_error(errno.EISDIR)
    is_made = any(folder.is_relative_to(target.parent) for folder in new_folders)
    if not (target.parent.is_dir() or is_made):
        raise os_error(errno.ENOENT)
    if not all(os.access(each, os.W_OK) for each in (target, target.parent) if each.exists()):
        raise os_error(errno.EACCES)


def _statuses(inputs: Iterable[object]) -> Iterator[os.stat_result]:
    for each in inputs:
        if isinstance(each, str | os.PathLike):
            with suppress(OSError, ValueError):  # most arguments are not files
                yield os.fstat(0) if each == "-" else Path(each).stat()
