"""Decides from the windows whether a process met a CPU ceiling, and reports it."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tonnage.model.probe import Moment, ProbedProcess, ProbeResult
from tonnage.probing.observation import Observation
from tonnage.probing.windows import ProcessLoad, Window, with_gil

_THROTTLED_SHARE = 0.05
#: As the system and a shell report it.
_CTRL_C = (-2, 130)


Verdict = Literal["ceiling", "uses-all-cpus", "not-enough-load", "contended", "too-short"]

_MIN_WINDOWS = 3
#: A peak counts once it has held for this many windows, or for a tenth of a short run.
_SUSTAINED_WINDOWS = 6
_NEAR_PEAK_CORES = 0.35
_BUSY_CORES = 0.5
#: What a runtime's own threads, such as a collector's, may add without being a further worker.
_HELPER_CORES = 0.5
_PLATEAU_CORES = 0.1
_CONTENTION_CORES = 0.3


def summarise(observed: Observation) -> ProbeResult:
    windows, cgroup = with_gil(observed.windows), observed.cgroup
    available = min(observed.visible_cpus, (cgroup and cgroup.limit_cores) or math.inf)
    throttled = bool(cgroup and (cgroup.throttled_share or 0) > _THROTTLED_SHARE)
    judgement = _judge(windows, available, throttled)
    busy = [[load.busy_threads for load in each.processes.values()] for each in judgement.peak]
    has_threads = any(each.runnable for each in judgement.peak)
    seconds = sum(each.seconds for each in windows)
    cpu_seconds = sum(each.used_cores * each.seconds for each in windows)
    return ProbeResult(
        target=observed.target,
        verdict=judgement.verdict,
        reason=judgement.reason,
        ceiling_cpus=judgement.ceiling_cpus,
        cpu_request_cores=judgement.request_cores,
        mean_used_cores=round(cpu_seconds / seconds, 3) if windows else None,
        peak_used_cores=max((round(each.used_cores, 3) for each in windows), default=None),
        busy_threads=statistics.median_high(map(sum, busy)) if has_threads else None,
        busy_processes=statistics.median_high(sum(map(bool, each)) for each in busy)
        if has_threads
        else None,
        visible_cpus=observed.visible_cpus,
        cgroup=cgroup,
        seconds=round(seconds, 2),
        exit_code=observed.exit_code,
        caveats=_caveats(observed, judgement.ceiling_cpus, available),
        processes=_processes(judgement.peak) if has_threads else [],
        timeline=[_moment(each) for each in windows],
        skipped=observed.skipped,
    )


def _moment(window: Window) -> Moment:
    figures = window.end_seconds, window.used_cores, window.wanted_low, window.wanted_high
    return Moment(*(round(figure, 3) for figure in figures))


def _processes(peak: Sequence[Window]) -> list[ProbedProcess]:
    loads: dict[int, list[ProcessLoad]] = defaultdict(list)
    for window in peak:
        for pid, load in window.processes.items():
            loads[pid].append(load)
    processes = [
        ProbedProcess(
            pid,
            seen[-1].name,
            round(sum(each.used_cores for each in seen) / len(peak), 3),
            round(sum(each.wanted_low for each in seen) / len(peak), 3),
            max(each.threads for each in seen),
            statistics.median_high(each.busy_threads for each in seen),
            statistics.median_high(each.gil_bound for each in seen),
        )
        for pid, seen in loads.items()
    ]
    return sorted(processes, key=lambda each: -each.wanted_cores)


def _caveats(observed: Observation, ceiling_cpus: int | None, available: float) -> list[str]:
    caveats = []
    if observed.exit_code and observed.exit_code not in _CTRL_C:
        caveats.append(f"The command failed, with exit code {observed.exit_code}.")
    if ceiling_cpus is None:
        return caveats
    if ceiling_cpus >= math.ceil(available) or ceiling_cpus >= observed.visible_cpus - 1 > 1:
        caveats.append(
            "That is about as many CPUs as it may have here. If it sizes its pool from the CPUs "
            "that it sees, as Go and the JVM do, it can use more on a larger machine."
        )
    limit = observed.cgroup and observed.cgroup.limit_cores
    if limit and limit < ceiling_cpus:
        caveats.append(f"Its CPU limit of {limit:g} is below the ceiling, so it stalls under load.")
    caveats.append("This holds for the load that it had. More clients may start more workers.")
    return caveats


class _Judgement(NamedTuple):
    """The verdict on a run, with the ceiling if one was seen."""

    verdict: Verdict
    reason: str
    #: The windows of the highest sustained load.
    peak: Sequence[Window] = ()
    ceiling_cpus: int | None = None
    request_cores: float | None = None


def _judge(windows: Sequence[Window], available_cores: float, throttled: bool) -> _Judgement:
    """`available_cores` is the lesser of the CPUs that the process may run on and its limit."""
    if len(windows) < _MIN_WINDOWS:
        return _Judgement("too-short", "it takes a few seconds, and more with hundreds of threads")
    peak = _peak(windows)
    if _mostly([each.wanted_low < _BUSY_CORES for each in windows]):
        # At a ceiling, however starved, some thread is always running or queued.
        if _mostly(
            [each.wanted_high > 0.9 or _hides_queueing(each, throttled) for each in windows]
        ):
            return _Judgement("contended", _contention(throttled), peak)
        return _Judgement("not-enough-load", "it was mostly idle", peak)

    plateaus = Counter(filter(None, (_plateau(each, throttled) for each in peak)))
    for cpus, count in plateaus.most_common(1):
        if count >= max(2, len(peak) / 2):
            wanted = statistics.median(each.saturated + each.other_cores for each in peak)
            # Rounded up to 100m, but not for the last 50m, which are noise.
            request = max(cpus, math.ceil(wanted * 10 - 0.5) / 10)
            return _Judgement("ceiling", _explanation(cpus, peak), peak, cpus, float(request))
    if statistics.median(each.used_cores for each in peak) >= 0.9 * available_cores:
        return _Judgement("uses-all-cpus", "it used all the CPU that it may have here", peak)
    if _mostly([_is_contended(each, throttled) for each in peak]):
        return _Judgement("contended", _contention(throttled), peak)
    return _Judgement("not-enough-load", "its threads still had time to spare", peak)


def _peak(windows: Sequence[Window]) -> list[Window]:
    held = max(2, min(_SUSTAINED_WINDOWS, len(windows) // 10))
    cores = sorted(each.wanted_low for each in windows)[-held]
    return [each for each in windows if each.wanted_low >= cores - _NEAR_PEAK_CORES]


def _plateau(window: Window, throttled: bool) -> int | None:
    """The whole number of CPUs that the process was held to by its own threads, if any."""
    saturated = window.saturated
    if saturated and window.other_cores < _HELPER_CORES and window.wanted_high < saturated + 1:
        return saturated
    # Work that moves between threads shows only as a constant number of them running.
    cpus = round(window.wanted_low)
    if _is_contended(window, throttled) or abs(window.wanted_low - cpus) > _PLATEAU_CORES:
        return None
    return cpus if window.runnable.count(cpus) >= 0.8 * len(window.runnable) else None


def _is_contended(window: Window, throttled: bool) -> bool:
    queued_cores = window.wanted_high - window.used_cores
    return queued_cores > _CONTENTION_CORES or _hides_queueing(window, throttled)


def _hides_queueing(window: Window, throttled: bool) -> bool:
    """How long unsampled threads were queued is not known."""
    no_room = throttled or window.machine_idle_cores < _BUSY_CORES
    return no_room and window.unseen_cores > 0


def _contention(throttled: bool) -> str:
    cause = "its CPU limit" if throttled else "other work on this machine"
    return f"{cause} kept its threads waiting, so those that take turns look like those that do not"


def _explanation(cpus: int, peak: Sequence[Window]) -> str:
    if _mostly([any(load.gil_bound for load in each.processes.values()) for each in peak]):
        return "its Python threads take turns under the GIL, so each process uses one CPU"
    if not peak[0].runnable:
        return "its use stayed at this level while the machine had CPU to spare"
    if not _mostly([each.saturated == cpus for each in peak]):
        return f"its threads take turns, {cpus} at a time"
    threads = "one thread was" if cpus == 1 else f"{cpus} threads were"
    return f"{threads} busy all the time, and the rest did little"


def _mostly(facts: Sequence[bool]) -> bool:
    return sum(facts) > len(facts) / 2
