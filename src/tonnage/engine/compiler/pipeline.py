"""The steps from bytecode to machine code."""

from typing import Any

from numba.core import compiler, typed_passes, untyped_passes
from numba.core.compiler_machinery import PassManager

from tonnage.engine.compiler.inference import TYPING
from tonnage.engine.compiler.linking import HelperLibrary, KernelLibrary
from tonnage.engine.compiler.lowering import LeanLowering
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


class Pipeline(compiler.CompilerBase):  # type: ignore[misc]
    """Numba's own, without the passes for closures, array expressions and the like."""

    def define_pipelines(self) -> list[Any]:
        state = self.state
        state.typingctx = TYPING
        library = HelperLibrary if state.flags.no_compile else KernelLibrary
        state.library = library(family_codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        manager = PassManager("tonnage")
        for each in _PASSES:
            manager.add_pass(each)
        manager.finalize()
        return [manager]
