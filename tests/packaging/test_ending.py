"""A closed pipe, a full disk and Ctrl-C, in a real process."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
AUDIT = ["audit", EXAMPLES / "audit" / "shop.yaml"]
SIMULATE = ["simulate", EXAMPLES / "short-and-long.toml"]
TONNAGE = [sys.executable, "-m", "tonnage"]


@pytest.fixture
def start():
    started = []

    def launch(command, stdout=subprocess.PIPE, **variables):
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": ""} | variables,
            # Tests that run in the background inherit an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        started.append(process)
        return process

    yield launch
    for process in started:
        with process:
            process.kill()


def ending(process):
    """Standard input stays open, since closing it would end a wait that Ctrl-C had not."""
    return process.wait(timeout=20), process.stderr.read()


def interrupted(process):
    process.send_signal(signal.SIGINT)
    return ending(process)


def wait_until(process, condition):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)


@pytest.mark.parametrize("arguments", [["--help"], AUDIT, [*AUDIT, "--html", "/dev/stdout"]])
def test_a_closed_pipe_ends_quietly(start, arguments):
    reader, writer = os.pipe()
    os.close(reader)
    process = start([*TONNAGE, *arguments], stdout=writer)
    os.close(writer)
    assert ending(process) == (141, "")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_named(start):
    with Path("/dev/full").open("w") as full:
        process = start([*TONNAGE, *AUDIT], stdout=full)
    assert ending(process) == (
        2,
        "tonnage: the output cannot be written: No space left on device\n",
    )


def test_a_terminated_probe_stops_its_command_and_does_not_succeed(start):
    process = start([*TONNAGE, "probe", "--", "sleep", "600"])
    assert "Watching" in process.stderr.readline()
    time.sleep(1)
    commands = psutil.Process(process.pid).children()
    process.terminate()
    assert ending(process)[0] == -signal.SIGTERM
    assert commands
    assert not any(each.is_running() for each in commands)


def test_ctrl_c_during_compilation(start, tmp_path):
    process = start([*TONNAGE, *SIMULATE], TONNAGE_CACHE_DIR=str(tmp_path))
    assert "Compiling" in process.stderr.readline()
    assert interrupted(process) == (130, "")
    assert not list(tmp_path.rglob("*.draft"))


def test_ctrl_c_during_compiled_loops(start, cli):
    assert cli(*SIMULATE, "--jobs", 100, "--replications", 2).status == 0  # fills the cache
    process = start([*TONNAGE, *SIMULATE, "--jobs", "500000", "--replications", "500"])
    watched = psutil.Process(process.pid)
    wait_until(
        process, lambda: sum(t.user_time for t in watched.threads() if t.id != process.pid) > 1
    )
    assert interrupted(process) == (130, "")


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -15)])
def test_a_signal_removes_the_copy_of_a_pipe(start, tmp_path, number, status):
    process = start([*TONNAGE, "pack", "-"], TMPDIR=str(tmp_path))
    wait_until(process, lambda: list(tmp_path.glob("tonnage-*")))
    time.sleep(0.2)
    process.send_signal(number)
    assert ending(process) == (status, "")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "landing",
    [
        "ctypes.CFUNCTYPE(None)(interrupt)(); time.sleep(600)",
        "try: interrupt()\n    except KeyboardInterrupt: raise ImportError",
        "threading.Thread(target=time.sleep, args=[600]).start(); interrupt()",
    ],
    ids=["in a callback", "turned into another error", "beside a busy thread"],
)
def test_ctrl_c_is_not_lost(start, landing):
    code = f"""
import ctypes, signal, threading, time
from tonnage.cli import app
from tonnage.cli.commands import audit
def interrupt():
    signal.raise_signal(signal.SIGINT)
def run():
    {landing}
audit.run = run
app.main()
"""
    assert ending(start([sys.executable, "-c", code, "audit"])) == (130, "")
