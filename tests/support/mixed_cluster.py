"""A small cluster with every kind that tonnage reads, and secrets wherever they can stand."""

import dataclasses
import json

import msgspec

from tests.support.builders import container, node, pod, workload
from tests.support.scenarios import generate
from tests.support.scenarios.parts import manifest
from tonnage.model.origin import Origin

SECRET = "hunter2"


def _leaky_containers():
    def env(**values):
        return [{"name": name, "value": value} for name, value in values.items()]

    cpus = {"name": "GOMAXPROCS", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu"}}}
    key = {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": SECRET, "key": SECRET}}}
    return [
        container("node", "4", "1Gi", command=["node", "app.js"], args=[f"--token={SECRET}"]),
        container(
            "java",
            "1",
            limits={"memory": "1Gi"},
            command=["java", "-Xmx2g", f"-Dpassword={SECRET}", "-jar", f"{SECRET}.jar"],
            env=env(JAVA_TOOL_OPTIONS=f"-Dkey={SECRET} -XX:ActiveProcessorCount=3"),
        ),
        container(
            "shell",
            "8",
            command=["sh", "-c", f"PASSWORD={SECRET} exec gunicorn -w 2 app:{SECRET}"],
            env=[*env(DATABASE_URL=f"db://u:{SECRET}@db", OMP_NUM_THREADS=SECRET), key, cpus],
            envFrom=[{"secretRef": {"name": SECRET}}],
            livenessProbe={"exec": {"command": ["check", SECRET]}},
            lifecycle={"preStop": {"exec": {"command": ["leave", SECRET]}}},
        ),
    ]


def _leaky(item):
    applied = json.dumps({"env": SECRET})
    item["metadata"]["annotations"] = {
        "kubectl.kubernetes.io/last-applied-configuration": applied,
        "example.com/webhook": f"https://example.com/{SECRET}",
        "karpenter.sh/do-not-disrupt": "true",
    }
    return item


def _leaky_workloads():
    spec = {
        "containers": _leaky_containers(),
        "initContainers": [container("migrate", "1", command=[SECRET], args=[SECRET])],
        "volumes": [{"name": "data", "hostPath": {"path": f"/{SECRET}"}}],
    }
    kinds = ("Deployment", "StatefulSet", "DaemonSet")
    owners = [_leaky(workload(kind.lower(), 2, kind=kind, **spec)) for kind in kinds]
    for owner in owners:
        _leaky(owner["spec"]["template"])
    del owners[2]["spec"]["replicas"]
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    owners[1]["spec"]["volumeClaimTemplates"] = [_leaky({"metadata": {"name": "d"}, "spec": claim})]
    job = {"template": _leaky({"metadata": {}, "spec": {**spec, "restartPolicy": "Never"}})}
    nightly = {"schedule": "0 0 * * *", "jobTemplate": _leaky({"metadata": {}, "spec": job})}
    return [
        *owners,
        manifest("batch/v1", "Job", "once", "default", spec=job),
        manifest("batch/v1", "CronJob", "nightly", "default", spec=nightly),
        _leaky({"apiVersion": "v1", **pod("bare", on="spare", **spec)}),
    ]


def mixed_cluster():
    scenario = generate(seed=7, nodes=8, pods=40, complicated=True)["items"]
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "deployment"}
    scaling = {"scaleTargetRef": target, "maxReplicas": 5}
    return [
        # The API server would refuse some of the generated pods under these.
        *(item for item in scenario if item["kind"] != "LimitRange"),
        *_leaky_workloads(),
        *_leaky_storage(),
        _leaky({"apiVersion": "v1", **node("spare", cpu="16")}),
        manifest("autoscaling/v2", "HorizontalPodAutoscaler", "scaler", "default", spec=scaling),
        manifest("v1", "ResourceQuota", "quota", "default", spec={"hard": {"requests.cpu": "9"}}),
        manifest("v1", "LimitRange", "floor", "default", spec={"limits": [_FLOOR]}),
    ]


def _leaky_storage():
    api, secret = "storage.k8s.io/v1", {"password": SECRET}
    csi = {"driver": "disk.example", "volumeHandle": SECRET, "volumeAttributes": secret}
    volume = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "csi": csi}
    driver = {"name": "disk.example", "nodeID": SECRET, "allocatable": {"count": 3}}
    source = {"persistentVolumeName": "left"}
    attachment = {"attacher": "disk.example", "nodeName": "spare", "source": source}
    report = {"storageClassName": "disk", "nodeTopology": {}, "capacity": "1Ti"}
    storage_class = manifest(api, "StorageClass", "disk", provisioner="disk.example")
    return [
        storage_class | {"parameters": secret, "mountOptions": [SECRET]},
        manifest("v1", "PersistentVolume", "left", spec=volume),
        manifest(api, "CSINode", "spare", spec={"drivers": [driver]}),
        manifest(api, "CSIDriver", "disk.example", spec={"storageCapacity": True}),
        manifest(api, "CSIStorageCapacity", "report", "default", **report),
        manifest(api, "VolumeAttachment", "left", spec=attachment),
    ]


_FLOOR = {"type": "Container", "defaultRequest": {"memory": "64Mi"}}


def plain(value, change=lambda each: each):
    """A model object as nested lists, without origins. `change` is applied to every part."""
    value = change(value)
    if isinstance(value, Origin):
        return None
    if isinstance(value, msgspec.Struct):
        return {name: plain(getattr(value, name), change) for name in value.__struct_fields__}
    if dataclasses.is_dataclass(value):
        return plain(vars(value), change)
    if hasattr(value, "items"):
        return {key: plain(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, change) for item in value]
    return value
