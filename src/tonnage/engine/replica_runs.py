"""Schedules replicas that follow each other in a queue, without judging every node for each.

Under the built-in spread constraints only the best node of each group can win, and placing a
replica changes one node. So only that node's two groups need another look.
"""

import numpy as np

from tonnage.engine.bindings import Bindings, hold, link
from tonnage.engine.default_spread import assign_groups, best_total, cost_groups, first_with
from tonnage.engine.devices import TIGHTEST, Devices
from tonnage.engine.filter import INFEASIBLE, NOT_PINNED, Constraints, has_rules
from tonnage.engine.kernel import Ints, at, helper, kernel
from tonnage.engine.ledger import NO_NODE, Ledger, Sizes
from tonnage.engine.plugins import Plugins
from tonnage.engine.score_cache import ScoreCache, resource_scores
from tonnage.engine.scratch import MAX_GROUPS, Scratch
from tonnage.engine.select import BEST_SCORE, schedule
from tonnage.engine.topology import NO_DOMAIN, count_at

#: A run that breaks off is looked for again, so it must not take long to find.
_SHORTEST_RUN, _LONGEST_RUN = 3, 256
#: Pods times nodes. Less work than this does not repay compiling `schedule_runs`.
MIN_PAIRS = 10**7


@helper
def _run_end(plugins: Plugins, constraints: Constraints, bindings: Bindings, queue: Ints) -> int:
    """How many pods are like the first, if other pods matter to it only by the built-in spread."""
    shape, end = at(bindings.shape, queue[0]), 0
    spread, affinity = plugins.spread.start, plugins.pod_affinity.start
    if spread[shape] == spread[shape + 1] or plugins.spread_needs_keys[shape]:
        return 0
    if has_rules(constraints.rules, shape) or affinity[shape] < affinity[shape + 1]:
        return 0
    while end < len(queue):
        if bindings.shape[queue[end]] != shape or bindings.pin[queue[end]] != NOT_PINNED:
            break
        end += 1
    return end


@helper
def _leader(scratch: Scratch, group: int) -> int:
    """The first node with the group's best total."""
    totals, groups = scratch.totals, scratch.counts
    best = np.int64(best_total(totals, groups, group))
    return NO_NODE if best == INFEASIBLE else np.int64(first_with(totals, groups, group, best))  # type: ignore[return-value, arg-type]


@helper
def _best_leader(
    plugins: Plugins, constraints: Constraints, leaders: Ints, term: int, feasible: int
) -> int:
    scratch, occupied = constraints.scratch, np.int32(0)
    for group in range(MAX_GROUPS):
        occupied = np.int32(occupied | (leaders[group] != NO_NODE) << group)
    low, high = cost_groups(plugins.spread, constraints.topology, scratch, term, occupied, feasible)  # type: ignore[arg-type]
    chosen, best = NO_NODE, INFEASIBLE
    for group in range(MAX_GROUPS):
        node = at(leaders, group)
        if node != NO_NODE:
            score = 100 * (high + low - scratch.group_costs[group]) // high if high else 100
            total = scratch.totals[node] + plugins.spread.weight * score
            if total > best or (total == best and node < chosen):
                chosen, best = node, total
    return chosen


@helper
def _follow_first(
    cache: ScoreCache,
    plugins: Plugins,
    ledger: Ledger,
    sizes: Sizes,
    devices: Devices,
    constraints: Constraints,
    bindings: Bindings,
    run: Ints,
    row: Ints,
    leaders: Ints,
) -> int:
    """Go on from the run's first pod, which `schedule` has just bound. Returns how many are bound.

    It stops when a node fills up, since scores that compare the feasible nodes may then change.
    `row` is the size's row of the cache.
    """
    topology, scratch = constraints.topology, constraints.scratch
    totals, groups = scratch.totals, scratch.counts[: len(scratch.totals)]
    size, node = at(bindings.size, run[0]), at(bindings.node, run[0])
    term = plugins.spread.start[bindings.shape[run[0]]]
    by_host, zone_key = plugins.spread.counter[term], topology.key[plugins.spread.counter[term + 1]]
    occupied, feasible = assign_groups(topology, by_host, zone_key, totals, groups)
    if occupied >> MAX_GROUPS:
        return 1
    for group in range(MAX_GROUPS):
        leaders[group] = _leader(scratch, group) if occupied >> group & 1 else NO_NODE
    for placed in range(1, len(run)):
        before = row[node]
        resource_scores(cache, plugins.resources, plugins.gathered, ledger, sizes, devices, size)
        has_host = topology.domains[topology.key[by_host], node] != NO_DOMAIN
        level = count_at(topology, by_host, node) + has_host
        joined = level * topology.domain_count[zone_key] + topology.domains[zone_key, node]
        if row[node] == INFEASIBLE or joined >= MAX_GROUPS:
            return placed
        left, rival = at(groups, node), at(leaders, joined)
        totals[node], groups[node] = totals[node] + row[node] - before, joined
        if rival == NO_NODE or totals[node] + (node < rival) > totals[rival]:
            leaders[joined] = node
        leaders[left] = _leader(scratch, left)
        pod, node = at(run, placed), _best_leader(plugins, constraints, leaders, term, feasible)
        link(bindings, pod, node, TIGHTEST)
        hold(ledger, sizes, devices, topology, bindings, pod)
        bindings.started[pod] = bindings.clock[0]
        bindings.clock[0] += 1
    return len(run)


@kernel
def schedule_runs(
    cache: ScoreCache,
    plugins: Plugins,
    ledger: Ledger,
    sizes: Sizes,
    devices: Devices,
    constraints: Constraints,
    bindings: Bindings,
    queue: Ints,
    leaders: Ints,
) -> int:
    """Does what `schedule` does by `BEST_SCORE`. `leaders` is space for a node of each group."""
    position, mode = 0, np.int64(BEST_SCORE)
    while position < len(queue):
        run = queue[position : position + _LONGEST_RUN]
        size, first = at(bindings.size, run[0]), run[:1]
        run = run[: _run_end(plugins, constraints, bindings, run)]
        scoring, gathered = plugins.resources, plugins.gathered
        row = cache.scores[resource_scores(cache, scoring, gathered, ledger, sizes, devices, size)]
        if not schedule(cache, plugins, ledger, sizes, devices, constraints, bindings, first, mode):  # type: ignore[arg-type]
            break
        if len(run) < _SHORTEST_RUN:
            position += 1
        else:
            position += _follow_first(
                cache, plugins, ledger, sizes, devices, constraints, bindings, run, row, leaders
            )
    return position
