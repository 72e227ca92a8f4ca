"""NodeResourcesFit and NodeResourcesBalancedAllocation, as kube-scheduler computes them."""

import math
from typing import NamedTuple

import numpy as np

from tonnage.engine.kernel import Flags, Floats, Ints, helper, inline
from tonnage.engine.ledger import CPU_ROW, MEMORY_ROW, Ledger, Sizes

LEAST_ALLOCATED, MOST_ALLOCATED, REQUESTED_TO_CAPACITY_RATIO = 0, 1, 2


class ResourceScoring(NamedTuple):
    """A profile's settings for the two resource plugins."""

    strategy: int
    fit_weight: float
    balance_weight: float
    #: Whether both plugins look at exactly CPU and memory, linearly. That case vectorises.
    standard: bool
    #: [resource]. A weight of 0 leaves the resource out.
    weights: Floats
    #: [resource]: whether it counts only for pods that request it, as extended resources do.
    optional: Flags
    #: The resources whose balance is scored.
    balanced: Ints
    #: RequestedToCapacityRatio's score at each utilisation from 0 to 100.
    ratio_scores: Floats
    #: Whether balance is scored for a pod that requests none of those resources.
    balances_every_pod: bool
    #: Whether the score is the change in balance that the pod makes, and not the balance after it.
    scores_change: bool


@inline
def _is_scored(allocatable: float) -> bool:
    return (allocatable > 0) & (allocatable < math.inf)


@inline
def _percent(strategy: int, allocatable: float, requested: float) -> float:
    """LeastAllocated: free * 100 // allocatable. The others: used * 100 // allocatable."""
    used = min(requested, allocatable)
    counted = allocatable - used if strategy == LEAST_ALLOCATED else used
    return float(np.floor(counted * 100 / allocatable))


@inline
def _balance(deviation: float) -> float:
    return float(np.floor((1 - deviation) * 100))


@inline
def _change(after: float, before: float) -> float:
    return float(50 + np.floor((50 + after - before) / 2))


@inline
def _standard_balance(ledger: Ledger, node: int, more_cpu: float, more_memory: float) -> float:
    cpu, memory = ledger.allocatable[CPU_ROW, node], ledger.allocatable[MEMORY_ROW, node]
    cpu_share = min((ledger.requested[CPU_ROW, node] + more_cpu) / cpu, 1.0)
    memory_share = min((ledger.requested[MEMORY_ROW, node] + more_memory) / memory, 1.0)
    deviation = abs((cpu_share - memory_share) / 2)
    return _balance(deviation if _is_scored(cpu) & _is_scored(memory) else 0.0)


@inline
def standard_score(
    scoring: ResourceScoring, ledger: Ledger, sizes: Sizes, size: int, node: int, change: bool
) -> float:
    """Both plugins' weighted sum, without loops or branches. `change` must be a constant."""
    cpu, memory = ledger.allocatable[CPU_ROW, node], ledger.allocatable[MEMORY_ROW, node]
    has_cpu, has_memory = _is_scored(cpu), _is_scored(memory)
    cpu_weight, memory_weight = scoring.weights[CPU_ROW], scoring.weights[MEMORY_ROW]
    floored_cpu = ledger.floored[CPU_ROW, node] + sizes.incoming[size, CPU_ROW]
    floored_memory = ledger.floored[MEMORY_ROW, node] + sizes.incoming[size, MEMORY_ROW]
    cpu_part = cpu_weight * _percent(scoring.strategy, cpu, floored_cpu)
    memory_part = memory_weight * _percent(scoring.strategy, memory, floored_memory)
    weighted = (cpu_part if has_cpu else 0.0) + (memory_part if has_memory else 0.0)
    fit = np.floor(weighted / max(cpu_weight * has_cpu + memory_weight * has_memory, 1.0))

    cpu_request, memory_request = sizes.request[size, CPU_ROW], sizes.request[size, MEMORY_ROW]
    balance = _standard_balance(ledger, node, cpu_request, memory_request)
    if change:
        balance = _change(balance, _standard_balance(ledger, node, 0.0, 0.0))
    is_balanced = (cpu_request + memory_request > 0) | scoring.balances_every_pod
    balance_weight = scoring.balance_weight * is_balanced
    return float(scoring.fit_weight * fit + balance_weight * balance)


@inline
def _counts(
    scoring: ResourceScoring, ledger: Ledger, sizes: Sizes, size: int, node: int, row: int
) -> bool:
    wanted = sizes.request[size, row] > 0 or not scoring.optional[row]
    return wanted and _is_scored(ledger.allocatable[row, node])


@inline
def _fit_score(
    scoring: ResourceScoring, ledger: Ledger, sizes: Sizes, size: int, node: int
) -> float:
    by_ratio = scoring.strategy == REQUESTED_TO_CAPACITY_RATIO
    weighted, weights = 0.0, 0.0
    for row in range(len(scoring.weights)):
        if scoring.weights[row] == 0 or not _counts(scoring, ledger, sizes, size, node, row):
            continue
        if row <= MEMORY_ROW:
            requested = ledger.floored[row, node] + sizes.incoming[size, row]
        else:
            requested = ledger.requested[row, node] + sizes.request[size, row]
        score = _percent(scoring.strategy, ledger.allocatable[row, node], requested)
        if by_ratio:
            score = scoring.ratio_scores[int(score)]
            if score == 0:
                continue  # dropped together with its weight
        weighted += score * scoring.weights[row]
        weights += scoring.weights[row]
    return float(np.floor(weighted / max(weights, 1.0) + (0.5 if by_ratio else 0.0)))


@inline
def _share(ledger: Ledger, sizes: Sizes, size: int, node: int, row: int, pods: float) -> float:
    requested = ledger.requested[row, node] + pods * sizes.request[size, row]
    return float(min(requested / ledger.allocatable[row, node], 1.0))


@inline
def _balance_with(
    scoring: ResourceScoring, ledger: Ledger, sizes: Sizes, size: int, node: int, pods: float
) -> float:
    """The node's balance with so many more pods of the size."""
    counted, summed, first, last = 0, 0.0, 0.0, 0.0
    for row in scoring.balanced:
        if _counts(scoring, ledger, sizes, size, node, row):
            last = _share(ledger, sizes, size, node, row, pods)
            first = first if counted else last
            summed += last
            counted += 1
    if counted <= 2:
        return _balance(abs((first - last) / 2))
    squares = 0.0
    for row in scoring.balanced:
        if _counts(scoring, ledger, sizes, size, node, row):
            difference = _share(ledger, sizes, size, node, row, pods) - summed / counted
            squares += difference * difference
    return _balance(math.sqrt(squares / counted))


@inline
def _balance_score(
    scoring: ResourceScoring, ledger: Ledger, sizes: Sizes, size: int, node: int
) -> float:
    requested = 0.0
    for row in scoring.balanced:
        requested += sizes.request[size, row]
    if requested == 0 and not scoring.balances_every_pod:
        return 0.0
    balance = _balance_with(scoring, ledger, sizes, size, node, 1.0)
    if scoring.scores_change:
        return _change(balance, _balance_with(scoring, ledger, sizes, size, node, 0.0))
    return balance


@helper
def general_score(
    scoring: ResourceScoring, ledger: Ledger, sizes: Sizes, size: int, node: int
) -> float:
    """Both plugins' weighted sum, for any strategy and resources."""
    fit = _fit_score(scoring, ledger, sizes, size, node)
    balance = _balance_score(scoring, ledger, sizes, size, node)
    return scoring.fit_weight * fit + scoring.balance_weight * balance
