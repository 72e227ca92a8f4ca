"""Manifests beside a dump are the sources of running pods, and add none."""

import pytest

import tonnage
from tests.support.auditing import written
from tests.support.builders import node, pod, workload, write_list

KAFKA = {
    "apiVersion": "kafka.strimzi.io/v1beta2",
    "kind": "Kafka",
    "metadata": {"name": "events", "namespace": "shop"},
    "spec": {"kafka": {"replicas": 1, "resources": {"requests": {"cpu": "1"}}}},
}


def within(namespace, made):
    made["metadata"]["namespace"] = namespace
    return made


def running(name, on, owner=None):
    return within("shop", pod(name, on=on, owner=owner)) | {"status": {"phase": "Running"}}


def dump(folder, *more):
    pods = [
        running("prod-web-0", "n0", "StatefulSet/prod-web"),
        running("events-kafka-0", "n1", "StrimziPodSet/events-kafka"),
        running("debug", "n2"),
    ]
    return write_list(folder, *(node(f"n{index}") for index in range(3)), *pods, *more)


@pytest.mark.parametrize(
    ("manifest", "left_out"),
    [
        (KAFKA, None),
        (KAFKA | {"apiVersion": "example.com/v1"}, "run as shop/StrimziPodSet/events-kafka"),
        (within("", workload("prod-web", kind="StatefulSet")), "run as shop/StatefulSet/prod-web"),
        (within("shop", workload("web", kind="StatefulSet")), "run as shop/StatefulSet/prod-web"),
        (within("staging", workload("prod-web", 3)), "no room: staging/Deployment/prod-web"),
        (workload("agent", kind="DaemonSet"), "no room: default/DaemonSet/agent"),
        (pod("smoke-test"), "no room: default/Pod/smoke-test"),
        (within("shop", workload("prod-web", 9, kind="StatefulSet")), None),
        (within("shop", pod("debug")), None),
    ],
)
def test_a_manifest_changes_no_answer(tmp_path, manifest, left_out):
    cluster, file = dump(tmp_path), written(tmp_path, manifest)
    alone, beside = (tonnage.plan(each, survive="none") for each in (cluster, [cluster, file]))
    assert beside.after == alone.after
    assert beside.assignments == alone.assignments
    for result in beside, tonnage.pack([cluster, file]), tonnage.profile([cluster, file]):
        hints = [each.reason for each in result.skipped if "--add" in each.reason]
        assert [left_out in each for each in hints] == ([True] if left_out else [])


def test_an_operators_resource_in_the_dump_counts_once(tmp_path):
    assert tonnage.plan(dump(tmp_path, KAFKA), survive="none").after.cpu_request_cores == 3


def test_missing_replicas_of_the_dumps_own_objects_still_count(tmp_path):
    wanted = within("shop", workload("prod-web", 2, kind="StatefulSet"))
    file = written(tmp_path, within("shop", workload("prod-web", 9, kind="StatefulSet")))
    result = tonnage.plan([dump(tmp_path, wanted), file], survive="none")
    assert result.after.cpu_request_cores == 4


def test_place_still_adds(tmp_path):
    result = tonnage.place(dump(tmp_path), add=written(tmp_path, workload("new", 2)))
    assert len(result.placements) == 2


def test_only_a_second_manifest_is_said_to_define_a_workload_again(tmp_path):
    web, debug = within("shop", workload("prod-web", kind="StatefulSet")), pod("debug")
    cluster = dump(tmp_path, web)
    first = write_list(tmp_path, web, within("shop", debug), name="first.json")
    second = write_list(tmp_path, web, name="second.json")

    def again(*files):
        return [each.file for each in tonnage.plan(files).skipped if "defined again" in each.reason]

    assert again(cluster, first) == []
    assert again(cluster, first, second) == [str(second)]
