"""Cases small enough to work out by hand. A step is 300 s, or a twelfth of an hour."""

import numpy as np
import pytest

from tests.support.cells import demand_of, followed
from tests.support.job_logs import SECOND, ends, finished, job_log, starts
from tonnage.model.resources import GIB
from tonnage.simulation.controllers.failures import Outage
from tonnage.simulation.demand import TaskResize

NODE = "count=1,cpu=4,memory=8Gi"
TWICE = {"cpu_overcommit": 2, "memory_overcommit": 2}
THREE_TIERS = ["production", "mid", "batch"]


def together(duration, tier, cpu, gib):
    count = len(tier)
    memory = [each * GIB for each in gib]
    return job_log(
        submit=[0] * count, duration=[duration] * count, tier=tier, cpu=cpu, memory=memory
    )


def unserved(tiers):
    return [tiers[name].usage.unserved_core_hours for name in THREE_TIERS]


@pytest.mark.parametrize(
    ("wanted", "caps", "lacking"),
    [
        pytest.param([1, 1, 2], np.inf, [0, 0, 0], id="a full node serves everyone"),
        pytest.param([4, 4, 4], np.inf, [2, 2.5, 3.5], id="weights 4:3:1 get 2, 1.5 and 0.5"),
        pytest.param([1, 4, 4], np.inf, [0, 1.75, 3.25], id="the other 3 cores go 3:1"),
        pytest.param([4, 4, 4], [1000, 1000, np.inf], [3, 3, 2], id="caps leave 2 to the lightest"),
    ],
)
def test_cpu_is_divided_by_weight_within_caps(wanted, caps, lacking):
    log = together(3600, THREE_TIERS, [4, 3, 1], [1, 1, 1])
    demand = demand_of(log, [wanted], tasks={"cpu_cap": caps}, services=True)
    assert unserved(followed(demand, NODE, **TWICE)[1]) == pytest.approx(lacking)


def test_a_job_that_gets_half_its_cpu_goes_at_half_pace():
    # Both do 300 s of work in two steps. The first then ends, and the second has 900 s to go.
    log = job_log(submit=[0, 0], duration=[300, 1200], cpu=[4, 4])
    run, _ = followed(demand_of(log, [[4, 4]]), NODE, **TWICE)
    assert ends(run) == [600, 1500]


def test_a_gang_goes_at_the_pace_of_its_slowest_piece():
    log = job_log(submit=[0, 0], duration=[3000, 300], cpu=[4, 4], gpus=[2, 0])
    # Beside the other job, which ends at 450 s, a piece has 4/3 of its 4 cores for two steps.
    run, _ = followed(demand_of(log, [[8, 4]]), "count=2,cpu=4,gpu=1", **TWICE)
    assert ends(run) == [3400, 450]


@pytest.mark.parametrize(
    ("kubelet", "gib", "evicted"),
    [
        pytest.param(False, [5, 2, 2], [0, 0, 1], id="Borg evicts the lowest tier"),
        pytest.param(False, [7, 2, 1], [0, 1, 1], id="and goes on until the rest fit"),
        pytest.param(False, [4, 2, 2], [0, 0, 0], id="a full node evicts nobody"),
        pytest.param(True, [5, 2, 2], [1, 0, 0], id="the kubelet starts above the request"),
        pytest.param(True, [5, 4.5, 1], [0, 1, 0], id="among those, by priority"),
        pytest.param(True, [3, 3, 3], [0, 0, 1], id="and by priority where none is above"),
    ],
)
def test_who_leaves_a_node_that_is_short_of_memory(kubelet, gib, evicted):
    log = together(300, THREE_TIERS, [1, 1, 1], [4, 4, 4])
    run, tiers = followed(demand_of(log, gib=[gib], kubelet=kubelet), NODE, **TWICE)
    assert run.outcomes.evictions.tolist() == evicted
    assert [tiers[name].evictions.memory for name in THREE_TIERS] == evicted


def test_within_a_tier_the_one_furthest_above_its_request_leaves():
    log = together(300, ["batch"] * 3, [1, 1, 1], [4, 1, 2])
    run, _ = followed(demand_of(log, gib=[[4.5, 3, 2]]), NODE)
    assert run.outcomes.evictions.tolist() == [0, 1, 0]


def test_a_memory_limit_stops_a_task_before_it_harms_others():
    log = together(600, ["production", "batch"], [1, 1], [4, 4])
    demand = demand_of(log, gib=[[7, 4]], tasks={"memory_limit": 4 * GIB})
    run, tiers = followed(demand, NODE)
    assert not run.outcomes.evictions.any()
    assert (tiers["production"].usage.oom_steps, tiers["batch"].usage.oom_steps) == (2, 0)


@pytest.mark.parametrize(("checkpoint", "end", "lost"), [(None, 2100, 600), (400, 1700, 200)])
def test_a_victim_waits_out_the_pressure_and_loses_work(checkpoint, end, lost):
    # The spike is at 600 s, and the node opens again at 900 s.
    log = together(1200, ["production", "batch"], [1, 2], [4, 4])
    demand = demand_of(log, gib=[[1, 4], [1, 4], [6, 4], [1, 4]])
    run, tiers = followed(demand, NODE, checkpoint_seconds=checkpoint)
    assert ends(run) == [1200, end]
    assert tiers["batch"].lost_core_hours == pytest.approx(2 * lost / 3600)


def test_allocation_usage_and_slack():
    log = together(3600, ["production", "batch"], [4, 2], [8, 4])
    demand = demand_of(log, [[1, 1], [1, 3]], [[2, 2], [2, 6]], services=True)
    usage = followed(demand, NODE, **TWICE)[1]["all"].usage
    assert (usage.cpu_allocated, usage.cpu_used) == (1.5, 0.75)
    assert (usage.memory_allocated, usage.memory_used) == (1.5, 0.75)
    # Batch's excess in every other step does not cancel production's slack.
    assert usage.cpu_slack == pytest.approx(3.5 / 6)
    assert usage.memory_overrun_share == 0.25


def test_a_failed_node_evicts_every_tier_until_it_is_repaired():
    log = together(1000, ["production"], [1], [1])
    run, tiers = followed(demand_of(log), NODE, [Outage(0, 400 * SECOND, 700 * SECOND)])
    assert ends(run) == [1700]
    assert tiers["production"].evictions.failure == 1
    assert tiers["production"].evictions_per_task_day == 0


def test_a_service_ends_on_time_and_counts_its_outage_as_waiting():
    log = together(1200, ["production"], [1], [1])
    outage = Outage(0, 900 * SECOND, 5000 * SECOND)
    run, tiers = followed(demand_of(log, services=True), NODE, [outage], checkpoint_seconds=0)
    assert ends(run) == [1200]
    assert tiers["production"].waiting_share == 0.25


def test_batch_jobs_wait_for_admission_while_other_tiers_pass():
    tiers = ["batch", "batch", "batch", "free"]
    log = job_log(submit=[0, 1, 2, 3], duration=[100] * 4, cpu=[1] * 4, tier=tiers)
    assert starts(finished(log, NODE, batch_limit=0.5)) == [0, 1, 100, 3]


@pytest.mark.parametrize(
    ("job", "gib", "evicted"),
    [
        pytest.param(0, 4, [0, 0, 0], id="into free room"),
        pytest.param(0, 6, [0, 0, 1], id="the lowest tier makes way"),
        pytest.param(0, 8, [0, 1, 1], id="and then the next"),
        pytest.param(1, 6, [0, 1, 0], id="it leaves itself if lower tiers are not enough"),
        pytest.param(0, 9, [0, 0, 0], id="a size that fits no node is not taken"),
    ],
)
def test_a_task_that_grows(job, gib, evicted):
    log = together(900, THREE_TIERS, [1, 1, 1], [3, 2, 2])
    figures = (np.array([each]) for each in (job, 1000, gib * GIB, np.inf, np.inf))
    demand = demand_of(log, services=True, resizes=[TaskResize(300 * SECOND, *figures)])
    run, tiers = followed(demand, NODE, checkpoint_seconds=0)
    assert run.outcomes.evictions.tolist() == evicted
    assert [tiers[name].evictions.resize for name in THREE_TIERS] == evicted
