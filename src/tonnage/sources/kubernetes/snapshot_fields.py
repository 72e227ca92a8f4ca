"""Reduces an object to the fields that tonnage reads, so that nothing else can reach a snapshot."""

from typing import Any

import msgspec
from msgspec.structs import replace

from tonnage.model.container import Container, Unresolved
from tonnage.model.origin import Origin
from tonnage.model.runtimes.launch import without_secrets
from tonnage.model.scheduler_profile import DEFAULT_SCORE_WEIGHTS
from tonnage.sources.documents.document import Document
from tonnage.sources.kubernetes import wire
from tonnage.sources.kubernetes.autoscalers import HorizontalPodAutoscaler
from tonnage.sources.kubernetes.controllers import CONTROLLER_KINDS
from tonnage.sources.kubernetes.fields import kept_annotations
from tonnage.sources.kubernetes.metrics import PodMetrics
from tonnage.sources.kubernetes.pods import pod_spec
from tonnage.sources.kubernetes.policies import POLICY_KINDS
from tonnage.sources.kubernetes.scheduler_config import Configuration

SHAPES: dict[str, type[msgspec.Struct]] = {
    **dict.fromkeys(CONTROLLER_KINDS, wire.Controller),
    **{kind: policy.shape for kind, policy in POLICY_KINDS.items()},
    "CronJob": wire.CronJob,
    "Pod": wire.Pod,
    "Node": wire.Node,
    "HorizontalPodAutoscaler": HorizontalPodAutoscaler,
    "PodMetrics": PodMetrics,
    "KubeSchedulerConfiguration": Configuration,
}


class Reducer:
    def __init__(self) -> None:
        self._containers: dict[bytes, tuple[wire.Container, ...]] = {}

    def reduce(self, document: Document, kind: str) -> dict[str, Any]:
        decoded = document.decode(SHAPES[kind])
        return {"kind": kind, **msgspec.to_builtins(self._scrubbed(decoded, document.origin))}

    def _scrubbed(self, value: Any, origin: Origin) -> Any:
        """Empty the fields that are read, but hold free text."""
        if isinstance(value, wire.Metadata):
            return replace(value, annotations=kept_annotations(value))
        if isinstance(value, wire.PodSpec):
            return self._scrubbed_spec(value, origin)
        if isinstance(value, Configuration):
            return _scrubbed_configuration(value)
        if isinstance(value, tuple):
            return tuple(self._scrubbed(item, origin) for item in value)
        if isinstance(value, msgspec.Struct):
            fields = {name: getattr(value, name) for name in value.__struct_fields__}
            scrubbed = {name: self._scrubbed(each, origin) for name, each in fields.items()}
            # A default is left out of the file only while it is the same object.
            return value if scrubbed == fields else replace(value, **scrubbed)
        return value

    def _scrubbed_spec(self, spec: wire.PodSpec, origin: Origin) -> wire.PodSpec:
        written = spec.init_containers + spec.containers
        key = msgspec.msgpack.encode(written)
        if key not in self._containers:
            read = pod_spec(spec, origin).containers
            self._containers[key] = tuple(map(_scrubbed_container, written, read))
        containers, inits = self._containers[key], len(spec.init_containers)
        return replace(spec, init_containers=containers[:inits], containers=containers[inits:])


def _scrubbed_container(written: wire.Container, read: Container) -> wire.Container:
    safe = without_secrets(read)
    env = tuple(_variable(name, value) for name, value in safe.env.items())
    return replace(written, command=safe.command, args=safe.args, env=env)


def _variable(name: str, value: str | Unresolved) -> wire.EnvVar:
    if isinstance(value, str):
        return wire.EnvVar(name, value)
    reference = wire.ResourceFieldRef(value.resource_field) if value.resource_field else None
    return wire.EnvVar(name, value_from=wire.EnvSource(reference))


def _scrubbed_configuration(configuration: Configuration) -> Configuration:
    """Extenders and other people's plugins take addresses and keys."""
    profiles = []
    for profile in configuration.profiles:
        known = tuple(each for each in profile.plugin_config if each.name in DEFAULT_SCORE_WEIGHTS)
        profiles.append(replace(profile, plugin_config=known))
    extenders: tuple[dict[str, Any], ...] = tuple({} for _ in configuration.extenders)
    return replace(configuration, profiles=tuple(profiles), extenders=extenders)
