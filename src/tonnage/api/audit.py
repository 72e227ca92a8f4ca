"""`tonnage.audit`."""

import re
from typing import TYPE_CHECKING

from tonnage.api.inputs import Inputs, input_list, open_cluster
from tonnage.auditing.auditor import audit_cluster
from tonnage.auditing.cluster_index import Assumptions
from tonnage.auditing.result import AuditResult
from tonnage.auditing.usage_evidence import Evidence, usage_evidence
from tonnage.errors import InputError
from tonnage.model.cluster import Cluster
from tonnage.sources.config import read_config
from tonnage.sources.files import PathLike
from tonnage.sources.manifests import EMPTY_FILE, collector_paused
from tonnage.sources.tables.options import TableFormat

if TYPE_CHECKING:
    from tonnage.api.usage import Usage

MAX_HOST_CPUS = 100_000
_MIN_CORES = 0.001
_AGENT_VERSION = re.compile(r"v?([0-9]{1,6})\.([0-9]{1,6})\.([0-9]{1,6})")


def audit(
    inputs: Inputs,
    *,
    config: PathLike | None = None,
    usage: "Usage | None" = None,
    history: str = "14d",
    table_format: TableFormat | None = None,
    host_cpus: float | None = None,
    load_cores: float = 1.0,
    ecs_agent: str | None = None,
) -> AuditResult:
    """Find requests that are invalid, unusable or misleading.

    `inputs` are Kubernetes, ECS, CloudFormation or Compose files, folders or live clusters. A
    document that cannot be read becomes a finding. `config` is a `tonnage.toml` that states
    ceilings and waives findings. The last `history` of `usage` overrides inferred ceilings.

    `host_cpus`, `load_cores` and `ecs_agent` are for the figures in `containers`: the size of the
    host, the load for which CloudWatch's reading is given, and the ECS agent's version.
    """
    # 1. Check the options and the config before a long read.
    assumptions = _assumptions(host_cpus, load_cores, ecs_agent)
    statements = read_config(config)
    sources = input_list(inputs)
    if not sources:
        raise InputError("nothing to audit; name files or folders, or - for standard input")
    # 2. Read the workloads, going on past broken documents.
    with collector_paused():
        cluster = open_cluster(sources, tolerant=True)
    _refuse_empty(cluster)
    # 3. Read their usage, if there is any.
    evidence = None if usage is None else _evidence(usage, history, table_format, cluster)
    # 4. Run the rules.
    return audit_cluster(cluster, statements, evidence, assumptions).result(cluster.skipped)


def _assumptions(host_cpus: float | None, load_cores: float, ecs_agent: str | None) -> Assumptions:
    for flag, cores in (("--host-cpus", host_cpus), ("--load", load_cores)):
        if cores is not None and not _MIN_CORES <= cores <= MAX_HOST_CPUS:
            raise InputError(f"{cores} is not from {_MIN_CORES} to {MAX_HOST_CPUS:,} CPUs", flag)
    if ecs_agent is None:
        return Assumptions(host_cpus, load_cores)
    if (version := _AGENT_VERSION.fullmatch(ecs_agent)) is None:
        raise InputError(f"{ecs_agent!r} is not a version such as 1.105.1", "--ecs-agent")
    return Assumptions(host_cpus, load_cores, tuple(map(int, version.groups())))


def _refuse_empty(cluster: Cluster) -> None:
    """A pipe whose first command failed must not pass as a clean audit."""
    only_empty = cluster.skipped and all(each.reason == EMPTY_FILE for each in cluster.skipped)
    if only_empty and not (cluster.workloads or cluster.nodes or cluster.errors):
        raise InputError(EMPTY_FILE, cluster.skipped[0].file)


def _evidence(
    usage: "Usage", history: str, table_format: TableFormat | None, cluster: Cluster
) -> Evidence:
    from tonnage.api.sizing import sizing_options
    from tonnage.api.usage import open_usage
    from tonnage.usage.matching import match_usage
    from tonnage.usage.summary import summarise

    days = sizing_options(history=history).history_days
    source = open_usage(usage, cluster, days, table_format)
    summary = summarise(source, days)
    matching = match_usage(summary, cluster.workloads, source.name)
    cluster.skipped += [*source.skipped, *matching.skipped]
    return usage_evidence(summary, matching)
