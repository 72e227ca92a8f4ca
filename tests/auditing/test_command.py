import csv
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tonnage
from tests.support.auditing import audited, deployment, rules, written
from tests.support.builders import pod, write_list
from tests.support.shared import shared
from tonnage.model.finding import RULES

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "audit"
SHOP = EXAMPLES / "shop.yaml"


def test_json_has_the_fixed_keys_and_cites_each_value(cli):
    document = cli("audit", SHOP, "-o", "json").json()
    lines = SHOP.read_text().splitlines()
    cited = {each["rule"]: lines[each["line"] - 1].strip() for each in document["findings"]}
    assert cited == {
        "cpu-above-ceiling": "requests: {cpu: 4, memory: 1Gi}",
        "autoscale-unreachable": "target: {type: Utilization, averageUtilization: 70}",
        "suspicious-unit": "requests: {cpu: 1, memory: 512m}",
        "threads-above-limit": "limits: {cpu: 1}",
    }
    fixed = {"workload": "shop/Deployment/storefront", "container": "web", "cpu_shares": 4096}
    fixed |= {"cpu_request_cores": 4, "usable_cpus": 1}
    assert fixed.items() <= document["containers"][0].items()


def test_the_table_leads_with_the_waste_and_fits(cli):
    lines = cli("audit", EXAMPLES, "--containers").out.splitlines()
    assert lines[0].startswith("18 reserved CPUs cannot be used.")
    assert max(map(len, lines)) <= 100


@pytest.mark.parametrize(("level", "status"), [("error", 0), ("warning", 1), ("never", 0)])
def test_fail_on(cli, level, status):
    assert cli("audit", SHOP, "--fail-on", level).status == status


def test_a_bad_document_is_a_finding_and_the_rest_is_audited(cli, tmp_path):
    path = written(tmp_path, "kind: Pod\nspec: [\n", deployment("node a.js", "4"))
    outcome = cli("audit", path, "-o", "json")
    found = [(each["rule"], each["line"] <= 3) for each in outcome.json()["findings"]]
    assert found == [("invalid-input", True), ("cpu-above-ceiling", False)]
    assert outcome.status == 1


def test_a_raw_template_gets_one_error_that_says_how_to_render(tmp_path):
    template = "kind: Deployment\nspec:\n  replicas: {{ .Values.replicas }}\n"
    (finding,) = audited(tmp_path, template, template).findings
    assert (finding.rule, finding.line) == ("unrendered-template", 3)
    assert "helm template" in finding.fix


@pytest.mark.parametrize(
    "arguments",
    [[], ["absent.yaml"], ["empty.yaml"], [SHOP, "--host-cpus", "nan"], [SHOP, "--ecs-agent", "x"]],
)
def test_bad_usage_is_no_clean_audit(cli, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(written(tmp_path, "", name="empty.yaml").parent)
    outcome = cli("audit", *arguments)
    assert (outcome.status, outcome.out) == (2, "")


def test_standard_input_needs_no_heavy_library():
    script = (
        "import sys; from tonnage.cli.app import run; run(['audit', '-']); "
        "print({'numpy', 'numba', 'polars', 'boto3'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script]
    out = subprocess.check_output(command, input=SHOP.read_text(), text=True)
    assert "(stdin)" in out
    assert out.endswith("set()\n")


def test_sarif_locates_results_from_the_working_folder(cli, monkeypatch):
    monkeypatch.chdir(ROOT)
    document = json.loads(cli("audit", EXAMPLES / "ecs.yaml", "-o", "sarif").out)
    results = document["runs"][0]["results"]
    assert document["version"] == "2.1.0"
    assert [(each["ruleId"], each["level"]) for each in results] == [
        ("ecs-cpu-tiny", "warning"),
        ("ecs-cpu-unreserved", "note"),
    ]
    assert results[0]["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "examples/audit/ecs.yaml"},
        "region": {"startLine": 12},
    }


def test_names_stay_text_in_every_output(cli, tmp_path):
    app = deployment("node a.js", "4", name="=1+1 [red]\x1b[2J\n::error::x [a](b) 100%")
    path = written(tmp_path, app, name="a,b.yaml")

    def output(kind):
        return cli("audit", path, "-o", kind).out

    assert "[red]" in output("table")
    assert "\x1b" not in output("table") + output("github") + output("markdown")
    assert "[a](b)" not in output("markdown") + output("sarif")
    assert next(csv.DictReader(io.StringIO(output("csv"))))["container"].startswith("'=1+1")
    (annotation,) = output("github").splitlines()
    assert re.match(r"::warning file=.*a%2Cb\.yaml,line=\d+,title=cpu-above-ceiling::", annotation)
    assert "%0A::error::x [a](b) 100%25" in annotation


def test_the_config_in_the_working_folder_states_ceilings_and_waives(cli, monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    document = cli("audit", "shop.yaml", "-o", "json").json()
    assert [each["rule"] for each in document["findings"]] == ["suspicious-unit"]
    assert [each["reason"] for each in document["waived"]] == [
        "The workers mostly wait for the database."
    ]


def test_a_statement_about_nothing_is_listed():
    result = tonnage.audit(EXAMPLES / "ecs.yaml", config=EXAMPLES / "tonnage.toml")
    assert "[[ceiling]] number 1 matches no container" in result.skipped[0].reason


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "version = 1"),
        ("version = 2", 1, "version = 1"),
        ("version = 1\nwaivers = []", 1, "unknown field 'waivers'"),
        ('version = 1\n[[waive]]\nrule = "gpu-name"', 2, "missing the field 'reason'"),
        ('version = 1\n[[waive]]\nrule = "x"\nreason = "y"', 3, "unknown rule 'x'"),
        ('version = 1\n[[ceiling]]\nruntime = "go"\n[[ceiling]]\nruntime = "x"', 5, "runtime 'x'"),
        ("version = 1\n[[ceiling]]\nusable_cpus = nan", 3, "usable_cpus"),
        ("version = 1\n[[waive]\n", 2, "not valid TOML"),
        ('version = 1\n# [[waive]]\n[[waive]]\nrule = "gpu-name"', 3, "missing the field"),
        pytest.param(f"version = {'9' * 5000}", None, "not valid TOML", id="huge number"),
    ],
)
def test_a_bad_config_is_refused(tmp_path, text, line, cause):
    with pytest.raises(tonnage.InputError, match=cause) as error:
        tonnage.audit(SHOP, config=written(tmp_path, text, name="tonnage.toml"))
    assert error.value.line == line


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ({"tonnage/waive.cpu-above-ceiling": "Keeps the node to itself"}, []),
        ({"tonnage/waive.cpu-above-ceiling.main": "Keeps the node to itself"}, []),
        ({"tonnage/usable-cpus": 4}, []),
        ({"tonnage/waive.cpu-above-ceiling": " "}, ["cpu-above-ceiling", "invalid-annotation"]),
        ({"tonnage/usable-cpus.other": "4"}, ["cpu-above-ceiling", "invalid-annotation"]),
        ({"tonnage/runtime": "cobol"}, ["cpu-above-ceiling", "invalid-annotation"]),
    ],
)
def test_annotations(tmp_path, annotations, expected):
    app = deployment("node a.js", "4", annotations=annotations)
    assert rules(audited(tmp_path, app)) == expected


def test_every_rule_has_an_entry_in_the_manual():
    headings = re.findall(
        r"^### `(.*)`$", (ROOT / "docs" / "reference" / "rules.md").read_text(), re.MULTILINE
    )
    assert headings == list(RULES)


def test_every_real_file_is_audited_or_skipped_with_a_reason():
    files = sorted(shared("manifests").glob("*/*/*"))
    results = {file.name: tonnage.audit(file, skip_unknown=True) for file in files}
    silent = {name for name, r in results.items() if not (r.containers or r.findings or r.skipped)}
    assert silent == {"analyze__files__nodes.json", "describe-container-instances.json"}
    assert {name for name, result in results.items() if result.reaches("error")} == {
        "examples__serving-workloads__sample-leaderworkerset-tas.yaml",
        "fixtures__v2__compose.yaml",
        "helm-chart__templates__currencyservice.yaml",
        "storage__vitess__etcd-controller-template.yaml",
    }


def test_a_name_outside_the_locale_and_a_huge_number_are_no_crash(tmp_path):
    app = pod("zo\u00eb", cpu=10**30)
    command = [sys.executable, "-m", "tonnage", "audit", write_list(tmp_path, app)]
    ascii_only = {**os.environ, "PYTHONIOENCODING": "ascii"}
    out = subprocess.check_output(command, env=ascii_only, encoding="utf-8")
    assert "suspicious-unit in default/Pod/zo\u00eb" in out
