"""Reduces a replay to a few numbers for each group of jobs."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonnage.engine.events.state import CPU_AMOUNT, GPU_AMOUNT, MEMORY_AMOUNT, NEVER
from tonnage.engine.kernel import Floats, Ints, Longs
from tonnage.model.job import NO_START, SECOND_US, Categories, JobLog, Selection, is_constant
from tonnage.model.tier import TIER_NAMES
from tonnage.simulation.admission import AdmissionOutcome
from tonnage.simulation.cell import CellTotals
from tonnage.simulation.cell_metrics import timeline
from tonnage.simulation.jobs import amount_columns, combinations, look_up
from tonnage.simulation.nodes import AMOUNT_UNITS, Contention
from tonnage.simulation.replay import WAITING, JobReplay
from tonnage.simulation.results import RunCurves
from tonnage.simulation.shapes import Obstacle

#: A group's figures are one row. Each of the two times is its mean, p50, p95, p99 and max.
JOBS, PREEMPTIONS, LOST = 0, 1, 2
WAIT, TOTAL = slice(3, 8), slice(8, 13)
#: The key of the row for all jobs. The others are a grouping and a name.
EVERY_JOB = ("all", "all")

_QUANTILES = np.array([0.5, 0.95, 0.99, 1.0])
_CURVE_POINTS = 120
_FEW_GROUPS = 12
_FEW_VALUES = 5000
#: A log is brief if, with no waits, more than this share of its work follows its last arrival.
_MOST_LATE_WORK = 0.25

_UNITS = {GPU_AMOUNT: "GPU", CPU_AMOUNT: "core", MEMORY_AMOUNT: "GiB"}
_DURATION_CUTS = (0.5, 0.9, 0.99)
_DURATION_NAMES = ("shortest 50%", "50-90%", "90-99%", "longest 1%")
_LEAST_FOR_DURATIONS = 100
_CUT_SAMPLE = 200_000


class Rejected(NamedTuple):
    """The jobs that one obstacle keeps from starting."""

    jobs: int
    example: str


class Fidelity(NamedTuple):
    """Mean seconds, over the jobs that have both a recorded and a simulated start."""

    recorded: float
    #: A log may give a preempted job's first start or its last, so both are kept.
    to_first_start: float
    wait: float
    same_start_share: float


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """The figures of one replication."""

    #: Empty if no job ran.
    figures: dict[tuple[str, str], Floats]
    rejected: dict[Obstacle, Rejected]
    #: [amount], as shares of capacity. NaN for a resource that is absent or not limited.
    utilisation: Floats
    offered_load: float
    #: Whether a log's jobs arrive over too short a time for `offered_load` to be a rate.
    brief: bool
    #: The mean number of jobs waiting in each quarter of the time over which they arrive.
    queue_by_quarter: Floats
    curves: RunCurves
    cell: CellTotals | None = None
    admission: AdmissionOutcome | None = None
    fidelity: Fidelity | None = None


def measure(replay: JobReplay, window: slice | None, even_times: int) -> Measurement:
    """Of the jobs in the window, or of all. The first `even_times` span their arrivals."""
    ran: Selection = window or slice(None)
    rejected = _rejected(replay, window or slice(0, None))
    if rejected:
        ran = np.arange(len(replay.log))[ran][replay.obstacles[ran] == 0]
    log = dataclasses.replace(replay.log, ids=None).take(ran)
    total = replay.end_us[ran] - log.submit_us
    columns = _Columns(total - log.duration_us, total, replay.evictions[ran], replay.lost_us[ran])
    times, areas = replay.times_us, replay.areas
    # A whole log is measured to its last end; a window, while its jobs arrive.
    last = even_times - 1 if window else -1
    span = (
        times[last] - times[0] if window else replay.end_us.max() - log.submit_us.min(initial=NEVER)
    )
    quarters = np.arange(0, even_times, (even_times - 1) // 4)
    main = replay.contention.main_amount
    work = float(np.sum(log.duration_us * amount_columns(log)[main].astype(np.float64)))
    capacity = np.where(np.isfinite(replay.capacity), replay.capacity, np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        return Measurement(
            figures=dict(_figures(columns, log, replay)) if len(log) else {},
            rejected=rejected,
            utilisation=(areas[last] - areas[0])[:WAITING] / (capacity * span),
            offered_load=work / (capacity[main] * (times[even_times - 1] - times[0])),
            brief=not window
            and _work_after(log, main, times[even_times - 1]) > _MOST_LATE_WORK * work,
            queue_by_quarter=np.diff(areas[quarters, WAITING]) / np.diff(times[quarters]),
            curves=_curves(columns.wait_us, replay),
            cell=replay.cell,
            admission=replay.admission,
            fidelity=_fidelity(log, replay.start_us[ran], columns.wait_us),
        )


def _fidelity(log: JobLog, start_us: Longs, wait_us: Longs) -> Fidelity | None:
    if log.start_us is None or not (known := log.start_us != NO_START).any():
        return None
    waits = log.start_us - log.submit_us, start_us - log.submit_us, wait_us
    recorded, to_first_start, wait = (float(each[known].mean()) / SECOND_US for each in waits)
    same = float((np.abs(start_us - log.start_us)[known] < SECOND_US).mean())
    return Fidelity(recorded, to_first_start, wait, same)


class _Columns(NamedTuple):
    wait_us: Longs
    total_us: Longs
    evictions: Ints
    lost_us: Longs


def _work_after(log: JobLog, amount: int, time_us: int) -> float:
    """If no job waited."""
    late_us = log.submit_us + log.duration_us - time_us
    late = late_us > 0
    return float(np.sum(late_us[late] * amount_columns(log)[amount][late].astype(np.float64)))


def _rejected(replay: JobReplay, window: slice) -> dict[Obstacle, Rejected]:
    obstacles, rejected = replay.obstacles[window], {}
    for obstacle in list(Obstacle)[1:] if obstacles.any() else ():
        if len(jobs := np.flatnonzero(obstacles == obstacle)):
            first = replay.log.job_id(int(jobs[0]) + window.start)
            rejected[obstacle] = Rejected(len(jobs), first)
    return rejected


def _figures(
    columns: _Columns, log: JobLog, replay: JobReplay
) -> Iterator[tuple[tuple[str, str], Floats]]:
    evicted = bool(columns.evictions.any())

    def row(jobs: Selection) -> Floats:
        wait, total = columns.wait_us[jobs], columns.total_us[jobs]
        evictions = columns.evictions[jobs].sum() if evicted else 0
        lost = columns.lost_us[jobs].sum(dtype=np.float64) / SECOND_US if evicted else 0
        return np.concatenate(
            [[len(wait), evictions, lost], time_figures(wait), time_figures(total)]
        )

    everyone = row(slice(None))
    yield EVERY_JOB, everyone
    for by, categories in _groupings(log, replay.contention).items():
        for name, jobs in members(categories):
            yield (by, name), everyone if jobs is None else row(jobs)


def members(categories: Categories) -> Iterator[tuple[str, NDArray[np.intp] | None]]:
    """Each group that has jobs, with their positions, or None where that is all of them."""
    codes, names = categories
    if is_constant(codes) or codes.min() == codes.max():
        yield names[codes[0]], None
    elif codes.max() < _FEW_GROUPS:
        for code in range(codes.max() + 1):
            if len(jobs := np.flatnonzero(codes == code)):
                yield names[code], jobs
    else:
        # NumPy sorts 16-bit keys by radix, in linear time.
        order = np.argsort(codes.astype(np.uint16) if len(names) <= 2**16 else codes, kind="stable")
        counts = np.bincount(codes)
        for code, end in enumerate(counts.cumsum().tolist()):
            if counts[code]:
                yield names[code], order[end - counts[code] : end]


def time_figures(microseconds: Longs) -> Floats:
    """The mean, p50, p95, p99 and max, in seconds."""
    ordered = _ordered_around(microseconds, _QUANTILES)
    return np.append(microseconds.mean() / SECOND_US, _quantiles(ordered, _QUANTILES))


def _ordered_around(values: Longs, shares: Floats) -> Longs:
    """A copy that is in order beside each rising quantile. That takes a quarter of a sort."""
    ordered, done = values.copy(), 0
    for share in shares.tolist() if len(values) > _FEW_VALUES else ():
        if (below := int(share * (len(values) - 1))) >= done and len(values) - done > _FEW_VALUES:
            ordered[done:].partition(below - done)
            if len(rest := ordered[below + 1 :]):
                least = rest.argmin()
                rest[0], rest[least] = rest[least], rest[0]
            done = below + 2
    ordered[done:].sort()
    return ordered


def _quantiles(ordered: Longs, shares: Floats) -> Floats:
    """In seconds, from microseconds, and interpolated as NumPy does."""
    positions = shares * (len(ordered) - 1)
    below, above = ordered[np.floor(positions).astype(int)], ordered[np.ceil(positions).astype(int)]
    return np.asarray((below + (above - below) * (positions % 1)) / SECOND_US)


def _curves(wait_us: Longs, replay: JobReplay) -> RunCurves:
    shares = np.geomspace(1, 1 / max(len(wait_us), 1), _CURVE_POINTS if len(wait_us) else 0)
    main, steps = replay.contention.main_amount, np.diff(replay.times_us)
    means = np.diff(replay.areas, axis=0)[steps > 0] / steps[steps > 0, None]
    return RunCurves(
        wait_shares=shares.tolist(),
        wait_seconds=_quantiles(np.sort(wait_us), 1 - shares).tolist(),
        times_seconds=((replay.times_us - replay.times_us[0])[:-1][steps > 0] / SECOND_US).tolist(),
        queue_length=means[:, WAITING].tolist(),
        utilisation=np.nan_to_num(means[:, main] / replay.capacity[main]).tolist(),
        usage=timeline(replay.cell) if replay.cell else None,
    )


def _groupings(log: JobLog, contention: Contention) -> dict[str, Categories]:
    """The ways to break results down that the log has the columns for."""
    classes = log.job_class
    by = {"class": classes if classes.stated else Categories(classes.codes, ("all",))}
    if not contention.by_server:
        by["size"] = _sizes(log, contention.main_amount)
    if len(log) >= _LEAST_FOR_DURATIONS:
        by["duration"] = _durations(log.duration_us)
    by |= {name: each for name, each in (("user", log.user), ("team", log.team)) if each.stated}
    by["tier"] = Categories(log.tier, TIER_NAMES)
    if log.queue is not None and log.queue.stated:
        by["queue"] = log.queue
    return by


def _sizes(log: JobLog, main_amount: int) -> Categories:
    """None, under one, one, two, and then up to each power of two."""
    amounts, noun = amount_columns(log)[main_amount], _UNITS[main_amount]
    plural = noun if noun == "GiB" else f"{noun}s"
    codes, examples = combinations([amounts], len(log))
    units = amounts[examples] / AMOUNT_UNITS[main_amount]
    powers = np.ceil(np.log2(np.maximum(units, 1)))
    bucket = np.select([units == 0, units < 1], [0, 1], powers + 2).astype(np.int32)
    names = [f"no {noun}", f"under 1 {noun}", f"1 {noun}", f"2 {plural}"]
    names += [f"{2 ** (power - 1) + 1}-{2**power} {plural}" for power in range(2, 40)]
    return Categories(look_up(bucket, codes), tuple(names))


def _durations(durations: Longs) -> Categories:
    """Equal durations stay together, in the longer group."""
    cuts = np.quantile(durations[:: len(durations) // _CUT_SAMPLE + 1], _DURATION_CUTS)
    codes = np.zeros(len(durations), np.uint8)
    for cut in cuts:
        codes += durations >= int(np.ceil(cut))
    return Categories(codes, _DURATION_NAMES)
