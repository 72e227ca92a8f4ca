"""Finished Kubernetes Jobs in a dump."""

import dataclasses
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import polars as pl

from tonnage.errors import InputError
from tonnage.model.admission import admit, default_priority
from tonnage.model.cluster import Cluster
from tonnage.model.gpus import gpu_request
from tonnage.model.job import JobLog, JobPods
from tonnage.model.origin import Origin
from tonnage.model.pod import Pod
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.selectors import ApiStruct
from tonnage.model.tier_mapping import TierMapping
from tonnage.model.workload import workload_key
from tonnage.sources.documents.document import Document
from tonnage.sources.jobs.builder import POD, JobLogBuilder
from tonnage.sources.kubernetes import wire
from tonnage.sources.kubernetes.fields import kept_annotations, kind_of, name_of, namespace_of
from tonnage.sources.kubernetes.pods import claim_names, template_spec
from tonnage.sources.manifests import ClusterReader
from tonnage.sources.tables.table import LINE

_MAX_PODS = 5_000_000
_KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"
#: What decides a Job's requests, priority and nodes.
_CLUSTER_KINDS = (
    "Node",
    "PriorityClass",
    "RuntimeClass",
    "LimitRange",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "StorageClass",
)
_SCHEMA = {LINE: pl.Int64} | dict.fromkeys(("job", "tier", "user", "team"), pl.String)
_NUMBERS = ("submit", "duration", "estimate", "gpus", "cpu", "memory", "pods")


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


def read_kubernetes_jobs(documents: Iterable[Document], source: str, tiers: TierMapping) -> JobLog:
    """Each pod that a Job runs in parallel is one job here, and lasts as long as the Job did."""
    reader, jobs = ClusterReader(), []
    for document, kind in _objects(documents):
        if kind == "Job":
            jobs.append(document)
        elif kind in _CLUSTER_KINDS:
            reader.read_document(document)
    if not jobs:
        raise InputError("has no Jobs; save them with: kubectl get jobs -A -o json", source)
    cluster = reader.finish()
    templates, records = zip(*(_read_job(each, cluster, tiers) for each in jobs), strict=True)
    schema = _SCHEMA | dict.fromkeys(_NUMBERS, pl.Float64)
    rows = pl.DataFrame(list(records), schema).with_columns(
        pl.int_range(pl.len(), dtype=pl.Int32).alias(POD)
    )
    builder = JobLogBuilder(source)
    builder.notes.append("a Job's duration includes any time for which its pods were pending")
    rows = builder.leave_out(rows, pl.col("duration").is_null(), "of Jobs that have not ended")
    if rows["pods"].sum() > _MAX_PODS:
        raise InputError(f"the Jobs have over {_MAX_PODS:,} pods", source)
    pods = rows.with_columns(pod=pl.int_ranges(0, pl.col("pods").cast(pl.Int64))).explode("pod")
    numbered = pl.when(pl.col("pods") > 1).then(pl.format("{}#{}", "job", "pod")).otherwise("job")
    builder.add(pods.with_columns(job=numbered))
    nodes = tuple(node for node in cluster.nodes if not node.cordoned)
    return dataclasses.replace(builder.finish(), nodes=nodes, pods=JobPods.of(templates, cluster))


def _objects(
    documents: Iterable[Document], listed_kind: str = ""
) -> Iterator[tuple[Document, str]]:
    for document in documents:
        kind = kind_of(document, listed_kind)
        if kind.endswith("List"):
            yield from _objects(document.items() or (), kind.removesuffix("List"))
        else:
            yield document, kind


def _read_job(
    document: Document, cluster: Cluster, tiers: TierMapping
) -> tuple[Pod, dict[str, Any]]:
    """The Job's pod, and its row of the job table."""
    job, origin = document.decode(_Job), document.origin
    name, namespace = name_of(job.metadata, origin), namespace_of(job.metadata)
    template, status = job.spec.template, job.status
    spec = template_spec(template.spec, origin.at("spec", "template", "spec"))
    pod = Pod(
        name,
        namespace,
        admit(spec, namespace, cluster),
        workload=workload_key(namespace, "Job", name),
        claims=claim_names(template.spec),
        annotations=kept_annotations(job.metadata) | kept_annotations(template.metadata),
        origin=origin,
    )
    requests = pod.spec.requests()
    ends = [
        c.last_transition_time
        for c in status.conditions
        if c.type == "Failed" and str(c.status) == "True"
    ]
    started = _seconds(status.start_time, origin.at("status", "startTime"))
    ended = _seconds(status.completion_time or next(iter(ends), None), origin.at("status"))
    return pod, {
        LINE: origin.line,
        "job": pod.key,
        "tier": tiers.of_pod(pod.spec, default_priority(cluster)).label,
        "user": namespace,
        "team": job.metadata.labels.get(_KUEUE_QUEUE, namespace),
        "submit": _seconds(job.metadata.creation_timestamp, origin.at("metadata")),
        "duration": None if started is None or ended is None else ended - started,
        "estimate": job.spec.active_deadline_seconds,
        "gpus": gpu_request(pod).held(),
        "cpu": requests.get(CPU, 0) / 1000,
        "memory": requests.get(MEMORY, 0),
        "pods": max(1, min(job.spec.parallelism, job.spec.completions or job.spec.parallelism)),
    }


def _seconds(text: str | None, origin: Origin) -> float | None:
    if text is None:
        return None
    try:
        time = datetime.fromisoformat(text)
    except ValueError as error:
        raise origin.error(f"{text[:40]!r} is not a time such as 2025-03-01T14:05:00Z") from error
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
