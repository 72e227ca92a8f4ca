"""No command replaces an input, or a file that tonnage did not write."""

import re
import shutil
import socket
from pathlib import Path

import polars as pl
import pytest

import tonnage
from tests.support.builders import node, pod, workload, write_list
from tests.support.patching import write_usage
from tonnage.cli.app import COMMANDS, build_app
from tonnage.cli.flags.outputs import declared_kind
from tonnage.output_files.kinds import CATALOG, USAGE_TABLE, OutputFolder
from tonnage.output_files.transaction import write_file
from tonnage.sample.export import CLUSTER, write_sample
from tonnage.sources.tables.text_marks import with_marks
from tonnage.sources.usage.table import UsageTable

RELEASED = Path(__file__).with_name("written-by-0.1.0")
MINE = "timestamp,workload,cpu_cores,memory_bytes\n1700000000,web,1,1\n"
#: The options that take a path and only read it.
READ_ONLY = {
    *("PATHS", "--config", "--node-file", "--prometheus-ca", "--queues"),
    *("--prometheus-password-file", "--prometheus-token-file"),
}
REQUIRED = {"review": ("--head", "absent"), "verify": ("absent",)}
APP = build_app()
ARGUMENTS = [
    (command, argument)
    for command in COMMANDS
    for argument in APP[command].assemble_argument_collection(parse_docstring=True)
    if not argument.children
]
#: Found without their declarations: whatever takes a path or says that it writes one.
WRITING = [
    pytest.param(command, argument, id=f"{command} {argument.name}")
    for command, argument in ARGUMENTS
    if argument.name not in READ_ONLY
    and (
        "Path" in repr(argument.hint)
        or re.search(
            r"\b(write|save|keep)\b.* this .*(file|folder)", argument.parameter.help or "", re.I
        )
    )
]


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    web = workload("web", containers=[{"name": "app", "image": "app:1"}])
    web["metadata"]["uid"] = "1"
    gpu = {"nvidia.com/gpu": "1"}
    write_list(Path("in"), node("n", extra=gpu), web, pod("p", limits=gpu))
    Path("jobs.csv").write_text("job,submit,duration,gpus\na,0,100,1\n")
    write_usage("web")


def tree():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_the_writing_options_are_found():
    flags = {each.values[1].name for each in WRITING}
    assert flags >= {"--html", "--export", "--save-usage", "--patch-dir", "--jobs-out", "--to"}


@pytest.mark.parametrize(("command", "argument"), WRITING)
def test_a_foreign_file_survives_every_option_that_writes(cli, command, argument):
    kind = declared_kind(argument.field_info.annotation)
    assert kind, "annotate it with its kind of output, or list it in READ_ONLY"
    target = Path("target")
    if isinstance(kind, OutputFolder):
        target.mkdir()
    mine = target / (*kind.names, CLUSTER)[0] if target.is_dir() else target
    mine.write_text(MINE)
    before = tree()
    # No input is given, so only a refusal before the work starts can name the file.
    outcome = cli(command, *REQUIRED.get(command, ()), argument.name, target)
    assert outcome.status == 2
    assert f"{mine}: tonnage did not write this file" in outcome.err
    assert tree() == before


@pytest.mark.parametrize(
    "command",
    [
        "audit in --html in/page.html",
        "snapshot in --to in/snapshot.json.gz",
        "snapshot in --to snapshot.json",
        "pack in --assignments placed.csv --scheduler-config in/scheduler.yaml",
        "pack in --assignments placed.csv --policy first-fit,best-fit",
        "simulate jobs.csv --nodes count=1,gpu=1 --jobs-out out.csv",
        "simulate jobs.csv --nodes count=1,gpu=1 --jobs-out out.csv --order fifo,sjf",
        "simulate jobs.csv --nodes count=1,gpu=1 --jobs-out out.parquet",
        "recommend in --usage usage.csv --patch-dir in/resize --html in/resize/page.html",
    ],
)
def test_a_command_runs_again_over_its_own_output(cli, command):
    first, second = (cli(*command.split(), "-o", "json").json() for _ in range(2))
    for varying in ("skipped", "taken_at", "size_bytes"):
        first.pop(varying, None), second.pop(varying, None)
    assert second == first


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("audit in --html", "page.html"),
        ("snapshot in --to", "snapshot.json"),
        ("pack in --assignments", "assignments.csv"),
        ("pack in --scheduler-config", "scheduler.yaml"),
        ("simulate jobs.csv --nodes count=1,gpu=1 --jobs-out", "jobs-out.csv"),
    ],
)
def test_what_the_release_wrote_is_replaced(cli, command, name):
    shutil.copy(RELEASED / name, name)
    assert cli(*command.split(), name).status == 0


@pytest.mark.parametrize(
    "command",
    [
        "simulate jobs.csv --jobs-out jobs.csv",
        "pack --assignments=./jobs.csv jobs.csv",
        "snapshot own.json --to own.json",
        "snapshot link.json --to own.json",
    ],
)
def test_an_input_is_not_written_over(cli, command):
    tonnage.snapshot("in", to="own.json")
    Path("link.json").symlink_to("own.json")
    before = tree()
    assert "is also an input" in cli(*command.split()).err
    assert tree() == before


def test_one_kind_of_output_does_not_replace_another(cli):
    tonnage.snapshot("in", to="own.json")
    assert "did not write this file as a page" in cli("audit", "in", "--html", "own.json").err
    assert "also written by --to" in cli("snapshot", "in", "--to", "x", "--html", "x").err


def test_an_empty_file_is_replaced(cli):
    Path("page").touch()
    assert cli("audit", "in", "--html", "page").status == 0
    assert Path("page").read_text().lstrip().startswith("<!doctype html>")


@pytest.mark.parametrize(
    "call",
    [
        lambda path, _: tonnage.snapshot("in", to=path),
        lambda path, _: tonnage.simulate("jobs.csv", nodes="count=1,gpu=1", jobs_out=path),
        lambda path, _: tonnage.demo(export=path.parent),
        lambda path, url: tonnage.recommend(usage=tonnage.Prometheus(url, save_to=path)),
        lambda path, url: tonnage.plan(
            "in", catalog=tonnage.AwsCatalog(endpoint_url=url, save_to=path)
        ),
    ],
)
def test_the_python_functions_keep_the_rule(call):
    Path("catalog.csv").write_text(MINE)
    before = tree()
    # The port is held and takes no connection, so a request before the check would fail the test.
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        with pytest.raises(tonnage.InputError, match=r"catalog\.csv: tonnage did not write"):
            call(Path("catalog.csv"), f"http://127.0.0.1:{held.getsockname()[1]}")
    assert tree() == before


def test_a_table_is_tonnages_own_only_as_it_was_written():
    write_file("saved.csv", USAGE_TABLE, MINE)
    write_file("saved.csv", USAGE_TABLE, MINE * 2)
    with pytest.raises(tonnage.InputError, match="as a catalogue"):
        write_file("saved.csv", CATALOG, MINE)
    Path("saved.csv").write_text(MINE * 3)
    with pytest.raises(tonnage.InputError, match="or it has changed since"):
        write_file("saved.csv", USAGE_TABLE, MINE)


def test_the_sample_is_exported_again_with_or_without_its_receipts():
    write_sample(Path("sample"), 0)
    for receipt in Path("sample").glob(".*"):
        receipt.unlink()
    write_sample(Path("sample"), 0)
    jobs = Path("sample/jobs.csv").read_text()
    write_sample(Path("sample"), 1)
    assert Path("sample/jobs.csv").read_text() != jobs


def test_text_in_a_saved_table_is_no_formula_and_reads_back_the_same():
    names = ["=1+1", "-a", "@b", "+c", "'=d", "''-e", "'f", "g=h"]
    rows = {"timestamp": 1_700_000_000, "workload": names, "cpu_cores": 1.0, "memory_bytes": 1e9}
    with_marks(pl.DataFrame(rows)).write_csv("saved.csv")
    pl.DataFrame(rows).write_parquet("saved.parquet")
    assert not any(cell[0] in "=+-@" for cell in pl.read_csv("saved.csv")["workload"])
    for file in ("saved.csv", "saved.parquet"):
        table = UsageTable(file)
        list(table.batches())
        assert [key.workload for key in table.series] == names


@pytest.mark.parametrize("name", ["kustomization.yml", "Kustomization"])
def test_a_patch_folder_does_not_break_a_kustomization_of_another_name(cli, name):
    Path("overlay").mkdir()
    Path("overlay", name).write_text("resources: []\n")
    outcome = cli("recommend", "--usage", write_usage("web"), "--patch-dir", "overlay")
    assert outcome.status == 2
    assert name in outcome.err
    assert [each.name for each in Path("overlay").iterdir()] == [name]


def test_a_loop_of_links_is_refused_as_an_output(cli):
    Path("loop").symlink_to("loop")
    outcome = cli("recommend", "--usage", write_usage("web"), "--html", "loop")
    assert "loop: cannot be written: Too many levels" in outcome.err
