import json
import shutil
from pathlib import Path
from textwrap import dedent

import pytest

from tests.support.patching import MIB, advice, assert_diff_applies, patch_text
from tests.support.shared import shared
from tonnage.api.patches import make_patches, write_patches
from tonnage.sources.manifests import read_cluster

TASK = "ecs/TaskDefinition/web"
SERVICE = "shop/Service/app"
FARGATE = {"requiresCompatibilities": ["FARGATE"]}


def definition(container, **task):
    containers = [{"name": "app", "image": "a", **container}]
    return json.dumps({"family": "web", **task, "containerDefinitions": containers}, indent=4)


@pytest.mark.parametrize(
    ("before", "wanted", "after"),
    [
        (
            definition({"cpu": 1024, "memory": 2048}),
            {"cpu": 0.25, "memory": 512},
            definition({"cpu": 256, "memory": 512}),
        ),
        (
            definition({"memory": 2048}),
            {"cpu": 0.5, "memory": (300, 512)},
            definition({"memory": 512, "memoryReservation": 300}),
        ),
        (
            definition({"cpu": 0, "memory": 2048}),
            {"cpu": 0.5, "memory": 512},
            definition({"cpu": 0, "memory": 512}),
        ),
        (
            definition({"memory": 2048, "memoryReservation": 1024}),
            {"memory": 512},
            definition({"memory": 512, "memoryReservation": 511}),
        ),
        (
            definition({}, cpu="2 vCPU", memory="8GB", **FARGATE),
            {"cpu": 0.3, "memory": 700, "pod_cpu_cores": 0.5, "pod_memory_bytes": 1024 * MIB},
            definition({}, cpu="0.5 vCPU", memory="1GB", **FARGATE),
        ),
        (
            definition({"cpu": 256}, cpu="256", memory="512", **FARGATE),
            {"cpu": 0.75, "pod_cpu_cores": 0.75},
            definition({"cpu": 768}, cpu="1024", memory="2048", **FARGATE),
        ),
    ],
)
def test_task_definitions(before, wanted, after):
    assert patch_text(before, advice(workload=TASK, **wanted), name="task.json")[1] == after


@pytest.mark.parametrize(
    ("before", "wanted", "reason"),
    [
        (definition({"cpu": 256}, cpu="256"), {"cpu": 1}, "more cpu than the task has"),
        (definition({"cpu": 0, "memory": 512}), {"cpu": 1}, "its cpu is 0"),
        (definition({"memory": "${MEMORY}"}), {"memory": 512}, "templated"),
        (definition({}, cpu="256", memory="512", **FARGATE), {"pod_cpu_cores": 99}, "no Fargate"),
    ],
)
def test_task_definitions_that_are_left_alone(before, wanted, reason):
    patches, after = patch_text(before, advice(workload=TASK, **wanted), name="task.json")
    assert after == before
    assert reason in patches.left_alone[0].reason


TEMPLATE = """\
Parameters:
  Size: {Type: Number, Default: 1024}
Resources:
  Task:
    Type: AWS::ECS::TaskDefinition
    Properties:
      ContainerDefinitions:
        - Name: app
          Image: !Sub ${AWS::AccountId}/app
          Cpu: '1024' # one core
          Memory: 2048
  Web:
    Type: AWS::ECS::Service
    Properties: {TaskDefinition: !Ref Task}
  Policy:
    Type: AWS::ApplicationAutoScaling::ScalingPolicy
    Properties:
      ResourceId: !Sub service/c/${Web.Name}
      TargetTrackingScalingPolicyConfiguration:
        PredefinedMetricSpecification: {PredefinedMetricType: ECSServiceAverageCPUUtilization}
        TargetValue: 40.0
"""
RETARGET = advice(0.5, 512, workload="ecs/Service/Web", cpu_target_utilisation=0.8)


def test_cloudformation_changes_the_target_with_the_size():
    after = TEMPLATE.replace("'1024'", "'512'").replace("2048", "512").replace("40.0", "80")
    assert patch_text(TEMPLATE, RETARGET)[1] == after


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        (TEMPLATE.replace("'1024'", "!Ref Size"), "templated"),
        (TEMPLATE.replace("'1024'", "{Ref: Size}"), "templated"),
        (TEMPLATE.replace("40.0", "!Ref Size"), "templated"),
        (
            TEMPLATE
            + "  Two: {Type: AWS::ECS::Service, Properties: {TaskDefinition: !Ref Task}}\n",
            "shared with ecs/Service/Two",
        ),
    ],
)
def test_cloudformation_that_is_left_alone(template, reason):
    patches, after = patch_text(template, RETARGET)
    assert after == template
    assert reason in patches.left_alone[0].reason


def compose(settings):
    lines = "".join(f"    {line}\n" for line in dedent(settings).splitlines())
    return f"name: shop\nservices:\n  app:\n    image: a\n{lines}"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "deploy:\n  resources:\n    limits: {cpus: '2', memory: 2G}",
            """\
            deploy:
              resources:
                limits: {cpus: '1.5', memory: 512M}
                reservations:
                  cpus: "0.25"
                  memory: 300M""",
        ),
        ("cpus: 2\nmem_limit: 2g", "cpus: 1.5\nmem_limit: 512m\nmem_reservation: 300m"),
        (
            "mem_limit: 2g\ndeploy: {resources: {limits: {memory: 2g}, reservations: {cpus: 1}}}",
            'mem_limit: 512m\ndeploy: {resources: {limits: {memory: 512m, cpus: "1.5"}, '
            "reservations: {cpus: 0.25, memory: 300M}}}",
        ),
    ],
)
def test_compose_keeps_the_spelling_that_the_service_uses(before, after):
    wanted = advice(0.25, (300, 512), 1.5, SERVICE)
    assert patch_text(compose(before), wanted)[1] == compose(after)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (compose("mem_limit: ${LIMIT:-2g}"), "templated; set LIMIT=512m"),
        (compose("mem_limit: ${LIMIT}"), "templated"),
        (compose("mem_limit: 400m\nmemswap_limit: 400m"), "above memswap_limit"),
        (compose("mem_limit: 2g") + "  other: {extends: app}\n", "shared with shop/Service/other"),
    ],
)
def test_compose_that_is_left_alone(text, reason):
    patches, after = patch_text(text, advice(memory=512, workload=SERVICE))
    assert after == text
    assert reason in patches.left_alone[0].reason


def test_an_override_file_is_edited_where_it_sets_the_value():
    Path("compose.yaml").write_text(compose("cpus: 4"))
    Path("compose.override.yaml").write_text("name: shop\nservices:\n  app: {cpus: 2}\n")
    patches = make_patches(read_cluster(["."]), [advice(1, None, 1.5, SERVICE)])
    assert list(patches.files) == ["compose.override.yaml"]


@pytest.mark.parametrize("platform", ["ecs", "compose"])
def test_real_files_read_back_with_the_advice(platform):
    edited = 0
    for source in sorted(shared(f"manifests/{platform}").rglob("*.*")):
        shutil.copy(source, "real")
        cluster = read_cluster(["real"], tolerant=True)
        sizes = {"pod_cpu_cores": 2, "pod_memory_bytes": 4096 * MIB}
        wanted = [
            advice(0.125, (200, 321), None, each.key, member.name, **sizes if each.ecs else {})
            for each in cluster.workloads
            for member in each.template.containers
        ]
        patches = make_patches(cluster, wanted)
        faults = [e for e in patches.left_alone if "read back" in e.reason or "changed" in e.reason]
        assert not faults, source
        assert_diff_applies(patches)
        write_patches(patches, edit=True)
        again = read_cluster(["real"], tolerant=True)
        assert len(again.errors) == len(cluster.errors)
        assert not make_patches(again, wanted).changes, source
        after = {each.key: each.template.containers for each in again.workloads}
        for change in patches.changes:
            if change.container and change.setting == "memory limit":
                [member] = [c for c in after[change.workload] if c.name == change.container]
                assert member.limits["memory"] == 321 * MIB
                edited += 1
    assert edited > 10
