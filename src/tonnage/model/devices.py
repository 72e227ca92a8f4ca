"""Dynamic resource allocation: the devices that drivers publish, and the claims on them.

Nodes have their devices, and pods their claims, as amounts too, under names that start with
`CLAIMED`. Where those tell the whole story a claim is `exact`, and no command needs more.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from tonnage.model.constraints import NodeSelector
from tonnage.model.resources import CLAIMED, Amounts

#: In place of a count: every device of the node that matches.
ALL_DEVICES = 0
MAX_DEVICES_PER_CLAIM = 32

#: A version is held as bytes that sort as versions do.
Attribute = str | int | bool | bytes


class Device(msgspec.Struct, frozen=True, gc=False):
    """One entry of a ResourceSlice. Attributes and capacities are named `DOMAIN/NAME`."""

    driver: str
    pool: str
    name: str
    attributes: Mapping[str, Attribute] = {}
    capacity: Mapping[str, float] = {}
    #: Empty for one on the network, which the nodes that match `node_selector` reach, or all.
    node: str = ""
    node_selector: NodeSelector | None = None
    #: A feature of it that is not modelled.
    unknown: str = ""

    @property
    def resource(self) -> str:
        """What it counts as. Whole GPUs and MIG slices end as a device plugin's names do."""
        kind = self.attributes.get(f"{self.driver}/type")
        if self.driver.startswith("gpu.") and kind in (None, "gpu", "amdgpu"):
            kind = "gpu"
        elif kind == "mig":
            kind = f"mig-{self.attributes.get(f'{self.driver}/profile', 'slice')!s}"
        return f"{CLAIMED}{self.driver}/{kind or 'device'!s}"


class DeviceRequest(NamedTuple):
    """A request of a claim, or one of its alternatives. Devices are positions in the inventory."""

    #: `request` or `request/alternative`.
    name: str
    matching: frozenset[int]
    needed: int = 1
    #: For monitoring: it takes devices whether or not they are in use, and keeps none from others.
    admin: bool = False
    #: The devices on which a selector cannot be evaluated, which stops the scheduler.
    failing: frozenset[int] = frozenset()


class MatchAttribute(NamedTuple):
    """The devices of these requests, or of all if none is named, must agree in the attribute."""

    attribute: str
    requests: tuple[str, ...]

    def covers(self, request: DeviceRequest) -> bool:
        names = request.name, request.name.partition("/")[0]
        return not self.requests or any(name in self.requests for name in names)


class DeviceClaim(msgspec.Struct, frozen=True):
    """A ResourceClaim, or what a template makes for each pod."""

    #: Each request's alternatives, in the order in which they are tried.
    requests: tuple[tuple[DeviceRequest, ...], ...] = ()
    constraints: tuple[MatchAttribute, ...] = ()
    #: What a node must have free. Unless the claim is `exact`, that may not be enough.
    amounts: Amounts = {}
    exact: bool = False
    #: The key of a claim that is allocated once, for all the pods that name it.
    shared: str = ""
    #: kube-scheduler's words for why it fits on no node at all.
    refusal: str = ""
    #: What keeps tonnage from judging it.
    unknown: str = ""


class ClaimReference(NamedTuple):
    """An entry of a pod's `resourceClaims`. It names a claim or a template."""

    name: str
    claim: str
    template: str


@dataclass
class DeviceInventory:
    """A cluster's devices, and its claims and templates by `namespace/name`."""

    devices: list[Device] = field(default_factory=list)
    claims: dict[str, DeviceClaim] = field(default_factory=dict)
    templates: dict[str, DeviceClaim] = field(default_factory=dict)
    #: By pod key, the devices that each of a running pod's claims holds, where the input says.
    held: dict[str, tuple[tuple[int, ...] | None, ...]] = field(default_factory=dict)
    #: The devices of claims that are allocated, though none of their pods is on a node.
    reserved: dict[str, tuple[int, ...]] = field(default_factory=dict)

    def claim_for(self, reference: ClaimReference, namespace: str) -> DeviceClaim:
        """A shared claim has no amounts here, since only one of its pods may be charged."""
        key = f"{namespace}/{reference.claim or reference.template}"
        found = (self.claims if reference.claim else self.templates).get(key)
        if found is None:
            kind = "ResourceClaim" if reference.claim else "ResourceClaimTemplate"
            return DeviceClaim(unknown=f"a {kind} that is not in the input")
        if reference.claim:
            return msgspec.structs.replace(found, amounts={}, exact=False, shared=key)
        return found
