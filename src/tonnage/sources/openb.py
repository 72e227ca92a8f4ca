"""Alibaba's openb trace (cluster-trace-gpu-v2023): a CSV file of nodes, and others of pods."""

from collections.abc import Sequence

import polars as pl

from tonnage.errors import InputError
from tonnage.model.node import MAX_NODES, Node
from tonnage.model.origin import Origin
from tonnage.model.resources import CPU, MEMORY, MIB, NVIDIA_GPU, PODS, UNLIMITED
from tonnage.model.selectors import GPU_MODEL, HOSTNAME
from tonnage.sources.tables.table import LINE, TableColumn, TableFile

_NODE_AMOUNTS = ("cpu_milli", "memory_mib", "gpu")
_POD_AMOUNTS = ("cpu_milli", "memory_mib", "num_gpu")
_MAX_AMOUNT = 10**9


def is_node_list(table: TableFile) -> bool:
    return {"sn", "cpu_milli"} <= set(table.header)


def is_pod_list(table: TableFile) -> bool:
    return {"cpu_milli", "num_gpu"} <= set(table.header)


def read_nodes(table: TableFile) -> list[Node]:
    amounts = [TableColumn(name, "number", required=True) for name in _NODE_AMOUNTS]
    frame = table.read(
        [TableColumn("sn", "text", required=True), *amounts, TableColumn("model", "text")]
    )
    if len(frame) > MAX_NODES:
        raise InputError(f"has {len(frame):,} nodes; the limit is {MAX_NODES:,}", table.name)
    _check_amounts(table, frame, _NODE_AMOUNTS)
    _refuse(table, frame, pl.col("sn").is_null(), "sn: the node has no name")
    _refuse(table, frame, ~pl.col("sn").is_first_distinct(), "sn: an earlier node has this name")
    return [
        Node(
            row["sn"],
            {
                CPU: int(row["cpu_milli"]),
                MEMORY: int(row["memory_mib"]) * MIB,
                NVIDIA_GPU: int(row["gpu"]),
                PODS: UNLIMITED,
            },
            {HOSTNAME: row["sn"]} | ({GPU_MODEL: row["model"]} if row.get("model") else {}),
            origin=Origin(table.name),
        )
        for row in frame.iter_rows(named=True)
    ]


def read_pods(table: TableFile, extra: Sequence[TableColumn] = ()) -> pl.DataFrame:
    """The pods in file order, with `LINE` and those of the `extra` columns that the file has.

    The columns are `name`, `cpu_milli`, `memory_mib`, `num_gpu`, `gpu_milli` (of each GPU) and
    `gpu_spec` (the allowed models joined by `|`, or empty for any).
    """
    amounts = [TableColumn(name, "number", required=True) for name in _POD_AMOUNTS]
    optional = [TableColumn("gpu_milli", "number"), TableColumn("gpu_spec", "text")]
    frame = table.read([TableColumn("name", "text", required=True), *amounts, *optional, *extra])
    _check_amounts(table, frame, _POD_AMOUNTS)
    _refuse(table, frame, pl.col("name").is_null(), "name: the pod has no name")
    gpus, milli = pl.col("num_gpu"), pl.col("gpu_milli")
    whole = (gpus > 0) * 1000.0
    frame = frame.with_columns(
        gpu_milli=milli.fill_null(whole) if "gpu_milli" in frame else whole,
        gpu_spec=pl.col("gpu_spec").fill_null("") if "gpu_spec" in frame else pl.lit(""),
    )
    cause = "gpu_milli must be from 1 to 1000 for a pod with GPUs"
    _refuse(table, frame, (gpus > 0) & ~milli.is_between(1, 1000), cause)
    _refuse(table, frame, (gpus == 0) & (milli != 0), "gpu_milli must be 0 where num_gpu is 0")
    return frame


def _check_amounts(table: TableFile, frame: pl.DataFrame, names: Sequence[str]) -> None:
    for name in names:
        amount = pl.col(name)
        valid = amount.is_between(0, _MAX_AMOUNT) & (amount == amount.floor())
        cause = f"{name} must be a whole number from 0 to {_MAX_AMOUNT:,}"
        _refuse(table, frame, ~valid.fill_null(False), cause)


def _refuse(table: TableFile, frame: pl.DataFrame, wrong: pl.Expr, cause: str) -> None:
    lines = frame.filter(wrong)[LINE]
    if len(lines):
        raise InputError(cause, table.name, lines[0])
