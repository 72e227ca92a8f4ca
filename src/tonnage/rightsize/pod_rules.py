"""What a whole pod or task must respect: its own size, LimitRanges, nodes, quotas and overlays."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from tonnage.model import ecs
from tonnage.model.cluster import Cluster
from tonnage.model.pod import PodSpec
from tonnage.model.policies import LimitRange, ResourceQuota
from tonnage.model.quotas import charge, counted
from tonnage.model.resources import CPU, MEMORY, MIB, UNLIMITED, Amounts
from tonnage.model.runtimes.inference import thread_ceiling
from tonnage.model.workload import Workload
from tonnage.rightsize.container_rules import is_small_decrease
from tonnage.rightsize.draft import LABELS, RESOURCES, ContainerDraft, PodDraft, rounded_up, spelled
from tonnage.rightsize.limits import cpu_cap, least_memory_limit, start_up_millicores
from tonnage.sources.kubernetes.workloads import CONTROLLER_KINDS

#: The least task-level CPU that ECS accepts on EC2.
_MIN_TASK_UNITS = 128

_UNMERGED = "one of its manifests patches another; pass the output of kubectl kustomize"


def size_pod(pod: PodDraft, *, settle: bool) -> None:
    """Where the pod or task states a size of its own, make it hold the containers' advice."""
    spec = pod.workload.template
    for resource in RESOURCES:
        current = spec.pod_requests.get(resource) or spec.pod_limits.get(resource)
        if current is None or not pod.advised(resource):
            continue
        is_cap = resource == CPU and spec.pod_limits.get(CPU) is not None
        size = sum(_share_of_pod(each, resource, is_cap) for each in pod.running)
        size = max([size, pod.size.get(resource, 0), new_spec(pod).container_requests()[resource]])
        is_tied = spec.pod_limits.get(resource) == current
        if is_tied:
            size = max([size, *(each.new_limits.get(resource, 0) for each in pod.containers)])
        if is_tied and resource == CPU:
            size = max(size, _least_cpu_cap(pod, current))
        # A container without advice, or with a doubt, may be using any part of what there is.
        if any(
            resource not in each.requests or resource in each.cut_off or resource in each.held
            for each in pod.running
        ) or (settle and is_small_decrease(resource, current, size)):
            size = max(size, current)
        reach = sum(each.may_reach.get(resource, 0) for each in pod.running)
        size = max(size, min(rounded_up(resource, reach), current))
        pod.size[resource] = size
    if pod.workload.ecs is not None and pod.size:
        _as_valid_task(pod, pod.workload.ecs)
        if pod.size.get(CPU, math.inf) < min(spec.pod_limits.get(CPU, 0), _usable_millicores(pod)):
            pod.warn("the task's CPU is a hard cap, and bursts hide in samples: watch its latency")


def _least_cpu_cap(pod: PodDraft, current: int) -> int:
    """How far a CPU cap may fall that is also the request. Only an ECS task's does."""
    if pod.workload.ecs is None:
        return current
    if any(each.evidence.pods_per_sample > 1 for each in pod.running):
        # A mean of tasks hides the busiest. Only what its threads cannot reach is safe to give up.
        return int(min(current, _usable_millicores(pod)))
    return min(current, max(start_up_millicores(each, pod.workload) for each in pod.containers))


def _usable_millicores(pod: PodDraft) -> float:
    ceilings = (thread_ceiling(each.container, pod.workload).usable_cpus for each in pod.running)
    return 1000 * sum(each or math.inf for each in ceilings)


def new_spec(pod: PodDraft) -> PodSpec:
    spec = pod.workload.template
    containers = tuple(
        replace(each.container, requests=each.new_requests, limits=each.new_limits)
        for each in pod.containers
    )
    return replace(spec, containers=containers, pod_requests={**spec.pod_requests, **pod.size})


def _share_of_pod(draft: ContainerDraft, resource: str, is_cap: bool) -> int:
    request = draft.new_requests.get(resource, 0)
    return max(request, cpu_cap(draft)) if is_cap and resource in draft.requests else request


def _as_valid_task(pod: PodDraft, task: ecs.EcsTask) -> None:
    amounts = {**pod.workload.template.pod_limits, **pod.size}
    units = math.ceil(amounts.get(CPU, 0) * ecs.UNITS_PER_VCPU / 1000)
    if amounts.get(CPU) == pod.workload.template.pod_limits.get(CPU):
        units = task.cpu.amount or 0
    if not (task.requires_fargate or task.launch_type == "FARGATE"):
        if CPU in pod.size:
            pod.size[CPU] = ecs.units_to_millicores(max(units, _MIN_TASK_UNITS))
    elif not amounts.keys() >= {CPU, MEMORY}:
        _decline_both(pod, "the Fargate task's cpu or memory is not known")
    elif size := ecs.smallest_fargate_size(units, amounts[MEMORY] / MIB, task.windows):
        pod.size = {CPU: ecs.units_to_millicores(size.cpu_units), MEMORY: size.memory_mib * MIB}
        _share_spare_memory(pod)
    else:
        _decline_both(pod, "it needs more than the largest Fargate size")


def _share_spare_memory(pod: PodDraft) -> None:
    """The whole task is paid for, so a container's limit is lowered no further than it must be."""
    spare = pod.size[MEMORY] - sum(each.new_requests.get(MEMORY, 0) for each in pod.containers)
    limited = [each for each in pod.advised(MEMORY) if MEMORY in each.container.written.limits]
    if any(MEMORY not in each.requests for each in pod.running):
        return
    advised = sum(each.requests[MEMORY] for each in pod.advised(MEMORY))
    for each in limited:
        request = each.requests[MEMORY]
        share = spare * request // advised // MIB * MIB
        if (amount := min(request + share, each.container.limits[MEMORY])) > request:
            each.raise_request(MEMORY, amount)
            each.notes.append("memory includes its share of what the Fargate size leaves spare")


def _decline_both(pod: PodDraft, why: str) -> None:
    for resource in RESOURCES:
        pod.decline(resource, why)


class PodBounds:
    """The LimitRanges and node sizes of a cluster."""

    def __init__(self, cluster: Cluster) -> None:
        self._nodes = cluster.nodes
        self._ranges: dict[str, list[LimitRange]] = defaultdict(list)
        for each in cluster.limit_ranges:
            self._ranges[each.namespace].append(each)
        self._sizes: dict[frozenset[tuple[str, str]], set[tuple[int, ...]]] = {}

    def apply_limit_ranges(self, pod: PodDraft) -> None:
        for limit_range in self._limit_ranges(pod.workload, "Container"):
            for resource in RESOURCES:
                for draft in pod.advised(resource):
                    _into_range(draft, pod.workload, resource, limit_range)

    def decline_what_cannot_run(self, pod: PodDraft) -> None:
        for limit_range in self._limit_ranges(pod.workload, "Pod"):
            if not _pod_in_range(pod, MEMORY, limit_range):
                _trim_raised_limits(pod)
            for resource in RESOURCES:
                if pod.advised(resource) and not _pod_in_range(pod, resource, limit_range):
                    pod.decline(resource, f"the pod would break LimitRange {limit_range.name}")
        if sizes := self._node_sizes(pod.workload):
            _decline_unless_fitting(pod, sizes)

    def _limit_ranges(self, workload: Workload, applies_to: str) -> Sequence[LimitRange]:
        ranges = self._ranges.get(workload.namespace, ())
        return [
            r for r in ranges if r.applies_to == applies_to and workload.platform == "kubernetes"
        ]

    def _node_sizes(self, workload: Workload) -> set[tuple[int, ...]]:
        if workload.platform == "compose" or (workload.ecs and workload.ecs.launch_type != "EC2"):
            return set()
        selector = frozenset(workload.template.node_selector.items())
        if selector not in self._sizes:
            self._sizes[selector] = {
                tuple(node.allocatable.get(resource, UNLIMITED) for resource in RESOURCES)
                for node in self._nodes
                if node.labels.items() >= selector
            }
        return self._sizes[selector]


def _into_range(
    draft: ContainerDraft, workload: Workload, resource: str, limit_range: LimitRange
) -> None:
    before = draft.requests[resource], draft.limits.get(resource)
    draft.raise_request(resource, limit_range.minimum.get(resource, 0))
    most = limit_range.maximum.get(resource, UNLIMITED)
    if draft.requests[resource] <= most < draft.limits.get(resource, 0):
        draft.limits[resource] = most
    ratio = limit_range.max_limit_request_ratio.get(resource)
    request = draft.requests[resource]
    if ratio and draft.limits.get(resource, 0) > (allowed := math.floor(request * ratio)):
        if resource == MEMORY:
            # Here a lower limit does free room.
            least = max(least_memory_limit(draft, workload), allowed // MIB * MIB, request)
            draft.limits[MEMORY] = min(draft.limits[MEMORY], least)
        draft.raise_request(resource, math.ceil(draft.limits[resource] / ratio))
        draft.burstable.setdefault(resource, request)
    for amounts in (draft.requests, draft.limits):
        if amounts.get(resource, 0) > most:
            amounts[resource] = most
            warning = f"needs more {LABELS[resource]} than LimitRange {limit_range.name} allows"
            draft.warnings.append(warning)
    if (draft.requests[resource], draft.limits.get(resource)) != before:
        draft.notes.append(f"{LABELS[resource]} held within LimitRange {limit_range.name}")


def _trim_raised_limits(pod: PodDraft) -> None:
    """Room above the request is given up before the increase itself is."""
    for each in pod.advised(MEMORY):
        if MEMORY in each.limits:
            least = max(each.requests[MEMORY], each.container.limits.get(MEMORY, 0))
            each.limits[MEMORY] = min(each.limits[MEMORY], least)


def _pod_in_range(pod: PodDraft, resource: str, limit_range: LimitRange) -> bool:
    request = new_spec(pod).requests().get(resource, 0)
    limit = max(request, sum(each.new_limits.get(resource, 0) for each in pod.running))
    return (
        request >= limit_range.minimum.get(resource, 0)
        and limit <= limit_range.maximum.get(resource, UNLIMITED)
        and limit <= request * limit_range.max_limit_request_ratio.get(resource, math.inf)
    )


def _decline_unless_fitting(pod: PodDraft, sizes: set[tuple[int, ...]]) -> None:
    def fits(amounts: Amounts) -> bool:
        return any(amounts.get(CPU, 0) <= c and amounts.get(MEMORY, 0) <= m for c, m in sizes)

    after = new_spec(pod).requests()
    if fits(after):
        return
    before = pod.workload.template.requests()
    grown = [each for each in RESOURCES if after.get(each, 0) > before.get(each, 0)]
    pod_noun, node, _ = pod.workload.nouns
    too_large = [each for each in grown if not fits({**before, each: after[each]})]
    for resource in too_large or grown:
        needed = spelled(resource, after[resource])
        pod.decline(resource, f"the {pod_noun} needs {needed}, which fits no {node}")
    pod.warn(f"what it needs fits no {node}: add larger {node}s, or split its work")


def decline_above_quotas(
    pods: Sequence[PodDraft], quotas: Sequence[ResourceQuota], peaks: Mapping[str, int]
) -> None:
    """Withhold increases that exceed a ResourceQuota, which would stop even a rolling update.

    `peaks` has the most pods that each autoscaled workload was seen with.
    """
    by_namespace = defaultdict(list)
    for pod in pods:
        if pod.workload.platform == "kubernetes":
            by_namespace[pod.workload.namespace].append(pod)
    for quota in quotas:
        for key in () if quota.scoped else quota.hard:
            if counted(key)[1] in RESOURCES:
                _keep_within(quota, key, by_namespace[quota.namespace], peaks)


def _keep_within(
    quota: ResourceQuota, key: str, pods: Sequence[PodDraft], peaks: Mapping[str, int]
) -> None:
    """The largest increases are withheld until the rest fit."""
    block, resource = counted(key)
    charges = [_charges(pod, block, resource, peaks) for pod in pods]
    if (block, resource) == ("limits", MEMORY) and sum(c[1] for c in charges) > quota.hard[key]:
        for pod in pods:
            _trim_raised_limits(pod)
        charges = [_charges(pod, block, resource, peaks) for pod in pods]
    total = sum(after for _, after in charges)
    why = f"the namespace would need {spelled(resource, total)} of {key}, above quota {quota.name}"
    growths = [after - before for before, after in charges]
    for growth, pod in sorted(zip(growths, pods, strict=True), key=lambda each: -each[0]):
        if total <= quota.hard[key] or growth <= 0:
            return
        needed = spelled(resource, charge(new_spec(pod), block, resource))
        pod.decline(resource, f"the pod needs {needed}, and {why}")
        pod.warn("what it needs is above its namespace's quota: raise that first")
        total -= growth


def _charges(pod: PodDraft, block: str, resource: str, peaks: Mapping[str, int]) -> tuple[int, int]:
    """What its replicas take of the quota, today and with the advice."""
    workload = pod.workload
    today = replace(workload.template, containers=tuple(each.container for each in pod.containers))
    # CronJobs seldom all run at once, so only the pods that they are seen to have count.
    declared = 0 if workload.kind == "CronJob" else max(workload.replicas, int(workload.per_node))
    fewest = workload.autoscaler.min_replicas if workload.autoscaler else 0
    count = max(len(workload.live_pods), declared, fewest, peaks.get(workload.key, 0))
    return count * charge(today, block, resource), count * charge(new_spec(pod), block, resource)


def decline_unmerged(pods: Sequence[PodDraft], superseded: Sequence[Workload]) -> None:
    """Give no advice for a workload that is split over manifests, as by a Kustomize patch.

    The other part may hold a heap, a limit or a request that the advice would break.
    """
    redefined = {workload.key for workload in superseded}
    patched = {workload.key for workload in superseded if _is_partial(workload)}
    for pod in pods:
        key, is_partial = pod.workload.key, _is_partial(pod.workload)
        if key in patched or (is_partial and key in redefined):
            for resource in RESOURCES:
                pod.decline(resource, _UNMERGED)
            pod.warn(_UNMERGED)
        elif is_partial:
            pod.warn("its manifest lacks an image, so a heap or limit may be set elsewhere too")


def _is_partial(workload: Workload) -> bool:
    """The containers of a custom resource are often completed by its operator."""
    return (
        workload.platform == "kubernetes"
        and workload.declared
        and workload.kind in CONTROLLER_KINDS
        and not all(container.image for container in workload.template.containers)
    )
