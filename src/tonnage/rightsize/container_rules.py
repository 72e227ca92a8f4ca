"""One container's requests: the strategy's figures, adjusted for its runtime and its evidence."""

import math

from tonnage.model.container import Container
from tonnage.model.resources import CPU, MEMORY, MIB
from tonnage.model.runtimes.ceiling import Ceiling
from tonnage.model.runtimes.inference import thread_ceiling
from tonnage.model.runtimes.memory import MemorySettings, memory_settings
from tonnage.model.workload import Workload
from tonnage.rightsize.doubts import runs_to_completion
from tonnage.rightsize.draft import LABELS, RESOURCES, ContainerDraft, rounded_up, spelled
from tonnage.rightsize.evidence import Evidence
from tonnage.rightsize.sizes import MIN_MEMORY_BYTES, MIN_MILLICORES

#: What KRR adds to the limit of a container that was OOM-killed.
_OOM_MARGIN = 1.25
_THROTTLED_SHARE = 0.05
#: Usage at this share of a limit was probably held down by it.
_AT_LIMIT = 0.95
#: A peak at this share of the limit shows that a kill happened under today's limit.
_NEAR_LIMIT = 0.8
#: A runtime also needs memory for its code, its stacks and its collector.
_HEAP_MARGIN, _LEAST_OFF_HEAP_BYTES = 1.25, 128 * MIB
#: With this much of its limit as heap, a JVM keeps room for all that it was seen to use.
_AMPLE_HEAP_PERCENT = 70
_START_UP_MULTIPLE, _START_UP_MIN_MILLICORES = 3, 250

#: A value is not worth a rollout for a decrease of this share or amount, or for such an increase.
_SMALL_DECREASE, _SMALL_INCREASE = 0.1, 0.05
_SMALL_AMOUNT = {CPU: 10, MEMORY: 16 * MIB}
_FLOORS = {CPU: MIN_MILLICORES, MEMORY: MIN_MEMORY_BYTES}


def size_requests(draft: ContainerDraft, workload: Workload, *, now: bool, settle: bool) -> None:
    """With `now`, the pods' present status counts. With `settle`, small changes are dropped."""
    container = draft.container
    ceiling = thread_ceiling(container, workload) if workload.platform != "table" else Ceiling()
    for resource in RESOURCES:
        if resource in container.unknown:
            draft.decline(resource, "its current value cannot be resolved")
        if resource in draft.declined:
            continue
        if resource == CPU:
            _find_cpu_need(draft, workload, ceiling)
        else:
            _find_memory_need(draft, workload, ceiling, now)
        is_first = resource not in container.requests and resource not in draft.cut_off
        if math.isnan(draft.needs[resource]) or (resource in draft.too_thin and is_first):
            is_thin = resource in draft.too_thin
            draft.decline(resource, draft.held[resource] if is_thin else "the strategy gave none")
        else:
            draft.requests[resource] = _request(draft, workload, resource, settle)
    if CPU in draft.requests:
        _warn_of_start_up(draft, workload)
        if workload.ecs and workload.ecs.leaves_cpu_unreserved(container):
            draft.notes.append("it reserves no CPU today, which patches and scaling targets keep")


def is_small_increase(resource: str, today: float, amount: float) -> bool:
    """Memory is allowed no fixed amount, since that may be all the margin of a small container."""
    spare = max(today * _SMALL_INCREASE, _SMALL_AMOUNT[CPU] if resource == CPU else 0)
    return amount <= today + spare


def is_small_decrease(resource: str, today: float, amount: float) -> bool:
    return today <= max(amount * (1 + _SMALL_DECREASE), amount + _SMALL_AMOUNT[resource])


def undo_small_decreases(draft: ContainerDraft) -> None:
    """Later rules may have brought a request back to nearly what it is today."""
    for resource, request in draft.requests.items():
        today = draft.container.requests.get(resource, 0)
        is_allowed = today <= draft.policy.ceilings.get(resource, today)
        if request < today and is_allowed and is_small_decrease(resource, today, request):
            draft.requests[resource] = today
            if draft.limits.get(resource, today) < today:
                draft.limits[resource] = today
            draft.notes.append(_too_small(resource))


def limit_of(container: Container, workload: Workload, resource: str) -> int | None:
    """Its own limit, or else that of its pod or task."""
    return container.limits.get(resource) or workload.template.pod_limits.get(resource)


def _request(draft: ContainerDraft, workload: Workload, resource: str, settle: bool) -> int:
    container, policy, need = draft.container, draft.policy, draft.needs[resource]
    today, floor = container.requests.get(resource, 0), _FLOORS[resource]
    if settle or resource in draft.held:
        floor = min(floor, container.limits.get(resource) or floor)
    request = max(rounded_up(resource, need), policy.floors.get(resource, floor))
    fits = need <= today or (
        resource not in draft.cut_off and is_small_increase(resource, today, need)
    )
    if today and fits and resource in draft.held:
        request = today
    elif today and fits and settle and is_small_decrease(resource, today, request):
        draft.notes += [_too_small(resource)] * (request != today)
        request = today
    if request < (floor := policy.floors.get(resource, 0)) or request == floor > need:
        request = floor
        draft.notes.append(f"{LABELS[resource]} is at the least that is stated for it")
    if request > (most := policy.ceilings.get(resource, request)):
        request = most
        draft.notes.append(f"{LABELS[resource]} is at the most that is stated for it")
        if need > most:
            draft.warnings.append(f"it needs more {LABELS[resource]} than is stated as its most")
    least = draft.least_of(resource, today)
    if workload.platform == "table" and resource == MEMORY and resource not in draft.held:
        # Nothing says that a table's request is also its limit, so an old peak goes to the limit.
        least = min(least, draft.evidence.risen_bytes)
    least = min(rounded_up(resource, least), today)
    draft.least_requests[resource] = max(least, draft.least_requests.get(resource, 0))
    return max(request, least)


def _too_small(resource: str) -> str:
    return f"{LABELS[resource]} kept, as the change is too small to matter"


def _find_cpu_need(draft: ContainerDraft, workload: Workload, ceiling: Ceiling) -> None:
    draft.needs[CPU] = _within_ceiling(draft, draft.needs[CPU], ceiling)
    if _is_throttled(draft, limit_of(draft.container, workload, CPU)):
        draft.needs[CPU] = max(draft.needs[CPU], draft.container.requests.get(CPU, 0))


def _within_ceiling(draft: ContainerDraft, need: float, ceiling: Ceiling) -> float:
    usable, evidence = ceiling.usable_cpus, draft.evidence
    # Usage well above the ceiling shows that the guess at the runtime is wrong.
    if usable is None or evidence.peak_cores * _AT_LIMIT > usable:
        return need
    if evidence.p95_cores >= 0.9 * usable:
        draft.warnings.append("its threads are saturated: it needs more replicas, not more CPU")
    if need > usable * 1000:
        draft.notes.append(f"CPU held to the {usable:g} that its threads can use")
    return min(need, usable * 1000)


def was_throttled(evidence: Evidence, limit: int | None) -> bool:
    at_limit = limit is not None and _AT_LIMIT <= evidence.p95_cores * 1000 / limit <= 1 / _AT_LIMIT
    return at_limit or evidence.throttled_share > _THROTTLED_SHARE


def _is_throttled(draft: ContainerDraft, limit: int | None) -> bool:
    if not was_throttled(draft.evidence, limit):
        return False
    draft.cut_off.add(CPU)
    draft.is_throttled = True
    draft.notes.append("throttled, so CPU is not lowered")
    draft.warnings.append("CPU was throttled, so its history is a lower bound: size it again later")
    return True


def _warn_of_start_up(draft: ContainerDraft, workload: Workload) -> None:
    start_up = draft.evidence.start_up_cores * 1000
    least = max(_START_UP_MULTIPLE * draft.requests[CPU], _START_UP_MIN_MILLICORES)
    if start_up > least and not runs_to_completion(draft.container, workload):
        draft.notes.append(f"start-up takes {spelled(CPU, start_up)} of CPU")
        draft.warnings.append("start-up uses far more CPU than this: allow for it in the probes")


def _find_memory_need(
    draft: ContainerDraft, workload: Workload, ceiling: Ceiling, now: bool
) -> None:
    need = _above_oom_kills(draft, workload, draft.needs[MEMORY], now)
    if workload.platform != "table":
        told = memory_settings(draft.container)
        draft.shows_heap = bool(told.heap)
        if why := _why_not_lowered(told, ceiling):
            draft.hold(MEMORY, why)
        limit = limit_of(draft.container, workload, MEMORY) or math.inf
        need = _with_room_for(told, draft, need, limit)
    if draft.evidence.memory_samples and not draft.evidence.peak_bytes:
        draft.warnings.append("every memory sample is 0: check the metric")
    draft.needs[MEMORY] = need


def _above_oom_kills(draft: ContainerDraft, workload: Workload, need: float, now: bool) -> float:
    """At least 25% above the limit at the time of a kill, so a second run adds no more to it."""
    container, evidence = draft.container, draft.evidence
    limit = limit_of(container, workload, MEMORY)
    if workload.platform == "table":
        limit = limit or container.requests.get(MEMORY)
    killed_at = [
        each.limits.get(MEMORY, 0)
        for pod in (workload.pods if now else ())
        if container.name in pod.oom_killed
        for each in pod.spec.containers
        if each.name == container.name
    ]
    if not (killed_at or evidence.oom_kills):
        own_limit = container.limits.get(MEMORY)
        if own_limit and _AT_LIMIT <= evidence.peak_bytes / own_limit <= 1:
            draft.cut_off.add(MEMORY)
            draft.warnings.append("memory reached its limit, so its history is a lower bound")
            return max(need, own_limit)
        return need
    # An older kill may have been under a lower limit, or in a spike between samples.
    recent = evidence.oom_kills_on_last_day or evidence.peak_bytes >= _NEAR_LIMIT * (limit or 0)
    if limit and evidence.oom_kills and recent:
        killed_at.append(limit)
    draft.cut_off.add(MEMORY)
    draft.hold(MEMORY, "it was OOM-killed")
    draft.warnings.append("it was OOM-killed, so its history is a lower bound: size it again later")
    above = _OOM_MARGIN * max([evidence.peak_bytes, *killed_at])
    if above and not above <= need:
        draft.notes.append("OOM-killed, so memory is 25% above where that happened")
        return above
    return need


def _why_not_lowered(told: MemorySettings, ceiling: Ceiling) -> str | None:
    if told.heap:
        return None
    if told.heap_is_hidden:
        return "its heap's size is known only when it starts"
    if told.cache_is_hidden:
        return "it fills a cache or heap whose size is not shown"
    is_jvm = told.has_jvm_image or ceiling.runtime == "java"
    if is_jvm and (told.heap_percent or 0) < _AMPLE_HEAP_PERCENT:
        return "a JVM's heap may shrink with its limit, and no -Xmx is shown"
    return None


def _with_room_for(told: MemorySettings, draft: ContainerDraft, need: float, limit: float) -> float:
    """What a runtime may fill before it frees anything has to fit, however little it has used."""
    sizes = {"heap": told.heap} if told.heap else told.allowances
    for name, size in sizes.items():
        room = max(size * _HEAP_MARGIN, size + _LEAST_OFF_HEAP_BYTES)
        # Only a heap that cannot fit today's limit is a reason to raise that.
        if limit > size or not told.heap:
            room = min(room, limit)
        draft.least_requests[MEMORY] = max(size, draft.least_requests.get(MEMORY, 0))
        if room > need:
            need, held = room, f"{spelled(MEMORY, size)} {name}"
            draft.notes.append(f"memory holds its {held}: lower that to save")
    return need
