"""The cluster as it would be with the advice applied."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from tonnage.model.cluster import Cluster
from tonnage.model.container import Container
from tonnage.model.pod import Pod, PodSpec
from tonnage.model.quantity import format_amount
from tonnage.model.recommendation import Recommendation, Refusal
from tonnage.model.resources import CPU, MEMORY
from tonnage.planning.ecs.reservations import CPU_UNITS, resized_task

_FIGURES = {
    CPU: (
        "cpu_request_cores",
        "cpu_limit_cores",
        "cpu_target_utilisation",
        "cpu_overrun_risk",
        "pod_cpu_cores",
    ),
    MEMORY: (
        "memory_request_bytes",
        "memory_limit_bytes",
        "memory_target_utilisation",
        "memory_overrun_risk",
        "memory_kill_risk",
        "pod_memory_bytes",
    ),
}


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

    def cluster(self, cluster: Cluster) -> Cluster:
        return with_specs(cluster, self.spec) if self._advice else cluster


def with_specs(cluster: Cluster, change: Callable[[str, PodSpec], PodSpec]) -> Cluster:
    """`change` gets each distinct spec once, with its workload's key."""
    specs: dict[tuple[str, int], PodSpec] = {}

    def changed(workload: str, spec: PodSpec) -> PodSpec:
        if (workload, id(spec)) not in specs:
            specs[workload, id(spec)] = change(workload, spec)
        return specs[workload, id(spec)]

    def changed_pod(pod: Pod) -> Pod:
        spec = changed(pod.workload, pod.spec)
        # New sizes come with new pods, which ends a resize in place.
        resizing = pod.resize and spec.containers == pod.spec.containers
        return replace(pod, spec=spec, resize=pod.resize if resizing else None)

    pods = {id(pod): changed_pod(pod) for pod in cluster.pods}
    workloads = [
        replace(
            workload,
            template=changed(workload.key, workload.template),
            pods=tuple(pods[id(pod)] for pod in workload.pods),
        )
        for workload in cluster.workloads
    ]
    return dataclasses.replace(cluster, pods=list(pods.values()), workloads=workloads)


def changes_something(advice: Recommendation) -> bool:
    return any(new not in (None, old) for old, new in old_and_new(advice))


def old_and_new(advice: Recommendation) -> list[tuple[float | None, float | None]]:
    """The CPU request and limit, then those of memory."""
    return [
        (advice.current_cpu_request_cores, advice.cpu_request_cores),
        (advice.current_cpu_limit_cores, advice.cpu_limit_cores),
        (advice.current_memory_request_bytes, advice.memory_request_bytes),
        (advice.current_memory_limit_bytes, advice.memory_limit_bytes),
    ]


def without_refused(
    advice: Iterable[Recommendation], refusals: Iterable[Refusal]
) -> list[Recommendation]:
    by_workload = defaultdict(list)
    for refusal in refusals:
        by_workload[refusal.workload].append(refusal)
    return [functools.reduce(withheld, by_workload.get(e.workload, ()), e) for e in advice]


def withheld(advice: Recommendation, refusal: Refusal) -> Recommendation:
    """The recommendation without the figures that will not be carried out."""
    nulls: dict[str, Any] = {}
    for resource, names in _FIGURES.items():
        if refusal.settings is None or (advice.container, resource) in refusal.settings:
            nulls |= dict.fromkeys(names)
    cores, memory = advice.cpu_request_cores, advice.memory_request_bytes
    wanted = [f"{cores:g} CPU"] if cores is not None and "cpu_request_cores" in nulls else []
    if memory is not None and "memory_request_bytes" in nulls:
        wanted.append(f"{format_amount(MEMORY, memory)} of memory")
    if not wanted:
        return advice
    if "cpu_request_cores" in nulls:
        nulls["peak_replicas"] = advice.current_peak_replicas
    reason = f"left alone, though usage calls for {' and '.join(wanted)}: {refusal.reason}"
    return dataclasses.replace(advice, **nulls, reason=reason)


def _resized(spec: PodSpec, advice: Mapping[str, Recommendation]) -> PodSpec:
    if CPU_UNITS in spec.pod_requests:
        return resized_task(spec, advice)
    containers = (_resized_container(each, advice.get(each.name)) for each in spec.containers)
    resized = replace(spec, containers=tuple(containers))
    if not spec.pod_requests:
        return resized
    whole = next(iter(advice.values()))
    advised = amounts_of(whole.pod_cpu_cores, whole.pod_memory_bytes)
    needed = resized.container_requests()
    pod_requests = {
        name: max(advised.get(name, amount), needed.get(name, 0))
        for name, amount in spec.pod_requests.items()
    }
    return replace(resized, pod_requests=pod_requests)


def _resized_container(container: Container, advice: Recommendation | None) -> Container:
    if advice is None:
        return container
    requests = amounts_of(advice.cpu_request_cores, advice.memory_request_bytes)
    limits = amounts_of(advice.cpu_limit_cores, advice.memory_limit_bytes)
    return replace(
        container,
        requests={**container.requests, **requests},
        limits={**container.limits, **limits},
    )


def amounts_of(cores: float | None, memory_bytes: int | None) -> dict[str, int]:
    amounts = {} if cores is None else {CPU: millicores(cores)}
    return amounts if memory_bytes is None else amounts | {MEMORY: memory_bytes}
