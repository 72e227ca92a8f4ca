import polars as pl
import pytest

from tonnage.sources.usage.table import UsageTable
from tonnage.usage.grid import SeriesGrid, align
from tonnage.usage.matching import match_usage
from tonnage.usage.summary import summarise

NONE = -1


@pytest.mark.parametrize(
    ("sampled", "start"),
    [
        ([0, 1, 3, *range(4, 288)], [1, 2, 2, 4, 5]),
        ([0, 1, 4, *range(5, 288)], [1, 2, NONE, NONE, 5]),
    ],
    ids=["one sample missed", "two samples missed"],
)
def test_plans_and_simulations_bridge_the_same_gaps(tmp_path, sampled, start):
    path = tmp_path / "usage.csv"
    rows = {
        "timestamp": [1_740_000_000 + 300 * step for step in sampled],
        "workload": "web",
        "cpu_cores": [step + 1 for step in sampled],
        "memory_bytes": 2**30,
    }
    pl.DataFrame(rows).write_csv(path)
    table = UsageTable(path, None)
    summary = summarise(table, 1)
    oldest_first = SeriesGrid(table).workload([[0]]).total_cores
    [newest_first] = align(table, summary, match_usage(summary, [], "usage"), 1, 1).cpu_cores
    assert oldest_first[:5].tolist() == start
    assert newest_first[::-1].tolist() == oldest_first.tolist()
