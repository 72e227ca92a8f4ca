"""How many more replicas of a workload fit, with nothing evicted and nothing else added."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tonnage import progress
from tonnage.engine import reasons
from tonnage.scheduling import messages
from tonnage.scheduling.filling import Filling, copies_by_resource, fill_by_formula
from tonnage.scheduling.snapshot import ClusterSnapshot

#: Replicas that have rules about other pods, or GPU shares, are counted up to this many.
MAX_TRIED_REPLICAS = 1000

#: A `Headroom` without its workload.
_Room = tuple[int, bool, str | None]


@dataclass(frozen=True)
class Headroom:
    """The room for more replicas of one workload."""

    workload: str
    replicas: int
    #: Whether counting stopped at its limit, so that more may fit.
    at_least: bool
    #: What most nodes would then say to one more.
    limited_by: str | None


def headroom_of(snapshot: ClusterSnapshot, probes: Sequence[int]) -> list[Headroom]:
    """Each probe is an unplaced replica of a workload."""
    if not probes:
        return []
    found, by_size = [], dict[tuple[int, int], _Room]()
    with (
        progress.task("Finding headroom", len(probes)) as advance,
        snapshot.copies_of(probes[0], MAX_TRIED_REPLICAS) as copies,
    ):
        for probe in probes:
            pod, size = snapshot.pods[probe], int(snapshot.size_of(probe))
            by_amounts = not (snapshot.state.gpus.needed[size] or pod.spec.device_claims)
            if by_amounts and not snapshot.has_pod_rules(probe):
                # Priority settles which nominated pods it must leave room for.
                key = size, pod.spec.priority or 0
                if key not in by_size:
                    with snapshot.nominations.in_place(probe):
                        by_size[key] = _by_division(snapshot, probe)
                room = by_size[key]
            else:
                with snapshot.nominations.in_place(probe):
                    filling = fill_by_formula(snapshot, probe, len(copies)) if by_amounts else None
                    room = _by_placing(snapshot, probe, copies, filling)
            found.append(Headroom(pod.workload, *room))
            advance(1)
    return found


def _by_placing(
    snapshot: ClusterSnapshot, probe: int, copies: range, filling: Filling | None
) -> _Room:
    """The scheduler chooses the nodes, unless `filling` shows that its choices cannot matter."""
    if filling and filling.replicas >= len(copies):
        return len(copies), True, None
    snapshot.make_like(copies, probe)
    if filling and filling.nodes is not None:
        placed = filling.replicas
        snapshot.move(np.arange(copies.start, copies.start + placed), filling.nodes)
    else:
        placed = snapshot.schedule(np.arange(copies.start, copies.stop))
    at_least = placed == len(copies)
    return placed, at_least, None if at_least else snapshot.commonest_reason(probe)


def _by_division(snapshot: ClusterSnapshot, probe: int) -> _Room:
    """Where nodes do not affect each other, each holds what its scarcest resource allows."""
    allowed = snapshot.filter_reasons_given_room(probe) == reasons.FEASIBLE
    if not allowed.any():
        return 0, False, snapshot.commonest_reason(probe)
    rows, copies = copies_by_resource(snapshot, probe, np.flatnonzero(allowed))
    if np.isinf(total := copies.min(axis=0).sum()):
        return MAX_TRIED_REPLICAS, True, None
    binding = (copies == copies.min(axis=0)).sum(axis=1)
    scarcest = sum(1 << row for row in rows[binding == binding.max()].tolist())
    reason = reasons.RESOURCES | scarcest << reasons.RESOURCE_SHIFT
    return int(total), False, ", ".join(messages.reason_texts(reason, snapshot.state.resources))
