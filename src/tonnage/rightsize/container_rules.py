"""What changes a strategy's figures for one container: its limits, its runtime, its evidence."""

import math

from tonnage.model.container import Container
from tonnage.model.resources import CPU, MEMORY, MIB
from tonnage.model.runtimes.ceiling import Ceiling
from tonnage.model.runtimes.inference import thread_ceiling
from tonnage.model.runtimes.memory import MemorySettings, memory_settings
from tonnage.model.workload import Workload
from tonnage.rightsize.draft import LABELS, ContainerDraft, Evidence, rounded_up, spelled
from tonnage.rightsize.sizes import MIN_MEMORY_BYTES, MIN_MILLICORES

MIN_SAMPLES = 100
_MIN_RUNS, _MIN_JOB_SAMPLES = 3, 12
_WEEK_DAYS = 7

#: Samples are means, and a CPU quota is enforced every 100 ms.
_CAP_MARGIN = 1.25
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

#: A request is kept if it is within this share of the advice, or above it by at most the amount.
_SMALL_SHARE = 0.1
_SMALL_AMOUNT = {CPU: 10, MEMORY: 16 * MIB}


def size_container(
    draft: ContainerDraft, workload: Workload, needs: dict[str, float], *, now: bool, settle: bool
) -> None:
    """Fill in the draft from the strategy's `needs`.

    With `now`, the pods' present status counts. With `settle`, small changes are dropped.
    """
    evidence, container = draft.evidence, draft.container
    for resource, samples in ((CPU, evidence.cpu_samples), (MEMORY, evidence.memory_samples)):
        if why := _too_little(samples, evidence, container, workload):
            draft.decline(resource, why)
        elif math.isnan(needs[resource]):
            draft.decline(resource, "the strategy gave none")
        elif resource in container.unknown:
            draft.decline(resource, "its current value cannot be resolved")
    if len(draft.declined) == len(needs):
        return
    ceiling = thread_ceiling(container, workload) if workload.platform != "table" else Ceiling()
    if CPU not in draft.declined:
        _size_cpu(draft, workload, needs[CPU], ceiling, settle)
    if MEMORY not in draft.declined:
        need = _above_oom_kills(draft, workload, needs[MEMORY], now)
        _size_memory(draft, workload, need, ceiling, settle)
    _warn_of_thin_history(draft, workload)


def cpu_cap(draft: ContainerDraft) -> int:
    """The least that a hard cap on the container's CPU may be."""
    return max(rounded_up(CPU, draft.evidence.peak_cores * 1000 * _CAP_MARGIN), MIN_MILLICORES)


def limit_of(container: Container, workload: Workload, resource: str) -> int | None:
    """Its own limit, or else that of its pod or task."""
    return container.limits.get(resource) or workload.template.pod_limits.get(resource)


def _runs_to_completion(container: Container, workload: Workload) -> bool:
    return container.role == "init" or workload.kind in ("Job", "CronJob")


def _too_little(
    samples: float, evidence: Evidence, container: Container, workload: Workload
) -> str | None:
    if samples >= MIN_SAMPLES:
        return None
    if not samples:
        return "no usage in the history"
    if not _runs_to_completion(container, workload):
        return f"{samples:.0f} samples, and {MIN_SAMPLES} are needed"
    if evidence.runs >= _MIN_RUNS and samples >= _MIN_JOB_SAMPLES:
        return None
    needed = f"{_MIN_JOB_SAMPLES} from {_MIN_RUNS} runs are needed"
    return f"{samples:.0f} samples from {evidence.runs:.0f} of its runs, and {needed}"


def _size_cpu(
    draft: ContainerDraft, workload: Workload, need: float, ceiling: Ceiling, settle: bool
) -> None:
    container, spec = draft.container, workload.template
    need = _within_ceiling(draft, need, ceiling)
    limit, cap = container.limits.get(CPU), cpu_cap(draft)
    if _is_throttled(draft, limit_of(container, workload, CPU)):
        need = max(need, container.requests.get(CPU, 0))
        cap = max(cap, rounded_up(CPU, (limit or 0) * _CAP_MARGIN))
    guaranteed = workload.platform == "kubernetes" and spec.qos_class == "Guaranteed"
    is_cap = limit is not None and (guaranteed or (workload.ecs and workload.ecs.windows))
    if is_cap:
        need = max(need, cap)
        draft.notes.append("CPU is also its limit, so it is at least peak + 25%")
    request = draft.requests[CPU] = _request(draft, CPU, need, MIN_MILLICORES, settle)
    if workload.ecs and workload.ecs.leaves_cpu_unreserved(container):
        draft.notes.append("it reserves no CPU today, which patches and scaling targets keep")
    if limit is None:
        _warn_of_start_up(draft, workload)
    elif is_cap:
        draft.limits[CPU] = request
        if guaranteed and limit % 1000 == 0 and request % 1000:
            draft.warnings.append("under the static CPU manager, only whole cores stay pinned")
    else:
        # A lower limit frees nothing, and some runtimes size their thread pools from it.
        draft.limits[CPU] = max(limit, cap, request)
        if draft.limits[CPU] > limit:
            draft.notes.append("CPU limit raised to clear its peak")
        _warn_of_start_up(draft, workload)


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


def _is_throttled(draft: ContainerDraft, limit: int | None) -> bool:
    evidence = draft.evidence
    at_limit = limit is not None and _AT_LIMIT <= evidence.p95_cores * 1000 / limit <= 1 / _AT_LIMIT
    if not (at_limit or evidence.throttled_share > _THROTTLED_SHARE):
        return False
    draft.cut_off.add(CPU)
    draft.notes.append("throttled, so CPU is not lowered")
    draft.warnings.append("CPU was throttled, so its history is a lower bound: size it again later")
    return True


def _warn_of_start_up(draft: ContainerDraft, workload: Workload) -> None:
    start_up = draft.evidence.start_up_cores * 1000
    least = max(_START_UP_MULTIPLE * draft.requests[CPU], _START_UP_MIN_MILLICORES)
    if start_up > least and not _runs_to_completion(draft.container, workload):
        draft.notes.append(f"start-up takes {spelled(CPU, start_up)} of CPU")
        draft.warnings.append("start-up uses far more CPU than this: allow for it in the probes")


def _above_oom_kills(draft: ContainerDraft, workload: Workload, need: float, now: bool) -> float:
    """At least 25% above the limit at the time of a kill, so a second run adds no more to it."""
    container, evidence = draft.container, draft.evidence
    limit = limit_of(container, workload, MEMORY)
    if workload.platform == "table":
        limit = container.requests.get(MEMORY)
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
    if limit and evidence.oom_kills:
        recent = evidence.oom_kills_on_last_day or evidence.peak_bytes >= _NEAR_LIMIT * limit
        # An older kill may have been under a lower limit, or in a spike between samples.
        killed_at.append(limit if recent else math.ceil(limit / _OOM_MARGIN))
    draft.cut_off.add(MEMORY)
    draft.notes.append("OOM-killed, so memory is 25% above where that happened")
    draft.warnings.append("it was OOM-killed, so its history is a lower bound: size it again later")
    return max(need, _OOM_MARGIN * max([evidence.peak_bytes, *killed_at]))


def _size_memory(
    draft: ContainerDraft, workload: Workload, need: float, ceiling: Ceiling, settle: bool
) -> None:
    limit = limit_of(draft.container, workload, MEMORY) or math.inf
    if workload.platform != "table":
        told = memory_settings(draft.container)
        if need < limit and (why := _why_not_lowered(told, ceiling)):
            draft.decline(MEMORY, why)
            return
        need = _with_room_for(told, draft, need, limit)
    if not draft.evidence.peak_bytes:
        draft.warnings.append("every memory sample is 0: check the metric")
    request = _request(draft, MEMORY, need, MIN_MEMORY_BYTES, settle)
    draft.requests[MEMORY] = draft.limits[MEMORY] = request


def _why_not_lowered(told: MemorySettings, ceiling: Ceiling) -> str | None:
    if told.heap:
        return None
    if told.heap_is_hidden:
        return "its heap's size is known only when it starts"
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
        if room > need:
            need, held = room, f"{spelled(MEMORY, size)} {name}"
            draft.notes.append(f"memory holds its {held}: lower that to save")
    return need


def _request(draft: ContainerDraft, resource: str, need: float, floor: int, settle: bool) -> int:
    request = max(rounded_up(resource, need), floor)
    current = draft.container.requests.get(resource)
    if settle and current and current != request:
        most = max(request * (1 + _SMALL_SHARE), request + _SMALL_AMOUNT[resource])
        if need <= current <= most:
            draft.notes.append(f"{LABELS[resource]} kept, as the change is too small to matter")
            return current
    return request


def _warn_of_thin_history(draft: ContainerDraft, workload: Workload) -> None:
    evidence = draft.evidence
    if _runs_to_completion(draft.container, workload):
        if evidence.memory_samples < 10 * evidence.runs:
            draft.warnings.append("its runs are so short that samples may miss their peaks")
        return
    if evidence.days < _WEEK_DAYS:
        draft.warnings.append("under a week of history, so a weekly peak may be missing")
    if evidence.days_absent:
        draft.warnings.append(
            "it has no usage in the last day, so this rests on pods that are gone"
        )
