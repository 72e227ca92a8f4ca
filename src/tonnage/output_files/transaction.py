"""Writes a set of files whole or not at all, through Ctrl-C, SIGTERM and a full disk."""

import errno
import filecmp
import os
import secrets
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from tonnage.errors import InputError, TonnageError
from tonnage.output_files.guard import (
    PathLike,
    check_replaceable,
    is_standard_output,
    is_stream,
    os_error,
    write_errors,
)
from tonnage.output_files.kinds import OutputKind, receipt_path

#: The content, or a function that writes it to the path that it is given.
FileContent = str | bytes | Callable[[Path], object]

_STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class NewFile(NamedTuple):
    """An output. It takes the place only of an earlier one of its kind."""

    path: PathLike
    kind: OutputKind
    content: FileContent


class EditedFile(NamedTuple):
    """A user's file with values changed. It is written only if it still holds `before`."""

    path: PathLike
    before: bytes
    content: bytes


def write_file(path: PathLike, kind: OutputKind, content: FileContent) -> None:
    write_files([NewFile(path, kind, content)])


def write_files(files: Sequence[NewFile | EditedFile]) -> None:
    """Write every file beside its place, and only then move them all in."""
    streams = [file for file in files if is_stream(Path(file.path))]
    with _signals_held() as received, ExitStack() as cleanup:
        staged: list[_Replacement] = []
        for file in (each for each in files if each not in streams):
            with write_errors(file.path):
                staged += _stage(file, cleanup)
            if received:
                raise TonnageError("stopped by a signal, so no file was written")
        _commit(staged)
    for file in streams:
        with write_errors(file.path):
            _write_stream(Path(file.path), file.content)


def make_folder(folder: PathLike) -> None:
    with write_errors(folder):
        Path(folder).mkdir(parents=True, exist_ok=True)


class _Replacement:
    """New content in a hidden file beside its target, and the way to put the old one back."""

    def __init__(self, path: PathLike, content: FileContent, cleanup: ExitStack) -> None:
        self.name = path
        self._target = Path(path).resolve()
        self._hidden: list[Path] = []
        cleanup.callback(self._remove_hidden)
        self._old: Path | None = None
        self._in_place = False
        self.new = self._hidden_name()
        self.new.touch(exist_ok=False)
        if self._target.exists():
            self._copy_ownership()
        _write(self.new, content)
        _flush(self.new)

    def keep_old(self) -> None:
        if not self._target.exists():
            return
        self._old = self._hidden_name()
        try:
            if not self._in_place:
                os.link(self._target, self._old)
                return
        except OSError:
            pass  # a file system without hard links
        shutil.copy2(self._target, self._old)

    def move_in(self) -> None:
        self._move(self.new)

    def undo(self) -> None:
        if self._old is None:
            self._target.unlink(missing_ok=True)
            return
        try:
            self._move(self._old)
        except OSError as error:
            self._hidden.remove(self._old)
            cause = f"cannot be put back ({error.strerror}); its old content is in {self._old}"
            raise TonnageError(f"{self.name}: {cause}") from error

    def _copy_ownership(self) -> None:
        if self._target.is_dir() or not os.access(self._target, os.W_OK):
            raise os_error(errno.EISDIR if self._target.is_dir() else errno.EACCES)
        old, new = self._target.stat(), self.new.stat()
        if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
            try:
                os.chown(self.new, old.st_uid, old.st_gid)
            except OSError:
                # Only root may give a file away, so someone else's is overwritten where it is.
                self._in_place = True
        shutil.copystat(self._target, self.new)

    def _move(self, source: Path) -> None:
        if not self._in_place:
            source.replace(self._target)
            return
        with source.open("rb") as content, self._target.open("rb+") as target:
            shutil.copyfileobj(content, target)
            target.truncate()
        _flush(self._target)

    def _hidden_name(self) -> Path:
        path = self._target.with_name(f".{self._target.name[:50]}.{secrets.token_hex(4)}.tmp")
        self._hidden.append(path)
        return path

    def _remove_hidden(self) -> None:
        for path in self._hidden:
            path.unlink(missing_ok=True)


def _stage(file: NewFile | EditedFile, cleanup: ExitStack) -> list[_Replacement]:
    path = Path(file.path)
    staged = [_Replacement(file.path, file.content, cleanup)]
    if isinstance(file, EditedFile):
        if not path.exists() or path.read_bytes() != file.before:
            raise InputError("has changed since it was read, so no file was edited", str(path))
    else:
        if not (path.is_file() and filecmp.cmp(path, staged[0].new, shallow=False)):
            check_replaceable(path, file.kind)
        if file.kind.signature is None:
            receipt = file.kind.receipt(staged[0].new)
            staged.append(_Replacement(receipt_path(path), receipt, cleanup))
    return staged


def _commit(staged: Sequence[_Replacement]) -> None:
    for each in staged:
        with write_errors(each.name):
            each.keep_old()
    with ExitStack() as rollback:
        for each in staged:
            rollback.callback(_undo, each)
            with write_errors(each.name):
                each.move_in()
        rollback.pop_all()


def _undo(replacement: _Replacement) -> None:
    with write_errors(replacement.name):
        replacement.undo()


@contextmanager
def _signals_held() -> Iterator[list[int]]:
    """Yields the signals that have come, and delivers them when the block ends."""
    received: list[int] = []
    # Only the main thread may set a handler, and only it is interrupted by one.
    held = _STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []
    handlers = {
        each: signal.signal(each, lambda number, _frame: received.append(number))
        for each in held
        if signal.getsignal(each) not in (signal.SIG_IGN, None)
    }
    try:
        yield received
    finally:
        for each, handler in handlers.items():
            signal.signal(each, handler)
        for number in dict.fromkeys(received):
            signal.raise_signal(number)


def _write(path: Path, content: FileContent) -> None:
    if callable(content):
        content(path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def _flush(path: Path) -> None:
    with path.open("rb+") as written:
        os.fsync(written.fileno())


def _write_stream(path: Path, content: FileContent) -> None:
    if not is_standard_output(path):
        _write(path, content)
        return
    # /dev/stdout can lead to a file, and opening that anew would lose all other output.
    with tempfile.NamedTemporaryFile(prefix="tonnage-") as copy:
        _write(Path(copy.name), content)
        sys.stdout.flush()
        shutil.copyfileobj(copy, sys.stdout.buffer)
