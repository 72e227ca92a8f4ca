"""What holds between pods today, and what the scheduler would not keep when they move.

It checks affinity only as a pod starts, and spreads over zones only by preference.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from tonnage.engine.ledger import NO_NODE
from tonnage.model.cluster import Cluster
from tonnage.model.selectors import ZONE
from tonnage.scheduling.snapshot import ClusterSnapshot
from tonnage.scheduling.trials import Watched


def spanning_zones(cluster: Cluster) -> set[str]:
    """The workloads that run in several zones, and so would outlive the loss of one."""
    zones = {node.name: node.zone for node in cluster.nodes if node.zone and not node.ailment}
    return {
        each.key
        for each in cluster.workloads
        if not (each.per_node or each.kind in ("Job", "CronJob"))
        and len({zones[pod.node] for pod in each.live_pods if pod.node in zones}) > 1
    }


class Availability:
    """Judges moves against the snapshot as it is when this is made."""

    def __init__(
        self, snapshot: ClusterSnapshot, spanning: set[str], at_peak_only: set[str]
    ) -> None:
        self._snapshot = snapshot
        self._spanning, self._at_peak_only = spanning, at_peak_only
        self._terms = snapshot.required_partners()
        self._terms_of: dict[int, list[int]] = defaultdict(list)
        for number, (own, wanted, _) in enumerate(self._terms):
            for pod in {*own.tolist(), *wanted.tolist()}:
                self._terms_of[pod].append(number)
        self._alone = [set(self._without_partner(number)) for number in range(len(self._terms))]

    @functools.cached_property
    def _members(self) -> Mapping[str, tuple[list[int], list[int]]]:
        """By workload that spans zones: its pods, and those that exist outside a peak too."""
        pods, at_peak_only = self._snapshot.pods, self._at_peak_only
        members: dict[str, list[int]] = {key: [] for key in self._spanning}
        for index in self._snapshot.ordinary_pods().tolist() if members else ():
            if (own := members.get(pods[index].workload)) is not None:
                own.append(index)
        return {
            key: (own, [p for p in own if pods[p].key not in at_peak_only] if at_peak_only else own)
            for key, own in members.items()
        }

    def watched(self) -> Watched:
        """What the engine's trials must leave for `harm` to judge."""
        return Watched(list(self._terms_of), [each for each in self._members.values() if each[1]])

    def harm(self, moved: Iterable[int], node: int) -> str | None:
        """What no longer holds, now that these pods have moved off the node."""
        snapshot, pods = self._snapshot, list(moved)
        if reason := self.lost_partner(pods):
            return reason
        zones, homes = snapshot.node_index.label_values(ZONE)[1].data, snapshot.node_of.data
        elsewhere = (pod for pod in pods if zones[homes[pod]] != zones[node])
        for workload in dict.fromkeys(snapshot.pods[pod].workload for pod in elsewhere):
            if members := self._members.get(workload, ((), ()))[1]:
                used = filter(None, (zones[homes[p]] for p in members if homes[p] != NO_NODE))
                first = next(used, None)
                if all(zone == first for zone in used):
                    return f"{workload} would no longer span zones"
        return None

    def lost_partner(self, moved: Iterable[int]) -> str | None:
        """Who is no longer near the pod that it requires, now that these have moved."""
        for number in dict.fromkeys(n for pod in moved for n in self._terms_of.get(pod, ())):
            if alone := set(self._without_partner(number)) - self._alone[number]:
                key = self._snapshot.pods[min(alone)].key
                return f"{key} would lose the pod that it must be near"
        return None

    def _without_partner(self, term: int) -> list[int]:
        (own, wanted, key), homes = self._terms[term], self._snapshot.node_of
        values, domains = self._snapshot.node_index.label_values(key)
        own, wanted = own[homes[own] != NO_NODE], wanted[homes[wanted] != NO_NODE]
        near = np.bincount(domains[homes[wanted]], minlength=len(values))[domains[homes[own]]]
        is_wanted = np.isin(own, wanted)
        # The first pod of a group that wants itself may start anywhere.
        alone = (near - is_wanted == 0) & ~(is_wanted & (len(wanted) == 1))
        return own[alone].tolist()  # type: ignore[no-any-return]
