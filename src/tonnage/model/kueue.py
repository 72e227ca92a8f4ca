"""Kueue's objects: flavors, queues, cohorts, its settings, and the Workloads that it admits."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, Self

import msgspec

from tonnage.model.constraints import Taint, Toleration
from tonnage.model.gangs import POD_GROUP, Gang, GangRole
from tonnage.model.origin import GENERATED, Origin
from tonnage.model.pod import Owner
from tonnage.model.resources import CLAIMED, CPU, Amounts, total
from tonnage.model.selectors import Labels, Selector

KUEUE_GROUP = "kueue.x-k8s.io"
#: Where an installation keeps the manager's `Configuration`.
MANAGER_NAMESPACE, MANAGER_CONFIG_MAP = "kueue-system", "kueue-manager-config"

VictimPolicy = Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority", "Any"]
FairStrategy = Literal["LessThanOrEqualToFinalShare", "LessThanInitialShare"]


class Flavor(msgspec.Struct, frozen=True):
    """A ResourceFlavor. Admitted pods get its labels as a selector, and its tolerations."""

    node_labels: Labels = {}
    node_taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology: str = ""


class Quota(msgspec.Struct, frozen=True):
    """Of one resource in one flavor. A limit that is None does not limit."""

    nominal: int
    borrowing_limit: int | None = None
    lending_limit: int | None = None


class ResourceGroup(msgspec.Struct, frozen=True):
    """Resources that a pod set takes from one flavor."""

    resources: tuple[str, ...]
    #: By flavor, in the order in which they are tried, and then by resource.
    quotas: Mapping[str, Mapping[str, Quota]]


class Cohort(msgspec.Struct, frozen=True):
    """Queues and cohorts that lend to each other. Its own quota adds to theirs."""

    parent: str = ""
    groups: tuple[ResourceGroup, ...] = ()
    weight: float = 1.0
    origin: Origin = GENERATED


class ClusterQueue(Cohort, frozen=True):
    """A queue with its quota. `parent` is its cohort."""

    strict: bool = False
    stopped: bool = False
    #: None admits nobody.
    namespaces: Selector | None = ()
    within_queue: VictimPolicy = "Never"
    within_cohort: VictimPolicy = "Never"
    #: It may preempt jobs of at most this priority in order to borrow. None if it may not.
    borrowing_threshold: float | None = None
    #: Whether the search for a flavor ends at one that needs borrowing, or preemption.
    stops_to_borrow: bool = True
    stops_to_preempt: bool = False
    prefers_preemption: bool = False
    #: What it uses that tonnage does not model.
    unmodelled: tuple[str, ...] = ()

    @property
    def covered(self) -> list[str]:
        return [resource for group in self.groups for resource in group.resources]


class LocalQueue(msgspec.Struct, frozen=True):
    cluster_queue: str
    stopped: bool = False


class Transformation(msgspec.Struct, frozen=True):
    """Quota that each unit of some resource takes."""

    outputs: Mapping[str, float]
    replaces: bool = False
    #: A resource whose request multiplies the input's.
    multiplier: str = ""


class Configuration(msgspec.Struct, frozen=True):
    """The manager's settings."""

    #: Empty where fair sharing is off.
    fair_strategies: tuple[FairStrategy, ...] = ()
    excluded_prefixes: tuple[str, ...] = ()
    ignores_uncovered: bool = False
    transformations: Mapping[str, Transformation] = {}
    #: By DeviceClass: the resource that its devices count as.
    device_resources: Mapping[str, str] = {}

    def charged(self, requests: Amounts) -> dict[str, int]:
        """The quota that a pod with these requests takes."""
        parts: list[Amounts] = []
        for name, amount in requests.items():
            resource = self._claimed_as(name) if name.startswith(CLAIMED) else name
            if not resource or resource.startswith(self.excluded_prefixes):
                continue
            rule = self.transformations.get(resource)
            if rule is not None:
                amount *= requests.get(rule.multiplier, 1)
                units = amount / 1000 if resource == CPU else amount
                parts.append({to: math.ceil(units * each) for to, each in rule.outputs.items()})
            if rule is None or not rule.replaces:
                parts.append({resource: amount})
        return {resource: amount for resource, amount in total(parts).items() if amount}

    def _claimed_as(self, devices: str) -> str:
        """Drivers name a DeviceClass after themselves, and NVIDIA's has another for MIG slices."""
        driver, _, kind = devices.removeprefix(CLAIMED).partition("/")
        device_class = driver.replace("gpu.", "mig.", 1) if kind.startswith("mig-") else driver
        return self.device_resources.get(device_class, "")


class KueueWorkload(msgspec.Struct, frozen=True):
    """A Workload: the request for quota that Kueue makes for each job."""

    name: str
    namespace: str
    queue: str
    pod_sets: tuple[GangRole, ...]
    priority: int = 0
    priority_class: str = ""
    active: bool = True
    owners: tuple[Owner, ...] = ()
    #: RFC 3339 times, empty until they happen. Each readmission overwrites `admitted`.
    created: str = ""
    reserved: str = ""
    admitted: str = ""
    finished: str = ""
    deadline_seconds: float | None = None
    #: Where it has quota: its ClusterQueue, and for each pod set the flavor of each resource.
    cluster_queue: str = ""
    flavors: tuple[Mapping[str, str], ...] = ()
    #: For each pod set, the pods that still need quota.
    holding: tuple[int, ...] = ()
    origin: Origin = GENERATED

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass
class Kueue:
    """Kueue's objects in an input, by name."""

    flavors: dict[str, Flavor] = field(default_factory=dict)
    cohorts: dict[str, Cohort] = field(default_factory=dict)
    cluster_queues: dict[str, ClusterQueue] = field(default_factory=dict)
    #: By namespace and name.
    local_queues: dict[tuple[str, str], LocalQueue] = field(default_factory=dict)
    priority_classes: dict[str, int] = field(default_factory=dict)
    #: None where it is not in the input, so that the defaults are assumed.
    configuration: Configuration | None = None
    workloads: dict[str, KueueWorkload] = field(default_factory=dict)

    def priority_of(self, gang: Gang) -> int:
        """That of its WorkloadPriorityClass, or else of its pods."""
        of_pods = next((role.pod.spec.priority or 0 for role in gang.roles), 0)
        return self.priority_classes.get(gang.priority_class, of_pods)

    def workloads_by_job(self, jobs: Iterable[str]) -> dict[str, KueueWorkload]:
        """The latest Workload of each `NAMESPACE/KIND/NAME`, known by its owner or by its name."""
        named = {}
        for key in jobs:
            namespace, kind, name = key.split("/", 2)
            named[namespace, f"{kind.lower()}-{name}"] = key
        keys, found = set(named.values()), dict[str, KueueWorkload]()
        for each in sorted(self.workloads.values(), key=lambda each: each.created):
            owners = [f"{each.namespace}/{kind}/{name}" for kind, name in each.owners]
            by_name = named.get((each.namespace, each.name.rpartition("-")[0]), "")
            group = f"{each.namespace}/{POD_GROUP}/{each.name}"
            found |= dict.fromkeys(keys.intersection([*(owners or [by_name]), group]), each)
        return found

    def edited(self, edits: Self) -> "Kueue":
        """The queues after `kubectl apply` of the others."""
        return Kueue(
            self.flavors | edits.flavors,
            self.cohorts | edits.cohorts,
            self.cluster_queues | edits.cluster_queues,
            self.local_queues | edits.local_queues,
            self.priority_classes | edits.priority_classes,
            edits.configuration or self.configuration,
        )
