"""Alibaba's GPU traces of 2023 (openb) and 2025, whose rows are pods with three times."""

import polars as pl

from tonnage.model.job import JobLog
from tonnage.model.resources import GIB, MIB
from tonnage.model.tier_mapping import TierMapping
from tonnage.sources.jobs.builder import JobLogBuilder
from tonnage.sources.openb import read_pods
from tonnage.sources.tables.table import LINE, Column, Table

_TIMES = ("creation_time", "scheduled_time", "deletion_time")
_TIME_COLUMNS = [Column(name, "number", required=True) for name in _TIMES]
_CREATED, _SCHEDULED, _DELETED = map(pl.col, _TIMES)


def read_openb(table: Table, tiers: TierMapping) -> JobLog:
    builder = JobLogBuilder(table, tiers)
    pods = read_pods(table, [*_TIME_COLUMNS, Column("qos", "text")])
    pods = builder.leave_out(pods, _SCHEDULED.is_null(), "never scheduled, so with no duration")
    count = pl.col("num_gpu")
    builder.add(
        pods.select(
            LINE,
            *([pl.col("qos").alias("tier"), pl.col("qos").alias("class")] if "qos" in pods else []),
            job="name",
            submit=_CREATED,
            duration=_DELETED - _SCHEDULED,
            gpus=pl.when(count == 1).then(pl.col("gpu_milli") / 1000).otherwise(count),
            cpu=pl.col("cpu_milli") / 1000,
            memory=pl.col("memory_mib") * MIB,
            gpu_models="gpu_spec",
        )
    )
    return builder.finish()


def is_alibaba_2025(table: Table) -> bool:
    return {"instance_sn", "gpu_request"} <= set(table.header)


def read_alibaba_2025(table: Table) -> JobLog:
    amounts = [
        Column(f"{name}_request", "number", required=True) for name in ("cpu", "gpu", "memory")
    ]
    names = [Column(name, "text", required=True) for name in ("instance_sn", "role", "app_name")]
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
            duration=_DELETED.fill_null(trace_end) - _SCHEDULED.fill_null(0),
            gpus="gpu_request",
            cpu="cpu_request",
            memory=pl.col("memory_request") * GIB,
            user="app_name",
        )
    )
    return builder.finish()
