"""Nodes, and the types and pools that more of them can be made from."""

from collections.abc import Mapping

import msgspec

from tonnage.model.constraints import Taint
from tonnage.model.origin import GENERATED, Origin
from tonnage.model.resources import Amounts
from tonnage.model.selectors import HOSTNAME, ZONE, Labels

MAX_NODES = 100_000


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
    origin: Origin = GENERATED
    #: The type that a new node was made from. None for a node that was read.
    made_from: "NodeType | None" = None

    @property
    def zone(self) -> str | None:
        return self.labels.get(ZONE)


class NodeType(msgspec.Struct, frozen=True):
    """What new nodes of one size are made from."""

    name: str
    allocatable: Amounts
    labels: Labels = {}
    taints: tuple[Taint, ...] = ()
    hourly_price: float | None = None
    #: None for as many as are needed.
    count: int | None = None

    def node(self, name: str, zone: str | None = None) -> Node:
        labels = {**self.labels, HOSTNAME: name}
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
