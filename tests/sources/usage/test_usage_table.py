import gzip
import itertools
import math
import tempfile

import numpy as np
import polars as pl
import pytest

from tests.support.shared import shared
from tonnage.errors import InputError
from tonnage.sources.tables import parquet_file
from tonnage.sources.tables.csv_file import CsvFile
from tonnage.sources.tables.label_hashes import labels_hash
from tonnage.sources.tables.options import TableFormat
from tonnage.sources.usage import series_index
from tonnage.sources.usage.table import UsageTable
from tonnage.usage import repeats
from tonnage.usage.samples import Batch, SeriesKey

HEADER = "timestamp,workload,cpu_cores,memory_bytes\n"
START_MS = 1_741_964_400_000


def samples(table):
    """Each as (series, timestamp, CPU, memory), with None for NaN."""
    rows = []
    for batch in table.batches():
        values = (batch.values[name].tolist() for name in ("cpu_cores", "memory_bytes"))
        for series, at, *used in zip(batch.series, batch.timestamp_ms, *values, strict=True):
            rows.append((table.series[series], at, *(None if math.isnan(v) else v for v in used)))
    return rows


def key(workload, namespace="", container="", pod=""):
    return SeriesKey(namespace, workload, container, pod)


def save(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder / name if len(files) == 1 else folder


def reasons(table):
    return [each.reason for each in table.skipped]


def test_series_are_numbered_as_they_appear_and_the_same_each_time(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_file, "BATCH_ROWS", 1000)
    picks = np.random.default_rng(0).integers(0, (5, 400, 3), (9000, 3)).tolist()
    keys = [key(f"w{w}", f"n{n}", ["", "app", "proxy"][c]) for n, w, c in picks]
    frame = pl.DataFrame(keys).with_columns(
        pl.col("container").replace("", None),
        timestamp=pl.int_range(len(keys)),
        cpu_cores=1.0,
        memory_bytes=2,
    )
    frame.write_parquet(path := tmp_path / "usage.parquet")
    table = UsageTable(path)
    for _ in range(2):
        assert [row[0] for row in sorted(samples(table), key=lambda row: row[1])] == keys
        assert table.series == list(dict.fromkeys(keys))
    assert table.span_ms() == (0, 8_999_000)


def test_unusable_values_are_counted_and_never_used(tmp_path):
    rows = "1,a,NaN,-1\n2, a ,inf,1e300\n3,a,,5\n4,,1,1\n,b,1,1\n"
    table = UsageTable(save(tmp_path, {"usage.csv": HEADER + rows}))
    a = key("a")
    assert samples(table) == [(a, 1000, None, None), (a, 2000, None, None), (a, 3000, None, 5)]
    assert table.series == [a]
    assert reasons(table) == [
        "NaN, negative or out-of-range values of cpu_cores: 2",
        "NaN, negative or out-of-range values of memory_bytes: 2",
        "empty values of cpu_cores: 1",
        "rows with no timestamp or no workload: 2",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("timestamp,workload,cpu_cores,mem\n1,a,1,1\n", "'memory_bytes' is missing"),
        ("Time,service,cpu_cores,memory_bytes\n1,a,1,1\n", "'workload' is missing"),
        ("Time,service,used\n1,a,1\n", "'workload' is missing"),
        ("timestamp,workload,cpu,memory_bytes\n1,a,1,1\n", "--column cpu_cores=cpu"),
        (HEADER, "no rows"),
    ],
)
def test_a_table_that_lacks_something_says_what(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        UsageTable(save(tmp_path, {"usage.csv": text})).span_ms()


def test_the_number_of_series_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(series_index, "MAX_SERIES", 2)
    path = save(tmp_path, {"usage.csv": HEADER + "1,a,1,1\n1,b,1,1\n1,c,1,1\n"})
    with pytest.raises(InputError, match="has over 2 series"):
        samples(UsageTable(path))


def test_a_folder_of_shards_is_one_table(tmp_path):
    save(tmp_path, {"namespace=shop/1.csv": HEADER + "1,a,1,10\n", "_SUCCESS": ""})
    (tmp_path / "namespace=shop/2.csv.gz").write_bytes(gzip.compress(f"{HEADER}2,a,2,20".encode()))
    other = pl.read_csv(f"{HEADER}3,a,3,30".encode()).with_columns(namespace=pl.lit("test"))
    other.write_parquet(tmp_path / "other.parquet")
    table = UsageTable(tmp_path)
    shop, test = key("a", "shop"), key("a", "test")
    assert samples(table) == [(shop, 1000, 1, 10), (shop, 2000, 2, 20), (test, 3000, 3, 30)]
    assert table.span_ms() == (1000, 3000)
    assert [each.file for each in table.skipped] == [str(tmp_path / "_SUCCESS")]


def test_a_fault_in_a_shard_names_the_shard(tmp_path):
    folder = save(tmp_path, {"1.csv": HEADER + "1,a,1,1\n", "2.csv": HEADER + "2,a,x,1\n"})
    with pytest.raises(InputError, match=r"2\.csv:2: cpu_cores"):
        samples(UsageTable(folder))


def test_a_table_of_gpus_needs_no_cpu_or_memory():
    path = shared("usage/alibaba_genai_gpu_pods.parquet")
    batches = list(UsageTable(path).batches())
    assert all(np.isnan(batch.values["cpu_cores"]).all() for batch in batches)
    total = sum(np.nansum(batch.values["gpu_util_percent"]) for batch in batches)
    assert total == pytest.approx(pl.read_parquet(path)["gpu_util_percent"].cast(float).sum())


def test_grafana_panels_of_cpu_and_memory_are_joined(tmp_path):
    title = '"Time","web-7d9f8b6c5-x2x9z","db-0","quota - requests"\n'
    cpu = "2025-03-14 15:00:00,0.25,1,8\n2025-03-14 15:05:00,0.5,,8\n"
    memory = "2025-03-14 15:00:00,512 MiB,1.50 GiB,8 GiB\n"
    files = {"CPU Usage-data.csv": title + cpu, "Memory Usage-data.csv": title + memory}
    table = UsageTable(save(tmp_path, files))
    web, db = key("web", pod="web-7d9f8b6c5-x2x9z"), key("db-0", pod="db-0")
    assert samples(table) == [
        (web, START_MS, 0.25, 2**29),
        (db, START_MS, 1, 1.5 * 2**30),
        (web, START_MS + 300_000, 0.5, None),
    ]
    assert reasons(table) == [
        "series left out for naming no workload: 2",
        "series whose workload is guessed from the pod's name: 2",
    ]


def test_grafana_labels_name_the_series(tmp_path):
    metric = "container_memory_working_set_bytes"
    labels = ['container=""pg"", namespace=""shop"", pod=""db-0""', 'pod=""db-0""']
    titles = ",".join(f'"{metric}{{{each}}}"' for each in labels)
    table = UsageTable(save(tmp_path, {"export.csv": f'"Time",{titles}\n{START_MS},5,6\n'}))
    assert samples(table) == [(key("db", "shop", "pg", "db-0"), START_MS, None, 5)]
    assert "samples without cpu_cores" in reasons(table)[0]


@pytest.mark.parametrize("name", ["export.csv", "CPU Throttling.csv", "CPU Requests.csv"])
def test_a_grafana_panel_of_unknown_measure_asks_for_it(tmp_path, name):
    path = save(tmp_path, {name: f"Time,web\n{START_MS},2\n"})
    with pytest.raises(InputError, match=r"--column 'cpu_cores=\*'"):
        UsageTable(path)
    table = UsageTable(path, TableFormat(columns={"cpu_cores": "*"}))
    assert samples(table) == [(key("web", pod="web"), START_MS, 2, None)]


def test_a_grafana_counter_is_refused(tmp_path):
    text = f'Time,"container_cpu_usage_seconds_total{{pod=""a""}}"\n{START_MS},9000\n'
    with pytest.raises(InputError, match="is a counter"):
        UsageTable(save(tmp_path, {"cpu.csv": text}))


def test_mapped_memory_that_cannot_be_bytes_is_pointed_out(tmp_path):
    path = save(tmp_path, {"usage.csv": "timestamp,workload,cpu_cores,mem\n1,a,1,512\n"})
    table = UsageTable(path, TableFormat(columns={"memory_bytes": "mem"}))
    samples(table)
    assert "end the title with the unit" in reasons(table)[0]


@pytest.mark.parametrize("statistics", [True, False])
@pytest.mark.parametrize(
    "kind", [pl.Int64, pl.Datetime("ms"), pl.Datetime("us", "Asia/Tokyo"), pl.Datetime("ns", "UTC")]
)
def test_the_span_is_found_in_the_middle_of_any_file(tmp_path, monkeypatch, kind, statistics):
    monkeypatch.setattr(parquet_file, "BATCH_ROWS", 2)
    files = [[None, None, 7, 4, None], [5, 6, 6, 5], [5, 5, 9, 6, 5], [5, 5, 6, 3, 5], [4, 8]]
    for number, offsets in enumerate(files):
        times = pl.Series(offsets) + START_MS
        if kind != pl.Int64:
            times = times.cast(pl.Datetime("ms", "UTC")).cast(kind)
        frame = times.to_frame("timestamp").with_columns(workload=1, cpu_cores=1, memory_bytes=1)
        frame.write_parquet(tmp_path / f"{number}.parquet", row_group_size=2, statistics=statistics)
    assert UsageTable(tmp_path).span_ms() == (START_MS + 3, START_MS + 9)


def hourly(hours, workload="a"):
    return "".join(f"{START_MS + hour * 3_600_000},{workload},{hour},1\n" for hour in hours)


def test_exports_that_overlap_count_each_sample_once(tmp_path):
    files = {"1.csv": HEADER + hourly(range(6)), "2.csv": HEADER + hourly(range(9, 3, -1))}
    table = UsageTable(save(tmp_path, files))
    assert sorted(row[2] for row in samples(table)) == list(range(10))
    assert reasons(table) == ["rows left out for repeating an earlier one: 2"]


@pytest.mark.parametrize("seed", range(6))
def test_repeats_are_those_that_a_set_finds(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(repeats, "_PARTITION_BYTES_IN_MEMORY", 16)
    monkeypatch.setattr(parquet_file, "BATCH_ROWS", 7)
    rows = np.random.default_rng(seed).integers(0, (30, 3, 2, 2), (60, 4))
    frame = pl.DataFrame(rows, HEADER.strip().split(","))
    frame = frame.sort("timestamp", descending=seed > 3) if seed > 1 else frame
    frame.write_parquet(path := tmp_path / "usage.parquet")
    found = [(at // 1000, int(key.workload), *used) for key, at, *used in samples(UsageTable(path))]
    assert sorted(found) == sorted(set(frame.rows()))


def test_every_pass_leaves_out_the_same_repeats(tmp_path):
    """Whether a batch is sorted by series must not depend on the series that later files have."""
    early = [f"{START_MS + step},w{number},{step},1\n" for step in range(9) for number in range(3)]
    late = [f"{START_MS + 9},new{number},1,1\n" for number in range(40)]
    files = {"a.csv": [*early[:5], early[0], *early[5:]], "b.csv": late, "c.csv": late[:4] * 3}
    table = UsageTable(save(tmp_path, {k: HEADER + "".join(rows) for k, rows in files.items()}))
    for _ in range(2):
        found = samples(table)
        assert len(found) == len(set(found)) == len(early) + len(late)


@pytest.mark.parametrize("seed", range(20))
def test_a_repeat_is_found_among_stretches_that_run_either_way(seed):
    random = np.random.default_rng(seed)
    for _ in range(50):
        starts, lengths = random.integers((0, 1), (40, 9), (4, 2)).T
        stretches = [
            np.arange(s, s + n)[:: random.choice([1, -1])]
            for s, n in zip(starts, lengths, strict=True)
        ]
        batches = [batch_at(times) for times in stretches]
        kept = repeats.Repeats().left_out_of(iter(batches), batches.__iter__)
        times = np.concatenate([batch.timestamp_ms for batch in kept])
        assert times.tolist() == list(dict.fromkeys(np.concatenate(stretches).tolist()))


def batch_at(times):
    values = dict.fromkeys(["cpu_cores", "memory_bytes"], np.ones(len(times)))
    return Batch(np.zeros(len(times), np.int32), times.copy(), values)


@pytest.mark.parametrize("descending", [False, True])
def test_files_named_out_of_order_need_no_search_for_repeats(tmp_path, monkeypatch, descending):
    monkeypatch.delattr(repeats, "_first_occurrences")
    for name, hour in enumerate(np.random.default_rng(0).permutation(12)):
        times = pl.Series(START_MS + hour * 3_600_000 + np.arange(12) * 300_000)
        cells = {"workload": "web", "cpu_cores": 1, "memory_bytes": 2}
        frame = pl.DataFrame({"timestamp": times.sort(descending=descending), **cells})
        frame.write_parquet(tmp_path / f"{name}.parquet")
    table = UsageTable(tmp_path)
    assert len(samples(table)) == 144
    assert table.span_ms() == (START_MS, START_MS + 143 * 300_000)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_labels_cannot_stand_in_for_each_other(tmp_path, suffix):
    keys = [SeriesKey(*each) for each in itertools.product("ab", repeat=5)]
    frame = pl.DataFrame(keys).with_columns(timestamp=START_MS, cpu_cores=1, memory_bytes=2)
    for (namespace,), rows in frame.group_by("namespace"):
        (folder := tmp_path / f"namespace={namespace}").mkdir()
        getattr(rows.drop("namespace"), f"write_{suffix}")(folder / f"usage.{suffix}")
    assert sorted(row[0] for row in samples(UsageTable(tmp_path))) == keys


def test_hashes_of_like_labels_meet_no_more_often_than_chance():
    names = pl.DataFrame({"name": [f"service-{number}" for number in range(700)]})
    pairs = names.join(names, how="cross")
    hashes = pairs.select(labels_hash({"workload": pl.first(), "container": pl.last()})).to_series()
    assert hashes.n_unique() == len(pairs)
    expected = len(pairs) ** 2 / 2 / 2**32
    for half in (hashes % 2**32, hashes // 2**32):
        assert len(pairs) - half.n_unique() < 2 * expected


@pytest.fixture
def parses(monkeypatch):
    """How often a CSV file was parsed to its end."""
    ended, batches = [], CsvFile.batches

    def counted(*arguments):
        yield from batches(*arguments)
        ended.append(1)

    monkeypatch.setattr(CsvFile, "batches", counted)
    return ended


def test_a_csv_file_is_parsed_once_for_all_passes(tmp_path, parses):
    rows = hourly([3, 1, 2, 5, 1, 4]).replace("\n", ",hpa\n")
    table = UsageTable(
        save(tmp_path, {"a.csv": HEADER.replace("\n", ",server_autoscaler\n") + rows})
    )
    assert list(table.workload_labels("server_autoscaler").values()) == ["hpa"]
    for _ in range(2):
        assert [row[2] for row in samples(table)] == [3, 1, 2, 5, 4]
    assert len(parses) == 1


def test_a_csv_file_is_parsed_again_where_no_copy_can_be_kept(tmp_path, parses, monkeypatch):
    table = UsageTable(save(tmp_path, {"a.csv": HEADER + hourly(range(3))}))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert [row[2] for row in samples(table)] == [0, 1, 2]
    assert len(parses) == 2


def test_a_second_metric_far_down_a_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_file, "BATCH_ROWS", 3)
    names = ["container_memory_working_set_bytes"] * 9 + ["container_memory_rss"]
    cells = {"timestamp": START_MS, "workload": "web", "__name__": names, "value": 5e8}
    pl.DataFrame(cells).write_parquet(path := tmp_path / "usage.parquet")
    table = UsageTable(path)
    with pytest.raises(InputError, match="mixes container_memory_working_set_bytes and"):
        samples(table)


def test_replicas_at_one_time_are_no_repeats(tmp_path):
    table = UsageTable(save(tmp_path, {"usage.csv": HEADER + "1,a,1,1\n1,a,2,1\n"}))
    assert len(samples(table)) == 2
    assert reasons(table) == []


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("wild", [[48 + 29], [90_000], [-90_000], [-9000, 5000, 90_000]])
def test_a_wild_timestamp_moves_neither_end(tmp_path, monkeypatch, suffix, wild):
    monkeypatch.setattr(parquet_file, "BATCH_ROWS", 2)
    text = HEADER + hourly(range(20)) + hourly(wild, "b") + hourly(range(20, 49))
    path = save(tmp_path, {"usage.csv": text})
    if suffix == "parquet":
        pl.read_csv(path).write_parquet(path := tmp_path / "usage.parquet", row_group_size=4)
    table = UsageTable(path)
    assert table.span_ms() == (START_MS, START_MS + 48 * 3_600_000)
    assert len(samples(table)) == 49
    assert len(reasons(table)) == len(wild)
    assert f"(line {22 if suffix == 'csv' else 21})" in reasons(table)[0]
    assert sum(len(samples(shard)) for shard in table.shards(10)) == 49


@pytest.mark.parametrize("hours", [range(0, 24 * 70, 24 * 7), [*range(50), *range(500, 510)]])
def test_sparse_samples_and_a_pause_are_not_wild(tmp_path, hours):
    table = UsageTable(save(tmp_path, {"usage.csv": HEADER + hourly(hours)}))
    assert len(samples(table)) == len(hours)


def test_files_of_one_metric_are_joined_replica_by_replica(tmp_path):
    files = {
        "a.csv": "timestamp,workload,cpu_cores\n1,a,1\n1,a,2\n2,a,3\n",
        "b.csv": "timestamp,workload,memory_bytes\n2,a,30\n1,a,10\n1,a,20\n3,a,40\n",
    }
    found = [row[1:] for row in samples(UsageTable(save(tmp_path, files)))]
    assert found == [(1000, 1, 10), (1000, 2, 20), (2000, 3, 30), (3000, None, 40)]
    alone = UsageTable(tmp_path / "a.csv")
    assert [row[2:] for row in samples(alone)] == [(1, None), (2, None), (3, None)]
    assert "without memory_bytes" in reasons(alone)[0]


POD = "web-7d9f8b6c5-x2x9z"


@pytest.mark.parametrize("columns", [{}, {"cpu_cores": "Value"}])
def test_grafana_table_panels_are_joined(tmp_path, columns):
    rows = "Time,container,namespace,pod,Value\n" + "".join(
        f"{START_MS},{container},shop,{POD},{{}}\n" for container in ("app", "POD", "")
    )
    files = {"CPU-data.csv": rows.format(0.5, 0, 1), "Memory-data.csv": rows.format(2e8, 1, 3e8)}
    table = UsageTable(save(tmp_path, files), TableFormat(columns=columns))
    assert samples(table) == [(key("web", "shop", "app", POD), START_MS, 0.5, 2e8)]


@pytest.mark.parametrize(
    ("legend", "namespace", "container"),
    [
        (f"{POD}/app", "", "app"),
        (f"{POD} - app", "", "app"),
        (f"app ({POD})", "", "app"),
        (f"shop/{POD}", "shop", ""),
        (f"shop / {POD} / app", "shop", "app"),
        (f"pod={POD}, container=app", "", "app"),
        (f'{{k8s_container_name=""app"", k8s_pod_name=""{POD}""}}', "", "app"),
        (f'{{""k8s.namespace.name""=""shop"", ""k8s.pod.name""=""{POD}""}}', "shop", ""),
    ],
)
def test_grafana_legends(tmp_path, legend, namespace, container):
    table = UsageTable(save(tmp_path, {"cpu.csv": f'Time,"{legend}"\n{START_MS},2\n'}))
    assert samples(table) == [(key("web", namespace, container, POD), START_MS, 2, None)]


def test_a_legend_that_names_nothing_says_which_to_set(tmp_path):
    path = save(tmp_path, {"cpu.csv": f'Time,"{{id=""/kubepods""}}"\n{START_MS},2\n'})
    with pytest.raises(InputError, match=r"/kubepods.*legend to \{\{namespace"):
        UsageTable(path)


def datadog(query, value, group=f"kube_container_name:app,pod_name:{POD}"):
    return f'query,group,time,value\n"{query}","{group}",2025-03-14T15:00:00.000Z,{value}\n'


def test_datadog_graphs_are_joined_in_cores_and_bytes(tmp_path):
    scope = "{kube_namespace:shop} by {pod_name,kube_container_name}"
    files = {
        "extract-1.csv": datadog(f"avg:kubernetes.cpu.usage.total{scope}", 250_000_000),
        "extract-2.csv": datadog(f"max:kubernetes.memory.working_set{scope}.rollup(max, 60)", 2e8),
        "extract-3.csv": datadog(f"max:kubernetes.memory.limits{scope}", 9e9),
    }
    table = UsageTable(save(tmp_path, files))
    assert samples(table) == [(key("web", "shop", "app", POD), START_MS, 0.25, 2e8)]
    assert table.skipped[0].file.endswith("extract-3.csv")


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("sum:kubernetes.cpu.usage.total{*} by {kube_deployment}", "adds up"),
        ("avg:kubernetes.cpu.usage.total{*} by {kube_deployment} / 1000000", "no formula"),
    ],
)
def test_a_datadog_query_that_is_not_one_replicas_usage_is_refused(tmp_path, query, cause):
    with pytest.raises(InputError, match=cause) as caught:
        UsageTable(save(tmp_path, {"cpu.csv": datadog(query, 5, "kube_deployment:web")}))
    assert caught.value.line == 2


def test_other_files_in_a_folder_are_listed(tmp_path):
    others = {
        "advice.csv": "workload,cpu_request_cores\na,1\n",
        "empty.csv": "",
        "events.csv": "time,pod,message\n1,a,started\n",
        "network.csv": f"Time,web\n{START_MS},2\n",
        "nodes.csv": "node,cpu_cores\nn,8\n",
        "notes.txt": "exported on Monday",
    }
    table = UsageTable(save(tmp_path, others | {"usage.csv": HEADER + "1,a,1,1\n"}))
    assert samples(table) == [(key("a"), 1000, 1, 1)]
    assert [each.file for each in table.skipped] == [str(tmp_path / name) for name in others]
    (tmp_path / "more.csv").write_text("timestamp,service,cpu_cores,memory_bytes\n1,a,1,1\n")
    with pytest.raises(InputError, match=r"more\.csv:1: the column 'workload' is missing"):
        UsageTable(tmp_path)
