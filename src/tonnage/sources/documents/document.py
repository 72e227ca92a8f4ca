"""JSON, YAML and TOML documents behind one interface."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec

from tonnage.errors import InputError
from tonnage.model.origin import Origin

T = TypeVar("T")

_ERROR_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")
_TYPE_NAMES = {"str": "text", "int": "a whole number", "float": "a number", "bool": "true or false"}
_TYPE_NAMES |= {"object": "a mapping", "array": "a list"}


class RepeatedKeyError(InputError):
    """A mapping gives one key two different values, so that reading it would lose one."""

    def __init__(self, key: str, fix: str, file: str, line: int) -> None:
        super().__init__(f"the key {key[:100]!r} is repeated; {fix}", file, line)
        self.key = key


class CheckedTwins:
    """The sizes of alike JSON documents that repeat no key. One more key would change both."""

    __slots__ = ("colons", "lengths")

    def __init__(self) -> None:
        self.lengths: set[int] = set()
        self.colons: set[int] = set()


class StringPath(NamedTuple):
    """The strings at and below these keys, through any lists. The longest path that fits counts."""

    keys: tuple[str, ...]
    #: How the next key, or else the string, begins.
    prefix: str = ""


class Likeness(NamedTuple):
    """In which strings the copy of an item may differ from it: any that is not in `same`."""

    same: Sequence[StringPath]
    #: Exceptions to `same`.
    ignored: Sequence[StringPath]
    #: Exceptions whose values are wanted.
    columns: Sequence[StringPath]


class Copies(NamedTuple):
    """The items that follow one in a list, and differ from it only as a `Likeness` allows."""

    origins: Sequence[Origin]
    #: [column, copy]. Empty where a copy has the original's value.
    columns: Sequence[Sequence[str]]
    #: For a reader that cannot do with the columns.
    documents: Iterator["Document"]


class Document(ABC):
    """One object from a file or an API."""

    __slots__ = ()
    origin: Origin

    @property
    @abstractmethod
    def data(self) -> Any:
        """The content as dicts, lists and scalars."""

    @property
    def kind(self) -> str | None:
        kind = self.data.get("kind") if isinstance(self.data, dict) else None
        return kind if isinstance(kind, str) else None

    @property
    def api_version(self) -> str:
        version = self.data.get("apiVersion") if isinstance(self.data, dict) else None
        return version if isinstance(version, str) else ""

    @abstractmethod
    def items(self) -> Iterator["Document"] | None:
        """The documents under `items`, or None if there is no such list."""

    @property
    def item_count(self) -> int:
        items = self.data.get("items") if isinstance(self.data, dict) else None
        return len(items) if isinstance(items, list) else 0

    def items_with_copies(self) -> Iterator[tuple["Document", Copies | None]]:
        """As `items`, but a list that was read with a `Likeness` may fold an item's copies."""
        return ((item, None) for item in self.items() or ())

    def child(self, *steps: str | int) -> "Document":
        value = self.data
        for step in steps:
            value = value[step]
        return ParsedDocument(value, self.origin.at(*steps))

    def decode(self, shape: type[T]) -> T:
        """The content as `shape`. As for kubectl, a null is the same as an absent key."""
        data = self.data
        try:
            return msgspec.convert(data, shape)
        except msgspec.ValidationError:
            pass
        try:
            return msgspec.convert(_without_nulls(data), shape)
        except msgspec.ValidationError as error:
            raise self._explain(error) from error

    def glance(self, shape: type[T]) -> T | None:
        """The content as `shape`, if it is still JSON text and fits that shape as it stands.

        Repeated keys go unnoticed: call `check_keys`.
        """
        return None

    def check_keys(self, twins: CheckedTwins | None = None) -> None:  # noqa: B027
        """Raise `RepeatedKeyError`, where parsing has not. `data` and `decode` do this too.

        `twins` is shared by documents that `glance` has shown to be alike, and spares most of them.
        """

    def _explain(self, error: msgspec.ValidationError) -> InputError:
        cause, _, place = str(error).partition(" - at ")
        path = place.rpartition("$")[2].rstrip("`")
        steps = [key or int(index) for key, index in _ERROR_STEP.findall(path.partition("...")[0])]
        cause = re.sub(r"`([a-z |]+)`", _plain_type_names, cause).replace("`", "'")
        cause = cause.replace("Object missing required field", "missing the field")
        cause = cause[0].lower() + cause[1:].replace("enum value", "value")
        field = path.removeprefix(".").replace("[...]", "")
        return self.origin.at(*steps).error(f"{field}: {cause}" if field else cause)


def typing_fault(line: str) -> str | None:
    """What a parser would only call a bad character, in a line that it has refused."""
    if "\xa0" in line:
        return "the line has a no-break space, as text from a web page does; type a plain one"
    if line.startswith("```"):
        return "the line is a Markdown code fence; remove it"
    return None


def _plain_type_names(match: re.Match[str]) -> str:
    names = [name for name in match[1].split(" | ") if name != "null"]
    if not names or not all(name in _TYPE_NAMES for name in names):
        return match[0]
    return " or ".join(_TYPE_NAMES[name] for name in names)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return value


class ParsedDocument(Document):
    """A document that is already dicts, lists and scalars."""

    __slots__ = ("_data", "origin")

    def __init__(self, data: Any, origin: Origin) -> None:
        self._data = data
        self.origin = origin

    @property
    def data(self) -> Any:
        return self._data

    def items(self) -> Iterator[Document] | None:
        if not (isinstance(self._data, dict) and isinstance(self._data.get("items"), list)):
            return None
        return (self.child("items", index) for index in range(len(self._data["items"])))
