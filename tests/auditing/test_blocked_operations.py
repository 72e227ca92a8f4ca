"""Quotas that block rollouts, and budgets that block drains."""

import pytest

from tests.support.auditing import audited, autoscaler, deployment, rules
from tests.support.builders import workload


def quota(**hard):
    return {"kind": "ResourceQuota", "metadata": {"name": "team"}, "spec": {"hard": hard}}


def budget(name="app", selector=None, **spec):
    spec["selector"] = {"matchLabels": {"app": "app"}} if selector is None else selector
    return {"kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec}


@pytest.mark.parametrize(
    ("replicas", "strategy", "hard", "found"),
    [
        (3, {}, {"cpu": "3500m"}, ["quota-blocks-rollout"]),
        (3, {}, {"pods": "3", "cpu": "3"}, ["quota-blocks-rollout"]),
        (3, {}, {"cpu": "4"}, []),
        (3, {}, {"cpu": "2"}, ["quota-exceeded"]),
        (4, {}, {"cpu": "4"}, []),
        (4, {"rollingUpdate": {"maxUnavailable": 0}}, {"cpu": "4"}, ["quota-blocks-rollout"]),
        (3, {"rollingUpdate": {"maxSurge": 0}}, {"cpu": "3"}, []),
        (3, {"type": "Recreate"}, {"cpu": "3"}, []),
    ],
)
def test_a_quota_with_no_room_for_the_surge(tmp_path, replicas, strategy, hard, found):
    app = deployment(replicas=replicas)
    app["spec"]["strategy"] = strategy
    assert rules(audited(tmp_path, app, quota(**hard))) == found


@pytest.mark.parametrize(
    ("budgets", "blocked"),
    [
        ([budget(maxUnavailable=0)], True),
        ([budget(maxUnavailable="0%")], True),
        ([budget(maxUnavailable="1%")], False),
        ([budget(minAvailable=3)], True),
        ([budget(minAvailable="100%")], True),
        ([budget(minAvailable="67%")], True),
        ([budget(minAvailable="66%")], False),
        ([budget(minAvailable=2)], False),
        ([budget()], True),
        ([budget(selector={"matchLabels": {"app": "other"}}, maxUnavailable=0)], False),
        ([budget(maxUnavailable=1), budget("all", {}, maxUnavailable=1)], True),
        ([budget(maxUnavailable=0), budget(maxUnavailable=1)], False),
    ],
)
def test_budgets_that_allow_no_eviction(tmp_path, budgets, blocked):
    result = audited(tmp_path, deployment(replicas=3), *budgets)
    assert rules(result) == ["budget-blocks-drain"] * blocked


def test_a_budget_counts_all_the_pods_that_it_covers(tmp_path):
    shared = budget(selector={}, minAvailable=1)
    assert rules(audited(tmp_path, deployment(), workload("other"), shared)) == []
    scaler = autoscaler(50)
    scaler["spec"]["minReplicas"] = 2
    assert rules(audited(tmp_path, deployment(), scaler, shared)) == []
    assert rules(audited(tmp_path, workload("app", kind="DaemonSet"), shared)) == []


def test_a_budget_can_be_waived(tmp_path):
    app = deployment(annotations={"tonnage/waive.budget-blocks-drain": "its operator moves it"})
    result = audited(tmp_path, app, budget(minAvailable=1))
    assert (rules(result), len(result.waived)) == ([], 1)
