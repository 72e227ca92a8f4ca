"""Stands in for the controllers that create claims, provision volumes and bind the two."""

from tests.support.kube_api import Api, Json, object_path
from tests.support.scenarios.parts import manifest

BOUND = {"pv.kubernetes.io/bind-completed": "yes"}
_SELECTED_NODE = "volume.kubernetes.io/selected-node"


def create_ephemeral_claims(api: Api, pod: Json) -> None:
    """`pod` is as the API server stored it."""
    name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
    owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": pod["metadata"]["uid"]}
    for volume in pod["spec"].get("volumes", ()):
        if "ephemeral" in volume:
            spec = volume["ephemeral"]["volumeClaimTemplate"]["spec"]
            claim_name = f"{name}-{volume['name']}"
            claim = manifest("v1", "PersistentVolumeClaim", claim_name, namespace, spec=spec)
            claim["metadata"]["ownerReferences"] = [{**owner, "controller": True}]
            api.create(claim)


def bind_claims(api: Api, pod: Json) -> None:
    """Finish what the scheduler has begun for the pod's unbound claims."""
    name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
    wanted = {
        each.get("persistentVolumeClaim", {}).get("claimName", f"{name}-{each['name']}")
        for each in pod["spec"].get("volumes", ())
    }
    if not wanted:
        return
    claims = api.call("GET", f"/api/v1/namespaces/{namespace}/persistentvolumeclaims")["items"]
    for claim in claims:
        if claim["metadata"]["name"] not in wanted or claim["spec"].get("volumeName"):
            continue
        if volume := _chosen_volume(api, claim) or _provision(api, claim):
            patch = {"metadata": {"annotations": BOUND}, "spec": {"volumeName": volume}}
            api.call("PATCH", object_path({"kind": "PersistentVolumeClaim", **claim}), patch)


def _chosen_volume(api: Api, claim: Json) -> str | None:
    for volume in api.call("GET", "/api/v1/persistentvolumes")["items"]:
        if volume["spec"].get("claimRef", {}).get("uid") == claim["metadata"]["uid"]:
            return volume["metadata"]["name"]
    return None


def _provision(api: Api, claim: Json) -> str | None:
    if _SELECTED_NODE not in claim["metadata"].get("annotations", {}):
        return None
    name, asked = f"pvc-{claim['metadata']['uid']}", claim["spec"]
    path = f"/apis/storage.k8s.io/v1/storageclasses/{asked['storageClassName']}"
    spec = {
        "accessModes": asked["accessModes"],
        "capacity": asked["resources"]["requests"],
        "csi": {"driver": api.call("GET", path)["provisioner"], "volumeHandle": name},
    }
    api.create(manifest("v1", "PersistentVolume", name, spec=spec))
    return name
