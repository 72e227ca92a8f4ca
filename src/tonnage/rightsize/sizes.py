"""Runs a strategy on arrays. It needs no manifests, and is cheap enough to call for every day."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tonnage.engine.kernel import Floats
from tonnage.engine.pooled import Groups
from tonnage.errors import InputError
from tonnage.model.resources import MIB
from tonnage.rightsize.history import ResourceHistory, UsageHistory, singletons
from tonnage.rightsize.options import SizingOptions
from tonnage.rightsize.strategies import built_in
from tonnage.usage.summary import UsageSummary

MIN_MILLICORES = 10
MIN_MEMORY_BYTES = 100 * MIB
#: Far above any machine, and still exact as a whole number of millicores or bytes.
_MAX_CORES, _MAX_BYTES = 1e9, 2.0**60


class ContainerSizes(NamedTuple):
    """The CPU and memory advised for each container, NaN where there is no advice."""

    cpu_cores: Floats
    memory_bytes: Floats

    def as_requests(self) -> "ContainerSizes":
        """Rounded up to whole millicores and MiB, and at least 10m and 100Mi."""
        # Rounding first keeps a stored 0.1 from becoming 101m.
        millicores = np.maximum(np.ceil(np.round(self.cpu_cores * 1000, 2)), MIN_MILLICORES)
        memory_bytes = np.maximum(np.ceil(self.memory_bytes / MIB) * MIB, MIN_MEMORY_BYTES)
        return ContainerSizes(millicores / 1000, memory_bytes)


def history_of(
    summary: UsageSummary, options: SizingOptions, newest_day: int = 0, groups: Groups | None = None
) -> UsageHistory:
    """Without `groups`, each series of the summary is a container of its own."""
    groups = singletons(np.arange(len(summary.series))) if groups is None else groups
    days = options.days(newest_day)
    return UsageHistory(summary, groups, days, options.horizon_days, options.risk)


def estimate(history: UsageHistory, options: SizingOptions) -> ContainerSizes:
    """What the strategy says, before floors and rounding. NaN for a container without samples."""
    strategy, name = options.strategy, options.strategy_name
    answer = (built_in(strategy).size if isinstance(strategy, str) else strategy)(history)
    if not isinstance(answer, tuple | list) or len(answer) != 2:
        raise InputError("must return two arrays, of cores and of bytes", f"strategy {name}")
    return ContainerSizes(
        _checked(answer[0], history.cpu, _MAX_CORES, name),
        _checked(answer[1], history.memory, _MAX_BYTES, name),
    )


def size_series(
    summary: UsageSummary, options: SizingOptions, newest_day: int = 0
) -> ContainerSizes:
    """Requests for each series of the summary, from no data newer than `newest_day`."""
    return estimate(history_of(summary, options, newest_day), options).as_requests()


def _checked(answer: ArrayLike, usage: ResourceHistory, most: float, name: str) -> Floats:
    amounts, count = np.asarray(answer, float), len(usage.peak)
    if amounts.shape != (count,):
        cause = f"returned an array of shape {amounts.shape} for {count} containers"
        raise InputError(cause, f"strategy {name}")
    amounts = np.where(usage.seen.any(axis=1), amounts, np.nan)
    if ((amounts < 0) | (amounts > most)).any():
        raise InputError("returned a negative or absurdly large size", f"strategy {name}")
    return amounts
