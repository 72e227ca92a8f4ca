"""A plan's cost by owner."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from tonnage.allocation.charges import Charges, Holder, charges_on_nodes
from tonnage.allocation.groups import Grouping
from tonnage.allocation.holding import MeanUsage
from tonnage.allocation.team import Team
from tonnage.model.cluster import Cluster
from tonnage.model.pod import Pod, PodSpec
from tonnage.model.recommendation import Recommendation
from tonnage.model.result import Doubt
from tonnage.model.workload import Workload
from tonnage.planning.node_layout import Layout
from tonnage.planning.options import PlanOptions
from tonnage.planning.pod_demand import Demand
from tonnage.planning.result import PlanResult
from tonnage.planning.usage_history import History
from tonnage.rightsize.advice import load_per_pod

FARGATE_POOL = "fargate"
_NOT_ALONE = Doubt(
    "the order of steps",
    "These resizes were tried only after steps that are not this team's, and may find no room "
    "before those are done.",
)


@dataclasses.dataclass(frozen=True)
class LayoutCharger:
    """Charges the layouts of a plan, where the user asks for groups."""

    #: As it was read.
    cluster: Cluster
    history: History | None
    options: PlanOptions

    def __call__(
        self,
        layout: Layout | None,
        demand: Demand | None = None,
        advice: Sequence[Recommendation] = (),
    ) -> Charges | None:
        """The room that is kept for an autoscaler's peak is idle.

        Its workload pays for today's pods, times what the advice and the load make of its peak.
        """
        if layout is None or self.options.by is None:
            return None
        growth, cpu_scale = self._scaling(advice)
        at_peak_only = demand.pod_set.at_peak_only if demand else set()
        pods = Counter(pod.workload for pod in layout.pods)
        peak_only = (pod.workload for pod in layout.pods if pod.key in at_peak_only)
        steady = pods - Counter(peak_only if at_peak_only else ())
        presence = {key: min(steady[key] * growth.get(key, 1) / n, 1) for key, n in pods.items()}
        holder = Holder(self._usage, cpu_scale, presence)
        plain = _without_room(layout.pods, self.cluster)
        return charges_on_nodes(layout.nodes, plain, holder, self.options.rates)

    @functools.cached_property
    def _usage(self) -> MeanUsage | None:
        return mean_usage(self.history)

    def _scaling(
        self, advice: Sequence[Recommendation]
    ) -> tuple[dict[str, float], dict[str, float]]:
        """By workload, what multiplies its pods, and the CPU that each of them uses."""
        if not (advice and self.history):
            return {}, {}
        sizing, growth, cpu_scale = self.history.sizing, {}, {}
        peaks = {
            each.workload: each.peak_replicas / each.current_peak_replicas
            for each in advice
            if each.peak_replicas and each.current_peak_replicas
        }
        for workload in self.cluster.workloads:
            key, per_pod = workload.key, load_per_pod(workload, sizing)
            cpu_scale[key] = per_pod / peaks.get(key, 1)
            if key in peaks:
                growth[key] = peaks[key] * sizing.load / per_pod
        return growth, cpu_scale


def mean_usage(history: History | None) -> MeanUsage | None:
    if history is None:
        return None
    return MeanUsage(history.summary, history.matching, history.sizing.history_days)


def _without_room(pods: Sequence[Pod], cluster: Cluster) -> list[Pod]:
    """A plan keeps room for usage above requests as overhead, which would be charged twice."""
    stated = {each.key: each.template.overhead for each in cluster.workloads}
    stated |= {pod.workload: pod.spec.overhead for pod in cluster.pods}
    specs: dict[tuple[str, int], PodSpec] = {}

    def plain(pod: Pod) -> Pod:
        if (key := (pod.workload, id(pod.spec))) not in specs:
            specs[key] = replace(pod.spec, overhead=stated[pod.workload])
        return replace(pod, spec=specs[key])

    return [pod if pod.spec.overhead == stated[pod.workload] else plain(pod) for pod in pods]


def with_groups(
    result: PlanResult[Any], by: str, cluster: Cluster, workloads: Sequence[Workload]
) -> PlanResult[Any]:
    """Each service on Fargate pays its own bill."""
    old, new = Charges(), Charges()
    for each in result.fargate:
        old.workloads[each.workload, FARGATE_POOL] = each.old_hourly_cost
        new.workloads[each.workload, FARGATE_POOL] = each.new_hourly_cost
    before, after = result.charges
    groups, costs = Grouping(by, workloads, cluster.namespace_labels).changes(
        old + (before or Charges()) if result.before else None, new + (after or Charges())
    )
    return dataclasses.replace(result, groups=groups, workload_costs=costs, charges=(None, None))


def for_team(
    result: PlanResult[Any], name: str, workloads: Sequence[Workload]
) -> tuple[Team, PlanResult[Any]]:
    """The team, and its part of the result. The causes of the saving are the whole cluster's."""
    pods = ((each.pod, each.workload) for each in result.assignments)
    team = Team(name, result.workload_costs, workloads, pods)
    own = team.cut(dataclasses.replace(result, savings=None))
    if _waits_for_others(result, team):
        own = dataclasses.replace(own, doubts=[*own.doubts, _NOT_ALONE])
    if tested := own.replay:
        before, after = (
            dataclasses.replace(each, containers=min(each.containers, len(own.daily_usage)))
            if each
            else None
            for each in (tested.before, tested.after)
        )
        own = dataclasses.replace(
            own, replay=dataclasses.replace(tested, before=before, after=after or tested.after)
        )
    return team, own


def _waits_for_others(result: PlanResult[Any], team: Team) -> bool:
    """Whether steps that the team does not see come before its own, on nodes that are fixed."""
    is_own = [each.workload in team.workloads for each in result.steps]
    return result.autoscaling is None and is_own != sorted(is_own, reverse=True)
