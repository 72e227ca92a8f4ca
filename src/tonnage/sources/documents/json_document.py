"""A JSON document that stays as bytes, and finds its lines only when one is cited."""

import functools
import re
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from tonnage.errors import InputError
from tonnage.model.origin import Origin, Steps
from tonnage.sources.documents.document import Document
from tonnage.sources.documents.yaml_tree import parse_yaml
from tonnage.sources.files import Content

T = TypeVar("T")

# kubectl and the API server both write the kind first or second, which saves a scan of the rest.
_LEADING_KIND = re.compile(rb'\{\s*(?:"apiVersion":\s*"[^"]*",\s*)?"kind":\s*"(\w+)"')


class _Envelope(msgspec.Struct):
    kind: str | None = None
    items: list[msgspec.Raw] | None = None


@functools.cache
def _decoder(shape: type[T]) -> msgspec.json.Decoder[T]:
    return msgspec.json.Decoder(shape)


class _LineIndex:
    """The line at a position of a buffer. Line ends are counted only as far as one is asked for."""

    _STEP = 2**14

    def __init__(self, buffer: Content, start: int, line: int) -> None:
        self._buffer, self._start = buffer, start
        #: The line at every `_STEP` bytes from `start`.
        self._lines = [line]

    def line_at(self, position: int) -> int:
        buffer, lines, step = self._buffer, self._lines, (position - self._start) // self._STEP
        while len(lines) <= step:
            end = self._start + len(lines) * self._STEP
            lines.append(lines[-1] + buffer[end - self._STEP : end].count(b"\n"))
        return lines[step] + buffer[self._start + step * self._STEP : position].count(b"\n")


class _JsonLines:
    """Finds lines in a stretch of JSON, by parsing it as YAML the first time that one is cited."""

    __slots__ = ("_depth", "_index", "_start", "_text", "_tree")

    def __init__(self, text: memoryview, index: _LineIndex, start: int, depth: int) -> None:
        self._text = text
        self._index = index
        self._start = start
        self._depth = depth

    @property
    def _first_line(self) -> int:
        return self._index.line_at(self._start)

    def __call__(self, path: Steps) -> int:
        if len(path) == self._depth:
            return self._first_line
        if not hasattr(self, "_tree"):
            # YAML allows neither tabs as indentation nor surrogate pairs as escapes.
            text = str(self._text, "utf-8", "replace").replace("\t", " ").replace("\\u", "\\\\")
            try:
                self._tree = parse_yaml(text, "", self._first_line)
            except InputError:
                return self._first_line
        return self._tree.find_line(path[self._depth :])


class JsonDocument(Document):
    """Stays as bytes until it is decoded, so that unused fields of a large dump cost nothing."""

    __slots__ = ("_buffer", "_data", "_envelope", "_index", "_start", "_text", "origin")
    _envelope: _Envelope

    def __init__(
        self, buffer: Content, start: int, end: int, line: int | _LineIndex, origin: Origin
    ) -> None:
        self._buffer = buffer
        self._start = start
        self._text = memoryview(buffer)[start:end]
        self._index = _LineIndex(buffer, start, line) if isinstance(line, int) else line
        lines = _JsonLines(self._text, self._index, start, len(origin.path))
        self.origin = Origin(origin.file, origin.document, origin.path, lines)

    def check_syntax(self) -> None:
        """Raise `msgspec.DecodeError` unless this is exactly one JSON value."""
        try:
            self._envelope = _decoder(_Envelope).decode(self._text)
        except msgspec.ValidationError:
            _decoder(msgspec.Raw).decode(self._text)
            self._envelope = _Envelope()

    @property
    def data(self) -> Any:
        if not hasattr(self, "_data"):
            try:
                self._data = msgspec.json.decode(self._text)
            except (msgspec.DecodeError, UnicodeError) as error:
                raise self.origin.error(f"not valid JSON: {error}") from error
        return self._data

    @property
    def kind(self) -> str | None:
        if leading := _LEADING_KIND.match(self._text):
            return leading[1].decode()
        return self._checked_envelope().kind

    def _checked_envelope(self) -> _Envelope:
        if not hasattr(self, "_envelope"):
            try:
                self.check_syntax()
            except (msgspec.DecodeError, UnicodeError) as error:
                raise self.origin.error(f"not valid JSON: {error}") from error
        return self._envelope

    def items(self) -> Iterator[Document] | None:
        items = self._checked_envelope().items
        return None if items is None else self._located(items)

    def _located(self, items: list[msgspec.Raw]) -> Iterator[Document]:
        buffer, searched_from = self._buffer, self._start
        file, document, path = self.origin.file, self.origin.document, self.origin.path
        for index, item in enumerate(items):
            # Only a comma and blanks come between items, so the first byte usually finds the next.
            start = buffer.find(memoryview(item)[:1], searched_from)
            if buffer[start : start + len(item)] != bytes(item):
                start = buffer.find(item, searched_from)
            searched_from = start + len(item)
            origin = Origin(file, document, (*path, "items", index))
            yield JsonDocument(buffer, start, searched_from, self._index, origin)

    def glance(self, shape: type[T]) -> T | None:
        try:
            return _decoder(shape).decode(self._text)  # type: ignore[arg-type, no-any-return]
        except (msgspec.DecodeError, UnicodeError):
            return None

    def decode(self, shape: type[T]) -> T:
        decoded = self.glance(shape)
        return super().decode(shape) if decoded is None else decoded
