"""The GitHub Action under actionlint, and its script and GitLab's run on a real git repository."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.programs import program
from tests.support.shop import deployment, dump, manifests, nodes, running

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


def lint(folder, workflow):
    path = folder / ".github" / "workflows" / "test.yml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(workflow)
    subprocess.run(["git", "init", "--quiet", folder], check=True)
    done = subprocess.run([program("actionlint")], cwd=folder, capture_output=True, text=True)
    return done.stdout + done.stderr


def test_the_example_uses_the_action_rightly(tmp_path):
    shutil.copy(ROOT / "action.yml", tmp_path)
    example = (ROOT / "examples/ci/github-review.yml").read_text()
    local = example.replace("OWNER/tonnage@COMMIT", "./")
    assert lint(tmp_path, local) == ""
    assert "max-rise" in lint(tmp_path, local.replace("max-increase", "max-rise"))


def test_the_actions_steps(tmp_path):
    """actionlint reads the steps of workflows only, so they are put in one."""
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    workflow = yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"test": job}})
    assert lint(tmp_path, workflow) == ""
    assert "pathh" in lint(tmp_path, workflow.replace("inputs.path", "inputs.pathh"))


@pytest.fixture
def pull_request(tmp_path):
    """Runs a script in a checkout whose change asks for 64 CPUs, and removes a workload."""
    checkout, program_folder = tmp_path / "checkout", tmp_path / "tonnage" / "bin"
    (checkout / "deploy").mkdir(parents=True)
    program_folder.mkdir(parents=True)
    (program_folder / "tonnage").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m tonnage "$@"\n')
    (program_folder / "tonnage").chmod(0o755)
    web, old = deployment("web"), deployment("old", 1)
    dump(checkout, *nodes(2), *running(web, "n0", "n1"), *running(old, "n0"))
    manifests(checkout / "deploy", "my prod", web, old)
    identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Base"]):
        subprocess.run(["git", *command], cwd=checkout, check=True, capture_output=True)
    manifests(checkout / "deploy", "my prod", deployment("web", cpu="64"))

    def run(script, **variables):
        path = f"{program_folder}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"PATH": path, "TMPDIR": str(tmp_path), **variables}
        command = ["bash", "-eo", "pipefail", "-c", script]
        return subprocess.run(command, cwd=checkout, env=environment).returncode

    return run


def test_the_actions_script(pull_request, tmp_path):
    [step] = [each for each in ACTION["runs"]["steps"] if each.get("id") == "review"]
    given = {"BASE_COMMIT": "HEAD", "PATHS": "deploy/my prod\n", "CLUSTER": "cluster.json"}
    given |= {"MAX_INCREASE": "500", "ARGS": "--rates=cpu=0.05\n"}
    assert given.keys() == step["env"].keys()
    summary, output = tmp_path / "summary", tmp_path / "output"
    runner = {"RUNNER_TEMP": tmp_path, "GITHUB_STEP_SUMMARY": summary, "GITHUB_OUTPUT": output}
    assert pull_request(step["run"], **given, **runner) == 1
    report = Path(output.read_text().strip().removeprefix("report=")).read_text()
    assert report == summary.read_text()
    assert all(each in report for each in ("2 pods would find no room", "removed", "0.05 a CPU"))


def test_gitlabs_script(pull_request, tmp_path):
    [job] = yaml.safe_load((ROOT / "examples/ci/gitlab-review.yml").read_text()).values()
    variables = {"MANIFESTS": "deploy/my prod", "SNAPSHOT": "cluster.json"}
    assert (
        pull_request("\n".join(job["script"]), CI_MERGE_REQUEST_DIFF_BASE_SHA="HEAD", **variables)
        == 1
    )
    assert "removed" in (tmp_path / "checkout" / "review.md").read_text()
