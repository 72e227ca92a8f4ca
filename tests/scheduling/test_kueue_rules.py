"""Cases from Kueue's own tests (release 0.19), on one resource. `3@1` is a job of 3 at priority 1.

The engine's functions run as Python here. The recordings test them compiled.
"""

import numpy as np
import pytest

from tests.support.builders import cluster_of
from tests.support.gangs import GPU
from tests.support.kueue import cluster_queue, cohort, configuration
from tonnage.engine.kueue.admitted import reserve_quota
from tonnage.engine.kueue.heads import SKIPPED, decide_heads
from tonnage.engine.kueue.quotas import available, share_of
from tonnage.engine.kueue.state import FITS
from tonnage.scheduling.kueue_quotas import Demand, PodSet, QuotaTable

LOWER = {"own": "LowerPriority"}


class Cycle:
    """`runs` and `asks` have each queue's jobs, as in `{"a": "2@-1 2"}`."""

    def __init__(self, folder, objects, runs, asks=None):
        self.table = table = QuotaTable(cluster_of(folder, *objects).kueue, {})
        jobs = [(q, job) for each in (runs, asks or {}) for q in each for job in each[q].split()]
        self.names = [f"{queue}:{job}" for queue, job in jobs]
        amounts = [int(job.partition("@")[0]) for _, job in jobs]
        priorities = [int(job.partition("@")[2] or 0) for _, job in jobs]
        running = len(jobs) - len(asks or {})
        demands = [Demand(queue, ()) for queue, _ in jobs[:running]]
        for (queue, _), amount in list(zip(jobs, amounts, strict=True))[running:]:
            pod_set = PodSet({GPU: amount}, 1, lambda flavor: True)
            demands.append(Demand(queue, table.choices_of(queue, [pod_set])))
        kinds = list(enumerate(priorities))
        self.kueue = kueue = table.arrays(demands, kinds, np.zeros(0, np.int32), len(jobs))
        kueue.workloads["job"] = kueue.workloads["kind"] = range(len(jobs))
        kueue.workloads["queue"], kueue.workloads["priority"] = kueue.kinds["queue"], priorities
        for slot, (queue, _) in enumerate(jobs):
            if slot < running:
                kueue.requests[slot, 0] = amounts[slot]
                reserve_quota(kueue, slot)
            else:
                self.queue(queue).head = slot
        doomed = decide_heads(kueue, kueue.quotas.holders[-1])
        self.victims = sorted(self.names[slot] for slot in kueue.doomed[:doomed])

    def queue(self, name):
        return self.kueue.quotas.holders[self.table.number_of(name)]

    def modes(self, names):
        return [self.queue(name).mode for name in names]


def test_1_limits_on_borrowing_and_lending(tmp_path):
    limits = {"a": {}, "b": {"borrowingLimit": 2}, "c": {"lendingLimit": 5}}
    objects = [
        cohort("all", 10),
        *(cluster_queue(q, 10, limits=each) for q, each in limits.items()),
    ]
    for runs, expected in (({"a": "20", "b": "10", "c": "6"}, [4, 2, 4]), ({}, [35, 12, 40])):
        cycle = Cycle(tmp_path, objects, runs)
        numbers = map(cycle.table.number_of, "abc")
        assert [available(cycle.kueue.quotas, each, 0) for each in numbers] == expected


def test_2_of_two_that_borrow_the_higher_priority_is_admitted(tmp_path):
    objects = [cluster_queue(name, 10) for name in "abc"]
    cycle = Cycle(tmp_path, objects, {}, {"b": "16@-2", "a": "16@-1"})
    assert cycle.modes("ab") == [FITS, SKIPPED]


@pytest.mark.parametrize(("reclaim", "mode"), [("Any", FITS), ("LowerPriority", SKIPPED)])
def test_3_a_head_with_no_victims_holds_quota_unless_it_can_reclaim_it(tmp_path, reclaim, mode):
    objects = [cluster_queue("a", 2, reclaim=reclaim), cluster_queue("b", 0)]
    assert Cycle(tmp_path, objects, {"a": "1"}, {"a": "2", "b": "1"}).modes("b") == [mode]


def test_4_borrowing_from_a_nearer_cohort_goes_before_priority(tmp_path):
    objects = [cohort("near", 4, "all"), cluster_queue("a", 0, "near"), cluster_queue("b", 0)]
    assert Cycle(tmp_path, objects, {}, {"b": "4@3", "a": "4"}).modes("ab") == [FITS, SKIPPED]


def test_5_a_flavor_that_fits_is_taken_before_one_that_needs_a_victim(tmp_path):
    objects = [cluster_queue("a", {"first": 1, "second": 1}, **LOWER)]
    cycle = Cycle(tmp_path, objects, {"a": "1@50"}, {"a": "1@100"})
    assert (cycle.modes("a"), cycle.victims) == ([FITS], [])
    assert cycle.kueue.requests[1].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("runs", "asks", "victims"),
    [
        pytest.param("2@-1 2 2@1", "2@1", ["a:2@-1"], id="6"),
        pytest.param("2@-1 2 2@1", "3@1", ["a:2", "a:2@-1"], id="6, larger"),
        pytest.param("1@-1 2 3@1", "2@1", ["a:2"], id="7"),
        pytest.param("3@-1 3", "4", [], id="8"),
    ],
)
def test_preemption_within_a_queue(tmp_path, runs, asks, victims):
    objects = [cluster_queue("a", 6, cohort="", **LOWER)]
    assert Cycle(tmp_path, objects, {"a": runs}, {"a": asks}).victims == victims


def test_9_a_borrower_is_preempted_before_the_queues_own_jobs(tmp_path):
    objects = [cluster_queue("a", 6, reclaim="LowerPriority", **LOWER), cluster_queue("b", 6)]
    cycle = Cycle(tmp_path, objects, {"a": "3@-1", "b": "3 6@1"}, {"a": "3@1"})
    assert cycle.victims == ["b:3"]


@pytest.mark.parametrize(("threshold", "victims"), [(0, []), (1, ["b:10@1"])])
def test_10_preempting_to_borrow_stops_at_the_threshold(tmp_path, threshold, victims):
    borrows = {"borrowWithinCohort": {"policy": "LowerPriority", "maxPriorityThreshold": threshold}}
    first = cluster_queue("a", 1, reclaim="LowerPriority", preemption=borrows)
    objects = [cohort("all", 13), first, cluster_queue("b", 1)]
    assert Cycle(tmp_path, objects, {"b": "10@1"}, {"a": "10@2"}).victims == victims


@pytest.mark.parametrize(("weight", "share"), [(1, 200), (2, 100)])
def test_11_a_share_is_what_is_borrowed_by_weight(tmp_path, weight, share):
    objects = [cluster_queue("a", 5, fairSharing={"weight": weight}), cluster_queue("b", 5)]
    cycle = Cycle(tmp_path, objects, {"a": "7"})
    assert share_of(cycle.kueue.quotas, cycle.table.number_of("a")) == share


@pytest.mark.parametrize(
    ("strategies", "runs", "asks", "victims"),
    [
        pytest.param([], {"a": "1 " * 3, "b": "1 " * 5, "c": "1"}, {"c": "1"}, ["b:1"], id="12"),
        pytest.param([], {"a": "1 " * 3, "b": "1 " * 5}, {"a": "2"}, [], id="13"),
        pytest.param([], {"b": "9"}, {"a": "2"}, ["b:9"], id="14"),
        pytest.param([], {"b": "7", "a": "2"}, {"a": "5"}, [], id="14, larger"),
        pytest.param(
            ["LessThanInitialShare"], {"a": "3", "b": "5 1@1"}, {"a": "1"}, ["b:5"], id="15"
        ),
        pytest.param([], {"a": "3", "b": "5 1@1"}, {"a": "1"}, ["b:1@1"], id="15, by default"),
    ],
)
def test_preemption_by_fair_sharing(tmp_path, strategies, runs, asks, victims):
    objects = [cluster_queue(name, 3, reclaim="Any", **LOWER) for name in "abc"]
    objects.append(configuration(fairSharing={"preemptionStrategies": strategies}))
    assert Cycle(tmp_path, objects, runs, asks).victims == victims
