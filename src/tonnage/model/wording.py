"""Counts, lists and amounts inside sentences."""

import unicodedata
from collections.abc import Mapping, Sequence

from tonnage.model.quantity import format_amount
from tonnage.model.resources import (
    ATTACHED_VOLUMES,
    CLAIMED,
    CLAIMED_SELECTION,
    CPU,
    EPHEMERAL_STORAGE,
    FREE_VOLUMES,
    GIB,
    MEMORY,
    MIB,
    PODS,
    is_gpu,
)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def some(names: Sequence[str], shown: int = 3) -> str:
    """`a, b, c and 4 more`."""
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more


def tallied(counts: Mapping[str, int]) -> str:
    """`2 Ingress, 1 Secret`, by name."""
    return ", ".join(f"{count} {name}" for name, count in sorted(counts.items()))


def resource_noun(resource: str, amount: float = 2) -> str:
    if is_gpu(resource):
        return "GPU" if amount == 1 else "GPUs"
    if resource == PODS:
        return "pod slot" if amount == 1 else "pod slots"
    plural = "" if amount == 1 else "s"
    if resource.startswith(ATTACHED_VOLUMES):
        return f"attachment{plural} for {resource.removeprefix(ATTACHED_VOLUMES)} volumes"
    if resource.startswith(FREE_VOLUMES):
        return f"free volume{plural} of the class {resource.removeprefix(FREE_VOLUMES)}"
    if resource.startswith(CLAIMED_SELECTION):
        return f"device{plural} that its selectors match"
    if resource.startswith(CLAIMED):
        driver, _, kind = resource.removeprefix(CLAIMED).partition("/")
        return f"{kind.removesuffix('device')} device{plural} of {driver}".lstrip()
    return "CPU" if resource == CPU else resource


def amount_text(resource: str, amount: float) -> str:
    """Bytes are rounded up, so that a shortfall is never understated."""
    whole = int(amount)
    if resource in (MEMORY, EPHEMERAL_STORAGE) and whole >= MIB:
        if whole >= 10 * GIB:
            return f"{-(-whole * 10 // GIB) / 10:g}Gi"
        whole = -(-whole // MIB) * MIB
    return format_amount(resource, whole)


def folded(name: str) -> str:
    """A name without the slips of typing it: case, width, and spaces or a full stop around it."""
    return unicodedata.normalize("NFKC", name).casefold().strip(" .")
