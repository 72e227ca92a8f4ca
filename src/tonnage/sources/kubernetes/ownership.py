"""Groups pods under the workload that a person would edit."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from tonnage.model.admission import admit
from tonnage.model.cluster import Cluster
from tonnage.model.pod import Owner, Pod, PodSpec
from tonnage.model.selectors import equal_to
from tonnage.model.workload import Autoscaler, Workload, workload_key
from tonnage.sources.kubernetes.controllers import Controller

#: Kinds that are only a step between a pod and the workload above them.
INTERMEDIATE_KINDS = ("ReplicaSet", "ReplicationController", "Job")
_TEMPLATE_HASH = "pod-template-hash"
_REVISION_LABELS = {"ReplicaSet": _TEMPLATE_HASH, "StatefulSet": "controller-revision-hash"}


def add_workloads(
    cluster: Cluster,
    controllers: Mapping[str, Controller],
    pods: Iterable[Pod],
    autoscalers: Mapping[str, Autoscaler],
) -> None:
    """Add the pods and their workloads to the cluster, with admission applied to both."""
    members = _add_pods(cluster, controllers, pods)
    workloads = []
    for controller in controllers.values():
        workload = controller.workload
        identity = workload.namespace, Owner(workload.kind, workload.name)
        if controller.spread_selector is not None:
            cluster.owner_selectors[identity] = controller.spread_selector
        if controller.owner is None or workload.kind not in INTERMEDIATE_KINDS:
            template = admit(workload.template, workload.namespace, cluster)
            own_pods = tuple(members.pop(identity, ()))
            workloads.append(replace(workload, template=template, pods=own_pods))
    workloads += [_inferred(owner, own_pods) for (_, owner), own_pods in members.items()]
    cluster.workloads += [
        replace(workload, autoscaler=autoscalers.get(workload.key)) for workload in workloads
    ]


def _add_pods(
    cluster: Cluster, controllers: Mapping[str, Controller], pods: Iterable[Pod]
) -> dict[tuple[str, Owner], list[Pod]]:
    """Returns the pods by namespace and topmost owner."""
    members: dict[tuple[str, Owner], list[Pod]] = defaultdict(list)
    # Pods share a spec only if they have the same owner.
    families: dict[object, tuple[PodSpec, str, list[Pod]]] = {}
    for read in pods:
        static = read.owner is not None and read.owner.kind == "Node"
        family = read.key if static else id(read.spec)
        if family not in families:
            top, spec = _top_owner(read, controllers), admit(read.spec, read.namespace, cluster)
            key = workload_key(read.namespace, *top)
            families[family] = spec, key, members[read.namespace, top]
            _infer_selector(read, cluster)
        spec, key, siblings = families[family]
        pod = replace(read, spec=spec, workload=key)
        cluster.pods.append(pod)
        siblings.append(pod)
    return members


def _top_owner(pod: Pod, controllers: Mapping[str, Controller]) -> Owner:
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
    newest = max(pods, key=lambda pod: (not pod.finished, pod.created))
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
