"""What no packing policy could do better than, from a linear program.

Nodes are pooled by type. Shares are packed GPU by GPU, and all else is divisible. Every such
simplification can only make room, so what is impossible here is impossible on the real nodes.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import highspy
import numpy as np
from numpy.typing import ArrayLike, NDArray

from tonnage.engine.devices import WHOLE
from tonnage.engine.kernel import Floats, Longs
from tonnage.engine.knapsack import best_filling
from tonnage.engine.ledger import GPU_ROW
from tonnage.errors import TonnageError
from tonnage.packing.problem import PackingProblem
from tonnage.packing.result import Bounds
from tonnage.scheduling.state import ClusterState

#: A GPU is divided into this many steps, and shares are rounded down to them.
STEPS = 1000

_MAX_TYPES = 48
_MAX_CLASSES = 1000
_MAX_PAIRS = 12_000
_MAX_SHARES = 60
#: Ever coarser ways to merge sizes: how many classes each doubling of a request is cut into.
_CLASSES_PER_DOUBLING = (64, 16, 8, 4, 2, 1, 0.5, 0.25, 0)
#: Above the solver's own, so that no filling is added twice.
_TOLERANCE = 1e-6
_PRIMAL_SIMPLEX = 4
_UNBOUNDED = (
    highspy.HighsModelStatus.kUnbounded,
    highspy.HighsModelStatus.kUnboundedOrInfeasible,
)
#: Keeps the solver's rounding from making a bound too tight by a whole pod or node.
_SLACK = 1e-4


def bounds(problem: PackingProblem, pods: Floats) -> Bounds:
    """From the mean number of `pods` of each size over the seeds.

    A linear program's maximum is concave in those numbers, so it bounds the mean over the seeds.
    """
    state, lead, capacity = problem.state, problem.lead, float(problem.capacity[problem.lead])
    pods = pods * problem.possible
    start = float(np.minimum(state.requested, state.allocatable)[lead].sum())
    placed, allocated, multiple = 0.0, 0.0, math.inf
    if pods.any():
        relaxed = relax(state, pods)
        program, value = _Program(relaxed), relaxed.most[:, lead]
        unit = max(float(value.max(initial=0)), 1.0)
        placed = program.most(np.ones(len(value))) + _SLACK
        allocated = program.most(value / unit) * unit
        multiple = program.highest_multiple()
    limited = 0 < capacity < math.inf
    demand = float(pods @ state.request[:, lead])
    is_whole = bool((pods == np.floor(pods)).all())
    return Bounds(
        allocated_ceiling=min((start + allocated) / capacity, 1.0) if limited else None,
        placed_ceiling=math.floor(placed) if is_whole else min(placed, float(pods.sum())),
        no_rejection_load=(
            min((start + multiple * demand) / capacity, 1.0)
            if limited and multiple < math.inf
            else None
        ),
        nodes_needed=_nodes_needed(problem, pods),
    )


def _nodes_needed(problem: PackingProblem, pods: Floats) -> int:
    """Running pods count too, and are free to move."""
    everything = pods + np.bincount(problem.running.sizes, minlength=len(pods)) * problem.possible
    if not everything.any():
        return 0
    fewest = _Program(relax(problem.bare, everything, roomiest=True)).fewest_nodes()
    return max(1, math.ceil(fewest - _SLACK))


class Relaxation(NamedTuple):
    """Classes of pod and types of node, few enough for the program."""

    #: [type]: its nodes, and the GPUs that are not full.
    nodes: Floats
    gpus: Floats
    #: [type, resource]: what is free on all its nodes together.
    free: Floats
    #: [class]: its pods.
    pods: Floats
    #: [pair] of a class and a type that it may fit on.
    pair_class: NDArray[np.intp]
    pair_type: NDArray[np.intp]
    #: [pair, resource]: the least and the most that one of those pods takes.
    least: Floats
    most: Floats
    #: [pair]: the GPUs that it takes, and how many steps of each.
    needed: Floats
    steps: Longs


def relax(state: ClusterState, pods: Floats, *, roomiest: bool = False) -> Relaxation:
    """From the number of `pods` of each size, of which there must be some.

    With `roomiest` each node counts as the best of its type, as it must where nodes are chosen.
    """
    devices, present = state.gpus, np.flatnonzero(pods)
    rows, row_of = np.unique(state.node_class[present], return_inverse=True)
    allowed = state.allowed(rows)
    types = _node_types(state, allowed)
    builds = _reduce(np.minimum, types, devices.build)
    classes = _classes(state, present, row_of, min(_MAX_CLASSES, _MAX_PAIRS // len(builds)))

    free = np.maximum(state.free, 0).T
    request, share = state.request[present], devices.share[present]
    needed = devices.needed[present]
    may_run = _reduce(np.maximum, classes, _reduce(np.maximum, types, allowed.T).T[row_of])
    least, least_share = _reduce(np.minimum, classes, request), _reduce(np.minimum, classes, share)
    may_run &= (least[:, None] <= _reduce(np.maximum, types, free)).all(axis=2)
    may_run &= least_share[:, builds] <= WHOLE
    pair_class, pair_type = np.nonzero(may_run)

    def by_pair(extreme: np.ufunc) -> Floats:
        amounts: Floats = _reduce(extreme, classes, request)[pair_class]
        held = _reduce(extreme, classes, needed[:, None] * np.minimum(share, WHOLE))
        amounts[:, GPU_ROW] = held[pair_class, builds[pair_type]]
        return amounts

    def by_type(values: NDArray[Any]) -> Floats:
        counted = _reduce(np.maximum, types, values)[types] if roomiest else values
        return _reduce(np.add, types, counted)

    return Relaxation(
        nodes=np.bincount(types).astype(np.float64),
        gpus=by_type(devices.untouched + (devices.free > 0).sum(axis=1)),
        free=by_type(free),
        pods=np.bincount(classes, pods[present]).astype(np.float64),
        pair_class=pair_class,
        pair_type=pair_type,
        least=by_pair(np.minimum),
        most=by_pair(np.maximum),
        needed=_reduce(np.minimum, classes, needed)[pair_class].astype(np.float64),
        steps=_steps(least_share[pair_class, builds[pair_type]]),
    )


def _groups(*traits: NDArray[Any]) -> NDArray[np.intp]:
    """Numbers the distinct rows."""
    groups = np.zeros(len(traits[0]), np.intp)
    for column in np.column_stack(traits).T:
        values, codes = np.unique(column, return_inverse=True)
        if len(values) > 1:
            groups = np.unique(groups * len(values) + codes, return_inverse=True)[1]
    return groups


def _reduce(operation: np.ufunc, groups: NDArray[np.intp], values: NDArray[Any]) -> NDArray[Any]:
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    return operation.reduceat(values[order], starts)


def _node_types(state: ClusterState, allowed: NDArray[np.bool_]) -> NDArray[np.intp]:
    build, allocatable = state.gpus.build, state.allocatable.T
    # Nodes of one instance type differ by a few kibibytes of memory.
    rounded = np.round(8 * np.log2(allocatable + 1))
    for traits in ((allocatable, allowed.T), (rounded, allowed.T), (rounded,)):
        types = _groups(build, *traits)
        if types.max() < _MAX_TYPES:
            return types
    return _groups(build)


def _classes(
    state: ClusterState, present: NDArray[np.intp], row_of: NDArray[np.intp], limit: int
) -> NDArray[np.intp]:
    classes = np.arange(len(present))
    magnitudes = np.log2(state.request[present] + 1)
    for fineness in _CLASSES_PER_DOUBLING:
        if classes.max() < limit:
            break
        classes = _groups(np.floor(magnitudes * fineness), row_of * (fineness >= 1))
    return classes


def _steps(shares: Floats) -> Longs:
    steps = (shares // (WHOLE / STEPS)).astype(np.int64)
    coarse = STEPS // 50
    return steps if len(np.unique(steps)) <= _MAX_SHARES else steps // coarse * coarse


class _Program:
    """The linear program over a relaxation.

    Its variables are the pods of each class on each type of node, a multiple of all the pods, a
    multiple of each type's nodes, and the GPUs of each type that are filled in each way. There are
    too many ways to list, so those that would help are generated as the solution goes.
    """

    def __init__(self, relaxed: Relaxation) -> None:
        self._relaxed = relaxed
        self._solver = highspy.Highs()
        self._solver.setOptionValue("output_flag", False)
        # New columns leave the last solution feasible, so the primal method goes on from it.
        self._solver.setOptionValue("simplex_strategy", _PRIMAL_SIMPLEX)
        pairs, types = len(relaxed.pair_class), len(relaxed.nodes)
        self._multiple, self._first_scale = pairs, pairs + 1
        self._solver.addVars(pairs + 1 + types, np.zeros(pairs + 1 + types), self._filled(math.inf))
        for each, pods in enumerate(relaxed.pods):
            members = np.flatnonzero(relaxed.pair_class == each)
            self._add_row([*members, self._multiple], [*np.ones(len(members)), -pods])
        #: For each type with shared GPUs: its shares, its row of GPUs, and each share's row.
        self._fillings = [rows for each in range(types) if (rows := self._add_type(each))]

    def most(self, value: Floats) -> float:
        """The highest total of `value` [pair] over any choice of the pods."""
        return -self._minimise(self._costs(pairs=-value), (1, 1), (1, 1), everything=False)

    def highest_multiple(self) -> float:
        """How many times over all the pods fit."""
        # Counting pods keeps the prices near 1, where the tolerances are meant to work.
        pods = float(self._relaxed.pods.sum())
        costs = self._costs(multiple=-pods)
        return -self._minimise(costs, (0, math.inf), (1, 1), everything=True) / pods

    def fewest_nodes(self) -> float:
        costs = self._costs(scales=self._relaxed.nodes)
        return self._minimise(costs, (1, 1), (0, math.inf), everything=True)

    def _filled(self, value: float) -> Floats:
        return np.full(self._first_scale + len(self._relaxed.nodes), value, np.float64)

    def _costs(self, pairs: ArrayLike = 0, multiple: float = 0, scales: ArrayLike = 0) -> Floats:
        costs = self._filled(multiple)
        costs[: self._multiple], costs[self._first_scale :] = pairs, scales
        return costs

    def _add_row(self, columns: Iterable[int], values: Iterable[float]) -> int:
        indexes = np.fromiter(columns, np.int32)
        self._solver.addRow(-math.inf, 0, len(indexes), indexes, np.fromiter(values, np.float64))
        return int(self._solver.getNumRow()) - 1

    def _add_type(self, each: int) -> tuple[np.ndarray, int, np.ndarray] | None:
        relaxed, scale = self._relaxed, self._first_scale + each
        pairs = np.flatnonzero(relaxed.pair_type == each)
        for free, taken in zip(relaxed.free[each], relaxed.least[pairs].T, strict=True):
            if free < math.inf and taken.any():
                self._add_row([*pairs, scale], np.append(taken, -free) / taken.max())
        steps, needed = relaxed.steps[pairs], relaxed.needed[pairs]
        shares = np.unique(steps[steps > 0])
        if not (shares < STEPS).any():
            return None
        gpu_row = self._add_row([scale], [-relaxed.gpus[each]])
        rows = np.array([self._add_row(pairs[steps == s], needed[steps == s]) for s in shares])
        for share, row in zip(shares, rows, strict=True):
            self._add_filling(gpu_row, np.array([row]), np.array([STEPS // share]))
        return shares, gpu_row, rows

    def _add_filling(self, gpu_row: int, rows: np.ndarray, counts: np.ndarray) -> None:
        indexes = np.append(gpu_row, rows[counts > 0]).astype(np.int32)
        values = np.append(1.0, -counts[counts > 0])
        self._solver.addCol(0, 0, math.inf, len(indexes), indexes, values)

    def _minimise(
        self,
        costs: Floats,
        multiple: tuple[float, float],
        scale: tuple[float, float],
        *,
        everything: bool,
    ) -> float:
        solver = self._solver
        solver.changeColsCost(len(costs), np.arange(len(costs), dtype=np.int32), costs)
        solver.changeColBounds(self._multiple, *multiple)
        for column in range(self._first_scale, len(costs)):
            solver.changeColBounds(column, *scale)
        for row in range(len(self._relaxed.pods)):
            solver.changeRowBounds(row, 0 if everything else -math.inf, 0)
        while True:
            solver.run()
            status = solver.getModelStatus()
            if status in _UNBOUNDED:
                return -math.inf
            if status != highspy.HighsModelStatus.kOptimal:
                raise TonnageError(f"the bounds failed: {solver.modelStatusToString(status)}")
            objective = float(solver.getObjectiveValue())
            if not self._add_helpful_fillings(-np.array(solver.getSolution().row_dual)):
                return objective

    def _add_helpful_fillings(self, prices: Floats) -> bool:
        best, last, added = np.zeros(STEPS + 1), np.zeros(STEPS + 1, np.int64), False
        for shares, gpu_row, rows in self._fillings:
            counts = np.zeros(len(shares))
            worth = best_filling(shares, prices[rows], best, last, counts)
            if worth > prices[gpu_row] * (1 + _TOLERANCE) + _TOLERANCE:
                self._add_filling(gpu_row, rows, counts)
                added = True
        return added
