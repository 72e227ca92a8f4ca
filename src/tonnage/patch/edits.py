"""An edit to a file, and the reasons why one cannot be made."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tonnage.model.origin import Origin

#: What the file now has at an origin, or None. It raises `NoSourceError` if there is no file.
Lookup = Callable[[Origin], Any]

TEMPLATED = "the value is templated; change it where it is defined"
CHANGED = "the file has changed since it was read; run tonnage again"


class CannotEditError(Exception):
    """Why a change is left to a person, and the place that is in the way if it is known."""

    def __init__(self, reason: str, origin: Origin | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.origin = origin


class NoSourceError(CannotEditError):
    """The value was not read from a file that its user maintains."""


@dataclass(frozen=True)
class Items:
    """Mappings to put at the end of a list, which is made if it is missing."""

    items: list[dict[str, Any]]
    #: New values for the items that are there, by index.
    within: Mapping[Any, Any] = field(default_factory=dict)


NewValue = str | int | Items


class Edit(NamedTuple):
    """A new value for one place in a file."""

    origin: Origin
    #: An `int` is written as a number and a `str` as text, unless the old value is in quotes.
    value: NewValue
    #: What was there when the file was read, if that is to be checked.
    old: Any = None


def expect(lookup: Lookup, origin: Origin, value: Any) -> None:
    """Usage can take minutes to fetch, and a file can be saved in that time."""
    if lookup(origin) != value:
        raise CannotEditError(CHANGED, origin)
