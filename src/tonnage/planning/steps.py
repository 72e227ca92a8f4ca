"""Everything to do, in an order in which each step has room.

The order is found by carrying the steps out on a snapshot of today's cluster: rolling updates with
their surge, and then the drains.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from tonnage.engine.ledger import NO_NODE
from tonnage.model.constraints import Taint
from tonnage.model.node import Node
from tonnage.model.nouns import NOUNS
from tonnage.model.recommendation import Recommendation
from tonnage.model.resources import UNLIMITED
from tonnage.model.wording import counted, some
from tonnage.model.workload import Workload, nouns_of
from tonnage.planning.availability import Availability
from tonnage.planning.consolidation import drain_and_remove
from tonnage.planning.node_layout import Layout
from tonnage.planning.pod_demand import Demand
from tonnage.planning.resizing import Resizer, changes_something, old_and_new
from tonnage.planning.rollout import Rollouts
from tonnage.planning.safeguards import foreign_nodes
from tonnage.scheduling.pods import missing_daemons
from tonnage.scheduling.snapshot import ClusterSnapshot


class Step(msgspec.Struct, frozen=True, omit_defaults=True):
    """One thing to do. Each is finished before the next."""

    action: Literal["add-node", "resize", "evict", "cordon", "uncordon", "drain", "remove-node"]
    description: str
    node: str | None = None
    nodes: list[str] | None = None
    workload: str | None = None
    pod: str | None = None
    #: Whether a resize has to wait for the others, or for the cordon.
    deferred: bool = False
    #: The old pod to evict if the rollout's first new pod stays pending.
    evict: str | None = None
    #: What a new node is. `allocatable` has CPU in millicores, and the rest in whole units.
    pool: str | None = None
    node_type: str | None = None
    zone: str | None = None
    labels: dict[str, str] | None = None
    taints: list[Taint] | None = None
    allocatable: dict[str, int] | None = None


@dataclass
class Sequencing:
    """The order of the resizes, and what found no room in any order."""

    #: Workloads. The nodes that go are cordoned before the one at `cordon_at`.
    order: list[str] = field(default_factory=list)
    cordon_at: int = 0
    deferred: set[str] = field(default_factory=set)
    #: By workload, the pod whose eviction lets its rollout begin.
    evictions: dict[str, str] = field(default_factory=dict)
    #: With the reasons.
    stuck_workloads: dict[str, str] = field(default_factory=dict)
    stuck_nodes: dict[str, str] = field(default_factory=dict)
    #: The keys of the pods that wait today, and would still wait after the last step.
    still_waiting: list[str] = field(default_factory=list)

    @property
    def works(self) -> bool:
        return not (self.stuck_workloads or self.stuck_nodes)


def in_stages(advice: Iterable[Recommendation]) -> list[str]:
    """The workloads that change: increases first, then less CPU, and less memory last."""
    stages: dict[str, int] = {}
    for each in filter(changes_something, advice):
        lowered = [
            old is not None and new is not None and new < old for old, new in old_and_new(each)
        ]
        stage = 2 if any(lowered[2:]) else int(any(lowered))
        stages[each.workload] = max(stage, stages.get(each.workload, 0))
    return sorted(stages, key=stages.__getitem__)


def sequence(
    today: Demand,
    layout: Layout,
    advice: Sequence[Recommendation],
    blocking: Collection[str],
    *,
    surge: bool,
) -> Sequencing:
    """`blocking` are the workloads that would stop a drain if they landed on a node that goes."""
    resized = in_stages(advice)
    if not (resized and today.cluster.nodes):
        return Sequencing(resized, len(resized))
    running = {pod.key for pod in today.pods if pod.node}
    evicted = [each for each in layout.unplaced if each.pod in running and each.workload in resized]
    stuck = {e.workload: f"there is no room for its new size: {e.reason}" for e in evicted}
    stuck |= {
        key: f"at its new size, {why}" for key, why in layout.parted.items() if key in resized
    }
    if stuck:
        return Sequencing(resized, len(resized), stuck_workloads=stuck)
    trial = _Trial(today, layout, Resizer(advice), resized, blocking, surge)
    late = [each for each in resized if each in blocking] if layout.removals else []
    found = trial.run(late, cordon_first=False)
    if found.stuck_nodes and not found.stuck_workloads:
        # Rollouts spread pods over every node, which can leave gaps too small to drain into.
        other = trial.run([], cordon_first=True)
        return other if other.works else found
    return found


def steps_of(today: Demand, layout: Layout, sequencing: Sequencing) -> list[Step]:
    nodes = {node.name: node for node in today.cluster.nodes}
    nouns = nouns_of(today.cluster.workloads)
    dead = [nodes[each.node] for each in layout.removals if nodes[each.node].ailment]
    going = [each for each in layout.removals if not nodes[each.node].ailment]
    steps = [_addition(node) for node in layout.nodes if node.made_from]
    steps.sort(key=lambda each: each.pool or "")
    steps += [Step("remove-node", f"Remove {n.name}, which is {n.ailment}", n.name) for n in dead]
    resizes = resize_steps(sequencing)
    steps += resizes[: sequencing.cordon_at]
    if names := [each.node for each in going]:
        verb = (
            f"Set {some(names)} to DRAINING" if nouns is NOUNS["ecs"] else f"Cordon {some(names)}"
        )
        text = f"{verb}, so that no {nouns.pod} moves twice"
        steps.append(Step("cordon", text, nodes=names))
    steps += resizes[sequencing.cordon_at :]
    steps += [
        Step("evict", f"Evict {pod}, so that {waiting} can take its room", pod=pod)
        for pod, waiting in layout.evictions.items()
    ]
    existing = {pod.key for pod in today.cluster.pods}
    for each in going:
        pods = counted(sum(move.pod in existing for move in each.moves), nouns.pod)
        steps.append(Step("drain", f"Drain {each.node}, which moves {pods}", each.node))
        steps.append(Step("remove-node", f"Remove {each.node}", each.node))
    return list(_keeping_platforms(steps, today, layout))


def resize_steps(sequencing: Sequencing) -> list[Step]:
    return [_resize(key, sequencing) for key in sequencing.order]


def _resize(key: str, sequencing: Sequencing) -> Step:
    text, evict = f"Resize {key}, and wait for its rollout", sequencing.evictions.get(key)
    if evict:
        text += f". Its extra pod has no room, so evict {evict} once that is pending"
    return Step("resize", text, workload=key, deferred=key in sequencing.deferred, evict=evict)


def _addition(node: Node) -> Step:
    pool = node.made_from.pool if node.made_from else ""
    return Step(
        "add-node",
        f"Add {node.name}, of type {node.type_name} in {node.zone}, to the pool {pool}",
        node.name,
        pool=pool,
        node_type=node.type_name,
        zone=node.zone,
        labels=dict(node.labels),
        taints=list(node.taints),
        allocatable={name: each for name, each in node.allocatable.items() if each < UNLIMITED},
    )


def _keeping_platforms(steps: Sequence[Step], today: Demand, layout: Layout) -> Iterator[Step]:
    """Cordon the nodes of another system or architecture while pods start that could take them."""
    added = [node for node in layout.nodes if node.made_from]
    foreign = foreign_nodes(today.pods, [*today.cluster.nodes, *added])
    if not foreign:
        yield from steps
        return
    workloads = {pod.key: pod.workload for pod in layout.pods}
    moving = {each.node: {workloads.get(m.pod, "") for m in each.moves} for each in layout.removals}
    cordoned: set[str] = set()
    gone: set[str] = set()
    for step in [*steps, None]:
        wanted: set[str] = set()
        if step is not None and step.action in ("resize", "drain"):
            starting = [step.workload or ""] if step.workload else moving[step.node or ""]
            wanted = wanted.union(*(foreign.get(each, ()) for each in starting)) - gone
        elif step is not None:
            gone.update(step.nodes or ([step.node] if step.action == "remove-node" else ()))  # type: ignore[list-item]
            wanted = cordoned = cordoned - gone
        if names := sorted(cordoned - wanted):
            yield Step("uncordon", f"Uncordon {some(names)}", nodes=names)
        if names := sorted(wanted - cordoned):
            why = "the next pods do not select their own system or architecture"
            yield Step("cordon", f"Cordon {some(names)} for now: {why}", nodes=names)
        cordoned = wanted
        if step is not None:
            yield step


class _Trial:
    """Today's cluster with the new nodes, and a resized copy of every pod that changes."""

    def __init__(
        self,
        today: Demand,
        layout: Layout,
        resizer: Resizer,
        resized: Sequence[str],
        blocking: Collection[str],
        surge: bool,
    ) -> None:
        cluster, added = today.cluster, [node for node in layout.nodes if node.made_from]
        existing = {pod.key for pod in cluster.pods}
        pods = [pod for pod in today.pods if pod.key in existing or pod.per_node]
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
        self._going = [self._snapshot.node_index.position[each.node] for each in layout.removals]
        self._workloads: Mapping[str, Workload] = {each.key: each for each in cluster.workloads}
        self._resized, self._blocking = resized, blocking
        self._rollouts = Rollouts(self._snapshot, surge=surge)

    def run(self, late: Sequence[str], *, cordon_first: bool) -> Sequencing:
        snapshot, found = self._snapshot, Sequencing()
        dead = [node for node in self._going if snapshot.nodes[node].ailment]
        going = [node for node in self._going if node not in dead]
        with snapshot.fork():
            snapshot.drain(dead)
            snapshot.schedule_with_retries(self._waiting)
            if cordon_first:
                snapshot.mark_down(going)
            stuck = self._roll_out([each for each in self._resized if each not in late], found)
            first_deferred = len(found.order)
            if late:
                snapshot.mark_down(going)
            stuck += late
            while stuck:
                again = self._roll_out(stuck, found)
                if len(again) == len(stuck):
                    again = self._roll_out(stuck, found, evicting=True)
                if len(again) == len(stuck):
                    break
                stuck = again
            found.deferred = set(found.order[first_deferred:])
            found.stuck_workloads = {each: found.stuck_workloads[each] for each in stuck}
            found.cordon_at = 0 if cordon_first else first_deferred if late else len(found.order)
            snapshot.mark_down(going)
            for node in going:
                if left := drain_and_remove(snapshot, node):
                    pod, why = snapshot.pods[left[0]].key, snapshot.commonest_reason(left[0])
                    noun = snapshot.words.units.node
                    reason = f"after the rollouts, {pod} fits on no other {noun}: {why}"
                    found.stuck_nodes[snapshot.nodes[node].name] = reason
                    # It will stay, so its room serves the drains that follow.
                    snapshot.restore_nodes([node])
                    snapshot.move(left, node)
            waiting = snapshot.schedule_with_retries(self._waiting_beside("", set(found.order)))
            found.still_waiting = [snapshot.pods[pod].key for pod in waiting]
        return found

    def _roll_out(
        self, workloads: Sequence[str], found: Sequencing, *, evicting: bool = False
    ) -> list[str]:
        """Each in turn. Returns those that would stall, which stay as they were.

        With `evicting`, the first that one eviction would get going is given that eviction.
        """
        snapshot, stuck, rolled = self._snapshot, [], set(found.order)
        frees_room = self._rollouts.frees_room
        for key in workloads:
            workload, pairs = self._workloads[key], self._pairs.get(key, [])
            running = [old for old, _ in pairs if snapshot.node_of[old] != NO_NODE]
            # A pod that was waiting may by now be another, of a name that is not known.
            useful = (old for old in running if snapshot.pods[old].node and frees_room(old))
            evicts = evicting and len(running) > 1 and key not in self._blocking
            victim = next(useful, None) if evicts else None
            with snapshot.fork() as fork:
                if workload.per_node:
                    reason = self._update_daemons(workload)
                else:
                    waiting = self._waiting_beside(key, rolled)
                    old, new = [pod for pod, _ in pairs], [pod for _, pod in pairs]
                    reason = self._rollouts.update(workload, old, new, waiting, victim)
                reason = reason and f"its rollout would stall: {reason}"
                if not reason and (lost := self._availability.lost_partner(running)):
                    reason = f"in its rollout, {lost}"
                if reason:
                    found.stuck_workloads[key] = reason
                    stuck.append(key)
                    continue
                fork.commit()
            found.order.append(key)
            rolled.add(key)
            if victim is not None:
                found.evictions[key], evicting = snapshot.pods[victim].key, False
        return stuck

    def _waiting_beside(self, workload: str, rolled: Collection[str]) -> list[int]:
        """The pending pods of other workloads, at their new size if they have been rolled out."""
        snapshot, waiting = self._snapshot, []
        for pod in self._waiting:
            if (owner := snapshot.pods[pod].workload) != workload:
                waiting.append(self._successors[pod] if owner in rolled else pod)
        return [pod for pod in waiting if snapshot.node_of[pod] == NO_NODE]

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
