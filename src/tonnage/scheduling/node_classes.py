"""Selectors, taints and volume zones: what depends only on the pod and the node.

Each is evaluated on all nodes at once, and once for all pods that state the same.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from tonnage.engine import reasons
from tonnage.model.constraints import (
    CORDON_TAINT,
    NodeSelector,
    NodeSelectorTerm,
    Taint,
    Toleration,
)
from tonnage.model.node import Node
from tonnage.model.pod import PodSpec
from tonnage.model.resources import ATTACHED_VOLUMES
from tonnage.model.selectors import GPU_MODEL, Requirement, Selector, equal_to
from tonnage.scheduling.interning import Numbering, RowTable
from tonnage.scheduling.volumes import (
    NO_VOLUMES,
    OLD_ZONE_PREFIX,
    ZONE_KEYS,
    UnboundClaim,
    VolumeTopology,
)

Mask = NDArray[np.bool_]

_ZONE_PREFIX = "topology.kubernetes.io/"


class NodeIndex:
    """Nodes by name, label and taint."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = nodes
        self.position = {node.name: index for index, node in enumerate(nodes)}
        self.cordoned: Mask = np.array([node.cordoned for node in nodes], bool)
        self.closed: Mask = np.array([node.closed for node in nodes], bool)
        self._values: dict[str, tuple[list[str | None], NDArray[np.uint32]]] = {}
        self._masks: dict[Requirement, Mask] = {}
        self._tainted: dict[Taint, list[int]] = {}
        for index, node in enumerate(nodes):
            for taint in node.taints:
                self._tainted.setdefault(taint, []).append(index)

    def everywhere(self) -> Mask:
        return np.ones(len(self.nodes), bool)

    def label_values(self, key: str) -> tuple[list[str | None], NDArray[np.uint32]]:
        """The label's distinct values, None first, and each node's index into them."""
        if key not in self._values:
            numbers: Numbering[str | None] = Numbering({None: 0})
            codes = np.array([numbers[node.labels.get(key)] for node in self.nodes], np.uint32)
            self._values[key] = list(numbers), codes
        return self._values[key]

    def having(self, key: str) -> Mask:
        return self._meeting(Requirement(key, "Exists"))

    def selected(self, selector: Selector) -> Mask:
        mask = self.everywhere()
        for requirement in selector:
            mask &= self._meeting(requirement)
        return mask

    def named(self, requirements: Selector) -> Mask:
        """`matchFields`, whose only field is the node's name."""
        mask = self.everywhere()
        for requirement in requirements:
            listed = ~self.everywhere()
            listed[[self.position[n] for n in requirement.values if n in self.position]] = True
            mask &= listed if requirement.operator == "In" else ~listed
        return mask

    def matching_term(self, term: NodeSelectorTerm) -> Mask:
        if not (term.match_expressions or term.match_fields):
            return ~self.everywhere()
        return self.selected(term.match_expressions) & self.named(term.match_fields)

    def matching(self, selector: NodeSelector | None) -> Mask:
        if selector is None:
            return self.everywhere()
        mask = ~self.everywhere()
        for term in selector.terms:
            mask |= self.matching_term(term)
        return mask

    def with_gpu_model(self, models: str) -> Mask:
        """`models` are joined by `|`. With none, every node will do."""
        names = tuple(name.strip() for name in models.split("|") if name.strip())
        return self.selected((Requirement(GPU_MODEL, "In", names),) if names else ())

    def offering(self, resource: str) -> Mask:
        return np.array([node.allocatable.get(resource, 0) > 0 for node in self.nodes], bool)

    @functools.cached_property
    def attach_limits(self) -> set[str]:
        """Those that any node has."""
        names = set().union(*(node.allocatable for node in self.nodes))
        return {name for name in names if name.startswith(ATTACHED_VOLUMES)}

    def untolerated(self, tolerations: Sequence[Toleration], *, soft: bool) -> NDArray[np.int32]:
        """How many of each node's PreferNoSchedule taints, or of its others, are not tolerated."""
        counts = np.zeros(len(self.nodes), np.int32)
        for taint, nodes in self._tainted.items():
            wanted = (taint.effect == "PreferNoSchedule") == soft
            if wanted and not any(each.tolerates(taint) for each in tolerations):
                counts[nodes] += 1
        return counts

    def _meeting(self, requirement: Requirement) -> Mask:
        if requirement not in self._masks:
            values, codes = self.label_values(requirement.key)
            self._masks[requirement] = np.array([requirement.accepts(v) for v in values])[codes]
        return self._masks[requirement]


class GpuKind(NamedTuple):
    """The GPUs that will do for a pod: the models joined by `|`, and the vendors' resources."""

    models: str = ""
    vendors: tuple[str, ...] = ()


ANY_GPU = GpuKind()


class NodeClass(NamedTuple):
    """How pods with the same selectors, tolerations and volumes see the nodes."""

    number: int
    #: A row of `NodeClasses.refusals`.
    refusal_row: int
    #: Rows of `NodeClasses.preferences`.
    taint_row: int
    affinity_row: int
    #: The nodes that pass node affinity, and those without an untolerated hard taint.
    selected: Mask
    tolerated: Mask


class NodeClasses:
    """The distinct node classes of some pods, with a row of each table for every class."""

    def __init__(self, index: NodeIndex) -> None:
        self._index = index
        self._classes: dict[bytes, NodeClass] = {}
        self.refusals = RowTable(np.zeros(len(index.nodes), np.uint8))
        self.preferences = RowTable(np.zeros(len(index.nodes), np.int32))

    def of(
        self, spec: PodSpec, volumes: VolumeTopology = NO_VOLUMES.topology, gpu: GpuKind = ANY_GPU
    ) -> NodeClass:
        stated = spec.node_selector, spec.affinity.node_affinity, spec.tolerations, volumes, gpu
        key = msgspec.msgpack.encode((stated, spec.foreign_platforms))
        if key not in self._classes:
            self._classes[key] = self._evaluate(spec, volumes, gpu)
        return self._classes[key]

    def _evaluate(self, spec: PodSpec, volumes: VolumeTopology, gpu: GpuKind) -> NodeClass:
        index, affinity = self._index, spec.affinity.node_affinity
        selected = index.selected(equal_to(spec.node_selector)) & index.matching(affinity.required)
        tolerated = index.untolerated(spec.tolerations, soft=False) == 0
        passes_cordon = any(each.tolerates(CORDON_TAINT) for each in spec.tolerations)
        failures = [
            (reasons.NOT_NAMED, ~self._named(affinity.required)),
            (reasons.UNSCHEDULABLE, index.closed | index.cordoned & (not passes_cordon)),
            (reasons.TAINTED, ~tolerated),
            (reasons.NODE_AFFINITY, ~selected | ~index.selected(spec.foreign_platforms)),
            (reasons.GPU_MODEL, ~index.with_gpu_model(gpu.models)),
            *((reasons.GPU_MODEL, ~index.offering(vendor)) for vendor in gpu.vendors),
        ]
        if volumes.unusable:
            failures.insert(0, (reasons.UNUSABLE_CLAIM, index.everywhere()))
        refusals = np.select(
            [failed for _, failed in failures],
            [code for code, _ in failures],
            0 if volumes == NO_VOLUMES.topology else self._volume_refusals(volumes),
        )
        liked = np.zeros(len(index.nodes), np.int32)
        for preferred in affinity.preferred:
            liked += preferred.weight * index.matching_term(preferred.preference)
        return NodeClass(
            len(self._classes),
            self.refusals.number(refusals),
            self.preferences.number(index.untolerated(spec.tolerations, soft=True)),
            self.preferences.number(liked),
            selected,
            tolerated,
        )

    def _named(self, required: NodeSelector | None) -> Mask:
        """If every term lists nodes by name, the others are dropped before any filter runs."""
        index = self._index
        terms = required.terms if required else ()
        pins = [tuple(r for r in term.match_fields if r.operator == "In") for term in terms]
        if not (pins and all(pins)):
            return index.everywhere()
        return np.logical_or.reduce([index.named(pin) for pin in pins])  # type: ignore[no-any-return]

    def _volume_refusals(self, volumes: VolumeTopology) -> NDArray[np.int64]:
        """VolumeBinding, then VolumeZone."""
        index = self._index
        refusals = np.zeros(len(index.nodes), np.int64)
        # The first claim that fails on a node gives the reason.
        for claim in reversed(volumes.unbound):
            failed = self._binding_refusals(claim)
            refusals = np.where(failed, failed, refusals)
        for claim in volumes.unbound:
            if claim.selected_node:
                only = Requirement("metadata.name", "In", (claim.selected_node,))
                refusals[~index.named((only,))] = reasons.NO_VOLUME
        for affinity in volumes.affinities:
            refusals[~index.matching(affinity)] |= reasons.VOLUME_AFFINITY
        refusals[(refusals == 0) & ~self._in_zone(volumes.zone_labels)] = reasons.VOLUME_ZONE
        return refusals

    def _binding_refusals(self, claim: UnboundClaim) -> NDArray[np.int64]:
        index = self._index
        refusals = np.zeros(len(index.nodes), np.int64)
        if claim.with_storage is not None:
            refusals[:] = reasons.NO_STORAGE
            for nodes in claim.with_storage:
                refusals[index.selected(nodes)] = 0
        refusals[~(index.matching(claim.allowed_nodes) & claim.can_provision)] = reasons.NO_VOLUME
        for affinity in claim.candidates:
            refusals[index.matching(affinity)] = 0
        return refusals

    def _in_zone(self, labels: Sequence[tuple[str, str]]) -> Mask:
        """A node with no zone or region label at all passes."""
        index = self._index
        inside = index.everywhere()
        for key, value in labels:
            zones = tuple(value.split("__"))
            current = key.replace(OLD_ZONE_PREFIX, _ZONE_PREFIX)
            by_key = index.selected((Requirement(key, "In", zones),))
            by_current = index.selected((Requirement(current, "In", zones),))
            inside &= np.where(index.having(key), by_key, by_current)
        return inside | ~np.logical_or.reduce([index.having(key) for key in ZONE_KEYS])  # type: ignore[no-any-return]
