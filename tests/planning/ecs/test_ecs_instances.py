"""Plans for container instances, against counts worked out on paper."""

import json
import re

import pytest

import tonnage
from tests.saved_outputs.commands import EXAMPLES
from tests.support.auditing import deployment, ecs_policy, written
from tests.support.ecs_cluster import DISTINCT, homes, member_of, strategy

SMALL = "cpu=1,memory=8Gi,price=1"
PORT = {"portMappings": [{"containerPort": 80, "hostPort": 8080}]}
AWSVPC = {"networkMode": "awsvpc"}


def gpus(count):
    return {"resourceRequirements": [{"type": "GPU", "value": count}]}


@pytest.fixture
def catalog(tmp_path):
    path = tmp_path / "types.csv"
    path.write_text(
        "name,vcpu,memory_mib,arch,network_interfaces,max_pods,allocatable_cpu,allocatable_memory,"
        "usd_per_hour\n"
        "m5.large,2,8192,amd64,3,2,1000m,1000Mi,0.096\n"
        "c5.large,2,4096,amd64,3,2,1000m,1000Mi,0.085\n"
        "m6g.large,2,8192,arm64,3,2,1000m,1000Mi,0.077\n"
    )
    return path


@pytest.mark.parametrize(
    ("service", "instances"),
    [
        pytest.param({"count": 16, "cpu": 64}, 1, id="sixteen times 64 units fill a vCPU"),
        pytest.param({"count": 3, "cpu": 341}, 1, id="1023 units fit"),
        pytest.param({"count": 25, "cpu": 41, "mib": 64}, 2, id="1025 units do not"),
        pytest.param({"count": 128, "cpu": 0, "mib": 64}, 1, id="cpu 0 and no limit on tasks"),
        pytest.param({"count": 4, "cpu": 10, "task": {"cpu": "512"}}, 2, id="task cpu counts"),
        pytest.param({"count": 4, "task": {"memory": "4 GB"}}, 2, id="task memory counts"),
        pytest.param(
            {"count": 4, "mib": 8000, "container": {"memoryReservation": 2048}},
            1,
            id="the reservation counts before the limit",
        ),
        pytest.param({"count": 3, **DISTINCT}, 3, id="distinctInstance"),
        pytest.param({"count": 3, "container": PORT}, 3, id="a host port"),
        pytest.param({"count": 3, "container": PORT, "task": AWSVPC}, 1, id="awsvpc has own ports"),
    ],
)
def test_instances_needed(dump, service, instances):
    dump.service("web", **service)
    result = dump.plan(nodes=SMALL)
    assert (result.after.nodes, result.after.unplaced) == (instances, 0)
    assert result.after.hourly_cost == instances


def test_a_windows_task_has_no_size_of_its_own(dump):
    windows = {
        "cpu": "1024",
        "runtimePlatform": {"operatingSystemFamily": "WINDOWS_SERVER_2022_CORE"},
    }
    dump.service("web", 4, task=windows)
    assert dump.plan(nodes=f"{SMALL},label.kubernetes.io/os=windows").after.nodes == 1
    assert dump.plan(nodes=SMALL).after.unplaced == 4


def test_a_daemon_takes_its_share_of_every_new_instance(dump):
    dump.service("web", 6)
    dump.service("logs", 0, cpu=512, schedulingStrategy="DAEMON")
    result = dump.plan(nodes=SMALL)
    assert homes(result, "logs") == ["node-1", "node-2", "node-3"]


def test_gpus_are_counted(dump):
    dump.service("infer", 3, container=gpus("2"))
    assert dump.plan(nodes="cpu=32,memory=64Gi,gpu=4").after.nodes == 2
    assert dump.plan(nodes=SMALL).after.unplaced == 3


@pytest.mark.parametrize(
    ("steps", "landing"),
    [
        (("binpack cpu",), "busy"),
        (("binpack MEMORY",), "heavy"),
        (("spread attribute:ecs.availability-zone", "binpack cpu"), "heavy"),
        ((), "heavy"),
    ],
)
def test_a_drained_task_lands_by_its_own_strategy(dump, steps, landing):
    dump.instance("old", status="DRAINING")
    dump.instance("busy")
    dump.instance("heavy", zone="b")
    dump.service("compute", cpu=1024, on=["busy"], **member_of("ec2InstanceId == busy"))
    dump.service("cache", mib=3000, on=["heavy"], **member_of("ec2InstanceId == heavy"))
    dump.service("web", on=["old", "busy"], **strategy(*steps))
    (removal,) = dump.plan().removals
    assert (removal.node, [move.node for move in removal.moves]) == ("old", [landing])


def three_instances(dump, **web):
    for name, zone in zip(("i-1", "i-2", "i-3"), "abc", strict=True):
        dump.instance(name, zone=zone)
    dump.service("web", cpu=600, on=["i-1", "i-2", "i-3"], **web)


def test_a_daemon_goes_with_its_instance(dump):
    three_instances(dump)
    dump.service("logs", cpu=248, on=["i-1", "i-2", "i-3"], schedulingStrategy="DAEMON")
    result = dump.plan()
    assert (result.before.nodes, result.after.nodes, len(homes(result, "logs"))) == (3, 1, 1)
    assert result.savings.packing == pytest.approx(result.before.hourly_cost * 2 / 3)


@pytest.mark.parametrize("loss", ["node", "zone"])
def test_room_for_a_loss(dump, loss):
    three_instances(dump)
    result = dump.plan(survive=loss)
    assert (result.after.nodes, result.exposures) == (2, [])


@pytest.mark.parametrize(
    ("settings", "instances"),
    [
        ({}, 2),
        ({"deploymentConfiguration": {"minimumHealthyPercent": 50}}, 1),
        ({"deploymentConfiguration": {"minimumHealthyPercent": 90, "maximumPercent": 125}}, 2),
        ({"deploymentConfiguration": {"maximumPercent": 100}}, 1),
        ({"deploymentConfiguration": {"minimumHealthyPercent": 0, "strategy": "BLUE_GREEN"}}, 2),
        (DISTINCT, 8),
    ],
)
def test_room_for_a_deployment(dump, settings, instances):
    dump.service("web", 4, **settings)
    assert dump.plan(nodes=SMALL, surge=True).after.nodes == instances


def test_what_keeps_an_instance_is_said_in_ecs_words(dump):
    three_instances(dump, **DISTINCT)
    dump.definition("migrate")
    dump.task("migrate", "family:migrate", "i-3")
    reasons = {each.node: each.reason for each in dump.plan().kept}
    assert "run a task that it must stay away from" in reasons["i-1"]
    assert "standalone task" in reasons["i-3"]


@pytest.mark.parametrize(
    ("instance", "service"),
    [
        ({"attributes": {"ecs.cpu-architecture": "arm64"}}, {}),
        ({"attributes": {"ecs.os-type": "windows"}}, {}),
        ({"attributes": {"ecs.capability.external": ""}}, {"launchType": "EXTERNAL"}),
        ({"capacityProviderName": "x"}, {"capacityProviderStrategy": [{"capacityProvider": "x"}]}),
    ],
)
def test_a_task_keeps_to_its_kind_of_instance(dump, instance, service):
    dump.instance("plain")
    dump.instance("special", **instance)
    dump.service("pinned", on=["plain"], **member_of("ec2InstanceId == plain"))
    dump.service("web", on=["special"], **service)
    assert homes(dump.plan(), "web") == ["special"]


def test_task_groups_attract_and_repel(dump):
    three_instances(dump, **member_of("not(task:group == service:db)"))
    dump.instance("i-4")
    dump.service("db", on=["i-4"])
    dump.service("backup", 2, **member_of("task:group == service:db"))
    result = dump.plan()
    assert result.after.nodes == 2
    assert set(homes(result, "backup")) == set(homes(result, "db")) != set(homes(result, "web"))


@pytest.mark.parametrize("expression", ["runningTasksCount < 5", "attribute:a = b", "${WHERE}"])
def test_an_unresolved_expression_is_named_and_moves_nothing(dump, expression):
    three_instances(dump, **member_of(expression))
    dump.service("new", 1, **member_of(expression))
    result = dump.plan()
    assert (result.after.nodes, [each.pod for each in result.unplaced]) == (3, ["prod/new-0"])
    named = "outside the input" if expression.startswith("$") else expression
    for text in (result.unmodelled[0].what, result.unplaced[0].reason, result.kept[0].reason):
        assert named in text


def test_an_unknown_strategy_and_all_gpus_are_named(dump):
    dump.service("web", 1, **strategy("binpack disk"))
    dump.service("train", 1, container=gpus("ALL"))
    notes = "\n".join(map(str, dump.plan(nodes=f"{SMALL},gpu=8").unmodelled))
    assert "'binpack disk'" in notes
    assert "number of GPUs" in notes


def test_a_catalogue_type_registers_all_its_vcpus_and_most_of_its_memory(dump, catalog):
    # 95% of 8,192 MiB, less 256, is 7,526 MiB: eight times 940.
    dump.service("web", 8, mib=940)
    result = dump.plan(catalog=catalog)
    assert [node.node_type for node in result.nodes] == ["m5.large"]
    assert any("95% of its memory less 256 MiB" in each for each in result.assumptions)
    dump.definitions[0]["containerDefinitions"][0]["memory"] = 941
    assert dump.plan(catalog=catalog).after.nodes == 2


def test_a_catalogue_follows_constraints_and_architecture(dump, catalog):
    dump.service("web", 1, **member_of("attribute:ecs.instance-type =~ m5.* && attribute:a == b"))
    dump.service("arm", 1, task={"runtimePlatform": {"cpuArchitecture": "ARM64"}})
    types = {each.workload: each.node_type for each in dump.plan(catalog=catalog).assignments}
    assert types == {"prod/Service/web": "m5.large", "prod/Service/arm": "m6g.large"}


def test_todays_instances_give_way_to_a_cheaper_type(dump, catalog):
    dump.instance("big", vcpus=16, mib=60000)
    dump.service("web", on=["big"] * 4)
    result = dump.plan(catalog=catalog)
    assert [(node.node_type, node.zone) for node in result.nodes] == [("c5.large", "us-east-1a")]


def test_awsvpc_tasks_need_an_interface_each(dump, catalog):
    dump.service("web", 6, cpu=10, task=AWSVPC)
    assert dump.plan(catalog=catalog).after.nodes == 3
    assert dump.plan(nodes=f"{SMALL},ecs/network-interfaces=3").after.nodes == 2
    assert "awsvpc" in dump.plan(nodes=SMALL).unmodelled[0].what


def test_an_instance_is_not_assumed_to_have_more_interfaces_than_are_seen(dump):
    three_instances(dump, task=AWSVPC)
    assert dump.plan().after.nodes == 3
    for each in dump.instances:
        each["attributes"].append({"name": "ecs.awsvpc-trunk-id", "value": "t"})
    assert dump.plan().after.nodes == 1


@pytest.mark.parametrize("size", [{"cpu": 1024, "mib": 2048}, {"cpu": None, "mib": None}])
def test_the_patched_files_need_just_the_room_of_the_plan(dump, usage, cli, size):
    task = {} if size["cpu"] else {"cpu": "1024", "memory": "2048"}
    dump.service("web", 12, task=task, **size)
    history = usage(web=(0.2, 300))
    plan = "plan", dump.write(), "--nodes", SMALL, "-o", "json"
    result = cli(*plan, "--usage", history).json()
    assert result["before"]["nodes"] == 12 >= 2 * result["after"]["nodes"]
    assert sum(result["savings"].values()) == pytest.approx(12 - result["after"]["nodes"])
    assert result["replay"]["after"]["containers"] == 1
    assert cli(*plan, "--usage", history, "--write").status == 0
    assert json.loads((dump.folder / "web.json").read_text()) != dump.definitions[0]
    assert cli(*plan).json()["after"] == result["after"]


def test_a_definition_that_nothing_runs_gets_no_room(dump):
    dump.definition("spare", 1024)
    assert dump.plan(nodes=SMALL).after.nodes == 1
    dump.service("web", 1)
    result = dump.plan(nodes=SMALL)
    assert result.after.nodes == 1
    assert "TaskDefinition/spare" in result.skipped[0].reason


def test_an_autoscaled_service_gets_room_for_its_maximum_where_that_is_known(dump):
    dump.service("web", 4)
    dump.others.append(ecs_policy(50))
    result = dump.plan(nodes=SMALL)
    assert (result.after.nodes, "maximum" in result.unmodelled[0].what) == (1, True)
    dump.others.append({"ScalableTargets": [{"ResourceId": "service/prod/web", "MaxCapacity": 12}]})
    assert dump.plan(nodes=SMALL).after.nodes == 3


def test_inputs_that_cannot_be_planned(dump):
    dump.service("web", 1)
    with pytest.raises(tonnage.InputError, match="no container instances for prod/Service/web"):
        dump.plan()
    dump.instance("i-1")
    dump.instance("i-2", containerInstanceArn="arn:container-instance/test/i-2")
    with pytest.raises(tonnage.InputError, match=r"several ECS clusters \(prod, test\)"):
        dump.plan()
    written(dump.folder, deployment())
    with pytest.raises(tonnage.InputError, match=r"mixes ECS, .*Service/web.*Deployment/app"):
        dump.plan()


def test_a_container_without_advice_gets_room_for_its_use(dump, usage):
    dump.service("web", 4, cpu=128, mib=256, tags=[{"key": "tonnage/skip", "value": "true"}])
    history = usage(web=(0.45, 200))
    result = dump.plan(nodes=SMALL, usage=history)
    assert result.recommendations[0].cpu_request_cores is None
    assert (result.before.nodes, result.after.nodes) == (1, 2)


@pytest.mark.parametrize("command", ["plan", "recommend"])
def test_results_say_tasks_and_instances(dump, usage, cli, command):
    three_instances(dump)
    dump.service("huge", 1, cpu=8192)
    dump.fargate("api", 2, 1024, 2048)
    history = usage(web=(0.1, 200), api=(0.1, 200))
    text = cli(command, dump.write(), "--usage", history).out
    words = set(re.findall(r"(?<![-\w])(pod|node|task|instance)s?\b", text.lower()))
    assert words == {"task", "instance"}, text


def test_tasks_whose_definitions_are_absent_keep_their_instances():
    result = tonnage.plan(EXAMPLES / "ecs" / "cluster.yaml")

    assert (result.after.nodes, result.steps) == (result.before.nodes, [])
    assert all("task definition is not in the input" in each.reason for each in result.kept)
