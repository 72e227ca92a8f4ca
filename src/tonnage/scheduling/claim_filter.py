"""The scheduler's filter for device claims, which runs in Python after the engine's."""

import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from tonnage.engine import reasons
from tonnage.engine.kernel import Ints, Longs
from tonnage.model.resources import CLAIMED
from tonnage.scheduling.device_allocator import CANNOT_ALLOCATE, DeviceAllocator
from tonnage.scheduling.node_classes import Mask

if TYPE_CHECKING:
    from tonnage.scheduling.snapshot import ClusterSnapshot, Indexes


class ClaimFilter:
    """Which of a snapshot's nodes can allocate a pod's claims. False where amounts say it all."""

    def __init__(self, snapshot: "ClusterSnapshot") -> None:
        # A cycle would keep the snapshot's large arrays alive.
        self._snapshot: ClusterSnapshot = weakref.proxy(snapshot)
        self._allocator: DeviceAllocator | None = None
        devices, pods = snapshot.cluster.devices, snapshot.pods
        if DeviceAllocator.is_needed(devices, pods):
            self._allocator = DeviceAllocator(devices, snapshot.node_index, pods, snapshot.node_of)

    def __bool__(self) -> bool:
        return self._allocator is not None

    def follow_nodes(self) -> None:
        if self._allocator:
            self._allocator.use_nodes(self._snapshot.node_index)

    def runs(self, queue: Ints) -> Iterable[Ints]:
        """The queue in parts, of which each pod that this must judge is one."""
        return self._allocator.runs(queue, self._snapshot.node_of) if self._allocator else [queue]

    def filter_reasons(self, pod: int) -> Longs:
        """The engine's reasons and then this filter's, with no regard to nominated pods."""
        snapshot, bindings = self._snapshot, self._snapshot.bindings
        found = snapshot.state.filter_reasons(
            bindings.size[pod], bindings.shape[pod], bindings.pin[pod]
        )
        if self._allocator and snapshot.pods[pod].spec.device_claims:
            self._allocator.add_refusals(pod, snapshot.node_of, found)
        return found

    def closed_to(self, pod: int) -> "Indexes":
        """The nodes that only this filter refuses."""
        if not (self._allocator and self._snapshot.pods[pod].spec.device_claims):
            return ()
        return np.flatnonzero(self.filter_reasons(pod) & reasons.REASON_MASK >= CANNOT_ALLOCATE)

    def lacking_devices(self, pod: int) -> Mask:
        """The nodes on which its claims cannot be allocated, whatever else they lack."""
        snapshot = self._snapshot
        rows = [name.startswith(CLAIMED) for name in snapshot.state.resources]
        request = snapshot.request_of(pod)[rows][:, None]
        short = ((request > 0) & (request > snapshot.state.free[rows])).any(axis=0)
        by_node = np.where(short, CANNOT_ALLOCATE, reasons.FEASIBLE)
        if self._allocator:
            self._allocator.add_refusals(pod, snapshot.node_of, by_node)
        return np.asarray(by_node != reasons.FEASIBLE)
