"""Files that people pass in place of manifests."""

import io
import zipfile

import pytest

from tests.support.auditing import deployment, written
from tests.support.patching import write_usage


def saved_plan():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as plan:
        plan.writestr("tfplan", bytes(range(256)))
    return archive.getvalue()


HCL = b'resource "aws_ecs_service" "web" {\n  name = "a: b"\n  tags = { a: 1, b: [ }\n}\n'
FILES = {
    "main.tf": (HCL, "terraform show -json"),
    "piped": (HCL, "Terraform source"),
    "terraform.tfstate": (b'{"version": 4, "terraform_version": "1", "lineage": "a"}', "state"),
    "tfplan": (saved_plan(), "saved Terraform plan"),
    "log.json": (b'{"@level":"info","@module":"terraform.ui"}\n' * 2, "Terraform's log"),
    "manifest.yml": (b"name: web\ntype: Load Balanced Web Service\n", "copilot svc package"),
    "stack.ts": (b"import * as cdk from 'aws-cdk-lib';\n", "cdk synth"),
    "values.yaml": (b"replicaCount: 2\n", "name the chart's folder"),
    "used.csv": (b"timestamp,workload\n1,a\n", "--usage"),
    "bucket.yaml": (b"Resources: {A: {Type: 'AWS::S3::Bucket'}}\n", "no ECS task definition"),
    "other.json": (b'{"a": 1}', "pass manifests"),
    "empty.yaml": (b"# nothing\n", "empty"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_named_file_that_gives_nothing_is_refused_with_what_to_pass(cli, tmp_path, name):
    content, advice = FILES[name]
    (tmp_path / name).write_bytes(content)
    manifest = written(tmp_path, deployment())
    outcome = cli("audit", manifest, tmp_path / name)
    assert (outcome.status, advice in outcome.err, name in outcome.err) == (2, True, True)
    assert cli("audit", "--skip-unknown", tmp_path / name).status == 0


@pytest.mark.parametrize("command", ["recommend", "plan", "backtest", "replay", "profile"])
def test_every_command_refuses_it(cli, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "manifest.yml").write_bytes(FILES["manifest.yml"][0])
    outcome = cli(command, "manifest.yml", "--usage", write_usage("web"))
    assert (outcome.status, "Copilot" in outcome.err) == (2, True)


@pytest.mark.parametrize("command", ["profile", "pack", "simulate", "snapshot --to saved.json"])
def test_terraform_source_is_not_taken_for_a_table(cli, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "main.tf").write_bytes(HCL)
    outcome = cli(*command.split(), "main.tf")
    assert (outcome.status, "Terraform source" in outcome.err) == (2, True)


def test_an_audit_of_no_workload_does_not_pass(cli, tmp_path):
    assert cli("audit", tmp_path).status == 2
    written(tmp_path, {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}})
    (tmp_path / "main.tf").write_bytes(HCL)
    outcome = cli("audit", tmp_path)
    assert (outcome.status, "terraform show -json" in outcome.err) == (2, True)
