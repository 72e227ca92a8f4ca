"""Each shortcut of the simulation, against the same run without it."""

import random

import numpy as np
import polars as pl
import pytest

import tonnage
from tests.support.builders import write_list
from tests.support.job_logs import ends, finished, job_log, simulation, starts
from tests.support.kueue import cluster_queue, cohort, configuration
from tonnage.engine.kueue.state import MUST_TRY
from tonnage.scheduling import kueue_quotas
from tonnage.simulation import size_tree
from tonnage.simulation.metrics import time_figures

MIXED_NODES = [
    "count=5,gpu=4,cpu=20,memory=64Gi,model=A",
    "count=3,gpu=8,cpu=32,memory=48Gi,model=B",
]
QUOTAS = {"quotas": {"x": 16, "y": 13, "z": 4}, "checkpoint_seconds": 10}


def overloading_log(seed):
    """With shared GPUs, gangs, two models and hardly two jobs alike."""
    draw, count = np.random.default_rng(seed), 300
    gpus = draw.choice([0, 0.25, 0.5, 0.7, 1, 1, 2, 3, 4, 6, 13], count)
    return job_log(
        submit=np.arange(count) // 3 * 4,
        duration=draw.choice([0, 5, 40, 90, 300], count),
        estimate=draw.integers(1, 400, count),
        gpus=gpus,
        cpu=np.maximum(gpus, 1) * draw.integers(1, 5, count),
        memory=draw.integers(1, 30, count) * 2**30,
        user=draw.choice(list("abcde"), count),
        team=draw.choice(list("xyz"), count),
        tier=draw.choice(["free", "batch", "production"], count),
        gpu_models=np.where((gpus > 0) & (gpus < 5), draw.choice(["", "A", "B"], count), ""),
    )


@pytest.mark.parametrize(
    ("order", "settings"),
    [
        ("fifo", {"backfill": True}),
        ("drf", {"backfill": True, **QUOTAS}),
        ("tonnage", {"backfill": True, "patience_seconds": 600}),
        ("tonnage", {"patience_seconds": 600}),
        ("sjf", {"non_blocking": True, "borrowing": "none", **QUOTAS}),
        ("qssf", {"non_blocking": True, "borrowing": "reclaim", **QUOTAS}),
        ("drf-team", {"non_blocking": True, "preempt": True, "checkpoint_seconds": 10}),
        ("las", {"las_thresholds": (30, 100)}),
    ],
)
def test_the_size_tree_finds_what_looking_through_the_queue_does(monkeypatch, order, settings):
    def outcome(seed, short_queue):
        monkeypatch.setattr(size_tree, "SHORT_QUEUE", short_queue)
        run = simulation(overloading_log(seed), MIXED_NODES, order, **settings)
        run.run(200_000_000)
        assert run.waiting > 30
        # New sizes make a new tree.
        run.resize(np.arange(0, len(run.log), 5), 1500, 2**29)
        run.run()
        return starts(run), ends(run), run.outcomes.evictions.tolist()

    for seed in range(4):
        assert outcome(seed, 0) == outcome(seed, 10**6)


@pytest.mark.parametrize("order", ["fifo", "sjf", "qssf", "drf"])
@pytest.mark.parametrize(("gpus", "cpu"), [(0, 7), (1, 9), (3, 1), (0.4, 1), (6, 1), (12, 1)])
def test_counting_servers_starts_like_jobs_when_placing_them_does(order, gpus, cpu):
    draw, count = np.random.default_rng(0), 400
    log = job_log(
        submit=draw.integers(300, size=count).cumsum() // 100,
        duration=draw.integers(400, size=count),
        user=draw.choice(list("abc"), count),
        gpus=[gpus] * count,
        cpu=[cpu] * count,
    )
    placed, counted = finished(log, MIXED_NODES, order), simulation(log, MIXED_NODES, order)
    counted.pool_nodes()
    counted.run()
    assert starts(counted) == starts(placed) != (log.submit_us / 1e6).tolist()
    assert counted.areas().tolist() == placed.areas().tolist()


def random_queues(pick):
    quotas, is_nested = pick([{"x": 8}, {"x": 4, "y": 4}]), pick([False, False, True])
    objects = [cohort("inner", dict.fromkeys(quotas, 1), "all")] * is_nested
    objects += [configuration(fairSharing={})] * pick([0, 1])
    cores = pick([30, 10**6])
    for name in "abcd":
        queue = cluster_queue(
            name,
            quotas,
            pick(["all", "inner"]) if is_nested else "all",
            own=pick(["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
            reclaim=pick(["Never", "LowerPriority", "Any"]),
            others=["cpu"],
            queueingStrategy=pick(["StrictFIFO"] + ["BestEffortFIFO"] * 3),
            flavorFungibility={"whenCanPreempt": pick(["MayStopSearch", "TryNextFlavor"])},
            preemption={"borrowWithinCohort": {"policy": pick(["Never"] * 3 + ["LowerPriority"])}},
        )
        for flavor in queue["spec"]["resourceGroups"][0]["flavors"]:
            flavor["resources"][1]["nominalQuota"] = cores
        objects.append(queue)
    return objects


@pytest.mark.parametrize("seed", range(10))
def test_kueue_admits_the_same_with_every_cycle_run(tmp_path, monkeypatch, seed):
    pick, table, out = random.Random(seed).choice, tmp_path / "jobs.csv", tmp_path / "out.csv"
    queues = write_list(tmp_path, *random_queues(pick))
    choices = {"duration": [0, 5, 40, 90], "gpus": [1, 1, 2, 3, 6], "cpu": range(1, 20)}
    choices |= {"queue": "aabcd", "priority": [0, 0, 1, 2]}
    rows = [{"submit": n} | {k: pick(v) for k, v in choices.items()} for n in range(250)]
    pl.DataFrame(rows).write_csv(table)
    new_lines = kueue_quotas.new_lines

    def with_every_kind_tried(quotas, kinds, *rest):
        lines = new_lines(quotas, kinds, *rest)
        kinds["class_bit"] |= MUST_TRY
        return lines

    def outcome():
        assert tonnage.simulate(table, queues=queues, jobs_out=out).runs[0].wait_seconds.mean > 100
        return out.read_text()

    skipping = outcome()
    monkeypatch.setattr(kueue_quotas, "new_lines", with_every_kind_tried)
    assert outcome() == skipping


@pytest.mark.parametrize("count", [1, 2, 5001, 10_004, 600_000])
@pytest.mark.parametrize("distinct", [1, 50, 10**12])
def test_selected_quantiles_are_numpys(count, distinct):
    microseconds = np.random.default_rng(0).integers(distinct, size=count)
    expected = [microseconds.mean(), *np.quantile(microseconds, [0.5, 0.95, 0.99, 1])]
    assert time_figures(microseconds) * 1e6 == pytest.approx(expected, rel=1e-12)
