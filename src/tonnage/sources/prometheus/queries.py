"""The PromQL for each column of the usage table, and its answers as rows.

Every query ends in `max by (pod, container)`. A container that two jobs scrape then counts once,
where a sum would count it twice.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from tonnage.errors import InputError
from tonnage.model.resources import MIB
from tonnage.model.units import STEP_SECONDS
from tonnage.sources.prometheus.client import PrometheusClient, Series
from tonnage.sources.prometheus.scopes import QueryScope, any_case, in_pieces
from tonnage.usage import samples

MEMORY_METRIC = "container_memory_working_set_bytes"
CPU_METRIC = "container_cpu_usage_seconds_total"
#: The pod's own cgroup has no container name, and its sandbox is called POD.
REAL_CONTAINERS = ('container!=""', 'container!="POD"')

_STEP = f"{STEP_SECONDS}s"
_EACH = "max by (pod, container)"

Query = Callable[[QueryScope], str]


_KEYS = ["pod", "container", "timestamp"]
#: The labels that may name a series' pod and its container. The first that it has counts.
NameLabels = Mapping[str, Sequence[str]]
_PLAIN_LABELS: NameLabels = {"pod": ["pod"], "container": ["container"]}
#: A scrape job renames each label of DCGM's that it sets itself, unless it is told to honour them.
#: With --use-old-namespace, the exporter has other names for them.
_DCGM_LABELS: NameLabels = {key: [f"exported_{key}", f"{key}_name", key] for key in _PLAIN_LABELS}
_EACH_DCGM = ", ".join(label for labels in _DCGM_LABELS.values() for label in labels)
#: The label of the namespace, and the matchers that rule out the labels before it.
_DCGM_NAMESPACES = {
    "exported_namespace": (),
    "pod_namespace": ('exported_namespace=""',),
    "namespace": ('exported_namespace=""', 'pod_namespace=""'),
}
_OOM = any_case("reason", "OOMKilled")


def memory(scope: QueryScope) -> str:
    """Over the raw samples. A subquery would look only once a step, and miss peaks."""
    return f"{_EACH} (max_over_time({scope.select(MEMORY_METRIC, *REAL_CONTAINERS)}[{_STEP}]))"


def cpu(scope: QueryScope) -> str:
    """`rate` spreads a short run over the whole step, and the slope does not.

    The slope of a counter that spans the step is at most 1.5 times its rate.
    """
    counter = f"{scope.select(CPU_METRIC, *REAL_CONTAINERS)}[{_STEP}]"
    return f"{_EACH} (deriv({counter}) > 1.5 * rate({counter}) or rate({counter}))"


def sparse_cpu(scope: QueryScope) -> str:
    """For servers that scrape too seldom to have two samples in a step."""
    return f"{_EACH} (irate({scope.select(CPU_METRIC, *REAL_CONTAINERS)}[{4 * STEP_SECONDS}s]))"


def _throttled(scope: QueryScope) -> str:
    throttled, periods = (
        f"rate({scope.select(f'container_cpu_cfs_{name}_total', *REAL_CONTAINERS)}[{_STEP}])"
        for name in ("throttled_periods", "periods")
    )
    return f"{_EACH} ({throttled} / ({periods} > 0))"


def _oom_kills(kind: str) -> Query:
    """From kube-state-metrics, as cAdvisor's own counter goes with the killed container."""

    def query(scope: QueryScope) -> str:
        restarts = scope.select(f"kube_pod_{kind}_status_restarts_total")
        last, ended = (
            scope.select(f"kube_pod_{kind}_status_{name}_reason", _OOM)
            for name in ("last_terminated", "terminated")
        )
        first_seen = f"min_over_time({restarts}[{_STEP}])"
        before = f"{_EACH} ({restarts} offset {_STEP}) or {_EACH} ({first_seen})"
        restarted = f"({_EACH} ({restarts}) - ({before}) > 0 and {_EACH} ({last}) == 1)"
        had_ended = f"{_EACH} ({ended} offset {_STEP}) == 1"
        newly_ended = f"({_EACH} (max_over_time({ended}[{_STEP}])) == 1 unless {had_ended})"
        # A kill that was counted when the container ended is not counted again at its restart.
        counted = f"({had_ended} unless {_EACH} ({ended}) == 1)"
        return f"({restarted} unless {counted}) or ({restarted} - 1 > 0) or {newly_ended}"

    return query


def _dcgm(scope: QueryScope, metric: str, namespace: str) -> str:
    name = {"exported_namespace": "exported_pod", "pod_namespace": "pod_name"}.get(namespace, "pod")
    series = scope.select(metric, *_DCGM_NAMESPACES[namespace], namespace=namespace, name=name)
    return f"{series}[{_STEP}]"


def _gpu_utilisation(namespace: str) -> Query:
    def query(scope: QueryScope) -> str:
        means = f"avg_over_time({_dcgm(scope, 'DCGM_FI_DEV_GPU_UTIL', namespace)})"
        return f"avg by ({_EACH_DCGM}) (max by ({_EACH_DCGM}, gpu, UUID) ({means}))"

    return query


def _gpu_memory(namespace: str) -> Query:
    def query(scope: QueryScope) -> str:
        peaks = f"max_over_time({_dcgm(scope, 'DCGM_FI_DEV_FB_USED', namespace)})"
        return f"max by ({_EACH_DCGM}) ({peaks}) * {MIB}"

    return query


class OptionalColumn(NamedTuple):
    """A column that is asked for only in namespaces that have series matching `metric`."""

    column: str
    query: Query
    metric: str
    matchers: tuple[str, ...] = ()
    namespace_label: str = "namespace"
    name_labels: NameLabels = _PLAIN_LABELS


_KILLS = {kind: _oom_kills(kind) for kind in ("container", "init_container")}
OPTIONAL_COLUMNS = [
    OptionalColumn(samples.CPU_THROTTLED_SHARE, _throttled, "container_cpu_cfs_periods_total"),
    *(
        OptionalColumn(samples.OOM_KILLS, query, f"kube_pod_{kind}_status_{name}_reason", (_OOM,))
        for kind, query in _KILLS.items()
        for name in ("last_terminated", "terminated")
    ),
    *(
        OptionalColumn(column, query(namespace), metric, matchers, namespace, _DCGM_LABELS)
        for namespace, matchers in _DCGM_NAMESPACES.items()
        for column, query, metric in (
            (samples.GPU_UTIL_PERCENT, _gpu_utilisation, "DCGM_FI_DEV_GPU_UTIL"),
            (samples.GPU_MEMORY_BYTES, _gpu_memory, "DCGM_FI_DEV_FB_USED"),
        )
    ),
]


_EXTRA_COLUMNS = list(dict.fromkeys(extra.column for extra in OPTIONAL_COLUMNS))


def usage_rows(
    client: PrometheusClient, scope: QueryScope, extras: Sequence[OptionalColumn]
) -> tuple[pl.DataFrame, set[str]]:
    """The rows, and the pods with GPU metrics that name none of their containers."""
    rows = _column(client, scope, samples.MEMORY_BYTES, memory)
    strays: set[str] = set()
    if rows.is_empty():
        return rows, strays
    rows = rows.with_columns(
        pl.lit(None, pl.Float64).alias(name) for name in (samples.CPU_CORES, *_EXTRA_COLUMNS)
    )
    rows = _filled(rows, _column(client, scope, samples.CPU_CORES, cpu))
    if rows[samples.CPU_CORES].null_count() > len(rows) / 10:
        rows = _filled(rows, _column(client, scope, samples.CPU_CORES, sparse_cpu))
    for extra in {each.query: each for each in extras}.values():
        found = _column(client, scope, extra.column, extra.query, extra.name_labels)
        if extra.column == samples.OOM_KILLS:
            # A killed container may have no other sample in that step.
            only_kills = found.join(rows, on=_KEYS, how="anti").select(_KEYS)
            rows = pl.concat([rows, only_kills], how="diagonal")
        elif extra.column == samples.GPU_UTIL_PERCENT:
            strays.update(found.join(rows, on=["pod", "container"], how="anti")["pod"].unique())
        rows = _filled(rows, found)
    return rows.with_columns(namespace=pl.lit(scope.namespace)), strays


def _filled(rows: pl.DataFrame, found: pl.DataFrame) -> pl.DataFrame:
    """`rows`, with the gaps in one column filled from `found`."""
    name = found.columns[-1]
    joined = rows.join(found, on=_KEYS, how="left", suffix="_found", maintain_order="left")
    return joined.with_columns(pl.coalesce(name, f"{name}_found")).drop(f"{name}_found")


def _column(
    client: PrometheusClient,
    scope: QueryScope,
    name: str,
    query: Query,
    name_labels: NameLabels = _PLAIN_LABELS,
) -> pl.DataFrame:
    def ask(part: QueryScope) -> pl.DataFrame:
        try:
            found = _frame(client.range(query(part), part.period), name, name_labels)
        except ValueError as error:
            raise InputError(
                "the answer holds samples that are not numbers", client.name
            ) from error
        # Columns are joined by time, so one that is off the steps would be lost.
        if (found["timestamp"] % (STEP_SECONDS * 1000) != 0).any():
            raise InputError("the answer is for other times than were asked for", client.name)
        return found.filter(pl.col("pod") != "")

    found = pl.concat(in_pieces(ask, scope))
    # Where the exporter's own labels are among them, one container can have several series.
    return found if name_labels is _PLAIN_LABELS else found.group_by(_KEYS).max()


def _frame(found: Sequence[Series], name: str, name_labels: NameLabels) -> pl.DataFrame:
    texts = [bytes(each.values) for each in found]
    counts = [text.count(b'"') // 2 for text in texts]
    numbers = b",".join(text for text, count in zip(texts, counts, strict=True) if count)
    pairs = np.fromstring(numbers.translate(None, b'[]" \n\t\r'), sep=",").reshape(sum(counts), 2)
    owners = np.repeat(np.arange(len(found)), counts)
    labels = {
        key: pl.Series(
            [next(filter(None, map(each.metric.get, names)), "") for each in found], dtype=pl.String
        )
        for key, names in name_labels.items()
    }
    return pl.DataFrame(
        {label: values.gather(owners) for label, values in labels.items()}
        | {"timestamp": np.rint(pairs[:, 0] * 1000).astype(np.int64), name: pairs[:, 1]}
    )
