"""What the history says of each container besides its size: how far it can be trusted."""

from typing import NamedTuple

import numpy as np

from tonnage.engine.kernel import Floats
from tonnage.engine.pooled import Groups
from tonnage.model.units import STEPS_PER_DAY
from tonnage.rightsize.history import ResourceHistory, UsageHistory, reduce_groups
from tonnage.usage.samples import OOM_KILLS
from tonnage.usage.summary import UsageSummary

#: A series that begins within an hour of the oldest sample was probably running before it.
_ALREADY_RUNNING_SLOTS = 12


class Evidence(NamedTuple):
    cpu_samples: float
    memory_samples: float
    #: How many days have samples, and how many days ago the newest of them was.
    days: float
    days_absent: float
    #: How often a job has run, judging by its pods or else by its days.
    runs: float
    peak_cores: float
    p95_cores: float
    peak_bytes: float
    #: The most that a new pod used in its first minutes.
    start_up_cores: float
    #: The share of CFS periods throttled, for the worst pod on its worst day.
    throttled_share: float
    oom_kills: float
    oom_kills_on_last_day: float


def gather(
    summary: UsageSummary, history: UsageHistory, groups: Groups, days: slice
) -> list[Evidence]:
    cpu, memory = history.cpu, history.memory
    seen = cpu.seen | memory.seen
    kills = _oom_kills(summary, groups, days, memory)
    columns = [
        cpu.samples.sum(axis=1),
        memory.samples.sum(axis=1),
        seen.sum(axis=1),
        seen.argmax(axis=1),
        np.maximum(reduce_groups(np.add, groups, np.sign(memory.pods.peak)), seen.sum(axis=1)),
        cpu.peak,
        cpu.quantiles([0.95])[:, 0],
        memory.peak,
        cpu.busiest(_start_up_cores(summary, groups, days)),
        cpu.busiest(_throttled_shares(summary, groups, days)),
        kills.sum(axis=1),
        kills[:, 0],
    ]
    return [Evidence(*row) for row in np.column_stack(columns).tolist()]


def _oom_kills(
    summary: UsageSummary, groups: Groups, days: slice, memory: ResourceHistory
) -> Floats:
    if OOM_KILLS not in summary.extras:
        return np.zeros(memory.samples.shape)
    return reduce_groups(np.add, groups, summary.extras[OOM_KILLS].total[groups.rows, days])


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
