"""Timing and memory, and where the benchmarks' data lives."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


class Cost(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_gb: float

    def __str__(self) -> str:
        return f"{self.wall_seconds:.2f} s, {self.cpu_seconds:.2f} CPU s, {self.peak_gb:.2f} GB"


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def run_tonnage(*arguments: object, output: Path | None = None, source: Path | None = None) -> Cost:
    """Run the whole command, start-up included, with its standard output going to `output`.

    `source` is the src folder of another version to run.
    Linux counts the parent's memory at the fork toward the peak, so keep the caller small.
    """
    command = [sys.executable, "-m", "tonnage", *map(str, arguments)]
    environment = os.environ | ({"PYTHONPATH": str(source.resolve())} if source else {})
    # An installed package has its bytecode.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    with Path(output or os.devnull).open("wb") as stdout:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=stdout, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        wall_seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 1):
        raise subprocess.CalledProcessError(process.returncode, command)
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return Cost(
        wall_seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * bytes_per_unit / 1e9
    )


def shared(relative: str) -> Path | None:
    """A third-party file, or None, with a message, where it is absent."""
    path = SHARED_DATA / relative
    if not path.exists():
        print(f"skipped: third-party data is not here: ../shared/data/{relative}")
        return None
    return path
