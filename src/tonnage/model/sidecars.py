"""The pod annotations by which a service mesh's injector sizes its sidecar."""

from tonnage.model.resources import CPU, MEMORY

#: By container, and then by resource and `request` or `limit`.
SIDECAR_ANNOTATIONS = {
    "istio-proxy": {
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
