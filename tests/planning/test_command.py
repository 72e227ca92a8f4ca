import csv
import re

import pytest

import tonnage
from tests.support.browser import column, section
from tests.support.builders import workload, write_list
from tests.support.planning import GIB, overfull, write_usage
from tonnage.report.views.plan import view
from tonnage.sample.usage import usage_frame

NODE = "cpu=4,memory=16Gi,price=1"


def test_the_json_has_the_stable_keys(tmp_path, cli):
    usage = write_usage(tmp_path, 2, (4, 8), a=(1, 1), b=(1, 1))

    plan = cli("plan", "--usage", usage, "--nodes", NODE, "--strategy", "peak", "-o", "json").json()

    assert plan["schema"] == 1
    assert plan["before"].items() >= {"nodes": 2, "hourly_cost": 2, "unplaced": 0}.items()
    assert plan["after"].items() >= {"nodes": 1, "hourly_cost": 1, "unplaced": 0}.items()
    assert plan["after"]["lower_bound_cost"] == pytest.approx(1, rel=0.01)
    expected = {"pod": "default/a", "workload": "a", "node": "node-1", "node_type": "4cpu-16Gi"}
    assert plan["assignments"][0].items() >= expected.items()


def test_before_is_null_where_no_request_is_known(tmp_path, cli):
    command = "plan", "--usage", write_usage(tmp_path, 2, a=(1, 1)), "--nodes", NODE

    assert cli(*command, "-o", "json").json()["before"] is None
    assert cli(*command).out.startswith("The plan takes 1 node at $730 a month.")


def test_a_workload_without_usage_keeps_its_requests(tmp_path):
    manifests = write_list(tmp_path, workload("web", 1, "3"), workload("quiet", 2, "3"))

    result = tonnage.plan(
        manifests, usage=write_usage(tmp_path, 2, web=(1, 1)), nodes=NODE, strategy="peak"
    )

    assert (result.before.nodes, result.after.nodes, result.after.cpu_request_cores) == (3, 2, 7)
    assert "use above them: default/Deployment/quiet" in " ".join(result.assumptions)


def test_a_missing_price_is_marked_as_an_estimate(tmp_path, cli):
    command = "plan", write_list(tmp_path, workload("web")), "--nodes", "cpu=4,memory=16Gi"

    assert "(estimated)" in cli(*command).out
    after = cli(*command, "--rates", "cpu=1,memory=0.5", "-o", "json").json()["after"]
    assert (after["hourly_cost"], after["cost_is_estimate"]) == (12, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.json", "--nodes", NODE], "absent.json: no such file"),
        (["cut.json", "--nodes", NODE], "cut.json:2: the JSON is cut off"),
        (["unit.yaml", "--nodes", NODE], "unit.yaml:7: memory: unknown unit 'GB'"),
        (["--usage", "columns.csv", "--nodes", NODE], "workload"),
        (
            ["cluster.json", "--usage", "usage.parquet", "--nodes", NODE],
            "other matches no workload",
        ),
        (["cluster.json"], "the input has no nodes"),
        ([], "there is nothing to plan"),
        (
            ["cluster.json", "--nodes", NODE, "--pool-memory"],
            "--pool-memory: pooling rests on usage",
        ),
        (["cluster.json", "--nodes", NODE, "--rates", "cpu=x"], "--rates: cannot read 'cpu=x'"),
    ],
)
def test_bad_input_gets_one_clear_message(tmp_path, monkeypatch, cli, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_list(tmp_path, workload("web"))
    write_usage(tmp_path, 1, other=(1, 1))
    (tmp_path / "cut.json").write_text('{"kind": "List",\n "items": [{"kind"')
    (tmp_path / "columns.csv").write_text("timestamp,cpu_cores\n1700000000,1\n")
    pod = "kind: Pod\nmetadata: {name: a}\nspec:\n  containers:\n  - name: a\n    resources:\n"
    (tmp_path / "unit.yaml").write_text(f"{pod}      limits: {{memory: 1GB}}\n")

    outcome = cli("plan", *arguments)

    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert len([line for line in outcome.err.splitlines() if line.startswith("tonnage:")]) == 1


def test_the_demo_is_labelled_and_leads_with_the_answer(cli, tmp_path, open_page):
    lines = cli("demo", "--html", tmp_path / "demo.html").out.splitlines()

    assert lines[0].startswith("Sample:")
    assert lines[2].startswith("From $")
    assert max(map(len, lines)) <= 100
    assert len(lines) <= 60
    assert any(line.startswith("The autoscalers would evict") for line in lines)
    page = open_page(tmp_path / "demo.html")
    assert page.get_by_text("Cost over the days").is_visible()
    assert len(re.findall(rb"/Type\s*/Page\b", page.pdf())) == 2

    page.get_by_role("link", name="Teams", exact=True).click()
    section(page, "Cost by namespace").wait_for()
    teams = dict(
        zip(*(column(section(page, "Cost by namespace"), at) for at in (0, 2)), strict=True)
    )
    page.get_by_role("link", name="shop", exact=True).click()
    page.get_by_text("shop: from $").wait_for()
    amounts = page.locator(".amount").all_text_contents()
    assert amounts[-1] == teams["shop"]
    *parts, planned = (int(re.sub("[$,]", "", each)) for each in amounts)
    assert sum(parts) == pytest.approx(planned, abs=len(parts) / 2)

    page.get_by_role("link", name="What to do").click()
    section(page, "The steps, in order").wait_for()
    assert {each.split("/")[0] for each in column(section(page, "The steps, in order"), 1)} == {
        "shop"
    }
    page.get_by_role("link", name="shop/Deployment/storefront").click()
    page.get_by_role("dialog").wait_for()
    drawer = page.get_by_role("dialog").inner_text()
    assert all(each in drawer for each in ("old request 4\n", "deployment/storefront", "Why"))


def test_the_demo_is_the_plan_of_its_exported_files(tmp_path, cli):
    demo = cli("demo", "--export", tmp_path, "-o", "json").json()
    files = tmp_path / "cluster.json", "--usage", tmp_path / "usage.parquet"
    plan = cli("plan", *files, "--catalog", tmp_path / "catalog.csv", "-o", "json").json()

    assert (demo["sample"], plan["sample"]) == (True, False)
    assert (demo["after"], demo["assignments"]) == (plan["after"], plan["assignments"])
    assert demo["after"]["hourly_cost"] < 0.7 * demo["before"]["hourly_cost"]
    assert "cpu-above-ceiling" in {finding["rule"] for finding in demo["findings"]}
    catalog = csv.DictReader((tmp_path / "catalog.csv").read_text().splitlines())
    capacity = {
        row["name"]: {
            "cpu": int(row["allocatable_cpu"].removesuffix("m")),
            "memory": int(row["allocatable_memory"].removesuffix("Mi")) * GIB // 1024,
        }
        for row in catalog
    }
    assert overfull(plan, capacity.__getitem__) == []


def test_the_seed_decides_the_sample():
    first, again, other = map(usage_frame, (1, 1, 2))

    assert (first.equals(again), first.equals(other)) == (True, False)


def test_the_page_sorts_and_filters_and_keeps_names_as_text(tmp_path, cli, open_page):
    hostile = "<img src=x onerror=alert(1)>"
    series = {f"w{n:02d}": (0.1 * (n + 1), 1) for n in range(20)} | {hostile: (0.05, 1)}
    usage = write_usage(tmp_path, 4, (3, 8), **series)
    nodes = f"{NODE},name=<b>type</b>"
    assert (
        cli("plan", "--usage", usage, "--nodes", nodes, "--html", tmp_path / "plan.html").status
        == 0
    )

    page = open_page(tmp_path / "plan.html")

    assert page.get_by_text("From 21 nodes").is_visible()
    page.get_by_role("link", name="Workloads", exact=True).click()
    containers = section(page, "Every container")
    containers.get_by_role("button", name="CPU request", exact=True).click()
    assert column(containers, 0)[0] in (hostile, "w19")
    containers.get_by_role("searchbox").fill("onerror")
    page.wait_for_function("rows => document.body.innerText.includes(rows)", arg=hostile)
    containers.locator("tbody tr").nth(1).wait_for(state="detached")
    assert column(containers, 0) == [hostile]
    containers.get_by_role("link", name=hostile).click()
    page.get_by_role("dialog", name=hostile).wait_for()
    page.keyboard.press("Escape")
    for tab in page.locator("nav a").all():
        tab.click()
        page.locator("nav [aria-current]", has_text=tab.inner_text()).wait_for()
        assert page.locator("img, b").count() == 0


def test_the_table_of_containers_does_not_round_advice_down(tmp_path):
    usage = write_usage(tmp_path, 2, a=(1.054, 0.99))
    result = tonnage.plan(usage=usage, nodes=NODE, strategy="peak")

    table = view(result).csv
    texts = dict(zip((each.title for each in table.columns), table.rows[0], strict=True))

    assert (texts["CPU request"].text, texts["Memory request"].text) == ("1054m", "1166Mi")
