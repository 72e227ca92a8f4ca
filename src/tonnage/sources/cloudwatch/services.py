"""One service's metrics, turned back into cores and bytes with what each task reserves."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from tonnage.engine.kernel import Floats
from tonnage.model.cluster import Cluster
from tonnage.model.ecs import UNITS_PER_VCPU
from tonnage.model.resources import CPU, MEMORY, MIB
from tonnage.model.workload import Workload
from tonnage.sources.cloudwatch.metrics import Metric, MetricReader
from tonnage.sources.cloudwatch.reservations import Timeline
from tonnage.usage.samples import CPU_CORES, MEMORY_BYTES

_SERVICES, _INSIGHTS = "AWS/ECS", "ECS/ContainerInsights"
#: ECS's quota for one service.
_MOST_TASKS = 5000


def host_cores(service: Workload, cluster: Cluster) -> float | None:
    """The mean over the instances that run its tasks, or else over all."""
    cores = {node.name: node.allocatable[CPU] / 1000 for node in cluster.nodes}
    hosts = [cores[pod.node] for pod in service.pods if pod.node in cores] or list(cores.values())
    return sum(hosts) / len(hosts) if hosts else None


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

    Its percentages are of `sizes`. Where no CPU is reserved, they are of `host_cores`.
    """

    def __init__(
        self, service: Workload, metrics: MetricReader, sizes: Timeline, host_cores: float | None
    ) -> None:
        self._service = service
        self._metrics = metrics
        self._dimensions = ("ClusterName", service.namespace), ("ServiceName", service.name)
        self._found = metrics.read(list(self._wanted()))
        cores, self._memory_bytes = _sizes_by_step(sizes, metrics)
        self._is_unreserved = cores == 0
        self._cores = np.where(self._is_unreserved, host_cores or 0, cores)
        #: Whether a CPU figure is a share of the host, and whether percentages were dropped.
        self.cpu_is_of_host = self.lost_history = False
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
        whole = self._cores if is_cpu else self._memory_bytes
        needed = np.isnan(absolute) & ~np.isnan(percent)
        self.cpu_is_of_host |= is_cpu and bool((needed & self._is_unreserved).any())
        self.lost_history |= bool((needed & np.isnan(whole)).any())
        return np.where(needed & (whole > 0), percent / 100 * whole, absolute)


def _sizes_by_step(sizes: Timeline, metrics: MetricReader) -> tuple[Floats, Floats]:
    """The cores and bytes in each step. NaN unless one size held for the whole of it."""
    changes = [each for at, each in enumerate(sizes) if not at or each[1] != sizes[at - 1][1]]
    times = [seconds for seconds, _ in changes]
    amounts = np.array([size or (np.nan, np.nan) for _, size in changes], float)
    ends = metrics.ends_ms / 1000
    first = np.searchsorted(times, ends - metrics.step_seconds, "right") - 1
    last = np.searchsorted(times, ends, "left") - 1
    cores, memory_bytes = np.where(first == last, amounts[first].T, np.nan)
    return cores, memory_bytes
