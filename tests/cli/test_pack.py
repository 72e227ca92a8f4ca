import csv
import gzip
import io
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest

import tonnage
from tests.support.browser import section
from tests.support.shared import shared

EXAMPLE = Path(__file__).parents[2] / "examples" / "gpu-packing" / "shared-gpus.yaml"
NODES = "sn,cpu_milli,memory_mib,gpu,model\nn1,8000,4096,2,T4\nn2,8000,4096,2,V100\n"
PODS = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n"


def write(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


def test_openb_files_give_the_stable_json_and_assignments(cli, tmp_path):
    rows = "a,1000,1024,1,600,\nb,1000,1024,1,600,\n=c,1000,1024,2,1000,V100|A10\n"
    rows += "d,1000,1024,1,600,\ne,1000,1024,4,1000,\nf,4000,1024,0,0,\n"
    files = write(tmp_path, "pods", PODS + rows), write(tmp_path, "nodes", NODES)
    written = tmp_path / "out.csv"
    found = cli("pack", *files, "--policy", "first-fit", "--assignments", written, "-o", "json")
    run = found.json()["runs"][0]
    assert [run[key] for key in ("policy", "order", "seed")] == ["first-fit", "arrival", 0]
    assert (run["placed"], run["unplaced"], run["never_fit"]) == (4, 2, 1)
    assert run["allocated"] == {"cpu": 7 / 16, "memory": 0.5, "gpu": 0.8}
    assert run["first_rejection_load"] == pytest.approx(3.8 / 4)
    reason = "it asks for 4 GPUs, and no node has over 2"
    assert found.json()["never_fit"] == [{"pod": "e", "reason": reason}]
    assert written.read_text() == "pod,node,devices\na,n1,0\nb,n1,1\n'=c,n2,0|1\nd,,\ne,,\nf,n1,\n"


def test_a_job_table_arrives_in_order_of_submission(cli, tmp_path):
    jobs = write(tmp_path, "jobs.csv", "job,submit,duration,gpus\nlate,9,1,1\nearly,2,1,2\n")
    cli("pack", jobs, "--nodes", "gpu=2", "--assignments", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "pod,node,devices\nearly,node-1,0|1\nlate,,\n"


def test_a_row_without_any_size_is_reported_and_not_packed(cli, tmp_path):
    pods = write(tmp_path, "pods.csv", "pod,gpus,cpu\na,1,\nnote,,\n")
    found = cli("pack", pods, "--nodes", "gpu=2", "-o", "json").json()
    assert found["pods"] == 1
    assert "line 3" in found["skipped"][0]["reason"]


def test_pods_that_can_never_fit_add_nothing_to_the_load_at_the_first_rejection(cli, tmp_path):
    pods = write(tmp_path, "pods.csv", "gpus\n64\n3\n2\n")
    run = cli("pack", pods, "--nodes", "gpu=4", "-o", "json").json()["runs"][0]
    assert run["first_rejection_load"] == 1.25


def test_load_resamples_to_just_under_the_target_and_names_the_copies(cli, tmp_path):
    pods = write(tmp_path, "pods.csv", "pod,gpus\na,1\nb,1\n")
    flags = "--nodes", "gpu=10", "--load", "1.35", "--seeds", "2", "--seed", "7"
    runs = cli("pack", pods, *flags, "--assignments", tmp_path / "out.csv", "-o", "json").json()
    assert [(x["seed"], x["placed"], x["unplaced"]) for x in runs["runs"]] == [
        (7, 10, 3),
        (8, 10, 3),
    ]
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert len({(row["pod"], row["seed"]) for row in rows}) == 26


@pytest.mark.parametrize(
    "content", [EXAMPLE.read_bytes(), gzip.compress(b"gpus\n1\n" + b"1\n" * 25, mtime=0)]
)
def test_standard_input_may_hold_either_kind_of_input(cli, monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert cli("pack", "-", "--nodes", "gpu=1", "-o", "json").json()["pods"] == 26


def test_an_error_in_standard_input_is_blamed_on_it(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"gpus\n1\n-1\n")))
    assert "(stdin):3: gpus must be" in cli("pack", "-", "--nodes", "gpu=1").err


def test_the_openb_node_manifests_are_the_same_nodes_as_its_table():
    folder = shared("traces/openb")
    pods = folder / "openb_pod_list_gpuspec33.csv.gz"
    from_table, from_manifests = (
        tonnage.pack([folder / f"openb_node_list_gpu_node.{end}", pods], policy="best-fit").runs
        for end in ("csv", "yaml.gz")
    )
    assert from_table == from_manifests


def test_results_do_not_depend_on_the_executor():
    options = {"nodes": "count=9,gpu=4", "generate": "count=90,gpu=0.3/1", "policy": "random"}
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        elsewhere = tonnage.pack(**options, seeds=3, executor=executor)
    assert elsewhere.to_json() == tonnage.pack(**options, seeds=3).to_json()


def test_every_view_draws_the_example(cli, tmp_path, open_page):
    page, config = tmp_path / "pack.html", tmp_path / "scheduler.yaml"
    text = cli("pack", EXAMPLE, "--policy", "all", "--html", page, "--scheduler-config", config).out
    assert "places 25 of 26 pods" in text
    assert max(map(len, text.splitlines())) <= 100
    assert section(open_page(page), "Allocation as pods arrive").locator(".trace").count() == 11
    assert len(cli("pack", EXAMPLE, "--policy", "all", "-o", "csv").out.splitlines()) == 11
    tried = cli("pack", EXAMPLE, config, "-o", "json").json()["scheduler"]["tried"]
    assert (tried[0]["policy"], tried[0]["placed"]) == ("yours", 25)


@pytest.mark.parametrize(
    ("nodes", "pods", "answer"),
    [
        ("cpu=4", "count=3,gpu=1", "places 0 of 3 pods"),
        ("gpu=4", "count=3,cpu=1", "places all 3 pods"),
        ("cpu=2", "count=3,cpu=1", "100.0% of the CPU"),
        ("gpu=5000", "count=3,gpu=2000", "places 2 of 3 pods"),
    ],
)
def test_pools_without_gpus_or_limits_get_an_answer(cli, tmp_path, nodes, pods, answer):
    flags = "--nodes", nodes, "--generate", pods, "--policy", "all", "--html", tmp_path / "p.html"
    assert answer in cli("pack", *flags).out


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        (["--policy", "bestfit"], "unknown policy 'bestfit'"),
        (["--order", "big"], "unknown order 'big'"),
        (["--load", "130"], "1.3 is 130%"),
        (["--load", "nan"], "--load"),
        (["--load", "0.01"], "less than one pod"),
        (["--seeds", "0"], "--seeds"),
        (["--seed=-1"], "--seed"),
        (["--generate", "gpu=1"], "count must be"),
        (["--generate", "count=9999999,gpu=1"], "count must be"),
        (["--generate", "count=1,gpus=1"], "the keys are"),
        (["--generate", "count=1,gpu=4..2"], "LOW..HIGH"),
        (["--generate", "count=1,memory=16"], "add a unit"),
        (["--nodes", "gpu=2000000"], "the limit is 1,000,000"),
        (["--nodes", "gpu=900000", "--load", "20"], "the limit is 5,000,000"),
        (["absent.csv"], "absent.csv: no such file"),
    ],
)
def test_bad_flags_are_refused(cli, flags, error):
    outcome = cli("pack", "--nodes", "gpu=8", "--generate", "count=2,gpu=1", *flags)
    assert (outcome.status, outcome.out) == (2, "")
    assert error in outcome.err


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (PODS + "a,1,1,1,500,\nb,-1,1,1,500,\n", ":3: cpu_milli"),
        (PODS + "a,1,1,1,1500,\n", ":2: gpu_milli"),
        (PODS + "a,1,1,0,500,\n", ":2: gpu_milli"),
        (PODS + "a,1,,1,500,\n", ":2: memory_mib"),
        (PODS + "a,1,1,1.5,500,\n", ":2: num_gpu"),
        (NODES + "n1,1,1,1,T4\n", ":4: sn"),
        (NODES, "no pods to pack"),
        ("colour,size\nred,1\n", "no column gives"),
    ],
)
def test_bad_tables_are_refused_with_their_line(cli, tmp_path, text, error):
    outcome = cli("pack", write(tmp_path, "in.csv", text), "--nodes", "gpu=8")
    assert outcome.status == 2
    assert error in outcome.err
