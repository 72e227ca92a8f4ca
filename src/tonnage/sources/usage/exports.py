"""What monitoring tools export, one metric at a time: Grafana's panels and Datadog's graphs.

Each reader gives frames with the timestamp, the labels and one metric, for `join_metrics`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath

import polars as pl

from tonnage.errors import InputError
from tonnage.sources.tables.amounts import unit_factor
from tonnage.sources.tables.columns import LINE, Kind, TableColumn, shortened, titled
from tonnage.sources.tables.csv_file import NotATableError
from tonnage.sources.tables.table import TableFile
from tonnage.sources.usage import labels
from tonnage.usage.samples import CPU_CORES, MEMORY_BYTES, SeriesKey

#: `--column cpu_cores=*` says what all of an export's series are.
EVERY_SERIES = "*"
METRIC_KINDS: dict[str, Kind] = {CPU_CORES: "cores", MEMORY_BYTES: "bytes"}
REPEATED = "rows left out for repeating an earlier one"

_TIME = TableColumn("timestamp", "timestamp", required=True, aliases=("time",))
_TIME_TITLE = re.compile(r"\s*time(?:stamp)?(?: \d+)?(?P<zone>\s*[(\[].*|)\s*", re.IGNORECASE)
_BRACKETED_WORD = re.compile(r"(.*\S)\s*[(\[](\w+)[)\]]")
_LABEL_NAMES = {name for key, aliases in labels.LABEL_ALIASES.items() for name in (key, *aliases)}
_LONG_TITLE = re.compile(r"(cpu|mem|memory|value|gpu)(_.*)?")
_NUMBER = r"(?i)^([-+]?[\d.,]|[-+]?(inf|infinity|\u221e)$|(nan|n/a|null|undefined|-)$)"

_LABEL = re.compile(r'([\w.]+)"?\s*[=:]\s*(?:"([^"]*)"|([\w./-]+))')
_METRIC_NAME = re.compile(r"([\w:.]+)\s*\{")
_LEGEND_PARTS = re.compile(r"\s+-\s+|[\s/|:,()\[\]]+")
_GUIDE_LINE = re.compile(r"(quota - |max |cpu |memory )?(requests?|limits?|capacity|total)", re.I)

_DATADOG_COLUMNS = ("query", "group", "time", "value")
_DATADOG_QUERY = re.compile(
    r"(?P<aggregation>\w+):(?P<metric>[\w.]+)\{(?P<scope>[^{}]*)\}(?:\s*by\s*\{[^{}]*\})?"
    r"(?:\.(?:rollup\((?:avg|max|min)\b[^()]*|fill\([^()]*)\))*"
)
#: What each metric holds, and how many of its units make a core or a byte.
_DATADOG_METRICS = dict.fromkeys(
    ("kubernetes.cpu.usage.total", "container.cpu.usage"), (CPU_CORES, 1e9)
) | {
    f"{source}.memory.{name}": (MEMORY_BYTES, 1.0)
    for source in ("kubernetes", "container")
    for name in ("working_set", "usage", "rss")
}


def stated_metric(table: TableFile, renames: Mapping[str, str], name: str = "") -> str:
    """Whether the series of metric `name` is CPU or memory: by `--column`, or else by names."""
    if name.endswith("_total") and ":" not in name:
        raise InputError(f"{shortened(name)} is a counter; export its rate() instead", table.name)
    stated = (metric for metric in METRIC_KINDS if renames.get(metric) == EVERY_SERIES)
    # Grafana names the file after the panel.
    if metric := next(stated, None) or labels.metric_of(name or table.name):
        return metric
    raise NotATableError(
        f"this export does not say that {shortened(name) or 'it'} is cores or bytes in use; "
        "name the file cpu.csv or memory.csv, or pass --column 'cpu_cores=*' or 'memory_bytes=*'",
        table.name,
    )


def stated_unit(table: TableFile, metric: str) -> str:
    """The unit in the file's name, which Grafana takes from the panel's title. Empty if none."""
    words = re.findall(r"[^\W_]+", PurePath(table.name).name)
    return next((word for word in reversed(words) if _is_unit(word, metric)), "")


def _is_unit(word: str, metric: str) -> bool:
    """A single letter, or `cpu`, is more likely a name."""
    column = TableColumn(metric, METRIC_KINDS[metric])
    return len(word) > 1 and word.lower() != "cpu" and unit_factor(word, column) is not None


def is_grafana_panel(table: TableFile) -> bool:
    """Whether one column holds times, and every other the numbers of a named series."""
    is_csv = table.row_count is None
    times, legends = _panel_columns(table)
    if not (is_csv and times and legends):
        return False
    for at, title in legends.items():
        name = table.header[at]
        if not re.search(r"[{=-]", title) and (name in _LABEL_NAMES or _LONG_TITLE.fullmatch(name)):
            return False
    stacked = table.stacked(times[0], list(legends), ("timestamp", "position", "cell"))
    first = next(stacked.batches([TableColumn("cell", "text")]), None)
    return first is None or first["cell"].head(len(table.titles)).str.contains(_NUMBER).all()


def _panel_columns(table: TableFile) -> tuple[list[int], dict[int, str]]:
    """The positions of the times, and the legend at each other position."""
    times = [at for at, title in enumerate(table.titles) if _TIME_TITLE.fullmatch(title)]
    return times, {at: title for at, title in enumerate(table.titles) if at not in times}


def read_grafana_panel(
    table: TableFile, renames: Mapping[str, str], notes: Counter[str]
) -> Iterator[pl.DataFrame]:
    times, legends = _panel_columns(table)
    if len(times) > 1:
        raise InputError("it has several Time columns; choose 'Series joined by time'", table.name)
    named = {str(at): legend for at, legend in legends.items()}
    for (metric, unit), keys in _panel_series(table, named, renames, notes).items():
        # The title of the times may name their zone.
        time_title = _TIME_TITLE.sub(rf"{_TIME.name}\g<zone>", table.titles[times[0]])
        titles = time_title, "series", titled(metric, unit)
        stacked = table.stacked(times[0], list(map(int, keys)), titles)
        columns = [_TIME, TableColumn("series", "text"), TableColumn(metric, METRIC_KINDS[metric])]
        yield _labelled(stacked.read(columns), keys, metric)


def is_grafana_rows(table: TableFile) -> bool:
    """Whether it is what Grafana's "Series to rows" makes."""
    return sorted(table.header) in (["metric", "time", "value"], ["series", "time", "value"])


def read_grafana_rows(
    table: TableFile, renames: Mapping[str, str], notes: Counter[str]
) -> Iterator[pl.DataFrame]:
    series = TableColumn("series", "text", aliases=("metric",))
    legends = table.read([series])[series.name].drop_nulls().unique(maintain_order=True)
    found = _panel_series(table, {legend: legend for legend in legends}, renames, notes)
    if len(found) > 1:
        raise InputError("it mixes metrics or units; export one to a file", table.name)
    [((metric, unit), keys)] = found.items()
    table.rename(metric, table.titles[table.header.index("value")], unit)
    rows = table.read([_TIME, series, TableColumn(metric, METRIC_KINDS[metric])])
    yield _labelled(rows, keys, metric)


def _panel_series(
    table: TableFile, legends: Mapping[str, str], renames: Mapping[str, str], notes: Counter[str]
) -> dict[tuple[str, str], dict[str, SeriesKey]]:
    """By metric and unit, the key of each series of `legends` that is a container's usage."""
    found: defaultdict[tuple[str, str], dict[str, SeriesKey]] = defaultdict(dict)
    parted = [_legend_and_unit(legend) for legend in _without_counts(list(legends.values()))]
    keys = labels.container_series(_legend_keys([legend for legend, _ in parted]), notes)
    for series, (legend, unit), key in zip(legends, parted, keys, strict=True):
        if key is not None:
            name = _METRIC_NAME.match(legend)
            metric = stated_metric(table, renames, name[1] if name else "")
            found[metric, unit or stated_unit(table, metric)][series] = key
    if not found:
        first = shortened(next(iter(legends.values()), ""))
        raise NotATableError(
            f"no legend names a workload, as {first!r} does not; set the "
            "panel's legend to {{namespace}}/{{pod}}/{{container}}",
            table.name,
        )
    return found


def _without_counts(legends: Sequence[str]) -> list[str]:
    """Grafana numbers the series that share a legend, as those of a restarted container do."""
    stems = [re.sub(r" \d+$", "", legend) for legend in legends]
    counts = Counter(stems)
    return [
        stem if counts[stem] > 1 and "-" in stem else legend
        for legend, stem in zip(legends, stems, strict=True)
    ]


def _legend_and_unit(legend: str) -> tuple[str, str]:
    match = _BRACKETED_WORD.fullmatch(legend)
    has_unit = match and any(_is_unit(match[2], metric) for metric in METRIC_KINDS)
    return (match[1], match[2]) if match and has_unit else (legend, "")


def _legend_keys(legends: Sequence[str]) -> list[SeriesKey]:
    """A legend is a set of labels, or else names around that of a pod, or else one name."""
    parts = [list(filter(None, _LEGEND_PARTS.split(legend))) for legend in legends]
    keys = []
    for legend, names, pod_at in zip(legends, parts, _pod_positions(parts), strict=True):
        key = labels.series_key({name: a or b for name, a, b in _LABEL.findall(legend)})
        if any(key) or "{" in legend or _GUIDE_LINE.fullmatch(legend):
            keys.append(key)
        elif len(names) == 1 or pod_at is None:
            is_generated = labels.GENERATED_SUFFIX.search(legend)
            keys.append(SeriesKey("", "" if is_generated else legend, "", legend))
        else:
            before, after = names[:pod_at], names[pod_at + 1 :]
            # As in `app (web-7d9f8b6c5-x2x9z)`.
            if not after and legend.endswith((")", "]")):
                before, after = before[:-1], before[-1:]
            keys.append(SeriesKey("".join(before[-1:]), "", "".join(after[:1]), names[pod_at]))
    return keys


def _pod_positions(legends: Sequence[list[str]]) -> list[int | None]:
    """Which name of each legend is the pod's. Legends of as many names have one template."""
    positions: dict[int, int] = {}
    for suffix in (labels.GENERATED_SUFFIX, labels.ORDINAL):
        seen = Counter(
            (len(names), at)
            for names in legends
            for at, name in enumerate(names)
            if suffix.search(name)
        )
        for (length, at), _ in seen.most_common():
            positions.setdefault(length, at)
    return [positions.get(len(names)) if len(names) <= 3 else None for names in legends]


def is_datadog_graph(table: TableFile) -> bool:
    return set(_DATADOG_COLUMNS) <= set(table.header)


def read_datadog_graph(
    table: TableFile, renames: Mapping[str, str], notes: Counter[str]
) -> Iterator[pl.DataFrame]:
    rows = table.read([_TIME, TableColumn("query", "text"), TableColumn("group", "text")])
    rows = rows.with_columns(
        pl.col("query").fill_null(""),
        table.read([TableColumn("value", "number")])["value"],
        series=pl.col("group").fill_null(""),
    )
    queries = rows.partition_by("query", maintain_order=True, as_dict=True)
    for (text,), samples in queries.items():
        query, line = _DATADOG_QUERY.fullmatch(text), samples[LINE][0]
        if query and query["metric"] in _DATADOG_METRICS:
            metric, per_unit = _DATADOG_METRICS[query["metric"]]
        elif EVERY_SERIES in renames.values() and len(queries) == 1:
            metric, per_unit = stated_metric(table, renames), 1.0
        else:
            cause = (
                f"the query {shortened(text)!r} is not known to be usage; graph "
                "kubernetes.cpu.usage.total or kubernetes.memory.working_set with no formula"
            )
            if len(queries) == 1:
                raise NotATableError(cause, table.name, line)
            notes[f"{cause}. Rows left out"] += len(samples)
            continue
        groups = samples["series"].unique(maintain_order=True)
        tags = (_tags(query["scope"] if query else "") | _tags(group) for group in groups)
        completed = labels.container_series(map(labels.series_key, tags), notes)
        keys = {group: key for group, key in zip(groups, completed, strict=True) if key}
        if not all(key.pod for key in keys.values()):
            if text.startswith("sum:"):
                cause = "the query adds up a workload's replicas; group it by pod_name as well"
                raise InputError(cause, table.name, line)
            notes["series not grouped by pod_name, which can hide a pod's peak"] += len(keys)
        values = pl.Series(metric, samples["value"].to_numpy() / per_unit, nan_to_null=True)
        yield _labelled(samples.with_columns(values), keys, metric)


def _tags(text: str) -> dict[str, str]:
    """From `kube_namespace:shop,pod_name:db-0`. Datadog writes N/A for a tag that is absent."""
    pairs = (tag.strip().partition(":") for tag in text.split(","))
    return {
        name: value
        for name, _, value in pairs
        if value != "N/A" and re.fullmatch(r"[\w.]+", name) and re.fullmatch(r"[\w./-]+", value)
    }


def _labelled(samples: pl.DataFrame, keys: Mapping[str, SeriesKey], metric: str) -> pl.DataFrame:
    """The samples of the `series` that have a key. Of those with one key, the largest counts."""
    schema = {"series": pl.String} | dict.fromkeys(SeriesKey._fields, pl.Categorical)
    names = pl.DataFrame([(name, *key) for name, key in keys.items()], schema, orient="row")
    rows = samples.join(names, on="series", maintain_order="left")
    by_sample = rows.group_by(_TIME.name, *SeriesKey._fields, maintain_order=True)
    return by_sample.agg(pl.max(metric), pl.first(LINE))


def join_metrics(frames: Sequence[pl.DataFrame], notes: Counter[str]) -> pl.DataFrame:
    """One table in which the CPU and the memory of a sample share their row."""
    rows = pl.concat(frames, how="diagonal_relaxed")
    keys = [name for name in SeriesKey._fields if name in rows]
    rows = rows.with_columns(pl.col(keys).fill_null(""))
    distinct = rows.filter(pl.struct(pl.exclude(LINE)).is_first_distinct())
    notes[REPEATED] += len(rows) - len(distinct)
    lacks = [pl.col(metric).is_null() for metric in METRIC_KINDS if metric in rows]
    # Without a pod label, each replica has a row of its own at the same time.
    replica = pl.int_range(pl.len()).over(_TIME.name, *keys, *lacks)
    by_sample = distinct.with_columns(replica=replica).group_by(
        _TIME.name, *keys, "replica", maintain_order=True
    )
    return by_sample.max().drop("replica")
