"""What today's nodes cost, by the owners of the pods that hold them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from tonnage.allocation.charges import Holder, charges_in_common, charges_on_nodes
from tonnage.allocation.groups import Grouping
from tonnage.allocation.holding import MeanUsage
from tonnage.allocation.team import Team
from tonnage.model.node import Node
from tonnage.model.prices import UnitRates
from tonnage.model.replicas import new_replicas
from tonnage.model.tier_mapping import TierMapping
from tonnage.model.units import DAY_MS
from tonnage.model.workload import Workload
from tonnage.profiling.cluster_occupancy import cluster_occupancy
from tonnage.profiling.profile import Profile, ProfileInput, profile_of
from tonnage.usage.matching import match_usage
from tonnage.usage.summary import summarise


def with_groups(
    result: Profile, given: ProfileInput, nodes: Sequence[Node], rates: UnitRates, by: str
) -> tuple[Profile, Sequence[Workload]]:
    """Also the workloads, which may be a table's own. `nodes` are those of `given`, with prices."""
    cluster, source, pods = given.cluster, given.usage, given.pods
    assert cluster is not None
    workloads, holder = cluster.workloads, Holder()
    if source is not None:
        first_ms, last_ms = source.span_ms()
        summary = summarise(source, (last_ms - first_ms) // DAY_MS + 1)
        matching = match_usage(summary, cluster.workloads, source.name)
        workloads, holder = matching.workloads, Holder(MeanUsage(summary, matching, summary.days))
        if not cluster.workloads:
            pods = [pod for each in workloads for pod in new_replicas(each, each.replicas)]
    dumped = {node.name for node in nodes if not node.made_from}
    if placed := [pod for pod in pods if pod.node in dumped]:
        charges = charges_on_nodes(nodes, placed, holder, rates)
    else:
        charges = charges_in_common(nodes, pods, holder, rates)
    groups, costs = Grouping(by, workloads, cluster.namespace_labels).costs(charges)
    total = (
        sum(node.hourly_price or 0 for node in nodes) if nodes else sum(charges.workloads.values())
    )
    fields: dict[str, Any] = {"by": by, "groups": groups, "workload_costs": costs}
    return dataclasses.replace(result, hourly_cost=round(total, 6), **fields), workloads


def for_team(whole: Profile, given: ProfileInput, team: Team, mapping: TierMapping) -> Profile:
    """The profile of the team's workloads, as shares of the whole cluster."""
    assert given.cluster is not None
    pods = [pod for pod in given.pods if pod.workload in team.workloads]
    occupancy = cluster_occupancy(
        given.cluster, pods, given.nodes, given.usage, mapping, team.workloads
    )
    own = profile_of(given._replace(occupancy=occupancy, pods=pods), whole.rates)
    kept = "hourly_cost", "by", "groups", "workload_costs", "unallocated_gpus", "skipped"
    return team.cut(dataclasses.replace(own, **{name: getattr(whole, name) for name in kept}))
