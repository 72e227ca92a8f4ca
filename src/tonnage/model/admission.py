"""What the API server adds to a pod when it is created. Templates do not have it yet."""

from msgspec.structs import replace

from tonnage.model.cluster import Cluster
from tonnage.model.constraints import Toleration
from tonnage.model.container import Container
from tonnage.model.pod import PodSpec
from tonnage.model.policies import LimitRange, PriorityClass
from tonnage.model.resources import CPU, MEMORY

_NODE_FAILURES = tuple(
    Toleration(f"node.kubernetes.io/{condition}", "Exists", effect="NoExecute")
    for condition in ("not-ready", "unreachable")
)
_NODE_PRESSURES = tuple(
    Toleration(f"node.kubernetes.io/{condition}", "Exists", effect="NoSchedule")
    for condition in ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")
)
_NO_NETWORK = Toleration("node.kubernetes.io/network-unavailable", "Exists", effect="NoSchedule")


def admit(spec: PodSpec, namespace: str, cluster: Cluster) -> PodSpec:
    """The spec as it would be stored. One that came from the API gains only its claims."""
    if spec.resource_claims and not spec.device_claims:
        claims = (cluster.devices.claim_for(each, namespace) for each in spec.resource_claims)
        spec = replace(spec, device_claims=tuple(claims))
    if spec.priority is not None:
        return spec
    if (spec.pod_requests or spec.pod_limits) and not cluster.keeps_pod_level_resources:
        spec = replace(spec, pod_requests={}, pod_limits={})
    spec = _with_pod_level_requests(spec)
    for limit_range in cluster.limit_ranges:
        if limit_range.namespace == namespace and limit_range.applies_to == "Container":
            containers = tuple(_with_defaults(each, limit_range) for each in spec.containers)
            spec = replace(spec, containers=containers)
    if runtime := cluster.runtime_classes.get(spec.runtime_class or ""):
        spec = replace(
            spec,
            overhead=runtime.overhead,
            node_selector={**spec.node_selector, **runtime.node_selector},
            tolerations=spec.tolerations + runtime.tolerations,
        )
    priority = _priority_class(spec, cluster)
    return replace(
        spec,
        priority=priority.value,
        may_preempt=spec.may_preempt and priority.may_preempt,
        tolerations=spec.tolerations + _NODE_FAILURES,
    )


def as_daemon(spec: PodSpec) -> PodSpec:
    """The spec with the tolerations that the DaemonSet controller adds."""
    added = _NODE_PRESSURES + ((_NO_NETWORK,) if spec.host_network else ())
    return replace(spec, tolerations=spec.tolerations + added)


def default_priority(cluster: Cluster) -> int:
    """The priority of a pod that names no PriorityClass."""
    return _priority_class(PodSpec(()), cluster).value


def _priority_class(spec: PodSpec, cluster: Cluster) -> PriorityClass:
    if spec.priority_class:
        # A class that is defined elsewhere counts as 0, and results say so.
        return cluster.priority_classes.get(spec.priority_class, PriorityClass(0))
    defaults = [each for each in cluster.priority_classes.values() if each.global_default]
    return min(defaults, key=lambda each: each.value, default=PriorityClass(0))


def _with_defaults(container: Container, limit_range: LimitRange) -> Container:
    return replace(
        container,
        requests={**limit_range.default_requests, **container.requests},
        limits={**limit_range.default_limits, **container.limits},
    )


def _with_pod_level_requests(spec: PodSpec) -> PodSpec:
    if not spec.pod_limits:
        return spec
    summed = spec.container_requests()
    from_containers = {name: summed[name] for name in (CPU, MEMORY) if name in summed}
    return replace(spec, pod_requests={**spec.pod_limits, **from_containers, **spec.pod_requests})
