"""Watches a process tree and its cgroup for a time."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from tonnage import progress
from tonnage.model.probe import CgroupReport
from tonnage.model.result import Skipped
from tonnage.model.units import DAY_SECONDS
from tonnage.probing.windows import Window, windows_of
from tonnage.sources.host.cgroups import Cgroup, Throttling, find_cgroup
from tonnage.sources.host.processes import ProcessTree, launched

MAX_SECONDS = DAY_SECONDS
_PID_SECONDS = 30


class Observation(NamedTuple):
    """What was seen of a process tree, before it is judged."""

    target: str
    windows: Sequence[Window]
    visible_cpus: int
    cgroup: CgroupReport | None
    skipped: list[Skipped]
    exit_code: int | None = None


def observe_process(pid: int, seconds: float | None) -> Observation:
    tree = ProcessTree(pid)
    return _observe(tree, f"{tree.name()} (pid {pid})", seconds or _PID_SECONDS)


def observe_command(words: Sequence[str], seconds: float | None) -> Observation:
    """Run the command, and end it if it is still running when the time is up."""
    with launched(words) as (tree, process):
        observed = _observe(tree, shlex.join(words), seconds or MAX_SECONDS)
        if (exit_code := process.poll()) is not None:
            observed.skipped.extend(
                Skipped(f"(pid {each.pid})", "it outlived the command; watch it with --pid")
                for each in tree.members()
            )
        return observed._replace(exit_code=exit_code)


def _observe(tree: ProcessTree, target: str, seconds: float) -> Observation:
    span = "until it ends" if seconds == MAX_SECONDS else f"for {seconds:g} s"
    progress.notice(f"Watching {span}: put it under load now. Ctrl-C reports early.")
    cgroup = find_cgroup(tree.pid)
    before = cgroup.throttling() if cgroup else None
    windows = []
    with suppress(KeyboardInterrupt):
        for window in windows_of(tree.samples(seconds)):
            windows.append(window)
    reasons = [f"process {pid}: no permission to read it" for pid in sorted(tree.unreadable)]
    if not tree.has_queue_times:
        reasons.append("threads: this system does not tell how long each one runs and is queued")
    if cgroup is None:
        reasons.append("the CPU limit and throttling: its cgroup cannot be seen from here")
    skipped = [Skipped(f"(pid {tree.pid})", reason) for reason in reasons]
    report = _cgroup_report(cgroup, before) if cgroup else None
    return Observation(target, windows, tree.visible_cpus, report, skipped)


def _cgroup_report(cgroup: Cgroup, before: Throttling | None) -> CgroupReport:
    after, share, seconds = cgroup.throttling(), None, None
    if before and after and after.periods > before.periods:
        periods = after.periods - before.periods
        share = (after.throttled_periods - before.throttled_periods) / periods
        seconds = after.throttled_seconds - before.throttled_seconds
    return CgroupReport(cgroup.version, str(cgroup.folder), cgroup.limit_cores, share, seconds)
