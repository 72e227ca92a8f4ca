"""A job log's columns, as the engine and as Polars take them.

A column that is the same for every job is held once.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import DTypeLike, NDArray

from tonnage.engine.kernel import Ints, Longs
from tonnage.model.job import NO_ESTIMATE, SECOND_US, Categories, JobLog, constant, is_constant
from tonnage.model.resources import WHOLE_GPU
from tonnage.model.tier import TIER_NAMES

_MAX_TABLE = 2**22


def teams_of(log: JobLog) -> Categories:
    """In a log with no teams, each user is one."""
    return log.team if log.team.stated else log.user


def priorities_of(log: JobLog) -> NDArray[np.float64]:
    """In a log with no priorities, the tiers stand for them."""
    return log.tier.astype(np.float64) if log.priority is None else log.priority


def amount_columns(log: JobLog) -> list[NDArray[Any]]:
    return [log.cpu_milli, log.memory_bytes, log.gpu_milli]


def last_end_us(log: JobLog) -> int:
    """When the last job would end if none waited."""
    return int((log.submit_us + log.duration_us).max())


def for_engine(column: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """The column made writable and contiguous, or Numba would compile the loop again for it."""
    return np.require(column[:1] if is_constant(column) else column, dtype, ["C", "W"])


def look_up(table: NDArray[Any], codes: NDArray[Any]) -> NDArray[Any]:
    """`table[codes]`, which stays constant if the codes are."""
    if is_constant(codes):
        return constant(table[codes[0]], len(codes), table.dtype)
    return table.take(codes)


def combinations(columns: Sequence[NDArray[Any]], count: int) -> tuple[Ints, NDArray[np.intp]]:
    """Number the distinct rows of whole numbers: each row's number, and an example of each."""
    codes: Ints = constant(0, count, np.int32)
    distinct = 1
    for column in columns:
        if is_constant(column) or not count:
            continue
        numbered, values = _numbered(column)
        if distinct > 1 and values > 1:
            codes, distinct = _numbered(codes * np.int64(values) + numbered)
        elif values > 1:
            codes, distinct = numbered, values
    examples = np.zeros(min(distinct, count), np.intp)
    if distinct > 1:
        examples[codes] = np.arange(count, dtype=np.int32)
    return codes, examples


def _numbered(column: NDArray[Any]) -> tuple[Ints, int]:
    """Each value's position among the distinct ones, and how many those are."""
    if column.min() >= 0 and (largest := int(column.max())) < _MAX_TABLE:
        present = np.zeros(largest + 1, np.bool_)
        present[column] = True
        positions = np.cumsum(present, dtype=np.int32) - 1
        return positions.take(column), int(positions[-1]) + 1
    values = np.unique(column)
    return np.searchsorted(values, column).astype(np.int32), len(values)


def job_ids(log: JobLog) -> pl.Series:
    ids = pl.int_range(1, len(log) + 1, eager=True) if log.ids is None else log.ids
    return ids.cast(pl.String).alias("job")


def job_frame(log: JobLog) -> pl.DataFrame:
    """The job table's columns, in seconds, cores and bytes."""
    estimates = np.where(log.estimate_us == NO_ESTIMATE, np.nan, log.estimate_us / SECOND_US)
    return pl.DataFrame(
        {
            "job": job_ids(log),
            "submit": log.submit_us / SECOND_US,
            "duration": log.duration_us / SECOND_US,
            "estimate": pl.Series(estimates, nan_to_null=True),
            "gpus": log.gpu_milli / WHOLE_GPU,
            "cpu": log.cpu_milli / 1000,
            "memory": log.memory_bytes.copy(),
            "tier": _text(Categories(log.tier, TIER_NAMES)),
            "user": _text(log.user),
            "team": _text(log.team),
            "class": _text(log.job_class),
            "queue": _text(log.queue or Categories.blank(len(log))),
            "priority": np.zeros(len(log)) if log.priority is None else log.priority.copy(),
        }
    )


def _text(column: Categories) -> pl.Series:
    return pl.Series(column.names, dtype=pl.String).gather(column.codes.copy())


def outcome_frame(log: JobLog, start_us: Longs, end_us: Longs, evictions: Ints) -> pl.DataFrame:
    """What `--jobs-out` writes. A job that never started has no start and no end."""
    times = {"submit": log.submit_us, "start": start_us, "end": end_us}
    frame = pl.DataFrame({"job": job_ids(log), **times, "preemptions": evictions})
    microseconds = pl.col(*times)
    return frame.with_columns(pl.when(microseconds >= 0).then((microseconds + 500) // 1000 / 1000))
