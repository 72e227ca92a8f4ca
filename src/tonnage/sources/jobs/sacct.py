"""The output of Slurm's `sacct --parsable2`."""

import dataclasses

import polars as pl

from tonnage.errors import InputError
from tonnage.model.job import JobLog
from tonnage.model.resources import MIB
from tonnage.sources.jobs.builder import JobLogBuilder
from tonnage.sources.jobs.job_table import SUBMIT
from tonnage.sources.tables.table import LINE, TableColumn, TableFile

COMMAND = (
    "sacct --allusers --allocations --duplicates --parsable2 --starttime DATE --format "
    "JobID,User,Account,Partition,State,Submit,Eligible,Start,Elapsed,Timelimit,ReqTRES,AllocTRES"
)

_FIELDS = ("jobid", "jobidraw", "user", "account", "partition", "state", "elapsed")
_FIELDS_OF_SIZE = ("alloctres", "reqtres", "allocgres", "reqgres", "reqmem", "nnodes")
_CPU_FIELDS = ("alloccpus", "ncpus", "reqcpus")
_TEXT = (*_FIELDS, *_FIELDS_OF_SIZE, *_CPU_FIELDS, "timelimit")
_NO_LIMIT = ("unlimited", "partition_limit", "invalid")
_COLUMNS = [
    *(TableColumn(name, "text") for name in _TEXT),
    *(
        TableColumn(name, "number", empty_words=_NO_LIMIT)
        for name in ("elapsedraw", "timelimitraw", "restarts")
    ),
    *(
        SUBMIT._replace(name=name, empty_words=("unknown",))
        for name in ("submit", "eligible", "start", "end")
    ),
]
_CLOCK = r"^(?:(?<d>\d+)-)?(?:(?<h>\d+):)?(?<m>\d+):(?<s>\d+(?:\.\d+)?)$"
_JOB = pl.coalesce("jobid", "jobidraw")
_POWERS = {suffix: 1024.0**power for power, suffix in enumerate("KMGTP", 1)}


def is_sacct(table: TableFile) -> bool:
    header = set(table.header)
    return bool(header & {"jobid", "jobidraw"}) and not table.has(
        TableColumn("duration", "seconds")
    )


def read_sacct(table: TableFile) -> JobLog:
    header = set(table.header)
    if "submit" not in header or not (
        header & {"elapsed", "elapsedraw"} or {"start", "end"} <= header
    ):
        raise InputError(f"Submit and Elapsed are needed; run: {COMMAND}", table.name)
    table.ignore_quotes()
    builder = JobLogBuilder(table, spans_nodes=True, lists_stages=True)
    parts = []
    for batch in table.batches(_COLUMNS):
        absent = [
            pl.lit(None, pl.String if each.kind == "text" else pl.Float64).alias(each.name)
            for each in _COLUMNS
            if each.name not in batch
        ]
        rows = _jobs_only(builder, batch.with_columns(absent), has_start="start" in batch)
        _check_readable(rows, table.name)
        cpu = pl.coalesce(_amount(_tres("cpu"), 1), *(_amount(pl.col(n), 1) for n in _CPU_FIELDS))
        parts.append(
            rows.select(
                LINE,
                "submit",
                "eligible",
                "restarts",
                "user",
                "start",
                pl.col("partition").alias("class"),
                job=_JOB,
                team="account",
                duration=_duration(),
                estimate=pl.coalesce(_seconds("timelimit"), pl.col("timelimitraw") * 60),
                cpu=cpu,
                memory=_memory(cpu),
                gpus=_gpus(),
                gpu_models=_gpu_types("reqtres" if "reqtres" in header else "alloctres"),
            )
        )
    if parts:
        builder.add(_from_when_ready(builder, pl.concat(parts)))
    log = builder.finish()
    held = "without Eligible, waits include time held or behind other jobs"
    notes = log.notes if "eligible" in header else (*log.notes, held)
    return dataclasses.replace(log, scheduler="slurm", notes=notes)


def _jobs_only(builder: JobLogBuilder, rows: pl.DataFrame, *, has_start: bool) -> pl.DataFrame:
    is_step = _JOB.str.contains(".", literal=True)
    rows = builder.leave_out(rows, is_step, "of steps, which run inside their jobs")
    state = pl.col("state").fill_null("")
    unstarted = state.str.contains("^(PENDING|CANCELLED)") | (pl.col("start").is_null() & has_start)
    never_ran = unstarted & (_duration().fill_null(0) == 0)
    rows = builder.leave_out(rows, never_ran, "of jobs that never started")
    builder.remark(rows, state == "RUNNING", "of jobs still running, taken to end when sacct ran")
    return rows


def _from_when_ready(builder: JobLogBuilder, rows: pl.DataFrame) -> pl.DataFrame:
    """A job waits from when it is eligible, and if requeued from the end of its last run."""
    submit, start, job = map(pl.col, ("submit", "start", "job"))
    follows = (job == job.shift(1)) & (start > start.shift(1))
    last_end = pl.when(follows).then((start + pl.col("duration")).shift(1))
    ready = pl.min_horizontal(pl.max_horizontal(submit, "eligible", last_end), start)
    builder.remark(rows, ready > submit, "held or requeued, which wait from when they could start")
    unlisted = (pl.col("restarts") > 0) & ~job.is_duplicated()
    builder.remark(rows, unlisted, "of requeued jobs whose earlier runs need sacct --duplicates")
    return rows.with_columns(submit=pl.when(ready > submit).then(ready).otherwise(submit))


def _gpu_types(field: str) -> pl.Expr:
    """What a job was given stands in for what it asked, where the log lacks that."""
    typed = pl.col(field).str.extract_all(r"gres/gpu:[^=,]+")
    types = typed.list.eval(pl.element().str.strip_prefix("gres/gpu:")).list.join("|")
    older = pl.coalesce("reqgres", "allocgres").str.extract(r"gpu:([^:,]+):\d")
    return pl.coalesce(types.replace("", None), older)


def _check_readable(rows: pl.DataFrame, file: str) -> None:
    readings = {name: _seconds(name) for name in ("elapsed", "timelimit")}
    readings |= {name: _amount(pl.col(name), 1) for name in (*_CPU_FIELDS, "reqmem")}
    for name, reading in readings.items():
        stated = ~pl.col(name).str.to_lowercase().is_in(_NO_LIMIT)
        if len(wrong := rows.filter(stated & reading.is_null())):
            raise InputError(f"{name}: cannot read {wrong[name][0][:60]!r}", file, wrong[LINE][0])


def _number(text: pl.Expr) -> pl.Expr:
    return text.cast(pl.Float64, strict=False)


def _seconds(field: str) -> pl.Expr:
    """From `[days-][hours:]minutes:seconds`. Null for words such as UNLIMITED."""
    parts = pl.col(field).str.extract_groups(_CLOCK)
    days, hours, minutes, seconds = (_number(parts.struct.field(name)) for name in "dhms")
    return ((days.fill_null(0) * 24 + hours.fill_null(0)) * 60 + minutes) * 60 + seconds


def _duration() -> pl.Expr:
    return pl.coalesce("elapsedraw", _seconds("elapsed"), pl.col("end") - pl.col("start"))


def _amount(text: pl.Expr, bare_unit: float) -> pl.Expr:
    """Slurm's suffixes are powers of 1024. ReqMem may end in `c`, `n` or `?`.

    A bare `1.000` is not read, since it may be a spreadsheet's thousand.
    """
    pattern = r"^(\d+(?:\.\d+)?)([KMGTP]?)[cn?]?$"
    unit = text.str.extract(pattern, 2).replace_strict(_POWERS, default=float(bare_unit))
    is_clear = ~text.str.contains(r"^\d{1,3}\.\d{3}$")
    return pl.when(is_clear).then(_number(text.str.extract(pattern, 1)) * unit)


def _tres(name: str) -> pl.Expr:
    return pl.coalesce("alloctres", "reqtres").str.extract(f"(?:^|,){name}=([^,]+)")


def _nodes() -> pl.Expr:
    return pl.coalesce(_amount(_tres("node"), 1), _amount(pl.col("nnodes"), 1), 1)


def _memory(cpu: pl.Expr) -> pl.Expr:
    """Older versions of Slurm give ReqMem per CPU or per node."""
    requested = pl.col("reqmem")
    per_node = pl.when(requested.str.ends_with("n")).then(_nodes()).otherwise(1)
    times = pl.when(requested.str.ends_with("c")).then(cpu).otherwise(per_node)
    return pl.coalesce(_amount(_tres("mem"), MIB), _amount(requested, MIB) * times)


def _gpus() -> pl.Expr:
    """The total, or else the sum over types. The older GRES fields are per node."""
    tres = pl.coalesce("alloctres", "reqtres")
    typed = tres.str.extract_all(r"gres/gpu:[^=,]+=\d+")
    of_types = typed.list.eval(_number(pl.element().str.extract(r"=(\d+)$"))).list.sum()
    gres = pl.coalesce("reqgres", "allocgres")
    per_node = _number(gres.str.extract(r"gpu(?::[^:,]+)?:(\d+)(?:$|[,(])"))
    return pl.coalesce(
        _number(_tres("gres/gpu")), pl.when(of_types > 0).then(of_types), per_node * _nodes()
    )
