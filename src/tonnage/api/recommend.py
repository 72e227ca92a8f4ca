"""`tonnage.recommend`."""

from concurrent.futures import Executor
from dataclasses import replace

from tonnage.allocation.charges import Charges
from tonnage.allocation.groups import POOL, Grouping, check_by, teams_of
from tonnage.allocation.team import Team
from tonnage.api.checks import refuse_if
from tonnage.api.inputs import Inputs, open_cluster
from tonnage.api.patches import NO_OWNERS, Owners, make_patches
from tonnage.api.sizing import sizing_options
from tonnage.api.usage import Usage, open_usage
from tonnage.model.config import Config
from tonnage.model.definitions import use_matching_definitions
from tonnage.model.workload import nouns_of
from tonnage.patch.choice import PatchChoice
from tonnage.patch.result import Patches
from tonnage.rightsize.advice import full_advice, rule_of
from tonnage.rightsize.gpus import gpu_advice
from tonnage.rightsize.options import DEFAULT_STRATEGY, Strategy
from tonnage.rightsize.result import RecommendResult, totals
from tonnage.sources.config import read_config
from tonnage.sources.files import PathLike
from tonnage.sources.tables.options import TableFormat
from tonnage.usage.matching import match_usage
from tonnage.usage.summary import summarise


def recommend(
    inputs: Inputs = (),
    *,
    usage: Usage,
    strategy: str | Strategy = DEFAULT_STRATEGY,
    horizon: str = "7d",
    risk: str | float | None = None,
    history: str = "14d",
    by: str | None = None,
    team: str | None = None,
    patches: bool | PatchChoice = False,
    config: PathLike | None = None,
    table_format: TableFormat | None = None,
    executor: Executor | None = None,
) -> RecommendResult[Patches]:
    """What each container should request, with the risk that it is overrun within `horizon`.

    `inputs` are manifests, dumps or a live cluster. Without any, `usage` names the workloads.
    `strategy` is a name, or a function from a `UsageHistory` to arrays of cores and of bytes.
    `risk`, such as `"2%"`, sizes every container for that chance of an overrun. With `patches`, the
    result also holds the edits that would apply the advice; nothing is written. `config` is a
    `tonnage.toml` that states thread ceilings, exclusions and bounds. `by`, which is
    `namespace` or `label:KEY`, gives the patches a part for each team, and `team` keeps only one.
    """
    # 1. Read the workloads and open the usage.
    options = sizing_options(strategy, horizon, risk, history)
    by = check_by(by, team)
    refuse_if(by == POOL, "only plan, replay and profile know of pools", "--by")
    statements = read_config(config)
    cluster = open_cluster(inputs)
    use_matching_definitions(cluster)
    source = open_usage(usage, cluster, options.history_days, table_format)
    # 2. Summarise the samples, and match each series to its container.
    summary = summarise(source, options.history_days, None, cluster.workloads, executor)
    matching = match_usage(summary, cluster.workloads, source.name, cluster.table_blind_spots)
    # Only now, since a server or a table supplies the workloads where there are no inputs.
    matching.workloads = [statements.applied_to(workload) for workload in matching.workloads]
    unmatched = Config(sizings=statements.sizings, file=statements.file).unmatched(
        matching.workloads
    )
    owners = NO_OWNERS
    if by:
        _, rows = Grouping(by, matching.workloads, cluster.namespace_labels).costs(Charges())
        owners = Owners(
            teams_of(rows), None if team is None else Team(team, rows, matching.workloads)
        )
    if owners.only:
        matching.workloads = [w for w in matching.workloads if w.key in owners.only.workloads]
    # 3. Size the containers and their GPUs.
    advice = full_advice(summary, matching, cluster, options)
    gpus = list(gpu_advice(summary, matching, cluster, options.days(0)))
    # 4. Work out the edits that would apply the advice.
    edits = (
        make_patches(cluster, advice.recommendations, None, statements, patches, owners)
        if patches
        else None
    )
    result: RecommendResult[Patches] = RecommendResult(
        strategy=options.strategy_name,
        rule=rule_of(options),
        horizon_days=options.horizon_days,
        risk=options.risk,
        history_days=options.history_days,
        usage_until_ms=summary.end_ms,
        totals=totals(advice.recommendations, matching.workloads),
        recommendations=advice.recommendations,
        replicas=advice.replicas,
        gpus=gpus,
        patches=None,
        skipped=[*cluster.skipped, *source.skipped, *matching.skipped, *unmatched],
        history=advice.history,
        nouns=nouns_of(matching.workloads),
    )
    return replace(owners.only.cut(result) if owners.only else result, patches=edits)
