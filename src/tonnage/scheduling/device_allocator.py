"""Claims that amounts cannot settle, allocated device by device as kube-scheduler does it."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence, Set
from typing import NamedTuple

import numpy as np

from tonnage.engine import reasons
from tonnage.engine.kernel import Ints, Longs
from tonnage.engine.ledger import NO_NODE
from tonnage.model.devices import (
    ALL_DEVICES,
    MAX_DEVICES_PER_CLAIM,
    Device,
    DeviceClaim,
    DeviceInventory,
    DeviceRequest,
)
from tonnage.model.pod import Pod
from tonnage.scheduling.node_classes import NodeIndex

#: Reasons as in `engine.reasons`. No kernel names them, and their filter runs after all others.
CANNOT_ALLOCATE = reasons.NO_VICTIMS + 1
CLAIM_ELSEWHERE = CANNOT_ALLOCATE + 1
SELECTOR_ERROR = CLAIM_ELSEWHERE + 1

#: The scheduler gives up on a node too, after ten seconds.
_MAX_STEPS = 20_000


class _Pick(NamedTuple):
    claim: int
    request: DeviceRequest
    device: int


class _Search:
    """The first allocation in slice order, with backtracking."""

    def __init__(
        self,
        devices: Sequence[Device],
        reachable: Sequence[int],
        in_use: Set[int],
        claims: Sequence[DeviceClaim],
    ) -> None:
        self._devices, self._reachable, self._in_use = devices, reachable, in_use
        self._claims, self._steps = claims, 0
        self._requests = [(n, each) for n, claim in enumerate(claims) for each in claim.requests]
        self.picks: list[_Pick] = []

    def run(self, position: int = 0) -> bool:
        if position == len(self._requests):
            return True
        claim, alternatives = self._requests[position]
        room = MAX_DEVICES_PER_CLAIM - sum(pick.claim == claim for pick in self.picks)
        for request in alternatives:
            matching = [each for each in self._reachable if each in request.matching]
            count = len(matching) if request.needed == ALL_DEVICES else request.needed
            taken = {pick.device for pick in self.picks if not pick.request.admin}
            free = [n for n in matching if request.admin or not (n in self._in_use or n in taken)]
            if 0 < count <= room and self._take(position, request, free, count):
                return True
        return False

    def meets_error(self, found: bool) -> bool:
        """Whether it came by a free device on which a selector fails."""
        last = max((pick.device for pick in self.picks), default=-1)
        return any(
            device in alternatives[0].failing and device not in self._in_use
            for _, alternatives in self._requests
            if alternatives[0].failing
            for device in self._reachable
            if device < last or not found or alternatives[0].needed == ALL_DEVICES
        )

    def _take(self, position: int, request: DeviceRequest, free: list[int], count: int) -> bool:
        if not count:
            return self.run(position + 1)
        claim = self._requests[position][0]
        failed: set[Hashable] = set()
        for at, device in enumerate(free[: max(0, len(free) - count + 1)]):
            self._steps += 1
            if self._steps > _MAX_STEPS or (failed and self._traits(device) in failed):
                continue
            if self._agrees(claim, request, device):
                self.picks.append(_Pick(claim, request, device))
                if self._take(position, request, free[at + 1 :], count - 1):
                    return True
                self.picks.pop()
            failed.add(self._traits(device))
        return False

    def _agrees(self, claim: int, request: DeviceRequest, device: int) -> bool:
        for constraint in self._claims[claim].constraints:
            if constraint.covers(request):
                others = (
                    p for p in self.picks if p.claim == claim and constraint.covers(p.request)
                )
                first = next((pick.device for pick in others), device)
                own, wanted = (
                    self._devices[each].attributes.get(constraint.attribute)
                    for each in (device, first)
                )
                if own is None or own != wanted:
                    return False
        return True

    def _traits(self, device: int) -> Hashable:
        """Equal for devices that these claims cannot tell apart."""
        attributes = self._devices[device].attributes
        return (
            *(device in one.matching for _, each in self._requests for one in each),
            *(attributes.get(c.attribute) for claim in self._claims for c in claim.constraints),
        )


class DeviceAllocator:
    """Which devices a snapshot's pods hold. It catches up with their moves when it is asked."""

    def __init__(
        self, inventory: DeviceInventory, index: NodeIndex, pods: Sequence[Pod], node_of: Ints
    ) -> None:
        self._inventory, self._pods = inventory, pods
        self._allocated: dict[Hashable, Sequence[int]] = dict(inventory.reserved.items())
        self._users = Counter[Hashable](inventory.reserved.keys())
        self._in_use = {device for each in inventory.reserved.values() for device in each}
        #: By pod: the pod and its node, as of when its claims were allocated.
        self._bound: dict[int, tuple[Pod, int]] = {}
        self._seen = np.zeros(0, np.int32)
        self._last: Pod | None = None
        self._claimants = np.zeros(0, bool)
        #: By node, its pods and reserved devices that the ledger may not show in full.
        self._uncounted: Counter[int] = Counter()
        self.use_nodes(index)
        homes = (inventory.devices[device].node for device in self._in_use)
        self._uncounted.update(index.position[name] for name in homes if name in index.position)
        self._follow(node_of)

    @staticmethod
    def is_needed(inventory: DeviceInventory, pods: Sequence[Pod]) -> bool:
        return bool(inventory.devices) and (
            bool(inventory.reserved) or any(pod.spec.has_inexact_claims for pod in pods)
        )

    def use_nodes(self, index: NodeIndex) -> None:
        """A new node is known only by its amounts, and is judged by those."""
        self._is_new = [node.made_from is not None for node in index.nodes]
        self._reachable: dict[int, list[int]] = defaultdict(list)
        for number, device in enumerate(self._inventory.devices):
            if not device.node:
                for node in np.flatnonzero(index.matching(device.node_selector)).tolist():
                    self._reachable[node].append(number)
            elif device.node in index.position:
                self._reachable[index.position[device.node]].append(number)

    def runs(self, queue: Ints, node_of: Ints) -> Iterator[Ints]:
        """The queue in parts, of which each pod with claims is one."""
        self._follow(node_of)
        start = 0
        for position in np.flatnonzero(self._claimants[queue]).tolist():
            if start < position:
                yield queue[start:position]
            yield queue[position : position + 1]
            start = position + 1
        if start < len(queue):
            yield queue[start:]

    def add_refusals(self, pod: int, node_of: Ints, by_node: Longs) -> None:
        """Judge the pod's claims on the nodes that have passed the other filters."""
        self._follow(node_of)
        nodes = np.flatnonzero((by_node == reasons.FEASIBLE) | (by_node == CANNOT_ALLOCATE))
        inexact = self._pods[pod].spec.has_inexact_claims
        for node in nodes.tolist() if inexact else (+self._uncounted).keys() & nodes.tolist():
            reason, _ = self._allocate(pod, node)
            if reason == SELECTOR_ERROR:
                by_node[nodes] = SELECTOR_ERROR
                return
            by_node[node] = by_node[node] or reason

    def _keys(self, number: int, pod: Pod) -> list[Hashable]:
        return [each.shared or (number, at) for at, each in enumerate(pod.spec.device_claims)]

    def _allocate(self, pod: int, node: int) -> tuple[int, dict[Hashable, list[int]]]:
        """Why not, or else the devices of each claim that has none yet."""
        own, reachable = self._pods[pod], self._reachable[node]
        new = dict(zip(self._keys(pod, own), own.spec.device_claims, strict=True))
        held = {device for key in new for device in self._allocated.get(key, ())}
        new = {key: claim for key, claim in new.items() if key not in self._allocated}
        reason = reasons.FEASIBLE if held.issubset(reachable) else CLAIM_ELSEWHERE
        if self._is_new[node] and all(claim.amounts for claim in new.values()):
            return reason, {}
        search = _Search(self._inventory.devices, reachable, self._in_use, list(new.values()))
        found = search.run()
        if search.meets_error(found):
            return SELECTOR_ERROR, {}
        if not found:
            return CANNOT_ALLOCATE, {}
        kept = [pick for pick in search.picks if not pick.request.admin]
        return reason, {
            key: [pick.device for pick in kept if pick.claim == at] for at, key in enumerate(new)
        }

    def _follow(self, node_of: Ints) -> None:
        pods = self._pods
        if len(self._seen) != len(node_of) or (pods and pods[-1] is not self._last):
            self._claimants = np.array([bool(pod.spec.device_claims) for pod in pods], bool)
            self._seen, self._last = np.full(len(pods), NO_NODE, np.int32), pods[-1]
            for number, (pod, node) in list(self._bound.items()):
                if number < len(pods) and pods[number] is pod:
                    self._seen[number] = node
                else:
                    self._release(number)
        moved = np.flatnonzero((self._seen != node_of) & self._claimants).tolist()
        self._seen[moved] = node_of[moved]
        for number in self._bound.keys() & moved:
            self._release(number)
        arrived = [(number, int(node_of[number])) for number in moved if node_of[number] != NO_NODE]
        for number, node in arrived:
            self._take_back(number, node)
        for number, node in arrived:
            self._bind(number, node)

    def _take_back(self, number: int, node: int) -> None:
        """On the node where the input has it, a pod holds the devices that the input says."""
        pod = self._pods[number]
        stated = self._inventory.held.get(pod.key, ())
        for key, devices in zip(self._keys(number, pod), stated, strict=False):
            free = set(self._reachable[node]) - self._in_use
            if devices is not None and key not in self._allocated and free.issuperset(devices):
                self._allocated[key] = devices
                self._in_use.update(devices)

    def _bind(self, number: int, node: int) -> None:
        pod = self._pods[number]
        for key, devices in self._allocate(number, node)[1].items():
            self._allocated[key] = devices
            self._in_use.update(devices)
        self._users.update(self._keys(number, pod))
        self._uncounted[node] += pod.spec.has_inexact_claims
        self._bound[number] = pod, node

    def _release(self, number: int) -> None:
        pod, node = self._bound.pop(number)
        self._uncounted[node] -= pod.spec.has_inexact_claims
        for key in self._keys(number, pod):
            self._users[key] -= 1
            if not self._users[key]:
                self._in_use.difference_update(self._allocated.pop(key, ()))
