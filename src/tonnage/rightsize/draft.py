"""A recommendation while it is worked out, and the evidence for it. In millicores and bytes."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tonnage.engine.kernel import Floats
from tonnage.engine.pooled import Groups
from tonnage.model.container import Container
from tonnage.model.quantity import format_amount
from tonnage.model.resources import CPU, MEMORY, MIB, Amounts
from tonnage.model.units import STEPS_PER_DAY
from tonnage.model.workload import Workload
from tonnage.rightsize.history import ResourceHistory, UsageHistory, reduce_groups
from tonnage.usage.samples import OOM_KILLS
from tonnage.usage.summary import UsageSummary

#: A series that begins within an hour of the oldest sample was probably running before it.
_ALREADY_RUNNING_SLOTS = 12

RESOURCES = (CPU, MEMORY)
LABELS = {CPU: "CPU", MEMORY: "memory"}


class Evidence(NamedTuple):
    """What a container's history shows besides its size, such as how far it can be trusted."""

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


def gather_evidence(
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


def rounded_up(resource: str, amount: float) -> int:
    """To whole millicores or MiB. Rounding first keeps a stored 0.1 cores from becoming 101m."""
    return math.ceil(round(amount, 2)) if resource == CPU else math.ceil(amount / MIB) * MIB


def spelled(resource: str, amount: float) -> str:
    return format_amount(resource, rounded_up(resource, amount))


@dataclass
class ContainerDraft:
    """One container's recommendation, while the rules adjust it."""

    container: Container
    evidence: Evidence
    series: list[int]
    #: A resource that is absent has no advice.
    requests: dict[str, int] = field(default_factory=dict)
    limits: dict[str, int] = field(default_factory=dict)
    #: Why each resource without advice has none.
    declined: dict[str, str] = field(default_factory=dict)
    #: The resources whose history is only a lower bound, so that no risk can be given.
    cut_off: set[str] = field(default_factory=set)
    #: Why the figures differ from the strategy's.
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def new_requests(self) -> Amounts:
        return {**self.container.requests, **self.requests}

    @property
    def new_limits(self) -> Amounts:
        return {**self.container.limits, **self.limits}

    def decline(self, resource: str, why: str) -> None:
        self.requests.pop(resource, None)
        self.limits.pop(resource, None)
        self.declined.setdefault(resource, why)

    def raise_request(self, resource: str, amount: float) -> None:
        """The limit goes up with it where it must."""
        self.requests[resource] = max(self.requests[resource], rounded_up(resource, amount))
        if resource in self.limits:
            self.limits[resource] = max(self.limits[resource], self.requests[resource])


@dataclass
class PodDraft:
    """The drafts of one workload's containers, with what is advised for the pod as a whole."""

    workload: Workload
    containers: list[ContainerDraft]
    #: The new size of an ECS task or of a pod with pod-level resources.
    size: dict[str, int] = field(default_factory=dict)
    #: The autoscaler's new utilisation targets.
    targets: dict[str, float] = field(default_factory=dict)

    @property
    def running(self) -> list[ContainerDraft]:
        return [each for each in self.containers if each.container.role != "init"]

    def advised(self, resource: str) -> list[ContainerDraft]:
        return [each for each in self.containers if resource in each.requests]

    def decline(self, resource: str, why: str) -> None:
        self.size.pop(resource, None)
        for each in self.advised(resource):
            each.decline(resource, why)

    def note(self, resource: str, text: str) -> None:
        for each in self.advised(resource):
            each.notes.append(text)

    def warn(self, text: str) -> None:
        for each in self.running:
            each.warnings.append(text)
