"""Gathers a snapshot, reduced to the fields that tonnage reads so that no secret can reach it."""

import gzip
from collections import Counter, defaultdict
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from tonnage.model.container import Container, Unresolved
from tonnage.model.node_autoscalers import (
    CLUSTER_AUTOSCALER_IMAGES,
    KARPENTER_IMAGES,
    KARPENTER_VARIABLES,
    cluster_autoscaler_flags,
    is_image,
)
from tonnage.model.origin import Origin
from tonnage.model.result import Skipped
from tonnage.model.runtimes.launch import without_secrets
from tonnage.model.scheduler_profile import DEFAULT_SCORE_WEIGHTS
from tonnage.model.wording import tallied
from tonnage.output_files.kinds import SNAPSHOT
from tonnage.output_files.transaction import write_file
from tonnage.sources.documents.document import Document
from tonnage.sources.kubernetes import wire
from tonnage.sources.kubernetes.autoscalers import HorizontalPodAutoscaler, ScaledObject, Trigger
from tonnage.sources.kubernetes.custom_resources import pod_outline
from tonnage.sources.kubernetes.device_objects import DEVICE_KINDS
from tonnage.sources.kubernetes.fields import kept_annotations, kind_of
from tonnage.sources.kubernetes.gangs import GangObject, is_gang_owner, is_pod_group
from tonnage.sources.kubernetes.kueue import configuration_in, kueue_shape
from tonnage.sources.kubernetes.node_autoscalers import settings_shape
from tonnage.sources.kubernetes.operators import is_operated, sizes_outline
from tonnage.sources.kubernetes.pods import PodMetrics, pod_spec
from tonnage.sources.kubernetes.policies import POLICY_KINDS
from tonnage.sources.kubernetes.rollouts import rollout_shape
from tonnage.sources.kubernetes.scheduler_config import SchedulerConfiguration
from tonnage.sources.kubernetes.snapshot import SNAPSHOT_KIND, Header, snapshot_text
from tonnage.sources.kubernetes.workloads import CONTROLLER_KINDS
from tonnage.sources.manifests import ClusterReader

SHAPES: dict[str, type[msgspec.Struct]] = {
    **dict.fromkeys(CONTROLLER_KINDS, wire.ControllerObject),
    **{kind: policy.shape for kind, policy in POLICY_KINDS.items()},
    **DEVICE_KINDS,
    "CronJob": wire.CronJob,
    "Pod": wire.V1Pod,
    "Node": wire.V1Node,
    "HorizontalPodAutoscaler": HorizontalPodAutoscaler,
    "ScaledObject": ScaledObject,
    "PodMetrics": PodMetrics,
    "KubeSchedulerConfiguration": SchedulerConfiguration,
}


class SnapshotWriter(ClusterReader):
    """A reader that also keeps each object, reduced, for a snapshot.

    It reads as any command does, so bad input is refused now, with its own file and line.
    """

    _awaiting_a_plan = ()

    def __init__(self) -> None:
        super().__init__()
        self._reducer = _Reducer()
        #: By kind, namespace and name. The last definition wins.
        self._objects: dict[tuple[str, str, str], bytes] = {}
        self._other_kinds: dict[str, Counter[str]] = defaultdict(Counter)

    def _dispatch(self, document: Document) -> bool:
        recognised = super()._dispatch(document)
        if recognised:
            self._add(document, kind_of(document, "not Kubernetes"))
        return recognised

    def counts(self) -> Counter[str]:
        return Counter(kind for kind, _, _ in self._objects)

    def left_out(self) -> list[Skipped]:
        skipped = list(self.cluster.skipped)
        for file, kinds in self._other_kinds.items():
            listed = tallied(kinds)
            skipped.append(Skipped(file, f"kinds that a snapshot does not hold: {listed}"))
        return skipped

    def save(self, path: Path, taken_at: str) -> None:
        write_file(path, SNAPSHOT, lambda new: self._write(new, taken_at, path.suffix == ".gz"))

    def _write(self, path: Path, taken_at: str, compress: bool) -> None:
        with (
            path.open("wb") as file,
            gzip.GzipFile("", "wb", 6, file, 0) if compress else nullcontext(file) as stream,
        ):
            header = Header(tuple(self.left_out()), self.cluster.storage.has_volume_drivers)
            stream.writelines(snapshot_text(self._objects.values(), header, taken_at))

    def _add(self, document: Document, kind: str) -> None:
        if (
            shape := SHAPES.get(kind)
            or settings_shape(document, kind)
            or kueue_shape(document, kind)
        ):
            self._keep(kind, self._reducer.reduce(document, kind, shape))
        elif shape := rollout_shape(document, kind):
            reduced = self._reducer.reduce(document, kind, shape)
            self._keep(kind, {"apiVersion": document.api_version, **reduced})
        elif is_operated(document) and document.decode(wire.VersionedObject).metadata.uid:
            reduced = self._reducer.reduce(document, kind, wire.VersionedObject)
            self._keep(
                kind, {"apiVersion": document.api_version, **reduced} | sizes_outline(document)
            )
        elif is_gang_owner(document, kind) or is_pod_group(document, kind):
            self._keep(kind, self._reducer.reduce_gang(document))
        elif kind == "ConfigMap" and (configuration := configuration_in(document, [])):
            self._add(configuration, "Configuration")
        elif kind == SNAPSHOT_KIND or kind.endswith("List"):
            for item in document.items() or ():
                self._add(item, kind_of(item, kind.removesuffix("List")))
        else:
            self._other_kinds[document.origin.file][kind] += 1

    def _keep(self, kind: str, reduced: dict[str, Any]) -> None:
        metadata = reduced.get("metadata", {})
        name = metadata.get("name") or metadata.get("generateName") or str(len(self._objects))
        key = kind, metadata.get("namespace", "default"), name
        self._objects[key] = msgspec.json.encode(reduced)


class _Reducer:
    def __init__(self) -> None:
        self._containers: dict[bytes, tuple[wire.V1Container, ...]] = {}

    def reduce(self, document: Document, kind: str, shape: type[msgspec.Struct]) -> dict[str, Any]:
        decoded = document.decode(shape)
        return {"kind": kind, **msgspec.to_builtins(self._scrubbed(decoded, document.origin))}

    def reduce_gang(self, document: Document) -> dict[str, Any]:
        def template(child: Document) -> Any:
            return msgspec.to_builtins(self._scrubbed(child.decode(wire.PodTemplate), child.origin))

        reduced = self.reduce(document, document.kind or "", GangObject)
        spec = reduced.get("spec", {}) | pod_outline(document, template)
        return {"apiVersion": document.api_version, **reduced, "spec": spec}

    def _scrubbed(self, value: Any, origin: Origin) -> Any:
        """Empty the fields that are read, but hold free text."""
        if isinstance(value, wire.Metadata):
            return replace(value, annotations=kept_annotations(value))
        if isinstance(value, wire.V1PodSpec):
            return self._scrubbed_spec(value, origin)
        if isinstance(value, Trigger):
            return value.without_secrets()
        if isinstance(value, SchedulerConfiguration):
            return _scrubbed_configuration(value)
        if isinstance(value, tuple):
            return tuple(self._scrubbed(item, origin) for item in value)
        if isinstance(value, msgspec.Struct):
            fields = {name: getattr(value, name) for name in value.__struct_fields__}
            scrubbed = {name: self._scrubbed(each, origin) for name, each in fields.items()}
            # A default is left out of the file only while it is the same object.
            return value if scrubbed == fields else replace(value, **scrubbed)
        return value

    def _scrubbed_spec(self, spec: wire.V1PodSpec, origin: Origin) -> wire.V1PodSpec:
        written = spec.init_containers + spec.containers
        key = msgspec.msgpack.encode(written)
        if key not in self._containers:
            read = pod_spec(spec, origin).containers
            self._containers[key] = tuple(map(_scrubbed_container, written, read))
        containers, inits = self._containers[key], len(spec.init_containers)
        return replace(spec, init_containers=containers[:inits], containers=containers[inits:])


def _scrubbed_container(written: wire.V1Container, read: Container) -> wire.V1Container:
    safe = without_secrets(read)
    if is_image(read.image, CLUSTER_AUTOSCALER_IMAGES):
        flags = cluster_autoscaler_flags(read.command + read.args)
        words = tuple(f"--{name}={value}" for name, value in flags.items())
        safe = replace(safe, **{"args" if read.args else "command": words})
    elif is_image(read.image, KARPENTER_IMAGES):
        safe = replace(safe, env={k: v for k, v in read.env.items() if k in KARPENTER_VARIABLES})
    env = tuple(_variable(name, value) for name, value in safe.env.items())
    hidden = (wire.EnvFromSource(),) if written.env_from else ()
    return replace(
        written, command=safe.command, args=safe.args, env=env, env_from=hidden, volume_mounts=()
    )


def _variable(name: str, value: str | Unresolved) -> wire.EnvVar:
    if isinstance(value, str):
        return wire.EnvVar(name, value)
    reference = wire.ResourceFieldRef(value.resource_field) if value.resource_field else None
    return wire.EnvVar(name, value_from=wire.EnvSource(reference))


def _scrubbed_configuration(configuration: SchedulerConfiguration) -> SchedulerConfiguration:
    """Extenders and other people's plugins take addresses and keys."""
    profiles = []
    for profile in configuration.profiles:
        known = tuple(each for each in profile.plugin_config if each.name in DEFAULT_SCORE_WEIGHTS)
        profiles.append(replace(profile, plugin_config=known))
    extenders: tuple[dict[str, Any], ...] = tuple({} for _ in configuration.extenders)
    return replace(configuration, profiles=tuple(profiles), extenders=extenders)
