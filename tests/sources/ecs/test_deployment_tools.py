"""CDK's output and ecspresso's files."""

import json
from pathlib import Path

import pytest

import tonnage
from tests.support.auditing import ecs_service, fargate
from tests.support.patching import write_usage
from tonnage.sources.manifests import read_cluster

TEMPLATE = Path(__file__).with_name("App.template.json").read_text().replace('"web"', '"app"')
SERVICE = "WebService7F8A1763"
DEPLOYED = f"App-{SERVICE}-Xk3j9sLq2"
DEFINITION = fargate({"name": "app", "image": "a:{{ must_env `TAG` }}"}, cpu="1024", memory="2048")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def synthesise(**stacks):
    """`stacks` has each one's name by its artifact's id."""
    Path("cdk.out").mkdir()
    artifacts = {}
    for artifact, name in stacks.items():
        Path(f"cdk.out/{artifact}.template.json").write_text(TEMPLATE)
        properties = {"templateFile": f"{artifact}.template.json", "stackName": name}
        artifacts[artifact] = {"properties": properties}
    Path("cdk.out/manifest.json").write_text(json.dumps({"artifacts": artifacts}))
    return "cdk.out"


@pytest.mark.parametrize("name", [SERVICE, f"prod/{DEPLOYED}", f"prod/Service/{DEPLOYED}"])
def test_advice_names_the_construct_and_edits_nothing(name):
    result = tonnage.recommend(synthesise(App="App"), usage=write_usage(name), patches=True)
    [left] = result.patches.left_alone
    assert (result.recommendations[0].address, result.patches.files) == ("App/Web/TaskDef", {})
    assert "in App/Web/TaskDef set cpu to 1024, memory to 2048" in left.reason


def test_stacks_of_one_class_each_get_their_own_usage():
    usage = write_usage(f"c/Prod-App-{SERVICE}-aaaaaaaaaaaa")
    result = tonnage.recommend(synthesise(A1="Prod-App", B2="Test-App"), usage=usage)
    advised = {e.workload: e.cpu_request_cores is not None for e in result.recommendations}
    prod, test = (f"ecs/Service/{stack}-App-{SERVICE}" for stack in ("Prod", "Test"))
    assert advised == {prod: True, test: False}


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([f"prod/Other-{SERVICE}-aaaaaaaaaaaa"], "matches no workload"),
        ([f"prod/{DEPLOYED}", f"test/{DEPLOYED}"], "several deployments"),
    ],
)
def test_the_usage_of_another_deployment_is_not_taken(names, cause):
    with pytest.raises(tonnage.InputError, match=cause):
        tonnage.recommend(synthesise(App="App"), usage=write_usage(*names))


def test_a_template_stands_for_its_running_service_and_is_not_counted_twice():
    Path("live.json").write_text(
        json.dumps(ecs_service(DEPLOYED)) + json.dumps(DEFINITION | {"revision": 7})
    )
    [workload] = read_cluster(["live.json", synthesise(App="App")]).workloads
    assert workload.key == f"prod/Service/{DEPLOYED}"
    assert (workload.template.origin.address, workload.replicas) == ("App/Web/TaskDef", 3)


def running(name, cpu, memory, /, **container):
    definition = fargate({"name": "app", "image": "a", **container}, cpu=cpu, memory=memory)
    Path("live.json").write_text(
        json.dumps(ecs_service(name)) + json.dumps(definition | {"revision": 7})
    )
    return "live.json"


def test_a_stack_is_reviewed_against_the_service_that_it_made():
    result = tonnage.review(running(DEPLOYED, "2048", "8192"), head=synthesise(App="App"))
    [change] = result.changes
    assert change.workload == f"prod/Service/{DEPLOYED}"
    # The template's autoscaler keeps at least 6 tasks, where 3 run.
    before, after = 3 * (2 * 0.04048 + 8 * 0.004445), 6 * (4 * 0.04048 + 8 * 0.004445)
    assert result.hourly_cost_change == pytest.approx(after - before)


@pytest.mark.parametrize(
    ("size", "state"), [(("1024", "2048"), "applied"), (("4096", "8192"), "not-applied")]
)
def test_advice_for_a_stack_is_verified_against_the_service_that_it_made(size, state):
    advice = tonnage.recommend(synthesise(App="App"), usage=write_usage(SERVICE))
    Path("advice.json").write_text(advice.to_json())
    assert [e.state for e in tonnage.verify("advice.json", running(DEPLOYED, *size)).changes] == [
        state
    ]


def test_a_container_that_takes_its_task_s_new_size_counts_as_applied():
    written = fargate({"name": "app", "image": "a", "cpu": 4096}, cpu="4096", memory="8192")
    Path("task.json").write_text(json.dumps(written))
    Path("advice.json").write_text(
        tonnage.recommend("task.json", usage=write_usage("app")).to_json()
    )
    [change] = tonnage.verify("advice.json", running("web", "1024", "2048", cpu=1024)).changes
    assert (change.workload, change.state) == ("prod/Service/web", "applied")


def write_ecspresso(service):
    Path("task.json").write_text(json.dumps(DEFINITION))
    Path("service.json").write_text(json.dumps(service))
    Path("ecspresso.yml").write_text(
        "cluster: prod\nservice: web\nservice_definition: service.json\ntask_definition: task.json"
    )


@pytest.mark.parametrize(
    ("inputs", "key"),
    [
        (["."], "prod/Service/web"),
        (["ecspresso.yml"], "prod/Service/web"),
        (["service.json", "task.json"], "ecs/Service/app"),
    ],
)
def test_ecspresso_s_service_joins_its_task_definition(inputs, key):
    write_ecspresso({"desiredCount": 6, "launchType": "FARGATE"})
    result = tonnage.plan(inputs)
    assert ([each.workload for each in result.fargate], result.skipped) == ([key], [])
    assert result.after.hourly_cost == pytest.approx(6 * (0.04048 + 2 * 0.004445))


def test_a_count_that_ecspresso_leaves_alone_is_not_known():
    write_ecspresso({"launchType": "FARGATE"})
    assert "desired count" in read_cluster(["."]).skipped[0].reason


def test_a_service_file_alone_is_refused():
    write_ecspresso({"desiredCount": 6})
    with pytest.raises(tonnage.InputError, match=r"pass its ecspresso\.yml"):
        tonnage.audit("service.json")
