"""The `Controller` protocol, and the loop that steps controllers in order of time.

Neither knows the state that is stepped, nor any kind of event. Times are in microseconds.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol, TypeVar

from tonnage.engine.events.state import NEVER

State = TypeVar("State")
State_contra = TypeVar("State_contra", contravariant=True)


class Controller(Protocol[State_contra]):
    """Something that changes a state at times of its own, as node failures or an autoscaler do."""

    def next_time(self) -> int:
        """When it next acts, or `NEVER`. It is asked again after every controller's step."""

    def step(self, state: State_contra, now_us: int, alone_until_us: int) -> None:
        """Act at `now_us`, first moving the state's clock there if it has one.

        Nothing else is due before `alone_until_us`, so the controller may take its own steps
        before that time in the same call.
        """


def next_time(controllers: Sequence[Controller[Any]]) -> int:
    return min((each.next_time() for each in controllers), default=NEVER)


def drive(
    state: State, controllers: Sequence[Controller[State]], until_us: int = NEVER
) -> Iterator[int]:
    """Take every step up to and at `until_us`, and yield each one's time after it.

    Controllers that are due at the same time act in the order of the list.
    """
    while True:
        times = [each.next_time() for each in controllers]
        now_us = min(times, default=NEVER)
        if now_us > until_us or now_us == NEVER:
            return
        due = times.index(now_us)
        times[due] = until_us + 1
        controllers[due].step(state, now_us, min(times))
        yield now_us
