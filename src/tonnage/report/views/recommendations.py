"""How `recommend` and `plan` both show a container's recommendation."""

from collections.abc import Sequence
from typing import NamedTuple

from tonnage.model.recommendation import Recommendation
from tonnage.model.resources import GIB, MIB
from tonnage.report import formatting
from tonnage.report.layout import Card, Cell, Level, Notes, Track, grouped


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


def address_notes(advice: Sequence[Recommendation]) -> Notes:
    places = grouped((each.workload, each.address) for each in advice if each.address)
    return Notes("Where the sizes are set", places, "plain", 12)


def warning_notes(advice: Sequence[Recommendation]) -> Notes:
    items = grouped((each.workload, text) for each in advice for text in each.warnings)
    return Notes("Before you apply it", items, "warning", 4)


def usage_card(advice: Recommendation, cpu: Daily, memory: Daily) -> Card:
    requests = advice.current_cpu_request_cores, advice.cpu_request_cores
    cores = _levels([*requests, advice.current_cpu_limit_cores, advice.cpu_limit_cores])
    requests = advice.current_memory_request_bytes, advice.memory_request_bytes
    limits = advice.current_memory_limit_bytes, advice.memory_limit_bytes
    mib = _levels(_in_mib([*requests, *limits]))
    tracks = [
        Track("CPU", "cores", cpu.peak, cpu.mean, cores),
        Track("Memory", "MiB", _in_mib(memory.peak), _in_mib(memory.mean), mib),
    ]
    return Card(label(advice), tracks, advice.workload)


def _levels(values: Sequence[float | None]) -> list[Level]:
    """`values` are the old and new request, and the old and new limit."""
    kinds = [(age, part) for part in ("request", "limit") for age in ("old", "new")]
    return [
        Level(f"{age} {part}", value, age == "new", part == "limit")
        for (age, part), value in zip(kinds, values, strict=True)
        if value is not None
    ]


def _in_mib(amounts: Sequence[float | None]) -> list[float | None]:
    return [None if each is None else each / MIB for each in amounts]
