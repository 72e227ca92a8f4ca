"""What a result has to say about its assumptions, and about jobs that never ran."""

from collections.abc import Iterator, Sequence

from tonnage.engine.events.state import GIVEN_KEY
from tonnage.engine.kueue.state import MAX_ROUNDS
from tonnage.model.job import NO_ESTIMATE, JobLog
from tonnage.model.result import Skipped
from tonnage.model.scenario import Scenario
from tonnage.simulation.jobs import teams_of
from tonnage.simulation.nodes import Contention, unlimited
from tonnage.simulation.schedulers import kueue_notes
from tonnage.simulation.shapes import Obstacle
from tonnage.simulation.slurm import partition_notes
from tonnage.simulation.study import Measured, Variant, Work

_OBSTACLES = {
    Obstacle.TOO_LARGE: "can never fit: no node has the CPU, memory or kind of GPU",
    Obstacle.TOO_FEW_NODES: "can never fit: there are too few nodes",
    Obstacle.NO_ALLOWED_NODE: (
        "can never fit: no node that its selectors, tolerations and volumes allow has room"
    ),
    Obstacle.OVER_QUOTA: "can never start: larger than the team's quota, or than --batch-limit",
    Obstacle.NO_PARTITION: "can never start: the team has no partition",
}


def never_started(source: str, studied: Sequence[Measured]) -> list[Skipped]:
    """For generated work, of the first replication."""
    several = len({each.variant.layout.name for each in studied}) > 1
    names = {queues.name for each in studied if (queues := each.variant.settings.queues)}
    reasons: dict[str, None] = {}
    for (settings, layout, _), (first, *_), _ in studied:
        where = f"in the layout {layout.name}, " if several else ""
        if settings.queues and len(names) > 1:
            where = f"with {settings.queues.name}, "
        for obstacle, (jobs, example) in first.rejected.items():
            if obstacle is not Obstacle.INADMISSIBLE:
                reasons[f"{where}{_which(jobs, example)} {_OBSTACLES[obstacle]}"] = None
        for jobs, example, reason in first.admission.refused if first.admission else ():
            reasons[f"{where}{_which(jobs, example)} can never be admitted: {reason}"] = None
    return [Skipped(source, reason) for reason in reasons]


def _which(jobs: int, example: str) -> str:
    return f"job {example}" if jobs == 1 else f"{jobs:,} jobs (the first is {example})"


def assumptions(
    work: Work, log: JobLog, contention: Contention, studied: Sequence[Measured]
) -> Iterator[str]:
    """`log` is the work itself, or a sample of it."""
    yield from log.notes
    variants = [each.variant for each in studied]
    settings, nodes = [each.settings for each in variants], variants[0].layout.nodes
    if contention.by_server:
        yield "the jobs state no GPUs, CPU or memory, so each takes one server"
    elif contention.name in unlimited(nodes):
        yield f"the nodes do not limit {contention.name}, which is what the jobs ask for"
    yield from _contention_notes(variants[0], contention)
    if variants[0].dynamics is None and any(each.replications[0].brief for each in studied):
        yield "no offered load is given: jobs arrive over too short a time for how long they run"
    if log.pods is None and any(node.taints for node in nodes):
        yield "taints are ignored: these jobs state no tolerations, so any may run on any node"
    yield from _scheduler_notes(log, studied)
    if log.tier.min() < log.tier.max():
        if any(each.tiers_first for each in settings) or log.priority is None:
            yield "higher tiers go first under every order; --ignore-tiers treats them alike"
    elif settings[0].preempt:
        yield "all jobs are of one tier, so --preempt evicts none"
    unestimated = int((log.estimate_us == NO_ESTIMATE).sum())
    if unestimated and any(each.queue == "backfill" for each in settings):
        which = "jobs have" if unestimated == len(log) else f"{unestimated:,} jobs have"
        yield f"{which} no estimate, so backfill uses the true duration"
    if any(each.evicts for each in settings):
        cost = next(each for each in settings if each.evicts).preempt_cost_seconds
        yield f"an evicted job takes {cost:g} s to start again (--preempt-cost)"
    if any(each.order.fair_between for each in settings) and not teams_of(log).stated:
        yield "the jobs have no user or team, so fair share is the same as fifo"
    if isinstance(work, Scenario) and _has_infinite_variance(work):
        yield "Pareto durations with alpha up to 2 have no variance: the intervals are too narrow"


def _scheduler_notes(log: JobLog, studied: Sequence[Measured]) -> Iterator[str]:
    settings = [each.variant.settings for each in studied]
    yield from dict.fromkeys(kueue_notes(log, settings))
    outcomes = (each.replications[0].admission for each in studied)
    if looping := next((each for each in outcomes if each and each.loops), None):
        yield (
            f"Kueue's preemption loops, first over job {looping.looping_job}: victims win their "
            f"room back at once. A job is spared after {MAX_ROUNDS} preemptions at one instant, "
            "where real Kueue goes on"
        )
    if log.scheduler == "slurm":
        yield from partition_notes(log, studied[0].variant.layout.nodes)
    if log.priority is not None and log.priority.min() < log.priority.max():
        if unranked := [each.order.name for each in settings if each.order.key_source != GIVEN_KEY]:
            yield f"priorities play no part under {unranked[0]}"
        if log.scheduler == "kubernetes" and not (settings[0].preempt or settings[0].queues):
            yield "a higher priority goes first, but evicts no pod without --preempt"


def _contention_notes(variant: Variant, contention: Contention) -> Iterator[str]:
    settings, layout, dynamics = variant
    if dynamics and (dynamics.demand or dynamics.generates_usage):
        for name in unlimited(layout.nodes):
            if name != contention.name:
                yield f"the nodes do not limit {name}, so no task is ever short of it"
    elif max(settings.cpu_overcommit, settings.memory_overcommit) > 1:
        yield (
            "utilisation counts requests, so --overcommit can take it past 100%; contention is "
            "ignored without --usage or --generate-usage, so no job is slowed or runs out of memory"
        )


def _has_infinite_variance(scenario: Scenario) -> bool:
    durations = (each.durations for each in scenario.classes)
    return any(each.distribution == "pareto" and (each.shape or 0) <= 2 for each in durations)
