"""A pod left mostly as JSON text: enough to tell that it is a replica of one already read.

Decoding every replica in full would take most of the time that a large dump needs.
"""

from typing import Any, cast

import msgspec

from tonnage.model.selectors import ApiStruct
from tonnage.sources.kubernetes import wire


def _undecoded(shape: type[ApiStruct], **decoded: Any) -> Any:
    """`shape` with its fields as raw text, other than those that are given a type."""
    fields = [
        (each.name, decoded.get(each.name, msgspec.Raw), None)
        for each in msgspec.structs.fields(shape)
    ]
    return msgspec.defstruct(shape.__name__, fields, bases=(ApiStruct,), frozen=True)


def _with(shape: type[ApiStruct], *fields: Any) -> Any:
    return msgspec.defstruct(shape.__name__, fields, bases=(shape,), frozen=True, kw_only=True)


# Neither containers nor volumes can be compared whole: they name a token that differs in each pod.
_Container = _undecoded(wire.V1Container, volume_mounts=tuple[wire.VolumeMount, ...])
_Spec = _undecoded(
    wire.V1PodSpec,
    containers=tuple[_Container, ...],  # type: ignore[valid-type]
    init_containers=tuple[_Container, ...],  # type: ignore[valid-type]
    volumes=tuple[wire.PodVolume, ...],
    node_name=str,
)
_Metadata = _with(wire.Metadata, ("labels", msgspec.Raw, None))

#: As `wire.V1Pod`, but its labels and its spec, `node_name` aside, serve only to be compared.
PodOutline = cast(type[wire.V1Pod], _with(wire.V1Pod, ("metadata", _Metadata), ("spec", _Spec)))
