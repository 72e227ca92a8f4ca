"""The engine, job for job, against a slow simulator and against SimPy."""

import random

import numpy as np
import pytest
import simpy

from tests.support.job_logs import ends, finished, job_log, starts
from tests.support.slow_queue import Job, SlowQueue
from tonnage.model.tier import TIER_NAMES

NODES, GPUS, CPU = 4, 4, 16
SEEDS = range(12)


def random_jobs(seed, *, tiers=False, wrong_estimates=False):
    """With ties in time, jobs of no duration, gangs, and CPU that sometimes runs out first.

    Odd seeds overload the nodes with many sizes, so that the engine searches its size tree.
    """
    draw, jobs, time = random.Random(seed), [], 0
    for _ in range(90):
        time += draw.choice([0, 0, 1, 3, 9, 25]) // (1 + 3 * (seed % 2))
        gpus, duration = (
            draw.choice([1, 1, 1, 2, 2, 3, 4, 6, 8, 13]),
            draw.choice([0, 5, 5, 12, 40, 90]),
        )
        cpu = gpus * draw.choice([1, 4] if gpus > 2 else [1, 4, 7])
        if seed % 2 and gpus < GPUS:
            cpu = draw.randint(1, CPU)
        job = Job(time, duration, gpus, cpu, user=draw.choice("abc"))
        job.tier = draw.randrange(5) if tiers else 1
        job.estimate = draw.choice([1, 20, 60, 200]) if wrong_estimates else None
        jobs.append(job)
    return jobs


def engine_run(jobs, order, queue, **settings):
    columns = {
        name: [getattr(job, name) for job in jobs]
        for name in ("submit", "duration", "gpus", "cpu", "user")
    }
    if jobs[0].estimate is not None:
        columns["estimate"] = [job.estimate for job in jobs]
    log = job_log(**columns, tier=[TIER_NAMES[job.tier] for job in jobs])
    modes = {"backfill": queue == "backfill", "non_blocking": queue == "non-blocking"}
    nodes = f"count={NODES},gpu={GPUS},cpu={CPU}"
    return finished(log, nodes, order, policy="first-fit", **modes, **settings)


def assert_same(run, expected):
    assert starts(run) == [job.start for job in expected]
    assert ends(run) == [job.end for job in expected]
    assert run.outcomes.evictions.tolist() == [job.evictions for job in expected]


@pytest.mark.parametrize("queue", ["strict", "non-blocking"])
@pytest.mark.parametrize("order", ["fifo", "sjf", "gpu-time", "fewest-gpus", "qssf", "drf"])
def test_each_order_starts_jobs_when_the_slow_simulator_does(order, queue):
    for seed in SEEDS:
        jobs = random_jobs(seed, tiers=seed % 3 == 0)
        expected = SlowQueue(jobs, NODES, GPUS, CPU, order, queue).run()
        assert_same(engine_run(jobs, order, queue), expected)


@pytest.mark.parametrize("order", ["fifo", "sjf"])
@pytest.mark.parametrize("wrong_estimates", [False, True])
def test_backfill_starts_jobs_when_the_slow_simulator_does(order, wrong_estimates):
    for seed in SEEDS:
        jobs = random_jobs(seed, wrong_estimates=wrong_estimates)
        expected = SlowQueue(jobs, NODES, GPUS, CPU, order, "backfill").run()
        assert_same(engine_run(jobs, order, "backfill"), expected)


@pytest.mark.parametrize("queue", ["strict", "non-blocking"])
@pytest.mark.parametrize(("checkpoint", "cost"), [(None, 0), (10, 3)])
def test_preemption_evicts_the_jobs_that_the_slow_simulator_does(queue, checkpoint, cost):
    evictions = 0
    for seed in SEEDS:
        jobs = random_jobs(seed, tiers=True)
        rules = {"preempt": True, "checkpoint": checkpoint, "cost": cost}
        expected = SlowQueue(jobs, NODES, GPUS, CPU, "fifo", queue, **rules).run()
        settings = {"checkpoint_seconds": checkpoint, "preempt_cost_seconds": cost}
        assert_same(engine_run(jobs, "fifo", queue, preempt=True, **settings), expected)
        evictions += sum(job.evictions for job in jobs)
    assert evictions > 100


@pytest.mark.parametrize("queue", ["strict", "non-blocking"])
@pytest.mark.parametrize("borrowing", ["none", "idle"])
def test_quotas_start_jobs_when_the_slow_simulator_does(queue, borrowing):
    rules = {"quotas": {"a": 8, "b": 5, "c": 4}, "borrowing": borrowing}
    for seed in SEEDS:
        jobs = [job for job in random_jobs(seed) if job.gpus <= rules["quotas"][job.user]]
        expected = SlowQueue(jobs, NODES, GPUS, CPU, "fifo", queue, **rules).run()
        assert_same(engine_run(jobs, "fifo", queue, **rules), expected)


def test_a_job_that_evicts_an_earlier_one_of_its_own_team_starts_in_its_place():
    log = job_log(submit=[0, 10], duration=[100, 10], gpus=[2, 0], cpu=[4, 1], user=["a", "a"])
    run = finished(log, "count=1,gpu=4,cpu=4", quotas={"a": 1}, borrowing="reclaim")
    assert (starts(run), ends(run)) == ([0, 10], [120, 20])
    assert not run.requested().any()


def test_with_right_estimates_the_head_starts_when_it_was_first_promised():
    passed = 0
    for seed in SEEDS:
        jobs = random_jobs(seed)
        slow = SlowQueue(jobs, NODES, GPUS, CPU, "fifo", "backfill")
        slow.run()
        started = starts(engine_run(jobs, "fifo", "backfill"))
        assert all(started[head] <= time for head, time in slow.promised.items())
        passed += int((np.diff(started) < 0).sum())
    assert passed > 100


@pytest.mark.parametrize("order", ["fifo", "sjf"])
def test_the_simple_queue_starts_jobs_when_simpy_does(order):
    draw = np.random.default_rng(1)
    submits = draw.exponential(187.5, 5000).cumsum().round(6).tolist()
    durations = draw.exponential(600, 5000).round(6).tolist()
    environment, expected = simpy.Environment(), {}
    servers = simpy.PriorityResource(environment, 4)

    def job(number):
        yield environment.timeout(submits[number])
        with servers.request(priority=durations[number] if order == "sjf" else 0) as turn:
            yield turn
            expected[number] = environment.now
            yield environment.timeout(durations[number])

    for number in range(len(submits)):
        environment.process(job(number))
    environment.run()
    log = job_log(submit=submits, duration=durations, cpu=[1] * len(submits))
    run = finished(log, "count=4,cpu=1", order)
    assert starts(run) == pytest.approx([expected[n] for n in range(len(submits))], abs=1e-5, rel=0)
