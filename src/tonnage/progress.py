"""Lets long work say how far it is. Nothing shows unless the command line installs a display."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol, TypeVar

T = TypeVar("T")
Advance = Callable[[int], None]


class Display(Protocol):
    def task(self, label: str, total: int | None) -> AbstractContextManager[Advance]: ...

    def notice(self, text: str) -> None: ...


_displays: list[Display] = []


@contextmanager
def shown_on(display: Display) -> Iterator[None]:
    _displays.append(display)
    try:
        yield
    finally:
        _displays.remove(display)


@contextmanager
def task(label: str, total: int | None = None) -> Iterator[Advance]:
    """Yield a function to call with each further amount of work done."""
    if not _displays:
        yield lambda _amount: None
        return
    with _displays[-1].task(label, total) as advance:
        yield advance


def counted(label: str, items: Iterable[T], total: int) -> Iterator[T]:
    """The items, as a task that each one advances."""
    with task(label, total) as advance:
        for item in items:
            yield item
            advance(1)


def notice(text: str) -> None:
    """Explain a wait."""
    if _displays:
        _displays[-1].notice(text)
