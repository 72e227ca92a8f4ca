"""Optimises a kernel once, together with its helpers.

Numba by itself optimises each function with all that it calls, and makes machine code of each.
"""

from typing import Any

import llvmlite.binding as llvm
from numba.core import config
from numba.core.codegen import JITCodeLibrary


class HelperLibrary(JITCodeLibrary):  # type: ignore[misc]
    """A helper's LLVM code, as it was lowered."""

    def add_llvm_module(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        self._final_module.link_in(module)

    def finalize(self) -> None:
        self._finalized = True


class KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    """A kernel's machine code."""

    add_llvm_module = HelperLibrary.add_llvm_module

    def finalize(self) -> None:
        module = self._final_module
        own = {each.name for each in module.functions if not each.is_declaration}
        helpers, others = _called_by(self)
        for helper in helpers:
            module.link_in(helper._final_module, preserve=True)
        for function in module.functions:
            # Internal ones would all be inlined, and one huge function is slow to optimise.
            if not (function.is_declaration or function.name in own):
                function.linkage = llvm.Linkage.linkonce_odr
        self._linking_libraries = others
        super().finalize()

    def _optimize_final_module(self) -> None:
        options = llvm.create_pipeline_tuning_options(speed_level=min(config.OPT, 2))
        options.loop_vectorization, options.loop_unrolling = True, False
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = llvm.Linkage.internal


def _called_by(kernel: KernelLibrary) -> tuple[list[HelperLibrary], list[Any]]:
    """The helpers that it reaches, and the functions of Numba's own that any of them call."""
    found: dict[Any, None] = {}
    waiting = list(kernel._linking_libraries)
    while waiting:
        library = waiting.pop()
        if library not in found and isinstance(library, HelperLibrary):
            waiting += library._linking_libraries
        found[library] = None
    helpers = [each for each in found if isinstance(each, HelperLibrary)]
    return helpers, [each for each in found if not isinstance(each, HelperLibrary)]
