"""Objects for the tests of recommendations."""

from tests.support.builders import container, workload


def web(**fields):
    """A Deployment with one container, made from these fields."""
    return workload("web", containers=[container(**{"cpu": "2", "memory": "4Gi", **fields})])


def limit_range(applies_to="Container", **limits):
    metadata = {"name": "bounds", "namespace": "default"}
    spec = {"limits": [{"type": applies_to, **limits}]}
    return {"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": spec}


def hpa(percent=50, low=1, high=50, resource="cpu"):
    target = {"type": "Utilization", "averageUtilization": percent}
    spec = {
        "scaleTargetRef": {"kind": "Deployment", "name": "web"},
        "minReplicas": low,
        "maxReplicas": high,
        "metrics": [{"type": "Resource", "resource": {"name": resource, "target": target}}],
    }
    metadata = {"name": "web", "namespace": "default"}
    kind = "HorizontalPodAutoscaler"
    return {"apiVersion": "autoscaling/v2", "kind": kind, "metadata": metadata, "spec": spec}
