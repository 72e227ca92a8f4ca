"""The PromQL for each column of the usage table, and its answers as rows.

Every query ends in `max by (pod, container)`. A container that two jobs scrape then counts once,
where a sum would count it twice.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from tonnage.errors import InputError
from tonnage.model.resources import MIB
from tonnage.model.units import STEP_SECONDS
from tonnage.sources.prometheus.client import PrometheusClient, Series
from tonnage.sources.prometheus.scopes import QueryScope, in_pieces
from tonnage.usage import samples

MEMORY_METRIC = "container_memory_working_set_bytes"
CPU_METRIC = "container_cpu_usage_seconds_total"
#: The pod's own cgroup has no container name, and its sandbox is called POD.
REAL_CONTAINERS = ('container!=""', 'container!="POD"')

_STEP = f"{STEP_SECONDS}s"
_EACH = "max by (pod, container)"

Query = Callable[[QueryScope], str]


_KEYS = ["pod", "container", "timestamp"]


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
            scope.select(f"kube_pod_{kind}_status_{name}_reason", 'reason="OOMKilled"')
            for name in ("last_terminated", "terminated")
        )
        never = scope.select("kube_pod_restart_policy", 'type="Never"')
        first_seen = f"min_over_time({restarts}[{_STEP}])"
        before = f"{_EACH} ({restarts} offset {_STEP}) or {_EACH} ({first_seen})"
        restarted = f"{_EACH} ({restarts}) - ({before}) > 0 and {_EACH} ({last}) == 1"
        newly_ended = f"{_EACH} ({ended}) == 1 unless {_EACH} ({ended} offset {_STEP}) == 1"
        return f"({restarted}) or (({newly_ended}) and on (pod) {never})"

    return query


def _gpu_utilisation(prefix: str) -> Query:
    def query(scope: QueryScope) -> str:
        means = f"avg_over_time({scope.select('DCGM_FI_DEV_GPU_UTIL', prefix=prefix)}[{_STEP}])"
        labels = f"{prefix}pod, {prefix}container"
        return f"avg by ({labels}) (max by ({labels}, gpu, UUID) ({means}))"

    return query


def _gpu_memory(prefix: str) -> Query:
    def query(scope: QueryScope) -> str:
        peaks = f"max_over_time({scope.select('DCGM_FI_DEV_FB_USED', prefix=prefix)}[{_STEP}])"
        return f"max by ({prefix}pod, {prefix}container) ({peaks}) * {MIB}"

    return query


class OptionalColumn(NamedTuple):
    """A column that is asked for only in namespaces that have series matching `metric`."""

    column: str
    query: Query
    metric: str
    matchers: tuple[str, ...] = ()
    #: A scrape job renames the labels that DCGM gives, unless it is told to honour them.
    prefix: str = ""


_OOM = ('reason="OOMKilled"',)
OPTIONAL_COLUMNS = [
    OptionalColumn(samples.CPU_THROTTLED_SHARE, _throttled, "container_cpu_cfs_periods_total"),
    *(
        OptionalColumn(
            samples.OOM_KILLS, _oom_kills(kind), f"kube_pod_{kind}_status_{name}_reason", _OOM
        )
        for kind in ("container", "init_container")
        for name in ("last_terminated", "terminated")
    ),
    *(
        OptionalColumn(column, query(prefix), metric, matchers, prefix)
        for prefix, matchers in (("exported_", ()), ("", ('exported_pod=""',)))
        for column, query, metric in (
            (samples.GPU_UTIL_PERCENT, _gpu_utilisation, "DCGM_FI_DEV_GPU_UTIL"),
            (samples.GPU_MEMORY_BYTES, _gpu_memory, "DCGM_FI_DEV_FB_USED"),
        )
    ),
]


_EXTRA_COLUMNS = list(dict.fromkeys(extra.column for extra in OPTIONAL_COLUMNS))


def usage_rows(
    client: PrometheusClient, scope: QueryScope, extras: Sequence[OptionalColumn]
) -> pl.DataFrame:
    rows = _column(client, scope, samples.MEMORY_BYTES, memory)
    if rows.is_empty():
        return rows
    rows = rows.with_columns(
        pl.lit(None, pl.Float64).alias(name) for name in (samples.CPU_CORES, *_EXTRA_COLUMNS)
    )
    rows = _filled(rows, _column(client, scope, samples.CPU_CORES, cpu))
    if rows[samples.CPU_CORES].null_count() > len(rows) / 10:
        rows = _filled(rows, _column(client, scope, samples.CPU_CORES, sparse_cpu))
    for extra in extras:
        found = _column(client, scope, extra.column, extra.query, extra.prefix)
        if extra.column == samples.OOM_KILLS:
            # A killed container may have no other sample in that step.
            only_kills = found.join(rows, on=_KEYS, how="anti").select(_KEYS)
            rows = pl.concat([rows, only_kills], how="diagonal")
        rows = _filled(rows, found)
    return rows.with_columns(namespace=pl.lit(scope.namespace))


def _filled(rows: pl.DataFrame, found: pl.DataFrame) -> pl.DataFrame:
    """`rows`, with the gaps in one column filled from `found`."""
    name = found.columns[-1]
    joined = rows.join(found, on=_KEYS, how="left", suffix="_found", maintain_order="left")
    return joined.with_columns(pl.coalesce(name, f"{name}_found")).drop(f"{name}_found")


def _column(
    client: PrometheusClient, scope: QueryScope, name: str, query: Query, prefix: str = ""
) -> pl.DataFrame:
    def ask(part: QueryScope) -> pl.DataFrame:
        found = client.range(query(part), part.period)
        try:
            return _frame([each for each in found if f"{prefix}pod" in each.metric], name, prefix)
        except ValueError as error:
            raise InputError(
                "the answer holds samples that are not numbers", client.name
            ) from error

    return pl.concat(in_pieces(ask, scope))


def _frame(found: Sequence[Series], name: str, prefix: str) -> pl.DataFrame:
    texts = [bytes(each.values) for each in found]
    counts = [text.count(b'"') // 2 for text in texts]
    numbers = b",".join(text for text, count in zip(texts, counts, strict=True) if count)
    pairs = np.fromstring(numbers.translate(None, b'[]" \n\t\r'), sep=",").reshape(sum(counts), 2)
    owners = np.repeat(np.arange(len(found)), counts)
    labels = {
        label: pl.Series([each.metric.get(prefix + label, "") for each in found], dtype=pl.String)
        for label in ("pod", "container")
    }
    return pl.DataFrame(
        {label: values.gather(owners) for label, values in labels.items()}
        | {"timestamp": np.rint(pairs[:, 0] * 1000).astype(np.int64), name: pairs[:, 1]}
    )
