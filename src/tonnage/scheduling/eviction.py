"""Which pods can be evicted, and which nodes removed.

The API server's refusals, the blockers of Karpenter and of cluster-autoscaler, and what tonnage
does not understand. docs/concepts/plan.md lists them.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

import numpy as np

from tonnage.engine.kernel import Longs
from tonnage.engine.preemption import Budgets
from tonnage.errors import InputError
from tonnage.model.cluster import Cluster
from tonnage.model.gpus import gpu_request
from tonnage.model.node import Node
from tonnage.model.pod import Pod
from tonnage.model.policies import DisruptionBudget, scaled
from tonnage.model.selectors import SelectorIndex
from tonnage.model.units import parse_duration_seconds
from tonnage.scheduling.caveats import cluster_profile, unmodelled
from tonnage.scheduling.interning import joined, starts
from tonnage.scheduling.messages import KUBERNETES_WORDS, Vocabulary
from tonnage.scheduling.shapes import ShapeIndex
from tonnage.scheduling.volumes import ABSENT_ATTACH_LIMITS, ABSENT_VOLUME

_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_NO_SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_SAFE_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
#: The controllers that are known to make a new pod for one that is evicted.
_RECREATING_KINDS = (
    "ReplicaSet",
    "ReplicationController",
    "StatefulSet",
    "Job",
    "DaemonSet",
    "Deployment",
    "CronJob",
)
#: Labels and annotations of pods that run together or not at all.
_GANG_KEYS = frozenset(
    {
        "scheduling.x-k8s.io/pod-group",
        "pod-group.scheduling.sigs.k8s.io",
        "scheduling.k8s.io/group-name",
        "pod-group-name",
        "kueue.x-k8s.io/pod-group-name",
        "jobset.sigs.k8s.io/jobset-name",
        "leaderworkerset.sigs.k8s.io/name",
        "training.kubeflow.org/replica-type",
        "ray.io/cluster",
        "spark-role",
    }
)
#: Admission has already applied the first two to a pod that exists. The others are gaps in the
#: input: an absent volume has a rule of its own, and absent limits are a doubt about the plan.
_NOT_FEATURES = ("the PriorityClass", "any overhead", ABSENT_VOLUME, ABSENT_ATTACH_LIMITS)
_SYSTEM_POD_GRACE_SECONDS = 3600


class EvictionRules:
    """What keeps a cluster's pods on their nodes."""

    def __init__(
        self,
        cluster: Cluster,
        words: Vocabulary = KUBERNETES_WORDS,
        *,
        lose_empty_dirs: bool = False,
    ) -> None:
        self._cluster, self._words, self._lose_empty_dirs = cluster, words, lose_empty_dirs
        self._kubernetes = {w.key for w in cluster.workloads if w.platform == "kubernetes"}
        self._budgets, self._closed = _budgets_by_namespace(cluster)
        self._covering: dict[tuple[str, int], list[DisruptionBudget]] = {}
        self._unmodelled = unmodelled_features(cluster, cluster.pods)
        self._claim_users: dict[tuple[str, str], list[Pod]] = defaultdict(list)
        for pod in cluster.pods:
            for claim in pod.claims if pod.node and not (pod.finished or pod.terminating) else ():
                self._claim_users[pod.namespace, claim].append(pod)
        # A dump does not say when it was taken. It was no earlier than this.
        times = [node.heartbeat for node in cluster.nodes]
        self._now = max([*times, *(pod.started or pod.created for pod in cluster.pods)], default="")

    def obstacle(self, pod: Pod) -> str | None:
        """Why a running pod must not be evicted."""
        return self.blocker(pod) or self.tie(pod)

    def may_move(self, pod: Pod) -> bool:
        return not (pod.per_node or pod.terminating or self.obstacle(pod))

    def blocker(self, pod: Pod) -> str | None:
        """What stops a drain, though the pod's own controller may replace it."""
        marked = pod.annotations.get(_SAFE_TO_EVICT)
        if marked == "false":
            return f"{pod.key} is marked as not safe to evict"
        if self._is_protected(pod):
            return f"{pod.key} is marked do-not-disrupt"
        budgets = self.budgets_of(pod)
        names = [f"{each.namespace}/{each.name}" for each in budgets]
        if len(budgets) > 1:
            listed = " and ".join(names)
            return f"{pod.key} is under the budgets {listed}, so the API server refuses to evict it"
        if budgets and names[0] in self._closed:
            return f"the disruption budget {names[0]} allows no eviction of {pod.key}"
        if marked == "true":
            return None
        if pod.namespace == "kube-system" and not budgets and self._is_young(pod):
            return f"{pod.key} is a new kube-system pod with no disruption budget"
        return None if self._lose_empty_dirs else _local_data(pod, "emptyDir")

    def tie(self, pod: Pod) -> str | None:
        """Why a pod must not be replaced at all, by a drain or by a rollout."""
        if what := self._unmodelled.get(pod.key):
            return f"{pod.key} relies on what is not modelled: {what}"
        if pod.annotations.get(_SAFE_TO_EVICT) == "true":
            return None
        if pod.owner is None:
            return f"{pod.key} {self._words.no_controller}"
        if pod.workload not in self._kubernetes:
            return None
        if self._is_in_gang(pod):
            return f"{pod.key} is part of a gang, which an eviction would stop"
        if pod.owner.kind not in _RECREATING_KINDS:
            return f"{pod.key} belongs to a {pod.owner.kind}, whose controller is not modelled"
        if pod.owner.kind == "Job" and gpu_request(pod).gpus:
            return f"{pod.key} is part of a GPU job, whose work an eviction would lose"
        return _local_data(pod, "hostPath") or self._volume_tie(pod)

    def _is_in_gang(self, pod: Pod) -> bool:
        gang = self._cluster.gang_of(pod) if pod.gang else None
        return (gang is not None and gang.size > 1) or not (
            _GANG_KEYS.isdisjoint(pod.labels) and _GANG_KEYS.isdisjoint(pod.annotations)
        )

    def _volume_tie(self, pod: Pod) -> str | None:
        cluster = self._cluster
        for claim in pod.claims if pod.node else ():
            if cluster.bound_volume(pod.namespace, claim) is None:
                return f"the volume of {pod.key} may be local; add pv,pvc to the dump to settle it"
            users = self._claim_users[pod.namespace, claim]
            modes = cluster.claims[pod.namespace, claim].access_modes
            # A volume that is mounted on several nodes can evidently be shared between them.
            together = len(users) > 1 and all(each.node == pod.node for each in users)
            if together and not any(mode.endswith("Many") for mode in modes):
                other = next(each for each in users if each.name != pod.name)
                return f"{pod.key} shares the volume {claim} with {other.key}"
        return None

    def budgets_of(self, pod: Pod) -> list[DisruptionBudget]:
        if not (budgets := self._budgets.get(pod.namespace)):
            return []
        key = pod.namespace, id(pod.labels)
        if key not in self._covering:
            self._covering[key] = budgets.selecting(pod.labels)
        return self._covering[key]

    def _is_protected(self, pod: Pod) -> bool:
        seconds = karpenter_protection_seconds(pod)
        return seconds > 0 and self._age_seconds(pod.started) < seconds

    def _is_young(self, pod: Pod) -> bool:
        return self._age_seconds(pod.created or pod.started) < _SYSTEM_POD_GRACE_SECONDS

    def _age_seconds(self, time: str) -> float:
        """The least that it can be."""
        try:
            return (
                datetime.fromisoformat(self._now) - datetime.fromisoformat(time)
            ).total_seconds()
        except (TypeError, ValueError):
            return 0


def karpenter_protection_seconds(pod: Pod) -> float:
    """For how long after its start Karpenter leaves it alone. An unreadable value is for ever."""
    value = pod.annotations.get(_DO_NOT_DISRUPT, "false")
    if value in ("false", ""):
        return 0
    try:
        return parse_duration_seconds(value, _DO_NOT_DISRUPT)
    except InputError:
        return math.inf


def cluster_autoscaler_protection_seconds(
    pod: Pod, *, keeps_local_storage: bool, keeps_system_pod: bool
) -> float:
    """The same for cluster-autoscaler. A kube-system pod under a budget is never kept."""
    if (marked := pod.annotations.get(_SAFE_TO_EVICT)) in ("true", "false"):
        return 0 if marked == "true" else math.inf
    if pod.owner is None or pod.owner.kind not in _RECREATING_KINDS:
        return math.inf
    if keeps_local_storage and (_local_data(pod, "emptyDir") or _local_data(pod, "hostPath")):
        return math.inf
    return _SYSTEM_POD_GRACE_SECONDS if keeps_system_pod and pod.namespace == "kube-system" else 0


def forbids_removal(node: Node, *, by_karpenter: bool) -> bool:
    """Whether the node is marked against that autoscaler, or else against cluster-autoscaler."""
    return node.annotations.get(_DO_NOT_DISRUPT if by_karpenter else _NO_SCALE_DOWN) == "true"


def unmodelled_features(cluster: Cluster, pods: Iterable[Pod]) -> dict[str, str]:
    """By pod key, a feature that could decide where it runs, and that tonnage cannot judge."""
    found: dict[str, str] = {}
    pods = list(pods)
    for each in unmodelled(cluster, cluster_profile(cluster), pods):
        if not each.what.startswith(_NOT_FEATURES):
            for key in each.pods:
                found.setdefault(key, each.what)
    # `place` follows such claims, but the order of devices and those of new nodes are not known.
    for pod in pods if cluster.devices.devices else ():
        if pod.spec.has_inexact_claims:
            found.setdefault(pod.key, "a claim that is shared, or that chooses among devices")
    return found


def _local_data(pod: Pod, kind: str) -> str | None:
    waived = [name.strip() for name in pod.annotations.get(_SAFE_VOLUMES, "").split(",")]
    for volume in pod.spec.local_volumes:
        if volume.kind == kind and not (volume.name and volume.name in waived):
            return f"{pod.key} would lose the data of its {kind} volume {volume.name}".rstrip()
    return None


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


def _budgets_by_namespace(
    cluster: Cluster,
) -> tuple[dict[str, SelectorIndex[DisruptionBudget]], set[str]]:
    """With the names of those that allow no eviction at all."""
    # A manifest beside a dump repeats a budget, and only the dump has its status.
    ranked = sorted(cluster.budgets, key=lambda each: each.disruptions_allowed is not None)
    named = {f"{each.namespace}/{each.name}": each for each in ranked}
    selecting = defaultdict(list)
    for budget in named.values():
        if budget.selector is not None:
            selecting[budget.namespace].append((budget.selector, budget))
    budgets = {namespace: SelectorIndex(each) for namespace, each in selecting.items()}
    pods = Counter[int]()
    for workload in cluster.workloads:
        if index := budgets.get(workload.namespace):
            pods.update(dict.fromkeys(map(id, index.selecting(workload.labels)), workload.replicas))
    return budgets, {
        k for k, each in named.items() if disruptions_allowed(each, pods[id(each)]) <= 0
    }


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
