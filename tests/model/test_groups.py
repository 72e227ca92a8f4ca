import pytest

import tonnage
from tonnage.model.workload import group_of
from tonnage.sources.manifests import read_cluster

KUBERNETES = """\
kind: Job
metadata:
  name: train
  namespace: ml
  labels: {team: vision, kueue.x-k8s.io/queue-name: gpus}
  annotations: {meta.helm.sh/release-name: trainer, example.com/token: hunter2}
spec:
  template:
    metadata: {labels: {team: stale, app: train}}
    spec: {containers: [{name: main, image: main}]}
"""
OTHERS = {
    "custom resource": """\
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: web, labels: {team: vision}}
spec: {template: {spec: {containers: [{name: main, image: main}]}}}
""",
    "pod with no controller in the input": """\
kind: Pod
metadata:
  name: web-0
  labels: {team: vision}
  ownerReferences: [{kind: StatefulSet, name: web, controller: true}]
spec: {containers: [{name: main, image: main}]}
""",
    "Compose": "services: {web: {image: web, labels: [team=vision]}}",
    "ECS": """\
family: web
containerDefinitions: [{name: main, image: main}]
tags: [{key: team, value: stale}]
---
{serviceName: web, taskDefinition: web, tags: [{key: team, value: vision}]}
""",
}


def saved(tmp_path, text):
    (tmp_path / "file.yaml").write_text(text)
    return tmp_path / "file.yaml"


@pytest.mark.parametrize("through_snapshot", [False, True])
def test_a_workload_keeps_its_own_labels_and_no_secret(tmp_path, through_snapshot):
    path = saved(tmp_path, KUBERNETES)
    if through_snapshot:
        path = tonnage.snapshot(path, to=tmp_path / "snapshot.json").file
    [job] = read_cluster([path]).workloads
    assert job.annotations == {"meta.helm.sh/release-name": "trainer"}
    keys = "team", "app", "kueue.x-k8s.io/queue-name", "tier"
    assert [group_of(job, f"label:{key}") for key in keys] == ["vision", "train", "gpus", "(none)"]
    assert group_of(job, "namespace") == "ml"


@pytest.mark.parametrize("name", OTHERS)
def test_every_format_has_labels(tmp_path, name):
    [workload] = read_cluster([saved(tmp_path, OTHERS[name])]).workloads
    assert group_of(workload, "label:team") == "vision"
    assert workload.annotations == {}


@pytest.mark.parametrize("by", ["team", "label:"])
def test_an_unknown_grouping_is_refused(tmp_path, by):
    [job] = read_cluster([saved(tmp_path, KUBERNETES)]).workloads
    with pytest.raises(tonnage.InputError, match="use namespace or label:KEY"):
        group_of(job, by)
