"""`tonnage snapshot`."""

from pathlib import Path
from typing import Annotated

from tonnage.cli.flags.cluster import NO_CLUSTER_FLAGS, ClusterFlags
from tonnage.cli.flags.common import Format, Html, Paths
from tonnage.cli.output import show
from tonnage.output_files.kinds import SNAPSHOT


def run(
    *paths: Paths,
    to: Annotated[Path, SNAPSHOT] = Path("tonnage-snapshot.json.gz"),
    cluster: ClusterFlags = NO_CLUSTER_FLAGS,
    output: Format = "table",
    html: Html = None,
) -> None:
    """Save what tonnage needs from a cluster to one file, with no secrets.

    Parameters
    ----------
    to
        The file to write. It is gzipped if its name ends in .gz.
    """
    from tonnage.api.snapshot import snapshot
    from tonnage.report.views.snapshot import view

    show(snapshot(cluster.inputs(paths), to=to), view, output, html)
