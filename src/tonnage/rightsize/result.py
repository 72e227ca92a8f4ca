"""What `recommend` returns, and what its recommendations add up to."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from tonnage.model.nouns import KUBERNETES_NOUNS, Nouns
from tonnage.model.recommendation import Recommendation
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.result import VIEW_ONLY, Result, Skipped
from tonnage.model.workload import Workload, containers_of
from tonnage.rightsize.autoscaling import ReplicaAdvice
from tonnage.rightsize.gpus import GpuAdvice
from tonnage.rightsize.history import UsageHistory

#: The type of the patches, which a higher layer makes.
P = TypeVar("P", bound=Result)


@dataclass(frozen=True)
class RequestTotals:
    """The requests of all of today's replicas, over the containers that have advice."""

    current_cpu_cores: float
    cpu_cores: float
    current_memory_bytes: int
    memory_bytes: int
    #: How much less they would be if no request had to equal its limit.
    burstable_saving_cores: float = 0.0
    burstable_saving_bytes: int = 0


def totals(
    recommendations: Sequence[Recommendation], workloads: Sequence[Workload]
) -> RequestTotals:
    by_workload = defaultdict(list)
    for each in recommendations:
        by_workload[each.workload].append(each)
    sums = [0.0] * 6
    for workload in workloads:
        replicas = len(workload.live_pods) or max(workload.replicas, int(workload.per_node))
        for index, amount in enumerate(_per_pod(workload, by_workload[workload.key])):
            sums[index] += replicas * amount
    return RequestTotals(
        round(sums[0], 3),
        round(sums[1], 3),
        round(sums[2]),
        round(sums[3]),
        round(sums[4], 3),
        round(sums[5]),
    )


def _per_pod(workload: Workload, advice: Sequence[Recommendation]) -> list[float]:
    """In the order of `RequestTotals`."""
    amounts = [0.0] * 6
    for container, each in zip(containers_of(workload), advice, strict=False):
        if container.role != "init" and each.cpu_request_cores is not None:
            amounts[0] += each.current_cpu_request_cores or 0
            amounts[1] += each.cpu_request_cores
        if container.role != "init" and each.memory_request_bytes is not None:
            amounts[2] += each.current_memory_request_bytes or 0
            amounts[3] += each.memory_request_bytes
        if container.role != "init" and each.burstable_cpu_request_cores is not None:
            cores = each.cpu_request_cores or each.current_cpu_request_cores or 0
            amounts[4] += cores - each.burstable_cpu_request_cores
        if container.role != "init" and each.burstable_memory_request_bytes is not None:
            memory_bytes = each.memory_request_bytes or each.current_memory_request_bytes or 0
            amounts[5] += memory_bytes - each.burstable_memory_request_bytes
    if advice and advice[0].pod_cpu_cores is not None:
        amounts[:2] = workload.template.requests().get(CPU, 0) / 1000, advice[0].pod_cpu_cores
    if advice and advice[0].pod_memory_bytes is not None:
        amounts[2:4] = workload.template.requests().get(MEMORY, 0), advice[0].pod_memory_bytes
    return amounts


@dataclass(frozen=True)
class RecommendResult(Result, Generic[P]):
    """The recommendations for every container, with replica counts, GPU advice and patches."""

    strategy: str
    #: The strategy in a few words.
    rule: str
    horizon_days: float
    risk: float | None
    history_days: int
    #: The time of the newest sample, which counts as now.
    usage_until_ms: int
    totals: RequestTotals
    recommendations: list[Recommendation]
    replicas: list[ReplicaAdvice]
    gpus: list[GpuAdvice]
    skipped: list[Skipped]
    patches: P | None
    #: Its containers are those of `recommendations`, in the same order.
    history: UsageHistory = field(metadata=VIEW_ONLY, repr=False, compare=False)
    nouns: Nouns = field(default=KUBERNETES_NOUNS, metadata=VIEW_ONLY, repr=False)
