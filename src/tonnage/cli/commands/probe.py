"""`tonnage probe`."""

from typing import Annotated

from cyclopts import Parameter

from tonnage.cli.flags.common import Format, Html
from tonnage.cli.output import show


def run(
    *command: Annotated[str, Parameter(help="The command to run, after --.")],
    pid: int | None = None,
    duration: str | None = None,
    output: Format = "table",
    html: Html = None,
) -> None:
    """Measure how many CPUs a process can really use.

    Parameters
    ----------
    pid
        Watch this running process and its descendants, and run nothing.
    duration
        How long to watch; a command is then ended. By default until it ends, or 30s with --pid.
    """
    from tonnage.api.probe import probe
    from tonnage.report.views.probe import view

    show(probe(command, pid=pid, duration=duration), view, output, html)
