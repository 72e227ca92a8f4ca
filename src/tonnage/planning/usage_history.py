"""The usage that a plan rests on, and the days that it keeps apart for testing."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass

from tonnage.autoscaling.history import ReplicaHistory, read_replica_history
from tonnage.model.cluster import Cluster
from tonnage.model.config import NO_CONFIG, Config
from tonnage.model.recommendation import Recommendation
from tonnage.model.units import DAY_MS
from tonnage.model.workload import Workload
from tonnage.rightsize.advice import advise
from tonnage.rightsize.options import SizingOptions
from tonnage.usage.grid import AlignedUsage, align
from tonnage.usage.matching import Matching, match_usage
from tonnage.usage.samples import UsageSource
from tonnage.usage.summary import UsageSummary, summarise

#: At most this share of a short history is held out.
_HELD_OUT_SHARE = 1 / 3


@dataclass(frozen=True)
class History:
    """The usage of a cluster's containers, summarised by day and lined up in time."""

    sizing: SizingOptions
    summary: UsageSummary
    matching: Matching
    aligned: AlignedUsage
    #: How many days have usage, and how many of the newest are replayed.
    days: int
    held_out_days: int
    #: For every workload where autoscalers are replayed, else for those on other metrics.
    replicas: ReplicaHistory | None

    def advice(self, cluster: Cluster, newest_day: int = 0) -> list[Recommendation]:
        return advise(self.summary, self.matching, cluster, self.sizing, newest_day)


def days_wanted(sizing: SizingOptions) -> int:
    return sizing.history_days + math.ceil(sizing.horizon_days)


def read_history(
    source: UsageSource,
    cluster: Cluster,
    sizing: SizingOptions,
    executor: Executor | None = None,
    config: Config = NO_CONFIG,
    *,
    for_replay: bool = False,
    for_groups: bool = False,
) -> History:
    first_ms, last_ms = source.span_ms()
    days = (last_ms - first_ms) // DAY_MS + 1
    held_out = min(math.ceil(sizing.horizon_days), int(days * _HELD_OUT_SHARE))
    # The recorded days say nothing of a plan for another load.
    held_out *= sizing.load == 1
    # A plan changes no fixed replica count, so only autoscalers need their timelines.
    autoscaled = [workload for workload in cluster.workloads if workload.autoscaler]
    days_held = sizing.history_days + held_out
    summary = summarise(source, days_held, workloads=autoscaled, executor=executor)
    matching = match_usage(summary, cluster.workloads, source.name, cluster.table_blind_spots)
    # A table's own workloads are known only now.
    if not cluster.workloads:
        matching.workloads = [config.applied_to(workload) for workload in matching.workloads]
    aligned = align(source, summary, matching, held_out, min(days, sizing.history_days + held_out))
    counted = cluster.workloads if for_replay else [w for w in autoscaled if _has_other_metrics(w)]
    replicas = None
    if counted:
        replicas = read_replica_history(
            source,
            counted,
            sizing.history_days,
            must_match=False,
            pod_usage=for_replay and for_groups,
        )
    return History(sizing, summary, matching, aligned, days, held_out, replicas)


def _has_other_metrics(workload: Workload) -> bool:
    return workload.autoscaler is not None and workload.autoscaler.has_other_metrics
