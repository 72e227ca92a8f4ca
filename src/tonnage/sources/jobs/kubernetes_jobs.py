"""The jobs of a Kubernetes dump: Kueue's Workloads, gangs, and plain Jobs."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import polars as pl
from msgspec.structs import replace

from tonnage.errors import InputError
from tonnage.model.admission import admit, default_priority
from tonnage.model.cluster import Cluster
from tonnage.model.gangs import (
    KUEUE_PRIORITY_CLASS,
    KUEUE_QUEUE,
    LEADER_WORKER_SET,
    POD_GROUP,
    Gang,
    GangRole,
    gang_key,
)
from tonnage.model.gpus import gpu_request
from tonnage.model.job import JobLog, JobPods
from tonnage.model.kinds import is_custom
from tonnage.model.kueue import KueueWorkload
from tonnage.model.origin import Origin
from tonnage.model.pod import Pod
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.result import Skipped
from tonnage.model.selectors import ApiStruct
from tonnage.model.tier_mapping import TierMapping
from tonnage.model.wording import some, tallied
from tonnage.model.workload import workload_key
from tonnage.sources.documents.document import Document
from tonnage.sources.jobs.builder import POD, JobLogBuilder
from tonnage.sources.kubernetes import wire
from tonnage.sources.kubernetes.fields import (
    controller_of,
    kept_annotations,
    kind_of,
    name_of,
    namespace_of,
)
from tonnage.sources.kubernetes.pods import claim_names, template_spec
from tonnage.sources.kubernetes.snapshot import SNAPSHOT_KIND
from tonnage.sources.manifests import ClusterReader
from tonnage.sources.tables.table import LINE

_MAX_PODS = 5_000_000
#: Until they end, these are services, and keep their nodes.
_SERVING_KINDS = (LEADER_WORKER_SET, "RayCluster", POD_GROUP)
_JOB_DEFINED_AGAIN = re.compile(r"/Job/\S+ is defined again")
_TEXT = ("job", "tier", "user", "team", "queue")
_NUMBERS = ("submit", "start", "end", "estimate", "gpus", "cpu", "memory", "priority", "copies")
_SCHEMA = {LINE: pl.Int64, POD: pl.Int32, "finished": pl.Boolean, "timed": pl.Boolean}


class _Condition(wire.Condition, frozen=True):
    last_transition_time: str | None = None


class _Status(ApiStruct, frozen=True):
    start_time: str | None = None
    completion_time: str | None = None
    conditions: tuple[_Condition, ...] = ()


class _Spec(wire.ControllerSpec, frozen=True):
    active_deadline_seconds: float | None = None


class _Job(wire.Object, frozen=True):
    spec: _Spec
    status: _Status = _Status()


class _Logged(NamedTuple):
    """A job of any kind."""

    gang: Gang
    priority: int
    #: The keys of the objects whose pods are its own.
    owners: Sequence[str]
    #: A plain Job's pods start one by one, so each is a job here.
    copies: int = 1


def read_kubernetes_jobs(documents: Sequence[Document], source: str, tiers: TierMapping) -> JobLog:
    reader = ClusterReader()
    for document in documents:
        reader.read_document(document)
    cluster = reader.finish()
    plain = [_plain_job(each, cluster) for each in _job_documents(documents)]
    jobs = list(_distinct_jobs(cluster, [each for each in plain if each]))
    if not jobs:
        cause = "has no Jobs or Workloads; save them with: kubectl get jobs,nodes,pods -A -o json"
        raise InputError(cause, source)

    pods, gangs, records = list[Pod](), {}, []
    distinct = {(each.gang.key, each.gang.created): each.gang for each in jobs}.values()
    names = Counter((each.namespace, each.name, each.created) for each in distinct)
    for job in jobs:
        gang = job.gang
        if gang.size > 1:
            roles = enumerate(gang.roles, len(pods))
            gangs[len(pods)] = tuple((number, role.count) for number, role in roles)
        is_unique = names[gang.namespace, gang.name, gang.created] == 1
        name = f"{gang.namespace}/{gang.name}" if is_unique else gang.key
        records.append({"job": name, POD: len(pods), **_row(job, cluster, tiers)})
        pods += [role.pod for role in gang.roles]
    if sum(each.gang.size * each.copies for each in jobs) > _MAX_PODS:
        raise InputError(f"the jobs have over {_MAX_PODS:,} pods", source)

    builder = JobLogBuilder(source)
    builder.notes += _notes(jobs, cluster)
    _add_rows(builder, records)
    # Every definition of a Job is read here, since its name may have been used again.
    unread = [each for each in cluster.skipped if not _JOB_DEFINED_AGAIN.search(each.reason)]
    log = builder.finish([*unread, *_unsimulated(cluster, jobs, source)])
    assert log.pod is not None
    kept = set(log.pod.tolist())
    logged = [job for job, row in zip(jobs, records, strict=True) if row[POD] in kept]
    return dataclasses.replace(
        log,
        nodes=tuple(node for node in cluster.nodes if not node.cordoned),
        pods=JobPods.of(pods, cluster)._replace(gangs=gangs, residents=_residents(cluster, logged)),
        queue=log.queue if log.queue and log.queue.stated else None,
        scheduler="kubernetes",
        kueue=dataclasses.replace(cluster.kueue, workloads={}),
    )


def _job_documents(documents: Iterable[Document], listed_kind: str = "") -> Iterator[Document]:
    for document in documents:
        kind = kind_of(document, listed_kind)
        if kind.endswith("List") or kind == SNAPSHOT_KIND:
            yield from _job_documents(document.items() or (), kind.removesuffix("List"))
        elif kind == "Job":
            yield document


def _plain_job(document: Document, cluster: Cluster) -> _Logged | None:
    """None for one that the cluster has as a gang, or as part of one."""
    job, origin = document.decode(_Job), document.origin
    name, namespace = name_of(job.metadata, origin), namespace_of(job.metadata)
    key, owner = workload_key(namespace, "Job", name), controller_of(job.metadata)
    parent = cluster.gangs.get(workload_key(namespace, *owner)) if owner else None
    created, latest = job.metadata.creation_timestamp or "", cluster.gangs.get(key)
    if (latest and latest.created == created) or (parent and parent.declared):
        return None
    template, status = job.spec.template, job.status
    spec = template_spec(template.spec, origin.at("spec", "template", "spec"))
    pod = Pod(
        name,
        namespace,
        admit(spec, namespace, cluster),
        workload=key,
        claims=claim_names(template.spec),
        annotations=kept_annotations(job.metadata) | kept_annotations(template.metadata),
        origin=origin,
    )
    ends = [
        each.last_transition_time
        for each in status.conditions
        if each.type in ("Complete", "Failed") and str(each.status) == "True"
    ]
    gang = Gang(
        "Job",
        name,
        namespace,
        (GangRole(pod, 1),),
        finished=bool(status.completion_time or ends),
        created=created,
        started="" if job.spec.suspend else status.start_time or "",
        ended=status.completion_time or next(filter(None, ends), ""),
        deadline_seconds=job.spec.active_deadline_seconds,
        origin=origin,
    )
    copies = max(1, min(job.spec.parallelism, job.spec.completions or job.spec.parallelism))
    if latest:
        labels = job.metadata.labels
        queue, named = (labels.get(each, "") for each in (KUEUE_QUEUE, KUEUE_PRIORITY_CLASS))
        gang = replace(gang, roles=(GangRole(pod, copies),), queue=queue, priority_class=named)
        return _Logged(gang, cluster.kueue.priority_of(gang), ())
    owners = [key, workload_key(namespace, *owner)] if owner and owner.kind != "CronJob" else [key]
    return _Logged(gang, pod.spec.priority or 0, owners, copies)


def _distinct_jobs(cluster: Cluster, plain: Sequence[_Logged]) -> Iterator[_Logged]:
    """A Workload stands for its job, whose template has gained the labels of its flavor."""
    # Dumps that were joined may list a Job while it ran, and again once it had ended.
    ended = {(each.gang.key, each.gang.created) for each in plain if each.gang.finished}
    jobs = [e for e in plain if e.gang.finished or (e.gang.key, e.gang.created) not in ended]
    for key, gang in cluster.gangs.items():
        if gang.declared and (gang.finished or gang.kind not in _SERVING_KINDS):
            jobs.append(_Logged(gang, _priority(gang, cluster), [key]))
    by_job = cluster.kueue.workloads_by_job({*(each.gang.key for each in jobs), *cluster.gangs})
    job_of = {workload.key: key for key, workload in by_job.items()}
    jobs = [each for each in jobs if each.gang.key not in by_job]
    jobs += [_of_workload(each, job_of.get(key)) for key, each in cluster.kueue.workloads.items()]
    for job in sorted(jobs, key=lambda each: each.gang.origin.line or 0):
        if roles := tuple(role for role in job.gang.roles if role.count):
            yield job._replace(gang=replace(job.gang, roles=roles))


def _priority(gang: Gang, cluster: Cluster) -> int:
    named = cluster.priority_classes.get(gang.scheduler_priority_class)
    return named.value if named and not gang.queue else cluster.kueue.priority_of(gang)


def _of_workload(workload: KueueWorkload, job: str | None) -> _Logged:
    gang = Gang(
        "Workload",
        job.rpartition("/")[2] if job else workload.name,
        workload.namespace,
        workload.pod_sets,
        queue=workload.queue,
        priority_class=workload.priority_class,
        suspended=not (workload.admitted or workload.reserved),
        finished=bool(workload.finished),
        created=workload.created,
        started=workload.admitted or workload.reserved,
        ended=workload.finished,
        deadline_seconds=workload.deadline_seconds,
        origin=workload.origin,
    )
    owners = [workload_key(workload.namespace, *each) for each in workload.owners]
    return _Logged(gang, workload.priority, [*owners, job] if job else owners)


def _row(job: _Logged, cluster: Cluster, tiers: TierMapping) -> dict[str, Any]:
    gang, origin = job.gang, job.gang.origin
    spec = gang.roles[0].pod.spec
    if gang.priority_class.lower() in tiers.names:
        spec = replace(spec, priority_class=gang.priority_class)
    requests = [(role.pod.spec.requests(), role.count) for role in gang.roles]
    gpus = sum(gpu_request(role.pod).held() * role.count for role in gang.roles)
    # A JobSet that was never suspended records no start.
    at_once = gang.kind == "JobSet" and not (gang.suspended or gang.started)
    return {
        LINE: origin.line,
        "tier": tiers.of_pod(spec, default_priority(cluster)).label,
        "user": gang.namespace,
        "team": gang.queue or gang.scheduler_queue or gang.namespace,
        "queue": gang.queue and f"{gang.namespace}/{gang.queue}",
        "submit": _seconds(gang.created, origin.at("metadata")),
        "start": _seconds(gang.created if at_once else gang.started, origin.at("status")),
        "end": _seconds(gang.ended, origin.at("status")),
        "finished": gang.finished,
        "timed": not at_once,
        "estimate": gang.deadline_seconds,
        "gpus": gpus if gpus <= 1 else -(-gpus // 1),
        "cpu": sum(each.get(CPU, 0) * count for each, count in requests) / 1000,
        "memory": sum(each.get(MEMORY, 0) * count for each, count in requests),
        "priority": job.priority,
        "copies": job.copies,
    }


def _add_rows(builder: JobLogBuilder, records: Sequence[Mapping[str, Any]]) -> None:
    schema = _SCHEMA | dict.fromkeys(_TEXT, pl.String) | dict.fromkeys(_NUMBERS, pl.Float64)
    rows, start, end = pl.DataFrame(records, schema), pl.col("start"), pl.col("end")
    rows = rows.with_columns(latest=pl.max_horizontal(pl.col("submit", "start", "end").max()))
    rows = builder.leave_out(rows, start.is_null(), "of jobs with no start, so with no duration")
    is_running = ~pl.col("finished")
    rows = builder.leave_out(
        rows, is_running & (start == pl.col("latest")), "of jobs that have only just started"
    )
    builder.remark(rows, is_running, "of jobs still running, taken to end at the dump's last event")
    rows = rows.with_columns(
        duration=pl.when(is_running).then("latest").otherwise(end) - start,
        start=pl.when("timed").then(start),
        copy=pl.int_ranges(0, pl.col("copies").cast(pl.Int64)),
    )
    numbered = pl.when(pl.col("copies") > 1).then(pl.format("{}#{}", "job", "copy"))
    builder.add(rows.explode("copy").with_columns(job=numbered.otherwise("job")))


def _residents(cluster: Cluster, logged: Sequence[_Logged]) -> tuple[Pod, ...]:
    """The pods on nodes that are of no job in the log."""
    owners = {key for job in logged for key in job.owners}

    def is_logged(pod: Pod) -> bool:
        own = [
            workload_key(pod.namespace, *each) for each in (("Pod", pod.name), pod.owner) if each
        ]
        return not owners.isdisjoint([*own, pod.workload, gang_key(pod.gang)])

    live = (pod for pod in cluster.pods if pod.node and not (pod.finished or pod.terminating))
    return tuple(pod for pod in live if not is_logged(pod))


def _notes(jobs: Sequence[_Logged], cluster: Cluster) -> Iterator[str]:
    yield "a job's duration includes any time for which its pods were pending"
    gangs, known = [job.gang for job in jobs], cluster.kueue.priority_classes
    named = {each.priority_class for each in gangs if each.queue and each.kind != "Workload"}
    if unknown := sorted(named - known.keys() - {""}):
        yield f"WorkloadPriorityClasses that are not in the input are ignored: {some(unknown)}"
    if queues := sorted({each.scheduler_queue for each in gangs if not each.queue} - {""}):
        yield f"not modelled: the quotas of the gang scheduler's queues ({some(queues)})"


def _unsimulated(cluster: Cluster, jobs: Sequence[_Logged], source: str) -> Iterator[Skipped]:
    owners = {key for job in jobs for key in job.owners}
    kinds = Counter(
        owner.kind
        for namespace, owner in {
            (each.namespace, each.pod_owner)
            for each in cluster.workloads
            if each.declared and is_custom(each.kind) and not (each.gang or each.live_pods)
        }
        if owner and workload_key(namespace, *owner) not in owners
    )
    if kinds:
        yield Skipped(source, f"objects with pods, but no times that are read: {tallied(kinds)}")


def _seconds(text: str, origin: Origin) -> float | None:
    if not text:
        return None
    try:
        time = datetime.fromisoformat(text)
    except ValueError as error:
        raise origin.error(f"{text[:40]!r} is not a time such as 2025-03-01T14:05:00Z") from error
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
