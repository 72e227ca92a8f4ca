"""The columns that a reader asks for, and where a file has them."""

import difflib
import functools
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from tonnage.errors import InputError

#: `text` gives tidied String, and `label` String as it is, for text that repeats. `timestamp` gives
#: Int64 milliseconds since 1970. The others give Float64, which may be negative, NaN or infinite:
#: `cores` and `bytes` also read quantities, and `seconds` durations, or date-times since 1970.
Kind = Literal["text", "label", "number", "cores", "bytes", "seconds", "timestamp"]

#: Every batch has this column: the row's line in a CSV file, or its number in a Parquet file.
LINE = "line"
#: A batch with columns of the kind `label` has this one too: see `label_hashes.labels_hash`.
LABELS_HASH = "labels hash"

_BRACKETED = re.compile(r"[(\[]([^()\[\]]*)[)\]]\s*$")
_NAMES_SHOWN = 20


class TableColumn(NamedTuple):
    """A column that a reader asks a table for."""

    name: str
    kind: Kind
    required: bool = False
    #: Other names that mean the same.
    aliases: tuple[str, ...] = ()
    #: Words, in lower case, that mean "no value" in this column besides the usual ones.
    empty_words: tuple[str, ...] = ()
    #: Whether its `seconds` are points in time, and not durations.
    holds_dates: bool = False


@functools.lru_cache(maxsize=4096)
def plain_name(title: str) -> str:
    """`CPU (cores)` as `cpu_cores`."""
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", title).lower()))


def titled(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name


def shortened(text: object, length: int = 60) -> str:
    shown = str(text)
    return shown if len(shown) <= length else shown[: length - 3] + "..."


class Header:
    """A file's column titles, renamed as `--column` says."""

    def __init__(
        self, titles: Sequence[str], renames: Mapping[str, str], file: str, line: int | None
    ) -> None:
        self.titles = list(titles)
        self._renames = {plain_name(ours): theirs for ours, theirs in renames.items()}
        self._file = file
        self._line = line
        self._plain = [plain_name(title) for title in titles]
        self.names = list(self._plain)
        for ours in self._renames:
            if renamed := self._renamed(ours):
                self.names = [f"{name}_unused" if name == ours else name for name in self.names]
                self.names[renamed[0]] = ours

    def position(self, column: TableColumn) -> int | None:
        """Where the column is. None if it is absent and need not be there."""
        found = self._renamed(column.name) or self._named(column)
        if len(found) > 1:
            numbers = " and ".join(str(position + 1) for position in found[:2])
            cause = f"columns {numbers} are both called '{column.name}'; rename one"
            raise InputError(cause, self._file, self._line)
        if not found and column.required:
            raise InputError(self._missing(column.name), self._file, self._line)
        return found[0] if found else None

    def unmet_rename(self, column: TableColumn) -> str | None:
        """Why `--column` had no effect on this column, if it had none."""
        theirs = self._renames.get(column.name)
        if theirs is None or self._renamed(column.name):
            return None
        return f"--column {column.name}={theirs}: the file has no column '{theirs}'"

    def _renamed(self, name: str) -> list[int]:
        if (theirs := self._renames.get(name)) is None:
            return []
        exact = [position for position, title in enumerate(self.titles) if title == theirs]
        wanted = plain_name(theirs)
        return exact or [at for at, plain in enumerate(self._plain) if plain and plain == wanted]

    def _named(self, column: TableColumn) -> list[int]:
        """By its name, then without regard to spaces or a unit, then by its aliases."""
        free = {at: name for at, name in enumerate(self.names) if name == self._plain[at]}
        spellings = [
            free,
            {at: name.replace("_", "") for at, name in free.items()},
            {at: plain_name(_BRACKETED.sub("", self.titles[at])) for at in free},
        ]
        for wanted in (column.name, *column.aliases):
            for spelled in spellings:
                same = (wanted, wanted.replace("_", ""))
                if found := [at for at, name in spelled.items() if name in same]:
                    return found
        return []

    def _missing(self, name: str) -> str:
        named = [shortened(title, 40) for title in self.titles if title]
        listed = ", ".join(named[:_NAMES_SHOWN]) + (", ..." if len(named) > _NAMES_SHOWN else "")
        if name in self._renames:
            return f"--column {name}={self._renames[name]}: no such column; it has {listed}"
        likely = difflib.get_close_matches(name, self._plain[:1000], n=1, cutoff=0.5)
        example = f"--column {name}={likely[0] if likely else 'HEADER'}"
        return f"the column '{name}' is missing; it has {listed}. Name another as in {example}"
