"""Makes Ctrl-C and SIGTERM end the process promptly and quietly, wherever they land."""

import os
import signal
import sys
import threading
import time
from types import FrameType
from typing import NoReturn

from tonnage.errors import TonnageError
from tonnage.temporary_files import remove_temporary_folders

EXIT_STATUS = 128 + signal.SIGINT

_STOPS = signal.SIGINT, signal.SIGTERM
_MOMENT_SECONDS = 0.05
_received: list[int] = []


def watch() -> None:
    # A shell starts background jobs with the signal ignored, and means it.
    for number in _STOPS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _interrupt)
    sys.unraisablehook = _raise_again
    if hasattr(signal, "pthread_kill"):
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        threading.Thread(target=_wake, args=(threading.get_ident(), reader), daemon=True).start()


def ignore() -> None:
    """A second Ctrl-C must not cut the cleaning up short."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def caused(error: Exception) -> bool:
    """An interrupted import or compilation fails with an error of its own."""
    return bool(_received) and not isinstance(error, TonnageError)


def was_terminated() -> bool:
    """`probe` takes a stop as the end of its measurement, but SIGTERM must not pass for success."""
    return signal.SIGTERM in _received


def exit_now() -> NoReturn:
    """Remove temporary files, but do not wait for threads that are still compiling or running."""
    remove_temporary_folders()
    if was_terminated():
        signal.raise_signal(signal.SIGTERM)
    os._exit(EXIT_STATUS)


def _interrupt(number: int, _frame: FrameType | None) -> NoReturn:
    _received.append(number)
    raise KeyboardInterrupt


def _wake(main_thread: int, signals: int) -> None:
    """Once Polars is imported, a wait for a lock or a pipe resumes before Python sees Ctrl-C."""
    while not _received:
        for number in set(_STOPS).intersection(os.read(signals, 64)):
            time.sleep(_MOMENT_SECONDS)
            if not _received:
                signal.siginterrupt(number, True)
                signal.pthread_kill(main_thread, number)


def _raise_again(unraisable: "sys.UnraisableHookArgs") -> None:
    """LLVM's callbacks and destructors cannot raise, so Python would print the error and go on."""
    if not issubclass(unraisable.exc_type, KeyboardInterrupt):
        if not _received:
            sys.__unraisablehook__(unraisable)
        return
    # After a moment, or it would be raised in this hook and lost again.
    number = _received[-1] if _received else signal.SIGINT
    threading.Timer(_MOMENT_SECONDS, os.kill, [os.getpid(), number]).start()
