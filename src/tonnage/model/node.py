"""Nodes, and the types and pools that more of them can be made from."""

from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec

from tonnage.model.constraints import CORDON_TAINT, Taint, Toleration
from tonnage.model.origin import GENERATED, Origin
from tonnage.model.resources import Amounts
from tonnage.model.selectors import HOSTNAME, ZONE, Labels
from tonnage.model.versions import KubernetesVersion

MAX_NODES = 100_000

_PASSING_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "ToBeDeleted",
    "DeletionCandidate",
    "karpenter.sh/",
)
_DOWN_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/out-of-service")
_LEAVING_TAINTS = (
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
    "node.cloudprovider.kubernetes.io/shutdown",
)


class Node(msgspec.Struct, frozen=True, gc=False):
    """A machine that runs pods."""

    name: str
    allocatable: Amounts
    labels: Labels = {}
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    #: The size in bytes of each image that it holds.
    images: Mapping[str, int] = {}
    #: The instance type, or a description of its size.
    type_name: str = ""
    hourly_price: float | None = None
    annotations: Mapping[str, str] = {}
    kubelet_version: KubernetesVersion | None = None
    origin: Origin = GENERATED
    #: The type that a new node was made from. None for a node that was read.
    made_from: "NodeType | None" = None
    #: Its Ready condition, which is taken as true where the input has none, and that one's time.
    ready: bool = True
    heartbeat: str = ""
    deleting: bool = False
    #: Whether a plan may put no pod there, whatever the pod tolerates.
    closed: bool = False

    @property
    def zone(self) -> str | None:
        return self.labels.get(ZONE)

    @property
    def ailment(self) -> str | None:
        """Why its pods will not go on running there, such as `not ready`."""
        keys = {taint.key for taint in self.taints}
        if self.deleting or not keys.isdisjoint(_LEAVING_TAINTS):
            return "being deleted"
        if "node.kubernetes.io/unreachable" in keys:
            return "unreachable"
        return "not ready" if not self.ready or not keys.isdisjoint(_DOWN_TAINTS) else None

    @property
    def lasting_taints(self) -> tuple[Taint, ...]:
        """Without those that tell a passing state, which a new node like it would not have."""
        return tuple(each for each in self.taints if not each.key.startswith(_PASSING_TAINTS))

    @property
    def is_capacity(self) -> bool:
        """Whether more pods can be counted on to run there."""
        return not (self.cordoned or self.ailment or self.serverless or CORDON_TAINT in self.taints)

    @property
    def serverless(self) -> Literal["fargate", "virtual-kubelet"] | None:
        """The platform behind a node that is no machine."""
        if self.labels.get("eks.amazonaws.com/compute-type") == "fargate":
            return "fargate"
        tainted = any(taint.key == "virtual-kubelet.io/provider" for taint in self.taints)
        return (
            "virtual-kubelet" if tainted or self.labels.get("type") == "virtual-kubelet" else None
        )

    def untolerated(self, tolerations: Sequence[Toleration]) -> list[Taint]:
        """The taints that keep such a pod off."""
        return [
            taint
            for taint in self.taints
            if taint.effect != "PreferNoSchedule"
            and not any(each.tolerates(taint) for each in tolerations)
        ]


class NodeType(msgspec.Struct, frozen=True):
    """What new nodes of one size are made from."""

    name: str
    allocatable: Amounts
    labels: Labels = {}
    taints: tuple[Taint, ...] = ()
    hourly_price: float | None = None
    #: None for as many as are needed.
    count: int | None = None
    #: The pool that its nodes join, and the labels that they have in each zone.
    pool: str = ""
    zone_labels: Mapping[str, Labels] = {}

    def node(self, name: str, zone: str | None = None) -> Node:
        labels = {**self.zone_labels.get(zone or "", {}), **self.labels, HOSTNAME: name}
        if zone is not None:
            labels.setdefault(ZONE, zone)
        return Node(
            name,
            self.allocatable,
            labels,
            self.taints,
            type_name=self.name,
            hourly_price=self.hourly_price,
            made_from=self,
        )


class NodePool(msgspec.Struct, frozen=True):
    """A group that new nodes join. Each of its types has a price, and its labels and taints."""

    name: str
    node_types: tuple[NodeType, ...]
    zones: tuple[str, ...]

    def zones_of(self, node_type: NodeType) -> tuple[str, ...]:
        return (node_type.labels[ZONE],) if ZONE in node_type.labels else self.zones
