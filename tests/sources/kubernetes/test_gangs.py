import pytest

import tonnage
from tests.support.builders import cluster_of, pod, write_list
from tests.support.gangs import (
    CREATED,
    ENDED,
    QUEUED,
    STARTED,
    api_object,
    condition,
    job,
    job_set,
    leader_worker_set,
    pytorch_job,
    ray_cluster_spec,
    ray_job,
    volcano_job,
)
from tonnage.model.replicas import new_replicas
from tonnage.sources.manifests import read_cluster


@pytest.mark.parametrize(
    ("written", "counts", "minimum"),
    [
        (job(4), [4], 4),
        (job(4, suspend=True), [4], 4),
        (pytorch_job(3), [1, 3], 4),
        (pytorch_job(3, spec={"elasticPolicy": {"minReplicas": 1}}), [1, 3], 2),
        (job_set(2), [1, 2], 3),
        (ray_job(2), [1, 2, 1], 3),
        (leader_worker_set(3, 2), [2], 2),
        (volcano_job(5, 3), [5], 3),
    ],
)
def test_a_gang_has_its_roles_and_minimum(tmp_path, written, counts, minimum):
    cluster = cluster_of(tmp_path, written)
    [gang] = cluster.gangs.values()
    assert ([role.count for role in gang.roles], gang.minimum) == (counts, minimum)
    assert {each.gang.key for each in cluster.workloads} == {gang.key}
    assert all(role.pod.spec.priority == 0 for role in gang.roles)


@pytest.mark.parametrize(
    "written",
    [
        job(4, labels={}),
        {**pytorch_job(3), "apiVersion": "example.com/v1"},
        api_object("ray.io/v1", "RayCluster", ray_cluster_spec(2)),
    ],
)
def test_other_objects_are_no_gang(tmp_path, written):
    cluster = cluster_of(tmp_path, written)
    assert cluster.workloads
    assert not cluster.gangs


@pytest.mark.parametrize(
    "written",
    [
        job(2, startTime=STARTED, conditions=[condition("Failed", ENDED)]),
        pytorch_job(1, startTime=STARTED, conditions=[condition("Succeeded", ENDED)]),
        job_set(
            1, conditions=[condition("Suspended", STARTED, "False"), condition("Completed", ENDED)]
        ),
        ray_job(1, startTime=STARTED, endTime=ENDED, jobDeploymentStatus="Complete"),
        volcano_job(
            2,
            2,
            conditions=[{"status": "Running", "lastTransitionTime": STARTED}],
            state={"phase": "Completed", "lastTransitionTime": ENDED},
        ),
    ],
)
def test_a_gang_that_has_ended_has_its_times_and_wants_no_pod(tmp_path, written):
    cluster = cluster_of(tmp_path, written)
    [gang] = cluster.gangs.values()
    assert (gang.created, gang.started, gang.ended) == (CREATED, STARTED, ENDED)
    assert {each.replicas for each in cluster.workloads} == {0}


def test_a_queued_job_set_keeps_its_roles_beside_its_suspended_jobs(tmp_path):
    labels = QUEUED | {"kueue.x-k8s.io/priority-class": "high"}
    owner = job_set(2, suspend=True, labels=labels)
    cluster = cluster_of(tmp_path, owner, job(2, suspend=True, name="train-0", owner=owner))
    [gang] = cluster.gangs.values()
    assert (gang.queued, gang.queue, gang.priority_class) == (True, "team", "high")
    assert [gang.count_of(each.key) for each in cluster.workloads] == [1, 2]


def test_a_ray_job_and_its_cluster_count_once(tmp_path):
    owner = ray_job(2)
    made = api_object("ray.io/v1", "RayCluster", ray_cluster_spec(2), "train-x", QUEUED, owner)
    assert sum(each.replicas for each in cluster_of(tmp_path, owner, made).workloads) == 3
    cluster = cluster_of(tmp_path, owner, made, pod("head", owner="RayCluster/train-x"))
    assert list(cluster.gangs) == [cluster.pods[0].gang] == ["default/RayJob/train"]


def test_each_group_of_a_leader_worker_set_is_a_gang(tmp_path):
    [workload] = cluster_of(tmp_path, leader_worker_set(2, 3)).workloads
    assert [each.gang[-2:] for each in new_replicas(workload, 6)] == ["#0"] * 3 + ["#1"] * 3


def test_pods_name_their_pod_group(tmp_path):
    group = api_object("scheduling.x-k8s.io/v1alpha1", "PodGroup", {"minMember": 2})
    pods = [pod(name, labels={"scheduling.x-k8s.io/pod-group": "train"}) for name in "abc"]
    for objects, minimum in (([group, *pods], 2), (pods, 3)):
        cluster = cluster_of(tmp_path, *objects, pod("other"))
        assert [bool(cluster.gang_of(each)) for each in cluster.pods] == [True] * 3 + [False]
        assert [(each.size, each.minimum) for each in cluster.gangs.values()] == [(3, minimum)]


def test_a_snapshot_keeps_gangs_and_none_of_their_secrets(tmp_path):
    ray = ray_job(2, name="ray", startTime=STARTED)
    ray["spec"]["runtimeEnvYAML"] = "env_vars: {TOKEN: hunter2}"
    head = ray["spec"]["rayClusterSpec"]["headGroupSpec"]
    head["rayStartParams"] = {"redis-password": "hunter2"}
    head["template"]["spec"]["containers"][0]["env"] = [{"name": "TOKEN", "value": "hunter2"}]
    trainer = {"numNodes": 3, "resourcesPerNode": {"limits": {"cpu": 2}}, "args": ["hunter2"]}
    objects = [
        ray,
        api_object("trainer.kubeflow.org/v1alpha1", "TrainJob", {"trainer": trainer}),
        api_object("scheduling.volcano.sh/v1beta1", "PodGroup", {"minMember": 2}),
        *(job_set(2, suspend=True, labels=QUEUED), pytorch_job(3), job(2, suspend=True)),
        *(leader_worker_set(3, 2), volcano_job(5, 3)),
    ]
    path, saved = write_list(tmp_path, *objects), tmp_path / "saved.json"
    tonnage.snapshot(path, to=saved)

    def gangs(file):
        return {
            key: [gang.minimum, gang.groups, gang.queued, gang.created, gang.started]
            + [
                (r.pod.name, r.count, r.pod.spec.requests(), r.pod.spec.scheduler)
                for r in gang.roles
            ]
            for key, gang in read_cluster([file]).gangs.items()
        }

    assert gangs(saved) == gangs(path)
    assert len(gangs(path)) == len(objects)
    assert "hunter2" not in saved.read_text()
