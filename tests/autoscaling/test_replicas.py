"""Replica counts: from a history, and from the HPA's algorithm."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.autoscaled import (
    START,
    hpa,
    node_pool,
    read_pools,
    series,
    workload,
    write_usage,
)
from tonnage.autoscaling.history import read_replica_history
from tonnage.autoscaling.replay import replay_cluster
from tonnage.autoscaling.replicas import Advice, run_hpa
from tonnage.model.recommendation import Recommendation
from tonnage.model.workload import Autoscaler, ScalingPolicy, ScalingRules
from tonnage.planning.resizing import Resizer
from tonnage.sources.usage.table import UsageTable

WEB = "default/Deployment/web"


def history_of(folder, usage):
    cluster, _ = read_pools(folder, [workload("web"), workload("api"), hpa("web", 1, 9)])
    return read_replica_history(UsageTable(usage), cluster.workloads)


@pytest.mark.parametrize("interval", [60, 300, 900])
def test_pods_are_counted_once_whatever_the_sampling_interval(tmp_path, interval):
    rows = [
        f"{START + second},web,{pod},0.25"
        for pod, end in (("a", 3600), ("b", 1800))
        for second in range(0, end, interval)
    ]
    (usage := tmp_path / "usage.csv").write_text("\n".join(["time,workload,pod,cpu_cores", *rows]))
    history = history_of(tmp_path, usage)
    assert history.replicas[WEB][:10].tolist() == [2] * 6 + [1] * 4
    assert history.usage[WEB, "cpu"][""][:10].tolist() == [500] * 6 + [250] * 4


def test_a_short_gap_or_an_outage_holds_the_count_and_a_long_absence_is_none(tmp_path):
    outage = [None] * 4
    web = [3, None, 2, *[None] * 4, 5, *outage, 6, 6, 6]
    history = history_of(
        tmp_path, write_usage(tmp_path, {"web": web, "api": [1] * 8 + outage + [1] * 3})
    )
    assert history.replicas[WEB].tolist() == [3, 3, 2, 0, 0, 0, 0, 5, 5, 5, 5, 5, 6, 6, 6]
    assert [each.about for each in history.doubts] == ["gaps in the history"] * 2


def slow_hpa(scaler, loads):
    """The controller with lists of timed events, as Kubernetes keeps them."""
    count = min(max(math.ceil(loads[0]), scaler.min_replicas), scaler.max_replicas)
    wishes, changes, peaks = [], [], []
    up, down = scaler.scale_up, scaler.scale_down
    for step, load in enumerate(loads):
        counts = []
        for now in range(300 * step, 300 * step + 300, 15):
            steady = count * (1 - down.tolerance) <= load <= count * (1 + up.tolerance)
            wish = count if steady else math.ceil(load)
            lowest = min([wish] + [n for time, n in wishes if time > now - up.window_seconds])
            highest = max([wish] + [n for time, n in wishes if time > now - down.window_seconds])
            wishes.append((now, wish))
            new = min(max(count, lowest), highest)
            rules, sign = (up, 1) if new > count else (down, -1)
            bounds = []
            for policy in rules.policies:
                start = count - sum(n for time, n in changes if time > now - policy.period_seconds)
                exact = start * (1 + sign * policy.share) + sign * policy.pods
                bounds.append(sign * ((math.ceil if sign > 0 else math.floor)(exact) - count))
            most = {"Max": max(bounds), "Min": min(bounds), "Disabled": 0}[rules.select]
            new = count + sign * min(abs(new - count), max(most, 0))
            new = min(max(new, scaler.min_replicas), scaler.max_replicas)
            changes.append((now, new - count))
            counts.append(count := new)
        peaks.append(max(counts))
    return peaks


PERIODS = st.sampled_from([15, 60, 100, 600])
POLICIES = st.builds(ScalingPolicy, PERIODS, pods=st.integers(1, 4)) | st.builds(
    ScalingPolicy, PERIODS, share=st.sampled_from([0.1, 0.5, 1])
)
RULES = st.builds(
    ScalingRules,
    st.sampled_from([0, 50, 300, 900]),
    st.lists(POLICIES, min_size=1, max_size=2).map(tuple),
    st.sampled_from(["Max", "Min", "Disabled"]),
    st.sampled_from([0, 0.1]),
)


@settings(max_examples=60)
@given(RULES, RULES, st.lists(st.floats(0, 60), min_size=2, max_size=6))
def test_the_hpa_agrees_with_a_slow_one(up, down, loads):
    scaler = Autoscaler("web", 2, 50, scale_up=up, scale_down=down)
    found = run_hpa(scaler, np.array([loads]), np.ones(len(loads), np.int64))
    assert found.tolist() == slow_hpa(scaler, loads)


def test_a_percent_policy_rounds_the_pods_that_go_up():
    policies = ScalingPolicy(300, pods=4), ScalingPolicy(300, share=0.1)
    scaler = Autoscaler("web", 1, 100, scale_down=ScalingRules(0, policies))
    assert run_hpa(scaler, np.array([[80.0, 10, 10]]), np.ones(3, np.int64)).tolist() == [
        80,
        72,
        64,
    ]


@pytest.mark.parametrize(("target", "pods"), [(None, [4, 8]), (1.0, [2, 4])])
def test_a_smaller_request_adds_replicas_unless_the_target_moves_with_it(tmp_path, target, pods):
    cluster, pools = read_pools(
        tmp_path, [node_pool(), workload("web", cpu="1"), hpa("web", 1, 20)]
    )
    usage = UsageTable(write_usage(tmp_path, {"web": [2, 4]}, cores=0.5))
    history = read_replica_history(usage, cluster.workloads)
    advised = [
        Recommendation(WEB, "main", 0.5, None, None, None, "", cpu_target_utilisation=target)
    ]
    advice = Advice(advised, Resizer(advised).cluster(cluster))
    assert series(replay_cluster(cluster, advice, history, pools), "pods") == pods
    assert series(replay_cluster(cluster, None, history, pools), "pods") == [2, 4]
