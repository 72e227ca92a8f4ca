"""Tasks' usage in each step: a node short of CPU throttles them, and one short of memory evicts."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.events.state import CPU_AMOUNT, MEMORY_AMOUNT, NONE, LoopState, Records, record
from tonnage.engine.kernel import Floats, helper, inline, kernel
from tonnage.engine.ledger import CPU_ROW, MEMORY_ROW

#: In millicores and bytes. A task wants its `curve` times its scale. `cpu_cap` is the lower of its
#: limit and its thread ceiling. `priority` is its tier, or under the kubelet its pod's priority.
TASK = record(floats="cpu_scale memory_scale cpu_cap memory_limit", ints="curve tier priority")
#: A task on a node, or one piece of a gang. `cpu` and `memory` are what it wants within its caps.
#: `next` is the next one on its node.
RESIDENT = record(
    floats="cpu_request memory_request cpu_scale memory_scale cpu_cap memory_limit "
    "cpu cpu_granted memory",
    ints="job slot node next curve tier priority evicted",
)
#: What a node has, what its residents want in this step, and the `first` of them.
NODE_LOAD = record(floats="cpu_capacity memory_capacity cpu memory", ints="first")

#: The columns of the totals, each summed over tasks and steps.
TASKS, CPU_REQUESTED, CPU_WANTED, CPU_CAPPED, CPU_USED, CPU_SLACK = range(6)
MEMORY_REQUESTED, MEMORY_USED, MEMORY_SLACK, OVER_REQUEST, OVER_LIMIT = range(6, 11)
COLUMNS = 11

#: A cgroup has at least two shares, so a task that requests nothing still has a weight.
_LEAST_WEIGHT = 2.0
_CRITICAL_PRIORITY = 2_000_000_000


class UsageCurves(NamedTuple):
    """Usage by [step, curve]. After the last step the curves repeat."""

    cpu: NDArray[np.float32]
    memory: NDArray[np.float32]


class UsageMeter(NamedTuple):
    """The curves that tasks follow, the load on each node, and the totals so far."""

    curves: UsageCurves
    loads: Records
    #: [period, tier, column]
    totals: Floats
    steps_per_period: int
    #: Whether the kubelet's rule chooses whom to evict, and not Borg's.
    kubelet: bool
    #: Whether a step in which CPU runs short changes the run.
    slows: bool


@kernel
def list_residents(
    run: LoopState, requests: Floats, tasks: Records, loads: Records, residents: Records
) -> int:
    """List what runs where, with a gang's pieces next to each other, and return how many."""
    count = 0
    for node in range(len(loads)):
        loads[node].first = NONE
    for slot in range(run.clock[0].slots):
        job = run.active[slot]
        if not job.running:
            continue
        task, shape = tasks[job.job], run.shapes[job.shape]
        piece, last = job.piece, job.node
        while piece != NONE or last != NONE:
            if piece != NONE:
                size, node = run.pieces[piece].size, run.pieces[piece].node
                piece = run.pieces[piece].next
            else:
                size, node, last = shape.size, last, NONE
            each = residents[count]
            each.job, each.slot, each.node, each.evicted = job.job, slot, node, 0
            each.curve, each.tier, each.priority = task.curve, task.tier, task.priority
            each.cpu_request = requests[size, CPU_ROW]
            each.memory_request = requests[size, MEMORY_ROW]
            each.cpu_cap, each.memory_limit = task.cpu_cap, task.memory_limit
            each.cpu_scale, each.memory_scale = task.cpu_scale, task.memory_scale
            if job.piece != NONE:
                whole = run.allocation.amounts[job.shape]
                each.cpu_scale *= each.cpu_request / max(whole[CPU_AMOUNT], 1.0)
                each.memory_scale *= each.memory_request / max(whole[MEMORY_AMOUNT], 1.0)
            each.next, loads[node].first = loads[node].first, count
            count += 1
    return count


@inline
def _is_evicted_before(one: Any, other: Any, kubelet: bool) -> Any:
    """The lowest priority, and in it the furthest above its request. At a tie, the later job."""
    excess, other_excess = one.memory - one.memory_request, other.memory - other.memory_request
    if kubelet:
        above = excess > 0 and one.priority < _CRITICAL_PRIORITY
        if above != (other_excess > 0 and other.priority < _CRITICAL_PRIORITY):
            return above
    if one.priority != other.priority:
        return one.priority < other.priority
    return excess > other_excess if excess != other_excess else one.job > other.job


@helper
def _evict_until_it_fits(load: Any, residents: Records, kubelet: bool) -> None:
    while load.memory > load.memory_capacity:
        victim, index = NONE, load.first
        while index != NONE:
            each = residents[index]
            frees_some = each.memory > 0 and not each.evicted
            if frees_some and (
                victim == NONE or _is_evicted_before(each, residents[victim], kubelet)
            ):
                victim = index
            index = each.next
        if victim == NONE:
            return
        gone = residents[victim]
        load.memory -= gone.memory
        load.cpu -= gone.cpu
        gone.evicted, gone.cpu = 1, 0.0


@helper
def _divide_cpu(load: Any, residents: Records) -> None:
    """By weight, with what one task does not want going to the others, as Linux does."""
    per_weight = 0.0
    while True:
        left, weight, index = load.cpu_capacity, 0.0, load.first
        while index != NONE:
            each = residents[index]
            own_weight = max(each.cpu_request, _LEAST_WEIGHT)
            each.cpu_granted = min(each.cpu, per_weight * own_weight)
            if each.cpu_granted == each.cpu:
                left -= each.cpu
            else:
                weight += own_weight
            index = each.next
        if weight == 0 or left / weight <= per_weight:
            return
        per_weight = left / weight


@inline
def _read_demand(meter: UsageMeter, residents: Records, row: int) -> None:
    for node in range(len(meter.loads)):
        meter.loads[node].cpu = meter.loads[node].memory = 0.0
    for index in range(len(residents)):
        each = residents[index]
        each.cpu = min(each.cpu_scale * meter.curves.cpu[row, each.curve], each.cpu_cap)
        each.cpu_granted = each.cpu
        memory = each.memory_scale * meter.curves.memory[row, each.curve]
        each.memory = min(memory, each.memory_limit)
        meter.loads[each.node].cpu += each.cpu
        meter.loads[each.node].memory += each.memory


@inline
def _add_up(meter: UsageMeter, residents: Records, row: int, period: int) -> None:
    for index in range(len(residents)):
        each = residents[index]
        if each.evicted:
            continue
        totals = meter.totals[period, each.tier]
        cpu = each.cpu_scale * meter.curves.cpu[row, each.curve]
        memory = each.memory_scale * meter.curves.memory[row, each.curve]
        totals[TASKS] += 1
        totals[CPU_REQUESTED] += each.cpu_request
        totals[CPU_WANTED] += cpu
        totals[CPU_CAPPED] += cpu - each.cpu
        totals[CPU_USED] += each.cpu_granted
        totals[CPU_SLACK] += max(each.cpu_request - each.cpu_granted, 0.0)
        totals[MEMORY_REQUESTED] += each.memory_request
        totals[MEMORY_USED] += each.memory
        totals[MEMORY_SLACK] += max(each.memory_request - each.memory, 0.0)
        totals[OVER_REQUEST] += memory > each.memory_request
        totals[OVER_LIMIT] += memory > each.memory_limit


@kernel
def meter_steps(
    meter: UsageMeter, residents: Records, first: int, last: int
) -> tuple[int, bool, bool]:
    """Take the steps from `first` to `last`, but stop after one that changes the run.

    Returns the last step taken, whether it marked tasks as evicted, and whether it slowed some.
    """
    for step in range(first, last + 1):
        row, evicted, slowed = step % len(meter.curves.cpu), False, False
        _read_demand(meter, residents, row)
        for node in range(len(meter.loads)):
            load = meter.loads[node]
            if load.memory > load.memory_capacity:
                _evict_until_it_fits(load, residents, meter.kubelet)
                evicted = True
            if load.cpu > load.cpu_capacity:
                _divide_cpu(load, residents)
                slowed = meter.slows
        _add_up(meter, residents, row, step // meter.steps_per_period)
        if evicted or slowed:
            return step, evicted, slowed
    return last, False, False
