"""What a result has to say about its assumptions, and about jobs that never ran."""

from collections.abc import Iterator, Sequence

from tonnage.model.job import NO_ESTIMATE, JobLog
from tonnage.model.result import Skipped
from tonnage.model.scenario import Scenario
from tonnage.simulation.jobs import teams_of
from tonnage.simulation.nodes import Contention, unlimited
from tonnage.simulation.shapes import Obstacle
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
    reasons: dict[str, None] = {}
    for measured in studied:
        where = f"in the layout {measured.variant.layout.name}, " if several else ""
        for obstacle, (jobs, example) in measured.replications[0].rejected.items():
            which = f"job {example}" if jobs == 1 else f"{jobs:,} jobs (the first is {example})"
            reasons[f"{where}{which} {_OBSTACLES[obstacle]}"] = None
    return [Skipped(source, reason) for reason in reasons]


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
    if log.tier.min() < log.tier.max():
        yield "higher tiers go first under every order; --ignore-tiers treats them alike"
    elif settings[0].preempt:
        yield "all jobs are of one tier, so --preempt evicts none"
    unestimated = int((log.estimate_us == NO_ESTIMATE).sum())
    if unestimated and any(each.queue == "backfill" for each in settings):
        which = "jobs have" if unestimated == len(log) else f"{unestimated:,} jobs have"
        yield f"{which} no estimate, so backfill uses the true duration"
    if any(each.evicts for each in settings):
        cost = settings[0].preempt_cost_seconds
        yield f"an evicted job takes {cost:g} s to start again (--preempt-cost)"
    if any(each.order.fair_between for each in settings) and not teams_of(log).stated:
        yield "the jobs have no user or team, so fair share is the same as fifo"
    if isinstance(work, Scenario) and _has_infinite_variance(work):
        yield "Pareto durations with alpha up to 2 have no variance: the intervals are too narrow"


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
