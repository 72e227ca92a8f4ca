"""Splits a JSON array into objects, and finds those that are copies of an earlier one.

A copy has the bytes of its original, except inside strings that may vary. So comparing bytes
proves it valid and tells all that is new in it, many times faster than parsing would. Originals
are not validated here, and any bytes at all are safe to scan.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.kernel import Flags, Longs, helper, inline, kernel

#: What a string is to a copy: the same as in the original, of no interest, or `COLUMN + n`.
SAME, IGNORED, COLUMN = 0, 1, 2
#: An item is an original, a copy of the latest original, or an object that may repeat a key.
ORIGINAL, COPY, DOUBTFUL = 0, 1, 2
#: In place of a position.
END_OF_ARRAY, UNEXPECTED = -1, -2
MAX_VALUE_BYTES = 255
MAX_DEPTH = 128

_QUOTE, _COMMA, _BACKSLASH, _SPACE, _TILDE = b'",\\ ~'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY, _CLOSE_ARRAY = b"{}[]"
_TAB, _LINE_FEED, _RETURN = b"\t\n\r"
_BLOCK = 64
_IN_ARRAY = -1


class PathAutomaton(NamedTuple):
    """Reads the keys that lead to a string, each with its closing quote, and then the string."""

    #: [state, byte]
    following: NDArray[np.uint16]
    #: [state]: `SAME`, `IGNORED` or a column.
    role: Flags
    root: int


class Items(NamedTuple):
    """What a scan finds, and its space to work in."""

    #: [item]
    start: Longs
    end: Longs
    kind: Flags
    #: Each item's columns, each ended by a quote. One is empty unless it differs in a copy.
    values: Flags
    #: [2]: how many items and bytes of `values` there are.
    filled: Longs
    #: [string, 3]: the start, end and role of those of the original that may vary.
    strings: Longs
    #: [column, 2]: the start and end of the present item's values.
    spans: Longs
    #: [depth, 2]: the state at each open bracket, and where its keys start in `key_hashes`.
    brackets: Longs
    key_hashes: Longs


@inline
def _byte(text: Flags, position: int) -> int:
    # Unsigned, so that indexing needs no test for a negative index.
    return np.int64(text[np.uint64(position)])  # type: ignore[return-value]


@helper
def _after_blanks(text: Flags, position: int) -> int:
    while position < len(text):
        byte = _byte(text, position)
        if (byte != _SPACE) & (byte != _LINE_FEED) & (byte != _TAB) & (byte != _RETURN):
            break
        position += 1
    return position


@helper
def _scan_original(
    text: Flags, paths: PathAutomaton, items: Items, position: int
) -> tuple[int, int]:
    """The object's end, and how many of its strings may vary: -1 if it may repeat a key."""
    following, strings = paths.following, items.strings
    brackets, hashes = items.brackets, items.key_hashes
    depth, keys, found, state, is_key, doubtful = -1, 0, 0, paths.root, False, False
    while position < len(text):
        byte = _byte(text, position)
        position += 1
        if byte == _QUOTE:
            start, reached, hashed = position, state, 0
            while position < len(text) and _byte(text, position) != _QUOTE:
                byte = _byte(text, position)
                reached, hashed = following[reached, byte], hashed * 33 + byte
                position += 1
                if byte == _BACKSLASH:
                    # An escape can spell a key in a second way.
                    position, doubtful = position + 1, doubtful | is_key
            if is_key:
                for earlier in range(brackets[depth, 1], keys):
                    doubtful |= hashes[earlier] == hashed
                doubtful |= keys == len(hashes) - 1
                hashes[keys], keys = hashed, keys + (not doubtful)
                state, is_key = following[reached, _QUOTE], False
            elif paths.role[reached] != SAME and found < len(strings):
                strings[found, 0], strings[found, 1] = start, position
                strings[found, 2], found = paths.role[reached], found + 1
            position += 1
        elif byte == _COMMA:
            state, is_key = brackets[depth, 0], brackets[depth, 1] != _IN_ARRAY
        elif (byte == _OPEN_OBJECT) | (byte == _OPEN_ARRAY):
            depth, is_key = depth + 1, byte == _OPEN_OBJECT
            if depth == MAX_DEPTH:
                break
            brackets[depth, 0], brackets[depth, 1] = state, keys if is_key else _IN_ARRAY
        elif (byte == _CLOSE_OBJECT) | (byte == _CLOSE_ARRAY):
            if depth == 0:
                return position, -1 if doubtful else found
            keys = keys if brackets[depth, 1] == _IN_ARRAY else brackets[depth, 1]
            depth, is_key = depth - 1, False
    return UNEXPECTED, -1


@inline
def _common_length(text: Flags, one: int, other: int, most: int) -> int:
    length = 0
    while length + _BLOCK <= most:
        different = np.uint8(0)
        for step in range(length, length + _BLOCK):
            different = np.uint8(
                different | text[np.uint64(one + step)] ^ text[np.uint64(other + step)]
            )
        if different:
            break
        length += _BLOCK
    while length < most and _byte(text, one + length) == _byte(text, other + length):
        length += 1
    return length


@helper
def _scan_copy(text: Flags, items: Items, original: int, varying: int, position: int) -> int:
    """The end of the item if it is a copy, with its columns in `spans`. Otherwise `UNEXPECTED`."""
    strings, spans = items.strings, items.spans
    there, end, string = items.start[original], items.end[original], 0
    while True:
        length = _common_length(text, there, position, min(end - there, len(text) - position))
        there, position = there + length, position + length
        if there == end:
            return position
        while string < varying and strings[string, 1] < there:
            string += 1
        if string == varying or there < strings[string, 0]:
            return UNEXPECTED
        start = position - (there - strings[string, 0])
        position = start
        # Only plain ASCII is valid as it stands.
        while position < len(text) and _byte(text, position) != _QUOTE:
            byte = _byte(text, position)
            if (byte < _SPACE) | (byte > _TILDE) | (byte == _BACKSLASH):
                return UNEXPECTED
            position += 1
        column = strings[string, 2] - COLUMN
        if column >= 0:
            is_empty = (strings[string, 0] == strings[string, 1]) | (position == start)
            if is_empty | (spans[column, 1] > 0) | (position - start > MAX_VALUE_BYTES):
                return UNEXPECTED
            spans[column, 0], spans[column, 1] = start, position
        there, string = strings[string, 1], string + 1


@kernel
def scan_items(text: Flags, paths: PathAutomaton, items: Items, position: int) -> int:
    """Fill `items` with the objects from `position` on, and return where the next one starts."""
    # Were they literals, `_scan_copy` would be compiled twice.
    original, varying = int(np.int64(0)), int(np.int64(-1))
    written, spans = 0, items.spans
    for item in range(len(items.kind)):
        position = _after_blanks(text, position)
        if position == len(text) or _byte(text, position) != _OPEN_OBJECT:
            return UNEXPECTED
        for column in range(len(spans)):
            spans[column, 0] = spans[column, 1] = 0
        end = _scan_copy(text, items, original, varying, position) if varying >= 0 else UNEXPECTED
        items.kind[item] = COPY
        if end == UNEXPECTED:
            end, varying = _scan_original(text, paths, items, position)
            original, items.kind[item] = item, ORIGINAL if varying >= 0 else DOUBTFUL
            if end == UNEXPECTED:
                return UNEXPECTED
        for column in range(len(spans)):
            for source in range(spans[column, 0], spans[column, 1] if original < item else 0):
                items.values[written], written = text[source], written + 1
            items.values[written], written = _QUOTE, written + 1
        items.start[item], items.end[item] = position, end
        items.filled[0], items.filled[1] = item + 1, written
        position = _after_blanks(text, end)
        if position == len(text) or _byte(text, position) != _COMMA:
            is_closed = position < len(text) and _byte(text, position) == _CLOSE_ARRAY
            return END_OF_ARRAY if is_closed else UNEXPECTED
        position += 1
    return position
