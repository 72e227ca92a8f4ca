"""Tables of pods to pack: openb pod lists, job tables, and plain lists of sizes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from tonnage.errors import InputError
from tonnage.model.job import MAX_CORES, MAX_MEMORY_BYTES
from tonnage.model.resources import MAX_GPUS, MIB, WHOLE_GPU
from tonnage.model.result import Skipped
from tonnage.model.wording import counted
from tonnage.sources import openb
from tonnage.sources.jobs import repeats, sacct, traces
from tonnage.sources.jobs.builder import TINY_MEMORY, is_tiny_memory
from tonnage.sources.jobs.formats import read_job_log
from tonnage.sources.jobs.job_table import CPU, GPUS, MEMORY, SUBMIT, unread_sizes
from tonnage.sources.tables.table import LINE, TableColumn, TableFile

MAX_PODS = 5_000_000

_AMOUNTS = {
    GPUS: MAX_GPUS,
    CPU: MAX_CORES,
    MEMORY: MAX_MEMORY_BYTES,
    TableColumn("gpu_memory", "bytes"): MAX_MEMORY_BYTES,
}
_NAME_COLUMNS = ("job", "pod", "name")


@dataclass(frozen=True)
class PodList:
    """Pods to pack, with what their reader left out or assumed."""

    #: From `pod_frame`, in order of arrival.
    pods: pl.DataFrame
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()


def pod_frame(names: pl.Series, gpu_models: Any = "", **amounts: Any) -> pl.DataFrame:
    """The columns of `packing.pool.Demands`, with `name` and `gpu_models` (joined by `|`).

    Each argument is a value per pod, or one for all.
    """
    stated = dict.fromkeys(("cpu", "memory", "gpus", "gpu_share", "gpu_memory"), 0) | amounts
    return pl.DataFrame({"name": names.cast(pl.String)}).with_columns(
        pl.lit(gpu_models, pl.String).alias("gpu_models"),
        *(pl.lit(amount).cast(pl.Float64).alias(name) for name, amount in stated.items()),
    )


def read_pod_list(table: TableFile) -> PodList:
    if openb.is_pod_list(table):
        listed = _from_openb(table)
    elif _is_job_log(table):
        listed = _from_jobs(table)
    else:
        listed = _from_sizes(table)
    if len(listed.pods) > MAX_PODS:
        raise InputError(f"has {len(listed.pods):,} pods; the limit is {MAX_PODS:,}", table.name)
    return listed


def _is_job_log(table: TableFile) -> bool:
    """A job log has no GPU memory, so a job table that states some is read as sizes."""
    if traces.find_dialect(table) or traces.is_alibaba_2025(table) or sacct.is_sacct(table):
        return True
    has_times = table.has(SUBMIT) and table.has(TableColumn("duration", "seconds"))
    return has_times and "gpu_memory" not in table.header


def _from_openb(table: TableFile) -> PodList:
    rows = _without_repeats(table, openb.read_pods(table), ["name"])
    pods = pod_frame(
        rows["name"],
        rows["gpu_spec"],
        cpu=rows["cpu_milli"],
        memory=rows["memory_mib"] * MIB,
        gpus=rows["num_gpu"],
        gpu_share=rows["gpu_milli"] / WHOLE_GPU,
    )
    return PodList(pods, tuple(table.skipped))


def _from_jobs(table: TableFile) -> PodList:
    log = read_job_log(table)
    pods = pod_frame(
        pl.int_range(1, len(log) + 1, eager=True) if log.ids is None else log.ids,
        pl.Series(log.gpu_models.names).gather(np.array(log.gpu_models.codes)),
        cpu=np.array(log.cpu_milli),
        memory=np.array(log.memory_bytes),
        gpus=log.gpu_milli / WHOLE_GPU,
    )
    note = "The jobs of a log all stay: `tonnage simulate` lets them end."
    return PodList(pods, log.skipped, (*log.notes, note))


def _from_sizes(table: TableFile) -> PodList:
    texts = [TableColumn(name, "text") for name in (*_NAME_COLUMNS, "namespace", "gpu_models")]
    if not any(map(table.has, _AMOUNTS)):
        cause = "no column gives the pods' gpus, cpu, memory or gpu_memory"
        raise InputError(f"{cause}; it has {', '.join(table.header)}", table.name)
    rows = table.read([*_AMOUNTS, *texts, SUBMIT])
    if "job" in rows and "submit" in rows:
        rows = _without_repeats(table, rows, ["job", "submit"])
    elif "pod" in rows:
        namespace = ["namespace"] if "namespace" in rows else []
        rows = _without_repeats(table, rows, ["pod", *namespace])
    blank = pl.all_horizontal(pl.col(each.name).is_null() for each in _AMOUNTS if each.name in rows)
    lines, rows = rows.filter(blank)[LINE], rows.filter(~blank)
    skipped = list(table.skipped)
    if len(lines):
        reason = f"{counted(len(lines), 'row')} with no size at all (first on line {lines[0]})"
        skipped.append(Skipped(table.name, reason))
    if "submit" in rows:
        rows = rows.sort("submit", nulls_last=True, maintain_order=True)
    gpus, cpu, memory, gpu_memory = (_amount(table, rows, column) for column in _AMOUNTS)
    names = [rows[name] for name in _NAME_COLUMNS if name in rows]
    unnamed = "line-" + rows[LINE].cast(pl.String)
    pods = pod_frame(
        names[0].fill_null(unnamed) if names else unnamed,
        rows["gpu_models"].fill_null("") if "gpu_models" in rows else "",
        cpu=(cpu * 1000).round(3).ceil(),
        memory=memory.ceil(),
        gpus=np.where(gpu_memory > 0, gpus.clip(1), gpus),
        gpu_share=np.where(gpus < 1, gpus, 0),
        gpu_memory=gpu_memory.ceil(),
    )
    notes = unread_sizes(table, [*_AMOUNTS, *texts])
    if ragged := ((gpus > 1) & (gpus != gpus.floor())).sum():
        where = f"{ragged:,} in {table.name}"
        notes.append(f"Fractions above one GPU are rounded up to whole GPUs ({where}).")
    if tiny := pods.filter(is_tiny_memory(pl.col("memory"))).height:
        notes.append(f"The table has {counted(tiny, 'row')} {TINY_MEMORY}.")
    return PodList(pods, tuple(skipped), tuple(notes))


def _without_repeats(table: TableFile, rows: pl.DataFrame, identity: list[str]) -> pl.DataFrame:
    if (tied := repeats.sharing_identity(rows, identity)).is_empty():
        return rows
    copies = repeats.later_copies(repeats.with_row_hashes(tied, table), identity, table.name)
    table.notes["rows left out for repeating an earlier one"] = len(copies)
    return rows.filter(~pl.col(LINE).is_in(copies[LINE].implode()))


def _amount(table: TableFile, rows: pl.DataFrame, column: TableColumn) -> pl.Series:
    if column.name not in rows:
        return pl.zeros(len(rows), eager=True)
    amounts = rows[column.name].fill_null(0)
    wrong = rows[LINE].filter(~amounts.is_between(0, _AMOUNTS[column]))
    if len(wrong):
        cause = f"{column.name} must be from 0 to {_AMOUNTS[column]:,.0f}"
        raise InputError(cause, table.name, wrong[0])
    return amounts
