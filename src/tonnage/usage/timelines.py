"""Usage in time order, for replaying autoscalers and for telling start-up from running."""

from collections.abc import Mapping, Sequence

import numpy as np

from tonnage.engine.kernel import Floats, Ints, Longs
from tonnage.engine.runs import Runs, runs_of
from tonnage.engine.timelines import Slots, add_to_slots, keep_earliest
from tonnage.model.units import STEP_MS, STEPS_PER_DAY
from tonnage.usage.histograms import with_room
from tonnage.usage.samples import SeriesKey

_SPARE_PAGES = 64


class Timelines:
    """One resource's mean in every five minutes, for as many days as each workload is given."""

    def __init__(self, days: int, workloads: Mapping[str, int]) -> None:
        self._workloads = workloads
        self._arrays = Slots(
            np.zeros(0, np.int32),
            np.zeros((0, days), np.int32),
            np.zeros((_SPARE_PAGES, STEPS_PER_DAY), np.float32),
            np.zeros((_SPARE_PAGES, STEPS_PER_DAY), np.uint32),
            np.ones(1, np.int64),
        )

    def __getstate__(self) -> dict[str, object]:
        """Spare pages are not sent to another process."""
        arrays, used = self._arrays, slice(self._arrays.pages_used[0])
        trimmed = arrays._replace(total=arrays.total[used], samples=arrays.samples[used])
        return self.__dict__ | {"_arrays": trimmed}

    def extend(self, keys: Sequence[SeriesKey]) -> None:
        days_kept, page_table = self._arrays.days_kept, self._arrays.page_table
        known, days = page_table.shape
        days_kept.resize(known + len(keys), refcheck=False)
        days_kept[known:] = [min(self._workloads.get(key.workload, 0), days) for key in keys]
        page_table.resize((len(days_kept), days), refcheck=False)

    def add(self, runs: Runs, timestamps_ms: Longs, end_ms: int, values: Floats) -> None:
        done = 0
        while self._workloads and done < len(runs.series):
            done = add_to_slots(self._spare_pages(1), runs, timestamps_ms, end_ms, values, done)

    def merge(self, other: "Timelines", rows: Ints) -> None:
        ours, theirs = self._arrays, other._arrays
        series, days = np.nonzero(theirs.page_table)
        targets = ours.page_table[rows[series], days]
        new = np.flatnonzero(targets == 0)
        ours = self._spare_pages(len(new))
        targets[new] = ours.pages_used[0] + np.arange(len(new))
        ours.pages_used[0] += len(new)
        ours.page_table[rows[series], days] = targets
        ours.total[targets] += theirs.total[theirs.page_table[series, days]]
        ours.samples[targets] += theirs.samples[theirs.page_table[series, days]]

    def summed(self, series: Sequence[int], days: slice) -> Floats:
        """The series' total in each slot of the days, oldest first. NaN where none has a sample."""
        pages = self._arrays.page_table[series, days]
        total = np.zeros((pages.shape[1], STEPS_PER_DAY))
        seen = np.zeros(total.shape, bool)
        for own in pages[pages.any(axis=1)]:
            samples = self._arrays.samples[own]
            total += self._arrays.total[own] / np.maximum(samples, 1)
            seen |= samples > 0
        return np.where(seen, total, np.nan).ravel()[::-1]

    def _spare_pages(self, count: int) -> Slots:
        old, needed = self._arrays, self._arrays.pages_used[0] + count
        self._arrays = old._replace(
            total=with_room(old.total, needed), samples=with_room(old.samples, needed)
        )
        return self._arrays


class StartUps:
    """When each series began, and its CPU peak in the five to ten minutes after."""

    def __init__(self) -> None:
        #: In slots before the summary's end. -1 for a series without samples.
        self.first_age: Longs = np.zeros(0, np.int64)
        self.peaks: Floats = np.zeros((0, 2))

    def make_room(self, series_count: int) -> None:
        if more := series_count - len(self.first_age):
            self.first_age = np.append(self.first_age, np.full(more, -1))
            self.peaks = np.append(self.peaks, np.zeros((more, 2)), axis=0)

    def add(self, runs: Runs, timestamps_ms: Longs, end_ms: int, cores: Floats) -> None:
        keep_earliest(runs, timestamps_ms, end_ms, cores, self.first_age, self.peaks)

    def merge(self, other: "StartUps", rows: Ints) -> None:
        for slot in range(2):
            times_ms = (slot - other.first_age) * STEP_MS
            self.add(runs_of(rows, times_ms, 0), times_ms, 0, other.peaks[:, slot].copy())
