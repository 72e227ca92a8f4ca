"""Turns batches of rows in the job table's columns into a `JobLog`, counting what is unusable."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import DTypeLike, NDArray

from tonnage.errors import InputError
from tonnage.model.job import (
    MAX_CORES,
    MAX_JOBS,
    MAX_MEMORY_BYTES,
    MAX_SECONDS,
    NO_ESTIMATE,
    NO_START,
    SECOND_US,
    Categories,
    JobLog,
    constant,
)
from tonnage.model.resources import MAX_GPUS, WHOLE_GPU
from tonnage.model.result import Skipped
from tonnage.model.tier import DEFAULT_TIER
from tonnage.model.tier_mapping import DEFAULT_MAPPING, TierMapping, unknown_tier
from tonnage.model.units import DAY_SECONDS
from tonnage.model.wording import counted
from tonnage.sources.jobs import repeats
from tonnage.sources.outliers import usual_span
from tonnage.sources.tables.table import LINE, TableFile

_LARGEST = {
    "submit": MAX_SECONDS,
    "duration": MAX_SECONDS,
    "gpus": MAX_GPUS,
    "cpu": MAX_CORES,
    "memory": MAX_MEMORY_BYTES,
}
TINY_MEMORY = "with under 64Ki of memory: a bare number is bytes, so write 16Gi for gibibytes"
#: An Int32 column: each row's index into `JobLog.pods`.
POD = "pod_index"
_TEXT = ("user", "team", "class", "gpu_models", "queue")
#: sacct lists a job that still ran in the period asked for, though it was submitted long before.
_OUTLIER_GAP_US = 180 * int(DAY_SECONDS) * SECOND_US


class JobLogBuilder:
    """A job log under construction, from frames with the job table's columns and `LINE`.

    Times are Float64 seconds, `cpu` is cores and `memory` is bytes. `start` is as recorded. A log
    that `lists_stages` may have one run of a job several times, and the longest counts.
    """

    def __init__(
        self,
        source: str | TableFile,
        tiers: TierMapping = DEFAULT_MAPPING,
        *,
        spans_nodes: bool = False,
        arrays_share_ids: bool = False,
        lists_stages: bool = False,
    ) -> None:
        self._table = source if isinstance(source, TableFile) else None
        self.source = source.name if isinstance(source, TableFile) else source
        self._tier_mapping = tiers
        self.notes: list[str] = []
        self._spans_nodes = spans_nodes
        self._arrays_share_ids = arrays_share_ids
        self._lists_stages = lists_stages
        self._count = 0
        self._ids: list[pl.Series] = []
        self._parts: defaultdict[str, list[NDArray[Any]]] = defaultdict(list)
        self._codes: defaultdict[str, dict[str, int]] = defaultdict(dict)
        #: For each remark, how many rows it concerns and the line of the first.
        self._left_out: dict[str, tuple[int, int | None]] = {}
        self._adjusted: dict[str, tuple[int, int | None]] = {}

    def leave_out(self, rows: pl.DataFrame, where: pl.Expr, reason: str) -> pl.DataFrame:
        """The rows without those that match. `reason` follows "3 rows"."""
        matches = where.fill_null(False)
        return rows.filter(~matches) if _tally(self._left_out, rows, matches, reason) else rows

    def remark(self, rows: pl.DataFrame, where: pl.Expr, assumption: str) -> None:
        """Count rows that are kept under an assumption, which follows "3 rows"."""
        _tally(self._adjusted, rows, where.fill_null(False), assumption)

    def add(self, rows: pl.DataFrame) -> None:
        rows = self._usable(rows)
        if rows.is_empty():
            return
        self._count += len(rows)
        if self._count > MAX_JOBS:
            raise InputError(f"has over {MAX_JOBS:,} jobs; pass a shorter period", self.source)
        numbers = rows.select(self._numbers(rows))
        for name in numbers.columns:
            self._parts[name].append(numbers[name].to_numpy())
        for name in _TEXT:
            if name in rows:
                self._parts[name].append(self._encode(rows[name]))
        if "tier" in rows:
            self._parts["tier"].append(self._tiers(rows))
        self._parts[LINE].append(rows[LINE].fill_null(0).cast(pl.UInt32).to_numpy())
        if POD in rows:
            self._parts[POD].append(rows[POD].to_numpy())
        if "job" in rows:
            self._ids.append(rows["job"].fill_null(""))

    def finish(self, skipped: Iterable[Skipped] = ()) -> JobLog:
        if not self._count:
            reasons = _sentences(self._left_out)
            raise InputError("; ".join(["has no usable jobs", *reasons]), self.source)
        starts = self._optional("start")
        log = JobLog(
            source=self.source,
            ids=pl.concat(self._ids) if self._ids else None,
            submit_us=self._column("submit", 0, np.int64),
            duration_us=self._column("duration", 0, np.int64),
            estimate_us=self._column("estimate", NO_ESTIMATE, np.int64),
            gpu_milli=self._column("gpus", 0, np.int32),
            cpu_milli=self._column("cpu", 0, np.int64),
            memory_bytes=self._column("memory", 0, np.int64),
            tier=self._column("tier", DEFAULT_TIER, np.uint8),
            user=self._categories("user"),
            team=self._categories("team"),
            job_class=self._categories("class"),
            gpu_models=self._categories("gpu_models"),
            priority=self._optional("priority"),
            queue=self._categories("queue") if "queue" in self._parts else None,
            start_us=None if starts is None or (starts == NO_START).all() else starts,
            pod=self._optional(POD),
            spans_nodes=self._spans_nodes,
            notes=(*self.notes, *_sentences(self._adjusted)),
        )
        rows = pl.DataFrame({LINE: self._column(LINE, 0, np.uint32), "submit": log.submit_us})
        if self._lists_stages:
            rows = rows.with_columns(start=starts)
        rows = rows.with_row_index("row")
        if not (in_order := bool(np.all(log.submit_us[:-1] <= log.submit_us[1:]))):
            rows = rows.sort("submit", maintain_order=True)
        rows = self._without_outliers(self._without_repeats(rows, log))
        if not in_order or len(rows) < len(log):
            log = log.take(rows["row"].to_numpy().astype(np.intp))
        left_out = [Skipped(self.source, reason) for reason in _sentences(self._left_out)]
        of_table = self._table.skipped if self._table else []
        return dataclasses.replace(log, skipped=(*skipped, *of_table, *left_out))

    def _without_repeats(self, rows: pl.DataFrame, log: JobLog) -> pl.DataFrame:
        """A job is its id and its submit time, since ids are used again. `rows` are sorted."""
        if log.ids is None:
            return rows
        submit = pl.col("submit")
        tied = rows.filter((submit == submit.shift(1)) | (submit == submit.shift(-1)))
        tied = tied.with_columns(job=log.ids.gather(tied["row"]))
        identity = [name for name in ("job", "submit", "start") if name in tied]
        if (tied := repeats.sharing_identity(tied, identity)).is_empty():
            return rows
        jobs = log.take(tied["row"].to_numpy().astype(np.intp))
        if "start" in tied:
            longest = tied.sort(pl.lit(jobs.duration_us), descending=True, maintain_order=True)
            copies = longest.filter(~pl.struct(identity).is_first_distinct())
        elif self._table is None:
            sizes = (jobs.duration_us, jobs.gpu_milli, jobs.cpu_milli, jobs.memory_bytes)
            tied = tied.with_columns(hash=pl.DataFrame(np.column_stack(sizes)).hash_rows())
            copies = repeats.later_copies(tied, identity, self.source)
        elif self._arrays_share_ids:
            copies = repeats.later_array_copies(
                repeats.with_row_hashes(tied, self._table), identity
            )
        else:
            tied = repeats.with_row_hashes(tied, self._table)
            copies = repeats.later_copies(tied, identity, self.source)
        is_copy = pl.col("row").is_in(copies["row"].implode())
        return self.leave_out(rows, is_copy, "of jobs that are listed more than once")

    def _without_outliers(self, rows: pl.DataFrame) -> pl.DataFrame:
        first, last = usual_span(rows["submit"].to_numpy(), _OUTLIER_GAP_US)
        reason = "with a submit time far from all the others"
        return self.leave_out(rows, ~pl.col("submit").is_between(first, last), reason)

    def _usable(self, rows: pl.DataFrame) -> pl.DataFrame:
        for name in ("submit", "duration"):
            rows = self.leave_out(rows, pl.col(name).is_null(), f"with no {name}")
        for name, largest in _LARGEST.items():
            if name in rows:
                value = pl.col(name)
                rows = self.leave_out(rows, value < 0, f"with a negative {name}")
                # Polars orders NaN above every number.
                rows = self.leave_out(rows, value > largest, f"with {name} out of range")
        return rows

    def _numbers(self, rows: pl.DataFrame) -> list[pl.Expr]:
        columns = [_microseconds(pl.col(name)) for name in ("submit", "duration")]
        if "estimate" in rows:
            estimate = pl.col("estimate")
            usable = estimate.is_between(0, MAX_SECONDS)
            self.remark(rows, ~usable, "with an estimate out of range, which is ignored")
            columns.append(_microseconds(pl.when(usable).then(estimate)).fill_null(NO_ESTIMATE))
        if "start" in rows:
            possible = pl.col("start").is_between(pl.col("submit"), MAX_SECONDS)
            self.remark(rows, ~possible, "with a start before the submit time, which is ignored")
            columns.append(_microseconds(pl.when(possible).then("start")).fill_null(NO_START))
        if "priority" in rows:
            columns.append(pl.col("priority").fill_nan(0).fill_null(0).clip(-(2**53), 2**53))
        if "gpus" in rows:
            milli = _thousandths(pl.col("gpus"))
            ragged = (milli > WHOLE_GPU) & (milli % WHOLE_GPU != 0)
            self.remark(rows, ragged, "with a fraction above one GPU, rounded up to whole GPUs")
            whole = milli + (WHOLE_GPU - milli % WHOLE_GPU)
            columns.append(pl.when(ragged).then(whole).otherwise(milli).cast(pl.Int32))
        if "cpu" in rows:
            columns.append(_thousandths(pl.col("cpu")))
        if "memory" in rows:
            self.remark(rows, is_tiny_memory(pl.col("memory")), TINY_MEMORY)
            columns.append(pl.col("memory").fill_null(0).ceil().cast(pl.Int64))
        return columns

    def _encode(self, cells: pl.Series) -> NDArray[np.int32]:
        codes, text = self._codes[cells.name], cells.fill_null("")
        names = text.unique(maintain_order=True).to_list()
        return _recode(text, names, [codes.setdefault(name, len(codes)) for name in names])

    def _tiers(self, rows: pl.DataFrame) -> NDArray[np.uint8]:
        text = rows["tier"].fill_null("")
        self.remark(rows, pl.lit(text) == "", f"with no tier, taken as {DEFAULT_TIER.label}")
        names, tiers = text.unique(maintain_order=True).to_list(), []
        for name in names:
            tier = self._tier_mapping.of_text(name) if name else DEFAULT_TIER
            if tier is None:
                raise InputError(
                    unknown_tier(name), self.source, rows.filter(text == name)[LINE][0]
                )
            tiers.append(int(tier))
        return _recode(text, names, tiers).astype(np.uint8)

    def _column(self, name: str, default: int, dtype: DTypeLike) -> NDArray[Any]:
        parts = self._parts.pop(name, None)
        return np.concatenate(parts) if parts else constant(default, self._count, dtype)

    def _optional(self, name: str) -> NDArray[Any] | None:
        return np.concatenate(self._parts.pop(name)) if name in self._parts else None

    def _categories(self, name: str) -> Categories:
        return Categories(self._column(name, 0, np.int32), tuple(self._codes[name]) or ("",))


def is_tiny_memory(memory_bytes: pl.Expr) -> pl.Expr:
    return memory_bytes.is_between(0, 2**16, closed="none")


def _microseconds(seconds: pl.Expr) -> pl.Expr:
    return (seconds * SECOND_US).round().cast(pl.Int64)


def _thousandths(amount: pl.Expr) -> pl.Expr:
    """Rounded up as Kubernetes does, once the float's own error is gone."""
    return (amount.fill_null(0) * 1000).round(3).ceil().cast(pl.Int64)


def _recode(text: pl.Series, names: Sequence[str], codes: Sequence[int]) -> NDArray[np.int32]:
    positions = text.cast(pl.Enum(names)).to_physical().to_numpy()
    return np.array(codes, np.int32).take(positions)


def _tally(
    tallies: dict[str, tuple[int, int | None]], rows: pl.DataFrame, where: pl.Expr, remark: str
) -> int:
    lines = rows.select(pl.col(LINE).filter(where))[LINE]
    if len(lines):
        count, first = tallies.get(remark, (0, lines.sort()[0] or None))
        tallies[remark] = count + len(lines), first
    return len(lines)


def _sentences(tallies: dict[str, tuple[int, int | None]]) -> list[str]:
    return [
        f"{counted(count, 'row')} {remark}"
        + ("" if line is None else f" ({'line' if count == 1 else 'first on line'} {line})")
        for remark, (count, line) in tallies.items()
    ]
