"""What the views of a cell and of its sweep share."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from tonnage.report import formatting
from tonnage.report.layout import (
    Column,
)
from tonnage.simulation.results import CellOutcome, SimulatedRun, TierOutcome


class Shown(NamedTuple):
    label: str
    run: SimulatedRun
    cell: CellOutcome


def percent(share: float | None, decimals: int = 0) -> str:
    return formatting.share(share, decimals).text


def evictions(outcome: TierOutcome) -> int:
    return round(sum(dataclasses.astuple(outcome.evictions)))


def columns_of(words: Sequence[str], numbers: Sequence[str]) -> list[Column]:
    return [*map(Column, words), *(Column(title, numeric=True) for title in numbers)]
