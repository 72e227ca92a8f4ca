"""`tonnage probe`."""

import shlex
from collections.abc import Sequence

from tonnage.errors import InputError
from tonnage.model.probe import ProbeResult
from tonnage.model.units import parse_duration_seconds
from tonnage.probing.ceiling import summarise
from tonnage.probing.observation import MAX_SECONDS, observe_command, observe_process


def probe(
    command: str | Sequence[str] = (), *, pid: int | None = None, duration: str | None = None
) -> ProbeResult:
    """Watch a process and its descendants under load, and say how many CPUs they can use.

    Ctrl-C ends the watch early, and still gives a result.

    Parameters
    ----------
    command
        A command to run, with no shell. Its output goes to standard error.
    pid
        A running process to watch instead. It is only read.
    duration
        How long to watch, as in `30s`; a command that is still running then is ended. By default
        a command is watched until it ends, for a day at most, and a process for 30 seconds.
    """
    # 1. Check the arguments.
    words = _words(command)
    if bool(words) == (pid is not None):
        raise InputError("name either a command, after --, or a running process, with --pid")
    seconds = None if duration is None else parse_duration_seconds(duration, "--duration")
    if seconds is not None and not 2 <= seconds <= MAX_SECONDS:
        raise InputError("must be from 2s to 1d", "--duration")
    # 2. Sample the threads, in windows of half a second.
    observed = observe_command(words, seconds) if pid is None else observe_process(pid, seconds)
    # 3. Judge from the busiest windows whether they met a ceiling.
    return summarise(observed)


def _words(command: str | Sequence[str]) -> list[str]:
    try:
        return shlex.split(command) if isinstance(command, str) else list(map(str, command))
    except ValueError as error:
        raise InputError(f"the command cannot be split into words: {error}") from error
