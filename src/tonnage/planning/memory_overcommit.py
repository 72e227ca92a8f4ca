"""Memory requests below peaks, since neighbours seldom peak together.

The rule is in docs/concepts/memory-overcommit.md. Its safety factor is set from the user's own
history, by replaying it under random placements.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tonnage.engine.kernel import Floats, Ints
from tonnage.engine.ledger import NO_NODE
from tonnage.engine.node_usage import Matrix
from tonnage.model.cluster import Cluster
from tonnage.model.node import Node
from tonnage.model.policies import LimitRange
from tonnage.model.recommendation import Recommendation
from tonnage.model.resources import CPU, MEMORY, MIB, UNLIMITED, Amounts
from tonnage.model.workload import Workload
from tonnage.planning.holdout import node_usage
from tonnage.planning.node_layout import Layout
from tonnage.planning.resizing import Resizer
from tonnage.planning.usage_history import History
from tonnage.scheduling.demands import Demands
from tonnage.scheduling.interning import int32s
from tonnage.scheduling.state import ClusterState

#: The margin on the mean is not overcommitted, because steady workloads grow together.
_MARGIN = 1.15

#: A container is compared with this many of the widest bursts, which stand for all.
_MAX_CORRELATED = 256
#: On a cluster of this many nodes or fewer, every correlated burst counts in full.
_NEIGHBOURHOOD_NODES = 4
_BLOCK_ROWS = 1024
_SYSTEM_PRIORITY = 1_000_000_000
#: The safety factor to start from, which was set on the Bitbrains traces for this risk.
_USUAL_SAFETY, _USUAL_RISK, _RISK_EXPONENT = 2.7, 0.005, 0.25
_STEPS_UP = (1.05, 1.1, 1.2, 1.35, 1.5, 1.75, 2, 2.5, 3, 4, 6)
#: Overruns come in rare shifts of load that a quiet fortnight does not show. So the factor falls
#: only this far, and only while no node comes as near to full as this in the whole history.
_STEPS_DOWN, _NEARLY_FULL = (0.95, 0.9), 0.9
#: However rare a burst has been, its deviation counts as at least this share of it.
_LEAST_DEVIATION = 0.005
_MIN_REQUEST_BYTES = 32 * MIB
_MIN_DAYS = 2
_TRIALS = 16
_MAX_PODS = 1500
#: It is calibrated for the small end of the nodes: all but this share of the memory is on nodes at
#: least as large.
_SMALL_NODE_SHARE = 0.1


@dataclass(frozen=True)
class Overcommit:
    """The advice with memory overcommitted, and how the rule did in its test."""

    advice: list[Recommendation]
    #: None if no safety factor met the risk, or there was nothing to overcommit or to test on.
    safety_factor: float | None = None
    #: The share of node-days over memory in the test.
    over_share: float | None = None
    node_days: int = 0


@dataclass(frozen=True)
class _Bursts:
    """How far each container may burst above its mean, in bytes."""

    #: Its request without overcommit.
    top: Floats
    base: Floats
    #: The square-root term of the rule.
    exposure: Floats

    def requests(self, safety_factor: float) -> Floats:
        return np.minimum(self.top, self.base + safety_factor * self.exposure)


def _exemption(workload: Workload) -> str | None:
    """Why it must not run above its request, where the kubelet would evict it first."""
    specs = [workload.template, *(pod.spec for pod in workload.live_pods[:1])]
    if workload.platform not in ("kubernetes", "table"):
        return "not on Kubernetes"
    if any(spec.qos_class == "Guaranteed" for spec in specs):
        return "Guaranteed"
    if workload.kind in ("StatefulSet", "Pod") or workload.claims or workload.claim_templates:
        return "stateful"
    critical = any((spec.priority or 0) >= _SYSTEM_PRIORITY for spec in specs)
    if critical or workload.per_node or workload.namespace == "kube-system":
        return "system-critical"
    if workload.autoscaler and any(t.resource == "memory" for t in workload.autoscaler.targets):
        return "autoscaled on memory"
    return "sized at pod level" if workload.template.pod_requests else None


def _lowest_request(workload: Workload, limit_bytes: float, ranges: Sequence[LimitRange]) -> float:
    """The least that the namespace's LimitRanges accept under this limit."""
    lowest = 0.0
    for each in ranges:
        if each.namespace != workload.namespace or each.applies_to not in ("Container", "Pod"):
            continue
        # What holds for each of a pod's containers holds for their sum too.
        ratio = each.max_limit_request_ratio.get(MEMORY)
        lowest = max(lowest, each.minimum.get(MEMORY, 0), limit_bytes / ratio if ratio else 0)
    return lowest


def exemptions(cluster: Cluster) -> Counter[str]:
    return Counter(reason for each in cluster.workloads if (reason := _exemption(each)))


def _bursts_of(
    usage: Matrix, rows: Ints, top: Floats, replicas: Floats, node_bytes: float
) -> _Bursts:
    """`usage` is the history to judge from. A container with none keeps its request."""
    base, deviation = top.copy(), np.zeros(len(top))
    for index, row in enumerate(rows):
        if len(sampled := usage[row][usage[row] >= 0]):
            base[index] = min(_MARGIN * sampled.mean(dtype=np.float64), top[index])
            deviation[index] = sampled.std(dtype=np.float64)
    burst = top - base
    fleet_burst = burst * replicas
    widest = np.argsort(-fleet_burst, kind="stable")[:_MAX_CORRELATED]
    weights = fleet_burst[widest] * fleet_burst.sum() / max(fleet_burst[widest].sum(), 1)
    others = _standardised(usage[rows[widest]])
    correlated = np.zeros(len(rows))
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        correlation = np.maximum(_standardised(usage[rows[block]]) @ others.T, 0)
        correlation[np.arange(len(rows))[block, None] == widest] = 0
        correlated[block] = correlation**2 @ weights
    nearby = min(1.0, _NEIGHBOURHOOD_NODES * node_bytes / max(float(top @ replicas), 1))
    share_of_node = np.minimum((fleet_burst + nearby * correlated) / node_bytes, 1)
    deviation = np.clip(deviation, _LEAST_DEVIATION * burst, burst / 2)
    return _Bursts(top, base, np.sqrt(deviation * burst * share_of_node))


def _standardised(usage: Matrix) -> Matrix:
    """Rows of mean 0 and length 1, whose products are correlations."""
    sampled = usage >= 0
    mean = (usage * sampled).sum(axis=1, keepdims=True) / np.maximum(sampled.sum(axis=1), 1)[
        :, None
    ]
    centred = (usage - mean.astype(np.float32)) * sampled / np.float32(MIB)
    return np.asarray(centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-3))


def _with_requests(
    advice: Sequence[Recommendation], requests: dict[tuple[str, str], float]
) -> list[Recommendation]:
    """The advice with pooled requests. Limits stay as they are."""
    pooled = []
    for each in advice:
        request = math.ceil(requests.get((each.workload, each.container), 0) / MIB) * MIB
        if 0 < request < (each.memory_request_bytes or 0):
            reason = (
                f"{each.reason}; memory is overcommitted, so its request counts on its neighbours"
            )
            each = dataclasses.replace(
                each, memory_request_bytes=request, memory_overrun_risk=None, reason=reason
            )
        pooled.append(each)
    return pooled


class _Containers:
    """The containers that have usage, with the pods that they make up."""

    def __init__(
        self, cluster: Cluster, history: History, advice: Sequence[Recommendation]
    ) -> None:
        advised = {
            (e.workload, e.container): e.least_memory_request_bytes or 0
            for e in advice
            if e.memory_request_bytes is not None
        }
        resizer, known = Resizer(advice), history.aligned.rows
        self.keys: list[tuple[str, str]] = []
        #: The least that each may request.
        self.floors: list[float] = []
        columns: list[tuple[int, int, int, bool]] = []
        pods: list[tuple[int, int, int]] = []
        for workload in cluster.workloads:
            spec = resizer.spec(workload.key, workload.template)
            if workload.per_node or not workload.replicas:
                continue
            eligible, unknown_bytes = _exemption(workload) is None, 0
            for container in (each for each in spec.containers if each.role != "init"):
                key, request = (workload.key, container.name), container.requests.get(MEMORY, 0)
                if key in known:
                    self.keys.append(key)
                    limit = container.limits.get(MEMORY, request)
                    allowed = _lowest_request(workload, limit, cluster.limit_ranges)
                    self.floors.append(max(allowed, advised.get(key, 0), _MIN_REQUEST_BYTES))
                    columns.append((known[key], len(pods), request, eligible and key in advised))
                else:
                    unknown_bytes += request
            pods.append((spec.requests().get(CPU, 0), unknown_bytes, workload.replicas))
        table, by_pod = (
            np.array(columns, float).reshape(-1, 4),
            np.array(pods, float).reshape(-1, 3),
        )
        self.rows, self.pod = int32s(table[:, 0]), int32s(table[:, 1])
        self.request, self.eligible = table[:, 2], table[:, 3] > 0
        self.pod_cpu, self.pod_unknown_bytes, self.pod_replicas = by_pod.T


def small_node(layout: Layout) -> Amounts | None:
    """None if memory is not limited, so that there is nothing to overcommit."""
    nodes = sorted(
        (node.allocatable for node in layout.nodes), key=lambda each: each.get(MEMORY, 0)
    )
    remaining = _SMALL_NODE_SHARE * sum(each.get(MEMORY, 0) for each in nodes)
    for node in nodes:
        remaining -= node.get(MEMORY, 0)
        if remaining < 0:
            return node if node[MEMORY] < UNLIMITED else None
    return None


def overcommit_memory(
    cluster: Cluster,
    history: History,
    advice: list[Recommendation],
    node: Amounts,
    risk: float,
    seed: int,
    newest_day: int = 0,
) -> Overcommit:
    """Fit the rule to the older days, and apply the least safety factor that holds on the newer.

    Nothing newer than `newest_day` is used.
    """
    containers, aligned = _Containers(cluster, history, advice), history.aligned
    days = min(history.sizing.history_days, history.days - newest_day)
    if days < _MIN_DAYS or not containers.eligible.any():
        return Overcommit(advice)
    test_days = days // 2

    def bursts(newest: int, count: int, top: Floats) -> _Bursts:
        usage = aligned.memory_bytes[:, aligned.steps(newest, count)]
        replicas = containers.pod_replicas[containers.pod]
        return _bursts_of(usage, containers.rows, top, replicas, node[MEMORY])

    older = aligned.memory_bytes[:, aligned.steps(newest_day + test_days, days - test_days)]
    peaks = older.max(axis=1)[containers.rows].astype(np.float64)
    older_top = np.where(containers.eligible & (peaks > 0), peaks * _MARGIN, containers.request)
    fitted = bursts(newest_day + test_days, days - test_days, older_top)
    whole = bursts(newest_day, days, containers.request)
    trials = _Trials(containers, history, node, newest_day, seed)
    # What overruns even with no overcommit is the advice's own risk. No factor would remove it.
    allowed = max(risk, trials.over_share(older_top, test_days)[0])

    def final(factor: float) -> Floats:
        pooled = np.clip(whole.requests(factor), containers.floors, whole.top)
        return np.where(containers.eligible, pooled, whole.top)

    def tested(factor: float) -> Overcommit | None:
        requests = np.where(containers.eligible, fitted.requests(factor), older_top)
        share, node_days = trials.over_share(requests, test_days)
        if share > allowed or not node_days:
            return None
        pooled = dict(zip(containers.keys, final(factor).tolist(), strict=True))
        return Overcommit(_with_requests(advice, pooled), round(factor, 3), share, node_days)

    usual = _USUAL_SAFETY * (_USUAL_RISK / risk) ** _RISK_EXPONENT
    if (best := tested(usual)) is None:
        return next(filter(None, (tested(usual * up) for up in _STEPS_UP)), Overcommit(advice))
    for factor in (usual * step for step in _STEPS_DOWN):
        came_close, _ = trials.over_share(final(factor), days, _NEARLY_FULL)
        if came_close or (lower := tested(factor)) is None:
            break
        best = lower
    return best


class _Trials:
    """The same random orders of arrival for every safety_factor, placed by first fit."""

    def __init__(
        self,
        containers: _Containers,
        history: History,
        node: Amounts,
        newest_day: int,
        seed: int,
    ) -> None:
        self._containers, self._aligned, self._newest_day = containers, history.aligned, newest_day
        self._node = Node("", node)
        random = np.random.default_rng(seed)
        replicas = containers.pod_replicas.astype(np.int64)
        self._streams = []
        for trial in range(_TRIALS):
            order = random.permutation(len(replicas))
            stream = np.repeat(order, np.minimum(replicas[order], _MAX_PODS // 10))[:_MAX_PODS]
            # In every other trial a workload's replicas arrive together, and so share nodes.
            self._streams.append(int32s(random.permutation(stream) if trial % 2 else stream))

    def over_share(self, requests: Floats, days: int, full: float = 1) -> tuple[float, int]:
        """Over the newest `days`, the share of node-days above `full` of the node's memory in the
        worse of the two kinds of trial, and the node-days in all.
        """
        pods = self._containers
        memory = pods.pod_unknown_bytes + np.bincount(pods.pod, requests, len(pods.pod_cpu))
        demands = Demands(cpu=pods.pod_cpu, memory=memory.round(), gpus=np.zeros(len(memory)))
        empty = ClusterState([self._node] * max(map(len, self._streams)), demands)
        counts = np.array([self._run(empty.copy(), stream, days, full) for stream in self._streams])
        shares = [
            over.sum() / max(total.sum(), 1) for over, total in (counts[::2].T, counts[1::2].T)
        ]
        worst = max(shares) if (pods.pod_replicas > 1).any() else np.mean(shares)
        return float(worst), int(counts[:, 1].sum())

    def _run(self, state: ClusterState, stream: Ints, days: int, full: float) -> tuple[int, int]:
        pods, aligned, newest_day = self._containers, self._aligned, self._newest_day
        nodes = state.first_fit(state.size_of[stream])
        stream, nodes = stream[nodes != NO_NODE], nodes[nodes != NO_NODE]
        if not len(nodes):
            return 0, 0
        first, last = (np.searchsorted(pods.pod, stream, side) for side in ("left", "right"))
        members = np.repeat(first - np.cumsum(last - first) + last - first, last - first)
        rows = pods.rows[members + np.arange(len(members))]
        unknown = np.bincount(nodes, pods.pod_unknown_bytes[stream]).astype(np.float64)
        steps, homes = aligned.steps(newest_day, days), np.repeat(nodes, last - first)
        totals = node_usage(aligned.memory_bytes, steps, rows, homes, unknown)
        peaks = totals.reshape(len(unknown), days, -1).max(axis=2)
        return int((peaks > full * self._node.allocatable[MEMORY]).sum()), peaks.size
