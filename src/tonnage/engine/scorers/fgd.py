"""Fragmentation gradient descent, from Weng et al. (USENIX ATC 2023).

A node's fragmentation is the free GPU that a typical pod could not use there. The pod goes where
it adds the least, after the same squashing and rounding as in the authors' simulator.
"""

import math
from typing import NamedTuple

import numpy as np

from tonnage.engine.devices import FRESH, WHOLE, Devices, share_on, tightest_slot
from tonnage.engine.kernel import Floats, Ints, Longs, helper, inline
from tonnage.engine.ledger import CPU_ROW, Ledger, Sizes
from tonnage.engine.scorers.scorer import Scorer, Setup

_COVERAGE = 0.95
#: Every score costs time for each class. The published pod lists need fewer than this.
_MAX_CLASSES = 256


class TypicalPods(NamedTuple):
    """The commonest classes of pod. Those without GPUs are left out: they can use nothing."""

    #: [class]
    cpu: Floats
    needed: Floats
    #: [build, class]
    share: Floats
    #: [group, class]: its frequency, or 0 where it may not run. [node]: its group.
    weight: Floats
    group: Ints
    #: [class], scratch: the free GPU that it could use on one node, and on how many devices.
    usable: Floats
    fitting: Floats
    #: [node]: `_expected_use` as it stands, and the change of the node that this reflects.
    current: Floats
    stamp: Longs


def _typical_pods(setup: Setup) -> TypicalPods:
    """The fewest classes that cover 95% of the pods. Memory is no part of one."""
    sizes, devices, pods = setup.sizes, setup.devices, setup.pods
    present = np.flatnonzero(pods)
    cpu = sizes.request[:, CPU_ROW]
    traits = np.column_stack([cpu, devices.needed, devices.share, sizes.node_class])
    _, first, class_of = np.unique(traits[present], axis=0, return_index=True, return_inverse=True)
    counts = np.bincount(class_of.ravel(), pods[present])
    kept = np.argsort(-counts, kind="stable")
    covering = np.searchsorted(np.cumsum(counts[kept]), _COVERAGE * counts.sum()) + 1
    kept = kept[: min(int(covering), _MAX_CLASSES)]
    size, frequency = present[first[kept]], counts[kept] / max(counts[kept].sum(), 1)
    size, frequency = size[devices.needed[size] > 0], frequency[devices.needed[size] > 0]

    rows, row_of = np.unique(sizes.node_class[size], return_inverse=True)
    allowed, group = np.unique(sizes.refusals[rows].T == 0, axis=0, return_inverse=True)
    nodes = len(devices.installed)
    return TypicalPods(
        cpu=cpu[size],
        needed=devices.needed[size].astype(np.float64),
        share=np.ascontiguousarray(devices.share[size].T),
        weight=np.ascontiguousarray(allowed[:, row_of] * frequency),
        group=group.ravel().astype(np.int32),
        usable=np.zeros(len(size)),
        fitting=np.zeros(len(size)),
        current=np.zeros(nodes),
        stamp=np.full(nodes, -1, np.int64),
    )


@inline
def _survey(typical: TypicalPods, devices: Devices, node: int) -> None:
    shares = typical.share[devices.build[node]]
    for each in range(len(shares)):
        typical.fitting[each] = devices.untouched[node] * (shares[each] <= WHOLE)
        typical.usable[each] = typical.fitting[each] * WHOLE
    for slot in range(devices.slots[node]):
        if devices.free[node, slot] > 0:
            _replace(typical, shares, 0.0, devices.free[node, slot], 1.0)


@inline
def _replace(typical: TypicalPods, shares: Floats, old: float, new: float, gpus: float) -> None:
    """Amend the survey for GPUs whose free share goes from `old` to `new`."""
    for each in range(len(shares)):
        had, has = gpus * (old >= shares[each]), gpus * (new >= shares[each])
        typical.fitting[each] += has - had
        typical.usable[each] += has * new - had * old


@inline
def _expected_use(
    typical: TypicalPods, shares: Floats, node: int, cpu: float, old: float, new: float, gpus: float
) -> float:
    """Free GPU less fragmentation, were `gpus` devices to go from `old` free to `new`."""
    weights, expected = typical.weight[typical.group[node]], 0.0
    for each in range(len(shares)):
        had, has = gpus * (old >= shares[each]), gpus * (new >= shares[each])
        fitting = typical.fitting[each] + has - had
        runs = (typical.cpu[each] <= cpu) & (fitting >= typical.needed[each])
        expected += runs * weights[each] * (typical.usable[each] + has * new - had * old)
    return expected


@helper
def _score(
    typical: TypicalPods, ledger: Ledger, sizes: Sizes, devices: Devices, size: int, node: int
) -> tuple[float, int]:
    """The score from 0 to 100, and the slot that earns it."""
    shares = typical.share[devices.build[node]]
    cpu = ledger.allocatable[CPU_ROW, node] - ledger.requested[CPU_ROW, node]
    _survey(typical, devices, node)
    if typical.stamp[node] != devices.changed[node]:
        typical.stamp[node] = devices.changed[node]
        typical.current[node] = _expected_use(typical, shares, node, cpu, 0.0, 0.0, 0.0)
    cpu -= sizes.request[size, CPU_ROW]
    needed, share = devices.needed[size], share_on(devices, size, node)
    fresh, taken = float(needed), 0
    while needed > 1 and share < WHOLE and fresh:
        slot = tightest_slot(devices, node, share, taken)
        if slot == FRESH:
            break
        _replace(typical, shares, devices.free[node, slot], devices.free[node, slot] - share, 1.0)
        fresh, taken = fresh - 1, taken | 1 << slot

    best, best_slot = -1.0, FRESH
    choices = devices.slots[node] if needed == 1 and share < WHOLE else 0
    for slot in range(choices + (fresh <= devices.untouched[node])):
        free = devices.free[node, slot] if slot < choices else WHOLE
        if free >= share:
            after = _expected_use(typical, shares, node, cpu, free, free - share, fresh)
            relief = (needed * share + after - typical.current[node]) / WHOLE
            score = float(math.floor(100 / (1 + math.exp(-relief))))
            if score > best:
                best, best_slot = score, slot if slot < choices else FRESH
    return best, best_slot


SCORERS = (Scorer("fgd", _typical_pods, _score, large=True),)
