"""The answer of `tonnage verify`."""

from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from tonnage.model.recommendation import Recommendation
from tonnage.model.result import Doubt, Result, Skipped

#: The type of the patches, which a layer above this one makes.
P = TypeVar("P")

State = Literal["applied", "not-applied", "changed-since"]
Kind = Literal["oom", "throttling", "replicas", "pending"]


@dataclass(frozen=True)
class VerifiedChange:
    """One container that the plan changes, and whether it runs that way today."""

    workload: str
    container: str
    state: State
    #: What differs from the plan, if anything.
    detail: str


@dataclass(frozen=True)
class Regression:
    """Harm that a change which was made could have caused."""

    workload: str
    #: Null for pods that wait though their own size is not the cause.
    container: str | None
    kind: Kind
    evidence: str
    #: Whether `reverts` has the old values for it.
    reverted: bool = False


@dataclass(frozen=True)
class Saving:
    """The plan's figures beside today's. A saving is per hour, and positive if the bill fell."""

    promised_hourly: float
    #: Null where it cannot be told, for which `doubts` has the reason.
    got_hourly: float | None
    before_hourly_cost: float
    hourly_cost: float | None
    nodes_before: int
    nodes_promised: int
    nodes: float | None
    #: The nodes that the plan removes and that are still there.
    nodes_left: list[str]


@dataclass(frozen=True)
class FreedRequests:
    """The requests that the plan gives up and those that were given up, at today's replicas."""

    promised_cpu_cores: float
    cpu_cores: float
    promised_memory_bytes: int
    memory_bytes: int


@dataclass(frozen=True)
class VerifyResult(Result, Generic[P]):
    """What became of a saved plan."""

    platform: Literal["kubernetes", "ecs"]
    changes: list[VerifiedChange]
    regressions: list[Regression]
    #: Null for a `recommend`, which promises no cost.
    saving: Saving | None
    freed: FreedRequests
    #: The start of the usage that was judged. Null without usage.
    since: str | None
    #: The old values of what regressed, with today's as the `current_` ones.
    reverts: list[Recommendation]
    #: What suffers although the plan is not the cause, and what has to be undone by hand.
    notes: list[str]
    doubts: list[Doubt]
    skipped: list[Skipped]
    #: The reverts as edits and commands, where they were asked for.
    patches: P | None = None
