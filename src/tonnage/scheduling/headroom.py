"""How many more replicas of a workload fit, with nothing evicted and nothing else added."""

from dataclasses import dataclass

import numpy as np

from tonnage.engine import reasons
from tonnage.scheduling import messages
from tonnage.scheduling.snapshot import ClusterSnapshot

#: Replicas that have rules about other pods, or GPU shares, are placed one by one, up to this many.
MAX_TRIED_REPLICAS = 1000


@dataclass(frozen=True)
class Headroom:
    """The room for more replicas of one workload."""

    workload: str
    replicas: int
    #: Whether counting stopped at its limit, so that more may fit.
    at_least: bool
    #: What most nodes would then say to one more.
    limited_by: str | None


def headroom(snapshot: ClusterSnapshot, probe: int) -> Headroom:
    """`probe` is an unplaced replica of the workload."""
    with snapshot.nominees_in_place(probe):
        return _headroom(snapshot, probe)


def _headroom(snapshot: ClusterSnapshot, probe: int) -> Headroom:
    workload = snapshot.pods[probe].workload
    by_device = snapshot.state.gpus.needed[snapshot.size_of(probe)]
    if not (snapshot.has_pod_rules(probe) or by_device or snapshot.pods[probe].spec.device_claims):
        return Headroom(workload, *_by_division(snapshot, probe))
    with snapshot.copies_of(probe, MAX_TRIED_REPLICAS) as copies:
        placed = snapshot.schedule(copies)
        at_least = placed == len(copies)
        limit = None if at_least else snapshot.commonest_reason(probe)
    return Headroom(workload, placed, at_least, limit)


def _by_division(snapshot: ClusterSnapshot, probe: int) -> tuple[int, bool, str | None]:
    """Where nodes do not affect each other, each holds what its scarcest resource allows."""
    request = snapshot.request_of(probe)
    rows = np.flatnonzero(request)
    allowed = snapshot.filter_reasons_given_room(probe) == reasons.FEASIBLE
    if not allowed.any():
        return 0, False, snapshot.commonest_reason(probe)
    copies = np.maximum(np.floor(snapshot.state.free[rows][:, allowed] / request[rows, None]), 0)
    if np.isinf(total := copies.min(axis=0).sum()):
        return MAX_TRIED_REPLICAS, True, None
    binding = (copies == copies.min(axis=0)).sum(axis=1)
    scarcest = sum(1 << row for row in rows[binding == binding.max()].tolist())
    reason = reasons.RESOURCES | scarcest << reasons.RESOURCE_SHIFT
    return int(total), False, ", ".join(messages.reason_texts(reason, snapshot.state.resources))
