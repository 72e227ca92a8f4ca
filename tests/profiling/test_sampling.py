import numpy as np
import pytest

from tonnage.profiling.sampling import MissedSamples, SeriesIntervals
from tonnage.usage.samples import Batch

SERIES = {
    "regular": ([*range(0, 6000, 60)], 60),
    "slower": ([*range(0, 6000, 300)], 300),
    "runs now and then": (
        [hour + at for hour in range(0, 36_000, 3600) for at in (0, 60, 120)],
        60,
    ),
    "every row twice": ([*range(0, 6000, 60)] * 2, 30),
    "one sample": ([500], 60),
}


@pytest.mark.parametrize("batch_count", [1, 40])
def test_each_series_step_is_found_in_any_row_order(batch_count):
    rows = np.array([(i, time) for i, (times, _) in enumerate(SERIES.values()) for time in times])
    sampling = SeriesIntervals()
    for part in np.array_split(np.random.default_rng(0).permutation(rows), batch_count):
        sampling.add(Batch(part[:, 0].astype(np.int32), part[:, 1], {}), len(SERIES))
    assert sampling.intervals_ms().tolist() == [step for _, step in SERIES.values()]


@pytest.mark.parametrize("batch_count", [1, 40])
def test_a_sample_stands_in_for_one_missed_after_it_in_any_row_order(batch_count):
    random, rows, expected = np.random.default_rng(0), [], []
    for series, interval in enumerate([60_000, 300_000, 300_000]):
        steps = np.cumsum([*[1] * 20, *random.choice([1, 1, 2, 3], 200 * (series < 2))])
        times = (steps * interval + (steps > 20) * random.integers(-999, 999, len(steps))).tolist()
        rows += [(series, time) for time in times]
        expected += [
            (series, times[at] + interval, times[at], times[at + 1] - times[at] - interval)
            for at in np.flatnonzero(np.diff(steps) == 2)
        ]
    batches = [
        Batch(part[:, 0].astype(np.int32), part[:, 1], {"sampled_at": part[:, 1] * 1.0})
        for part in np.array_split(random.permutation(rows), batch_count)
    ]
    intervals = SeriesIntervals()
    for batch in batches:
        intervals.add(batch, 3)
    missed = MissedSamples(intervals)
    for batch in batches:
        missed.add(batch)
    (series, times, values), lengths = missed.stand_ins()
    assert list(zip(series, times, values["sampled_at"], lengths, strict=True)) == expected
