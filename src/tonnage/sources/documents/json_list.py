"""A large JSON list, in which an item that nearly repeats the one before it is never parsed."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from tonnage.engine import json_items
from tonnage.engine.json_items import COLUMN, COPY, IGNORED, ORIGINAL, SAME, Items, PathAutomaton
from tonnage.model.origin import Origin, Steps
from tonnage.sources.documents.document import Copies, Document, Likeness, StringPath
from tonnage.sources.documents.json_document import JsonDocument, JsonLines, json_document
from tonnage.sources.files import Content

_ITEMS = re.compile(rb'[{,]\s*"items"\s*:\s*\[')
_HEAD_BYTES = 2**16
_BATCH_ITEMS = 8192
#: Of one item. Further strings may not vary, and further keys are checked by parsing.
_MAX_STRINGS, _MAX_OPEN_KEYS = 4096, 1024
_validate = msgspec.json.Decoder(msgspec.Raw).decode


class _Scan(NamedTuple):
    """By item."""

    starts: list[int]
    ends: list[int]
    kinds: list[int]
    columns: list[list[str]]


def scanned_list(content: Content, file: str, line: int, likeness: Likeness) -> Document | None:
    """None unless the content is one valid object, whose `items` are objects."""
    opening = _ITEMS.search(content, 0, _HEAD_BYTES)
    if opening is None:
        return None
    head = content[: opening.end()]
    try:
        # Only the top level's list is closed by this.
        _validate(head + b"]}")
        if (scan := _scan(content, len(head), likeness)) is None:
            return None
        rest = json_document(head + content[scan.ends[-1] :], file)
        rest.check_syntax()
        if rest.repeats_a_top_key:
            return None
        text = memoryview(content)
        for start, end, kind in zip(scan.starts, scan.ends, scan.kinds, strict=True):
            if kind != COPY:
                _validate(text[start:end])
    except (msgspec.DecodeError, UnicodeError):
        return None
    return _ScannedList(content, file, line, rest, scan)


def _scan(content: Content, position: int, likeness: Likeness) -> _Scan | None:
    text, paths, width = (
        np.frombuffer(content, np.uint8),
        _automaton(likeness),
        len(likeness.columns),
    )
    items = Items(
        start=np.empty(_BATCH_ITEMS, np.int64),
        end=np.empty(_BATCH_ITEMS, np.int64),
        kind=np.empty(_BATCH_ITEMS, np.uint8),
        values=np.empty(_BATCH_ITEMS * width * (json_items.MAX_VALUE_BYTES + 1), np.uint8),
        filled=np.zeros(2, np.int64),
        strings=np.empty((_MAX_STRINGS, 3), np.int64),
        spans=np.empty((width, 2), np.int64),
        brackets=np.empty((json_items.MAX_DEPTH, 2), np.int64),
        key_hashes=np.empty(_MAX_OPEN_KEYS, np.int64),
    )
    scan = _Scan([], [], [], [[] for _ in range(width)])
    while position != json_items.END_OF_ARRAY:
        position = json_items.scan_items(text, paths, items, position)
        if position == json_items.UNEXPECTED:
            return None
        count, written = items.filled
        scan.starts.extend(items.start[:count].tolist())
        scan.ends.extend(items.end[:count].tolist())
        scan.kinds.extend(items.kind[:count].tolist())
        values = items.values[:written].tobytes().decode().split('"')
        for number, column in enumerate(scan.columns):
            column += values[number:-1:width]
    return scan


def _automaton(likeness: Likeness) -> PathAutomaton:
    """A trie, after one state for each role. What leaves the trie stays in its role's state."""
    roles = dict.fromkeys(map(_spelt, likeness.same), SAME)
    roles |= dict.fromkeys(map(_spelt, likeness.ignored), IGNORED)
    roles |= {_spelt(path): COLUMN + number for number, path in enumerate(likeness.columns)}
    role_of_state = [*range(COLUMN + len(likeness.columns)), IGNORED]
    root = len(role_of_state) - 1
    edges: dict[tuple[int, int], int] = {}
    # In this order a path comes before those that it is the start of.
    for path, role in sorted(roles.items()):
        state = root
        for byte in path:
            if (state, byte) not in edges:
                edges[state, byte] = len(role_of_state)
                role_of_state.append(role_of_state[state])
            state = edges[state, byte]
        role_of_state[state] = role
    following = np.repeat(np.array(role_of_state, np.uint16)[:, None], 256, axis=1)
    following[tuple(np.array(list(edges)).T)] = list(edges.values())
    return PathAutomaton(following, np.array(role_of_state, np.uint8), root)


def _spelt(path: StringPath) -> bytes:
    return "".join([*(f'{key}"' for key in path.keys), path.prefix]).encode()


class _ScannedLines:
    """Finds the lines of all the items. The text is searched only as far as one is cited."""

    def __init__(self, content: Content, first_line: int, scan: _Scan) -> None:
        self._content, self._starts, self._ends = content, scan.starts, scan.ends
        self._first_lines = [first_line + content[: scan.starts[0]].count(b"\n")]
        self._within: dict[int, JsonLines] = {}

    def __call__(self, path: Steps) -> int:
        index, lines = int(path[1]), self._first_lines
        for start, end in itertools.pairwise(self._starts[len(lines) - 1 : index + 1]):
            lines.append(lines[-1] + self._content[start:end].count(b"\n"))
        if index not in self._within:
            text = memoryview(self._content)[self._starts[index] : self._ends[index]]
            self._within[index] = JsonLines(text, lines[index], path[:2])
        return self._within[index](path)


class _ScannedList(JsonDocument):
    __slots__ = ("_lines", "_rest", "_scan")

    def __init__(
        self, content: Content, file: str, line: int, rest: JsonDocument, scan: _Scan
    ) -> None:
        """`rest` is the document without its items."""
        super().__init__(content, Origin(file, 0, (), JsonLines(memoryview(content), line, ())))
        self._rest, self._scan, self._lines = rest, scan, _ScannedLines(content, line, scan)

    @property
    def kind(self) -> str | None:
        return self._rest.kind

    @property
    def api_version(self) -> str:
        return self._rest.api_version

    @property
    def item_count(self) -> int:
        return len(self._scan.kinds)

    def items(self) -> Iterator[Document]:
        return map(self._item, range(self.item_count))

    def items_with_copies(self) -> Iterator[tuple[Document, Copies | None]]:
        kinds, columns = self._scan.kinds, self._scan.columns
        file, lines = self.origin.file, self._lines
        originals = [index for index, kind in enumerate(kinds) if kind != COPY]
        for original, end in itertools.pairwise([*originals, len(kinds)]):
            copies, indexes = None, range(original + 1, end)
            if indexes:
                origins = [Origin(file, 0, ("items", index), lines) for index in indexes]
                values = [each[original + 1 : end] for each in columns]
                copies = Copies(origins, values, map(self._item, indexes))
            yield self._item(original), copies

    def _item(self, index: int) -> Document:
        starts, ends, kinds, _ = self._scan
        origin = Origin(self.origin.file, 0, ("items", index), self._lines)
        text = self._text[starts[index] : ends[index]]
        return JsonDocument(text, origin, has_distinct_keys=kinds[index] in (ORIGINAL, COPY))
