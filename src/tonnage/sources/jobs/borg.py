"""Google's 2019 cluster trace: one cell's shards, as a job log or as what the cell held.

An alloc instance's request and usage include those of the tasks inside it, so those tasks are left
out, and the alloc set stands for them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from tonnage import progress
from tonnage.errors import InputError
from tonnage.model.job import SECOND_US, Categories, JobLog
from tonnage.model.occupancy import HOUR_SECONDS, STEPS, Holding, Occupancy, Timeline
from tonnage.model.resources import CPU, GIB, MEMORY
from tonnage.model.result import Skipped
from tonnage.model.tier import TIER_NAMES
from tonnage.model.tier_mapping import TierMapping
from tonnage.model.units import DAY_SECONDS
from tonnage.sources.files import PathLike
from tonnage.sources.jobs.borg_events import AFTER_THE_TRACE, EventStore, event_store, machine_spans
from tonnage.sources.jobs.borg_tables import TableName, batches, table_of
from tonnage.sources.jobs.builder import JobLogBuilder
from tonnage.sources.tables.table import LINE

#: The trace is 31 days long.
MAX_TRACE_DAYS = 62

_COLUMNS = {CPU: "cpus", MEMORY: "memory"}
_WINDOW_SECONDS = 300
#: The largest machine is 1, so an amount above this is a fault.
_LARGEST_AMOUNT = 1000
_REQUIRED: dict[TableName, list[str]] = {
    "instance_events": ["time", "type", "collection_id", "instance_index"],
    "instance_usage": ["start_time", "end_time", "collection_id"],
    "collection_events": ["collection_id"],
    "machine_events": ["time", "type", "machine_id"],
}

#: The trace hides the size of its largest machine, so this one stands in.
MACHINE_CORES, MACHINE_GIB = 64, 256


class BorgTrace:
    """The shards among some files and folders."""

    def __init__(self, paths: Sequence[PathLike]) -> None:
        self.name = ", ".join(map(str, paths[:3]))
        self.shards: defaultdict[TableName, list[Path]] = defaultdict(list)
        self._others: list[Path] = []
        self._left_out: Counter[str] = Counter()
        for path in _files(paths):
            table = table_of(path)
            (self.shards[table] if table else self._others).append(path)

    @property
    def skipped(self) -> list[Skipped]:
        files = [Skipped(str(path), "not a readable table of the trace") for path in self._others]
        return files + [
            Skipped(self.name, f"{n:,} {why}") for why, n in self._left_out.items() if n
        ]

    def rows(self, table: TableName) -> Iterator[pl.DataFrame]:
        """Those that can be used, and are not inside an alloc."""
        shards = self.shards[table]
        for read in batches(progress.counted(f"Reading {table}", shards, len(shards)), table):
            rows = read.drop_nulls(_REQUIRED[table])
            self.leave_out(len(read) - len(rows), f"rows of {table} lack a time, type or id")
            usable = rows.filter(_in_range(rows.columns))
            self.leave_out(len(rows) - len(usable), f"rows of {table} have a value out of range")
            if "alloc_collection_id" in usable:
                usable = usable.filter(pl.col("alloc_collection_id").fill_null(0) == 0)
            if len(usable):
                yield usable

    def leave_out(self, count: int, reason: str) -> None:
        self._left_out[reason] += count

    def store_events(self, store: EventStore, mapping: TierMapping) -> pl.DataFrame:
        """Returns the collections in order of id, with `tier`, and `first` and `last` times."""
        time = pl.col("time").filter(pl.col("time") < AFTER_THE_TRACE)
        found = pl.DataFrame()
        for events in self.rows("instance_events"):
            store.add(events)
            new = events.group_by("collection_id").agg(
                pl.max("priority"), first=time.min(), last=time.max()
            )
            found = pl.concat([found, new]) if len(found) else new
            if found.n_chunks() > 64:
                found = _merged(found)
        if not len(found):
            cause = "the trace needs rows of instance_events, for requests and priorities"
            raise InputError("; ".join([cause, *(each.reason for each in self.skipped)]), self.name)
        found = _merged(found).with_columns(pl.col("priority").fill_null(0))
        tiers = {each: int(mapping.of_borg_priority(each)) for each in found["priority"].unique()}
        return found.with_columns(tier=pl.col("priority").replace_strict(tiers).cast(pl.UInt8))


class _Totals:
    """Resource-hours by collection and over time."""

    def __init__(self, collections: pl.DataFrame) -> None:
        self._ids = collections["collection_id"].to_numpy()
        self._tiers = collections["tier"].to_numpy()
        self.hours = {resource: np.zeros(len(collections)) for resource in _COLUMNS}
        self.timelines = {resource: _whole_timeline() for resource in _COLUMNS}

    def add(self, spans: pl.DataFrame) -> None:
        collection = np.searchsorted(self._ids, spans["collection_id"].to_numpy())
        start, end = (spans[name].to_numpy() / SECOND_US for name in ("start", "end"))
        for resource, column in _COLUMNS.items():
            amount = spans[column].fill_null(0).to_numpy()
            np.add.at(self.hours[resource], collection, amount * (end - start) / HOUR_SECONDS)
            self.timelines[resource].add(self._tiers[collection], start, end, amount)


def is_borg_trace(paths: Sequence[PathLike]) -> bool:
    return any(table_of(path) for path in _files(paths))


def read_borg_trace(paths: Sequence[PathLike], mapping: TierMapping) -> Occupancy:
    """The period is that of instance_usage, or of instance_events where there is no usage."""
    trace = BorgTrace(paths)
    with event_store() as store:
        collections = trace.store_events(store, mapping)
        allocated, used = _Totals(collections), _Totals(collections)
        measured = _add_usage(trace, collections, used)
        first, last = measured or collections.select(pl.min("first"), pl.max("last")).row(0)
        if first is None or first >= last:
            raise InputError("the trace covers no time", trace.name)
        for spans in store.running_spans():
            unsized = spans["cpus"].is_null() | spans["memory"].is_null()
            trace.leave_out(int(unsized.sum()), "runs of instances have no request")
            allocated.add(spans.with_columns(pl.col("start", "end").clip(first, last)))

    def cut(timeline: Timeline) -> Timeline:
        return timeline.between(first / SECOND_US, last / SECOND_US, STEPS)

    holdings = {}
    machines = _machines(trace, first, last)
    for resource in _COLUMNS:
        capacity = cut(machines[resource])
        holdings[resource] = Holding(
            allocated.hours[resource],
            cut(allocated.timelines[resource]),
            used.hours[resource] if measured else None,
            cut(used.timelines[resource]) if measured else None,
            capacity=capacity.hours[0] / capacity.step_hours if capacity.hours.any() else None,
        )
    return Occupancy(
        holder_noun="job",
        names=collections["collection_id"],
        tiers=collections["tier"].to_numpy(),
        group_noun="user",
        groups=_users(trace, collections),
        holdings=holdings,
        edges_seconds=holdings[CPU].allocated.edges_seconds,
        normalised=True,
        notes=[
            "Amounts are multiples of the trace's largest machine, so they have no cost.",
            "An alloc set counts as one job, in place of the tasks inside it.",
        ],
        skipped=trace.skipped,
    )


def _files(paths: Sequence[PathLike]) -> Iterable[Path]:
    """Each file once. Pipes are left alone, since a look at one would use it up."""
    found = [f for p in map(Path, paths) for f in (sorted(p.rglob("*")) if p.is_dir() else [p])]
    return {file.resolve(): file for file in found if file.is_file()}.values()


def _in_range(columns: Sequence[str]) -> pl.Expr:
    latest = MAX_TRACE_DAYS * DAY_SECONDS * SECOND_US
    tests = [pl.lit(True)]
    if "time" in columns:
        tests.append(pl.col("time").is_between(0, latest) | (pl.col("time") == AFTER_THE_TRACE))
    if "start_time" in columns:
        tests += [pl.col("start_time") >= 0, pl.col("end_time").is_between("start_time", latest)]
    if "cpus" in columns:
        tests += [
            pl.col(each).fill_null(0).is_between(0, _LARGEST_AMOUNT) for each in _COLUMNS.values()
        ]
    return pl.all_horizontal(tests)


def _merged(collections: pl.DataFrame) -> pl.DataFrame:
    merged = collections.group_by("collection_id").agg(pl.max("priority", "last"), pl.min("first"))
    return merged.select(collections.columns).sort("collection_id").rechunk()


def _whole_timeline() -> Timeline:
    return Timeline(np.arange(0.0, MAX_TRACE_DAYS * DAY_SECONDS + 1, _WINDOW_SECONDS))


def _add_usage(
    trace: BorgTrace, collections: pl.DataFrame, used: _Totals
) -> tuple[int, int] | None:
    """Returns the period that the usage covers."""
    periods = []
    for rows in trace.rows("instance_usage"):
        known = rows.join(collections, "collection_id", "semi")
        trace.leave_out(len(rows) - len(known), "rows of instance_usage are of jobs with no events")
        if len(known):
            used.add(known.rename({"start_time": "start", "end_time": "end"}))
            periods.append(known.select(pl.min("start_time"), pl.max("end_time")).row(0))
    return (min(periods)[0], max(end for _, end in periods)) if periods else None


def _machines(trace: BorgTrace, first_us: int, last_us: int) -> dict[str, Timeline]:
    timelines = {resource: _whole_timeline() for resource in _COLUMNS}
    if events := list(trace.rows("machine_events")):
        spans = machine_spans(pl.concat(events))
        start, end = (
            spans[n].clip(first_us, last_us).to_numpy() / SECOND_US for n in ("start", "end")
        )
        for resource, column in _COLUMNS.items():
            amount = spans[column].fill_null(0).to_numpy()
            timelines[resource].add(np.zeros(len(spans), np.uint8), start, end, amount)
    return timelines


def _users(trace: BorgTrace, collections: pl.DataFrame) -> Categories:
    stated = [rows.drop_nulls().unique() for rows in trace.rows("collection_events")]
    if not stated:
        return Categories.blank(len(collections))
    users = pl.concat(stated).group_by("collection_id").agg(pl.min("user"))
    joined = collections.join(users, "collection_id", "left", maintain_order="left")
    user = joined["user"].fill_null("")
    codes = user.rank("dense").to_numpy().astype(np.int32) - 1
    return Categories(codes, tuple(user.unique().sort()))


def read_borg_jobs(paths: Sequence[PathLike], mapping: TierMapping) -> JobLog:
    """Each task or alloc instance that ran is a job, with its largest request and all its time."""
    trace = BorgTrace(paths)
    builder = JobLogBuilder(trace.name)
    builder.notes.append(
        f"The trace's largest machine is taken as {MACHINE_CORES} cores and {MACHINE_GIB} GiB. "
        "Each task or alloc that ran is one job; those still running end with the trace."
    )
    with event_store() as store:
        collections = trace.store_events(store, mapping)
        last_us = collections.select(pl.max("last")).item()
        for spans in store.running_spans():
            instances = spans.group_by("collection_id", "instance_index", maintain_order=True).agg(
                submit=pl.min("submit") / SECOND_US,
                duration=(pl.col("end").clip(0, last_us) - pl.col("start")).sum() / SECOND_US,
                cpu=pl.max("cpus") * MACHINE_CORES,
                memory=pl.max("memory") * MACHINE_GIB * GIB,
            )
            rows = instances.join(collections, "collection_id", maintain_order="left").with_columns(
                pl.lit(None, pl.Int64).alias(LINE),
                job=pl.format("{}/{}", "collection_id", "instance_index"),
                tier=pl.col("tier").replace_strict(dict(enumerate(TIER_NAMES))),
            )
            builder.add(builder.leave_out(rows, pl.col("cpu").is_null(), "with no request"))
    return builder.finish(trace.skipped)
