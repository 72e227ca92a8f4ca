"""Tells workloads what their server could not show, and keeps that in a saved usage table."""

from msgspec.structs import replace

from tonnage.model.cluster import Cluster
from tonnage.model.resources import CPU, MEMORY
from tonnage.model.workload import Workload
from tonnage.sources.usage.labels import MISSING_OOM_METRIC, SCALED_RESOURCES, SERVER_AUTOSCALER
from tonnage.sources.usage.table import UsageTable

#: In place of the name, where the workload only may have one.
UNKNOWN = "(unknown)"
_UNSEEN_AUTOSCALER = "the server showed signs of an autoscaler that is not in the input"


def with_blind_spots(
    workload: Workload, unseen_autoscaler: str | None, oom_metric: str | None
) -> Workload:
    spots = _blind_spots(unseen_autoscaler, oom_metric)
    return replace(workload, blind_spots=spots | dict(workload.blind_spots)) if spots else workload


def add_saved_blind_spots(table: UsageTable, cluster: Cluster) -> None:
    """A saved table is no better evidence than the server that it came from."""
    metrics, autoscalers = map(table.workload_labels, (MISSING_OOM_METRIC, SERVER_AUTOSCALER))
    scaled = table.workload_labels(SCALED_RESOURCES) if autoscalers else {}
    for key in () if cluster.workloads else metrics | autoscalers:
        signs = _UNSEEN_AUTOSCALER if autoscalers.get(key) else None
        spots, followed = _blind_spots(signs, None), scaled.get(key) or f"{CPU} {MEMORY}"
        held = {name: why for name, why in spots.items() if name in followed.split()}
        cluster.table_blind_spots[key] = _blind_spots(None, metrics.get(key)) | held
    for index, workload in enumerate(cluster.workloads):
        name, unseen = autoscalers.get(workload.key), None
        # An input that has any autoscaler settles what the server left open.
        if name and workload.autoscaler is None and not (name == UNKNOWN and cluster.autoscalers):
            unseen = _UNSEEN_AUTOSCALER
        cluster.workloads[index] = with_blind_spots(workload, unseen, metrics.get(workload.key))


def _blind_spots(unseen_autoscaler: str | None, oom_metric: str | None) -> dict[str, str]:
    spots = dict.fromkeys([CPU, MEMORY], unseen_autoscaler) if unseen_autoscaler else {}
    if oom_metric:
        spots.setdefault(MEMORY, f"the server cannot show its OOM kills without {oom_metric}")
    return spots
