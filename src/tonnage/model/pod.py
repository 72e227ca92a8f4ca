"""Pods, and what the scheduler takes them to request."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import msgspec

from tonnage.model.constraints import NO_AFFINITY, Affinity, SpreadConstraint, Toleration
from tonnage.model.container import NOTHING_WRITTEN, Container, WrittenResources
from tonnage.model.devices import ClaimReference, DeviceClaim
from tonnage.model.origin import GENERATED, Origin
from tonnage.model.resources import CPU, MEMORY, Amounts, largest, total
from tonnage.model.selectors import Labels, Selector
from tonnage.model.storage import Claim

QosClass = Literal["Guaranteed", "Burstable", "BestEffort"]

DEFAULT_SCHEDULER = "default-scheduler"
#: The phases in which a pod holds nothing.
FINISHED = frozenset({"Succeeded", "Failed"})
#: A pattern for one character of the random part of a name. Vowels and look-alikes are left out.
RANDOM_CHARACTER = "[bcdfghjklmnpqrstvwxz2456789]"


class LocalVolume(NamedTuple):
    """A volume on the node's own disk."""

    name: str
    kind: Literal["hostPath", "emptyDir"]


class PodSpec(msgspec.Struct, frozen=True, gc=False):
    """What replicas have in common. Equal pods share one object, and caches rely on that."""

    #: Init containers and sidecars in their starting order, then the main containers.
    containers: tuple[Container, ...]
    pod_requests: Amounts = {}
    pod_limits: Amounts = {}
    overhead: Amounts = {}
    node_selector: Labels = {}
    affinity: Affinity = NO_AFFINITY
    tolerations: tuple[Toleration, ...] = ()
    spread: tuple[SpreadConstraint, ...] = ()
    #: None until admission, which always sets it.
    priority: int | None = None
    priority_class: str | None = None
    may_preempt: bool = True
    runtime_class: str | None = None
    scheduler: str = DEFAULT_SCHEDULER
    scheduling_gates: tuple[str, ...] = ()
    host_network: bool = False
    local_volumes: tuple[LocalVolume, ...] = ()
    #: Operating systems and architectures that a plan keeps it off. The scheduler does not know.
    foreign_platforms: Selector = ()
    #: Its `resourceClaims`, and from admission on what each of them asks for.
    resource_claims: tuple[ClaimReference, ...] = ()
    device_claims: tuple[DeviceClaim, ...] = ()
    #: The template of each generic ephemeral volume, under the volume's name.
    ephemeral_claims: tuple[Claim, ...] = ()
    #: Whether it names a cloud or network disk itself, with no claim.
    has_inline_disk: bool = False
    written: WrittenResources = NOTHING_WRITTEN
    origin: Origin = GENERATED

    def container_requests(self, floors: Amounts | None = None) -> dict[str, int]:
        """The larger of running and starting up. `floors` stand in for absent requests."""
        running: list[Amounts] = []
        starting: list[Amounts] = []
        for container in self.containers:
            requests = {**floors, **container.requests} if floors else container.requests
            if container.role == "init":
                starting.append(total([*running, requests]))
            else:
                running.append(requests)
        return largest([total(running), *starting]) if starting else total(running)

    def requests(self, floors: Amounts | None = None) -> dict[str, int]:
        """What the pod holds on a node."""
        held = self.container_requests(floors)
        held.update(self.pod_requests)
        if self.device_claims:
            held = total([held, *(claim.amounts for claim in self.device_claims)])
        return total([held, self.overhead]) if self.overhead else held

    @property
    def has_inexact_claims(self) -> bool:
        """Whether it takes more than `requests` to tell if a node can serve its claims."""
        return bool(self.device_claims) and not all(claim.exact for claim in self.device_claims)

    @property
    def qos_class(self) -> QosClass:
        blocks = [(container.requests, container.limits) for container in self.containers]
        if self.pod_requests or self.pod_limits:
            blocks = [(self.pod_requests, self.pod_limits)]
        pairs = [
            (requests.get(resource, 0), limits.get(resource, 0))
            for requests, limits in blocks
            for resource in (CPU, MEMORY)
        ]
        if not any(request or limit for request, limit in pairs):
            return "BestEffort"
        if all(limit and request == limit for request, limit in pairs):
            return "Guaranteed"
        return "Burstable"


class Owner(NamedTuple):
    kind: str
    name: str


class Resize(NamedTuple):
    """An in-place resize that has not finished."""

    #: By container, the most of what it runs with, has been granted and may still be granted.
    held: Mapping[str, Amounts]
    #: Whether the node has refused it for good.
    infeasible: bool


class Pod(msgspec.Struct, frozen=True, gc=False):
    name: str
    namespace: str
    spec: PodSpec
    labels: Labels = {}
    #: The key of the workload that it belongs to.
    workload: str = ""
    #: Its direct controller, such as a ReplicaSet.
    owner: Owner | None = None
    node: str | None = None
    #: The only node that a DaemonSet's or static pod may use. It is not in the shared `spec`.
    pinned_to: str | None = None
    #: The names of its PersistentVolumeClaims.
    claims: tuple[str, ...] = ()
    annotations: Mapping[str, str] = {}
    phase: str = ""
    terminating: bool = False
    #: Whether it is terminating because the scheduler has preempted it.
    preempted: bool = False
    #: The node that it is waiting for, having preempted others there.
    nominated: str | None = None
    resize: Resize | None = None
    #: RFC 3339 times in UTC, which sort as text. Empty where unknown.
    created: str = ""
    started: str = ""
    #: Containers whose current or last run ended in an OOM kill.
    oom_killed: tuple[str, ...] = ()
    #: The same for pods that start together. `Cluster.gang_of` finds the gang.
    gang: str = ""
    #: By the name of an entry of `resource_claims`, the claim that its template has made.
    generated_claims: tuple[tuple[str, str], ...] = ()
    origin: Origin = GENERATED

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def finished(self) -> bool:
        return self.phase in FINISHED

    @property
    def per_node(self) -> bool:
        """Whether it comes and goes with its node, as DaemonSet and static pods do."""
        return self.owner is not None and self.owner.kind in ("DaemonSet", "Node")

    def ephemeral_claim_name(self, template: Claim) -> str:
        return f"{self.name}-{template.name}"
