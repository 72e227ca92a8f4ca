"""The arithmetic of quota: what is available, who borrows, and each holder's share."""

import math
from typing import Any

from tonnage.engine.events.state import NONE
from tonnage.engine.kernel import Floats, helper, inline
from tonnage.engine.kueue.state import Quotas


@inline
def _unused_kept(cell: Any) -> Any:
    return max(cell.kept - cell.usage, 0.0)


@inline
def available(quotas: Quotas, holder: int, column: int) -> float:
    """What each ancestor can still give, on top of what is kept below it: the least of those."""
    least, kept = math.inf, 0.0
    while holder != NONE:
        cell = quotas.cells[holder, column]
        least = min(least, kept + cell.limit - cell.usage)
        kept += _unused_kept(cell)
        holder = quotas.holders[holder].parent
    return max(least, 0.0)


@helper
def charge(quotas: Quotas, queue: int, request: Floats, sign: float) -> None:
    """A cohort counts only what its children use beyond what they keep."""
    for column in range(len(request)):
        holder, change = queue, sign * request[column]
        while change != 0 and holder != NONE:
            cell = quotas.cells[holder, column]
            before = max(cell.usage - cell.kept, 0.0)
            cell.usage += change
            change = max(cell.usage - cell.kept, 0.0) - before
            holder = quotas.holders[holder].parent


@helper
def has_quota(quotas: Quotas, queue: int, request: Floats, may_borrow: bool) -> bool:
    for column in range(len(request)):
        cell, amount = quotas.cells[queue, column], request[column]
        if amount > 0 and (
            amount > available(quotas, queue, column)
            or (not may_borrow and cell.usage + amount > cell.quota)
        ):
            return False
    return True


@inline
def lowest_holder(quotas: Quotas, queue: int, column: int, amount: float) -> int:
    """The queue or its lowest cohort that has the amount without borrowing, or else the root."""
    holder = queue
    while quotas.holders[holder].parent != NONE:
        cell = quotas.cells[holder, column]
        if cell.usage + amount <= cell.quota:
            break
        amount -= _unused_kept(cell)
        holder = quotas.holders[holder].parent
    return holder


@inline
def pass_up(quotas: Quotas, holder: int, request: Floats) -> bool:
    """Whether the holder has all of the request unborrowed. Leaves what its parent must find."""
    unborrowed = True
    for column in range(len(request)):
        cell = quotas.cells[holder, column]
        unborrowed &= request[column] == 0 or cell.usage + request[column] <= cell.quota
        request[column] = max(request[column] - _unused_kept(cell), 0.0)
    return unborrowed


@inline
def borrows_any(quotas: Quotas, holder: int, columns: Floats) -> bool:
    borrows = False
    for column in range(len(columns)):
        cell = quotas.cells[holder, column]
        borrows |= (columns[column] > 0) & (cell.usage > cell.quota)
    return borrows


@helper
def share_of(quotas: Quotas, holder: int) -> float:
    """The most that it borrows of any resource, in thousandths of what there is, by its weight."""
    resources, largest = quotas.lendable.shape[1], 0.0
    for resource in range(resources):
        borrowed = 0.0
        for column in range(resource, quotas.cells.shape[1], resources):
            cell = quotas.cells[holder, column]
            borrowed += max(cell.usage - cell.quota, 0.0)
        if quotas.lendable[holder, resource] > 0:
            largest = max(largest, borrowed * 1000 / quotas.lendable[holder, resource])
    return largest / quotas.holders[holder].weight  # type: ignore[no-any-return]


@inline
def borrowed_at(quotas: Quotas, holder: int, resource: int, share: float) -> float:
    """With more than this borrowed, its share is higher. The margin covers rounding."""
    exact = share * quotas.holders[holder].weight * quotas.lendable[holder, resource] / 1000
    return exact * (1 + 1e-9)  # type: ignore[no-any-return]


@helper
def highest_rival_share(quotas: Quotas, holder: int) -> float:
    """Of the other children of its parent."""
    highest, parent = 0.0, quotas.holders[holder].parent
    for index in range(quotas.holders[quotas.holders[holder].root].first, parent):
        if index != holder and quotas.holders[index].parent == parent:
            highest = max(highest, share_of(quotas, index))
    return highest
