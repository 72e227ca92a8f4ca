"""Optimises a kernel once, together with its helpers.

Numba by itself optimises each function with all that it calls, and makes machine code of each.
"""

import importlib
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from numba.core import config, itanium_mangler
from numba.core.codegen import JITCodeLibrary


class CalledKernel(NamedTuple):
    """A kernel that another calls, under a symbol that is the same in every process."""

    module: str
    name: str
    arguments: tuple[Any, ...]

    @property
    def symbol(self) -> str:
        return f"{self.module}.{self.name}.{itanium_mangler.mangle_args(self.arguments)}"

    def publish(self) -> Any:
        """Load or compile it, so that its callers can be. Returns Numba's result."""
        kernel = getattr(importlib.import_module(self.module), self.name)
        kernel.compile(self.arguments)
        compiled = kernel.overloads[self.arguments]
        address = compiled.library.get_pointer_to_function(compiled.fndesc.mangled_name)
        llvm.add_symbol(self.symbol, address)
        return compiled


class _Library(JITCodeLibrary):  # type: ignore[misc]
    """Collects LLVM code as it was lowered, and what it calls."""

    def add_llvm_module(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        self._final_module.link_in(module)

    def add_linking_library(self, library: Any) -> None:
        self._linking_libraries.append(library)


class HelperLibrary(_Library):
    """A helper's code, which stays as it is until a kernel links it."""

    def finalize(self) -> None:
        self._finalized = True


class KernelLibrary(_Library):
    """A kernel's machine code."""

    def finalize(self) -> None:
        module, reached = self._final_module, _reached_from(self)
        own = {each.name for each in module.functions if not each.is_declaration}
        self.called_kernels: list[CalledKernel] = []
        self._linking_libraries: list[Any] = []
        for library in reached:
            if isinstance(library, HelperLibrary):
                module.link_in(library._final_module, preserve=True)
            elif isinstance(library, CalledKernel):
                self.called_kernels.append(library)
            else:
                self._linking_libraries.append(library)
        for function in module.functions:
            if not (function.is_declaration or function.name in own):
                # Internal ones would all be inlined, and one huge function is slow to optimise.
                function.linkage = llvm.Linkage.linkonce_odr
        super().finalize()

    def _optimize_final_module(self) -> None:
        options = llvm.create_pipeline_tuning_options(speed_level=min(config.OPT, 2))
        options.loop_vectorization = True
        options.loop_unrolling = options.loop_interleaving = False
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = llvm.Linkage.internal


def _reached_from(kernel: KernelLibrary) -> list[Any]:
    """Its helpers, and the kernels and the functions of Numba's own that it or they call."""
    found: dict[Any, None] = {}
    waiting = list(kernel._linking_libraries)
    while waiting:
        library = waiting.pop()
        if library not in found and isinstance(library, HelperLibrary):
            waiting += library._linking_libraries
        found[library] = None
    return list(found)
