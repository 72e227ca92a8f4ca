"""`tonnage.audit`."""

import re
from typing import TYPE_CHECKING

from tonnage.api.inputs import Inputs, input_list, open_cluster
from tonnage.auditing.auditor import audit_cluster
from tonnage.auditing.cluster_index import Assumptions
from tonnage.auditing.result import AuditResult
from tonnage.auditing.usage_evidence import Evidence, usage_evidence
from tonnage.errors import InputError
from tonnage.garbage import collector_paused
from tonnage.model.cluster import Cluster
from tonnage.sources.config import read_config
from tonnage.sources.files import PathLike
from tonnage.sources.manifests import refuse_nothing
from tonnage.sources.tables.options import TableFormat

if TYPE_CHECKING:
    from tonnage.api.usage import Usage

MAX_HOST_CPUS = 100_000
_MIN_HOST_CPUS = 0.001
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
    skip_unknown: bool = False,
) -> AuditResult:
    """Find requests that are invalid, unusable or misleading.

    `inputs` are Kubernetes, ECS, CloudFormation or Compose files, folders or live clusters. A
    document that cannot be read becomes a finding. `config` is a `tonnage.toml` that states
    ceilings and waives findings. The last `history` of `usage` overrides inferred ceilings.

    A named file that is none of these is an error, and so is input with no workload, unless
    `skip_unknown` is set.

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
        cluster = open_cluster(sources, tolerant=True, skip_unknown=skip_unknown)
    # 3. Read their usage, if there is any.
    evidence = None if usage is None else _evidence(usage, history, table_format, cluster)
    if not skip_unknown:
        refuse_nothing(cluster)
    # 4. Run the rules.
    return audit_cluster(cluster, statements, evidence, assumptions).result(cluster.skipped)


def _assumptions(host_cpus: float | None, load_cores: float, ecs_agent: str | None) -> Assumptions:
    if host_cpus is not None and not _MIN_HOST_CPUS <= host_cpus <= MAX_HOST_CPUS:
        cause = f"{host_cpus} is not from {_MIN_HOST_CPUS} to {MAX_HOST_CPUS:,} CPUs"
        raise InputError(cause, "--host-cpus")
    if not 0 < load_cores <= MAX_HOST_CPUS:
        raise InputError(f"{load_cores} is not above 0 and up to {MAX_HOST_CPUS:,} CPUs", "--load")
    if ecs_agent is None:
        return Assumptions(host_cpus, load_cores)
    if (version := _AGENT_VERSION.fullmatch(ecs_agent)) is None:
        raise InputError(f"{ecs_agent!r} is not a version such as 1.105.1", "--ecs-agent")
    return Assumptions(host_cpus, load_cores, tuple(map(int, version.groups())))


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
