"""`tonnage place`: run the scheduler's queue, and answer the questions about the outcome."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from tonnage.engine.filter import INFEASIBLE
from tonnage.engine.ledger import CPU_ROW, MEMORY_ROW, NO_NODE
from tonnage.errors import InputError
from tonnage.model.cluster import Cluster
from tonnage.model.gpus import cards_held, physical_gpus
from tonnage.model.pod import Pod
from tonnage.model.replicas import new_replicas
from tonnage.model.resources import Allocated
from tonnage.model.result import Result, Skipped
from tonnage.model.scheduler_profile import SchedulerProfile
from tonnage.scheduling import caveats
from tonnage.scheduling.explain import MAX_ADVISED_GROUPS, Pending, explain_pending
from tonnage.scheduling.failover import Loss, Survival, check_survival
from tonnage.scheduling.headroom import Headroom, headroom_of
from tonnage.scheduling.queue import Decision, run_queue
from tonnage.scheduling.snapshot import ClusterSnapshot
from tonnage.scheduling.what_if import BlockedEviction, Changes, Situation, apply_changes

Order = Literal["queue", "input"]

#: Pods times nodes. Each pair takes about 100 bytes of memory.
MAX_EXPLAINED_SCORES = 20_000_000


class Placement(msgspec.Struct, frozen=True, gc=False):
    """Where one pod went, or why it did not."""

    pod: str
    node: str | None
    victims: list[str]
    #: kube-scheduler's sentence, where the pod fitted on no node as things stood.
    message: str | None
    feasible: list[str] | UnsetType = UNSET
    scores: dict[str, int] | UnsetType = UNSET


@dataclass(frozen=True)
class ProfileOutcome:
    """The totals of one scheduler profile."""

    profile: str
    placed: int
    pending: int
    evicted: int
    nodes_in_use: int
    allocated: Allocated


@dataclass(frozen=True)
class PlaceResult(Result):
    """The answer of `tonnage place`."""

    scheduler_version: str
    nodes: int
    outcome: ProfileOutcome
    placements: list[Placement]
    #: Pods that failed in their turn, and fit once later pods had been placed or evicted.
    retried: list[Placement]
    pending: list[Pending]
    blocked: list[BlockedEviction]
    headroom: list[Headroom]
    survival: list[Survival]
    profiles: list[ProfileOutcome]
    unmodelled: list[caveats.Unmodelled]
    notes: list[str]
    skipped: list[Skipped]


@dataclass(frozen=True)
class Questions:
    """What is asked of `place`, beyond where the pods go."""

    order: Order = "queue"
    explain: bool = False
    headroom: bool = False
    losses: Sequence[Loss] = ()
    compared: Mapping[str, SchedulerProfile] = field(default_factory=dict)


class _Run:
    """One profile's pass over the pods that have no node."""

    def __init__(
        self,
        cluster: Cluster,
        situation: Situation,
        profile: SchedulerProfile,
        questions: Questions,
        probes: Sequence[Pod] = (),
    ) -> None:
        pods = situation.pods
        self.snapshot = snapshot = ClusterSnapshot(
            cluster, situation.nodes, [*pods, *probes], profile
        )
        waiting = [index for index, pod in enumerate(pods) if pod.node is None]
        if questions.order == "queue":
            waiting = snapshot.in_queue_order(waiting)
        suspects = (at for at in waiting if pods[at].gang or pods[at].spec.scheduling_gates)
        held = {pod: why for pod in suspects if (why := _why_held(pods[pod], situation))}
        queue = [pod for pod in waiting if pod not in held] if held else waiting
        if questions.explain and len(queue) * len(situation.nodes) > MAX_EXPLAINED_SCORES:
            size = f"{len(queue):,} pods on {len(situation.nodes):,} nodes"
            raise InputError(f"{size} make over {MAX_EXPLAINED_SCORES:,} scores", "--explain")
        self.decisions = run_queue(snapshot, queue, explain=questions.explain)
        failed = {each.pod: each.message or "" for each in self.decisions if each.node == NO_NODE}
        left = set(snapshot.schedule_with_retries(list(failed)))
        self.retried = [Decision(p, int(snapshot.node_of[p])) for p in failed if p not in left]
        self.messages = {pod: message for pod, message in failed.items() if pod in left}
        self.messages |= held
        self.decisions += [Decision(pod, NO_NODE, message=why) for pod, why in held.items()]
        self.held, self._waiting = held.keys(), waiting

    def outcome(self, name: str) -> ProfileOutcome:
        return ProfileOutcome(
            name,
            placed=int((self.snapshot.node_of[self._waiting] != NO_NODE).sum()),
            pending=len(self.messages),
            evicted=sum([len(each.victims) for each in self.decisions if each.victims]),
            nodes_in_use=_nodes_in_use(self.snapshot),
            allocated=_allocated(self.snapshot),
        )


def place_pods(cluster: Cluster, changes: Changes, questions: Questions) -> PlaceResult:
    # 1. Apply the user's changes to the nodes and pods.
    situation = apply_changes(cluster, changes)

    # 2. Schedule the pods that have no node.
    profile = caveats.cluster_profile(cluster)
    probes = _probes(cluster) if questions.headroom else []
    run = _Run(cluster, situation, profile, questions, probes)
    snapshot, outcome = run.snapshot, run.outcome("cluster")

    # 3. Explain those that stay pending, and try the other profiles.
    pending = explain_pending(snapshot, run.messages, run.held)
    others = [
        _Run(cluster, situation, other, Questions(questions.order)).outcome(name)
        for name, other in questions.compared.items()
    ]

    # 4. Report, with the headroom and the losses that were asked about.
    tried = [snapshot.pods[decision.pod] for decision in run.decisions] + probes
    judged = snapshot.pods if questions.losses else tried
    quotas = caveats.quota_caveats(cluster, tried)
    notes = [*situation.notes, caveats.sampling_note(profile, len(situation.nodes))]
    if len(pending) > MAX_ADVISED_GROUPS:
        notes.append(f"Only the first {MAX_ADVISED_GROUPS} groups of pending pods have advice.")
    first_probe = len(situation.pods)
    return PlaceResult(
        str(cluster.version),
        len(situation.nodes),
        outcome,
        _placements(snapshot, run.decisions, questions.explain),
        _placements(snapshot, run.retried, explain=False),
        pending,
        situation.blocked,
        headroom_of(snapshot, range(first_probe, len(snapshot.pods))),
        [check_survival(snapshot, loss) for loss in questions.losses],
        [outcome, *others] if others else [],
        caveats.unmodelled(cluster, profile, judged) + quotas,
        [note for note in notes if note],
        cluster.skipped + situation.skipped,
    )


def _why_held(pod: Pod, situation: Situation) -> str | None:
    """Why the scheduler does not get to see it."""
    if gates := pod.spec.scheduling_gates:
        return f"waiting for scheduling gates: [{' '.join(gates)}]"
    return situation.held.get(pod.gang)


def _probes(cluster: Cluster) -> list[Pod]:
    scalable = [
        workload
        for workload in cluster.workloads
        if workload.platform == "kubernetes" and not workload.per_node
    ]
    return [replace(new_replicas(workload, 1)[0], gang="") for workload in scalable]


def _placements(
    snapshot: ClusterSnapshot, decisions: Sequence[Decision], explain: bool
) -> list[Placement]:
    pods, names = snapshot.pods, [node.name for node in snapshot.nodes]
    placements = [
        Placement(
            pods[each.pod].key,
            None if each.node == NO_NODE else names[each.node],
            sorted([pods[victim].key for victim in each.victims]) if each.victims else [],
            each.message,
        )
        for each in decisions
    ]
    if not explain:
        return placements
    return [_with_scores(*pair, names) for pair in zip(placements, decisions, strict=True)]


def _with_scores(placement: Placement, decision: Decision, names: Sequence[str]) -> Placement:
    totals = np.zeros(0) if decision.totals is None else decision.totals
    feasible = np.flatnonzero(totals != INFEASIBLE).tolist()
    scores = dict(sorted((names[node], int(totals[node])) for node in feasible))
    return replace(placement, feasible=list(scores), scores=scores)


def _allocated(snapshot: ClusterSnapshot) -> Allocated:
    state = snapshot.state
    requested, capacity = (
        state.requested.sum(axis=1).tolist(),
        state.allocatable.sum(axis=1).tolist(),
    )
    cards = {n: count for n, node in enumerate(snapshot.nodes) if (count := physical_gpus(node))}
    held = sum(
        cards_held(snapshot.pods[pod], snapshot.nodes[node])
        for node in cards
        for pod in snapshot.pods_on(node)
    )
    pairs = [(requested[row], capacity[row]) for row in (CPU_ROW, MEMORY_ROW)]
    return Allocated.of([*pairs, (held, sum(cards.values()))])


def _nodes_in_use(snapshot: ClusterSnapshot) -> int:
    """How many nodes run more than their daemons."""
    nodes = snapshot.node_of[snapshot.ordinary_pods()]
    return len(np.unique(nodes[nodes != NO_NODE]))
