"""The waits that a log records, as a check on its simulation."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor

import numpy as np

from tonnage.model.job import NO_START, JobLog
from tonnage.model.node import MAX_NODES, Node, NodeType
from tonnage.simulation.jobs import amount_columns
from tonnage.simulation.metrics import Fidelity, members, time_figures
from tonnage.simulation.nodes import Contention, NodeLayout, as_servers, node_amounts
from tonnage.simulation.results import Recorded, RecordedQueue, Times
from tonnage.simulation.settings import Settings
from tonnage.simulation.study import Measured, Variant, run_study
from tonnage.simulation.summary import NOT_STATED
from tonnage.simulation.variants import SimulationInput

#: Mean waits agree within this share of the longer, or within what a real scheduler takes to act.
_TOLERANCE, _TOLERANCE_SECONDS = 0.25, 120.0


def check_recorded(
    log: JobLog,
    candidates: Sequence[Variant],
    studied: Sequence[Measured],
    executor: Executor | None,
    *,
    may_lack_nodes: bool = False,
) -> Recorded:
    """The `candidates` are ways in which the log may have run. One that agrees is enough.

    Those that were not `studied` are run. If they `may_lack_nodes`, longer waits do not disagree.
    """
    assert log.start_us is not None
    tried: list[tuple[Variant, Fidelity | None]] = []
    for variant in candidates:
        if any(variant == earlier for earlier, _ in tried):
            continue
        measured = next((each for each in studied if each.variant == variant), None)
        fidelity = (measured or run_study(log, [variant], executor)[0]).replications[0].fidelity
        tried.append((variant, fidelity))
        if agrees := fidelity is not None and _agrees(fidelity, may_lack_nodes):
            break
    variant, fidelity = tried[-1]
    started = log.take(log.start_us != NO_START)
    assert started.start_us is not None
    waits = started.start_us - started.submit_us
    by_queue = members(started.queue) if started.queue and started.queue.stated else ()
    return Recorded(
        jobs=len(started),
        wait_seconds=Times(*time_figures(waits).tolist()),
        queues=[
            RecordedQueue(
                name=name or NOT_STATED,
                jobs=len(own),
                wait_seconds=Times(*time_figures(own).tolist()),
            )
            for name, jobs in by_queue
            for own in [waits if jobs is None else waits[jobs]]
        ],
        simulated_mean_wait_seconds=fidelity.wait if fidelity else None,
        same_start_share=fidelity.same_start_share if fidelity else None,
        nodes=variant.node_count,
        agrees=agrees,
    )


def check_before_sizing(
    log: JobLog,
    given: SimulationInput,
    node_type: NodeType,
    contention: Contention,
    ways: Sequence[Settings],
    executor: Executor | None,
) -> Recorded:
    """On the log's own nodes, or else on the stated count, and at least what its peak needs."""
    nodes = given.own_nodes
    if not nodes:
        needed = _nodes_at_peak(log, given.nodes[0], contention)
        nodes = [given.nodes[0]] * min(max(node_type.count or 1, needed), MAX_NODES)
    candidates = [Variant(each, NodeLayout(nodes)) for each in ways]
    return check_recorded(log, candidates, (), executor, may_lack_nodes=not given.own_nodes)


def _nodes_at_peak(log: JobLog, node: Node, contention: Contention) -> int:
    """The fewest such nodes that hold what the log had running at once."""
    assert log.start_us is not None
    if contention.by_server:
        log, [node] = as_servers(log, [node])
    ran = log.take(np.asarray(log.start_us != NO_START))
    assert ran.start_us is not None
    # Ends come first, so that they are sorted before starts of the same time.
    order = np.argsort(np.append(ran.start_us + ran.duration_us, ran.start_us), kind="stable")
    peaks = [
        np.cumsum(np.append(-1.0 * asked, asked)[order]).max() / room
        for asked, room in zip(amount_columns(ran), node_amounts([node])[0], strict=True)
        if room > 0
    ]
    return max(math.ceil(max(peaks, default=0) - 1e-9), 1)


def _agrees(fidelity: Fidelity, may_lack_nodes: bool) -> bool:
    recorded, least, most, _ = fidelity
    nearest = min(max(recorded, least), most)
    allowed = max(_TOLERANCE * max(recorded, nearest), _TOLERANCE_SECONDS)
    return abs(recorded - nearest) <= allowed or (may_lack_nodes and nearest > recorded)
