"""Kernels and helpers, as Numba sees them. Every Numba option lives here."""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any

from numba.core import compiler, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.extending import intrinsic

from tonnage.engine.compiler.cache import Cache
from tonnage.engine.compiler.linking import CalledKernel
from tonnage.engine.compiler.pipeline import Pipeline
from tonnage.garbage import collector_paused

# No fastmath: scores must round exactly as Go's do.
_OPTIONS = {"nopython": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

#: What a call from compiled code needs: Numba's description of the callee, and what to link.
_Callee = tuple[Any, Any]


class Helper:
    """A function that gets no machine code of its own, but becomes part of each calling kernel."""

    def __init__(self, function: Callable[..., Any], *, always_inline: bool) -> None:
        self._function, self._always_inline = function, always_inline

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)

    @functools.cached_property
    def _numba_type_(self) -> Any:
        return _callable_type(self._function, functools.cache(self._lower))

    def _lower(self, arguments: tuple[Any, ...]) -> _Callee:
        options = {**_OPTIONS, "forceinline": self._always_inline, "no_cpython_wrapper": True}
        flags = cpu_target.options.parse_as_flags(compiler.Flags(), options)
        flags.no_compile = True
        contexts = cpu_target.typing_context, cpu_target.target_context
        lowered = compiler.compile_extra(
            *contexts, self._function, arguments, None, flags, {}, pipeline_class=Pipeline
        )
        return lowered.fndesc, lowered.library


class Kernel(CPUDispatcher):  # type: ignore[misc]
    """A function that Python calls. Other kernels call the same machine code."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, {}, {**_OPTIONS, "nogil": True}, Pipeline)
        self._cache = Cache(function)

    def compile(self, signature: Any) -> Any:
        with global_compiler_lock, self._cache.turn(signature), collector_paused():
            return super().compile(signature)

    @functools.cached_property
    def _numba_type_(self) -> Any:
        return _callable_type(self.py_func, self._link)

    def _link(self, arguments: tuple[Any, ...]) -> _Callee:
        called = CalledKernel(self.py_func.__module__, self.py_func.__name__, arguments)
        description = copy.copy(called.publish().fndesc)
        description.mangled_name = called.symbol
        return description, called


def _callable_type(function: Callable[..., Any], callee: Callable[..., _Callee]) -> Any:
    def define(_: Any, *arguments: Any) -> Any:
        # Arithmetic widens integers anyway, and one width needs one compilation.
        widened = tuple(types.int64 if _is_narrow(each) else each for each in arguments)
        description, library = callee(widened)

        def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            context.add_linking_libs([library])
            return context.call_internal(builder, description, signature, values)

        return description.restype(*widened), call

    first = inspect.Parameter("_", inspect.Parameter.POSITIONAL_ONLY)
    parameters = inspect.signature(function).parameters.values()
    define.__signature__ = inspect.Signature([first, *parameters])  # type: ignore[attr-defined]
    define.__name__ = function.__name__
    defined = intrinsic(define)
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context.resolve_value_type(defined)


def _is_narrow(kind: Any) -> bool:
    return isinstance(kind, types.Integer) and kind.bitwidth < 64
