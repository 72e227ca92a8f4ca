"""The processor to compile for: a whole family, so that other machines can use the same code."""

import functools
from typing import Any

from numba.core import codegen

_V3 = "avx avx2 bmi bmi2 cx16 f16c fma lzcnt movbe popcnt sahf sse3 sse4.1 sse4.2 ssse3 xsave"
#: LLVM's names, the fastest first, with what each needs beyond the oldest of its architecture.
_FAMILIES = {
    "x86-64-v4": f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl",
    "x86-64-v3": _V3,
    "generic": "",
}


def families_of(features: str) -> list[str]:
    """Those whose code runs on a processor with these, as in `+avx,-avx2`. The fastest first."""
    present = {each[1:] for each in features.split(",") if each.startswith("+")}
    return [name for name, needed in _FAMILIES.items() if present.issuperset(needed.split())]


@functools.cache
def host_families() -> list[str]:
    return families_of(codegen.get_host_cpu_features())


class _FamilyCodegen(codegen.JITCPUCodegen):  # type: ignore[misc]
    def _get_host_cpu_name(self) -> str:
        return host_families()[0]

    def _get_host_cpu_features(self) -> str:
        return ""


@functools.cache
def family_codegen() -> Any:
    """One of our own, which leaves the program's other uses of Numba as they are."""
    return _FamilyCodegen("tonnage")
