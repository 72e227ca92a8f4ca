"""Chooses a node for a pod: filter the nodes, score the feasible ones, take the best.

Every command goes through `select_node`. An argument that is None leaves its part out of the
compiled code. `schedule` drives it for a snapshot's pods, `pack_stream` for bare sizes, and
`events/placing.py` for jobs in time.
"""

from typing import Any, NamedTuple

import numpy as np

from tonnage.engine.bindings import Bindings, hold, link
from tonnage.engine.default_spread import UNDECIDED
from tonnage.engine.devices import FRESH, TIGHTEST, WHOLE, Devices, force, share_on, take
from tonnage.engine.filter import INFEASIBLE, NOT_PINNED, Constraints, apply_rules, fits, has_rules
from tonnage.engine.kernel import Flags, Ints, Longs, at, helper, inline, kernel
from tonnage.engine.ledger import NO_NODE, Ledger, Sizes, charge
from tonnage.engine.plugins import Plugins, add_scores, only_resources_score
from tonnage.engine.score_cache import ScoreCache, policy_scores, resource_scores
from tonnage.engine.scorers import Policy, policy_score
from tonnage.engine.topology import count_pods

#: Take the best score, or the first feasible node. `EVERY_TOTAL` binds nothing, and leaves each
#: node's total in `Scratch.totals`.
BEST_SCORE, FIRST_FEASIBLE, EVERY_TOTAL = 0, 1, 2

_BLOCK = 256


class Site(NamedTuple):
    """Nodes, and the packing policy that places pods on them."""

    cache: ScoreCache
    policy: Policy
    #: The models of the large scorers. None leaves those scorers out.
    tables: Any
    ledger: Ledger
    sizes: Sizes
    devices: Devices


@inline
def _highest(scores: Ints) -> int:
    top = np.int32(INFEASIBLE)
    for index in range(len(scores)):
        top = max(top, scores[index])
    return top  # type: ignore[return-value]


@helper
def _best_node(scores: Ints) -> int:
    """The first node with the highest score. Maxima are taken by block, so that they vectorise."""
    best, best_start = INFEASIBLE, 0
    for start in range(0, len(scores), _BLOCK):
        top = _highest(scores[start : start + _BLOCK])
        if top > best:
            best, best_start = top, start
    if best == INFEASIBLE:
        return NO_NODE
    while scores[best_start] != best:
        best_start += 1
    return best_start


@helper
def _first_node(scores: Ints) -> int:
    for node in range(len(scores)):
        if scores[node] != INFEASIBLE:
            return node
    return NO_NODE


@inline
def _draw(state: Longs, bound: int) -> int:
    """A number below `bound`, from the high bits of Knuth's 64-bit linear generator."""
    state[0] = state[0] * 6364136223846793005 + 1442695040888963407
    return (((state[0] >> 33) & 0x7FFFFFFF) * bound) >> 31  # type: ignore[no-any-return]


@helper
def _drawn_node(row: Ints, score: int, state: Longs) -> int:
    tied = 0
    for node in range(len(row)):
        tied += row[node] == score
    remaining = _draw(state, tied)
    for node in range(len(row)):
        remaining -= row[node] == score
        if remaining < 0:
            return node
    return NO_NODE


@helper
def select_node(
    cache: ScoreCache,
    plugins: Plugins | None,
    policy: Policy | None,
    tables: Any,
    constraints: Constraints | None,
    ledger: Ledger,
    sizes: Sizes,
    devices: Devices,
    size: int,
    shape: int,
    pin: int,
    mode: int,
) -> int:
    """The node that the `plugins` or the `policy` choose. `NO_NODE` only if none is feasible."""
    # 1. Filter and score each node by itself.
    if plugins is not None:
        scoring, gathered = plugins.resources, plugins.gathered
        slot = resource_scores(cache, scoring, gathered, ledger, sizes, devices, size)
    if policy is not None:
        slot = policy_scores(cache, policy, tables, ledger, sizes, devices, size)
    totals = cache.scores[slot]
    if constraints is not None:
        rules, topology, scratch = constraints
        scored = mode == EVERY_TOTAL
        if plugins is not None:
            competes = mode == BEST_SCORE and pin == NOT_PINNED
            scored = scored or (competes and not only_resources_score(plugins, shape))
        # 2. Filter by the other pods.
        if scored or pin != NOT_PINNED or has_rules(rules, shape):
            cached, totals = totals, scratch.totals
            for node in range(len(totals)):
                totals[node] = cached[node]
            if pin != NOT_PINNED:
                for node in range(len(totals)):
                    totals[node] = totals[node] if node == pin else INFEASIBLE
            apply_rules(rules, topology, ledger, scratch, shape)
        # 3. Add the scores that compare the feasible nodes with each other.
        if plugins is not None:  # noqa: SIM102 (Numba prunes only a plain test for None)
            if scored:
                best = add_scores(
                    plugins, topology, ledger.state, scratch, shape, mode == EVERY_TOTAL
                )
                if best != UNDECIDED:
                    return best
    # 4. Choose.
    best = _first_node(totals) if mode == FIRST_FEASIBLE else _best_node(totals)
    if policy is not None:  # noqa: SIM102
        if policy.draws_ties and best != NO_NODE:
            return _drawn_node(totals, totals[best], policy.random)
    return best


@inline
def _random_slot(devices: Devices, node: int, share: float, state: Longs) -> int:
    fitting = np.int64(devices.untouched[node])
    for slot in range(devices.slots[node]):
        fitting += devices.free[node, slot] >= share
    remaining = _draw(state, fitting)  # type: ignore[arg-type]
    for slot in range(devices.slots[node]):
        remaining -= devices.free[node, slot] >= share
        if remaining < 0:
            return slot
    return FRESH


@inline
def select_gpu(site: Site, size: int, node: int) -> int:
    """The policy's GPU for a pod that fits on the node, as `take` wants it."""
    _, policy, tables, ledger, sizes, devices = site
    share = share_on(devices, size, node)
    if devices.needed[size] != 1 or share == WHOLE:
        return FRESH
    if policy.draws_gpus:
        return _random_slot(devices, node, share, policy.random)
    return policy_score(policy, tables, ledger, sizes, devices, size, node)[1]


@kernel
def schedule(
    cache: ScoreCache,
    plugins: Plugins,
    ledger: Ledger,
    sizes: Sizes,
    devices: Devices,
    constraints: Constraints,
    bindings: Bindings,
    queue: Ints,
    mode: int,
) -> int:
    """Bind the queue's pods in turn, up to the first that fits nowhere. Returns how many."""
    for position in range(len(queue)):
        pod = at(queue, position)
        size, shape, pin = at(bindings.size, pod), at(bindings.shape, pod), at(bindings.pin, pod)
        node = select_node(
            cache, plugins, None, None, constraints, ledger, sizes, devices, size, shape, pin, mode
        )
        if node == NO_NODE or mode == EVERY_TOTAL:
            return position
        link(bindings, pod, node, TIGHTEST)
        hold(ledger, sizes, devices, constraints.topology, bindings, pod)
        bindings.started[pod] = bindings.clock[0]
        bindings.clock[0] += 1
    return len(queue)


@kernel
def pack_stream(
    site: Site, constraints: Constraints, shapes: Ints, stream: Ints, nodes: Ints, held: Longs
) -> None:
    """Fill in `nodes` and `held` for each size in the stream. `shapes` are by size."""
    cache, policy, tables, ledger, sizes, devices = site
    for pod in range(len(stream)):
        size, pin, mode = at(stream, pod), NOT_PINNED, BEST_SCORE
        shape = at(shapes, size)
        node = nodes[pod] = select_node(
            cache, None, policy, tables, constraints, ledger, sizes, devices, size, shape, pin, mode
        )
        if node != NO_NODE:
            held[pod] = take(ledger, sizes, devices, size, node, select_gpu(site, size, node))
            count_pods(constraints.topology, ledger, shape, node, 1)


@kernel
def force_stream(
    ledger: Ledger,
    sizes: Sizes,
    devices: Devices,
    constraints: Constraints,
    shapes: Ints,
    stream: Ints,
    nodes: Ints,
    held: Longs,
) -> None:
    """Put each size on its given node whether or not it fits, on the tightest GPU with room."""
    for pod in range(len(stream)):
        size, node = at(stream, pod), at(nodes, pod)
        held[pod] = force(ledger, sizes, devices, size, node, TIGHTEST)
        count_pods(constraints.topology, ledger, at(shapes, size), node, 1)


@kernel
def first_fit_stream(
    ledger: Ledger, sizes: Sizes, devices: Devices, stream: Ints, nodes: Ints
) -> None:
    """First fit for sizes without GPUs or rules. With few pods of a size, a cache only costs."""
    for pod in range(len(stream)):
        nodes[pod] = NO_NODE
        for node in range(len(ledger.state)):
            if fits(ledger, sizes, devices, at(stream, pod), node):
                charge(ledger, sizes, at(stream, pod), node, 1)
                nodes[pod] = node
                break


@kernel
def mark_fitting_sizes(ledger: Ledger, sizes: Sizes, devices: Devices, fitting: Flags) -> None:
    """Whether each size fits on any node."""
    for size in range(len(fitting)):
        for node in range(len(ledger.state)):
            if fits(ledger, sizes, devices, size, node):
                fitting[size] = True
                break
