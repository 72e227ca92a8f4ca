"""A plan holds room for what a pod uses, where its request stays below that."""

import pytest

import tonnage
from tests.support.builders import node, pod, workload, write_list
from tests.support.usage import series, write_usage


def excluded(made):
    made["metadata"]["annotations"] = {"tonnage/skip": "true"}
    return made


@pytest.mark.parametrize(("mib", "nodes"), [(500, 1), (6000, 3), (20_000, 1)])
def test_new_nodes_hold_what_an_excluded_workload_uses(tmp_path, mib, nodes):
    inputs = write_list(tmp_path, excluded(workload("web", 6, cpu="100m")))
    usage = write_usage(tmp_path, series(cpu=0.05, mib=mib, days=3))

    result = tonnage.plan(inputs, usage=usage, nodes="cpu=4,memory=16Gi")

    assert (result.after.nodes, result.after.unplaced, result.changes) == (nodes, 0, [])


@pytest.mark.parametrize(("in_use", "nodes"), [("1Gi", 1), ("7Gi", 2), ("12Gi", 3)])
def test_no_node_goes_that_the_dump_shows_to_be_needed(tmp_path, in_use, nodes):
    pods = [pod(f"web-{n}", "100m", on=f"n{n % 3}", owner="ReplicaSet/web") for n in range(4)]
    used = [{"name": "main", "usage": {"memory": in_use}}]
    metrics = [{"kind": "PodMetrics", "metadata": p["metadata"], "containers": used} for p in pods]
    inputs = write_list(tmp_path, *(node(f"n{n}") for n in range(3)), *pods, *metrics)

    result = tonnage.plan(inputs, survive="none", surge=False)

    assert (result.after.nodes, result.after.unplaced, result.changes) == (nodes, 0, [])
