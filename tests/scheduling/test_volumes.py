"""Volumes through the commands. The recordings check each rule against kube-scheduler."""

import json

import pytest

import tonnage
from tests.support.builders import node, pod, workload, write_list
from tests.support.scenarios.parts import HOSTNAME, ZONE, expression, manifest

API, DRIVER = "storage.k8s.io/v1", "disk.example"
RWO = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def limited(name, count, **fields):
    drivers = [{"name": DRIVER, "allocatable": {"count": count}}]
    return node(name, **fields), manifest(API, "CSINode", name, spec={"drivers": drivers})


def disk(name, mode="ReadWriteOnce"):
    spec = {"accessModes": [mode], "volumeName": name}
    return (
        manifest("v1", "PersistentVolume", name, spec={"csi": {"driver": DRIVER}}),
        manifest("v1", "PersistentVolumeClaim", name, spec=spec, status={"phase": "Bound"}),
    )


def mounts(*claims):
    return [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in claims]


def database(index, on=None):
    name = f"db-{index}"
    replica = pod(name, "100m", "100Mi", on, owner="StatefulSet/db", volumes=mounts(name))
    return replica, *disk(name)


def storage_class(provisioner=DRIVER, mode="WaitForFirstConsumer", **fields):
    made = manifest(API, "StorageClass", "usual", provisioner=provisioner, **fields)
    made["metadata"]["annotations"] = {"storageclass.kubernetes.io/is-default-class": "true"}
    return made | {"volumeBindingMode": mode}


def stateful_set(replicas):
    made = workload("db", replicas, "100m", "100Mi", kind="StatefulSet")
    made["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": RWO}]
    return made


def three_nodes(tmp_path, limit, running, *more):
    nodes = [each for n in range(3) for each in limited(f"n{n}", limit)]
    pods = [each for n in range(running) for each in database(n, f"n{n % 3}")]
    return write_list(tmp_path, *nodes, *pods, *more)


def nodes_of(result):
    return [each.node for each in result.placements]


def test_a_pod_waits_where_no_node_can_attach_its_volume(tmp_path):
    result = tonnage.place(three_nodes(tmp_path, 2, 6, *database(6)))

    [pending] = result.pending
    assert pending.message.startswith("0/3 nodes are available: 3 node(s) exceed max volume count.")
    assert pending.advice == [f"n0 would need 1 more attachment for {DRIVER} volumes"]
    assert result.unmodelled == []


@pytest.mark.parametrize(("limit", "nodes_left"), [(2, 3), (3, 2), (6, 1)])
def test_a_plan_keeps_the_nodes_that_the_volumes_need(tmp_path, cli, limit, nodes_left):
    plan = cli("plan", three_nodes(tmp_path, limit, 6), "--survive", "none", "-o", "json").json()

    assert len({each["node"] for each in plan["assignments"]}) == nodes_left


def test_a_packing_stops_at_the_limit(tmp_path):
    path = three_nodes(tmp_path, 2, 4, *database(4), *database(5), *database(6))

    result = tonnage.pack(path, policy="first-fit", assignments=True, tune_scheduler=False)

    assert result.assignments["node"].to_list() == ["n1", "n2", None]


@pytest.mark.parametrize(("mode", "more"), [("ReadWriteMany", 3), ("ReadWriteOncePod", 0)])
def test_replicas_attach_a_shared_volume_once(tmp_path, mode, more):
    web = workload("web", 1, volumes=mounts("files"))
    running = pod("web-a", on="a", owner="Deployment/web", volumes=mounts("files"))
    path = write_list(tmp_path, *limited("a", 1), *disk("files", mode), web, running)

    assert tonnage.place(path, headroom=True).headroom[0].replicas == more


def test_new_replicas_get_volumes_where_their_class_allows(tmp_path):
    allowed = [{"matchLabelExpressions": [{"key": ZONE, "values": ["b"]}]}]
    nodes = (*limited("a", 9, labels={ZONE: "a"}), *limited("b", 2, labels={ZONE: "b"}))
    path = write_list(tmp_path, *nodes, storage_class(allowedTopologies=allowed), stateful_set(3))

    result = tonnage.place(path)

    assert (nodes_of(result), result.unmodelled) == (["b", "b", None], [])


def test_each_local_volume_serves_one_replica(tmp_path):
    def local(name, on):
        terms = [{"matchExpressions": [expression(HOSTNAME, "In", on)]}]
        spec = {"storageClassName": "usual", "capacity": {"storage": "5Gi"}, **RWO}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
        return manifest("v1", "PersistentVolume", name, spec=spec)

    by_hand = storage_class("kubernetes.io/no-provisioner")
    volumes = local("one", "b"), local("two", "b")
    path = write_list(tmp_path, node("a"), node("b"), by_hand, *volumes, stateful_set(3))

    result = tonnage.place(path)

    assert (nodes_of(result), result.unmodelled) == (["b", "b", None], [])
    assert "2 node(s) didn't find available persistent volumes" in result.pending[0].message


def test_a_manifest_of_a_claim_leaves_it_bound(tmp_path):
    dump = three_nodes(tmp_path, 2, 6, *database(6))
    source = manifest("v1", "PersistentVolumeClaim", "db-6", spec=RWO)

    assert nodes_of(tonnage.place([dump, write_list(tmp_path, source, name="db.json")])) == [None]


@pytest.mark.parametrize(
    ("items", "named"),
    [
        ([node("a"), *database(0)], "no CSINode"),
        ([node("a"), database(0)[0]], "a volume that is not in the input"),
        ([*limited("a", 9), stateful_set(1)], "whose StorageClass is not in the input"),
        ([*limited("a", 9), stateful_set(1), storage_class(mode="Immediate")], "bound before"),
        ([*limited("a", 9), *disk("d"), workload("w", 2, volumes=mounts("d"))], "ReadWriteOnce"),
    ],
)
def test_what_the_input_cannot_settle_is_named(tmp_path, items, named):
    [caveat] = tonnage.place(write_list(tmp_path, *items)).unmodelled

    assert named in caveat.what


def test_a_snapshot_keeps_the_limits_and_an_older_one_says_that_it_lacks_them(tmp_path):
    saved = tmp_path / "snapshot.json"
    tonnage.snapshot(three_nodes(tmp_path, 2, 6, *database(6)), to=saved)
    assert nodes_of(tonnage.place(saved)) == [None]

    older = json.loads(saved.read_text())
    del older["volumeDrivers"]
    older["items"] = [each for each in older["items"] if each["kind"] != "CSINode"]
    for each in older["items"]:
        each["spec"] = {k: v for k, v in each.get("spec", {}).items() if k != "csi"}
    saved.write_text(json.dumps(older))
    assert "no CSINode" in tonnage.place(saved).unmodelled[0].what
