"""Published traces whose rows are jobs under other column names: Helios and NREL's Eagle."""

from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from tonnage.model.job import JobLog
from tonnage.sources.jobs.builder import JobLogBuilder
from tonnage.sources.tables.table import Column, Kind, Table

_KINDS: dict[str, Kind] = {"submit": "seconds", "duration": "seconds", "estimate": "seconds"}
_KINDS |= {"gpus": "number", "cpu": "number"}
_IDENTIFYING = ("submit", "duration", "gpus")


class Dialect(NamedTuple):
    """How one published trace names its columns."""

    #: The job table's name for a column, and the trace's.
    titles: Mapping[str, str]
    submit_in_microseconds: bool = False
    arrays_share_ids: bool = False


_DIALECTS = (
    # Helios as published.
    Dialect(
        {"job": "job_id", "submit": "submit_time", "duration": "duration", "gpus": "gpu_num"}
        | {"cpu": "cpu_num", "user": "user", "team": "vc"}
    ),
    # Two conversions of it. The second's `walltime_limit_s` copies the duration: it is no estimate.
    Dialect(
        {"job": "job_id", "submit": "arrival_s", "duration": "service_sec", "gpus": "gpu_count"}
    ),
    Dialect(
        {"job": "job_id", "submit": "submit_time", "duration": "duration_s", "gpus": "num_chips"}
        | {"user": "user", "team": "tenant", "class": "class"},
        submit_in_microseconds=True,
    ),
    # Eagle.
    Dialect(
        {"job": "job_id", "submit": "submit_time", "duration": "run_time", "gpus": "gpus_req"}
        | {"cpu": "processors_req", "estimate": "wallclock_req", "user": "user"}
        | {"team": "account", "class": "partition"},
        arrays_share_ids=True,
    ),
)


def find_dialect(table: Table) -> Dialect | None:
    header = set(table.header)
    return next((d for d in _DIALECTS if {d.titles[n] for n in _IDENTIFYING} <= header), None)


def read_trace(table: Table, dialect: Dialect) -> JobLog:
    kinds = _KINDS.copy()
    if dialect.submit_in_microseconds:
        kinds["submit"] = "number"
    columns = [
        Column(title, kinds.get(name, "text"), holds_dates=title == "submit_time")
        for name, title in dialect.titles.items()
    ]
    builder = JobLogBuilder(table, spans_nodes=True, arrays_share_ids=dialect.arrays_share_ids)
    for batch in table.batches(columns):
        rows = batch.rename({title: name for name, title in dialect.titles.items()}, strict=False)
        if dialect.submit_in_microseconds:
            rows = rows.with_columns(pl.col("submit") / 1e6)
        builder.add(rows)
    return builder.finish()
