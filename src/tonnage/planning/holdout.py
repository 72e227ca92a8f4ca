"""Replays the newest days against a plan that was made without them."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tonnage.engine.kernel import Floats, Ints
from tonnage.engine.node_usage import Matrix, add_to_nodes
from tonnage.model.container import Container
from tonnage.model.pod import Pod
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.workload import containers_of
from tonnage.planning.node_layout import Layout
from tonnage.planning.usage_history import History
from tonnage.scheduling.interning import int32s
from tonnage.scheduling.state import amount_matrix
from tonnage.usage.samples import OOM_KILLS


@dataclass(frozen=True)
class ContainerOverrun:
    """A container that used more memory than its limit, or than its request."""

    workload: str
    container: str
    memory_peak_bytes: int
    #: The limit or request that it passed.
    memory_allowed_bytes: int
    days_over: int
    #: The kills that the usage records, which a size no larger than today's would not have spared.
    oom_kills: int = 0


@dataclass(frozen=True)
class NodeOverrun:
    """A node whose pods used more memory than it has."""

    node: str
    memory_peak_bytes: int
    memory_allocatable_bytes: int
    days_over: int


@dataclass(frozen=True)
class Overruns:
    """What went over its request, limit or node on the replayed days."""

    #: Those that have usage on the replayed days.
    containers: int
    #: Those that were killed, or would have been.
    containers_over_memory: list[ContainerOverrun]
    #: The others that passed their request, and so took room that their node had not set aside.
    containers_over_request: list[ContainerOverrun]
    #: Of all samples, and of all CPU that was used.
    cpu_samples_over_request_share: float
    cpu_used_over_request_share: float
    node_days: int
    node_days_over_memory: int
    nodes_over_memory: list[NodeOverrun]
    #: The share of time in which a node's pods wanted more CPU than it has.
    node_time_over_cpu_share: float


@dataclass(frozen=True)
class Replay:
    """The overruns of the newest days, before and after the plan."""

    days: int
    before: Overruns | None
    after: Overruns
    #: If not, the replayed plan has no room for losses or updates, and so errs toward overruns.
    with_spare_room: bool = True


class _Members(NamedTuple):
    """The containers of the pods on nodes."""

    #: For those that have usage: each one's row of it, and its node.
    rows: Ints
    nodes: Ints
    #: The others, each with its node.
    unseen: list[tuple[int, Container]]


def overruns(layout: Layout, history: History, absent: Collection[str] = ()) -> Overruns:
    """`absent` are pods that only hold room, and use nothing."""
    days, per_day = history.held_out_days, history.aligned.steps_per_day
    pods = [pod for pod in layout.pods if pod.key not in absent]
    containers = _containers(pods, history)
    members = _members(layout, pods, history)
    capacity = amount_matrix([node.allocatable for node in layout.nodes], [CPU, MEMORY])
    steps = len(layout.nodes), days * per_day
    cpu = _node_totals(members, history.aligned.cpu_cores, CPU, 1000, steps)
    memory = _node_totals(members, history.aligned.memory_bytes, MEMORY, 1, steps)
    daily_peaks = memory.reshape(len(layout.nodes), days, per_day).max(axis=2)
    days_over = (daily_peaks > capacity[1, :, None]).sum(axis=1)
    nodes_over = [
        NodeOverrun(node.name, int(peaks.max()), node.allocatable.get(MEMORY, 0), int(over))
        for node, peaks, over in zip(layout.nodes, daily_peaks, days_over, strict=True)
        if over
    ]
    return Overruns(
        len(containers),
        *_over_memory(containers, history),
        *_cpu_shares(containers, history),
        daily_peaks.size,
        int(days_over.sum()),
        nodes_over,
        float((cpu > capacity[0, :, None] / 1000).sum() / max(cpu.size, 1)),
    )


def _containers(pods: Sequence[Pod], history: History) -> dict[tuple[str, str], Container]:
    specs = {(pod.workload, id(pod.spec)): pod.spec for pod in pods}
    samples, series = history.summary.memory.samples, history.matching.series
    counts = samples[:, : history.held_out_days].sum(axis=1).tolist()
    return {
        key: container
        for (workload, _), spec in specs.items()
        for container in spec.containers
        if (key := (workload, container.name)) in series and any(counts[row] for row in series[key])
    }


def _members(layout: Layout, pods: Sequence[Pod], history: History) -> _Members:
    position = {node.name: index for index, node in enumerate(layout.nodes)}
    row_of, rows, nodes, unseen = history.aligned.rows, [], [], []
    for pod in pods:
        node = position[pod.node or ""]
        for container in pod.spec.containers:
            if container.role == "init":
                continue
            if (row := row_of.get((pod.workload, container.name))) is None:
                unseen.append((node, container))
            else:
                rows.append(row)
                nodes.append(node)
    return _Members(np.array(rows, np.int32), np.array(nodes, np.int32), unseen)


def _node_totals(
    members: _Members, usage: Matrix, resource: str, per_unit: int, shape: tuple[int, int]
) -> Matrix:
    """[node, step]. A container without usage is taken to use its request."""
    assumed = np.zeros(shape[0])
    for node, container in members.unseen:
        assumed[node] += container.requests.get(resource, 0) / per_unit
    return node_usage(usage, slice(0, shape[1]), members.rows, members.nodes, assumed)


def node_usage(usage: Matrix, steps: slice, rows: Ints, nodes: Ints, constant: Floats) -> Matrix:
    """[node, step]: the rows of `usage` added up on their nodes, on top of each node's constant."""
    totals = np.zeros((len(constant), steps.stop - steps.start), np.float32)
    add_to_nodes(usage, steps.start, int32s(rows), int32s(nodes), totals)
    totals += constant.astype(np.float32)[:, None]
    return totals


def _over_memory(
    containers: Mapping[tuple[str, str], Container], history: History
) -> tuple[list[ContainerOverrun], list[ContainerOverrun]]:
    """Those that are killed, and those that only pass their request."""
    summary, days = history.summary, slice(0, history.held_out_days)
    recorded = summary.extras.get(OOM_KILLS)
    today = {
        (workload.key, each.name): _most_memory(each)
        for workload in (history.matching.workloads if recorded else ())
        for each in containers_of(workload)
    }
    killed, over_request = [], []
    highest = summary.memory.peak[:, days].max(axis=1, initial=0).tolist()
    for key, container in containers.items():
        series = history.matching.series[key]
        least = min(each.get(MEMORY, math.inf) for each in (container.requests, container.limits))
        if not recorded and max(highest[row] for row in series) <= least:
            continue
        peaks = summary.memory.peak[series, days].max(axis=0)
        kills = np.zeros(len(peaks))
        if recorded and _most_memory(container) <= today.get(key, 0):
            kills = recorded.total[series, days].sum(axis=0)
        peak, request = int(peaks.max()), container.requests.get(MEMORY, math.inf)
        fatal = (peaks > container.limits.get(MEMORY, math.inf)) | (kills > 0)
        if fatal.any():
            size = _most_memory(container)
            killed.append(ContainerOverrun(*key, peak, size, int(fatal.sum()), round(kills.sum())))
        elif peak > request:
            days_over = int((peaks > request).sum())
            over_request.append(ContainerOverrun(*key, peak, int(request), days_over))
    return killed, over_request


def _most_memory(container: Container) -> int:
    """Without a limit, its request decides whether it is killed when its node runs out."""
    return container.limits.get(MEMORY) or container.requests.get(MEMORY, 0)


def _cpu_shares(
    containers: Mapping[tuple[str, str], Container], history: History
) -> tuple[float, float]:
    cpu = history.summary.cpu
    held_out: Floats = (np.arange(cpu.days) < history.held_out_days).astype(np.float64)
    # A bucket counts only if all of it is above the request.
    lower_edges = np.concatenate([[0], cpu.edges[:-1]])
    samples = over = used = used_over = 0.0
    for key, container in containers.items():
        if request := container.requests.get(CPU, 0) / 1000:
            weights = cpu.weights(history.matching.series[key], held_out)
            # Samples may have been weighed by time, which must not favour their container.
            counted = cpu.samples[history.matching.series[key], : history.held_out_days].sum()
            weights *= counted / max(weights.sum(), 1)
            above = np.searchsorted(lower_edges, request)
            samples += weights.sum()
            over += weights[above:].sum()
            used += weights @ lower_edges
            used_over += weights[above:] @ (lower_edges[above:] - request)
    return float(over / max(samples, 1)), float(used_over / max(used, 1e-9))
