"""The sample as `kubectl get -o json` prints it, with pods where the scheduler puts them."""

from collections.abc import Iterator, Sequence

from tonnage.model.origin import GENERATED
from tonnage.model.selectors import ZONE
from tonnage.sample.machines import ZONES, node_objects, node_pool_objects
from tonnage.sample.manifests import VOLUME_NAME, Json, api_object, manifest_objects, pod_spec
from tonnage.sample.services import SERVICES, SampleWorkload
from tonnage.scheduling.snapshot import ClusterSnapshot
from tonnage.sources.documents.document import ParsedDocument
from tonnage.sources.manifests import ClusterReader

_STARTED = "2025-02-01T09:00:00Z"
_TEMPLATE_HASH = "6d4f7c9b5"


def pod_names(service: SampleWorkload, count: int | None = None) -> list[str]:
    if service.kind == "DaemonSet":
        return [f"{service.name}-{node['metadata']['name']}" for node in node_objects()]
    infix = f"-{_TEMPLATE_HASH}" if service.kind == "Deployment" else ""
    return [f"{service.name}{infix}-{ordinal}" for ordinal in range(count or service.replicas)]


def dump_object() -> Json:
    nodes = node_objects()
    running = [service for service in SERVICES if service.kind != "CronJob"]
    pods = [pod for service in running for pod in _pods(service, nodes)]
    volumes = [each for service in SERVICES if service.has_volume for each in _volumes(service)]
    items = [*node_pool_objects(), *nodes, *manifest_objects(), *volumes, *pods]
    for version, item in enumerate(items, 1):
        # What the server adds also tells a dump from a manifest that can be edited.
        item["metadata"]["resourceVersion"] = str(version)
    dump = {"apiVersion": "v1", "kind": "List", "items": items}
    _bind(pods, dump)
    return dump


def _pods(service: SampleWorkload, nodes: Sequence[Json]) -> Iterator[Json]:
    labels = {"app": service.name}
    owner = {"apiVersion": "apps/v1", "kind": service.kind, "name": service.name}
    if service.kind == "Deployment":
        labels["pod-template-hash"] = _TEMPLATE_HASH
        owner |= {"kind": "ReplicaSet", "name": f"{service.name}-{_TEMPLATE_HASH}"}
    for ordinal, name in enumerate(pod_names(service)):
        pod = api_object("v1", "Pod", name, service.namespace)
        reference = owner | {"uid": owner["name"], "controller": True}
        pod["metadata"] |= {"labels": labels, "ownerReferences": [reference]}
        pod |= {"spec": pod_spec(service), "status": {"phase": "Running", "startTime": _STARTED}}
        if service.kind == "DaemonSet":
            pod["spec"]["nodeName"] = nodes[ordinal]["metadata"]["name"]
        if service.has_volume:
            claim = {"claimName": f"{VOLUME_NAME}-{name}"}
            pod["spec"]["volumes"] = [{"name": VOLUME_NAME, "persistentVolumeClaim": claim}]
        yield pod


def _volumes(service: SampleWorkload) -> Iterator[Json]:
    for ordinal, name in enumerate(pod_names(service)):
        zone = {"key": ZONE, "operator": "In", "values": [ZONES[ordinal % len(ZONES)]]}
        affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}}
        yield api_object("v1", "PersistentVolume", name) | {"spec": {"nodeAffinity": affinity}}
        claim = api_object(
            "v1", "PersistentVolumeClaim", f"{VOLUME_NAME}-{name}", service.namespace
        )
        yield claim | {"spec": {"volumeName": name}}


def _bind(pods: Sequence[Json], dump: Json) -> None:
    reader = ClusterReader()
    reader.read_document(ParsedDocument(dump, GENERATED))
    cluster = reader.finish()
    snapshot = ClusterSnapshot(cluster, cluster.nodes, cluster.pods)
    waiting = [index for index, pod in enumerate(cluster.pods) if pod.node is None]
    waiting.sort(key=lambda index: -cluster.pods[index].spec.requests()["cpu"])
    if snapshot.schedule_each(waiting):
        raise AssertionError("the sample's pods must fit on its nodes")
    for pod, node in zip(pods, snapshot.node_of, strict=True):
        pod["spec"]["nodeName"] = cluster.nodes[node].name
