"""Manifests beside a dump are the sources of the pods that run, and add none."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from tonnage.model.cluster import Cluster
from tonnage.model.definitions import (
    dump_files,
    is_dumped,
    running_workloads,
    use_matching_definitions,
)
from tonnage.model.kinds import is_custom
from tonnage.model.result import Skipped
from tonnage.model.wording import some
from tonnage.model.workload import Workload


def keep_to_what_runs(cluster: Cluster) -> None:
    """Give each manifest the replicas that the cluster has, and leave out those that it lacks."""
    use_matching_definitions(cluster)
    if not (dumps := dump_files(cluster)):
        return
    running = running_workloads(cluster)
    with_pods = _by_name_part(each for each in cluster.workloads if _has_run(each))
    kept: list[Workload] = []
    absent: dict[str, list[str]] = defaultdict(list)
    for each in cluster.workloads:
        if each.platform != "kubernetes" or not each.declared:
            kept.append(each)
        elif is_dumped(each, dumps):
            # An operator's pods often belong to a StatefulSet or the like that it has made.
            delegates = is_custom(each.kind) and not each.pods and _made_from(each, with_pods)
            if delegates:
                cluster.skipped.append(_counted_elsewhere(each, delegates))
            else:
                kept.append(each)
        elif each.key in running or _has_run(each):
            kept.append(_at_running_scale(each, running.get(each.key)))
        elif made := _made_from(each, with_pods):
            cluster.skipped.append(_counted_elsewhere(each, made))
        else:
            absent[each.origin.file].append(each.key)
    keys = {each.key for each in kept}
    cluster.superseded += [each for each in cluster.workloads if each.key not in keys]
    cluster.workloads = kept
    cluster.pods = [pod for pod in cluster.pods if pod.workload in keys]
    for file, unmatched in absent.items():
        reason = f"what does not run in the cluster gets no room: {some(unmatched)}; {_hint(file)}"
        cluster.skipped.append(Skipped(file, reason))


def _hint(file: str) -> str:
    return f"to see if it fits as new, run tonnage place with --add {file}"


def _has_run(workload: Workload) -> bool:
    return any(pod.phase for pod in workload.pods)


def _at_running_scale(manifest: Workload, running: Workload | None) -> Workload:
    """The file may be another environment's, or leave its count to an autoscaler."""
    if running is None and manifest.kind == "CronJob":
        return manifest
    replicas = running.replicas if running else 0
    update = manifest.rolling_update
    return replace(manifest, replicas=replicas, surge=update.surge(replicas) if update else 0)


def _by_name_part(workloads: Iterable[Workload]) -> dict[str, list[Workload]]:
    index = defaultdict(list)
    for workload in workloads:
        for part in set(workload.name.split("-")):
            index[part].append(workload)
    return index


def _made_from(source: Workload, with_pods: dict[str, list[Workload]]) -> list[str]:
    """What runs under the source's name, with any prefix or suffix from an overlay or operator."""
    name = source.pod_owner.name if source.pod_owner else source.name
    # A file that states no namespace reads as `default`, and may be applied to any.
    anywhere = source.namespace == "default" and source.version is None
    return [
        each.key
        for each in with_pods.get(name.split("-")[0], ())
        if f"-{name}-" in f"-{each.name}-"
        and (anywhere or each.namespace == source.namespace)
        and (each.kind == source.kind or is_custom(source.kind))
    ]


def _counted_elsewhere(source: Workload, made: list[str]) -> Skipped:
    file = source.origin.file
    reason = f"{source.key} gets no room of its own, as it seems to run as {some(made)}"
    return Skipped(file, f"{reason}; {_hint(file)}")
