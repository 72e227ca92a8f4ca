"""What readers say about the workloads that they add to a cluster."""

from collections.abc import Iterable, Sequence

from tonnage.model.cluster import Cluster
from tonnage.model.definitions import DEFINED_AGAIN
from tonnage.model.origin import Origin
from tonnage.model.result import Skipped
from tonnage.model.workload import Workload


def defined_again(key: str, origin: Origin) -> Skipped:
    return Skipped(origin.file, f"line {origin.line}: {key} {DEFINED_AGAIN}")


def latest_definitions(workloads: Iterable[Workload], cluster: Cluster) -> dict[str, Workload]:
    """The last workload of each key. The others are added to the cluster's `superseded`."""
    latest: dict[str, Workload] = {}
    for workload in workloads:
        if workload.key in latest:
            cluster.superseded.append(latest[workload.key])
            cluster.skipped.append(defined_again(workload.key, workload.origin))
        latest[workload.key] = workload
    return latest


def unresolved(workload: Workload, others: Sequence[str] = ()) -> list[Skipped]:
    values = [
        f"the {resource} of {container.name}"
        for container in workload.template.containers
        for resource in container.unknown
    ]
    if not (values or others):
        return []
    reason = f"{workload.key}: the file does not settle {', '.join([*others, *values])}"
    return [Skipped(workload.origin.file, reason)]
