"""A repository with a folder for each environment."""

import json
from pathlib import Path

import pytest

from tests.support.builders import container, pod, workload, write_list
from tests.support.patching import write_usage

UNSETTLED = "pass only the file to edit"


def web(cpu="4", image="app:1", replicas=1):
    made = workload("web", containers=[container("app", cpu, "1Gi") | {"image": image}])
    made["spec"]["replicas"] = replicas
    return made


def autoscaler(percent, most=9):
    target = {"type": "Utilization", "averageUtilization": percent}
    spec = {
        "scaleTargetRef": {"kind": "Deployment", "name": "web"},
        "maxReplicas": most,
        "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
    }
    kind = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler"}
    return kind | {"metadata": {"name": "web"}, "spec": spec}


def save(name, *objects):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("\n".join(json.dumps(each, indent=1) for each in objects))


def dump(*objects):
    return write_list(Path(), *(e | {"metadata": e["metadata"] | {"uid": "1"}} for e in objects))


@pytest.fixture
def patches(cli):
    def run(*inputs, name="web"):
        usage = ["--usage", write_usage(name), "--strategy", "peak"]
        return cli("recommend", *inputs, *usage, "--diff", "-o", "json").json()["patches"]

    return run


def edited(patches):
    return {change["file"] for change in patches["changes"]}


@pytest.mark.parametrize("other", [web(cpu="2"), web(image="app:2"), web(replicas=3)])
@pytest.mark.parametrize("folder", ["dev", "staging"])
def test_the_definition_that_matches_the_cluster_is_edited(patches, other, folder):
    save("repo/prod/web.json", web())
    save(f"repo/{folder}/web.json", other)
    assert edited(patches(dump(web()), "repo")) == {"repo/prod/web.json"}


def test_running_pods_settle_it_too(patches):
    save("repo/prod/web.json", web())
    save("repo/staging/web.json", web(cpu="2"))
    running = [*web()["spec"]["template"]["spec"]["containers"], container("istio-proxy")]
    replica = pod("web-0", on="n", owner="Deployment/web", containers=running)
    pods = write_list(Path(), replica | {"status": {"phase": "Running"}})
    assert edited(patches(pods, "repo")) - {None} == {"repo/prod/web.json"}


@pytest.mark.parametrize(
    ("running", "staging"),
    [
        (None, web(cpu="2")),
        (web(), web()),
        (web(cpu="3"), web(cpu="2")),
        (web(image="app:2"), web(cpu="2", image="app:2")),
    ],
)
def test_none_is_edited_where_the_cluster_does_not_settle_it(patches, running, staging):
    save("repo/prod/web.json", web())
    save("repo/staging/web.json", staging)
    found = patches(*([dump(running)] if running else []), "repo")
    assert not found["changes"]
    assert "also defined in repo/prod/web.json" in found["left_alone"][0]["reason"]
    assert UNSETTLED in found["left_alone"][0]["reason"]
    assert edited(patches("repo/prod")) == {"repo/prod/web.json"}


def test_another_environments_autoscaler_is_not_used(patches):
    save("repo/prod/web.json", web())
    save("repo/staging/web.json", web(cpu="2"))
    save("repo/staging/hpa.json", autoscaler(10))
    cluster = dump(web())
    assert patches(cluster, "repo") == patches(cluster, "repo/prod")


def test_the_autoscaler_that_matches_the_cluster_is_used(patches):
    save("repo/base/web.json", web())
    save("repo/prod/hpa.json", autoscaler(10))
    save("repo/staging/hpa.json", autoscaler(20))
    found = patches(dump(web(), autoscaler(10)), "repo")
    assert edited(found) == {"repo/base/web.json", "repo/prod/hpa.json"}
    assert "its autoscaler is also defined" in patches("repo")["left_alone"][0]["reason"]


def test_ecs_edits_the_task_definition_that_the_service_runs(patches):
    def definition(memory):
        return {"family": "web", "containerDefinitions": [{"name": "app", "memory": memory}]}

    save("repo/prod/task.json", definition(4096))
    save("repo/staging/task.json", definition(2048))
    save("service.json", {"serviceName": "web", "taskDefinition": "web:7", "desiredCount": 1})
    save("described.json", {"taskDefinition": definition(4096) | {"revision": 7}})
    found = patches("service.json", "described.json", "repo", name="Service/web")
    assert edited(found) == {"repo/prod/task.json"}
    assert not patches("service.json", "repo", name="Service/web")["changes"]


def test_compose_edits_the_last_named_override_and_none_of_a_folder(patches):
    save("compose.json", {"services": {"app": {"image": "app"}}})
    for name in ("prod", "staging"):
        save(f"compose.{name}.json", {"services": {"app": {"mem_limit": "4g"}}})
    named = patches("compose.json", "compose.prod.json", "compose.staging.json", name="app")
    assert "compose.staging.json" in edited(named)
    found = patches(".", name="app")
    assert not found["changes"]
    assert UNSETTLED in found["left_alone"][-1]["reason"]
    assert "compose.prod.json" in edited(patches("compose.json", "compose.prod.json", name="app"))
