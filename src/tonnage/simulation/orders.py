"""The queue orders by name, and users' own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

from tonnage.engine.events.state import GIVEN_KEY, PREDICTED_SERVICE, VIRTUAL_DEADLINE
from tonnage.engine.kernel import Floats
from tonnage.errors import InputError
from tonnage.model.job import JobLog
from tonnage.simulation.jobs import job_frame

#: Takes the job table, and gives a number per job, or a Polars expression. The lowest goes first.
OrderFunction = Callable[[pl.DataFrame], Any]


def _by_arrival(log: JobLog, weights: Floats) -> Floats:
    return np.zeros(1)


def _by_duration(log: JobLog, weights: Floats) -> Floats:
    return log.duration_us.astype(np.float64)


def _by_service(log: JobLog, weights: Floats) -> Floats:
    return log.duration_us * weights


def _by_weight(log: JobLog, weights: Floats) -> Floats:
    return weights


@dataclass(frozen=True)
class Order:
    """A rule for which waiting job goes first."""

    name: str
    #: From the jobs and their GPUs. Equal keys go by arrival, and one key stands for all.
    keys: Callable[[JobLog, Floats], Floats] = _by_arrival
    #: Anything but `GIVEN_KEY` is worked out by the loop as each job arrives.
    key_source: int = GIVEN_KEY
    uses_true_durations: bool = False
    #: Whether the head of the queue holds up the rest, unless the user says otherwise.
    blocking: bool = True
    fair_between: Literal["user", "team"] | None = None
    least_attained: bool = False


ORDERS = {
    order.name: order
    for order in (
        Order("fifo"),
        Order("sjf", _by_duration, uses_true_durations=True),
        Order("gpu-time", _by_service, uses_true_durations=True),
        Order("fewest-gpus", _by_weight),
        Order("qssf", key_source=PREDICTED_SERVICE),
        Order("las", least_attained=True, blocking=False),
        Order("drf", fair_between="user"),
        Order("drf-team", fair_between="team"),
        Order("tonnage", key_source=VIRTUAL_DEADLINE, blocking=False),
    )
}
_ALIASES = {"fcfs": "fifo", "tiresias": "las", "fair-share": "drf"}


def named_order(name: str) -> Order:
    if (order := ORDERS.get(_ALIASES.get(name, name))) is None:
        raise InputError(f"unknown order {name!r}; choose from {', '.join(ORDERS)}", "--order")
    return order


def own_order(function: OrderFunction, log: JobLog) -> Order:
    """It counts as using true durations if it cannot do without the `duration` column."""
    name = getattr(function, "__name__", "custom").replace("<lambda>", "custom")
    try:
        _evaluate(function, name, job_frame(log.take(slice(1000))).drop("duration"))
    except (pl.exceptions.ColumnNotFoundError, KeyError):
        return Order(name, _OwnKeys(function, name, ()), uses_true_durations=True)
    return Order(name, _OwnKeys(function, name, ("duration",)))


@dataclass(frozen=True)
class _OwnKeys:
    function: OrderFunction
    name: str
    hidden: tuple[str, ...]

    def __call__(self, log: JobLog, weights: Floats) -> Floats:
        return _evaluate(self.function, self.name, job_frame(log).drop(self.hidden))


def _evaluate(function: OrderFunction, name: str, jobs: pl.DataFrame) -> Floats:
    given = function(jobs)
    if isinstance(given, pl.Expr):
        given = jobs.with_columns(_key=given)["_key"]
    problem = InputError(f"the order {name} must give one number, and not NaN, for each job")
    try:
        keys = np.array(given, np.float64)
    except (TypeError, ValueError) as error:
        raise problem from error
    if keys.shape != (len(jobs),) or np.isnan(keys).any():
        raise problem
    return keys
