"""Reads a cluster and its usage as the services that `simulate` runs."""

import math
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tonnage.api.inputs import open_cluster
from tonnage.api.usage import Usage, open_usage
from tonnage.errors import InputError
from tonnage.model.job import WHOLE_GPU
from tonnage.model.node import Node
from tonnage.model.pod import PodSpec
from tonnage.model.resources import CPU, MEMORY, PODS, Amounts, gpu_count, total
from tonnage.model.result import Skipped
from tonnage.model.runtimes.inference import thread_ceiling
from tonnage.model.tier import Tier
from tonnage.model.tier_mapping import TierMapping, unknown_tier
from tonnage.model.units import STEPS_PER_DAY
from tonnage.model.workload import Workload
from tonnage.profiling.standing import Standing
from tonnage.simulation.cell.services import Service, Services
from tonnage.sources.files import PathLike
from tonnage.sources.tables.options import TableFormat
from tonnage.usage.grid import Curve, SeriesGrid, WorkloadUsage
from tonnage.usage.matching import containers_of, match_usage
from tonnage.usage.summary import summarise

_SERVER_HISTORY_DAYS = 14
#: The request of a workload that states none is this multiple of its first days' peak.
_MANUAL_MARGIN, _MANUAL_DAYS = 2, 3
#: With no autoscaler, Autopilot keeps from this many replicas to this multiple of today's.
_FEWEST_REPLICAS, _MOST_GROWTH = 2, 4

_GUESSED_REQUESTS = "state no request, and get twice the peak of their first three days"
_DEFAULT_TIER = "have no tier, and are taken as production; see --tier and --tier-mix"
_DEALT_TIER = "have no tier, and get one of --tier-mix by a hash of their name"
_NO_USAGE = "have no usage, and are taken to use what they request"
_NO_SAMPLES = "have no samples of {}, and are taken to use what they request of it"
_PER_NODE = "run on each node: their requests are taken off every node, and their usage is left out"


class OpenedServices(NamedTuple):
    services: Services
    #: The cluster's own, if it has any.
    nodes: tuple[Node, ...]
    #: What daemons take of each node.
    reserved: Amounts


def read_services(
    source: PathLike | None,
    usage: Usage,
    mapping: TierMapping,
    tier_mix: Mapping[Tier, float] | None,
    table_format: TableFormat | None,
) -> OpenedServices:
    cluster = open_cluster([] if source is None else [source])
    samples = open_usage(usage, cluster, _SERVER_HISTORY_DAYS, table_format)
    summary = summarise(samples, 1)
    matching = match_usage(summary, cluster.workloads, samples.name)
    grid = SeriesGrid(samples)
    nodes = tuple(node for node in cluster.nodes if not node.cordoned)
    maker = _ServiceMaker(Standing(cluster, nodes, mapping), tier_mix, grid.steps, samples.name)
    for workload in matching.workloads:
        series = [
            rows for c in containers_of(workload) if (rows := matching.series_of(workload, c))
        ]
        tiers = (summary.series[row].tier for rows in series for row in rows)
        used = grid.workload(series) if series else None
        maker.add(workload, used if used and used.pods else None, _highest(tiers, mapping))
    if not maker.services:
        raise InputError("no workload has a replica to run", samples.name)
    notes = [f"{count:,} of the workloads {what}" for what, count in maker.assumed.items()]
    if cluster.workloads:
        notes.append("pods are placed afresh, without selectors or affinity, and no HPA runs")
    services = Services(
        source=samples.name,
        each=maker.services,
        start_ms=grid.start_ms,
        cpu_cores=np.column_stack(maker.cpu_cores),
        memory_bytes=np.column_stack(maker.memory_bytes),
        kubelet=any(each.platform == "kubernetes" for each in cluster.workloads),
        notes=notes,
        skipped=[*cluster.skipped, *samples.skipped, *matching.skipped, *maker.skipped],
    )
    return OpenedServices(services, nodes, total(maker.daemons))


def _highest(cells: Iterable[str], mapping: TierMapping) -> str:
    """A workload in several tiers is protected as its highest. An unknown one is kept to refuse."""
    tiers = {cell: mapping.of_text(cell) for cell in sorted(set(cells)) if cell}
    return max(tiers, key=lambda cell: (tiers[cell] is None, tiers[cell] or 0), default="")


class _ServiceMaker:
    def __init__(
        self, standing: Standing, tier_mix: Mapping[Tier, float] | None, steps: int, source: str
    ) -> None:
        self._standing, self._tier_mix = standing, tier_mix
        self._steps, self._source = steps, source
        self.services: list[Service] = []
        self.cpu_cores: list[Curve] = []
        self.memory_bytes: list[Curve] = []
        self.daemons: list[Amounts] = []
        self.assumed: Counter[str] = Counter()
        self.skipped: list[Skipped] = []

    def add(self, workload: Workload, used: WorkloadUsage | None, tier_cell: str) -> None:
        if workload.per_node:
            requests = self._standing.usual_spec(workload).requests()
            self.daemons.append({**{key: requests.get(key, 0) for key in (CPU, MEMORY)}, PODS: 1})
            self.assumed[_PER_NODE] += 1
            return
        if workload.platform != "table":
            service = self._declared(workload, used)
        else:
            service = self._from_table(workload, used, tier_cell) if used else None
        if service is None:
            self.skipped.append(Skipped(self._source, f"{workload.key} has no running replica"))
            return
        self.services.append(service)
        cores = np.float32(service.cpu_milli * service.replicas / 1000)
        # Rounding to 32 bits must not put it above its request.
        memory = np.nextafter(np.float32(service.memory_bytes), np.float32(0))
        if used is None:
            self.assumed[_NO_USAGE] += 1
            self.cpu_cores.append(np.full(self._steps, cores))
            self.memory_bytes.append(np.full(self._steps, memory))
        else:
            cpu_used, memory_used = used.total_cores, used.replica_bytes
            self.cpu_cores.append(self._or_request("CPU", cpu_used, cores, memory_used))
            self.memory_bytes.append(self._or_request("memory", memory_used, memory, cpu_used))

    def _or_request(self, name: str, used: Curve, request: np.float32, other: Curve) -> Curve:
        """A resource that was never sampled is not idle. `other` shows when the workload ran."""
        if used.max() >= 0:
            return used
        self.assumed[_NO_SAMPLES.format(name)] += 1
        return np.where(other >= 0, request, used)

    def _declared(self, workload: Workload, used: WorkloadUsage | None) -> Service | None:
        replicas = sum(each.pods for each in self._standing.replicas(workload))
        if not replicas:
            return None
        spec, tier = self._standing.usual_spec(workload), self._standing.tier(workload)
        requests, (fewest, most) = spec.requests(), _replica_range(workload, replicas)
        ceiling = sum(
            thread_ceiling(container, workload).usable_cpus or math.inf
            for container in spec.containers
            if container.role != "init"
        )
        return Service(
            name=workload.key,
            tier=tier,
            priority=(spec.priority or 0) if workload.platform == "kubernetes" else tier,
            cpu_milli=requests.get(CPU, 0),
            memory_bytes=requests.get(MEMORY, 0),
            replicas=replicas,
            min_replicas=fewest,
            max_replicas=most,
            gpu_milli=gpu_count(requests) * WHOLE_GPU,
            cpu_limit=_limit(spec, CPU),
            memory_limit=_limit(spec, MEMORY),
            thread_ceiling=ceiling * 1000,
            peak_cpu_milli=float(used.replica_cores.max()) * 1000 if used else math.inf,
        )

    def _from_table(self, workload: Workload, used: WorkloadUsage, tier_cell: str) -> Service:
        requests, tier = workload.template.requests(), self._table_tier(workload, tier_cell)
        if not requests.keys() >= {CPU, MEMORY}:
            self.assumed[_GUESSED_REQUESTS] += 1
        return Service(
            workload.key,
            tier,
            int(tier),
            requests.get(CPU, _manual_request(used.replica_cores * 1000)),
            requests.get(MEMORY, _manual_request(used.replica_bytes)),
            used.pods,
            *_replica_range(workload, used.pods),
        )

    def _table_tier(self, workload: Workload, cell: str) -> Tier:
        mapping = self._standing.mapping
        if (tier := mapping.names.get(workload.name.lower())) is not None:
            return tier
        if cell:
            if (tier := mapping.of_text(cell)) is None:
                raise InputError(unknown_tier(cell), self._source)
            return tier
        self.assumed[_DEALT_TIER if self._tier_mix else _DEFAULT_TIER] += 1
        if not self._tier_mix:
            return Tier.PRODUCTION
        ends = np.cumsum([self._tier_mix.get(each, 0) for each in Tier])
        position = zlib.crc32(workload.key.encode()) / 2**32 * ends[-1]
        return Tier(int(np.searchsorted(ends, position, side="right")))


def _manual_request(usage: Curve) -> int:
    first = int((usage >= 0).argmax())
    peak = float(usage[first : first + _MANUAL_DAYS * STEPS_PER_DAY].max())
    return math.ceil(_MANUAL_MARGIN * max(peak, 0))


def _replica_range(workload: Workload, replicas: int) -> Sequence[int]:
    """One replica may be all that a workload can have, and a StatefulSet's hold data."""
    if workload.autoscaler:
        fewest = max(workload.autoscaler.min_replicas, 1)
        return fewest, max(workload.autoscaler.max_replicas, fewest)
    if replicas == 1 or workload.kind in ("StatefulSet", "Job", "CronJob"):
        return replicas, replicas
    return _FEWEST_REPLICAS, replicas * _MOST_GROWTH


def _limit(spec: PodSpec, resource: str) -> float:
    running = (each for each in spec.containers if each.role != "init")
    summed = sum(each.limits.get(resource) or math.inf for each in running)
    return min(summed, spec.pod_limits.get(resource) or math.inf)
