"""kube-scheduler's sentence for a pod that fits nowhere."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tonnage.engine import reasons
from tonnage.engine.kernel import Longs
from tonnage.model.constraints import Taint
from tonnage.model.nouns import KUBERNETES_NOUNS, Nouns
from tonnage.model.resources import PODS
from tonnage.model.versions import KubernetesVersion
from tonnage.scheduling.demands import shortage_reason
from tonnage.scheduling.device_allocator import CANNOT_ALLOCATE, CLAIM_ELSEWHERE, SELECTOR_ERROR
from tonnage.scheduling.volumes import VolumeTopology

NO_NODES = "no nodes available to schedule pods"
#: The DynamicResources plugin says this of every pod that stays pending.
NO_CLAIMS = "no new claims to deallocate"
#: And this of one that has claims.
NO_DEALLOCATION = "still not schedulable"
#: It fails with this instead where VolumeBinding stopped the pod before it had its turn.
NO_CLAIM_STATE = "not found"
NEVER_PREEMPTS = "not eligible due to preemptionPolicy=Never."
AWAITS_VICTIMS = "not eligible due to a terminating pod on the nominated node."

_SPREAD = "node(s) didn't match pod topology spread constraints"
_TEXTS = {
    reasons.UNUSABLE_CLAIM: "a PersistentVolumeClaim cannot be used",
    reasons.NOT_NAMED: "node(s) didn't satisfy plugin(s) [NodeAffinity]",
    reasons.UNSCHEDULABLE: "node(s) were unschedulable",
    reasons.TAINTED: "node(s) had untolerated taint(s)",
    reasons.NODE_AFFINITY: "node(s) didn't match Pod's node affinity/selector",
    reasons.PORTS: "node(s) didn't have free ports for the requested pod ports",
    reasons.GPU_MODEL: "node(s) didn't have the pod's kind of GPU",
    reasons.CLAIM_IN_USE: "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod "
    "access mode already in-use by another pod",
    reasons.VOLUME_LIMIT: "node(s) exceed max volume count",
    reasons.NO_VOLUME: "node(s) didn't find available persistent volumes to bind",
    reasons.NO_STORAGE: "node(s) did not have enough free storage",
    reasons.VOLUME_AFFINITY: "node(s) didn't match PersistentVolume's node affinity",
    reasons.VOLUME_ZONE: "node(s) had no available volume zone",
    reasons.SPREAD_LABEL: f"{_SPREAD} (missing required label)",
    reasons.SPREAD: _SPREAD,
    reasons.POD_AFFINITY: "node(s) didn't match pod affinity rules",
    reasons.ANTI_AFFINITY: "node(s) didn't match pod anti-affinity rules",
    reasons.EXISTING_ANTI_AFFINITY: "node(s) didn't satisfy existing pods anti-affinity rules",
    CANNOT_ALLOCATE: "cannot allocate all claims",
    CLAIM_ELSEWHERE: "resourceclaim not available on the node",
    SELECTOR_ERROR: "CEL runtime error in a device selector",
    reasons.NOT_HELPFUL: "Preemption is not helpful for scheduling",
    reasons.NO_VICTIMS: "No preemption victims found for incoming pod",
}
#: Each with the release that replaced it.
_OLDER_TEXTS = (
    ((1, 33), reasons.VOLUME_AFFINITY, "node(s) had volume node affinity conflict"),
    (
        (1, 34),
        reasons.CLAIM_IN_USE,
        "node has pod using PersistentVolumeClaim with the same name and ReadWriteOncePod "
        "access mode",
    ),
)


@dataclass(frozen=True)
class Vocabulary:
    """A platform's words for why a pod does not fit, or cannot move. The default is Kubernetes'."""

    reasons: Mapping[int, str] = field(default_factory=lambda: _TEXTS)
    #: What to call a resource, and the one that is said to be short in its place.
    nouns: Mapping[str, str] = field(default_factory=dict)
    short_as: Mapping[str, str] = field(default_factory=dict)
    constraints: str = "selectors, tolerations and volumes"
    no_controller: str = "has no controller to recreate it"
    #: What a pod and a node are called.
    units: Nouns = KUBERNETES_NOUNS


KUBERNETES_WORDS = Vocabulary()


def words_of(version: KubernetesVersion, words: Vocabulary) -> Vocabulary:
    older = {reason: text for until, reason, text in _OLDER_TEXTS if version < until}
    if not older:
        return words
    return replace(words, reasons={**words.reasons, **older})


def single_reasons(reason: int) -> list[int]:
    """VolumeBinding gives several at once."""
    if not reasons.VOLUME_BINDING < reason < reasons.VOLUME_ZONE:
        return [reason]
    combined = reasons.VOLUME_AFFINITY, reasons.NO_VOLUME, reasons.NO_STORAGE
    return [each for each in combined if reason & each == each]


def first_claim_only(by_node: Longs, volumes: VolumeTopology) -> Longs:
    """Where one claim finds no volume and another no storage, only the first tried is named."""
    fallible = [c for c in volumes.unbound if not c.can_provision or c.with_storage is not None]
    if len(fallible) < 2:
        return by_node
    both = reasons.NO_VOLUME | reasons.NO_STORAGE
    first = reasons.NO_STORAGE if fallible[0].can_provision else reasons.NO_VOLUME
    twice = (by_node | reasons.VOLUME_AFFINITY) == both | reasons.VOLUME_AFFINITY
    return np.where(twice, by_node & ~both | first, by_node)


def reason_texts(
    reason: int, resources: Sequence[str], words: Vocabulary = KUBERNETES_WORDS
) -> list[str]:
    if reason & reasons.REASON_MASK != reasons.RESOURCES:
        return [words.reasons[each] for each in single_reasons(reason)]
    bits = reason >> reasons.RESOURCE_SHIFT
    short = (
        words.short_as.get(name, name) for row, name in enumerate(resources) if bits >> row & 1
    )
    return [_shortage_text(name, words) for name in dict.fromkeys(short)]


def _shortage_text(resource: str, words: Vocabulary) -> str:
    if (reason := shortage_reason(resource)) != reasons.RESOURCES:
        return words.reasons[reason]
    noun = words.nouns.get(resource, resource)
    return f"Too many {words.units.pod}s" if resource == PODS else f"Insufficient {noun}"


def unavailable(
    by_node: Longs,
    resources: Sequence[str],
    words: Vocabulary = KUBERNETES_WORDS,
    *,
    unusable_claim: str = "",
    taints: Sequence[Taint] = (),
) -> str:
    """`0/N nodes are available: ...`, whose entries are sorted as text.

    `taints` has the first untolerated one of each tainted node, if they are to be named.
    """
    present = by_node[by_node != reasons.NOT_IN_CLUSTER]
    if not len(present):
        return NO_NODES
    if unusable_claim:
        return f"0/{len(present)} nodes are available: {unusable_claim}."
    counts = Counter(f"node(s) had untolerated taint {{{e.key}: {e.value}}}" for e in taints)
    counts[words.reasons.get(reasons.TAINTED, "")] -= len(taints)
    for reason, count in zip(*np.unique(present, return_counts=True), strict=True):
        for text in reason_texts(int(reason), resources, words):
            counts[text] += int(count)
    entries = ", ".join(sorted(f"{count} {text}" for text, count in counts.items() if count))
    return f"0/{len(present)} {words.units.node}s are available: {entries}."


def commonest(
    by_node: Longs, resources: Sequence[str], words: Vocabulary = KUBERNETES_WORDS
) -> str:
    """What most nodes say. Those that the pod could never use say little, so they come last."""
    present = by_node[(by_node != reasons.NOT_IN_CLUSTER) & (by_node != reasons.FEASIBLE)]
    contested = present[present >= reasons.PORTS]
    values, counts = np.unique(contested if len(contested) else present, return_counts=True)
    if not len(values):
        return NO_NODES
    return ", ".join(reason_texts(int(values[counts.argmax()]), resources, words))
