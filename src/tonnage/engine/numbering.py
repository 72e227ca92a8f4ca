"""Gives each row the number of its series, and brings the rows of a series together."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.kernel import Ints, Longs, inline, kernel

Hashes = NDArray[np.uint64]

#: In place of the number of a hash that is not known.
UNKNOWN = -2

# Unsigned indexes spare Numba's check for those that count from the end.
_at = np.uint64


class HashTable(NamedTuple):
    #: [entry], in the order that they came.
    hashes: Hashes
    numbers: Ints
    #: An entry, or -1. Its length is a power of two, and above that of the entries.
    slots: Ints


@inline
def _slot(table: HashTable, wanted: np.uint64) -> np.uint64:
    """The slot that has the hash, or the free one where it belongs."""
    mask = _at(len(table.slots) - 1)
    slot = wanted & mask
    while table.slots[slot] >= 0 and table.hashes[table.slots[slot]] != wanted:
        slot = (slot + _at(1)) & mask
    return slot


@kernel
def look_up(table: HashTable, hashes: Hashes, numbers: Ints) -> int:
    """Fill `numbers`, and return how many of them are `UNKNOWN`."""
    entry, number, unknown = -1, UNKNOWN, 0
    for row in range(len(hashes)):
        if row == 0 or hashes[row] != hashes[_at(row - 1)]:
            # Rows sorted by time tend to go through the series in the same order again and again.
            entry += 1
            if entry == len(table.hashes) or table.hashes[_at(entry)] != hashes[row]:
                entry = table.slots[_slot(table, hashes[row])]
            number = table.numbers[_at(entry)] if entry >= 0 else UNKNOWN
        numbers[row] = number
        unknown += number == UNKNOWN
    return unknown


@kernel
def fill_slots(table: HashTable, first_entry: int) -> None:
    for entry in range(first_entry, len(table.hashes)):
        table.slots[_slot(table, table.hashes[entry])] = entry


@kernel
def sort_numbers(numbers: Ints, ends: Ints, order: Ints) -> None:
    """A stable counting sort, in place. `order` gets each row's old place. `ends` starts as 0."""
    for row in range(len(numbers)):
        ends[np.uint32(numbers[row])] += 1
    start = 0
    for number in range(len(ends)):
        ends[number], start = start, start + ends[number]
    for row in range(len(numbers)):
        own = np.uint32(numbers[row])
        order[np.uint32(ends[own])] = row
        ends[own] += 1
    start = 0
    for number in range(len(ends)):
        for row in range(start, ends[number]):
            numbers[_at(row)] = number
        start = ends[number]


@kernel
def gather(column: Longs, order: Ints, into: Longs) -> None:
    """Twice as fast as `np.take`, which checks each index."""
    for row in range(len(order)):
        into[row] = column[np.uint32(order[row])]
