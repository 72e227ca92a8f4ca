"""One run: a policy, an order and a seed."""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import dropwhile
from typing import NamedTuple

import numpy as np
import polars as pl

from tonnage.engine.devices import WHOLE
from tonnage.engine.kernel import Floats, Ints
from tonnage.engine.ledger import CPU_ROW, GPU_ROW, MEMORY_ROW, NO_NODE
from tonnage.model.scheduler_profile import SchedulerProfile
from tonnage.packing import streams
from tonnage.packing.assignments import assignment_rows
from tonnage.packing.policies import CustomPolicy, pack_with
from tonnage.packing.problem import PackingProblem
from tonnage.packing.result import Curve, IdleGpus, PackRun, Quantities, Shares
from tonnage.scheduling.gangs import NO_GANG
from tonnage.scheduling.interning import int32s
from tonnage.scheduling.state import ClusterState, Packed

_CURVE_POINTS = 200
#: The smallest waiting pods are ignored up to this share of the waiting GPU demand. Otherwise one
#: tiny pod that lacks CPU would make every fragment count as usable.
_NEGLIGIBLE_DEMAND = 0.05


@dataclass(frozen=True)
class Trial:
    """One run to make."""

    problem: PackingProblem
    name: str
    policy: str | SchedulerProfile | CustomPolicy
    order: str
    seed: int
    sampling: streams.Sampling
    keep_assignments: bool = False


class TrialOutcome(NamedTuple):
    """A run, with what the report needs beside it."""

    run: PackRun
    lead_allocated: float | None
    curve: Curve
    #: [resource, node], with the nodes in their input order.
    requested: Floats
    assignments: pl.DataFrame | None


def run_trial(trial: Trial) -> TrialOutcome:
    problem = trial.problem
    drawn = streams.draw(problem, trial.sampling, trial.seed)
    pods = streams.in_order(problem, drawn.pods, trial.order)
    # Resampled pods stand for a mix of sizes, and for no job.
    if problem.gangs and trial.sampling.load is None:
        pods, state, (positions, held) = _pack_gangs(trial, drawn.nodes, int32s(pods))
    else:
        state = problem.state.copy(drawn.nodes)
        positions, held = _pack(trial, state, drawn.nodes, problem.sizes[pods])
    stream = problem.sizes[pods]
    placed = positions != NO_NODE
    nodes = np.where(placed, drawn.nodes[positions], NO_NODE)
    rejected = ~placed & problem.possible[stream]

    used = np.minimum(state.requested, state.allocatable).sum(axis=1)
    shares = allocated_shares(used, problem.capacity)
    load, allocated = _progress(problem, stream, nodes)
    at_full_load = allocated[np.round(load * 100) == 100]
    run = PackRun(
        policy=trial.name,
        order=trial.order,
        seed=trial.seed,
        placed=int(placed.sum()),
        unplaced=int((~placed).sum()),
        never_fit=int((~problem.possible[stream]).sum()),
        allocated=Shares(shares[CPU_ROW], shares[MEMORY_ROW], shares[GPU_ROW]),
        allocated_other=dict(list(zip(state.resources, shares, strict=True))[GPU_ROW + 1 :]),
        idle=amounts(problem.capacity - used),
        idle_gpus=_idle_gpus(state, stream[rejected]),
        nodes_used=len(np.union1d(nodes[placed], problem.running.nodes)),
        first_rejection_load=_first_rejection(problem, stream, nodes),
        allocated_at_full_load=float(at_full_load.mean()) if len(at_full_load) else None,
    )
    points = np.unique(np.linspace(0, len(load) - 1, min(len(load), _CURVE_POINTS), dtype=int))
    return TrialOutcome(
        run,
        shares[problem.lead],
        Curve(f"{trial.name}, {trial.order}", load[points].tolist(), allocated[points].tolist()),
        state.requested[:, np.argsort(drawn.nodes)],
        assignment_rows(problem, run, pods, nodes, held) if trial.keep_assignments else None,
    )


def _pack_gangs(
    trial: Trial, node_order: streams.Indexes, queue: Ints
) -> tuple[streams.Indexes, ClusterState, Packed]:
    """A gang's pods arrive together. The packing is done again without the first that is partial.

    Later gangs like it go too: the nodes only get fuller.
    """
    problem, gangs = trial.problem, trial.problem.gangs
    turns = list(gangs.turns(queue))
    pods = np.concatenate([each for _, each in turns]).astype(np.intp)
    demands = {
        gang: (gangs.minimum[gang], sorted(problem.sizes[each].tolist()))
        for gang, each in turns
        if gang != NO_GANG
    }
    refused: list[int] = []
    while True:
        state, tried = problem.state.copy(node_order), ~np.isin(gangs.of_pod[pods], refused)
        packed = Packed(np.full(len(pods), NO_NODE, np.int32), np.zeros(len(pods), np.int64))
        now = _pack(trial, state, node_order, problem.sizes[pods[tried]])
        packed.nodes[tried], packed.held[tried] = now
        placed = Counter(gangs.of_pod[pods[packed.nodes != NO_NODE]].tolist())
        later = list(dropwhile(lambda g: not 0 < placed[g] < gangs.minimum[g], demands))  # noqa: B023
        if not later:
            return pods, state, packed
        refused += [gang for gang in later if demands[gang] == demands[later[0]]]


def _pack(trial: Trial, state: ClusterState, node_order: streams.Indexes, stream: Ints) -> Packed:
    problem = trial.problem
    if callable(trial.policy):
        return pack_with(trial.policy, state, np.array(problem.node_names)[node_order], stream)
    mix = problem.sizes[problem.possible[problem.sizes]]
    return state.pack(stream, trial.policy, mix, trial.seed)


def allocated_shares(used: Floats, capacity: Floats) -> list[float | None]:
    pairs = zip(used.tolist(), capacity.tolist(), strict=True)
    return [min(part / whole, 1.0) if 0 < whole < math.inf else None for part, whole in pairs]


def amounts(by_row: Floats) -> Quantities:
    cpu, memory = float(by_row[CPU_ROW]), float(by_row[MEMORY_ROW])
    return Quantities(
        cpu / 1000 if cpu < math.inf else None,
        memory if memory < math.inf else None,
        float(by_row[GPU_ROW] / WHOLE),
    )


def _progress(problem: PackingProblem, stream: Ints, nodes: Ints) -> tuple[Floats, Floats]:
    """After each pod, the demand so far and the allocation, as shares of the lead resource."""
    state, lead, capacity = problem.state, problem.lead, problem.capacity[problem.lead]
    if not 0 < capacity < math.inf:
        return np.zeros(0), np.zeros(0)
    demand = state.request[stream, lead]
    if lead == GPU_ROW:
        # GPU memory is a larger share of a smaller GPU.
        held = state.gpus.needed[stream] * state.gpus.share[stream, state.gpus.build[nodes]]
        demand = np.where(nodes == NO_NODE, demand, held)
    start = np.minimum(state.requested[lead], state.allocatable[lead]).sum()
    arrived, allocated = np.cumsum(demand), np.cumsum(demand * (nodes != NO_NODE))
    return (start + arrived) / capacity, (start + allocated) / capacity


def _first_rejection(problem: PackingProblem, stream: Ints, nodes: Ints) -> float | None:
    """Pods that can never fit put no load on the nodes, so they are left out."""
    possible = problem.possible[stream]
    load, _ = _progress(problem, stream[possible], nodes[possible])
    rejected = nodes[possible] == NO_NODE
    return float(load[rejected][0]) if rejected.any() and len(load) else None


def _idle_gpus(state: ClusterState, rejected: Ints) -> IdleGpus:
    sizes, pods = np.unique(rejected, return_counts=True)
    request = state.request[sizes, GPU_ROW]
    ascending = np.argsort(request, kind="stable")
    demand = np.cumsum((pods * request)[ascending])
    waiting = int32s(sizes[ascending][demand > _NEGLIGIBLE_DEMAND * (pods @ request)])
    if not len(waiting):
        free = state.allocatable[GPU_ROW] - state.requested[GPU_ROW]
        return IdleGpus(not_needed=float(np.maximum(free, 0).sum() / WHOLE))
    return IdleGpus(*state.idle_gpus(waiting).tolist())
