"""`probe` on real programs. These hold on a busy machine: most of them make it busier."""

import json
import os
import subprocess
import sys

import psutil
import pytest

import tonnage
from tests.support.busy_programs import PROGRAMS, crowded
from tonnage.sources.host.processes import has_queue_times

needs_queue_times = pytest.mark.skipif(not has_queue_times(), reason="needs Linux's schedstat")


def probed(name):
    """On one CPU, where the cores used cannot tell any of these apart."""
    with crowded(PROGRAMS[name].command(), rivals=0) as pid:
        # "Cannot tell" is a fair answer to a short look at a crowded machine. A wrong one is not.
        for duration in ("2500ms", "5s", "8s", "8s", "20s"):
            result = tonnage.probe(pid=pid, duration=duration)
            if result.verdict not in ("contended", "too-short", "uses-all-cpus"):
                break
        assert psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return result


@needs_queue_times
@pytest.mark.parametrize(
    ("name", "ceiling", "threads", "processes"),
    [
        ("one loop", 1, 1, 1),
        ("two processes", 2, 2, 2),
        ("two Python threads", 1, 2, 1),
        ("two Node workers", 2, 2, 1),
    ],
)
def test_four_kinds_of_program_are_told_apart(name, ceiling, threads, processes):
    result = probed(name)
    seen = result.ceiling_cpus, result.busy_threads, result.busy_processes
    assert seen == (ceiling, threads, processes)
    assert ceiling <= result.cpu_request_cores <= ceiling + 0.5
    assert ("GIL" in result.reason) == (name == "two Python threads")


@needs_queue_times
def test_two_starved_processes_that_wait_for_each_other_do_not_look_like_one():
    with crowded(PROGRAMS["two processes in a pipe"].command(), rivals=1) as pid:
        assert tonnage.probe(pid=pid, duration="2500ms").ceiling_cpus in (None, 2)


def test_an_idle_command_gets_no_ceiling_and_is_ended_with_its_children(cli, tmp_path):
    pid_file = tmp_path / "pid"
    script = 'sleep 600 & echo $! > "$0"; wait'
    outcome = cli("probe", "--duration", "5s", "--", "sh", "-c", script, pid_file)
    assert outcome.out.startswith("Not enough load to tell: it was mostly idle")
    pid = int(pid_file.read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_the_commands_output_and_flags_stay_its_own():
    script = 'echo "noise $*"; exit 3'
    command = ["probe", "-o", "json", "--", "sh", "-c", script, "sh", "--help", "--debug", "-o"]
    ran = subprocess.run([sys.executable, "-m", "tonnage", *command], capture_output=True)
    result = json.loads(ran.stdout)
    assert (result["verdict"], result["exit_code"], ran.returncode) == ("too-short", 3, 0)
    assert b"noise --help --debug -o" in ran.stderr


def test_ctrl_c_still_gives_a_result(monkeypatch):
    def interrupt(_seconds):
        raise KeyboardInterrupt

    monkeypatch.setattr("tonnage.sources.host.processes.time.sleep", interrupt)
    assert tonnage.probe(pid=os.getpid()).verdict == "too-short"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "name either a command"),
        (["--pid", os.getpid(), "--", "true"], "name either a command"),
        (["--pid", 2**22 + 1], "there is no process"),
        (["--pid", 10**30], "there is no process"),
        (["--pid=-1"], "there is no process"),
        (["--", "no-such-program"], "cannot run no-such-program: No such file"),
        (["--duration", "1s", "--", "true"], "must be from 2s to 1d"),
        (["--duration", "soon", "--", "true"], "not a duration"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments_are_refused(cli, arguments, expected):
    outcome = cli("probe", *arguments)
    assert outcome.status == 2
    assert expected in outcome.err
