import pytest
import yaml

import tonnage
from tests.support.builders import node, pod, workload, write_list
from tests.support.control_plane import control_plane

GPU = "nvidia.com/gpu"


def gpu_node(name, gpus=2, vendor=GPU, cpu="32", **fields):
    return node(name, cpu, "128Gi", extra={vendor: str(gpus)}, **fields)


def gpu_pod(name, gpus=1, vendor=GPU, **fields):
    return pod(name, limits={vendor: str(gpus)}, **fields)


def annotated(name, annotations, **fields):
    made = pod(name, **fields)
    made["metadata"]["annotations"] = annotations
    return made


@pytest.fixture
def pack(tmp_path):
    def run(*items, **options):
        options = {"policy": "first-fit", "assignments": True, "tune_scheduler": False} | options
        return tonnage.pack(write_list(tmp_path, *items), **options)

    return run


def places(result):
    return result.assignments.select("node", "devices").rows()


def test_running_pods_keep_their_gpus_unless_they_are_repacked(pack):
    items = gpu_node("a"), gpu_node("b"), gpu_pod("x", on="a"), gpu_pod("y", on="b")
    stuck = pack(*items, gpu_pod("pair", 2), gpu_pod("z"))
    assert places(stuck) == [(None, None), ("a", "1")]
    assert (stuck.runs[0].idle_gpus.fragments, stuck.runs[0].never_fit) == (1, 0)
    assert places(pack(*items, gpu_pod("pair", 2), repack=True))[-1] == ("b", "0|1")


def test_a_dump_with_nothing_pending_is_repacked_and_says_so(pack):
    result = pack(gpu_node("a"), gpu_node("b"), gpu_pod("x", on="a"), gpu_pod("y", on="b"))
    assert places(result) == [("a", "0"), ("a", "1")]
    assert "packed again" in result.notes[0]


def test_vendors_selectors_taints_and_cordons_decide_where_a_pod_may_go(pack):
    taint = {"key": "team", "effect": "NoSchedule"}
    result = pack(
        gpu_node("cordoned", unschedulable=True),
        gpu_node("tainted", taints=[taint]),
        gpu_node("amd", vendor="amd.com/gpu"),
        gpu_node("plain"),
        gpu_node("fast", labels={"speed": "high"}),
        gpu_pod("any"),
        gpu_pod("tolerant", tolerations=[{"key": "team", "operator": "Exists"}]),
        gpu_pod("rocm", vendor="amd.com/gpu"),
        gpu_pod("picky", nodeSelector={"speed": "high"}),
    )
    assert result.assignments["node"].to_list() == ["plain", "tainted", "amd", "fast"]


def test_a_node_with_two_vendors_counts_each(pack):
    both = node("both", extra={GPU: "1", "amd.com/gpu": "1"})
    result = pack(both, gpu_pod("a"), gpu_pod("b"), gpu_pod("c", vendor="amd.com/gpu"))
    assert result.assignments["node"].to_list() == ["both", None, "both"]


def test_gpu_memory_is_a_capacity_of_each_device(pack):
    small = gpu_node("small", 1, labels={"nvidia.com/gpu.memory": "24576"})
    thirds = [annotated(f"p{n}", {"gpu-memory": "8192"}) for n in range(3)]
    result = pack(
        gpu_node("unlabelled"),
        small,
        *thirds,
        annotated("speck", {"gpu-memory": "1"}),
        annotated("huge", {"gpu-memory": "24577"}),
    )
    assert places(result) == [("small", "0")] * 3 + [(None, None)] * 2
    assert [each.pod for each in result.never_fit] == ["default/huge"]
    assert "that much memory" in result.never_fit[0].reason


def test_a_fraction_of_several_gpus_takes_distinct_ones(pack):
    wide = {"gpu-fraction": "0.25", "gpu-fraction-num-devices": "2"}
    result = pack(
        gpu_node("a", 3), annotated("one", {"gpu-fraction": ".5"}), annotated("two", wide)
    )
    assert places(result) == [("a", "0"), ("a", "0|1")]


@pytest.mark.parametrize("fraction", ["half", "1.5", "-1", "nan"])
def test_a_bad_fraction_names_its_pod_and_line(pack, fraction):
    with pytest.raises(tonnage.InputError, match=r"cluster.json:\d+: default/p: gpu-fraction"):
        pack(gpu_node("a"), annotated("p", {"gpu-fraction": fraction}))


def test_mig_slices_are_counted_as_nodes_advertise_them(pack):
    slices = "nvidia.com/mig-1g.10gb"
    pods = [gpu_pod(f"p{n}", vendor=slices) for n in range(4)]
    result = pack(gpu_node("a", 3, slices), *pods, gpu_pod("big", vendor="nvidia.com/mig-7g.80gb"))
    run = result.runs[0]
    assert (result.lead_resource, run.placed, run.allocated_other[slices]) == (slices, 3, 1)
    assert result.never_fit[0].reason == "no node offers nvidia.com/mig-7g.80gb"


def test_daemon_sets_take_room_on_added_nodes(pack):
    items = workload("agent", kind="DaemonSet"), workload("web", 9), workload("fat", cpu="4")
    result = pack(*items, nodes="count=2,cpu=4")
    assert (result.runs[0].placed, result.bounds.nodes_needed) == (6, 3)
    assert result.never_fit[0].reason.endswith("no node has over 3 beside its DaemonSets")


def test_running_pods_beyond_a_nodes_gpus_are_reported_and_block_it(pack):
    result = pack(gpu_node("sick", 1), gpu_pod("old", 2, on="sick"), gpu_pod("new"))
    assert places(result) == [(None, None)]
    assert result.runs[0].allocated.gpu == 1
    assert any("sick" in note for note in result.notes)


def test_rules_between_pods_hold_in_every_order_of_nodes(pack):
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    shy = [gpu_pod(f"shy{n}", affinity=apart) for n in range(3)]
    result = pack(gpu_node("a"), gpu_node("b"), gpu_pod("old", on="a"), *shy, seeds=4)
    assert [run.placed for run in result.runs] == [1] * 4
    assert {node for node, _ in places(result)} == {"b", None}
    assert result.unmodelled == []


def test_what_a_policy_does_not_weigh_is_named(pack):
    result = pack(gpu_node("a"), gpu_pod("vip", priority=7), gpu_pod("plain"))
    assert list(map(str, result.unmodelled)) == ["priority and preemption: default/vip"]


def test_the_real_scheduler_packs_as_promised_with_the_written_configuration(pack):
    nodes = [gpu_node(f"n{n}", 4) for n in range(4)]
    pods = [gpu_pod(f"small-{n}", cpu="4", memory="16Gi") for n in range(8)]
    pods += [gpu_pod(f"large-{n}", 4, cpu="4", memory="16Gi") for n in range(2)]
    scheduler = pack(*nodes, *pods, tune_scheduler=True).scheduler
    placed = {each.policy: each.placed for each in scheduler.tried}
    assert (scheduler.tried[0].placed, placed["default"]) == (10, 8)

    with control_plane() as plane:
        for each in nodes:
            each["status"]["capacity"] = each["status"]["allocatable"]
            plane.api.create({"apiVersion": "v1", **each})
        plane.start_scheduler(yaml.safe_load(scheduler.configuration))
        for each in pods:
            plane.api.create({"apiVersion": "v1", **each})
            path = f"/api/v1/namespaces/default/pods/{each['metadata']['name']}"
            bound = lambda path=path: plane.api.call("GET", path)["spec"].get("nodeName")  # noqa: E731
            assert plane.wait(f"a node for {path}", bound, timeout=60)
