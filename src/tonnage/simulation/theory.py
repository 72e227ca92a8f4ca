"""What formulas say without a run: Student's t, a scenario's load, and Erlang C."""

import math
from statistics import NormalDist

import numpy as np

from tonnage.engine.events.state import GPU_AMOUNT
from tonnage.engine.kernel import Floats
from tonnage.model.resources import PODS, UNLIMITED, WHOLE_GPU
from tonnage.model.scenario import JobClass, Scenario
from tonnage.simulation.nodes import Contention, NodeLayout, node_amounts, overcommitted, servers_on
from tonnage.simulation.results import Erlang
from tonnage.simulation.study import Variant

_T_975 = (12.706, 4.303, 3.182, 2.776, 2.571)
_MAX_SERVERS = 10**7


def student_t_975(degrees: int) -> float:
    """The 97.5% point. Past the table, Fisher's expansion is right to three decimals."""
    if degrees <= len(_T_975):
        return _T_975[degrees - 1]
    z = NormalDist().inv_cdf(0.975)
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return sum(term / degrees**power for power, term in enumerate(terms))


def erlang_c(servers: int, per_second: float, mean_seconds: float) -> Erlang | None:
    """M/M/c, first come first served. None if the queue is overloaded."""
    offered = per_second * mean_seconds
    if offered >= servers:
        return None
    blocked = 1.0  # Erlang B, by its recurrence, which cannot overflow
    for count in range(1, servers + 1):
        blocked = offered * blocked / (count + offered * blocked)
        if not blocked:
            break
    waits = blocked / (1 - offered / servers * (1 - blocked))
    drain_per_second = servers / mean_seconds - per_second
    return Erlang(
        servers=servers,
        wait_probability=waits,
        mean_wait_seconds=waits / drain_per_second,
        p95_wait_seconds=math.log(max(waits / 0.05, 1)) / drain_per_second,
        mean_total_seconds=waits / drain_per_second + mean_seconds,
    )


def expected_load(scenario: Scenario, layout: NodeLayout, contention: Contention) -> float:
    """The work that arrives over the capacity, in the main resource. A split changes neither."""
    main = contention.main_amount
    if contention.by_server:
        amounts, capacity = [1.0] * len(scenario.classes), sum(map(servers_on, layout.nodes))
    else:
        amounts = [_amounts(each)[main] for each in scenario.classes]
        capacity = node_amounts(layout.nodes)[:, main].sum()
    work = sum(
        each.share * each.durations.mean_seconds * amount
        for each, amount in zip(scenario.classes, amounts, strict=True)
    )
    return (
        float(scenario.arrivals.per_second * work / capacity)
        if 0 < capacity < math.inf
        else math.nan
    )


def erlang_for(scenario: Scenario, variant: Variant) -> Erlang | None:
    """Where the run is M/M/c: steady arrivals of like exponential jobs, served as they come."""
    settings, layout, first = variant.settings, variant.layout, scenario.classes[0]
    alike = all(
        (each.durations, each.tier, *_amounts(each))
        == (first.durations, first.tier, *_amounts(first))
        for each in scenario.classes
    )
    plain = settings.order.name == "fifo"
    if not (alike and plain) or settings.quotas or layout.partitions:
        return None
    if scenario.arrivals.amplitude or first.durations.distribution != "exponential":
        return None
    servers = _servers(first, variant) * layout.split
    if not 0 < servers <= _MAX_SERVERS:
        return None
    mean_seconds = first.durations.mean_seconds * layout.split
    return erlang_c(int(servers), scenario.arrivals.per_second, mean_seconds)


def _amounts(job_class: JobClass) -> Floats:
    return np.array([job_class.cpu_milli, job_class.memory_bytes, job_class.gpu_milli], np.float64)


def _servers(job_class: JobClass, variant: Variant) -> float:
    """How many such jobs the nodes hold at once. 0 for gangs."""
    demand, nodes = _amounts(job_class), variant.layout.nodes
    if not demand.any():
        return sum(map(servers_on, nodes))
    room = node_amounts(overcommitted(nodes, variant.settings))
    if 0 < demand[GPU_AMOUNT] < WHOLE_GPU:
        room[:, GPU_AMOUNT] *= WHOLE_GPU // demand[GPU_AMOUNT] * demand[GPU_AMOUNT] / WHOLE_GPU
    fitting = np.floor(room[:, demand > 0] / demand[demand > 0] + 1e-9).min(axis=1)
    pods = np.array([node.allocatable.get(PODS, UNLIMITED) for node in nodes], np.float64)
    return float(np.minimum(fitting, pods).sum())
