"""Conversions that every kind of object needs."""

import functools
from collections.abc import Mapping

from tonnage.model.kinds import qualified_kind
from tonnage.model.origin import Origin
from tonnage.model.pod import Owner
from tonnage.model.quantity import QuantityError, Written, parse_amount
from tonnage.model.sidecars import SIZE_ANNOTATIONS
from tonnage.model.workload import ObjectVersion
from tonnage.sources.documents.document import Document
from tonnage.sources.kubernetes import wire

#: The annotations that tonnage acts on. Others can be large, and can hold secrets.
KEPT_ANNOTATIONS = (
    "tonnage/",
    *SIZE_ANNOTATIONS,
    "meta.helm.sh/release-name",
    "meta.helm.sh/release-namespace",
    "kueue.x-k8s.io/queue-name",
    "kueue.x-k8s.io/pod-group-total-count",
    "cluster-autoscaler.kubernetes.io/safe-to-evict",
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
    "scheduling.k8s.io/group-name",
    "pod-group-name",
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
    "volume.beta.kubernetes.io/storage-class",
    "volume.kubernetes.io/selected-node",
    "gpu-fraction",
    "gpu-memory",
    "alibabacloud.com/gpu-",
)


def amounts(written: Mapping[str, Written], origin: Origin, *steps: str) -> dict[str, int]:
    """Parse the quantities that stand at `steps` below `origin`."""
    parsed = {}
    for resource, quantity in written.items():
        try:
            parsed[resource] = parse_amount(resource, quantity)
        except QuantityError as error:
            raise origin.at(*steps, resource).error(f"{resource}: {error}") from error
    return parsed


def text(value: wire.Scalar) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def kind_of(document: Document, listed_kind: str = "") -> str:
    """With its group, if it is a look-alike. The items of a PodList have only their list's kind."""
    kind = document.kind
    return listed_kind if kind is None else _qualified(kind, document.api_version)


@functools.lru_cache(maxsize=1024)
def _qualified(kind: str, api_version: str) -> str:
    item = qualified_kind(kind.removesuffix("List"), api_version)
    return f"{item}List" if kind.endswith("List") else item


def name_of(metadata: wire.Metadata, origin: Origin) -> str:
    name = metadata.name or metadata.generate_name.rstrip("-")
    if not name:
        raise origin.at("metadata").error("metadata: missing the field 'name'")
    return name


def namespace_of(metadata: wire.Metadata) -> str:
    return metadata.namespace or "default"


def version_of(metadata: wire.VersionedMetadata) -> ObjectVersion | None:
    if not (metadata.uid or metadata.resource_version):
        return None
    return ObjectVersion(text(metadata.uid), metadata.generation)


def controller_of(metadata: wire.Metadata) -> Owner | None:
    for reference in metadata.owner_references:
        if reference.controller:
            return Owner(qualified_kind(reference.kind, reference.api_version), reference.name)
    return None


def kept_annotations(metadata: wire.Metadata) -> dict[str, str]:
    annotations = metadata.annotations
    kept = _kept_keys(tuple(annotations))
    return {key: text(annotations[key]) for key in kept} if kept else {}


def workload_annotations(own: wire.Metadata, template: wire.Metadata) -> dict[str, str]:
    """A sidecar's injector sees only those of the pod."""
    kept = {k: v for k, v in kept_annotations(own).items() if k not in SIZE_ANNOTATIONS}
    return kept | kept_annotations(template)


@functools.lru_cache(maxsize=1024)
def _kept_keys(keys: tuple[str, ...]) -> tuple[str, ...]:
    """Most pods of a dump have the same keys."""
    return tuple(key for key in keys if key.startswith(KEPT_ANNOTATIONS))
