"""The nodes of a run: what they have, what they admit, and how they are laid out."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from tonnage.engine.events.state import CPU_AMOUNT, GPU_AMOUNT, MEMORY_AMOUNT
from tonnage.engine.kernel import Floats
from tonnage.errors import InputError
from tonnage.model.gpus import device_memory, gpu_request
from tonnage.model.job import MAX_SECONDS, NO_ESTIMATE, SECOND_US, JobLog, constant
from tonnage.model.node import Node
from tonnage.model.pod import Pod
from tonnage.model.resources import (
    CPU,
    GIB,
    MEMORY,
    PODS,
    UNLIMITED,
    WHOLE_GPU,
    gpu_count,
    is_gpu,
    total,
)
from tonnage.simulation.jobs import amount_columns, teams_of
from tonnage.simulation.settings import Settings

#: For each column of amounts: its name, and how many make the unit that users count in.
AMOUNT_NAMES = ("cpu", "memory", "gpu")
AMOUNT_UNITS = (1000, GIB, WHOLE_GPU)


def node_amounts(nodes: Sequence[Node]) -> Floats:
    """[node, amount]. Infinite where a resource is not limited."""
    rows = [
        (each.get(CPU, 0), each.get(MEMORY, 0), gpu_count(each) * WHOLE_GPU)
        for each in (node.allocatable for node in nodes)
    ]
    amounts = np.array(rows, np.float64)
    return np.where(amounts >= UNLIMITED, np.inf, amounts)


def unlimited(nodes: Sequence[Node]) -> list[str]:
    """The resources that some node does not limit."""
    columns = zip(AMOUNT_NAMES, node_amounts(nodes).T, strict=True)
    return [name for name, column in columns if np.isinf(column).any()]


@dataclass(frozen=True)
class Contention:
    """What the jobs of a log compete for."""

    #: The column of amounts that sizes, quotas and utilisation are counted in.
    main_amount: int
    #: Jobs that ask for nothing take a node each, or one of its `pods`. It is counted as a core.
    by_server: bool

    @property
    def name(self) -> str:
        return "servers" if self.by_server else AMOUNT_NAMES[self.main_amount]


def find_contention(log: JobLog, nodes: Sequence[Node]) -> Contention:
    limited = [np.isfinite(column).all() for column in node_amounts(nodes).T]
    columns = amount_columns(log)
    asked = [each for each in (GPU_AMOUNT, CPU_AMOUNT, MEMORY_AMOUNT) if columns[each].any()]
    if not asked:
        return Contention(CPU_AMOUNT, by_server=True)
    return Contention(next((each for each in asked if limited[each]), asked[0]), by_server=False)


def servers_on(node: Node) -> int:
    pods = node.allocatable.get(PODS, UNLIMITED)
    return 1 if pods == UNLIMITED else min(pods, 10**9)


def as_servers(log: JobLog, nodes: Sequence[Node]) -> tuple[JobLog, list[Node]]:
    def server(node: Node) -> Node:
        allocatable = {CPU: servers_on(node) * 1000, MEMORY: UNLIMITED, PODS: UNLIMITED}
        return msgspec.structs.replace(node, allocatable=allocatable)

    one_each = dataclasses.replace(log, cpu_milli=constant(1000, len(log), np.int64))
    return one_each, [server(node) for node in nodes]


def overcommitted(nodes: Sequence[Node], settings: Settings) -> Sequence[Node]:
    """The nodes as the scheduler sees them. GPUs are never overcommitted."""
    factors = {CPU: settings.cpu_overcommit, MEMORY: settings.memory_overcommit}
    if set(factors.values()) == {1}:
        return nodes

    def enlarged(node: Node) -> Node:
        limited = [name for name in factors if node.allocatable.get(name, UNLIMITED) < UNLIMITED]
        more = {name: round(node.allocatable[name] * factors[name]) for name in limited}
        return msgspec.structs.replace(node, allocatable={**node.allocatable, **more})

    return [enlarged(node) for node in nodes]


def less_pods(node: Node, pods: Sequence[Pod]) -> Node:
    """The node with only what these pods leave of it."""
    taken = {**total([pod.spec.requests() for pod in pods]), PODS: len(pods)}
    # The nodes have whole GPUs, so pods that share one take all of it.
    if gpus := math.ceil(sum(gpu_request(pod).held(device_memory(node)) for pod in pods)):
        vendor = next(filter(is_gpu, (*taken, *node.allocatable)), "")
        taken[vendor] = gpus
    left = {
        name: max(node.allocatable[name] - amount, 0)
        for name, amount in taken.items()
        if node.allocatable.get(name, UNLIMITED) < UNLIMITED
    }
    return msgspec.structs.replace(node, allocatable={**node.allocatable, **left})


class Part(NamedTuple):
    """Nodes with a queue of their own."""

    nodes: Sequence[Node]
    #: Positions in the log, or None for all jobs.
    jobs: NDArray[np.intp] | None


@dataclass(frozen=True)
class NodeLayout:
    """An arrangement of capacity: one pool, more and slower servers, or a part for each team."""

    nodes: Sequence[Node]
    #: Each node becomes this many of the same size, on which jobs take this many times as long.
    split: int = 1
    #: By team: how many of the nodes it has to itself, taken in order.
    partitions: Mapping[str, int] = field(default_factory=dict)

    @property
    def name(self) -> str:
        if self.partitions:
            return "partitions"
        return "pool" if self.split == 1 else f"split-{self.split}"

    @property
    def all_nodes(self) -> list[Node]:
        return list(self.nodes) * self.split

    def slowed(self, log: JobLog) -> JobLog:
        if self.split == 1:
            return log
        longest = max(int(log.duration_us.max()), int(log.estimate_us.max()))
        if longest * self.split > MAX_SECONDS * SECOND_US:
            raise InputError("a job would take over 3,000 years on servers so slow", "--split")
        estimates = np.maximum(log.estimate_us * self.split, NO_ESTIMATE)
        return dataclasses.replace(
            log, duration_us=log.duration_us * self.split, estimate_us=estimates
        )

    def parts(self, log: JobLog) -> Iterator[Part]:
        if not self.partitions:
            yield Part(self.all_nodes, None)
        teams, first = teams_of(log), 0
        for team, count in self.partitions.items():
            jobs = np.flatnonzero(teams.codes == teams.names.index(team))
            yield Part(self.nodes[first : first + count], jobs)
            first += count
