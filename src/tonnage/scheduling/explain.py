"""Why a pod is pending, and the smallest changes found that would let it in."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from tonnage.engine import reasons
from tonnage.engine.devices import WHOLE
from tonnage.engine.kernel import Floats
from tonnage.engine.ledger import GPU_ROW, NO_NODE, PODS_ROW
from tonnage.model.gangs import gang_key
from tonnage.model.node import Node
from tonnage.model.pod import Pod, PodSpec
from tonnage.model.resources import CLAIMED, CPU, NVIDIA_GPU, PODS, counts_volumes, is_gpu
from tonnage.model.wording import amount_text, counted, resource_noun, some
from tonnage.scheduling.demands import GPU
from tonnage.scheduling.device_allocator import CANNOT_ALLOCATE, CLAIM_ELSEWHERE, SELECTOR_ERROR
from tonnage.scheduling.eviction import EvictionRules
from tonnage.scheduling.gangs import NO_GANG
from tonnage.scheduling.messages import KUBERNETES_WORDS, Vocabulary, single_reasons
from tonnage.scheduling.snapshot import ClusterSnapshot
from tonnage.scheduling.state import ClusterState

#: Looking for moves takes a moment, so only this many groups get advice.
MAX_ADVISED_GROUPS = 100

_NODES_TRIED = 12
_NEAREST = 3
_NO_NODES_FAULT = {reasons.FEASIBLE, reasons.UNUSABLE_CLAIM, reasons.NOT_NAMED}
_OBSTACLES = {
    reasons.UNSCHEDULABLE: "it is cordoned",
    reasons.PORTS: "a host port that the pod needs is taken",
    reasons.GPU_MODEL: "its GPUs are of another kind",
    reasons.CLAIM_IN_USE: "another pod has the pod's ReadWriteOncePod claim",
    reasons.VOLUME_LIMIT: "it can attach no more volumes",
    reasons.NO_VOLUME: "the pod's claim can get no volume there",
    reasons.NO_STORAGE: "its driver reports too little free storage there",
    reasons.VOLUME_AFFINITY: "the pod's volume cannot be attached there",
    reasons.VOLUME_ZONE: "the pod's volume is in another zone",
    CANNOT_ALLOCATE: "its free devices do not satisfy the pod's claims",
    CLAIM_ELSEWHERE: "the pod shares a claim whose devices are on another node",
    SELECTOR_ERROR: "a selector names an attribute or capacity that some device lacks",
    reasons.SPREAD_LABEL: "it lacks the label that the pod is spread by",
    reasons.SPREAD: "the pod would exceed its maxSkew there",
    reasons.POD_AFFINITY: "no pod that it must be near is there",
    reasons.ANTI_AFFINITY: "the pod's anti-affinity rules it out",
    reasons.EXISTING_ANTI_AFFINITY: "another pod's anti-affinity rules it out",
}


@dataclass(frozen=True)
class NearMiss:
    """A node that a pending pod came close to, and what would have to change."""

    node: str
    #: What the node lacks: CPU in millicores, and other resources in whole units.
    short: dict[str, int]
    change: str


@dataclass(frozen=True)
class PodMove:
    """A running pod, and the node to move it to."""

    pod: str
    from_node: str
    to_node: str


@dataclass(frozen=True)
class Pending:
    """A group of like pods that have no node, and why."""

    workload: str
    pods: list[str]
    #: kube-scheduler's sentence.
    message: str
    #: The smallest changes found that would make one of the pods fit.
    advice: list[str] = field(default_factory=list)
    nearest: list[NearMiss] = field(default_factory=list)
    moves: list[PodMove] = field(default_factory=list)


def explain_pending(
    snapshot: ClusterSnapshot, messages: Mapping[int, str], held: Collection[int] = ()
) -> list[Pending]:
    """`messages` has the sentence of each pod that has no node. Those `held` were not tried."""
    groups: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for pod, message in messages.items():
        own = snapshot.pods[pod]
        # The roles of a gang that does not start all have the same message.
        alike = own.workload, snapshot.equivalence_class(pod)
        groups[(gang_key(own.gang), message) if own.gang else alike].append(pod)
    eviction = EvictionRules(snapshot.cluster) if groups else None
    explained = []

    def may_move(pod: Pod) -> bool:
        return pod.nominated is None and eviction is not None and eviction.may_move(pod)

    for rank, pods in enumerate(groups.values()):
        workload = snapshot.pods[pods[0]].workload
        group = workload, [snapshot.pods[pod].key for pod in pods], messages[pods[0]]
        if eviction is None or pods[0] in held or rank >= MAX_ADVISED_GROUPS:
            explained.append(Pending(*group))
            continue
        gang = int(snapshot.gangs.of_pod[pods[0]])
        if gang != NO_GANG and not snapshot.gangs.has_started(gang, snapshot.node_of):
            explained.append(Pending(*group, *_gang_advice(snapshot, gang, held)))
            continue
        if victims := [
            snapshot.pods[each].key for each in snapshot.nominations.awaited_victims(pods[0])
        ]:
            node = snapshot.pods[pods[0]].nominated
            waits = f"it is nominated for {node}, and waits for {some(victims)} to terminate"
            explained.append(Pending(*group, [waits]))
            continue
        with snapshot.nominations.in_place(pods[0]):
            nearest = near_misses(snapshot, pods[0])
            moves = moves_that_make_room(snapshot, pods[0], may_move)
            advice = _advice(snapshot, pods[0], nearest, moves)
        explained.append(Pending(*group, advice, nearest, moves))
    return explained


def _gang_advice(
    snapshot: ClusterSnapshot, gang: int, held: Collection[int]
) -> tuple[list[str], list[NearMiss]]:
    """How much of it fits, and what stops the next pod."""
    members, minimum = snapshot.gangs.members[gang], snapshot.gangs.minimum[gang]
    waiting = [pod for pod in members if snapshot.node_of[pod] == NO_NODE and pod not in held]
    with snapshot.fork():
        left = snapshot.schedule_apart(waiting)
        fitting = snapshot.gangs.bound(gang, snapshot.node_of)
        nearest = near_misses(snapshot, left[0]) if left else []
        advice = _advice(snapshot, left[0], nearest, []) if left else []
    found = "there is room for" if left else "it has only"
    whole = f"{snapshot.pods[members[0]].gang} starts with {minimum:,} pods or none"
    return [f"{whole}, and {found} {fitting:,}", *advice], nearest


def _advice(
    snapshot: ClusterSnapshot, pod: int, nearest: list[NearMiss], moves: list[PodMove]
) -> list[str]:
    if (snapshot.filter_reasons(pod) == SELECTOR_ERROR).any():
        return [f"{_OBSTACLES[SELECTOR_ERROR]}; test for it with has()"]
    advice = oversized(snapshot.state, snapshot.size_of(pod), snapshot.state.allocatable, "node")
    advice += [miss.change for miss in nearest if miss.short][:1]
    room = [fragmentation(snapshot, pod)]
    if moves:
        listed = some([f"{move.pod} to {move.to_node}" for move in moves])
        pods = counted(len(moves), "pod")
        room.append(f"moving {pods} off {moves[0].from_node} would make room ({listed})")
    if any(room):
        advice.append(": ".join(part for part in room if part))
    return advice + [miss.change for miss in nearest if not miss.short]


def shortfalls(snapshot: ClusterSnapshot, pod: int) -> Floats:
    """[resource, node]: how much more each node would need."""
    request = snapshot.request_of(pod)[:, None]
    return np.where(request > 0, np.maximum(request - snapshot.state.free, 0), 0)


def closest_first(snapshot: ClusterSnapshot, pod: int) -> list[int]:
    """The nodes that lack only resources, by the share of the request that they lack."""
    request = snapshot.request_of(pod)[:, None]
    distance = (shortfalls(snapshot, pod) / np.maximum(request, 1)).sum(axis=0)
    allowed = np.flatnonzero(snapshot.filter_reasons_given_room(pod) == reasons.FEASIBLE)
    return [int(node) for node in allowed[np.argsort(distance[allowed], kind="stable")]]


def near_misses(snapshot: ClusterSnapshot, pod: int) -> list[NearMiss]:
    """Nodes that a smaller request would fit, then one with room for each other obstacle."""
    short = shortfalls(snapshot, pod)
    closest = closest_first(snapshot, pod)[:_NEAREST]
    misses = [_too_small(snapshot, pod, node, short[:, node]) for node in closest]
    refusals = snapshot.filter_reasons_given_room(pod)
    roomy = ~short.any(axis=0) & np.isin(np.arange(len(snapshot.nodes)), snapshot.up_nodes())
    # A later filter means that the node passed all the earlier ones.
    for reason in sorted(set(refusals[roomy].tolist()) - _NO_NODES_FAULT, reverse=True):
        node = snapshot.nodes[int(np.flatnonzero(roomy & (refusals == reason))[0])]
        obstacle = _obstacle(reason, snapshot.pods[pod].spec, node)
        misses.append(NearMiss(node.name, {}, f"{node.name} has room, but {obstacle}"))
    return misses


def oversized(
    state: ClusterState, size: int, room: Floats, among: str, words: Vocabulary = KUBERNETES_WORDS
) -> list[str]:
    """What the size asks for that is not in the `room` [resource, node] of any node."""
    found, gpus = [], state.gpus
    for row, resource in enumerate(state.resources):
        wanted, most = state.request[size, row], room[row].max(initial=0)
        if row == GPU_ROW:
            resource, wanted, most = NVIDIA_GPU, gpus.needed[size], most // WHOLE
        if room.shape[1] and wanted > most:
            noun = words.nouns.get(resource) or resource_noun(resource, wanted)
            named = row == GPU_ROW or counts_volumes(resource) or resource.startswith(CLAIMED)
            name = resource_noun(resource) if named else words.nouns.get(resource, resource)
            asked = f"it asks for {amount_text(resource, wanted)} {noun}"
            over = f"{asked}, and no {among} has over {amount_text(resource, most)}"
            found.append(over if most else f"no {among} offers {name}")
    if not found and room.shape[1] and gpus.share[size].min() > WHOLE:
        found.append("no node states that its GPUs have that much memory")
    # A vendor's resource and the devices can say the same.
    return list(dict.fromkeys(found))


def never_fits(
    state: ClusterState,
    size: int,
    room: Floats,
    words: Vocabulary = KUBERNETES_WORDS,
    beside: str = "",
) -> str:
    """Why no node could hold the size, with `room` [resource, node] as all that a node has."""
    node = words.units.node
    if found := oversized(state, size, room, node, words):
        return "; ".join(found) + beside
    allowed = state.allowed(state.node_class[size])
    if found := oversized(state, size, room[:, allowed], f"{node} that it may use", words):
        return "; ".join(found) + beside
    return f"no {node} that its {words.constraints} allow has room, even when empty"


def _too_small(snapshot: ClusterSnapshot, pod: int, node: int, short: Floats) -> NearMiss:
    name, request = snapshot.nodes[node].name, snapshot.request_of(pod)
    rows = np.flatnonzero(short)
    resources = snapshot.state.resources
    lacking = {resources[row]: int(short[row]) for row in rows if row != GPU_ROW}
    if not lacking:
        return NearMiss(name, {GPU: 1}, f"{name} would need a GPU with room for the pod's share")
    if (
        PODS not in lacking
        and not any(map(counts_volumes, lacking))
        and (short[rows] < request[rows]).all()
    ):
        less = [_less(resource, amount) for resource, amount in lacking.items()]
        return NearMiss(name, lacking, f"fits on {name} with {' and '.join(less)}")
    more = [f"{amount_text(r, n)} more {resource_noun(r, n)}" for r, n in lacking.items()]
    return NearMiss(name, lacking, f"{name} would need {' and '.join(more)}")


def _less(resource: str, amount: int) -> str:
    noun = resource_noun(resource, amount)
    return f"{amount_text(resource, amount)} {'fewer' if noun.startswith('GPU') else 'less'} {noun}"


def _obstacle(reason: int, spec: PodSpec, node: Node) -> str:
    if reason == reasons.TAINTED:
        taints = [
            f"{taint.key}{'=' if taint.value else ''}{taint.value}:{taint.effect}"
            for taint in node.untolerated(spec.tolerations)
        ]
        return f"the pod does not tolerate {', '.join(taints)}"
    if reason == reasons.NODE_AFFINITY:
        unmet = [f"{k}={v}" for k, v in spec.node_selector.items() if node.labels.get(k) != v]
        if unmet:
            return f"it lacks the label {', '.join(unmet)}"
        return "it does not match the pod's node affinity"
    return " and ".join(_OBSTACLES[each] for each in single_reasons(reason))


def moves_that_make_room(
    snapshot: ClusterSnapshot, pod: int, may_move: Callable[[Pod], bool]
) -> list[PodMove]:
    nodes = snapshot.nodes
    return [
        PodMove(snapshot.pods[other].key, nodes[snapshot.node_of[other]].name, nodes[target].name)
        for other, target in room_for(snapshot, pod, may_move).items()
    ]


def room_for(
    snapshot: ClusterSnapshot, pod: int, may_move: Callable[[Pod], bool]
) -> dict[int, int]:
    """The fewest pods found to move off any one node, and where each goes. None stays moved."""
    request, capacity = snapshot.request_of(pod), snapshot.state.allocatable
    nodes = (n for n in closest_first(snapshot, pod) if (capacity[:, n] >= request).all())
    options = [_moves_off(snapshot, pod, node, may_move) for node in islice(nodes, _NODES_TRIED)]
    return min((moves for moves in options if moves), key=len, default={})


def relief(snapshot: ClusterSnapshot, pod: int, short: Floats) -> float:
    """How much of a shortage goes with the pod, summed over resources."""
    return float((np.minimum(snapshot.request_of(pod), short) / np.maximum(short, 1)).sum())


def _moves_off(
    snapshot: ClusterSnapshot, pod: int, node: int, may_move: Callable[[Pod], bool]
) -> dict[int, int]:
    residents = [each for each in snapshot.pods_on(node) if may_move(snapshot.pods[each])]
    request = snapshot.request_of(pod)
    moves = {}
    with snapshot.fork():
        snapshot.mark_down([node])
        while (short := np.maximum(request - snapshot.free_on(node), 0) * (request > 0)).any():
            reliefs = {each: relief(snapshot, each, short) for each in residents}
            if not any(reliefs.values()):
                return {}
            chosen = max(reliefs, key=reliefs.__getitem__)
            residents.remove(chosen)
            snapshot.move([chosen], NO_NODE)
            if snapshot.schedule([chosen]):
                moves[chosen] = int(snapshot.node_of[chosen])
            else:
                snapshot.move([chosen], node)
        snapshot.restore_nodes([node])
        return moves if snapshot.schedule([pod]) else {}


def fragmentation(snapshot: ClusterSnapshot, pod: int) -> str | None:
    """Says so where enough of a resource is free, but on no single node that the pod may use."""
    allowed = closest_first(snapshot, pod)
    short, request = shortfalls(snapshot, pod)[:, allowed], snapshot.request_of(pod)
    free = np.maximum(snapshot.state.free[:, allowed], 0)
    for row, resource in reversed(list(enumerate(snapshot.state.resources))):
        countable = allowed and row not in (PODS_ROW, GPU_ROW) and not counts_volumes(resource)
        if countable and short[row].all() and free[row].sum() >= request[row]:
            total = free[row].sum()
            text = f"{total // 100 / 10:g}" if resource == CPU else amount_text(resource, total)
            amount = f"{text} {resource_noun(resource)}"
            nodes = counted(int((free[row] > 0).sum()), "node")
            return f"{amount} {'are' if is_gpu(resource) else 'is'} free, but on {nodes}"
    return None
