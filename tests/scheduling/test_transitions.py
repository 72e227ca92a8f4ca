"""Pods that are being resized, and pods that have been nominated for a node."""

import pytest

import tonnage
from tests.support.builders import node, pod, write_list


def resizing(wanted, actual, reason=None):
    status = {"name": "main", "resources": {"requests": {"cpu": actual, "memory": "1Gi"}}}
    conditions = [{"type": "PodResizePending", "status": "True", "reason": reason}] * bool(reason)
    made = pod("db", wanted, on="a", owner="ReplicaSet/db")
    return made | {"status": {"containerStatuses": [status], "conditions": conditions}}


def nominee(cpu, **spec):
    return pod("nominee", cpu, priority=10, **spec) | {"status": {"nominatedNodeName": "b"}}


def victim():
    made = pod("victim", "2", on="b", priority=0)
    made["metadata"]["deletionTimestamp"] = "2025-01-01T00:00:00Z"
    condition = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    return made | {"status": {"conditions": [condition]}}


def outcome(result):
    return {each.pod.removeprefix("default/"): each.node for each in result.placements}


@pytest.mark.parametrize(
    ("db", "fits"),
    [
        (resizing("1", "3"), False),
        (resizing("3", "1", "Deferred"), False),
        (resizing("9", "1", "Infeasible"), True),
        (resizing("1", "1000m"), True),
    ],
)
def test_a_resizing_pod_holds_the_larger_size_unless_that_is_refused(tmp_path, db, fits):
    dump, saved = write_list(tmp_path, node("a"), db, pod("new", "2")), tmp_path / "snapshot.json"
    tonnage.snapshot(dump, to=saved)

    for path in (dump, saved):
        assert outcome(tonnage.place(path)) == {"new": "a" if fits else None}


def test_a_drained_pod_starts_again_at_the_size_in_its_spec(tmp_path):
    path = write_list(tmp_path, node("a"), node("b", "2"), resizing("1", "3"))

    assert outcome(tonnage.place(path, drain=["a"])) == {"db": "b"}


def test_a_nominee_takes_its_node_though_an_older_pod_or_a_better_node_is_there(tmp_path):
    older = pod("older", "3", priority=10, nodeSelector={"kubernetes.io/hostname": "b"})
    path = write_list(tmp_path, node("a", "64", "256Gi"), node("b"), older, nominee("3"))

    assert outcome(tonnage.place(path)) == {"older": None, "nominee": "b"}


def test_a_nominee_waits_for_its_victim_and_keeps_lesser_pods_off(tmp_path):
    path = write_list(tmp_path, node("b"), victim(), nominee("3"), pod("small", "1", priority=0))

    result = tonnage.place(path)

    assert outcome(result) == {"nominee": None, "small": None}
    assert result.pending[0].message.endswith("due to a terminating pod on the nominated node.")
    assert "waits for default/victim" in result.pending[0].advice[0]
    assert result.pending[1].advice == ["b would need 2 more CPU"]


def test_a_nominee_that_cannot_use_its_node_gives_it_up(tmp_path):
    stuck = nominee("3", nodeSelector={"gone": "yes"})
    path = write_list(tmp_path, node("b"), victim(), stuck, pod("small", "1", priority=0))

    assert outcome(tonnage.place(path)) == {"nominee": None, "small": "b"}


def test_a_higher_priority_ignores_a_nomination(tmp_path):
    path = write_list(tmp_path, node("b"), nominee("3"), pod("urgent", "3", priority=20))

    assert outcome(tonnage.place(path)) == {"urgent": "b", "nominee": None}
