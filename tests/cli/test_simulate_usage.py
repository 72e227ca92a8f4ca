"""`simulate` with usage, failures, Autopilot and the sweep."""

import json
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import tonnage
from tonnage.model.resources import GIB

DAY = 288
NODE = "count=1,cpu=8,memory=16Gi"


def usage_table(path, *workloads):
    """Each is a dict of columns, with `cpu_cores` by step."""
    frames = []
    for columns in workloads:
        steps = range(len(columns["cpu_cores"]))
        times = [datetime(2025, 3, 3) + timedelta(minutes=5 * step) for step in steps]
        frame = pl.DataFrame({"timestamp": times, **columns})
        frames.append(frame.with_columns(pl.selectors.numeric().cast(pl.Float64)))
    pl.concat(frames).write_parquet(path / "usage.parquet")
    return path / "usage.parquet"


def workload(name, cores, gib=1, cpu_request=4, request_gib=8, **more):
    return {
        "workload": name,
        "cpu_cores": np.asarray(cores, float),
        "memory_bytes": np.broadcast_to(gib, len(cores)) * float(GIB),
        "cpu_request": cpu_request,
        "memory_request": float(request_gib * GIB),
        **more,
    }


def test_the_sweep_finds_the_last_factor_before_production_is_evicted(cli, tmp_path):
    # Each uses 5 GiB of 16, so a node holds three. Factor 2 puts four on one.
    table = usage_table(tmp_path, *(workload(f"w{n}", [1] * DAY, 5) for n in range(4)))
    flags = "simulate", "--usage", table, "--nodes", NODE, "--sweep", "2,1,1.5"
    result = cli(*flags, "-o", "json").json()
    [sweep] = result["sweeps"]
    assert sweep["factor"] == 1.5
    assert [point["meets_target"] for point in sweep["points"]] == [True, True, False]
    waiting = [run["cell"]["production"]["waiting_share"] for run in result["runs"][:2]]
    assert waiting == [0.5, 0.25]
    text = " ".join(cli(*flags, "--html", tmp_path / "page.html").out.split())
    assert "up to 1.5x. There, on 1 node, it waits 25.00% of its time" in text
    assert cli(*flags, "-o", "csv").out.count("\n") == 1 + 3 * 2


def test_the_sweep_warns_where_cpu_runs_out_first(cli, tmp_path):
    table = usage_table(tmp_path, *(workload(f"w{n}", [3] * DAY) for n in range(18)))
    flags = "simulate", "--usage", table, "--nodes", "cpu=8,memory=16Gi", "--sweep", "1,2"
    [sweep] = cli(*flags, "-o", "json").json()["sweeps"]
    assert [point["nodes"] for point in sweep["points"]] == [10, 5]
    assert (sweep["factor"], sweep["factor_with_cpu_served"]) == (2, 1)
    assert "stop at 1x" in " ".join(cli(*flags).out.split())


def test_the_sweep_warns_where_the_nodes_are_too_roomy_to_try_a_factor(cli, tmp_path):
    table = usage_table(tmp_path, *(workload(f"w{n}", [1] * DAY) for n in range(6)))

    def answer(count):
        flags = "--nodes", f"count={count},cpu=8,memory=16Gi", "--sweep", "1,3"
        return " ".join(cli("simulate", "--usage", table, *flags).out.split())

    assert "requests reach only 50% of capacity, so 3x is not put to the test" in answer(6)
    assert "up to 3x" in (crowded := answer(1))
    assert "put to the test" not in crowded


def test_the_sweep_claims_nothing_of_memory_that_the_nodes_do_not_limit(tmp_path):
    table = usage_table(tmp_path, workload("web", [1] * DAY))
    result = tonnage.simulate(usage=table, nodes="cpu=8", sweep="1,2")
    assert result.sweeps[0].resources == ["cpu"]
    assert any("do not limit memory" in note for note in result.notes)
    assert not any("is one node" in note for note in result.notes)
    with pytest.raises(tonnage.InputError, match="do not limit memory"):
        tonnage.simulate(usage=table, nodes="cpu=8", sweep="1,2", overcommit="cpu=2")


def test_memory_that_was_never_sampled_is_not_taken_as_idle(tmp_path):
    columns = [workload(f"w{n}", [1] * DAY) for n in range(4)]
    table = usage_table(tmp_path, *({**each, "memory_bytes": np.nan} for each in columns))
    result = tonnage.simulate(usage=table, nodes=NODE, sweep="1,2")
    assert result.sweeps[0].factor == 1
    assert result.runs[0].cell.total.usage.memory_used == pytest.approx(1)
    assert any("no samples of memory" in note for note in result.notes)


def test_autopilot_cuts_slack_once_it_has_three_days(tmp_path):
    table = usage_table(tmp_path, workload("web", [1] * 6 * DAY, 2))
    off, on = (run.cell for run in tonnage.simulate(usage=table, nodes=NODE, autopilot="peak").runs)
    assert (off.autopilot, off.resizes, on.autopilot, on.resizes) == (None, 0, "peak", 1)
    assert off.total.usage.cpu_slack == 0.75
    # Three days of 4 cores and 8 GiB, then three of 1 core and 2.3 GiB.
    assert on.total.usage.cpu_slack == pytest.approx(1 - 2 / 5)
    assert on.total.usage.memory_slack == pytest.approx(1 - 4 / 10.3, abs=1e-4)


@pytest.mark.parametrize("strategy", ["tonnage", "peak", "vpa", "autopilot-window", "autopilot-ml"])
def test_autopilot_knows_nothing_of_the_future(tmp_path, strategy):
    def held(last_day):
        cores = np.append(np.random.default_rng(0).uniform(0.5, 1, 4 * DAY), [last_day] * DAY)
        table = usage_table(tmp_path, workload("web", cores, cores))
        usage = (
            tonnage.simulate(usage=table, nodes=NODE, autopilot=strategy).runs[1].cell.total.usage
        )
        return usage.cpu_allocated, usage.memory_allocated

    assert held(0.1) == held(7)
    assert held(7)[0] < 0.5


def test_autopilot_adds_and_removes_replicas(tmp_path):
    def yesterday(history):
        return history.cpu.daily_peak[:, 0], history.memory.peak

    cores = np.repeat([0.25, 0.25, 0.25, 1.25, 1, 1], DAY)
    pods = (workload("web", cores, 1, 1, 1, pod=f"web-{n}") for n in range(4))
    table, jobs = usage_table(tmp_path, *pods), tmp_path / "jobs.parquet"
    tonnage.simulate(usage=table, nodes=NODE, autopilot=yesterday, jobs_out=jobs)
    stints = pl.read_parquet(jobs).filter(autopilot="yesterday")
    noons = (np.arange(6) + 0.5) * 86_400
    running = [len(stints.filter(pl.col("start") < t, pl.col("end") > t)) for t in noons]
    assert running == [4, 4, 4, 2, 5, 4]


def test_a_table_without_requests_gets_twice_its_first_peak(tmp_path):
    cores = [0.5] * DAY + [1] * 2 * DAY + [3] * DAY
    table = usage_table(tmp_path, {"workload": "web", "cpu_cores": cores, "memory_bytes": GIB})
    result = tonnage.simulate(usage=table, nodes=NODE, tiers={"web": "mid"})
    [tier] = result.runs[0].cell.tiers
    assert (tier.tier, tier.usage.cpu_allocated, tier.usage.memory_allocated) == (
        "mid",
        0.25,
        0.125,
    )
    assert any("twice the peak" in note for note in result.notes)


def test_hourly_samples_hold_until_the_next(tmp_path):
    table = usage_table(tmp_path, workload("web", [2] * (DAY + 1)))
    pl.read_parquet(table).gather_every(12).write_parquet(tmp_path / "hourly.parquet")
    result = tonnage.simulate(usage=tmp_path / "hourly.parquet", nodes=NODE)
    assert result.runs[0].cell.total.usage.cpu_used == 0.25


def manifest(name, priority, resources, kind="Deployment", **container):
    pod = {
        "priority": priority,
        "containers": [{"name": "main", "resources": resources, **container}],
    }
    metadata = {"name": name, "namespace": "default"}
    spec = {"template": {"spec": pod}}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec}


def test_kubernetes_input_follows_limits_daemons_and_the_kubelet(cli, tmp_path):
    items = [
        manifest("greedy", 1000, {"requests": {"cpu": 1, "memory": "2Gi"}}),
        manifest("modest", -5, {"limits": {"cpu": 1, "memory": "8Gi"}}),
        manifest("agent", 0, {"requests": {"memory": "2Gi"}}, "DaemonSet"),
    ]
    (tmp_path / "app.json").write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    )
    table = usage_table(tmp_path, workload("greedy", [1, 1], [1, 8]), workload("modest", [4, 4], 7))
    outcome = cli(
        "simulate", tmp_path / "app.json", "--usage", table, "--nodes", NODE, "-o", "json"
    )
    cell = outcome.json()["runs"][0]["cell"]
    production, batch = cell["tiers"]
    assert cell["eviction_rule"] == "kubelet"
    assert (production["evictions"]["memory"], batch["evictions"]["memory"]) == (1, 0)
    assert batch["usage"]["unserved_cpu_share"] == 0.75


def test_autopilot_adds_replicas_where_threads_cannot_use_a_larger_one(tmp_path):
    def replicas_and_unserved(**container):
        app = manifest("web", 0, {"requests": {"cpu": 4, "memory": "1Gi"}}, **container)
        app["spec"]["replicas"] = 2
        (tmp_path / "app.json").write_text(json.dumps(app))
        table = usage_table(tmp_path, *(workload("web", [0.8] * 4 * DAY, pod=p) for p in "abcd"))
        result = tonnage.simulate(tmp_path / "app.json", usage=table, nodes=NODE, autopilot="peak")
        return result.runs[1].jobs, result.runs[0].cell.total.usage.unserved_cpu_share

    assert replicas_and_unserved() == (2, 0)
    # Two event loops serve 2 of the 3.2 cores.
    assert replicas_and_unserved(command=["node", "server.js"]) == (4, pytest.approx(1.2 / 3.2))


def test_memory_that_nodes_do_not_limit_has_no_figures(tmp_path):
    table = usage_table(tmp_path, workload("web", [1, 1]))
    usage = tonnage.simulate(usage=table, nodes="cpu=8").runs[0].cell.total.usage
    assert usage.memory_used is usage.memory_slack is usage.memory_overrun_share is None


def test_borg_like_work_holds_more_than_there_is_and_uses_less(cli):
    flags = "--nodes", "count=20,cpu=64,memory=256Gi", "--overcommit", "cpu=2,memory=2"
    first, again = (cli("simulate", "--borg-like", *flags, "-o", "json").json() for _ in "ab")
    usage = first["runs"][0]["cell"]["total"]["usage"]
    assert usage["cpu_allocated"] > 1 > usage["cpu_used"]
    assert usage["memory_allocated"] > 1 > usage["memory_used"]
    assert first == again


@pytest.fixture
def jobs(tmp_path):
    rows = "".join(f"{n},{n * 600},7200,2,2Gi\n" for n in range(50))
    (tmp_path / "jobs.csv").write_text("job,submit,duration,cpu,memory\n" + rows)
    return tmp_path / "jobs.csv"


def test_a_log_can_lose_nodes_and_be_given_usage(cli, jobs):
    flags = "simulate", jobs, "--nodes", "count=4,cpu=8,memory=16Gi", "--fail-every", "4h"
    [run] = cli(*flags, "-o", "json").json()["runs"]
    total = run["cell"]["total"]
    assert total["evictions"]["failure"] == run["preemptions"] > 0
    assert total["lost_core_hours"] == pytest.approx(2 * run["lost_seconds"] / 3600)
    assert total["usage"] is None
    assert "node failures" in cli(*flags).out
    out = cli(*flags, "--generate-usage").out
    assert "usage is generated, not measured" in out
    assert "\nUsage\n" in out
    assert "\nRun " in out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--sweep 1,2", "--sweep: needs --usage"),
        ("--generate-usage --sweep 0.5", "give factors from 1"),
        ("--generate-usage --sweep 1,nan", "give factors from 1"),
        ("--generate-usage --sweep 1,2", "nothing is production"),
        ("--generate-usage --split 1,2", "cannot be combined"),
        ("--autopilot peak", "give --usage"),
        ("--autopilot best", "unknown strategy"),
        ("--borg-like", "takes no input"),
        ("--fail-every 0", "must be above 0"),
        ("--fail-every 1ms", "the limit is 200,000"),
        ("--batch-limit 30", "write a share"),
        ("--max-evictions nan", "must be 0 or more"),
        ("--tier-mix batch=1", "applies to"),
    ],
)
def test_refusals(cli, jobs, flags, message):
    outcome = cli("simulate", jobs, "--nodes", NODE, *flags.split())
    assert outcome.status == 2
    assert message in outcome.err
