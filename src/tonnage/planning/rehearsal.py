"""Carries a plan's steps out on a snapshot: rolling updates with their surge, and then drains."""

import functools
import itertools
import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from tonnage.engine.drains import PASSED, Movers
from tonnage.engine.ledger import NO_NODE
from tonnage.model.workload import Workload
from tonnage.planning.availability import Availability
from tonnage.planning.drain_search import drain_node
from tonnage.planning.node_layout import Layout
from tonnage.planning.pod_demand import Demand
from tonnage.planning.resizing import Resizer
from tonnage.planning.rollout import Rollouts
from tonnage.scheduling import trials
from tonnage.scheduling.pods import missing_daemons
from tonnage.scheduling.snapshot import ClusterSnapshot


class Rehearsal:
    """Today's cluster with the new nodes, and a resized copy of every pod that changes.

    With a `seed`, what is a race in a real cluster is drawn: which old pod stops first, and which
    pending pod gets freed room.
    """

    def __init__(
        self,
        today: Demand,
        layout: Layout,
        resizer: Resizer,
        resized: Sequence[str],
        surge: bool,
        seed: int | None = None,
    ) -> None:
        cluster, added = today.cluster, [node for node in layout.nodes if node.made_from]
        # A pod that has a node exists, and that is nearly all of them.
        existing = functools.cache(lambda: {pod.key for pod in cluster.pods})
        pods = [pod for pod in today.pods if pod.node or pod.per_node or pod.key in existing()]
        pods += missing_daemons(today.pod_set.daemon_sets, added)
        pods = [replace(p, node=p.node or p.pinned_to) if p.per_node else p for p in pods]
        #: By workload, each of its pods with the one that replaces it.
        self._pairs: dict[str, list[tuple[int, int]]] = defaultdict(list)
        changing, count = set(resized), len(pods)
        for index, pod in enumerate(pods[:count]):
            if pod.workload in changing:
                self._pairs[pod.workload].append((index, len(pods)))
                pods.append(replace(pod, spec=resizer.spec(pod.workload, pod.spec), node=None))
        self._successors = dict(itertools.chain.from_iterable(self._pairs.values()))
        nodes = [*cluster.nodes, *added]
        self._snapshot = ClusterSnapshot(cluster, nodes, pods, platform=today.platform)
        self._availability = Availability(self._snapshot, set(), set())
        self._waiting = [index for index, pod in enumerate(pods[:count]) if pod.node is None]
        self._evicted = (
            [n for n, pod in enumerate(pods[:count]) if pod.key in layout.evictions]
            if layout.evictions
            else []
        )
        position = self._snapshot.node_index.position
        self._going = [position[each.node] for each in layout.drains]
        self._uncordoned = {position[name] for name in layout.uncordoned}
        self._keeps_cordon = bool(layout.cordoned)
        self._workloads: Mapping[str, Workload] = {each.key: each for each in cluster.workloads}
        self._rollouts = Rollouts(self._snapshot, surge=surge)
        self._random = None if seed is None else random.Random(seed)
        self.fork = self._snapshot.fork

    @property
    def has_pending_pods(self) -> bool:
        return bool(self._waiting)

    def remove_dead_nodes(self) -> None:
        snapshot = self._snapshot
        snapshot.drain([node for node in self._going if snapshot.nodes[node].ailment])
        snapshot.schedule_with_retries(self._drawn(self._waiting))

    def cordon(self) -> None:
        self._snapshot.mark_down({*self._to_drain(), *self._uncordoned})

    def victim(self, key: str) -> int | None:
        """A pod of the workload whose eviction could get its rollout going."""
        running, pods = self._running(key), self._snapshot.pods
        # A pod that was waiting may by now be another, of a name that is not known.
        useful = (old for old in running if pods[old].node and self._rollouts.frees_room(old))
        return next(useful, None) if len(running) > 1 else None

    def key_of(self, pod: int) -> str:
        return self._snapshot.pods[pod].key

    def largest_first(self, keys: Iterable[str]) -> list[str]:
        """By their new size. Small pods can still fill the gaps that large ones leave."""
        pairs = self._pairs
        shares = self._snapshot.shares_of([each[0][1] for each in pairs.values()])
        by_key = dict(zip(pairs, shares.tolist(), strict=True))
        return sorted(keys, key=lambda key: -by_key.get(key, 0))

    def roll_out_in_turn(self, keys: Sequence[str], rolled: Collection[str]) -> Iterator[bool]:
        """Carry out the rollouts that go smoothly, and say which. The caller tries the others."""
        if self._waiting_beside("", rolled):
            return iter([False] * len(keys))
        pairs = [self._pairs.get(key, ()) for key in keys]
        updates = (
            (self._workloads[key], [old for old, _ in own], [new for _, new in own])
            for key, own in zip(keys, pairs, strict=True)
        )
        return self._rollouts.update_in_turn(updates, self._movers())

    def roll_out(self, key: str, rolled: Collection[str], victim: int | None) -> str | None:
        """Returns why it cannot be done, and then leaves the cluster halfway."""
        workload, running = self._workloads[key], self._running(key)
        if workload.per_node:
            reason = self._update_daemons(workload)
        else:
            new, waiting = (
                [p for _, p in self._pairs.get(key, ())],
                self._waiting_beside(key, rolled),
            )
            reason = self._rollouts.update(workload, self._drawn(running), new, waiting, victim)
        if reason:
            return f"its rollout would stall: {reason}"
        lost = self._availability.lost_partner(running)
        return lost and f"in its rollout, {lost}"

    def evict(self, rolled: Collection[str]) -> None:
        """The plan's evictions. The pods that wait are ahead of the replacements."""
        snapshot = self._snapshot
        for pod in self._evicted:
            if snapshot.pods[pod].workload not in rolled:
                snapshot.move([pod], NO_NODE)
                snapshot.schedule_with_retries([*self._waiting_beside("", rolled), pod])

    def drain(self) -> dict[str, str]:
        """Returns the nodes that have to stay, with the reasons."""
        snapshot, stuck = self._snapshot, {}
        nodes, spares = self._to_drain(), self._uncordoned
        daemons = [
            p for node in spares for p in snapshot.pods_on(node) if snapshot.pods[p].per_node
        ]
        homes = snapshot.node_of[daemons]
        for node, outcome in trials.drain_in_turn(snapshot, nodes, self._movers(), spares):
            if outcome != PASSED and (reason := self._drain(node)):
                stuck[snapshot.nodes[node].name] = reason
        snapshot.restore_nodes(spares)
        snapshot.move(daemons, homes)
        return stuck

    def still_waiting(self, rolled: Collection[str]) -> list[str]:
        snapshot = self._snapshot
        evicted = [p for p in self._evicted if snapshot.pods[p].workload not in rolled]
        queue = self._waiting_beside("", rolled) + [p for p in evicted if snapshot.node_of[p] < 0]
        left = snapshot.schedule_with_retries(queue)
        return list(map(self.key_of, left))

    def _drain(self, node: int) -> str | None:
        snapshot = self._snapshot
        with snapshot.fork() as fork:
            if not (left := drain_node(snapshot, node, stays=node in self._uncordoned)):
                fork.commit()
                return None
            pod, why = snapshot.pods[left[0]].key, snapshot.commonest_reason(left[0])
            if not self._keeps_cordon:
                # It will stay open, so its room serves the drains that follow.
                snapshot.restore_nodes([node])
                snapshot.move(left, node)
                fork.commit()
        return f"after the rollouts, {pod} fits on no other {snapshot.words.units.node}: {why}"

    def _movers(self) -> Movers:
        return trials.movers_of(self._snapshot, self._availability.watched())

    def _to_drain(self) -> list[int]:
        return [node for node in self._going if not self._snapshot.nodes[node].ailment]

    def _running(self, key: str) -> list[int]:
        homes = self._snapshot.node_of
        return [old for old, _ in self._pairs.get(key, ()) if homes[old] != NO_NODE]

    def _drawn(self, pods: list[int]) -> list[int]:
        return self._random.sample(pods, len(pods)) if self._random else pods

    def _waiting_beside(self, workload: str, rolled: Collection[str]) -> list[int]:
        """The pending pods of other workloads, at their new size if they have been rolled out."""
        snapshot, waiting = self._snapshot, []
        for pod in self._waiting:
            if (owner := snapshot.pods[pod].workload) != workload:
                waiting.append(self._successors[pod] if owner in rolled else pod)
        return self._drawn([pod for pod in waiting if snapshot.node_of[pod] == NO_NODE])

    def _update_daemons(self, workload: Workload) -> str | None:
        snapshot, going = self._snapshot, set(self._going)
        pairs = [
            each for each in self._pairs.get(workload.key, []) if snapshot.node_of[each[0]] >= 0
        ]
        old, new = [first for first, _ in pairs], [second for _, second in pairs]
        nodes = snapshot.node_of[old]
        grows = snapshot.request_of(new) > snapshot.request_of(old)
        snapshot.move(old, NO_NODE)
        snapshot.move(new, nodes)
        short = ((snapshot.state.free[:, nodes].T < 0) & grows).any(axis=1)
        full = (
            node
            for node in itertools.compress(nodes.tolist(), np.asarray(short))
            if node not in going
        )
        node = next(full, None)
        return None if node is None else f"{snapshot.nodes[node].name} has no room for it"
