"""What a container's history shows besides its size, such as how far it can be trusted."""

from typing import NamedTuple

import numpy as np

from tonnage.engine.kernel import Floats, Ints
from tonnage.engine.pooled import Groups
from tonnage.engine.runs import HOURS_PER_DAY
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.units import STEPS_PER_DAY
from tonnage.rightsize import estimators
from tonnage.rightsize.history import Mask, ResourceHistory, UsageHistory, as_groups, reduce_groups
from tonnage.usage.histograms import DailyHistograms, DailyTotals
from tonnage.usage.matching import Matching
from tonnage.usage.samples import CPU_CORES_MAX, OOM_KILLS
from tonnage.usage.summary import EARLIER_DAYS, UsageSummary

#: A series that begins within an hour of the oldest sample was probably running before it.
_ALREADY_RUNNING_SLOTS = 12
#: A day's replica count swings if its busy hours have this many times the pods of its quiet ones.
_SWING, _SWING_HOURS = 1.25, 3


class Evidence(NamedTuple):
    """The figures of one container's history that the rules go by."""

    cpu_samples: float
    memory_samples: float
    #: The hours in which any of its pods has a sample, and those from the first to the last.
    cpu_hours: float
    memory_hours: float
    span_hours: float
    #: How many days have samples, and how many days ago the newest of them was.
    days: float
    days_absent: float
    #: How often a job has run, judging by its pods or else by its days.
    runs: float
    peak_cores: float
    #: The same, or the highest reading behind the samples where the source has those.
    burst_cores: float
    p95_cores: float
    peak_bytes: float
    #: Where a rise of the last days leads, or 0.
    risen_cores: float
    risen_bytes: float
    #: From the month before the history: the mean of the busiest day, and the peak.
    earlier_cores: float
    earlier_bytes: float
    #: The most that a new pod used in its first minutes.
    start_up_cores: float
    #: The share of CFS periods throttled, for the worst pod on its worst day.
    throttled_share: float
    oom_kills: float
    oom_kills_on_last_day: float
    #: The most pods that one sample is the mean of.
    pods_per_sample: float


def gather_evidence(
    summary: UsageSummary, history: UsageHistory, groups: Groups, days: slice
) -> list[Evidence]:
    cpu, memory = history.cpu, history.memory
    seen = cpu.seen | memory.seen
    cpu_hours, memory_hours = (_hours_seen(summary, each, groups, days) for each in (CPU, MEMORY))
    hours = cpu_hours | memory_hours
    kills = _daily(summary, OOM_KILLS, np.add, groups, days)
    columns = [
        cpu.samples.sum(axis=1),
        memory.samples.sum(axis=1),
        cpu_hours.sum(axis=1),
        memory_hours.sum(axis=1),
        hours.shape[1] - hours.argmax(axis=1) - hours[:, ::-1].argmax(axis=1),
        seen.sum(axis=1),
        seen.argmax(axis=1),
        np.maximum(reduce_groups(np.add, groups, np.sign(memory.pods.peak)), seen.sum(axis=1)),
        cpu.peak,
        np.maximum(cpu.peak, _daily(summary, CPU_CORES_MAX, np.maximum, groups, days).max(axis=1)),
        cpu.quantiles([0.95])[:, 0],
        memory.peak,
        estimators.risen_cores(cpu),
        estimators.risen_peak(memory, history.horizon_days),
        cpu.busiest(_earlier(summary, CPU, groups.rows, days)),
        cpu.busiest(_earlier(summary, MEMORY, groups.rows, days)),
        cpu.busiest(_start_up_cores(summary, groups, days)),
        cpu.busiest(_throttled_shares(summary, groups, days)),
        kills.sum(axis=1),
        kills[:, 0],
        cpu.busiest(_pods_per_sample(summary, groups.rows, days)),
    ]
    return [Evidence(*row) for row in np.column_stack(columns).tolist()]


def evidence_by_container(
    summary: UsageSummary, matching: Matching
) -> dict[tuple[str, str], Evidence]:
    """Over all the summary's days, by workload key and container name, for those with samples."""
    groups, days = as_groups(list(matching.series.values())), slice(0, summary.days)
    found = gather_evidence(summary, UsageHistory(summary, groups, days, 0), groups, days)
    pairs = zip(matching.series, found, strict=True)
    return {key: each for key, each in pairs if each.cpu_samples or each.memory_samples}


def replicas_swing(summary: UsageSummary, series: list[int], days: slice) -> bool:
    """Whether the number of pods rises and falls on most days, as under an autoscaler."""
    if summary.has_replicas and summary.replicas.samples[series, days].any():
        stated = ResourceHistory(summary.replicas, as_groups([series]), days)
        shares = [_SWING_HOURS / HOURS_PER_DAY, 1 - _SWING_HOURS / HOURS_PER_DAY]
        by_day = [stated.quantiles(shares, (stated.ages == age) * 1.0)[0] for age in stated.ages]
        (quiet, busy), known = np.transpose(by_day), stated.seen[0]
    elif len(series) > 1:
        # Samples follow the pods that run at once, so a rollout adds none.
        counts = summary.hours[MEMORY].within(series, days).sum(axis=0).reshape(-1, HOURS_PER_DAY)
        ordered = np.sort(counts, axis=1)
        quiet, busy = ordered[:, _SWING_HOURS - 1], ordered[:, -_SWING_HOURS]
        known = quiet > 0
    else:
        return False
    return bool(np.count_nonzero(known & (busy >= _SWING * quiet)) > max(known.sum() / 2, 1))


def most_replicas(summary: UsageSummary, series: list[int], days: slice) -> int:
    """The most pods at once: as the table states it, or over the busiest hour."""
    if summary.has_replicas and summary.replicas.samples[series, days].any():
        return round(float(summary.replicas.peak[series, days].max()))
    by_pod = summary.hours[MEMORY].within(series, days)
    return round(float(by_pod.sum(axis=0).max() / max(by_pod.max(initial=0), 1)))


def _pods_per_sample(summary: UsageSummary, rows: Ints, days: slice) -> Floats:
    if not summary.has_replicas:
        return np.zeros(len(rows))
    return np.asarray(summary.replicas.peak[rows, days].max(axis=1, initial=0))


def _hours_seen(summary: UsageSummary, resource: str, groups: Groups, days: slice) -> Mask:
    """[container, hour]"""
    by_pod = summary.hours[resource].within(groups.rows, days) > 0
    filled = np.diff(groups.starts) > 0
    seen = np.zeros((len(filled), by_pod.shape[1]), bool)
    seen[filled] = np.logical_or.reduceat(by_pod, groups.starts[:-1][filled])
    return seen


def _daily(
    summary: UsageSummary, column: str, how: np.ufunc, groups: Groups, days: slice
) -> Floats:
    """[container, day]: an optional column's sum or its highest value."""
    if (totals := summary.extras.get(column)) is None:
        return np.zeros((len(groups.starts) - 1, 1))
    by_series = totals.total if how is np.add else totals.peak
    return reduce_groups(how, groups, by_series[groups.rows, days])


def _earlier(summary: UsageSummary, resource: str, rows: Ints, days: slice) -> Floats:
    """[pod]: its highest day in the month before `days`."""
    kept = summary.cpu if resource == CPU else summary.memory
    by_day = [_day_levels(kept, resource, rows)[:, days.stop :]]
    if resource in summary.earlier:
        by_day.append(_day_levels(summary.earlier[resource], resource, rows))
    return np.asarray(np.hstack(by_day)[:, :EARLIER_DAYS].max(axis=1, initial=0))


def _day_levels(usage: DailyHistograms | DailyTotals, resource: str, rows: Ints) -> Floats:
    if resource == MEMORY:
        return usage.peak[rows]
    # The few samples of a pod that ran briefly show its start-up, and not the day's load.
    return usage.total[rows] / np.maximum(usage.samples[rows], HOURS_PER_DAY)


def _throttled_shares(summary: UsageSummary, groups: Groups, days: slice) -> Floats:
    if (throttled := summary.throttled) is None:
        return np.zeros(len(groups.rows))
    daily = throttled.total[groups.rows, days] / np.maximum(throttled.samples[groups.rows, days], 1)
    return np.asarray(daily.max(axis=1, initial=0))


def _start_up_cores(summary: UsageSummary, groups: Groups, days: slice) -> Floats:
    first_age = summary.start_ups.first_age
    oldest = min(days.stop * STEPS_PER_DAY, first_age.max(initial=0) - _ALREADY_RUNNING_SLOTS)
    began = (first_age > days.start * STEPS_PER_DAY) & (first_age < oldest)
    return np.asarray((summary.start_ups.peaks.max(axis=1) * began)[groups.rows])
