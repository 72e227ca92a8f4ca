"""What a plan must neither move nor shrink, and the order of its steps."""

import pytest

import tonnage
from tests.support.builders import node, pod, workload, write_list
from tests.support.planning import write_usage
from tonnage.model.allocatable import cloud_allocatable
from tonnage.model.catalog import InstanceType

ZONE, OS, ARCH = "topology.kubernetes.io/zone", "kubernetes.io/os", "kubernetes.io/arch"
TYPE, FAMILY = "node.kubernetes.io/instance-type", "karpenter.k8s.aws/instance-family"
SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
MIB = 2**20


def plan_of(folder, *items, survive="none", **options):
    return tonnage.plan(write_list(folder, *items), survive=survive, **options).to_dict()


def replica(name, on, cpu="1", owner="ReplicaSet", metadata=None, status=None, **spec):
    app = name.rpartition("-")[0]
    made = pod(name, cpu, on=on, labels={"app": app}, owner=f"{owner}/{app}", **spec)
    return made | {"metadata": made["metadata"] | (metadata or {}), "status": status or {}}


def with_status(item, **status):
    return item | {"status": item["status"] | status}


def budget(name, status=None, **spec):
    selector = {"matchLabels": {"app": "odd"}}
    made = {"kind": "PodDisruptionBudget", "metadata": {"name": name}}
    return made | {"spec": {"selector": selector, **spec}, "status": status or {}}


def catalog(folder, *rows, header="name,vcpu,memory_mib,usd_per_hour"):
    (folder / "types.csv").write_text("\n".join([header, *rows]))
    return folder / "types.csv"


def staying(plan):
    return [each["node"] for each in plan["nodes"]]


def actions(plan):
    return [
        (each["action"], each.get("node") or each.get("workload") or each["nodes"])
        for each in plan["steps"]
    ]


def annotated(key, value):
    return {"metadata": {"annotations": {key: value}}}


SCRATCH = {"volumes": [{"name": "tmp", "emptyDir": {}}]}
HOST_PATH = {"volumes": [{"name": "data", "hostPath": {"path": "/data"}}]}
CLAIM = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
BOUND = [
    {"kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": {"volumeName": "pv"}},
    {"kind": "PersistentVolume", "metadata": {"name": "pv"}, "spec": {}},
]
OLD = {"status": {"startTime": "2026-01-01T00:00:00Z"}}
PLACEHOLDER = {"disruptionsAllowed": 0, "expectedPods": 0}
#: A pod, other objects, and the words that say why it stays, or None if it may go.
ODD_PODS = {
    "hostPath": (HOST_PATH, [], "hostPath volume data"),
    "emptyDir": (SCRATCH, [], "emptyDir volume tmp"),
    "emptyDir in memory": (
        {"volumes": [{"name": "a", "emptyDir": {"medium": "Memory"}}]},
        [],
        None,
    ),
    "local data, safe to evict": (HOST_PATH | annotated(SAFE, "true"), [], None),
    "that volume safe": (SCRATCH | annotated(f"{SAFE}-local-volumes", "a, tmp"), [], None),
    "another volume safe": (SCRATCH | annotated(f"{SAFE}-local-volumes", "a"), [], "emptyDir"),
    "volume not in the dump": (CLAIM, [], "may be local"),
    "volume of its own": (CLAIM, BOUND, None),
    "shared volume": (
        CLAIM,
        [*BOUND, replica("twin-0", "idle", "100m", **CLAIM)],
        "shares the volume",
    ),
    "device claim": ({"resourceClaims": [{"name": "gpu"}]}, [], "dynamic resource allocation"),
    "other scheduler": ({"schedulerName": "volcano"}, [], "the scheduler volcano"),
    "custom controller": ({"owner": "StrimziPodSet"}, [], "belongs to a StrimziPodSet"),
    "gang": (annotated("scheduling.k8s.io/group-name", "g"), [], "part of a gang"),
    "GPU job": ({"owner": "Job", "limits": {"nvidia.com/gpu": "1"}}, [], "GPU job"),
    "other job": ({"owner": "Job"}, [], None),
    "protected for long": (OLD | annotated("karpenter.sh/do-not-disrupt", "720h"), [], "do-not-d"),
    "protection over": (OLD | annotated("karpenter.sh/do-not-disrupt", "1h30m"), [], None),
    "protection unreadable": (OLD | annotated("karpenter.sh/do-not-disrupt", "yes"), [], "do-not"),
    "new system pod": ({"metadata": {"namespace": "kube-system"}}, [], "kube-system pod"),
    "old system pod": (OLD | {"metadata": {"namespace": "kube-system"}}, [], None),
    "two budgets": ({}, [budget(name, maxUnavailable=1) for name in "ab"], "API server refuses"),
    "one budget twice": ({}, [budget("a", maxUnavailable=1)] * 2, None),
    "placeholder status": ({}, [budget("a", PLACEHOLDER, maxUnavailable=1)], None),
    "spent budget": (
        {},
        [budget("a", PLACEHOLDER | {"observedGeneration": 1}, maxUnavailable=1)],
        "allows no eviction",
    ),
}


@pytest.mark.parametrize(("fields", "others", "words"), ODD_PODS.values(), ids=ODD_PODS)
def test_plan_and_drain_keep_the_same_pods(tmp_path, fields, others, words):
    nodes = [node(name, extra={"nvidia.com/gpu": "1"}) for name in ("idle", "busy")]
    today = {"startTime": "2026-01-02T00:00:00Z"}
    anchor = replica("web-0", "busy", "2", status=today, **annotated(SAFE, "false"))
    path = write_list(tmp_path, *nodes, anchor, replica("odd-0", "idle", **fields), *others)
    plan, drain = tonnage.plan(path, survive="none"), tonnage.place(path, drain="idle")

    if words is None:
        assert ([each.node for each in plan.removals], drain.blocked) == (["idle"], [])
    else:
        assert words in {each.node: each.reason for each in plan.kept}["idle"]
        assert words in drain.blocked[0].reason


def test_the_user_can_let_empty_dirs_go_but_not_host_paths(cli, tmp_path):
    pods = replica("a-0", "n0", **SCRATCH), replica("b-0", "n1", **HOST_PATH)
    plan = plan_of(tmp_path, node("n0"), node("n1"), *pods, allow="empty-dir-loss")
    assert staying(plan) == ["n1"]

    blocked = cli("place", tmp_path / "cluster.json", "--drain", "n0", "--fail-on", "pending")
    assert (blocked.status, "The drain of n0 is blocked" in blocked.out) == (1, True)
    allowed = cli("place", tmp_path / "cluster.json", "--drain", "n0", "--allow", "empty-dir-loss")
    assert "Every pod fits" in allowed.out


UNFIT_NODES = {
    "not ready": with_status(node("odd"), conditions=[{"type": "Ready", "status": "False"}]),
    "unreachable": node(
        "odd", taints=[{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}]
    ),
    "deleting": node("odd")
    | {"metadata": {"name": "odd", "deletionTimestamp": "2026-01-01T00:00:00Z"}},
    "cordoned": node("odd", unschedulable=True),
}


@pytest.mark.parametrize("odd", UNFIT_NODES.values(), ids=UNFIT_NODES)
def test_a_node_that_is_no_capacity_is_no_spare_whatever_pods_tolerate(tmp_path, odd):
    anywhere = {"tolerations": [{"operator": "Exists"}]}
    pods = replica("web-0", "n0", "3", **anywhere), replica("web-1", "odd", "500m", **anywhere)
    plan = plan_of(tmp_path, node("n0"), odd, *pods, survive="node")

    assert staying(plan) == ["n0"]
    assert [each["name"] for each in plan["exposures"]] == ["n0"]


def test_pods_on_fargate_stay_and_cost_what_it_bills(tmp_path):
    fargate = node("fargate-1", "2", labels={"eks.amazonaws.com/compute-type": "fargate"})
    virtual = node("aci", "10k", "4Ti", labels={"type": "virtual-kubelet"})
    pods = replica("dns-0", "fargate-1", "300m"), replica("web-0", "n0")
    plan = plan_of(tmp_path, node("n0"), fargate, virtual, *pods)

    assert {each["pod"]: each["node"] for each in plan["assignments"]}[
        "default/dns-0"
    ] == "fargate-1"
    # 300m and 1Gi, with 256Mi of overhead, round up to half a vCPU and 2 GB.
    cost = pytest.approx(0.192 + 0.5 * 0.04048 + 2 * 0.004445)
    assert plan["before"]["hourly_cost"] == plan["after"]["hourly_cost"] == cost


@pytest.mark.parametrize(
    ("resources", "labels"),
    [
        ({"nvidia.com/gpu": "2"}, {}),
        ({"nvidia.com/gpu": "8"}, {"nvidia.com/gpu.replicas": "4"}),
        ({"nvidia.com/gpu.shared": "8"}, {"nvidia.com/gpu.count": "2"}),
        ({"nvidia.com/mig-1g.10gb": "14"}, {}),
        ({"nvidia.com/gpu": "1", "nvidia.com/mig-3g.40gb": "2"}, {}),
        (
            {"nvidia.com/gpu": "14"},
            {"nvidia.com/gpu.count": "14", "nvidia.com/gpu.product": "A100-MIG-1g.5gb"},
        ),
    ],
)
def test_two_gpus_cost_the_same_however_they_are_sliced(tmp_path, resources, labels):
    plan = plan_of(tmp_path, node("g", labels=labels, extra=resources), replica("web-0", "g"))
    assert plan["before"]["hourly_cost"] == pytest.approx(2.192)


@pytest.mark.parametrize(("key", "other"), [(OS, "windows"), (ARCH, "arm64")])
def test_pods_keep_their_platform_and_other_nodes_are_cordoned_meanwhile(tmp_path, key, other):
    usual = {OS: "linux", ARCH: "amd64"}
    nodes = (
        node("a", labels=usual),
        node("b", labels=usual),
        node("x", "16", labels=usual | {key: other}),
    )
    pods = replica("web-0", "a"), replica("web-1", "b", "2"), replica("own-0", "x")
    plan = plan_of(tmp_path, *nodes, *pods)

    assert staying(plan) == ["b", "x"]
    assert actions(plan) == [
        ("cordon", ["a"]),
        ("cordon", ["x"]),
        ("drain", "a"),
        ("remove-node", "a"),
        ("uncordon", ["x"]),
    ]
    if key == ARCH:
        assert len(plan_of(tmp_path, *nodes, *pods, arch="amd64,arm64")["nodes"]) == 1


def test_a_workload_that_spans_zones_still_does(tmp_path):
    nodes = [node(f"a{n}", labels={ZONE: "a"}) for n in range(2)] + [
        node("b0", "8", labels={ZONE: "b"})
    ]
    pods = replica("web-0", "a0"), replica("web-1", "b0", "100m"), replica("api-0", "a1")
    plan = plan_of(tmp_path, *nodes, *pods, survive="node")

    assert {each["zone"] for each in plan["nodes"]} == {"a", "b"}
    assert len(plan["nodes"]) == 2


def test_a_drain_does_not_part_a_pod_from_the_one_that_it_requires(tmp_path):
    near = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "cache"}}}
    needy = replica("web-0", "a0", "3500m", affinity={"podAffinity": {REQUIRED: [near]}})
    nodes = [node(name, labels={ZONE: name[0]}) for name in ("a0", "a1", "b0")]
    anchor = replica("db-0", "b0", "2", **annotated(SAFE, "false"))
    plan = plan_of(tmp_path, *nodes, needy, replica("cache-0", "a1"), anchor)

    assert "would lose the pod that it must be near" in plan["kept"][1]["reason"]


def test_a_partial_dump_removes_no_node_and_is_a_doubt(cli, tmp_path):
    real = [
        with_status(node(f"n{n}"), images=[{"names": ["pause"], "sizeBytes": 1}]) for n in range(2)
    ]
    for nodes in (real, [node(f"n{n}") for n in range(6)]):
        path = write_list(
            tmp_path,
            *nodes,
            workload("web", 2),
            replica("web-0", "n0", owner="Deployment"),
            replica("web-1", "n1", owner="Deployment"),
        )
        doubted = cli("plan", path, "--survive", "none", "--fail-on", "doubt")
        assert doubted.status == 1
        assert f"stays at {len(nodes)} nodes" in doubted.out
        assert "In doubt: a partial dump" in " ".join(doubted.out.split())
        whole = cli(
            "plan", path, "--survive", "none", "--fail-on", "doubt", "--allow", "partial-dump"
        )
        assert (whole.status, "to 1 node" in whole.out) == (0, True)


def test_new_nodes_have_their_pool_their_own_labels_and_real_room(tmp_path):
    labels = {TYPE: "m6i.2xlarge", FAMILY: "m6i", "eks.amazonaws.com/nodegroup": "apps", ZONE: "a"}
    labels["topology.ebs.csi.aws.com/zone"] = "a"
    today = node("n0", "7910m", "29Gi", labels, {"ephemeral-storage": "18Gi", "pods": "58"})
    types = catalog(
        tmp_path, "m6i.2xlarge,8,32768,0.384", "m6i.large,2,8192,0.096", "c6a.large,2,4096,0.07"
    )
    picky = replica("web-0", "n0", nodeSelector={FAMILY: "m6i"})
    for running, chosen in ((picky, "m6i.large"), (replica("web-0", "n0"), "c6a.large")):
        plan = plan_of(tmp_path, today, running, catalog=types)
        added, *rest = plan["steps"]
        assert [each["action"] for each in rest] == ["cordon", "drain", "remove-node"]
        assert (added["pool"], plan["nodes"][0]["pool"], added["node_type"]) == (
            "apps",
            "apps",
            chosen,
        )
        own = {TYPE: chosen, FAMILY: chosen[:3], ARCH: "amd64", OS: "linux"}
        assert added["labels"] == labels | own | {"kubernetes.io/hostname": "new-1"}
        room = added["allocatable"]
        assert (room["cpu"], room["pods"], room["ephemeral-storage"]) == (1930, 58, 18 * 2**30)


@pytest.mark.parametrize(
    ("name", "pods", "millicores", "mebibytes"),
    [
        ("m5.xlarge", 58, 3920, 16384 - 1229 - 893 - 100),
        ("n2-standard-4", 110, 3920, int(16384 - 336 - (1024 + 819.2 + 819.2) - 100)),
        ("Standard_D4s_v5", 30, 3860, 16384 - 1229 - 650 - 100),
    ],
)
def test_each_cloud_reserves_by_its_own_rule(name, pods, millicores, mebibytes):
    room = cloud_allocatable(InstanceType(name, {"pods": pods}, 4, 16384 * MIB, 0.2))
    assert (room["cpu"], room["memory"] // MIB) == (millicores, mebibytes)


def test_safety_adds_the_smallest_spare_and_the_headline_says_why(cli, tmp_path):
    nodes = [node(f"n{n}", labels={TYPE: "m.4"}) for n in range(2)]
    pods = [replica(f"web-{n}", f"n{n // 4}", "900m") for n in range(7)]
    types = catalog(tmp_path, "m.4,4,16384,0.2", "m.32,32,131072,1.6", "m.16,16,65536,0.8")
    path = write_list(tmp_path, *nodes, *pods)

    assert actions(tonnage.plan(path, catalog=types).to_dict()) == [("add-node", "new-1")]
    shown = " ".join(cli("plan", path, "--catalog", types).out.split())
    assert "50% more. It costs more for safety" in shown


def running(name, kind, replicas, cpu, **spec):
    pods = [replica(f"{name}-{n}", f"n{n}", cpu, kind, **spec) for n in range(replicas)]
    return [workload(name, replicas, cpu, kind=kind, **spec), *pods]


def test_an_increase_waits_for_the_decrease_that_frees_its_room(tmp_path):
    items = [*running("web", "Deployment", 2, "3400m"), *running("db", "StatefulSet", 2, "500m")]
    usage = write_usage(tmp_path, 14, web=(0.2, 0.8), db=(1.5, 0.8))
    plan = plan_of(
        tmp_path, node("n0"), node("n1"), *items, usage=usage, survive="node", patches=True
    )

    web, db = plan["steps"][:2]
    assert (web["workload"], db["workload"]) == ("default/Deployment/web", "default/StatefulSet/db")
    # With 100m free, not even the smaller pod can start beside the old ones.
    assert web["evict"] == "default/web-0"
    changes = [(each["stage"], each["workload"]) for each in plan["patches"]["changes"]]
    assert list(dict.fromkeys(changes)) == [
        ("deferred", web["workload"]),
        ("deferred", db["workload"]),
    ]


@pytest.mark.parametrize(
    ("items", "words"),
    [
        (running("web", "StatefulSet", 1, "3", **HOST_PATH), "a rollout replaces its pods"),
        (running("web", "Deployment", 1, "3900m"), "its rollout would stall"),
        (running("web", "Job", 1, "3")[1:], "kubectl cannot resize a Job"),
    ],
)
def test_what_cannot_be_carried_out_is_not_counted(tmp_path, items, words):
    usage = write_usage(tmp_path, 14, web=(0.2, 0.3))
    plan = plan_of(tmp_path, node("n0"), *items, usage=usage, patches=True)

    assert words in plan["left_alone"][0]["reason"]
    assert plan["after"]["cpu_request_cores"] == plan["before"]["cpu_request_cores"]
    assert plan["recommendations"][0]["cpu_request_cores"] is None
    assert plan["steps"] == plan["patches"]["changes"] == []


def test_a_pod_on_a_dead_node_needs_room_though_its_data_keeps_the_node(tmp_path):
    pods = replica("web-0", "n0", "3"), replica("db-0", "odd", "2", **HOST_PATH)
    plan = plan_of(tmp_path, node("n0"), UNFIT_NODES["not ready"], *pods)

    assert staying(plan) == ["n0", "odd"]
    assert [each["pod"] for each in plan["unplaced"]] == ["default/db-0"]


def test_spares_that_leave_a_loss_uncovered_are_bought_only_on_request(tmp_path):
    nodes = [node(f"n{n}", labels={TYPE: "m.4"}) for n in range(2)]
    pods = [replica(f"web-{n}", f"n{n // 4}", "900m") for n in range(7)]
    stuck = replica("db-0", "n1", "100m", nodeSelector={"kubernetes.io/hostname": "n1"})
    path, types = write_list(tmp_path, *nodes, *pods, stuck), catalog(tmp_path, "m.4,4,16384,0.2")

    assert tonnage.plan(path, catalog=types).after.nodes == 2
    assert tonnage.plan(path, catalog=types, survive="node").after.nodes == 3


def test_a_resize_does_not_part_a_pod_from_the_one_that_it_requires(tmp_path):
    near = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "db"}}}
    held = annotated(SAFE, "false")
    needy = replica("web-0", "n0", "3", affinity={"podAffinity": {REQUIRED: [near]}}, **held)
    nodes = [node(f"n{n}", labels={ZONE: f"zone-{n}"}) for n in range(2)]
    items = *nodes, needy, *running("db", "StatefulSet", 1, "500m")
    plan = plan_of(tmp_path, *items, usage=write_usage(tmp_path, 14, db=(1.5, 0.8)))

    assert "would lose the pod that it must be near" in plan["left_alone"][0]["reason"]


def test_a_node_that_is_added_for_a_pending_pod_gets_its_daemon(cli, tmp_path):
    agent = workload("agent", None, "100m", kind="DaemonSet")
    pods = replica("web-0", "n0", "3"), replica("web-1", None, "3")
    path = write_list(tmp_path, node("n0", labels={TYPE: "m.4"}), agent, *pods)
    types = catalog(tmp_path, "m.4,4,16384,0.2")
    plan = tonnage.plan(path, catalog=types, survive="none").to_dict()

    assert sum("agent" in each["pod"] for each in plan["assignments"]) == len(plan["nodes"]) == 2
    shown = " ".join(cli("plan", path, "--catalog", types).out.split())
    assert "because pods that are pending today get a node" in shown


def test_a_resize_does_not_gather_a_workload_in_one_zone(tmp_path):
    held = replica("web-0", "n0", "3", **annotated(SAFE, "false"))
    nodes = [node(f"n{n}", labels={ZONE: f"zone-{min(n, 1)}"}) for n in range(3)]
    items = *nodes, held, *running("db", "StatefulSet", 2, "500m")
    usage = write_usage(tmp_path, 14, db=(1.5, 0.8))
    plan = plan_of(tmp_path, *items, usage=usage, survive="node")

    assert "would no longer span zones" in plan["left_alone"][0]["reason"]
