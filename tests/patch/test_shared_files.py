"""An edit for one environment must not reach another."""

import json
from pathlib import Path

import pytest

from tests.support.builders import workload
from tests.support.patching import advice
from tests.support.repositories import block, chart, deployment, put_programs_on_path, write
from tonnage.api.patches import make_patches, write_patches
from tonnage.sources.manifests import read_cluster

SERVICE = "name: shop\nservices:\n  app: {image: a, mem_reservation: 1g}\n"


def patches_of(*paths):
    Path(".git").mkdir(exist_ok=True)
    cluster = read_cluster(paths)
    first = cluster.workloads[0]
    name = first.template.containers[0].name
    return make_patches(cluster, [advice(memory=512, workload=first.key, container=name)])


@pytest.mark.parametrize("named", ["prod", "staging"])
def test_a_manifest_that_a_link_points_to_is_left_alone(named):
    write({"staging/web.json": json.dumps(workload("web"))})
    Path("prod").mkdir()
    assert patches_of("staging").files
    Path("prod/web.json").symlink_to("../staging/web.json")
    patches = patches_of(named)
    assert not patches.files
    assert patches.left_alone[0].reason == "the file is shared, through prod/web.json"


def test_values_that_are_a_link_to_another_environments_are_left_alone(monkeypatch):
    put_programs_on_path(monkeypatch)
    write(chart("web", "resources: {}\n", deployment("web", block(".Values.resources"))))
    write({"staging.yaml": "resources: {requests: {memory: 1Gi}}\n"})
    assert patches_of("charts/web", "staging.yaml").files
    Path("prod.yaml").symlink_to("staging.yaml")
    patches = patches_of("charts/web", "prod.yaml")
    assert (patches.files, len(patches.left_alone)) == ({}, 1)


@pytest.mark.parametrize(
    "text",
    ["include: [../app.yaml]\n", "services: {app: {extends: {file: ../app.yaml, service: app}}}\n"],
)
def test_a_file_that_two_compose_projects_take_is_left_alone(text):
    write({"app.yaml": SERVICE, "prod/compose.yaml": text})
    assert patches_of("prod").files
    write({"staging/compose.yaml": text})
    patches = patches_of("prod")
    assert not patches.files
    assert "staging/compose.yaml" in patches.left_alone[0].reason


def test_a_compose_base_that_another_environment_builds_on_is_overridden():
    write({"compose.yaml": SERVICE, "compose.prod.yaml": "services:\n  app: {restart: always}\n"})
    assert "compose.yaml" in patches_of("compose.yaml", "compose.prod.yaml").files
    write({"compose.staging.yaml": "services:\n  app: {tty: true}\n"})
    write_patches(patches_of("compose.yaml", "compose.prod.yaml"), edit=True)
    for name, mebibytes in (("prod", 512), ("staging", 1024)):
        [app] = read_cluster(["compose.yaml", f"compose.{name}.yaml"]).workloads
        assert app.template.containers[0].requests == {"memory": mebibytes * 2**20}


def terraform(*names, more=""):
    """Task definitions that take their containers from one file."""
    containers = json.dumps([{"name": "app", "image": "a", "memory": 1024}])
    kind = "aws_ecs_task_definition"
    resources = [
        {"address": f"{kind}.{name}", "mode": "managed", "type": kind, "name": name}
        | {"values": {"family": name, "container_definitions": containers}}
        for name in names
    ]
    state = {"format_version": "1.0", "terraform_version": "1.9.0"}
    state["values"] = {"root_module": {"resources": resources}}
    source = "".join(
        f'resource "{kind}" "{name}" {{\n  container_definitions = file("app.json")\n}}\n'
        for name in names
    )
    write({"state.json": json.dumps(state), "app.json": containers, "main.tf": source + more})
    return patches_of("state.json")


def test_a_file_of_containers_that_two_terraform_resources_read_is_left_alone():
    assert list(terraform("web").files) == ["app.json"]
    patches = terraform("web", "worker")
    assert not patches.files
    assert "is shared with ecs/TaskDefinition/worker" in patches.left_alone[0].reason


def test_a_literal_of_a_root_module_with_several_environments_is_left_alone():
    [left] = terraform("web", more="locals {\n  env = terraform.workspace\n}\n").left_alone
    assert "is the same for every workspace" in left.reason
    write({"env/prod.tfvars": "size = 1\n", "secrets.tfvars": "key = 1\n"})
    assert terraform("web").files
    write({"env/staging.tfvars": "size = 2\n"})
    [left] = terraform("web").left_alone
    assert "env/prod.tfvars" in left.reason
