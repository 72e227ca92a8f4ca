"""The objects whose pods form a gang, and which gang each pod belongs to."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from tonnage.model.admission import admit
from tonnage.model.cluster import Cluster
from tonnage.model.container import Container
from tonnage.model.gangs import (
    GROUP_INDEX,
    KUEUE_PRIORITY_CLASS,
    KUEUE_QUEUE,
    LEADER_WORKER_SET,
    POD_GROUP,
    Gang,
    GangRole,
    gang_key,
)
from tonnage.model.kinds import VOLCANO_JOB, api_group
from tonnage.model.pod import Owner, Pod, PodSpec
from tonnage.model.replicas import model_replica
from tonnage.model.resources import CPU, MEMORY, MIB
from tonnage.model.selectors import ApiStruct, Labels
from tonnage.model.workload import Workload, workload_key
from tonnage.sources.documents.document import Document
from tonnage.sources.kubernetes import wire
from tonnage.sources.kubernetes.fields import controller_of, name_of, namespace_of, text

_TRAINING_JOBS = ("PyTorchJob", "TFJob", "MPIJob", "XGBoostJob", "PaddleJob", "JAXJob", "MXJob")
_OWNER_GROUPS = {
    **dict.fromkeys(_TRAINING_JOBS, "kubeflow.org"),
    "TrainJob": "trainer.kubeflow.org",
    "JobSet": "jobset.x-k8s.io",
    "RayJob": "ray.io",
    "RayCluster": "ray.io",
    LEADER_WORKER_SET: "leaderworkerset.x-k8s.io",
    VOLCANO_JOB: "batch.volcano.sh",
}
_POD_GROUP_APIS = (
    "scheduling.volcano.sh",
    "scheduling.x-k8s.io",
    "scheduling.sigs.k8s.io",
    "scheduling.run.ai",
)
_KUEUE_GROUP = "kueue.x-k8s.io/pod-group-name"
_KUEUE_GROUP_SIZE = "kueue.x-k8s.io/pod-group-total-count"
#: Labels and annotations whose value names a pod's gang, with the kind that it names.
_NAMING_KEYS = {
    "leaderworkerset.sigs.k8s.io/name": LEADER_WORKER_SET,
    "jobset.sigs.k8s.io/jobset-name": "JobSet",
    "scheduling.k8s.io/group-name": POD_GROUP,
    "scheduling.x-k8s.io/pod-group": POD_GROUP,
    "pod-group.scheduling.sigs.k8s.io": POD_GROUP,
    "pod-group-name": POD_GROUP,
    _KUEUE_GROUP: POD_GROUP,
}
_TRAINING_LABEL = "training.kubeflow.org/replica-type"
#: Volcano and KAI give every other pod such a group, with a minimum of one.
_AUTOMATIC_GROUPS = ("podgroup-", "pg-")
_RAY_SUBMITTER = PodSpec((Container("ray-job-submitter", {CPU: 500, MEMORY: 200 * MIB}),))
_ENDINGS = ("Complete", "Completed", "Succeeded", "Failed", "Aborted", "Terminated", "Finished")


class _Condition(wire.Condition, frozen=True):
    last_transition_time: str | None = None


class _State(ApiStruct, frozen=True):
    phase: str = ""
    last_transition_time: str | None = None


class _Status(ApiStruct, frozen=True):
    start_time: str | None = None
    completion_time: str | None = None
    end_time: str | None = None
    conditions: tuple[_Condition, ...] = ()
    #: A Volcano Job's is a mapping, and a RayCluster's a word.
    state: _State | str = ""
    phase: str = ""
    job_deployment_status: str = ""
    ray_cluster_name: str = ""


class _SchedulingPolicy(ApiStruct, frozen=True):
    min_available: wire.Count | None = None
    queue: str = ""
    priority_class: str = ""


class _RunPolicy(ApiStruct, frozen=True):
    suspend: bool = False
    active_deadline_seconds: float | None = None
    scheduling_policy: _SchedulingPolicy = _SchedulingPolicy()


class _ElasticPolicy(ApiStruct, frozen=True):
    min_replicas: wire.Count | None = None


class _Spec(ApiStruct, frozen=True):
    """What the kinds say about starting. Each has only some of these."""

    suspend: bool = False
    active_deadline_seconds: float | None = None
    run_policy: _RunPolicy = _RunPolicy()
    elastic_policy: _ElasticPolicy = _ElasticPolicy()
    min_available: wire.Count | None = None
    min_member: wire.Count | None = None
    queue: str = ""
    priority_class_name: str = ""
    replicas: wire.Count = 1
    submission_mode: str = "K8sJobMode"
    submitter_pod_template: wire.Present | None = None


class GangObject(wire.VersionedObject, frozen=True):
    """The fields of a gang's object, other than its pod templates."""

    spec: _Spec = _Spec()
    status: _Status = _Status()


def is_gang_owner(document: Document, kind: str) -> bool:
    return _OWNER_GROUPS.get(kind) == api_group(document.api_version)


def is_pod_group(document: Document, kind: str) -> bool:
    return kind == POD_GROUP and api_group(document.api_version) in _POD_GROUP_APIS


class GangReader:
    """Gathers the objects of gangs, and then gives workloads and pods their gang."""

    def __init__(self) -> None:
        self._gangs: dict[str, Gang] = {}
        #: By key, the object that one was made for, as a RayCluster is for a RayJob.
        self._parents: dict[str, str] = {}

    def read(self, document: Document, kind: str, workloads: Sequence[Workload]) -> list[Workload]:
        """`workloads` have their full sizes. They come back with none if they do not run now."""
        read = document.decode(GangObject)
        gang = _gang(read, kind, workloads, document)
        if cluster_name := read.status.ray_cluster_name:
            self._parents[workload_key(gang.namespace, "RayCluster", cluster_name)] = gang.key
        owner = controller_of(read.metadata)
        if owner is not None and owner.kind in _OWNER_GROUPS:
            self._parents[gang.key] = workload_key(gang.namespace, *owner)
        # Without Kueue, a RayCluster takes its workers as they come.
        if kind != "RayCluster" or gang.queue:
            self._gangs[gang.key] = gang
        idle = gang.suspended or gang.finished
        return [replace(each, replicas=0) if idle else each for each in workloads]

    def parent_of(self, namespace: str, owner: Owner) -> Owner | None:
        """The gang's object that this one was made for, if that is in the input."""
        parent = self._gangs.get(self._parents.get(workload_key(namespace, *owner), ""))
        return Owner(parent.kind, parent.name) if parent else None

    def is_queued(self, key: str) -> bool:
        return key in self._gangs and self._gangs[key].queued and self._topmost(key) == key

    def id_of(self, pod: Pod, top: Owner) -> str:
        key = self._key_of(pod.namespace, (pod.owner, top), pod.labels, pod.annotations)
        if f"/{LEADER_WORKER_SET}/" in key:
            return f"{key}#{pod.labels.get(GROUP_INDEX, 0)}"
        return key

    def add_to(self, cluster: Cluster, workloads: Sequence[Workload]) -> list[Workload]:
        """Add the gangs to the cluster, and return the workloads with theirs."""
        keys = [
            self._key_of(each.namespace, (each.pod_owner,), each.labels, each.annotations)
            for each in workloads
        ]
        if not (self._gangs or any(keys) or any(w.pods and w.pods[0].gang for w in workloads)):
            return list(workloads)
        pods: dict[str, list[Pod]] = defaultdict(list)
        for pod in cluster.pods:
            if pod.gang:
                pods[gang_key(pod.gang)].append(pod)
        unstarted: dict[str, list[Workload]] = defaultdict(list)
        for key, workload in zip(keys, workloads, strict=True):
            if key and not workload.pods:
                unstarted[key].append(workload)
        for key in dict.fromkeys([*self._gangs, *pods, *unstarted]):
            if self._topmost(key) == key:
                gang = _completed(key, self._gangs.get(key), pods[key], unstarted[key], cluster)
                cluster.gangs[key] = gang
        return [
            replace(each, gang=cluster.gangs.get(key))
            for key, each in zip(keys, workloads, strict=True)
        ]

    def _key_of(
        self, namespace: str, owners: Iterable[Owner | None], labels: Labels, annotations: Labels
    ) -> str:
        for owner in owners:
            if owner is not None and (self._gangs or self._parents):
                key = self._topmost(workload_key(namespace, *owner))
                if key in self._gangs:
                    return key
            if owner and (
                owner.kind == VOLCANO_JOB
                or (owner.kind in _TRAINING_JOBS and _TRAINING_LABEL in labels)
            ):
                return workload_key(namespace, *owner)
        if _NAMING_KEYS.keys().isdisjoint((*labels, *annotations)):
            return ""
        for naming, kind in _NAMING_KEYS.items():
            if name := labels.get(naming) or annotations.get(naming):
                key = self._topmost(workload_key(namespace, kind, name))
                automatic = kind == POD_GROUP and name.startswith(_AUTOMATIC_GROUPS)
                if key in self._gangs or not automatic or naming == _KUEUE_GROUP:
                    return key
        return ""

    def _topmost(self, key: str) -> str:
        # No chain is longer than a TrainJob's, through its JobSet to a PodGroup.
        for _ in range(2):
            if self._parents.get(key) in self._gangs:
                key = self._parents[key]
        return key


def _gang(read: GangObject, kind: str, workloads: Sequence[Workload], document: Document) -> Gang:
    metadata, spec, policy = read.metadata, read.spec, read.spec.run_policy
    groups = spec.replicas if kind == LEADER_WORKER_SET else 1
    roles = tuple(GangRole(model_replica(w), w.replicas // max(groups, 1)) for w in workloads)
    if (
        kind == "RayJob"
        and spec.submission_mode == "K8sJobMode"
        and not spec.submitter_pod_template
    ):
        name = f"{name_of(metadata, document.origin)}-submitter"
        roles += (GangRole(Pod(name, namespace_of(metadata), _RAY_SUBMITTER), 1),)
    suspended = spec.suspend or policy.suspend
    finished, ended = _ending(read.status)
    return Gang(
        kind,
        name_of(metadata, document.origin),
        namespace_of(metadata),
        roles,
        _minimum(spec, kind, roles),
        groups,
        queue=metadata.labels.get(KUEUE_QUEUE) or text(metadata.annotations.get(KUEUE_QUEUE, "")),
        priority_class=metadata.labels.get(KUEUE_PRIORITY_CLASS, ""),
        scheduler_queue=spec.queue or policy.scheduling_policy.queue,
        scheduler_priority_class=spec.priority_class_name
        or policy.scheduling_policy.priority_class,
        suspended=suspended,
        finished=finished,
        created=metadata.creation_timestamp or "",
        started="" if suspended and not finished else _start(read.status),
        ended=ended,
        deadline_seconds=spec.active_deadline_seconds or policy.active_deadline_seconds,
        uid=text(metadata.uid),
        origin=document.origin,
    )


def _minimum(spec: _Spec, kind: str, roles: Sequence[GangRole]) -> int:
    size = sum(role.count for role in roles)
    stated = spec.min_member or spec.min_available
    if stated := stated or spec.run_policy.scheduling_policy.min_available:
        return stated
    if (least := spec.elastic_policy.min_replicas) and roles:
        return size - max(0, max(role.count for role in roles) - least)
    # Ray submits the job only once its cluster is up.
    later = sum(r.count for r in roles if kind == "RayJob" and r.pod.name.endswith("-submitter"))
    return max(1, size - later)


def _start(status: _Status) -> str:
    """A JobSet records only that it was resumed, and Volcano puts its phases in `status`."""
    times = (
        each.last_transition_time
        for each in status.conditions
        if (each.type, str(each.status)) == ("Suspended", "False") or each.status == "Running"
    )
    return status.start_time or next(times, None) or ""


def _ending(status: _Status) -> tuple[bool, str]:
    """Whether it has ended, and when."""
    times = [
        each.last_transition_time
        for each in status.conditions
        if each.type in _ENDINGS and str(each.status) == "True"
    ]
    if isinstance(status.state, _State) and status.state.phase in _ENDINGS:
        times.append(status.state.last_transition_time)
    if not (times or status.job_deployment_status in _ENDINGS or status.phase in _ENDINGS):
        return False, ""
    return True, status.completion_time or status.end_time or next(filter(None, times), "")


def _completed(
    key: str,
    declared: Gang | None,
    pods: Sequence[Pod],
    unstarted: Sequence[Workload],
    cluster: Cluster,
) -> Gang:
    """With admission applied. Where no object gives its roles, its pods do."""
    if declared is not None and declared.roles:
        roles = tuple(
            replace(
                role, pod=replace(role.pod, spec=admit(role.pod.spec, role.pod.namespace, cluster))
            )
            for role in declared.roles
        )
        return replace(declared, roles=roles)
    live = [pod for pod in pods if not (pod.finished or pod.terminating)]
    shown = live or pods
    largest = Counter(pod.gang for pod in shown).most_common(1)
    roles = _roles_of(pod for pod in shown if pod.gang == largest[0][0])
    roles += tuple(GangRole(model_replica(each), each.replicas) for each in unstarted)
    if declared is not None:
        return replace(declared, roles=roles)
    namespace, kind, name = key.split("/", 2)
    first = roles[0].pod
    return Gang(
        kind,
        name,
        namespace,
        roles,
        _stated_size(first.annotations) or sum(role.count for role in roles),
        groups=len({pod.gang for pod in shown}) or 1,
        queue=first.labels.get(KUEUE_QUEUE, ""),
        priority_class=first.labels.get(KUEUE_PRIORITY_CLASS, ""),
        finished=bool(pods) and not live,
        created=min((pod.created for pod in shown), default=""),
        started=min((pod.started for pod in shown), default=""),
        declared=False,
        origin=first.origin,
    )


def _roles_of(pods: Iterable[Pod]) -> tuple[GangRole, ...]:
    alike: dict[int, list[Pod]] = defaultdict(list)
    for pod in pods:
        alike[id(pod.spec)].append(pod)
    return tuple(GangRole(replace(each[0], node=None), len(each)) for each in alike.values())


def _stated_size(annotations: Mapping[str, str]) -> int:
    stated = annotations.get(_KUEUE_GROUP_SIZE, "")
    return int(stated) if stated.isdecimal() and len(stated) < 8 else 0
