"""Works through a queue as kube-scheduler does, and records each decision."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from tonnage import progress
from tonnage.engine.kernel import Ints
from tonnage.engine.ledger import NO_NODE
from tonnage.scheduling import messages
from tonnage.scheduling.gangs import NO_GANG
from tonnage.scheduling.interning import int32s
from tonnage.scheduling.snapshot import BATCH_PODS, ClusterSnapshot


class Decision(msgspec.Struct, frozen=True, gc=False):
    """What the scheduler did with one pod."""

    pod: int
    node: int
    victims: tuple[int, ...] = ()
    #: kube-scheduler's sentence, where no node was feasible.
    message: str | None = None
    #: Each node's score or `INFEASIBLE`, if an explanation was asked for.
    totals: Ints | None = None


def decide_failure(snapshot: ClusterSnapshot, pod: int) -> Decision:
    """The decision for a pod that fits on no node as things stand. Nothing is moved."""
    sentence = snapshot.explain(pod)
    if sentence == messages.NO_NODES:
        return Decision(pod, NO_NODE, message=sentence)
    profile = snapshot.profile_of(pod)
    deallocates = profile.deallocates_claims and snapshot.cluster.version.deallocates_claims
    claims = snapshot.pods[pod].spec.device_claims
    has_claims = claims and not any(claim.refusal for claim in claims)
    clauses = [messages.NO_DEALLOCATION if has_claims else messages.NO_CLAIMS] * deallocates
    if deallocates and snapshot.shape_of(pod).volumes.topology.unusable:
        return Decision(pod, NO_NODE, message=f"{sentence} {messages.NO_CLAIM_STATE}")
    if not profile.preemption:
        return Decision(pod, NO_NODE, message=" ".join([sentence, *clauses]))
    why = messages.NEVER_PREEMPTS
    if snapshot.pods[pod].spec.may_preempt and snapshot.nominations.awaited_victims(pod):
        why = messages.AWAITS_VICTIMS
    elif snapshot.pods[pod].spec.may_preempt:
        node, victims, reasons = snapshot.preempt(pod)
        if node != NO_NODE:
            return Decision(pod, node, tuple(victims), sentence)
        why = messages.unavailable(reasons, snapshot.state.resources, snapshot.words)
    clauses.append(f"preemption: {why}")
    return Decision(pod, NO_NODE, message=f"{sentence} {', '.join(clauses)}")


def run_queue(
    snapshot: ClusterSnapshot, queue: Sequence[int], *, explain: bool = False
) -> list[Decision]:
    """Try each pod once. Victims are tried again after all the others."""
    decisions: list[Decision] = []
    with progress.task("Placing pods", len(queue)) as advance:
        while queue:
            first = len(decisions)
            for batch in _run_turns(snapshot, int32s(queue), explain):
                decisions += batch
                advance(len(batch))
            victims = [pod for each in decisions[first:] if each.victims for pod in each.victims]
            # A pod that was being deleted anyway does not come back.
            queue = [victim for victim in victims if not snapshot.pods[victim].terminating]
    return decisions


def _run_turns(snapshot: ClusterSnapshot, queue: Ints, explain: bool) -> Iterator[list[Decision]]:
    for gang, pods in snapshot.gangs.turns(queue):
        if gang == NO_GANG:
            yield from _run(snapshot, pods, explain)
        else:
            yield _run_gang(snapshot, gang, pods, explain)


def _run_gang(snapshot: ClusterSnapshot, gang: int, pods: Ints, explain: bool) -> list[Decision]:
    """If too few of its pods fit, none starts and nothing is evicted."""
    with snapshot.fork() as fork:
        tried = [each for batch in _run(snapshot, pods, explain) for each in batch]
        failed = [each for each in tried if each.node == NO_NODE]
        # One that must be near another may have come before it.
        snapshot.schedule_apart([each.pod for each in failed])
        if snapshot.gangs.has_started(gang, snapshot.node_of):
            fork.commit()
            return [
                replace(each, node=int(snapshot.node_of[each.pod]), message=None)
                if each.node == NO_NODE != snapshot.node_of[each.pod]
                else each
                for each in tried
            ]
    message = failed[0].message if failed else "waiting for the other pods of its gang"
    return [Decision(each.pod, NO_NODE, (), message, each.totals) for each in tried]


def _run(snapshot: ClusterSnapshot, queue: Ints, explain: bool) -> Iterator[list[Decision]]:
    # Until something is placed, pods like one that has just failed fail in the same way.
    failures: dict[tuple[int, int], Decision] = {}
    position = 0
    while position < len(queue):
        pod = int(queue[position])
        totals = snapshot.totals(pod) if explain else None
        alike = snapshot.equivalence_class(pod)
        batch = queue[position : position + (1 if explain else BATCH_PODS)]
        placed = 0 if alike in failures else snapshot.schedule(batch)
        if placed:
            failures.clear()
            pods = batch[:placed]
            bound = list(map(Decision, pods.tolist(), snapshot.node_of[pods].tolist()))
            yield [replace(bound[0], totals=totals)] if explain else bound
            position += placed
            continue
        decision = failures.get(alike) or decide_failure(snapshot, pod)
        if decision.node == NO_NODE and snapshot.pods[pod].nominated:
            failures.clear()  # It may have given up its node.
        elif decision.node == NO_NODE:
            failures[alike] = decision
        else:
            failures.clear()
            snapshot.nominations.evict_for(pod, decision.node, decision.victims)
        yield [replace(decision, pod=pod, totals=totals)]
        position += 1
