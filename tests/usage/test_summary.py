"""Summaries against exact NumPy figures."""

import numpy as np
import pytest

from tonnage.engine.runs import runs_of
from tonnage.model.pod import PodSpec
from tonnage.model.resources import CPU
from tonnage.model.units import DAY_MS
from tonnage.model.workload import Workload
from tonnage.rightsize.history import as_groups
from tonnage.usage.histograms import DailyHistograms, with_room
from tonnage.usage.samples import Batch, SeriesKey
from tonnage.usage.summary import UsageSummary

END_MS, DAYS, COUNT = 100 * DAY_MS, 5, 60_000
KEYS = [SeriesKey("", "web", "", f"pod-{index}") for index in range(40)]
WORKLOADS = [Workload("Deployment", "web", "default", PodSpec(()), replicas=2)]

random = np.random.default_rng(0)
SERIES = random.integers(0, len(KEYS), COUNT).astype(np.int32)
AGES_MS = random.integers(-DAY_MS, (DAYS + 1) * DAY_MS, COUNT)
CORES = np.where(random.random(COUNT) < 0.02, np.nan, random.lognormal(-1, 1.5, COUNT))
SHARES = random.random(COUNT)
USED = (AGES_MS >= 0) & (AGES_MS < DAYS * DAY_MS) & ~np.isnan(CORES)


def summary_of(rows=slice(None), order=None):
    """`order` numbers the series differently, as another shard's reader would."""
    order = np.arange(len(KEYS)) if order is None else order
    values = {"cpu_cores": CORES, "memory_bytes": CORES * 1e9, "cpu_throttled_share": SHARES}
    values = {name: each[rows].copy() for name, each in (values | {"cpu_request": SHARES}).items()}
    numbers = np.argsort(order).astype(np.int32)[SERIES[rows]]
    summary = UsageSummary(END_MS, DAYS, WORKLOADS)
    summary.add(Batch(numbers, END_MS - AGES_MS[rows], values), [KEYS[i] for i in order])
    return summary


@pytest.fixture(scope="module", params=["shuffled", "forward", "backward"])
def whole(request):
    if request.param == "shuffled":
        return summary_of()
    return summary_of(np.lexsort((AGES_MS * (1 if request.param == "backward" else -1), SERIES)))


def test_counts_sums_and_peaks_are_exact(whole):
    for row, day in ((0, 0), (7, 4), (39, 2)):
        cell = (row == SERIES) & (day == AGES_MS // DAY_MS)
        assert whole.cpu.samples[row, day] == (cell & USED).sum()
        assert whole.cpu.total[row, day] == pytest.approx(CORES[cell & USED].sum())
        assert whole.cpu.peak[row, day] == CORES[cell & USED].max()
        assert whole.throttled.total[row, day] == pytest.approx(SHARES[cell].sum())
    assert whole.cpu.samples.sum() == USED.sum()


@pytest.mark.parametrize("by_load", [False, True])
def test_pooled_weighted_quantiles_are_within_one_percent(whole, by_load):
    members, day_weights = [[0, 3, 9], [], [5]], 0.5 ** np.arange(DAYS)
    found = whole.cpu.pooled_quantiles(as_groups(members), [0.3, 0.9], day_weights, by_load)
    rows = USED & np.isin(SERIES, members[0])
    weights = day_weights[AGES_MS[rows] // DAY_MS] * (CORES[rows] if by_load else 1)
    exact = np.quantile(CORES[rows], [0.3, 0.9], weights=weights, method="inverted_cdf")
    assert found[0] == pytest.approx(exact, rel=0.01)
    assert found[1].tolist() == [0, 0]


def test_shares_above_a_level_match_a_count(whole):
    levels = np.array([[0.01, 0.4, 3, 1e5]])
    found = whole.cpu.pooled_shares_above(as_groups([range(40)]), levels, np.ones(DAYS))
    assert found[0] == pytest.approx((CORES[USED, None] > levels).mean(axis=0), abs=0.001)


def test_a_timeline_adds_up_each_pods_mean(whole):
    slots = AGES_MS // 300_000
    timeline = whole.timelines[CPU].summed(list(range(40)), slice(1, 3))
    for slot in (288, 500, 863):
        here = USED & (slots == slot)
        exact = sum(CORES[here & (row == SERIES)].mean() for row in set(SERIES[here]))
        assert timeline[863 - slot] == pytest.approx(exact, rel=1e-5)


def test_start_up_is_the_peak_of_the_first_two_slots(whole):
    slots = AGES_MS // 300_000
    for row in range(len(KEYS)):
        own = (row == SERIES) & ~np.isnan(CORES)
        first = slots[own].max()
        assert whole.start_ups.first_age[row] == first
        assert whole.start_ups.peaks[row].max() == CORES[own & (slots >= first - 1)].max()


def test_merged_shards_equal_one_summary(whole):
    merged = summary_of(slice(0, None, 3))
    for shard in (1, 2):
        merged.merge(
            summary_of(slice(shard, None, 3), np.random.default_rng(shard).permutation(40))
        )
    everyone, days = list(range(40)), np.ones(DAYS)
    assert merged.series == whole.series
    assert np.array_equal(merged.cpu.weights(everyone, days), whole.cpu.weights(everyone, days))
    assert np.array_equal(merged.hours["memory"].counts, whole.hours["memory"].counts)
    assert np.array_equal(merged.memory.peak, whole.memory.peak)
    assert np.allclose(merged.throttled.total, whole.throttled.total)
    assert np.array_equal(merged.start_ups.peaks, whole.start_ups.peaks)
    assert np.array_equal(merged.latest["cpu_request"].values, whole.latest["cpu_request"].values)
    ours, theirs = (each.timelines[CPU].summed(everyone, slice(None)) for each in (merged, whole))
    assert np.allclose(ours, theirs, rtol=1e-5, equal_nan=True)


def test_hours_and_earlier_days_are_counted_exactly(whole):
    hours = np.zeros((len(KEYS), DAYS * 24), int)
    np.add.at(hours, (SERIES[USED], AGES_MS[USED] // 3_600_000), 1)
    assert np.array_equal(whole.hours[CPU].counts, hours)
    before = (AGES_MS >= DAYS * DAY_MS) & ~np.isnan(CORES)
    assert np.array_equal(whole.earlier[CPU].samples[:, 0], np.bincount(SERIES[before]))


def test_summaries_of_other_days_do_not_merge(whole):
    with pytest.raises(ValueError, match="same days"):
        UsageSummary(END_MS + 1, DAYS).merge(whole)


@pytest.mark.parametrize("lowest", [0.001, 2**20])
def test_a_value_falls_in_the_first_bucket_whose_edge_reaches_it(lowest):
    histograms = DailyHistograms(1, lowest)
    histograms.make_room(1)
    edges = histograms.edges
    around = [edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf), edges * 1.005]
    values = np.concatenate([*around, [0.0, -0.0, 5e-324, 1e300]])
    zeros = np.zeros(len(values), np.int32)
    histograms.add(runs_of(zeros, zeros.astype(np.int64), 0), values)
    expected = np.bincount(np.searchsorted(edges[:-1], values))
    assert np.array_equal(histograms.weights([0], np.ones(1)), expected)


def test_pages_keep_their_rows_as_they_grow():
    pages = random.integers(1, 9, (150_000, 2))
    grown = with_room(pages.copy(), len(pages) + 1)
    assert np.array_equal(grown[: len(pages)], pages)
    assert len(grown) > len(pages)
    assert not grown[len(pages) :].any()
