"""Requests are sized for cost, and limits for safety."""

import json

import pytest

import tonnage
from tests.support.builders import node
from tests.support.sizing import hpa, limit_range, web
from tests.support.usage import MIB, noisy, series, spike, write_usage

GIB = 1024 * MIB


def memory_mib(advice):
    amounts = advice.memory_request_bytes, advice.memory_limit_bytes
    return tuple(each and each / MIB for each in amounts)


@pytest.mark.parametrize(
    ("request_", "limit", "expected"),
    [
        ("4Gi", None, (460, None)),
        ("4Gi", "4Gi", (460, 4096)),
        ("128Mi", "300Mi", (460, 690)),
        ("16Mi", "512Mi", (460, 512)),
    ],
)
def test_a_limit_is_not_added_or_lowered_but_is_raised(one, request_, limit, expected):
    advice = one([web(memory=request_, limits=limit and {"memory": limit})], series(mib=400))
    assert memory_mib(advice) == expected
    assert (advice.memory_kill_risk is None) == (limit is None)
    assert (advice.memory_kill_risk or 0) < advice.memory_overrun_risk


@pytest.mark.parametrize(
    ("strategy", "columns", "limit"),
    [("tonnage", {}, 1380), ("peak", {}, 460), ("tonnage", {"memory_limit": GIB}, 1024)],
)
def test_a_table_gets_a_limit_unless_it_states_one(tmp_path, strategy, columns, limit):
    usage = write_usage(tmp_path, series(mib=400, **columns))
    [advice] = tonnage.recommend(usage=usage, strategy=strategy).recommendations
    assert memory_mib(advice) == (460, limit)


def test_a_guaranteed_pod_keeps_its_cpu_and_is_sized_for_a_low_risk(result):
    guaranteed = web(limits={"cpu": "2", "memory": "4Gi"})
    answer = result([guaranteed], series(cpu=0.03, mib=400))
    [advice] = answer.recommendations
    assert advice.cpu_request_cores == advice.cpu_limit_cores == 2
    assert 460 * MIB < advice.memory_request_bytes == advice.memory_limit_bytes < GIB
    assert advice.memory_kill_risk == pytest.approx(0.02, abs=0.001)
    assert answer.totals.burstable_saving_cores == 1.97
    assert answer.totals.burstable_saving_bytes == advice.memory_request_bytes - 460 * MIB


def test_a_guaranteed_pod_is_raised_for_its_need_and_not_for_its_risk(one):
    def advice(cores, mib):
        return one(
            [web(memory="1Gi", limits={"cpu": "2", "memory": "1Gi"})], series(cpu=cores, mib=mib)
        )

    assert memory_mib(advice(0.1, spike(100, 800))) == (1024, 1024)
    raised = advice(spike(0.1, 2.4), 1200)
    assert raised.cpu_request_cores == raised.cpu_limit_cores == 3
    assert raised.memory_request_bytes == raised.memory_limit_bytes > 1380 * MIB


def test_a_ratio_lowers_a_memory_limit_only_to_a_low_risk(one):
    bounds = limit_range(maxLimitRequestRatio={"memory": "1.1"})
    advice = one([web(limits={"memory": "4Gi"}), bounds], series(mib=noisy(200)))
    assert advice.memory_kill_risk == pytest.approx(0.02, abs=0.001)
    assert advice.memory_limit_bytes / advice.memory_request_bytes == pytest.approx(1.1, abs=0.01)
    assert advice.burstable_memory_request_bytes < advice.memory_request_bytes


@pytest.mark.parametrize("bound", ["range", "quota"])
def test_a_raised_limit_gives_up_its_spare_room_to_a_bound(one, bound):
    spec = {"hard": {"limits.memory": "500Mi"}}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": spec}
    policy = quota if bound == "quota" else limit_range(max={"memory": "500Mi"})
    advice = one([web(memory="128Mi", limits={"memory": "300Mi"}), policy], series(mib=400))
    assert 460 == memory_mib(advice)[0] <= memory_mib(advice)[1] <= 500
    assert advice.warnings == ()


def ecs_advice(folder, task, *definitions):
    task = {"family": "web", **task, "containerDefinitions": list(definitions)}
    (folder / "task.json").write_text(json.dumps(task))
    frames = [series(cpu=0.02, mib=400, container=each["name"]) for each in definitions]
    return tonnage.recommend(
        folder / "task.json", usage=write_usage(folder, *frames)
    ).recommendations


def test_on_ecs_only_a_hard_limit_that_is_also_the_reservation_falls(tmp_path):
    hard = {"name": "hard", "image": "app:1", "memory": 4096}
    soft = hard | {"name": "soft", "memoryReservation": 2048}
    tied, apart = ecs_advice(tmp_path, {}, hard, soft)
    assert tied.memory_request_bytes == tied.memory_limit_bytes < GIB
    assert tied.memory_kill_risk == pytest.approx(0.02, abs=0.001)
    assert memory_mib(apart) == (460, 4096)


@pytest.mark.parametrize(
    ("units", "image", "cores"),
    [(4096, "tomcat:10", 1), (4096, "app:1", 0.5), (256, "app:1", 0.25)],
)
def test_a_task_keeps_cpu_to_start_on_and_grows_for_no_mere_risk(tmp_path, units, image, cores):
    containers = [{"name": name, "image": image} for name in "ab"]
    advice = ecs_advice(tmp_path, {"cpu": str(units), "memory": "1024"}, *containers)[0]
    assert (advice.pod_cpu_cores, advice.pod_memory_bytes) == (cores, GIB)


@pytest.mark.parametrize("scaled", [[], [hpa(80)]])
def test_a_change_too_small_for_a_rollout_is_not_made_either_way(result, scaled):
    sized = web(cpu="717m", memory="340Mi", limits={"cpu": "880m", "memory": "340Mi"})
    frame = series(cpu=0.718, mib=300, pod="a")
    assert result([sized, node("n"), *scaled], frame, patches=True).patches.changes == []


@pytest.mark.parametrize(
    ("tasks", "image", "cores", "may_throttle"),
    [(1, "app:1", 0.5, True), (3, "app:1", 4, False), (3, "node:22", 1, False)],
)
def test_a_task_s_cap_falls_with_a_warning_and_not_on_a_mean(
    tmp_path, tasks, image, cores, may_throttle
):
    task = {"family": "web", "cpu": "4096", "memory": "1024"}
    task["containerDefinitions"] = [{"name": "a", "image": image}]
    (tmp_path / "task.json").write_text(json.dumps(task))
    rows = series(cpu=0.02, mib=400, container="a").with_columns(replicas=tasks)
    result = tonnage.recommend(tmp_path / "task.json", usage=write_usage(tmp_path, rows))
    [advice] = result.recommendations
    assert advice.pod_cpu_cores == cores
    assert any("hard cap" in each for each in advice.warnings) == may_throttle
