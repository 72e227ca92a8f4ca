"""`tonnage review`."""

import dataclasses
import math

from tonnage.api.catalogs import Catalog, open_catalog, unit_rates
from tonnage.api.checks import refuse_if
from tonnage.api.inputs import Inputs, Recording, input_list, open_cluster
from tonnage.api.sizing import sizing_options
from tonnage.api.usage import Usage, open_usage
from tonnage.autoscaling.history import read_replica_history
from tonnage.errors import InputError
from tonnage.garbage import collector_paused
from tonnage.model.cluster import Cluster
from tonnage.model.running import keep_to_what_runs
from tonnage.planning.options import PlanOptions
from tonnage.reviewing.comparison import Comparison, compare
from tonnage.reviewing.definitions import Side
from tonnage.reviewing.result import ReviewResult
from tonnage.reviewing.reviewer import Past, review_change
from tonnage.rightsize.evidence import evidence_by_container
from tonnage.sources.config import read_config
from tonnage.sources.files import PathLike
from tonnage.sources.manifests import refuse_nothing
from tonnage.sources.repository.survey import UNRENDERED_KINDS
from tonnage.sources.tables.options import TableFormat
from tonnage.usage.matching import match_usage
from tonnage.usage.summary import summarise


def review(
    cluster: Inputs,
    *,
    head: Inputs,
    base: Inputs = (),
    max_increase: float | None = None,
    usage: Usage | None = None,
    history: str = "14d",
    catalog: Catalog | None = None,
    rates: str | None = None,
    discount: str | float | None = None,
    config: PathLike | None = None,
    seed: int = 0,
    table_format: TableFormat | None = None,
) -> ReviewResult:
    """What a change to the manifests would do to the `cluster` and its bill.

    `head` and `base` are the manifests with the change and without it. With no `base`, the cluster
    is the base. `max_increase` is in dollars a month. The result's `failures` say what would fail
    a pull request.
    """
    refuse_if(seed < 0, f"{seed} is negative", "--seed")
    refuse_if(not math.isfinite(max_increase or 0), "write dollars a month", "--max-increase")
    refuse_if(not input_list(head), "name the changed manifests", "--head")
    if not input_list(cluster):
        raise InputError("name the cluster: a snapshot or dump, --live, or --ecs-cluster")
    days = sizing_options(history=history).history_days
    statements, node_rates = read_config(config), unit_rates(rates, discount)
    with collector_paused():
        running, after = Recording(cluster), Recording(head, tolerant=True)
        _refuse_an_empty_head(after)
        before = Recording(base, tolerant=True) if input_list(base) else None
        today = dataclasses.replace(running.cluster, superseded=[*running.cluster.superseded])
        today.workloads, today.skipped = [*today.workloads], [*today.skipped]
        keep_to_what_runs(today)
        old = _side(running, before) if before else Side(Cluster(), running.cluster)
        comparison = compare(today, old, _side(running, after))
    if not comparison.changes:
        _refuse_an_unread_head(after.cluster)
    types = open_catalog(catalog, node_rates, today.skipped, table_format)
    past = Past() if usage is None else _past(usage, comparison, days, table_format)
    options = PlanOptions(catalog=types, rates=node_rates, seed=seed)
    with collector_paused():
        result = review_change(comparison, past, options, statements, max_increase)
    return dataclasses.replace(result, skipped=[*after.cluster.skipped, *today.skipped])


def _side(running: Recording, files: Recording) -> Side:
    return Side(files.cluster, open_cluster([running, files], tolerant=True), files.unavailable)


def _refuse_an_empty_head(head: Recording) -> None:
    """A gate must not pass because it was shown nothing."""
    is_rendered = any(each.kind not in UNRENDERED_KINDS for each in head.cluster.workloads)
    if head.unavailable and not (is_rendered or head.cluster.errors):
        raise head.unavailable[0]
    if not (head.documents or head.cluster.errors):
        left_out = "".join(f"; {e.file}: {e.reason}" for e in head.cluster.skipped[:1])
        raise InputError(f"it holds no manifest or task definition{left_out}", "--head")


def _refuse_an_unread_head(head: Cluster) -> None:
    """Such as a ConfigMap beside the templates and values that hold the workloads."""
    policies = head.autoscalers, head.quotas, head.limit_ranges, head.karpenter_pools
    if head.skipped and not any(policies):
        refuse_nothing(head)


def _past(
    usage: Usage, comparison: Comparison, days: int, table_format: TableFormat | None
) -> Past:
    today = comparison.today
    known = comparison.cluster("before", (e for e in comparison.changes if e.running is None))
    source = open_usage(usage, known, days, table_format)
    summary = summarise(source, days)
    matching = match_usage(summary, known.workloads, source.name)
    replicas = read_replica_history(source, known.workloads, days)
    today.skipped += [*known.skipped, *source.skipped, *matching.skipped]
    return Past(evidence_by_container(summary, matching), replicas if replicas.replicas else None)
