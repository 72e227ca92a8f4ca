"""The arrays that the event loop reads and changes.

A job is an index into the log. From its arrival to its end it also has a slot in `active`. Slots
are reused, so a long log with a short queue touches little memory. The last is for trials.
Times are in microseconds.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.kernel import Flags, Floats, Ints, Longs, inline

#: A structured array. Compiled code reads its fields as attributes.
Records = NDArray[Any]

NONE = -1
NEVER = 2**62

#: The columns of `amounts`: millicores, bytes and thousandths of a GPU.
CPU_AMOUNT, MEMORY_AMOUNT, GPU_AMOUNT = 0, 1, 2
AMOUNTS = 3

#: A job's rank is `tier * BANDS + band`, and the highest goes first. Every job arrives in the top
#: band; only least attained service moves it down.
BANDS = 4

#: Where the key that orders a rank comes from.
GIVEN_KEY, PREDICTED_SERVICE, VIRTUAL_DEADLINE = range(3)


def record(longs: str = "", floats: str = "", ints: str = "") -> np.dtype[Any]:
    kinds = ((longs, np.int64), (floats, np.float64), (ints, np.int32))
    return np.dtype([(name, kind) for names, kind in kinds for name in names.split()], align=True)


#: `wholes` pieces of `whole_size` on as many nodes, and one of `size` unless that is `NONE`.
#: A gang of pods has `pods` of `pod_sizes` from `first_pod` instead, and they may share nodes.
#: `weight` is the job's GPUs, or their like: service is weight times time. A `small` job
#: takes only part of a node.
SHAPE = record(floats="weight", ints="size whole_size wholes first_pod pods small")

#: - `remaining`: the work left when it last started, of which it makes none before `resumed`.
#: - `served`: its time on nodes before that start.
#: - `estimate`: what backfill takes to be left; `shortest` is the least in its subtree.
#: - `overdue`, `deadline`: from these times only small jobs may pass it, and then none.
#: - `left`, `right`, `parent`: its subqueue's tree while it waits. `parent` also links free slots.
#: - `newer`, `older`: the list of its rank while it runs.
#: - `node`, `held`: its single piece. `piece` is the first of any others.
ACTIVE = record(
    longs="remaining started resumed served estimate shortest overdue deadline held",
    floats="key",
    ints="job shape subqueue rank left right parent newer older node piece running",
)
PIECE = record(longs="held", ints="size node next")
#: Waiting jobs that the scheduler treats alike, so that only the first need be tried.
#: - `shape`: that of all its jobs, unless the queue is strict.
#: - `position`: its index in `nonempty`.
#: - `tried`: the last pass in which its first job failed to start.
#: - `layer`, `is_stale`: where the size tree has it, and whether it has changed since.
SUBQUEUE = record(longs="tried", ints="root first owner team shape position layer is_stale")
#: The pass over the queue that is under way: its `number`, how many `starts` are in `started`, and
#: whether `only_small` jobs may still start. The rest is the question and answer of `find_next`.
SEARCH = record(longs="number starts only_small wanted longest best")
TIMER = record(longs="time", ints="job slot")
#: A moving average of the logarithm of finished jobs' durations.
HISTORY = record(longs="count", floats="log_duration")
#: - `needs_pass`: something changed, so waiting jobs must be tried again at the same time.
#: - `slots`, `pieces`: how many have ever been used; `free_*` head the lists of those returned.
CLOCK = record(
    longs="now arrived finished waiting needs_pass nonempty stale "
    "slots free_slot pieces free_piece",
    floats="waiting_area finished_duration finished_weight",
)


class QueueRules(NamedTuple):
    """The settings of the queue, as the loop reads them."""

    key: int
    #: Whether a job that does not fit holds up those behind it.
    blocking: bool
    backfill: bool
    fair_share: bool
    #: Who may evict: a higher tier, a higher band, a team within its quota. `evicts` is any.
    by_tier: bool
    by_band: bool
    by_quota: bool
    evicts: bool
    #: Whether a team may hold more than its quota.
    borrowing: bool
    #: The column of `amounts` that quotas count.
    main_amount: int
    #: An evicted job keeps a whole number of these. `NEVER` restarts it.
    checkpoint: int
    #: How long a job holds its nodes without progress when it starts again.
    restart_cost: int
    #: For `VIRTUAL_DEADLINE`. `NONE` derives it from the jobs that have finished.
    patience: int


class Jobs(NamedTuple):
    """The job log by column. One of length 1 holds for every job: read them with `of_job`."""

    submit: Longs
    duration: Longs
    estimate: Longs
    key: Floats
    tier: Flags
    shape: Ints
    subqueue: Ints
    #: Rows of `history`: jobs very like this one, and jobs of its size. Row 0 is all jobs.
    peers: Ints
    size_peers: Ints


class Outcomes(NamedTuple):
    """What has become of each job."""

    slot: Ints
    start: Longs
    end: Longs
    evictions: Ints
    lost: Longs


class Heap(NamedTuple):
    """Running jobs in order of a time."""

    timers: Records
    #: [slot]: its index in `timers`.
    position: Ints
    #: [1]
    size: Longs


class Allocation(NamedTuple):
    """Totals of what running jobs hold, in the columns of `amounts`, and the quotas."""

    #: [shape, amount]: what a job of the shape asks for, over all its pieces.
    amounts: Floats
    capacity: Floats
    held: Floats
    #: The integral of `held` over time.
    area: Floats
    by_rank: Floats
    by_owner: Floats
    #: [owner]: its dominant share.
    shares: Floats
    #: [team], in the main amount.
    by_team: Floats
    quota: Floats


class LoopState(NamedTuple):
    """The clock, the queue and the running jobs."""

    rules: QueueRules
    #: [1]
    clock: Records
    search: Records
    shapes: Records
    pod_sizes: Ints
    active: Records
    pieces: Records
    subqueues: Records
    #: The subqueues with jobs in them, and those that have changed since the size tree saw them.
    nonempty: Ints
    stale: Ints
    #: The slots of the jobs that this pass has started.
    started: Ints
    #: [rank]: the running job that joined it last.
    newest: Ints
    #: [band]: the service at which a job leaves it.
    band_limits: Floats
    history: Records
    allocation: Allocation
    #: Running jobs by their next event, and by their estimated end.
    events: Heap
    estimated_ends: Heap


@inline
def of_job(column: NDArray[Any], job: int) -> Any:
    return column[min(job, len(column) - 1)]
