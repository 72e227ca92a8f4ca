"""Asks CloudWatch for the usage of an ECS cluster's services."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from tonnage import progress
from tonnage.errors import InputError
from tonnage.model.cluster import Cluster
from tonnage.model.ecs import SERVICE, UNNAMED_CLUSTER
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.wording import some
from tonnage.model.workload import Workload, deployed_as
from tonnage.sources.aws.client import aws_client, aws_errors
from tonnage.sources.cloudwatch.metrics import MetricReader
from tonnage.sources.cloudwatch.reservations import DeploymentHistory, reservation_of
from tonnage.sources.cloudwatch.services import ServiceUsage, host_cores
from tonnage.sources.cloudwatch.settings import CloudWatch
from tonnage.sources.ecs.live import EcsCluster
from tonnage.sources.manifests import ClusterReader
from tonnage.sources.usage.history import Period
from tonnage.sources.usage.spool import Spool
from tonnage.usage.samples import CPU_CORES, CPU_REQUEST, MEMORY_BYTES, MEMORY_REQUEST

_SERVICES_PER_CALL = 10

_NOT_RUNNING = "no service in the cluster runs {}"
_SILENT = "CloudWatch has no usage of {}"
_NEEDS_CONTAINERS = (
    "the containers of {} cannot be told apart; turn on Container Insights' enhanced observability"
)
_SPLIT = "the usage of {} is known only by task, and is shared evenly among the containers"
_FROM_HOST = "the CPU of {} is an estimate: with cpu 0, utilisation is a share of the host's"
_NO_HOST = "the CPU of {} is not known: with cpu 0 it is a share of a host, and none is registered"
_RESIZED = "the usage of {} at times when its size is not known, as during a resize"


def fetch_cloudwatch(settings: CloudWatch, cluster: Cluster, days: int) -> Spool:
    """If `cluster` has no workloads, it gains the live cluster's.

    Percentages are always of what is deployed, since a file may have been edited since.
    """
    period = Period.ending(settings.until, days)
    region, url = settings.region, settings.endpoint_url
    reader = ClusterReader()
    EcsCluster(settings.cluster, region=region, endpoint_url=url).read_into(reader)
    live = reader.finish()
    spool = Spool(f"cloudwatch://{settings.cluster.rpartition('/')[2]}")
    if not cluster.workloads:
        cluster.workloads += live.workloads
        cluster.pods += live.pods
        cluster.nodes = cluster.nodes or live.nodes
        cluster.skipped += live.skipped
    metrics = MetricReader(aws_client("cloudwatch", region, url), period, spool.name)
    with aws_errors(spool.name):
        _Fetch(aws_client("ecs", region, url), metrics, live, spool).run(cluster, period)
    return spool


class _Fetch:
    def __init__(self, ecs: Any, metrics: MetricReader, live: Cluster, spool: Spool) -> None:
        self._ecs = ecs
        self._history = DeploymentHistory(ecs)
        self._metrics = metrics
        self._live = live
        self._spool = spool
        self._services = [each for each in live.workloads if each.kind == SERVICE and each.declared]
        #: The workloads that each note is about.
        self._notes: dict[str, list[str]] = defaultdict(list)

    def run(self, cluster: Cluster, period: Period) -> None:
        pairs = list(self._pairs(cluster.workloads))
        described = self._describe([service for _, service in pairs])
        with progress.task(f"Reading {self._spool.name}", len(pairs)) as advance:
            for workload, service in pairs:
                self._add(workload, service, described[service.name], period.start)
                advance(1)
        notes = [note.format(some(keys)) for note, keys in self._notes.items()]
        if not self._spool:
            cause = "; ".join(notes) or "there is no ECS service to ask about"
            raise InputError(f"no usage from {period}: {cause}", self._spool.name)
        for note in notes:
            self._spool.note(note)
        self._spool.finish(self._spool.rows(), period)

    def _pairs(self, workloads: Sequence[Workload]) -> Iterator[tuple[Workload, Workload]]:
        """Each workload with the live service of its name, or else those that run its family."""
        for workload in workloads:
            if workload.ecs is None:
                continue
            nearby = [
                s for s in self._services if workload.namespace in (s.namespace, UNNAMED_CLUSTER)
            ]
            found = [s for s in nearby if (s.kind, s.name) == (workload.kind, workload.name)]
            found = found or [s for s in nearby if deployed_as([workload], s.namespace, s.name)]
            found = found or [s for s in nearby if s.ecs and s.ecs.family == workload.ecs.family]
            if not found:
                self._notes[_NOT_RUNNING].append(workload.key)
            yield from ((workload, service) for service in found)

    def _describe(self, services: Sequence[Workload]) -> dict[str, Any]:
        described: dict[str, Any] = defaultdict(dict)
        names = sorted({service.name for service in services})
        for start in range(0, len(names), _SERVICES_PER_CALL):
            batch = names[start : start + _SERVICES_PER_CALL]
            answer = self._ecs.describe_services(cluster=services[0].namespace, services=batch)
            described |= {service["serviceName"]: service for service in answer["services"]}
        return described

    def _add(self, workload: Workload, service: Workload, described: Any, start: float) -> None:
        assert service.ecs is not None
        sizes = self._history.sizes(described, reservation_of(service.ecs, service.template), start)
        host = host_cores(service, self._live)
        usage = ServiceUsage(service, self._metrics, sizes, host)
        parts = [_labelled(rows, workload, service) for rows in usage.rows() if len(rows)]
        for part in parts:
            self._spool.add(part)
        applies = {
            _NEEDS_CONTAINERS: not usage.containers,
            _SILENT: usage.containers and not parts and not usage.lost_history,
            _SPLIT: usage.is_split and parts,
            _FROM_HOST: usage.cpu_is_of_host and host,
            _NO_HOST: usage.cpu_is_of_host and not host,
            _RESIZED: usage.lost_history,
        }
        for note in filter(applies.get, applies):
            self._notes[note].append(workload.key)


def _labelled(rows: pl.DataFrame, workload: Workload, service: Workload) -> pl.DataFrame:
    """The rows of one container, with the columns of a usage table."""
    [requests] = [c.requests for c in service.template.containers if c.name == rows["container"][0]]
    cores = requests[CPU] / 1000 if requests.get(CPU) else None
    return rows.select(
        "timestamp",
        pl.lit(workload.namespace).alias("namespace"),
        pl.lit(workload.key).alias("workload"),
        "pod",
        "container",
        pl.col(CPU_CORES, MEMORY_BYTES).fill_nan(None),
        pl.lit(cores, pl.Float64).alias(CPU_REQUEST),
        pl.lit(requests.get(MEMORY), pl.Float64).alias(MEMORY_REQUEST),
    )
