"""A gang starts whole or not at all, in every command."""

import pytest

import tonnage
from tests.support.autoscaled import node_pool, replayed, series, workload
from tests.support.builders import pod, pod_spec, write_list
from tests.support.gangs import (
    GPU,
    QUEUED,
    api_object,
    gpu_node,
    gpu_pod,
    job,
    job_set,
    leader_worker_set,
    pytorch_job,
    ray_job,
    volcano_job,
)

NODES = [gpu_node("g1"), gpu_node("g2")]
SYSTEM = pod("dns", on="g1", owner="DaemonSet/dns")


def placed(tmp_path, added, *others):
    cluster = write_list(tmp_path, *NODES, *others)
    return tonnage.place(cluster, add=[write_list(tmp_path, *added, name="added.json")])


@pytest.mark.parametrize(
    ("gang", "pods"),
    [
        (job(4), 0),
        (job(4, suspend=True), 0),
        (job(2, suspend=True), 2),
        (job(4, labels={}), 2),
        (pytorch_job(2), 0),
        (pytorch_job(1), 2),
        (job_set(2), 0),
        (ray_job(3), 0),
        (ray_job(2), 3),
        (volcano_job(4, 3), 0),
        (volcano_job(4, 2), 2),
        (leader_worker_set(2, 2), 2),
        (leader_worker_set(1, 3), 0),
    ],
)
def test_place_and_pack_start_a_gang_whole_or_not_at_all(tmp_path, gang, pods):
    assert placed(tmp_path, [gang]).outcome.placed == pods
    packed = tonnage.pack(write_list(tmp_path, *NODES, gang), tune_scheduler=False)
    assert packed.runs[0].placed == pods


def test_a_gang_that_does_not_fit_leaves_its_room_to_the_next(tmp_path):
    gangs = [job(3, name="a"), job(3, name="b"), job(2, name="c")]
    result = placed(tmp_path, gangs)
    assert [each.pod for each in result.placements if each.node] == ["default/c-0", "default/c-1"]
    assert result.pending[0].message.startswith("0/2 nodes are available: 2 Insufficient nvidia")
    [alone] = placed(tmp_path, gangs[:1]).pending
    assert alone.advice[0].endswith("with 3 pods or none, and there is room for 2")
    packed = tonnage.pack(write_list(tmp_path, *NODES, *gangs), assignments=True)
    assert list(packed.assignments.drop_nulls("node")["pod"]) == ["default/c-0", "default/c-1"]


def test_a_gang_evicts_only_if_all_of_it_then_fits(tmp_path):
    running = [gpu_pod(name, 8, on=name, priority=0) for name in ("g1", "g2")]
    for pods, evicted in ((3, 0), (2, 2)):
        result = placed(tmp_path, [job(pods, spec={"priority": 10})], *running)
        assert result.outcome.evicted == evicted


def test_a_job_that_a_dump_shows_as_queued_is_pending(tmp_path):
    result = tonnage.place(write_list(tmp_path, *NODES, SYSTEM, job(2, suspend=True)))
    assert (result.outcome.placed, result.outcome.pending) == (0, 2)
    assert "held by Kueue" in result.pending[0].message


@pytest.mark.parametrize(("queued", "kept"), [([2], 2), ([1], 1), ([1, 2, 2, 2], 2), ([], 0)])
def test_a_plan_keeps_what_queued_jobs_wait_for_and_buys_nothing_for_them(tmp_path, queued, kept):
    jobs = [job(pods, suspend=True, name=f"j{n}") for n, pods in enumerate(queued)]
    paused = job(2, suspend=True, labels={})
    result = tonnage.plan(write_list(tmp_path, *NODES, SYSTEM, paused, *jobs), survive="none")
    assert (result.after.nodes, result.after.unplaced) == (kept, 0)
    assert all("waits in the queue team" in each.reason for each in result.kept)


def test_a_plan_keeps_the_nodes_of_a_queued_jobs_flavors(tmp_path):
    def kueue(kind, name, **spec):
        return api_object("kueue.x-k8s.io/v1beta2", kind, spec, name)

    taint, models = {"key": GPU, "effect": "NoSchedule"}, ("h100", "a100")
    nodes = [gpu_node(each, labels={"model": each}) for each in ("t4", *models)]
    items = [each | {"spec": {"taints": [taint]}} for each in nodes]
    tolerations = [{"key": GPU, "operator": "Exists"}]
    items += [
        kueue("ResourceFlavor", m, nodeLabels={"model": m}, tolerations=tolerations) for m in models
    ]
    flavors = [{"name": m, "resources": [{"name": GPU, "nominalQuota": 8}]} for m in models]
    groups = [{"coveredResources": [GPU], "flavors": flavors}]
    items.append(kueue("ClusterQueue", "all", namespaceSelector={}, resourceGroups=groups))
    items += [kueue("LocalQueue", "team", clusterQueue="all"), job(1, suspend=True)]
    result = tonnage.plan(write_list(tmp_path, *items), survive="none")
    assert [each.node for each in result.removals] == ["t4"]


@pytest.mark.parametrize(("count", "nodes", "unplaced"), [("", 4, 0), ("count=3,", 0, 4)])
def test_a_plan_buys_nodes_for_a_whole_gang_or_none(tmp_path, count, nodes, unplaced):
    path = write_list(tmp_path, pytorch_job(3))
    result = tonnage.plan(path, nodes=f"{count}cpu=96,memory=768Gi,gpu=8", survive="none")
    assert (result.after.nodes, result.after.unplaced) == (nodes, unplaced)


@pytest.mark.parametrize(("cpu_limit", "pending"), [(100, 0), (9, 3)])
def test_a_replay_starts_a_gang_whole_or_not_at_all(tmp_path, cpu_limit, pending):
    spec = {"parallelism": 3, "template": {"spec": pod_spec("3")}}
    gang = api_object("batch/v1", "Job", spec, labels=QUEUED)
    items = [node_pool(limits={"cpu": cpu_limit}), workload("web"), gang]
    assert series(replayed(tmp_path, items, {"web": [1, 1]}), "pending") == [pending] * 2
