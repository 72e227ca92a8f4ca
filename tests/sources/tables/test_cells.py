import contextlib
import datetime as dt
import itertools
import math
from decimal import Decimal
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tonnage.errors import InputError
from tonnage.sources.tables import csv_file
from tonnage.sources.tables.options import TableFormat
from tonnage.sources.tables.table import TableColumn, TableFile

#: 2025-03-14 15:09:00 UTC.
MOMENT_MS = 1_741_964_940_000
HOUR_MS = 3_600_000


@pytest.fixture
def read(tmp_path):
    def values(kind, *cells, separator="\t", **options):
        path = tmp_path / "table.csv"
        rows = "".join(f"a{separator}{cell}\n" for cell in cells)
        path.write_text(f"id{separator}value\n{rows}", encoding="utf-8")
        table = TableFile(path, TableFormat(**options))
        return table.read([TableColumn("value", kind)])["value"].to_list()

    return values


@pytest.fixture(params=[16, csv_file.BLOCK_BYTES], ids=["many batches", "one batch"])
def _batch_size(request, monkeypatch):
    monkeypatch.setattr(csv_file, "BLOCK_BYTES", request.param)


@pytest.mark.parametrize(
    ("kind", "cell", "value"),
    [
        ("cores", "9m", 0.009),
        ("cores", "250000000n", 0.25),
        ("cores", "1,5 vCPU", 1.5),
        ("bytes", "1.5Gi", 1.5 * 2**30),
        ("bytes", "512 MiB", 2**29),
        ("bytes", "129M", 129e6),
        ("bytes", "2 GB", 2e9),
        ("bytes", "1.29e8", 129e6),
        ("bytes", "1,048,576", 2**20),
        ("bytes", "1.048.576", 2**20),
        ("bytes", "1\u202f048\u202f576", 2**20),
        ("bytes", "10,48,576", 2**20),
        ("number", "\uff11\uff12", 12),
        ("number", "\u22123", -3),
        ("number", "$3.20", 3.2),
        ("number", "45%", 0.45),
        ("number", "+Inf", math.inf),
        ("number", "N/A", None),
        ("seconds", "90", 90),
        ("seconds", "1h30m", 5400),
        ("seconds", "1,5 hours", 5400),
        ("seconds", "01:30:00", 5400),
        ("seconds", "2-01:00:00.5", 176_400.5),
        ("seconds", "1 day, 0:00:01", 86_401),
        ("seconds", "PT1H30M", 5400),
        ("seconds", "2025-03-14T15:09:00.25Z", MOMENT_MS / 1000 + 0.25),
        ("seconds", str(MOMENT_MS), MOMENT_MS / 1000),
    ],
)
def test_amounts(read, kind, cell, value):
    assert read(kind, cell) == [value]


@pytest.mark.parametrize(
    "cell",
    [
        "1741964940",
        "1741964940.000",
        "1741964940000",
        "1741964940000000",
        "1741964940000000000",
        "1,741,964,940",
        "2025-03-14T15:09:00Z",
        "2025-03-14 15:09",
        "2025-03-14T20:39:00+05:30",
        "2025-03-14T08:09:00.000-0700",
        "2025-03-14 16:09:00+01",
        "2025-03-14 15:09:00 UTC",
        "2025-03-14 16:09:00 +0100 CET",
        "2025-03-14 16:09:00 Europe/Berlin",
        "20250314T150900Z",
        "2025/3/14 15:09:00",
        "2025年3月14日 15:09",
        "14.03.2025 15:09",
        "14/03/2025 15:09:00",
        "3/14/25 3:09 PM",
        "14-Mar-2025 15:09",
        "Fri, 14 Mar 2025 15:09:00 GMT",
        "March 14, 2025, 3:09:00\u202fpm",
        "14/03/2025 3:09:00 p.\u00a0m.",
        "14.3.2025 15.09",
        "2025-03-14 15.09.00",
        "14. 3. 2025 15:09",
        "2025. 03. 14. 15:09",
        "2025-03-14 오후 3:09:00",
        "2025/3/14 下午 03:09:00",
        "14/3/2025 3:09:00 μμ",
        "15:09 14/03/2025",
        "14. März 2025 15:09",
        "14 mars 2025 15h09",
        "Mar 14, 2025 @ 15:09:00.000",
        "Fri Mar 14 15:09:00 UTC 2025",
    ],
)
def test_one_moment_in_many_spellings(read, cell):
    assert read("timestamp", cell) == [MOMENT_MS]


@pytest.mark.parametrize(
    ("kind", "cell", "cause"),
    [
        ("bytes", "512m", "expected bytes"),
        ("cores", "45%", "expected cores"),
        ("cores", "1Gi", "expected cores"),
        ("number", "1.2.3", "expected a number"),
        ("number", "#DIV/0!", "expected a number"),
        ("number", "1,234", "--decimal"),
        ("seconds", "10:30", "hours or minutes"),
        ("timestamp", "01/02/2025", "--date-order"),
        ("timestamp", "2025-02-30T00:00:00Z", "expected a time"),
        ("timestamp", "2025-03-14 10:09 CDT", "--timezone"),
        ("timestamp", "45730.63", "a date kept as a number"),
        ("timestamp", "20250314", "a date kept as a number"),
        ("timestamp", "20250314150900", "out of range"),
        ("timestamp", "-5", "out of range"),
        ("timestamp", "1e400", "out of range"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused(read, kind, cell, cause):
    with pytest.raises(InputError, match=cause) as caught:
        read(kind, "", cell)
    assert caught.value.line == 3
    assert cell in caught.value.cause


@pytest.mark.parametrize(
    ("morning", "afternoon"),
    [("AM", "PM"), ("a. m.", "p. m."), ("오전", "오후"), ("πμ", "μμ"), ("SA", "CH"), ("ص", "م")],
)
def test_every_hour_of_a_twelve_hour_clock(read, morning, afternoon):
    words = [word for word in (morning, afternoon) for _ in range(12)]
    cells = [f"14/01/1970 {hour % 12 or 12}:30:00 {word}" for hour, word in enumerate(words)]
    assert read("timestamp", *cells) == [(13 * 24 + hour + 0.5) * HOUR_MS for hour in range(24)]


def under_title(tmp_path, title, kind, cell, name="amount", **options):
    (path := tmp_path / "table.csv").write_text(f'Report\nid,"{title}"\na,{cell}\n')
    table = TableFile(path, TableFormat(columns={name: title}, **options))
    return table.read([TableColumn(name, kind)])[name][0]


@pytest.mark.parametrize(
    ("kind", "title", "factor"),
    [
        ("seconds", "Duration (in hours)", 3600),
        ("seconds", "Duration (H)", 3600),
        ("seconds", "Duration (hrs.)", 3600),
        ("seconds", "durationMinutes", 60),
        ("seconds", "Hours elapsed", 3600),
        ("seconds", "min_duration", 1),
        ("seconds", "cpu_time", 1),
        ("cores", "CPU (milli-cores)", 0.001),
        ("cores", "cpu_millicores_avg", 0.001),
        ("cores", "usageNanoCores", 1e-9),
        ("cores", "CPU (avg)", 1),
        ("cores", "rate(container_cpu_usage_seconds_total[5m])", 1),
        ("bytes", "Memory (KBytes)", 1000),
        ("bytes", "Memory [mebibytes] max", 2**20),
        ("bytes", "memoryMiB", 2**20),
        ("bytes", "mem_G", 1e9),
        ("bytes", "MB used", 1e6),
        ("bytes", "Memory (working set)", 1),
        ("bytes", "Value #E", 1),
    ],
)
def test_a_unit_in_a_title_applies_to_bare_numbers(tmp_path, kind, title, factor):
    assert under_title(tmp_path, title, kind, 2) == pytest.approx(2 * factor)


@pytest.mark.parametrize(
    ("kind", "title"),
    [
        ("seconds", "Duration (Stunden)"),
        ("seconds", "Duration (M)"),
        ("seconds", "duration_months"),
        ("cores", "CPU (1000s of cores)"),
        ("cores", "cpu_pct"),
        ("cores", "cpu_seconds_total"),
        ("cores", "CPU MHz"),
        ("bytes", "Memory (pages)"),
        ("number", "GPU hours"),
    ],
)
def test_a_unit_that_is_not_understood_is_refused(tmp_path, kind, title):
    with pytest.raises(InputError, match="no unit for amount") as caught:
        under_title(tmp_path, title, kind, 2)
    assert caught.value.line == 2
    assert title in caught.value.cause


def test_a_title_matters_only_where_the_cell_does_not_say(tmp_path):
    assert under_title(tmp_path, "Duration (hh:mm:ss)", "seconds", "00:01:30") == 90
    assert under_title(tmp_path, "RAM (GiB)", "number", 2, name="memory_mib") == 2048
    assert under_title(tmp_path, "Price ($/hr)", "number", 2, name="usd_per_hour") == 2
    assert under_title(tmp_path, "Time (UTC+1)", "timestamp", "2025-03-14 16:09") == MOMENT_MS
    with pytest.raises(InputError, match="--timezone"):
        under_title(tmp_path, "Time (CST)", "timestamp", "2025-03-14 16:09")


def test_flags_settle_what_is_ambiguous(read):
    assert read("number", "1,234", decimal=",") == [1.234]
    assert read("number", "1,234", decimal=".") == [1234]
    assert read("timestamp", "01/02/1970", date_order="mdy") == [24 * HOUR_MS]
    assert read("timestamp", "01/02/1970", date_order="dmy") == [31 * 24 * HOUR_MS]
    assert read("timestamp", "2025-03-14 10:09 CDT", timezone="America/Chicago") == [MOMENT_MS]


def test_a_point_is_doubtful_only_among_semicolons(read):
    assert read("number", "1.234", separator=",") == [1.234]
    with pytest.raises(InputError, match="--decimal"):
        read("number", "1.234", separator=";")


def test_the_zone_applies_only_to_times_without_one(read):
    cells = "2025-03-14T16:09:00", "2025-03-14T15:09:00Z", "1741964940"
    assert read("timestamp", *cells, timezone="Europe/Berlin") == [MOMENT_MS] * 3
    with pytest.raises(InputError, match="--timezone: no zone 'Berlin'"):
        read("timestamp", *cells, timezone="Berlin")


@pytest.mark.usefixtures("_batch_size")
def test_a_late_cell_settles_the_whole_column(read):
    assert read("number", *["1,250"] * 9, "0,5") == [1.25] * 9 + [0.5]
    assert read("number", *["1,250"] * 9, "1,000,000") == [1250] * 9 + [1e6]
    days = [ms // (24 * HOUR_MS) for ms in read("timestamp", *["1/2/1970"] * 9, "1/13/1970")]
    assert days == [1] * 9 + [12]


@pytest.mark.usefixtures("_batch_size")
@pytest.mark.parametrize(
    ("kind", "usual", "late", "cause"),
    [
        ("number", "0.5", "0,5", "the decimal mark of this column is '.'"),
        ("number", "0,5", "0.5", "the decimal mark of this column is ','"),
        ("timestamp", "13/01/2025", "01/13/2025", "no date in the order dmy"),
        ("timestamp", "1741964940", "1741964940000", "not in the same unit"),
        ("timestamp", "1741964940000", "1741964940", "not in the same unit"),
    ],
)
def test_a_column_may_not_change_its_ways(read, kind, usual, late, cause):
    with pytest.raises(InputError, match=cause) as caught:
        read(kind, *[usual] * 9, late)
    assert caught.value.line == 11


def test_parquet_types(tmp_path):
    local = dt.datetime(2025, 3, 14, 16, 9)
    frame = pl.DataFrame(
        {
            "naive": [local],
            "zoned": [local.replace(tzinfo=ZoneInfo("Europe/Berlin"))],
            "epoch": [MOMENT_MS * 10**6],
            "took": [dt.timedelta(minutes=1.5)],
            "exact": [Decimal("0.25")],
            "written": ["250m"],
            "id": [7],
        }
    )
    frame.write_parquet(path := tmp_path / "types.parquet")
    kinds = ["timestamp"] * 3 + ["seconds", "cores", "cores", "text"]
    columns = list(map(TableColumn, frame.columns, kinds))
    table = TableFile(path, TableFormat(timezone="Europe/Berlin"))
    assert table.read(columns).row(0) == (1, *[MOMENT_MS] * 3, 90, 0.25, 0.25, "7")
    assert [table.outer_times_ms(column).to_list() for column in columns[:3]] == [[MOMENT_MS]] * 3


@settings(max_examples=40)
@given(
    moments=st.lists(st.datetimes(dt.datetime(2001, 1, 1), dt.datetime(2060, 1, 1)), min_size=1),
    zone=st.sampled_from(["UTC", "Asia/Kolkata", "America/St_Johns"]),
    pattern=st.sampled_from(
        ["%Y-%m-%dT%H:%M:%S%z", "%d/%m/%Y %H:%M:%S %z", "%b %d, %Y %I:%M:%S %p %z"]
    ),
)
def test_times_come_back_as_strftime_wrote_them(read, moments, zone, pattern):
    times = [each.replace(microsecond=0, tzinfo=ZoneInfo(zone)) for each in moments]
    cells = [time.strftime(pattern) for time in times]
    assert read("timestamp", *cells, date_order="dmy") == [t.timestamp() * 1000 for t in times]


@settings(max_examples=40)
@given(
    numbers=st.lists(st.decimals(-(10**9), 10**9, places=2), min_size=1),
    marks=st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_numbers_come_back_in_any_locale(read, numbers, marks):
    cells = [f"{number:,.2f}".translate(str.maketrans(",.", marks)) for number in numbers]
    assert read("number", *cells) == list(map(float, numbers))


def test_a_parquet_column_of_any_type_is_read_or_refused(tmp_path):
    cells = [True, b"\xff", dt.date(1970, 1, 2), dt.time(1), dt.timedelta(1), [1], {"a": 1}, None]
    frame = pl.DataFrame({f"c{number}": [cell] for number, cell in enumerate(cells)})
    frame.write_parquet(path := tmp_path / "odd.parquet")
    table, read = TableFile(path), {}
    for name, kind in itertools.product(frame.columns, ["text", "cores", "seconds", "timestamp"]):
        with contextlib.suppress(InputError):
            read[name, kind] = table.read([TableColumn(name, kind)])[name][0]
    assert {key: value for key, value in read.items() if key[1] != "text" and value} == {
        ("c2", "seconds"): 86_400,
        ("c2", "timestamp"): 24 * HOUR_MS,
        ("c3", "seconds"): 3600,
        ("c4", "seconds"): 86_400,
        ("c4", "timestamp"): 24 * HOUR_MS,
    }


@pytest.mark.usefixtures("_batch_size")
@pytest.mark.parametrize("kind", ["cores", "seconds"])
def test_a_file_without_ambiguous_cells_is_read_once(tmp_path, monkeypatch, kind):
    (path := tmp_path / "table.csv").write_text("id;value\n" + "a;1\n" * 20 + "a;0,5\n")
    table, readings, read_chunks = TableFile(path), [], csv_file.read_chunks
    monkeypatch.setattr(csv_file, "read_chunks", lambda *a: readings.append(a) or read_chunks(*a))
    assert table.read([TableColumn("value", kind)])["value"].to_list() == [1] * 20 + [0.5]
    assert len(readings) == 1


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("cores", {"2 cores": 2, "500m": 0.5}),
        ("bytes", {"5 B": 5, "1Ki": 1024}),
        ("seconds", {"2 s": 2, "5 ms": 0.005}),
        ("number", {"2 gpus": 2, "50%": 0.5}),
    ],
)
def test_a_column_can_mix_whole_and_fractional_units(read, kind, values):
    # Polars lists the distinct units in a random order.
    for _ in range(12):
        assert read(kind, *values) == list(values.values())
