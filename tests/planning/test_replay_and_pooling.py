import numpy as np
import pytest

import tonnage
from tests.support.builders import node, pod, workload, write_list
from tests.support.planning import GIB, STEPS_PER_DAY, write_usage
from tests.support.usage import series as frame_of
from tests.support.usage import spike
from tests.support.usage import write_usage as write_frames

NODE = "cpu=32,memory=64Gi,price=1"


def level(days, base, *spikes):
    """Usage at `base`, and at the given height for an hour from each (day, hour)."""
    values = np.full(days * STEPS_PER_DAY, float(base))
    for day, hour, height in spikes:
        start = day * STEPS_PER_DAY + hour * 12
        values[start : start + 12] = height
    return values


def test_the_replay_judges_advice_that_did_not_see_its_days(tmp_path):
    growing = level(21, 1, (17, 3, 2), (19, 3, 3))
    usage = write_usage(tmp_path, 21, (2, 4), steady=(1, 1), growing=(1, growing))

    result = tonnage.plan(usage=usage, nodes=NODE, strategy="peak")

    assert result.replay.days == 7
    assert result.replay.before.containers_over_memory == []
    (overrun,) = result.replay.after.containers_over_memory
    assert (overrun.workload, overrun.days_over, overrun.memory_peak_bytes) == (
        "growing",
        2,
        3 * GIB,
    )
    assert overrun.memory_allowed_bytes == pytest.approx(1.15 * GIB, rel=1e-3)
    advice = next(each for each in result.recommendations if each.workload == "growing")
    assert advice.memory_request_bytes > 3 * GIB


def test_the_replay_counts_kills_apart_from_use_above_the_request(tmp_path):
    spikes = {name: (1, level(21, 1, (17, 3, gib))) for name, gib in (("a", 1), ("b", 2), ("c", 5))}

    after = tonnage.plan(usage=write_usage(tmp_path, 21, **spikes), nodes=NODE).replay.after

    assert [each.workload for each in after.containers_over_request] == ["b"]
    assert [each.workload for each in after.containers_over_memory] == ["c"]


def test_recorded_oom_kills_are_in_the_replay_and_the_audit(tmp_path):
    limited = workload("web", memory="512Mi", limits={"memory": "512Mi"})
    frame = frame_of(mib=400, oom_kills=spike(0, 12, at=-STEPS_PER_DAY))
    options = {"usage": write_frames(tmp_path, frame)}

    result = tonnage.plan(write_list(tmp_path, limited), nodes=NODE, **options)

    for side in (result.replay.before, result.replay.after):
        assert [each.oom_kills for each in side.containers_over_memory] == [12]
    [finding] = tonnage.audit(write_list(tmp_path, limited), **options).findings
    assert (finding.rule, finding.message[:30]) == ("oom-killed", "Its usage records 12 OOM kills")


@pytest.mark.parametrize(("second_hour", "days_over"), [(3, 1), (9, 0)])
def test_a_node_is_over_only_when_peaks_coincide(tmp_path, second_hour, days_over):
    first, second = level(21, 10, (18, 3, 40)), level(21, 10, (18, second_hour, 40))
    usage = write_usage(tmp_path, 21, a=(1, first), b=(1, second))

    after = tonnage.plan(usage=usage, nodes=NODE, strategy="peak").replay.after

    assert (after.node_days_over_memory, after.node_days) == (days_over, 7)


def test_time_above_the_cpu_request_is_counted(tmp_path):
    cores = level(21, 1, *((day, hour, 40) for day in range(14, 21) for hour in range(6)))

    usage = write_usage(tmp_path, 21, web=(cores, 1))
    after = tonnage.plan(usage=usage, nodes=NODE, strategy="peak").replay.after

    assert after.cpu_samples_over_request_share == pytest.approx(0.25)
    assert after.node_time_over_cpu_share == pytest.approx(0.25)


def test_a_short_history_is_called_untested(tmp_path):
    result = tonnage.plan(usage=write_usage(tmp_path, 2, web=(1, 1)), nodes=NODE)

    assert result.replay is None
    assert any("untested" in line for line in result.assumptions)


def nightly_peaks(count, together):
    """Workloads at 1 GiB that reach 8 for an hour a day, all at once or each at its own hour."""
    hours = [0 if together else number % 24 for number in range(count)]
    return {
        f"w{number}": (0.1, level(14, 1, *((day, hour, 8) for day in range(14))))
        for number, hour in enumerate(hours)
    }


def peak_gib_by_node(result, series):
    totals = {}
    for each in result.assignments:
        totals[each.node] = totals.get(each.node, 0) + series[each.workload.split("/")[-1]][1]
    return [total.max() for total in totals.values()]


def test_pooling_frees_nodes_where_peaks_take_turns(tmp_path):
    series = nightly_peaks(48, together=False)
    options = {"usage": write_usage(tmp_path, 14, **series), "nodes": NODE, "strategy": "peak"}

    plain, pooled = tonnage.plan(**options), tonnage.plan(**options, pool_memory=True)

    assert pooled.after.nodes <= 0.7 * plain.after.nodes
    assert max(peak_gib_by_node(pooled, series)) <= 64
    assert all(
        each.memory_request_bytes == each.memory_limit_bytes for each in plain.recommendations
    )
    for before, after in zip(plain.recommendations, pooled.recommendations, strict=True):
        assert after.memory_request_bytes < after.memory_limit_bytes == before.memory_limit_bytes
    assert not plain.pooling.applied
    assert plain.pooling.hourly_saving == pytest.approx(pooled.pooling.hourly_saving)
    assert plain.pooling.hourly_saving > 2


def test_the_history_sets_how_far_pooling_goes(tmp_path):
    def caution(series):
        usage = write_usage(tmp_path, 14, **series)
        return tonnage.plan(usage=usage, nodes=NODE, pool_memory=True).pooling.caution

    rare_and_together = {f"w{n}": (0.1, level(14, 1, (2, 0, 8), (10, 0, 8))) for n in range(48)}
    assert caution(nightly_peaks(48, together=False)) < 2.7 < caution(rare_and_together)


def test_pooling_keeps_stated_floors_and_equal_limits(tmp_path):
    config = tmp_path / "tonnage.toml"
    config.write_text(
        'version = 1\n[[sizing]]\nworkload = "w0"\nmin_memory = "7Gi"\n'
        '[[sizing]]\nworkload = "w1"\nmemory_limit = "equal"\n'
    )
    usage = write_usage(tmp_path, 14, **nightly_peaks(6, together=False))

    result = tonnage.plan(usage=usage, nodes=NODE, pool_memory=True, config=config)

    floored, equal, pooled = result.recommendations[:3]
    assert pooled.memory_request_bytes < floored.memory_request_bytes == 7 * GIB
    assert equal.memory_request_bytes == equal.memory_limit_bytes


def test_workloads_that_peak_together_are_not_pooled_into_danger(tmp_path):
    series = nightly_peaks(48, together=True)
    usage = write_usage(tmp_path, 14, **series)

    result = tonnage.plan(usage=usage, nodes=NODE, strategy="peak", pool_memory=True)

    assert max(peak_gib_by_node(result, series)) <= 64


def test_replicas_of_one_service_are_not_pooled_into_danger(tmp_path):
    series = nightly_peaks(3, together=False)
    manifests = write_list(tmp_path, *(workload(name, 16, memory="12Gi") for name in series))
    usage = write_usage(tmp_path, 14, **series)

    result = tonnage.plan(manifests, usage=usage, nodes=NODE, strategy="peak", pool_memory=True)

    assert max(peak_gib_by_node(result, series)) <= 64


def test_pods_that_must_not_be_evicted_first_are_left_alone(tmp_path, cli):
    items = [
        workload("w0", memory="12Gi", limits={"cpu": "1", "memory": "12Gi"}),
        workload("w1", memory="12Gi", kind="StatefulSet"),
        workload("w2", memory="12Gi", priorityClassName="system-cluster-critical"),
        workload("w3", memory="12Gi"),
    ]
    usage = write_usage(tmp_path, 14, **nightly_peaks(4, together=False))
    command = (
        "plan",
        write_list(tmp_path, *items),
        "--usage",
        usage,
        "--nodes",
        NODE,
        "--pool-memory",
    )

    advice = cli(*command, "-o", "json").json()["recommendations"]

    pooled = [each for each in advice if "overcommitted" in each["reason"]]
    assert [each["workload"] for each in pooled] == ["default/Deployment/w3"]
    assert "kubelet first evicts pods that are above their request" in " ".join(
        cli(*command).out.split()
    )


@pytest.mark.parametrize(
    "bound",
    [
        {"type": "Container", "min": {"memory": "6Gi"}},
        {"type": "Container", "maxLimitRequestRatio": {"memory": "1.5"}},
        {"type": "Pod", "maxLimitRequestRatio": {"memory": "1.5"}},
    ],
)
def test_pooled_requests_stay_within_a_limit_range(tmp_path, bound):
    series = nightly_peaks(6, together=False)
    limits = {"kind": "LimitRange", "metadata": {"name": "bounds"}, "spec": {"limits": [bound]}}
    items = [workload(name, memory="12Gi", limits={"memory": "12Gi"}) for name in series]
    options = {"usage": write_usage(tmp_path, 14, **series), "nodes": NODE, "strategy": "peak"}

    result = tonnage.plan(write_list(tmp_path, limits, *items), pool_memory=True, **options)

    for each in result.recommendations:
        assert 6 * GIB <= each.memory_request_bytes < each.memory_limit_bytes


def test_overruns_in_the_replay_are_in_the_headline(tmp_path, cli):
    usage = write_usage(tmp_path, 21, steady=(1, 1), growing=(1, level(21, 1, (17, 3, 2))))

    headline = cli("plan", "--usage", usage, "--nodes", NODE, "--strategy", "peak").out.split(
        "\n\n"
    )[0]

    assert "1 of 2 containers would be OOM-killed" in " ".join(headline.split())


def test_a_large_clusters_replay_is_as_full_as_its_plan(tmp_path, monkeypatch):
    monkeypatch.setattr("tonnage.planning.planner._MAX_PODS_FOR_FULL_REPLAY", 0)
    nodes = [node(f"n{n}") for n in range(10)]
    pods = [pod(f"web-{n}", "2", on=f"n{n // 2}", owner="ReplicaSet/web") for n in range(20)]
    cluster, usage = write_list(tmp_path, *nodes, *pods), write_usage(tmp_path, 3, web=(0.49, 0.5))

    result = tonnage.plan(cluster, usage=usage, strategy="peak", survive="none", surge=False)

    # Eight pods of half a CPU to a node, for the one day that is held out.
    assert (result.after.nodes, result.replay.after.node_days) == (3, 3)
    assert not result.replay.with_spare_room
