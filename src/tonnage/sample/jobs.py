"""Two weeks of an invented GPU cluster's jobs, which queue on `count=8,gpu=8`."""

from typing import NamedTuple

import numpy as np
import polars as pl

from tonnage.model.scenario import Arrivals, Durations
from tonnage.simulation.scenarios import draw_arrivals, draw_durations

_JOBS = 4000
_DAYS = 14
_GPUS = 64
#: Of the cluster's GPU time, over the two weeks.
_LOAD = 0.6
_LONGEST_SECONDS = 24 * 3600
#: What people pick as a time limit.
_LIMITS_SECONDS = np.array([0.5, 1, 2, 4, 8, 12, 24, 48, 96]) * 3600
_USERS = {
    "vision": ("ada", "bo", "chen", "dev"),
    "language": ("eli", "fay", "gus", "hana", "ivo"),
    "speech": ("jo", "kai", "lena"),
}


class _Kind(NamedTuple):
    name: str
    share: float
    mean_minutes: float
    gpus: tuple[float, ...]
    tier: str


_KINDS = (
    _Kind("debug", 0.40, 6, (1, 1, 1, 2, 8), "batch"),
    _Kind("notebook", 0.14, 70, (0.25, 0.5, 0.5, 1), "mid"),
    _Kind("evaluation", 0.16, 20, (1, 1, 2), "production"),
    _Kind("sweep", 0.17, 80, (1, 1, 2), "free"),
    _Kind("finetune", 0.11, 190, (2, 4, 4, 8), "batch"),
    _Kind("pretrain", 0.02, 300, (8, 16, 16, 32), "batch"),
)


def sample_jobs(seed: int) -> pl.DataFrame:
    """A job table: mostly short jobs on one GPU, and a few gangs that take most of the time."""
    random = np.random.default_rng(seed)
    arrivals = Arrivals(per_second=_JOBS / (_DAYS * 86_400), amplitude=0.7)
    kinds = random.choice(len(_KINDS), _JOBS, p=[kind.share for kind in _KINDS])
    gpus, seconds = np.zeros(_JOBS), np.zeros(_JOBS)
    for index, kind in enumerate(_KINDS):
        members = np.flatnonzero(kinds == index)
        spread = Durations(distribution="lognormal", mean_seconds=kind.mean_minutes * 60, shape=1.0)
        gpus[members] = random.choice(kind.gpus, len(members))
        seconds[members] = draw_durations(spread, len(members), random).clip(5, _LONGEST_SECONDS)
    # A few jobs hold most of the GPU time, so without this the load would swing with the seed.
    seconds *= _LOAD * _GPUS * _DAYS * 86_400 / (seconds * gpus).sum()
    wished = np.searchsorted(_LIMITS_SECONDS, seconds * random.uniform(1.1, 3, _JOBS))
    people = [(user, team) for team, users in _USERS.items() for user in users]
    activity = random.permutation(1 / np.arange(2, len(people) + 2))
    who = random.choice(len(people), _JOBS, p=activity / activity.sum())
    return pl.DataFrame(
        {
            "job": [f"job-{number:04}" for number in range(1, _JOBS + 1)],
            "submit": draw_arrivals(arrivals, _JOBS, random).astype(np.int64),
            "duration": np.ceil(seconds).astype(np.int64),
            "estimate": _LIMITS_SECONDS.take(wished, mode="clip").astype(np.int64),
            "gpus": gpus,
            "cpu": gpus * 8,
            "memory": [f"{each * 64:.0f}Gi" for each in gpus],
            "class": [_KINDS[index].name for index in kinds],
            "tier": [_KINDS[index].tier for index in kinds],
            "user": [people[index][0] for index in who],
            "team": [people[index][1] for index in who],
        }
    )
