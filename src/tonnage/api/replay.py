"""`tonnage replay`."""

import dataclasses
import math

from tonnage.allocation.groups import Grouping, check_by
from tonnage.allocation.team import Team
from tonnage.api.catalogs import Catalog, open_catalog, unit_rates
from tonnage.api.checks import check_load
from tonnage.api.inputs import Inputs, open_cluster
from tonnage.api.usage import Usage, open_usage
from tonnage.autoscaling.cost_meter import CostMeter
from tonnage.autoscaling.credibility import disagreements, partial_dump, short_history
from tonnage.autoscaling.history import NO_COUNTS, read_replica_history
from tonnage.autoscaling.prices import PriceList
from tonnage.autoscaling.replay import replay_cluster
from tonnage.autoscaling.result import ReplayResult
from tonnage.autoscaling.settings import find_pools
from tonnage.errors import InputError
from tonnage.garbage import collector_paused
from tonnage.model.cluster import Cluster
from tonnage.model.running import keep_to_what_runs
from tonnage.model.units import DAY_SECONDS, parse_duration_seconds
from tonnage.sources.tables.options import TableFormat

_SERVER_DAYS = 14


def replay(
    inputs: Inputs = (),
    *,
    usage: Usage | None = None,
    catalog: Catalog | None = None,
    rates: str | None = None,
    discount: str | float | None = None,
    load: float = 1,
    history: str | None = None,
    by: str | None = None,
    team: str | None = None,
    seed: int = 0,
    table_format: TableFormat | None = None,
) -> ReplayResult:
    """What the cluster costs in every five minutes of its history, under its own autoscalers.

    `load` multiplies the traffic. `history` keeps the last part of a table, such as `7d`; a server
    is asked for 14 days by default. `by` splits the cost by `namespace`, `pool` or `label:KEY`,
    and `team` keeps only one of those groups.
    """
    if seed < 0:
        raise InputError(f"{seed} is negative", "--seed")
    check_load(load)
    by = check_by(by, team)
    if usage is None:
        raise InputError("a replay needs a history of replica counts; add --usage or --prometheus")
    days = None if history is None else parse_duration_seconds(history, "--history") / DAY_SECONDS
    node_rates = unit_rates(rates, discount)
    cluster = open_cluster(inputs)
    keep_to_what_runs(cluster)
    _check_inputs(cluster)
    types = open_catalog(catalog, node_rates, cluster.skipped, table_format)
    pools = find_pools(cluster, PriceList(types, node_rates))
    source = open_usage(usage, cluster, math.ceil(days or _SERVER_DAYS), table_format)
    if not cluster.workloads:
        raise InputError("the input has no workloads; add their manifests, or a dump with pods")
    past = read_replica_history(source, cluster.workloads, days, pod_usage=bool(by))
    if not past.replicas:
        raise InputError(NO_COUNTS, source.name)
    cluster.skipped += source.skipped
    with collector_paused():
        meters = [CostMeter(past, pools, load, by)] if by else []
        result = replay_cluster(cluster, None, past, pools, load, seed, meters)
        if by:
            grouping = Grouping(by, cluster.workloads, cluster.namespace_labels)
            groups, costs = grouping.costs(meters[0].charges())
            result = dataclasses.replace(result, by=by, groups=groups, workload_costs=costs)
        baseline = result
        if load != 1:
            baseline = replay_cluster(cluster, None, past, pools, 1, seed)
            result = dataclasses.replace(result, baseline_hourly_cost=baseline.hourly_cost)
    found = *partial_dump(cluster), *disagreements(baseline, cluster, pools), *short_history(result)
    result = dataclasses.replace(result, doubts=[*result.doubts, *found])
    if team is None:
        return result
    return Team(team, result.workload_costs, cluster.workloads).cut(result)


def _check_inputs(cluster: Cluster) -> None:
    if other := next((each for each in cluster.workloads if each.platform != "kubernetes"), None):
        raise other.origin.error(f"only Kubernetes can be replayed, and {other.name} is not on it")
    pools = cluster.karpenter_pools.values()
    if all(node.serverless or node.ailment for node in cluster.nodes) and not any(
        each.replicas is None for each in pools
    ):
        raise InputError(
            "the input has no nodes and no NodePool; pass a dump of "
            "`kubectl get nodes,pods,deployments,daemonsets,hpa,pdb -A -o json`, or use --live"
        )
