"""A secret in a manifest reaches no result and no page."""

import base64
import gzip
import json
import re
from pathlib import Path

import pytest
import yaml

import tonnage
from tests.support.builders import node, workload, write_list
from tests.support.patching import write_usage

SECRET = "hunter2"
#: Those that tonnage reads for thread counts and heaps, and one that it does not.
VARIABLES = (
    *("DATABASE_URL", "JAVA_OPTS", "JAVA_TOOL_OPTIONS", "NODE_OPTIONS", "GUNICORN_CMD_ARGS"),
    *("WEB_CONCURRENCY", "GOMAXPROCS", "GOMEMLIMIT", "OMP_NUM_THREADS", "UV_THREADPOOL_SIZE"),
)
SCRIPT = f"export A={SECRET}; exec gunicorn --workers {SECRET} -c {SECRET} --{SECRET} {SECRET}"
ARGUMENTS = [f"-Xmx{SECRET}", f"-Dpassword={SECRET}", f"--max-old-space-size={SECRET}", SECRET]
PAIRS = [{"name": name, "value": f"--workers={SECRET} -Xmx{SECRET}"} for name in VARIABLES]


def around(sizes, fields):
    """The sizes, with secrets before and after them."""
    return fields | sizes | {"workingDir": f"/{SECRET}"}


def kubernetes(program):
    run = {"exec": {"command": [SECRET]}}
    header = {"httpGet": {"path": f"/{SECRET}", "httpHeaders": [{"name": "a", "value": SECRET}]}}
    fields = {
        "env": PAIRS,
        "name": "app",
        "image": "app:1",
        "command": program,
        "args": ARGUMENTS,
        "envFrom": [{"prefix": SECRET}],
        "livenessProbe": run,
        "readinessProbe": header,
        "lifecycle": {"preStop": run},
    }
    app = around({"resources": {"requests": {"cpu": "4", "memory": "4Gi"}}}, fields)
    volumes = [{"name": "v", "csi": {"driver": "d", "volumeAttributes": {"key": SECRET}}}]
    web = workload("web", containers=[app], volumes=volumes)
    for metadata in (web["metadata"], web["spec"]["template"]["metadata"]):
        metadata["annotations"] = {"token": SECRET}
    others = [
        {
            "kind": kind,
            "metadata": {"name": "s"},
            "data": {"a": SECRET},
            "stringData": {"a": SECRET},
        }
        for kind in ("Secret", "ConfigMap")
    ]
    return {"kind": "List", "items": [*others, web]}


def ecs(program):
    fields = {
        "environment": PAIRS,
        "name": "app",
        "image": "app:1",
        "entryPoint": program,
        "command": ARGUMENTS,
        "secrets": [{"name": "A", "valueFrom": SECRET}],
        "environmentFiles": [{"type": "s3", "value": SECRET}],
        "repositoryCredentials": {"credentialsParameter": SECRET},
        "dockerLabels": {"token": SECRET},
        "healthCheck": {"command": ["CMD", SECRET]},
        "logConfiguration": {"logDriver": "splunk", "options": {"splunk-token": SECRET}},
    }
    app = around({"cpu": 4096, "memory": 4096}, fields)
    return {"family": "web", "tags": [{"key": "a", "value": SECRET}], "containerDefinitions": [app]}


def compose(program):
    fields = {
        "environment": [f"{each['name']}={each['value']}" for each in PAIRS],
        "image": "app:1",
        "entrypoint": program,
        "command": " ".join(ARGUMENTS),
        "env_file": SECRET,
        "build": {"context": f"https://a:{SECRET}@example.com", "args": {"A": SECRET}},
        "labels": {"token": SECRET},
        "healthcheck": {"test": f"curl -u a:{SECRET}"},
        "logging": {"options": {"splunk-token": SECRET}},
    }
    sizes = {"deploy": {"resources": {"reservations": {"cpus": 4}, "limits": {"memory": "4g"}}}}
    return {"services": {"app": around(sizes, fields)}}


def commented(data):
    return re.sub(r"(?m)$", f"  # {SECRET}", yaml.safe_dump(data, sort_keys=False, width=999))


STYLES = {
    "block": (commented, ["sh", "-c", SCRIPT]),
    "flow": (lambda data: yaml.safe_dump(data, default_flow_style=True), ["java", SECRET]),
    "one line": (json.dumps, ["node", SECRET]),
    "indented": (lambda data: json.dumps(data, indent=1), [f"/{SECRET}/run"]),
}


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def page_text():
    page = Path("page.html").read_text()
    packed = re.findall(r'application/gzip">([^<]*)', page)
    return page + "".join(gzip.decompress(base64.b64decode(each)).decode() for each in packed)


def assert_not_shown(cli, *command, formats=("json", "markdown", "csv", "table")):
    for name in formats:
        page = ["--html", "page.html"] if name == "json" else []
        outcome = cli(*command, "-o", name, *page)
        assert outcome.status in (0, 1), outcome.err
        assert SECRET not in outcome.out + outcome.err
    assert SECRET not in page_text()


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    ("platform", "name"), [(kubernetes, "web"), (ecs, "web"), (compose, "app")]
)
def test_no_field_of_a_manifest_is_shown(cli, platform, name, style):
    dump, program = STYLES[style]
    Path("app.yaml").write_text(dump(platform(program)))
    usage = ["--usage", write_usage(name), "--strategy", "peak"]
    assert_not_shown(cli, "audit", "app.yaml", "--containers", formats=("json", "sarif", "github"))
    assert_not_shown(cli, "recommend", "app.yaml", *usage, "--patch-dir", "out")
    assert "+++ b/app.yaml" in page_text()
    result = tonnage.recommend("app.yaml", usage="usage.csv", strategy="peak", patches=True)
    assert SECRET not in result.to_json() + repr(result.patches)
    asked = cli("recommend", "app.yaml", *usage, "--diff", "-o", "json", "--html", "page.html")
    assert asked.json()["patches"]["diff"] == result.patches.diff
    assert result.patches.diff != result.patches.changed_lines
    assert SECRET not in page_text()


def test_no_command_shows_a_field_of_a_dump(cli):
    items = kubernetes(["sh", "-c", SCRIPT])["items"]
    items[-1]["metadata"]["uid"] = "1"
    dump, usage = write_list(Path(), node("n", cpu="8"), *items), ["--usage", write_usage("web")]
    for command in (
        ["plan", *usage, "--patch-dir", "out"],
        ["place"],
        ["snapshot", "--to", "out/s"],
    ):
        assert_not_shown(cli, command[0], dump, *command[1:], formats=("json", "markdown"))
    assert not any(SECRET in each.read_text() for each in Path("out").iterdir())


POD = "kind: Pod\nmetadata: {name: a}\nspec:\n  containers:\n  - name: a\n"


@pytest.mark.parametrize(
    "text",
    [
        f"{POD}    env:\n    - name: A\n      value: *{SECRET}\n",
        f"{POD}    env:\n    - name: A\n      value: !{SECRET}\n",
        f"{POD}    env:\n    - name: A\n      value: !{SECRET}!x y\n",
        f"{POD}    env:\n    - name: A\n      value: @{SECRET}\n",
        f"{POD}    env:\n    - name: A\n      value: {SECRET}: {SECRET}\n",
        f"{POD}    env:\n    - name: A\n      value: {{{{ {SECRET} }}}}\n",
        f"{POD}    env:\n    - name: A\n      value: [{SECRET}]\n",
        f'{POD}    env:\n    - name: A\n      value: "{SECRET}\\q\n',
        f"{POD}    env: [A={SECRET}]\n",
        f"{POD}    command: {SECRET}\n",
        f"{POD}    env:\n    - name: A\n      value: {SECRET}\n      value: {SECRET}\n",
        f"{POD}    resources:\n      requests:\n        cpu: 1\n          A={SECRET}\n",
        f"{POD}    resources:\n      requests:\n        cpu: 1\n        password: {SECRET}\n",
        f'{{"kind": "Pod", "metadata": {{"name": {SECRET}}}}}',
        f'{{"kind": "Pod", "metadata": {{"name": "a"}}}} {SECRET}',
        f"services:\n  a:\n    image: a\n    command: run '{SECRET}\n",
        f"services:\n  a:\n    image: a\n    environment:\n    - A: {SECRET}\n",
        f"services:\n  a:\n    image: a\n    mem_limit: 1g\n      A={SECRET}\n",
        f"services:\n  a:\n    image: a\n    cpus: 1\n      A={SECRET}\n",
        f"containerDefinitions:\n- name: a\n  environment: {SECRET}\n",
        f"family: a\ncpu: 256\n  A={SECRET}\ncontainerDefinitions: [{{name: a}}]\n",
        f"password: {SECRET}\n---\n{POD}",
        POD.replace("{name: a}", f"{{name: a, annotations: {{tonnage/runtime: {SECRET}}}}}"),
    ],
)
def test_a_file_that_cannot_be_read_is_not_quoted(cli, text):
    Path("app.yaml").write_text(text)
    assert_not_shown(cli, "audit", "app.yaml", formats=("json", "sarif"))


def test_a_template_is_not_quoted(cli):
    Path("app.yaml").write_text(f'{POD}    args:\n    - {{{{ "{SECRET}" | b64enc }}}}\n')
    outcome = cli("snapshot", "app.yaml", "--to", "snapshot.json")
    assert "app.yaml:7: this is a template" in outcome.err
    assert SECRET not in outcome.err
