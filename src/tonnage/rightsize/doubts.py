"""Evidence that cannot bear a decrease. A doubt stops a value from falling, never from rising."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime

from tonnage.engine.runs import HOUR_MS, HOURS_PER_DAY
from tonnage.model.cluster import Cluster
from tonnage.model.container import Container
from tonnage.model.resources import CPU, GIB, MEMORY, MIB
from tonnage.model.units import DAY_MS
from tonnage.model.workload import Workload
from tonnage.rightsize.draft import LABELS, RESOURCES, ContainerDraft, PodDraft, spelled
from tonnage.rightsize.evidence import replicas_swing
from tonnage.rightsize.options import SizingOptions
from tonnage.rightsize.strategies.peak import MEMORY_MARGIN
from tonnage.usage.summary import UsageSummary

MIN_SAMPLES, _MIN_HOURS = 100, 8
_MIN_RUNS, _MIN_JOB_SAMPLES = 3, 12
_WEEK_DAYS = 7
#: The first and last hour of a history are seldom whole.
_SPARE_HOURS = 2

#: No process runs in less, and no machine has more.
_LEAST_BYTES, _MOST_BYTES, _MOST_CORES = 100_000, 32 * 1024 * GIB, 2000
#: Units are a thousand apart.
_UNIT_STEP = 1000
#: A limit may have been higher once, but not by this much.
_LIMIT_MULTIPLE = 50
#: More than this is believed only with a request to match, and cores only with memory to match.
_MANY_CORES, _MUCH_BYTES = 8, 64 * GIB
_REQUEST_MULTIPLE, _LEAST_BYTES_PER_CORE = 100, 16 * MIB
_UNITS = {CPU: "cores", MEMORY: "bytes"}
#: One reading of CPU says more than the history only if it is this far above all of that.
_CPU_IN_USE_MARGIN, _CPU_IN_USE_MILLICORES = 1.25, 10
_EARLIER_CPU_MULTIPLE = 2


def runs_to_completion(container: Container, workload: Workload) -> bool:
    return container.role == "init" or workload.kind in ("Job", "CronJob")


def raise_doubts(
    pods: Sequence[PodDraft],
    summary: UsageSummary,
    cluster: Cluster,
    options: SizingOptions,
    newest_day: int,
) -> None:
    for resource in RESOURCES:
        _doubt_units(pods, resource)
    last_start = max((pod.started or pod.created for pod in cluster.pods), default="")
    is_old = last_start > _as_text(summary.end_ms + options.history_days * DAY_MS)
    for pod in pods:
        workload = pod.workload
        stale = _why_stale(workload, summary.end_ms, is_old)
        for draft in pod.containers:
            for resource in RESOURCES:
                _doubt_length(draft, workload, resource, options.horizon_days)
                if why := stale or workload.blind_spots.get(resource):
                    draft.hold(resource, why)
                    draft.warnings.append(why)
            _doubt_absence(draft, workload)
            if newest_day == 0:
                _doubt_by_present_use(draft)
            _doubt_by_other_days(draft, workload, options)
        if _seems_autoscaled(pod, summary, options.days(newest_day)):
            for draft in pod.running:
                draft.hold(
                    CPU, "its replicas rise and fall, but its autoscaler is not in the input"
                )


def _doubt_units(pods: Sequence[PodDraft], resource: str) -> None:
    """A unit is that of a whole column, so a fault in most containers is taken to be in all."""
    sampled = [
        (draft, pod.workload)
        for pod in pods
        for draft in pod.containers
        if (draft.evidence.cpu_samples if resource == CPU else draft.evidence.memory_samples)
    ]
    check = f"check that its {LABELS[resource]} usage is in {_UNITS[resource]}"
    impossible = [_is_impossible(draft, resource) for draft, _ in sampled]
    tiny = [_is_tiny(draft, resource) for draft, _ in sampled]
    all_impossible, all_tiny = (2 * sum(each) > len(sampled) for each in (impossible, tiny))
    for (draft, workload), is_impossible, is_tiny in zip(sampled, impossible, tiny, strict=True):
        if is_impossible or all_impossible:
            whose = "its" if is_impossible else "most"
            draft.decline(resource, f"{whose} usage cannot be in {_UNITS[resource]}")
            draft.misread.add(resource)
        # A table's requests may be the sizes of machines, some of which stand idle.
        elif all_tiny or (is_tiny and workload.platform != "table"):
            whose = "its" if is_tiny else "most"
            draft.hold(resource, f"{whose} usage is under a thousandth of what is set")
        else:
            continue
        draft.warnings.append(check)


def _is_impossible(draft: ContainerDraft, resource: str) -> bool:
    evidence, container = draft.evidence, draft.container
    limit = container.limits.get(resource, math.inf)
    if resource == MEMORY:
        most = min(_MOST_BYTES, _LIMIT_MULTIPLE * max(limit, MIB))
        if container.requests.get(MEMORY, 0) >= MIB and evidence.peak_bytes > _MUCH_BYTES:
            most = min(most, _REQUEST_MULTIPLE * container.requests[MEMORY])
        return 0 < evidence.peak_bytes < _LEAST_BYTES or evidence.peak_bytes > most
    cores, request = evidence.p95_cores, container.requests.get(CPU, 0) / 1000
    lacks_memory = 0 < evidence.peak_bytes < cores * _LEAST_BYTES_PER_CORE
    unmatched = cores > _REQUEST_MULTIPLE * request > 0 or (lacks_memory and cores > 2 * request)
    most = min(_MOST_CORES, _LIMIT_MULTIPLE * limit / 1000)
    return cores > most or (cores > _MANY_CORES and unmatched)


def _is_tiny(draft: ContainerDraft, resource: str) -> bool:
    evidence, container = draft.evidence, draft.container
    peak = evidence.peak_cores * 1000 if resource == CPU else evidence.peak_bytes
    request = container.requests.get(resource, 0)
    stated = request if resource == CPU else max(request, container.limits.get(MEMORY, 0))
    return round(peak * _UNIT_STEP, 1) < stated


def _doubt_length(
    draft: ContainerDraft, workload: Workload, resource: str, horizon_days: float
) -> None:
    """A decrease takes a day of history for each week of horizon, however many pods fill it."""
    evidence, is_job = draft.evidence, runs_to_completion(draft.container, workload)
    samples = evidence.cpu_samples if resource == CPU else evidence.memory_samples
    hours = evidence.cpu_hours if resource == CPU else evidence.memory_hours
    hours = evidence.span_hours if is_job else hours
    wanted = HOURS_PER_DAY * max(min(horizon_days, 1), horizon_days / _WEEK_DAYS)
    short = (
        f"its usage covers {hours:.0f}h, and lowering it for {horizon_days:g}d takes {wanted:.0f}h"
    )
    if not samples:
        why = "no usage in the history"
    elif samples < MIN_SAMPLES and not is_job:
        why = f"{samples:.0f} samples, and {MIN_SAMPLES} are needed"
    elif samples < MIN_SAMPLES and (evidence.runs < _MIN_RUNS or samples < _MIN_JOB_SAMPLES):
        needed = f"{_MIN_JOB_SAMPLES} from {_MIN_RUNS} runs are needed"
        why = f"{samples:.0f} samples from {evidence.runs:.0f} of its runs, and {needed}"
    elif hours < min(_MIN_HOURS, wanted) and not is_job:
        why = short
    else:
        if hours < wanted - _SPARE_HOURS:
            draft.hold(resource, short)
        return
    draft.held[resource] = why
    draft.too_thin.add(resource)


def _why_stale(workload: Workload, end_ms: int, is_old: bool) -> str | None:
    starts = [pod.started or pod.created for pod in workload.live_pods]
    # A job's pods are always new.
    all_newer = workload.kind not in ("Job", "CronJob") and (
        min(starts, default="") > _as_text(end_ms + HOUR_MS)
    )
    if not (all_newer or is_old):
        return None
    pods = f"{workload.nouns.pod}s"
    when = f"before its {pods} began" if all_newer else "long before the dump was taken"
    return f"the usage ends on {_as_text(end_ms)[:10]}, {when}"


def _as_text(time_ms: int) -> str:
    """As a pod's times are written, which sort as text."""
    return f"{datetime.fromtimestamp(time_ms // 1000, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _doubt_absence(draft: ContainerDraft, workload: Workload) -> None:
    evidence = draft.evidence
    if runs_to_completion(draft.container, workload):
        if 0 < evidence.memory_samples < 10 * evidence.runs:
            draft.warnings.append("its runs are so short that samples may miss their peaks")
        return
    if 0 < evidence.days < _WEEK_DAYS and len(draft.too_thin) < len(RESOURCES):
        draft.warnings.append("under a week of history, so a weekly peak may be missing")
    if evidence.days_absent:
        pods = f"{workload.nouns.pod}s"
        why = f"it has no usage in the last day, so this rests on {pods} that are gone"
        draft.warnings.append(why)
        for resource in RESOURCES if workload.live_pods else ():
            draft.hold(resource, f"its {pods} run, but it has no usage in the last day")


def _doubt_by_present_use(draft: ContainerDraft) -> None:
    evidence = draft.evidence
    most_cpu = evidence.burst_cores * 1000 * _CPU_IN_USE_MARGIN + _CPU_IN_USE_MILLICORES
    for resource, most in ((CPU, most_cpu), (MEMORY, evidence.peak_bytes * MEMORY_MARGIN)):
        used = draft.in_use.get(resource, 0)
        if used > most and not math.isnan(draft.needs[resource]):
            why = f"the dump shows {spelled(resource, used)} in use, above all of its history"
            draft.hold(resource, why)
            draft.cut_off.add(resource)
            draft.warnings.append(f"it uses more {LABELS[resource]} now than its history shows")
    if (used := draft.in_use.get(MEMORY, 0)) > min(draft.needs[MEMORY], evidence.peak_bytes) > 0:
        draft.needs[MEMORY] = max(draft.needs[MEMORY], used * MEMORY_MARGIN)


def _doubt_by_other_days(draft: ContainerDraft, workload: Workload, options: SizingOptions) -> None:
    """What the days just before the history show, and where its last days are heading."""
    evidence, needs = draft.evidence, draft.needs

    def may_reach(resource: str, amount: float, note: str, warning: str) -> None:
        container = draft.container
        today = max(container.requests.get(resource, 0), container.limits.get(resource, 0))
        if today > needs[resource] or workload.platform == "table":
            draft.notes.append(note)
            draft.warnings.append(warning)
        if options.is_default:
            draft.may_reach[resource] = max(draft.may_reach.get(resource, 0), amount)

    if evidence.risen_bytes > needs[MEMORY]:
        note = f"memory is rising, toward {spelled(MEMORY, evidence.risen_bytes)}"
        may_reach(MEMORY, evidence.risen_bytes, note, "its memory has been rising: look for a leak")
    if (millicores := evidence.risen_cores * 1000) > needs[CPU]:
        note = f"CPU rose to {spelled(CPU, millicores)} on the last day"
        may_reach(CPU, millicores, note, "its CPU rose on the last day: size it again later")
    outside = "it was busier just before the history: see --history"
    if evidence.earlier_bytes > needs[MEMORY]:
        note = f"memory reached {spelled(MEMORY, evidence.earlier_bytes)} before the history"
        may_reach(MEMORY, evidence.earlier_bytes * MEMORY_MARGIN, note, outside)
    millicores = evidence.earlier_cores * 1000
    if millicores > _EARLIER_CPU_MULTIPLE * needs[CPU] and workload.platform != "table":
        note = f"CPU averaged {spelled(CPU, millicores)} on a day before the history"
        may_reach(CPU, millicores, note, outside)


def _seems_autoscaled(pod: PodDraft, summary: UsageSummary, days: slice) -> bool:
    """A lower request would make an autoscaler add replicas."""
    workload = pod.workload
    if workload.autoscaler or workload.per_node or not pod.running:
        return False
    may_scale = workload.kind in ("Deployment", "StatefulSet", "Rollout", "Service", "Workload")
    return may_scale and replicas_swing(summary, pod.running[0].series, days)
