"""Packing with divisible pods: a lower bound on cost, and a first guess at the mix of types.

Each pod may be split over the types that could hold it whole, and each type's nodes pool their
resources. No real packing can cost less.
"""

from dataclasses import dataclass, replace

import highspy
import numpy as np
from numpy.typing import NDArray

from tonnage.engine.kernel import Floats, Longs
from tonnage.errors import TonnageError

#: Limits on work and not on time, so that the answer does not depend on the machine.
_MAX_BRANCHES = 200
_MAX_EXACT_CELLS = 1500
_MAX_LINEAR_CELLS = 5000
_MAX_MIX_CELLS = 200
_SHORTLIST = 12
_TINY_PRICE = 1e-6


@dataclass(frozen=True)
class CostLp:
    """The linear program: items to assign to types of node, at the least price."""

    #: [item, resource], and how many there are of each item.
    request: Floats
    count: Floats
    #: [type, resource]. Infinite where not limited.
    capacity: Floats
    price: Floats
    #: [type]. Infinite where any number can be had.
    limit: Floats
    #: [item, type]
    eligible: NDArray[np.bool_]

    def with_types(self, types: NDArray[np.int64] | NDArray[np.bool_]) -> "CostLp":
        return replace(
            self,
            capacity=self.capacity[types],
            price=self.price[types],
            limit=self.limit[types],
            eligible=self.eligible[:, types],
        )

    def placeable(self) -> "CostLp":
        """Without the items that no type holds."""
        held = self.eligible.any(axis=1) & (self.count > 0)
        return replace(
            self, request=self.request[held], count=self.count[held], eligible=self.eligible[held]
        )


@dataclass(frozen=True)
class _Solution:
    nodes: Floats
    bound: float
    #: [type, resource]: what one unit is worth.
    unit_prices: Floats


def lower_bound(lp: CostLp, *, whole_nodes: bool = True) -> float:
    """The least that the placeable items can cost. Without `whole_nodes` it varies smoothly."""
    lp = lp.placeable()
    lp = lp.with_types(undominated(lp))
    if not len(lp.count):
        return 0.0
    bound = _priced_bound(lp, _solve(_merged(lp, _MAX_LINEAR_CELLS)).unit_prices)
    # Merging pods that could go to different types would restrict them, and spoil the bound.
    exact = _merged(lp, None)
    if whole_nodes and exact.eligible.sum() <= _MAX_EXACT_CELLS:
        bound = max(bound, _solve(exact, integer=True).bound)
    free = float(np.minimum(lp.limit, lp.count.sum())[lp.price == 0].sum())
    return max(0.0, bound - _TINY_PRICE * free)


def cheapest_mix(lp: CostLp, types: Longs, slack: float = 0.0) -> Longs:
    """Whole nodes of each type, using only `types`, with `slack` left for imperfect packing."""
    nodes = np.zeros(len(lp.price), np.int64)
    short = lp.with_types(types).placeable()
    if len(short.count):
        short = _merged(short, _MAX_MIX_CELLS)
        inflated = replace(short, count=short.count * (1 + slack))
        nodes[types] = _solve(inflated, integer=True).nodes.round()
    return nodes


def fluid_mix(lp: CostLp, types: Longs) -> Floats:
    """The nodes of each type at the linear optimum, using only `types`."""
    nodes = np.zeros(len(lp.price))
    short = lp.with_types(types).placeable()
    if len(short.count):
        nodes[types] = _solve(_merged(short, _MAX_LINEAR_CELLS)).nodes.round(6)
    return nodes


def shortlist(lp: CostLp) -> Longs:
    """The types that the linear optimum uses, those close to it, and small ones to round with."""
    lp = lp.placeable()
    types = undominated(lp)
    return types[_promising(lp.with_types(types))]


def undominated(lp: CostLp) -> Longs:
    """The types for which no other is as cheap, as large and open to the same items."""
    needed = lp.request.any(axis=0)
    capacity = lp.capacity[:, needed]
    holds = np.packbits(np.unique(lp.eligible, axis=0), axis=0).T
    kept: list[int] = []
    for candidate in np.lexsort((*-capacity.T, lp.price)).tolist():
        rivals = [each for each in kept if lp.limit[each] == np.inf]
        larger = (capacity[rivals] >= capacity[candidate]).all(axis=1)
        as_open = ~(holds[candidate] & ~holds[rivals]).any(axis=1)
        if holds[candidate].any() and not (larger & as_open).any():
            kept.append(candidate)
    return np.array(sorted(kept), np.int64)


def _promising(lp: CostLp) -> Longs:
    if len(lp.price) <= _SHORTLIST:
        return np.arange(len(lp.price))
    merged = _merged(lp, _MAX_LINEAR_CELLS)
    solution = _solve(merged)
    chosen = set(np.flatnonzero(solution.nodes > 1e-6).tolist())
    chosen |= set(np.flatnonzero(lp.price == 0).tolist())
    # A type's merit is the most that a node of it could hold, at the items' marginal costs.
    marginal = _item_costs(merged, solution.unit_prices)
    loss = [lp.price[each] - _best_load(merged, marginal, each) for each in range(len(lp.price))]
    chosen |= set(np.argsort(loss, kind="stable")[:_SHORTLIST].tolist())
    cheapest = np.where(merged.eligible, lp.price, np.inf).argmin(axis=1)
    chosen |= set(cheapest[~merged.eligible[:, sorted(chosen)].any(axis=1)].tolist())
    return np.array(sorted(chosen), np.int64)


def _best_load(lp: CostLp, values: Floats, node_type: int) -> float:
    """The value of a node that is filled with the items most valuable for the room they take."""
    held = lp.eligible[:, node_type]
    shares = lp.request[held] / np.maximum(lp.capacity[node_type], 1)
    room, total = np.ones(shares.shape[1]), 0.0
    density = values[held] / np.maximum(shares.max(axis=1), 1e-12)
    for item in np.argsort(-density, kind="stable").tolist():
        copies = min((room / np.maximum(shares[item], 1e-12)).min(), lp.count[held][item])
        total += copies * values[held][item]
        room = room - copies * shares[item]
        if room.min() < 1e-9:
            break
    return total


def _item_costs(lp: CostLp, unit_prices: Floats) -> Floats:
    costs = np.where(lp.eligible, lp.request @ unit_prices.T, np.inf)
    return np.asarray(costs.min(axis=1))


def _priced_bound(lp: CostLp, unit_prices: Floats) -> float:
    """Weak duality, on the exact items. It holds for any unit prices, however they were found."""
    capacity = np.where(np.isinf(lp.capacity), 0, lp.capacity)
    worth, price = (unit_prices * capacity).sum(axis=1), np.maximum(lp.price, _TINY_PRICE)
    unlimited = np.isinf(lp.limit)
    # A type that the optimum leaves unused may have no prices. Any split of its price is valid.
    even = 1 / np.maximum(capacity, 1) * (capacity > 0) * lp.request.any(axis=0)
    unit_prices = np.where((unlimited & (worth <= 0))[:, None], even, unit_prices)
    worth = (unit_prices * capacity).sum(axis=1)
    scale = np.where(unlimited, price / np.maximum(worth, 1e-12), 1)
    surplus = np.maximum(worth - price, 0)[~unlimited] @ lp.limit[~unlimited]
    return float(lp.count @ _item_costs(lp, unit_prices * scale[:, None]) - surplus)


def _merged(lp: CostLp, max_cells: int | None) -> CostLp:
    """Items of like proportions and eligibility added up, more coarsely until few enough remain.

    With None, only items that have a single type to go to are added up, which changes nothing.
    """
    choice = lp.eligible.sum(axis=1, keepdims=True) > 1
    _, eligibility = np.unique(np.packbits(lp.eligible, axis=1), axis=0, return_inverse=True)
    relative = lp.request / np.maximum(lp.count @ lp.request, 1)
    direction = relative / np.maximum(relative.sum(axis=1, keepdims=True), 1e-300)
    keys = [lp.request * choice]
    if max_cells is not None:
        keys += [(direction * steps).round() * choice for steps in (64, 16, 8, 4, 2, 0)]
    for key in keys:
        table = np.column_stack([eligibility.ravel(), key])
        _, first, group = np.unique(table, axis=0, return_index=True, return_inverse=True)
        if max_cells is None or lp.eligible[first].sum() <= max_cells:
            break
    request = np.zeros((len(first), lp.request.shape[1]))
    np.add.at(request, group.ravel(), lp.request * lp.count[:, None])
    return replace(lp, request=request, count=np.ones(len(first)), eligible=lp.eligible[first])


def _solve(lp: CostLp, *, integer: bool = False) -> _Solution:
    """Minimise the price of the nodes. What limited types cannot hold costs a high penalty.

    Rows: each item is assigned in full, then each type's use of each resource, in nodes.
    """
    items, types, resources = len(lp.count), *lp.capacity.shape
    price = np.maximum(lp.price, _TINY_PRICE)
    per_node = 1 / np.maximum(lp.capacity, 1)
    item, node_type = np.nonzero(lp.eligible)
    load = lp.request[item] * lp.count[item, None] * per_node[node_type]
    type_rows = items + np.arange(types * resources).reshape(types, resources)
    penalty = np.zeros(items)
    np.maximum.at(penalty, item, 100 * price.max() * np.maximum(load.sum(axis=1), 1))

    solver = highspy.Highs()
    solver.silent()
    solver.setOptionValue("mip_max_nodes", _MAX_BRANCHES)
    solver.setOptionValue("mip_rel_gap", 1e-3)
    lower = np.concatenate([np.ones(items), np.full(types * resources, -np.inf)])
    upper = np.concatenate([np.ones(items), np.zeros(types * resources)])
    solver.addRows(len(lower), lower, upper, 0, [], [], [])
    _add_columns(solver, price, lp.limit, type_rows, -np.ones(type_rows.shape))
    rows = np.column_stack([item, type_rows[node_type]])
    values = np.column_stack([np.ones(len(item)), load])
    _add_columns(solver, np.zeros(len(item)), np.ones(len(item)), rows, values)
    _add_columns(solver, penalty, np.ones(items), np.arange(items)[:, None], np.ones((items, 1)))
    if integer:
        whole = np.full(types, highspy.HighsVarType.kInteger)
        solver.changeColsIntegrality(types, np.arange(types, dtype=np.int32), whole)
    solver.run()

    solution, info = solver.getSolution(), solver.getInfo()
    if not solution.value_valid or not (integer or solution.dual_valid):
        status = solver.modelStatusToString(solver.getModelStatus())
        raise TonnageError(f"HiGHS found no mix of node types ({status})")
    columns = np.array(solution.col_value)
    duals = np.zeros(len(lower)) if integer else np.array(solution.row_dual)
    bound = info.mip_dual_bound if integer else info.objective_function_value
    if columns[-items:].max() > 1e-6:
        bound = 0.0
    return _Solution(columns[:types], bound, np.maximum(-duals[type_rows], 0) * per_node)


def _add_columns(
    solver: highspy.Highs, cost: Floats, upper: Floats, rows: Longs, values: Floats
) -> None:
    """`rows` and `values` are [column, entry]."""
    nonzero = values != 0
    starts = np.cumsum(nonzero.sum(axis=1)) - nonzero.sum(axis=1)
    entries = starts.astype(np.int32), rows[nonzero].astype(np.int32), values[nonzero]
    solver.addCols(len(cost), cost, np.zeros(len(cost)), upper, int(nonzero.sum()), *entries)
