"""The steps from bytecode to machine code."""

import functools
from typing import Any

from numba.core import compiler, typed_passes, types, typing, untyped_passes
from numba.core.compiler_machinery import PassManager

from tonnage.engine.compiler.linking import HelperLibrary, KernelLibrary
from tonnage.engine.compiler.lowering import LeanLowering, is_extremum
from tonnage.engine.compiler.target import family_codegen

_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.DeadBranchPrune,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    LeanLowering,
    typed_passes.NoPythonBackend,
)


class _Typing:
    """Numba's typing, which remembers its answers. It is asked the same thousands of times."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._call_type = functools.cache(lambda *call: context.resolve_function_type(*call, {}))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        if keywords:
            return self._context.resolve_function_type(function, arguments, keywords)
        if is_extremum(function, arguments):
            numbers = [types.unliteral(each) for each in arguments]
            return typing.signature(self._context.unify_types(*numbers), *numbers)
        return self._call_type(function, tuple(arguments))


_typing = functools.cache(_Typing)


class Pipeline(compiler.CompilerBase):  # type: ignore[misc]
    """Numba's own, without the passes for closures, array expressions and the like."""

    def define_pipelines(self) -> list[Any]:
        state = self.state
        state.typingctx = _typing(state.typingctx)
        library = HelperLibrary if state.flags.no_compile else KernelLibrary
        state.library = library(family_codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        manager = PassManager("tonnage")
        for each in _PASSES:
            manager.add_pass(each)
        manager.finalize()
        return [manager]
