"""The types of calls, each worked out once. Numba asks for the same ones thousands of times."""

import functools
from typing import Any

from numba.core import types
from numba.core.registry import cpu_target


def is_extremum(function: Any, arguments: Any) -> bool:
    """`min` or `max` of numbers, for which Numba would compile a function of its own."""
    is_builtin = getattr(function, "typing_key", None) in (min, max)
    return is_builtin and all(isinstance(each, types.Number) for each in arguments)


@functools.cache
def _signature(function: Any, arguments: tuple[Any, ...]) -> Any:
    context = cpu_target.typing_context
    if is_extremum(function, arguments):
        numbers = [types.unliteral(each) for each in arguments]
        return context.unify_types(*numbers)(*numbers)
    return context.resolve_function_type(function, arguments, {})


class _Typing:
    """Stands in for Numba's typing context."""

    def __getattr__(self, name: str) -> Any:
        return getattr(cpu_target.typing_context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        if keywords:
            return cpu_target.typing_context.resolve_function_type(function, arguments, keywords)
        return _signature(function, tuple(arguments))


TYPING = _Typing()
