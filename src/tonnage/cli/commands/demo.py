"""`tonnage demo`."""

from pathlib import Path
from typing import Annotated

from tonnage import progress
from tonnage.cli.flags.common import Format, Html, Seed
from tonnage.cli.output import show
from tonnage.output_files.kinds import SAMPLE_FOLDER


def run(
    *,
    export: Annotated[Path | None, SAMPLE_FOLDER] = None,
    seed: Seed = 0,
    output: Format = "table",
    html: Html = None,
) -> None:
    """Plan a generated sample cluster, offline.

    Parameters
    ----------
    export
        Write the sample's input files to this folder, to try the other commands on.
    """
    from tonnage.api.demo import demo
    from tonnage.report.views.plan import view

    show(demo(export=export, seed=seed), view, output, html)
    if export is not None:
        progress.notice(
            f"The sample's files are in {export}. Try: tonnage plan {export}/cluster.json "
            f"--usage {export}/usage.parquet --catalog {export}/catalog.csv"
        )
