"""The sample's services as Kubernetes objects."""

from typing import Any

from tonnage.model.resources import NVIDIA_GPU
from tonnage.model.selectors import HOSTNAME, ZONE
from tonnage.sample.services import (
    MIN_REPLICAS,
    PRIORITY_CLASSES,
    SERVICES,
    SampleContainer,
    SampleWorkload,
)

Json = dict[str, Any]

VOLUME_NAME = "data"


def manifest_objects() -> list[Json]:
    objects = [
        api_object("scheduling.k8s.io/v1", "PriorityClass", name) | {"value": value}
        for name, value in PRIORITY_CLASSES.items()
    ]
    for service in SERVICES:
        objects.append(_controller(service))
        if service.autoscaling:
            objects.append(_autoscaler(service, *service.autoscaling))
        if service.min_available:
            objects.append(_budget(service, service.min_available))
    return objects


def api_object(api_version: str, kind: str, name: str, namespace: str | None = None) -> Json:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}


def pod_spec(service: SampleWorkload) -> Json:
    spec: Json = {"containers": [_container(process) for process in service.processes]}
    if service.priority_class:
        spec["priorityClassName"] = service.priority_class
    if service.kind == "DaemonSet":
        spec["tolerations"] = [{"operator": "Exists"}]
    if any(process.gpus for process in service.processes):
        spec["tolerations"] = [{"key": NVIDIA_GPU, "operator": "Exists"}]
    if service.spread_over_zones:
        constraint = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
        spec["topologySpreadConstraints"] = [constraint | {"labelSelector": _selector(service)}]
    if service.one_per_node:
        term = {"topologyKey": HOSTNAME, "labelSelector": _selector(service)}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
        spec["affinity"] = {"podAntiAffinity": required}
    if service.kind == "CronJob":
        spec["restartPolicy"] = "OnFailure"
    return spec


def _selector(service: SampleWorkload) -> Json:
    return {"matchLabels": {"app": service.name}}


def _container(process: SampleContainer) -> Json:
    container: Json = {"name": process.name, "image": process.image}
    if process.command:
        container["command"] = list(process.command)
    if process.env:
        container["env"] = [{"name": name, "value": value} for name, value in process.env]
    limits: Json = {"cpu": process.cpu_limit} if process.cpu_limit else {}
    limits["memory"] = process.memory
    if process.gpus:
        limits[NVIDIA_GPU] = process.gpus
    requests = {"cpu": process.cpu, "memory": process.memory}
    return container | {"resources": {"requests": requests, "limits": limits}}


def _controller(service: SampleWorkload) -> Json:
    template = {"metadata": {"labels": {"app": service.name}}, "spec": pod_spec(service)}
    if service.kind == "CronJob":
        job = {"schedule": "0 2 * * *", "jobTemplate": {"spec": {"template": template}}}
        return api_object("batch/v1", "CronJob", service.name, service.namespace) | {"spec": job}
    spec: Json = {} if service.kind == "DaemonSet" else {"replicas": service.replicas}
    spec |= {"selector": _selector(service), "template": template}
    if service.has_volume:
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "200Gi"}}}
        spec["volumeClaimTemplates"] = [{"metadata": {"name": VOLUME_NAME}, "spec": claim}]
    return api_object("apps/v1", service.kind, service.name, service.namespace) | {"spec": spec}


def _autoscaler(service: SampleWorkload, percent: int, max_replicas: int) -> Json:
    target = {"type": "Utilization", "averageUtilization": percent}
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": service.kind, "name": service.name},
        "minReplicas": MIN_REPLICAS,
        "maxReplicas": max_replicas,
        "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
    }
    kind = "HorizontalPodAutoscaler"
    return api_object("autoscaling/v2", kind, service.name, service.namespace) | {"spec": spec}


def _budget(service: SampleWorkload, min_available: str) -> Json:
    least = int(min_available) if min_available.isdecimal() else min_available
    spec = {"minAvailable": least, "selector": _selector(service)}
    kind = "PodDisruptionBudget"
    return api_object("policy/v1", kind, service.name, service.namespace) | {"spec": spec}
