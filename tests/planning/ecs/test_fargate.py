"""Fargate's cost, against the published rates multiplied out by hand."""

import json

import boto3
import pytest

import tonnage
from tests.support.auditing import ecs_policy
from tests.support.aws import start_moto

VCPU, GB = 0.04048, 0.004445


@pytest.mark.parametrize(
    ("platform", "hourly"),
    [
        ({}, 0.14811),
        ({"cpuArchitecture": "ARM64"}, 0.1185),
        ({"operatingSystemFamily": "WINDOWS_SERVER_2022_CORE"}, 0.3083265),
    ],
)
def test_three_tasks_of_a_vcpu_and_2_gb(dump, platform, hourly):
    dump.fargate("web", 3, 1024, 2048, task={"runtimePlatform": platform})
    result = dump.plan()
    assert (result.after.nodes, result.after.unplaced, result.nodes) == (0, 0, [])
    assert result.before.hourly_cost == result.after.hourly_cost == pytest.approx(hourly, abs=1e-6)
    assert result.after.cost_is_estimate
    assert [(each.node, each.node_type) for each in result.assignments] == [(None, "fargate")] * 3


def test_rates_can_be_changed(dump):
    dump.fargate("web", 2, 512, 3072)
    assert dump.plan(rates="fargate-cpu=1,fargate-memory=0.1").after.hourly_cost == 1.6
    assert "fargate-cpu" in dump.plan(rates="cpu=1").skipped[0].reason
    with pytest.raises(tonnage.InputError, match="fargate-arm-cpu"):
        dump.plan(rates="fargate=1")


def test_a_smaller_size_is_priced_patched_and_split_by_cause(dump, usage, cli):
    dump.fargate("web", 4, 4096, 8192, container={"command": ["node", "server.js"]})
    plan = "plan", dump.write(), "--usage", usage(web=(0.1, 300))
    out = cli(*plan).out
    assert "On Fargate, from $577 to" in out
    assert "Resize prod/Service/web" in out
    result = cli(*plan, "-o", "json", "--write").json()
    patched = json.loads((dump.folder / "web.json").read_text())
    vcpus, gb = int(patched["cpu"]) / 1024, int(patched["memory"]) / 1024
    assert vcpus <= 0.5
    assert result["after"]["hourly_cost"] == pytest.approx(4 * (vcpus * VCPU + gb * GB), abs=1e-6)
    saving = result["before"]["hourly_cost"] - result["after"]["hourly_cost"]
    assert sum(result["savings"].values()) == pytest.approx(saving, abs=1e-5)
    assert result["savings"]["unusable_cpu"] == pytest.approx(4 * 3 * VCPU)


def test_the_replay_finds_a_task_that_outgrows_its_new_size(dump, usage):
    dump.fargate("web", 1, 1024, 8192)
    replay = dump.plan(usage=usage(web=lambda day: (0.1, 300 if day < 11 else 5000))).replay
    assert replay.before.containers_over_memory == []
    assert [each.days_over for each in replay.after.containers_over_memory] == [1]


def test_an_autoscaled_service_is_billed_for_its_mean_count_not_its_maximum(dump, usage):
    dump.fargate("web", 1, 1024, 2048)
    target = {"ResourceId": "service/prod/web", "MinCapacity": 2, "MaxCapacity": 50}
    dump.others += [ecs_policy(50), {"ScalableTargets": [target]}]
    assert dump.plan().fargate[0].old_tasks == 2
    result = dump.plan(usage=usage(web=(0.45, 300)))
    (service,) = result.fargate
    assert 2 <= service.new_tasks < 10
    assert any("replaying the autoscaler" in each for each in result.assumptions)


def test_what_cannot_be_priced_is_named(dump):
    dump.fargate("odd", 1, 256, 4096)
    dump.fargate("huge", 2, 65536, 4096)
    dump.fargate("templated", 1, "${CPU}", 4096)
    result = dump.plan()
    assert result.after.hourly_cost == pytest.approx(0.5 * VCPU + 4 * GB)
    assert result.after.unplaced == len(result.unplaced) == 3


def test_a_cluster_with_both_adds_them_up(dump, usage, cli):
    dump.instance("i-1")
    dump.instance("i-2")
    dump.service("worker", cpu=2048, on=["i-1", "i-2"])
    dump.fargate("web", 2, 1024, 2048)
    history = usage(worker=(0.2, 100), web=(0.1, 200))
    result = dump.plan(usage=history, rates="cpu=1,memory=0")
    assert (result.before.nodes, result.after.nodes) == (2, 1)
    assert result.before.hourly_cost == pytest.approx(4 + 2 * (VCPU + 2 * GB))
    assert result.after.hourly_cost == pytest.approx(2 + result.fargate[0].new_hourly_cost)
    saving = result.before.hourly_cost - result.after.hourly_cost
    assert sum(vars(result.savings).values()) == pytest.approx(saving, abs=1e-5)
    assert len(result.recommendations) == result.replay.after.containers == 2
    page = dump.folder.parent / "plan.html"
    assert "On Fargate" in cli("plan", dump.folder, "--usage", history, "--html", page).out


@pytest.mark.parametrize("measured", ["worker", "web"])
def test_usage_of_only_one_part(dump, usage, measured):
    dump.instance("i-1")
    dump.service("worker", cpu=2048, on=["i-1"])
    dump.fargate("web", 2, 1024, 2048)
    result = dump.plan(usage=usage(**{measured: (0.2, 100)}))
    assert [each.workload for each in result.changes] == [f"prod/Service/{measured}"]
    assert result.replay.after.containers == 1


def test_instances_that_run_nothing_can_go(dump):
    dump.instance("i-1")
    dump.fargate("web", 1, 1024, 2048)
    result = dump.plan(survive="node")
    assert (result.before.nodes, result.after.nodes) == (1, 0)
    assert result.after.hourly_cost == pytest.approx(VCPU + 2 * GB)


@pytest.mark.parametrize("options", [{}, {"nodes": "cpu=2,memory=4Gi"}])
def test_services_that_are_scaled_to_nothing(dump, options):
    dump.fargate("web", 0, 1024, 2048)
    assert dump.plan(**options).after.hourly_cost == 0
    dump.services.clear()
    dump.definitions.clear()
    dump.service("web", 0)
    assert dump.plan(nodes="cpu=2,memory=4Gi").after.hourly_cost == 0


def test_a_live_cluster_with_both(dump):
    server, endpoint = start_moto()
    try:
        ecs, ec2 = (boto3.client(name, endpoint_url=endpoint) for name in ("ecs", "ec2"))
        ecs.create_cluster(clusterName="planned")
        image = ec2.describe_images(Owners=["amazon"])["Images"][0]["ImageId"]
        for each in ec2.run_instances(ImageId=image, MinCount=3, MaxCount=3)["Instances"]:
            identity = json.dumps({"instanceId": each["InstanceId"]})
            ecs.register_container_instance(cluster="planned", instanceIdentityDocument=identity)
        dump.service("worker", 5, cpu=1024)
        dump.fargate("web", 2, 1024, 2048)
        for definition, service in zip(dump.definitions, dump.services, strict=True):
            name, count = service["serviceName"], service["desiredCount"]
            ecs.register_task_definition(**definition)
            ecs.create_service(
                cluster="planned",
                serviceName=name,
                taskDefinition=f"{name}:1",
                desiredCount=count,
                launchType="FARGATE" if name == "web" else "EC2",
            )
        live = tonnage.EcsCluster("planned", endpoint_url=endpoint)
        result = tonnage.plan(live, survive="none", surge=False, rates="cpu=1,memory=0")
    finally:
        server.stop()
    # Each instance of moto's has four vCPUs.
    assert (result.before.nodes, result.after.nodes, result.after.unplaced) == (3, 2, 0)
    assert result.after.hourly_cost == pytest.approx(8 + 2 * (VCPU + 2 * GB))
