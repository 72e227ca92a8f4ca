"""The pod annotations by which a service mesh's injector sizes its sidecar."""

from collections.abc import Mapping

from msgspec.structs import replace

from tonnage.model.container import Container
from tonnage.model.origin import Origin
from tonnage.model.quantity import QuantityError, parse_amount
from tonnage.model.resources import CPU, MEMORY

ISTIO_PROXY = "istio-proxy"
#: By container, and then by resource and `request` or `limit`.
SIDECAR_ANNOTATIONS = {
    ISTIO_PROXY: {
        (CPU, "request"): "sidecar.istio.io/proxyCPU",
        (CPU, "limit"): "sidecar.istio.io/proxyCPULimit",
        (MEMORY, "request"): "sidecar.istio.io/proxyMemory",
        (MEMORY, "limit"): "sidecar.istio.io/proxyMemoryLimit",
    },
    "linkerd-proxy": {
        (resource, part): f"config.linkerd.io/proxy-{resource}-{part}"
        for resource in (CPU, MEMORY)
        for part in ("request", "limit")
    },
}
SIZE_ANNOTATIONS = tuple(key for each in SIDECAR_ANNOTATIONS.values() for key in each.values())


def stated_sizes(name: str, annotations: Mapping[str, str]) -> dict[tuple[str, str], str]:
    """What the annotations say of the container of this name."""
    keys = SIDECAR_ANNOTATIONS.get(name, {})
    return {size: annotations[key] for size, key in keys.items() if key in annotations}


def as_annotated(sidecar: Container, annotations: Mapping[str, str], origin: Origin) -> Container:
    """Istio drops all its default sizes once one annotation is set. Linkerd keeps the others."""
    stated = stated_sizes(sidecar.name, annotations)
    if not stated:
        return sidecar
    drops = sidecar.name == ISTIO_PROXY
    requests, limits = ({}, {}) if drops else (dict(sidecar.requests), dict(sidecar.limits))
    for (resource, part), written in stated.items():
        try:
            (requests if part == "request" else limits)[resource] = parse_amount(resource, written)
        except QuantityError as error:
            raise origin.error(
                f"{SIDECAR_ANNOTATIONS[sidecar.name][resource, part]}: {error}"
            ) from error
    return replace(sidecar, requests=limits | requests, limits=limits, origin=origin)
