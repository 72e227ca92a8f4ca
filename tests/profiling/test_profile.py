import gzip
import subprocess
import sys

import polars as pl
import pytest

import tonnage
from tests.support.browser import column, section
from tests.support.builders import container, node, pod, workload, write_list
from tests.support.shared import shared

GIB = 2**30
HEADER = "timestamp,workload,pod,cpu_cores,memory_bytes"
JOBS = """job,submit,duration,cpu,gpus,tier,user
a,0,7200,4,2,production,ann
b,3600,3600,8,0,batch,bob
c,0,1800,2,1,batch,ann
"""


def write(folder, name, *lines):
    (folder / name).write_text("\n".join(lines) + "\n")
    return folder / name


def samples(*series):
    """Rows for series of (workload, pod, cores in each hour), which use a GiB for each core."""
    return [
        f"2025-01-01T{hour:02}:00:00Z,{name},{pod_name},{cores},{int(cores * GIB)}"
        for name, pod_name, hourly in series
        for hour, cores in enumerate(hourly)
        if cores is not None
    ]


def by_name(rows, key="name"):
    return {row[key]: row for row in rows}


@pytest.fixture
def cluster(tmp_path):
    """10 cores and 20 GiB. Production asks for 4 and 4, and mid for 2 and 2."""
    limits = {"cpu": "2", "memory": "2Gi"}
    return write_list(
        tmp_path,
        node("n1", "5", "10Gi"),
        node("n2", "5", "10Gi"),
        pod("web-0", "2", "2Gi", on="n1", owner="StatefulSet/web", limits=limits),
        pod("web-1", "2", "2Gi", on="n2", owner="StatefulSet/web", limits=limits),
        pod("etl-0", "2", "2Gi", on="n1", owner="StatefulSet/etl", limits={"memory": "9Gi"}),
        pod("etl-1", "2", "2Gi", owner="StatefulSet/etl"),
    )


@pytest.fixture
def usage(tmp_path):
    series = ("web", "web-0", [1, 1, 1, 1]), ("web", "web-1", [None, None, 1, 1])
    return write(tmp_path, "usage.csv", HEADER, *samples(*series, ("etl", "etl-0", [3, 3, 3, 3])))


def test_a_cluster_worked_out_on_paper(cli, cluster, usage):
    result = cli(
        "profile", cluster, "--usage", usage, "--rates", "cpu=1,memory=2", "-o", "json"
    ).json()
    keys = ("cpu_allocated", "cpu_used", "memory_allocated", "memory_used")
    assert {row["tier"]: [row[key] for key in keys] for row in result["tiers"]} == {
        "production": pytest.approx([0.3, 0.15, 0.15, 0.075]),
        "mid": pytest.approx([0.2, 0.3, 0.1, 0.15]),
    }
    web, etl = result["by_workload"]
    assert (web["cpu_slack_cores"], web["memory_slack_bytes"]) == pytest.approx((1.5, 1.5 * GIB))
    assert etl["cpu_slack_cores"] == 0  # its overrun does not offset another's slack
    assert result["slack_hourly_cost"] == pytest.approx(4.5)
    assert result["by_namespace"][0]["slack_hourly_cost"] == pytest.approx(4.5)
    assert result["skew"]["cpu"]["top_1_percent_share"] == pytest.approx(12 / 18)
    assert result["skew"]["cpu"]["squared_cv"] == pytest.approx(9 / 81)
    cpu, memory = ([*row.values()][1:] for row in result["overcommit"])
    assert (cpu, memory) == (
        pytest.approx([0.5, 0.6, 0.6, 1, 0]),
        pytest.approx([0.25, 0.3, 0.65, 0, 1]),
    )
    assert any("no node" in note for note in result["notes"])


def test_what_has_no_usage_is_allocated_but_is_not_called_slack(tmp_path):
    web = workload("web", replicas=3)
    web["spec"]["template"]["spec"]["containers"].append(container("proxy", cpu="1"))
    manifests = write_list(tmp_path, web, workload("idle", cpu="4"))
    rows = samples(("web", "main", [0.5, 0.5]), ("ghost", "main", [9, 9]))
    usage = write(tmp_path, "usage.csv", HEADER.replace("pod", "container"), *rows)

    result = tonnage.profile(manifests, usage=usage, nodes="count=2,cpu=10")

    (mid,) = result.tiers
    assert (mid.cpu_allocated, mid.cpu_used) == pytest.approx((10 / 20, 1.5 / 20))
    assert mid.memory_allocated is None
    assert [each.cpu_slack_cores for each in result.by_workload] == pytest.approx([1.5, 0])
    assert "ghost" in result.skipped[0].reason
    assert any("each replica" in note for note in result.notes)


def test_a_dump_alone_gives_todays_requests_under_the_users_mapping(cli, cluster):
    result = cli("profile", cluster, "--tier", "Burstable=free", "-o", "json").json()
    shares = [(row["tier"], row["cpu_allocated"], row["cpu_used"]) for row in result["tiers"]]
    assert shares == [("production", pytest.approx(0.4), None), ("free", pytest.approx(0.2), None)]
    assert (result["period_hours"], result["slack_hourly_cost"]) == (None, None)


def test_a_usage_table_stands_alone_with_its_own_requests_tiers_and_price(cli, tmp_path):
    first, second = samples(("web", "", [1, 1]))
    table = write(
        tmp_path, "u.csv", f"{HEADER},cpu_request,tier", f"{first},2,gold", f"{second},4,gold"
    )
    assert "--tier gold=" in cli("profile", table).err
    flags = "--tier", "gold=production", "--nodes", "cpu=10,price=5", "-o", "json"
    result = cli("profile", table, *flags).json()
    assert by_name(result["tiers"], "tier")["production"]["cpu_allocated"] == pytest.approx(0.3)
    assert result["slack_hourly_cost"] == pytest.approx(1)


@pytest.mark.parametrize(("selector", "cores"), [({}, 28), ({"disk": "ssd"}, 22), ({"a": "b"}, 16)])
def test_a_daemon_counts_only_on_the_nodes_that_it_runs_on(tmp_path, selector, cores):
    agent = workload("agent", cpu="6", kind="DaemonSet", nodeSelector=selector)
    manifests = write_list(tmp_path, workload("web", 4, cpu="4"), agent)
    result = tonnage.profile(manifests, nodes=["cpu=8", "cpu=8,label.disk=ssd"])
    assert result.overcommit[0].requests == pytest.approx(cores / 16)


def test_shares_of_a_gpu_count(tmp_path):
    pods = [pod(name, on="n1") for name in "ab"]
    pods[0]["metadata"]["annotations"] = {"gpu-fraction": "0.5"}
    pods[1]["metadata"]["annotations"] = {"gpu-memory": "4000"}
    gpus = node("n1", labels={"nvidia.com/gpu.memory": "16000"}, extra={"nvidia.com/gpu": "2"})
    (tier,) = tonnage.profile(write_list(tmp_path, gpus, *pods)).tiers
    assert tier.gpu_allocated == pytest.approx(0.75 / 2)


@pytest.mark.parametrize(("missed", "core_hours"), [(1, 8), (2, 7)])
def test_usage_holds_across_one_missed_sample(tmp_path, missed, core_hours):
    hourly = [1, 1, 1, 1, *[None] * missed, 1, 1, 1]
    table = write(tmp_path, "u.csv", HEADER, *samples(("web", "web-0", hourly)))
    result = tonnage.profile(table)
    assert result.by_workload[0].cpu_used_cores * result.period_hours == pytest.approx(core_hours)


def test_two_samples_far_apart_count_for_the_usual_interval(tmp_path):
    rows = samples(("web", "web-0", [1] * 24), ("web", "web-1", [1, *[None] * 22, 1]))
    result = tonnage.profile(write(tmp_path, "usage.csv", HEADER, *rows))
    assert result.period_hours == 24
    assert result.by_workload[0].cpu_used_cores * 24 == pytest.approx(24 + 2)


def test_bitbrains_equals_a_direct_sum():
    path = shared("usage/bitbrains_rnd_dev.parquet")
    frame = pl.read_parquet(path)
    steps = (frame["timestamp"].max() - frame["timestamp"].min()).total_seconds() / 300 + 1
    (tier,) = tonnage.profile(usage=path, nodes="count=40,cpu=32,memory=64Gi").tiers
    gap = pl.col("timestamp").diff().shift(-1).over("workload").dt.total_seconds()
    held_steps = pl.when(gap == 600).then(2).otherwise(1)
    amounts = pl.col("cpu_request", "cpu_cores").cast(pl.Float64) * held_steps
    cores = frame.sort("timestamp").select(amounts.sum()).row(0)
    assert (tier.cpu_allocated, tier.cpu_used) == pytest.approx(
        [each / steps / 1280 for each in cores]
    )


def test_a_job_log_worked_out_on_paper(cli, tmp_path):
    jobs = write(tmp_path, "jobs.csv", JOBS)
    result = cli("profile", jobs, "--nodes", "count=2,cpu=8,gpu=2", "-o", "json").json()
    assert [(r["tier"], r["cpu_allocated"], r["gpu_allocated"]) for r in result["tiers"]] == [
        ("production", pytest.approx(0.25), pytest.approx(0.5)),
        ("batch", pytest.approx(9 / 32), pytest.approx(1 / 16)),
    ]
    assert by_name(result["overcommit"], "resource")["cpu"]["peak_requests"] == pytest.approx(0.75)
    assert by_name(result["by_namespace"])["ann"]["gpus_allocated"] == pytest.approx(2.25)
    hog = by_name(result["hogs"], "resource")["gpu"]
    assert (hog["name"], hog["group"], hog["share"]) == ("a", "ann", pytest.approx(4 / 4.5))


def test_waits_with_hogs_apart_worked_out_on_paper(cli, tmp_path):
    jobs = "first,0,10,2", "hog,1,100,2", "mouse,2,10,1", "huge,3,10,9"
    path = write(tmp_path, "jobs.csv", "job,submit,duration,cpu", *jobs)
    (together, mice_first) = tonnage.profile(path, nodes="cpu=2").separation
    # The mouse starts at 110 behind the hog, or at 10 ahead of it, and the hog then at 20.
    assert (together.mice_mean_wait_seconds, together.hogs_mean_wait_seconds) == (54, 9)
    assert (mice_first.mice_mean_wait_seconds, mice_first.hogs_mean_wait_seconds) == (4, 19)

    result = tonnage.profile(path, nodes="count=2,cpu=2")
    own = result.separation[2]
    assert (own.hog_nodes, own.mice_mean_wait_seconds, own.hogs_mean_wait_seconds) == (1, 4, 0)
    assert "left out of the waits: 1." in result.notes[-1]
    assert "Hogs have 1 node to themselves" in cli("profile", path, "--nodes", "count=2,cpu=2").out


def test_nodes_are_not_split_if_a_gang_would_then_not_fit(tmp_path):
    path = write(tmp_path, "jobs.csv", "submit,duration,gpus", "0,100,16", "1,10,1")
    result = tonnage.profile(path, nodes="count=2,gpu=8")
    assert [row.arrangement for row in result.separation] == ["together", "mice-first"]
    assert "would not fit" in result.notes[-1]


def test_a_job_logs_tiers_can_be_mapped(tmp_path):
    jobs = write(tmp_path, "jobs.csv", JOBS.replace("production", "gold").replace("batch", "119"))
    result = tonnage.profile(jobs, tiers={"gold": "monitoring"})
    assert [(t.tier, t.cpu_allocated) for t in result.tiers] == [
        ("monitoring", None),
        ("mid", None),
    ]


def test_without_capacity_the_answer_is_in_amounts(cli, tmp_path):
    out = cli("profile", write(tmp_path, "jobs.csv", JOBS)).out
    assert out.startswith("Requests take 8.5 cores and 2.2 GPUs.")
    assert "Add --nodes" in out


def test_a_gzipped_job_log_on_standard_input_is_recognised():
    command = [sys.executable, "-m", "tonnage", "profile", "-", "-o", "csv"]
    done = subprocess.run(
        command, input=gzip.compress(JOBS.encode()), capture_output=True, check=True
    )
    assert done.stdout.decode().splitlines()[:2] == [
        "job,tier,cpu_allocated_cores,gpus",
        "a,production,4.0,2.0",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a cluster"),
        (["absent.csv"], "absent.csv: no such file"),
        (["jobs.csv", "cluster.json"], "a job log takes no other input"),
        (["bare.csv"], "no job holds any"),
        (["jobs.csv", "--borg-like"], "takes no input"),
        (["jobs.csv", "--tier-mix", "free=1"], "add --borg-like"),
        (["--borg-like", "--tier-mix", "free=0.5"], "add up to 1"),
        (["--borg-like", "--nodes", "gpu=8"], "with cpu and memory"),
    ],
)
def test_bad_input_is_refused_with_its_cause(cli, cluster, monkeypatch, arguments, message):
    monkeypatch.chdir(cluster.parent)
    write(cluster.parent, "jobs.csv", JOBS)
    write(cluster.parent, "bare.csv", "submit,duration", "0,5")
    outcome = cli("profile", *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def test_the_terminal_and_the_page_lead_with_the_answer(cli, cluster, usage, open_page, tmp_path):
    out = cli("profile", cluster, "--usage", usage, "--html", tmp_path / "p.html").out
    answer = "Requests take 50% of CPU and 25% of memory; usage takes 45% of CPU"
    assert out.startswith(answer)
    assert "Borg 2019, CPU" in out
    page = open_page(tmp_path / "p.html")
    assert page.locator(".headline").inner_text().startswith(answer)
    assert column(section(page, "Held and used, by tier"), 0) == ["production", "mid"]
    chart = section(page, "CPU allocated")
    for key, production in (("Home", "20%"), ("End", "40%")):
        chart.get_by_role("figure").press(key)
        values = chart.get_by_role("status").inner_text().split(" · ")[1:]
        assert values == [f"production {production}", "mid 20%", "capacity 100%"]


def test_a_dump_with_missing_nodes_says_so_and_claims_no_hours(cli, tmp_path):
    dump = write_list(tmp_path, node("n1", "5", "10Gi"), pod("lost", "2", "2Gi", on="n9"))
    out = cli("profile", dump).out
    assert "pods on nodes that the input lacks: 1." in out
    assert "2.00 cores" in out
    assert "core-hours" not in out
