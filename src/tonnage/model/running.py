"""Manifests beside a dump are the sources of the pods that run, and add none."""

from collections import defaultdict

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
    names = RunningNames(cluster)
    kept: list[Workload] = []
    absent: dict[str, list[str]] = defaultdict(list)
    for each in cluster.workloads:
        if each.platform != "kubernetes" or not each.declared:
            kept.append(each)
        elif is_dumped(each, dumps):
            # An operator's pods often belong to a StatefulSet or the like that it has made.
            delegates = is_custom(each.kind) and not each.pods and names.made_from(each)
            if delegates:
                cluster.skipped.append(_counted_elsewhere(each, delegates))
            else:
                kept.append(each)
        elif each.key in running or _has_run(each):
            kept.append(_at_running_scale(each, running.get(each.key)))
        elif made := names.made_from(each):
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


class RunningNames:
    """The workloads that have pods, by the parts of their names."""

    def __init__(self, cluster: Cluster) -> None:
        self._by_part: dict[str, list[Workload]] = defaultdict(list)
        for workload in filter(_has_run, cluster.workloads):
            for part in set(workload.name.split("-")):
                self._by_part[part].append(workload)

    def made_from(self, source: Workload) -> list[str]:
        """What runs under the source's name, with a prefix or suffix of an overlay or operator."""
        name = source.pod_owner.name if source.pod_owner else source.name
        # A file that states no namespace reads as `default`, and may be applied to any.
        anywhere = source.namespace == "default" and source.version is None
        return [
            each.key
            for each in self._by_part.get(name.split("-")[0], ())
            if f"-{name}-" in f"-{each.name}-"
            and (anywhere or each.namespace == source.namespace)
            and (each.kind == source.kind or is_custom(source.kind))
        ]


def _counted_elsewhere(source: Workload, made: list[str]) -> Skipped:
    file = source.origin.file
    reason = f"{source.key} gets no room of its own, as it seems to run as {some(made)}"
    return Skipped(file, f"{reason}; {_hint(file)}")
