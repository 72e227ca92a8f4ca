from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

from tonnage.errors import InputError
from tonnage.parallel import dask_executor
from tonnage.sources.usage.table import UsageTable
from tonnage.usage import sharding
from tonnage.usage.summary import summarise

DAYS = 3
ROWS = 24_000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Shuffled samples in one large Parquet file and two small CSV files."""
    random = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "timestamp": 1_741_964_400 + random.integers(0, 4 * 86_400, ROWS),
            "workload": [f"w{number}" for number in random.zipf(1.5, ROWS) % 200],
            "cpu_cores": random.normal(1, 0.4, ROWS),
            "memory_bytes": random.integers(2**20, 2**32, ROWS),
            "cpu_request": random.integers(1, 9, ROWS),
            "oom_kills": random.integers(0, 2, ROWS),
        }
    )
    path = tmp_path_factory.mktemp("usage")
    frame[:-400].write_parquet(path / "a.parquet", row_group_size=1700)
    frame[-400:-200].write_csv(path / "b.csv")
    frame[-200:].write_csv(path / "c.csv")
    return path


@pytest.fixture
def summarised(monkeypatch):
    def figures(path, shard_rows, executor=None):
        """What is kept exactly, and the sums."""
        monkeypatch.setattr(sharding, "SHARD_ROWS", shard_rows)
        table = UsageTable(path)
        summary = summarise(table, DAYS, executor=executor)
        assert table.series == summary.series
        exact = [summary.series, table.skipped, summary.start_ups.peaks.tolist()]
        exact.append(summary.latest["cpu_request"].values.tolist())
        exact.append(summary.extras["oom_kills"].total.tolist())
        for used in (summary.cpu, summary.memory):
            exact += [used.samples.tolist(), used.peak.tolist()]
            exact += [used.weights([row], np.ones(DAYS)).tolist() for row in range(len(used.peak))]
        return exact, [summary.cpu.total.tolist(), summary.memory.total.tolist()]

    return figures


def test_shards_hold_every_row_once_and_small_files_share_one(folder):
    shards = UsageTable(folder).shards(3000)
    sizes = [sum(len(batch.series) for batch in shard.batches()) for shard in shards]
    assert sorted(sizes) == [400] + [2950] * 8


def test_shards_give_what_one_pass_gives(folder, summarised):
    exact, sums = summarised(folder, 3000)
    one_pass_exact, one_pass_sums = summarised(folder, ROWS * 2)
    [caveat] = [each for each in exact[1] if "a sample that two of them hold" in each.reason]
    exact[1].remove(caveat)
    assert exact == one_pass_exact
    np.testing.assert_allclose(sums, one_pass_sums, rtol=1e-13)
    assert "negative" in exact[1][0].reason


def test_rows_by_time_give_the_same_bits_as_rows_by_series(folder, tmp_path, summarised):
    by_time = pl.read_parquet(folder / "a.parquet").sort("timestamp")
    by_time.write_parquet(tmp_path / "time.parquet")
    groups = by_time.partition_by("workload", maintain_order=True)
    pl.concat(groups).write_parquet(tmp_path / "series.parquet")
    (exact, sums), (other_exact, other_sums) = (
        summarised(tmp_path / f"{name}.parquet", ROWS) for name in ("time", "series")
    )
    del exact[1], other_exact[1]  # What was skipped names the file.
    assert (exact, sums) == (other_exact, other_sums)


def test_the_number_of_threads_changes_no_bit(folder, summarised):
    with ThreadPoolExecutor(5) as threads:
        assert summarised(folder, 3000, threads) == summarised(folder, 3000)


def test_dask_changes_no_bit_even_if_a_worker_is_lost(folder, summarised, dask_cluster):
    with dask_executor(dask_cluster.address) as executor:
        losing = dask_cluster.losing_a_worker(executor)
        assert summarised(folder, 3000, losing) == summarised(folder, 3000)
    assert losing.lost not in dask_cluster.worker_pids()


def test_a_fault_on_a_worker_names_its_row(tmp_path, summarised, dask_cluster):
    cells = {"timestamp": 1, "workload": "a", "cpu_cores": ["1"] * 8 + ["x"], "memory_bytes": 1}
    pl.DataFrame(cells).write_parquet(path := tmp_path / "usage.parquet")
    with (
        dask_executor(dask_cluster.address) as executor,
        pytest.raises(InputError, match=r"usage\.parquet:9: cpu_cores: cannot read 'x'"),
    ):
        summarised(path, 3, executor)
