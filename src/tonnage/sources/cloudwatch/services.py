"""One service's metrics, turned back into cores and bytes with what each task reserves."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tonnage.engine.kernel import Floats
from tonnage.model.cluster import Cluster
from tonnage.model.ecs import UNITS_PER_VCPU, EcsTask
from tonnage.model.origin import GENERATED
from tonnage.model.pod import PodSpec
from tonnage.model.resources import CPU, MEMORY, MIB
from tonnage.model.workload import Workload
from tonnage.sources.cloudwatch.metrics import Metric, MetricReader
from tonnage.sources.documents.cursor import Cursor
from tonnage.sources.ecs.definitions import read_definition
from tonnage.usage.samples import CPU_CORES, MEMORY_BYTES

_MOST_REVISIONS = 100


_SERVICES, _INSIGHTS = "AWS/ECS", "ECS/ContainerInsights"
#: ECS's quota for one service.
_MOST_TASKS = 5000


class Reservation(NamedTuple):
    """What one task reserves, which utilisation is a percentage of. Zero for nothing."""

    cores: float
    memory_bytes: float


def reservation_of(task: EcsTask, spec: PodSpec) -> Reservation:
    units = task.cpu.amount or sum(each.cpu_shares or 0 for each in spec.containers)
    summed_bytes = sum(each.requests.get(MEMORY, 0) for each in spec.containers)
    return Reservation(units / UNITS_PER_VCPU, (task.memory.amount or 0) * MIB or summed_bytes)


def host_cores(service: Workload, cluster: Cluster) -> float | None:
    """The mean over the instances that run its tasks, or else over all."""
    cores = {node.name: node.allocatable[CPU] / 1000 for node in cluster.nodes}
    hosts = [cores[pod.node] for pod in service.pods if pod.node in cores] or list(cores.values())
    return sum(hosts) / len(hosts) if hosts else None


def same_size_since(ecs: Any, service: Mapping[str, Any], start: float) -> float:
    """The time since which every revision has had today's reservation, and at least `start`.

    ECS keeps no record of old deployments, so an earlier revision's registration stands in.
    """
    deployed = [
        d["createdAt"].timestamp() for d in service.get("deployments", ()) if "createdAt" in d
    ]
    since = max(deployed, default=start)
    if since <= start:
        return start
    family, _, revision = service["taskDefinition"].rpartition(":")
    today, _ = _revision(ecs, service["taskDefinition"])
    for number in range(int(revision) - 1, 0, -1)[:_MOST_REVISIONS]:
        reservation, registered = _revision(ecs, f"{family}:{number}")
        if reservation != today:
            return since
        if registered <= start:
            return start
        since = min(since, registered)
    return start if int(revision) <= _MOST_REVISIONS else since


def _revision(ecs: Any, arn: str) -> tuple[Reservation | None, float]:
    """Its reservation and when it was registered. A deleted revision has neither."""
    try:
        described = ecs.describe_task_definition(taskDefinition=arn)["taskDefinition"]
    except ecs.exceptions.ClientException:
        return None, 0
    read = read_definition(Cursor(described, GENERATED), "")
    registered = described["registeredAt"].timestamp() if "registeredAt" in described else 0
    return reservation_of(read.task, read.spec), registered


class _Statistic(NamedTuple):
    statistic: str
    #: The metric in percent of the reservation, and Container Insights' in CPU units or MiB.
    relative: str
    absolute: str
    #: Cores or bytes in one of the absolute metric's units.
    unit: float


_MEAN_CPU = _Statistic("Average", "CPUUtilization", "CpuUtilized", 1 / UNITS_PER_VCPU)
_PEAK_CPU = _MEAN_CPU._replace(statistic="Maximum")
_MEAN_MEMORY = _Statistic("Average", "MemoryUtilization", "MemoryUtilized", MIB)
_PEAK_MEMORY = _MEAN_MEMORY._replace(statistic="Maximum")
_FIGURES = (_MEAN_CPU, _PEAK_CPU, _MEAN_MEMORY, _PEAK_MEMORY)

_Statistics = dict[_Statistic, Floats]


class ServiceUsage:
    """The usage of one service's tasks and containers.

    `basis` is what its percentages are of, from `since_seconds` on.
    """

    def __init__(
        self, service: Workload, metrics: MetricReader, basis: Reservation, since_seconds: float
    ) -> None:
        self._service = service
        self._metrics = metrics
        self._dimensions = ("ClusterName", service.namespace), ("ServiceName", service.name)
        self._found = metrics.read(list(self._wanted()))
        self._basis = basis
        self._is_current = metrics.ends_ms - metrics.step_seconds * 1000 >= since_seconds * 1000
        #: Whether a CPU figure comes from a percentage, and whether old percentages were dropped.
        self.cpu_is_relative = self.lost_history = False
        #: Whether a task's usage was shared out evenly among its containers.
        self.is_split = False
        self.containers = self._containers()

    def rows(self) -> Iterator[pl.DataFrame]:
        """One task has the maximum, and the others share the rest, so peak and sum both hold."""
        minutes = self._metrics.step_seconds / 60
        reporting = np.nan_to_num(self._found[self._task_minutes] / minutes, nan=1)
        counts = np.clip(np.rint(reporting), 1, _MOST_TASKS).astype(np.int64)
        for name, figures in self.containers.items():
            seen = np.flatnonzero(~np.isnan(figures[_MEAN_CPU]) | ~np.isnan(figures[_PEAK_MEMORY]))
            steps = np.repeat(seen, counts[seen])
            tasks = np.arange(len(steps)) - np.searchsorted(steps, steps)
            values = {}
            for column, mean, peak in [
                (CPU_CORES, figures[_MEAN_CPU], figures[_PEAK_CPU]),
                (MEMORY_BYTES, figures[_MEAN_MEMORY], figures[_PEAK_MEMORY]),
            ]:
                rest = np.maximum(counts * mean - peak, 0) / np.maximum(counts - 1, 1)
                values[column] = np.where(tasks == 0, peak[steps], rest[steps])
            frame = pl.DataFrame(
                {"timestamp": self._metrics.ends_ms[steps], "pod": tasks, **values}
            )
            yield frame.with_columns(
                pod=pl.lit(f"{self._service.name}-") + pl.col("pod").cast(pl.String),
                container=pl.lit(name),
            )

    @property
    def _task_minutes(self) -> Metric:
        """Each running task reports once a minute."""
        return Metric(_SERVICES, _MEAN_CPU.relative, self._dimensions, "SampleCount")

    def _relative(self, figure: _Statistic) -> Metric:
        return Metric(_SERVICES, figure.relative, self._dimensions, figure.statistic)

    def _absolute(self, figure: _Statistic, container: str | None = None) -> Metric:
        if container is None:
            return Metric(_INSIGHTS, figure.absolute, self._dimensions, figure.statistic)
        dimensions = (*self._dimensions, ("ContainerName", container))
        return Metric(_INSIGHTS, f"Container{figure.absolute}", dimensions, figure.statistic)

    @property
    def _names(self) -> list[str]:
        return [each.name for each in self._service.template.containers if each.role != "init"]

    def _wanted(self) -> Iterator[Metric]:
        yield self._task_minutes
        for figure in _FIGURES:
            yield from (self._relative(figure), self._absolute(figure))
            if len(self._names) > 1:
                yield from (self._absolute(figure, name) for name in self._names)

    def _containers(self) -> Mapping[str, _Statistics]:
        names = self._names
        if len(names) > 1:
            own = {
                name: {f: self._found[self._absolute(f, name)] * f.unit for f in _FIGURES}
                for name in names
            }
            if any(not np.isnan(figures[_PEAK_MEMORY]).all() for figures in own.values()):
                return own
            containers = self._service.template.containers
            if any(each.requests.get(CPU) or each.requests.get(MEMORY) for each in containers):
                return {}
            # Only the task has a size, so only the sum matters.
            self.is_split = True
        shares = {figure: self._of_task(figure) / len(names) for figure in _FIGURES}
        return dict.fromkeys(names, shares)

    def _of_task(self, figure: _Statistic) -> Floats:
        absolute = self._found[self._absolute(figure)] * figure.unit
        percent = self._found[self._relative(figure)]
        is_cpu = figure.relative == _MEAN_CPU.relative
        whole = self._basis.cores if is_cpu else self._basis.memory_bytes
        needed = np.isnan(absolute) & ~np.isnan(percent)
        self.cpu_is_relative |= is_cpu and bool(needed.any())
        self.lost_history |= bool((needed & ~self._is_current).any())
        return np.where(needed & self._is_current, percent / 100 * (whole or np.nan), absolute)
