"""One panel, in each of the ways that Grafana and spreadsheets lay it out."""

import pytest

from tests.support.usage_rows import reasons, rows_of
from tonnage.errors import InputError
from tonnage.sources.usage.table import UsageTable

LEGEND = "shop/web-7d9f8b6c5-x2x9z/app"
NOON, NOON_MS = "2025-03-01 12:00:00", 1_740_830_400_000
BYTES = 300 * 2**20


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("memory.csv", f"{LEGEND},Time\n{BYTES},{NOON}"),
        ("memory.csv", f"{LEGEND},Time,limits\n{BYTES},{NOON},9"),
        ("memory.csv", f"timestamp,{LEGEND}\n{NOON},{BYTES}"),
        ("memory.csv", f"Time (UTC+1),{LEGEND}\n2025-03-01 13:00:00,{BYTES}"),
        ("memory.csv", f"Time,{LEGEND} 1,{LEGEND} 2\n{NOON},1000000,{BYTES}"),
        ("memory.csv", f"Time,{LEGEND} (MiB)\n{NOON},300"),
        ("memory.csv", f"Time,Metric,Value\n{NOON},{LEGEND},300 MiB"),
        ("memory.csv", f"Series;Time;Value\n{LEGEND};{NOON};{BYTES}"),
        ("memory (1).csv", f"Time,{LEGEND}\n{NOON},{BYTES}"),
        ("Memory (MiB)-data-2025-03-01.csv", f"Time,{LEGEND}\n{NOON},300"),
        ("Memory (GiB)-data.csv", f"Time,{LEGEND}\n{NOON},300 MiB"),
        ("memory_mib.csv", f"Time,Metric,Value\n{NOON},{LEGEND},300"),
        ("memory_mib.csv", f"Time,namespace,workload,container,Value\n{NOON},shop,web,app,300"),
    ],
)
def test_every_layout_gives_the_same_sample(tmp_path, name, text):
    (tmp_path / name).write_text(text + "\n")
    rows = rows_of(UsageTable(tmp_path / name))
    found = rows.select("namespace", "workload", "container", "ms", "memory_bytes").rows()
    assert found == [("shop", "web", "app", NOON_MS, BYTES)]


def test_a_panel_in_millicores_beside_the_lock_file_of_a_spreadsheet(tmp_path):
    (tmp_path / "CPU usage (millicores).csv").write_text(f"Time,{LEGEND}\n{NOON},500\n")
    (tmp_path / "~$CPU usage (millicores).csv").write_bytes(b"\x05admin\0\0\x01")
    table = UsageTable(tmp_path)
    assert rows_of(table)["cpu_cores"].to_list() == [0.5]
    assert "hidden or unfinished" in reasons(table)


def test_series_with_times_of_their_own_are_refused(tmp_path):
    (tmp_path / "cpu.csv").write_text(f"Time 1,db-0,Time 2,db-1\n{NOON_MS},1,{NOON_MS},1\n")
    with pytest.raises(InputError, match="several Time columns"):
        UsageTable(tmp_path)
