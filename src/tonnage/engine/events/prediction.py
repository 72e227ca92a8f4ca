"""Durations predicted from the jobs that have finished, and the queue keys made from them."""

import math
from typing import Any

from tonnage.engine.events.state import NEVER, NONE, PREDICTED_SERVICE, QueueRules, Records
from tonnage.engine.kernel import helper, inline

_SECOND = 1e6
# People work in bursts of similar jobs, so the last few say more than the average of all.
_LEAST_WEIGHT = 0.25

#: By default a job waits at most this many mean durations before it holds up the queue.
PATIENCE_IN_MEAN_DURATIONS = 10.0


@inline
def _average_in(past: Any, log_duration: float) -> None:
    past.count += 1
    past.log_duration += (log_duration - past.log_duration) * max(1 / past.count, _LEAST_WEIGHT)


@helper
def learn(
    clock: Any, history: Records, peers: int, size_peers: int, duration: int, weight: float
) -> None:
    """Logarithms are averaged, because one very long job says little about the next."""
    log_duration = math.log(duration + _SECOND)
    _average_in(history[0], log_duration)
    _average_in(history[size_peers], log_duration)
    _average_in(history[peers], log_duration)
    clock.finished_duration += duration
    clock.finished_weight += weight


@helper
def predicted_duration(history: Records, peers: int, size_peers: int) -> float:
    """From the closest group that has a finished job. A second, before any has."""
    row = peers if history[peers].count else size_peers if history[size_peers].count else 0
    return max(math.exp(history[row].log_duration), _SECOND)


@helper
def set_predicted_key(
    rules: QueueRules, clock: Any, job: Any, duration: float, weight: float
) -> None:
    """QSSF orders by predicted service. `tonnage` orders by arrival, plus a handicap for size.

    The handicap ends before the job is overdue, so it is then ahead of all that arrive.
    """
    if rules.key == PREDICTED_SERVICE:
        job.key = duration * weight
        return
    finished = max(clock.finished, 1)
    mean_duration = clock.finished_duration / finished
    patience = float(rules.patience)
    if rules.patience == NONE:
        patience = min(PATIENCE_IN_MEAN_DURATIONS * mean_duration, NEVER / 4)
    # The duration is only a prediction, so its square root counts. The weight is known.
    size = math.sqrt(duration / (mean_duration + 1)) * weight
    job.key = clock.now + patience / 2 * size / (size + clock.finished_weight / finished)
    job.overdue = clock.now + int(patience / 2)
    job.deadline = clock.now + int(patience)
