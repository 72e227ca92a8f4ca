"""How `recommend` and `plan` both show a container's recommendation."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tonnage.model.recommendation import Recommendation
from tonnage.model.resources import GIB, MIB
from tonnage.report import formatting
from tonnage.report.layout import Cell, Notes, Track


class Daily(NamedTuple):
    """A container's usage of one resource, by day.

    Cores or bytes, oldest first. None for a day without samples.
    """

    peak: Sequence[float | None]
    mean: Sequence[float | None]


def label(advice: Recommendation) -> str:
    return f"{advice.workload} ({advice.container})"


def exact_cores(cores: float | None) -> Cell:
    """A recommendation is copied into manifests, so it is never rounded down for show."""
    if cores is None or cores % 1 == 0:
        return formatting.cores(cores)
    return Cell(f"{round(cores * 1000)}m", cores)


def exact_memory(amount: int | None) -> Cell:
    if amount is None or amount % GIB == 0:
        return formatting.memory(amount)
    return Cell(f"{-(-amount // MIB)}Mi", amount)


def containers_by_text(
    advice: Sequence[Recommendation], texts: Callable[[Recommendation], Sequence[str]]
) -> dict[str, list[str]]:
    """Each text once, with the containers that it is about."""
    about = defaultdict(list)
    for each in advice:
        for text in texts(each):
            about[text].append(label(each))
    return about


def address_notes(advice: Sequence[Recommendation]) -> Notes:
    places = dict.fromkeys(f"{each.workload}: {each.address}" for each in advice if each.address)
    return Notes("Where the sizes are set", list(places), "plain", 12)


def usage_tracks(
    advice: Recommendation, cpu: Daily, memory: Daily, level_names: tuple[str, str]
) -> list[Track]:
    """`level_names` are those of the current request and of the recommended one."""

    def levels(*requests: float | None) -> list[tuple[str, float]]:
        named = zip(level_names, requests, strict=True)
        return [(name, request) for name, request in named if request is not None]

    cores = levels(advice.current_cpu_request_cores, advice.cpu_request_cores)
    mib = levels(*_in_mib([advice.current_memory_request_bytes, advice.memory_request_bytes]))
    return [
        Track("CPU", "cores", cpu.peak, cpu.mean, cores),
        Track("Memory", "MiB", _in_mib(memory.peak), _in_mib(memory.mean), mib),
    ]


def _in_mib(amounts: Sequence[float | None]) -> list[float | None]:
    return [None if each is None else each / MIB for each in amounts]
