"""The GPUs that a running cluster strands, and the fewest moves that free whole nodes."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import highspy
import numpy as np

from tonnage.engine import reasons
from tonnage.engine.ledger import NO_NODE, PODS_ROW
from tonnage.model.cluster import Cluster
from tonnage.model.gpus import cards_held, physical_gpus
from tonnage.packing.result import Fragmentation, StuckNode
from tonnage.scheduling.eviction import EvictionRules
from tonnage.scheduling.explain import PodMove
from tonnage.scheduling.node_classes import Mask
from tonnage.scheduling.pods import PodOptions, pods_of
from tonnage.scheduling.snapshot import ClusterSnapshot

#: The limits of the exact search. They count work and not time, so that results repeat.
_MAX_VARIABLES = 3000
_MAX_BRANCHES = 200
_OPTIMAL = highspy.HighsModelStatus.kOptimal


class _Solution(NamedTuple):
    """The nodes to empty, and for each size the nodes that take one more such pod."""

    emptied: list[int]
    targets: dict[int, list[int]]
    optimal: bool


def fragmentation_of(cluster: Cluster) -> Fragmentation | None:
    """None unless pods hold GPUs on the cluster's nodes."""
    if not any(map(physical_gpus, cluster.nodes)):
        return None
    options = PodOptions(missing="named", unknown_node="left-out", terminating=False)
    running = [pod for pod in pods_of(cluster, cluster.nodes, options).pods if pod.node]
    snapshot = ClusterSnapshot(cluster, cluster.nodes, running)
    cards = {n: physical_gpus(node) for n, node in enumerate(cluster.nodes) if node.is_capacity}
    held = {
        node: {
            p: n
            for p in snapshot.pods_on(node)
            if (n := cards_held(running[p], cluster.nodes[node]))
        }
        for node, count in cards.items()
        if count
    }
    if not any(held.values()):
        return None
    free = {node: max(cards[node] - sum(pods.values()), 0) for node, pods in held.items()}
    used = {node: list(pods) for node, pods in held.items() if pods}
    obstacles = _obstacles(snapshot, used)
    movable = {node: pods for node, pods in used.items() if node not in obstacles}

    solution = _solve(snapshot, movable, list(used), cards)
    moves = _carry_out(snapshot, movable, list(used), solution)
    names = [node.name for node in cluster.nodes]
    return Fragmentation(
        free_gpus=round(sum(free.values()), 4),
        stranded_gpus=round(sum(free[node] for node in used), 4),
        free_nodes=len(held) - len(used),
        freed_nodes=[names[node] for node in moves],
        freed_gpus=sum(cards[node] for node in moves),
        moves=[
            PodMove(running[pod].key, names[node], names[target])
            for node, targets in moves.items()
            for pod, target in targets.items()
        ],
        optimal=solution.optimal and sorted(moves) == sorted(solution.emptied),
        stuck=[StuckNode(names[n], why) for n, why in obstacles.items() if round(free[n], 4)],
    )


def _obstacles(snapshot: ClusterSnapshot, used: Mapping[int, Sequence[int]]) -> dict[int, str]:
    """By node, why one of the pods that hold its GPUs must stay."""
    rules, found = EvictionRules(snapshot.cluster), {}
    for node, pods in used.items():
        for pod in (snapshot.pods[each] for each in pods):
            if why := f"{pod.key} runs on every node" if pod.per_node else rules.obstacle(pod):
                found[node] = why
                break
    return found


def _solve(
    snapshot: ClusterSnapshot,
    movable: Mapping[int, Sequence[int]],
    used: Sequence[int],
    cards: Mapping[int, int],
) -> _Solution:
    """The most GPUs on emptied nodes, then the fewest moves. It knows amounts, but no pod rules."""
    sources: dict[int, Counter[int]] = defaultdict(Counter)
    for node, pods in movable.items():
        for size in snapshot.size_of(list(pods)).tolist():
            sources[size][node] += 1
    state, free = snapshot.state, np.maximum(snapshot.state.free, 0)
    room = {
        size: [
            node
            for node in np.array(used)[state.allowed(state.node_class[size], used)].tolist()
            if (state.request[size] <= free[:, node]).all()
        ]
        for size in sources
    }
    if not movable or sum(map(len, room.values())) > _MAX_VARIABLES:
        return _Solution([], {}, optimal=not movable)

    solver = highspy.Highs()
    solver.silent()
    solver.setOptionValue("mip_max_nodes", _MAX_BRANCHES)
    solver.setOptionValue("mip_rel_gap", 0.0)
    emptied = {node: solver.addBinary() for node in movable}
    arrivals: dict[int, dict[int, highspy.highs_var]] = defaultdict(dict)
    for size, nodes in room.items():
        for node in nodes:
            arrivals[node][size] = solver.addIntegral(ub=sources[size].total())
        leaving = solver.qsum(count * emptied[node] for node, count in sources[size].items())
        solver.addConstr(solver.qsum(arrivals[node][size] for node in nodes) == leaving)
    for node, counts in arrivals.items():
        for row in np.flatnonzero(state.request[list(counts)].any(axis=0)).tolist():
            if np.isfinite(free[row, node]):
                shares = state.request[:, row] / free[row, node]
                taken = solver.qsum(float(shares[size]) * count for size, count in counts.items())
                solver.addConstr(taken + emptied.get(node, 0) <= 1)
    # One aim at a time, since each alone has whole values, which proves a bound much sooner.
    freed = solver.qsum(cards[node] * emptied[node] for node in movable)
    solver.maximize(freed)
    optimal, most = solver.getModelStatus() == _OPTIMAL, solver.getSolution()
    solver.addConstr(freed >= round(solver.getObjectiveValue()))
    moves = solver.qsum(len(pods) * emptied[node] for node, pods in movable.items())
    solver.setObjective(moves, highspy.ObjSense.kMinimize)
    solver.setSolution(most)
    solver.run()
    targets: dict[int, list[int]] = defaultdict(list)
    values = solver.getSolution().col_value
    for node, counts in arrivals.items():
        for size, count in counts.items():
            targets[size] += [node] * round(values[count.index])
    chosen = [node for node, each in emptied.items() if values[each.index] > 0.5]
    return _Solution(chosen, targets, optimal and solver.getModelStatus() == _OPTIMAL)


def _carry_out(
    snapshot: ClusterSnapshot,
    movable: Mapping[int, Sequence[int]],
    used: Sequence[int],
    solution: _Solution,
) -> dict[int, dict[int, int]]:
    """Each move must pass the scheduler's filter. Then the other nodes are tried, idlest first."""
    fullness = snapshot.fullness()
    others = sorted(
        movable.keys() - solution.emptied, key=lambda n: (len(movable[n]), fullness[n], n)
    )
    # A pod goes only to a node that is in use and stays so, and so it moves once.
    staying = np.isin(np.arange(len(snapshot.nodes)), used)
    staying[solution.emptied] = False
    moves: dict[int, dict[int, int]] = {}
    receiving: set[int] = set()
    for node in (*solution.emptied, *others):
        if node in receiving:
            continue
        staying[node] = False
        if targets := _empty(snapshot, movable[node], staying, solution.targets):
            moves[node] = targets
            receiving.update(targets.values())
        else:
            staying[node] = True
    return moves


def _empty(
    snapshot: ClusterSnapshot, pods: Sequence[int], staying: Mask, planned: Mapping[int, list[int]]
) -> dict[int, int]:
    """Each pod's planned node, or else the one whose GPUs it fills best. Empty if one has none."""
    targets = {}
    rows = list(range(PODS_ROW + 1, len(snapshot.state.resources)))
    with snapshot.fork() as fork:
        for pod in sorted(pods, key=lambda each: -snapshot.request_of(each)[rows].sum()):
            snapshot.move([pod], NO_NODE)
            feasible = staying & (snapshot.filter_reasons(pod) == reasons.FEASIBLE)
            if not feasible.any():
                return {}
            own = planned.get(int(snapshot.size_of(pod)), [])
            if (target := next((node for node in own if feasible[node]), None)) is not None:
                own.remove(target)
            else:
                asked = [row for row in rows if snapshot.request_of(pod)[row]]
                left = np.where(feasible, snapshot.state.free[asked].sum(axis=0), np.nan)
                target = int(np.nanargmin(left))
            snapshot.move([pod], target)
            targets[pod] = target
        fork.commit()
    return targets
