"""Opens the `usage` argument that commands share."""

import os
from typing import TYPE_CHECKING

from tonnage.model.cluster import Cluster
from tonnage.output_files.guard import Output, check_outputs
from tonnage.output_files.kinds import USAGE_TABLE
from tonnage.output_files.transaction import write_file
from tonnage.sources.cloudwatch.settings import CloudWatch
from tonnage.sources.files import PathLike
from tonnage.sources.prometheus.settings import Prometheus
from tonnage.sources.tables.options import TableFormat

if TYPE_CHECKING:
    from tonnage.sources.usage.spool import Spool
    from tonnage.usage.samples import UsageSource

#: A usage table, or a server to ask.
Usage = PathLike | Prometheus | CloudWatch


def open_usage(
    usage: Usage, cluster: Cluster, history_days: int, table_format: TableFormat | None = None
) -> "UsageSource":
    """A server is asked for `history_days`, and gives `cluster` its workloads if it has none."""
    if not isinstance(usage, Prometheus | CloudWatch):
        from tonnage.sources.prometheus.blind_spots import add_saved_blind_spots
        from tonnage.sources.usage.table import UsageTable

        table = UsageTable(usage, table_format)
        add_saved_blind_spots(table, cluster)
        return table
    check_outputs([Output(usage.save_to, USAGE_TABLE, "--save-usage")])
    spool = _fetch(usage, cluster, history_days)
    if usage.save_to is not None:
        as_csv = os.fspath(usage.save_to).lower().endswith(".csv")
        write_file(usage.save_to, USAGE_TABLE, lambda path: spool.save(path, as_csv=as_csv))
    return spool


def _fetch(server: Prometheus | CloudWatch, cluster: Cluster, days: int) -> "Spool":
    if isinstance(server, CloudWatch):
        from tonnage.sources.cloudwatch.fetch import fetch_cloudwatch

        return fetch_cloudwatch(server, cluster, days)
    from tonnage.sources.prometheus.fetch import fetch_prometheus

    return fetch_prometheus(server, cluster, days)
