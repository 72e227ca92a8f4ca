"""The arrays of Kueue's admission.

A holder is a ClusterQueue or a cohort. The holders of one tree are numbered in a row: its queues,
and then its cohorts with the root last. A column is `flavor * resources + resource`. A kind is
the Workloads of one queue that have the same pod sets and priority.
"""

from typing import Any, NamedTuple

import numpy as np

from tonnage.engine.events.state import Records
from tonnage.engine.kernel import Floats, Ints, Longs

#: How a request stands, from worst to best. `RECLAIMS` has victims only in other queues.
NO_FIT, NO_VICTIMS, PREEMPTS, RECLAIMS, FITS = range(5)
#: The bits of `Kueue.fair_strategies`.
FINAL_SHARE, INITIAL_SHARE = 1, 2
#: A job that was preempted this often at one instant is spared until the next.
MAX_ROUNDS = 8
#: A class is the kinds of a queue that differ only in resources that are seldom short. So many
#: have a bit each. `MUST_TRY` marks a kind whose turn does more than set it aside.
CLASSES = 61
NO_CLASS, MUST_TRY = 1 << CLASSES, 2 << CLASSES
#: Of a kind in its line: itself, and all below it.
OWN, SUBTREE = range(2)


def _record(floats: str = "", longs: str = "") -> np.dtype[Any]:
    """Its fields are attributes in Python too, so that `place` can ask with nothing compiled."""
    kinds = ((floats, np.float64), (longs, np.int64))
    fields = [(name, kind) for names, kind in kinds for name in names.split()]
    return np.dtype((np.record, fields))


#: - `quota`: its own and what its children lend. `kept` is the part that it does not lend.
#: - `limit`: the quota and what it may borrow. `potential` is available in an empty tree.
CELL = _record(floats="quota kept limit usage potential")

_SETTINGS = "parent root height strict stops_to_borrow stops_to_preempt prefers_preemption"
#: `cheapest` starts its admitted jobs, in the order in which they are preempted. `cursor` is in its
#: line, and `epoch` counts how often it went back. `preemptor` has preempted, and stays first.
_JOBS = "preempts_to_borrow cheapest cursor epoch preemptor"
#: While cycles are skipped: the `probe` to try next, its `distance` from the cursor, and the
#: classes that have failed. The queue's `reach` holds for kinds up to `reach_priority`.
_FAILURES = "probe distance failed_classes"
#: In a cycle: its `head`, with `victim_count` of `victims` from `first_victim`. It `resumes`
#: if it leaves out flavors that it has tried.
_CYCLE = "head mode level first_victim victim_count undecided claims resumes"
#: In a search: the `common` ancestor with the preemptor, and whether that has the first right.
_SEARCH = "common outranked candidate refused best borrows"
#: Of a root. `returning`: what is set aside comes back once the rest has settled.
_TREE = "first queues_end preempts has_cohort_object retries quiet unsettled returning"
HOLDER = _record(
    "weight share reach_priority", " ".join([_SETTINGS, _JOBS, _FAILURES, _CYCLE, _SEARCH, _TREE])
)

#: The ceilings are the highest priorities that it may preempt: in its queue, in its cohort, and
#: there in order to borrow. Its shapes on the nodes are in `placed_as` from `first_shape`.
#: If it `has_one_column` to ask of, the victims for that alone are those for all of it.
#: `aside` is the `epoch` in which it was set aside ahead of the cursor.
KIND = _record(
    floats="priority queue_ceiling cohort_ceiling borrowing_ceiling",
    longs="queue first_choice choices first_shape has_one_column aside class_bit",
)
SPAN = _record(longs="kinds classes")
#: One pod set's need of a flavor for one resource group. Each option moves the shape by `stride`.
CHOICE = _record(longs="first_option options stride")
#: The option that was taken, and the one at which the next search begins.
PICK = _record(longs="option resume")
#: `admission` numbers admissions. `rounds` counts its preemptions at the time `preempted`.
WORKLOAD = _record(
    floats="priority", longs="job kind queue admission cheaper dearer doomed preempted rounds"
)
TOTALS = _record(longs="now admissions admitted loops last_loop first_looping_job")


class Quotas(NamedTuple):
    """The trees of cohorts and queues, and what they hold."""

    holders: Records
    #: [holder, column]
    cells: Records
    #: [holder, resource]: what its parent could have in an empty tree, in all flavors.
    lendable: Floats


class Lines(NamedTuple):
    """The kinds that wait in each queue."""

    #: [holder], as a `SUBQUEUE`, and [kind], as the `ACTIVE` of its first job.
    roots: Records
    nodes: Records
    #: [kind, `OWN` or `SUBTREE`], and with a last axis the least that is asked of each resource in
    #: one flavor, and then the highest priority, negated.
    spans: Records
    least: Floats
    #: [holder, column]: the most that is asked, where the kinds of a class may differ.
    varied: Floats
    #: [holder, 2, resource]: the most that a head could get.
    reach: Floats


class Kueue(NamedTuple):
    """The quotas, the kinds of job, and the Workloads, which are in the slots of their jobs."""

    quotas: Quotas
    fair_strategies: int
    roots: Longs
    kinds: Records
    choices: Records
    #: [choice, resource]
    asks: Floats
    #: Flavors, with `NONE` for one that the pod set may not use.
    options: Longs
    placed_as: Ints
    #: By job, with `NONE` for one that is not under Kueue.
    kind_of: Ints
    workloads: Records
    #: [slot, column] and [slot, choice of its kind]
    requests: Floats
    picks: Records
    #: [kind]: its waiting jobs, as a `SUBQUEUE`.
    waiting: Records
    lines: Lines
    #: Slots: those that each head would preempt, and those that the cycle does.
    victims: Longs
    doomed: Longs
    #: [row, column]: room for the working of one head.
    scratch: Floats
    #: [1]
    totals: Records
