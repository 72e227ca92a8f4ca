"""Interns pods into shapes, and finds the shapes that a label selector matches."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from tonnage.model.cluster import Cluster
from tonnage.model.constraints import NO_AFFINITY, PodAffinityTerm
from tonnage.model.gpus import GpuRequest, annotated_gpus
from tonnage.model.pod import Owner, Pod, PodSpec
from tonnage.model.selectors import Labels, LabelSelector, Requirement, Selector, selects
from tonnage.scheduling.volumes import PodVolumes, VolumeIndex

_NAMESPACE_NAME = "kubernetes.io/metadata.name"
#: Labels that differ between the replicas of one workload. Unless a selector names them, they
#: would only make each pod a shape of its own.
_PER_POD_LABELS = frozenset(
    {
        "statefulset.kubernetes.io/pod-name",
        "apps.kubernetes.io/pod-index",
        "batch.kubernetes.io/job-completion-index",
    }
)


class Shape(NamedTuple):
    """Pods that the scheduler cannot tell apart."""

    spec: PodSpec
    namespace: str
    labels: Labels
    owner: Owner | None
    terminating: bool
    volumes: PodVolumes
    #: What its annotations ask for. Whole GPUs in its resources are not in this.
    gpus: GpuRequest

    @property
    def unusable_claim(self) -> str:
        """Why the scheduler looks at no node for it."""
        refusals = (claim.refusal for claim in self.spec.device_claims)
        return self.volumes.topology.unusable or next(filter(None, refusals), "")


class ShapeTable:
    """The distinct shapes of some pods."""

    def __init__(self, pods: Sequence[Pod], cluster: Cluster) -> None:
        self.version = cluster.version
        self._unused_labels = _PER_POD_LABELS - _selected_keys(pods, cluster)
        self.volumes = VolumeIndex(cluster, pods)
        self._numbers: dict[tuple[object, ...], int] = {}
        self.shapes: list[Shape] = []
        #: Each pod's index into `shapes`.
        self.of_pod = self._look_up(pods, add=True)

    def find(self, pods: Sequence[Pod]) -> list[int] | None:
        """The shapes of other pods, or None if one of them is new or changes another's."""
        if self.volumes.add(pods):
            return None
        numbers = self._look_up(pods, add=False)
        return None if -1 in numbers else numbers

    def _look_up(self, pods: Sequence[Pod], *, add: bool) -> list[int]:
        by_identity: dict[tuple[object, ...], int] = {}
        numbers: list[int] = []
        plain = None
        for pod in pods:
            # Replicas come one after another, and most have nothing of their own.
            is_plain = not (pod.claims or pod.resize or pod.terminating)
            if (
                is_plain
                and plain is not None
                and pod.spec is plain.spec
                and pod.labels is plain.labels
                and pod.owner == plain.owner
                and pod.namespace == plain.namespace
                and pod.annotations == plain.annotations
            ):
                numbers.append(numbers[-1])
                continue
            plain = pod if is_plain and not pod.spec.ephemeral_claims else None
            gpus = annotated_gpus(pod)
            identity = (
                id(pod.labels),
                self.volumes.of(pod) if pod.claims or pod.spec.ephemeral_claims else None,
                id(pod.spec),
                pod.node and pod.resize and msgspec.msgpack.encode(pod.resize),
                pod.namespace,
                pod.owner,
                pod.terminating,
                gpus,
            )
            number = by_identity.get(identity)
            if number is None:
                labels = pod.labels
                if not self._unused_labels.isdisjoint(labels):
                    labels = {k: v for k, v in labels.items() if k not in self._unused_labels}
                volumes = self.volumes.of(pod)
                content = identity[2:], msgspec.msgpack.encode((labels, volumes))
                if add and content not in self._numbers:
                    self._numbers[content] = len(self.shapes)
                    own = labels, pod.owner, pod.terminating, volumes, gpus
                    self.shapes.append(Shape(_held_spec(pod), pod.namespace, *own))
                number = by_identity[identity] = self._numbers.get(content, -1)
            numbers.append(number)
        return numbers


def _held_spec(pod: Pod) -> PodSpec:
    """With the requests that it holds on its node during a resize."""
    if pod.resize is None or pod.node is None:
        return pod.spec
    held = pod.resize.held
    containers = (replace(c, requests=held.get(c.name, c.requests)) for c in pod.spec.containers)
    return replace(pod.spec, containers=tuple(containers))


def _selected_keys(pods: Sequence[Pod], cluster: Cluster) -> set[str]:
    specs = {id(pod.spec): pod.spec for pod in pods}.values()
    rules = [(spec.affinity, spec.spread) for spec in specs if spec.affinity != NO_AFFINITY]
    rules += [(NO_AFFINITY, spec.spread) for spec in specs if spec.spread]
    budgets = [budget.selector for budget in cluster.budgets]
    text = msgspec.msgpack.encode((rules, budgets, cluster.services))
    return {key for key in _PER_POD_LABELS if key.encode() in text}


def with_label_keys(
    selector: LabelSelector | None,
    labels: Labels,
    match: Iterable[str],
    mismatch: Iterable[str] = (),
) -> Selector | None:
    """The selector with `matchLabelKeys` merged in. None selects no pod."""
    if selector is None:
        return None
    same = [Requirement(key, "In", (labels[key],)) for key in match if key in labels]
    other = [Requirement(key, "NotIn", (labels[key],)) for key in mismatch if key in labels]
    return (*selector.requirements, *same, *other)


class ShapeIndex:
    """Shapes by namespace and label."""

    def __init__(self, shapes: Sequence[Shape], cluster: Cluster) -> None:
        self.shapes = shapes
        self._in_namespace: dict[str, list[int]] = defaultdict(list)
        self._by_key: dict[str, list[int]] = defaultdict(list)
        #: By value and namespace, for the few keys that selectors name.
        self._by_value: dict[str, dict[str, dict[str, list[int]]]] = {}
        self._terminating = {number for number, shape in enumerate(shapes) if shape.terminating}
        self._matches: dict[tuple[str, Selector], frozenset[int]] = {}
        for number, shape in enumerate(shapes):
            self._in_namespace[shape.namespace].append(number)
            for key in shape.labels:
                self._by_key[key].append(number)
        self._namespace_labels = {
            name: {**cluster.namespace_labels.get(name, {}), _NAMESPACE_NAME: name}
            for name in self._in_namespace
        }

    def selected(self, namespace: str, selector: Selector | None) -> frozenset[int]:
        if selector is None:
            return frozenset()
        found = self._matches.get((namespace, selector))
        if found is None:
            found = self._matches[namespace, selector] = frozenset(
                number
                for number in self._candidates(namespace, selector)
                if selects(selector, self.shapes[number].labels)
            )
        return found

    def not_terminating(self, shapes: frozenset[int]) -> frozenset[int]:
        return shapes if self._terminating.isdisjoint(shapes) else shapes - self._terminating

    def targeted(self, term: PodAffinityTerm, owner: Shape) -> frozenset[int]:
        """The shapes that one of `owner`'s affinity terms is about."""
        selector = with_label_keys(
            term.label_selector, owner.labels, term.match_label_keys, term.mismatch_label_keys
        )
        if term.namespace_selector is None and not term.namespaces:
            return self.selected(owner.namespace, selector)
        namespaces = set(term.namespaces)
        if term.namespace_selector is not None:
            wanted = term.namespace_selector.requirements
            names = self._namespaces_to_try(selector or ())
            namespaces |= {name for name in names if selects(wanted, self._namespace_labels[name])}
        return frozenset().union(*(self.selected(name, selector) for name in namespaces))

    def _namespaces_to_try(self, selector: Selector) -> Collection[str]:
        fewest: Collection[str] = self._namespace_labels
        for requirement in selector:
            if requirement.operator == "In":
                fewest = min(fewest, set[str]().union(*self._having(requirement)), key=len)
        return fewest

    def _candidates(self, namespace: str, selector: Selector) -> list[int]:
        fewest = [self._in_namespace.get(namespace, [])]
        for requirement in selector:
            if requirement.operator == "In":
                having = [each.get(namespace, []) for each in self._having(requirement)]
                fewest = having if sum(map(len, having)) < sum(map(len, fewest)) else fewest
        return fewest[0] if len(fewest) == 1 else sorted(itertools.chain(*fewest))

    def _having(self, requirement: Requirement) -> list[dict[str, list[int]]]:
        """For each of its values that is in use: by namespace, the shapes with that label."""
        key = requirement.key
        if key not in self._by_value:
            by_value = self._by_value[key] = {}
            for number in self._by_key[key]:
                shape = self.shapes[number]
                by_namespace = by_value.setdefault(shape.labels[key], {})
                by_namespace.setdefault(shape.namespace, []).append(number)
        by_value = self._by_value[key]
        return [by_value[value] for value in requirement.values if value in by_value]
