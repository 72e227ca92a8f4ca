"""Which recommendations a change holds, so that each pull request can be small."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from tonnage.errors import InputError
from tonnage.model.prices import UnitRates
from tonnage.patch.resize import Resize


@dataclass(frozen=True, kw_only=True)
class PatchChoice:
    """For `patches=`, in place of `True`."""

    #: Only so many workloads: those whose requests change by the most money.
    top: int | None = None

    def __post_init__(self) -> None:
        if self.top is not None and self.top < 1:
            raise InputError(f"{self.top} is less than 1", "--top")


EVERYTHING = PatchChoice()


def by_worth(resizes: Iterable[Resize]) -> list[str]:
    """Their workloads. An increase counts as a saving does, since it is what ends an overrun."""
    worth: dict[str, float] = defaultdict(float)
    for resize in resizes:
        workload = resize.workload
        worth[workload.key] += max(workload.steady_replicas, 1) * sum(
            UnitRates().hourly_cost({each.resource: abs(each.new - (each.old or 0))})
            for each in resize.settings
            if each.part == "request" and each.container
        )
    return sorted(worth, key=lambda key: -worth[key])
