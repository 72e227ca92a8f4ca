"""Volumes, the claims on them, and what provisions them."""

from dataclasses import dataclass, field

import msgspec

from tonnage.model.constraints import NodeSelector
from tonnage.model.resources import ATTACHED_VOLUMES
from tonnage.model.selectors import Labels, Selector

#: A namespace and the name of a claim in it.
ClaimKey = tuple[str, str]


class Claim(msgspec.Struct, frozen=True):
    """A PersistentVolumeClaim, or the template of one."""

    name: str
    #: The volume that it is bound to.
    volume: str | None = None
    #: None for the default class.
    storage_class: str | None = None
    access_modes: tuple[str, ...] = ()
    size_bytes: int = 0
    is_block: bool = False
    #: Which existing volumes may serve it.
    selector: Selector = ()
    #: Empty unless it was read from a cluster.
    phase: str = ""
    deleting: bool = False
    #: The node for which its volume is being provisioned.
    selected_node: str = ""


class Volume(msgspec.Struct, frozen=True):
    """A PersistentVolume."""

    node_affinity: NodeSelector | None = None
    #: The older way to say where it can be attached is by zone and region labels.
    labels: Labels = {}
    #: Its CSI driver. Empty if it has none, and None if only its claim's class can say.
    driver: str | None = None
    storage_class: str = ""
    access_modes: tuple[str, ...] = ()
    size_bytes: int = 0
    is_block: bool = False
    #: Whether a claim could still be bound to it, and the only one that may be.
    available: bool = False
    reserved_for: ClaimKey | None = None

    def suits(self, claim: Claim) -> bool:
        return self.size_bytes >= claim.size_bytes and self.is_block == claim.is_block


class StorageClass(msgspec.Struct, frozen=True):
    """How volumes of one class come to be."""

    #: Empty where they are all made by hand.
    provisioner: str
    #: Whether a claim is bound only once its first pod has a node.
    waits_for_pod: bool = False
    allowed_nodes: NodeSelector | None = None
    is_default: bool = False
    created: str = ""


class StorageCapacity(msgspec.Struct, frozen=True):
    """The largest volume that a driver says it could provision for some nodes."""

    nodes: Selector
    size_bytes: int


@dataclass
class Storage:
    """What a cluster has beside claims and volumes."""

    classes: dict[str, StorageClass] = field(default_factory=dict)
    #: The drivers that report their free capacity, and their reports by class.
    reporting_drivers: set[str] = field(default_factory=set)
    capacities: dict[str, list[StorageCapacity]] = field(default_factory=dict)
    #: By node and driver, from each CSINode. They are also in the node's `allocatable`.
    attach_limits: dict[str, dict[str, int]] = field(default_factory=dict)
    #: The node, driver and volume of each VolumeAttachment.
    attachments: set[tuple[str, str, str]] = field(default_factory=set)
    #: False for a snapshot from before they were saved.
    has_volume_drivers: bool = True

    def class_name(self, claim: Claim) -> str:
        """Of several default classes, the newest counts."""
        if claim.storage_class is not None:
            return claim.storage_class
        defaults = sorted(name for name, each in self.classes.items() if each.is_default)
        return max(defaults, key=lambda name: self.classes[name].created, default="")


def attach_limit(driver: str) -> str:
    """The resource that counts a driver's volumes. A node that lacks it has no limit."""
    return ATTACHED_VOLUMES + driver
