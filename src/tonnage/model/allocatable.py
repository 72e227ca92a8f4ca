"""What each cloud's managed Kubernetes leaves of a machine for pods, by default."""

import math

from tonnage.model.catalog import InstanceType
from tonnage.model.resources import CPU, EPHEMERAL_STORAGE, GIB, MEMORY, MIB, PODS

#: EKS and GKE reserve this many millicores of each CPU, up to the given count of CPUs.
_RESERVED_MILLICORES = ((1, 60), (2, 10), (4, 5), (math.inf, 2.5))
_RESERVED_MIB, _RESERVED_MIB_PER_POD, _EVICTION_MIB = 255, 11, 100
#: What the kubelet never sees. AWS publishes no figure, so these are Karpenter's estimates.
_HIDDEN_SHARE, _HIDDEN_ON_ARM_MIB = 0.075, 64
#: GKE reserves this share of each MiB, up to the given size.
_GKE_TIERS = ((4096, 0.25), (8192, 0.2), (16384, 0.1), (131072, 0.06), (math.inf, 0.02))
#: What GKE leaves of the two CPUs of e2-micro, e2-small and e2-medium.
_GKE_SHARED_CORE_MILLICORES = 940
#: What is left of the default boot disks: 20 GiB on EKS, 100 GB on GKE and 128 GB on AKS.
_DISK_GIB = {"eks": 16, "gke": 40, "aks": 100}


def cloud_allocatable(instance: InstanceType) -> dict[str, int]:
    """CPU, memory and disk. The cloud is told by the form of the name, and is EKS if that fails."""
    mib, pods = instance.memory_bytes // MIB, instance.allocatable[PODS]
    cloud, millicores = "eks", allocatable_millicores(instance.vcpu)
    if instance.name.startswith("Standard_"):
        cloud, millicores = "aks", round(instance.vcpu * 1000) - _aks_millicores(instance.vcpu)
        left_mib = visible_mib(mib) - min(20 * pods + 50, mib / 4) - _EVICTION_MIB
    elif "-" in instance.name and "." not in instance.name:
        if instance.burstable and instance.vcpu == 2:
            millicores = _GKE_SHARED_CORE_MILLICORES
        reserved = max(_tiered(mib, _GKE_TIERS), _RESERVED_MIB)
        cloud, left_mib = "gke", mib - (mib / 64 + 80) - reserved - _EVICTION_MIB
    else:
        left_mib = allocatable_mib(mib, pods, instance.arch)
    memory_bytes = max(int(left_mib), 0) * MIB
    return {CPU: millicores, MEMORY: memory_bytes, EPHEMERAL_STORAGE: _DISK_GIB[cloud] * GIB}


def allocatable_millicores(vcpus: float) -> int:
    return round(vcpus * 1000) - int(_tiered(vcpus, _RESERVED_MILLICORES))


def allocatable_mib(memory_mib: int, max_pods: int, arch: str | None) -> int:
    """On EKS."""
    capacity = visible_mib(memory_mib - (_HIDDEN_ON_ARM_MIB if arch == "arm64" else 0))
    return max(capacity - _RESERVED_MIB - _RESERVED_MIB_PER_POD * max_pods - _EVICTION_MIB, 0)


def visible_mib(installed: int) -> int:
    """The memory that the kubelet sees."""
    return installed - math.ceil(installed * _HIDDEN_SHARE)


def _aks_millicores(vcpus: float) -> int:
    return int(_tiered(vcpus, ((1, 60), (2, 40), (4, 20), (math.inf, 10))))


def _tiered(amount: float, tiers: tuple[tuple[float, float], ...]) -> float:
    reserved, below = 0.0, 0.0
    for up_to, rate in tiers:
        reserved += (min(amount, up_to) - below) * rate
        below = min(amount, up_to)
    return reserved
