"""Runs each variant on the same jobs, once for a log and many times for a scenario."""

import dataclasses
import itertools
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError, Executor
from typing import NamedTuple

import numpy as np
import polars as pl

from tonnage import progress
from tonnage.model.job import JobLog
from tonnage.model.scenario import Scenario
from tonnage.model.tier import DEFAULT_TIER
from tonnage.parallel import map_ordered
from tonnage.simulation.jobs import last_end_us, outcome_frame
from tonnage.simulation.metrics import Measurement, measure
from tonnage.simulation.nodes import NodeLayout
from tonnage.simulation.replay import Dynamics, replay
from tonnage.simulation.scenarios import generate
from tonnage.simulation.settings import Settings

Work = JobLog | Scenario

#: How many steps a run's time is measured in. Multiples of four, for its quarters.
_CHART_STEPS, _PLAIN_STEPS = 200, 4
#: Runs side by side each take their own memory, so those of a longer log take turns.
_MAX_PARALLEL_JOBS = 2_000_000
_SAMPLE_JOBS = 20_000


class Variant(NamedTuple):
    """One run of a study: its rules, its nodes, and what else happens in it."""

    settings: Settings
    layout: NodeLayout
    #: If these have a demand, its log is run in place of the study's work.
    dynamics: Dynamics | None = None

    @property
    def node_count(self) -> int:
        queues = self.settings.queues
        return 0 if queues and queues.quota_only else len(self.layout.nodes) * self.layout.split


class Measured(NamedTuple):
    """A variant, and the figures of each of its replications."""

    variant: Variant
    replications: Sequence[Measurement]
    #: If asked for: what became of each job, in the first replication.
    jobs: pl.DataFrame | None


class _Watch:
    """Passes on a run's progress, and stops its thread once the caller has been interrupted."""

    def __init__(self, advance: progress.Advance, jobs: int, abandoned: threading.Event) -> None:
        self._advance, self.jobs_left, self._abandoned = advance, jobs, abandoned

    def __call__(self, jobs: int) -> None:
        if self._abandoned.is_set():
            raise CancelledError
        self.jobs_left -= jobs
        self._advance(jobs)


class _Task(NamedTuple):
    work: Work
    variant: Variant
    replication: int
    keep_jobs: bool
    watch: _Watch | None


def run_study(
    work: Work,
    variants: Sequence[Variant],
    executor: Executor | None = None,
    *,
    keep_jobs: bool = False,
) -> list[Measured]:
    repeats = work.replications if isinstance(work, Scenario) else 1
    sizes = [_job_count(_work_of(work, variant)) for variant in variants]
    with progress.task("Simulating", sum(sizes) * repeats) as advance:
        abandoned = threading.Event()
        watches = [_Watch(advance, jobs, abandoned) for jobs in sizes for _ in range(repeats)]
        runs = itertools.product(variants, range(repeats))
        tasks = [
            _Task(work, variant, number, keep_jobs and not number, None if executor else watch)
            for (variant, number), watch in zip(runs, watches, strict=True)
        ]
        in_turn = executor is None and (len(tasks) == 1 or max(sizes) > _MAX_PARALLEL_JOBS)
        outcomes = map(_run, tasks) if in_turn else map_ordered(_run, tasks, executor)
        results = []
        try:
            for result, watch in zip(outcomes, watches, strict=True):
                results.append(result)
                # Jobs that never start have not been counted, nor any that ran elsewhere.
                watch(watch.jobs_left)
        finally:
            abandoned.set()
    by_variant = (results[first : first + repeats] for first in range(0, len(results), repeats))
    return [
        Measured(variant, [measurement for measurement, _ in each], each[0][1])
        for variant, each in zip(variants, by_variant, strict=True)
    ]


def sample_log(work: Work, seed: int) -> JobLog:
    """The log, or jobs like a scenario's, to learn their columns from."""
    if isinstance(work, JobLog):
        return work
    return generate(dataclasses.replace(work, jobs=min(work.jobs, _SAMPLE_JOBS)), seed, 0)


def without_tiers(work: Work) -> Work:
    if isinstance(work, JobLog):
        tier = np.broadcast_to(np.uint8(DEFAULT_TIER), len(work))
        return dataclasses.replace(work, tier=tier, priority=None)
    classes = tuple(dataclasses.replace(each, tier=DEFAULT_TIER) for each in work.classes)
    return dataclasses.replace(work, classes=classes)


def _work_of(work: Work, variant: Variant) -> Work:
    return variant.dynamics.demand.log if variant.dynamics and variant.dynamics.demand else work


def _job_count(work: Work) -> int:
    return work.jobs + 2 * work.warmup_jobs if isinstance(work, Scenario) else len(work)


def _run(task: _Task) -> tuple[Measurement, pl.DataFrame | None]:
    settings, layout, dynamics = task.variant
    demand = dynamics.demand if dynamics else None
    work = _work_of(task.work, task.variant)
    log, window = work, None
    if isinstance(work, Scenario):
        log = generate(work, settings.seed, task.replication)
        window = slice(work.warmup_jobs, work.warmup_jobs + work.jobs)
    assert isinstance(log, JobLog)
    submits = log.submit_us[window or slice(None)]
    steps = _PLAIN_STEPS if task.replication else _CHART_STEPS
    first, span = int(submits[0]), int(submits[-1] - submits[0])
    if demand and demand.services:
        span = last_end_us(log) - first
    times = np.array([first + span * step // steps for step in range(steps + 1)])
    replayed = replay(log, layout, settings, times, task.watch, dynamics)
    measurement = measure(replayed, window, len(times))
    if not task.keep_jobs:
        return measurement, None
    return measurement, outcome_frame(log, replayed.start_us, replayed.end_us, replayed.evictions)
