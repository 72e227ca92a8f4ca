"""Numbers as people write them: either decimal mark, grouped digits, and units."""

import re
import unicodedata
from typing import Literal

import polars as pl

from tonnage.sources.tables.columns import TableColumn, plain_name

Mark = Literal[".", ","]


def _each(spellings: str, factor: float) -> dict[str, float]:
    return dict.fromkeys(spellings.split(), factor)


# Single letters keep their case, as in Kubernetes: 1m of memory is not 1M. Words are in lower case.
_CORES = (
    _each("core cores cpu cpus vcpu vcpus", 1)
    | _each("m milli millis millicore millicores millicpu millicpus mcpu mcpus mcore mcores", 1e-3)
    | _each("u microcore microcores", 1e-6)
    | _each("n nanocore nanocores nanocpus", 1e-9)
)
_BYTES = _each("B byte bytes", 1) | {"k": 1e3}
for _power, _prefix in enumerate(("kilo", "mega", "giga", "tera", "peta", "exa"), 1):
    _letter = _prefix[0]
    _BYTES |= _each(f"{_letter.upper()} {_letter}b", 1000.0**_power)
    _BYTES |= _each(f"{_letter}i {_letter}ib", 1024.0**_power)
    for _word in ("byte", "bytes"):
        _BYTES |= _each(f"{_letter}{_word} {_prefix}{_word}", 1000.0**_power)
        _BYTES |= _each(f"{_letter}i{_word} {_prefix[:2]}bi{_word}", 1024.0**_power)
_SECONDS = (
    _each("ns nsec nanos nanoseconds", 1e-9)
    | _each("us μs usec micros microseconds", 1e-6)
    | _each("ms msec msecs millis millisecond milliseconds", 1e-3)
    | _each("s sec secs second seconds", 1)
    | _each("m min mins minute minutes", 60)
    | _each("h hr hrs hour hours", 3600)
    | _each("d day days", 86_400)
    | _each("w week weeks", 604_800)
)
_UNITS = {"cores": _CORES, "bytes": _BYTES, "seconds": _SECONDS, "timestamp": _SECONDS}
_BYTES_PREFIXED = [unit for unit in _BYTES if len(unit) > 1 and unit.endswith("b")]
_PERCENT = ("%", "percent", "pct", "percentage")
#: Units that no column can be converted from.
_OTHER_UNITS = _each("month months year years ticks pages bits kbit mbit gbit mhz ghz shares", 0)
#: What a title says of its numbers besides their unit.
_QUALIFIER = re.compile(
    r"in|of|avg|average|mean|median|max|maximum|peak|p\d+|total|sum|count|number|value|raw|used?"
    r"|usage|request(s|ed)?|limits?|allocated|allocatable|actual|elapsed|wall|rss|working|set"
    r"|unix|epoch|utc|gmt|local|time|cpu|memory|usd|\$|on|demand|linux|per|pod|container"
)
#: Not the arguments in a title that is a query, as in `rate(cpu_seconds[5m])`.
_BRACKETS = re.compile(r"[(\[](?!\d+[smh]\])([^()\[\]{}_]*)[)\]]")

_GROUP_MARKS = {".": ", '\u2019", ",": ". '\u2019"}


def unit_factor(unit: str, column: TableColumn) -> float | None:
    """What one of `unit` is in the column's own unit. None if it is no unit of that kind."""
    if column.kind == "number":
        percent = 1 if column.name.endswith("percent") else 0.01
        units = {"%": percent, "gpu": 1, "gpus": 1}
    else:
        units = _UNITS[column.kind]
    factor = units.get(unit.lower() if len(unit) > 1 else unit)
    # Polars refuses a list of factors that starts with an int and goes on with a float.
    return None if factor is None else float(factor)


def title_factor(title: str, column: TableColumn) -> float | None:
    """What a bare number under this title is in the column's unit, if the title gives a unit.

    Raises `ValueError` with a unit that is not understood or does not suit the column.
    """
    if plain_name(title) == column.name and "%" not in title:
        return None
    own = column.name.split("_")
    for bracketed in _BRACKETS.findall(title):
        if words := _unit_words(bracketed):
            factor = _title_unit_factor("".join(words), column)
            if factor is None and not {word.lower() for word in words} <= set(own):
                raise ValueError(bracketed.strip())
            return factor
    # Grafana calls the results of its queries "Value #A" onward.
    words = _unit_words(re.sub(r"#\w+|\[\w+\]", "", title))
    for start in range(len(words))[-3:]:
        if factor := _title_unit_factor("".join(words[start:]), column):
            return factor
    last = words[-1].lower() if words else ""
    is_unit = last in _PERCENT or (len(last) > 1 and last in (*_BYTES, *_SECONDS, *_OTHER_UNITS))
    if is_unit and last not in own and "rate(" not in title:
        raise ValueError(words[-1])
    inner = (word for word in words if len(word) > 3 or word.lower() in _BYTES_PREFIXED)
    return next(filter(None, (_title_unit_factor(word, column) for word in inner)), None)


def _unit_words(text: str) -> list[str]:
    """`durationMinutes (avg)` as `duration` and `Minutes`."""
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", unicodedata.normalize("NFKC", text))
    words = re.findall(r"[^\W_]+|%", text)
    return [word for word in words if not _QUALIFIER.fullmatch(word.lower())]


def _title_unit_factor(unit: str, column: TableColumn) -> float | None:
    """A title's case means nothing, except that `M` may be months."""
    own = column.name.rpartition("_")[2]
    if column.kind == "number" and "_per_" not in column.name:
        # As in memory_mib and cpu_milli.
        for units in (_BYTES, _CORES):
            if own in units and unit.lower() in units:
                return units[unit.lower()] / units[own]
    if column.kind == "number" and _SECONDS.get(unit.lower(), 0) == _SECONDS.get(own):
        return 1.0
    if unit == "M" and column.kind != "bytes":
        return None
    unit = "%" if unit.lower() in _PERCENT else unit
    return unit_factor(unit.lower(), column) or unit_factor(unit.upper(), column)


def scaled(numbers: pl.Series, factors: pl.Series | float) -> pl.Series:
    """Divides where it can, since 9 / 1000 is 0.009 and 9 * 0.001 is not."""
    if not isinstance(factors, pl.Series):
        if factors == 1:
            return numbers
        factors = pl.repeat(float(factors), len(numbers), eager=True)
    return numbers * factors.clip(lower_bound=1) / (1 / factors).clip(lower_bound=1).round(6)


def plain_numbers(cells: pl.Series, mark: Mark) -> pl.Series:
    """The quick reading: null for a cell with blanks, grouped digits or a unit."""
    if mark == ",":
        cells = cells.str.replace_many([".", ","], ["?", "."])
    return cells.cast(pl.Float64, strict=False)


def tidied(cells: pl.Series) -> pl.Series:
    """With ASCII digits, blanks and minus signs."""
    return cells.str.normalize("NFKC").str.strip_chars().str.replace("\u2212", "-", literal=True)


def split_amounts(cells: pl.Series, mark: Mark) -> tuple[pl.Series, pl.Series]:
    """The number of each tidied cell, null where it has none, and the text after it."""
    parts = cells.str.extract_groups(rf"^\$?\s*([+-]?(?:{_number(mark)}))\s*(\D*)$").struct
    digits = parts[0].str.replace_all(f"[{_GROUP_MARKS[mark]}]", "")
    return plain_numbers(digits, mark).fill_null(plain_numbers(cells, mark)), parts[1].fill_null("")


def marks_shown(cells: pl.Series) -> pl.Series:
    """For each cell the decimal mark that it proves, "?" if it reads both ways, or else null."""
    digits = tidied(cells).str.extract(r"^[^\d.,]*([\d.,][\d.,'\u2019 ]*(?:[eE][+-]?\d+)?)\D*$")
    number = pl.lit(digits).str.strip_chars()
    point, comma = (number.str.contains(f"^(?:{_number(mark)})$") for mark in (".", ","))
    marks = (
        pl.when(~number.str.contains(r"[.,]\d"))
        .then(None)
        .when(point & comma)
        .then(pl.lit("?"))
        .when(point)
        .then(pl.lit("."))
        .when(comma)
        .then(pl.lit(","))
    )
    return pl.select(marks).to_series()


def _number(mark: str) -> str:
    group = f"[{_GROUP_MARKS[mark]}]"
    grouped = rf"[1-9]\d{{0,2}}(?:(?:{group}\d{{3}})+|(?:,\d\d)+{group}\d{{3}})(?:[{mark}]\d*)?"
    return rf"{grouped}|(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
