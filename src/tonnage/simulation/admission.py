"""Puts a log's jobs under Kueue: their queues and kinds, and the nodes that each flavor gives."""

import itertools
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from tonnage.engine.events.state import NONE
from tonnage.engine.kernel import Flags, Ints, Longs
from tonnage.engine.kueue.state import Kueue as KueueArrays
from tonnage.model.job import JobLog
from tonnage.model.kueue import Flavor, Kueue
from tonnage.model.node import Node
from tonnage.model.resources import CPU, MEMORY, NVIDIA_GPU, PODS, UNLIMITED, WHOLE_GPU, is_gpu
from tonnage.model.selectors import GPU_MODEL
from tonnage.scheduling.interning import Numbering, int32s
from tonnage.scheduling.kueue_quotas import Choice, Demand, Inadmissible, PodSet, QuotaTable
from tonnage.simulation.jobs import amount_columns, combinations, for_engine, priorities_of
from tonnage.simulation.shapes import Obstacle, ShapeMaker

#: Past this many ways to give one job its flavors, further pod sets may use any of their nodes.
_MAX_VARIANTS = 64


class Refused(NamedTuple):
    """Jobs of one queue that Kueue would never admit, and the first of them with its reason."""

    jobs: int
    example: str
    reason: str


class AdmissionOutcome(NamedTuple):
    """What Kueue refused, and how often its preemption went round in a loop."""

    refused: Sequence[Refused]
    loops: int
    looping_job: str


class _Ask(NamedTuple):
    """Jobs that differ at most in priority."""

    queue: str
    choices: list[Choice]
    strides: list[int]
    #: For each way to give it flavors, its row of `JobAdmission.demands`.
    variants: list[int]


def quota_table(log: JobLog, kueue: Kueue) -> QuotaTable:
    return QuotaTable(kueue, log.pods.cluster.namespace_labels if log.pods else {})


def quota_as_node(log: JobLog, kueue: Kueue) -> Node:
    """All nominal quota, which stands for the capacity where there are no nodes."""
    table = quota_table(log, kueue)
    amounts = {name: min(table.total(name), UNLIMITED) for name in table.resources}
    return Node("quota", {CPU: UNLIMITED, MEMORY: UNLIMITED} | amounts | {PODS: UNLIMITED})


class JobAdmission:
    """What each job asks of Kueue. `demands` are the log's own, then those under flavors."""

    def __init__(self, log: JobLog, kueue: Kueue, maker: ShapeMaker, demands: Longs) -> None:
        assert log.queue is not None
        self._log, self._maker, self._table = log, maker, quota_table(log, kueue)
        self._rows: Numbering[tuple[int, ...]] = Numbering()
        for row in demands.tolist():
            self._rows[tuple(row)]
        likeness = [*amount_columns(log), maker.classes.sources]
        if log.pods is not None and log.pod is not None:
            numbers: Numbering[Hashable] = Numbering()
            likeness = [int32s([numbers[self._likeness(p)] for p in log.pod.tolist()])]
        self._ask_of, examples = combinations([log.queue.codes, *likeness], len(log))
        self._queues: dict[str, str] = {}
        self._asks = [self._ask(job) for job in examples.tolist()]
        self.demands = np.array(list(self._rows), np.int64)
        self._admissible: list[Demand] = []
        self._demand_of = np.full(len(self._asks), NONE, np.int32)

    def settle(self, shape_of: Ints, obstacles: Flags) -> tuple[Ints, Flags]:
        """Each job's shape and obstacle, from its own shape and the obstacles of `demands`.

        A flavor whose nodes can never hold the job is passed over, where Kueue would admit it to
        wait for ever.
        """
        shapes, blocked = np.full(len(self._asks), NONE, np.int32), np.zeros(len(self._asks), "u1")
        for number, ask in enumerate(self._asks):
            if not isinstance(ask, _Ask):
                blocked[number] = Obstacle.INADMISSIBLE
            elif (demand := _on_nodes(ask, obstacles)) is None:
                blocked[number] = next(obstacles[row] for row in ask.variants if row != NONE)
            elif not self._table.fits_together(demand):
                self._asks[number] = Inadmissible(
                    f"its pod sets together ask more than {ask.queue} has"
                )
                blocked[number] = Obstacle.INADMISSIBLE
            else:
                shapes[number], self._demand_of[number] = demand.shapes[0], len(self._admissible)
                self._admissible.append(demand)
        queued = np.array([ask is not None for ask in self._asks])[self._ask_of]
        own_shapes = shapes[self._ask_of]
        return (
            np.where(own_shapes == NONE, shape_of, own_shapes),
            np.where(queued, blocked[self._ask_of], obstacles[shape_of]),
        )

    def arrays(self, kept: Flags) -> KueueArrays:
        """For the jobs that are `kept`, after `settle`."""
        demand_of, priorities = self._demand_of[self._ask_of][kept], priorities_of(self._log)[kept]
        levels, level_of = np.unique(priorities, return_inverse=True)
        kind_of, examples = combinations([demand_of + 1, level_of], len(demand_of))
        queued = examples[demand_of[examples] != NONE]
        kinds = list(
            zip(demand_of[queued].tolist(), levels[level_of[queued]].tolist(), strict=True)
        )
        numbers = np.where(
            demand_of[examples] == NONE, NONE, np.cumsum(demand_of[examples] >= 0) - 1
        )
        column = for_engine(numbers[kind_of], np.int32)
        return self._table.arrays(self._admissible, kinds, column, len(demand_of))

    def refused(self) -> list[Refused]:
        assert self._log.queue is not None
        never = np.array([isinstance(ask, Inadmissible) for ask in self._asks])
        jobs = np.flatnonzero(never[self._ask_of])
        _, firsts, counts = np.unique(self._log.queue.codes[jobs], True, return_counts=True)
        return [
            Refused(count, self._log.job_id(job), str(self._asks[self._ask_of[job]]))
            for job, count in sorted(zip(jobs[firsts].tolist(), counts.tolist(), strict=True))
        ]

    def _likeness(self, pod: int) -> Hashable:
        """Kueue sets aside together the jobs whose pod sets are the same."""
        assert self._log.pods is not None
        specs = [(role.pod.spec, role.count) for role in self._log.pods.roles_of(pod)]
        stated = [(s.requests(), s.node_selector, s.affinity, s.tolerations, n) for s, n in specs]
        return msgspec.msgpack.encode(stated, order="sorted"), self._maker.pod_demand(pod)

    def _ask(self, job: int) -> _Ask | Inadmissible | None:
        """None for a job that names no queue, which goes straight to the nodes."""
        assert self._log.queue is not None
        if not (local_queue := self._log.queue.names[self._log.queue.codes[job]]):
            return None
        try:
            if local_queue not in self._queues:
                self._queues[local_queue] = self._table.cluster_queue_of(local_queue)
            queue = self._queues[local_queue]
            choices = self._table.choices_of(queue, self._pod_sets(job, queue))
        except Inadmissible as reason:
            return reason
        return _Ask(queue, choices, *self._variants(job, choices))

    def _pod_sets(self, job: int, queue: str) -> list[PodSet]:
        log, table = self._log, self._table
        if log.pods is not None and log.pod is not None:
            return [table.pod_set_of(role) for role in log.pods.roles_of(int(log.pod[job]))]
        gpu = next(filter(is_gpu, table.kueue.cluster_queues[queue].covered), NVIDIA_GPU)
        amounts = {CPU: int(log.cpu_milli[job]), MEMORY: int(log.memory_bytes[job])}
        amounts[gpu] = math.ceil(log.gpu_milli[job] / WHOLE_GPU)
        models = log.gpu_models.names[log.gpu_models.codes[job]]

        def accepts(flavor: Flavor) -> bool:
            model = flavor.node_labels.get(GPU_MODEL)
            return not (models and model) or model in models.split("|")

        return [PodSet(table.configuration.charged(amounts), 1, accepts)]

    def _variants(self, job: int, choices: Sequence[Choice]) -> tuple[list[int], list[int]]:
        """The strides and variants of an `_Ask`. A variant that it cannot be given is `NONE`."""
        strides, varied, count = [], list[Choice](), 1
        for choice in choices:
            flavors = [self._table.flavor(name) for name in filter(None, choice.flavors)]
            binds = self._maker.has_nodes and any(f.node_labels or f.tolerations for f in flavors)
            binds = binds and count * len(choice.flavors) <= max(_MAX_VARIANTS, len(choice.flavors))
            strides.append(count * binds)
            if binds:
                varied.insert(0, choice)
                count *= len(choice.flavors)
        variants = []
        for names in itertools.product(*(choice.flavors for choice in varied)):
            by_pod_set: dict[int, list[Flavor]] = {}
            for choice, name in zip(varied, names, strict=True):
                by_pod_set.setdefault(choice.pod_set, []).append(self._table.flavor(name or ""))
            row = None if None in names else self._maker.demand_of(job, by_pod_set)
            variants.append(NONE if row is None else self._rows[row])
        return strides, variants


def _on_nodes(ask: _Ask, obstacles: Flags) -> Demand | None:
    """Without the flavors on whose nodes the job never fits. None if that is all of them."""
    fitting = [at for at, row in enumerate(ask.variants) if row != NONE and not obstacles[row]]
    if not fitting:
        return None
    choices = []
    for choice, stride in zip(ask.choices, ask.strides, strict=True):
        options = range(len(choice.flavors))
        usable = {at // stride % len(options) for at in fitting} if stride else options
        flavors = tuple(choice.flavors[each] if each in usable else None for each in options)
        choices.append(choice._replace(flavors=flavors))
    shapes = [ask.variants[at if at in fitting else fitting[0]] for at in range(len(ask.variants))]
    return Demand(ask.queue, choices, shapes, ask.strides)
