"""A small client that writes to the tests' own API server."""

import http.client
import json
import socket
import ssl
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]

HOST = "127.0.0.1"
_STORAGE = "/apis/storage.k8s.io/v1"
_DEVICES = "/apis/resource.k8s.io/v1"
#: Supported kinds in creation order: API prefix, plural, namespaced.
KINDS: dict[str, tuple[str, str, bool]] = {
    "Namespace": ("/api/v1", "namespaces", False),
    "PriorityClass": ("/apis/scheduling.k8s.io/v1", "priorityclasses", False),
    "RuntimeClass": ("/apis/node.k8s.io/v1", "runtimeclasses", False),
    "Node": ("/api/v1", "nodes", False),
    "CSINode": (_STORAGE, "csinodes", False),
    "CSIDriver": (_STORAGE, "csidrivers", False),
    "StorageClass": (_STORAGE, "storageclasses", False),
    "CSIStorageCapacity": (_STORAGE, "csistoragecapacities", True),
    "VolumeAttachment": (_STORAGE, "volumeattachments", False),
    "PersistentVolume": ("/api/v1", "persistentvolumes", False),
    "PersistentVolumeClaim": ("/api/v1", "persistentvolumeclaims", True),
    "DeviceClass": (_DEVICES, "deviceclasses", False),
    "ResourceSlice": (_DEVICES, "resourceslices", False),
    "ResourceClaimTemplate": (_DEVICES, "resourceclaimtemplates", True),
    "ResourceClaim": (_DEVICES, "resourceclaims", True),
    "LimitRange": ("/api/v1", "limitranges", True),
    "Service": ("/api/v1", "services", True),
    "ReplicationController": ("/api/v1", "replicationcontrollers", True),
    "Deployment": ("/apis/apps/v1", "deployments", True),
    "DaemonSet": ("/apis/apps/v1", "daemonsets", True),
    "ReplicaSet": ("/apis/apps/v1", "replicasets", True),
    "StatefulSet": ("/apis/apps/v1", "statefulsets", True),
    "Job": ("/apis/batch/v1", "jobs", True),
    "CronJob": ("/apis/batch/v1", "cronjobs", True),
    "HorizontalPodAutoscaler": ("/apis/autoscaling/v2", "horizontalpodautoscalers", True),
    "PodDisruptionBudget": ("/apis/policy/v1", "poddisruptionbudgets", True),
    "Pod": ("/api/v1", "pods", True),
    "Endpoints": ("/api/v1", "endpoints", True),
    "ResourceQuota": ("/api/v1", "resourcequotas", True),
    "ServiceAccount": ("/api/v1", "serviceaccounts", True),
    "ClusterRole": ("/apis/rbac.authorization.k8s.io/v1", "clusterroles", False),
    "ClusterRoleBinding": ("/apis/rbac.authorization.k8s.io/v1", "clusterrolebindings", False),
    "Role": ("/apis/rbac.authorization.k8s.io/v1", "roles", True),
    "RoleBinding": ("/apis/rbac.authorization.k8s.io/v1", "rolebindings", True),
}


class ApiError(RuntimeError):
    """The API server refused a request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def collection_path(obj: Json) -> str:
    """Return the REST path to which ``obj`` is posted."""
    prefix, plural, namespaced = KINDS[obj["kind"]]
    if namespaced:
        prefix += f"/namespaces/{obj['metadata'].get('namespace', 'default')}"
    return f"{prefix}/{plural}"


def object_path(obj: Json) -> str:
    return f"{collection_path(obj)}/{obj['metadata']['name']}"


def pod_key(pod: Json) -> str:
    """Return ``namespace/name``."""
    return f"{pod['metadata'].get('namespace', 'default')}/{pod['metadata']['name']}"


def pod_path(key: str) -> str:
    """Return the REST path of the pod called ``namespace/name``."""
    namespace, name = key.split("/")
    return f"/api/v1/namespaces/{namespace}/pods/{name}"


class Api:
    """A minimal keep-alive JSON client. Not thread-safe: use one per thread."""

    def __init__(self, port: int, token: str, ca_file: Path) -> None:
        context = ssl.create_default_context(cafile=str(ca_file))
        # Python 3.13 turns on strict checks that a generated certificate need not meet.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._connection = http.client.HTTPSConnection(HOST, port, context=context, timeout=120)
        self._token = token

    def close(self) -> None:
        """Drop the connection; the next call opens a new one."""
        self._connection.close()

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        """Send one request and return the reply, or raise :class:`ApiError`."""
        media = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": media}
        payload = None if body is None else json.dumps(body).encode()
        self._connection.request(method, path, payload, headers)
        response = self._connection.getresponse()
        text = response.read().decode()
        reply: Json = json.loads(text) if text.startswith("{") else {"message": text}
        if response.status >= 400:
            raise ApiError(response.status, reply.get("message", text))
        return reply

    def watch(self, path: str) -> Iterator[Json]:
        """An event for each object that exists and then for each change, until `interrupt`."""
        headers = {"Authorization": f"Bearer {self._token}"}
        # From any version: a cache that has seen no event yet times out waiting for the latest.
        self._connection.request("GET", f"{path}?watch=true&resourceVersion=0", None, headers)
        response = self._connection.getresponse()
        if response.status >= 400:
            raise ApiError(response.status, response.read().decode())
        return map(json.loads, response)

    def interrupt(self) -> None:
        """End a watch that another thread reads."""
        self._connection.sock.shutdown(socket.SHUT_RDWR)

    def create(self, obj: Json) -> Json:
        """Create ``obj``, rejecting misspelt fields, and return it as stored."""
        return self.call("POST", collection_path(obj) + "?fieldValidation=Strict", obj)
