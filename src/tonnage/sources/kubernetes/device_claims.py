"""Turns devices into amounts on their nodes, and claims into amounts that pods request."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import replace

from tonnage.model.cluster import Cluster
from tonnage.model.devices import (
    ALL_DEVICES,
    MAX_DEVICES_PER_CLAIM,
    Device,
    DeviceClaim,
    DeviceInventory,
    DeviceRequest,
    MatchAttribute,
)
from tonnage.model.node import Node
from tonnage.model.origin import Origin
from tonnage.model.pod import Pod, PodSpec
from tonnage.model.resources import CLAIMED_SELECTION, NVIDIA_GPU, gpu_count, is_gpu, total
from tonnage.model.result import Skipped
from tonnage.sources.documents.document import Document
from tonnage.sources.kubernetes.device_objects import (
    DEVICE_KINDS,
    DeviceClass,
    Request,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
    Wanted,
    devices_of,
)
from tonnage.sources.kubernetes.device_selectors import DeviceSelectors, UnsupportedSelectorError
from tonnage.sources.kubernetes.fields import name_of, namespace_of
from tonnage.sources.node_spec import describe_size

#: Each takes a row of the ledger. A claim beyond them is judged device by device.
_MAX_SELECTIONS = 20
#: The classes that NVIDIA's driver installs, for input that has no DeviceClass.
_NVIDIA = "gpu.nvidia.com"
_USUAL_CLASSES = {_NVIDIA: "/gpu", "mig.nvidia.com": "/mig-"}
_NO_SLICES = "no ResourceSlice in the input"


class DeviceReader:
    """Gathers the objects of dynamic resource allocation, and at the end joins them."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._slices: dict[str, tuple[tuple[str, str], int, list[Device]]] = {}
        self._classes: dict[str, tuple[str, ...]] = {}
        self._claims: dict[str, ResourceClaim] = {}
        self._templates: dict[str, Wanted] = {}

    def read(self, document: Document, kind: str) -> None:
        read, origin = document.decode(DEVICE_KINDS[kind]), document.origin
        name = name_of(read.metadata, origin)
        key = f"{namespace_of(read.metadata)}/{name}"
        if isinstance(read, ResourceSlice):
            pool = read.spec.driver, read.spec.pool.name
            self._slices[name] = pool, read.spec.pool.generation, devices_of(read, origin)
        elif isinstance(read, DeviceClass):
            self._classes[name] = tuple(each.cel.expression for each in read.spec.selectors)
            if resource := read.spec.extended_resource_name:
                reason = f"the DeviceClass {name} also serves {resource}, which is not modelled"
                self._cluster.skipped.append(Skipped(origin.file, reason))
        elif isinstance(read, ResourceClaim):
            self._claims[key] = read
            _check(read.spec.devices, origin.at("spec"))
        elif isinstance(read, ResourceClaimTemplate):
            self._templates[key] = read.spec.spec.devices
            _check(read.spec.spec.devices, origin.at("spec", "spec"))

    def finish(self, nodes: dict[str, Node], pods: dict[str, Pod]) -> None:
        """Give the nodes their devices and the pods their claims. Templates get theirs later."""
        if not (self._slices or self._claims or self._templates):
            return
        inventory = self._cluster.devices
        inventory.devices = self._current_devices()
        ledger = _ClaimAmounts(inventory.devices, self._classes, nodes)
        inventory.templates = {key: ledger.claim(each) for key, each in self._templates.items()}
        inventory.claims = {k: ledger.claim(each.spec.devices) for k, each in self._claims.items()}
        _PodClaims(inventory, self._allocations(inventory.devices)).add_to(pods)
        ledger.add_to(nodes)

    def _current_devices(self) -> list[Device]:
        newest: dict[tuple[str, str], int] = {}
        for pool, generation, _ in self._slices.values():
            newest[pool] = max(generation, newest.get(pool, generation))
        current = (each for pool, age, each in self._slices.values() if age == newest[pool])
        return list({(d.driver, d.pool, d.name): d for each in current for d in each}.values())

    def _allocations(self, devices: Sequence[Device]) -> dict[str, tuple[int, ...]]:
        position = {(each.driver, each.pool, each.name): n for n, each in enumerate(devices)}
        return {
            key: tuple(
                position[identity]
                for each in claim.status.allocation.devices.results
                if (identity := (each.driver, each.pool, each.device)) in position
                and not each.admin_access
            )
            for key, claim in self._claims.items()
            if claim.status.allocation is not None
        }


def _check(wanted: Wanted, origin: Origin) -> None:
    for index, request in enumerate(wanted.requests):
        alternatives = request.first_available or (request.exactly or request,)
        if not all(each.device_class_name for each in alternatives):
            cause = f"the request {request.name} has no deviceClassName"
            raise origin.at("devices", "requests", index).error(cause)


class _ClaimAmounts:
    """Each kind of device is a resource. So is each selection that takes only some of a kind.

    A claim asks for both. That is exact while no node has devices that a selector tells apart.
    """

    def __init__(
        self, devices: Sequence[Device], classes: dict[str, tuple[str, ...]], nodes: dict[str, Node]
    ) -> None:
        self._devices, self._classes, self._has_nodes = devices, classes, bool(nodes)
        self._selectors = DeviceSelectors(devices)
        self._resource = [each.resource for each in devices]
        self._installed = Counter(zip((each.node for each in devices), self._resource, strict=True))
        self._kind_sizes = Counter(self._resource)
        self._with_plugin = {name for name, node in nodes.items() if gpu_count(node.allocatable)}
        self._selections: dict[frozenset[int], str] = {}
        self._claimed_kinds: set[str] = set()
        self._known: dict[bytes, DeviceClaim] = {}

    def claim(self, wanted: Wanted) -> DeviceClaim:
        if (key := msgspec.msgpack.encode(wanted)) not in self._known:
            try:
                self._known[key] = self._claim(wanted) if self._devices else self._guess(wanted)
            except UnsupportedSelectorError:
                self._known[key] = DeviceClaim(unknown="a selector that tonnage cannot evaluate")
        return self._known[key]

    def add_to(self, nodes: dict[str, Node]) -> None:
        added: dict[str, Counter[str]] = defaultdict(Counter)
        for (name, kind), count in self._installed.items():
            # Where a device plugin has the same cards and nothing claims them, they count once.
            if kind in self._claimed_kinds or not (is_gpu(kind) and name in self._with_plugin):
                added[name][kind] = count
        for members, name in self._selections.items():
            for index in members:
                added[self._devices[index].node][name] += 1
        for name in added.keys() & nodes.keys():
            node = nodes[name]
            allocatable, type_name = {**node.allocatable, **added[name]}, node.type_name
            if type_name == describe_size(dict(node.allocatable)):
                type_name = describe_size(allocatable)
            nodes[name] = replace(node, allocatable=allocatable, type_name=type_name)

    def _guess(self, wanted: Wanted) -> DeviceClaim:
        """Nodes that the user describes have ordinary GPUs, which then serve a claim for GPUs."""
        firsts = ((*each.first_available, each.exactly or each)[0] for each in wanted.requests)
        gpus = sum(each.count or 1 for each in firsts if each.device_class_name.startswith("gpu."))
        amounts = {NVIDIA_GPU: gpus} if gpus and not self._has_nodes else {}
        return DeviceClaim(amounts=amounts, unknown=_NO_SLICES)

    def _claim(self, wanted: Wanted) -> DeviceClaim:
        requests = []
        for each in wanted.requests:
            named = {f"{each.name}/{one.name}": one for one in each.first_available}
            named = named or {each.name: each.exactly or each}
            for name, one in named.items():
                if one.capacity is not None:
                    return DeviceClaim(unknown="a share of a device's capacity")
                if self._class_members(one.device_class_name) is not None:
                    continue
                if not self._classes:
                    return DeviceClaim(unknown="a DeviceClass that is not in the input")
                refusal = f"request {name}: device class {one.device_class_name} does not exist"
                return DeviceClaim(refusal=refusal)
            requests.append(tuple(self._request(name, one) for name, one in named.items()))
        if not all(each.match_attribute for each in wanted.constraints):
            return DeviceClaim(unknown="a constraint other than matchAttribute")
        constraints = tuple(
            MatchAttribute(c.match_attribute, c.requests) for c in wanted.constraints
        )
        parts = [self._amounts(alternatives) for alternatives in requests]
        count = sum(alternatives[0].needed for alternatives in requests)
        exact = all(exact for _, exact in parts) and count <= MAX_DEVICES_PER_CLAIM
        touched = frozenset().union(*(one.matching for each in requests for one in each))
        self._claimed_kinds.update(self._resource[index] for index in touched)
        unknown = self._doubt(touched)
        return DeviceClaim(
            tuple(requests),
            constraints,
            total(amounts for amounts, _ in parts),
            exact and not (constraints or unknown),
            unknown=unknown,
        )

    def _class_members(self, name: str) -> frozenset[int] | None:
        """With no DeviceClass in the input, a class is taken to be the driver of its name."""
        if self._classes:
            known = name in self._classes
            return self._selectors.select(self._classes[name]).matching if known else None
        driver = _NVIDIA if name in _USUAL_CLASSES else name
        ending = _USUAL_CLASSES.get(name, "/")
        kinds = enumerate(self._resource)
        return frozenset(n for n, kind in kinds if f":{driver}{ending}" in kind) or None

    def _request(self, name: str, request: Request) -> DeviceRequest:
        own = tuple(each.cel.expression for each in request.selectors)
        of_class = request.device_class_name
        matching, failing = self._selectors.select(self._classes.get(of_class, ()) + own)
        if not self._classes:
            members = self._class_members(of_class) or frozenset()
            matching, failing = matching & members, failing & members
        count = ALL_DEVICES if request.allocation_mode == "All" else request.count or 1
        return DeviceRequest(name, matching, count, request.admin_access, failing)

    def _amounts(self, alternatives: Sequence[DeviceRequest]) -> tuple[dict[str, int], bool]:
        """The least that the request takes, and whether that says all."""
        members = frozenset().union(*(each.matching for each in alternatives))
        found = Counter((self._devices[n].node, self._resource[n]) for n in members)
        first = alternatives[0]
        if first.admin or any(not node for node, _ in found):
            return {}, False
        count = min(each.needed or self._fewest_on_a_node(each.matching) for each in alternatives)
        kinds = {kind for _, kind in found}
        amounts = dict.fromkeys(kinds, count) if len(kinds) == 1 else {}
        exact = len(alternatives) == 1 and len(kinds) <= 1 and first.needed != ALL_DEVICES
        if not amounts or len(members) < self._kind_sizes[min(kinds)]:
            if members not in self._selections and len(self._selections) == _MAX_SELECTIONS:
                return amounts, False
            name = f"{CLAIMED_SELECTION}{len(self._selections) + 1}"
            amounts[self._selections.setdefault(members, name)] = count
        whole = all(self._installed[place] == each for place, each in found.items())
        return amounts, exact and whole and not first.failing

    def _fewest_on_a_node(self, members: Iterable[int]) -> int:
        return min(Counter(self._devices[index].node for index in members).values(), default=1)

    def _doubt(self, members: Iterable[int]) -> str:
        for index in sorted(members):
            device = self._devices[index]
            if device.unknown:
                return device.unknown
            if device.node in self._with_plugin and is_gpu(self._resource[index]):
                return "GPUs that a device plugin offers too"
        return ""


class _PodClaims:
    """What only a pod's own status says: which claim was made for it, and what that holds."""

    def __init__(self, inventory: DeviceInventory, allocated: dict[str, tuple[int, ...]]) -> None:
        self._inventory, self._allocated = inventory, allocated
        self._charged: set[str] = set()

    def add_to(self, pods: dict[str, Pod]) -> None:
        inventory = self._inventory
        claimants = [pod for pod in pods.values() if pod.spec.resource_claims]
        keys = {pod.key: _claim_keys(pod) for pod in claimants}
        # A claim that a finished pod still has is about to be released.
        used = {key for pod in claimants if pod.node or pod.finished for key in keys[pod.key]}
        inventory.reserved = {k: each for k, each in self._allocated.items() if k not in used}
        specs: dict[tuple[object, ...], PodSpec] = {}
        for pod in sorted(claimants, key=lambda pod: (pod.finished, not pod.node, pod.created)):
            claims = tuple(self._claim(pod, *each) for each in enumerate(keys[pod.key]))
            if pod.node:
                inventory.held[pod.key] = tuple(map(self._allocated.get, keys[pod.key]))
            alike = id(pod.spec), *((c.shared, c.unknown, *c.amounts.items()) for c in claims)
            if alike not in specs:
                specs[alike] = replace(pod.spec, device_claims=claims)
            pods[pod.key] = replace(pod, spec=specs[alike])

    def _claim(self, pod: Pod, position: int, key: str) -> DeviceClaim:
        inventory, reference = self._inventory, pod.spec.resource_claims[position]
        claim = inventory.claims.get(key)
        if claim is None:
            return inventory.claim_for(reference, pod.namespace)
        if reference.claim or key in inventory.reserved:
            claim = replace(claim, exact=False, shared=key)
            if key in self._charged:
                return replace(claim, amounts={})
            self._charged.add(key)
        if claim.exact or not (pod.node and self._allocated.get(key)):
            return claim
        devices = (inventory.devices[index] for index in self._allocated[key])
        return replace(claim, amounts=dict(Counter(each.resource for each in devices if each.node)))


def _claim_keys(pod: Pod) -> list[str]:
    made = dict(pod.generated_claims)
    names = (each.claim or made.get(each.name, "") for each in pod.spec.resource_claims)
    return [f"{pod.namespace}/{name}" for name in names]
