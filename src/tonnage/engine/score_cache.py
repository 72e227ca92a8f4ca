"""A cached row of scores per pod size. Only nodes that changed since its last use are redone."""

from typing import Any, NamedTuple

import numpy as np

from tonnage.engine.devices import Devices
from tonnage.engine.filter import INFEASIBLE, fits, strike_unfit
from tonnage.engine.kernel import Ints, Longs, helper, inline
from tonnage.engine.ledger import Ledger, Sizes, new_ledger
from tonnage.engine.resource_scores import ResourceScoring, general_score, standard_score
from tonnage.engine.scorers import Policy, policy_score

_MAX_CELLS = 2**23
# A vectorised pass costs about this many times less per node than a single update.
_SCAN_SPEEDUP = 5


class ScoreCache(NamedTuple):
    """One scorer's score of every node for recent sizes, or `INFEASIBLE`."""

    #: [slot, node]. Sizes share slots when there are too many to keep.
    scores: Ints
    #: [slot]: the size that it holds, and the ledger version that it reflects.
    size: Ints
    version: Longs


class Gathered(NamedTuple):
    """Space for the nodes that changed, side by side, so that scoring them vectorises."""

    #: Their CPU and memory.
    ledger: Ledger
    scores: Ints


def new_score_cache(sizes: int, nodes: int) -> ScoreCache:
    slots = max(1, min(sizes, _MAX_CELLS // max(nodes, 1)))
    return ScoreCache(
        np.zeros((slots, nodes), np.int32), np.full(slots, -1, np.int32), np.zeros(slots, np.int64)
    )


def new_gathered(nodes: int) -> Gathered:
    return Gathered(new_ledger(np.zeros((2, nodes))), np.zeros(nodes + 1, np.int32))


@inline
def _claim(cache: ScoreCache, ledger: Ledger, size: int) -> tuple[int, int]:
    """The size's slot, and how many changes it is behind: more than the ring holds if it is new."""
    slot = size if size < len(cache.size) else size % len(cache.size)
    behind = ledger.version[0] - cache.version[slot] if cache.size[slot] == size else 2**62
    cache.size[slot], cache.version[slot] = size, ledger.version[0]
    return slot, behind


@inline
def _changed_node(ledger: Ledger, change: int) -> int:
    # Unsigned, so that indexing by it needs no test for a negative index.
    return np.uint32(ledger.changes[change & (len(ledger.changes) - 1)])  # type: ignore[return-value]


@helper
def _gather(ledger: Ledger, since: int, work: Ledger) -> None:
    for change in range(ledger.version[0] - since):
        node = _changed_node(ledger, since + change)
        for row in range(2):
            work.allocatable[row, change] = ledger.allocatable[row, node]
            work.requested[row, change] = ledger.requested[row, node]
            work.floored[row, change] = ledger.floored[row, node]


@helper
def _standard_scores(
    scoring: ResourceScoring, ledger: Ledger, sizes: Sizes, size: int, scores: Ints
) -> None:
    if scoring.scores_change:
        for node in range(len(scores)):
            scores[node] = np.int32(standard_score(scoring, ledger, sizes, size, node, True))
    else:
        for node in range(len(scores)):
            scores[node] = np.int32(standard_score(scoring, ledger, sizes, size, node, False))


@helper
def resource_scores(
    cache: ScoreCache,
    scoring: ResourceScoring,
    gathered: Gathered,
    ledger: Ledger,
    sizes: Sizes,
    devices: Devices,
    size: int,
) -> int:
    """Bring the size's row of kube-scheduler's resource scores up to date. Returns its slot."""
    slot, behind = _claim(cache, ledger, size)
    row, since = cache.scores[slot], ledger.version[0] - behind
    if behind > len(row) // _SCAN_SPEEDUP + 1 or behind > len(row):
        if scoring.standard:
            _standard_scores(scoring, ledger, sizes, size, row)
        else:
            for node in range(len(row)):
                row[node] = np.int32(general_score(scoring, ledger, sizes, size, node))
        strike_unfit(ledger, sizes, devices, size, row)
        return slot
    fresh = gathered.scores[:behind]
    if scoring.standard:
        _gather(ledger, since, gathered.ledger)
        _standard_scores(scoring, gathered.ledger, sizes, size, fresh)
    for change in range(behind):
        node = _changed_node(ledger, since + change)
        if node >= len(row):
            continue
        if not scoring.standard:
            fresh[change] = np.int32(general_score(scoring, ledger, sizes, size, node))
        row[node] = fresh[change] if fits(ledger, sizes, devices, size, node) else INFEASIBLE
    return slot


@helper
def policy_scores(
    cache: ScoreCache,
    policy: Policy,
    tables: Any,
    ledger: Ledger,
    sizes: Sizes,
    devices: Devices,
    size: int,
) -> int:
    """The same for a packing policy, whose scores are expensive and do not vectorise."""
    slot, behind = _claim(cache, ledger, size)
    row, since = cache.scores[slot], ledger.version[0] - behind
    from_ring = behind <= min(len(ledger.changes), len(row))
    for step in range(behind if from_ring else len(row)):
        node = step
        if from_ring:
            node = ledger.changes[(since + step) & (len(ledger.changes) - 1)]
            if devices.changed[node] > since + step + 1:
                continue  # it comes again later in the ring
        row[node] = INFEASIBLE
        if fits(ledger, sizes, devices, size, node):
            row[node] = np.int32(
                policy_score(policy, tables, ledger, sizes, devices, size, node)[0]
            )
    return slot
