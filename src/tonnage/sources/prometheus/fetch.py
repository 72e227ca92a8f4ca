"""Asks a Prometheus server for a history of usage, by namespace and by day."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import polars as pl

from tonnage import progress
from tonnage.errors import InputError
from tonnage.model.cluster import Cluster
from tonnage.model.kinds import plain_kind
from tonnage.model.pod import Owner
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.units import DAY_SECONDS
from tonnage.model.wording import some
from tonnage.model.workload import workload_key
from tonnage.sources.prometheus import queries
from tonnage.sources.prometheus.client import PrometheusClient
from tonnage.sources.prometheus.kube_state_metrics import (
    Inventory,
    SeenPod,
    guessed_workload,
    read_inventory,
    read_workloads,
    recorded_workload,
)
from tonnage.sources.prometheus.scopes import QueryScope, label_matchers, selector
from tonnage.sources.prometheus.settings import Prometheus
from tonnage.sources.usage.history import Period
from tonnage.sources.usage.spool import Spool
from tonnage.usage.samples import CPU_CORES, CPU_REQUEST, MEMORY_REQUEST

T = TypeVar("T")

MAX_CONCURRENCY = 64
MAX_TIMEOUT_SECONDS = 3600

_CLUSTER_LABELS = ("cluster", "cluster_name", "cluster_id", "k8s_cluster", "k8s_cluster_name")
_CONTAINER_KEYS = ["namespace", "pod", "container"]
_CONTAINER_SCHEMA = dict.fromkeys([*_CONTAINER_KEYS, "workload"], pl.String) | dict.fromkeys(
    [CPU_REQUEST, MEMORY_REQUEST], pl.Float64
)

#: One namespace's pods, by workload.
Members = dict[Owner, list[SeenPod]]


def fetch_prometheus(settings: Prometheus, cluster: Cluster, days: int) -> Spool:
    """If `cluster` has no workloads, it gains those that kube-state-metrics reports."""
    if not 1 <= settings.concurrency <= MAX_CONCURRENCY:
        raise InputError(f"must be from 1 to {MAX_CONCURRENCY}", "--prometheus-concurrency")
    if not 0 < settings.timeout_seconds <= MAX_TIMEOUT_SECONDS:
        raise InputError(
            f"must be above 0 and at most {MAX_TIMEOUT_SECONDS}s", "--prometheus-timeout"
        )
    period = Period.ending(settings.until, days)
    client, pool = PrometheusClient(settings), ThreadPoolExecutor(settings.concurrency)
    try:
        return _Fetch(settings, cluster, period, client, pool).run()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        client.close()


class _Fetch:
    def __init__(
        self,
        settings: Prometheus,
        cluster: Cluster,
        period: Period,
        client: PrometheusClient,
        pool: ThreadPoolExecutor,
    ) -> None:
        self._settings = settings
        self._cluster = cluster
        self._period = period
        self._client = client
        self._pool = pool
        self._matchers = label_matchers(settings.labels)
        self._spool = Spool(client.name)

    def run(self) -> Spool:
        self._check_one_cluster()
        self._fetch_usage(self._namespaces())
        pods = self._seen_pods()
        end = int(max(pod.last_seconds for each in pods.values() for pod in each))
        scopes = [QueryScope(name, self._period._replace(end=end), self._matchers) for name in pods]
        found = self._each("Finding owners", lambda at: read_inventory(self._client, at), scopes)
        inventories = dict(zip(pods, found, strict=True))
        members = self._group(pods, inventories)
        if not self._cluster.workloads:
            self._add_workloads(scopes, inventories, members)
        containers = _containers(members, inventories).lazy()
        rows = self._spool.rows().join(containers, _CONTAINER_KEYS, "left", maintain_order="left")
        first = ["timestamp", "namespace", "workload", "pod", "container", CPU_CORES]
        self._spool.finish(rows.select(*first, pl.exclude(first)), self._period)
        return self._spool

    def _each(
        self, label: str, work: Callable[[QueryScope], T], scopes: Sequence[QueryScope]
    ) -> Iterator[T]:
        with progress.task(f"{label} in {self._client.name}", len(scopes)) as advance:
            for answer in self._pool.map(work, scopes):
                advance(1)
                yield answer

    def _values(self, label: str, metric: str, *matchers: str) -> list[str]:
        series = selector(metric, *self._matchers, *matchers)
        return sorted(self._client.label_values(label, series, self._period))

    def _check_one_cluster(self) -> None:
        for label in () if self._matchers else _CLUSTER_LABELS:
            if len(values := self._values(label, queries.MEMORY_METRIC)) > 1:
                cause = f"it holds several clusters ({some(values)}); choose one, as in "
                raise self._error(f"{cause}--prometheus-label {label}={values[0]}")

    def _namespaces(self) -> list[str]:
        present = self._values("namespace", queries.MEMORY_METRIC, *queries.REAL_CONTAINERS)
        named = self._settings.namespaces
        wanted = {named} if isinstance(named, str) else set(named)
        wanted = wanted or {workload.namespace for workload in self._cluster.workloads}
        if not present:
            raise self._no_usage()
        if absent := sorted(wanted.difference(present)):
            cause = f"there is no usage in the namespace {some(absent)}"
            if len(absent) == len(wanted):
                raise self._error(f"{cause}; there is in {some(present)}")
            self._spool.note(cause)
        return [name for name in present if name in wanted or not wanted]

    def _fetch_usage(self, namespaces: Sequence[str]) -> None:
        extras = defaultdict(list)
        for extra in queries.OPTIONAL_COLUMNS:
            for name in self._values(f"{extra.prefix}namespace", extra.metric, *extra.matchers):
                extras[name].append(extra)
        days = self._period.slices(DAY_SECONDS)
        scopes = [QueryScope(name, day, self._matchers) for name in namespaces for day in days]

        def ask(scope: QueryScope) -> pl.DataFrame:
            return queries.usage_rows(self._client, scope, extras.get(scope.namespace, ()))

        has_cpu = False
        for rows in self._each("Reading usage", ask, scopes):
            has_cpu |= not rows.is_empty() and rows[CPU_CORES].count() > 0
            self._spool.add(rows)
        if not has_cpu:
            raise self._no_usage(queries.CPU_METRIC if self._spool else queries.MEMORY_METRIC)

    def _seen_pods(self) -> dict[str, list[SeenPod]]:
        seconds = pl.col("timestamp") / 1000
        seen = (
            self._spool.rows()
            .group_by(_CONTAINER_KEYS)
            .agg(first=seconds.min(), last=seconds.max())
            .group_by("namespace", "pod")
            .agg(pl.col("container").sort(), pl.col("first").min(), pl.col("last").max())
            .sort("namespace", "pod")
        )
        pods = defaultdict(list)
        for namespace, *pod in seen.collect(engine="streaming").iter_rows():
            pods[namespace].append(SeenPod(*pod))
        return pods

    def _group(
        self, pods: dict[str, list[SeenPod]], inventories: dict[str, Inventory]
    ) -> dict[str, Members]:
        known = defaultdict(set)
        in_input: dict[str, Owner] = {}
        for workload in self._cluster.workloads:
            owner = Owner(workload.kind, workload.name)
            known[workload.namespace].add(Owner(plain_kind(workload.kind), workload.name))
            in_input |= {pod.key: owner for pod in workload.pods}
        members: dict[str, Members] = defaultdict(lambda: defaultdict(list))
        guessed = []
        for namespace, seen in pods.items():
            for pod in seen:
                key = f"{namespace}/{pod.name}"
                top = in_input.get(key) or recorded_workload(
                    pod.name, inventories[namespace].owners
                )
                if top is None:
                    guessed.append(key)
                members[namespace][top or guessed_workload(pod.name, known[namespace])].append(pod)
        if guessed:
            cause = "kube-state-metrics has no owner for {}, so each is a guess from the pod's name"
            self._spool.note(cause.format(some(guessed)))
        return members

    def _add_workloads(
        self,
        scopes: Sequence[QueryScope],
        inventories: dict[str, Inventory],
        members: dict[str, Members],
    ) -> None:
        for workloads in self._each(
            "Reading workloads",
            lambda at: list(
                read_workloads(self._client, at, inventories[at.namespace], members[at.namespace])
            ),
            scopes,
        ):
            self._cluster.workloads += workloads
        if any(inventory.requests for inventory in inventories.values()):
            unknown = "their commands, heap sizes, affinities and tolerations"
        else:
            unknown = "without kube-state-metrics, their requests, limits and autoscalers"
        self._spool.note(f"the workloads are taken from metrics, so {unknown} are not known")

    def _no_usage(self, metric: str = queries.MEMORY_METRIC) -> InputError:
        advice = "check that it scrapes the kubelets' cAdvisor, or see --until"
        series = selector(metric, *self._matchers).removesuffix("{}")
        return self._error(f"it has no {series} from {self._period}; {advice}")

    def _error(self, cause: str) -> InputError:
        return InputError(cause, self._client.name)


def _containers(members: dict[str, Members], inventories: dict[str, Inventory]) -> pl.DataFrame:
    """The workload and the requests of each container that has usage."""
    rows = []
    for namespace, workloads in members.items():
        for owner, pod in ((owner, pod) for owner, pods in workloads.items() for pod in pods):
            key = workload_key(namespace, *owner)
            for name in pod.containers:
                requests = inventories[namespace].requests.get(pod.name, {}).get(name, {})
                cores = requests[CPU] / 1000 if CPU in requests else None
                rows.append((namespace, pod.name, name, key, cores, requests.get(MEMORY)))
    return pl.DataFrame(rows, _CONTAINER_SCHEMA, orient="row")
