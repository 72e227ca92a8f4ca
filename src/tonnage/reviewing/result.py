"""The answer of `tonnage review`."""

from dataclasses import dataclass
from typing import Literal

from tonnage.model.finding import Finding
from tonnage.model.result import Doubt, Result, Skipped

#: What decides the bill. `unit-rates` stands in where the input has no nodes.
Method = Literal["autoscaler-replay", "fixed-nodes", "fargate", "unit-rates"]
Failure = Literal["unplaced", "finding", "cost"]

#: What a doubt is about where changes are only audited, as those to Compose services are.
OTHER_PLATFORM = "what is only audited"


@dataclass(frozen=True)
class ChangedWorkload:
    """A workload that the head adds, removes, resizes, scales or restarts."""

    workload: str
    change: Literal["added", "removed", "resized", "scaled", "restarted"]
    #: Under an autoscaler, the mean over the history.
    old_pods: float
    new_pods: float
    #: The requests of one pod. Null on the side where the workload does not exist.
    old_cpu_cores: float | None
    new_cpu_cores: float | None
    old_memory_bytes: int | None
    new_memory_bytes: int | None
    #: What the change in its reservations is worth, at unit rates or at Fargate's.
    reserved_hourly_change: float


@dataclass(frozen=True)
class UnplacedPods:
    """Pods of one workload that the change leaves without a node."""

    workload: str
    pods: int
    #: `during` is a rollout that stalls, though its pods would fit once it had ended.
    when: Literal["during", "after"]
    reason: str


@dataclass(frozen=True)
class ReviewResult(Result):
    """What the head does to the cluster and its bill, beyond what the base does."""

    platform: Literal["kubernetes", "ecs"]
    method: Method
    hourly_cost_change: float
    #: With the base. Null where the input has no nodes.
    hourly_cost: float | None
    cost_is_estimate: bool
    #: The sum over `changes`. On fixed nodes it is spare room that is taken or freed.
    reserved_hourly_change: float
    #: In dollars a month.
    max_increase: float | None
    #: The count of pods in `unplaced_pods`.
    unplaced: int
    #: Why the command exits with 1.
    failures: list[Failure]
    changes: list[ChangedWorkload]
    unplaced_pods: list[UnplacedPods]
    findings: list[Finding]
    doubts: list[Doubt]
    assumptions: list[str]
    skipped: list[Skipped]
