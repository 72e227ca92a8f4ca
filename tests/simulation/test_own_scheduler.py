"""A log runs as its own scheduler ran it, and is checked against the waits that it records."""

from pathlib import Path

import polars as pl
import pytest

import tonnage
from tests.support import gangs
from tests.support.builders import node, pod_spec, write_list
from tests.support.gangs import gpu_node

CASES = Path(__file__).with_name("gpu_cases")
HOUR = 3600
TIMES = {"startTime": gangs.CREATED, "conditions": [gangs.condition("Complete", gangs.STARTED)]}
SACCT = "JobID|Partition|State|Submit|Eligible|Start|Elapsed|AllocTRES"


def waits(folder, source, **options):
    tonnage.simulate(source, jobs_out=folder / "out.parquet", **options)
    jobs = pl.read_parquet(folder / "out.parquet")
    return ((jobs["start"] - jobs["submit"]) / HOUR).to_list()


def sacct(folder, *jobs):
    """Jobs of four hours: id, partition, the hours of Submit, Eligible and Start, and GPUs."""
    lines = [SACCT]
    for job, partition, hours, gpus in jobs:
        times = "|".join(f"2026-12-01T{hour:02}:00:00" for hour in hours)
        lines.append(f"{job}|{partition}|COMPLETED|{times}|04:00:00|cpu=8,gres/gpu{gpus}")
    (folder / "sacct.txt").write_text("\n".join(lines))
    return folder / "sacct.txt"


@pytest.mark.parametrize(
    ("case", "hours"),
    [
        ("dra-simulate", [0, 2, 4, 6]),
        ("flavor-simulate", [0, 4]),
        ("k8s-job-not-a-gang", [0, 3]),
        ("kueue-priority", [0, 4, 2]),
        ("kueue-workloads", [0, 3]),
        ("pytorchjob-simulate", [0, 7]),
        ("serving-ignored", [0, 4]),
        ("strict-default", [0, 0, 7, 0]),
    ],
)
def test_a_dump_gives_the_waits_that_it_records(tmp_path, case, hours):
    assert waits(tmp_path, CASES / f"{case}.json") == hours
    assert tonnage.simulate(CASES / f"{case}.json").recorded.same_start_share == 1


def test_a_named_order_is_strict_and_does_not_count_as_a_disagreement():
    result = tonnage.simulate(CASES / "strict-default.json", order="fifo")
    assert (result.runs[0].queue, result.runs[0].wait_seconds.mean) == ("strict", 3.25 * HOUR)
    assert result.recorded.agrees


@pytest.mark.parametrize(("case", "nodes"), [("dra-simulate", 1), ("flavor-simulate", 2)])
def test_other_nodes_are_sized_once_the_dumps_own_have_reproduced_it(case, nodes):
    result = tonnage.simulate(CASES / f"{case}.json", nodes="gpu=8", target="max wait < 1m")
    assert (result.recorded.same_start_share, result.sizing[0].nodes) == (1, nodes)


def test_a_gang_larger_than_the_cluster_never_starts(tmp_path):
    dump = write_list(tmp_path, gpu_node("a"), gpu_node("b"), gangs.job(4, **TIMES))
    with pytest.raises(tonnage.InputError, match="too few nodes"):
        tonnage.simulate(dump)


@pytest.mark.parametrize("policy", ["best-fit", "random"])
@pytest.mark.parametrize("rules", [{}, {"backfill": True}, {"order": "las"}], ids=str)
def test_a_gangs_pods_share_nodes_and_start_together(tmp_path, policy, rules):
    jobs = [gangs.job(n, 2, name=name, **TIMES) for name, n in (("a", 5), ("b", 4), ("c", 3))]
    dump = write_list(tmp_path, gpu_node("m"), gpu_node("n"), *jobs)
    result = tonnage.simulate(dump, policy=policy, las_thresholds="900h", **rules)
    assert (result.runs[0].jobs, result.runs[0].wait_seconds.mean) == (3, HOUR / 3)


def test_a_gang_starts_where_the_policy_would_leave_no_room_for_a_later_role(tmp_path):
    job = gangs.pytorch_job(1, gpus=4, **TIMES)
    job["spec"]["pytorchReplicaSpecs"]["Worker"]["template"] = gangs.template(
        2, nodeSelector={"kubernetes.io/hostname": "small"}
    )
    dump = write_list(tmp_path, gpu_node("large"), gpu_node("small", 4), job)
    assert waits(tmp_path, dump, policy="best-fit") == [0]


def test_a_job_sets_own_jobs_and_pods_are_not_counted_again(tmp_path):
    job_set = gangs.job_set(1, conditions=[gangs.condition("Completed", gangs.STARTED)])
    child = gangs.job(1, labels={}, name="train-workers-0", owner=job_set, **TIMES)
    result = tonnage.simulate(write_list(tmp_path, gpu_node("g", 16), job_set, child))
    assert (result.runs[0].jobs, result.runs[0].utilisation, result.recorded) == (1, 1, None)


def test_a_job_that_still_runs_holds_its_gpus_once(tmp_path):
    running = gangs.job(1, name="long", startTime=gangs.CREATED)
    its_pod = gangs.gpu_pod("long-0", 8, on="g", owner="Job/long")
    short = [gangs.job(1, name=name, **TIMES) for name in "ab"]
    dump = write_list(tmp_path, gpu_node("g", 16), running, its_pod, *short)
    assert waits(tmp_path, dump) == [0, 0, 1]


@pytest.mark.parametrize("labels", [{}, gangs.QUEUED], ids=["plain", "queued"])
def test_joined_dumps_keep_each_use_of_a_name_once(tmp_path, labels):
    running = gangs.job(1, labels=labels, startTime=gangs.CREATED)
    again = gangs.job(1, labels=labels, startTime=gangs.STARTED, completionTime=gangs.ENDED)
    again["status"]["conditions"] = [gangs.condition("Complete", gangs.ENDED)]
    again["metadata"]["creationTimestamp"] = gangs.STARTED
    dump = write_list(tmp_path, gpu_node("g"), running, gangs.job(1, labels=labels, **TIMES), again)
    assert waits(tmp_path, dump) == [0, 0]


def test_mig_slices_are_counted(tmp_path):
    slices = "nvidia.com/mig-1g.10gb"
    job = gangs.job(3, labels={}, **TIMES)
    job["spec"]["template"] = {"spec": pod_spec(limits={slices: "3"})}
    assert waits(tmp_path, write_list(tmp_path, node("g", extra={slices: "7"}), job)) == [0, 0, 1]


def test_a_tables_priority_goes_before_its_order(tmp_path):
    (table := tmp_path / "jobs.csv").write_text(
        "submit,duration,priority\n0,1h,0\n0,2h,0\n0,3h,7\n"
    )
    assert waits(tmp_path, table, nodes="count=1", order="sjf") == [3, 4, 0]
    table.write_text("submit,duration,priority\n0,1h,low\n0,1h,high\n")
    assert "has no numbers" in tonnage.simulate(table, nodes="count=1").notes[0]


@pytest.mark.parametrize("model", ["a100", "NVIDIA-A100-SXM4-80GB"])
def test_slurm_keeps_a_job_to_its_type_of_gpu(tmp_path, model):
    log = sacct(tmp_path, (1, "gpu", (0, 0, 0), ":a100=8"), (2, "gpu", (0, 0, 4), ":a100=8"))
    assert waits(tmp_path, log, nodes=[f"gpu=8,model={model}", "gpu=8,model=t4"]) == [0, 4]


@pytest.mark.parametrize("key", ["partition", "name", "model"])
def test_a_full_partition_holds_up_only_its_own_jobs(tmp_path, key):
    jobs = [(1, "big", (0, 0, 0), "=8"), (2, "big", (0, 0, 4), "=8"), (3, "dev", (1, 1, 1), "=8")]
    nodes = [f"gpu=8,{key}=big", f"count=2,gpu=8,{key}=dev"]
    assert waits(tmp_path, sacct(tmp_path, *jobs), nodes=nodes, order="fifo") == [0, 4, 0]


def test_slurm_backfills(tmp_path):
    jobs = [(1, "p", (0, 0, 0), "=4"), (2, "p", (0, 0, 4), "=8"), (3, "p", (0, 0, 0), "=4")]
    assert waits(tmp_path, sacct(tmp_path, *jobs), nodes="gpu=8") == [0, 4, 0]


@pytest.mark.parametrize("ids", [(1, 2, 3), (1, 1, 1)], ids=["dependent", "requeued"])
def test_runs_that_follow_each_other_need_one_node(tmp_path, ids):
    eligible = (0, 4, 8) if len(set(ids)) > 1 else (0, 0, 0)
    jobs = [(job, "p", (0, eligible[n], 4 * n), "=8") for n, job in enumerate(ids)]
    result = tonnage.simulate(sacct(tmp_path, *jobs), nodes="gpu=8", target="p95 wait < 10m")
    assert (result.sizing[0].nodes, result.runs[0].jobs) == (1, 3)


def test_waits_that_the_simulation_does_not_reproduce_are_the_headline(tmp_path, cli):
    rest = "36000 100 1 -1 -1 1 100 -1 1 1 1 -1 -1 1 -1 -1"
    (log := tmp_path / "log.swf").write_text(f"; MaxProcs: 4\n1 0 {rest}\n2 1000 {rest}\n")
    recorded = cli("simulate", log, "-o", "json").json()["recorded"]
    assert (recorded["wait_seconds"]["mean"], recorded["agrees"]) == (10 * HOUR, False)
    assert cli("simulate", log).out.startswith("The simulation disagrees with the log")
    sized = "simulate", log, "--nodes", "cpu=4", "--target", "p95 wait < 10m"
    assert cli(*sized, "-o", "json").json()["sizing"][0]["nodes"] is None
    assert "No node count is advised." in " ".join(cli(*sized).out.split())
