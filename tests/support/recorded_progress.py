"""Records what long work reports."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tonnage import progress


@dataclass
class Task:
    label: str
    total: int | None
    done: int = 0

    def advance(self, amount: int) -> None:
        self.done += amount


class _Recorder:
    def __init__(self) -> None:
        self.tasks: list[Task] = []

    @contextmanager
    def task(self, label: str, total: int | None) -> Iterator[progress.Advance]:
        self.tasks.append(Task(label, total))
        yield self.tasks[-1].advance

    def notice(self, text: str) -> None:
        pass


@contextmanager
def recorded_progress() -> Iterator[list[Task]]:
    recorder = _Recorder()
    with progress.shown_on(recorder):
        yield recorder.tasks
