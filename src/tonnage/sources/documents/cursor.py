"""Walks a document whose values may be placeholders, keeping the place of each value."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any, Final

from tonnage.errors import InputError
from tonnage.model.origin import Origin
from tonnage.model.quantity import quoted_amount

#: A value that is set, but cannot be worked out from the file.
UNKNOWN: Final = object()

#: Replaces a placeholder with its value, None or `UNKNOWN`, and says where that is written.
Resolver = Callable[[Any, Origin], tuple[Any, Origin]]

_NUMBER = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_LARGEST_NUMBER = 2**53


def _as_written(raw: Any, origin: Origin) -> tuple[Any, Origin]:
    return raw, origin


class Cursor:
    """A value in a document, with its origin and its placeholders resolved.

    `pascal_case` reads `cpu` from the key `Cpu`.
    """

    __slots__ = ("_pascal_case", "_resolve", "origin", "raw", "value")

    def __init__(
        self,
        raw: Any,
        origin: Origin,
        resolve: Resolver = _as_written,
        *,
        pascal_case: bool = False,
    ) -> None:
        self.raw = raw
        self.value, self.origin = resolve(raw, origin)
        self._resolve = resolve
        self._pascal_case = pascal_case

    @property
    def absent(self) -> bool:
        return self.value is None

    @property
    def unknown(self) -> bool:
        return self.value is UNKNOWN

    def holding(self, raw: Any, origin: Origin | None = None) -> "Cursor":
        """A cursor that reads another value in the same way."""
        return Cursor(raw, origin or self.origin, self._resolve, pascal_case=self._pascal_case)

    def __getitem__(self, name: str) -> "Cursor":
        key = name[:1].upper() + name[1:] if self._pascal_case else name
        raw = UNKNOWN if self.unknown else self._mapping().get(key)
        return self._child(raw, key)

    def entries(self) -> Iterator[tuple[str, "Cursor"]]:
        for key, raw in self._mapping().items():
            yield key, self._child(raw, key)

    def items(self, *, with_absent: bool = False) -> list["Cursor"]:
        if self.absent or self.unknown:
            return []
        if not isinstance(self.value, list):
            raise self.error("expected a list")
        items = (self._child(raw, index) for index, raw in enumerate(self.value))
        return [item for item in items if with_absent or not item.absent]

    def text(self) -> str | None:
        """None where the value is absent or unknown."""
        if self.absent or self.unknown:
            return None
        if isinstance(self.value, dict | list):
            raise self.error("expected text")
        return str(self.value).lower() if isinstance(self.value, bool) else str(self.value)

    def number(self) -> float | None:
        text = self.text()
        if text is None:
            return None
        number = float(text) if _NUMBER.fullmatch(text.strip()) else math.inf
        if number > _LARGEST_NUMBER:
            raise self.error(f"{quoted_amount(text)} must be a number that is not negative")
        return number

    def whole_number(self, most: int = _LARGEST_NUMBER) -> int | None:
        number = self.number()
        if number is not None and (number > most or not number.is_integer()):
            bound = f" up to {most:,}" if number > most else ""
            raise self.error(f"expected a whole number{bound}, got {self.value!r}")
        return None if number is None else int(number)

    def error(self, cause: str) -> InputError:
        keys = [step for step in self.origin.path if isinstance(step, str)]
        return self.origin.error(f"{keys[-1]}: {cause}" if keys else cause)

    def _mapping(self) -> dict[str, Any]:
        if self.absent or self.unknown:
            return {}
        if not isinstance(self.value, dict):
            raise self.error("expected a mapping")
        return self.value

    def _child(self, raw: Any, step: str | int) -> "Cursor":
        return self.holding(raw, self.origin.at(step))
