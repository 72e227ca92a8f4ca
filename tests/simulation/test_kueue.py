"""Simulations under Kueue's queues."""

import random
from collections import Counter
from pathlib import Path

import polars as pl
import pytest

import tonnage
from tests.support import gangs
from tests.support.builders import write_list
from tests.support.gangs import gpu_node
from tests.support.kueue import (
    cluster_queue,
    cohort,
    configuration,
    flavor,
    kueue_object,
    local_queue,
    workload,
)

#: Kueue 0.19.2 on kube-apiserver 1.34, in virtual time and with no nodes. The jobs are synthetic.
RECORDINGS = Path(__file__).with_name("kueue_recordings")
HOUR = 3600
PODS = {"others": ("cpu", "memory")}


def at(*hours):
    return [f"1970-01-01T{hour:02}:00:00Z" for hour in hours]


def outcomes(folder, source, **options):
    result = tonnage.simulate(source, jobs_out=folder / "out.parquet", **options)
    return result, pl.read_parquet(folder / "out.parquet")


def run_table(folder, rows, *objects, **options):
    """`rows` are `submit,duration,gpus,queue,priority`."""
    table = folder / "jobs.csv"
    table.write_text("\n".join(["submit,duration,gpus,queue,priority", *rows.split()]))
    return outcomes(folder, table, queues=write_list(folder, *objects), **options)


def reasons(result):
    return [each.reason for each in result.skipped]


@pytest.mark.parametrize("name", ["cohort-limits", "two-flavors", "preemption", "fair-sharing"])
def test_every_job_starts_and_ends_as_real_kueue_had_it(tmp_path, name):
    log = RECORDINGS / f"{name}.csv"
    result, jobs = outcomes(tmp_path, log, queues=log.with_suffix(".yaml"))
    real = pl.read_csv(log)["job", "start", "recorded_end", "recorded_preemptions"]
    assert jobs["job", "start", "end", "preemptions"].rows() == real.rows()
    assert (result.recorded.agrees, result.recorded.same_start_share) == (True, 1)


@pytest.mark.parametrize("seed", range(12))
def test_under_random_queues_every_job_ends_and_no_limit_is_passed(tmp_path, seed):
    pick = random.Random(seed).choice
    objects = [cohort("inner", {"x": 0, "y": 2}, "all"), flavor("x", nodeLabels={"pool": "x"})]
    objects += [configuration(fairSharing={})] * (seed % 2)
    limits = {name: pick([2, 4, 99]) for name in "abcd"}
    for name, limit in limits.items():
        spec = {
            "queueingStrategy": pick(["StrictFIFO", "BestEffortFIFO"]),
            "flavorFungibility": {
                key: pick(["MayStopSearch", "TryNextFlavor"])
                for key in ("whenCanBorrow", "whenCanPreempt")
            },
            "own": pick(["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
            "reclaim": pick(["Never", "LowerPriority", "Any"]),
            "preemption": {"borrowWithinCohort": {"policy": pick(["Never", "LowerPriority"])}},
            "limits": {"borrowingLimit": limit, "lendingLimit": pick([2, 4])},
        }
        objects.append(cluster_queue(name, {"x": 4, "y": 4}, pick(["all", "inner"]), **spec))
    rows = [
        (n * 3, pick([0, 5, 40, 90]), pick([1, 2, 4, 6]), pick("abcd"), pick([0, 0, 1, 2]))
        for n in range(150)
    ]
    nodes = ["count=3,gpu=4,label.pool=x", "count=4,gpu=4,label.pool=y"] * (seed % 3 == 0)
    text = " ".join(",".join(map(str, row)) for row in rows)
    _, jobs = run_table(tmp_path, text, *objects, nodes=nodes)
    assert jobs["end"].null_count() == 0
    last_runs = [(end - row[1], end, *row[2:4]) for end, row in zip(jobs["end"], rows, strict=True)]
    for time, *_ in last_runs:
        held = Counter()
        for start, end, gpus, queue in last_runs:
            held[queue] += gpus * (start <= time < end)
        assert held.total() <= (28 if nodes else 34)
        assert all(held[name] <= 2 * (4 + limit) for name, limit in limits.items())


def test_an_edited_quota_is_compared_with_todays_by_queue(tmp_path, cli):
    queues = [cluster_queue(name, 8, cohort="", **PODS) for name in ("team", "other")]
    jobs = [workload("a", times=at(0, 0, 2)), workload("b", times=at(0, 2, 4))]
    jobs.append(workload("c", times=at(0, 0, 1), queue="other"))
    dump = write_list(tmp_path, *queues, *jobs, gpu_node("g", 24))
    edit = write_list(tmp_path, cluster_queue("team", 16, cohort="", **PODS), name="more.json")
    result = tonnage.simulate(dump, queues=edit)
    assert [run.kueue for run in result.runs] == ["today", str(edit)]
    waits = [{each.name: each.wait_seconds.mean for each in run.queues} for run in result.runs]
    assert [each["default/team"] for each in waits] == [HOUR, 0]
    assert [each["default/other"] for each in waits] == [0, 0]
    assert result.recorded.agrees
    lines = cli("simulate", dump, "--queues", edit).out.splitlines()
    assert any(
        line.split()[:2] == ["default/team", "more.json"] and "-60.0 min" in line for line in lines
    )


def test_a_flavor_ties_a_job_to_its_nodes_and_lets_it_past_their_taint(tmp_path):
    taint = {"key": "spot", "effect": "NoSchedule"}
    spot, reserved = gpu_node("s", labels={"pool": "spot"}), gpu_node("r", labels={"pool": "own"})
    spot["spec"]["taints"] = [taint]
    objects = [
        flavor("own", nodeLabels={"pool": "own"}),
        flavor("spot", nodeLabels={"pool": "spot"}, tolerations=[{"key": "spot"}]),
        cluster_queue("team", {"own": 16, "spot": 8}, **PODS),
    ]
    jobs = [workload(name, times=at(0, 0, 1)) for name in "abc"]
    _, ran = outcomes(tmp_path, write_list(tmp_path, *objects, *jobs, spot, reserved))
    # The second has quota in the first flavor, whose one node is taken.
    assert ran["start"].to_list() == [0, HOUR, 0]


def test_a_job_that_waits_for_nodes_holds_its_quota_and_can_be_preempted(tmp_path):
    queue = cluster_queue("a", 16, own="LowerPriority")
    _, jobs = run_table(tmp_path, "0,100,8,a,5 1,100,8,a,0 2,100,8,a,9", queue, nodes="gpu=8")
    assert jobs["start", "preemptions"].rows() == [(0, 0), (200, 1), (100, 0)]


def test_a_victim_pays_the_cost_that_is_given_and_keeps_its_checkpoint(tmp_path):
    queue, rows = cluster_queue("a", 8, own="LowerPriority"), "0,100,8,a,0 50,10,8,a,1"
    assert run_table(tmp_path, rows, queue)[1]["end"][0] == 160
    assert run_table(tmp_path, rows, queue, preempt_cost=60.0, checkpoint=20)[1]["end"][0] == 180


@pytest.mark.parametrize(("flags", "wait"), [([], 60), (["--preempt-cost", "60s"], 120)])
def test_the_command_adds_a_cost_only_if_it_is_given(tmp_path, cli, flags, wait):
    run_table(tmp_path, "0,100,8,a,0 50,10,8,a,1", cluster_queue("a", 8, own="LowerPriority"))
    files = tmp_path / "jobs.csv", "--queues", tmp_path / "cluster.json"
    [run] = cli("simulate", *files, *flags, "-o", "json").json()["runs"]
    assert run["wait_seconds"]["max"] == wait


def test_an_order_ranks_jobs_within_a_priority(tmp_path):
    rows = "0,10,8,a,0 1,50,8,a,0 2,5,8,a,0 3,99,8,a,1"
    _, jobs = run_table(tmp_path, rows, cluster_queue("a", 8), order="sjf")
    assert jobs["start"].to_list() == [0, 114, 109, 10]
    with pytest.raises(tonnage.InputError, match="in place of --backfill"):
        run_table(tmp_path, rows, cluster_queue("a", 8), backfill=True)


def test_a_loop_of_preemptions_is_stopped_and_reported(tmp_path):
    objects = [cluster_queue(name, 3, reclaim="Any") for name in "abc"]
    rows = "0,100,3,b,0 1,100,1,b,0 2,100,4,b,0 3,100,1,c,0 4,100,5,a,0"
    result, jobs = run_table(tmp_path, rows, *objects, configuration(fairSharing={}))
    assert result.runs[0].preemption_loops >= 1
    assert any("preemption loops" in note for note in result.notes)
    assert jobs["end"].null_count() == 0


@pytest.mark.parametrize(
    ("queue", "reason"),
    [
        (cluster_queue("x", 8), "the LocalQueue b is not in the input"),
        (cluster_queue("b", 4, cohort=""), "asks 8 GPUs, b has 4"),
        (cluster_queue("b", 0, limits={"borrowingLimit": 2}), "asks 8 GPUs, b has 2"),
        (cluster_queue("b", 8, stopPolicy="Hold"), "b is stopped by its stopPolicy"),
        (cluster_queue("b", 8, namespaceSelector=None), "admits nobody"),
        (cluster_queue("b", 8, resourceGroups=[]), "nvidia.com/gpu, which b does not cover"),
    ],
)
def test_a_job_that_is_never_admitted_is_reported_with_the_reason(tmp_path, queue, reason):
    result, jobs = run_table(tmp_path, "0,9,8,b,0 1,9,8,a,0", cluster_queue("a", 8), queue)
    assert jobs["start"].to_list() == [None, 1]
    assert [each for each in reasons(result) if each.endswith(reason)]


def test_pod_sets_must_fit_on_top_of_each_other(tmp_path):
    times = {"startTime": gangs.STARTED, "conditions": [gangs.condition("Succeeded", gangs.ENDED)]}
    jobs = [gangs.pytorch_job(n, name=f"of-{n}", labels=gangs.QUEUED, **times) for n in (1, 2)]
    result = tonnage.simulate(write_list(tmp_path, cluster_queue("team", 16, **PODS), *jobs))
    assert (result.runs[0].jobs, result.runs[0].nodes) == (1, 0)
    assert "of-2 can never be admitted: its pod sets together" in reasons(result)[0]


def test_a_workload_stands_for_its_job(tmp_path):
    job = gangs.job(2, startTime=at(1)[0], conditions=[gangs.condition("Complete", at(2)[0])])
    owner = [{"apiVersion": "batch/v1", "kind": "Job", "name": "train"}]
    its_own = workload("job-train-1a2b3", 2, times=at(0, 0, 2), ownerReferences=owner)
    _, jobs = outcomes(tmp_path, write_list(tmp_path, job, its_own, gpu_node("g", 16)))
    assert jobs["job", "start", "end"].rows() == [("default/train", 0, 2 * HOUR)]


def test_a_snapshot_gives_the_same_waits_and_keeps_only_the_quota_settings(tmp_path):
    settings = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\nsecret: hunter2\n"
    settings += "resources: {excludeResourcePrefixes: [cpu, memory]}"
    config_map = {"kind": "ConfigMap", "metadata": {"name": "kueue-manager-config"}}
    config_map["data"] = {"controller_manager_config.yaml": settings}
    jobs = [workload("a", times=at(0, 0, 2)), workload("b", times=at(0, 2, 4))]
    dump = write_list(tmp_path, cluster_queue("q", 8), local_queue("team", "q"), config_map, *jobs)
    saved = tmp_path / "saved.json"
    tonnage.snapshot(dump, to=saved)
    assert [tonnage.simulate(each).runs[0].wait_seconds.mean for each in (dump, saved)] == [
        HOUR
    ] * 2
    assert "hunter2" not in saved.read_text()


def test_the_older_api_has_other_names(tmp_path):
    queues = [cluster_queue(name, 4, cohort="") for name in "ab"]
    for each in queues:
        each["apiVersion"] = "kueue.x-k8s.io/v1beta1"
        each["spec"] |= {"cohort": "all", "flavorFungibility": {"whenCanBorrow": "Borrow"}}
    assert run_table(tmp_path, "0,9,8,a,0", *queues)[1]["start"].to_list() == [0]


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ([flavor("only")], "has no ClusterQueue"),
        ([cluster_queue("a", "8 GPUs")], r"cluster.json:\d+: nvidia.com/gpu: "),
        ([cluster_queue("a", 8, limits={"borowingLimit": 0})], "unknown field 'borowingLimit'"),
        ([cluster_queue("a", 8, queueingStrategy="FIFO")], "queueingStrategy: invalid value"),
        (
            [cluster_queue("a", 8), kueue_object("Cohort", "all", {"parentName": "all"})],
            "the cohort all is its own ancestor",
        ),
    ],
)
def test_bad_queues_are_refused(tmp_path, objects, cause):
    with pytest.raises(tonnage.InputError, match=cause):
        run_table(tmp_path, "0,9,8,a,0", *objects)
