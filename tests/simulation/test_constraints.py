"""Services and Jobs start on the nodes, and only the nodes, that `place` allows their pods."""

import polars as pl
import pytest

import tonnage
from tests.support.builders import node, pod, workload, write_list

ZONE = "topology.kubernetes.io/zone"
GPU = "nvidia.com/gpu"
RESERVED = {"key": "reserved", "effect": "NoSchedule"}
#: Each set of them holds a different number of one-core pods.
NODES = [
    node("a", "1", labels={ZONE: "a", "disk": "ssd"}),
    node("b", "2", labels={ZONE: "b", "disk": "hdd"}),
    node("c", "4", labels={ZONE: "b", "disk": "ssd"}, taints=[RESERVED]),
    node("d", "8", labels={ZONE: "c"}, extra={GPU: "2"}),
]
REPLICAS = 16


def required(**expression):
    terms = {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}


def volume_in(zone, claim="data"):
    metadata = {"name": claim, "namespace": "default"}
    return [
        {"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": {"volumeName": claim}},
        {"kind": "PersistentVolume", "metadata": {"name": claim, "labels": {ZONE: zone}}},
    ]


def web(replicas=REPLICAS, kind="Deployment", annotations=None, **spec):
    made = workload("web", replicas, memory="64Mi", kind=kind, **spec)
    made["spec"]["template"]["metadata"]["annotations"] = annotations or {}
    return made


def finished_job(**spec):
    job = web(kind="Job", **spec)
    job["metadata"]["creationTimestamp"] = "1970-01-01T00:00:00Z"
    job["spec"]["parallelism"] = REPLICAS
    job["status"] = {"startTime": "1970-01-01T00:00:00Z", "completionTime": "1970-01-01T00:01:00Z"}
    return job


@pytest.fixture
def usage(tmp_path):
    path = tmp_path / "usage.csv"
    rows = "".join(f"{1_740_000_000 + 300 * step},web,0.1,1000000\n" for step in range(3))
    path.write_text("timestamp,workload,cpu_cores,memory_bytes\n" + rows)
    return path


def started_at_once(folder, *items, **options):
    out = folder / "jobs.parquet"
    tonnage.simulate(write_list(folder, *items), jobs_out=out, **options)
    return len(pl.read_parquet(out).filter(start=0))


def placed(folder, *items, **options):
    result = tonnage.place(write_list(folder, *items), **options)
    return sum("/web-" in each.pod for each in result.placements if each.node)


@pytest.mark.parametrize(
    ("spec", "fitting"),
    [
        ({}, 11),
        ({"tolerations": [{"key": "reserved", "operator": "Exists"}]}, 15),
        ({"nodeSelector": {"disk": "ssd"}}, 1),
        ({"nodeSelector": {"disk": "ssd"}, "tolerations": [{"operator": "Exists"}]}, 5),
        ({"affinity": required(key="disk", operator="NotIn", values=["ssd"])}, 10),
        ({"affinity": required(key="disk", operator="Exists")}, 3),
        ({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}, 2),
        ({"nodeName": "d"}, 8),
        ({"limits": {GPU: "1"}}, 2),
    ],
    ids=str,
)
def test_as_many_start_as_place_fits(tmp_path, usage, spec, fitting):
    cluster = [*NODES, *volume_in("b")]
    assert placed(tmp_path, *cluster, web(**spec)) == fitting
    assert started_at_once(tmp_path, *cluster, web(**spec), usage=usage) == fitting
    assert started_at_once(tmp_path, *cluster, finished_job(**spec)) == fitting


@pytest.mark.parametrize(
    ("annotations", "fitting"),
    [({"gpu-fraction": "0.5"}, 4), ({"gpu-fraction": "0.3"}, 6), ({"gpu-memory": "6000"}, 4)],
)
def test_shared_gpus_are_filled_device_by_device(tmp_path, usage, annotations, fitting):
    sized = node("d", "16", labels={"nvidia.com/gpu.memory": "16000"}, extra={GPU: "2"})
    nodes = [NODES[0], sized]
    assert started_at_once(tmp_path, *nodes, web(annotations=annotations), usage=usage) == fitting
    assert started_at_once(tmp_path, *nodes, finished_job(annotations=annotations)) == fitting


def test_each_replica_of_a_stateful_set_follows_its_own_volume(tmp_path, usage):
    zones = ["a", "a", "b", "b", "b", "c"]
    volumes = [each for n, zone in enumerate(zones) for each in volume_in(zone, f"data-web-{n}")]
    database = web(len(zones), "StatefulSet")
    database["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}}]
    items = *NODES, *volumes, database
    assert started_at_once(tmp_path, *items, usage=usage) == placed(tmp_path, *items) == 4


@pytest.mark.parametrize(("selector", "fitting"), [("hdd", 9), ("ssd", 10), ("tape", 11)])
def test_a_daemon_takes_room_only_where_it_runs(tmp_path, usage, selector, fitting):
    cores = "1" if selector == "ssd" else "2"
    items = (
        *NODES,
        web(),
        workload("agent", cpu=cores, kind="DaemonSet", nodeSelector={"disk": selector}),
    )
    assert started_at_once(tmp_path, *items, usage=usage) == placed(tmp_path, *items) == fitting


def test_daemons_run_on_the_given_nodes_that_they_select(tmp_path, usage):
    items = web(), workload("agent", cpu="6", kind="DaemonSet", nodeSelector={"disk": "ssd"})
    nodes = ["count=1,cpu=8,memory=32Gi", "count=1,cpu=8,memory=32Gi,label.disk=ssd"]
    assert placed(tmp_path, *items, nodes=nodes) == 10
    assert started_at_once(tmp_path, *items, usage=usage, nodes=nodes) == 10


def test_a_dumps_pending_pods_are_demand_too(tmp_path, usage):
    pods = [pod(f"web-{n}", on=on, owner="StatefulSet/web") for n, on in enumerate(["a", None])]
    assert started_at_once(tmp_path, *NODES, *pods, usage=usage) == 2


def test_nodes_in_place_of_todays_match_on_the_labels_that_they_do_not_state(tmp_path):
    dump = write_list(tmp_path, *NODES, finished_job(nodeSelector={"disk": "ssd"}))
    result = tonnage.simulate(dump, nodes="count=1,cpu=16")
    assert result.runs[0].wait_seconds.max == 0
    assert any("match any selector on them: disk" in note for note in result.notes)
    with pytest.raises(tonnage.InputError, match="no node that its selectors"):
        tonnage.simulate(dump, nodes="count=1,cpu=16,label.disk=hdd")


def test_a_pod_does_not_spread_over_nodes_for_its_gpus(tmp_path):
    dump = write_list(tmp_path, finished_job(limits={GPU: "4"}))
    with pytest.raises(tonnage.InputError, match="no node has the CPU, memory or kind of GPU"):
        tonnage.simulate(dump, nodes="count=8,gpu=2")


def test_rules_between_pods_are_named_as_not_modelled(tmp_path):
    term = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": ZONE}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    notes = tonnage.simulate(write_list(tmp_path, *NODES, finished_job(affinity=apart))).notes
    assert "not modelled: pod anti-affinity (default/Job/web)" in notes
    assert not any("taints are ignored" in note for note in notes)
