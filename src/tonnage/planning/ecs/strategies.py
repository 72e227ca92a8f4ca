"""ECS's choice among the instances that the engine finds feasible."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tonnage.engine.kernel import Longs
from tonnage.engine.ledger import NO_NODE
from tonnage.model.ecs import SERVICE, TASK_GROUP, PlacementRule
from tonnage.model.resources import MEMORY
from tonnage.model.selectors import HOSTNAME, ZONE
from tonnage.model.workload import Workload
from tonnage.planning.ecs.membership import attribute_label
from tonnage.planning.ecs.reservations import CPU_UNITS
from tonnage.scheduling.node_classes import Mask
from tonnage.scheduling.snapshot import ClusterSnapshot


class Step(NamedTuple):
    """`binpack` and its resource, `spread` and its label, or `random`."""

    type: str
    key: str = ""


_SERVICE_DEFAULT = Step("spread", ZONE), Step("spread", HOSTNAME)


def step_of(rule: PlacementRule) -> Step | None:
    """None where the rule cannot be resolved."""
    field = rule.argument or ""
    key = None
    if rule.type == "binpack":
        key = {"cpu": CPU_UNITS, "memory": MEMORY}.get(field.lower())
    elif rule.type == "spread":
        key = HOSTNAME if field.lower() in ("instanceid", "host") else attribute_label(field)
    elif rule.type == "random":
        key = ""
    return None if key is None else Step(rule.type, key)


def steps_of(workload: Workload) -> Sequence[Step]:
    rules = workload.ecs.strategies if workload.ecs else ()
    stated = [step for rule in rules if (step := step_of(rule))]
    return stated or (_SERVICE_DEFAULT if workload.kind == SERVICE else ())


class StrategyScorer:
    """ECS's scorer: each step of a strategy narrows the instances, and a seeded draw settles it."""

    def __init__(self, snapshot: ClusterSnapshot, seed: int = 0) -> None:
        self._snapshot, self._seed = snapshot, seed
        self._steps = {each.key: steps_of(each) for each in snapshot.cluster.workloads}
        self._groups: dict[str, list[int]] = defaultdict(list)
        self._grouped = 0

    def __call__(self, pod: int, feasible: Longs) -> Mask:
        best, key = self.best_instances(pod, feasible), self._snapshot.pods[pod].key
        # The same task draws alike each time, so that a simulated drain repeats the search.
        draw = zlib.crc32(f"{self._seed} {key}".encode(errors="replace"))
        return np.asarray(feasible == best[draw * len(best) >> 32])

    def best_instances(self, pod: int, best: Longs) -> Longs:
        for step in self._steps[self._snapshot.pods[pod].workload]:
            if len(best) <= 1 or step.type == "random":
                break
            rank = self._free(step.key) if step.type == "binpack" else self._peers(pod, step.key)
            best = best[rank[best] == rank[best].min()]
        return best

    def _free(self, resource: str) -> np.ndarray:
        state = self._snapshot.state
        row = state.resources.index(resource) if resource in state.resources else 0
        return np.asarray(state.allocatable[row] - state.requested[row])

    def _peers(self, pod: int, label: str) -> Longs:
        """For each instance, the tasks of the pod's group on all that share its value."""
        snapshot = self._snapshot
        for index in range(self._grouped, len(snapshot.pods)):
            self._groups[snapshot.pods[index].labels[TASK_GROUP]].append(index)
        self._grouped = len(snapshot.pods)
        values, codes = snapshot.node_index.label_values(label)
        homes = snapshot.node_of[self._groups[snapshot.pods[pod].labels[TASK_GROUP]]]
        return np.bincount(codes[homes[homes != NO_NODE]], minlength=len(values))[codes]
