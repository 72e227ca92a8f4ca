"""Keeps machine code on disk: a folder for each version of the engine, and a file a kernel.

A cache that is damaged or cannot be written costs a compilation, and never the run.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
from numba.core import compiler, serialize

from tonnage import progress
from tonnage.engine.compiler.target import host_families

ENGINE = Path(__file__).parents[1]
KEPT_UNUSED_DAYS = 30

_DIGITS = 20
_CHECKSUM_BYTES = 32


class Cache:
    """One kernel's entries, with the methods that Numba's dispatcher calls."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = function.__name__
        # A kernel's own file may lie outside the engine.
        self._source = Path(function.__code__.co_filename).read_bytes()

    @property
    def cache_path(self) -> str:
        return str(_folder())

    @contextlib.contextmanager
    def turn(self, signature: Any) -> Iterator[None]:
        """Waits for any process that is compiling this entry, and makes the others wait."""
        files = self._files(signature)
        with contextlib.ExitStack() as held:
            if not any(map(os.path.exists, files)):
                from filelock import FileLock

                _announce_compilation()
                # On a file system without locks, each process compiles for itself.
                with contextlib.suppress(OSError, NotImplementedError):
                    held.enter_context(FileLock(f"{files[0]}.lock"))
            yield

    def load_overload(self, signature: Any, context: Any) -> Any:
        for file in self._files(signature):
            try:
                stored = file.read_bytes()
            except OSError:
                continue
            checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            # Damaged code would be run like any other.
            if hashlib.sha256(payload).digest() == checksum:
                _mark_used()
                called, code = pickle.loads(payload)
                for kernel in called:
                    kernel.publish()
                return compiler.CompileResult._rebuild(context, *code)
        _announce_compilation()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if engine_key(ENGINE) != _KEY_AT_IMPORT:
            return  # Upgraded while this process runs, which may have modules of both versions.
        payload = serialize.dumps((compiled.library.called_kernels, compiled._reduce()))
        file = self._files(signature)[0]
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            # Renamed when whole, since other processes may be reading.
            (draft := Path(f"{file}.draft")).write_bytes(hashlib.sha256(payload).digest() + payload)
            draft.replace(file)
        except OSError as error:
            _warn_of_cache(error.strerror)
        _remove_unused()

    def _files(self, signature: Any) -> list[Path]:
        """One for each family of processors whose code this one can run."""
        key = _digest(self._source, str(signature).encode())
        return [_folder() / f"{self._name}-{key}-{family}.nbc" for family in host_families()]


def is_first_time(what: str) -> bool:
    """True once for each version of the engine, and never if the cache cannot be written."""
    try:
        _folder().mkdir(parents=True, exist_ok=True)
        (_folder() / f"{what}.nbc.done").touch(exist_ok=False)
    except OSError:
        return False
    return True


def engine_key(engine: Path) -> str:
    """Differs wherever the machine code would. No path or time is in it, so a cache can move."""
    versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
    settings = (
        llvmlite.binding.get_process_triple(),
        numba.config.BOUNDSCHECK,
        int(numba.config.OPT),
    )
    sources = (file.read_bytes() for file in sorted(engine.rglob("*.py")))
    return _digest(repr((versions, settings)).encode(), *sources)


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:_DIGITS]


_KEY_AT_IMPORT = engine_key(ENGINE)


@functools.cache
def _folder() -> Path:
    """In the user's cache and never the install, which may be read-only."""
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(os.environ.get("TONNAGE_CACHE_DIR") or Path(base, "tonnage"), _KEY_AT_IMPORT)


@functools.cache
def _mark_used() -> None:
    with contextlib.suppress(OSError):
        os.utime(_folder())


@functools.cache
def _remove_unused() -> None:
    """Other versions may be installed too, so only age tells. What is not ours stays."""
    oldest = time.time() - KEPT_UNUSED_DAYS * 86_400
    for folder in _folder().parent.glob("[0-9a-f]" * _DIGITS):
        with contextlib.suppress(OSError):
            if folder.stat().st_mtime < oldest:
                for file in folder.glob("*.nb[ci]*"):
                    file.unlink()
                folder.rmdir()


@functools.cache
def _warn_of_cache(cause: str | None) -> None:
    warnings.warn(
        f"the compile cache {_folder().parent} is not writable ({cause}), so every run compiles "
        "again; set TONNAGE_CACHE_DIR",
        stacklevel=1,
    )


@functools.cache
def _announce_compilation() -> None:
    progress.notice("Compiling the engine. It is done once, and takes a few seconds.")
