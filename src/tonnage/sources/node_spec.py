"""`--nodes count=20,cpu=96,memory=768Gi,gpu=8,model=A100,price=32.8`."""

import math
from collections.abc import Iterable, Sequence

from tonnage.errors import InputError
from tonnage.model.constraints import Taint
from tonnage.model.node import MAX_NODES, Node, NodeType
from tonnage.model.quantity import QuantityError, format_amount, parse_amount, parse_quantity
from tonnage.model.resources import (
    ATTACHED_VOLUMES,
    CPU,
    EPHEMERAL_STORAGE,
    MEMORY,
    MIB,
    NVIDIA_GPU,
    PODS,
    UNLIMITED,
    gpu_count,
)
from tonnage.model.selectors import ARCH, GPU_MEMORY, GPU_MODEL, OS, PARTITIONS, ZONE

KUBELET_MAX_PODS = 110
MAX_HOURLY_PRICE = 1e9

_LABEL_KEYS = {"model": GPU_MODEL, "zone": ZONE, "arch": ARCH, "partition": PARTITIONS}
_NAMED_RESOURCES = ("hugepages-", ATTACHED_VOLUMES)
_KEYS = (
    "count, cpu, memory, gpu, gpu-memory, pods, price, name, model, zone, arch, partition, "
    "label.KEY and taint.KEY"
)


def parse_node_types(
    specs: str | Iterable[str], *, default_pods: int = KUBELET_MAX_PODS, flag: str = "--nodes"
) -> list[NodeType]:
    """One type per spec. A resource left out is `UNLIMITED`, except GPUs."""
    texts = [specs] if isinstance(specs, str) else specs
    types = [_node_type(text, default_pods, f"{flag} {text}") for text in texts]
    if (total := sum(each.count or 1 for each in types)) > MAX_NODES:
        raise InputError(f"the counts add up to {total:,} nodes; the limit is {MAX_NODES:,}", flag)
    return types


def make_nodes(types: Sequence[NodeType], prefix: str = "node") -> list[Node]:
    """`count` nodes of each type, or one where it has no count, named `node-1` onward."""
    counts = [1 if each.count is None else each.count for each in types]
    repeated = (each for each, count in zip(types, counts, strict=True) for _ in range(count))
    return [each.node(f"{prefix}-{number}") for number, each in enumerate(repeated, 1)]


def _node_type(text: str, default_pods: int, source: str) -> NodeType:
    fields = spec_fields(text, source)
    count = _count(fields.pop("count"), source) if "count" in fields else None
    price = _price(fields.pop("price"), source) if "price" in fields else None
    name = fields.pop("name", "")
    labels, taints = {OS: "linux", ARCH: "amd64"}, []
    allocatable = dict.fromkeys((CPU, MEMORY, EPHEMERAL_STORAGE), UNLIMITED) | {PODS: default_pods}
    for key, value in fields.items():
        if key in _LABEL_KEYS or key.startswith("label."):
            labels[_LABEL_KEYS.get(key, key.removeprefix("label."))] = value
        elif key == "gpu-memory":
            labels[GPU_MEMORY] = str(_amount(MEMORY, value, source) // MIB)
        elif key.startswith("taint."):
            taints.append(Taint(key.removeprefix("taint."), "NoSchedule", value))
        elif key in allocatable or key == "gpu" or "/" in key or key.startswith(_NAMED_RESOURCES):
            resource = NVIDIA_GPU if key == "gpu" else key
            allocatable[resource] = _amount(resource, value, source)
        else:
            raise InputError(f"unknown key {key!r}; the keys are {_KEYS}", source)
    name = name or describe_size(allocatable)
    return NodeType(name, allocatable, labels, tuple(taints), price, count)


def describe_size(allocatable: dict[str, int]) -> str:
    """A name for a type of node that has none, such as `64cpu-512Gi`."""
    parts = []
    if 0 < allocatable.get(CPU, 0) < UNLIMITED:
        parts.append(f"{allocatable[CPU] / 1000:g}cpu")
    if 0 < allocatable.get(MEMORY, 0) < UNLIMITED:
        parts.append(format_amount(MEMORY, round(allocatable[MEMORY] / MIB) * MIB))
    if gpus := gpu_count(allocatable):
        parts.append(f"{gpus}gpu")
    return "-".join(parts) or "node"


def spec_fields(text: str, source: str) -> dict[str, str]:
    fields: dict[str, str] = {}
    for part in text.strip().removesuffix(",").split(","):
        key, equals, value = (piece.strip() for piece in part.partition("="))
        # Only the names of labels, taints and extended resources have capitals.
        key = key.lower() if key.isalpha() else key
        if not equals or key in ("label.", "taint."):
            raise InputError(f"expected key=value, as in cpu=64,memory=512Gi; got {part!r}", source)
        if key in fields:
            raise InputError(f"{key} is given twice", source)
        fields[key] = value
    return fields


def _amount(resource: str, value: str, source: str) -> int:
    try:
        amount = parse_amount(resource, value)
    except QuantityError as error:
        raise InputError(f"{resource}: {error}", source) from error
    # The API server would read "Gi" as 0 and cap 1e30, but in a flag both are slips.
    if not any(map(str.isdigit, value)) or amount == UNLIMITED:
        raise InputError(f"{resource}: {value!r} is not an amount that a node can have", source)
    if resource == MEMORY and amount < MIB:
        raise InputError(f"memory={value} is {amount} bytes; add a unit, as in 512Gi", source)
    if resource not in (CPU, MEMORY, EPHEMERAL_STORAGE) and parse_quantity(value) != amount:
        raise InputError(f"{resource} must be a whole number, not {value!r}", source)
    return amount


def _count(value: str, source: str) -> int:
    if not (value.isdecimal() and len(value) < 10 and 1 <= int(value) <= MAX_NODES):
        raise InputError(f"count must be a whole number from 1 to {MAX_NODES:,}", source)
    return int(value)


def _price(value: str, source: str) -> float:
    try:
        price = float(value)
    except ValueError:
        price = math.nan
    if not 0 <= price <= MAX_HOURLY_PRICE:
        raise InputError(f"price must be an amount per hour, such as 3.2; got {value!r}", source)
    return price
