"""Generated work against queueing theory."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from tests.support.recorded_progress import recorded_progress
from tonnage import simulate
from tonnage.model.scenario import Arrivals, Durations
from tonnage.simulation.scenarios import draw_arrivals, draw_durations
from tonnage.simulation.theory import student_t_975

EXAMPLES = Path(__file__).parents[2] / "examples"
SPLITS, TWO_CLASSES = EXAMPLES / "split-servers.toml", EXAMPLES / "short-and-long.toml"
EXACT_MINUTES = [10.00, 8.89, 7.46, 5.72]


def changed(tmp_path, example, old, new):
    path = tmp_path / "scenario.toml"
    path.write_text(example.read_text().replace(old, new))
    return path


def test_erlang_c_gives_the_published_values_and_the_runs_agree():
    runs = simulate(SPLITS).runs
    exact = [run.erlang_c for run in runs]
    assert [e.mean_wait_seconds / 60 for e in exact] == pytest.approx(EXACT_MINUTES, abs=0.006)
    p95 = [34.66, 33.19, 30.99, 27.68]
    assert [e.p95_wait_seconds / 60 for e in exact] == pytest.approx(p95, abs=0.006)
    assert [r.wait_seconds.mean / 60 for r in runs] == pytest.approx(EXACT_MINUTES, rel=0.05)
    assert [r.total_seconds.mean / 60 for r in runs] == pytest.approx(
        [12.5, 13.89, 17.46, 25.72], rel=0.03
    )
    assert [run.utilisation for run in runs] == pytest.approx([0.8] * 4, abs=0.005)


def test_intervals_cover_the_exact_wait_about_95_times_in_100():
    runs = [
        simulate(SPLITS, split=[4], jobs=4000, replications=8, seed=n).runs[0] for n in range(100)
    ]
    intervals = np.array([run.wait_interval_seconds.mean for run in runs]) / 60
    assert 88 <= ((intervals[:, 0] <= 7.46) & (intervals[:, 1] >= 7.46)).sum() <= 99


def test_shortest_first_helps_both_classes_and_costs_the_longest_jobs():
    fifo, sjf = simulate(TWO_CLASSES, jobs=100_000, replications=10).runs
    assert fifo.wait_seconds.mean / 60 == pytest.approx(25.57, rel=0.07)
    assert [c.wait_seconds.mean / 60 for c in sjf.classes] == pytest.approx([4.56, 17.1], rel=0.05)
    assert [loser.name for loser in sjf.losers] == ["longest 1%"]
    assert (fifo.uses_true_durations, sjf.uses_true_durations, fifo.erlang_c) == (False, True, None)


def test_with_fixed_durations_the_long_class_loses(tmp_path):
    fifo, sjf = simulate(changed(tmp_path, TWO_CLASSES, "exponential", "fixed")).runs
    waits = [run.classes[1].wait_seconds.mean / 60 for run in (fifo, sjf)]
    assert waits == pytest.approx([13.6, 15.8], rel=0.07)
    assert "long" in [loser.name for loser in sjf.losers]


def test_an_overloaded_queue_is_called_unstable_and_has_no_waits(cli):
    outcome = cli("simulate", TWO_CLASSES, "--nodes", "count=3", "--replications", 3, "-o", "json")
    run = outcome.json()["runs"][0]
    assert (run["unstable"], run["wait_seconds"], run["classes"]) == (True, None, [])
    assert run["offered_load"] == pytest.approx(3.2 / 3)
    assert cli("simulate", TWO_CLASSES, "--nodes", "count=3", "--jobs", 99).out.startswith(
        "Unstable"
    )


def test_fragments_make_a_queue_unstable_below_full_load(tmp_path):
    path = changed(tmp_path, TWO_CLASSES, "share", "gpus = 5\nshare")
    [run] = simulate(path, nodes="count=3,gpu=8", order="fifo", replications=3).runs
    assert run.offered_load < 0.7
    assert run.unstable


def test_the_fewest_nodes_are_those_that_erlang_c_gives(tmp_path):
    """The mean waits of M/M/c at 3.2 erlangs are 7.46, 1.60 and 0.45 minutes for 4 to 6."""
    path = changed(tmp_path, SPLITS, '"2.5m"', '"10m"')
    result = simulate(path, split=[1], target="mean wait under 1 minute", replications=5)
    assert (result.sizing[0].nodes, result.runs[0].nodes) == (6, 6)
    assert simulate(path, split=[1], target="mean total<1m", jobs=500).sizing[0].nodes is None


def test_results_depend_on_the_seed_and_not_on_the_executor():
    with ThreadPoolExecutor(3) as executor:
        elsewhere = simulate(TWO_CLASSES, jobs=500, executor=executor).to_json()
    assert elsewhere == simulate(TWO_CLASSES, jobs=500).to_json()
    assert elsewhere != simulate(TWO_CLASSES, jobs=500, seed=1).to_json()


@pytest.mark.parametrize(
    ("name", "shape", "law"),
    [
        ("exponential", None, stats.expon(scale=60)),
        ("lognormal", 1.5, stats.lognorm(1.5, scale=60 / np.exp(1.125))),
        ("pareto", 2.5, stats.pareto(2.5, scale=36)),
    ],
)
def test_durations_follow_their_law_and_have_the_stated_mean(name, shape, law):
    durations = Durations(distribution=name, mean_seconds=60, shape=shape)
    assert law.mean() == pytest.approx(60)
    assert (
        stats.kstest(draw_durations(durations, 20_000, np.random.default_rng(0)), law.cdf).pvalue
        > 0.01
    )


def test_a_daily_wave_peaks_at_its_hour():
    wave = Arrivals(per_second=0.1, amplitude=0.6, peak_hour=9.5)
    hours = draw_arrivals(wave, 864_000, np.random.default_rng(0)) // 3600 % 24
    expected = 36_000 * (1 + 0.6 * np.cos((np.arange(24) - 9) / 24 * 2 * np.pi))
    assert np.bincount(hours.astype(int)) == pytest.approx(expected, rel=0.04)


@pytest.mark.parametrize("degrees", [1, 2, 5, 6, 9, 29, 500])
def test_student_t_equals_scipys(degrees):
    assert student_t_975(degrees) == pytest.approx(stats.t.ppf(0.975, degrees), abs=1e-3)


@pytest.mark.parametrize("elsewhere", [False, True])
def test_progress_reaches_its_total_even_with_jobs_that_never_start(tmp_path, elsewhere):
    table = tmp_path / "jobs.csv"
    table.write_text("submit,duration,gpus\n0,5,8\n1,5,64\n2,5,8\n")
    with recorded_progress() as tasks, ThreadPoolExecutor(2) as executor:
        simulate(table, nodes="gpu=8", order="fifo,sjf", executor=executor if elsewhere else None)
        simulate(TWO_CLASSES, jobs=500, replications=3, order="fifo")
    simulating = [(each.done, each.total) for each in tasks if each.label == "Simulating"]
    assert simulating == [(6, 6), (1800, 1800)]
