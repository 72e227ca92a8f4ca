"""A JSON document that stays as bytes, and finds its lines only when one is cited."""

import functools
import json
import mmap
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar, cast

import msgspec

from tonnage.errors import InputError
from tonnage.model.origin import Origin, Steps
from tonnage.sources.documents.document import CheckedTwins, Document, RepeatedKeyError
from tonnage.sources.documents.yaml_tree import Tree, parse_yaml
from tonnage.sources.files import Content

T = TypeVar("T")

# kubectl and the API server both write the kind first or second, which saves a scan of the rest.
_LEADING = re.compile(
    rb'\{\s*(?:"apiVersion":\s*"([\w./-]*)",\s*)?"kind":\s*"(\w+)"'
    rb'(?:,\s*"apiVersion":\s*"([\w./-]*)")?'
)


class _Versioned(msgspec.Struct, rename="camel"):
    api_version: str = ""


class _Envelope(NamedTuple):
    """What the top level of a document says."""

    kind: str | None = None
    items: list[msgspec.Raw] | None = None
    repeats_a_key: bool = False


class _Key:
    """A key that is equal to no other, so that a decoded mapping keeps the repeated ones."""

    def __init__(self, _: type, name: str) -> None:
        self.name = name


_TOP_LEVEL = msgspec.json.Decoder(
    dict[_Key, list[msgspec.Raw] | dict[str, msgspec.Raw] | str | float | bool | None],
    dec_hook=_Key,
)
_encode = msgspec.json.Encoder().encode


@functools.cache
def _decoder(shape: type[T]) -> msgspec.json.Decoder[T]:
    return msgspec.json.Decoder(shape)


class _ItemLines:
    """The first line of each item of a list. The text is searched only as far as one is cited."""

    def __init__(self, text: memoryview, items: list[msgspec.Raw], origin: Origin) -> None:
        self._text = text
        self._items = items
        self._origin = origin
        self._lines: list[int] = []
        self._start = self._end = 0

    @functools.cached_property
    def _buffer(self) -> Content:
        whole = self._text.obj
        is_whole = isinstance(whole, bytes | mmap.mmap) and len(whole) == len(self._text)
        return cast(Content, whole) if is_whole else bytes(self._text)

    def line(self, index: int) -> int:
        buffer, lines = self._buffer, self._lines
        for item in map(bytes, self._items[len(lines) : index + 1]):
            # Only a comma and blanks come between items, so the first byte usually finds the next.
            start = buffer.find(item[:1], self._end)
            if buffer[start : start + len(item)] != item:
                start = buffer.find(item, self._end)
            line = lines[-1] if lines else self._origin.line or 1
            lines.append(line + buffer[self._start : start].count(b"\n"))
            self._start, self._end = start, start + len(item)
        return lines[index]


class JsonLines:
    """Finds lines in a stretch of JSON, by parsing it as YAML the first time that one is cited."""

    __slots__ = ("_path", "_start", "_text", "_tree")

    def __init__(self, text: memoryview, start: int | _ItemLines, path: Steps) -> None:
        self._text = text
        self._start = start
        self._path = path

    def __call__(self, path: Steps) -> int:
        start, steps = self._start, path[len(self._path) :]
        first_line = start if isinstance(start, int) else start.line(int(self._path[-1]))
        if not steps:
            return first_line
        if not hasattr(self, "_tree"):
            try:
                self._tree = _as_yaml(self._text, "", first_line)
            except InputError:
                return first_line
        return self._tree.find_line(steps)


def _as_yaml(text: memoryview, file: str, first_line: int) -> Tree:
    # YAML allows neither tabs as indentation nor surrogate pairs as escapes.
    fitted = str(text, "utf-8", "replace").replace("\t", " ").replace("\\u", "\\\\")
    return parse_yaml(fitted, file, first_line)


def _repeated_key(text: memoryview) -> str | None:
    """The first key with two values. The standard parser is slow, but shows every pair."""
    repeated: list[str] = []

    def as_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = dict(pairs)
        if len(mapping) < len(pairs):
            repeated.extend(key for key, value in pairs if mapping[key] != value)
        return mapping

    json.loads(str(text, "utf-8", "replace"), object_pairs_hook=as_dict, parse_int=float)
    return next(iter(repeated), None)


class JsonDocument(Document):
    """JSON that stays as bytes until it is decoded, so that a dump's unused fields cost little."""

    __slots__ = ("_checked", "_colons", "_data", "_envelope", "_leading", "_text", "origin")
    _envelope: _Envelope

    def __init__(
        self, text: Content | memoryview, origin: Origin, *, has_distinct_keys: bool = False
    ) -> None:
        self._text = memoryview(text)
        self._checked = has_distinct_keys
        self._leading = _LEADING.match(self._text)
        self.origin = origin

    def check_syntax(self) -> None:
        """Raise `msgspec.DecodeError` unless this is exactly one JSON value."""
        try:
            pairs = _TOP_LEVEL.decode(self._text)
        except msgspec.ValidationError:
            _decoder(msgspec.Raw).decode(self._text)
            pairs = {}
        values = {key.name: value for key, value in pairs.items()}
        kind, items = values.get("kind"), values.get("items")
        self._envelope = _Envelope(
            kind if isinstance(kind, str) else None,
            items if isinstance(items, list) else None,
            len(values) < len(pairs),
        )

    @property
    def repeats_a_top_key(self) -> bool:
        """Known after `check_syntax`."""
        return self._envelope.repeats_a_key

    def check_keys(self, twins: CheckedTwins | None = None) -> None:
        if twins is None or self._checked:
            self._check_own_keys()
        elif len(self._text) not in twins.lengths:
            if self._colon_count() not in twins.colons:
                self._check_own_keys()
            twins.lengths.add(len(self._text))
            twins.colons.add(self._colon_count())

    def _check_own_keys(self) -> None:
        if self._checked:
            return
        if hasattr(self, "_envelope") and self._envelope.items is not None:
            # Each item is checked when it is read.
            self._checked_envelope()
        else:
            self._parsed()

    def _colon_count(self) -> int:
        if not hasattr(self, "_colons"):
            self._colons: int = bytes(self._text).count(b":")
        return self._colons

    def _parsed(self) -> Any:
        try:
            data = msgspec.json.decode(self._text)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise self.origin.error(f"not valid JSON: {error}") from error
        # Written out again, data that has lost a key has fewer colons than its text.
        if not self._checked and _encode(data).count(b":") != self._colon_count():
            self._refuse_repeated_key()
        self._checked = True
        return data

    def _refuse_repeated_key(self) -> None:
        if (key := _repeated_key(self._text)) is None:
            return
        file, line = self.origin.file, self.origin.line or 1
        try:
            _as_yaml(self._text, file, line)
        except RepeatedKeyError as error:
            key, line = error.key, error.line or line
        except InputError:
            pass  # The document's first line will have to do.
        raise RepeatedKeyError(key, "keep one, or merge them", file, line)

    @property
    def data(self) -> Any:
        if not hasattr(self, "_data"):
            self._data = self._parsed()
        return self._data

    @property
    def kind(self) -> str | None:
        if self._leading:
            return self._leading[2].decode()
        return self._checked_envelope().kind

    @property
    def api_version(self) -> str:
        if self._leading and (version := self._leading[1] or self._leading[3]):
            return version.decode()
        return (self.glance(_Versioned) or _Versioned()).api_version

    def _checked_envelope(self) -> _Envelope:
        if not hasattr(self, "_envelope"):
            try:
                self.check_syntax()
            except (msgspec.DecodeError, UnicodeError) as error:
                raise self.origin.error(f"not valid JSON: {error}") from error
        if self._envelope.repeats_a_key:
            self._refuse_repeated_key()
            self._envelope = self._envelope._replace(repeats_a_key=False)
        return self._envelope

    @property
    def item_count(self) -> int:
        return len(self._checked_envelope().items or ())

    def items(self) -> Iterator[Document] | None:
        items = self._checked_envelope().items
        if items is None:
            return None
        origin, lines = self.origin, _ItemLines(self._text, items, self.origin)
        return (
            json_document(item, origin.file, origin.document, lines, (*origin.path, "items", index))
            for index, item in enumerate(items)
        )

    def glance(self, shape: type[T]) -> T | None:
        try:
            return _decoder(shape).decode(self._text)  # type: ignore[arg-type, no-any-return]
        except (msgspec.DecodeError, UnicodeError):
            return None

    def decode(self, shape: type[T]) -> T:
        self.check_keys()
        decoded = self.glance(shape)
        return super().decode(shape) if decoded is None else decoded


def json_document(
    content: Content | msgspec.Raw,
    file: str,
    index: int = 0,
    line: int | _ItemLines = 1,
    path: Steps = (),
) -> JsonDocument:
    """`line` is that of the opening bracket."""
    text = memoryview(content)
    return JsonDocument(text, Origin(file, index, path, JsonLines(text, line, path)))
