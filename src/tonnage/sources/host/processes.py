"""Samples a process, its descendants and, where Linux's /proc tells, each of their threads."""

import os
import re
import shlex
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from tonnage.errors import InputError

_INTERVAL_SECONDS = 0.05
#: Sampling slows down for large trees, so as not to take the CPU that it measures.
_MAX_OVERHEAD_CORES = 0.1
_GRACE_SECONDS = 5
_STDERR = 2


_STATE = re.compile(rb"^State:\s+(\w)", re.MULTILINE)
_BLOCKS = re.compile(rb"^voluntary_ctxt_switches:\s+(\d+)", re.MULTILINE)
_CPYTHON = re.compile(rb"/(lib)?python[0-9.]*[dm]?(\.so[0-9.]*)?$")
# The kernel may merge the zero-filled data with an unrelated mapping that follows it.
_MAX_ZEROED_BYTES = 2**18


class ThreadSample(NamedTuple):
    """One thread's counters and state at one moment."""

    running_seconds: float
    #: Ready to run, but kept off the CPUs by other work or by a limit.
    queued_seconds: float
    #: How often it has given up the CPU of its own accord.
    blocks: int
    runnable: bool
    awaits_gil: bool = False


class ProcessSample(NamedTuple):
    """One process and its threads at one moment."""

    name: str
    #: Empty where the system does not tell.
    threads: dict[int, ThreadSample]


class TreeSample(NamedTuple):
    """A process tree at one moment."""

    seconds: float
    #: Of the whole tree so far, with the children that have ended.
    cpu_seconds: float
    #: Of all the machine's CPUs so far.
    idle_seconds: float
    processes: dict[int, ProcessSample]


class ProcessTree:
    """A process and its descendants, which are sampled together."""

    def __init__(self, pid: int) -> None:
        try:
            self._root = psutil.Process(pid)
            self._root.cpu_times()
        except (psutil.NoSuchProcess, ValueError, OverflowError) as error:
            raise InputError(f"there is no process {pid}", "--pid") from error
        except psutil.AccessDenied as error:
            raise InputError(f"no permission to read process {pid}; run as its user") from error
        self.pid = pid
        self.has_queue_times = has_queue_times()
        #: The CPUs that the root process may run on.
        self.visible_cpus = os.cpu_count() or 1
        self.unreadable: set[int] = set()
        self._members = {self._root}
        self._interpreters: dict[tuple[int, str], range] = {}

    def name(self) -> str:
        try:
            return self._root.name()
        except psutil.Error:
            return "ended"

    def samples(self, duration_seconds: float) -> Iterator[TreeSample]:
        """Until the time is up or the root process ends."""
        deadline = time.monotonic() + duration_seconds
        while _is_alive(self._root):
            cpu_before = time.thread_time()
            sample = self._sample()
            if self.pid not in sample.processes:
                return
            yield sample
            if sample.seconds >= deadline:
                return
            cost_seconds = time.thread_time() - cpu_before
            time.sleep(max(_INTERVAL_SECONDS, cost_seconds / _MAX_OVERHEAD_CORES))

    def members(self) -> list[psutil.Process]:
        """A descendant stays a member when its parent ends."""
        with suppress(psutil.Error):
            self._members.update(self._root.children(recursive=True))
        self._members = {each for each in self._members if each.is_running()}
        return [each for each in self._members if each.pid != os.getpid() or each == self._root]

    def _sample(self) -> TreeSample:
        members, processes, cpu_seconds = self.members(), {}, 0.0
        now = time.monotonic()
        for process in members:
            try:
                times, name = process.cpu_times(), process.name()
            except psutil.AccessDenied:
                self.unreadable.add(process.pid)
            except psutil.NoSuchProcess:
                pass
            else:
                cpu_seconds += times.user + times.system
                cpu_seconds += times.children_user + times.children_system
                processes[process.pid] = ProcessSample(name, self._threads(process.pid, name))
        with suppress(psutil.Error, AttributeError):  # macOS has no affinity
            self.visible_cpus = len(self._root.cpu_affinity() or ()) or self.visible_cpus
        return TreeSample(now, cpu_seconds, psutil.cpu_times().idle, processes)

    def _threads(self, pid: int, name: str) -> dict[int, ThreadSample]:
        if not self.has_queue_times:
            return {}
        threads = _read_threads(pid, self._interpreters.get((pid, name), range(0)))
        # By the time that it has a second thread, a program has loaded its interpreter.
        if len(threads) > 1 and (pid, name) not in self._interpreters:
            self._interpreters[pid, name] = _interpreter_data(pid)
        return threads


class Launched(NamedTuple):
    """A command that was started to be probed."""

    tree: ProcessTree
    process: "subprocess.Popen[bytes]"


@contextmanager
def launched(command: Sequence[str]) -> Iterator[Launched]:
    """Run a command with its output on stderr. If it is still running afterwards, it is ended."""
    try:
        process = subprocess.Popen(command, stdout=_STDERR)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot run {shlex.quote(command[0])}: {reason}") from error
    tree = ProcessTree(process.pid)
    try:
        yield Launched(tree, process)
    finally:
        if process.poll() is None:
            _end(tree.members())
            process.wait()


def _end(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.terminate()
    deadline = time.monotonic() + _GRACE_SECONDS
    try:
        while any(map(_is_alive, processes)) and time.monotonic() < deadline:
            time.sleep(_INTERVAL_SECONDS)
    finally:
        for process in processes:
            with suppress(psutil.Error):
                process.kill()


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def has_queue_times() -> bool:
    """Not on macOS, Windows or gVisor. A kernel that does not count them shows zeros."""
    try:
        return any(map(int, Path("/proc/self/schedstat").read_bytes().split()))
    except (OSError, ValueError):
        return False


def _read_threads(pid: int, interpreter: range) -> dict[int, ThreadSample]:
    """By thread id. Threads end at any moment, and are then left out."""
    threads = {}
    try:
        tasks = list(Path(f"/proc/{pid}/task").iterdir())
    except OSError:
        return {}
    for task in tasks:
        times, status = _read(task, "schedstat").split(), _read(task, "status")
        state, blocks = _STATE.search(status), _BLOCKS.search(status)
        if len(times) >= 2 and state and blocks:
            runnable = state[1] == b"R"
            awaits_gil = bool(interpreter) and not runnable and _awaited(task) in interpreter
            running, queued = int(times[0]) / 1e9, int(times[1]) / 1e9
            threads[int(task.name)] = ThreadSample(
                running, queued, int(blocks[1]), runnable, awaits_gil
            )
    return threads


def _interpreter_data(pid: int) -> range:
    """The addresses of CPython's static data, if the process has it.

    The GIL is there, whereas the locks of Python code and of native pools are on the heap.
    """
    spans = []
    follows_data = False
    for line in _read(Path(f"/proc/{pid}"), "maps").splitlines():
        addresses, permissions, *rest = line.split(maxsplit=5)
        name = rest[3] if len(rest) > 3 else b""
        start, end = (int(address, 16) for address in addresses.split(b"-"))
        is_data = b"w" in permissions and bool(_CPYTHON.search(name))
        if is_data:
            spans.append(range(start, end))
        elif follows_data and not name and start == spans[-1].stop:  # its zero-filled part
            spans[-1] = range(spans[-1].start, min(end, start + _MAX_ZEROED_BYTES))
        follows_data = is_data
    # A small launcher may stand beside libpython.
    return max(spans, key=len, default=range(0))


def _awaited(task: Path) -> int:
    """The first argument of the system call that a thread sleeps in: for a lock, its address."""
    call = _read(task, "syscall").split()
    return int(call[1], 16) if len(call) > 3 else 0


def _read(folder: Path, name: str) -> bytes:
    try:
        return (folder / name).read_bytes()
    except OSError:
        return b""
