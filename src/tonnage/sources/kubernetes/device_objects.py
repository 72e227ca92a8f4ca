"""The objects of dynamic resource allocation, as `resource.k8s.io` spells them from v1beta1 on."""

from typing import Annotated, Literal

import msgspec
from msgspec import field

from tonnage.model.constraints import NodeSelector
from tonnage.model.devices import Attribute, Device
from tonnage.model.origin import Origin
from tonnage.model.quantity import Written, parse_quantity
from tonnage.model.selectors import ApiStruct
from tonnage.sources.kubernetes import wire
from tonnage.sources.kubernetes.device_selectors import sortable_version


class _Expression(ApiStruct, frozen=True):
    expression: str


class Selector(ApiStruct, frozen=True):
    """An entry of `selectors`."""

    cel: _Expression


class _ClassSpec(ApiStruct, frozen=True):
    selectors: tuple[Selector, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(wire.Object, frozen=True):
    """A DeviceClass. Its driver's configuration, which may hold secrets, is not read."""

    spec: _ClassSpec = _ClassSpec()


class _Attribute(ApiStruct, frozen=True):
    string: str | None = None
    whole: wire.Int64 | None = field(default=None, name="int")
    truth: bool | None = field(default=None, name="bool")
    version: str | None = None


class _Capacity(ApiStruct, frozen=True):
    value: Written


class _Traits(ApiStruct, frozen=True, kw_only=True):
    attributes: dict[str, _Attribute] = {}
    capacity: dict[str, _Capacity] = {}
    node_name: str = ""
    node_selector: NodeSelector | None = None
    consumes_counters: tuple[wire.Present, ...] = ()
    taints: tuple[wire.Present, ...] = ()
    allow_multiple_allocations: bool = False


class _Device(_Traits, frozen=True):
    name: str
    #: Where v1beta1 has the traits.
    basic: _Traits | None = None


class _Pool(ApiStruct, frozen=True):
    name: str
    generation: int = 0


class _SliceSpec(ApiStruct, frozen=True):
    driver: str
    pool: _Pool
    node_name: str = ""
    node_selector: NodeSelector | None = None
    devices: tuple[_Device, ...] = ()


class ResourceSlice(wire.Object, frozen=True):
    """Some of a driver's devices."""

    spec: _SliceSpec


class Request(ApiStruct, frozen=True):
    """A request's `exactly`, or an entry of its `firstAvailable`."""

    name: str = ""
    device_class_name: str = ""
    selectors: tuple[Selector, ...] = ()
    allocation_mode: Literal["ExactCount", "All"] = "ExactCount"
    count: Annotated[int, msgspec.Meta(ge=0, le=2**20)] = 1
    admin_access: bool = False
    capacity: wire.Present | None = None


class _Request(Request, frozen=True):
    """v1beta1 has the fields of `exactly` here."""

    exactly: Request | None = None
    first_available: tuple[Request, ...] = ()


class _Constraint(ApiStruct, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""


class Wanted(ApiStruct, frozen=True):
    """A claim's `devices`."""

    requests: Annotated[tuple[_Request, ...], msgspec.Meta(max_length=32)] = ()
    constraints: tuple[_Constraint, ...] = ()


class _ClaimSpec(ApiStruct, frozen=True):
    devices: Wanted = Wanted()


class _Result(ApiStruct, frozen=True):
    driver: str
    pool: str
    device: str
    admin_access: bool = False


class _Results(ApiStruct, frozen=True):
    results: tuple[_Result, ...] = ()


class _Allocation(ApiStruct, frozen=True):
    devices: _Results = _Results()


class _ClaimStatus(ApiStruct, frozen=True):
    allocation: _Allocation | None = None


class ResourceClaim(wire.Object, frozen=True):
    """A claim, with the devices that it has been given."""

    spec: _ClaimSpec
    status: _ClaimStatus = _ClaimStatus()


class _TemplateSpec(ApiStruct, frozen=True):
    spec: _ClaimSpec


class ResourceClaimTemplate(wire.Object, frozen=True):
    """Each pod that names it gets a claim of its own."""

    spec: _TemplateSpec


DEVICE_KINDS: dict[str, type[wire.Object]] = {
    each.__name__: each
    for each in (DeviceClass, ResourceSlice, ResourceClaim, ResourceClaimTemplate)
}


def devices_of(read: ResourceSlice, origin: Origin) -> list[Device]:
    devices = []
    for index, each in enumerate(read.spec.devices):
        try:
            devices.append(_device(each.name, each.basic or each, read.spec))
        except ValueError as error:
            raise origin.at("spec", "devices", index).error(f"{each.name}: {error}") from error
    return devices


def _device(name: str, traits: _Traits, spec: _SliceSpec) -> Device:
    def qualified(key: str) -> str:
        return key if "/" in key else f"{spec.driver}/{key}"

    unknown = {
        "partitions of a device": traits.consumes_counters,
        "device taints": traits.taints,
        "a device whose capacity is shared": traits.allow_multiple_allocations,
    }
    return Device(
        spec.driver,
        spec.pool.name,
        name,
        {qualified(key): _value(key, each) for key, each in traits.attributes.items()},
        {qualified(k): float(parse_quantity(each.value)) for k, each in traits.capacity.items()},
        spec.node_name or traits.node_name,
        spec.node_selector or traits.node_selector,
        next((what for what, present in unknown.items() if present), ""),
    )


def _value(name: str, attribute: _Attribute) -> Attribute:
    if attribute.version is not None:
        return sortable_version(attribute.version)
    for value in (attribute.string, attribute.whole, attribute.truth):
        if value is not None:
            return value
    raise ValueError(f"the attribute {name} has none of string, int, bool and version")
