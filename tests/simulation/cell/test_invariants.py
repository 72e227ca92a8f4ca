"""What must hold of any run that follows usage."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.cells import controlled, demand_of, followed
from tests.support.job_logs import SECOND, job_log
from tonnage.engine.devices import GPU_ROW, WHOLE
from tonnage.engine.events import node_pressure
from tonnage.engine.ledger import CPU_ROW, MEMORY_ROW
from tonnage.model.resources import GIB
from tonnage.model.tier import TIER_NAMES, Tier
from tonnage.simulation.cell import Cause
from tonnage.simulation.controllers.failures import FailureRate, draw_outages

NODES = "count=3,cpu=8,memory=16Gi,gpu=2"
RULES = {"cpu_overcommit": 2, "memory_overcommit": 2, "preempt_cost_seconds": 30}
seeds = st.integers(0, 2**32)


def random_demand(seed, tiers=TIER_NAMES, busy=1.0, **more):
    rng, jobs = np.random.default_rng(seed), 25
    cpu, gib = rng.integers(1, 9, jobs), rng.integers(1, 13, jobs)
    log = job_log(
        submit=np.sort(rng.integers(0, 3000, jobs)),
        duration=rng.integers(1, 4000, jobs),
        cpu=cpu,
        memory=gib * GIB,
        gpus=rng.choice([0, 0, 0.5, 1, 2, 3], jobs),
        tier=rng.choice(tiers, jobs),
    )
    cores, memory = rng.uniform(0, 1.3 * busy, (2, 7, jobs))
    return demand_of(log, cores * cpu, memory * gib, **more)


def outages(demand, seed):
    return draw_outages(FailureRate(5000, 400), 3, demand.log, seed)


@given(seeds, st.booleans(), st.booleans(), st.sampled_from([None, 0, 250]))
def test_work_is_conserved(seed, kubelet, non_blocking, checkpoint):
    """With CPU to spare, time on nodes is the work and what evictions lost."""
    demand = random_demand(seed, kubelet=kubelet)
    demand.curves.cpu[:] = 0
    settings = {"non_blocking": non_blocking, "checkpoint_seconds": checkpoint, **RULES}
    run, _ = followed(demand, NODES, outages(demand, seed), **settings)
    on_nodes = (run.log.duration_us + run.lost_us()) * run.log.cpu_milli.astype(float)
    assert run.areas()[0] == pytest.approx(on_nodes.sum(), rel=1e-9)
    assert not run.requested().any()


@given(seeds)
def test_a_service_is_serving_restarting_or_waiting_all_its_life(seed):
    demand = random_demand(seed, services=True)
    run, cell, run_until = controlled(
        demand, NODES, outages(demand, seed), checkpoint_seconds=0, **RULES
    )
    run_until()
    assert (run.outcomes.end == run.log.submit_us + run.log.duration_us).all()
    served = cell.as_run(demand.log).duration_us[run.obstacles == 0].sum()
    assert served + run.lost_us().sum() + run.areas()[-1] == run.log.duration_us.sum()


@given(seeds)
def test_gpus_are_never_overcommitted_and_no_node_gives_more_than_it_has(seed):
    demand = random_demand(seed)
    run, cell, run_until = controlled(demand, NODES, outages(demand, seed), **RULES)
    for seconds in range(0, 8000, 100):
        run_until(seconds * SECOND)
        most = run.requested().max(axis=1)
        assert most[GPU_ROW] <= 2 * WHOLE
        assert most[CPU_ROW] <= 16_000
        assert most[MEMORY_ROW] <= 32 * GIB
    run_until()
    by_step = cell.totals().usage.sum(axis=1)
    assert by_step[:, node_pressure.CPU_USED].max() <= 3 * 8000 * (1 + 1e-12)
    assert by_step[:, node_pressure.MEMORY_USED].max() <= 3 * 16 * GIB


@given(seeds, st.sampled_from(Tier))
def test_no_tier_is_preempted_by_its_equal_or_a_lower_one(seed, highest):
    demand = random_demand(seed, TIER_NAMES[: highest + 1])
    _, cell, run_until = controlled(demand, NODES, outages(demand, seed), **RULES)
    run_until()
    preempted = cell.totals().evictions[:, Cause.PREEMPTION]
    assert preempted[highest] == 0
    assert preempted.min() >= 0


@given(seeds)
def test_steps_taken_many_at_once_equal_steps_taken_one_by_one(seed):
    demand = random_demand(seed, busy=0.8)
    (run, cell, run_until), (stepped_run, stepped, step_until) = (
        controlled(demand, NODES, **RULES) for _ in "ab"
    )
    for seconds in range(0, 8000, 150):
        step_until(seconds * SECOND)
    step_until()
    run_until()
    assert run.outcomes.end.tolist() == stepped_run.outcomes.end.tolist()
    assert cell.totals().usage == pytest.approx(stepped.totals().usage)


@given(st.lists(st.tuples(st.integers(0, 4), st.floats(0, 8, width=32)), min_size=5, max_size=5))
def test_cpu_shares_equal_those_found_by_bisection(tasks):
    cpu, wanted = np.array(tasks).T
    log = job_log(submit=[0] * 5, duration=[3600] * 5, cpu=cpu, gpus=[1] * 5, tier=TIER_NAMES)
    demand = demand_of(log, [wanted], services=True)
    _, tiers = followed(demand, "count=1,cpu=4,gpu=5", cpu_overcommit=5)
    weights, low, high = np.maximum(cpu, 0.002), 0.0, 1e4
    for _ in range(100):
        level = (low + high) / 2
        low, high = (level, high) if np.minimum(wanted, level * weights).sum() < 4 else (low, level)
    got = [tiers[name].usage.cpu_used * 4 for name in TIER_NAMES]
    assert got == pytest.approx(np.minimum(wanted, high * weights), abs=1e-6)


def test_nodes_are_down_for_the_share_that_theory_gives():
    log = job_log(submit=[0], duration=[1e6], cpu=[1])
    down = sum(
        each.end_us - each.start_us for each in draw_outages(FailureRate(9000, 1000), 100, log, 0)
    )
    assert down / (100 * 1e6 * SECOND) == pytest.approx(1000 / (9000 + 1000), rel=0.03)
