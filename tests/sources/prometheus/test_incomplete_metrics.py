"""A real server with the series and labels that allow-lists and scrape jobs leave."""

import polars as pl
import pytest

from tests.sources.prometheus.planted import END, HOUR, MIB, UNTIL
from tests.support.builders import cluster_of, workload
from tests.support.prometheus import Metrics, prometheus
from tests.support.usage_rows import reasons, rows_of
from tonnage import InputError, Prometheus, recommend
from tonnage.api.usage import open_usage
from tonnage.model.cluster import Cluster

START = END - 48 * HOUR
GIB = 1024 * MIB
STATUS, HPA = "pod_container_status", "horizontalpodautoscaler"
KILL = END - 3 * HOUR


def scrapes(start=START, end=END):
    return range(start + 7, end, 150)


class Namespace:
    def __init__(self, metrics, name, dropped=(), case=str):
        self.metrics, self.name, self.dropped, self.case = metrics, name, dropped, case

    def state(self, metric, value=1, times=None, **labels):
        if metric not in self.dropped:
            labels = {key: self.case(text) for key, text in labels.items()}
            times = times or scrapes(END - 600)
            self.metrics.add(f"kube_{metric}", {"namespace": self.name, **labels}, times, value)

    def pod(self, name, owner, times, mebibytes=200, restarts=0):
        """It requests one CPU and 1Gi, and uses a fifth of that."""
        own = {"pod": name, "container": "app"}
        labels = own | {"namespace": self.name}
        self.metrics.add("container_cpu_usage_seconds_total", labels, times, lambda t: t / 5)
        self.metrics.add("container_memory_working_set_bytes", labels, times, mebibytes * MIB)
        kind, owner_name = owner.split("/")
        self.state("pod_owner", 1, times[-1:], pod=name, owner_kind=kind, owner_name=owner_name)
        self.state(f"{STATUS}_restarts_total", restarts, times[-120:], **own)
        for resource, amount in [("cpu", 1), ("memory", GIB)]:
            metric = "pod_container_resource_requests"
            self.state(metric, amount, times[-1:], resource=resource, **own)
        self.state("pod_container_resource_limits", GIB, times[-1:], resource="memory", **own)

    def deployment(self, name="web", replicas=2, **pod):
        self.state("deployment_spec_replicas", replicas, scrapes(END - 6 * HOUR), deployment=name)
        self.pod(f"{name}-7d9f8c6b5-x2kqp", f"ReplicaSet/{name}-7d9f8c6b5", scrapes(), **pod)
        return self

    def autoscaler(self, name):
        own = {HPA: name}
        self.state(f"{HPA}_spec_min_replicas", 2, **own)
        self.state(f"{HPA}_spec_max_replicas", 20, **own)
        self.state(
            f"{HPA}_info", scaletargetref_kind="Deployment", scaletargetref_name="web", **own
        )
        target = {"metric_name": "cpu", "metric_target_type": "utilization"}
        self.state(f"{HPA}_spec_target_metric", 50, **target, **own)

    def cron_job(self, reason):
        """Every run ends for that reason, long after its last scrape."""
        self.state("cronjob_info", cronjob="etl")
        for start in range(START, END, 4 * HOUR):
            job, ended = f"etl-{start // 60}", scrapes(start + HOUR, start + 2 * HOUR)
            pod, phase = f"{job}-x2kqp", "Succeeded" if reason == "Completed" else "Failed"
            self.pod(pod, f"Job/{job}", scrapes(start, start + HOUR))
            self.state("pod_status_phase", 1, ended, pod=pod, phase=phase)
            own = {"pod": pod, "container": "app", "reason": reason}
            self.state(f"{STATUS}_terminated_reason", 1, ended, **own)

    def killed_and_restarted(self):
        """It waits for ten minutes between the kill and the restart."""
        self.deployment(restarts=lambda time: int(time > KILL + 600))
        own = {"pod": "web-7d9f8c6b5-x2kqp", "container": "app", "reason": "OOMKilled"}
        self.state(f"{STATUS}_terminated_reason", 1, scrapes(KILL, KILL + 600), **own)
        self.state(f"{STATUS}_terminated_reason", 0, scrapes(KILL + 600), **own)
        self.state(f"{STATUS}_last_terminated_reason", 1, scrapes(KILL + 600), **own)

    def gpu(self, **labels):
        self.pod("train", "<none>/<none>", scrapes(END - HOUR))
        labels = {key: text.format(self.name) for key, text in labels.items()}
        self.metrics.add("DCGM_FI_DEV_GPU_UTIL", labels, scrapes(END - HOUR), 30)
        self.metrics.add("DCGM_FI_DEV_FB_USED", labels, scrapes(END - HOUR), 10)


EXPORTED = {"exported_namespace": "{}", "exported_pod": "train", "namespace": "gpu", "pod": "dcgm"}
GPU_LABELS = {
    "gpu-plain": {"namespace": "{}", "pod": "train", "container": "app"},
    "gpu-mixed": EXPORTED | {"container": "app"},
    "gpu-namespace": {"exported_namespace": "{}", "namespace": "gpu", "pod": "train"}
    | {"container": "app"},
    "gpu-pod": {"namespace": "{}", "exported_pod": "train", "pod": "dcgm", "container": "app"},
    "gpu-old": {"pod_namespace": "{}", "pod_name": "train", "container_name": "app", "pod": "dcgm"},
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    metrics = Metrics()

    def namespace(name, *dropped, case=str):
        return Namespace(metrics, name, dropped, case)

    ended, last = f"{STATUS}_terminated_reason", f"{STATUS}_last_terminated_reason"
    namespace("job-killed").cron_job("OOMKilled")
    namespace("job-lower-case", case=str.lower).cron_job("OOMKilled")
    namespace("job-unseen", ended).cron_job("OOMKilled")
    namespace("job-succeeded", ended).cron_job("Completed")
    namespace("restart-killed").killed_and_restarted()
    namespace("restart-unseen", ended, last).killed_and_restarted()
    namespace("no-restarts", f"{STATUS}_restarts_total").deployment()
    namespace("growing", f"{STATUS}_restarts_total").deployment(mebibytes=1500)
    namespace("lower-case", case=str.lower).deployment().autoscaler("scaler")
    namespace("plain").deployment()
    namespace("rescaled").deployment(replicas=lambda time: 2 + time // HOUR % 2)
    allow_list = f"{HPA}_info", f"{HPA}_spec_target_metric"
    namespace("same-name", *allow_list).deployment().deployment("api").autoscaler("web")
    namespace("other-name", *allow_list).deployment().deployment("api", 1).autoscaler("scaler")
    for name, labels in GPU_LABELS.items():
        namespace(name).gpu(**labels)
    namespace("gpu-stray").gpu(**EXPORTED, container="exporter")
    for labels in [
        {"site": "dockerd", "namespace": "pods-only", "pod": "web"},
        {"site": "otel", "k8s_namespace_name": "shop", "k8s_container_name": "app"},
    ]:
        metrics.add("container_memory_working_set_bytes", labels, scrapes(END - HOUR), MIB)
    folder = tmp_path_factory.mktemp("incomplete")
    metrics.backfill(folder)
    with prometheus(folder) as url:
        yield lambda **settings: Prometheus(url, until=UNTIL, **settings)


@pytest.fixture(scope="module")
def source(server):
    return open_usage(server(), Cluster(), 2)


@pytest.fixture(scope="module")
def advice(server):
    result = recommend(usage=server(), history="2d", horizon="1d")
    return {each.workload: each for each in result.recommendations}


def lowered(advice):
    cores, memory = advice.cpu_request_cores or 1, advice.memory_request_bytes or GIB
    memory = min(memory, advice.memory_limit_bytes or GIB)
    return {name for name, is_lower in [("cpu", cores < 1), ("memory", memory < GIB)] if is_lower}


@pytest.mark.parametrize(
    ("key", "resources", "reason"),
    [
        ("plain/Deployment/web", {"cpu", "memory"}, ""),
        ("job-killed/CronJob/etl", {"cpu"}, "OOM-killed"),
        ("job-lower-case/CronJob/etl", {"cpu"}, "OOM-killed"),
        ("job-unseen/CronJob/etl", {"cpu"}, "without kube_pod_container_status_terminated_reason"),
        ("job-succeeded/CronJob/etl", {"cpu", "memory"}, ""),
        ("restart-killed/Deployment/web", {"cpu"}, "OOM-killed"),
        ("restart-unseen/Deployment/web", {"cpu"}, "last_terminated_reason"),
        ("no-restarts/Deployment/web", {"cpu"}, "restarts_total"),
        ("lower-case/Deployment/web", {"cpu", "memory"}, "autoscaler's CPU target"),
        ("same-name/Deployment/web", set(), "no targets for its HPA web"),
        ("same-name/Deployment/api", {"cpu", "memory"}, ""),
        ("other-name/Deployment/web", set(), "what the HPA scaler scales"),
        ("other-name/Deployment/api", {"cpu", "memory"}, ""),
        ("rescaled/Deployment/web", set(), "replicas keep changing"),
    ],
)
def test_only_what_the_server_can_vouch_for_is_lowered(advice, key, resources, reason):
    assert lowered(advice[key]) == resources
    assert reason in advice[key].reason


def test_what_cannot_be_lowered_is_still_raised(advice):
    assert advice["growing/Deployment/web"].memory_request_bytes > 1500 * MIB


def test_an_autoscaler_that_the_manifests_lack_keeps_their_requests(server, tmp_path):
    web = workload("web") | {"metadata": {"name": "web", "namespace": "lower-case"}}
    cluster = cluster_of(tmp_path, web)
    open_usage(server(), cluster, 2)
    [read] = cluster.workloads
    assert read.blind_spots["cpu"] == "its HPA scaler is not in the input"


@pytest.mark.parametrize("name", ["usage.parquet", "usage.csv"])
def test_a_saved_table_keeps_the_blind_spots(source, tmp_path, name):
    source.save(tmp_path / name, as_csv=name.endswith("csv"))
    expected = {
        "plain": [],
        "no-restarts": ["memory"],
        "other-name": ["cpu", "memory"],
        "lower-case": ["cpu", "memory"],
    }
    webs = [workload("web") | {"metadata": {"name": "web", "namespace": n}} for n in expected]
    cluster = cluster_of(tmp_path, *webs)
    open_usage(tmp_path / name, cluster, 2)
    assert {each.namespace: sorted(each.blind_spots) for each in cluster.workloads} == expected

    alone = recommend(usage=tmp_path / name, history="2d", horizon="1d").recommendations
    warned = {e.workload.partition("/")[0] for e in alone if "server" in " ".join(e.warnings)}
    assert warned & expected.keys() == {key for key, spots in expected.items() if spots}


def test_each_kill_counts_once_and_an_unseen_one_is_not_a_zero(source):
    kills = pl.col("oom_kills")
    found = rows_of(source).group_by("namespace").agg(pl.when(kills.count() > 0).then(kills.sum()))
    expected = {
        "job-killed": 12,
        "restart-killed": 1,
        "job-lower-case": 12,
        "plain": 0,
        "job-unseen": None,
    }
    assert dict(found.rows()).items() >= expected.items()


def test_gpus_are_found_whichever_labels_were_renamed(source):
    gpus = rows_of(source).drop_nulls("gpu_util_percent").select("namespace", pl.col("^gpu.*$"))
    assert set(gpus.rows()) == {(name, 30, 10 * MIB) for name in GPU_LABELS}
    assert "GPU metrics of gpu-stray/train name no container" in reasons(source)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"labels": {"site": "dockerd"}}, "has no label for container, as behind cri-dockerd"),
        ({"labels": {"site": "otel"}}, "namespace, pod, container; rename k8s_namespace_name"),
        ({"namespaces": ["pods-only"]}, "namespace pods-only has no container label"),
    ],
)
def test_missing_labels_are_named(server, source, settings, message):
    with pytest.raises(InputError, match=message):
        open_usage(server(**settings), Cluster(), 2)
    assert "namespace pods-only has no container label" in reasons(source)
