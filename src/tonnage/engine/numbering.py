"""Gives each row the number of its series, and brings the rows of a series together."""

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.kernel import Ints, Longs, kernel

Hashes = NDArray[np.uint64]

#: In a slot of the hash table that holds nothing yet.
FREE = -2

# Unsigned indexes spare Numba's check for those that count from the end.
_at = np.uint64


@kernel
def look_up(hashes: Hashes, known: Hashes, known_numbers: Ints, numbers: Ints) -> int:
    """Fill `numbers` from a hash table, with `FREE` where it lacks a hash. Returns how often."""
    mask, missing = _at(len(known) - 1), 0
    for row in range(len(hashes)):
        slot = hashes[row] & mask
        while known[slot] != hashes[row] and known_numbers[slot] != FREE:
            slot = (slot + _at(1)) & mask
        numbers[row] = known_numbers[slot]
        missing += known_numbers[slot] == FREE
    return missing


@kernel
def insert(hashes: Hashes, numbers: Ints, known: Hashes, known_numbers: Ints) -> None:
    """The table must lack the hashes, have room for them, and a power of two for its length."""
    mask = _at(len(known) - 1)
    for row in range(len(hashes)):
        slot = hashes[row] & mask
        while known_numbers[slot] != FREE:
            slot = (slot + _at(1)) & mask
        known[slot], known_numbers[slot] = hashes[row], numbers[row]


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
