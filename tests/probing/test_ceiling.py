"""Verdicts on samples made by formula, for what cannot be arranged on a real machine."""

from typing import NamedTuple

import pytest

from tonnage.model.probe import CgroupReport
from tonnage.probing.ceiling import summarise
from tonnage.probing.observation import Observation
from tonnage.probing.windows import windows_of
from tonnage.report.terminal import render_terminal
from tonnage.report.views.probe import view
from tonnage.sources.host.processes import ProcessSample, ThreadSample, TreeSample

INTERVAL_SECONDS = 0.0625


class Thread(NamedTuple):
    running: float
    queued: float = 0
    #: Its state at each sample, repeated: Runnable, asleep on the Gil, or otherwise Sleeping.
    states: str = "R"


def probe(*phases, cpus=8, idle_cores=4, cgroup=None, sees_threads=True, name="app"):
    """Each phase is a number of seconds, and the threads of one process."""
    samples, totals, now = [], {}, 0
    for seconds, threads in phases:
        for _ in range(int(seconds / INTERVAL_SECONDS)):
            now += INTERVAL_SECONDS
            for tid, thread in enumerate(threads):
                before = totals.get(tid, ThreadSample(0, 0, 0, True))
                state = thread.states[len(samples) % len(thread.states)]
                totals[tid] = ThreadSample(
                    before.running_seconds + thread.running * INTERVAL_SECONDS,
                    before.queued_seconds + thread.queued * INTERVAL_SECONDS,
                    before.blocks + (thread.states != "R"),
                    state == "R",
                    state == "G",
                )
            process = ProcessSample(name, dict(totals) if sees_threads else {})
            cpu_seconds = sum(each.running_seconds for each in totals.values())
            samples.append(TreeSample(now, cpu_seconds, now * idle_cores, {1: process}))
    return summarise(Observation(name, list(windows_of(samples)), cpus, cgroup, []))


IDLE = Thread(0, states="S")
LIMITED = CgroupReport(2, "/pod", limit_cores=1, throttled_share=0.98, throttled_seconds=30)


@pytest.mark.parametrize(
    ("threads", "expected"),
    [
        pytest.param([Thread(1), IDLE, IDLE], 1, id="sleeping threads do not count"),
        pytest.param([Thread(0.2, 0.8)] * 3, 3, id="starved threads each want a core"),
        pytest.param([Thread(0.5)] * 2, 2, id="time that a hypervisor takes is no sleep"),
        pytest.param([Thread(0.5, 0, "RS"), Thread(0.5, 0, "SR")], 1, id="a lock held in turn"),
        pytest.param([Thread(0.5, 0, "RS")] * 2, "not-enough-load", id="two halves are no whole"),
        pytest.param([Thread(0.7, 0, "RRS")], "not-enough-load", id="one thread with time left"),
        pytest.param(
            [Thread(1), *[Thread(0.3, 0, "RSS")] * 4], "not-enough-load", id="a pool with time left"
        ),
        pytest.param([Thread(0.1, 0.7, "RRRS")] * 2, "contended", id="starved threads that sleep"),
        pytest.param([Thread(0.1, 0.7, "RRRG")] * 2, 1, id="starved threads that sleep on the GIL"),
        pytest.param(
            [Thread(0.3, 0.66, "RRRRRRRG")] * 2, "contended", id="GIL waiters that hardly sleep"
        ),
        pytest.param(
            [Thread(0.1, 0.9), Thread(0.1, 0.2, "RSS")], "contended", id="fed by a starved thread"
        ),
        pytest.param([Thread(0.02, 0.3, "RSS")], "not-enough-load", id="idle on a crowded machine"),
    ],
)
def test_verdict(threads, expected):
    result = probe((10, threads))
    assert (result.ceiling_cpus or result.verdict) == expected
    assert (result.cpu_request_cores is None) == (result.ceiling_cpus is None)


def test_helper_threads_add_to_the_request_but_not_to_the_ceiling():
    result = probe((10, [Thread(1), Thread(0.18, 0, "RSSSS")]))
    assert (result.ceiling_cpus, result.cpu_request_cores) == (1, 1.2)


def test_a_busy_start_before_an_idle_run_is_not_enough_load():
    assert probe((4, [Thread(1)]), (26, [IDLE])).verdict == "not-enough-load"


def test_a_short_parallel_phase_sets_the_ceiling():
    assert probe((100, [Thread(1)]), (5, [Thread(1)] * 4)).ceiling_cpus == 4


def test_a_pool_that_fills_the_machine_has_shown_no_ceiling():
    assert probe((10, [Thread(0.25, 0.3, "RS")] * 8), cpus=2).verdict == "uses-all-cpus"


def test_a_ceiling_equal_to_the_visible_cpus_says_that_the_pool_may_grow():
    assert "larger machine" in probe((10, [Thread(1)] * 4), cpus=4).caveats[0]
    assert "larger machine" not in probe((10, [Thread(1)] * 4), cpus=16).caveats[0]


def test_a_limit_does_not_hide_a_second_thread():
    result = probe((10, [Thread(0.5, 0.5)] * 2), cgroup=LIMITED)
    text = " ".join(render_terminal(view(result)).split())
    assert text.startswith("It can use 2 CPUs")
    assert "limit of 1 is below the ceiling" in text
    assert "throttled in 98% of periods" in text


def test_without_thread_times_only_a_plateau_on_a_free_machine_counts():
    assert probe((10, [Thread(1)] * 2), sees_threads=False).ceiling_cpus == 2
    starved = (10, [Thread(0.5, 0.5)] * 2)
    assert probe(starved, sees_threads=False, idle_cores=0).verdict == "contended"
    assert probe(starved, sees_threads=False, cgroup=LIMITED).verdict == "uses-all-cpus"


def test_a_process_name_stays_text():
    text = render_terminal(view(probe((10, [Thread(1)]), name="[red]\x1b[2J")))
    assert "[red]" in text
    assert "\x1b[2J" not in text
