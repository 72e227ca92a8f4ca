"""Everything to do, in an order in which each step has room. Rehearsals find that order."""

import contextlib
import functools
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from tonnage import progress
from tonnage.model.constraints import Taint
from tonnage.model.node import Node
from tonnage.model.nouns import NOUNS
from tonnage.model.recommendation import Recommendation
from tonnage.model.resources import UNLIMITED
from tonnage.model.wording import counted, some
from tonnage.model.workload import nouns_of
from tonnage.planning.node_layout import Layout
from tonnage.planning.pod_demand import Demand
from tonnage.planning.rehearsal import Rehearsal
from tonnage.planning.resizing import Resizer, changes_something, old_and_new
from tonnage.planning.safeguards import foreign_nodes
from tonnage.scheduling.snapshot import Fork

#: How many other outcomes of the races an order must survive, where the cluster is small enough.
_RACES, _MAX_PODS_FOR_RACES = 4, 5000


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
    #: The keys of the pods that wait today or are evicted, and would wait after the last step.
    still_waiting: list[str] = field(default_factory=list)
    #: The same where the races go best.
    waiting_at_best: list[str] = field(default_factory=list)

    @property
    def works(self) -> bool:
        return not (self.stuck_workloads or self.stuck_nodes)


def in_stages(advice: Iterable[Recommendation]) -> list[str]:
    """The workloads that change: increases first, then less CPU, and less memory last."""
    stages = _stages(advice)
    return sorted(stages, key=stages.__getitem__)


def _stages(advice: Iterable[Recommendation]) -> dict[str, int]:
    stages: dict[str, int] = {}
    for each in filter(changes_something, advice):
        lowered = [
            old is not None and new is not None and new < old for old, new in old_and_new(each)
        ]
        stage = 2 if any(lowered[2:]) else int(any(lowered))
        stages[each.workload] = max(stage, stages.get(each.workload, 0))
    return stages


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
    rehearsal = functools.partial(Rehearsal, today, layout, Resizer(advice), resized, surge)
    late = [each for each in resized if each in blocking] if layout.drains else []
    rehearsals, stages = [rehearsal()], _stages(advice)

    def tried(order: Sequence[str], late: Sequence[str], *, cordon_first: bool) -> Sequencing:
        found = _order(rehearsals, order, late, blocking, cordon_first=cordon_first)
        is_tight = rehearsals[0].has_pending_pods or found.deferred - set(late)
        if is_tight and len(rehearsals) == 1 and len(today.pods) <= _MAX_PODS_FOR_RACES:
            # Where room is short, an order must not rest on who wins the races.
            rehearsals.extend(map(rehearsal, range(_RACES)))
            return _order(rehearsals, order, late, blocking, cordon_first=cordon_first)
        return found

    def after_the_cordon() -> Sequencing:
        order = sorted(rehearsals[0].largest_first(resized), key=stages.__getitem__)
        return tried(order, [], cordon_first=True)

    # Rollouts spread pods over every node, which can leave gaps too small to drain into. That is
    # to be expected where the layout is so full that it needs spares.
    early = after_the_cordon() if layout.uncordoned else None
    if early and early.works:
        return early
    found = tried(resized, late, cordon_first=False)
    if found.stuck_nodes and not found.stuck_workloads:
        early = early or after_the_cordon()
        is_nearer = bool(layout.cordoned) and len(early.stuck_nodes) < len(found.stuck_nodes)
        return early if early.works or (is_nearer and not early.stuck_workloads) else found
    return found


def _order(
    rehearsals: Sequence[Rehearsal],
    resized: Sequence[str],
    late: Sequence[str],
    blocking: Collection[str],
    *,
    cordon_first: bool,
) -> Sequencing:
    """An order that works in all the rehearsals. The `late` workloads wait for the cordon."""
    found = Sequencing()

    def cordon(is_due: object) -> None:
        for each in rehearsals if is_due else ():
            each.cordon()

    with _forks(rehearsals):
        for each in rehearsals:
            each.remove_dead_nodes()
        cordon(cordon_first)
        stuck = _roll_out(rehearsals, [key for key in resized if key not in late], found)
        first_deferred = len(found.order)
        cordon(late)
        stuck += late
        while stuck:
            again = _roll_out(rehearsals, stuck, found)
            if len(again) == len(stuck):
                again = _roll_out(rehearsals, stuck, found, set(stuck).difference(blocking))
            if len(again) == len(stuck):
                break
            stuck = again
        found.deferred = set(found.order[first_deferred:])
        found.stuck_workloads = {each: found.stuck_workloads[each] for each in stuck}
        found.cordon_at = 0 if cordon_first else first_deferred if late else len(found.order)
        cordon(True)
        for each in rehearsals:
            each.evict(set(found.order))
            found.stuck_nodes = each.drain() | found.stuck_nodes
        left = sorted((each.still_waiting(set(found.order)) for each in rehearsals), key=len)
        found.waiting_at_best, found.still_waiting = left[0], left[-1]
    return found


def _roll_out(
    rehearsals: Sequence[Rehearsal],
    workloads: Sequence[str],
    found: Sequencing,
    evictable: Collection[str] = (),
) -> list[str]:
    """Each in turn. Returns those that would stall, which stay as they were.

    The first of the `evictable` that one eviction would get going is given that eviction.
    """
    stuck, rolled = [], set(found.order)
    smooth: Iterable[bool] = [False] * len(workloads)
    if len(rehearsals) == 1 and not evictable:
        smooth = rehearsals[0].roll_out_in_turn(workloads, rolled)
    with progress.task("Rehearsing the rollouts", len(workloads)) as advance:
        for key, is_done in zip(workloads, smooth, strict=True):
            advance(1)
            victim = rehearsals[0].victim(key) if key in evictable else None
            if not is_done and (reason := _roll_out_one(rehearsals, key, rolled, victim)):
                found.stuck_workloads[key] = reason
                stuck.append(key)
                continue
            found.order.append(key)
            rolled.add(key)
            if victim is not None:
                found.evictions[key], evictable = rehearsals[0].key_of(victim), ()
    return stuck


def _roll_out_one(
    rehearsals: Sequence[Rehearsal], key: str, rolled: Collection[str], victim: int | None
) -> str | None:
    """In all the rehearsals or in none. Returns why not."""
    with _forks(rehearsals) as forks:
        reasons = (each.roll_out(key, rolled, victim) for each in rehearsals)
        if reason := next(filter(None, reasons), None):
            return reason
        for fork in forks:
            fork.commit()
    return None


@contextlib.contextmanager
def _forks(rehearsals: Sequence[Rehearsal]) -> Iterator[list[Fork]]:
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(each.fork()) for each in rehearsals]


def steps_of(today: Demand, layout: Layout, sequencing: Sequencing) -> list[Step]:
    nodes = {node.name: node for node in today.cluster.nodes}
    nouns = nouns_of(today.cluster.workloads)
    dead = [nodes[each.node] for each in layout.removals if nodes[each.node].ailment]
    going = [each for each in layout.drains if not nodes[each.node].ailment]
    steps = [_addition(node) for node in layout.nodes if node.made_from]
    steps.sort(key=lambda each: each.pool or "")
    steps += [Step("remove-node", f"Remove {n.name}, which is {n.ailment}", n.name) for n in dead]
    resizes = resize_steps(sequencing)
    steps += resizes[: sequencing.cordon_at]
    if names := list(dict.fromkeys([*(each.node for each in going), *layout.uncordoned])):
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
        if each.node not in layout.uncordoned:
            steps.append(Step("remove-node", f"Remove {each.node}", each.node))
    if staying := layout.uncordoned:
        text = f"Uncordon {some(staying)}, whose room the plan needs"
        steps.append(Step("uncordon", text, nodes=staying))
    return list(_keeping_platforms(steps, today, layout))


def resize_steps(sequencing: Sequencing) -> list[Step]:
    return [_resize(key, sequencing) for key in sequencing.order]


def resizes_after_a_cordon(steps: Iterable[Step]) -> bool:
    later = itertools.dropwhile(lambda each: each.action != "cordon", steps)
    return any(each.action == "resize" for each in later)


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
    moving = {each.node: {workloads.get(m.pod, "") for m in each.moves} for each in layout.drains}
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
