"""How the engine's loops are compiled and cached. Every Numba option lives here.

Compiled code never allocates: Python makes the arrays and passes them in. That allows reference
counting to be switched off, which otherwise costs more than the loops themselves.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, serialize
from numba.extending import typeof_impl
from numpy.typing import NDArray

from tonnage import progress

F = TypeVar("F", bound=Callable[..., Any])

Floats = NDArray[np.float64]
Ints = NDArray[np.int32]
Longs = NDArray[np.int64]
Flags = NDArray[np.uint8]

# No fastmath: scores must round exactly as Go's do.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_ENGINE_IMPORT = re.compile(rb"^from tonnage\.engine\.([\w.]+) import", re.MULTILINE)
_ENGINE = Path(__file__).parent


def kernel(function: F) -> F:
    """Compile a function that Python calls, and keep the machine code on disk."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    if not hasattr(dispatcher, "_cache"):
        raise ImportError(f"tonnage cannot cache compiled code with Numba {numba.__version__}")
    dispatcher._cache = _Cache(function)
    return cast(F, dispatcher)


def helper(function: F) -> F:
    """Let compiled code call the function. Called from Python, it runs as Python."""
    return cast(F, _Helper(function))


def inline(function: F) -> F:
    """A `helper` for inner loops, where passing tuples of arrays would cost more than its body."""
    return cast(F, _Helper(function, forceinline=True))


def expanded(function: F) -> F:
    """A `helper` that is copied into its callers before they are compiled.

    Numba optimises each function again with all that it calls, so a short one that calls long
    ones is slow to compile by itself.
    """
    return cast(F, _Helper(function, inline="always"))


class _Helper:
    """A function that is compiled without the wrapper for Python, which takes as long again."""

    def __init__(self, function: Callable[..., Any], **options: object) -> None:
        self.dispatcher = numba.njit(no_cpython_wrapper=True, **_OPTIONS, **options)(function)
        self.py_func, self.targetoptions = function, self.dispatcher.targetoptions

    def __call__(self, *arguments: Any) -> Any:
        return self.py_func(*arguments)


typeof_impl.register(_Helper, lambda value, _: numba.types.Dispatcher(value.dispatcher))


@inline
def at(array: NDArray[Any], index: int) -> int:
    """An entry as 64 bits. A helper is compiled again for each width of integer that it gets."""
    return np.int64(array[index])  # type: ignore[return-value]


@functools.cache
def _cache_folder() -> Path:
    """The user's cache and never the install, which may be read-only."""
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    folder = Path(os.environ.get("TONNAGE_CACHE_DIR") or Path(base, "tonnage"))
    return folder / "bounds-checked" if numba.config.BOUNDSCHECK else folder


def imported_files(file: Path) -> list[Path]:
    """The engine's files that this one imports. A package counts with all that it holds."""
    found = []
    for module in _ENGINE_IMPORT.findall(file.read_bytes()):
        path = _ENGINE.joinpath(*module.decode().split("."))
        found += sorted(path.glob("*.py")) if path.is_dir() else [path.with_suffix(".py")]
    return found


@functools.cache
def source_hash(file: Path) -> str:
    """A hash of the file and of every engine module that it imports, directly or not.

    Numba's own stamp covers one file, so it would miss an edit to a callee in another.
    """
    digest = hashlib.sha256(file.read_bytes() + numba.__version__.encode())
    for imported in imported_files(file):
        digest.update(source_hash(imported).encode())
    return digest.hexdigest()[:20]


class _Locator:
    def __init__(self, function: Callable[..., Any], file: str) -> None:
        self._py_file = file
        self._hash = source_hash(Path(file))
        self._line = function.__code__.co_firstlineno

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "_Locator":
        return cls(function, file)

    def get_cache_path(self) -> str:
        return f"{_cache_folder()}/{self._hash}"

    def ensure_cache_path(self) -> None:
        Path(self.get_cache_path()).mkdir(parents=True, exist_ok=True)

    def get_source_stamp(self) -> str:
        return self._hash

    def get_disambiguator(self) -> str:
        return str(self._line)


class _Storage(caching.CompileResultCacheImpl):  # type: ignore[misc]
    """Machine code with a checksum, since damaged code would be run like any other."""

    _locator_classes = (_Locator,)

    def reduce(self, compiled: Any) -> tuple[bytes, bytes]:
        payload = serialize.dumps(super().reduce(compiled))
        return hashlib.sha256(payload).digest(), payload

    def rebuild(self, context: Any, stored: tuple[bytes, bytes]) -> Any:
        checksum, payload = stored
        if hashlib.sha256(payload).digest() != checksum:
            return None
        return super().rebuild(context, pickle.loads(payload))


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """A cache that is damaged or cannot be written costs a compilation, and never the run."""

    _impl_class = _Storage

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            compiled = super().load_overload(signature, context)
        except Exception:  # Unpickling a damaged file can raise anything.
            compiled = None
            with contextlib.suppress(OSError):
                self.flush()
        # Two processes that save at once can leave one's code under the other's signature.
        if compiled is not None and tuple(compiled.signature.args) == tuple(signature):
            return compiled
        _announce_compilation()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except Exception as error:
            _warn_of_cache(getattr(error, "strerror", None) or str(error))


@functools.cache
def _warn_of_cache(cause: str) -> None:
    warnings.warn(
        f"the compile cache {_cache_folder()} is not writable ({cause}), so every run compiles "
        "again; set TONNAGE_CACHE_DIR",
        stacklevel=1,
    )


@functools.cache
def _announce_compilation() -> None:
    progress.notice("Compiling the engine for this machine. It is done once, and takes a moment.")
