"""Turns a cluster's pods and their measured usage into the services that `simulate` runs."""

import math
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tonnage.errors import InputError
from tonnage.model.admission import default_priority
from tonnage.model.cluster import Cluster
from tonnage.model.job import JobPods
from tonnage.model.node import Node
from tonnage.model.pod import Pod, PodSpec
from tonnage.model.replicas import by_workload, usual_pod
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.result import Skipped
from tonnage.model.runtimes.inference import thread_ceiling
from tonnage.model.tier import Tier
from tonnage.model.tier_mapping import TierMapping, unknown_tier
from tonnage.model.units import STEPS_PER_DAY
from tonnage.model.workload import Workload, containers_of
from tonnage.scheduling.pods import PodOptions, pods_of
from tonnage.simulation.constraints import device_sizes, gpu_milli, pods_for_nodes
from tonnage.simulation.nodes import less_pods
from tonnage.simulation.services import Services, SimulatedService
from tonnage.usage.grid import Curve, SeriesGrid, WorkloadUsage
from tonnage.usage.matching import match_usage
from tonnage.usage.samples import UsageSource
from tonnage.usage.summary import summarise

#: The request of a workload that states none is this multiple of its first days' peak.
_MANUAL_MARGIN, _MANUAL_DAYS = 2, 3
#: With no autoscaler, Autopilot keeps from this many replicas to this multiple of today's.
_FEWEST_REPLICAS, _MOST_GROWTH = 2, 4

_GUESSED_REQUESTS = "state no request, and get twice the peak of their first three days"
_DEFAULT_TIER = "have no tier, and are taken as production; see --tier and --tier-mix"
_DEALT_TIER = "have no tier, and get one of --tier-mix by a hash of their name"
_NO_USAGE = "have no usage, and are taken to use what they request"
_NO_SAMPLES = "have no samples of {}, and are taken to use what they request of it"
_DAEMONS = "are daemons: their requests come off the nodes they run on, and their usage is left out"


def services_of(
    cluster: Cluster,
    samples: UsageSource,
    nodes: Sequence[Node],
    mapping: TierMapping,
    tier_mix: Mapping[Tier, float] | None,
) -> tuple[Services, list[Node]]:
    """The services, and the nodes with what their daemons leave of them."""
    todays = {node.name for node in cluster.nodes}
    all_nodes = [*cluster.nodes, *(node for node in nodes if node.name not in todays)]
    # Every pod is placed afresh, so one that is being deleted gives way to its replacement.
    found = pods_of(cluster, all_nodes, PodOptions(terminating=False))
    pods = by_workload(found.pods)

    summary = summarise(samples, 1)
    matching = match_usage(summary, cluster.workloads, samples.name)
    grid = SeriesGrid(samples)
    maker = _ServiceMaker(cluster, nodes, mapping, tier_mix, grid.steps, samples.name)
    for workload in matching.workloads:
        series = [
            rows for c in containers_of(workload) if (rows := matching.series_of(workload, c))
        ]
        tier_cell = _highest((summary.series[row].tier for rows in series for row in rows), mapping)
        used = grid.workload(series) if series else None
        maker.add(workload, pods[workload.key], used if used and used.pods else None, tier_cell)
    if not maker.services:
        raise InputError("no workload has a replica to run", samples.name)

    notes = [f"{count:,} of the workloads {what}" for what, count in maker.assumed.items()]
    job_pods = None
    if cluster.workloads:
        job_pods, pod_notes = pods_for_nodes(JobPods.of(maker.pods, cluster), nodes)
        notes += ["pods are placed afresh, and no HPA runs", *pod_notes]
    services = Services(
        source=samples.name,
        each=maker.services,
        pods=job_pods,
        start_ms=grid.start_ms,
        cpu_cores=np.column_stack(maker.cpu_cores),
        memory_bytes=np.column_stack(maker.memory_bytes),
        kubelet=any(each.platform == "kubernetes" for each in cluster.workloads),
        notes=notes,
        skipped=[
            *cluster.skipped,
            *found.skipped,
            *samples.skipped,
            *matching.skipped,
            *maker.skipped,
        ],
    )
    return services, [less_pods(node, maker.daemons.get(node.name, ())) for node in nodes]


def _highest(cells: Iterable[str], mapping: TierMapping) -> str:
    """The `tier` cell of the highest tier. An unknown one comes first, so that it is refused."""
    tiers = {cell: mapping.of_text(cell) for cell in sorted(set(cells)) if cell}
    return max(tiers, key=lambda cell: (tiers[cell] is None, tiers[cell] or 0), default="")


class _ServiceMaker:
    """Gathers the services and their curves, and counts what had to be assumed."""

    def __init__(
        self,
        cluster: Cluster,
        nodes: Sequence[Node],
        mapping: TierMapping,
        tier_mix: Mapping[Tier, float] | None,
        steps: int,
        source: str,
    ) -> None:
        self._default_priority, self._device_sizes = default_priority(cluster), device_sizes(nodes)
        self._mapping, self._tier_mix = mapping, tier_mix
        self._steps, self._source = steps, source
        self.services: list[SimulatedService] = []
        #: One for each set of replicas that have the same rules about nodes.
        self.pods: list[Pod] = []
        self.cpu_cores: list[Curve] = []
        self.memory_bytes: list[Curve] = []
        #: By node name.
        self.daemons: dict[str, list[Pod]] = {}
        self.assumed: Counter[str] = Counter()
        self.skipped: list[Skipped] = []

    def add(
        self, workload: Workload, pods: Sequence[Pod], used: WorkloadUsage | None, tier_cell: str
    ) -> None:
        if workload.per_node:
            for pod in pods:
                self.daemons.setdefault(pod.node or pod.pinned_to or "", []).append(pod)
            self.assumed[_DAEMONS] += 1
            return
        if workload.platform != "table":
            service = self._declared(workload, pods, used) if pods else None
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
        """With no samples of a resource, its request is used whenever `other` has a sample."""
        if used.max() >= 0:
            return used
        self.assumed[_NO_SAMPLES.format(name)] += 1
        return np.where(other >= 0, request, used)

    def _declared(
        self, workload: Workload, pods: Sequence[Pod], used: WorkloadUsage | None
    ) -> SimulatedService:
        usual, replicas = usual_pod(pods), len(pods)
        spec, tier = usual.spec, self._mapping.of_pod(usual.spec, self._default_priority)
        requests, (fewest, most) = spec.requests(), _replica_range(workload, replicas)
        ceiling = sum(
            thread_ceiling(container, workload).usable_cpus or math.inf
            for container in spec.containers
            if container.role != "init"
        )
        return SimulatedService(
            name=workload.key,
            tier=tier,
            priority=(spec.priority or 0) if workload.platform == "kubernetes" else tier,
            cpu_milli=requests.get(CPU, 0),
            memory_bytes=requests.get(MEMORY, 0),
            replicas=replicas,
            min_replicas=fewest,
            max_replicas=most,
            gpu_milli=gpu_milli(usual, self._device_sizes),
            pods=self._numbered(pods),
            cpu_limit=_limit(spec, CPU),
            memory_limit=_limit(spec, MEMORY),
            thread_ceiling=ceiling * 1000,
            peak_cpu_milli=float(used.replica_cores.max()) * 1000 if used else math.inf,
        )

    def _numbered(self, pods: Sequence[Pod]) -> list[int]:
        """Each replica's index into `self.pods`. A StatefulSet's differ in their volumes."""
        numbers: dict[tuple[int, tuple[str, ...]], int] = {}
        for pod in pods:
            if (id(pod.spec), pod.claims) not in numbers:
                numbers[id(pod.spec), pod.claims] = len(self.pods)
                self.pods.append(pod)
        return [numbers[id(pod.spec), pod.claims] for pod in pods]

    def _from_table(
        self, workload: Workload, used: WorkloadUsage, tier_cell: str
    ) -> SimulatedService:
        requests, tier = workload.template.requests(), self._table_tier(workload, tier_cell)
        if not requests.keys() >= {CPU, MEMORY}:
            self.assumed[_GUESSED_REQUESTS] += 1
        return SimulatedService(
            workload.key,
            tier,
            int(tier),
            requests.get(CPU, _manual_request(used.replica_cores * 1000)),
            requests.get(MEMORY, _manual_request(used.replica_bytes)),
            used.pods,
            *_replica_range(workload, used.pods),
        )

    def _table_tier(self, workload: Workload, cell: str) -> Tier:
        mapping = self._mapping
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


def _replica_range(workload: Workload, replicas: int) -> tuple[int, int]:
    """The counts that Autopilot may choose. Singletons, StatefulSets and Jobs keep theirs."""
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
