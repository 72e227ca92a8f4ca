"""The built-in kinds that own pods, and which workload each pod belongs to."""

import operator
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

import msgspec
from msgspec.structs import force_setattr, replace

from tonnage.model.admission import admit, as_daemon
from tonnage.model.cluster import Cluster
from tonnage.model.gangs import KUEUE_QUEUE
from tonnage.model.origin import Origin
from tonnage.model.pod import FINISHED, Owner, Pod, PodSpec
from tonnage.model.selectors import LabelSelector, Selector, equal_to
from tonnage.model.workload import Autoscaler, RollingUpdate, Workload, workload_key
from tonnage.sources.documents.document import Document
from tonnage.sources.kubernetes import wire
from tonnage.sources.kubernetes.fields import (
    controller_of,
    name_of,
    namespace_of,
    version_of,
    workload_annotations,
)
from tonnage.sources.kubernetes.gangs import GangReader
from tonnage.sources.kubernetes.pods import claim_names, template_spec
from tonnage.sources.kubernetes.storage import declared_claim

#: Kinds whose pods get the scheduler's default topology spread.
_SPREAD_KINDS = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet")
CONTROLLER_KINDS = (*_SPREAD_KINDS, "DaemonSet", "Job", "CronJob")


#: Kinds that are only a step between a pod and the workload above them.
INTERMEDIATE_KINDS = ("ReplicaSet", "ReplicationController", "Job")
_TEMPLATE_HASH = "pod-template-hash"
_REVISION_LABELS = {"ReplicaSet": _TEMPLATE_HASH, "StatefulSet": "controller-revision-hash"}
_CREATED = operator.attrgetter("created")


class DeclaredWorkload(NamedTuple):
    """A workload whose own object is in the input, before its pods are joined to it."""

    workload: Workload
    #: What controls it in turn, as a Deployment does a ReplicaSet.
    owner: Owner | None = None
    #: The selector that spreads its pods by default.
    spread_selector: Selector | None = None


def read_controller(document: Document, kind: str, gangs: GangReader) -> DeclaredWorkload:
    spec_origin = document.origin.at("spec")
    if kind == "CronJob":
        cron_job = document.decode(wire.CronJob)
        metadata, spec = cron_job.metadata, cron_job.spec.job_template.spec
        spec_origin = spec_origin.at("jobTemplate", "spec")
        replicas = 0 if cron_job.spec.suspend or spec.suspend else _job_pods(spec)
    else:
        controller = document.decode(wire.ControllerObject)
        metadata, spec = controller.metadata, controller.spec
        replicas = spec.replicas
        if kind == "Job":
            replicas = 0 if spec.suspend or _has_ended(controller.status) else _job_pods(spec)
    name = name_of(metadata, document.origin)
    template = template_spec(spec.template.spec, spec_origin.at("template", "spec"))
    update = _rolling_update(spec) if kind == "Deployment" else None
    workload = Workload(
        kind,
        name,
        namespace_of(metadata),
        as_daemon(template) if kind == "DaemonSet" else template,
        replicas=replicas,
        labels=spec.template.metadata.labels,
        annotations=workload_annotations(metadata, spec.template.metadata),
        pod_owner=Owner(kind, name),
        claims=claim_names(spec.template.spec),
        claim_templates=tuple(
            declared_claim(claim, spec_origin.at("volumeClaimTemplates", index))
            for index, claim in enumerate(spec.volume_claim_templates)
        ),
        surge=update.surge(replicas) if update else 0,
        rolling_update=update,
        origin=document.origin,
        own_labels=metadata.labels,
        version=version_of(metadata),
        controller=controller_of(metadata),
    )
    if kind == "Job" and (KUEUE_QUEUE in metadata.labels or KUEUE_QUEUE in metadata.annotations):
        [workload] = gangs.read(document, kind, [replace(workload, replicas=_job_pods(spec))])
    selector = _selector(spec, spec_origin) if kind in _SPREAD_KINDS else None
    return DeclaredWorkload(workload, controller_of(metadata), selector)


def _job_pods(spec: wire.ControllerSpec) -> int:
    if spec.completions is None:
        return spec.parallelism
    return max(0, min(spec.parallelism, spec.completions))


def _has_ended(status: wire.ControllerStatus) -> bool:
    return any(
        condition.type in ("Complete", "Failed") and str(condition.status) == "True"
        for condition in status.conditions
    )


def _rolling_update(spec: wire.ControllerSpec) -> RollingUpdate | None:
    if spec.strategy.type == "Recreate":
        return None
    stated = spec.strategy.rolling_update
    return RollingUpdate(stated.max_surge, stated.max_unavailable)


def _selector(spec: wire.ControllerSpec, spec_origin: Origin) -> Selector:
    try:
        if spec.selector.keys() & {"matchLabels", "matchExpressions"}:
            stated = {key: value for key, value in spec.selector.items() if value is not None}
            return msgspec.convert(stated, LabelSelector).requirements
        labels = msgspec.convert(spec.selector, dict[str, str])
    except msgspec.ValidationError as error:
        raise spec_origin.at("selector").error(f"not a label selector: {error}") from error
    return equal_to(labels or spec.template.metadata.labels)


def add_workloads(
    cluster: Cluster,
    controllers: Mapping[str, DeclaredWorkload],
    pods: Collection[Pod],
    autoscalers: Mapping[str, Autoscaler],
    gangs: GangReader,
) -> None:
    """Add the pods and their workloads to the cluster, with admission applied to both."""
    members = _add_pods(cluster, controllers, pods, gangs)
    workloads = []
    for controller in controllers.values():
        workload = controller.workload
        identity = workload.namespace, Owner(workload.kind, workload.name)
        if controller.spread_selector is not None:
            cluster.owner_selectors[identity] = controller.spread_selector
        is_step = controller.owner is not None and workload.kind in INTERMEDIATE_KINDS
        # A CronJob's run that waits in a queue has no pod to show it.
        if not is_step or gangs.is_queued(workload.key):
            template = admit(workload.template, workload.namespace, cluster)
            own_pods = tuple(members.pop(identity, ()))
            workloads.append(replace(workload, template=template, pods=own_pods))
    workloads += [_inferred(owner, own_pods) for (_, owner), own_pods in members.items()]
    cluster.workloads += [
        replace(workload, autoscaler=autoscalers.get(workload.key)) if autoscalers else workload
        for workload in gangs.add_to(cluster, workloads)
    ]


def _add_pods(
    cluster: Cluster,
    controllers: Mapping[str, DeclaredWorkload],
    pods: Collection[Pod],
    gangs: GangReader,
) -> dict[tuple[str, Owner], list[Pod]]:
    """Returns the pods by namespace and topmost owner."""
    members: dict[tuple[str, Owner], list[Pod]] = defaultdict(list)
    # Pods share a spec only if they have the same owner.
    families: dict[object, tuple[PodSpec, str, list[Pod], Owner | None]] = {}
    # Keeping the specs as they were read keeps their ids from being used again.
    as_read: list[PodSpec] = []
    is_static = False
    for pod in pods:
        if not as_read or pod.spec is not as_read[-1] or is_static:
            as_read.append(pod.spec)
            is_static = pod.owner is not None and pod.owner.kind == "Node"
            family = pod.key if is_static else id(pod.spec)
            if family not in families:
                top = _top_owner(pod, controllers)
                families[family] = (
                    admit(pod.spec, pod.namespace, cluster),
                    workload_key(pod.namespace, *top),
                    members[pod.namespace, top],
                    top if gangs.id_of(pod, top) else None,
                )
                _infer_selector(pod, cluster)
            spec, key, siblings, gang_owner = families[family]
        # Only the reader has seen the pod so far, and a copy of each would double their memory.
        force_setattr(pod, "spec", spec)
        force_setattr(pod, "workload", key)
        if gang_owner:
            force_setattr(pod, "gang", gangs.id_of(pod, gang_owner))
        siblings.append(pod)
    cluster.pods += pods
    return members


def _top_owner(pod: Pod, controllers: Mapping[str, DeclaredWorkload]) -> Owner:
    owner = pod.owner
    if owner is None:
        return Owner("Pod", pod.name)
    if owner.kind == "Node":
        return Owner("StaticPod", pod.name.removesuffix(f"-{owner.name}"))
    if owner.kind not in INTERMEDIATE_KINDS:
        return owner
    if controller := controllers.get(workload_key(pod.namespace, *owner)):
        return controller.owner or owner
    suffix = f"-{pod.labels.get(_TEMPLATE_HASH)}"
    if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
        return Owner("Deployment", owner.name.removesuffix(suffix))
    # A CronJob names each Job after itself and the minute that it was due.
    name, _, minute = owner.name.rpartition("-")
    if owner.kind == "Job" and minute.isdecimal() and len(minute) == 8:
        return Owner("CronJob", name)
    return owner


def _inferred(owner: Owner, pods: list[Pod]) -> Workload:
    """A workload whose own object is not in the input."""
    newest = max([pod for pod in pods if pod.phase not in FINISHED] or pods, key=_CREATED)
    workload = Workload(
        owner.kind,
        owner.name,
        newest.namespace,
        newest.spec,
        labels=newest.labels,
        annotations=newest.annotations,
        pods=tuple(pods),
        pod_owner=newest.owner,
        claims=() if owner.kind == "StatefulSet" else newest.claims,
        declared=owner.kind == "Pod",
        origin=newest.origin,
        own_labels=newest.labels if owner.kind == "Pod" else {},
    )
    return replace(workload, replicas=len(workload.live_pods))


def _infer_selector(pod: Pod, cluster: Cluster) -> None:
    """Where a dump lacks the controller, the revision that it put on each pod stands in."""
    if pod.owner is not None and (label := _REVISION_LABELS.get(pod.owner.kind, "")) in pod.labels:
        selector = equal_to({label: pod.labels[label]})
        cluster.owner_selectors.setdefault((pod.namespace, pod.owner), selector)
