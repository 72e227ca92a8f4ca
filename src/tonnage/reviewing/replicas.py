"""How many pods each changed workload has over time, on either side."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from tonnage.autoscaling.history import STILL_STEPS, ReplicaHistory, runs_to_an_end
from tonnage.autoscaling.replicas import Advice, replica_counts
from tonnage.model.cluster import Cluster
from tonnage.model.workload import Workload
from tonnage.reviewing.comparison import Change, When, replaced, same_shape, scaling
from tonnage.scheduling.pods import missing_daemons


@dataclass(frozen=True)
class Outlook:
    """One side over time, as the arguments of a replay."""

    #: The workloads as they were while the history was recorded.
    recorded: Cluster
    advice: Advice
    history: ReplicaHistory
    #: By changed workload.
    mean_pods: dict[str, float]
    peak_pods: dict[str, int]


def outlook(
    cluster: Cluster, when: When, changes: Sequence[Change], past: ReplicaHistory | None
) -> Outlook:
    """`cluster` is the side's. A count that the history does not give is held as it is stated."""
    history = past or ReplicaHistory(0, STILL_STEPS, {})
    workloads = {each.key: each for each in cluster.workloads}
    recorded, counts, rolled = dict(workloads), dict(history.replicas), set()
    changes = [each for each in changes if each.key in workloads]
    for change in changes:
        key, running, workload = change.key, change.running, workloads[change.key]
        if running and not same_shape(running, change.version(when) or workload):
            rolled.add(key)
        varies = workload.autoscaler or not change.scaled or runs_to_an_end(workload)
        if running and key in counts and varies:
            # Read from another file, the same autoscaler would count as changed.
            is_same = scaling(running.autoscaler) == scaling(workload.autoscaler)
            recorded[key] = replace(running, autoscaler=workload.autoscaler) if is_same else running
        elif not workload.per_node:
            counts[key] = np.full(history.steps, workload.replicas, np.int64)
    history = dataclasses.replace(history, replicas=counts)
    as_recorded = dataclasses.replace(cluster, workloads=list(recorded.values()))
    advice = Advice((), replaced(cluster, rolled))
    wanted = replica_counts(as_recorded, history, advice, 1).counts
    found = Outlook(as_recorded, advice, history, {}, {})
    for key in (each.key for each in changes):
        if workloads[key].per_node:
            found.mean_pods[key] = _daemons(workloads[key], cluster)
        else:
            found.mean_pods[key] = float(wanted[key].mean())
            at_least = workloads[key].replicas
            has_scaler = workloads[key].autoscaler is not None
            found.peak_pods[key] = max(int(wanted[key].max()) * has_scaler, at_least)
    return found


def _daemons(workload: Workload, cluster: Cluster) -> int:
    return len(missing_daemons([replace(workload, pods=())], cluster.nodes))
