"""`tonnage audit`."""

import functools
import sys
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from tonnage.cli.flags.cluster import NO_CLUSTER_FLAGS, ClusterFlags
from tonnage.cli.flags.common import NO_TABLE_FLAGS, Html, Paths, TableFlags
from tonnage.cli.flags.usage import NO_USAGE_FLAGS, UsageFlags
from tonnage.cli.output import show, write_page

_FIGURES = Parameter(group="What the numbers become")


def run(
    *paths: Paths,
    fail_on: Literal["error", "warning", "info", "never"] = "error",
    config: Path | None = None,
    skip_unknown: bool = False,
    containers: Annotated[bool, _FIGURES] = False,
    host_cpus: Annotated[float | None, _FIGURES] = None,
    load: Annotated[float, _FIGURES] = 1.0,
    ecs_agent: Annotated[str | None, _FIGURES] = None,
    usage: UsageFlags = NO_USAGE_FLAGS,
    history: Annotated[str, Parameter(group="Usage")] = "14d",
    tables: TableFlags = NO_TABLE_FLAGS,
    cluster: ClusterFlags = NO_CLUSTER_FLAGS,
    output: Annotated[
        Literal["table", "json", "csv", "markdown", "sarif", "github"],
        Parameter(name=["--output", "-o"]),
    ] = "table",
    html: Html = None,
) -> int:
    """Find requests that are invalid, unusable or misleading, on Kubernetes, ECS and Compose.

    Parameters
    ----------
    fail_on
        Exit with 1 if a finding is this grave or graver.
    config
        Stated ceilings and waivers. By default tonnage.toml, if the working folder has one.
    skip_unknown
        Pass over named files that are not manifests, and pass if no workload is left.
    containers
        Also list each container's ceiling, shares, weight and quota.
    host_cpus
        The host's CPUs. By default those of the smallest node in the input.
    load
        The cores in use for which to give CloudWatch's CPUUtilization.
    ecs_agent
        The ECS agent's version. By default that of the instances in the input.
    history
        How much of the usage to look at.
    output
        The output format. github prints annotations for GitHub Actions.
    """
    from tonnage.api.audit import audit
    from tonnage.report.views.audit import view
    from tonnage.sources.config import config_path

    result = audit(
        cluster.inputs(paths),
        config=config_path(config),
        usage=usage.source(cluster),
        history=history,
        table_format=tables.table_format(),
        host_cpus=host_cpus,
        load_cores=load,
        ecs_agent=ecs_agent,
        skip_unknown=skip_unknown,
    )
    if output in ("sarif", "github"):
        from tonnage.report.sarif import github_annotations, render_sarif

        if html is not None:
            write_page(view(result, containers), html)
        render = render_sarif if output == "sarif" else github_annotations
        sys.stdout.write(render(result.findings, result.skipped))
    else:
        show(result, functools.partial(view, containers=containers), output, html)
    return int(fail_on != "never" and result.reaches(fail_on))
