import itertools

import highspy
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

import tonnage
from tests.support.builders import node, pod, workload, write_list
from tests.support.planning import nodes_of, write_usage
from tonnage.planning.cost_lp import CostLp, lower_bound

HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
SMALL = "cpu=4,memory=16Gi,price=1"
CATALOG = """name,vcpu,memory_mib,arch,gpus,gpu_vendor,gpu_name,usd_per_hour
m.large,4,16384,amd64,0,,,0.2
m.xlarge,8,32768,amd64,0,,,0.38
t3.large,4,16384,amd64,0,,,0.05
g.large,4,16384,arm64,0,,,0.1
p.small,4,16384,amd64,1,nvidia,t4,0.6
p.large,4,16384,amd64,1,nvidia,a10g,1.0
"""


@pytest.fixture
def catalog(tmp_path):
    path = tmp_path / "catalog.csv"
    # Nothing is reserved, so that the right counts are plain to see.
    header, *rows = CATALOG.strip().splitlines()
    rows = ["{0},{2},{3}Mi".format(row, *row.split(",")) for row in rows]
    path.write_text("\n".join([f"{header},allocatable_cpu,allocatable_memory", *rows]))
    return path


def plan_of(folder, *items, **options):
    return tonnage.plan(write_list(folder, *items), **options).to_dict()


def types_of(plan):
    return sorted(each["node_type"] for each in plan["nodes"])


def partitions(items):
    if not items:
        yield []
        return
    for rest in partitions(items[1:]):
        yield [[items[0]], *rest]
        for index, group in enumerate(rest):
            yield [*rest[:index], [items[0], *group], *rest[index + 1 :]]


def cheapest_by_brute_force(pods, types):
    def price(group):
        cpu, memory = np.sum(group, axis=0)
        return min((p for c, m, p in types if cpu <= c and memory <= m), default=np.inf)

    return min(sum(map(price, partition)) for partition in partitions(pods))


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(1, 8), st.integers(1, 16)), min_size=1, max_size=6),
    st.lists(st.tuples(st.integers(2, 16), st.integers(2, 32), st.integers(1, 20)), max_size=3),
)
def test_the_optimum_lies_between_the_bound_and_the_plan(tmp_path_factory, pods, types):
    types = [*types, (8, 16, 12)]
    items = [workload(f"w{n}", 1, str(cpu), f"{gib}Gi") for n, (cpu, gib) in enumerate(pods)]
    specs = [f"name=t{n},cpu={c},memory={m}Gi,price={p}" for n, (c, m, p) in enumerate(types)]

    after = plan_of(tmp_path_factory.mktemp("case"), *items, nodes=specs)["after"]

    assert after["unplaced"] == 0
    optimum = cheapest_by_brute_force(pods, types)
    assert 0 < after["lower_bound_cost"] <= optimum + 1e-6
    assert optimum <= after["hourly_cost"] <= 1.5 * optimum


def test_the_bound_on_merged_pods_is_just_below_the_exact_linear_optimum():
    random = np.random.default_rng(1)
    items, types = 400, 20
    request = random.lognormal(0, 1, (items, 2)).clip(0.1, 8) * 1000
    capacity = random.uniform(8, 64, (types, 2)) * 1000
    price = capacity @ [3e-5, 1e-5] * random.uniform(0.9, 1.1, types)
    eligible = np.ones((items, types), bool)
    problem = CostLp(request, np.ones(items), capacity, price, np.full(types, np.inf), eligible)
    assigned = np.hstack([np.zeros((items, types)), np.kron(np.eye(items), np.ones(types))])
    room = [
        np.hstack([-np.diag(capacity[:, r]), np.kron(request[:, r], np.eye(types))]) for r in (0, 1)
    ]
    cost = np.concatenate([price, np.zeros(items * types)])
    exact = linprog(cost, np.vstack(room), np.zeros(2 * types), assigned, np.ones(items)).fun

    assert 0.97 * exact <= lower_bound(problem, whole_nodes=False) <= exact * (1 + 1e-7)


def test_a_daemon_set_is_a_cost_of_every_node(tmp_path):
    web, agent = workload("web", 8), workload("agent", kind="DaemonSet")

    assert plan_of(tmp_path, web, nodes=SMALL)["after"]["nodes"] == 2
    plan = plan_of(tmp_path, web, agent, nodes=SMALL)
    assert (plan["after"]["nodes"], plan["after"]["lower_bound_cost"]) == (
        3,
        pytest.approx(3, 0.01),
    )
    assert sorted(nodes_of(plan, "agent")) == ["node-1", "node-2", "node-3"]


def test_anti_affinity_takes_more_nodes_than_resources_do(tmp_path):
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "web"}}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}

    plan = plan_of(tmp_path, workload("web", 40, "100m", affinity=apart), nodes=SMALL)

    assert len(set(nodes_of(plan, "web")) - {None}) == plan["after"]["nodes"] == 40


def test_pods_that_must_be_together_are(tmp_path):
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "cache"}}}
    near = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    items = workload("web", 1, "2", affinity=near), workload("big", 3, "3"), workload("cache")

    plan = plan_of(tmp_path, *items, nodes=SMALL)

    assert nodes_of(plan, "web") == nodes_of(plan, "cache") != [None]


def test_a_spread_over_zones_gets_a_node_in_each(tmp_path):
    spread = {
        "maxSkew": 1,
        "topologyKey": ZONE,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "web"}},
    }
    web = workload("web", 3, "100m", topologySpreadConstraints=[spread])

    plan = plan_of(tmp_path, web, nodes=SMALL)

    assert len({each["zone"] for each in plan["nodes"]}) == len(set(nodes_of(plan, "web"))) == 3


def test_a_pod_that_fits_nowhere_is_reported_and_the_rest_are_planned(tmp_path):
    plan = plan_of(tmp_path, workload("huge", 1, "9"), workload("web", 4), nodes=SMALL)

    assert (plan["after"]["nodes"], plan["after"]["unplaced"]) == (1, 1)
    assert nodes_of(plan, "huge") == [None]
    assert plan["unplaced"][0]["reason"] == "it asks for 9 CPU, and no node has over 4"


def test_a_count_is_never_exceeded(tmp_path):
    plan = plan_of(tmp_path, workload("web", 10), nodes=f"count=2,{SMALL}")

    assert (plan["after"]["nodes"], plan["after"]["unplaced"]) == (2, 2)
    assert "2 Insufficient cpu" in plan["unplaced"][0]["reason"]


@pytest.mark.parametrize(("survive", "nodes"), [("none", 6), ("node", 7), ("zone", 9)])
def test_a_loss_takes_spare_nodes(tmp_path, survive, nodes):
    plan = plan_of(tmp_path, workload("web", 24), nodes=SMALL, survive=survive, surge=False)

    assert (plan["after"]["nodes"], plan["exposures"]) == (nodes, [])


def test_the_schedulers_own_figure_is_kept_apart_from_the_packing(tmp_path):
    # It spreads the small pods, and then no node has room for a large one.
    items = workload("a-small", 4, "1"), workload("b-large", 2, "4")

    plan = plan_of(tmp_path, *items, nodes=SMALL)

    assert plan["after"]["nodes"] == 3
    assert plan["by_scheduler"]["nodes"] > 3


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["m.xlarge"]),
        ({"burstable": True}, ["t3.large"] * 2),
        ({"arch": "amd64,arm64"}, ["g.large"] * 2),
    ],
)
def test_the_catalogue_keeps_to_amd64_and_leaves_out_burstable_types(
    tmp_path, catalog, options, expected
):
    plan = plan_of(tmp_path, workload("web", 8), catalog=catalog, survive="none", **options)

    assert types_of(plan) == expected


def test_a_selector_in_the_input_can_ask_for_arm(tmp_path, catalog):
    arm = workload("web", 4, nodeSelector={"kubernetes.io/arch": "arm64"})

    assert types_of(plan_of(tmp_path, arm, catalog=catalog, survive="none")) == ["g.large"]


def test_a_catalogue_survives_the_loss_of_a_node_by_default(tmp_path, catalog):
    plan = plan_of(tmp_path, workload("web", 8), catalog=catalog)

    assert (plan["survive"], types_of(plan)) == ("node", ["m.large"] * 3)


def test_new_types_take_over_a_pools_labels_taints_and_gpu_model(tmp_path, catalog):
    taint = {"key": "gpu", "effect": "NoSchedule"}
    labels = {"pool": "ml", "nvidia.com/gpu.product": "NVIDIA-A10G"}
    gpu_node = node("old-gpu", "32", "128Gi", labels, {"nvidia.com/gpu": "4"}, taints=[taint])
    model = pod(
        "model",
        on="old-gpu",
        owner="ReplicaSet/model",
        limits={"nvidia.com/gpu": 1},
        nodeSelector={"pool": "ml"},
        tolerations=[{"key": "gpu", "operator": "Exists"}],
    )
    web = pod("web", on="old", owner="ReplicaSet/web")

    plan = plan_of(
        tmp_path, gpu_node, node("old", "64"), model, web, catalog=catalog, survive="none"
    )

    assert (plan["method"], types_of(plan)) == ("node-mix", ["m.large", "p.large"])


def test_a_pinned_node_outlasts_a_change_of_types(tmp_path, catalog):
    nodes = node("a", "64"), node("b", "64", labels={"pool": "b"})
    pods = (
        pod("bare", on="a"),
        pod("web", on="b", owner="ReplicaSet/web", nodeSelector={"pool": "b"}),
    )

    plan = plan_of(tmp_path, *nodes, *pods, catalog=catalog, survive="none")

    assert [each["node"] for each in plan["nodes"]] == ["a", "new-1"]


def test_the_saving_adds_up_and_names_unusable_cpu(tmp_path):
    web = workload("web", 8, "4")
    web["spec"]["template"]["spec"]["containers"][0] |= {
        "image": "node:22",
        "command": ["node", "a.js"],
    }
    usage = write_usage(tmp_path, 2, web=(0.5, 0.5))

    plan = plan_of(tmp_path, web, usage=usage, nodes="cpu=4,price=1", strategy="peak")

    assert (plan["before"]["nodes"], plan["after"]["nodes"]) == (8, 1)
    expected = {"unusable_cpu": 6, "rightsizing": 1, "pooling": 0, "packing": 0, "node_types": 0}
    assert plan["savings"] == pytest.approx(expected, abs=1e-4)


def test_the_same_input_gives_the_same_plan(tmp_path, catalog):
    sizes = itertools.product(("300m", "1700m", "3"), ("1Gi", "5Gi", "11Gi"))
    items = [workload(f"w{n}", 3, cpu, memory) for n, (cpu, memory) in enumerate(sizes)]

    assert plan_of(tmp_path, *items, catalog=catalog) == plan_of(tmp_path, *items, catalog=catalog)


def test_a_plan_is_right_after_highs_has_run_with_other_threads(tmp_path):
    # HiGHS keeps one pool of threads for the process, and refuses a run that asks for another.
    highspy.Highs.resetGlobalScheduler(True)
    other = highspy.Highs()
    other.silent()
    other.setOptionValue("threads", 3)
    other.addVar(0, 1)
    other.run()

    after = plan_of(tmp_path, workload("web", 9), nodes=SMALL)["after"]

    highspy.Highs.resetGlobalScheduler(True)
    assert after["lower_bound_cost"] == pytest.approx(3, rel=0.01)


def test_replicas_kept_apart_all_get_the_cheapest_type(tmp_path, catalog):
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "web"}}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}

    plan = plan_of(
        tmp_path, workload("web", 11, "100m", affinity=apart), catalog=catalog, surge=False
    )

    assert types_of(plan) == ["m.large"] * 12
