"""Published job traces: Helios, NREL's Eagle, and Alibaba's of 2023 (openb) and 2025."""

from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from tonnage.model.job import JobLog
from tonnage.model.resources import GIB, MIB
from tonnage.model.tier_mapping import TierMapping
from tonnage.sources.jobs.builder import JobLogBuilder
from tonnage.sources.openb import read_pods
from tonnage.sources.tables.table import LINE, Kind, TableColumn, TableFile

_KINDS: dict[str, Kind] = {"submit": "seconds", "duration": "seconds", "estimate": "seconds"}
_KINDS |= {"start": "seconds", "gpus": "number", "cpu": "number"}
_IDENTIFYING = ("submit", "duration", "gpus")

_TIMES = ("creation_time", "scheduled_time", "deletion_time")
_TIME_COLUMNS = [TableColumn(name, "number", required=True) for name in _TIMES]
_CREATED, _SCHEDULED, _DELETED = map(pl.col, _TIMES)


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
        | {"cpu": "cpu_num", "user": "user", "team": "vc", "start": "start_time"}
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
        | {"team": "account", "class": "partition", "start": "start_time"},
        arrays_share_ids=True,
    ),
)


def find_dialect(table: TableFile) -> Dialect | None:
    header = set(table.header)
    return next((d for d in _DIALECTS if {d.titles[n] for n in _IDENTIFYING} <= header), None)


def read_trace(table: TableFile, dialect: Dialect) -> JobLog:
    kinds = _KINDS.copy()
    if dialect.submit_in_microseconds:
        kinds["submit"] = "number"
    columns = [
        TableColumn(
            title,
            kinds.get(name, "text"),
            holds_dates=title.endswith("_time") and name != "duration",
        )
        for name, title in dialect.titles.items()
    ]
    builder = JobLogBuilder(table, spans_nodes=True, arrays_share_ids=dialect.arrays_share_ids)
    for batch in table.batches(columns):
        rows = batch.rename({title: name for name, title in dialect.titles.items()}, strict=False)
        if dialect.submit_in_microseconds:
            rows = rows.with_columns(pl.col("submit") / 1e6)
        builder.add(rows)
    return builder.finish()


def read_openb(table: TableFile, tiers: TierMapping) -> JobLog:
    builder = JobLogBuilder(table, tiers)
    pods = read_pods(table, [*_TIME_COLUMNS, TableColumn("qos", "text")])
    pods = builder.leave_out(pods, _SCHEDULED.is_null(), "never scheduled, so with no duration")
    count = pl.col("num_gpu")
    builder.add(
        pods.select(
            LINE,
            *([pl.col("qos").alias("tier"), pl.col("qos").alias("class")] if "qos" in pods else []),
            job="name",
            submit=_CREATED,
            start=_SCHEDULED,
            duration=_DELETED - _SCHEDULED,
            gpus=pl.when(count == 1).then(pl.col("gpu_milli") / 1000).otherwise(count),
            cpu=pl.col("cpu_milli") / 1000,
            memory=pl.col("memory_mib") * MIB,
            gpu_models="gpu_spec",
        )
    )
    return builder.finish()


def is_alibaba_2025(table: TableFile) -> bool:
    return {"instance_sn", "gpu_request"} <= set(table.header)


def read_alibaba_2025(table: TableFile) -> JobLog:
    amounts = [
        TableColumn(f"{name}_request", "number", required=True) for name in ("cpu", "gpu", "memory")
    ]
    names = [
        TableColumn(name, "text", required=True) for name in ("instance_sn", "role", "app_name")
    ]
    rows = table.read([*names, *amounts, *_TIME_COLUMNS])
    builder = JobLogBuilder(table)
    builder.notes.append("RDMA, disk and the limit of instances per node are not modelled")
    never_ran = _SCHEDULED.is_null() & _CREATED.is_not_null()
    rows = builder.leave_out(rows, never_ran, "never scheduled, so with no duration")
    builder.remark(rows, _CREATED.is_null(), "from before the trace, submitted at its start")
    builder.remark(rows, _DELETED.is_null(), "that outlived the trace, ended at its end")
    trace_end = pl.max_horizontal(pl.col(*_TIMES).max())
    builder.add(
        rows.select(
            LINE,
            pl.col("role").alias("class"),
            job="instance_sn",
            submit=_CREATED.fill_null(0),
            start=pl.when(_CREATED.is_not_null()).then(_SCHEDULED),
            duration=_DELETED.fill_null(trace_end) - _SCHEDULED.fill_null(0),
            gpus="gpu_request",
            cpu="cpu_request",
            memory=pl.col("memory_request") * GIB,
            user="app_name",
        )
    )
    return builder.finish()
