"""`place` says why Kueue holds a job."""

import pytest

import tonnage
from tests.support import gangs
from tests.support.builders import write_list
from tests.support.gangs import CREATED, STARTED, gpu_node
from tests.support.kueue import cluster_queue, local_queue, workload

PODS = {"others": ("cpu", "memory")}
NODES = [gpu_node(name) for name in "abc"]
RUNNING = workload("old", times=(CREATED, STARTED), priority=-1)


def messages(folder, *items, **options):
    result = tonnage.place(write_list(folder, *NODES, local_queue("team"), *items), **options)
    return {each.message.removeprefix("train is held by Kueue: ") for each in result.pending}


@pytest.mark.parametrize(
    ("items", "reason"),
    [
        ([cluster_queue("team", 8, **PODS)], "asks 16 GPUs, team has 8"),
        ([cluster_queue("team", 20, **PODS), RUNNING], "asks 16 GPUs, team has 12 free"),
        (
            [cluster_queue("team", 20, **PODS), gangs.job(1, name="old")],
            "asks 16 GPUs, team has 12 free",
        ),
        (
            [cluster_queue("team", 20, own="LowerPriority", **PODS), RUNNING],
            "asks 16 GPUs, team has 12 free; it starts once it has preempted default/old",
        ),
        ([cluster_queue("team", 16)], "asks for cpu, which team does not cover"),
        ([cluster_queue("other", 16)], "the ClusterQueue team is not in the input"),
        (
            [cluster_queue("team", 8, **PODS), cluster_queue("idle", 8, **PODS)],
            "team has the quota for it, by the objects in the input",
        ),
    ],
)
def test_the_reason_comes_from_the_quotas(tmp_path, items, reason):
    assert messages(tmp_path, gangs.job(2, suspend=True), *items) == {reason}


def test_a_strict_queue_holds_what_is_behind_its_head(tmp_path):
    queue = cluster_queue("team", 20, queueingStrategy="StrictFIFO", **PODS)
    jobs = [gangs.job(2, suspend=True, name="first"), gangs.job(1, suspend=True)]
    assert "team is StrictFIFO, and default/first is ahead of it" in messages(
        tmp_path, queue, RUNNING, *jobs
    )


@pytest.mark.parametrize("suspend", [True, False])
@pytest.mark.parametrize(("pods", "held"), [(1, set()), (2, {"asks 16 GPUs, team has 12 free"})])
def test_a_job_that_is_tried_needs_quota_too(tmp_path, suspend, pods, held):
    added = write_list(tmp_path, gangs.job(pods, suspend=suspend), name="job.json")
    assert messages(tmp_path, cluster_queue("team", 20, **PODS), RUNNING, add=added) == held
