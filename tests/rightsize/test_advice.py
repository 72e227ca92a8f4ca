"""The cases that hurt users of other recommenders."""

import json

import numpy as np
import pytest

import tonnage
from tests.support.builders import cluster_of, container, node, pod, workload
from tests.support.sizing import hpa, limit_range, web
from tests.support.usage import DAY, MIB, noisy, series, spike, summary_of, write_usage
from tonnage.rightsize.advice import advise
from tonnage.rightsize.options import SizingOptions
from tonnage.usage.matching import match_usage

GIB = 1024 * MIB


def test_a_plain_container_gets_figures_and_their_risks(one):
    advice = one([web()], series(cpu=0.25, mib=400), strategy="peak")
    assert (advice.cpu_request_cores, advice.cpu_limit_cores) == (0.25, None)
    assert advice.memory_request_bytes == advice.memory_limit_bytes == 460 * MIB
    assert 0 < advice.memory_overrun_risk < 0.1
    assert advice.warnings == ()


def test_too_few_samples_give_no_advice(one):
    advice = one([web()], series(days=99 / DAY))
    assert (advice.cpu_request_cores, advice.memory_request_bytes) == (None, None)
    assert advice.reason == "no advice: 99 samples, and 100 are needed"


def test_a_small_change_is_dropped_and_no_floor_raises_a_request(one):
    advice = one([web(cpu="215m", memory="32Mi")], series(cpu=0.2, mib=10))
    assert (advice.cpu_request_cores, advice.memory_request_bytes) == (0.215, 32 * MIB)


@pytest.mark.parametrize(("peak", "limit"), [(0.5, 1), (0.96, 1.2)])
def test_a_cpu_limit_clears_the_peak_and_is_not_lowered(one, peak, limit):
    advice = one([web(cpu="500m", limits={"cpu": "1"})], series(cpu=spike(0.1, peak)))
    assert advice.cpu_request_cores == pytest.approx(0.1, abs=0.0015)
    assert advice.cpu_limit_cores == limit


def test_throttled_cpu_is_a_lower_bound(one):
    throttled = series(cpu=0.1, cpu_throttled_share=0.3)
    advice = one([web(cpu="500m", limits={"cpu": "1"})], throttled)
    assert (advice.cpu_request_cores, advice.cpu_limit_cores) == (0.5, 1.25)
    assert advice.cpu_overrun_risk is None


@pytest.mark.parametrize(
    ("peak_mib", "killed_at", "mib"),
    [(1000, -5 * DAY, 1280), (300, -1, 1280), (300, -5 * DAY, None)],
)
def test_oom_kills_raise_memory_once_and_never_lower_it(one, peak_mib, killed_at, mib):
    kills = spike(0, 7, at=killed_at)
    limited = web(memory="1Gi", limits={"memory": "1Gi"})
    advice = one([limited], series(mib=spike(200, peak_mib), oom_kills=kills))
    assert advice.memory_limit_bytes == (mib and pytest.approx(mib * MIB, abs=MIB))
    assert advice.memory_overrun_risk is None


def test_a_kill_in_a_pods_status_counts_only_for_today(tmp_path):
    killed = pod("web", memory="1Gi", limits={"memory": "1Gi"})
    status = {"name": "main", "lastState": {"terminated": {"reason": "OOMKilled"}}}
    cluster = cluster_of(tmp_path, killed | {"status": {"containerStatuses": [status]}})
    summary = summary_of(tmp_path, series(mib=400))
    matching = match_usage(summary, cluster.workloads, "usage")
    today, earlier = (advise(summary, matching, cluster, SizingOptions("peak"), d) for d in (0, 3))
    assert today[0].memory_limit_bytes == 1280 * MIB
    assert earlier[0].memory_limit_bytes == 460 * MIB


def test_a_start_up_spike_sets_memory_but_only_warns_of_cpu(one):
    start = series(cpu=spike(0.1, 1.5, 0, days=3), mib=spike(300, 800, 0, days=3), pod="new")
    advice = one([web()], series(cpu=0.1, mib=300, pod="old"), start)
    assert advice.cpu_request_cores == pytest.approx(0.1, abs=0.0015)
    assert advice.memory_request_bytes > 800 * MIB
    assert "start-up takes 1500m" in advice.reason


def test_a_pod_that_is_gone_still_counts(one):
    gone = series(mib=900, days=1, ends_ago=9 * DAY, pod="gone")
    assert one([web()], series(mib=300, pod="live"), gone).memory_request_bytes > 900 * MIB


@pytest.mark.parametrize(("runs", "advised"), [(2, False), (4, True)])
def test_a_cron_job_needs_three_runs_and_not_a_hundred_samples(one, runs, advised):
    job = workload("web", kind="CronJob")
    job |= {"apiVersion": "batch/v1", "spec": {"jobTemplate": {"spec": job["spec"]}}}
    frames = [series(days=8 / DAY, ends_ago=run * DAY, pod=f"run-{run}") for run in range(runs)]
    assert (one([job], *frames).memory_request_bytes is not None) == advised


def test_sidecars_are_sized_and_unseen_init_containers_are_left(result):
    starting = [container("setup", "1"), container("proxy", "1", restartPolicy="Always")]
    frames = series(container="main"), series(container="proxy", cpu=0.05)
    advice = result([workload("web", initContainers=starting)], *frames).recommendations
    cores = {each.container: each.cpu_request_cores for each in advice}
    assert cores == {"setup": None, "proxy": 0.05, "main": 0.2}


@pytest.mark.parametrize(
    ("flag", "mib"), [("-Xmx2g", 2560), ("-XX:MaxRAMPercentage=75.0", 460), ("-server", None)]
)
def test_a_jvm_keeps_room_for_its_heap(one, flag, mib):
    jvm = web(command=["java", flag, "-jar", "app.jar"], limits={"memory": "4Gi"})
    advice = one([jvm], series(mib=400), strategy="peak")
    assert advice.memory_limit_bytes == (mib and mib * MIB)
    assert advice.cpu_request_cores == 0.2


def setting(name, value):
    return {"env": [{"name": name, "value": value}]}


@pytest.mark.parametrize(
    ("fields", "mib"),
    [
        ({"image": "docker.elastic.co/elasticsearch/elasticsearch:8.13.0"}, None),
        ({"image": "eclipse-temurin:21", "command": ["./start.sh"]}, None),
        ({"command": ["node", "--max-old-space-size=$(HEAP)", "a.js"]}, None),
        ({"command": ["java"], **setting("JAVA_OPTS", "-XX:MaxRAMPercentage=75")}, None),
        (setting("JAVA_TOOL_OPTIONS", "-Xms2g -XX:MaxRAMPercentage=75"), 2560),
        (setting("GOMEMLIMIT", "2GiB"), 2560),
        (setting("GOMEMLIMIT", "4GiB"), 4096),
        ({"image": "redis:7", "args": ["--maxmemory", "1gb"]}, 1280),
        ({"image": "redis:7", "args": ["--maxmemory", "1g"]}, 1193),
        ({"image": "redis:7", "args": ["--maxmemory", "0"]}, 460),
    ],
)
def test_memory_that_a_runtime_counts_on_is_not_taken_away(one, fields, mib):
    advice = one([web(limits={"memory": "4Gi"}, **fields)], series(mib=400), strategy="peak")
    assert advice.memory_limit_bytes == (mib and mib * MIB)


@pytest.mark.parametrize(("used", "advised"), [(0.95, 1), (2, pytest.approx(2.35, abs=0.1))])
def test_a_thread_ceiling_holds_unless_usage_disproves_it(one, used, advised):
    single = web(image="node:22", command=["node", "server.js"])
    assert one([single], series(cpu=used), strategy="vpa").cpu_request_cores == advised


def test_advice_stays_within_a_limit_range(one):
    bounds = limit_range(min={"cpu": "300m"}, max={"memory": "1Gi"})
    advice = one([web(memory="1Gi"), bounds], series(cpu=0.1, mib=950))
    assert (advice.cpu_request_cores, advice.memory_limit_bytes) == (0.3, GIB)
    assert "needs more memory than LimitRange bounds allows" in advice.warnings


def test_a_limit_to_request_ratio_is_kept_without_cutting_the_cpu_limit(one):
    bounds = limit_range(maxLimitRequestRatio={"cpu": "2"})
    advice = one([web(limits={"cpu": "4"}), bounds], series(cpu=spike(0.1, 0.8)))
    assert (advice.cpu_request_cores, advice.cpu_limit_cores) == (2, 4)


def test_advice_that_breaks_a_pod_limit_range_is_withheld(one):
    advice = one([web(memory="1Gi"), limit_range("Pod", max={"memory": "1Gi"})], series(mib=1000))
    assert advice.memory_request_bytes is None
    assert "would break LimitRange" in advice.reason


def test_advice_that_fits_no_node_is_withheld(one):
    advice = one([web(), node("small", memory="8Gi")], series(mib=8000), strategy="peak")
    assert (advice.cpu_request_cores, advice.memory_request_bytes) == (0.2, None)
    assert "needs 9200Mi, which fits no node" in advice.reason


@pytest.mark.parametrize(
    ("hard", "cores"), [("5", [3, 1.5]), ("4", [None, 1.5]), ("2", [None] * 2)]
)
def test_the_largest_increases_give_way_to_a_quota(result, hard, cores):
    metadata, spec = {"name": "team"}, {"hard": {"requests.cpu": hard}}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": spec}
    objects = [workload(name, containers=[container(cpu="1")]) for name in "ab"]
    answer = result([*objects, quota], series("a", cpu=3), series("b", cpu=1.5), strategy="peak")
    assert [each.cpu_request_cores for each in answer.recommendations] == cores
    assert ("above quota team" in answer.recommendations[0].reason) == (cores[0] is None)


@pytest.mark.parametrize("by_pod", [False, True])
@pytest.mark.parametrize(("hard", "is_raised"), [("14Gi", True), ("12Gi", False)])
def test_an_increase_must_fit_the_quota_at_the_autoscalers_peak(one, hard, is_raised, by_pod):
    metadata, spec = {"name": "team"}, {"hard": {"requests.memory": hard}}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": spec}
    usage = [series(mib=3000, days=2, replicas=np.repeat([1, 4], DAY))]
    if by_pod:
        usage = [series(mib=3000, days=1 if n else 2, pod=f"web-{n}") for n in range(4)]
    advice = one([web(memory="1Gi"), hpa(), quota], *usage, strategy="peak")
    # Four pods of 3,450Mi take 13.5Gi.
    assert advice.memory_request_bytes == (3450 * MIB if is_raised else None)


@pytest.mark.parametrize("order", [1, -1])
def test_a_base_and_its_patch_get_no_advice_until_they_are_merged(one, order):
    base, patch = web(command=["java", "-Xmx3g"]), web(image="")
    advice = one([base, patch][::order], series())
    assert (advice.cpu_request_cores, advice.memory_request_bytes) == (None, None)
    assert "kubectl kustomize" in advice.reason
    assert "kubectl kustomize" in advice.warnings[0]
    assert "lacks an image" in one([patch], series()).warnings[0]


def reference_hpa(demand, point, low, high):
    """The documented algorithm, a step at a time."""
    current, last_wanted, counts = low, 0, []
    for total in demand:
        within = abs(total / (current * point) - 1) <= 0.1
        wanted = current if within else int(np.ceil(total / point))
        current = int(np.clip(max(wanted, min(last_wanted, current)), low, high))
        last_wanted = wanted
        counts.append(current)
    return np.array(counts)


def test_under_an_hpa_request_and_target_change_together(result):
    each = 0.61 + 0.4 * np.sin(np.arange(14 * DAY) * 2 * np.pi / DAY)
    frames = [series(cpu=each, pod=f"web-{index}") for index in range(8)]
    answer = result([web(), hpa(40)], *frames)
    advice, replay = answer.recommendations[0], answer.replicas[0]
    assert advice.cpu_request_cores < 1.1
    point = advice.cpu_request_cores * advice.cpu_target_utilisation
    assert point == pytest.approx(2 * 0.4, rel=0.01)
    before, after = (reference_hpa(8 * each, at, 1, 50) for at in (0.8, point))
    assert (advice.current_peak_replicas, advice.peak_replicas) == (before.max(), after.max())
    assert replay.mean_replicas == pytest.approx(after.mean(), rel=0.001)


@pytest.mark.parametrize(
    "trigger",
    [
        {"metricType": "Utilization", "metadata": {"value": "40"}},
        {"metadata": {"type": "Utilization", "value": 40}},
    ],
)
def test_a_keda_trigger_counts_as_an_hpa_and_is_patched_with_the_request(result, one, trigger):
    spec = {"scaleTargetRef": {"name": "web"}, "triggers": [{"type": "cpu", **trigger}]}
    scaled = {"kind": "ScaledObject", "metadata": {"name": "web"}, "spec": spec}
    frame = series(cpu=noisy(0.5), pod="a")
    answer = result([web(), scaled], frame, patches=True)
    assert answer.recommendations == [one([web(), hpa(40, high=100)], frame)]
    changed = {each.setting: each.new for each in answer.patches.changes}
    assert (changed["cpu request"], changed["cpu target"]) == ("942m", "85%")


def test_an_hpa_that_never_scaled_does_not_start_to(one):
    frames = [series(cpu=noisy(0.1, seed=index), pod=f"web-{index}") for index in range(3)]
    advice = one([web(), hpa(70, low=3)], *frames)
    assert advice.cpu_request_cores < 0.2
    assert advice.cpu_target_utilisation == 0.85
    assert advice.peak_replicas == advice.current_peak_replicas == 3


def test_a_target_above_the_thread_ceiling_becomes_reachable(one):
    single = web(cpu="4", image="node:22", command=["node", "server.js"])
    advice = one([single, hpa(70, low=2)], series(cpu=1, pod="a"), series(cpu=1, pod="b"))
    assert advice.cpu_request_cores * advice.cpu_target_utilisation < 0.9
    assert (advice.current_peak_replicas, advice.peak_replicas) == (2, 3)


def test_a_memory_target_follows_the_memory_request(one):
    advice = one([web(memory="1Gi"), hpa(50, resource="memory")], series(mib=600, pod="a"))
    assert advice.cpu_target_utilisation is None
    point = advice.memory_request_bytes * advice.memory_target_utilisation
    assert point == pytest.approx(512 * MIB, rel=0.01)


def test_a_fixed_workload_is_told_autopilots_replica_count(result):
    frames = [series(cpu=spike(0.1, 0.25, at=-DAY), pod=f"web-{index}") for index in range(10)]
    assert result([workload("web", replicas=10)], *frames).replicas[0].peak_replicas == 4


@pytest.mark.parametrize("step", [1, -1], ids=["sidecar last", "sidecar first"])
@pytest.mark.parametrize(
    ("app", "sidecar", "replicas"),
    [({}, {"image": "pgbouncer:1"}, 2), ({"command": ["node", "server.js"]}, {}, 7)],
    ids=["single-threaded sidecar", "single-threaded app"],
)
def test_a_thread_ceiling_caps_only_its_own_container(result, app, sidecar, replicas, step):
    containers = [container("app", "4", **app), container("proxy", "100m", **sidecar)][::step]
    frames = [
        series(cpu=cores, pod=f"web-{index}", container=name)
        for index in range(10)
        for name, cores in (("app", 0.45), ("proxy", 0.05))
    ]
    answer = result([workload("web", replicas=10, containers=containers)], *frames)
    # 5 cores in all, at 70% of 4.1 or of 1.1 for each pod.
    assert answer.replicas[0].peak_replicas == replicas


@pytest.mark.parametrize(
    ("launch", "cores", "mib"), [("FARGATE", 1, 2048), ("EC2", pytest.approx(0.75, abs=0.002), 460)]
)
def test_an_ecs_tasks_cpu_is_a_cap_and_fargate_has_fixed_sizes(tmp_path, launch, cores, mib):
    task = {"family": "web", "cpu": "4096", "memory": "8192", "requiresCompatibilities": [launch]}
    task["containerDefinitions"] = [{"name": "main", "image": "app:1"}]
    (tmp_path / "task.json").write_text(json.dumps(task))
    usage = write_usage(tmp_path, series(cpu=spike(0.1, 0.6)))
    answer = tonnage.recommend(tmp_path / "task.json", usage=usage, strategy="peak")
    advice = answer.recommendations[0]
    assert (advice.pod_cpu_cores, advice.pod_memory_bytes) == (cores, mib * MIB)
    assert answer.totals.current_cpu_cores == 4


@pytest.mark.parametrize(("today_mib", "mib"), [(6000, 2048), (1000, 1000)])
def test_a_fargate_container_keeps_the_memory_that_is_paid_for(tmp_path, today_mib, mib):
    task = {"family": "web", "cpu": "4096", "memory": "8192"}
    task["requiresCompatibilities"] = ["FARGATE"]
    task["containerDefinitions"] = [{"name": "main", "image": "app:1", "memory": today_mib}]
    (tmp_path / "task.json").write_text(json.dumps(task))
    usage = write_usage(tmp_path, series(cpu=0.6))
    [advice] = tonnage.recommend(tmp_path / "task.json", usage=usage).recommendations
    assert (advice.memory_limit_bytes, advice.pod_memory_bytes) == (mib * MIB, 2 * GIB)


@pytest.mark.parametrize(
    ("model", "percent", "gib", "expected"),
    [
        ("NVIDIA-A100-SXM4-80GB", 1, 30, ("idle", None, None)),
        ("NVIDIA-A100-SXM4-80GB", 10, 6, ("mig", "1g.10gb", None)),
        ("NVIDIA-A100-SXM4-40GB", 20, 6, ("mig", "2g.10gb", None)),
        ("NVIDIA-A100-SXM4-80GB", 10, 60, ("keep", None, None)),
        ("NVIDIA-L4", 20, 6, ("share", None, 0.2)),
        ("NVIDIA-L4", 80, 6, ("keep", None, None)),
    ],
)
def test_a_gpu_is_released_sliced_shared_or_kept(result, model, percent, gib, expected):
    objects = [
        web(limits={"nvidia.com/gpu": 1}),
        node("a", labels={"nvidia.com/gpu.product": model}),
    ]
    frame = series(days=2, gpu_util_percent=percent, gpu_memory_bytes=gib * GIB)
    advice = result(objects, frame).gpus[0]
    assert (advice.verdict, advice.mig_profile, advice.share) == expected


@pytest.mark.parametrize("strategy", ["tonnage", "peak", "vpa", "autopilot-window", "autopilot-ml"])
def test_advice_for_an_earlier_day_ignores_all_that_came_later(tmp_path, strategy):
    cluster = cluster_of(tmp_path, web(limits={"cpu": "3"}), hpa())
    past = series(cpu=noisy(1), mib=noisy(500), ends_ago=3 * DAY, pod="a")
    wild = {"cpu_throttled_share": 0.9, "oom_kills": 2}
    later = [series(cpu=noisy(9, 1, 3), mib=9000, pod=name, **wild) for name in "ab"]

    def earlier_advice(*frames):
        summary = summary_of(tmp_path, *frames, days=17, workloads=cluster.workloads)
        matching = match_usage(summary, cluster.workloads, "usage")
        return advise(summary, matching, cluster, SizingOptions(strategy), newest_day=3)

    assert earlier_advice(past, *later) == earlier_advice(past)
