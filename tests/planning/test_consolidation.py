import math
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tonnage
from tests.support.builders import cluster_of, node, pod, workload, write_list
from tests.support.planning import nodes_of, write_usage
from tonnage.planning.consolidation import consolidate
from tonnage.planning.drain_search import ConsolidationTerms
from tonnage.planning.safeguards import with_closed_nodes
from tonnage.scheduling.snapshot import ClusterSnapshot

ZONE = "topology.kubernetes.io/zone"


def plan_of(folder, *items, survive="none", **options):
    return tonnage.plan(write_list(folder, *items), survive=survive, **options).to_dict()


def replica(name, on, cpu="1", app="web", **spec):
    return pod(name, cpu, on=on, labels={"app": app}, owner=f"StatefulSet/{app}", **spec)


def nodes(count, **options):
    return [node(f"n{number}", **options) for number in range(count)]


def one_on_each(count, cpu="1"):
    return [replica(f"web-{number}", f"n{number}", cpu) for number in range(count)]


def kept(plan):
    return {each["node"]: each["reason"] for each in plan["kept"]}


def test_quarter_full_nodes_become_one_and_no_pod_moves_twice(tmp_path):
    plan = plan_of(tmp_path, *nodes(4), *one_on_each(4))

    assert (plan["before"]["nodes"], plan["after"]["nodes"]) == (4, 1)
    moves = [move for removal in plan["removals"] for move in removal["moves"]]
    assert len(moves) == len({move["pod"] for move in moves}) == 3
    assert {move["node"] for move in moves} == set(kept(plan))


def test_a_real_cluster_survives_the_loss_of_a_node_by_default(tmp_path):
    plan = plan_of(tmp_path, *nodes(4), *one_on_each(4), survive=None)

    assert (plan["survive"], plan["after"]["nodes"], plan["exposures"]) == ("node", 2, [])
    assert any("needed for the loss of" in reason for reason in kept(plan).values())


def test_a_loss_that_todays_nodes_cannot_cover_is_named(tmp_path, cli):
    path = write_list(tmp_path, *nodes(2), *one_on_each(2, "3"))

    assert [each.name for each in tonnage.plan(path).exposures] == ["n0", "n1"]
    assert "The loss of n0 leaves default/web-0 without a node" in cli("plan", path).out


def budget(allowed):
    spec = {"selector": {"matchLabels": {"app": "db"}}}
    status = {"disruptionsAllowed": allowed}
    return {
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "db"},
        "spec": spec,
        "status": status,
    }


def annotated(item, key, value):
    item["metadata"]["annotations"] = {key: value}
    return item


@pytest.mark.parametrize(
    ("items", "reason"),
    [
        ([pod("bare", "100m", on="n0")], "default/bare has no controller"),
        ([replica("db-0", "n0", "100m", "db"), budget(0)], "budget default/db allows no eviction"),
        (
            [annotated(replica("job", "n0", "100m", "job"), "karpenter.sh/do-not-disrupt", "true")],
            "default/job is marked do-not-disrupt",
        ),
        (
            [replica("tied", "n0", "100m", "tied", nodeSelector={"kubernetes.io/hostname": "n0"})],
            "default/tied fits on no other node: node(s) didn't match Pod's node affinity",
        ),
    ],
)
def test_what_pins_a_node_is_named(tmp_path, items, reason):
    plan = plan_of(tmp_path, *nodes(2), replica("web-0", "n1"), *items)

    assert list(kept(plan)) == ["n0"]
    assert reason in kept(plan)["n0"]


def test_a_budget_that_allows_one_eviction_pins_nothing(tmp_path):
    pods = replica("web-0", "n1"), replica("db-0", "n0", "100m", "db")

    assert list(kept(plan_of(tmp_path, *nodes(2), *pods, budget(1)))) == ["n1"]


def test_a_control_plane_node_stays(tmp_path):
    master = node("master", labels={"node-role.kubernetes.io/control-plane": ""})

    assert "control-plane" in kept(plan_of(tmp_path, master, *nodes(1), *one_on_each(1)))["master"]


def test_a_pod_with_an_unknown_volume_stays_in_its_zone(tmp_path):
    zoned = node("n0", labels={ZONE: "a"}), node("n1", labels={ZONE: "b"})
    claims = [[{"persistentVolumeClaim": {"claimName": f"data-{n}"}}] for n in (0, 1)]
    pods = [replica(f"db-{n}", f"n{n}", app="db", volumes=claims[n]) for n in (0, 1)]

    assert plan_of(tmp_path, *zoned, *pods)["after"]["nodes"] == 2


def test_daemon_pods_go_with_their_node(tmp_path):
    daemons = [pod(f"log-{n}", on=f"n{n}", owner="DaemonSet/log") for n in range(4)]

    plan = plan_of(tmp_path, *nodes(4), *daemons, *one_on_each(4))

    assert sorted(nodes_of(plan, "log")) == sorted(kept(plan))
    assert plan["after"]["nodes"] == 2


def deployment_on_four_nodes():
    pods = [
        pod(f"web-{n}", on=f"n{n}", labels={"app": "web"}, owner="Deployment/web") for n in range(4)
    ]
    return *nodes(4), workload("web", 4), *pods


def test_a_rolling_update_keeps_its_room(tmp_path):
    plan = plan_of(tmp_path, *deployment_on_four_nodes())

    assert plan["after"]["nodes"] == 2
    assert (
        "its room is needed for a rolling update of default/Deployment/web" in kept(plan).values()
    )
    assert plan_of(tmp_path, *deployment_on_four_nodes(), surge=False)["after"]["nodes"] == 1


@pytest.mark.parametrize(("replicas", "expected"), [("peak", 3), ("max", 3), ("current", 1)])
def test_an_autoscaler_without_history_keeps_room_for_its_maximum(tmp_path, replicas, expected):
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "maxReplicas": 10}
    hpa = {"kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"}, "spec": spec}

    plan = plan_of(tmp_path, *deployment_on_four_nodes(), hpa, surge=False, replicas=replicas)

    assert plan["after"]["nodes"] == expected
    assert sum(each["at_peak_only"] for each in plan["assignments"]) == (6 if expected == 3 else 0)


def test_a_pod_that_outgrows_its_node_moves(tmp_path):
    pods = replica("web-0", "n0", "1"), replica("db-0", "n0", "3", "db")
    usage = write_usage(tmp_path, 2, web=(2, 0.5))

    plan = plan_of(tmp_path, *nodes(3), *pods, usage=usage, strategy="peak")

    assert nodes_of(plan, "web") != nodes_of(plan, "db")
    assert (plan["after"]["nodes"], plan["after"]["unplaced"]) == (2, 0)


def test_a_pending_pod_gets_the_room_that_a_move_makes(tmp_path):
    plan = plan_of(tmp_path, *nodes(2), *one_on_each(2), pod("big", "4", owner="StatefulSet/big"))

    assert (plan["before"]["unplaced"], plan["after"]["unplaced"]) == (1, 0)
    assert [(each["action"], each["pod"]) for each in plan["steps"]] == [("evict", "default/web-0")]


@settings(max_examples=40)
@given(
    st.lists(st.lists(st.integers(1, 6), max_size=4), min_size=2, max_size=7),
    st.sampled_from(["none", "node", "zone"]),
)
def test_following_the_steps_gives_the_plan_and_place_agrees(tmp_path_factory, by_node, survive):
    folder = tmp_path_factory.mktemp("case")
    machines = [node(f"n{n}", "24", labels={ZONE: f"z{n % 3}"}) for n in range(len(by_node))]
    cpus = {f"p{n}-{i}": cpu for n, each in enumerate(by_node) for i, cpu in enumerate(each)}
    cpus["p0-last"] = 0
    homes = {name: f"n{name[1]}" for name in cpus}

    def pods():
        return [replica(name, homes[name], str(cpus[name]), name) for name in cpus]

    plan = plan_of(folder, *machines, *pods(), survive=survive)

    for removal in plan["removals"]:
        moved = {move["pod"].removeprefix("default/"): move["node"] for move in removal["moves"]}
        assert set(moved) == {name for name in homes if homes[name] == removal["node"]}
        homes |= moved
    assert {f"default/{name}": at for name, at in homes.items()} == {
        each["pod"]: each["node"] for each in plan["assignments"]
    }
    load = Counter()
    for name, at in homes.items():
        load[at] += cpus[name]
    assert max(load.values()) <= 24
    assert plan["after"]["lower_bound_cost"] <= plan["after"]["hourly_cost"]
    if survive != "none":
        left = [each for each in machines if each["metadata"]["name"] in kept(plan)]
        checked = tonnage.place(write_list(folder, *left, *pods()), survive=survive)
        assert checked.survival[0].survives == (not plan["exposures"])


def test_a_large_cluster_ends_near_its_bound_and_survives(tmp_path):
    cpus = {f"p{n}-{i}": (1, 2, 4)[(n + i) % 3] for n in range(300) for i in range(4)}
    pods = [
        replica(name, "n" + name[1:].split("-")[0], str(cpu), name) for name, cpu in cpus.items()
    ]

    plan = plan_of(tmp_path, *nodes(300, cpu="32", memory="64Gi"), *pods, survive="node")

    load = Counter()
    for each in plan["assignments"]:
        load[each["node"]] += cpus[each["pod"].removeprefix("default/")]
    fewest = sum(cpus.values()) / 32
    assert set(load) <= set(kept(plan))
    assert max(load.values()) <= 32
    assert fewest + 1 <= plan["after"]["nodes"] <= 1.1 * fewest
    assert (plan["exposures"], len(plan["removals"])) == ([], 300 - plan["after"]["nodes"])


def test_a_daemon_that_its_node_cannot_hold_is_reported(tmp_path):
    daemon = workload("agent", cpu="5", kind="DaemonSet")

    plan = plan_of(tmp_path, *nodes(1), *one_on_each(1), daemon)

    assert [each["pod"] for each in plan["unplaced"]] == ["default/agent-n0"]
    assert (nodes_of(plan, "web"), plan["nodes"][0]["allocated"]["cpu"]) == (["n0"], 0.25)


def many_small_and_some_large(folder):
    """Quarter-full nodes. Every tenth has a pod of a quarter of a node, and the rest are small."""
    sizes = {(n, i): 1 for n in range(200) for i in range(8) if n % 10} | {
        (n, 0): 8 for n in range(0, 200, 10)
    }
    pods = [replica(f"p{n}-{i}", f"n{n}", str(cpu), f"p{n}-{i}") for (n, i), cpu in sizes.items()]
    return plan_of(folder, *nodes(200, cpu="33", memory="64Gi"), *pods, survive="node")


def test_a_full_cluster_keeps_an_empty_spare_in_place_of_scattered_gaps(tmp_path, cli):
    plan = many_small_and_some_large(tmp_path)

    by_action = {action: [] for action in ("cordon", "drain", "remove-node", "uncordon")}
    for step in plan["steps"]:
        by_action[step["action"]] += step.get("nodes") or [step["node"]]
    [spare] = by_action["uncordon"]
    assert plan["steps"][-1]["action"] == "uncordon"
    assert by_action["cordon"] == by_action["drain"]
    assert set(by_action["drain"]) - set(by_action["remove-node"]) == {spare}
    assert [each["node"] for each in plan["removals"]] == by_action["remove-node"]
    assert spare not in {each["node"] for each in plan["assignments"]}
    assert kept(plan)[spare].endswith("so it stays as a spare")
    assert (plan["after"]["nodes"], plan["exposures"]) == (math.ceil(1600 / 33) + 1, [])
    text = " ".join(cli("plan", *tmp_path.iterdir(), "--verbose").out.split())
    assert f"The steps also drain {spare}" in text
    assert f"and remove all but {spare}" in " ".join(cli("plan", *tmp_path.iterdir()).out.split())


def test_a_revision_uncordons_the_nodes_that_are_pinned_but_none_that_was_cordoned(tmp_path):
    machines = [node("shut", unschedulable=True), *nodes(60)]
    cluster = cluster_of(tmp_path, *machines, *one_on_each(60), replica("db-0", "shut", app="db"))
    cluster.nodes = with_closed_nodes(cluster.nodes)
    pinned = {"shut": "stuck", "n1": "stuck"}
    terms = ConsolidationTerms(pinned=pinned, uncordons=True, cordoned=["shut", "n0", "n1", "n2"])

    layout = consolidate(ClusterSnapshot(cluster, cluster.nodes, cluster.pods), terms)

    assert ([each.node for each in layout.drains], layout.uncordoned) == (["n0", "n2"], ["n1"])
    assert {each.node: each.reason for each in layout.kept if each.pinned} == pinned


def test_no_node_is_drained_for_a_spare_where_none_goes_and_the_gaps_already_do(tmp_path):
    pods = [replica(f"p{n}-{i}", f"n{n}", "1", f"p{n}-{i}") for n in range(50) for i in range(32)]

    plan = plan_of(tmp_path, *nodes(50, cpu="33", memory="64Gi"), *pods, survive="node")

    assert (plan["steps"], plan["exposures"], plan["after"]["nodes"]) == ([], [], 50)
    assert not any("spare" in reason for reason in kept(plan).values())


def test_a_spare_is_drained_though_none_goes_where_that_covers_a_loss(tmp_path):
    pods = [replica(f"p{n}-{i}", f"n{n}", "1", f"p{n}-{i}") for n in range(49) for i in range(32)]
    pods += [replica(f"big-{i}", "n49", "16", f"big-{i}") for i in range(2)]

    plan = plan_of(tmp_path, *nodes(50, cpu="33", memory="64Gi"), *pods, survive="node")

    assert [each["action"] for each in plan["steps"]] == ["cordon", "drain", "uncordon"]
    assert (plan["removals"], plan["exposures"]) == ([], [])
