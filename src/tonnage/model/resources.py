"""Resource names, and amounts of them: CPU in millicores, everything else in whole units."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

Amounts = Mapping[str, int]

CPU = "cpu"
MEMORY = "memory"
PODS = "pods"
EPHEMERAL_STORAGE = "ephemeral-storage"
NVIDIA_GPU = "nvidia.com/gpu"
#: Followed by a CSI driver: how many of its volumes a node can attach.
ATTACHED_VOLUMES = "attachable-volumes-csi-"
#: Followed by a StorageClass: the volumes made by hand that a node has left.
FREE_VOLUMES = "free-volumes-"
#: Followed by `DRIVER/KIND`: the devices of dynamic resource allocation. No real name has a colon.
CLAIMED = "dra:"
#: Followed by a number: those among them that some selectors match.
CLAIMED_SELECTION = f"{CLAIMED}selection-"

#: GPUs are counted in thousandths: 500 is half of one, and 2000 is two.
WHOLE_GPU = 1000
MAX_GPUS = 1e6

MIB = 2**20
GIB = 2**30

#: The allocatable amount of a resource that `--nodes` leaves out. It is also the largest quantity.
UNLIMITED = 2**63 - 1

_INTEL_GPUS = ("gpu.intel.com/i915", "gpu.intel.com/xe")


@dataclass(frozen=True)
class Allocated:
    """Requests as shares of what is allocatable. Null where there is none, or no limit."""

    cpu: float | None
    memory: float | None
    gpu: float | None

    @classmethod
    def of(cls, parts_and_wholes: Iterable[tuple[float, float]]) -> Self:
        return cls(*(round(a / b, 4) if 0 < b < UNLIMITED else None for a, b in parts_and_wholes))


def to_millicores(cores: float) -> int:
    """Rounded up, once the float's own error is gone: a stored 0.1 must not become 101m."""
    return math.ceil(round(cores * 1000, 2))


def is_gpu(resource: str) -> bool:
    """Whether the resource counts whole GPUs, of any vendor."""
    return resource.endswith("/gpu") or resource in _INTEL_GPUS


def counts_volumes(resource: str) -> bool:
    return resource.startswith((ATTACHED_VOLUMES, FREE_VOLUMES))


def is_extended(resource: str) -> bool:
    """Whether a device plugin or an operator defines the resource, and not Kubernetes."""
    return "/" in resource and "kubernetes.io/" not in resource


def gpu_count(amounts: Amounts) -> int:
    return sum(amount for resource, amount in amounts.items() if is_gpu(resource))


def total(parts: Iterable[Amounts]) -> dict[str, int]:
    summed: dict[str, int] = {}
    for part in parts:
        for resource, amount in part.items():
            summed[resource] = summed.get(resource, 0) + amount
    return summed


def largest(parts: Iterable[Amounts]) -> dict[str, int]:
    """The maximum of each resource separately."""
    peak: dict[str, int] = {}
    for part in parts:
        for resource, amount in part.items():
            peak[resource] = max(peak.get(resource, 0), amount)
    return peak
