"""The decorators that make compiled code of the engine's loops.

Compiled code never allocates: Python makes the arrays and passes them in. That allows reference
counting to be switched off, which otherwise costs more than the loops themselves.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.compiler.functions import Helper, Kernel

F = TypeVar("F", bound=Callable[..., Any])

Floats = NDArray[np.float64]
Ints = NDArray[np.int32]
Longs = NDArray[np.int64]
Flags = NDArray[np.uint8]


def kernel(function: F) -> F:
    """Compile a function that Python calls, and keep the machine code on disk."""
    return cast(F, Kernel(function))


def helper(function: F) -> F:
    """Let compiled code call the function. Called from Python, it runs as Python."""
    return cast(F, Helper(function, always_inline=False))


def inline(function: F) -> F:
    """A `helper` for inner loops, which is always copied into its callers."""
    return cast(F, Helper(function, always_inline=True))


@inline
def at(array: NDArray[Any], index: int) -> int:
    """An entry as 64 bits."""
    return np.int64(array[index])  # type: ignore[return-value]
