"""`shop/plan.json` and `state.json` are OpenTofu 1.11's own, with the AWS provider 6.46.

The state is of the task definitions alone, applied to moto.
"""

import difflib
import json
import shutil
from pathlib import Path

import pytest

import tonnage
from tests.report.test_secrets import page_text
from tests.support.patching import advice, assert_diff_applies, write_usage
from tonnage.api.patches import make_patches
from tonnage.model.resources import GIB
from tonnage.sources.manifests import read_cluster

HERE = Path(__file__).parent
SECRET = "hunter2-canary"
SERVICES = ["web", "admin", "worker", "report-daily", "report-weekly"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def shop():
    shutil.copytree(HERE / "shop", ".", dirs_exist_ok=True)


def test_a_plan_s_services_find_their_cluster_definition_and_policy():
    cluster = read_cluster([HERE / "shop" / "plan.json"])
    found = {w.key: (w.replicas, w.template.origin.address) for w in cluster.workloads}
    assert found == {
        "prod/Service/web": (3, "module.web.aws_ecs_task_definition.this"),
        "prod/Service/admin": (3, "module.admin.aws_ecs_task_definition.this"),
        "prod/Service/worker": (4, "module.worker.aws_ecs_task_definition.this"),
        "prod/Service/report-daily": (1, 'aws_ecs_task_definition.report["daily"]'),
        "prod/Service/report-weekly": (1, 'aws_ecs_task_definition.report["weekly"]'),
    }
    web, worker = (next(w for w in cluster.workloads if w.name == n) for n in ("web", "worker"))
    assert web.template.pod_limits == {"cpu": 4000, "memory": 8 * GIB}
    assert (web.ecs.architecture, web.own_labels, web.surge) == ("ARM64", {"team": "shop"}, 3)
    assert (web.autoscaler.max_replicas, web.autoscaler.targets[0].utilisation) == (12, 0.6)
    assert (worker.ecs.strategies, worker.surge) == ((("binpack", "memory"),), 0)
    assert cluster.skipped == []


def test_a_state_gives_the_same_definitions_as_its_plan():
    def sizes(file):
        workloads = read_cluster([file]).workloads
        return {
            each.template.origin.address: (each.template.requests(), each.ecs.network_mode)
            for each in workloads
        }

    assert sizes(HERE / "state.json") == sizes(HERE / "shop" / "plan.json")


@pytest.mark.usefixtures("shop")
def test_two_modules_go_from_plan_to_files_that_differ_only_by_the_advice(cli):
    usage = write_usage(*SERVICES, cores=0.3, memory_bytes=6e8)
    result = cli("recommend", "plan.json", "--usage", usage, "--write", "-o", "json").json()
    by_name = {e["workload"]: e for e in result["recommendations"] if e["container"] == "app"}
    web, worker = by_name["prod/Service/web"], by_name["prod/Service/worker"]
    assert web["address"] == "module.web.aws_ecs_task_definition.this"
    changed = [
        line
        for old in sorted((HERE / "shop").rglob("*.tf"))
        for line in difflib.ndiff(
            old.read_text().splitlines(), old.relative_to(HERE / "shop").read_text().splitlines()
        )
        if line.startswith("+")
    ]
    assert changed == [
        f"+   cpu         = {web['pod_cpu_cores'] * 1024:.0f} # sized for the sale of 2023",
        f'+   memory      = "{web["pod_memory_bytes"] >> 20}"',
        f"+       cpu               = {int(worker['cpu_request_cores'] * 1024)} // two cores",
        f"+       memoryReservation = {worker['memory_request_bytes'] >> 20}",
    ]
    left = {each["workload"]: each["reason"] for each in result["patches"]["left_alone"]}
    assert "var.admin_memory to 2048" in left["prod/Service/admin"]
    assert "shared with prod/Service/report-weekly" in left["prod/Service/report-daily"]
    assert Path("plan.json").read_bytes() == (HERE / "shop" / "plan.json").read_bytes()


@pytest.mark.usefixtures("shop")
@pytest.mark.parametrize("output", ["table", "json"])
def test_no_output_has_the_plan_s_secret(cli, output):
    assert SECRET in Path("plan.json").read_text()
    usage = "--usage", write_usage(*SERVICES)
    for command in (
        ["audit", "--containers"],
        ["recommend", *usage, "--diff"],
        ["plan", *usage, "--diff", "--nodes", "cpu=16,memory=60Gi"],
    ):
        outcome = cli(*command, ".", "-o", output, "--html", "page.html")
        assert outcome.status == 0
        assert SECRET not in outcome.out + outcome.err + page_text()


APP = {"name": "app", "image": "a", "memory": 4096}
WEB = "ecs/TaskDefinition/web"


def write_plan(*addresses, containers=(APP,), name="plan.json", **values):
    """The first address is of the family `web`."""
    values["container_definitions"] = containers and json.dumps(containers)
    resources = [
        {"address": each, "values": {"family": f"web{index or ''}", **values}}
        for index, each in enumerate(addresses or ["aws_ecs_task_definition.web"])
    ]
    plan = {"format_version": "1.2", "planned_values": {"root_module": {"resources": resources}}}
    Path(name).write_text(json.dumps(plan))
    return name


def definition(containers, more=""):
    return (
        f'resource "aws_ecs_task_definition" "web" {{\n  {more}\n'
        f"  container_definitions = {containers}\n}}\n"
    )


def encoded(memory, more=""):
    return definition(f'jsonencode([{{ name = "app", memory = {memory} }}])', more)


def patched(files, *recommendations, inputs=("plan.json",)):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text.encode())
    recommendations = recommendations or [advice(memory=700, workload=WEB)]
    return make_patches(read_cluster(inputs), recommendations)


TEMPLATE = 'templatefile("${path.module}/c.tpl", { mib = 4096 })'
EDITED = {
    "jsonencode": {"main.tf": encoded(4096)},
    "Windows": {"main.tf": "\ufeff# größe\r\n" + encoded(4096).replace("\n", "\r\n")},
    "heredoc": {"main.tf": definition('<<-EOF\n [{"name": "${var.n}", "memory": 4096}]\n EOF')},
    "file": {"main.tf": definition('file("c.json")'), "c.json": json.dumps([APP], indent=2)},
    "template": {"main.tf": definition(TEMPLATE), "c.tpl": '[{"name": "app", "memory": ${mib}}]'},
    "local": {"main.tf": encoded('"${local.a.mib}"'), "b.tf": "locals {\n a = { mib = 4096 }\n}\n"},
    "override": {"main.tofu": encoded(1), "a_override.tf": encoded(4096)},
}


@pytest.mark.parametrize("style", EDITED)
def test_a_literal_is_edited_however_it_is_written(style):
    write_plan()
    patches = patched(EDITED[style])
    [(before, after)] = patches.files.values()
    assert after == before.replace(b"4096", b"700")
    assert_diff_applies(patches)


CALL = 'module "a" {\n  source = "./m"\n}\n'
LEFT = {
    "var.mib to 700": {"main.tf": encoded("var.mib") + 'variable "mib" {\n default = 4096\n}\n'},
    "is computed": {"main.tf": encoded("4 * 1024")},
    "plan again": {"main.tf": encoded(2048)},
    "sets other values too": {
        "main.tf": encoded("local.mib", 'tags = { heap = "-Xmx${local.mib - 1}m" }'),
        "b.tf": "locals {\n mib = 4096\n}\n",
    },
    "cannot be parsed": {"main.tf": encoded(4096) + "}"},
    "is not in the .tf files": {"main.tf": CALL},
    "beside the plan": {},
}


@pytest.mark.parametrize("reason", LEFT)
def test_what_is_not_one_literal_is_named_with_its_value(reason):
    write_plan()
    patches = patched(LEFT[reason])
    [left] = patches.left_alone
    assert not patches.files
    assert all(each in left.reason for each in (reason, "aws_ecs_task_definition.web", "to 700"))


def test_a_literal_that_two_calls_of_a_module_share_stays():
    write_plan(*(f"module.{name}.aws_ecs_task_definition.web" for name in "ab"))
    files = {"main.tf": CALL + CALL.replace('"a"', '"b"'), "m/main.tf": encoded(4096)}
    assert "shared with ecs/TaskDefinition/web1" in patched(files).left_alone[0].reason


def test_a_module_outside_the_root_stays_but_its_argument_is_edited():
    Path("prod").mkdir()
    plan = write_plan("module.a.aws_ecs_task_definition.web", name="prod/plan.json")
    call = 'module "a" {\n  source = "../m"\n  mib = 4096\n}\n'
    patches = patched({"prod/main.tf": call, "m/main.tf": encoded(4096)}, inputs=[plan])
    assert "other root modules" in patches.left_alone[0].reason
    patches = patched({"m/main.tf": encoded("var.mib")}, inputs=[plan])
    assert list(patches.files) == ["prod/main.tf"]


def test_an_entry_of_for_each_is_edited_for_its_own_key():
    write_plan(*(f'aws_ecs_task_definition.web["{key}"]' for key in "ab"))
    sizes = "locals {\n all = { b = { mib = 4096, n = 1 }, a = { mib = 4096, n = 2 } }\n}\n"
    service = 'resource "aws_ecs_service" "s" {\n for_each = local.all\n n = each.value.n\n}\n'
    text = sizes + service + encoded("each.value.mib", "for_each = local.all")
    after = patched({"main.tf": text}).files["main.tf"].after.decode()
    assert after == text.replace("a = { mib = 4096", "a = { mib = 700")


def test_a_task_and_its_container_that_share_a_value_change_together():
    write_plan(memory="4096")
    text = encoded("local.mib", "memory = local.mib") + "locals {\n mib = 4096\n}\n"
    patches = patched({"main.tf": text}, advice(memory=700, workload=WEB, pod_memory_bytes=GIB))
    assert patches.files["main.tf"].after.decode() == text.replace("4096", "1024")
    assert {each.new for each in patches.changes} == {"1Gi"}


def test_named_source_need_not_be_beside_its_plan():
    files = {"infra/main.tf": encoded(4096)}
    assert list(patched(files, inputs=[write_plan(), "infra/main.tf"]).files) == ["infra/main.tf"]


def test_a_task_whose_containers_are_not_yet_known_is_audited_and_not_shrunk():
    size = {"requires_compatibilities": ["FARGATE"], "network_mode": "awsvpc", "memory": "4096"}
    [finding] = tonnage.audit(write_plan(containers=None, cpu="256", **size)).findings
    assert (finding.rule, "aws_ecs_task_definition.web" in finding.fix) == ("fargate-size", True)
    usage = Path(write_usage("web", cores=0.1))
    usage.write_text(usage.read_text().replace(",app", "").replace(",container", ""))
    plan = write_plan(containers=None, cpu="2048", **size)
    [kept] = tonnage.recommend(plan, usage=usage).recommendations
    assert (kept.pod_cpu_cores or 2, kept.pod_memory_bytes or 4 * GIB) == (2, 4 * GIB)


@pytest.mark.parametrize(
    ("plan", "cause"),
    [({}, "no ECS task definition"), ({"errored": True}, "could not finish")],
)
def test_an_empty_or_failed_plan_does_not_pass(cli, plan, cause):
    Path("plan.json").write_text(json.dumps({"format_version": "1.0", **plan}))
    outcome = cli("audit", "plan.json")
    assert (outcome.status > 0, cause in outcome.out + outcome.err) == (True, True)


def test_a_backtest_of_services_says_tasks(cli):
    usage = write_usage(*SERVICES)
    text = cli("backtest", HERE / "shop" / "plan.json", "--usage", usage, "--horizon", "1d").out
    assert "a task presses on its instance" in text
