"""Dates, times and durations as people and programs write them."""

import calendar
import contextlib
import datetime as dt
import functools
import re
import threading
from collections.abc import Callable
from typing import Literal
from zoneinfo import ZoneInfo

import polars as pl

from tonnage.errors import InputError
from tonnage.model.units import DAY_SECONDS, parse_duration_seconds

DateOrder = Literal["dmy", "mdy"]

#: 01/02/2025 or 1-2-25. With dots the day comes first everywhere.
UNORDERED_DATE = r"(?:^|\s)(\d\d?)[-/ ]+(\d\d?)[-/ ]+(?:\d{4}|\d\d)\b"

_DOTTED_DATE = re.compile(r"(\d\d?)\. ?(\d\d?)\.(?: ?\d{4}|\d\d)\b")
#: 14:05:00, or 14.05 after a date.
_CLOCK = re.compile(
    r"(?:(?<![\d:+-])(?=\d\d?[:h])|(?<=[\d.,] )(?=\d\d?\.\d\d(?:\.\d\d|\s|$)))"
    r"(\d\d?)[:.h](\d\d)(?:[:.](\d\d(?:[.,]\d+)?))?"
)
_ZONE = re.compile(r"(?:UTC|GMT)? ?[+-]\d.*|\b[A-Za-z]+/[A-Za-z][\w/+-]+|\b[A-Z]{3,5}\b|Z$")
_WORD = re.compile(r" ?(?!Uhr|h\b)[^\W\d][^\d]*")
#: dateparser keeps state between calls.
_PARSER_LOCK = threading.Lock()
_OFFSET = re.compile(r"(?:UTC|GMT)? ?([+-])(\d\d?)(?::?([0-5]\d))?(?: ?[A-Z(\[+-].*)?")
_CLOCK_DURATION = re.compile(
    r"(?:(\d{1,6})(?:-| days?,? ))?(\d{1,9}):([0-5]\d):([0-5]\d(?:[.,]\d+)?)"
)
_ISO_DURATION = re.compile(r"P(?:(\d+)D)?T?(?:(\d+)H)?(?:(?<=[TH])(\d+)M)?(?:(\d+(?:\.\d+)?)S)?")
_ISO_START = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:[0-5]\d"


class TimeError(ValueError):
    """A time that can be read once the user does as the message says."""


def time_zone(name: str) -> dt.tzinfo:
    """The zone that `--timezone` names."""
    if zone := _named_zone(name):
        return zone
    raise InputError(f"no zone {name!r}; write it as Europe/Berlin, UTC or +02:00", "--timezone")


def title_zone(title: str, flag: str) -> dt.tzinfo:
    """The zone of times that state none: that of a title such as `Time (UTC+1)`, or the flag's."""
    for name in re.findall(r"[(\[]([^()\[\]]+)[)\]]", title):
        if re.fullmatch("[A-Z]{2,4}T", name) and name != "GMT":
            if flag == "UTC":
                raise TimeError(f"say which zone {name} is, as in --timezone America/Chicago")
        elif zone := _named_zone(name):
            return zone
    return time_zone(flag)


def iso_seconds(cells: pl.Series, zone: dt.tzinfo) -> pl.Series:
    """The quick reading, of the usual ISO 8601 forms. Null for any other cell."""
    seconds = pl.repeat(None, len(cells), dtype=pl.Float64, eager=True)
    is_iso = cells.str.contains(_ISO_START)
    cells = cells.set(~is_iso, None).str.replace(" ", "T", literal=True)
    for ending in ("%#z", "") if zone is dt.UTC else ("%#z",):
        if seconds.count() < cells.count():
            pattern = f"%Y-%m-%dT%H:%M:%S%.f{ending}"
            times = cells.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
            seconds = seconds.fill_null(times.dt.epoch("us") / 1e6)
    return seconds


def date_seconds(text: str, zone: dt.tzinfo, order: Callable[[], DateOrder]) -> float | None:
    """Seconds since 1970, or None if this is no date. A repeated hour counts as its first."""
    clock, time = _CLOCK.search(text), None
    # Python would read the minutes of 14.05 as a fraction of a second.
    if clock is None or ":" in clock[0]:
        with contextlib.suppress(ValueError):
            time = dt.datetime.fromisoformat(text)
    if time is None:
        time = _with_clock(clock, zone, order) if clock else _parsed(text, "", "", order)
    if time is None:
        return None
    return (time if time.tzinfo else time.replace(tzinfo=zone)).timestamp()


def duration_seconds(text: str) -> float | None:
    """Read 1h30m, 01:30:00, 2-01:30:00 or PT1H30M. None if this is no duration."""
    if re.fullmatch(r"\d+:\d\d", text):
        raise TimeError("it could be hours or minutes; write it as HH:MM:SS")
    match = _CLOCK_DURATION.fullmatch(text) or _ISO_DURATION.fullmatch(text)
    if match and any(match.groups()):
        days, hours, minutes, seconds = (float(n.replace(",", ".")) for n in match.groups("0"))
        return days * DAY_SECONDS + hours * 3600 + minutes * 60 + seconds
    with contextlib.suppress(InputError):
        return parse_duration_seconds(text, "")
    return None


def _with_clock(
    clock: re.Match[str], zone: dt.tzinfo, order: Callable[[], DateOrder]
) -> dt.datetime | None:
    """dateparser takes milliseconds for a cell, so it sees only three times of each day."""
    hour, minute, second = (float(part.replace(",", ".")) for part in clock.groups("0"))
    before, after = clock.string[: clock.start()], clock.string[clock.end() :]
    if stated := _ZONE.search(after):
        after = after[: stated.start()] + after[stated.end() :]
    # A word for AM or PM moves all the hours of each of these three groups alike.
    asked = 1 if hour < 12 else 12 if hour == 12 else 13
    time = _parsed(before, f"{asked}:00", after, order)
    if time is None or hour > 23 or minute > 59 or second >= 61 or time.year == dt.MAXYEAR:
        return None
    # dateparser passes over a word that it takes for a weekday, which may have meant AM.
    if time.hour == asked == 12 and _WORD.fullmatch(after):
        at_one = _parsed(before, "1:00", after, order)
        if at_one is None or at_one.hour == 1:
            raise TimeError(f"{after.strip()!r} is not known as AM or PM; use a 24-hour clock")
    time += dt.timedelta(hours=hour - asked, minutes=minute, seconds=second)
    return time.replace(tzinfo=_stated_zone(stated[0].strip(), time, zone)) if stated else time


def _parsed(
    before: str, clock: str, after: str, order: Callable[[], DateOrder]
) -> dt.datetime | None:
    """dateparser swaps day and month to make a date fit, which a column must never do."""
    date, text = f"{before} {after}", before + clock + after
    numbers = re.findall(r"\d{1,5}", date)
    if len(numbers) == 2:
        return _dateparser(text, "ymd" if len(numbers[0]) == 4 else "dmy")
    if len(numbers) != 3:
        return None
    if len(numbers[0]) == 4:
        wanted, (month, day) = "ymd", numbers[1:]
    elif _DOTTED_DATE.search(date) or (re.search(UNORDERED_DATE, date) and order() == "dmy"):
        wanted, (day, month) = "dmy", numbers[:2]
    elif re.search(UNORDERED_DATE, date):
        wanted, (month, day) = "mdy", numbers[:2]
    else:
        return None
    # dateparser would try a day that no year has in each of its languages, for seconds.
    if not (1 <= int(month) <= 12 and int(day) <= calendar.monthrange(2000, int(month))[1]):
        return None
    time = _dateparser(text, wanted)
    return time if time and (time.month, time.day) == (int(month), int(day)) else None


@functools.lru_cache(maxsize=2**14)
def _dateparser(text: str, order: str) -> dt.datetime | None:
    from dateparser.date import DateDataParser

    settings = {"DATE_ORDER": order.upper(), "STRICT_PARSING": True, "PARSERS": ["absolute-time"]}
    # It lacks the Spanish "p. m.", and takes the Vietnamese for AM to be Saturday.
    text = text.replace(". m.", ".m.").replace(":00 SA", ":00 AM")
    with _PARSER_LOCK:
        found = DateDataParser(settings=settings).get_date_data(text)
    time: dt.datetime | None = found.date_obj
    if time and time.tzinfo:
        raise TimeError("its zone is not clear; write it as Europe/Berlin, UTC or +02:00")
    return time


def _stated_zone(name: str, time: dt.datetime, default: dt.tzinfo) -> dt.tzinfo:
    # An abbreviation such as CST or IST stands for several zones, so the user has to pick one.
    if not name.isalpha() or name.upper() in ("Z", "UTC", "GMT"):
        if zone := _named_zone(name):
            return zone
        raise TimeError(f"{name!r} is not a time zone")
    for fold in (0, 1):
        local = time.replace(tzinfo=default, fold=fold)
        if local.tzname() == name:
            return dt.timezone(local.utcoffset() or dt.timedelta())
    raise TimeError(f"say which zone {name} is, as in --timezone America/Chicago")


def _named_zone(name: str) -> dt.tzinfo | None:
    if name.upper() in ("Z", "UTC", "GMT"):
        return dt.UTC
    with contextlib.suppress(ValueError, LookupError, OSError):
        if offset := _OFFSET.fullmatch(name):
            shift = dt.timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
            return dt.timezone(-shift if offset[1] == "-" else shift)
        return ZoneInfo(name)
    return None
