import numpy as np
import pytest

from tests.support.usage import DAY, MIB, noisy, series, spike, summary_of
from tonnage.errors import InputError
from tonnage.rightsize import risk
from tonnage.rightsize.history import as_groups
from tonnage.rightsize.options import SizingOptions
from tonnage.rightsize.sizes import estimate, history_of, size_series
from tonnage.rightsize.strategies import STRATEGIES


def sized(folder, *frames, **options):
    """Cores and MiB for the frames as the pods of one container."""
    summary, chosen = summary_of(folder, *frames), SizingOptions(**options)
    history = history_of(summary, chosen, 0, as_groups([range(len(summary.series))]))
    cores, memory_bytes = estimate(history, chosen)
    return cores[0], memory_bytes[0] / MIB


def test_peak_is_krrs_rule(tmp_path):
    busy, mib = noisy(1), spike(300, 900)
    frames = series(cpu=noisy(0.2), mib=mib, pod="a"), series(cpu=busy, pod="b")
    cores, memory = sized(tmp_path, *frames, strategy="peak")
    assert np.quantile(busy, 0.95) * 0.999 <= cores <= np.quantile(busy, 0.95) * 1.01
    assert memory == pytest.approx(900 * 1.15)


def test_vpa_reports_a_bucket_edge_plus_15_percent(tmp_path):
    edges = np.cumsum(1.05 ** np.arange(200))
    cores, memory = sized(tmp_path, series(cpu=0.5, mib=1000), strategy="vpa")
    assert cores == pytest.approx(1.15 * 0.01 * edges[edges * 0.01 > 0.5][0])
    assert memory * MIB == pytest.approx(1.15 * 1e7 * edges[edges * 1e7 > 1000 * MIB][0])


@pytest.mark.parametrize(("days_ago", "remembered"), [(2, True), (3, False)])
def test_vpa_forgets_a_peak_once_its_day_weighs_under_a_tenth(tmp_path, days_ago, remembered):
    frame = series(mib=spike(400, 2000, at=-1 - days_ago * DAY))
    assert (sized(tmp_path, frame, strategy="vpa")[1] > 2000) == remembered


def test_autopilot_window_weighs_samples_by_their_load(tmp_path):
    # The steps at 10 are 3% of the time and 24% of the load.
    cpu = np.where(np.arange(14 * DAY) % 32 == 0, 10.0, 1.0)
    assert sized(tmp_path, series(cpu=cpu), strategy="peak")[0] == pytest.approx(1, rel=0.01)
    window = sized(tmp_path, series(cpu=cpu), strategy="autopilot-window")
    assert window[0] == pytest.approx(11, rel=0.01)


def test_autopilot_ml_learns_a_margin_where_it_would_have_paid(tmp_path):
    growing = np.repeat(400 * 1.08 ** np.arange(14), DAY)
    assert sized(tmp_path, series(mib=400), strategy="autopilot-ml")[1] <= 400 * 1.06
    assert sized(tmp_path, series(mib=growing), strategy="autopilot-ml")[1] >= growing[-1] * 1.08


def test_without_growth_tonnage_requests_what_peak_does(tmp_path):
    frame = series(cpu=noisy(1), mib=spike(300, 900, at=DAY + 5))
    assert sized(tmp_path, frame) == sized(tmp_path, frame, strategy="peak")


def test_tonnage_follows_a_leak_to_the_horizon(tmp_path):
    leaking = 400 + 40 * np.arange(14 * DAY) / DAY
    assert sized(tmp_path, series(mib=leaking))[1] >= 400 + 40 * 21


def test_tonnage_sizes_for_a_busy_replica_but_not_for_a_short_lived_one(tmp_path):
    quiet = [series(cpu=0.1, pod=f"quiet-{index}") for index in range(25)]
    assert sized(tmp_path, *quiet, series(cpu=1, pod="leader"))[0] == pytest.approx(1)
    starting = series(cpu=3, days=2 / DAY, ends_ago=DAY, pod="new")
    assert sized(tmp_path, *quiet[:2], starting)[0] == pytest.approx(0.1, rel=0.02)


def test_a_size_for_a_risk_has_that_risk(tmp_path):
    summary = summary_of(tmp_path, series(cpu=noisy(1), mib=noisy(500)))
    previous = 0
    for share in (0.05, 0.02, 0.01):
        options = SizingOptions(risk=share)
        history = history_of(summary, options)
        cores, memory_bytes = estimate(history, options)
        assert risk.of_memory(history, memory_bytes) == pytest.approx(share)
        assert risk.of_cpu(history, cores) == pytest.approx(share, rel=0.05)
        assert memory_bytes[0] > previous
        previous = memory_bytes[0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [*map(SizingOptions, STRATEGIES), SizingOptions(risk=0.02)])
def test_idle_absent_and_huge_series_are_sized_without_fuss(tmp_path, options):
    frames = (
        series("idle", 0, 0),
        series("gone", days=1, ends_ago=20 * DAY),
        series("big", 9e3, 9e6),
    )
    summary = summary_of(tmp_path, *frames)
    names = [key.workload for key in summary.series]
    sizes = dict(zip(names, np.transpose(size_series(summary, options)), strict=True))
    assert 0.01 <= sizes["idle"][0] < 0.03
    assert np.isnan(sizes["gone"]).all()
    assert (sizes["big"] >= [9e3, 9e6 * MIB]).all()


@pytest.mark.parametrize("answer", [None, ([1, 2], [1, 2]), ([-1], [1]), ([1], [np.inf])])
def test_a_users_strategy_with_a_bad_answer_is_refused(tmp_path, answer):
    with pytest.raises(InputError, match="strategy <lambda>"):
        sized(tmp_path, series(days=1), strategy=lambda _: answer)


@pytest.mark.parametrize("options", [*map(SizingOptions, STRATEGIES), SizingOptions(risk=0.02)])
def test_a_containers_advice_does_not_depend_on_the_others(tmp_path, options):
    frames = [
        series(f"w{n}", noisy(n + 1, 0.5, seed=n), noisy(500, n / 4, seed=n)) for n in range(4)
    ]
    together = summary_of(tmp_path, *frames)
    row = [key.workload for key in together.series].index("w2")
    alone = np.array(size_series(summary_of(tmp_path, frames[2]), options))
    assert np.array_equal(np.array(size_series(together, options))[:, row], alone[:, 0])
