"""Units of time, durations as Prometheus spells them, and shares as people do."""

import re

from tonnage.errors import InputError

DAY_SECONDS = 86_400
DAY_MS = DAY_SECONDS * 1000
#: The step in which usage is fetched, replayed and simulated.
STEP_SECONDS = 300
STEP_MS = STEP_SECONDS * 1000
STEPS_PER_DAY = DAY_SECONDS // STEP_SECONDS

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": DAY_SECONDS, "w": 7 * DAY_SECONDS}
_PART = re.compile(r"([0-9]{1,12}(?:\.[0-9]+)?)(ms|s|m|h|d|w)")


def parse_duration_seconds(text: str, source: str) -> float:
    """Read `90s`, `7d` or `1h30m`. `source` names the flag or file in an error."""
    compact = text.replace(" ", "")
    if not compact or _PART.sub("", compact):
        raise InputError(f"{text!r} is not a duration; write it as 90s, 10m, 12h or 7d", source)
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in _PART.findall(compact))


def parse_share(written: str | float, source: str) -> float:
    """Read `2%` or `0.02` as a share from 0 to 1."""
    text = str(written).strip()
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        raise InputError(f"{text!r} is not a share; write it as 2% or 0.02", source)
    return share
