"""Asks a Prometheus server for a history of usage, by namespace and by day."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import polars as pl

from tonnage import progress
from tonnage.errors import InputError
from tonnage.model.cluster import Cluster
from tonnage.model.kinds import plain_kind
from tonnage.model.pod import Owner
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.units import DAY_SECONDS, STEP_SECONDS
from tonnage.model.wording import some
from tonnage.model.workload import containers_of, workload_key
from tonnage.sources.prometheus import queries
from tonnage.sources.prometheus.autoscalers import (
    SeenAutoscaler,
    often_rescaled,
    read_autoscalers,
    unseen_autoscalers,
    with_autoscaler,
)
from tonnage.sources.prometheus.blind_spots import UNKNOWN, with_blind_spots
from tonnage.sources.prometheus.client import PrometheusClient, RefusedError, TooLargeError
from tonnage.sources.prometheus.kube_state_metrics import (
    Inventory,
    SeenPod,
    guessed_workload,
    read_inventory,
    read_workloads,
    recorded_workload,
)
from tonnage.sources.prometheus.labels import LabelIndex
from tonnage.sources.prometheus.node_counts import read_node_counts
from tonnage.sources.prometheus.oom_kills import read_terminations
from tonnage.sources.prometheus.scopes import QueryScope, label_matchers, selector
from tonnage.sources.prometheus.settings import Prometheus
from tonnage.sources.usage.history import Period
from tonnage.sources.usage.labels import MISSING_OOM_METRIC, SCALED_RESOURCES, SERVER_AUTOSCALER
from tonnage.sources.usage.spool import Spool
from tonnage.usage.samples import CPU_CORES, CPU_REQUEST, MEMORY_REQUEST, OOM_KILLS

T = TypeVar("T")

MAX_CONCURRENCY = 64
MAX_TIMEOUT_SECONDS = 3600

_CLUSTER_LABELS = ("cluster", "cluster_name", "cluster_id", "k8s_cluster", "k8s_cluster_name")
#: Google tells clusters of one name apart by these.
_GOOGLE_LABELS = ("project_id", "location")
_CONTAINER_KEYS = ["namespace", "pod", "container"]
#: OpenTelemetry's names for them, and those of Kubernetes before 1.16.
_OTHER_CONTAINER_KEYS = [
    *("k8s_namespace_name", "k8s_pod_name", "k8s_container_name", "pod_name", "container_name")
]
#: The `oom_kills` of a step that shows none: 0 where one would have shown, and otherwise empty.
_NO_KILLS = "no_kills"
_CONTAINER_SCHEMA = dict.fromkeys([*_CONTAINER_KEYS, "workload"], pl.String) | dict.fromkeys(
    [CPU_REQUEST, MEMORY_REQUEST, _NO_KILLS], pl.Float64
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
    # VictoriaMetrics moves a long query onto multiples of the step, and leaves a short one.
    period = Period.ending(settings.until, days, STEP_SECONDS)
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
        self._index = LabelIndex(client, QueryScope("", period, self._matchers), pool)
        self._spool = Spool(client.name)

    def run(self) -> Spool:
        self._check_one_cluster()
        self._fetch_usage(self._namespaces())
        if self._cluster.nodes or self._cluster.karpenter_pools:
            self._count_nodes()
        pods = self._seen_pods()
        end = int(max(pod.last_seconds for each in pods.values() for pod in each))
        scopes = [QueryScope(name, self._period._replace(end=end), self._matchers) for name in pods]
        found = self._each("Finding owners", lambda at: read_inventory(self._client, at), scopes)
        inventories = dict(zip(pods, found, strict=True))
        members = self._group(pods, inventories)
        autoscalers = self._each(
            "Reading autoscalers", lambda at: read_autoscalers(self._client, at), scopes
        )
        seen = dict(zip(pods, autoscalers, strict=True))
        if not self._cluster.workloads:
            self._add_workloads(scopes, inventories, members, seen)
        scaling = self._unseen_autoscalers(scopes, seen)
        missing = self._missing_kill_metrics(scopes, inventories, members)
        marks = self._mark_blind_spots(scaling, missing)
        containers = (
            _containers(members, inventories, missing).join(marks, "workload", "left").lazy()
        )
        rows = self._spool.rows().join(containers, _CONTAINER_KEYS, "left", maintain_order="left")
        rows = rows.with_columns(pl.coalesce(OOM_KILLS, _NO_KILLS)).drop(_NO_KILLS)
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

    def _check_one_cluster(self) -> None:
        given = self._settings.labels
        labels = [] if given.keys() & _CLUSTER_LABELS else list(_CLUSTER_LABELS)
        found = self._index.values([*labels, *_GOOGLE_LABELS], queries.MEMORY_METRIC)
        if all(label in found for label in _GOOGLE_LABELS):
            labels += _GOOGLE_LABELS
        for label in labels:
            values = sorted(found.get(label, ()))
            # Azure may return one value in several cases.
            if len({value.lower() for value in values}) > 1:
                cause = f"it holds several clusters ({some(values)}); choose one, as in "
                raise self._error(f"{cause}--prometheus-label {label}={values[0]}")

    def _namespaces(self) -> list[str]:
        of_pods = queries.MEMORY_METRIC, 'pod!=""'
        present = sorted(self._index.namespaces(*of_pods, *queries.REAL_CONTAINERS))
        named = self._settings.namespaces
        wanted = {named} if isinstance(named, str) else set(named)
        wanted = wanted or {workload.namespace for workload in self._cluster.workloads}
        if not present:
            raise self._no_containers()
        unlabelled = self._index.namespaces(*of_pods).difference(present)
        unlabelled &= wanted or unlabelled
        causes = [
            cause.format(some(sorted(namespaces)))
            for cause, namespaces in (
                ("the usage in the namespace {} has no container label", unlabelled),
                ("there is no usage in the namespace {}", wanted.difference(present, unlabelled)),
            )
            if namespaces
        ]
        if wanted and wanted.isdisjoint(present):
            raise self._error(f"{'; '.join(causes)}; there is in {some(present)}")
        for cause in causes:
            self._spool.note(cause)
        return [name for name in present if name in wanted or not wanted]

    def _no_containers(self) -> InputError:
        labels = ["__name__", *_CONTAINER_KEYS, *_OTHER_CONTAINER_KEYS]
        found = self._index.values(labels, queries.MEMORY_METRIC)
        if not found:
            return self._no_usage()
        found["container"] = found.get("container", set()) - {"POD"}
        missing = [key for key in _CONTAINER_KEYS if not found.get(key)] or _CONTAINER_KEYS
        cause = f"its {queries.MEMORY_METRIC} has no label for {', '.join(missing)}"
        if others := [key for key in _OTHER_CONTAINER_KEYS if key in found]:
            return self._error(f"{cause}; rename {', '.join(others)} where they are collected")
        return self._error(
            f"{cause}, as behind cri-dockerd; scrape the kubelets' /metrics/resource"
        )

    def _fetch_usage(self, namespaces: Sequence[str]) -> None:
        extras = defaultdict(list)
        for extra in queries.OPTIONAL_COLUMNS:
            label = extra.namespace_label
            for name in self._index.namespaces(extra.metric, *extra.matchers, label=label):
                extras[name].append(extra)
        days = self._period.slices(DAY_SECONDS)
        scopes = [QueryScope(name, day, self._matchers) for name in namespaces for day in days]

        def ask(scope: QueryScope) -> tuple[pl.DataFrame, set[str]]:
            rows, pods = queries.usage_rows(self._client, scope, extras.get(scope.namespace, ()))
            return rows, {f"{scope.namespace}/{pod}" for pod in pods}

        has_cpu, stray_gpus = False, set()
        for rows, pods in self._each("Reading usage", ask, scopes):
            has_cpu |= not rows.is_empty() and rows[CPU_CORES].count() > 0
            stray_gpus |= pods
            self._spool.add(rows)
        if not has_cpu:
            raise self._no_usage(queries.CPU_METRIC if self._spool else queries.MEMORY_METRIC)
        if stray_gpus:
            pod_names = some(sorted(stray_gpus))
            self._spool.note(f"the GPU metrics of {pod_names} name no container that has usage")

    def _count_nodes(self) -> None:
        days = [QueryScope("", day, self._matchers) for day in self._period.slices(DAY_SECONDS)]
        try:
            for each in self._each(
                "Counting nodes", lambda at: read_node_counts(self._client, at), days
            ):
                self._cluster.node_counts |= each
        except (RefusedError, TooLargeError):
            self._spool.note("the real node counts, for which the server refuses the query")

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
        kinds = {workload.kind.lower(): workload.kind for workload in self._cluster.workloads}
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
                else:
                    top = top._replace(kind=kinds.get(top.kind.lower(), top.kind))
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
        autoscalers: dict[str, list[SeenAutoscaler]],
    ) -> None:
        for workloads in self._each(
            "Reading workloads",
            lambda at: list(
                read_workloads(self._client, at, inventories[at.namespace], members[at.namespace])
            ),
            scopes,
        ):
            self._cluster.workloads += [
                with_autoscaler(each, autoscalers[each.namespace]) for each in workloads
            ]
        if any(inventory.requests for inventory in inventories.values()):
            unknown = "their commands, heap sizes, affinities and tolerations"
        else:
            unknown = "without kube-state-metrics, their requests, limits and autoscalers"
        self._spool.note(f"the workloads are taken from metrics, so {unknown} are not known")

    def _unseen_autoscalers(
        self, scopes: Sequence[QueryScope], seen: dict[str, list[SeenAutoscaler]]
    ) -> dict[str, str]:
        by_namespace = defaultdict(list)
        for workload in self._cluster.workloads:
            by_namespace[workload.namespace].append(workload)

        def reasons_in(scope: QueryScope) -> dict[str, str]:
            workloads, autoscalers = by_namespace[scope.namespace], seen[scope.namespace]
            # Where any autoscaler is shown, all are.
            shows_any = autoscalers or self._cluster.autoscalers
            rescaled = set() if shows_any else often_rescaled(self._client, scope)
            return unseen_autoscalers(workloads, autoscalers, rescaled)

        found = self._each("Reading replicas", reasons_in, scopes)
        return {key: reason for reasons in found for key, reason in reasons.items()}

    def _missing_kill_metrics(
        self,
        scopes: Sequence[QueryScope],
        inventories: dict[str, Inventory],
        members: dict[str, Members],
    ) -> dict[tuple[str, str], str]:
        """By workload and container, for those whose OOM kills would not show."""
        found = self._each(
            "Reading restarts", lambda at: read_terminations(self._client, at), scopes
        )
        missing = {}
        for scope, terminations in zip(scopes, found, strict=True):
            roles = inventories[scope.namespace].roles
            for owner, pods in members[scope.namespace].items():
                inits = {name for pod in pods for name in roles.get(pod.name, ())}
                for name in sorted({name for pod in pods for name in pod.containers}):
                    if metric := terminations.missing_metric(
                        owner, pods, name, is_init=name in inits
                    ):
                        missing[workload_key(scope.namespace, *owner), name] = metric
        return missing

    def _mark_blind_spots(
        self, scaling: dict[str, str], missing: dict[tuple[str, str], str]
    ) -> pl.DataFrame:
        """Returns the columns that keep them in the usage table, by workload."""
        marks = {}
        for index, workload in enumerate(self._cluster.workloads):
            key, autoscaler = workload.key, workload.autoscaler
            metrics = (missing.get((key, each.name)) for each in containers_of(workload))
            metric = next(filter(None, metrics), None)
            self._cluster.workloads[index] = with_blind_spots(workload, scaling.get(key), metric)
            name = autoscaler.name if autoscaler else UNKNOWN if key in scaling else None
            followed = None
            if autoscaler and key not in scaling:
                resources = {each.resource for each in autoscaler.targets if each.utilisation}
                followed = " ".join(sorted(resources)) or "none"
            marks[key] = key, metric, name, followed
        columns = "workload", MISSING_OOM_METRIC, SERVER_AUTOSCALER, SCALED_RESOURCES
        schema = dict.fromkeys(columns, pl.String)
        return pl.DataFrame(list(marks.values()), schema, orient="row")

    def _no_usage(self, metric: str = queries.MEMORY_METRIC) -> InputError:
        advice = "check that it scrapes the kubelets' cAdvisor, or see --until"
        series = selector(metric, *self._matchers).removesuffix("{}")
        return self._error(f"it has no {series} from {self._period}; {advice}")

    def _error(self, cause: str) -> InputError:
        return InputError(cause, self._client.name)


def _containers(
    members: dict[str, Members],
    inventories: dict[str, Inventory],
    blind_to_kills: Collection[tuple[str, str]],
) -> pl.DataFrame:
    """The workload and the requests of each container that has usage."""
    rows = []
    for namespace, workloads in members.items():
        for owner, pod in ((owner, pod) for owner, pods in workloads.items() for pod in pods):
            key = workload_key(namespace, *owner)
            for name in pod.containers:
                requests = inventories[namespace].requests.get(pod.name, {}).get(name, {})
                cores = requests[CPU] / 1000 if CPU in requests else None
                no_kills = None if (key, name) in blind_to_kills else 0
                rows.append((namespace, pod.name, name, key, cores, requests.get(MEMORY), no_kills))
    return pl.DataFrame(rows, _CONTAINER_SCHEMA, orient="row")
