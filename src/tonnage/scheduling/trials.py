"""Many drains or rolling updates of a snapshot, in few calls to the engine.

A trial that passes does just what the snapshot's own methods would. One that does not pass changes
nothing, and may yet work with those methods, which retry and know every kind of pod.
"""

import itertools
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tonnage import parallel
from tonnage.engine.drains import NO_GROUP, PASSED, UNSETTLED, Journal, Movers, Trials, run_trials
from tonnage.engine.kernel import Ints
from tonnage.engine.ledger import NO_NODE
from tonnage.engine.topology import BLOCK
from tonnage.model.selectors import ZONE
from tonnage.scheduling.engine_arrays import Compacted, EngineArrays, compacted, renumbered
from tonnage.scheduling.interning import int32s, joined, starts
from tonnage.scheduling.node_classes import Mask
from tonnage.scheduling.snapshot import ClusterSnapshot, Fork, Indexes

#: Returning to Python this often lets progress show and Ctrl-C work.
_BATCH_STEPS = 40_000
#: Compacting does not pay where the series ends again and again after a few trials.
_STEPS_BEFORE_COMPACTING = 500
#: A further thread needs its own copy of the arrays. It pays from so many pods on, and one more for
#: so many bytes of counts.
_PODS_PER_THREAD, _BYTES_PER_POD = 2000, 5000
_MAX_COPIED_BYTES = 2**28


class Watched(NamedTuple):
    """The pods whose moves could do harm."""

    #: Those whose every move is left to the caller.
    unsettled: Sequence[int] = ()
    #: For each workload that must span zones: all its pods, and those that count toward that.
    spanning: Sequence[tuple[Sequence[int], Sequence[int]]] = ()


def movers_of(snapshot: ClusterSnapshot, watched: Watched | None = None) -> Movers:
    """It holds until the snapshot grows."""
    unsettled, spanning = watched or Watched()
    exceptional, own = snapshot.exceptional_pods(), [pods for pods, _ in spanning]
    exceptional[int32s(unsettled)] = True
    groups, counted = np.full(len(exceptional), NO_GROUP, np.int32), [e for _, e in spanning]
    groups[joined(own)] = np.repeat(np.arange(len(own)), np.diff(starts(own)))
    return Movers(
        snapshot.queue_ranks(),
        exceptional.view(np.uint8),
        groups,
        starts(counted),
        joined(counted),
        int32s(snapshot.node_index.label_values(ZONE)[1]),
    )


def would_drain(snapshot: ClusterSnapshot, nodes: Indexes, *, registered: bool = False) -> Mask:
    """Whether the drain of each node passes, with all the others there."""
    return _apart(snapshot, _drains(nodes, commits=False, registered=registered))


def would_start(snapshot: ClusterSnapshot, queues: Sequence[Sequence[int]]) -> Mask:
    """Whether each queue of pods without a node passes, with none of the others placed."""
    return _apart(snapshot, _series(queues, commits=False))


def drain_in_turn(
    snapshot: ClusterSnapshot, nodes: Iterable[int], movers: Movers, skipped: Container[int] = ()
) -> Iterator[tuple[int, int]]:
    """Drain and remove each node. Yields it with `PASSED`, `UNSETTLED` or a pod that finds no node.

    The `skipped` are left unsettled. After one that has not passed, the caller may change the
    snapshot, but not let it grow.
    """
    for is_skipped, group in itertools.groupby(nodes, skipped.__contains__):
        run = list(group)
        series = _in_turn(snapshot, _drains(run, commits=True, registered=True), movers)
        yield from zip(run, [UNSETTLED] * len(run) if is_skipped else series, strict=True)


def step_in_turn(
    snapshot: ClusterSnapshot, series: Iterable[Sequence[int] | None], movers: Movers
) -> Iterator[bool]:
    """Whether each list of steps has passed. A step is a pod to place, or `~pod` to stop one.

    None does not pass. The caller may act as under `drain_in_turn`.
    """
    for is_skipped, group in itertools.groupby(series, lambda steps: steps is None):
        run = [steps or () for steps in group]
        outcomes = _in_turn(snapshot, _series(run, commits=True), movers)
        yield from [False] * len(run) if is_skipped else (each == PASSED for each in outcomes)


def _drains(nodes: Indexes, *, commits: bool, registered: bool) -> Trials:
    no_steps, stuck = np.zeros((2, len(nodes) + 1), np.int32)
    return Trials(commits, registered, int32s(nodes), no_steps, int32s([]), stuck[:-1])


def _series(series: Sequence[Sequence[int]], *, commits: bool) -> Trials:
    nodes, stuck = np.full((2, len(series)), NO_NODE, np.int32)
    steps = joined(series)
    return Trials(commits, False, nodes, starts(series), steps, stuck)


def _part(trials: Trials, first: int, end: int) -> Trials:
    node, start, stuck = trials.node[first:end], trials.start[first:], trials.stuck[first:end]
    return Trials(trials.commits, trials.registered, node, start, trials.steps, stuck)


def _new_journal(arrays: EngineArrays) -> Journal:
    # In one trial, each pod stops and starts at most once.
    length = 2 * len(arrays.bindings.node) + _BATCH_STEPS
    pod, node, steps = np.empty((3, length), np.int32)
    held, started = np.empty((2, length), np.int64)
    return Journal(pod, node, held, started, steps)


def _in_turn(snapshot: ClusterSnapshot, trials: Trials, movers: Movers) -> Iterator[int]:
    arrays, first, goes_well = snapshot.arrays, 0, False
    journal = _new_journal(arrays)
    while first < len(trials.node):
        rest, states = _part(trials, first, len(trials.node)), arrays.ledger.state.copy()
        if goes_well:
            with compacted(arrays) as compact:
                arguments = _for_compacted(compact, movers, rest)
                ran, kept = run_trials(*compact.arrays, *arguments, journal, _BATCH_STEPS)
            journal.node[:kept] = renumbered(journal.node[:kept], compact.order)
        else:
            ran, kept = run_trials(*arrays, movers, rest, journal, _STEPS_BEFORE_COMPACTING)
        nodes: Ints = rest.node[:ran][rest.node[:ran] != NO_NODE]
        pods: Any = tuple(each[:kept].copy() for each in journal[:4])
        snapshot.record(Fork(True, [pods], [(nodes, states[nodes])]))
        yield from rest.stuck[:ran].tolist()
        first, goes_well = first + ran, rest.stuck[ran - 1] == PASSED


def _apart(snapshot: ClusterSnapshot, trials: Trials) -> Mask:
    """Each trial is undone, so it does not matter which thread runs it."""
    count, topology = len(trials.node), snapshot.arrays.constraints.topology
    counted_bytes = topology.counts[: topology.blocks_used[0] * BLOCK].nbytes
    pods = len(trials.steps) + int(np.isin(snapshot.node_of, trials.node[trials.node >= 0]).sum())
    useful = pods // (_PODS_PER_THREAD + counted_bytes // _BYTES_PER_POD)
    affordable = 1 + _MAX_COPIED_BYTES // (1 + counted_bytes)
    threads = max(1, min(parallel.local_cores(), useful, affordable))
    bounds = np.linspace(0, count, threads + 1).astype(int).tolist()
    with compacted(snapshot.arrays) as compact:
        movers, trials = _for_compacted(compact, movers_of(snapshot), trials)
        arrays = [compact.arrays, *(compact.arrays.for_thread() for _ in range(threads - 1))]

        def run(thread: int) -> None:
            first, journal = bounds[thread], _new_journal(compact.arrays)
            while first < bounds[thread + 1]:
                part = _part(trials, first, bounds[thread + 1])
                first += run_trials(*arrays[thread], movers, part, journal, _BATCH_STEPS)[0]

        list(parallel.map_ordered(run, range(threads)) if threads > 1 else map(run, [0]))
    return np.asarray(trials.stuck == PASSED)


def _for_compacted(compact: Compacted, movers: Movers, trials: Trials) -> tuple[Movers, Trials]:
    nodes = renumbered(trials.node, compact.position)
    return movers._replace(zone=movers.zone[compact.order]), trials._replace(node=nodes)
