"""The Workloads that hold quota: in each queue, a list in the order of their preemption."""

from tonnage.engine.events.state import NONE
from tonnage.engine.kernel import inline
from tonnage.engine.kueue.state import Kueue
from tonnage.engine.kueue.victims import charge_job


@inline
def reserve_quota(kueue: Kueue, slot: int) -> None:
    workload, totals = kueue.workloads[slot], kueue.totals[0]
    queue = kueue.quotas.holders[workload.queue]
    charge_job(kueue, slot, 1.0)
    totals.admitted += 1
    totals.admissions += 1
    workload.admission, workload.cheaper, workload.dearer = totals.admissions, NONE, queue.cheapest
    while (
        workload.dearer != NONE
        and kueue.quotas.holders[queue.root].preempts
        and kueue.workloads[workload.dearer].priority < workload.priority
    ):
        workload.cheaper, workload.dearer = workload.dearer, kueue.workloads[workload.dearer].dearer
    if workload.cheaper == NONE:
        queue.cheapest = slot
    else:
        kueue.workloads[workload.cheaper].dearer = slot
    if workload.dearer != NONE:
        kueue.workloads[workload.dearer].cheaper = slot


@inline
def release_quota(kueue: Kueue, slot: int) -> None:
    """What is set aside anywhere in the tree then gets another try."""
    workload = kueue.workloads[slot]
    if workload.kind == NONE:
        return
    queue = kueue.quotas.holders[workload.queue]
    charge_job(kueue, slot, -1.0)
    kueue.totals[0].admitted -= 1
    if workload.cheaper == NONE:
        queue.cheapest = workload.dearer
    else:
        kueue.workloads[workload.cheaper].dearer = workload.dearer
    if workload.dearer != NONE:
        kueue.workloads[workload.dearer].cheaper = workload.cheaper
    tree = kueue.quotas.holders[queue.root]
    tree.unsettled = tree.returning = True
