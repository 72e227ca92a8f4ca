import gc
import shutil
import tempfile

import polars as pl
import pytest

from tests.sources.prometheus.planted import END, MIB, OOM, UNTIL, Cluster, scrapes, steady
from tests.support.builders import cluster_of, workload
from tests.support.prometheus import prometheus
from tests.support.usage_rows import reasons, rows_of
from tonnage import InputError, Prometheus, TonnageError
from tonnage.api.usage import open_usage
from tonnage.model.cluster import Cluster as Model
from tonnage.model.runtimes.inference import thread_ceiling
from tonnage.model.runtimes.memory import memory_settings


def fetch(url, cluster=None, days=2, **settings):
    return open_usage(Prometheus(url, **{"until": UNTIL} | settings), cluster or Model(), days)


@pytest.fixture(scope="module")
def fetched(url):
    cluster = Model()
    return fetch(url, cluster), {each.key: each for each in cluster.workloads}


@pytest.fixture(scope="module")
def rows(fetched):
    return rows_of(fetched[0])


def test_a_one_scrape_spike_of_a_dead_pod_reaches_its_workload(rows):
    web = rows.filter(workload="shop/Deployment/web", container="app")
    assert dict(web["memory_bytes"].value_counts().rows()) == {900 * MIB: 1, 200 * MIB: 26 * 12 - 1}
    assert web.filter(memory_bytes=900 * MIB)["pod"].to_list() == ["web-old"]
    assert web["ms"].is_unique().all()


def test_cpu_is_true_despite_duplicate_jobs_and_a_counter_reset(rows):
    cores = rows.filter(workload="shop/Deployment/web", container="app")["cpu_cores"]
    assert cores.null_count() == 0
    assert cores.max() == pytest.approx(0.5)
    # The step with the reset loses the CPU used between the last scrape and the restart.
    assert sorted(cores)[:2] == pytest.approx([0.375, 0.5], abs=0.02)
    assert set(rows["container"]) == {"app", "proxy"}


def test_a_short_run_is_not_spread_over_the_step(rows):
    assert rows.filter(workload="shop/CronJob/nightly")["cpu_cores"].drop_nulls().to_list() == [
        2,
        2,
    ]


def test_rare_scrapes_give_cpu_and_an_owner_is_guessed_aloud(fetched, rows):
    cores = rows.filter(workload="bare/Deployment/api")["cpu_cores"]
    assert cores.to_list() == [None] + [0.25] * 71
    assert "no owner for bare/api-7d9f8c6b5-x2kqp" in reasons(fetched[0])


def test_throttling_oom_kills_and_gpus(rows):
    throttled = rows.drop_nulls("cpu_throttled_share")
    assert set(throttled["pod"]) == {"db-0"}
    assert throttled["cpu_throttled_share"].median() == pytest.approx(0.25)
    kills = rows.filter(pl.col("oom_kills") > 0)
    assert kills.select("pod", "oom_kills").rows() == [("nightly-1-x", 1), ("db-0", 1)]
    assert 0 <= kills["ms"][1] / 1000 - OOM < 300
    gpus = rows.drop_nulls("gpu_util_percent").select("workload", pl.col("^gpu.*$")).unique()
    assert gpus.rows() == [("shop/Pod/train", 50, 30_000 * MIB)]


def test_workloads_come_from_kube_state_metrics(fetched, rows):
    workloads = fetched[1]
    assert {key: each.replicas for key, each in workloads.items()} == {
        "bare/Deployment/api": 1,
        "shop/CronJob/nightly": 1,
        "shop/Deployment/web": 3,
        "shop/Pod/train": 1,
        "shop/StatefulSet/db": 1,
    }
    web = workloads["shop/Deployment/web"]
    assert [(c.name, c.role, c.requests, c.limits) for c in web.template.containers] == [
        ("proxy", "sidecar", {"cpu": 100}, {}),
        ("app", "main", {"cpu": 2000, "memory": 2048 * MIB}, {"memory": 2048 * MIB}),
    ]
    assert (web.autoscaler.min_replicas, web.autoscaler.max_replicas) == (2, 9)
    [target] = web.autoscaler.targets
    assert (target.resource, target.utilisation, target.container) == ("cpu", 0.6, None)
    assert workloads["shop/StatefulSet/db"].template.containers[0].requests["cpu"] == 1000
    assert set(rows.filter(pod="web-old")["cpu_request"]) == {4}


@pytest.mark.parametrize("limit", [700, 60])
def test_a_server_with_a_low_limit_gives_the_same_answer(url, backfilled, tmp_path, limit):
    """At 60 samples not even one step fits, so the query is split by pod."""
    settings = {"namespaces": ["shop"], "days": 1, "until": "2025-02-28T13:00Z"}
    copy = shutil.copytree(backfilled, tmp_path / "copy")
    with prometheus(copy, f"--query.max-samples={limit}") as limited:
        assert rows_of(fetch(limited, **settings)).equals(rows_of(fetch(url, **settings)))


@pytest.mark.parametrize("name", ["usage.parquet", "usage.csv"])
def test_saved_usage_reads_back_the_same(url, rows, tmp_path, name):
    fetch(url, days=1, save_to=tmp_path / name)
    fetch(url, save_to=tmp_path / name)
    assert rows_of(open_usage(tmp_path / name, Model(), 2)).equals(rows)


def test_only_the_namespaces_of_the_input_are_read_and_nothing_is_left_behind(
    url, tmp_path, monkeypatch
):
    api = workload("api") | {"metadata": {"name": "api", "namespace": "bare"}}
    cluster = cluster_of(tmp_path, api, workload("elsewhere"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    source = fetch(url, cluster, days=3)
    assert set(rows_of(source)["namespace"]) == {"bare"}
    assert len(cluster.workloads) == 2
    assert "no usage in the namespace default" in reasons(source)
    assert "no usage before 2025-03-01 06:05 UTC" in reasons(source)
    del source
    gc.collect()
    assert not list(tmp_path.glob("tonnage-*"))


def test_clusters_are_never_mixed(tmp_path):
    metrics, times = Cluster(), scrapes(END - 3600)
    metrics.usage("db-0", times, steady(1), 100 * MIB)
    staging = {"namespace": "shop", "pod": "db-0", "container": "app", "cluster": 'sta"ging'}
    metrics.add("container_memory_working_set_bytes", staging, times, 999 * MIB)
    for location in ("us-east1", "europe-west1"):
        google = staging | {"cluster": "gke", "project_id": "shop", "location": location}
        metrics.add("container_memory_working_set_bytes", google, times, MIB)
    metrics.backfill(tmp_path)
    with prometheus(tmp_path) as url:
        with pytest.raises(InputError, match="--prometheus-label cluster=gke"):
            fetch(url)
        with pytest.raises(InputError, match="several clusters"):
            fetch(url, labels={"namespace": "shop"})
        with pytest.raises(InputError, match="--prometheus-label location=europe-west1"):
            fetch(url, labels={"cluster": "gke"})
        assert rows_of(fetch(url, labels={"cluster": "prod"}))["memory_bytes"].max() == 100 * MIB
        with pytest.raises(InputError, match="has no container_cpu_usage_seconds_total"):
            fetch(url, labels={"cluster": 'sta"ging'})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"until": "2020-01-01"}, "has no container_memory_working_set_bytes from 2019-12-30"),
        ({"until": "yesterday"}, "--until: 'yesterday' is not a time"),
        ({"namespaces": ["shpo"]}, "namespace shpo; there is in bare, shop"),
        ({"labels": {"a}": "b"}}, "is not a label name"),
        ({"concurrency": 0}, "from 1 to 64"),
        ({"days": 10**6}, "1 to 455 days"),
        ({"save_to": "/no/such/folder/usage.parquet"}, "cannot be written"),
    ],
)
def test_mistakes_are_explained(url, settings, message):
    with pytest.raises(TonnageError, match=message):
        fetch(url, **settings)


def test_an_image_gives_a_jvm_away_but_no_ceiling_is_guessed_from_it(fetched):
    [database] = fetched[1]["shop/StatefulSet/db"].template.containers
    assert memory_settings(database).has_jvm_image
    assert thread_ceiling(database).runtime is None
