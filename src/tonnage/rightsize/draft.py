"""A recommendation while it is worked out. In millicores and bytes."""

import math
from dataclasses import dataclass, field

from tonnage.model.container import Container
from tonnage.model.quantity import format_amount
from tonnage.model.resources import CPU, MEMORY, MIB, Amounts
from tonnage.model.sizing_policy import SizingPolicy
from tonnage.model.workload import Workload
from tonnage.rightsize.evidence import Evidence

RESOURCES = (CPU, MEMORY)
LABELS = {CPU: "CPU", MEMORY: "memory"}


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
    policy: SizingPolicy
    #: What it needs: the strategy's figure, raised by the rules. NaN where nothing is known.
    needs: dict[str, float]
    #: The least memory limit at which a kill is unlikely.
    low_risk_bytes: float
    #: The most that the dump shows any of its pods to use.
    in_use: Amounts
    #: A resource that is absent has no advice.
    requests: dict[str, int] = field(default_factory=dict)
    limits: dict[str, int] = field(default_factory=dict)
    #: Why each resource without advice has none.
    declined: dict[str, str] = field(default_factory=dict)
    #: Why each of these resources may be raised, but not lowered.
    held: dict[str, str] = field(default_factory=dict)
    #: Of those, the resources whose history is too little to give a first value from.
    too_thin: set[str] = field(default_factory=set)
    #: The resources whose usage is in the wrong unit.
    misread: set[str] = field(default_factory=set)
    #: What it may come to use, though its history does not show that. Nothing is lowered past it.
    may_reach: dict[str, float] = field(default_factory=dict)
    #: The least that those doubts, and a heap that it will fill, leave of each request.
    least_requests: dict[str, int] = field(default_factory=dict)
    #: Where a request is tied to its limit, what it would be without that.
    burstable: dict[str, int] = field(default_factory=dict)
    #: The resources whose history is only a lower bound, so that no risk can be given.
    cut_off: set[str] = field(default_factory=set)
    is_throttled: bool = False
    #: Whether its heap's size is known, so that no variable can hide a larger one.
    shows_heap: bool = False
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

    def hold(self, resource: str, why: str) -> None:
        self.held.setdefault(resource, why)

    def least_of(self, resource: str, today: float) -> float:
        """How far a request or limit may fall from `today`, given the doubts about the history."""
        return today if resource in self.held else min(today, self.may_reach.get(resource, 0))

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
