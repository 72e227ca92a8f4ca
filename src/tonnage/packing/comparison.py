"""Runs every policy, order and seed on a problem, and sets the bounds beside them."""

import dataclasses
import statistics
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import polars as pl

from tonnage import progress
from tonnage.engine.kernel import Floats
from tonnage.engine.ledger import CPU_ROW, GPU_ROW, MEMORY_ROW
from tonnage.model.result import Skipped
from tonnage.model.scheduler_profile import SchedulerProfile
from tonnage.packing import streams
from tonnage.packing.gpu_lp import bounds
from tonnage.packing.policies import CustomPolicy
from tonnage.packing.problem import PackingProblem
from tonnage.packing.result import IdleGpus, PackResult, PolicySummary, SchedulerChoice, Shares
from tonnage.packing.scheduler_configs import candidate_profiles, configuration_yaml
from tonnage.packing.trial import Trial, TrialOutcome, allocated_shares, amounts, run_trial
from tonnage.parallel import map_ordered
from tonnage.scheduling.demands import GPU

Figures = TypeVar("Figures", Shares, IdleGpus)

_SHARED_GPUS_NOTE = (
    "kube-scheduler cannot share a GPU by itself. Its figures assume a device plugin that picks "
    "the tightest GPU, and that it sees shares as allocation."
)


@dataclass(frozen=True)
class Experiment:
    """The policies, orders and seeds to try."""

    policies: Mapping[str, str | SchedulerProfile | CustomPolicy]
    orders: Sequence[str]
    seeds: Sequence[int]
    sampling: streams.Sampling
    keep_assignments: bool = False
    executor: Executor | None = None


@dataclass(frozen=True)
class SchedulerSearch:
    """Asks for the best kube-scheduler configuration."""

    current: SchedulerProfile | None
    #: The names under which the nodes advertise whole GPUs.
    vendors: Sequence[str]


def compare(
    problem: PackingProblem,
    experiment: Experiment,
    search: SchedulerSearch | None,
    *,
    notes: list[str],
    skipped: list[Skipped],
) -> PackResult:
    # 1. Pack under every policy, order and seed.
    groups = _run_all(problem, experiment, "Packing")
    outcomes = [outcome for group in groups for outcome in group]
    ranked = _best_first(groups)

    # 2. Work out what no policy could beat.
    with progress.task("Working out the bounds"):
        limits = bounds(problem, _mean_pods(problem, experiment))

    # 3. Try kube-scheduler's configurations, and report.
    shares_gpus = problem.state.gpus.free.shape[1] > 0
    tables = [outcome.assignments for outcome in outcomes if outcome.assignments is not None]
    return PackResult(
        nodes=len(problem.node_names),
        pods=len(problem.pod_names),
        running_pods=len(problem.running.sizes) + len(problem.daemons.sizes),
        capacity=amounts(problem.capacity),
        lead_resource=problem.state.resources[problem.lead],
        runs=[outcome.run for outcome in outcomes],
        summary=[_summary(group) for group in ranked],
        bounds=limits,
        never_fit=problem.never_fitting(),
        scheduler=_best_scheduler(problem, experiment, search) if search else None,
        unmodelled=problem.unmodelled,
        notes=[*problem.notes, *notes, *([_SHARED_GPUS_NOTE] if search and shares_gpus else [])],
        skipped=[*skipped, *problem.skipped],
        curves=[group[0].curve for group in ranked],
        node_shares=_node_shares(problem, ranked[0][0].requested),
        assignments=pl.concat(tables) if tables else None,
    )


def _mean_pods(problem: PackingProblem, experiment: Experiment) -> Floats:
    """[size]"""
    total = np.zeros(len(problem.possible))
    for seed in experiment.seeds:
        pods = streams.draw(problem, experiment.sampling, seed).pods
        total += np.bincount(problem.sizes[pods], minlength=len(total))
    return total / len(experiment.seeds)


def _run_all(
    problem: PackingProblem, experiment: Experiment, label: str
) -> list[list[TrialOutcome]]:
    """For each policy and order, the outcome of each seed."""
    trials = [
        Trial(problem, name, policy, order, seed, experiment.sampling, experiment.keep_assignments)
        for name, policy in experiment.policies.items()
        for order in experiment.orders
        for seed in experiment.seeds
    ]
    # A user's function may keep state, so it runs on one thread unless they chose an executor.
    alone = experiment.executor is None and any(callable(each.policy) for each in trials)
    results = (
        map(run_trial, trials) if alone else map_ordered(run_trial, trials, experiment.executor)
    )
    groups: list[list[TrialOutcome]] = []
    with progress.task(label, len(trials)) as advance:
        for outcome in results:
            if outcome.run.seed == experiment.seeds[0]:
                groups.append([outcome])
            else:
                groups[-1].append(outcome._replace(requested=np.zeros(0)))
            advance(1)
    return groups


def _best_first(groups: list[list[TrialOutcome]]) -> list[list[TrialOutcome]]:
    def merit(group: list[TrialOutcome]) -> tuple[float, float]:
        summary = _summary(group)
        return round(summary.lead_allocated or 0, 9), summary.placed

    return sorted(groups, key=merit, reverse=True)


def _summary(group: Sequence[TrialOutcome]) -> PolicySummary:
    runs = [outcome.run for outcome in group]
    leads = [each.lead_allocated for each in group if each.lead_allocated is not None]
    return PolicySummary(
        policy=runs[0].policy,
        order=runs[0].order,
        placed=statistics.fmean(run.placed for run in runs),
        unplaced=statistics.fmean(run.unplaced for run in runs),
        lead_allocated=_mean(leads),
        lead_deviation=statistics.stdev(leads) if len(leads) > 1 else None,
        allocated=_mean_fields([run.allocated for run in runs]),
        idle_gpus=_mean_fields([run.idle_gpus for run in runs]),
        first_rejection_load=_mean(run.first_rejection_load for run in runs),
        allocated_at_full_load=_mean(run.allocated_at_full_load for run in runs),
    )


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def _mean_fields(items: Sequence[Figures]) -> Figures:
    columns = zip(*map(dataclasses.astuple, items), strict=True)
    return type(items[0])(*map(_mean, columns))  # type: ignore[arg-type]


def _node_shares(problem: PackingProblem, requested: Floats) -> dict[str, Shares]:
    rows = [CPU_ROW, MEMORY_ROW, GPU_ROW]
    columns = problem.node_names, requested[rows].T, problem.state.allocatable[rows].T
    return {
        name: Shares(*allocated_shares(used, capacity))
        for name, used, capacity in zip(*columns, strict=True)
    }


def _best_scheduler(
    problem: PackingProblem, experiment: Experiment, search: SchedulerSearch
) -> SchedulerChoice:
    """In order of arrival, since a scheduler cannot choose another."""
    devices = [name for name in problem.state.resources if "/mig-" in name]
    devices += [GPU] if problem.lead == GPU_ROW else []
    profiles = candidate_profiles(devices, search.current)
    trials = dataclasses.replace(
        experiment, policies=profiles, orders=["arrival"], keep_assignments=False
    )
    tried = [_summary(each) for each in _best_first(_run_all(problem, trials, "Trying schedulers"))]
    return SchedulerChoice(tried, configuration_yaml(profiles[tried[0].policy], search.vendors))
