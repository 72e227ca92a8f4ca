"""How much time each sample of a usage series stands for."""

import numpy as np
from numpy.typing import NDArray

from tonnage.usage.grid import sampling_interval
from tonnage.usage.samples import Batch

_KEPT_TIMES = 16
_NEVER_MS = np.iinfo(np.int64).max
#: For a table in which no series has two samples.
_LONE_SAMPLE_MS = 3_600_000


class Sampling:
    """Keeps each series' first few timestamps, in whatever order the batches come."""

    def __init__(self) -> None:
        self._earliest_ms = np.zeros((0, _KEPT_TIMES), np.int64)
        self.last_ms = np.zeros(0, np.int64)
        self._count = np.zeros(0, np.int64)

    def add(self, batch: Batch, series_count: int) -> None:
        if more := series_count - len(self._count):
            unseen = np.full((more, _KEPT_TIMES), _NEVER_MS)
            self._earliest_ms = np.append(self._earliest_ms, unseen, axis=0)
            self.last_ms = np.append(self.last_ms, np.full(more, -_NEVER_MS))
            self._count = np.append(self._count, np.zeros(more, np.int64))
        self._count += np.bincount(batch.series, minlength=series_count)
        np.maximum.at(self.last_ms, batch.series, batch.timestamp_ms)
        early = batch.timestamp_ms < self._earliest_ms[batch.series, -1]
        self._keep_earliest(batch.series[early], batch.timestamp_ms[early])

    def steps_ms(self) -> NDArray[np.float64]:
        """Each series' usual time between samples. A longer gap is time when it did not run."""
        steps = np.full(len(self._count), np.nan)
        gaps = np.diff(self._earliest_ms, axis=1).astype(float)
        gaps[(self._earliest_ms[:, 1:] == _NEVER_MS) | (gaps == 0)] = np.nan
        known = ~np.isnan(gaps).all(axis=1)
        span_ms = (self.last_ms - self._earliest_ms[:, 0])[known]
        usual = sampling_interval(gaps[known]) if known.any() else np.zeros(0)
        # Repeated rows, or denser ones later, must not count for more time than there was.
        steps[known] = np.minimum(usual, (span_ms + usual) / self._count[known])
        steps[~known] = np.median(usual) if known.any() else _LONE_SAMPLE_MS
        return steps

    def _keep_earliest(self, series: NDArray[np.int32], times_ms: NDArray[np.int64]) -> None:
        touched = np.unique(series)
        owners = np.concatenate([np.repeat(touched, _KEPT_TIMES), series])
        candidates = np.concatenate([self._earliest_ms[touched].ravel(), times_ms])
        order = np.lexsort((candidates, owners))
        starts = np.searchsorted(owners[order], touched)
        self._earliest_ms[touched] = candidates[order[starts[:, None] + np.arange(_KEPT_TIMES)]]
