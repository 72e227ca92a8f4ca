"""A kind is its name and its API group."""

import pytest

import tonnage
from tests.support.auditing import written
from tests.support.builders import cluster_of, node, pod, pod_spec, workload, write_list
from tonnage.model.workload import by_name
from tonnage.sources.manifests import read_cluster

KRUISE = "apps.kruise.io/v1beta1"


def volcano_job(**fields):
    tasks = [
        {"name": name, "replicas": count, "template": {"spec": pod_spec()}}
        for name, count in (("master", 1), ("worker", 4))
    ]
    header = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "metadata": {"name": "vj"}}
    return {**header, "spec": {"tasks": tasks}, **fields}


def owned(name, kind, version):
    made = pod(name, on="n1", owner=f"{kind}/web")
    made["metadata"]["ownerReferences"][0]["apiVersion"] = version
    return made


def test_a_volcano_job_is_read_from_its_tasks(tmp_path):
    found = read_cluster([written(tmp_path, volcano_job())]).workloads
    assert [(each.key, each.replicas, each.template.scheduler) for each in found] == [
        ("default/Job.batch.volcano.sh/vj-master", 1, "volcano"),
        ("default/Job.batch.volcano.sh/vj-worker", 4, "volcano"),
    ]
    ended = cluster_of(tmp_path, volcano_job(status={"state": {"phase": "Completed"}}))
    assert [each.replicas for each in ended.workloads] == [0, 0]


@pytest.mark.parametrize("kind", ["StatefulSet", "DaemonSet"])
def test_a_look_alike_keeps_its_own_pods_and_autoscaler(tmp_path, kind):
    target = {"apiVersion": KRUISE, "kind": kind, "name": "web"}
    cluster = cluster_of(
        tmp_path,
        workload("web", kind=kind),
        {**workload("web", kind=kind), "apiVersion": KRUISE},
        owned("built-in", kind, "apps/v1"),
        owned("kruise", kind, KRUISE),
        {
            "kind": "HorizontalPodAutoscaler",
            "metadata": {"name": "web"},
            "spec": {"scaleTargetRef": target, "maxReplicas": 5},
        },
    )
    assert {w.kind: ([p.name for p in w.pods], bool(w.autoscaler)) for w in cluster.workloads} == {
        kind: (["built-in"], False),
        f"{kind}.apps.kruise.io": (["kruise"], True),
    }


def test_a_usage_table_need_not_name_the_group(tmp_path):
    cluster = cluster_of(tmp_path, {**workload("web", kind="StatefulSet"), "apiVersion": KRUISE})
    assert by_name(cluster.workloads)["default/StatefulSet/web"] == cluster.workloads


def test_longhorn_nodes_and_knative_services_are_not_the_core_kinds(tmp_path):
    longhorn = {"apiVersion": "longhorn.io/v1beta2", "kind": "Node", "metadata": {"name": "n1"}}
    knative = {
        "apiVersion": "serving.knative.dev/v1",
        "kind": "Service",
        "metadata": {"name": "hello"},
        "spec": {"template": {"spec": pod_spec()}},
    }
    listed = {"apiVersion": "longhorn.io/v1beta2", "kind": "NodeList"}
    listed["items"] = [{"metadata": {"name": "n2"}}]
    cluster = cluster_of(tmp_path, node("n1"), longhorn, listed, knative)
    assert [(each.name, each.allocatable["cpu"]) for each in cluster.nodes] == [("n1", 4000)]
    assert [each.key for each in cluster.workloads] == ["default/Service.serving.knative.dev/hello"]
    assert "2 Node.longhorn.io" in cluster.skipped[0].reason


def test_a_snapshot_keeps_the_groups(tmp_path):
    longhorn = {"apiVersion": "longhorn.io/v1beta2", "kind": "Node", "metadata": {"name": "n1"}}
    dump = write_list(tmp_path, node("n1"), longhorn, owned("web-0", "StatefulSet", KRUISE))
    tonnage.snapshot(dump, to=tmp_path / "saved.json")
    cluster = read_cluster([tmp_path / "saved.json"])
    assert cluster.nodes[0].allocatable["cpu"] == 4000
    assert [each.kind for each in cluster.workloads] == ["StatefulSet.apps.kruise.io"]
