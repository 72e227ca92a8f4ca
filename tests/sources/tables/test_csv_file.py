import csv
import gzip
import io
import os
import sys
import threading

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tonnage.errors import InputError
from tonnage.sources.tables import csv_file, table
from tonnage.sources.tables.options import TableFormat
from tonnage.sources.tables.table import LINE, TableColumn, TableFile

COLUMNS = [
    TableColumn("job", "text", True),
    TableColumn("cpu", "cores", True),
    TableColumn("memory", "bytes"),
]
CLEAN = "job,cpu,memory\nweb,0.5,1024\n基盤,2,2048\n"
ROWS = [("web", 0.5, 1024), ("基盤", 2, 2048)]


@pytest.fixture
def save(tmp_path):
    def write(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return TableFile(path, TableFormat(**options))

    return write


def rows(table):
    return table.read(COLUMNS).drop(LINE).rows()


SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "PowerShell": ("#TYPE Selected.Job\r\n" + CLEAN.replace("\n", "\r\n")).encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "gzip": gzip.compress(CLEAN.encode("utf-16"), mtime=0),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes, as from sacct -p": CLEAN.replace(",", "|").replace("\n", "|\n"),
    "semicolons and decimal commas": "job;cpu;memory\nweb;0,5;1.024\n基盤;2,0;2.048\n",
    "quoted decimal commas": 'job,cpu,memory\nweb,"0,5",1024\n基盤,2,2048\n',
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "a title": "Jobs, exported on Monday\n\n" + CLEAN,
    "a padded title": "Jobs,,\nExported by,alice,\n,,\n" + CLEAN,
    "many lines of title": "one\ntwo\nthree\nfour\nfive\n" + CLEAN,
    "comments": '# a, b, c\n# 5" disk\n' + CLEAN + "# the end\n",
    "a header that is a comment": "# " + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "a ruled line": CLEAN.replace("memory\n", "memory\n---,---,---\n"),
    "header case and spacing": CLEAN.replace("job,cpu,memory", " Job , CPU (cores),MEMORY"),
    "spaces after commas": 'job, cpu, memory\n"web", "0.5", 1024\n基盤 , 2 , 2048 \n',
    "all quoted": '"job","cpu","memory"\n"web","0.5","1024"\n"基盤","2","2048"\n',
    "a comma after each row": "job,cpu,memory\nweb,0.5,1024,\n基盤,2,2048,\n",
    "an index column": ",job,cpu,memory\n0,web,0.5,1024\n1,基盤,2,2048\n",
    "two files joined": "job,cpu,memory\nweb,0.5,1024\n\ufeffjob,cpu,memory\n基盤,2,2048\n",
    "units in cells": "job,cpu,memory\nweb,500m,1Ki\n基盤,2 cores,2 KiB\n",
    "units in the header": "job,cpu [millicores],memory (KiB)\nweb,500,1\n基盤,2000,2\n",
}


@pytest.mark.parametrize("block_bytes", [16, csv_file.BLOCK_BYTES])
@pytest.mark.parametrize("how", SAVED)
def test_a_file_reads_as_the_clean_one_however_it_is_saved(save, monkeypatch, how, block_bytes):
    monkeypatch.setattr(csv_file, "BLOCK_BYTES", block_bytes)
    table = save(SAVED[how])
    assert rows(table) == ROWS
    assert table.skipped == []


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (CLEAN + "Total,2.5,3072\n", "rows of totals left out: 1"),
        (CLEAN + "#db,1,512\n", "rows left out as comments, for starting with #: 1"),
        ("db,1,512\n" + CLEAN, "rows left out above the header: 1"),
    ],
)
def test_what_could_be_a_row_is_never_left_out_silently(save, content, reason):
    table = save(content)
    assert rows(table) == rows(table) == ROWS
    assert [each.reason for each in table.skipped] == [reason]


def test_windows_1252_is_read_and_called_a_guess(save):
    table = save("job,cpu\ncafé,1\n".encode("cp1252"))
    assert rows(table) == [("café", 1)]
    assert "read as Windows-1252" in table.skipped[0].reason


def test_commas_in_every_row_are_not_taken_for_the_separator(save):
    table = save("query;group;value\n" + "cpu{*};namespace:shop,pod:db;250 000 000,5\n" * 3)
    assert table.header == ["query", "group", "value"]


def test_pipes_in_cells_are_not_taken_for_the_separator(save):
    table = save("job,cpu,devices\n" + "web,1,0|1|2|3|4|5|6|7\n" * 3)
    assert table.header == ["job", "cpu", "devices"]


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (CLEAN + "db,1", 4, "the row has 2 of the header's 3 cells; is it cut off"),
        (CLEAN + "db,1,5,512\nx,1\n", 4, "the row has 4 cells and the header 3; put quotes"),
        (CLEAN + "db,1,5,\n", 4, "the row has 4 cells"),
        (CLEAN + '"db,1,512\nx,1,1\n', 4, "a quote opens here and never closes"),
        ('job,cpu,a,b\n"x,1,2,3\ny,1,2,3\nz",1,2,3\n', 2, "joins whole rows"),
        (CLEAN + '"db"x,1,512\n', 4, "text follows a closing quote"),
        ('Title\n\njob,cpu\n"a\nb",1\n\n# note\nc,lots\n', 8, "cpu: cannot read 'lots'"),
        ("Title\njob,cores\na,1\n", 2, "'cpu' is missing; it has job, cores"),
        ("job,cpu,CPU\na,1,2\n", 1, "columns 2 and 3 are both called 'cpu'"),
        ("", None, "the file is empty"),
        ("job,cpu\n", None, "the table has no rows"),
        (b"PK\x03\x04\x14\x00", None, "a workbook or a zip archive"),
        (b"\x7fELF\x02\x01\x01\x00\x00", None, "not text"),
        (b"PAR1 and no more", None, "the Parquet data is damaged or cut off"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], None, "the gzip data is damaged or cut off"),
        (CLEAN.encode("utf-16")[:-1], None, "text that is damaged or cut off"),
    ],
)
def test_a_fault_is_reported_with_its_line(save, content, line, cause):
    with pytest.raises(InputError, match=cause) as caught:
        rows(save(content))
    assert caught.value.line == line
    assert caught.value.file.endswith("table.csv")


def test_column_maps_other_names_and_keeps_their_unit(save):
    content = "Name,cpu,Asked,Mem (GiB)\nweb,99,1,2\n"
    table = save(content, columns={"job": "Name", "cpu": "asked", "memory": "Mem (GiB)"})
    assert rows(table) == [("web", 1, 2 * 2**30)]


def test_a_mapping_that_matches_nothing_is_reported(save):
    with pytest.raises(InputError, match="--column job=Task: no such column"):
        rows(save("name,cpu\na,1\n", columns={"job": "Task"}))
    table = save("job,cpu\na,1\n", columns={"memory": "RAM"})
    rows(table)
    assert table.skipped[0].reason == "--column memory=RAM: the file has no column 'RAM'"


def test_percent_is_never_taken_for_cores(save):
    with pytest.raises(InputError, match="the column is in percent"):
        rows(save("job,CPU (%)\na,50\n"))


@pytest.mark.parametrize("as_parquet", [False, True])
def test_gzip_on_standard_input_can_be_read_twice(monkeypatch, as_parquet):
    content = io.BytesIO(CLEAN.encode())
    if as_parquet:
        pl.read_csv(CLEAN.encode()).write_parquet(content)
    piped = io.BytesIO(gzip.compress(content.getvalue()))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped))
    table = TableFile("-")
    assert rows(table) == rows(table) == ROWS


def test_a_named_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[CLEAN.encode()], daemon=True).start()
    assert rows(TableFile(pipe)) == ROWS


def test_reading_at_once_has_a_limit(save, monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS_AT_ONCE", 1)
    with pytest.raises(InputError, match="has over 1 rows"):
        rows(save(CLEAN))


CELLS = st.text('ab1é字 ,;|\t"\n#', max_size=6).map(lambda text: f"x{text}y") | st.just("")


@settings(max_examples=150)
@given(
    written=st.lists(st.tuples(CELLS, CELLS, st.sampled_from(["", "\n", "# note\n"])), min_size=1),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    block_bytes=st.sampled_from([9, 50, 4096]),
)
def test_cells_and_lines_come_back_as_the_csv_module_wrote_them(
    tmp_path, monkeypatch, written, separator, quoting, line_end, block_bytes
):
    monkeypatch.setattr(csv_file, "BLOCK_BYTES", block_bytes)
    text, expected = io.StringIO(), []
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator="\n")
    writer.writerow(["job", "cpu", "user"])
    for number, (job, user, between) in enumerate(written):
        text.write(between)
        expected.append((text.getvalue().count("\n") + 1, job or None, number, user or None))
        writer.writerow([job, number, user])
    path = tmp_path / "table.csv"
    path.write_bytes(text.getvalue().replace("\n", line_end).encode())
    assert TableFile(path).read([*COLUMNS, TableColumn("user", "text")]).rows() == expected


def test_a_row_may_start_as_compressed_data_does(save):
    assert rows(save("job,cpu\nx^2,1\n")) == [("x^2", 1)]
