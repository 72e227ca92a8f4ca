"""`tonnage plan`."""

import dataclasses
import functools
from collections.abc import Iterable
from concurrent.futures import Executor
from typing import Literal, get_args

from tonnage.allocation.groups import NAMESPACE, check_by, teams_of
from tonnage.api.catalogs import Catalog, open_catalog, unit_rates
from tonnage.api.checks import check_load, one_of
from tonnage.api.inputs import Inputs, names, open_cluster
from tonnage.api.patches import Owners, make_patches, refusals
from tonnage.api.sizing import sizing_options
from tonnage.api.usage import Usage, open_usage
from tonnage.auditing.auditor import audit_cluster
from tonnage.auditing.usage_evidence import usage_evidence
from tonnage.autoscaling.settings import is_autoscaled
from tonnage.errors import InputError
from tonnage.garbage import collector_paused
from tonnage.model.cluster import Cluster
from tonnage.model.config import Config
from tonnage.model.nouns import NOUNS
from tonnage.model.resources import UNLIMITED
from tonnage.model.result import Skipped
from tonnage.model.running import keep_to_what_runs
from tonnage.model.units import parse_share
from tonnage.patch.choice import PatchChoice
from tonnage.patch.result import Patches
from tonnage.planning.autoscaled import is_replayed, plan_autoscaled
from tonnage.planning.doubts import about_edited_manifests
from tonnage.planning.ecs.planner import is_ecs, plan_ecs
from tonnage.planning.one_host import is_compose, on_one_host
from tonnage.planning.options import Allowance, PlanOptions, Replicas
from tonnage.planning.owners import for_team, with_groups
from tonnage.planning.planner import plan_nodes
from tonnage.planning.result import PlanResult
from tonnage.planning.steps import resizes_after_a_cordon
from tonnage.planning.usage_history import History, days_wanted, read_history
from tonnage.rightsize.options import DEFAULT_STRATEGY, Strategy
from tonnage.scheduling.failover import Survive
from tonnage.sources.config import read_config
from tonnage.sources.files import PathLike
from tonnage.sources.node_spec import KUBELET_MAX_PODS, parse_node_types
from tonnage.sources.tables.options import TableFormat

_POOL_RISKS = 0.0001, 0.2
_CORDON_FIRST = (
    "the plan cordons nodes before it resizes, and the scripts do not: "
    "run its cordon steps yourself, in their turn"
)


def plan(
    inputs: Inputs = (),
    *,
    usage: Usage | None = None,
    nodes: str | Iterable[str] = (),
    catalog: Catalog | None = None,
    arch: str | Iterable[str] = (),
    burstable: bool = False,
    rates: str | None = None,
    discount: str | float | None = None,
    survive: Literal["none", "node", "zone"] | None = None,
    replicas: Literal["current", "peak", "max"] = "peak",
    surge: bool | None = None,
    allow: str | Iterable[str] = (),
    strategy: str | Strategy = DEFAULT_STRATEGY,
    horizon: str = "7d",
    risk: str | float | None = None,
    history: str = "14d",
    load: float = 1,
    pool_memory: bool = False,
    pool_risk: str | float = "0.5%",
    by: str | None = None,
    team: str | None = None,
    groups: bool = False,
    patches: bool | PatchChoice = False,
    config: PathLike | None = None,
    seed: int = 0,
    table_format: TableFormat | None = None,
    executor: Executor | None = None,
) -> PlanResult[Patches]:
    """What each container should request, which nodes that takes, and at what risk.

    With nodes among the `inputs`, it finds those that can go, or replays their autoscalers.
    `load` multiplies the traffic. `nodes` and `catalog` offer new
    types. `survive` is `node` by default for a real cluster or a catalogue, and `surge` keeps room
    for rolling updates, by default for a real cluster or where a loss is to be survived.
    `allow` lifts safeguards: `empty-dir-loss` and `partial-dump`.
    `by` splits the cost by `namespace`, `pool` or `label:KEY`, and `team` keeps only one of those
    groups. `groups` asks for the split by namespace, without making the result about it.
    """
    if seed < 0:
        raise InputError(f"{seed} is negative", "--seed")
    check_load(load)
    by = check_by(by, team)
    sizing = dataclasses.replace(sizing_options(strategy, horizon, risk, history), load=load)
    options = PlanOptions(
        architectures=names(arch),
        burstable=burstable,
        rates=unit_rates(rates, discount),
        replicas=one_of(replicas, get_args(Replicas), "--replicas"),
        pool_memory=pool_memory,
        pool_risk=_pool_risk(pool_risk),
        seed=seed,
        by=by or (NAMESPACE if groups else None),
        team=team,
        split=by is not None,
        executor=executor,
        allowed=[one_of(each, get_args(Allowance), "--allow") for each in names(allow)],
    )
    if pool_memory and usage is None:
        raise InputError("pooling rests on usage; add --usage or --prometheus", "--pool-memory")
    if load != 1 and usage is None:
        raise InputError("a load multiplies the usage; add --usage or --prometheus", "--load")
    statements = read_config(config)
    cluster = open_cluster(inputs)
    keep_to_what_runs(cluster)
    _check_inputs(cluster, usage is not None, bool(nodes or catalog))
    default: Survive = "node" if cluster.nodes or catalog else "none"
    loss = one_of(survive or default, get_args(Survive), "--survive")
    options = dataclasses.replace(
        options,
        node_types=parse_node_types(
            nodes,
            default_pods=UNLIMITED if is_ecs(cluster) or is_compose(cluster) else KUBELET_MAX_PODS,
        ),
        catalog=open_catalog(catalog, options.rates, cluster.skipped, table_format),
        survive=loss,
        buys_partial_cover=survive is not None,
        surge=bool(cluster.nodes) or loss != "none" if surge is None else surge,
    )
    if is_compose(cluster):
        if survive not in (None, "none"):
            cluster.skipped.append(Skipped("--survive", "Compose has one host, and no failover"))
        options = on_one_host(options)
    past = None
    if usage is not None:
        source = open_usage(usage, cluster, days_wanted(sizing), table_format)
        # A metrics server adds workloads, so the configuration is applied after it is opened.
        cluster.workloads = [statements.applied_to(workload) for workload in cluster.workloads]
        past = read_history(
            source,
            cluster,
            sizing,
            executor,
            statements,
            for_replay=is_replayed(cluster, options),
            for_groups=bool(options.by),
        )
        cluster.skipped += source.skipped
    return dataclasses.replace(plan_cluster(cluster, past, options, statements, patches), by=by)


def plan_cluster(
    cluster: Cluster,
    history: History | None,
    options: PlanOptions,
    config: Config,
    patches: bool | PatchChoice,
) -> PlanResult[Patches]:
    with collector_paused():
        evidence = usage_evidence(history.summary, history.matching) if history else None
        audit = audit_cluster(cluster, config, evidence)
        ceilings = {key: cpus for key, each in audit.ceilings.items() if (cpus := each.usable_cpus)}
        cluster.skipped += audit.skipped
        if is_ecs(cluster):
            result = plan_ecs(cluster, history, options, ceilings)
        else:
            planner = plan_autoscaled if is_replayed(cluster, options) else plan_nodes
            unpatchable = functools.partial(refusals, cluster, config=config)
            result = planner(cluster, history, options, ceilings, unpatchable)
        workloads = history.matching.workloads if history else cluster.workloads
        if options.by:
            result = with_groups(result, options.by, cluster, workloads)
    order = {each.workload: each.deferred for each in result.steps if each.workload}
    doubts = [*about_edited_manifests(cluster), *result.doubts]
    result, team = dataclasses.replace(result, findings=audit.findings, doubts=doubts), None
    if options.team is not None:
        team, result = for_team(result, options.team, workloads)
    made = None
    if patches:
        owners = Owners(teams_of(result.workload_costs) if options.split else {}, team)
        in_order = order if cluster.nodes else None
        made = make_patches(cluster, result.recommendations, in_order, config, patches, owners)
        if made.commands and resizes_after_a_cordon(result.steps):
            made = dataclasses.replace(made, notes=[_CORDON_FIRST, *made.notes])
    return dataclasses.replace(
        result,
        patches=made,
        nouns=NOUNS["ecs"] if is_ecs(cluster) else options.platform.words.units,
        usage_until_ms=history.summary.end_ms if history else None,
    )


def _check_inputs(cluster: Cluster, has_usage: bool, has_types: bool) -> None:
    if not (cluster.workloads or has_usage):
        raise InputError(
            "there is nothing to plan; pass manifests, a dump of "
            "`kubectl get nodes,pods,deployments -A -o json`, or --usage. To see a plan, run: "
            "tonnage demo"
        )
    if not (is_ecs(cluster) or cluster.nodes or has_types or is_autoscaled(cluster)):
        raise InputError(
            "the input has no nodes; describe them, as in --nodes cpu=16,memory=64Gi,price=0.77, "
            "or let --catalog FILE choose"
        )


def _pool_risk(written: str | float) -> float:
    share, (least, most) = parse_share(written, "--pool-risk"), _POOL_RISKS
    if not least <= share <= most:
        raise InputError(f"{written} is not between {least:.2%} and {most:.0%}", "--pool-risk")
    return share
