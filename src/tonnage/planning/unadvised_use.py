"""Room in a plan for what pods use above requests that no recommendation raises."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from tonnage.model.cluster import Cluster
from tonnage.model.ecs import millicores_to_units
from tonnage.model.pod import Pod, PodSpec
from tonnage.model.recommendation import Recommendation
from tonnage.model.resources import CPU, MEMORY, UNLIMITED, Amounts, total
from tonnage.model.workload import containers_of
from tonnage.planning.ecs.reservations import CPU_UNITS
from tonnage.planning.resizing import amounts_of, with_specs


def with_room_for_use(
    cluster: Cluster, advice: Iterable[Recommendation], sizes: Collection[Amounts]
) -> Cluster:
    """The cluster with overhead for what containers use above requests that stay as they are.

    A pod that would then fit none of the node `sizes` gets none, and has its own warning.
    """
    used: dict[str, dict[str, Amounts]] = defaultdict(dict)
    for workload in cluster.workloads if cluster.current_usage else ():
        for container in containers_of(workload):
            # One reading says little about CPU.
            memory_bytes = cluster.most_in_use(workload, container.name).get(MEMORY)
            used[workload.key][container.name] = amounts_of(None, memory_bytes)
    for each in advice:
        used[each.workload][each.container] = amounts_of(
            each.used_cpu_cores if each.cpu_request_cores is None else None,
            each.used_memory_bytes if each.memory_request_bytes is None else None,
        )

    def with_room(workload: str, spec: PodSpec) -> PodSpec:
        # An ECS task's `pod_requests` are the sum of its containers' too.
        is_task = CPU_UNITS in spec.pod_requests
        sized = spec.pod_limits if is_task else spec.pod_requests
        excess = [
            {name: amount - each.requests.get(name, 0)}
            for each in spec.containers
            for name, amount in used[workload].get(each.name, {}).items()
            if each.role != "init" and name not in sized
            if amount > each.requests.get(name, 0)
        ]
        if not excess:
            return spec
        if is_task:
            excess.append({CPU_UNITS: millicores_to_units(total(excess).get(CPU, 0))})
        roomy = replace(spec, overhead=total([spec.overhead, *excess]))
        needed = roomy.requests()
        fits = any(
            all(needed.get(name, 0) <= size.get(name, UNLIMITED) for name in (CPU, MEMORY))
            for size in sizes
        )
        return roomy if fits else spec

    is_short = any(
        with_room(workload.key, spec) is not spec
        for workload in cluster.workloads
        if any(used[workload.key].values())
        for spec in (workload.template, *(pod.spec for pod in workload.live_pods[:1]))
    )
    return _within_nodes(cluster, with_specs(cluster, with_room)) if is_short else cluster


def _within_nodes(plain: Cluster, roomy: Cluster) -> Cluster:
    """Room fills a pod's present node at most, since nothing will move the pod for it."""
    residents: dict[str | None, list[tuple[Pod, Pod]]] = defaultdict(list)
    for before, after in zip(plain.pods, roomy.pods, strict=True):
        if not before.finished:
            residents[before.node].append((before, after))
    trimmed: dict[int, Pod] = {}
    for node in plain.nodes:
        pairs = residents[node.name]
        if all(before.spec is after.spec for before, after in pairs):
            continue
        held, wanted = (total([pair[side].spec.requests() for pair in pairs]) for side in (0, 1))
        shares = {}
        for name in (CPU, MEMORY, CPU_UNITS):
            free = max(node.allocatable.get(name, UNLIMITED) - held.get(name, 0), 0)
            if (room := wanted.get(name, 0) - held.get(name, 0)) > free:
                shares[name] = free / room
        for before, after in pairs if shares else ():
            own = before.spec.overhead
            overhead = {
                name: own.get(name, 0) + int((amount - own.get(name, 0)) * shares.get(name, 1))
                for name, amount in after.spec.overhead.items()
            }
            if overhead != after.spec.overhead:
                trimmed[id(after)] = replace(after, spec=replace(after.spec, overhead=overhead))
    workloads = [
        replace(each, pods=tuple(trimmed.get(id(pod), pod) for pod in each.pods))
        for each in roomy.workloads
    ]
    pods = [trimmed.get(id(pod), pod) for pod in roomy.pods]
    return dataclasses.replace(roomy, pods=pods, workloads=workloads)
