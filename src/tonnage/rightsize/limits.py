"""Limits are sized for safety. Only requests take room, so a lower limit seldom frees anything."""

import math

import numpy as np

from tonnage.engine.kernel import Floats
from tonnage.model.resources import CPU, MEMORY, MIB
from tonnage.model.runtimes.inference import thread_ceiling
from tonnage.model.workload import Workload
from tonnage.rightsize.container_rules import is_small_increase, limit_of
from tonnage.rightsize.draft import ContainerDraft, PodDraft, rounded_up
from tonnage.rightsize.options import KRR_STRATEGY, SizingOptions
from tonnage.rightsize.sizes import MIN_MEMORY_BYTES, MIN_MILLICORES
from tonnage.rightsize.strategies.peak import MEMORY_MARGIN

#: The chance of a kill within the horizon that a limit is sized for where it also takes room.
KILL_RISK = 0.02
#: Where today's limit is not known, this many times KRR's. See docs/concepts/backtest.md.
LIMIT_MULTIPLE = 3
#: A limit that is too low goes to this many times the need, so that it is not soon too low again.
_RAISED_MULTIPLE = 1.5
#: Samples are means, and a CPU quota is enforced every 100 ms.
_CAP_MARGIN = 1.25
#: Start-up hides in a mean, so a task's cap stays at half a core, or one for these runtimes.
_START_UP_MILLICORES, _SLOW_START_MILLICORES = 500, 1000
_SLOW_STARTERS = ("java", "jruby", "dotnet")


def first_limits(peak_bytes: Floats, requests: Floats, options: SizingOptions) -> Floats:
    """The memory limits for containers whose present ones are not known."""
    if options.strategy == KRR_STRATEGY:
        return requests
    return np.asarray(np.maximum(requests, _first_limit(peak_bytes)))


def _first_limit(peak_bytes: Floats | float) -> Floats:
    return np.asarray(LIMIT_MULTIPLE * np.maximum(peak_bytes * MEMORY_MARGIN, MIN_MEMORY_BYTES))


def cpu_cap(draft: ContainerDraft) -> int:
    """The least that a hard cap on the container's CPU may be."""
    return max(rounded_up(CPU, draft.evidence.burst_cores * 1000 * _CAP_MARGIN), MIN_MILLICORES)


def start_up_millicores(draft: ContainerDraft, workload: Workload) -> int:
    """How far an ECS task's CPU, which is a cap and is paid for, may fall."""
    is_slow = thread_ceiling(draft.container, workload).runtime in _SLOW_STARTERS
    return _SLOW_START_MILLICORES if is_slow else _START_UP_MILLICORES


def size_limits(pod: PodDraft, options: SizingOptions) -> None:
    workload = pod.workload
    is_guaranteed = (
        workload.platform == "kubernetes" and workload.template.qos_class == "Guaranteed"
    )
    for draft in pod.advised(CPU):
        if CPU in draft.container.limits:
            _size_cpu_limit(draft, workload, is_guaranteed, options.is_default)
    tied = [each for each in pod.advised(MEMORY) if is_guaranteed or _is_tied(each, workload)]
    for draft in pod.advised(MEMORY):
        if any(draft is each for each in tied):
            _tie_memory_limit(draft, workload)
        elif options.strategy == KRR_STRATEGY and not _why_limit_stays(draft, workload):
            draft.limits[MEMORY] = draft.requests[MEMORY]
        else:
            _keep_memory_limit(draft, workload)
    if options.is_default and options.risk is None:
        _make_kills_unlikely(pod, tied)


def least_memory_limit(draft: ContainerDraft, workload: Workload) -> int:
    """How low the limit may go where something is gained by that."""
    today = draft.container.limits.get(MEMORY, 0)
    if _why_limit_stays(draft, workload):
        return today
    least = max(draft.least_of(MEMORY, today), draft.low_risk_bytes)
    return min(rounded_up(MEMORY, least), today)


def _size_cpu_limit(
    draft: ContainerDraft, workload: Workload, is_guaranteed: bool, settle: bool
) -> None:
    """Start-up and bursts hide in a mean, and some runtimes size their thread pools from it."""
    today, request, cap = draft.container.limits[CPU], draft.requests[CPU], cpu_cap(draft)
    if draft.is_throttled:
        cap = max(cap, rounded_up(CPU, today * _CAP_MARGIN))
    elif settle and is_small_increase(CPU, today, cap):
        cap = min(cap, today)
    on_windows = workload.ecs is not None and workload.ecs.windows
    least = min(today, start_up_millicores(draft, workload)) if on_windows else today
    limit = max(least, cap, request)
    draft.limits[CPU] = limit
    if limit > today:
        draft.notes.append("CPU limit raised to clear its peak")
    if is_guaranteed or on_windows:
        draft.requests[CPU] = limit
        if request < limit:
            draft.notes.append("CPU is also its limit, which is not cut toward a mean")
    if is_guaranteed and request < limit:
        draft.burstable[CPU] = request
    if is_guaranteed and today % 1000 == 0 and limit % 1000:
        draft.warnings.append("under the static CPU manager, only whole cores stay pinned")


def _is_tied(draft: ContainerDraft, workload: Workload) -> bool:
    """Whether the memory that is set aside for it is also the most that it may use."""
    container, spec = draft.container, workload.template
    if workload.ecs is not None:
        is_hard_only = MEMORY in container.limits and MEMORY not in container.written.requests
        return draft.policy.equal_memory_limit or is_hard_only or MEMORY in spec.pod_limits
    is_pod_cap = MEMORY in spec.pod_limits and spec.pod_limits[MEMORY] == spec.pod_requests.get(
        MEMORY
    )
    return draft.policy.equal_memory_limit or is_pod_cap


def _why_limit_stays(draft: ContainerDraft, workload: Workload) -> str | None:
    container = draft.container
    if MEMORY in draft.held:
        return draft.held[MEMORY]
    if draft.shows_heap or workload.platform == "table":
        return None
    if container.has_hidden_env:
        return "variables that are not in the input may set a heap, which its limit must hold"
    if draft.evidence.pods_per_sample > 1:
        return f"its usage is a mean of {workload.nouns.pod}s, and its limit must hold the busiest"
    return None


def _tie_memory_limit(draft: ContainerDraft, workload: Workload) -> None:
    request, today = draft.requests[MEMORY], draft.container.limits.get(MEMORY, 0)
    if why := _why_limit_stays(draft, workload):
        draft.hold(MEMORY, why)
    # A stated ceiling is no reason to set a limit at which it would be killed.
    least = max(draft.least_of(MEMORY, today), min(draft.needs[MEMORY], today))
    draft.requests[MEMORY] = max(request, min(rounded_up(MEMORY, least), today))
    has_limit = today or workload.ecs or MEMORY not in workload.template.pod_limits
    if has_limit:
        draft.limits[MEMORY] = draft.requests[MEMORY]
    if MEMORY not in workload.template.pod_limits and not draft.policy.equal_memory_limit:
        draft.burstable[MEMORY] = request


def _make_kills_unlikely(pod: PodDraft, tied: list[ContainerDraft]) -> None:
    """Safety costs room here, so it is bought only with what is already set aside."""
    wanted = []
    for draft in tied:
        request, today = draft.requests[MEMORY], limit_of(draft.container, pod.workload, MEMORY)
        if not today:
            most = float(_first_limit(draft.evidence.peak_bytes))
        else:
            is_raised = request > today and MEMORY not in draft.cut_off
            most = request * _RAISED_MULTIPLE if is_raised else today
        most = min(most, draft.policy.ceilings.get(MEMORY, math.inf))
        wanted.append(max(min(rounded_up(MEMORY, draft.low_risk_bytes), most) - request, 0))
    share = 1.0
    if cap := pod.workload.template.pod_limits.get(MEMORY):
        spare = cap - sum(each.new_requests.get(MEMORY, 0) for each in pod.running)
        if spare >= 0:
            share = min(spare / max(sum(wanted), 1), 1)
    for draft, more in zip(tied, wanted, strict=True):
        amount = int(draft.requests[MEMORY] + more * share)
        if amount != draft.container.limits.get(MEMORY):
            amount -= amount % MIB
        if amount > draft.requests[MEMORY]:
            draft.requests[MEMORY] = amount
            if MEMORY in draft.limits:
                draft.limits[MEMORY] = amount
            draft.notes.append(f"memory is also its limit, so it aims at a {KILL_RISK:.0%} risk")


def _keep_memory_limit(draft: ContainerDraft, workload: Workload) -> None:
    request, need = draft.requests[MEMORY], draft.needs[MEMORY]
    today = draft.container.limits.get(MEMORY)
    if not today:
        if workload.platform == "table":
            first = float(_first_limit(draft.evidence.peak_bytes))
            least = max(first, request, need, draft.may_reach.get(MEMORY, 0))
            draft.limits[MEMORY] = rounded_up(MEMORY, least)
        return
    draft.limits[MEMORY] = today
    if request > today or not is_small_increase(MEMORY, today, need):
        # A history that was cut off grows to any limit, so that is raised a step at a time.
        raised = need if MEMORY in draft.cut_off else need * _RAISED_MULTIPLE
        raised = min(raised, workload.template.pod_limits.get(MEMORY, raised))
        draft.limits[MEMORY] = max(rounded_up(MEMORY, raised), request, today)
        draft.notes.append("memory limit raised, as it is too low")
