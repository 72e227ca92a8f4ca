"""Brings nodes up for pods that have no room, and for the failover headroom."""

import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tonnage.engine import reasons
from tonnage.engine.ledger import PODS_ROW
from tonnage.errors import InputError
from tonnage.model.node import MAX_NODES, Node, NodePool, NodeType
from tonnage.scheduling.failover import Disruption, Exposure, Survive, threats
from tonnage.scheduling.snapshot import ClusterSnapshot, NodeScorer

#: A node that is launched could fail too, so checking goes on until a round launches none.
_MAX_ROUNDS = 4
#: Each try goes through every disruption.
_MAX_SPARES_TRIED = 24


class Provisioning(NamedTuple):
    """The nodes that were brought up, and the pods that are pending even so."""

    launched: list[int]
    pending: list[int]


class FailoverHeadroom(NamedTuple):
    """The nodes that were brought up, each with its disruption, and those still not covered."""

    launched: dict[int, Disruption]
    exposures: list[Exposure]


def provision(
    snapshot: ClusterSnapshot,
    pending: Sequence[int],
    pools: Sequence[NodePool] = (),
    scorer: NodeScorer = "platform",
    usable: Callable[[Node], bool] = lambda _: True,
) -> Provisioning:
    """Place the pods, and bring up `usable` standby nodes or new ones where that helps."""
    left, launched = snapshot.schedule_with_retries(pending, scorer), []
    unplaced = left
    hopeless: set[tuple[int, int]] = set()
    while hopeful := [pod for pod in left if snapshot.equivalence_class(pod) not in hopeless]:
        _replenish(snapshot, pools, usable)
        if nodes := _launch_for(snapshot, hopeful, usable):
            launched += nodes
            # A gang needs its nodes one by one before it can start on all of them.
            left = snapshot.schedule_apart(left, scorer)
        else:
            hopeless.add(snapshot.equivalence_class(hopeful[0]))
    if partial := snapshot.undo_partial_gangs(unplaced):
        left = snapshot.schedule_with_retries([*left, *partial], scorer)
        snapshot.remove_nodes(node for node in launched if not snapshot.residents(node))
        launched = [node for node in launched if snapshot.is_up(node)]
    return Provisioning(launched, left)


def provision_failover(
    snapshot: ClusterSnapshot,
    survive: Survive,
    pools: Sequence[NodePool] = (),
    usable: Callable[[Node], bool] = lambda _: True,
) -> FailoverHeadroom:
    """Try each disruption once, and bring up nodes for the pods that it strands."""
    found = FailoverHeadroom({}, [])
    for disruption in threats(snapshot, survive):
        launched: list[int] = []
        with snapshot.fork():
            if left := disruption.strike(snapshot):
                launched, left = provision(
                    snapshot, left, pools, usable=_spared_by(disruption, usable)
                )
        if launched:
            snapshot.restore_nodes(launched)
            found.launched.update(dict.fromkeys(sorted(launched), disruption))
        if left:
            found.exposures.append(Exposure(*disruption[:2], [snapshot.pods[p].key for p in left]))
    return found


def cover_failover(
    snapshot: ClusterSnapshot, survive: Survive, pools: Sequence[NodePool]
) -> list[Exposure]:
    """Bring up empty nodes until every disruption that they can cover is covered."""
    for _ in range(_MAX_ROUNDS):
        snapshot.schedule_with_retries(snapshot.pending())
        launched, exposures = provision_failover(snapshot, survive, pools)
        if not launched:
            break
    return exposures


def shrink_spares(
    snapshot: ClusterSnapshot, survive: Survive, pools: Sequence[NodePool], known: list[Exposure]
) -> bool:
    """Replace each new node that is empty by the cheapest that cover as much, or by none.

    Returns whether any was replaced.
    """
    spares = [n for n in snapshot.up_nodes() if snapshot.nodes[n].made_from]
    spares = sorted(
        (n for n in spares if not snapshot.residents(n)), key=snapshot.prices.__getitem__
    )
    replaced = False
    for _ in range(_MAX_SPARES_TRIED):
        if not spares:
            break
        node = spares.pop()
        price = snapshot.prices[node]
        with snapshot.fork() as fork:
            snapshot.remove_nodes([node])
            cheaper = functools.partial(_is_new_and_cheaper, price)
            launched, uncovered = provision_failover(snapshot, survive, pools, cheaper)
            if snapshot.prices[list(launched)].sum() < price and not worse(uncovered, known):
                fork.commit()
                spares += launched
                replaced = True
    return replaced


def worse(found: Iterable[Exposure], known: Iterable[Exposure]) -> Disruption | None:
    """The first disruption that strands more pods than it was known to."""
    stranded = {(each.kind, each.name): len(each.pods) for each in known}
    for each in found:
        if len(each.pods) > stranded.get((each.kind, each.name), 0):
            return Disruption(each.kind, each.name)
    return None


def new_nodes(
    pool: NodePool, node_type: NodeType, count: int, *, first_number: int, first_zone: int = 0
) -> list[Node]:
    """Nodes that take the zones in turn. Their names have a slash, as no real node's can."""
    if first_number + count > 4 * MAX_NODES:
        raise InputError(f"the plan would need more than {MAX_NODES:,} nodes")
    zones = itertools.islice(itertools.cycle(pool.zones_of(node_type)), first_zone, None)
    numbers = range(first_number, first_number + count)
    return [node_type.node(f"{pool.name}/{number}", next(zones)) for number in numbers]


def _spared_by(disruption: Disruption, usable: Callable[[Node], bool]) -> Callable[[Node], bool]:
    if disruption.kind == "zone":
        return lambda node: node.zone != disruption.name and usable(node)
    return lambda node: (
        (disruption.kind == "rollout" or node.name != disruption.name) and usable(node)
    )


def _is_new_and_cheaper(price: float, node: Node) -> bool:
    return node.made_from is not None and (node.hourly_price or 0) < price


def _replenish(
    snapshot: ClusterSnapshot, pools: Sequence[NodePool], usable: Callable[[Node], bool]
) -> None:
    """See that each type has a standby node in each zone. A type that runs out is doubled."""
    made = Counter(id(node.made_from) for node in snapshot.nodes) if pools else Counter()
    standby = [snapshot.nodes[node] for node in snapshot.standby_nodes()] if pools else []
    stocked = {(id(node.made_from), node.zone) for node in standby if usable(node)}
    more: list[Node] = []
    for pool in pools:
        for node_type in pool.node_types:
            zones, have = pool.zones_of(node_type), made[id(node_type)]
            lacking = (zone for zone in zones if (id(node_type), zone) not in stocked)
            if any(usable(node_type.node("", zone)) for zone in lacking):
                count = min(max(have, len(zones)), (node_type.count or 4 * MAX_NODES) - have)
                first = len(snapshot.nodes) + len(more)
                more += new_nodes(pool, node_type, count, first_number=first, first_zone=have)
    if more:
        snapshot.add_nodes(more, standby=True)


def _launch_for(
    snapshot: ClusterSnapshot, pods: Sequence[int], usable: Callable[[Node], bool]
) -> list[int]:
    """Bring up nodes of the kind that takes the first pod, and the rest at the least cost."""
    every = snapshot.nodes
    kinds: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for index in snapshot.could_hold(pods[0], snapshot.standby_nodes()):
        if usable(node := every[index]):
            kinds[node.type_name, node.zone, node.taints, id(node.made_from)].append(index)
    if not kinds:
        return []
    in_zone = Counter(every[node].zone for node in snapshot.up_nodes())
    # Pods that need no GPU must not decide how many GPU nodes come up.
    special = snapshot.request_of(pods)[:, PODS_ROW + 1 :] > 0
    alike = np.array(pods)[(special == special[0]).all(axis=1)].tolist()
    options = []
    for nodes in kinds.values():
        wanted = _nodes_filled(snapshot, alike, nodes[0])
        cost = snapshot.prices[nodes[0]] * max(1, math.ceil(wanted))
        options.append((cost, in_zone[every[nodes[0]].zone], nodes, wanted))
    for _, _, nodes, wanted in sorted(options):
        snapshot.restore_nodes(nodes[:1])
        if snapshot.filter_reasons(pods[0])[nodes[0]] == reasons.FEASIBLE:
            # A part of the estimate at a time, so that zones take turns and none overshoots.
            snapshot.restore_nodes(more := nodes[1 : int(wanted / 4)])
            return [nodes[0], *more]
        snapshot.remove_nodes(nodes[:1])
    return []


def _nodes_filled(snapshot: ClusterSnapshot, pods: Sequence[int], node: int) -> float:
    """How many nodes like this one the pods that it could hold would fill."""
    request, capacity = snapshot.request_of(pods), snapshot.state.allocatable[:, node]
    allowed = snapshot.state.allowed(snapshot.node_class_of(pods), node)
    held = allowed & (request <= capacity).all(axis=1)
    return float((request[held].sum(axis=0) / np.maximum(capacity, 1)).max())
