"""The built-in strategies. Each is a function from a `UsageHistory` to cores and bytes."""

from typing import NamedTuple

from tonnage.errors import InputError
from tonnage.rightsize.options import Strategy
from tonnage.rightsize.strategies import autopilot, default, peak, vpa


class BuiltInStrategy(NamedTuple):
    """A strategy that comes with tonnage, and its rule in a few words."""

    size: Strategy
    rule: str


STRATEGIES = {
    "tonnage": BuiltInStrategy(default.size, "CPU at p95, memory at peak + 15% or on its trend"),
    "peak": BuiltInStrategy(peak.size, "CPU at p95, memory and its limit at peak + 15%"),
    "vpa": BuiltInStrategy(vpa.size, "CPU and daily memory peaks at a decaying p90 + 15%"),
    "autopilot-window": BuiltInStrategy(
        autopilot.moving_window, "CPU at p95, memory at p98, by load and decaying, + 10 to 15%"
    ),
    "autopilot-ml": BuiltInStrategy(
        autopilot.ensemble, "the model with the least cost over the history"
    ),
}


def built_in(name: str) -> BuiltInStrategy:
    if name not in STRATEGIES:
        known = ", ".join(STRATEGIES)
        raise InputError(f"unknown strategy {name!r}; there are {known}", "--strategy")
    return STRATEGIES[name]
