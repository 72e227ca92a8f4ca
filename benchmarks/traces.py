"""The two public usage traces, each with its workloads split into two halves."""

import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.measure import shared
from tonnage.model.units import DAY_MS
from tonnage.rightsize.backtest import WalkForward, walk_forward
from tonnage.rightsize.history import singletons
from tonnage.rightsize.options import SizingOptions
from tonnage.sources.usage.table import UsageTable
from tonnage.usage.summary import summarise


def half_of(workload: str) -> int:
    """0 for half A, on which settings are chosen, and 1 for half B."""
    return zlib.crc32(workload.encode()) % 2


class Candidate(NamedTuple):
    strategy: str
    risk: float | None = None


class Trace:
    def __init__(self, name: str, path: Path, warm_up_days: int) -> None:
        self.name, self.warm_up_days = name, warm_up_days
        self.source = UsageTable(path)
        first_day, last_day = (ms // DAY_MS for ms in self.source.span_ms())
        self.summary = summarise(self.source, last_day - first_day + 1, (last_day + 1) * DAY_MS - 1)
        names = [key.workload for key in self.summary.series]
        self.half = np.array([half_of(name) for name in names])

    def walk(self, horizon_days: int, history_days: int = 14) -> WalkForward:
        groups = singletons(np.arange(len(self.half)))
        return WalkForward(self.summary, groups, horizon_days, self.warm_up_days, history_days)

    def trials(self, candidates: list[Candidate], horizon_days: int, history_days: int = 14):
        options = [SizingOptions(s, horizon_days, risk, history_days) for s, risk in candidates]
        return walk_forward(self.walk(horizon_days, history_days), self.source, options)


def traces() -> list[Trace]:
    files = [("Bitbrains", "bitbrains_rnd_dev", 14), ("Google", "google2011_jobs", 3)]
    return [
        Trace(name, path, warm_up_days)
        for name, file, warm_up_days in files
        if (path := shared(f"usage/{file}.parquet"))
    ]
