"""`tonnage pack`."""

from pathlib import Path
from typing import Annotated

from tonnage.cli.flags.cluster import NO_CLUSTER_FLAGS, ClusterFlags
from tonnage.cli.flags.common import (
    NO_TABLE_FLAGS,
    Dask,
    Format,
    Html,
    Nodes,
    Paths,
    Seed,
    TableFlags,
)
from tonnage.cli.output import show
from tonnage.output_files.kinds import ASSIGNMENTS, SCHEDULER_CONFIG
from tonnage.output_files.transaction import write_file
from tonnage.parallel import dask_executor


def run(
    *paths: Paths,
    nodes: Nodes = None,
    generate: list[str] | None = None,
    policy: list[str] | None = None,
    order: list[str] | None = None,
    load: float | None = None,
    seeds: int = 1,
    seed: Seed = 0,
    repack: bool = False,
    assignments: Annotated[Path | None, ASSIGNMENTS] = None,
    scheduler_config: Annotated[Path | None, SCHEDULER_CONFIG] = None,
    dask: Dask = None,
    cluster: ClusterFlags = NO_CLUSTER_FLAGS,
    table: TableFlags = NO_TABLE_FLAGS,
    output: Format = "table",
    html: Html = None,
) -> None:
    """Compare how much fits on GPU nodes under each packing policy and order.

    Parameters
    ----------
    generate
        Pods of drawn sizes, as in count=600,gpu=0.5/1/2,cpu=2..16. Repeatable.
    policy
        Any of tonnage (the default), fgd, first-fit, random, best-fit, dot-product, gpu-packing,
        gpu-clustering, least-allocated and most-allocated, joined by commas; or all.
    order
        Any of arrival (the default), largest and smallest, joined by commas.
    load
        Resample the pods until they ask for this share of capacity, such as 1.3.
    seeds
        Repeat with this many shuffles of the pods and nodes.
    repack
        Take running pods off their nodes and pack them too.
    assignments
        Write each pod's node and GPUs to this CSV file.
    scheduler_config
        Write the KubeSchedulerConfiguration that did best to this file.
    """
    from tonnage.api.pack import pack
    from tonnage.report.views.pack import assignments_csv, view

    with dask_executor(dask) as executor:
        result = pack(
            cluster.inputs(paths),
            nodes=nodes or (),
            generate=generate or (),
            policy=policy or "tonnage",
            order=order or "arrival",
            load=load,
            seeds=seeds,
            seed=seed,
            repack=repack,
            assignments=assignments is not None,
            tune_scheduler=True if scheduler_config else None,
            table_format=table.table_format(),
            executor=executor,
        )
    if assignments is not None:
        write_file(assignments, ASSIGNMENTS, assignments_csv(result))
    if scheduler_config is not None and result.scheduler is not None:
        write_file(scheduler_config, SCHEDULER_CONFIG, result.scheduler.configuration)
    show(result, view, output, html)
