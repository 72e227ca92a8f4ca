"""kube-scheduler's sentence for a pod that fits nowhere."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tonnage.engine import reasons
from tonnage.engine.kernel import Longs
from tonnage.model.resources import PODS

NO_NODES = "no nodes available to schedule pods"
#: The DynamicResources plugin says this of every pod that stays pending.
NO_CLAIMS = "no new claims to deallocate"
NEVER_PREEMPTS = "not eligible due to preemptionPolicy=Never."

_SPREAD = "node(s) didn't match pod topology spread constraints"
_TEXTS = {
    reasons.NOT_NAMED: "node(s) didn't satisfy plugin(s) [NodeAffinity]",
    reasons.UNSCHEDULABLE: "node(s) were unschedulable",
    reasons.TAINTED: "node(s) had untolerated taint(s)",
    reasons.NODE_AFFINITY: "node(s) didn't match Pod's node affinity/selector",
    reasons.PORTS: "node(s) didn't have free ports for the requested pod ports",
    reasons.GPU_MODEL: "node(s) didn't have the pod's kind of GPU",
    reasons.VOLUME_AFFINITY: "node(s) didn't match PersistentVolume's node affinity",
    reasons.VOLUME_ZONE: "node(s) had no available volume zone",
    reasons.SPREAD_LABEL: f"{_SPREAD} (missing required label)",
    reasons.SPREAD: _SPREAD,
    reasons.POD_AFFINITY: "node(s) didn't match pod affinity rules",
    reasons.ANTI_AFFINITY: "node(s) didn't match pod anti-affinity rules",
    reasons.EXISTING_ANTI_AFFINITY: "node(s) didn't satisfy existing pods anti-affinity rules",
    reasons.NOT_HELPFUL: "Preemption is not helpful for scheduling",
    reasons.NO_VICTIMS: "No preemption victims found for incoming pod",
}


@dataclass(frozen=True)
class Vocabulary:
    """A platform's words for why a pod does not fit, or cannot move. The default is Kubernetes'."""

    reasons: Mapping[int, str] = field(default_factory=lambda: _TEXTS)
    #: What to call a resource, and the one that is said to be short in its place.
    nouns: Mapping[str, str] = field(default_factory=dict)
    short_as: Mapping[str, str] = field(default_factory=dict)
    constraints: str = "selectors, tolerations and volumes"
    no_controller: str = "has no controller to recreate it"


KUBERNETES_WORDS = Vocabulary()


def reason_texts(
    reason: int, resources: Sequence[str], words: Vocabulary = KUBERNETES_WORDS
) -> list[str]:
    if reason & reasons.REASON_MASK != reasons.RESOURCES:
        return [words.reasons[reason]]
    bits = reason >> reasons.RESOURCE_SHIFT
    short = (
        words.short_as.get(name, name) for row, name in enumerate(resources) if bits >> row & 1
    )
    return [
        "Too many pods" if name == PODS else f"Insufficient {words.nouns.get(name, name)}"
        for name in dict.fromkeys(short)
    ]


def unavailable(
    by_node: Longs, resources: Sequence[str], words: Vocabulary = KUBERNETES_WORDS
) -> str:
    """`0/N nodes are available: ...`, whose entries are sorted as text."""
    present = by_node[by_node != reasons.NOT_IN_CLUSTER]
    if not len(present):
        return NO_NODES
    counts: Counter[str] = Counter()
    for reason, count in zip(*np.unique(present, return_counts=True), strict=True):
        for text in reason_texts(int(reason), resources, words):
            counts[text] += int(count)
    entries = ", ".join(sorted(f"{count} {text}" for text, count in counts.items()))
    return f"0/{len(present)} nodes are available: {entries}."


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
