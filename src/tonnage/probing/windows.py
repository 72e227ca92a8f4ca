"""Turns samples into how many cores a process tree used, and wanted, in each short window.

On a busy machine the cores used say little. A thread that never sleeps wants a whole core, however
little it gets. For one that does sleep there are two estimates. Its running and queued time
together is the higher: threads that take turns also queue, only to find that it is not their turn.
Its running time as a share of the time that it was not queued is the lower: it may have slept
waiting for a thread that was queued.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tonnage.sources.host.processes import ProcessSample, ThreadSample, TreeSample

WINDOW_SECONDS = 0.5

_MIN_INTERVALS = 5
#: A thread that wants this share of a core could not do more work.
_SATURATED = 0.85
_BUSY = 0.1
_NOT_STARTED = ThreadSample(0, 0, 0, runnable=False)
_ABSENT = ProcessSample("", {})
#: A tree's total is counted in clock ticks, and differs this much from that of its threads.
_TICK_NOISE_CORES = 0.1


#: Threads under the GIL overlap a little, in system calls and while handing it over.
_MAX_GIL_CORES = 1.4
_MIN_SIGHTINGS = 3
_MIN_SIGHTED_SHARE = 0.05


class Sleeps(NamedTuple):
    """How often a process's working threads were caught asleep, and on what."""

    samples: int
    on_gil: int
    elsewhere: int
    #: Threads that both work and sleep.
    intermittent_threads: int
    #: Whether some thread wanted to run at nearly every sample.
    always_awake: bool


class ProcessLoad(NamedTuple):
    """The cores that one process used and wanted in one window."""

    name: str
    used_cores: float
    wanted_low: float
    wanted_high: float
    threads: int
    busy_threads: int
    #: Threads that never sleep. Threads that keep the GIL held between them count as one.
    saturated: int
    saturated_used_cores: float
    sleeps: Sleeps
    gil_bound: bool = False


class Window(NamedTuple):
    """The load of a process tree over about half a second."""

    end_seconds: float
    seconds: float
    used_cores: float
    machine_idle_cores: float
    #: How many threads were running or queued at each sample. Empty where that is not known.
    runnable: tuple[int, ...]
    processes: dict[int, ProcessLoad]

    @property
    def unseen_cores(self) -> float:
        """Used by threads that were not sampled, such as those of short-lived processes."""
        unseen = self.used_cores - sum(each.used_cores for each in self.processes.values())
        return unseen if unseen > _TICK_NOISE_CORES else 0.0

    @property
    def wanted_low(self) -> float:
        return self.unseen_cores + sum(each.wanted_low for each in self.processes.values())

    @property
    def wanted_high(self) -> float:
        return self.unseen_cores + sum(each.wanted_high for each in self.processes.values())

    @property
    def saturated(self) -> int:
        return sum(each.saturated for each in self.processes.values())

    @property
    def other_cores(self) -> float:
        """What the threads that are not saturated want.

        A thread that waits for a starved one looks idle, so its use is also scaled up by how far
        the saturated threads were starved.
        """
        loads = self.processes.values()
        wanted = self.wanted_low - self.saturated
        if not (theirs := sum(each.saturated_used_cores for each in loads)):
            return wanted
        others = self.unseen_cores + sum(each.used_cores for each in loads) - theirs
        return max(wanted, others / theirs * self.saturated)


class _ThreadLoad(NamedTuple):
    used_cores: float
    wanted_low: float
    wanted_high: float


@dataclass
class _ThreadTotals:
    seen_seconds: float = 0
    running_seconds: float = 0
    queued_seconds: float = 0
    slept: bool = False

    def add(self, before: ThreadSample, after: ThreadSample, seconds: float) -> None:
        self.seen_seconds += seconds
        self.running_seconds += max(0.0, after.running_seconds - before.running_seconds)
        self.queued_seconds += max(0.0, after.queued_seconds - before.queued_seconds)
        self.slept |= after.blocks != before.blocks or not before.runnable

    def load(self, window_seconds: float) -> _ThreadLoad:
        running, seen = self.running_seconds, self.seen_seconds
        if self.slept:
            high = min(running + self.queued_seconds, seen)
            asleep = seen - high
            low = seen * running / (running + asleep) if running else 0.0
        else:  # also true when a hypervisor takes time that the kernel counts nowhere
            low = high = seen
        return _ThreadLoad(*(seconds / window_seconds for seconds in (running, low, high)))


def windows_of(samples: Iterable[TreeSample]) -> Iterator[Window]:
    """A last window that is not full is dropped."""
    held: list[TreeSample] = []
    start_seconds = None
    for sample in samples:
        start_seconds = sample.seconds if start_seconds is None else start_seconds
        held.append(sample)
        if len(held) > _MIN_INTERVALS and sample.seconds - held[0].seconds >= WINDOW_SECONDS:
            yield _window(held, start_seconds)
            held = [sample]


def _window(samples: Sequence[TreeSample], start_seconds: float) -> Window:
    first, last = samples[0], samples[-1]
    seconds = last.seconds - first.seconds
    pids = {pid for sample in samples[1:] for pid in sample.processes}
    threads = [
        [thread for process in sample.processes.values() for thread in process.threads.values()]
        for sample in samples[1:]
    ]
    processes = {pid: _process_load(pid, samples) for pid in sorted(pids)}
    # The tree's total falls when a member ends that no member waits for.
    used = max(
        (last.cpu_seconds - first.cpu_seconds) / seconds,
        sum(each.used_cores for each in processes.values()),
    )
    return Window(
        last.seconds - start_seconds,
        seconds,
        used,
        (last.idle_seconds - first.idle_seconds) / seconds,
        tuple(sum(each.runnable for each in seen) for seen in threads if seen),
        processes,
    )


def _process_load(pid: int, samples: Sequence[TreeSample]) -> ProcessLoad:
    seconds = samples[-1].seconds - samples[0].seconds
    seen = [sample.processes.get(pid, _ABSENT) for sample in samples]
    totals: dict[int, _ThreadTotals] = defaultdict(_ThreadTotals)
    for index in range(1, len(samples)):
        interval = samples[index].seconds - samples[index - 1].seconds
        for tid, thread in seen[index].threads.items():
            totals[tid].add(seen[index - 1].threads.get(tid, _NOT_STARTED), thread, interval)
    threads = {tid: each.load(seconds) for tid, each in totals.items()}
    intermittent = {
        tid for tid in totals if totals[tid].slept and threads[tid].wanted_high >= _BUSY
    }
    loads = threads.values()
    saturated = [each for each in loads if each.wanted_low >= _SATURATED]
    latest = next(each for each in reversed(seen) if each is not _ABSENT)
    return ProcessLoad(
        latest.name,
        sum(each.used_cores for each in loads),
        sum(each.wanted_low for each in loads),
        sum(each.wanted_high for each in loads),
        threads=len(latest.threads),
        busy_threads=sum(each.wanted_low >= _BUSY for each in loads),
        saturated=len(saturated),
        saturated_used_cores=sum(each.used_cores for each in saturated),
        sleeps=_sleeps(seen[1:], intermittent),
    )


def _sleeps(seen: Sequence[ProcessSample], intermittent: set[int]) -> Sleeps:
    groups = [sample.threads for sample in seen]
    awake = sum(any(t.runnable or t.awaits_gil for t in group.values()) for group in groups)
    asleep = [
        thread
        for group in groups
        for tid, thread in group.items()
        if not thread.runnable and (tid in intermittent or thread.awaits_gil)
    ]
    on_gil = sum(thread.awaits_gil for thread in asleep)
    always_awake = awake >= _SATURATED * len(seen)
    return Sleeps(len(seen), on_gil, len(asleep) - on_gil, len(intermittent), always_awake)


def with_gil(windows: Sequence[Window]) -> list[Window]:
    """The windows, with threads that keep a GIL held between them counted as one.

    The evidence is what the threads sleep on. On a crowded machine they are seldom caught asleep,
    so it is gathered over the whole run.
    """
    history: dict[int, list[ProcessLoad]] = defaultdict(list)
    for window in windows:
        for pid, load in window.processes.items():
            if load.sleeps.always_awake:
                history[pid].append(load)
    bound = {pid for pid, loads in history.items() if _waits_for_gil(loads)}
    return [
        window._replace(
            processes={
                pid: _as_one_thread(load) if pid in bound else load
                for pid, load in window.processes.items()
            }
        )
        for window in windows
    ]


def _waits_for_gil(loads: Sequence[ProcessLoad]) -> bool:
    samples = sum(load.sleeps.samples for load in loads)
    on_gil = sum(load.sleeps.on_gil for load in loads)
    elsewhere = sum(load.sleeps.elsewhere for load in loads)
    if on_gil < max(_MIN_SIGHTINGS, _MIN_SIGHTED_SHARE * samples):
        return False
    # A server's threads also sleep on sockets, but then there is mostly a queue for the GIL.
    return on_gil >= 4 * elsewhere or on_gil >= 0.7 * samples


def _as_one_thread(load: ProcessLoad) -> ProcessLoad:
    if not (load.sleeps.always_awake and load.sleeps.intermittent_threads):
        return load
    if load.wanted_low > _MAX_GIL_CORES:
        # Native code that runs in parallel, or waiters so long queued that they hardly sleep.
        return load if load.used_cores > _MAX_GIL_CORES else load._replace(saturated=0)
    return load._replace(
        wanted_low=max(1.0, load.used_cores),
        wanted_high=max(1.0, load.used_cores),
        busy_threads=max(load.busy_threads, load.sleeps.intermittent_threads),
        saturated=1,
        saturated_used_cores=load.used_cores,
        gil_bound=True,
    )
