import pytest

from tests.support.browser import column, section
from tests.support.builders import node, pod, workload, write_list
from tonnage.model.selectors import HOSTNAME, ZONE


@pytest.fixture
def place(cli, tmp_path):
    def run(items, *flags):
        return cli("place", write_list(tmp_path, *items), *flags, "-o", "json").json()

    return run


def homes(result):
    return {each["pod"].removeprefix("default/"): each["node"] for each in result["placements"]}


def apart(app):
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def test_the_advised_request_is_the_largest_that_fits(place):
    cluster = [node("a"), pod("old", "3300m", on="a")]
    [pending] = place([*cluster, pod("new", "1")])["pending"]
    assert pending["message"].startswith("0/1 nodes are available: 1 Insufficient cpu.")
    assert pending["advice"] == ["fits on a with 300m less CPU"]
    assert homes(place([*cluster, pod("new", "700m")])) == {"new": "a"}
    assert homes(place([*cluster, pod("new", "701m")])) == {"new": None}


def test_the_advised_move_makes_room(place):
    def cluster(**nodes):
        running = [pod(name, "2", on=on, owner="Job/j") for name, on in nodes.items()]
        return [node("a"), node("b"), *running, pod("big", "3")]

    [move] = place(cluster(x="a", y="b"))["pending"][0]["moves"]
    moved = {"x": "a", "y": "b", move["pod"].removeprefix("default/"): move["to_node"]}
    assert homes(place(cluster(**moved))) == {"big": move["from_node"]}


@pytest.mark.parametrize("rules", [{}, {"affinity": apart("web")}])
def test_headroom_is_the_most_that_scaling_can_place(place, rules):
    items = [node("a"), node("b", "7"), workload("web", 0, "1500m", **rules)]
    replicas = place(items, "--headroom")["headroom"][0]["replicas"]
    outcome = place(items, "--scale", f"web={replicas + 1}")["outcome"]
    assert (outcome["placed"], outcome["pending"]) == (replicas, 1)
    assert replicas == (2 if rules else 6)


def test_survival_agrees_with_removing_each_zone(place):
    nodes = [node("a", "8", labels={ZONE: "east"}), node("b", "4", labels={ZONE: "west"})]
    items = [*nodes, pod("large", "5", on="a"), pod("small", "2", on="b", owner="Job/small")]
    [survival] = place(items, "--survive", "zone")["survival"]
    assert [(f["lost"], f["pending"]) for f in survival["failures"]] == [
        ("east", ["default/large"])
    ]
    assert homes(place(items, "--remove-node", f"{ZONE}=east")) == {"large": None}
    assert homes(place(items, "--drain", "b")) == {"small": "a"}


def test_added_nodes_pay_for_their_daemons(place, tmp_path):
    items = [node("a"), pod("full", "4", on="a"), workload("agent", kind="DaemonSet")]
    added = write_list(tmp_path, workload("web", 4), name="web.json")
    result = place(items, "--add", added, "--nodes", "count=1,cpu=4,memory=16Gi")
    assert [each["pods"] for each in result["pending"]] == [["default/web-3"]]


def test_a_stateful_set_loses_its_highest_ordinals(place):
    pods = [pod(f"db-{n}", on="a", owner="StatefulSet/db") for n in (10, 2, 9)]
    notes = place([node("a"), *pods], "--scale", "db=2")["notes"]
    assert notes == ["Scaling down removes default/db-10."]


def test_each_pod_follows_the_profile_that_it_names(place):
    packing = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
    profiles = [{}, {"schedulerName": "packer", "pluginConfig": [packing]}]
    config = {"kind": "KubeSchedulerConfiguration", "profiles": profiles}
    waiting = [pod("p", "500m", "2Gi", schedulerName="packer"), pod("q", "500m", "2Gi")]
    result = place([config, node("a"), node("b"), pod("old", "2", "8Gi", on="b"), *waiting])
    assert (homes(result), result["unmodelled"]) == ({"p": "b", "q": "a"}, [])


def test_profiles_are_compared(place):
    items = [node("a"), node("b"), pod("p", memory="4Gi"), pod("q", memory="4Gi")]
    profiles = place(items, "--compare", "most-allocated")["profiles"]
    assert [each["nodes_in_use"] for each in profiles] == [2, 1]


def test_explain_gives_the_weighted_total(place):
    [placement] = place([node("a"), node("b", "500m"), pod("p", "1", "4Gi")], "--explain")[
        "placements"
    ]
    assert (placement["feasible"], placement["scores"]) == (["a"], {"a": 300 + 75 + 100})


def test_gates_and_what_is_not_modelled_are_named(place):
    quota = {"kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": {"pods": "1"}}}
    gated = pod("gated", schedulingGates=[{"name": "wait"}])
    odd = pod("odd", schedulerName="volcano", resourceClaims=[{"name": "gpu"}])
    result = place([node("a"), quota, gated, odd])
    assert homes(result) == {"odd": "a", "gated": None}
    named = " ".join(each["what"] for each in result["unmodelled"])
    assert all(word in named for word in ("volcano", "dynamic resource", "ResourceQuota"))


@pytest.mark.parametrize(("flags", "status"), [((), 0), (("--fail-on", "pending"), 1)])
def test_a_pending_victim_fails_only_when_asked(cli, tmp_path, flags, status):
    items = node("a"), pod("low", "3", on="a"), pod("high", "3", priority=5)
    outcome = cli("place", write_list(tmp_path, *items), *flags, "-o", "json")
    assert outcome.status == status
    decisions = [(each["node"], each["victims"]) for each in outcome.json()["placements"]]
    assert decisions == [("a", ["default/low"]), (None, [])]


@pytest.mark.parametrize(
    "flags",
    [("--scale", "nope=1"), ("--drain", "nope"), ("--survive", "nope"), ("--compare", "nope")],
)
def test_an_unknown_name_is_refused(cli, tmp_path, flags):
    outcome = cli("place", write_list(tmp_path, node("a"), pod("p")), *flags)
    assert outcome.status == 2
    assert flags[0] in outcome.err
    assert "nope" in outcome.err


def test_the_page_shows_names_as_text(cli, tmp_path, open_page):
    cli("place", write_list(tmp_path, node("a"), pod("<b>p")), "--html", tmp_path / "place.html")
    assert column(section(open_page(tmp_path / "place.html"), "Placements"), 0) == ["default/<b>p"]
