"""A plan's steps, carried out with the real API server, scheduler and controllers."""

import pytest

from tests.support.messy_cluster import write_cluster
from tests.support.messy_plans import plan_of
from tests.support.real_steps import StepError, real_cluster


def budget(name, namespace, **spec):
    header = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
    metadata = {"name": name, "namespace": namespace}
    return {**header, "metadata": metadata, "spec": {"selector": {}, **spec}}


def test_every_step_goes_through_and_every_pod_runs_again(tmp_path):
    items = write_cluster(tmp_path, 14, 1, ("memory", "batch", "windows", "arm", "gpu", "notready"))
    plan = plan_of(tmp_path, catalog=False)
    assert {step["action"] for step in plan["steps"]} >= {"resize", "drain", "remove-node"}

    with real_cluster(items) as cluster:
        before = cluster.homes()
        cluster.carry_out(plan)
        after = cluster.homes()
        assert cluster.evictions > 0
        assert len(after) == len(before)
        assert set(after.values()) <= {row["node"] for row in plan["nodes"]}

        # The harness would have noticed a refusal.
        pod, node = min(after.items())
        for name in "ab":
            cluster.api.create(budget(name, pod.partition("/")[0], maxUnavailable=1))
        with pytest.raises(StepError, match="more than one PodDisruptionBudget"):
            cluster.take({"action": "drain", "node": node})
