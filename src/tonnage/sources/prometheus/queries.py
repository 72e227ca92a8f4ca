"""PromQL for each column of the usage table.

Every query ends in `max by (pod, container)`. A container that two jobs scrape then counts once,
where a sum would count it twice.
"""

from collections.abc import Callable
from typing import NamedTuple

from tonnage.model.resources import MIB
from tonnage.model.units import STEP_SECONDS
from tonnage.sources.prometheus.scopes import Scope
from tonnage.usage import samples

MEMORY_METRIC = "container_memory_working_set_bytes"
CPU_METRIC = "container_cpu_usage_seconds_total"
#: The pod's own cgroup has no container name, and its sandbox is called POD.
REAL_CONTAINERS = ('container!=""', 'container!="POD"')

_STEP = f"{STEP_SECONDS}s"
_EACH = "max by (pod, container)"

Query = Callable[[Scope], str]


def memory(scope: Scope) -> str:
    """Over the raw samples. A subquery would look only once a step, and miss peaks."""
    return f"{_EACH} (max_over_time({scope.select(MEMORY_METRIC, *REAL_CONTAINERS)}[{_STEP}]))"


def cpu(scope: Scope) -> str:
    """`rate` spreads a short run over the whole step, and the slope does not.

    The slope of a counter that spans the step is at most 1.5 times its rate.
    """
    counter = f"{scope.select(CPU_METRIC, *REAL_CONTAINERS)}[{_STEP}]"
    return f"{_EACH} (deriv({counter}) > 1.5 * rate({counter}) or rate({counter}))"


def sparse_cpu(scope: Scope) -> str:
    """For servers that scrape too seldom to have two samples in a step."""
    return f"{_EACH} (irate({scope.select(CPU_METRIC, *REAL_CONTAINERS)}[{4 * STEP_SECONDS}s]))"


def _throttled(scope: Scope) -> str:
    throttled, periods = (
        f"rate({scope.select(f'container_cpu_cfs_{name}_total', *REAL_CONTAINERS)}[{_STEP}])"
        for name in ("throttled_periods", "periods")
    )
    return f"{_EACH} ({throttled} / ({periods} > 0))"


def _oom_kills(kind: str) -> Query:
    """From kube-state-metrics, as cAdvisor's own counter goes with the killed container."""

    def query(scope: Scope) -> str:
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
    def query(scope: Scope) -> str:
        means = f"avg_over_time({scope.select('DCGM_FI_DEV_GPU_UTIL', prefix=prefix)}[{_STEP}])"
        labels = f"{prefix}pod, {prefix}container"
        return f"avg by ({labels}) (max by ({labels}, gpu, UUID) ({means}))"

    return query


def _gpu_memory(prefix: str) -> Query:
    def query(scope: Scope) -> str:
        peaks = f"max_over_time({scope.select('DCGM_FI_DEV_FB_USED', prefix=prefix)}[{_STEP}])"
        return f"max by ({prefix}pod, {prefix}container) ({peaks}) * {MIB}"

    return query


class Extra(NamedTuple):
    """A column that is asked for only in namespaces that have series matching `metric`."""

    column: str
    query: Query
    metric: str
    matchers: tuple[str, ...] = ()
    #: A scrape job renames the labels that DCGM gives, unless it is told to honour them.
    prefix: str = ""


_OOM = ('reason="OOMKilled"',)
EXTRAS = [
    Extra(samples.CPU_THROTTLED_SHARE, _throttled, "container_cpu_cfs_periods_total"),
    *(
        Extra(samples.OOM_KILLS, _oom_kills(kind), f"kube_pod_{kind}_status_{name}_reason", _OOM)
        for kind in ("container", "init_container")
        for name in ("last_terminated", "terminated")
    ),
    *(
        Extra(column, query(prefix), metric, matchers, prefix)
        for prefix, matchers in (("exported_", ()), ("", ('exported_pod=""',)))
        for column, query, metric in (
            (samples.GPU_UTIL_PERCENT, _gpu_utilisation, "DCGM_FI_DEV_GPU_UTIL"),
            (samples.GPU_MEMORY_BYTES, _gpu_memory, "DCGM_FI_DEV_FB_USED"),
        )
    ),
]
