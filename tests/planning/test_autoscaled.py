"""Plans of clusters whose nodes an autoscaler chooses, against figures worked out on paper."""

import json
import shlex
import subprocess

import pytest

import tonnage
from tests.support.autoscaled import (
    CAPACITY,
    GROUP,
    POOL,
    START,
    TYPE,
    ZONE,
    budget,
    hpa,
    item,
    node,
    node_pool,
    one_of,
    running,
    status,
    workload,
    write_inputs,
)
from tests.support.programs import program
from tonnage.autoscaling import tuning
from tonnage.errors import InputError
from tonnage.parallel import dask_executor

TYPES = {
    "m.4": (4, 16384, 3900, 16000, 30, 1.0, ""),
    "c.4": (4, 8192, 3900, 8000, 30, 0.7, ""),
}
ONLY_M = {"m.4": TYPES["m.4"]}
SIZE = {"cpu": "1200m", "memory": "1Gi"}
#: Eighteen pods from 8 to 12 o'clock, and three otherwise.
DAY = [3] * 96 + [18] * 48 + [3] * 144
KARPENTERS, GROUPS = {POOL: "default", CAPACITY: "on-demand"}, {GROUP: "web"}
EXTERNAL = {"type": "External", "external": {"metric": {"name": "lag"}, "target": {"value": "1"}}}


def deployment(homes, **rules):
    pods = running("web", *homes, **SIZE, **rules)
    for pod in pods:
        pod["metadata"]["labels"] = {"app": "web", "pod-template-hash": "5d8f"}
        pod["metadata"]["ownerReferences"][0]["name"] = "web-5d8f"
    return [workload("web", len(homes), **SIZE, **rules), *pods]


def dump(replicas, labels=KARPENTERS, types=ONLY_M, per_node=3):
    names = [f"n{number}" for number in range(-(-replicas // per_node))]
    homes = [names[number // per_node] for number in range(replicas)]
    nodes = [node(name, "m.4", labels, types) for name in names]
    return [*nodes, *deployment(homes)]


def usage(folder, counts, cores, days=2, header="replicas"):
    rows = [
        f"{START + 300 * step},web,{cores},{800 * 2**20},{count}"
        for step, count in enumerate(counts * days)
    ]
    path = folder / "usage.csv"
    path.write_text("\n".join([f"timestamp,workload,cpu_cores,memory_bytes,{header}", *rows]))
    return path


def planned(folder, items, counts=DAY, cores=0.6, types=ONLY_M, **options):
    cluster, catalog = write_inputs(folder, items, types)
    history = counts and usage(folder, counts, cores)
    return tonnage.plan(cluster, usage=history, catalog=catalog, strategy="peak", **options)


def options_of(result):
    return {each.kind: each for each in result.autoscaling.options}


def patched(folder, original, patch):
    """The object after the real kubectl has run the option's command on it."""
    path = folder / "object.json"
    path.write_text(json.dumps(original))
    words = [w for w in shlex.split(patch.command)[1:] if w != f"{patch.kind}/{patch.name}"]
    command = [program("kubectl"), *words, "--local", "-f", path, "-o", "json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


@pytest.mark.parametrize("replicas", [3, 18])
def test_the_saving_does_not_depend_on_the_hour_of_the_dump(tmp_path, replicas):
    result = planned(tmp_path, [*dump(replicas), hpa("web", 1, 99, metrics=[EXTERNAL])])

    # Three pods a node today, and six after: six nodes or three for four hours, and else one.
    assert result.method == "autoscaler-replay"
    assert result.before.hourly_cost == pytest.approx((4 * 6 + 20) / 24, rel=0.01)
    assert result.after.hourly_cost == pytest.approx((4 * 3 + 20) / 24, rel=0.01)
    assert result.after.lower_bound_cost <= result.after.hourly_cost
    assert sum(vars(result.savings).values()) == pytest.approx(0.5, rel=0.02)
    assert [each.action for each in result.steps] == ["resize"]
    assert (len(result.nodes_before), len(result.nodes), len(result.assignments)) == (6, 3, 18)


@pytest.mark.parametrize("labels", [KARPENTERS, {}])
def test_what_scales_on_an_external_metric_keeps_its_recorded_count(tmp_path, labels):
    items = [*dump(2, labels), hpa("web", 1, 100, metrics=[EXTERNAL])]

    result = planned(tmp_path, items, [2] * 288, survive="none", surge=False)

    assert (result.before.nodes, result.after.nodes, len(result.assignments)) == (1, 1, 2)


@pytest.mark.parametrize(("spot_price", "cost"), [(0.3, 1.3), ("", 2)])
def test_a_spot_node_has_its_price_or_is_marked_as_an_estimate(tmp_path, spot_price, cost):
    types = {"m.4": (*TYPES["m.4"][:-1], spot_price)}
    items = dump(2, per_node=1)
    items[0]["metadata"]["labels"][CAPACITY] = "spot"

    result = planned(tmp_path, items, None, types=types)

    assert (result.before.hourly_cost, result.after.hourly_cost) == pytest.approx((cost, cost))
    assert result.before.cost_is_estimate == (not spot_price)
    assert result.steps == []
    assert "replica counts" in [each.about for each in result.doubts]


def test_a_history_without_counts_is_named_and_still_sizes(tmp_path):
    cluster, catalog = write_inputs(tmp_path, dump(18), ONLY_M)
    history = usage(tmp_path, [""] * 288, 0.6, header="note")

    result = tonnage.plan(cluster, usage=history, catalog=catalog, strategy="peak")

    assert (result.before.nodes, result.after.nodes) == (6, 3)
    assert "add a 'pod' or a 'replicas' column" in result.doubts[0].reason


def test_a_node_group_is_replayed_only_where_the_input_shows_its_autoscaler(tmp_path):
    items, never = dump(18, GROUPS), {"survive": "none", "surge": False}

    assert planned(tmp_path, items, **never).method == "consolidation"
    assert planned(tmp_path, [*items, status(web=(6, 6))], **never).method == "consolidation"
    assert planned(tmp_path, [*items, status(web=(1, 9))]).method == "autoscaler-replay"


def test_fixed_nodes_stay_and_a_size_that_they_cannot_hold_is_left_alone(tmp_path):
    selector = {"nodeSelector": {"role": "fixed"}}
    items = [
        node_pool(),
        node("n0", "m.4", {"role": "fixed"}, ONLY_M),
        node("n1", "m.4", {"role": "fixed"}, ONLY_M),
        *deployment(["n0", "n1"] * 3, **selector),
    ]

    result = planned(tmp_path, items, [6] * 288, cores=1.8)

    assert [each.workload for each in result.left_alone] == ["default/Deployment/web"]
    assert (result.after.nodes, result.after.unplaced, result.steps) == (2, 0, [])


def test_a_size_that_would_wait_at_a_pools_limit_is_left_alone(tmp_path):
    result = planned(tmp_path, [*dump(3), node_pool(limits={"cpu": "24"})], cores=1.8)

    assert "no room for its new size" in result.left_alone[0].reason
    assert (result.after.hourly_cost, result.after.unplaced) == (result.before.hourly_cost, 0)


def test_twice_the_load_doubles_the_pods_of_an_hpa_up_to_its_maximum(tmp_path, cli):
    cluster, catalog = write_inputs(tmp_path, [*dump(3), hpa("web", 3, 30)], ONLY_M)
    command = "plan", cluster, "--usage", usage(tmp_path, DAY, 0.6), "--catalog", catalog

    plan = cli(*command, "--load", "2", "-o", "json").json()

    replayed = plan["autoscaling"]["before"]
    assert {step["pods"] for step in replayed["timeline"]} == {6, 30}
    assert [each["limit"] for each in replayed["limits"]] == ["maxReplicas 30"]
    assert cli(*command, "--load", "2").out.startswith("At 2 times the load, ")


@pytest.mark.parametrize("labels", [KARPENTERS, {}])
def test_twice_the_load_doubles_the_cpu_of_pods_that_do_not_scale(tmp_path, labels):
    result = planned(tmp_path, dump(3, labels), [3] * 288, cores=0.2, load=2)

    assert result.recommendations[0].cpu_request_cores == pytest.approx(0.4, rel=0.02)


def test_failover_room_that_was_asked_for_is_a_doubt(tmp_path):
    plans = [planned(tmp_path, dump(3), None, survive=each) for each in (None, "zone")]

    assert ["failover" in [d.about for d in each.doubts] for each in plans] == [False, True]


def test_a_load_needs_usage(tmp_path):
    with pytest.raises(InputError, match="a load multiplies the usage"):
        planned(tmp_path, dump(3), None, load=2)


def test_pods_that_an_hpa_does_not_explain_are_not_taken_away(tmp_path):
    result = planned(tmp_path, [*dump(18), hpa("web", 3, 30)], [18] * 288, cores=0.2)

    assert {step.pods for step in result.autoscaling.after.timeline} == {18}
    assert "min-replicas" not in options_of(result)


@pytest.mark.parametrize(
    ("kind", "types", "disruption"),
    [
        ("instance-types", TYPES, {}),
        ("spot", {"m.4": (*TYPES["m.4"][:-1], 0.3)}, {}),
        ("consolidation", ONLY_M, {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "9h"}),
    ],
)
def test_an_options_patch_saves_what_it_promises(tmp_path, kind, types, disruption):
    pool = node_pool("default", one_of(TYPE, "m.4"), disruption=disruption)
    result = planned(tmp_path, [*dump(3), pool], types=types)

    [option] = result.autoscaling.options
    changed = patched(tmp_path, pool, option.patches[0])
    then = planned(tmp_path, [*dump(3), changed], types=types)

    assert (option.kind, bool(option.condition)) == (kind, kind == "spot")
    assert result.after.hourly_cost - then.after.hourly_cost == pytest.approx(option.hourly_saving)
    assert option.hourly_saving > 0.2 * result.after.hourly_cost
    assert then.autoscaling.options == []


def test_options_are_the_same_in_turn_on_threads_and_on_dask(tmp_path, monkeypatch, dask_cluster):
    items = [*dump(3), node_pool("default", one_of(TYPE, "m.4"))]
    types = {**TYPES, "m.4": (*TYPES["m.4"][:-1], 0.3)}

    in_turn = planned(tmp_path, items, types=types).autoscaling.options
    with dask_executor(dask_cluster.address) as executor:
        on_dask = planned(tmp_path, items, types=types, executor=executor).autoscaling.options
    monkeypatch.setattr(tuning, "LEAST_PODS_FOR_THREADS", 0)
    on_threads = planned(tmp_path, items, types=types).autoscaling.options

    assert len(in_turn) > 1
    assert in_turn == on_threads == on_dask


def test_arm_is_an_option_and_never_assumed(tmp_path):
    pool = node_pool("default", one_of("kubernetes.io/arch", "amd64"))
    cluster, catalog = write_inputs(tmp_path, [*dump(3), pool], TYPES)
    header, *rows = catalog.read_text().splitlines()
    catalog.write_text("\n".join([f"{header},arch", f"{rows[0]},amd64", f"{rows[1]},arm64"]))

    result = tonnage.plan(cluster, usage=usage(tmp_path, DAY, 0.6), catalog=catalog)

    assert {each.node_type for each in result.nodes} == {"m.4"}
    [option] = result.autoscaling.options
    assert option.hourly_saving == pytest.approx(0.3 * result.after.hourly_cost, rel=0.02)
    assert (option.kind, "arm64" in option.condition) == ("arm", True)


def test_a_node_groups_minimum_and_type_are_tried(tmp_path):
    result = planned(
        tmp_path,
        [*dump(18, GROUPS), status(web=(4, 9)), hpa("web", 1, 99, metrics=[EXTERNAL])],
        types=TYPES,
    )

    options = options_of(result)
    assert result.after.hourly_cost == pytest.approx(4, rel=0.02)
    assert options["group-type"].hourly_saving == pytest.approx(4 * 0.3, rel=0.02)
    assert options["group-minimum"].hourly_saving == pytest.approx(4 - 32 / 24, rel=0.05)


def test_the_utilization_threshold_is_patched_in_the_autoscalers_own_deployment(tmp_path):
    container = {"name": "ca", "image": "cluster-autoscaler:1", "command": ["ca", "--v=4"]}
    spec = {"replicas": 0, "template": {"spec": {"containers": [container]}}}
    own = item("apps/v1", "Deployment", "ca", "kube-system", spec=spec)
    items = [*dump(12, GROUPS, per_node=2), status(web=(1, 9)), own]

    option = options_of(planned(tmp_path, items, None))["utilization-threshold"]

    assert option.hourly_saving == pytest.approx(2)
    [changed] = patched(tmp_path, own, option.patches[0])["spec"]["template"]["spec"]["containers"]
    assert changed["command"] == ["ca", "--v=4", "--scale-down-utilization-threshold=0.7"]


def test_an_hpas_minimum_falls_only_as_far_as_its_budget_allows(tmp_path):
    scaler = hpa("web", 18, 30)
    items = [*dump(18), scaler, budget("web", minAvailable=4)]

    result = planned(tmp_path, items, [18] * 288, cores=0.002)

    option = options_of(result)["min-replicas"]
    assert patched(tmp_path, scaler, option.patches[0])["spec"]["minReplicas"] == 5


def about(result):
    return [each.about for each in result.doubts]


def test_pods_on_fargate_get_no_machine_and_cost_their_mean(tmp_path):
    virtual = node("fargate-0", "m.4", {"eks.amazonaws.com/compute-type": "fargate"}, ONLY_M)
    items = [node_pool(), virtual, *deployment(["fargate-0"])]

    one, varying = (planned(tmp_path, items, counts) for counts in ([1] * 288, DAY))

    assert varying.autoscaling.before.hourly_cost == 0
    assert one.before.hourly_cost > 0
    assert varying.before.hourly_cost == pytest.approx(5.5 * one.before.hourly_cost, rel=1e-4)


@pytest.mark.parametrize(
    ("key", "own", "other", "arch", "nodes"),
    [
        ("kubernetes.io/os", "linux", "windows", (), 2),
        ("kubernetes.io/arch", "amd64", "arm64", (), 2),
        ("kubernetes.io/arch", "amd64", "arm64", "arm64", 1),
    ],
)
def test_no_saving_rests_on_a_node_of_another_platform(tmp_path, key, own, other, arch, nodes):
    items = [node_pool(), *dump(6, KARPENTERS | {key: own}), node("x", "m.4", {key: other}, ONLY_M)]

    result = planned(tmp_path, items, [6] * 288, arch=arch)

    assert result.after.nodes == nodes
    assert ("systems and architectures" in about(result)) == (not arch)


def test_a_volume_that_the_dump_lacks_keeps_its_pod_in_its_zone(tmp_path):
    pods = running("db", *"abc", kind="StatefulSet", cpu="100m")
    for pod, zone in zip(pods, "abc", strict=True):
        pod["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": zone}}]
    nodes = [node(zone, "m.4", KARPENTERS | {ZONE: zone}, ONLY_M) for zone in "abc"]
    web = workload("web", cpu="100m")

    result = planned(tmp_path, [node_pool(), *nodes, *pods, web], [1] * 288)

    assert (result.before.nodes, result.after.nodes) == (3, 3)


@pytest.mark.parametrize("pool", ["nodes-a", None])
def test_a_node_group_is_found_by_its_kops_name_or_else_is_a_doubt(tmp_path, pool):
    groups = [{"name": "nodes-a.shop.k8s.local", "health": {"minSize": 1, "maxSize": 9}}]
    stated = status() | {"data": {"status": json.dumps({"nodeGroups": groups})}}
    items = [*dump(6, {"kops.k8s.io/instancegroup": pool} if pool else {}), stated]

    result = planned(tmp_path, items, [6] * 288, survive="none", surge=False)

    assert (result.method == "autoscaler-replay") == bool(pool)
    assert about(result) == ([] if pool else ["autoscaler settings"])


def test_a_plan_from_a_few_hours_is_in_doubt(tmp_path):
    assert about(planned(tmp_path, [node_pool(), *dump(3)], [3] * 36)) == ["a short history"]


def test_the_minimum_of_an_hpa_that_keda_owns_is_not_patched(tmp_path):
    scaler = hpa("web", 18, 30)
    owner = {"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "name": "web"}
    scaler["metadata"]["ownerReferences"] = [owner]

    result = planned(tmp_path, [*dump(18), scaler], [18] * 288, cores=0.002)

    assert "min-replicas" not in options_of(result)


@pytest.mark.parametrize(("homes", "doubts"), [(["n0"], ["spot capacity"]), (["n0", "s"], [])])
def test_a_fixed_plan_names_what_it_moves_onto_spot(tmp_path, homes, doubts):
    types = {"m.4": (*TYPES["m.4"][:-1], 0.3)}
    nodes = [node("n0", "m.4", {}, types), node("s", "m.4", {CAPACITY: "spot"}, types)]

    result = planned(
        tmp_path, [*nodes, *deployment(homes)], None, types=types, survive="none", surge=False
    )

    assert (result.after.hourly_cost, about(result)) == (0.3, doubts)
