"""Which of today's nodes can go, when the cluster's own scheduler places their pods."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from tonnage.engine.ledger import NO_NODE
from tonnage.model.pod import Pod
from tonnage.planning.availability import Availability
from tonnage.planning.drain_search import MAX_SECOND_TRIES, ConsolidationTerms, DrainSearch
from tonnage.planning.node_layout import Layout, layout_of
from tonnage.planning.provisioning import provision
from tonnage.scheduling.explain import relief, room_for
from tonnage.scheduling.gangs import NO_GANG
from tonnage.scheduling.snapshot import ClusterSnapshot

_MAX_PODS_MOVED_FOR = 200


def consolidate(snapshot: ClusterSnapshot, terms: ConsolidationTerms) -> Layout:
    """Remove as many nodes as possible. The layout's `drains` are the drains to run."""
    # 1. Place the pods that are pending, or that no longer fit their node.
    homes = snapshot.node_of.copy()
    today = Availability(snapshot, terms.spanning, terms.at_peak_only)
    evictions = _place_resized_pods(snapshot, terms, today)
    moved = np.flatnonzero((homes != NO_NODE) & (homes != snapshot.node_of[: len(homes)])).tolist()
    parted = {snapshot.pods[p].workload: why for p in moved if (why := today.harm([p], homes[p]))}

    # 2. Set aside the nodes that must stay.
    search = DrainSearch(snapshot, terms)
    for node, pod in _nodes_for_pending(snapshot).items():
        search.hold(
            node,
            f"{snapshot.pods[pod].key} has no {snapshot.words.units.node}, and could run on it",
        )

    # 3. Drain at once those for which the others have room in all, and then try each other one.
    if terms.removing is not None:
        search.remove(snapshot.node_index.position[name] for name in terms.removing)
    elif terms.cordoned:
        search.cordon(snapshot.node_index.position[name] for name in terms.cordoned)
    else:
        if not (search.drain_surplus() and terms.rough):
            search.try_every_node()
        if terms.rough:
            return layout_of(snapshot)

    # 4. Keep or add nodes until the real sequence of drains works, and leaves failover headroom.
    uncovered = search.keep_what_is_needed()

    # 5. A node that was kept late may have made an earlier one spare, or too large.
    if len(snapshot.up_nodes()) <= MAX_SECOND_TRIES:
        uncovered = search.try_again(uncovered)
    if terms.pools and terms.buys_cover:
        uncovered = search.shrink_spares(uncovered)
    uncovered = search.open_idle_spares(uncovered)
    return dataclasses.replace(search.layout(uncovered), evictions=evictions, parted=parted)


def _place_resized_pods(
    snapshot: ClusterSnapshot, terms: ConsolidationTerms, today: Availability
) -> dict[str, str]:
    """Resized pods stay where they are, unless their node is then overfull. Others are placed.

    Returns the pods to evict for a pending one, each with that pod.
    """
    pods = snapshot.pods
    for node in np.flatnonzero((snapshot.state.free < 0).any(axis=0)).tolist():
        residents = [
            pod
            for pod in snapshot.residents(node)
            if terms.is_resized(pods[pod]) or terms.may_move(pods[pod])
        ]
        while residents and (excess := np.maximum(-snapshot.free_on(node), 0)).any():
            reliefs = {pod: relief(snapshot, pod, excess) for pod in residents}
            useful = [pod for pod in residents if reliefs[pod] > 0]
            if not useful:
                break
            in_affinity = dict(zip(useful, snapshot.in_affinity(useful).tolist(), strict=True))
            chosen = max(
                useful, key=lambda p: (terms.is_resized(pods[p]), -in_affinity[p], reliefs[p])
            )
            residents.remove(chosen)
            snapshot.move([chosen], NO_NODE)
    left = snapshot.schedule_with_retries(snapshot.in_queue_order(snapshot.pending()))
    stuck: set[tuple[int, int]] = set()
    evictions: dict[str, str] = {}
    existing = {pod.key for pod in snapshot.cluster.pods} if left else set()

    def is_movable(waiting: int, other: Pod) -> bool:
        """An evicted pod would take its room back, unless another is already waiting for it."""
        runs = terms.evicts and other.node is not None and other.key in existing
        evictable = runs and pods[waiting].key in existing and terms.may_move(other)
        return evictable or (terms.is_resized(other) and not other.per_node)

    for pod in left[:_MAX_PODS_MOVED_FOR]:
        if snapshot.equivalence_class(pod) in stuck or snapshot.gangs.of_pod[pod] != NO_GANG:
            continue
        moves = room_for(snapshot, pod, functools.partial(is_movable, pod))
        homes = {m: int(snapshot.node_of[m]) for m in moves}
        with snapshot.fork() as fork:
            snapshot.move(list(moves), list(moves.values()))
            if not any(today.harm([m], home) for m, home in homes.items()):
                fork.commit()
                evicted = (pods[m] for m in moves if not terms.is_resized(pods[m]))
                evictions |= {each.key: pods[pod].key for each in evicted}
        if not snapshot.schedule([pod]):
            stuck.add(snapshot.equivalence_class(pod))
    if terms.pools:
        provision(snapshot, snapshot.in_queue_order(snapshot.pending()), terms.pools)
    return evictions


def _nodes_for_pending(snapshot: ClusterSnapshot) -> dict[int, int]:
    """For each pod that lacks room, the emptiest node that could hold it."""
    emptiest_first = sorted(snapshot.up_nodes(), key=snapshot.fullness().__getitem__)
    candidates: dict[tuple[int, int], Iterator[int]] = {}
    wanted: dict[int, int] = {}
    for pod in snapshot.pending():
        alike = snapshot.equivalence_class(pod)
        if alike not in candidates:
            candidates[alike] = iter(snapshot.could_hold(pod, emptiest_first))
        if (node := next((n for n in candidates[alike] if n not in wanted), None)) is not None:
            wanted[node] = pod
    return wanted
