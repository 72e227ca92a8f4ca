"""YAML as plain data that remembers its lines, typed as kubectl types it."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

from tonnage.errors import InputError
from tonnage.model.origin import Steps
from tonnage.sources.documents.document import RepeatedKeyError, typing_fault

MAX_DEPTH = 100
#: For a whole file. A long scalar counts as one value for every `_VALUE_CHARACTERS`.
MAX_VALUES_FROM_ALIASES = 1_000_000

_VALUE_CHARACTERS = 100

YamlParser = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader

_WORDS: dict[str, Any] = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE"], True),
    **dict.fromkeys(["on", "On", "ON"], True),
    **dict.fromkeys(["n", "N", "no", "No", "NO", "false", "False", "FALSE"], False),
    **dict.fromkeys(["off", "Off", "OFF"], False),
}
_NUMBER_STARTS = frozenset("+-.0123456789")
_OCTAL = re.compile(r"[+-]?0[0-7]{1,21}")
_INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]{0,18}|0x[0-9a-fA-F]{1,16}|0o[0-7]{1,21}|0b[01]{1,64})")
_FLOAT = re.compile(r"[+-]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][+-]?[0-9]+)?")
_TAB_INDENT = re.compile(r" *\t")
# Compose's tags say how files merge, and leave the value as it is.
OVERRIDE, RESET = "!override", "!reset"
_PLAIN_TAGS = ("!", OVERRIDE, RESET)


class _Mapping(dict[str, Any]):
    __slots__ = ("lines", "tags")
    lines: dict[str, int]
    #: Not set unless one of its values has a tag of Compose's.
    tags: dict[str, str]


class _Sequence(list[Any]):
    __slots__ = ("lines",)
    lines: list[int]


@dataclass(frozen=True)
class Tree:
    """The data of one YAML document, with the line of each value."""

    data: Any
    first_line: int
    values_from_aliases: int = 0

    def find_line(self, path: Steps) -> int:
        value, line = self.data, self.first_line
        for step in path:
            try:
                value, line = value[step], value.lines[step]
            except (LookupError, TypeError, AttributeError):
                break
        return line


class _Anchored(NamedTuple):
    value: Any
    size: int
    height: int


def parse_yaml(
    text: str,
    file: str,
    first_line: int = 1,
    values_from_aliases: int = 0,
    on_item: Callable[[int], None] | None = None,
) -> Tree:
    """Parse one document. `first_line` and `values_from_aliases` carry on from those above it.

    `on_item` is told the line of each item of a top-level list.
    """
    try:
        return _Builder(text, file, first_line, values_from_aliases, on_item).document()
    except yaml.MarkedYAMLError as error:
        line = first_line + (error.problem_mark.line if error.problem_mark else 0)
        cause = " ".join(part for part in (error.problem, error.context) if part)
        lines = dict(enumerate(text.split("\n"), first_line))
        if _TAB_INDENT.match(lines.get(line, "")):
            cause = "the line is indented with a tab; use spaces"
        # A key that is not followed by a plain space runs on into the next line.
        for suspect in (line, line - 1):
            if fault := typing_fault(lines.get(suspect, "")):
                cause, line = fault, suspect
                break
        raise InputError(f"not valid YAML: {cause}", file, line) from error
    except yaml.reader.ReaderError as error:
        line = first_line + text.count("\n", 0, max(text.find(chr(error.character)), 0))
        raise InputError(f"not valid YAML: {error.reason}", file, line) from error


def merge_tags(mapping: object) -> dict[str, str]:
    """The keys of a parsed mapping whose values are tagged `!override` or `!reset`."""
    return getattr(mapping, "tags", {})


def plain_scalar(text: str) -> Any:
    """The value of an unquoted scalar, by YAML 1.1 without its dates and base 60."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in _NUMBER_STARTS:
        return text
    digits = text.replace("_", "")
    if _OCTAL.fullmatch(digits):
        return int(digits, 8)
    if _INTEGER.fullmatch(digits):
        return int(digits, 0)
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return number
    return text


class _Builder:
    def __init__(
        self,
        text: str,
        file: str,
        first_line: int,
        values_from_aliases: int,
        on_item: Callable[[int], None] | None,
    ) -> None:
        self._on_item = on_item
        self._next: Any = YamlParser(text).get_event
        self._file = file
        self._first_line = first_line
        self._anchors: dict[str, _Anchored] = {}
        self._values = 0
        self._values_from_aliases = values_from_aliases
        #: The greatest depth within the innermost anchored value so far.
        self._deepest = 0

    def document(self) -> Tree:
        self._next()
        if isinstance(self._next(), yaml.StreamEndEvent):
            return Tree(None, self._first_line, self._values_from_aliases)
        root = self._next()
        data = self._value(root, 0)
        self._next()
        if not isinstance(after := self._next(), yaml.StreamEndEvent):
            raise self._error(after, "expected '---' before another document")
        return Tree(data, self._line(root), self._values_from_aliases)

    def _line(self, event: Any) -> int:
        return int(self._first_line + event.start_mark.line)

    def _error(self, event: Any, cause: str) -> InputError:
        return InputError(cause, self._file, self._line(event))

    def _value(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.AliasEvent:
            return self._alias(event, depth)
        if not event.anchor:
            return self._written_value(event, depth)
        values_before, deepest_before, self._deepest = self._values, self._deepest, depth
        value = self._written_value(event, depth)
        size, height = self._values - values_before, self._deepest - depth
        self._anchors[event.anchor] = _Anchored(value, size, height)
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _written_value(self, event: Any, depth: int) -> Any:
        self._values += 1
        if (kind := type(event)) is yaml.ScalarEvent:
            value = event.value
            self._values += len(value) // _VALUE_CHARACTERS
            if not event.style and event.tag != "tag:yaml.org,2002:str":
                value = plain_scalar(value)
        else:
            self._reach(event, depth + 1)
            is_mapping = kind is yaml.MappingStartEvent
            value = self._mapping(depth + 1) if is_mapping else self._sequence(depth + 1)
        if event.tag and event.tag.startswith("!") and event.tag not in _PLAIN_TAGS:
            value = self._intrinsic(event, value)
        return value

    def _reach(self, event: Any, depth: int) -> None:
        if depth > self._deepest:
            self._deepest = depth
            if depth > MAX_DEPTH:
                raise self._error(event, f"nested more than {MAX_DEPTH} levels deep")

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            # Not named, since it may be a password that starts with an asterisk.
            raise self._error(event, "this alias has no anchor before it; if it is text, quote it")
        value, size, height = self._anchors[event.anchor]
        self._reach(event, depth + height)
        self._values += size
        self._values_from_aliases += size
        if self._values_from_aliases > MAX_VALUES_FROM_ALIASES:
            raise self._error(event, f"aliases expand to over {MAX_VALUES_FROM_ALIASES:,} values")
        return value

    def _intrinsic(self, event: Any, value: Any) -> _Mapping:
        """CloudFormation's short form, `!Ref x`, in its long form."""
        name = event.tag[1:]
        key = name if name in ("Ref", "Condition") else f"Fn::{name}"
        mapping = _Mapping({key: value})
        mapping.lines = {key: self._line(event)}
        return mapping

    def _sequence(self, depth: int) -> _Sequence:
        sequence = _Sequence()
        sequence.lines = []
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            sequence.lines.append(self._first_line + event.start_mark.line)
            sequence.append(self._value(event, depth))
            if depth <= 2 and self._on_item:
                self._on_item(sequence.lines[-1])
        return sequence

    def _mapping(self, depth: int) -> _Mapping:
        mapping = _Mapping()
        mapping.lines = {}
        merged: list[tuple[Any, Any]] = []
        # The first key that came again, with its line. At the top, another document starts there.
        first_repeat: tuple[str, int] | None = None
        while type(event := self._next()) is not yaml.MappingEndEvent:
            plain = type(event) is yaml.ScalarEvent and not event.anchor
            key = event.value if plain else self._unusual_key(event, depth)
            if key.startswith("\xa0"):
                raise self._error(event, "the line is indented with a no-break space; use spaces")
            if plain and not event.style and (key.endswith("\xa0") or ":\xa0" in key):
                raise self._error(event, typing_fault(key) or "")
            value = self._value(start := self._next(), depth)
            if key == "<<" and plain and not event.style:
                merged.append((value, event))
                continue
            line = self._first_line + event.start_mark.line
            if key in mapping:
                first_repeat = first_repeat or (key, line)
                # Charts often write a label twice. With one value, nothing is lost.
                if mapping[key] != value:
                    key, line = first_repeat if depth == 1 else (key, line)
                    raise self._repeated(key, line, mapping.lines[key], at_top=depth == 1)
                continue
            mapping[key] = value
            mapping.lines[key] = line
            if type(start) is not yaml.AliasEvent and start.tag in (OVERRIDE, RESET):
                mapping.tags = merge_tags(mapping) | {key: start.tag}
        if merged:
            self._merge(mapping, merged)
        return mapping

    def _repeated(self, key: str, line: int, first_line: int, *, at_top: bool) -> InputError:
        fix = f"merge it with the one on line {first_line}"
        if at_top:
            fix = f"if files were joined here, put a line of '---' between them; or else {fix}"
        return RepeatedKeyError(key, fix, self._file, line)

    def _unusual_key(self, event: Any, depth: int) -> str:
        key = self._value(event, depth)
        if isinstance(key, dict | list):
            raise self._error(event, "a key must be text, not a mapping or a list")
        return str(key)

    def _merge(self, mapping: _Mapping, merged: list[tuple[Any, Any]]) -> None:
        """The mapping's own keys win, then the first of a list. Parsers differ on a second `<<`."""
        merged_by: dict[str, Any] = {}
        for sources, event in merged:
            for source in sources if isinstance(sources, list) else [sources]:
                if not isinstance(source, _Mapping):
                    raise self._error(event, "'<<' can only merge mappings")
                for key, value in source.items():
                    if key not in mapping:
                        mapping[key], mapping.lines[key] = value, source.lines[key]
                        merged_by[key] = event
                        if tag := merge_tags(source).get(key):
                            mapping.tags = merge_tags(mapping) | {key: tag}
                    elif merged_by.get(key, event) is not event and mapping[key] != value:
                        fix = f"each gives {key[:100]!r}, so write <<: [*winner, *other]"
                        raise RepeatedKeyError("<<", fix, self._file, self._line(event))
