"""Which pods can be evicted, and which nodes removed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from tonnage.engine.kernel import Longs
from tonnage.engine.preemption import Budgets
from tonnage.model.cluster import Cluster
from tonnage.model.node import Node
from tonnage.model.pod import Pod
from tonnage.model.policies import DisruptionBudget, scaled
from tonnage.model.selectors import selects
from tonnage.model.workload import Workload
from tonnage.scheduling.interning import joined, starts
from tonnage.scheduling.messages import KUBERNETES_WORDS, Vocabulary
from tonnage.scheduling.shapes import ShapeIndex

_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_NO_SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")


class EvictionRules:
    """What keeps a cluster's pods on their nodes."""

    def __init__(self, cluster: Cluster, words: Vocabulary = KUBERNETES_WORDS) -> None:
        self._words = words
        self._closed = closed_budgets(cluster)

    def obstacle(self, pod: Pod) -> str | None:
        """Why a running pod must stay where it is."""
        if pod.annotations.get(_SAFE_TO_EVICT) == "false":
            return f"{pod.key} is marked as not safe to evict"
        # A duration protects a pod from its start, and a dump does not say when it was taken.
        if pod.annotations.get(_DO_NOT_DISRUPT, "false") not in ("false", ""):
            return f"{pod.key} is marked do-not-disrupt"
        if budget := budget_against(pod, self._closed):
            return f"the disruption budget {budget} allows no eviction of {pod.key}"
        if pod.owner is None and pod.annotations.get(_SAFE_TO_EVICT) != "true":
            return f"{pod.key} {self._words.no_controller}"
        return None

    def may_move(self, pod: Pod) -> bool:
        return not (pod.per_node or pod.terminating or self.obstacle(pod))


def node_obstacle(node: Node) -> str | None:
    """Why a node must stay, whatever runs on it."""
    if any(label in node.labels for label in _CONTROL_PLANE):
        return "it is a control-plane node"
    if "true" in (node.annotations.get(_NO_SCALE_DOWN), node.annotations.get(_DO_NOT_DISRUPT)):
        return "it is marked as not to be removed"
    return None


def disruptions_allowed(budget: DisruptionBudget, pods: int) -> int:
    """As the budget's status says or, without one, as its spec gives for `pods` healthy pods."""
    if budget.disruptions_allowed is not None:
        return budget.disruptions_allowed
    if budget.max_unavailable is not None:
        return scaled(budget.max_unavailable, pods)
    return max(0, pods - scaled(budget.min_available or 0, pods))


def closed_budgets(cluster: Cluster) -> dict[str, list[DisruptionBudget]]:
    """By namespace, the budgets that allow no eviction at all."""
    running: dict[str, list[Workload]] = defaultdict(list)
    for workload in cluster.workloads:
        running[workload.namespace].append(workload)
    closed: dict[str, list[DisruptionBudget]] = defaultdict(list)
    for budget in cluster.budgets:
        if budget.selector is None:
            continue
        pods = 0
        if budget.disruptions_allowed is None:
            covered = (w for w in running[budget.namespace] if selects(budget.selector, w.labels))
            pods = sum(workload.replicas for workload in covered)
        if disruptions_allowed(budget, pods) <= 0:
            closed[budget.namespace].append(budget)
    return closed


def budget_against(pod: Pod, closed: Mapping[str, Sequence[DisruptionBudget]]) -> str | None:
    """The name of a closed budget that covers the pod."""
    for budget in closed.get(pod.namespace, ()):
        if budget.selector is not None and selects(budget.selector, pod.labels):
            return f"{budget.namespace}/{budget.name}"
    return None


def blocking_budgets(cluster: Cluster, pods: Sequence[Pod]) -> list[str]:
    closed = closed_budgets(cluster)
    return sorted({name for pod in pods if (name := budget_against(pod, closed))})


def budget_arrays(
    budgets: Sequence[DisruptionBudget], shapes: ShapeIndex, running_by_shape: Longs
) -> Budgets:
    covering: list[list[int]] = [[] for _ in shapes.shapes]
    allowed = []
    for number, budget in enumerate(budgets):
        # In preemption, unlike eviction, an empty selector covers no pod.
        members = shapes.selected(budget.namespace, budget.selector or None)
        for shape in members:
            covering[shape].append(number)
        allowed.append(disruptions_allowed(budget, int(running_by_shape[list(members)].sum())))
    spent = np.zeros(len(allowed), np.int64)
    return Budgets(starts(covering), joined(covering), np.array(allowed, np.int64), spent)
