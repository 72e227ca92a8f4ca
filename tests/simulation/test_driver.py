"""The driver, on a state that is only a list."""

from tonnage.engine.events.state import NEVER
from tonnage.simulation.controllers.driver import drive, next_time


class Alarm:
    def __init__(self, name, *times, wakes=None):
        self.name, self.times, self.wakes = name, list(times), wakes

    def next_time(self):
        return min(self.times, default=NEVER)

    def step(self, steps, now_us, alone_until_us):
        self.times.remove(now_us)
        steps.append((self.name, now_us, alone_until_us))
        if self.wakes:
            self.wakes.times.append(now_us + 1)


def test_controllers_act_by_time_and_then_in_list_order_up_to_the_limit():
    steps, controllers = [], [Alarm("a", 5, 30), Alarm("b", 2, 5, 10)]
    assert list(drive(steps, controllers, 10)) == [2, 5, 5, 10]
    assert steps == [("b", 2, 5), ("a", 5, 5), ("b", 5, 11), ("b", 10, 11)]
    assert next_time(controllers) == 30
    assert list(drive(steps, controllers)) == [30]
    assert next_time(controllers) == NEVER


def test_a_step_can_make_another_controller_due():
    sleeper = Alarm("sleeper")
    assert list(drive([], [sleeper, Alarm("waker", 3, 9, wakes=sleeper)])) == [3, 4, 9, 10]
