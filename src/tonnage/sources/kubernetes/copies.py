"""Makes the replicas in a large dump from the pod before them and the few strings that differ."""

import functools
from collections.abc import Iterator

from msgspec import inspect
from msgspec.structs import replace

from tonnage.model.pod import Pod
from tonnage.sources.documents.document import Copies, Likeness, StringPath
from tonnage.sources.kubernetes import wire
from tonnage.sources.kubernetes.fields import KEPT_ANNOTATIONS

_ANNOTATIONS = ("metadata", "annotations")
#: The API server gives each pod's token volume a name of its own.
_TOKEN_VOLUME = "kube-api-access-"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PIN = ("spec", "affinity", "nodeAffinity", _REQUIRED, "nodeSelectorTerms", "matchFields", "values")


@functools.cache
def replica_likeness() -> Likeness:
    """Whatever `wire.V1Pod` reads must be the same, unless it is named here."""
    read = [("kind",), ("apiVersion",), *_leaves(inspect.type_info(wire.V1Pod), ())]
    own = [
        ("metadata", "name"),
        ("metadata", "creationTimestamp"),
        ("status", "startTime"),
        ("spec", "nodeName"),
        _PIN,
    ]
    return Likeness(
        same=[*map(StringPath, read), *(StringPath(_ANNOTATIONS, key) for key in KEPT_ANNOTATIONS)],
        ignored=[StringPath(_ANNOTATIONS), StringPath(("spec", "volumes", "name"), _TOKEN_VOLUME)],
        columns=list(map(StringPath, own)),
    )


def _leaves(shape: inspect.Type, keys: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if isinstance(shape, inspect.StructType):
        for field in shape.fields:
            yield from _leaves(field.type, (*keys, field.encode_name))
    elif isinstance(shape, inspect.UnionType):
        for each in shape.types:
            yield from _leaves(each, keys)
    elif isinstance(shape, inspect.CollectionType):
        yield from _leaves(shape.item_type, keys)
    elif not isinstance(shape, inspect.NoneType):
        yield keys


def copied_pods(original: Pod, copies: Copies) -> list[Pod] | None:
    """None where a string that differs may mean more than a name or a time."""
    spec, pins = original.spec, copies.columns[-1]
    if original.owner is None or original.owner.kind == "Node":
        return None
    names = [each.name for each in spec.local_volumes] + [c.name for c in spec.ephemeral_claims]
    if any(name.startswith(_TOKEN_VOLUME) for name in names):
        return None
    # A daemon's pin has been taken out of its spec. Any other is still in the one that they share.
    is_unpinned = original.per_node and spec.affinity.node_affinity.required is None
    if not (all(pins) if is_unpinned else not (any(pins) or original.per_node)):
        return None
    return [
        replace(
            original,
            name=name or original.name,
            node=node or original.node,
            pinned_to=pin or None,
            created=created or original.created,
            started=started or original.started,
            origin=origin,
        )
        for origin, name, created, started, node, pin in zip(
            copies.origins, *copies.columns, strict=True
        )
    ]
