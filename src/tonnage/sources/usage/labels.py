"""The names that monitoring tools give to labels and metrics, and what tonnage takes them for."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import PurePath

from tonnage.model.pod import RANDOM_CHARACTER
from tonnage.sources.tables.columns import plain_name
from tonnage.usage.samples import CPU_CORES, MEMORY_BYTES, SeriesKey

#: Other names of each label: those of cAdvisor, OpenTelemetry, Datadog and Docker.
LABEL_ALIASES = {
    "namespace": ("namespace_name", "k8s_namespace_name", "kube_namespace", "kubernetes_namespace"),
    "workload": (
        *("deployment", "statefulset", "daemonset", "cronjob"),
        *(f"k8s_{kind}_name" for kind in ("deployment", "statefulset", "daemonset", "cronjob")),
        *("kube_deployment", "kube_stateful_set", "kube_daemon_set", "kube_cronjob"),
        "container_label_com_docker_compose_service",
    ),
    "container": ("k8s_container_name", "kube_container_name", "container_name"),
    "pod": ("k8s_pod_name", "pod_name", "kubernetes_pod_name"),
}
#: Columns of a saved table: the metric that OOM kills would need, and the autoscaler's name.
MISSING_OOM_METRIC, SERVER_AUTOSCALER = "server_missing_oom_metric", "server_autoscaler"
#: The resources whose requests that autoscaler follows, such as `cpu memory`, or `none`.
SCALED_RESOURCES = "server_autoscaler_resources"
GENERATED_SUFFIX = re.compile(
    rf"(?:-{RANDOM_CHARACTER}{{8,10}}|-\d{{8}})?-{RANDOM_CHARACTER}{{5}}$"
)
ORDINAL = re.compile(r"-\d{1,3}$")
GUESSED_WORKLOAD = "series whose workload is guessed from the pod's name"

_NOT_USAGE = re.compile(
    r"request|limit|quota|throttl|utili[sz]|percent|pct|%|capacity|allocat|cache|swap"
)


def workload_of(pod: str) -> str:
    """The pod's name without what its controller added."""
    workload = GENERATED_SUFFIX.sub("", pod)
    return ORDINAL.sub("", pod) if workload == pod else workload


def series_key(labels: Mapping[str, str]) -> SeriesKey:
    """From labels under any of their names. The workload is empty where no label gives it."""
    plain = {plain_name(name): value for name, value in labels.items()}
    found = (
        next(filter(None, map(plain.get, (name, *aliases))), "")
        for name, aliases in LABEL_ALIASES.items()
    )
    return SeriesKey(*found)


def container_series(keys: Iterable[SeriesKey], notes: Counter[str]) -> list[SeriesKey | None]:
    """Each key with its workload, or None for a series that is no container's usage."""
    keys = list(keys)
    by_container = any(key.container for key in keys)
    completed: list[SeriesKey | None] = []
    for key in keys:
        workload = key.workload or workload_of(key.pod) or key.container
        completed.append(None)
        if not workload:
            notes["series left out for naming no workload"] += 1
        elif key.container == "POD" or (by_container and not key.container):
            notes["series of a whole pod or its sandbox left out"] += 1
        else:
            notes[GUESSED_WORKLOAD] += not key.workload and key.pod not in ("", workload)
            completed[-1] = key._replace(workload=workload)
    return completed


def metric_of(name: str) -> str | None:
    """`CPU_CORES` or `MEMORY_BYTES`, if a metric or a file of this name holds one of them."""
    name = PurePath(name).name.lower()
    is_cpu, is_memory = "cpu" in name, "mem" in name
    if is_cpu == is_memory or _NOT_USAGE.search(name):
        return None
    return CPU_CORES if is_cpu else MEMORY_BYTES
