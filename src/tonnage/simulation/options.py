"""Reads the values of `simulate`'s options."""

import math
from collections.abc import Iterable, Mapping, Sequence

from tonnage.engine.events.state import BANDS
from tonnage.errors import InputError
from tonnage.model.node import MAX_NODES
from tonnage.model.units import parse_duration_seconds
from tonnage.simulation.controllers.failures import FailureRate

#: Seconds, or text such as `10m`.
Duration = float | str
#: `"a=1,b=2"`, or `{"a": 1, "b": 2}`.
Figures = str | Iterable[str] | Mapping[str, float]

MAX_OVERCOMMIT = 100
_MAX_SECONDS = 1e9


class DefaultSeconds(float):
    """A default that can be told from the same value when it is given."""


def seconds(given: Duration, flag: str) -> float:
    try:
        value = float(given)
    except ValueError:
        value = parse_duration_seconds(str(given), flag)
    if not 0 <= value <= _MAX_SECONDS:
        raise InputError(f"must be from 0 seconds to 30 years, not {given}", flag)
    return value


def optional_seconds(given: Duration | None, flag: str) -> float | None:
    return None if given is None else seconds(given, flag)


def figures(given: Figures, flag: str, example: str) -> dict[str, float]:
    if isinstance(given, Mapping):
        pairs = [(name, str(value)) for name, value in given.items()]
    else:
        texts = [given] if isinstance(given, str) else given
        parts = (part.rpartition("=") for text in texts for part in text.split(",") if part)
        pairs = [(name.strip(), value) for name, _, value in parts]
    values: dict[str, float] = {}
    for name, text in pairs:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not name or not 0 <= value < 1e15:
            raise InputError(f"expected names and numbers, as in {example}; got {text!r}", flag)
        if name in values:
            raise InputError(f"{name} is given twice", flag)
        values[name] = value
    return values


def overcommit_factors(given: Figures) -> tuple[float, float]:
    """For CPU and for memory."""
    factors = figures(given, "--overcommit", "cpu=1.5,memory=1.2")
    for name, factor in factors.items():
        if name not in ("cpu", "memory"):
            raise InputError(
                f"only cpu and memory can be overcommitted, not {name}", "--overcommit"
            )
        if not 1 <= factor <= MAX_OVERCOMMIT:
            raise InputError(f"{name} must be from 1 to {MAX_OVERCOMMIT}", "--overcommit")
    return factors.get("cpu", 1.0), factors.get("memory", 1.0)


def not_overcommitted(given: Figures) -> list[str]:
    factors = figures(given, "--overcommit", "cpu=1.5,memory=1.2")
    return [name for name in ("cpu", "memory") if name not in factors]


def batch_limit(given: str | float) -> float:
    """A share of the nodes, which overcommit lets pass 1."""
    text = str(given).strip()
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        share = math.nan
    if not 0 < share <= (MAX_OVERCOMMIT if text.endswith("%") else 1):
        raise InputError(
            f"write a share above 0, as in 0.3, 30% or 120%; got {text!r}", "--batch-limit"
        )
    return share


def by_team(given: Figures, teams: Sequence[str], flag: str) -> dict[str, float]:
    values = figures(given, flag, "vision=16,speech=8")
    named = sorted(filter(None, teams))
    for team in values.keys() - named:
        listed = ", ".join(named[:10]) + (", ..." if len(named) > 10 else "")
        known = f"the teams are {listed}" if named else "the jobs have no team or user"
        raise InputError(f"no job is of the team {team!r}; {known}", flag)
    return values


def partition_sizes(given: Figures, teams: Sequence[str], nodes: int) -> dict[str, int]:
    counts = by_team(given, teams, "--partition")
    if any(count < 1 or count % 1 for count in counts.values()):
        raise InputError("each team needs a whole number of nodes, from 1", "--partition")
    if counts and sum(counts.values()) != nodes:
        cause = f"the parts have {sum(counts.values()):,.0f} nodes and the pool has {nodes:,}"
        raise InputError(f"{cause}; to compare them they must be equal", "--partition")
    return {team: int(count) for team, count in counts.items()}


def split_factors(given: Sequence[int | str], nodes: int) -> list[int]:
    most = MAX_NODES // nodes
    for text in map(str, given):
        if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= most):
            raise InputError(f"must be whole numbers from 1 to {most:,}, not {text!r}", "--split")
    return list(dict.fromkeys(map(int, given)))


def las_thresholds(given: Sequence[Duration]) -> tuple[float, ...]:
    thresholds = sorted({seconds(each, "--las-thresholds") for each in given})
    if not 0 < len(thresholds) < BANDS or not thresholds[0]:
        raise InputError(
            f"give 1 to {BANDS - 1} GPU times above 0, as in 10m,5h", "--las-thresholds"
        )
    return tuple(thresholds)


def failure_rate(every: Duration | None, repair: Duration) -> FailureRate | None:
    if every is None:
        return None
    rate = FailureRate(seconds(every, "--fail-every"), seconds(repair, "--repair"))
    if not rate.every_seconds:
        raise InputError("must be above 0", "--fail-every")
    return rate
