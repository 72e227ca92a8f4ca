"""Pods, pod templates, and what metrics-server says that pods use now."""

import msgspec
from msgspec.structs import replace

from tonnage.model.constraints import NO_AFFINITY, NodeAffinity, NodeSelector, NodeSelectorTerm
from tonnage.model.container import Container, EnvFrom, HostPort, Role, Unresolved
from tonnage.model.devices import ClaimReference
from tonnage.model.origin import Origin
from tonnage.model.pod import DEFAULT_SCHEDULER, LocalVolume, Pod, PodSpec, Resize
from tonnage.model.quantity import Written
from tonnage.model.resources import Amounts, largest
from tonnage.model.runtimes.config_files import is_config_mount
from tonnage.model.selectors import ApiStruct, Requirement
from tonnage.model.storage import Claim
from tonnage.sources.documents.document import CheckedTwins, Document
from tonnage.sources.kubernetes import wire
from tonnage.sources.kubernetes.fields import (
    amounts,
    controller_of,
    kept_annotations,
    name_of,
    namespace_of,
    text,
)
from tonnage.sources.kubernetes.outline import PodOutline
from tonnage.sources.kubernetes.storage import claim_of

_encode = msgspec.json.Encoder().encode
_UNREAD_VOLUME = wire.PodVolume()


class PodDecoder:
    """A decoder of Pods that converts each distinct spec once, so that replicas share it."""

    def __init__(self) -> None:
        self._specs: dict[tuple[object, ...], PodSpec] = {}
        self._labels: dict[bytes, dict[str, str]] = {}
        #: By namespace and owners: the latest outline's labels and spec, its pod, and the
        #: replicas that were checked for repeated keys.
        self._latest: dict[tuple[object, ...], tuple[object, Pod, CheckedTwins]] = {}

    def pod(self, document: Document) -> Pod:
        outline = document.glance(PodOutline)
        if outline is None or not outline.metadata.owner_references:
            return self.decoded(document)
        metadata, spec = outline.metadata, outline.spec
        family = metadata.namespace, metadata.owner_references
        # Each pod's token volume has a name of its own.
        volumes = [each for each in spec.volumes or () if replace(each, name="") != _UNREAD_VOLUME]
        shared = metadata.labels, replace(spec, node_name="", volumes=tuple(volumes))
        latest = self._latest.get(family)
        if latest is not None and latest[0] == shared:
            document.check_keys(latest[2])
            return _with_own_fields(latest[1], outline, document.origin)
        pod = self.decoded(document)
        if not pod.per_node:
            twins = CheckedTwins()
            document.check_keys(twins)
            self._latest[family] = shared, pod, twins
        return pod

    def decoded(self, document: Document) -> Pod:
        """As `pod`, and quicker for one that is unlikely to be the replica of an earlier one."""
        pod, origin = document.decode(wire.V1Pod), document.origin
        metadata, spec = pod.metadata, pod.spec
        name, namespace = name_of(metadata, origin), namespace_of(metadata)
        owner = controller_of(metadata)
        pinned_to = None
        if owner is not None and owner.kind in ("DaemonSet", "Node"):
            spec, pinned_to = _unpinned(spec)
        # Pods of different owners stay apart so that each container cites its own lines.
        shared = _encode(replace(spec, node_name="", volumes=_own_disks(spec)))
        key = namespace, owner or name, shared, _local_volumes(spec)
        if (converted := self._specs.get(key)) is None:
            converted = self._specs[key] = pod_spec(spec, origin.at("spec"))
        replica = Pod(
            name,
            namespace,
            converted,
            self._labels.setdefault(_encode(metadata.labels), metadata.labels),
            owner=owner,
            pinned_to=pinned_to,
            claims=claim_names(spec),
        )
        return _with_own_fields(replica, pod, origin)


def _with_own_fields(replica: Pod, pod: wire.V1Pod, origin: Origin) -> Pod:
    """`replica` with the fields of `pod` that replicas do not share."""
    metadata, status = pod.metadata, pod.status
    return replace(
        replica,
        name=name_of(metadata, origin),
        node=pod.spec.node_name or None,
        annotations=kept_annotations(metadata),
        phase=status.phase,
        terminating=metadata.deletion_timestamp is not None,
        preempted=metadata.deletion_timestamp is not None
        and _has_reason(status, "PreemptionByScheduler"),
        nominated=None if pod.spec.node_name else status.nominated_node_name or None,
        resize=None
        if _runs_as_written(replica.spec, status)
        else _resize(replica.spec, status, origin),
        created=metadata.creation_timestamp or "",
        started=status.start_time or "",
        oom_killed=_oom_killed(status),
        generated_claims=_generated_claims(status) if status.resource_claim_statuses else (),
        origin=origin,
    )


def pod_spec(spec: wire.V1PodSpec, origin: Origin) -> PodSpec:
    containers = [
        _container(each, _init_role(each), spec, origin.at("initContainers", index))
        for index, each in enumerate(spec.init_containers)
    ]
    containers += [
        _container(each, "main", spec, origin.at("containers", index))
        for index, each in enumerate(spec.containers)
    ]
    return PodSpec(
        tuple(containers),
        pod_requests=amounts(spec.resources.requests, origin, "resources", "requests"),
        pod_limits=amounts(spec.resources.limits, origin, "resources", "limits"),
        overhead=amounts(spec.overhead, origin, "overhead"),
        node_selector=spec.node_selector,
        affinity=spec.affinity,
        tolerations=spec.tolerations,
        spread=spec.topology_spread_constraints,
        priority=spec.priority,
        priority_class=spec.priority_class_name or None,
        may_preempt=spec.preemption_policy != "Never",
        runtime_class=spec.runtime_class_name or None,
        scheduler=spec.scheduler_name or DEFAULT_SCHEDULER,
        scheduling_gates=tuple(gate.name for gate in spec.scheduling_gates),
        host_network=spec.host_network,
        local_volumes=_local_volumes(spec),
        resource_claims=tuple(
            ClaimReference(each.name, each.resource_claim_name, each.resource_claim_template_name)
            for each in spec.resource_claims
        ),
        ephemeral_claims=_ephemeral_claims(spec, origin),
        has_inline_disk=any(volume.disk_source for volume in spec.volumes),
        written=spec.resources,
        origin=origin,
    )


def template_spec(spec: wire.V1PodSpec, origin: Origin) -> PodSpec:
    """A template's `nodeName` sends every replica to that node."""
    if spec.node_name:
        term = NodeSelectorTerm(
            match_fields=(Requirement("metadata.name", "In", (spec.node_name,)),)
        )
        only_there = NodeAffinity(required=NodeSelector((term,)))
        spec = replace(spec, affinity=replace(spec.affinity, node_affinity=only_there))
    return pod_spec(spec, origin)


def claim_names(spec: wire.V1PodSpec) -> tuple[str, ...]:
    claims = [volume.persistent_volume_claim for volume in spec.volumes]
    return tuple([claim.claim_name for claim in claims if claim is not None])


def _local_volumes(spec: wire.V1PodSpec) -> tuple[LocalVolume, ...]:
    return tuple(
        LocalVolume(each.name, "hostPath" if each.host_path else "emptyDir")
        for each in spec.volumes
        if each.host_path or (each.empty_dir and not each.empty_dir.medium)
    )


def _own_disks(spec: wire.V1PodSpec) -> tuple[wire.PodVolume, ...]:
    return tuple(volume for volume in spec.volumes if volume.ephemeral or volume.disk_source)


def _ephemeral_claims(spec: wire.V1PodSpec, origin: Origin) -> tuple[Claim, ...]:
    return tuple(
        claim_of(
            volume.name,
            volume.ephemeral.volume_claim_template.spec,
            origin.at("volumes", index, "ephemeral", "volumeClaimTemplate"),
        )
        for index, volume in enumerate(spec.volumes)
        if volume.ephemeral
    )


def _init_role(container: wire.V1Container) -> Role:
    return "sidecar" if container.restart_policy == "Always" else "init"


def _container(
    container: wire.V1Container, role: Role, spec: wire.V1PodSpec, origin: Origin
) -> Container:
    written = container.resources
    mounts = [text(each.mount_path) for each in container.volume_mounts]
    requests = amounts(written.requests, origin, "resources", "requests")
    limits = amounts(written.limits, origin, "resources", "limits")
    return Container(
        container.name,
        requests=limits | requests,
        limits=limits,
        role=role,
        image=container.image,
        command=tuple(map(text, container.command)),
        args=tuple(map(text, container.args)),
        env={
            each.name: each.value
            if type(each.value) is str and not each.value_from
            else _env_value(each)
            for each in container.env
        },
        has_hidden_env=bool(container.env_from),
        env_from=tuple(map(_env_from, container.env_from)),
        host_ports=_host_ports(container, spec.host_network),
        written=written,
        origin=origin,
        config_mounts=dict.fromkeys(filter(is_config_mount, mounts)),
    )


def _env_value(variable: wire.EnvVar) -> str | Unresolved:
    if variable.value_from is None:
        return text(variable.value)
    if (entry := variable.value_from.config_map_key_ref) is not None:
        return Unresolved(config_map_key=(text(entry.name), text(entry.key)))
    reference = variable.value_from.resource_field_ref
    return Unresolved(None if reference is None else reference.resource)


def _env_from(source: wire.EnvFromSource) -> EnvFrom:
    config_map = source.config_map_ref
    return EnvFrom(None if config_map is None else text(config_map.name), text(source.prefix))


def _host_ports(container: wire.V1Container, host_network: bool) -> tuple[HostPort, ...]:
    ports = []
    for port in container.ports:
        if number := port.host_port or (port.container_port if host_network else 0):
            ports.append(HostPort(number, port.protocol or "TCP", port.host_ip or "0.0.0.0"))
    return tuple(ports)


def _unpinned(spec: wire.V1PodSpec) -> tuple[wire.V1PodSpec, str | None]:
    """Take out the node affinity by which the DaemonSet controller ties a pod to one node."""
    node_affinity = spec.affinity.node_affinity
    terms = node_affinity.required.terms if node_affinity.required else ()
    if len(terms) == 1 and not terms[0].match_expressions and len(terms[0].match_fields) == 1:
        pin = terms[0].match_fields[0]
        if pin.operator == "In" and len(pin.values) == 1:
            affinity = replace(spec.affinity, node_affinity=replace(node_affinity, required=None))
            affinity = NO_AFFINITY if affinity == NO_AFFINITY else affinity
            return replace(spec, affinity=affinity), pin.values[0]
    return spec, spec.node_name or None


def _has_reason(status: wire.PodStatus, reason: str) -> bool:
    return any(each.reason == reason for each in status.conditions)


def _runs_as_written(spec: PodSpec, status: wire.PodStatus) -> bool:
    """Nearly every pod does, and then nothing needs parsing."""
    for each in status.container_statuses + status.init_container_statuses:
        if each.resources is not None:
            for container in spec.containers:
                if container.name == each.name:
                    written = container.written.requests
                    if (
                        not each.resources.requests
                        == written
                        == (each.allocated_resources or written)
                    ):
                        return False
                    break
    return True


def _resize(spec: PodSpec, status: wire.PodStatus, origin: Origin) -> Resize | None:
    """None unless a container holds something other than what its spec says."""
    reported = {}
    for container in spec.containers:
        is_main = container.role == "main"
        statuses = status.container_statuses if is_main else status.init_container_statuses
        for index, each in enumerate(statuses):
            if each.resources is None or each.name != container.name or container.role == "init":
                continue
            running = each.resources.requests
            granted = each.allocated_resources or running
            field = "containerStatuses" if is_main else "initContainerStatuses"
            at = origin.at("status", field, index)
            both = (
                amounts(running, at, "resources", "requests"),
                amounts(granted, at, "allocatedResources"),
            )
            reported[each.name] = largest(both), container.requests
    infeasible = _has_reason(status, "Infeasible")
    held = {name: pair[0] if infeasible else largest(pair) for name, pair in reported.items()}
    unchanged = all(held[name] == wanted for name, (_, wanted) in reported.items())
    return None if unchanged else Resize(held, infeasible)


def _generated_claims(status: wire.PodStatus) -> tuple[tuple[str, str], ...]:
    return tuple((each.name, each.resource_claim_name) for each in status.resource_claim_statuses)


def _oom_killed(status: wire.PodStatus) -> tuple[str, ...]:
    killed = []
    for container in status.container_statuses + status.init_container_statuses:
        ended = container.state.terminated or container.last_state.terminated
        if ended is not None and ended.reason == "OOMKilled":
            killed.append(container.name)
    return tuple(killed)


class _ContainerMetrics(ApiStruct, frozen=True):
    name: str
    usage: dict[str, Written] = {}


class PodMetrics(wire.Object, frozen=True):
    """metrics-server's report on one pod."""

    containers: tuple[_ContainerMetrics, ...] = ()


def read_pod_metrics(document: Document) -> dict[tuple[str, str], Amounts]:
    """Usage by pod key and container name."""
    metrics, origin = document.decode(PodMetrics), document.origin
    pod = f"{namespace_of(metrics.metadata)}/{name_of(metrics.metadata, origin)}"
    return {
        (pod, container.name): amounts(container.usage, origin.at("containers", index), "usage")
        for index, container in enumerate(metrics.containers)
    }
