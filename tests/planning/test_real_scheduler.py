"""A plan, applied to the user's files and handed to the real kube-scheduler."""

import json

import yaml

from tests.support.control_plane import control_plane
from tests.support.planning import write_fixed_sample


def pods_of(controller, replicas):
    metadata, spec = controller["metadata"], controller["spec"]
    template = spec.get("jobTemplate", controller)["spec"]["template"]
    for name, pinned_to in replicas:
        pod_spec = template["spec"]
        if pinned_to:
            term = {
                "matchFields": [{"key": "metadata.name", "operator": "In", "values": [pinned_to]}]
            }
            required = {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}
            }
            pod_spec = pod_spec | {"affinity": {"nodeAffinity": required}}
        identity = {"name": name, "namespace": metadata["namespace"], **template["metadata"]}
        yield {"apiVersion": "v1", "kind": "Pod", "metadata": identity, "spec": pod_spec}


def test_every_patched_pod_is_bound_on_the_plans_nodes(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    write_fixed_sample(tmp_path)
    original = (tmp_path / "manifests.yaml").read_text()
    # Named last, the manifests replace the dump's own copies, and so they are what is edited.
    files = "fixed.json", "manifests.yaml", "--usage", "usage.parquet"
    plan = cli("plan", *files, "--write", "-o", "json").json()
    patched = (tmp_path / "manifests.yaml").read_text()
    assert patched != original
    assert plan["after"]["nodes"] < plan["before"]["nodes"]

    kept = [each["node"] for each in plan["nodes"]]
    dump = json.loads((tmp_path / "fixed.json").read_text())["items"]
    nodes = [each for each in dump if each["kind"] == "Node" and each["metadata"]["name"] in kept]
    for each in nodes:
        del each["metadata"]["resourceVersion"]
    objects = list(yaml.safe_load_all(patched))
    pods = []
    for each in objects:
        key = f"{each['metadata'].get('namespace')}/{each['kind']}/{each['metadata']['name']}"
        assigned = [a for a in plan["assignments"] if a["workload"] == key]
        per_node = each["kind"] == "DaemonSet"
        replicas = [(a["pod"].split("/")[1], a["node"] if per_node else None) for a in assigned]
        pods += pods_of(each, replicas) if replicas else ()
    assert len(pods) == len(plan["assignments"])
    namespaces = [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
        for name in {pod["metadata"]["namespace"] for pod in pods}
    ]

    with control_plane() as plane:
        plane.create_all(
            [*namespaces, *nodes, *(e for e in objects if e["kind"] == "PriorityClass")]
        )
        plane.create_all(pods, connections=1)
        plane.start_scheduler()

        def bound():
            stored = plane.api.call("GET", "/api/v1/pods")["items"]
            return all(pod["spec"].get("nodeName") for pod in stored) and stored

        stored = plane.wait("every pod to be bound", bound)

    assert len(stored) == len(pods)
    assert not any("deletionTimestamp" in pod["metadata"] for pod in stored)
    assert {pod["spec"]["nodeName"] for pod in stored} <= set(kept)
