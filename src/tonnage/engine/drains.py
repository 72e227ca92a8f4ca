"""Drains, losses and rolling updates in series, each of which is kept or undone as a whole.

A trial passes if every pod finds a node at its first try. What a trial that does not pass really
leads to is for Python to find out, with retries, gangs and the words for it.
"""

from typing import NamedTuple

from tonnage.engine.bindings import NO_POD, Bindings, move_all, unbind
from tonnage.engine.devices import Devices
from tonnage.engine.filter import Constraints, fits, has_rules
from tonnage.engine.kernel import Flags, Ints, Longs, at, helper, kernel
from tonnage.engine.ledger import ABSENT, DOWN, NO_NODE, Ledger, Sizes, mark_changed
from tonnage.engine.plugins import Plugins
from tonnage.engine.score_cache import ScoreCache
from tonnage.engine.select import BEST_SCORE, schedule

#: What a trial ends with, unless with a pod that can have no node. Python settles what is open.
PASSED, UNSETTLED = -1, -2
#: The queue rank of a pod that goes with its node.
STAYS = -1
#: The group of a pod whose workload need not span zones.
NO_GROUP = -1


class Trials(NamedTuple):
    """What to try. A trial empties a node, or else takes its steps."""

    #: Whether those that pass are kept. The first that does not then ends the series.
    commits: bool
    #: Whether a node counts as a topology domain until its pods have been placed.
    registered: bool
    #: [trial]: a node or `NO_NODE`, and the steps from `start[trial]` to `start[trial + 1]`.
    node: Ints
    start: Ints
    #: A pod to place, or `~pod` to stop one.
    steps: Ints
    #: [trial], filled in: `PASSED`, `UNSETTLED`, or a pod that finds no node.
    stuck: Ints


class Movers(NamedTuple):
    """How the pods of a snapshot move."""

    #: [pod]: its place in the queue, or `STAYS`. Of equals, the older binding goes first.
    rank: Longs
    #: [pod]: whether only Python can place it, or judge its move.
    exceptional: Flags
    #: [pod]: its workload, if that must span zones. The pods that count toward that are
    #: `members[member_start[group] : member_start[group + 1]]`.
    group: Ints
    member_start: Ints
    members: Ints
    #: [node]: 0 for none.
    zone: Ints


class Journal(NamedTuple):
    """Each step's pod, with the node, GPUs and start rank that it had before."""

    pod: Ints
    node: Ints
    held: Longs
    started: Longs
    #: Space for the steps of one drain.
    steps: Ints


@helper
def _drain_steps(bindings: Bindings, rank: Longs, node: int, steps: Ints) -> int:
    """All the node's pods stop, and its residents start in queue order. Returns the steps."""
    pods, pod = 0, at(bindings.first, node)
    while pod != NO_POD:
        pods, pod = pods + 1, at(bindings.following, pod)
    pod = at(bindings.first, node)
    for index in range(pods):
        steps[pods - 1 - index], pod = ~pod, at(bindings.following, pod)
    end = pods
    for index in range(pods):
        pod, place = ~at(steps, index), end
        if rank[pod] != STAYS:
            while place > pods and rank[steps[place - 1]] > rank[pod]:
                steps[place] = steps[place - 1]
                place -= 1
            steps[place], end = pod, end + 1
    return end


@helper
def _first_without_room(
    ledger: Ledger, sizes: Sizes, devices: Devices, size: Ints, nodes: int, steps: Ints
) -> int:
    """A pod that no node has room for before any pod has moved, or else `PASSED`."""
    roomy = 0
    for step in steps:
        if step >= 0:
            # A node with room for one pod mostly has room for the next.
            tried = 0
            while tried < nodes and not fits(ledger, sizes, devices, at(size, step), roomy):
                roomy, tried = roomy + 1 if roomy + 1 < nodes else 0, tried + 1
            if tried == nodes:
                return int(step)
    return PASSED


@helper
def _leaves_one_zone(movers: Movers, homes: Ints, node: int, steps: Ints) -> bool:
    """Whether a pod has left the node's zone, and its workload now runs in only one."""
    zone = movers.zone
    for step in steps:
        if step >= 0 and movers.group[step] != NO_GROUP and zone[homes[step]] != zone[node]:
            group, seen, spans = movers.group[step], 0, False
            for member in range(movers.member_start[group], movers.member_start[group + 1]):
                home = homes[movers.members[member]]
                if home != NO_NODE and zone[home]:
                    spans, seen = seen != 0 and seen != zone[home], at(zone, home)
                    if spans:
                        break
            if not spans:
                return True
    return False


@kernel
def run_trials(
    cache: ScoreCache,
    plugins: Plugins,
    ledger: Ledger,
    sizes: Sizes,
    devices: Devices,
    constraints: Constraints,
    bindings: Bindings,
    movers: Movers,
    trials: Trials,
    journal: Journal,
    most_steps: int,
) -> tuple[int, int]:
    """Returns how many trials ran, and how many steps of the journal were kept.

    It starts no trial after `most_steps` steps.
    """
    topology, nodes, kept, taken = constraints.topology, len(constraints.scratch.totals), 0, 0
    for trial in range(len(trials.node)):
        if taken >= most_steps:
            return trial, kept
        # 1. Close the node, and see whether its pods can fit at all.
        node, stuck, state = at(trials.node, trial), PASSED, ledger.state[0]
        steps = trials.steps[trials.start[trial] : trials.start[trial + 1]]
        if node != NO_NODE:
            steps = journal.steps[: _drain_steps(bindings, movers.rank, node, journal.steps)]
            state, ledger.state[node] = ledger.state[node], DOWN if trials.registered else ABSENT
            mark_changed(ledger, node)
            stuck = _first_without_room(ledger, sizes, devices, bindings.size, nodes, steps)
        # 2. Take the steps.
        end = kept
        while stuck == PASSED and end - kept < len(steps):
            queue = steps[end - kept : end - kept + 1]
            pod = max(at(queue, 0), ~at(queue, 0))
            journal.pod[end], journal.node[end] = pod, bindings.node[pod]
            journal.held[end], journal.started[end] = bindings.held[pod], bindings.started[pod]
            end += 1
            if queue[0] < 0:
                unbind(ledger, sizes, devices, topology, bindings, pod)
            elif movers.exceptional[pod]:
                stuck = UNSETTLED
            elif not schedule(
                cache, plugins, ledger, sizes, devices, constraints, bindings, queue, BEST_SCORE
            ):
                # Another pod, or the deletion of the node, may yet let one with rules in.
                waits = has_rules(constraints.rules, at(bindings.shape, pod))
                stuck = UNSETTLED if waits else pod
        if stuck == PASSED and node != NO_NODE:
            stuck = UNSETTLED if _leaves_one_zone(movers, bindings.node, node, steps) else PASSED
        trials.stuck[trial], taken = stuck, taken + len(steps) + 1
        # 3. Keep them, or put everything back.
        if stuck == PASSED and trials.commits:
            kept, state = end, ABSENT
        for entry in range(kept, end):
            bindings.started[journal.pod[entry]] = journal.started[entry]
        pods, homes, held = journal.pod[kept:end], journal.node[kept:end], journal.held[kept:end]
        move_all(ledger, sizes, devices, topology, bindings, pods, homes, held)
        if node != NO_NODE:
            ledger.state[node] = state
            mark_changed(ledger, node)
        if stuck != PASSED and trials.commits:
            return trial + 1, kept
    return len(trials.node), kept
