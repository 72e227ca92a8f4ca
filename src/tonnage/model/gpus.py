"""How Kubernetes nodes describe their GPUs, and how pods ask for a part of one."""

import math
import re
from typing import NamedTuple

from msgspec.structs import replace

from tonnage.model.node import Node
from tonnage.model.pod import Pod
from tonnage.model.resources import MAX_GPUS, MIB, NVIDIA_GPU, WHOLE_GPU, Amounts, gpu_count
from tonnage.model.selectors import GPU_MEMORY, GPU_MODEL, Labels

# The spelling of the FGD simulator's manifests.
_OPENB_COUNT = "alibabacloud.com/gpu-count"
_OPENB_MILLI = "alibabacloud.com/gpu-milli"
_OPENB_MODEL = "alibabacloud.com/gpu-card-model"
_MAX_MEBIBYTES = 2**40
_SHARING_LABELS = ("nvidia.com/gpu.replicas", "cloud.google.com/gke-max-shared-clients-per-gpu")
#: Such as `3g.40gb`, which takes three of a card's compute slices.
_MIG_PROFILE = re.compile(r"\b([1-7])g\.\d+gb")


class GpuRequest(NamedTuple):
    """The GPUs that a pod needs on one node, and how much of each."""

    gpus: float = 0
    #: Where above 0, the pod holds only this share of each GPU, or this many bytes of it.
    gpu_share: float = 0
    gpu_memory: float = 0
    #: The models that it accepts, joined by `|`. Empty for any.
    gpu_models: str = ""

    def held(self, device_bytes: float = 0) -> float:
        """In whole GPUs. Memory on GPUs of unknown size counts as all of each."""
        of_memory = self.gpu_memory and self.gpu_memory / (device_bytes or self.gpu_memory)
        return self.gpus * (max(self.gpu_share, of_memory) or 1)


NO_GPU = GpuRequest()


def gpu_request(pod: Pod) -> GpuRequest:
    """What its annotations ask for, or else its resources."""
    annotated = annotated_gpus(pod)
    return annotated if annotated.gpus else annotated._replace(gpus=gpu_count(pod.spec.requests()))


def annotated_gpus(pod: Pod) -> GpuRequest:
    """What it asks for with the annotations of KAI Scheduler and Run:ai, or of openb."""
    if not pod.annotations:
        return NO_GPU
    share = _annotation(pod, "gpu-fraction", 1) or (
        _annotation(pod, _OPENB_MILLI, WHOLE_GPU) / WHOLE_GPU
    )
    memory = _annotation(pod, "gpu-memory", _MAX_MEBIBYTES) * MIB
    gpus = _annotation(pod, _OPENB_COUNT, MAX_GPUS)
    if not gpus and (share or memory):
        stated = _annotation(pod, "gpu-fraction-num-devices", MAX_GPUS)
        gpus = stated or gpu_count(pod.spec.requests()) or 1
    return GpuRequest(gpus, share, memory, pod.annotations.get(_OPENB_MODEL, ""))


def _annotation(pod: Pod, key: str, largest: float) -> float:
    text = pod.annotations.get(key)
    if text is None:
        return 0
    value = _number(text)
    if not 0 <= value <= largest:
        cause = f"{pod.key}: {key} must be a number from 0 to {largest:,.0f}, not {text[:40]!r}"
        raise pod.origin.error(cause)
    return value


def with_standard_gpus(node: Node) -> Node:
    """The node, with openb's names for its GPUs changed to the usual ones."""
    if _OPENB_COUNT not in node.allocatable or gpu_count(node.allocatable):
        return node
    return replace(
        node,
        allocatable={**node.allocatable, NVIDIA_GPU: node.allocatable[_OPENB_COUNT]},
        labels={GPU_MODEL: node.labels.get(_OPENB_MODEL, ""), **node.labels},
    )


def device_memory(node: Node) -> float:
    """The bytes of each of its GPUs, or 0 if it does not say."""
    text = node.labels.get(GPU_MEMORY, "0")
    if not 0 <= _number(text) <= _MAX_MEBIBYTES:
        cause = f"node {node.name}: {GPU_MEMORY} must be a number of MiB, not {text[:40]!r}"
        raise node.origin.error(cause)
    return _number(text) * MIB


def physical_gpus(node: Node) -> int:
    """The cards in the machine, however it slices them for pods."""
    stated = _count(node.labels.get("nvidia.com/gpu.count"))
    if not (stated or _has_devices(node.allocatable)):
        return 0
    slicing = _slicing(node.labels)
    whole = _advertised(node.allocatable) / slicing.replicas if stated is None else stated
    if slicing.single:
        return math.ceil(whole / slicing.single)
    sliced = math.ceil(_compute_slices(node.allocatable) / slicing.per_card)
    return math.ceil(whole) + sliced if stated is None else max(stated, sliced)


def cards_of(requests: Amounts, node: Node | None) -> float:
    """Whole GPUs, time slices and MIG slices, in cards of that node."""
    if not _has_devices(requests):
        return 0
    slicing = _slicing(node.labels if node else {})
    whole = _advertised(requests) / slicing.replicas / (slicing.single or 1)
    return whole + _compute_slices(requests) / slicing.per_card


def cards_held(pod: Pod, node: Node | None, device_bytes: float = 0) -> float:
    """The same for a pod, with its shares. `device_bytes` stands in where it has no node."""
    if (annotated := annotated_gpus(pod)).gpus:
        return annotated.held(device_memory(node) if node else device_bytes)
    return cards_of(pod.spec.requests(), node)


class _Slicing(NamedTuple):
    """How many pods share a GPU's time, and how many compute slices a card has."""

    replicas: int
    per_card: int
    #: Under MIG's single strategy, each slice is advertised as a GPU: how many a card has.
    single: int


def _slicing(labels: Labels) -> _Slicing:
    replicas = next(filter(None, (_count(labels.get(key)) for key in _SHARING_LABELS)), 1)
    profile = f"{labels.get(GPU_MODEL, '')} {labels.get('cloud.google.com/gke-gpu-partition-size')}"
    per_card, single = 4 if "A30" in profile else 7, _MIG_PROFILE.search(profile)
    return _Slicing(replicas, per_card, max(per_card // int(single[1]), 1) if single else 0)


def _has_devices(amounts: Amounts) -> bool:
    """A quick test, which most pods and nodes fail."""
    return "/" in "".join(amounts)


def _advertised(amounts: Amounts) -> int:
    return gpu_count(amounts) + amounts.get(f"{NVIDIA_GPU}.shared", 0)


def _compute_slices(amounts: Amounts) -> int:
    found = ((_MIG_PROFILE.search(name), count) for name, count in amounts.items() if "/" in name)
    return sum(int(each[1]) * count for each, count in found if each)


def _count(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 8 else None


def is_time_sliced(node: Node) -> bool:
    return _number(node.labels.get("nvidia.com/gpu.replicas", "1")) > 1


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
