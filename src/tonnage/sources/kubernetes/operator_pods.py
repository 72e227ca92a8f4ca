"""Pods that a custom resource sizes without giving a pod template."""

import re
from typing import Any

from tonnage.model.container import Container, Unresolved, WrittenResources
from tonnage.model.origin import Origin
from tonnage.model.pod import PodSpec
from tonnage.model.resources import CPU, MEMORY, MIB, UNLIMITED
from tonnage.sources.documents.document import ParsedDocument
from tonnage.sources.kubernetes.fields import amounts, text

_RESOURCE_KEYS = ("resources", "resourcesPerNode", "computeResources")
_JAVA_SIZE = re.compile(r"([0-9]{1,12})([kmgt]?)b?", re.IGNORECASE)
_SPARK_OVERHEAD_FACTOR = 0.1
_SPARK_LEAST_OVERHEAD = 384 * MIB


def lone_container(value: dict[str, Any], origin: Origin, name: str) -> PodSpec | None:
    """The pod of a mapping that has `resources`, as Prometheus, Argo and a TrainJob do."""
    key = next((key for key in _RESOURCE_KEYS if _sizes_a_container(value.get(key))), None)
    if key is None:
        return None
    blocks = {part: value[key].get(part) for part in ("requests", "limits")}
    written = ParsedDocument(blocks, origin.at(key)).decode(WrittenResources)
    requests = amounts(written.requests, origin, key, "requests")
    limits = amounts(written.limits, origin, key, "limits")
    image = value.get("image")
    container = Container(
        name,
        limits | requests,
        limits,
        image=image if isinstance(image, str) else "",
        command=_words(value.get("command")),
        args=_words(value.get("args")),
        env={
            str(each.get("name")): text(each["value"]) if "value" in each else Unresolved()
            for each in _listed(value.get("env"))
            if isinstance(each, dict)
        },
        has_hidden_env=True,
        written=written,
        origin=origin,
        places={
            f"{part}.{resource}": origin.at(key, part, resource)
            for part in blocks
            for resource in limits | requests
        },
    )
    return PodSpec((container,), origin=origin)


def spark_pod(value: dict[str, Any], origin: Origin, role: str) -> PodSpec:
    """Spark adds an overhead to the heap. Without `memoryOverhead`, its default is assumed."""
    cpu_key = "coreRequest" if "coreRequest" in value else "cores"
    requests = amounts({CPU: str(value.get(cpu_key, 1))}, origin, cpu_key)
    limits = amounts({CPU: str(value["coreLimit"])}, origin) if "coreLimit" in value else {}
    if heap := _java_bytes(value, "memory", origin):
        usual = max(int(heap * _SPARK_OVERHEAD_FACTOR), _SPARK_LEAST_OVERHEAD)
        overhead = _java_bytes(value, "memoryOverhead", origin) or usual
        requests[MEMORY] = limits[MEMORY] = min(heap + overhead, UNLIMITED)
    places = {"requests.cpu": origin.at(cpu_key), "limits.cpu": origin.at("coreLimit")}
    places |= dict.fromkeys(["requests.memory", "limits.memory"], origin.at("memory"))
    container = Container(role, requests, limits, origin=origin, places=places)
    return PodSpec((container,), origin=origin)


def _sizes_a_container(resources: Any) -> bool:
    """A volume claim has `resources` too, with only `storage` in them."""
    if not isinstance(resources, dict):
        return False
    blocks = resources.get("requests"), resources.get("limits")
    return any(isinstance(block, dict) and block.keys() - {"storage"} for block in blocks)


def _java_bytes(value: dict[str, Any], key: str, origin: Origin) -> int | None:
    if value.get(key) is None:
        return None
    size = _JAVA_SIZE.fullmatch(str(value[key]))
    if size is None:
        raise origin.at(key).error(f"{key}: Spark takes a size such as 512m or 2g")
    return int(size[1]) << 10 * (1 + "kmgt".index(size[2].lower() or "m"))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _words(value: Any) -> tuple[str, ...]:
    return tuple(map(text, _listed(value)))
