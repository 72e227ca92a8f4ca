"""Nothing shrinks on evidence that cannot bear it."""

import json

import numpy as np
import polars as pl
import pytest

import tonnage
from tests.support.builders import container, pod, workload, write_list
from tests.support.sizing import hpa, web
from tests.support.usage import DAY, END_MS, MIB, series, spike, write_usage

GIB = 1024 * MIB
LIMITED = {"limits": {"memory": "4Gi"}}
GUARANTEED = {"limits": {"cpu": "2", "memory": "4Gi"}}


def sizes(advice):
    """The requests and the memory limit once the advice is followed."""
    return (
        advice.cpu_request_cores or advice.current_cpu_request_cores,
        advice.memory_request_bytes or advice.current_memory_request_bytes,
        advice.memory_limit_bytes or advice.current_memory_limit_bytes,
    )


@pytest.mark.parametrize("strategy", ["tonnage", "peak"])
@pytest.mark.parametrize("factor", [0, 2**-30, 2**-20, 2**-10, 2**10])
def test_memory_in_another_unit_is_left_alone(one, factor, strategy):
    advice = one([web(**LIMITED)], series(mib=3000 * factor), strategy=strategy)
    assert sizes(advice) == (0.2, 4 * GIB, 4 * GIB)
    assert "check that its memory usage is in bytes" in advice.warnings


@pytest.mark.parametrize("factor", [0, 1e-3, 100, 1e3])
def test_cpu_in_another_unit_is_left_alone(one, factor):
    advice = one([web()], series(cpu=1.5 * factor))
    assert (advice.cpu_request_cores, advice.memory_request_bytes) == (None, 460 * MIB)


def test_a_wrong_unit_in_most_containers_is_taken_to_be_in_all(result):
    millicores = {"a": 900, "b": 400, "c": 5}
    frames = [series(name, cpu=each) for name, each in millicores.items()]
    answer = result([workload(name) for name in millicores], *frames)
    assert [each.cpu_request_cores for each in answer.recommendations] == [None] * 3


@pytest.mark.parametrize("fields", [LIMITED, GUARANTEED])
@pytest.mark.parametrize("days", [1, 2, 4])
def test_a_recent_leak_keeps_its_memory(one, fields, days):
    gib = 1 + 0.4 * np.maximum(np.arange(14 * DAY) / DAY - 14 + days, 0)
    advice = one([web(**fields)], series(mib=gib * 1024))
    assert min(sizes(advice)[1:]) >= 4 * GIB
    assert "look for a leak" in advice.warnings[0]


def test_one_spike_on_the_last_day_is_no_leak(one):
    advice = one([web(**LIMITED)], series(mib=spike(400, 600, at=-9)))
    assert (advice.memory_request_bytes, advice.warnings) == (690 * MIB, ())


def test_cpu_is_not_lowered_below_a_rise_of_the_last_hours(one):
    cores = np.where(np.arange(14 * DAY) >= 13.5 * DAY, 1.5, 0.1)
    assert one([web()], series(cpu=cores)).cpu_request_cores == 1.5


@pytest.mark.parametrize(("days_ago", "mib"), [(16, 4096), (44, 4096), (46, 460)])
def test_a_peak_in_the_month_before_the_history_counts(one, days_ago, mib):
    frame = series(mib=spike(400, 3800, at=-days_ago * DAY, days=50))
    assert sizes(one([web(**GUARANTEED)], frame))[1] >= mib * MIB
    assert one([web(**LIMITED)], frame).memory_request_bytes == mib * MIB


def test_a_tables_limit_holds_an_earlier_peak(tmp_path):
    usage = write_usage(tmp_path, series(mib=spike(400, 3800, at=-16 * DAY, days=20)))
    [advice] = tonnage.recommend(usage=usage).recommendations
    assert (advice.memory_request_bytes, advice.memory_limit_bytes) == (460 * MIB, 4370 * MIB)


@pytest.mark.parametrize(
    ("hours", "horizon", "lowered"),
    [(0.5, "7d", False), (12, "7d", False), (24, "7d", True), (48, "30d", False), (2, "1h", True)],
)
def test_a_decrease_takes_time_and_not_replicas(one, hours, horizon, lowered):
    frames = [series(days=hours / 24, pod=f"web-{index}") for index in range(20)]
    advice = one([web(**LIMITED)], *frames, horizon=horizon)
    assert sizes(advice) == ((0.2, 460 * MIB, 4 * GIB) if lowered else (2, 4 * GIB, 4 * GIB))


@pytest.mark.parametrize(
    ("fields", "days"), [({}, 0.02), ({"command": ["java"]}, 14), ({"image": "postgres:17"}, 14)]
)
def test_what_may_not_be_lowered_is_still_raised(one, fields, days):
    small = web(cpu="100m", memory="128Mi", **LIMITED, **fields)
    assert sizes(one([small], series(days=days))) == (0.2, 460 * MIB, 4 * GIB)


def running(started, **status):
    started = np.datetime_as_string(np.datetime64(END_MS, "ms") + np.timedelta64(started, "D"), "s")
    made = pod("web", "2", "4Gi", **LIMITED)
    return made | {"status": {"phase": "Running", "startTime": f"{started}Z", **status}}


@pytest.mark.parametrize(("started", "lowered"), [(-3, True), (2, False), (270, False)])
def test_usage_older_than_the_pods_lowers_nothing(one, started, lowered):
    assert (sizes(one([running(started)], series()))[:2] != (2, 4 * GIB)) == lowered


def test_pods_that_run_unseen_are_not_sized_from_those_that_are_gone(result):
    frames = series(days=5, ends_ago=3 * DAY), series("other")
    answer = result([running(-9), workload("other")], *frames)
    [advice] = [each for each in answer.recommendations if each.workload.endswith("web")]
    assert sizes(advice) == (2, 4 * GIB, 4 * GIB)


@pytest.mark.parametrize(("in_use", "mib"), [("390Mi", 460), ("440Mi", 506), ("3Gi", 4096)])
def test_memory_stays_above_what_the_dump_shows_in_use(one, in_use, mib):
    containers = [{"name": "main", "usage": {"memory": in_use}}]
    metrics = {"kind": "PodMetrics", "metadata": {"name": "web"}, "containers": containers}
    assert sizes(one([running(-3), metrics], series()))[1] == mib * MIB


def test_a_pod_that_is_killed_before_any_sample_is_raised(one):
    status = {"name": "main", "lastState": {"terminated": {"reason": "OOMKilled"}}}
    killed = running(-3, containerStatuses=[status])
    frame = series().with_columns(memory_bytes=pl.lit(None, pl.Float64))
    assert sizes(one([killed], frame))[1:] == (5 * GIB, 5 * GIB)


@pytest.mark.parametrize(("scaler", "lowered"), [([], False), ([hpa()], True)])
def test_replicas_that_swing_without_an_autoscaler_keep_their_cpu(one, scaler, lowered):
    by_day = [series(days=0.4, ends_ago=day * DAY + 30, pod=f"day-{day}") for day in range(14)]
    advice = one([web(), *scaler], series(pod="always"), *by_day)
    assert (advice.cpu_request_cores is not None) == lowered


def test_daily_rollouts_are_no_autoscaler(one):
    pods = [series(days=1.01, ends_ago=day * DAY, pod=f"day-{day}") for day in range(14)]
    assert one([web()], *pods).cpu_request_cores == 0.2


@pytest.mark.parametrize(("busy_hours", "lowered"), [(1, True), (8, False)])
def test_a_replicas_column_tells_a_rollout_from_an_autoscaler(one, busy_hours, lowered):
    replicas = np.where(np.arange(14 * DAY) % DAY < busy_hours * 12, 10, 5)
    assert (one([web()], series(replicas=replicas)).cpu_request_cores is not None) == lowered


def config_map(**data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "app"}, "data": data}


FROM_MAP = {"envFrom": [{"configMapRef": {"name": "app"}}]}
FROM_KEY = {"configMapKeyRef": {"name": "app", "key": "options"}}
NODE = {"image": "node:22", "env": [{"name": "NODE_OPTIONS", "valueFrom": FROM_KEY}]}


@pytest.mark.parametrize(
    ("fields", "maps", "mib"),
    [
        (FROM_MAP, [config_map(JAVA_TOOL_OPTIONS="-Xms2g -Xmx2g")], 2560),
        (FROM_MAP, [config_map(JAVA_OPTS="-Xmx2g"), config_map(JAVA_OPTS="-Xmx1g")], 4096),
        (FROM_MAP, [], 4096),
        (FROM_MAP | {"command": ["java", "-Xmx$(HEAP)"]}, [config_map(HEAP="2g")], 2560),
        (NODE, [config_map(options="--max-old-space-size=2048")], 2560),
        (NODE, [], 4096),
        ({"env": [{"name": "GOMEMLIMIT", "valueFrom": FROM_KEY}]}, [], 4096),
        ({"image": "memcached:1.6", "args": ["-m", "2048"]}, [], 2560),
        ({"command": ["/usr/bin/memcached", "--memory-limit=2048"]}, [], 2560),
        ({"image": "postgres:17", "args": ["-c", "shared_buffers=2GB"]}, [], 4096),
        ({"command": ["mysqld"]}, [], 4096),
        ({"image": "redis:7", "args": ["/etc/redis/redis.conf"]}, [], 4096),
    ],
)
def test_a_limit_holds_the_heap_or_cache_wherever_that_is_set(one, fields, maps, mib):
    assert sizes(one([web(**GUARANTEED, **fields), *maps], series(days=7)))[2] == mib * MIB


def test_no_value_of_a_config_map_is_shown_or_saved(tmp_path, cli):
    settings = config_map(JAVA_OPTS="-Xmx2g -Dpassword=hunter2", TOKEN="hunter2")
    inputs = write_list(tmp_path, web(**GUARANTEED, **FROM_MAP), settings)
    usage, page, snapshot = (
        write_usage(tmp_path, series()),
        tmp_path / "a.html",
        tmp_path / "s.json",
    )
    answer = cli("recommend", inputs, "--usage", usage, "--html", page, "-o", "json").json()
    tonnage.snapshot(inputs, to=snapshot)
    assert answer["recommendations"][0]["memory_limit_bytes"] == 2560 * MIB
    assert "hunter2" not in json.dumps(answer) + page.read_text() + snapshot.read_text()
    assert sizes(tonnage.recommend(snapshot, usage=usage).recommendations[0])[2] == 4 * GIB


@pytest.mark.parametrize("dense", ["last days", "nights", "another pod"])
def test_samples_weigh_as_much_as_the_time_that_they_cover(tmp_path, dense):
    seconds = np.arange(0, 14 * 86400, 30)
    hour, is_last = seconds // 3600 % 24, seconds >= 12.4 * 86400
    kept = (seconds % 3600 == 0) | (hour < 8 if dense == "nights" else is_last)
    busy = (seconds < 12 * 86400) & (hour >= 9) & (hour < 13)
    frame = pl.DataFrame(
        {
            "timestamp": 1_740_960_000 + seconds,
            "workload": "web",
            "pod": np.where(is_last & (dense == "another pod"), "new", "old"),
            "cpu_cores": np.where(busy, 1.8, 0.1),
            "memory_bytes": GIB,
        }
    ).filter(kept)
    usage = write_usage(tmp_path, frame.sample(fraction=1, shuffle=True, seed=0))
    [advice] = tonnage.recommend(usage=usage, strategy=median_and_p95).recommendations
    assert advice.cpu_request_cores == pytest.approx(1.8 + 0.1, abs=0.02)


def median_and_p95(history):
    return history.cpu.quantiles([0.5, 0.95]).sum(axis=1), history.memory.peak


def test_a_row_may_be_the_mean_of_several_pods(result):
    load = 0.5 + 0.3 * np.sin(np.arange(14 * DAY) * 2 * np.pi / DAY)
    objects = [workload("web", 2, containers=[container(cpu="1", memory="1Gi")]), hpa()]
    by_pod = result(objects, *(series(cpu=load, pod=f"web-{index}") for index in range(6)))
    assert result(objects, series(cpu=load, replicas=6)).replicas == by_pod.replicas


def test_the_highest_sample_behind_a_mean_counts(one):
    frame = series(cpu=0.2, mib=400, cpu_cores_max=1.6, memory_bytes_max=800 * MIB)
    advice = one([web(cpu="500m", limits={"cpu": "1"})], frame)
    assert (sizes(advice)[:2], advice.cpu_limit_cores) == ((0.2, 920 * MIB), 2)
