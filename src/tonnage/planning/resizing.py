"""The cluster as it would be with the advice applied."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from tonnage.model.cluster import Cluster
from tonnage.model.container import Container
from tonnage.model.pod import Pod, PodSpec
from tonnage.model.recommendation import Recommendation
from tonnage.model.resources import CPU, MEMORY
from tonnage.planning.ecs.reservations import CPU_UNITS, resized_task


def millicores(cores: float) -> int:
    return round(cores * 1000)


class Resizer:
    """Applies recommendations to specs: each distinct one once, so that replicas share theirs."""

    def __init__(self, recommendations: Iterable[Recommendation]) -> None:
        self._advice: dict[str, dict[str, Recommendation]] = defaultdict(dict)
        for each in recommendations:
            self._advice[each.workload][each.container] = each
        # The old spec is kept so that its id cannot be reused.
        self._specs: dict[tuple[str, int], tuple[PodSpec, PodSpec]] = {}

    def spec(self, workload: str, spec: PodSpec) -> PodSpec:
        if workload not in self._advice:
            return spec
        if (workload, id(spec)) not in self._specs:
            self._specs[workload, id(spec)] = spec, _resized(spec, self._advice[workload])
        return self._specs[workload, id(spec)][1]

    def pod(self, pod: Pod) -> Pod:
        return replace(pod, spec=self.spec(pod.workload, pod.spec))

    def cluster(self, cluster: Cluster) -> Cluster:
        if not self._advice:
            return cluster
        pods = {id(pod): self.pod(pod) for pod in cluster.pods}
        workloads = [
            replace(
                workload,
                template=self.spec(workload.key, workload.template),
                pods=tuple(pods[id(pod)] for pod in workload.pods),
            )
            for workload in cluster.workloads
        ]
        return dataclasses.replace(cluster, pods=list(pods.values()), workloads=workloads)


def _resized(spec: PodSpec, advice: Mapping[str, Recommendation]) -> PodSpec:
    if CPU_UNITS in spec.pod_requests:
        return resized_task(spec, advice)
    containers = (_resized_container(each, advice.get(each.name)) for each in spec.containers)
    resized = replace(spec, containers=tuple(containers))
    if not spec.pod_requests:
        return resized
    whole = next(iter(advice.values()))
    advised = _amounts(whole.pod_cpu_cores, whole.pod_memory_bytes)
    needed = resized.container_requests()
    pod_requests = {
        name: max(advised.get(name, amount), needed.get(name, 0))
        for name, amount in spec.pod_requests.items()
    }
    return replace(resized, pod_requests=pod_requests)


def _resized_container(container: Container, advice: Recommendation | None) -> Container:
    if advice is None:
        return container
    requests = _amounts(advice.cpu_request_cores, advice.memory_request_bytes)
    limits = _amounts(advice.cpu_limit_cores, advice.memory_limit_bytes)
    return replace(
        container,
        requests={**container.requests, **requests},
        limits={**container.limits, **limits},
    )


def _amounts(cores: float | None, memory_bytes: int | None) -> dict[str, int]:
    amounts = {} if cores is None else {CPU: millicores(cores)}
    return amounts if memory_bytes is None else amounts | {MEMORY: memory_bytes}
