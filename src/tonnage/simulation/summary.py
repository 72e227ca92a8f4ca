"""Turns the measurements of each variant into the result, with intervals over replications."""

import math
from collections.abc import Sequence

import numpy as np

from tonnage.engine.kernel import Floats
from tonnage.errors import InputError
from tonnage.model.job import NO_ESTIMATE, JobLog
from tonnage.model.scenario import Scenario
from tonnage.simulation.cell_metrics import cell_outcome
from tonnage.simulation.metrics import EVERY_JOB, JOBS, LOST, PREEMPTIONS, TOTAL, WAIT
from tonnage.simulation.nodes import AMOUNT_NAMES, Contention
from tonnage.simulation.notes import assumptions, never_started
from tonnage.simulation.results import (
    Group,
    Interval,
    Intervals,
    SimulatedRun,
    SimulateResult,
    Times,
    WaitChange,
)
from tonnage.simulation.study import Measured, Work
from tonnage.simulation.theory import erlang_for, expected_load, student_t_975

Key = tuple[str, str]

NOT_STATED = "(none)"
#: A queue that grows steadily is twice as long in the last quarter as in the second.
_GROWTH = 1.5
#: It must also hold this many jobs, and this share of all: more in a log, which has bursts.
_LEAST_BACKLOG = 50
_BACKLOG_SHARE, _LOG_BACKLOG_SHARE = 0.01, 0.1


def result_of(
    work: Work, log: JobLog, contention: Contention, studied: Sequence[Measured]
) -> SimulateResult:
    """`log` is the work itself, or a sample of it."""
    left_out = never_started(work.source, studied)
    if not all(any(each.figures for each in measured.replications) for measured in studied):
        reasons = "; ".join(each.reason for each in left_out)
        where = "under these queues" if studied[-1].variant.settings.queues else "on these nodes"
        raise InputError(f"no job can run {where}: {reasons}", work.source)
    return SimulateResult(
        source=work.source,
        resource=contention.name,
        replications=work.replications if isinstance(work, Scenario) else None,
        runs=[summarise(work, contention, measured, studied[0]) for measured in studied],
        sizing=[],
        notes=list(assumptions(work, log, contention, studied)),
        skipped=[*log.skipped, *left_out],
        curves=[measured.replications[0].curves for measured in studied],
    )


def summarise(
    work: Work, contention: Contention, measured: Measured, first: Measured
) -> SimulatedRun:
    """`first` is the run that the others are compared with."""
    (settings, layout, dynamics), replications = measured.variant, measured.replications
    unstable = is_unstable(work, contention, measured)
    keys = dict.fromkeys(key for each in replications for key in each.figures)
    groups = {key: _group(key[1], _rows(measured, key), len(replications)) for key in keys}
    everyone = groups[EVERY_JOB]
    withheld = unstable and isinstance(work, Scenario)

    def by(grouping: str) -> list[Group]:
        return [] if withheld else [group for key, group in groups.items() if key[0] == grouping]

    changes = []
    first_withheld = isinstance(work, Scenario) and is_unstable(work, contention, first)
    if measured is not first and not withheld and not first_withheld:
        changes = [change for key in keys if (change := _change(key, first, measured))]
    class_waits = [group.wait_seconds.mean for group in by("class")]
    utilisation = _utilisation(measured, contention)
    guesses = isinstance(work, Scenario) or (work.estimate_us == NO_ESTIMATE).any()
    totals = [each.cell for each in replications if each.cell]
    plain = dynamics is None and settings.batch_limit is None
    return SimulatedRun(
        order=settings.order.name,
        policy=settings.policy,
        queue=settings.queue,
        kueue=settings.queues.name if settings.queues else None,
        layout=layout.name,
        nodes=measured.variant.node_count,
        uses_true_durations=settings.order.uses_true_durations
        or (settings.queue == "backfill" and bool(guesses)),
        jobs=everyone.jobs,
        never_started=round(
            sum(r.jobs for each in replications for r in each.rejected.values()) / len(replications)
        ),
        offered_load=None if replications[0].brief else _offered_load(work, contention, measured),
        utilisation=utilisation.get(contention.name),
        utilisation_by_resource=utilisation,
        unstable=unstable,
        wait_seconds=None if withheld else everyone.wait_seconds,
        total_seconds=None if withheld else everyone.total_seconds,
        wait_interval_seconds=None if withheld else everyone.wait_interval_seconds,
        total_interval_seconds=None if withheld else everyone.total_interval_seconds,
        preemptions=everyone.preemptions,
        lost_seconds=everyone.lost_seconds,
        classes=by("class"),
        sizes=by("size"),
        durations=by("duration"),
        users=by("user"),
        teams=by("team"),
        tiers=by("tier"),
        queues=by("queue"),
        preemption_loops=sum(each.admission.loops for each in replications if each.admission),
        class_gap_seconds=max(class_waits) - min(class_waits) if len(class_waits) > 1 else None,
        change=changes[0] if changes else None,
        losers=_losers(changes),
        erlang_c=erlang_for(work, measured.variant)
        if plain and isinstance(work, Scenario)
        else None,
        cell=cell_outcome(dynamics, settings, totals) if dynamics and totals else None,
    )


def is_unstable(work: Work, contention: Contention, measured: Measured) -> bool:
    """More work arrives than the nodes admit, or the queue grows though it need not.

    The second happens where a blocked head or fragments keep part of the capacity idle.
    """
    settings = measured.variant.settings
    admitted = (settings.cpu_overcommit, settings.memory_overcommit, 1.0)[contention.main_amount]
    overloaded = (_offered_load(work, contention, measured) or 0) >= admitted - 1e-9
    if overloaded and isinstance(work, Scenario):
        return True
    queue = np.mean([each.queue_by_quarter for each in measured.replications], axis=0)
    if isinstance(work, JobLog):
        backlog = len(work) * (_BACKLOG_SHARE if overloaded else _LOG_BACKLOG_SHARE)
    else:
        backlog = work.jobs * _BACKLOG_SHARE
    rising = (np.diff(queue) > 0).all() and queue[3] > _GROWTH * queue[1]
    return bool(rising and queue[3] > max(backlog, _LEAST_BACKLOG))


def _offered_load(work: Work, contention: Contention, measured: Measured) -> float | None:
    load = float(np.mean([each.offered_load for each in measured.replications]))
    if isinstance(work, Scenario) and not measured.replications[0].rejected:
        load = expected_load(work, measured.variant.layout, contention)
    return load if math.isfinite(load) else None


def _utilisation(measured: Measured, contention: Contention) -> dict[str, float]:
    shares = np.mean([each.utilisation for each in measured.replications], axis=0).tolist()
    names = [contention.name] if contention.by_server else AMOUNT_NAMES
    return {name: share for name, share in zip(names, shares, strict=False) if math.isfinite(share)}


def _rows(measured: Measured, key: Key) -> Floats:
    """[replication, figure], of those replications that have such jobs."""
    return np.array([each.figures[key] for each in measured.replications if key in each.figures])


def _group(name: str, rows: Floats, replications: int) -> Group:
    sums = rows.sum(axis=0) / replications
    return Group(
        name=name or NOT_STATED,
        jobs=round(sums[JOBS]),
        wait_seconds=_times(rows[:, WAIT]),
        total_seconds=_times(rows[:, TOTAL]),
        wait_interval_seconds=_intervals(rows[:, WAIT]),
        total_interval_seconds=_intervals(rows[:, TOTAL]),
        preemptions=round(sums[PREEMPTIONS]),
        lost_seconds=float(sums[LOST]),
    )


def _times(rows: Floats) -> Times:
    mean, p50, p95, p99, _ = rows.mean(axis=0).tolist()
    return Times(mean, p50, p95, p99, float(rows[:, -1].max()))


def _intervals(rows: Floats) -> Intervals | None:
    if len(rows) < 2:
        return None
    return Intervals(*((max(low, 0.0), high) for low, high in map(_interval, rows.T[:-1])))


def _interval(samples: Floats) -> Interval:
    half = student_t_975(len(samples) - 1) * samples.std(ddof=1) / math.sqrt(len(samples))
    return float(samples.mean() - half), float(samples.mean() + half)


def _change(key: Key, first: Measured, measured: Measured) -> WaitChange | None:
    """Both ran the same jobs, so differences are taken pair by pair, which removes most noise."""
    pairs = [
        (before.figures[key], after.figures[key])
        for before, after in zip(first.replications, measured.replications, strict=True)
        if key in before.figures and key in after.figures
    ]
    if not pairs:
        return None
    before, after = np.array(pairs)[:, :, WAIT.start].T
    return WaitChange(
        by=key[0],
        name=key[1] or NOT_STATED,
        jobs=round(np.mean([row[JOBS] for _, row in pairs])),
        before_seconds=float(before.mean()),
        after_seconds=float(after.mean()),
        interval_seconds=_interval(after - before) if len(pairs) > 1 else None,
    )


def _losers(changes: Sequence[WaitChange]) -> list[WaitChange]:
    """Groups that wait longer beyond doubt. One that holds every job says nothing new."""

    def least_increase(change: WaitChange) -> float:
        interval = change.interval_seconds
        return interval[0] if interval else change.after_seconds - change.before_seconds

    losers = [each for each in changes if each.jobs < changes[0].jobs and least_increase(each) > 0]
    return sorted(losers, key=lambda each: each.before_seconds - each.after_seconds)
