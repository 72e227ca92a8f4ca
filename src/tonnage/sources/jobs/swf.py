"""The Standard Workload Format of the Parallel Workloads Archive: 18 numbers a line."""

import dataclasses
import re

import polars as pl

from tonnage.errors import InputError
from tonnage.model.job import JobLog
from tonnage.model.node import Node
from tonnage.model.resources import CPU, MEMORY, PODS, UNLIMITED
from tonnage.sources.jobs.builder import JobLogBuilder
from tonnage.sources.tables.table import LINE

_FIELDS = 18
_JOB, _SUBMIT, _WAIT, _RUN, _PROCESSORS = range(5)
_ASKED_PROCESSORS, _ASKED_TIME, _ASKED_KIB, _USER, _GROUP, _QUEUE = 7, 8, 9, 11, 12, 14
_STATUS = 10
#: A job that was checkpointed has a line for each part of its run, besides one for the whole.
_PARTIAL_STATUSES = [2.0, 3.0, 4.0]
_UNKNOWN = -1
_BATCH_LINES = 200_000

_ROW = re.compile(rf"^[ \t]*(?:-?[0-9.]+[ \t]+){{{_FIELDS - 1}}}-?[0-9.]+\s*$")
_MAX_PROCS = re.compile(r"^;\s*MaxProcs:\s*([1-9][0-9]{0,7})\s*$", re.MULTILINE)


def looks_like_swf(start: str) -> bool:
    rows = (line for line in start.splitlines() if line.strip()[:1] not in ("", ";"))
    return _ROW.match(next(rows, "")) is not None


def read_swf(text: str, source: str) -> JobLog:
    """A processor is a core. The header's MaxProcs gives the default nodes: one of that size."""
    builder = JobLogBuilder(source, spans_nodes=True)
    lines = pl.DataFrame({"text": text.splitlines()}).with_row_index(LINE, 1)
    lines = lines.filter(~pl.col("text").str.contains(r"^\s*(;|$)"))
    for batch in lines.iter_slices(_BATCH_LINES):
        rows = _rows(batch, source)
        partial = pl.col("status").is_in(_PARTIAL_STATUSES)
        builder.add(
            builder.leave_out(rows, partial, "of parts of jobs whose whole run has its own row")
        )
    log = builder.finish()
    if (processors := _MAX_PROCS.search(text)) is None:
        return log
    machine = Node("machine", {CPU: int(processors[1]) * 1000, MEMORY: UNLIMITED, PODS: UNLIMITED})
    return dataclasses.replace(log, nodes=(machine,))


def _rows(lines: pl.DataFrame, source: str) -> pl.DataFrame:
    words = pl.col("text").str.extract_all(r"\S+")
    rows = lines.select(LINE, fields=words.cast(pl.List(pl.Float64), strict=False))
    fields = pl.col("fields")
    wrong = rows.filter(
        (fields.list.len() != _FIELDS) | (fields.list.drop_nulls().list.len() != _FIELDS)
    )
    if len(wrong):
        cause = f"expected {_FIELDS} numbers, as in the Standard Workload Format"
        raise InputError(cause, source, wrong[LINE][0])

    def known(index: int) -> pl.Expr:
        return fields.list.get(index).replace(_UNKNOWN, None)

    def name(index: int) -> pl.Expr:
        return known(index).cast(pl.Int64, strict=False).cast(pl.String)

    processors = pl.coalesce(known(_PROCESSORS).replace(0, None), known(_ASKED_PROCESSORS), 1)
    return rows.select(
        LINE,
        name(_QUEUE).alias("class"),
        job=name(_JOB),
        submit=known(_SUBMIT),
        start=known(_SUBMIT) + known(_WAIT),
        duration=known(_RUN),
        estimate=known(_ASKED_TIME),
        cpu=processors,
        memory=known(_ASKED_KIB) * 1024 * processors,
        user=name(_USER),
        team=name(_GROUP),
        status=known(_STATUS),
    )
