"""tonnage as users install it. Its dependencies come from the environment that runs the tests."""

import json
import os
import shlex
import shutil
import socket
import stat
import subprocess
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml

from tests.support.programs import program

ROOT = Path(__file__).parents[2]
SHOP = ROOT / "examples" / "audit" / "shop.yaml"
EXTRAS = ["boto3", "botocore", "dask", "distributed", "kubernetes"]
HEAVY = ["highspy", "httpx", "jinja2", "numba", "numpy", "polars"]


def pip(*arguments):
    isolation = ["--no-build-isolation"] if find_spec("hatchling") else []
    command = [sys.executable, "-m", "pip", *arguments, "--quiet", "--no-deps", *isolation]
    subprocess.run(command, check=True)


def files_under(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)) for path in files if "__pycache__" not in path.parts}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip("wheel", ROOT, "--wheel-dir", folder)
    return next(folder.glob("tonnage-*.whl"))


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("read-only")
    pip("install", wheel, "--target", folder)
    modes = {path: path.stat().st_mode for path in [folder, *folder.rglob("*")]}
    for path, mode in modes.items():
        path.chmod(mode & ~(stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH))
    yield folder
    for path, mode in modes.items():
        path.chmod(mode)


@pytest.fixture
def run(installed, tmp_path):
    """Runs a program in an empty folder, as if the `hidden` modules were not installed."""

    def start(*command, install=installed, hidden=EXTRAS, **variables):
        site = tmp_path / "site"
        site.mkdir(exist_ok=True)
        hiding = f"import sys; sys.modules.update(dict.fromkeys({hidden!r}))"
        (site / "sitecustomize.py").write_text(hiding)
        variables |= {
            "PYTHONPATH": f"{install}{os.pathsep}{site}",
            "PATH": f"{install / 'bin'}{os.pathsep}{os.environ['PATH']}",
        }
        environment = os.environ | variables
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return start


def test_the_wheel_has_every_source_file_and_its_types(wheel):
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {f"tonnage/{name}" for name in files_under(ROOT / "src" / "tonnage")}
    assert "tonnage/py.typed" in packed


def test_the_demo_runs_without_extras_from_a_read_only_install(run, installed, tmp_path):
    before = files_under(installed)
    where = run(sys.executable, "-c", "import tonnage; print(tonnage.__file__)").stdout
    assert where.startswith(str(installed))
    demo = run("tonnage", "demo", "-o", "json", "--html", "plan.html")
    assert demo.returncode == 0, demo.stderr
    plan = json.loads(demo.stdout)
    assert plan["after"]["nodes"] < plan["before"]["nodes"]
    assert "</html>" in (tmp_path / "plan.html").read_text()
    assert files_under(installed) == before


def test_it_installs_from_a_git_url(run, tmp_path):
    repository, install = tmp_path / "repository", tmp_path / "install"
    shutil.copytree(ROOT / "src", repository / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, repository)
    git = [program("git"), "-C", repository, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for step in ("init -q", "add .", "commit -q --no-gpg-sign -m all"):
        subprocess.run([*git, *step.split()], check=True)
    pip("install", f"git+{repository.as_uri()}", "--no-compile", "--target", install)
    assert files_under(install / "tonnage") == files_under(ROOT / "src" / "tonnage")
    assert json.loads(run("tonnage", "audit", SHOP, "-o", "json", install=install).stdout)[
        "findings"
    ]


@pytest.mark.parametrize("arguments", [["--help"], ["plan", "--help"], ["audit", SHOP]])
def test_help_and_audit_need_no_heavy_library(run, arguments):
    outcome = run("tonnage", *arguments, hidden=EXTRAS + HEAVY)
    assert outcome.stderr == ""
    assert outcome.stdout


@pytest.mark.parametrize(
    ("extra", "command"),
    [
        ("k8s", "audit --live"),
        ("aws", "audit --ecs-cluster prod"),
        ("dask", "simulate jobs.csv --dask tcp://{address}"),
    ],
)
def test_a_missing_extra_gives_its_install_command(run, extra, command):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*unanswered.getsockname())
        arguments = command.format(address=address).split()
        outcome = run("tonnage", *arguments, AWS_ENDPOINT_URL=f"http://{address}")
    assert outcome.returncode == 2
    assert f"pip install '.[{extra}]'" in outcome.stderr


def test_it_runs_as_a_kubectl_plugin(run):
    outcome = run(program("kubectl"), "tonnage", "audit", SHOP, "-o", "json")
    assert json.loads(outcome.stdout)["findings"]


def test_bash_completes_commands_flags_choices_and_files(run, tmp_path):
    (tmp_path / "shop.yaml").touch()
    script = """
        source <(tonnage --completion bash)
        for line in "rec" "audit --fail" "audit --fail-on w" "audit sho"; do
            COMP_WORDS=(tonnage $line) COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            _tonnage; echo "${COMPREPLY[@]}"
        done
    """
    completed = run(program("bash"), "-c", script).stdout.splitlines()
    assert completed == ["recommend", "--fail-on", "warning", "shop.yaml"]


def test_the_hook_passes_other_yaml_and_stops_an_invalid_request(run, tmp_path):
    hooks = ROOT / ".pre-commit-hooks.yaml"
    [hook] = yaml.safe_load(hooks.read_text())
    resources = {"requests": {"cpu": 2}, "limits": {"cpu": 1}}
    spec = {"containers": [{"name": "a", "image": "a", "resources": resources}]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec}
    (tmp_path / "pod.json").write_text(json.dumps(pod))
    assert run(*shlex.split(hook["entry"]), hooks).returncode == 0
    assert run(*shlex.split(hook["entry"]), hooks, "pod.json").returncode == 1


def test_the_ci_example_writes_the_file_that_it_uploads(run, tmp_path):
    workflow = yaml.safe_load((ROOT / "examples" / "ci" / "github-actions.yml").read_text())
    *_, audit, upload = workflow["jobs"]["audit"]["steps"]
    (tmp_path / "manifests").mkdir()
    shutil.copy(SHOP, tmp_path / "manifests")
    run(program("bash"), "-c", audit["run"])
    [report] = json.loads((tmp_path / upload["with"]["sarif_file"]).read_text())["runs"]
    location = report["results"][0]["locations"][0]["physicalLocation"]
    assert location["artifactLocation"]["uri"] == "manifests/shop.yaml"
