"""Plans for untidy clusters, judged by a checker that shares no code with tonnage."""

import copy

import pytest

import tonnage
from tests.support.check_plan import catalog_faults, faults_of
from tests.support.hazards import HAZARDS, tie
from tests.support.messy_cluster import catalog_rows, write_cluster
from tests.support.messy_plans import SMALL_CLUSTER_NODES, checked_plans, plan_of


@pytest.mark.parametrize("seed", [1, 48])
def test_no_plan_has_a_fault(tmp_path, seed):
    checked = checked_plans(tmp_path, SMALL_CLUSTER_NODES, seed)
    assert [faults for _, faults in checked] == [{}, {}]


def test_a_plan_with_spares_has_no_fault(tmp_path):
    items, usage = write_cluster(tmp_path, 70, 4, ()), tmp_path / "usage.parquet"

    plan = tonnage.plan(tmp_path / "cluster.json", usage=usage, patches=True).to_dict()

    assert any(each["reason"].endswith("as a spare") for each in plan["kept"])
    assert faults_of(items, plan) == {}
    assert "run its cordon steps yourself" in plan["patches"]["notes"][0]


def test_no_node_is_bought_for_pods_that_would_wait_anyway(tmp_path):
    write_cluster(tmp_path, SMALL_CLUSTER_NODES, 82, ())

    plain, offered = (plan_of(tmp_path, catalog=catalog) for catalog in (False, True))

    assert len(offered["unplaced"]) == len(plain["unplaced"]) > 0
    assert not [step for step in offered["steps"] if step["action"] == "add-node"]


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    without = (*HAZARDS, "memory", "batch", "windows", "arm", "gpu", "notready", "cordoned")
    return write_cluster(folder, 14, 1, without), plan_of(folder, catalog=False)


def named(items, name):
    return next(each for each in items if each["metadata"]["name"] == name)


def a_move(plan):
    """A Deployment's pod that is evicted, as its app and the node that it lands on."""
    moved = {move["pod"] for removal in plan["removals"] for move in removal["moves"]}
    rows = (row for row in plan["assignments"] if "/Deployment/" in row["workload"])
    row = next(row for row in rows if row["pod"] in moved)
    return row["workload"].rpartition("/")[2], row["node"]


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("host-path", "with hostPath data"),
        ("empty-dir", "with emptyDir data"),
        ("do-not-disrupt", "marked do-not-disrupt"),
        ("scheduler", "of another scheduler"),
        ("device-claim", "with device claims"),
        ("gang", "of a gang"),
        ("two-budgets", "under two budgets"),
    ],
)
def test_the_checker_sees_a_pod_that_must_stay(sound, name, fault):
    items, plan = copy.deepcopy(sound)
    tie(items, a_move(plan)[0], name)
    assert f"evicts a pod {fault}" in faults_of(items, plan)


@pytest.mark.parametrize(
    ("part", "change", "fault"),
    [
        ("spec", {"unschedulable": True}, "pod lands on a node that takes none"),
        ("metadata", {"deletionTimestamp": "now"}, "pod lands on a node that takes none"),
        ("status", {"allocatable": {"cpu": "1", "memory": "1Gi", "pods": "9"}}, "node overfull"),
    ],
)
def test_the_checker_sees_a_node_that_cannot_take_a_pod(sound, part, change, fault):
    items, plan = copy.deepcopy(sound)
    named(items, a_move(plan)[1])[part] |= change
    assert fault in faults_of(items, plan)


def test_the_checker_sees_a_drain_with_no_room_and_a_loss_with_no_cover(sound):
    items, plan = copy.deepcopy(sound)
    for row in plan["nodes"]:
        named(items, row["node"])["status"]["allocatable"]["pods"] = "3"
    assert faults_of(items, plan).keys() >= {
        "a step has no room",
        "loss of a node is not covered, and not listed",
    }


def test_the_checker_sees_a_new_node_that_is_not_real(sound):
    items, plan = copy.deepcopy(sound)
    step = {"action": "add-node", "description": "Add", "node": "new", "pool": "", "zone": "eu-1a"}
    step |= {"node_type": "c.4", "taints": [], "allocatable": {"cpu": 4000, "pods": 58}}
    step["labels"] = named(items, "general-0000")["metadata"]["labels"]
    plan["steps"].append(step)
    assert faults_of(items, plan, catalog_rows()).keys() >= {
        "new node has no pool",
        "new node has a label that is not its own",
        "new node offers more than its type",
    }


def test_the_checker_sees_a_catalogue_that_costs_more(sound):
    _, plan = sound
    dearer = plan | {"after": {"hourly_cost": plan["after"]["hourly_cost"] + 0.01}}
    assert catalog_faults(dearer, plan)
    assert not catalog_faults(plan, plan)
