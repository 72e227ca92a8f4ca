from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import tonnage
from tests.support.shared import shared
from tests.support.usage import DAY, MIB, noisy, series, spike, summary_of, write_usage
from tonnage import progress
from tonnage.parallel import dask_executor
from tonnage.rightsize.backtest import WalkForward, past_advice
from tonnage.rightsize.history import singletons
from tonnage.rightsize.options import SizingOptions
from tonnage.rightsize.strategies import STRATEGIES

GIB = 1024 * MIB
CORES = np.array([noisy(1 + seed, 0.4, seed=seed) for seed in range(6)])
MIBS = np.array([noisy(500, 0.5, seed=10 + seed) for seed in range(6)])


def frames(cores=CORES, mibs=MIBS):
    return [series(f"w{i}", cores[i], mibs[i], cpu_request=3.0) for i in range(len(cores))]


def runs(result):
    return {run.strategy: run for run in result.runs}


def test_the_figures_equal_a_direct_count(tmp_path):
    usage = write_usage(tmp_path, *frames())
    result = tonnage.backtest(
        usage=usage, strategy="peak", horizon="2d", history="4d", warm_up="4d"
    )
    days = range(4, 13)
    advice = np.array([np.ceil(MIBS[:, (d - 4) * DAY : d * DAY].max(1) * 1.15) for d in days])
    came = np.array([MIBS[:, d * DAY : (d + 2) * DAY] for d in days])
    overrun = came.max(2) > advice
    memory = runs(result)["peak"].memory
    assert memory.trials == advice.size
    assert memory.mean_reserved.value == pytest.approx(advice.mean() * MIB)
    assert memory.overruns.value == overrun.mean() > 0
    assert memory.overruns.low < memory.overruns.value < memory.overruns.high
    assert memory.size_weighted_overruns.value == pytest.approx(
        advice[overrun].sum() / advice.sum()
    )
    assert memory.slack.value == pytest.approx(1 - came.mean() / advice.mean())

    assert runs(result)["peak"].memory_limit.kills == memory.overruns

    used, current = (
        np.array([CORES[:, d * DAY : (d + 2) * DAY] for d in days]),
        runs(result)["current"],
    )
    assert current.cpu.samples_over.value == pytest.approx((used > 3).mean())
    assert current.cpu.unserved.value == pytest.approx(np.maximum(used - 3, 0).sum() / used.sum())
    assert (current.memory.trials, current.memory.overruns.value) == (0, None)


@pytest.mark.parametrize("options", [*map(SizingOptions, STRATEGIES), SizingOptions(risk=0.02)])
def test_scrambling_the_future_does_not_move_earlier_advice(tmp_path, options):
    scramble = np.where(np.arange(14 * DAY) >= 9 * DAY, noisy(3, 1, seed=99), 1)

    def advice(*usage):
        walk = WalkForward(summary_of(tmp_path, *usage), singletons(np.arange(6)), 1, 3, 14)
        return past_advice(walk, [options], np.arange(walk.folds))[:, 0].transpose(1, 2, 0)

    plain, scrambled = advice(*frames()), advice(*frames(CORES * scramble, MIBS * scramble))
    # Fold 4 is the advice given after nine days.
    assert np.array_equal(plain[:, :, 4:], scrambled[:, :, 4:])
    assert (plain[:, :, 3] != scrambled[:, :, 3]).all()


def test_kills_are_counted_against_the_limit_and_overruns_against_the_request(tmp_path):
    def jumping(name, height):
        return series(
            name, mib=spike(400, height, at=-1, days=4), memory_request=GIB, memory_limit=2 * GIB
        )

    usage = write_usage(tmp_path, *map(jumping, "abcd", (400, 600, 1200, 1500)))
    found = runs(tonnage.backtest(usage=usage, strategy="tonnage", horizon="1d"))
    shares = {k: (v.memory.overruns.value, v.memory_limit.kills.value) for k, v in found.items()}
    assert shares == {"tonnage": (0.75, 0.25), "peak": (0.75, 0.75), "current": (0.5, 0)}


def twice_the_peak(history):
    return history.cpu.peak * 2, history.memory.peak * 2


def test_a_users_strategy_runs_beside_the_built_in_ones(tmp_path):
    usage = write_usage(tmp_path, *frames())
    own = runs(tonnage.backtest(usage=usage, strategy=twice_the_peak))["twice_the_peak"]
    assert own.memory.reserved_vs_peak.value == pytest.approx(2 / 1.15, rel=0.001)


def test_one_thread_and_dask_give_the_same_result(tmp_path, dask_cluster, monkeypatch):
    monkeypatch.setattr("tonnage.rightsize.backtest._MOST_PIECES", 3)
    usage = write_usage(tmp_path, *frames())
    expected = tonnage.backtest(usage=usage)
    assert len(expected.advised_at_ms) > 3
    with ThreadPoolExecutor(1) as thread, dask_executor(dask_cluster.address) as dask:
        for executor in (thread, dask):
            assert tonnage.backtest(usage=usage, executor=executor) == expected


def test_each_step_shows_its_progress_up_to_a_total(tmp_path):
    done, totals = Counter(), {}

    class Display:
        @contextmanager
        def task(self, label, total):
            totals[label] = total
            yield lambda amount: done.update({label: amount})

        def notice(self, text):
            pass

    with progress.shown_on(Display()):
        tonnage.backtest(usage=write_usage(tmp_path, *frames()))
    assert [label.split()[0] for label in totals] == ["Opening", "Reading", "Advising", "Scoring"]
    assert done == totals


#: Trials, then memory slack, overrun days, CPU slack and samples over, as measured independently.
BASELINES = {
    "google2011_jobs": (952, {"peak": (33, 1.8, 23, 6.4), "vpa": (31, 4.0, 30, 1.8)}),
    "bitbrains_rnd_dev": (11_058, {"peak": (90, 2.3, 64, 4.5), "vpa": (87, 6.8, 62, 2.3)}),
}


@pytest.fixture(scope="module", params=BASELINES)
def trace(request):
    usage = shared(f"usage/{request.param}.parquet")
    result = tonnage.backtest(usage=usage, strategy="tonnage,vpa", horizon="1d")
    return request.param, usage, runs(result)


def test_peak_and_vpa_reproduce_the_baselines(trace):
    name, _, found = trace
    trials, baselines = BASELINES[name]
    for strategy, (memory_slack, overruns, cpu_slack, over) in baselines.items():
        cpu, memory = found[strategy].cpu, found[strategy].memory
        assert memory.trials == trials
        assert memory.slack.value * 100 == pytest.approx(memory_slack, abs=1)
        assert memory.overruns.value * 100 == pytest.approx(overruns, abs=0.1)
        assert cpu.slack.value * 100 == pytest.approx(cpu_slack, abs=1)
        assert cpu.samples_over.value * 100 == pytest.approx(over, rel=0.12)


def test_tonnage_reserves_what_peak_does_and_kills_a_fifth_as_many(trace):
    ours, peak = trace[2]["tonnage"], trace[2]["peak"]
    assert ours.memory.reserved_vs_peak.value <= 1.02
    assert ours.cpu.reserved_vs_peak.value <= 1.02
    assert ours.memory_limit.kills.value <= 0.2 * peak.memory_limit.kills.value
    assert ours.memory_limit.limit_vs_request.value <= 4


def test_a_promised_risk_holds(trace):
    run = tonnage.backtest(usage=trace[1], strategy="tonnage", horizon="1d", risk="2%").runs[0]
    assert run.memory.overruns.value <= 1.3 * 0.02
    assert run.cpu.samples_over.value <= 1.3 * 0.02
