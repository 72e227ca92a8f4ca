"""What a node's labels say of its pool, and which of them describe its instance type."""

import re

from tonnage.model.catalog import InstanceType
from tonnage.model.resources import MIB, gpu_count
from tonnage.model.selectors import ARCH, GPU_MODEL, INSTANCE_TYPE, Labels

KARPENTER_POOL = "karpenter.sh/nodepool"
POOL_LABELS = (
    KARPENTER_POOL,
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "kops.k8s.io/instancegroup",
    "doks.digitalocean.com/node-pool",
    "pool",
)

_SPOT = {
    ("eks.amazonaws.com/capacityType", "SPOT"),
    ("cloud.google.com/gke-spot", "true"),
    ("cloud.google.com/gke-preemptible", "true"),
    ("cloud.google.com/gke-provisioning", "spot"),
    ("kubernetes.azure.com/scalesetpriority", "spot"),
}
_OF_THE_TYPE = re.compile(
    r"(beta\.|node\.)?kubernetes\.io/(arch$|instance-type$)"
    r"|(karpenter\.k8s\.(aws|gcp)|eks\.amazonaws\.com)/instance-"
    r"|(karpenter|kubernetes)\.azure\.com/(sku-|accelerator$)"
    r"|cloud\.google\.com/(machine-family|gke-accelerator|gke-(cpu|memory-gb)-scaling-level)"
    r"|k8s\.amazonaws\.com/accelerator$|nvidia\.com/|feature\.node\.kubernetes\.io/"
)
_EC2_NAME = re.compile(
    r"(?P<family>(?P<category>[a-z]+)(?P<generation>\d*)[\w-]*)\.(?P<size>[\w-]+)"
)
#: As in `Standard_E8-4ds_v5` and `Standard_NC24ads_A100_v4`.
AZURE_NAME = re.compile(
    r"Standard_(?P<family>[A-Z])(?P<subfamily>[A-Z]*)\d+(-(?P<active>\d+))?(?P<features>[a-z]*)"
    r"(_(?!v\d)[^\W_]+)*(_v(?P<version>\d+))?"
)
_GCE_NAME = re.compile(r"(?P<family>[a-z]\d[a-z]*)-[a-z\d-]+")
#: GKE's names for the models that are not `nvidia-` and the catalogue's name.
_GKE_ACCELERATORS = {
    **{model: f"nvidia-tesla-{model}" for model in ("a100", "t4", "v100", "p100", "p4")},
    "h100-80gb-mega": "nvidia-h100-mega-80gb",
    "rtx6000": "nvidia-rtx-pro-6000",
}


def pool_name(labels: Labels) -> str | None:
    return next((labels[key] for key in POOL_LABELS if labels.get(key)), None)


def capacity_type(labels: Labels) -> str:
    """`on-demand`, `spot` or `reserved`."""
    inferred = "on-demand" if _SPOT.isdisjoint(labels.items()) else "spot"
    return labels.get("karpenter.sh/capacity-type", inferred)


def is_spot(labels: Labels) -> bool:
    return capacity_type(labels) == "spot"


def describes_type(key: str) -> bool:
    """Whether the label follows from the machine, and so must not be copied to another type."""
    return _OF_THE_TYPE.match(key) is not None


def type_labels(instance: InstanceType) -> dict[str, str]:
    """All that a catalogue tells of a type, under the names of every cloud and autoscaler."""
    cpus, mebibytes = f"{instance.vcpu:g}", str(instance.memory_bytes // MIB)
    facts = {"cpu": cpus, "memory": mebibytes}
    if named := _EC2_NAME.fullmatch(instance.name):
        facts |= {fact: value for fact, value in named.groupdict().items() if value}
    labels = {
        ARCH: instance.arch,
        "beta.kubernetes.io/arch": instance.arch,
        INSTANCE_TYPE: instance.name,
        "beta.kubernetes.io/instance-type": instance.name,
        "karpenter.azure.com/sku-name": instance.name,
        "karpenter.azure.com/sku-cpu": cpus,
        "karpenter.azure.com/sku-memory": mebibytes,
        "cloud.google.com/machine-family": instance.name.partition("-")[0],
    }
    if gpus := gpu_count(instance.allocatable):
        facts["gpu-count"] = labels["nvidia.com/gpu.count"] = str(gpus)
    if instance.gpu_name:
        facts["gpu-name"], labels[GPU_MODEL] = instance.gpu_name.lower(), instance.gpu_name
    for domain in ("karpenter.k8s.aws", "eks.amazonaws.com"):
        labels |= {f"{domain}/instance-{fact}": value for fact, value in facts.items()}
    return labels | _azure_labels(instance, gpus) | _gcp_labels(instance, facts)


def _azure_labels(instance: InstanceType, gpus: int) -> dict[str, str]:
    named = AZURE_NAME.fullmatch(instance.name)
    if named is None:
        return {}
    suffix = f"_v{named['version']}" if named["version"] else ""
    facts = {
        "family": named["family"],
        "series": f"{named['family']}{named['subfamily']}{named['features']}{suffix}",
        "version": named["version"] or "1",
    }
    if gpus:
        vendor = "amd" if "amd.com/gpu" in instance.allocatable else "nvidia"
        facts |= {"gpu-count": str(gpus), "gpu-manufacturer": vendor}
    if instance.gpu_name:
        facts["gpu-name"] = instance.gpu_name.partition("-")[0].upper()
    return {f"karpenter.azure.com/sku-{fact}": value for fact, value in facts.items()}


def _gcp_labels(instance: InstanceType, facts: dict[str, str]) -> dict[str, str]:
    named = _GCE_NAME.fullmatch(instance.name)
    if named is None:
        return {}
    facts = facts | named.groupdict()
    labels = {f"karpenter.k8s.gcp/instance-{fact}": value for fact, value in facts.items()}
    if model := instance.gpu_name.lower():
        accelerator = _GKE_ACCELERATORS.get(model, f"nvidia-{model.removeprefix('nvidia-')}")
        labels["cloud.google.com/gke-accelerator"] = accelerator
        labels["karpenter.k8s.gcp/instance-gpu-name"] = accelerator
    return labels


def describes_gpu(key: str) -> bool:
    """Whether the label is the same on every machine with one model of GPU."""
    return key != "nvidia.com/gpu.count" and (key.startswith("nvidia.com/") or "accelerator" in key)
