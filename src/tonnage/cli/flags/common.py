"""Paths, the output format, and the other single flags that most commands take."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from tonnage.errors import InputError
from tonnage.output_files.kinds import PAGE
from tonnage.sources.tables.options import TableFormat


def _refuse_unknown_flag(_type: object, path: str | None) -> None:
    if path and path.startswith("-") and path != "-" and not Path(path).exists():
        raise InputError(f"unknown option {path}; --help lists the options")


#: Lets `-` stand for standard input, where cyclopts would take it for a flag.
OR_STDIN = Parameter(allow_leading_hyphen=True, validator=_refuse_unknown_flag)

if TYPE_CHECKING:
    _PathText = str
else:
    # The value is always the string as typed. `Path` makes shells complete file names.
    _PathText = str | Path

Paths = Annotated[_PathText, OR_STDIN, Parameter(help="Files, folders, or - for standard input.")]
Format = Annotated[
    Literal["table", "json", "csv", "markdown"],
    Parameter(name=["--output", "-o"], help="The output format."),
]
Html = Annotated[
    Path | None,
    PAGE,
    Parameter(name="--html", help="Also write one self-contained page to this file."),
]
Nodes = Annotated[
    list[str] | None,
    Parameter(
        name="--nodes",
        help="A type of node, as in count=20,cpu=96,memory=768Gi,gpu=8,price=32.8. Repeatable.",
    ),
]
Dask = Annotated[
    str | None,
    Parameter(name="--dask", help="Spread the work over the Dask scheduler at this address."),
]
By = Annotated[
    str | None, Parameter(name="--by", help="Split the cost by namespace, pool or label:KEY.")
]
Team = Annotated[
    str | None,
    Parameter(
        name="--team",
        help="Keep only this group of --by, or this namespace, and nothing of the others.",
    ),
]
Seed = Annotated[int, Parameter(name="--seed", help="The same seed gives the same output.")]


@Parameter(name="*", group="Reading tables")
@dataclass(frozen=True, kw_only=True)
class TableFlags:
    """The flags that settle how an ambiguous table is read.

    Parameters
    ----------
    column
        NAME=HEADER reads tonnage's column NAME from the file's column HEADER. Repeatable.
    date_order
        Whether 01/02/2025 has the day or the month first.
    timezone
        The zone of times that do not state one, such as Europe/Berlin.
    decimal
        The decimal mark, where 1,234 could be read either way.
    """

    column: list[str] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    timezone: str = "UTC"
    decimal: Literal[".", ","] | None = None

    def table_format(self) -> TableFormat:
        return TableFormat(
            columns=key_values(self.column, "--column"),
            date_order=self.date_order,
            timezone=self.timezone,
            decimal=self.decimal,
        )


NO_TABLE_FLAGS = TableFlags()


def key_values(pairs: list[str] | None, flag: str) -> dict[str, str]:
    """The values of a repeatable `--flag KEY=VALUE`."""
    values = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise InputError(f"expected KEY=VALUE, got {pair!r}", flag)
        values[key] = value
    return values
