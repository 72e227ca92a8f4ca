"""The files behind a usage table, as parts that can be read apart from each other."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from tonnage.errors import InputError
from tonnage.model.result import Skipped
from tonnage.sources.files import PathLike, find_files, input_file
from tonnage.sources.outliers import OUTER_TIMES
from tonnage.sources.tables.columns import LABELS_HASH, TableColumn, plain_name
from tonnage.sources.tables.csv_file import NotATableError
from tonnage.sources.tables.label_hashes import labels_hash
from tonnage.sources.tables.options import TableFormat
from tonnage.sources.tables.table import MAX_ROWS_AT_ONCE, TableFile
from tonnage.sources.usage import exports, labels
from tonnage.sources.usage.parsed_copy import ParsedCopy
from tonnage.usage import samples
from tonnage.usage.samples import SeriesKey

TIMESTAMP = TableColumn("timestamp", "timestamp", required=True, aliases=("time",))
KEYS = [
    TableColumn(name, "label", aliases=labels.LABEL_ALIASES.get(name, ()))
    for name in SeriesKey._fields
]
CPU_AND_MEMORY = [TableColumn(name, kind) for name, kind in exports.METRIC_KINDS.items()]
GPUS = [
    TableColumn(samples.GPU_UTIL_PERCENT, "number"),
    TableColumn(samples.GPU_MEMORY_BYTES, "bytes"),
]
OTHER_VALUES = [
    TableColumn(samples.CPU_REQUEST, "cores"),
    TableColumn(samples.MEMORY_REQUEST, "bytes"),
    TableColumn(samples.CPU_LIMIT, "cores"),
    TableColumn(samples.MEMORY_LIMIT, "bytes"),
    TableColumn(samples.CPU_CORES_MAX, "cores"),
    TableColumn(samples.MEMORY_BYTES_MAX, "bytes"),
    TableColumn(samples.REPLICAS, "number"),
    TableColumn(samples.CPU_THROTTLED_SHARE, "number"),
    TableColumn(samples.OOM_KILLS, "number"),
]

#: By file and cause.
Notes = Counter[tuple[str, str]]

_, _WORKLOAD, _, _POD, _ = KEYS
_SERVER_FACTS = [
    TableColumn(name, "label")
    for name in (labels.MISSING_OOM_METRIC, labels.SERVER_AUTOSCALER, labels.SCALED_RESOURCES)
]
_METRIC_NAME = TableColumn("name", "text")
_VALUE_TITLE = re.compile(r"value(_.*)?")
_SUFFIXES = (".parquet", ".pq", ".csv", ".tsv")
_TINY_BYTES = 100_000
_TINY_MEMORY = "values of memory under 100 kB (if not in bytes, end the title with the unit)"
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclasses.dataclass(frozen=True)
class UsageFile:
    """A file with a row for each sample, or some rows of such a Parquet file."""

    table: TableFile
    #: Labels that its folders give it, as `namespace=shop/` does.
    labels: Mapping[str, str]
    #: Those of CPU and memory that it has.
    metrics: Sequence[TableColumn]
    #: For CSV.
    parsed: ParsedCopy | None
    #: What Prometheus' `__name__` column must say in every row, if the metric is taken from it.
    metric_name: str = ""
    rows: range | None = None

    @property
    def about_rows(self) -> int:
        if self.rows is not None:
            return len(self.rows)
        return (self.parsed and self.parsed.row_count) or self.table.about_rows

    def split(self, most_rows: int) -> list["UsageFile"]:
        """Even parts. CSV stays whole, since a line does not show whether it is inside quotes."""
        total = self.table.row_count
        if not total:
            return [self]
        count = -(-total // most_rows)
        ranges = (range(total * n // count, total * (n + 1) // count) for n in range(count))
        return [dataclasses.replace(self, rows=rows) for rows in ranges]

    def columns(self) -> list[TableColumn]:
        keys = [key for key in KEYS if key.name not in self.labels]
        if not self.table.has(_POD):
            keys = [key._replace(required=key == _WORKLOAD) for key in keys]
        name = [_METRIC_NAME] if self.metric_name else []
        return [TIMESTAMP, *keys, *self.metrics, *OTHER_VALUES, *GPUS, *name]

    def times_ms(self) -> Iterator[pl.Series]:
        return (batch[TIMESTAMP.name] for batch in self.batches([TIMESTAMP]))

    def first_time_ms(self) -> pl.Series | None:
        """None if it is not to be had without reading all the times."""
        return self.table.first_time_ms(TIMESTAMP)

    def outer_times_ms(self, known: tuple[int, int] | None) -> Iterator[pl.Series]:
        """Times that include its first and last, or none if those are within the `known` span.

        Without a span, they include enough times near each end to show whether it is an outlier.
        """
        if known and self.table.is_known_within(TIMESTAMP, known):
            return iter(())
        outer = self.table.outer_times_ms(TIMESTAMP, 1 if known else OUTER_TIMES)
        return self.times_ms() if outer is None else iter([outer])

    def batches(self, columns: Sequence[TableColumn]) -> Iterator[pl.DataFrame]:
        """At least these columns. Of CSV, all that may be asked for are parsed the first time."""
        if self.parsed is None:
            return self.table.batches(columns, self.rows)
        return self.parsed.batches(self.table.batches([*self.columns(), *_SERVER_FACTS]))

    def frames(self, notes: Notes) -> Iterator[pl.DataFrame]:
        name, workloads = self.table.name, dict[str, str]()
        for frame in self.batches(self.columns()):
            if self.metric_name:
                _only_name(frame.drop_in_place(_METRIC_NAME.name), name, self.metric_name)
            for column in self.metrics:
                notes[name, f"empty values of {column.name}"] += frame[column.name].null_count()
            if samples.MEMORY_BYTES in frame and self._memory_has_another_name():
                tiny = frame[samples.MEMORY_BYTES].is_between(0, _TINY_BYTES, closed="none").sum()
                notes[name, _TINY_MEMORY] += int(tiny)
            if self.labels:
                frame = _with_labels(frame, self.labels)
            if _WORKLOAD.name not in frame:
                frame = _with_workloads(frame, workloads, notes, name)
            yield frame
        notes[name, labels.GUESSED_WORKLOAD] += sum(pod != each for pod, each in workloads.items())
        notes.update({(name, cause): count for cause, count in self.table.notes.items()})

    def _memory_has_another_name(self) -> bool:
        return samples.MEMORY_BYTES not in map(plain_name, self.table.titles)


class JoinedFiles:
    """Files of one metric each, held in memory so that CPU and memory share their rows."""

    def __init__(self, name: str, frames: Sequence[pl.DataFrame], notes: Notes) -> None:
        of_join: Counter[str] = Counter()
        unwanted = [LABELS_HASH, *(fact.name for fact in _SERVER_FACTS)]
        joined = exports.join_metrics(
            [frame.drop(unwanted, strict=False) for frame in frames], of_join
        )
        keys = {key.name: pl.col(key.name) for key in KEYS if key.name in joined}
        self._frame = joined.with_columns(labels_hash(keys))
        self._notes = notes + Counter({(name, cause): n for cause, n in of_join.items()})
        self.metrics = [column for column in CPU_AND_MEMORY if column.name in self._frame]
        self.about_rows = len(self._frame)

    def split(self, most_rows: int) -> list["JoinedFiles"]:
        return [self]

    def times_ms(self) -> Iterator[pl.Series]:
        yield self._frame[TIMESTAMP.name]

    def frames(self, notes: Notes) -> Iterator[pl.DataFrame]:
        notes.update(self._notes)
        yield self._frame


Part = UsageFile | JoinedFiles


def open_parts(path: PathLike, table_format: TableFormat, skipped: list[Skipped]) -> list[Part]:
    """Each file's header is checked here. A folder's files that hold no usage are `skipped`."""
    name = input_file(path).name
    files: list[UsageFile] = []
    frames: list[pl.DataFrame] = []
    notes: Notes = Counter()
    refusals: list[InputError] = []
    for file in find_files([path], _SUFFIXES, "CSV or Parquet", skipped):
        if file.path and not file.named and file.path.name.startswith((".", "_", "~$")):
            skipped.append(Skipped(file.name, "a hidden or unfinished file; name it to read it"))
            continue
        try:
            options = table_format if file.named else _for_file(table_format, file.name)
            table = TableFile(file.path or path, options)
            if exported := _read_export(table, options, name, notes):
                frames += exported
            else:
                folder = file.path.relative_to(path).parent if file.path else Path()
                files.append(_usage_file(table, options, folder, in_folder=not file.named))
        except NotATableError as error:
            refusals.append(error)
            skipped.append(Skipped(file.name, error.cause))
        _check_size(sum(map(len, frames)), name)
    if not (files or frames):
        raise (
            refusals[0] if refusals else InputError("the folder has no CSV or Parquet files", name)
        )
    single = [file for file in files if len(file.metrics) == 1]
    if frames or len({file.metrics[0] for file in single}) > 1:
        for frame in (frame for file in single for frame in file.frames(notes)):
            frames.append(frame)
            _check_size(sum(map(len, frames)), name)
        files = [file for file in files if len(file.metrics) != 1]
    parts: list[Part] = [*files, *([JoinedFiles(name, frames, notes)] if frames else [])]
    if len(found := {metric for part in parts for metric in part.metrics}) == 1:
        [lacking] = set(CPU_AND_MEMORY) - found
        for each in files:
            _refuse_if_misnamed(each, lacking, table_format)
        cause = f"samples without {lacking.name}, which takes a second export in a folder"
        skipped.append(Skipped(name, cause))
    return parts


def _for_file(table_format: TableFormat, name: str) -> TableFormat:
    """In a folder, `--column cpu_cores=Value` is not meant for the `Value` of memory.csv."""
    if (metric := labels.metric_of(name)) is None:
        return table_format
    columns = {
        ours: theirs
        for ours, theirs in table_format.columns.items()
        if ours == metric
        or ours not in exports.METRIC_KINDS
        or theirs.lower() not in (exports.EVERY_SERIES, "value", "value #a")
    }
    return dataclasses.replace(table_format, columns=columns)


def _read_export(
    table: TableFile, options: TableFormat, name: str, notes: Notes
) -> list[pl.DataFrame]:
    found: Counter[str] = Counter()
    if exports.is_datadog_graph(table):
        frames = list(exports.read_datadog_graph(table, options.columns, found))
    elif exports.is_grafana_rows(table):
        frames = list(exports.read_grafana_rows(table, options.columns, found))
    elif exports.is_grafana_panel(table):
        frames = list(exports.read_grafana_panel(table, options.columns, found))
    else:
        return []
    if not any(map(len, frames)):
        cause = "; ".join(["the export has no usage of a workload", *found])
        raise NotATableError(cause, table.name)
    notes.update({(name, cause): count for cause, count in (found + table.notes).items()})
    return frames


def _usage_file(
    table: TableFile, options: TableFormat, folder: Path, *, in_folder: bool
) -> UsageFile:
    metrics = [column for column in CPU_AND_MEMORY if table.has(column)]
    has_values = bool(metrics) or any(map(table.has, GPUS))
    has_time, has_names = table.has(TIMESTAMP), table.has(_WORKLOAD) or table.has(_POD)
    values = [title for title in table.titles if _VALUE_TITLE.fullmatch(plain_name(title))]
    metric_name = ""
    if not has_values and has_time and has_names and len(values) == 1:
        metric_name = _first_metric_name(table)
        metric = exports.stated_metric(table, options.columns, metric_name)
        table.rename(metric, values[0], exports.stated_unit(table, metric))
        metrics = [column for column in CPU_AND_MEMORY if column.name == metric]
    elif not (has_values and (has_time or has_names)):
        may_be_usage = has_time and (values or any(map(labels.metric_of, table.titles)))
        if in_folder and not may_be_usage:
            raise NotATableError("it has no columns of usage over time", table.name)
        metrics = metrics or [column._replace(required=True) for column in CPU_AND_MEMORY]
    parsed = ParsedCopy(table.name) if table.row_count is None else None
    file = UsageFile(table, _folder_labels(folder, table), metrics, parsed, metric_name)
    table.require(file.columns())
    return file


def _first_metric_name(table: TableFile) -> str:
    """What Prometheus' `__name__` column starts with, or nothing if the table lacks one."""
    batches = table.batches([_METRIC_NAME]) if "__name__" in table.titles else ()
    names = (_only_name(batch[_METRIC_NAME.name], table.name) for batch in batches)
    return next(filter(None, names), "")


def _only_name(cells: pl.Series, file: str, *known: str) -> str:
    names = list(dict.fromkeys([*known, *cells.drop_nulls().unique(maintain_order=True)]))
    if len(names) > 1:
        raise InputError(f"it mixes {names[0]} and {names[1]}; export one metric to a file", file)
    return "".join(names)


def _refuse_if_misnamed(file: UsageFile, lacking: TableColumn, options: TableFormat) -> None:
    """One metric is enough, unless the other seems to be there under another title."""
    unread = map(labels.metric_of, file.table.unread_titles(file.columns()))
    if lacking.name in unread or lacking.name in options.columns:
        file.table.require([lacking._replace(required=True)])


def _check_size(samples_held: int, name: str) -> None:
    if samples_held > MAX_ROWS_AT_ONCE:
        cause = f"its files of one metric hold over {MAX_ROWS_AT_ONCE:,} samples; join them first"
        raise InputError(cause, name)


def _with_labels(frame: pl.DataFrame, constants: Mapping[str, str]) -> pl.DataFrame:
    """A query on the whole frame would copy it, since its columns are in unlike chunks."""
    own = frame.drop_in_place(LABELS_HASH) if LABELS_HASH in frame else 0
    hashes = labels_hash({name: pl.lit(value) for name, value in constants.items()})
    repeated = [pl.repeat(value, len(frame)).alias(name) for name, value in constants.items()]
    more = pl.select(hashes + pl.lit(own, pl.UInt64), *repeated)
    return pl.concat([frame, more], how="horizontal")


def _with_workloads(
    frame: pl.DataFrame, workloads: dict[str, str], notes: Notes, name: str
) -> pl.DataFrame:
    """A table that has only the kubelet's labels, which also has rows for whole pods."""
    if "container" in frame and frame["container"].count():
        containers = frame.filter(pl.col("container") != "POD")
        notes[name, "rows of a whole pod or its sandbox left out"] += len(frame) - len(containers)
        frame = containers
    pods = frame[_POD.name]
    found = {pod: labels.workload_of(pod.strip()) for pod in pods.drop_nulls().unique()}
    workloads |= found
    return frame.with_columns(workload=pods.replace(found))


def _folder_labels(folder: Path, table: TableFile) -> dict[str, str]:
    """Spark, Athena and Polars move a partition's column out of its files into the folder name."""
    pairs = (part.partition("=") for part in folder.parts if "=" in part)
    found = {plain_name(key): unquote(value).replace(_HIVE_NULL, "") for key, _, value in pairs}
    return {key.name: found[key.name] for key in KEYS if key.name in found and not table.has(key)}
