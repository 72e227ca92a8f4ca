"""A report: what a view wants shown, for any renderer to draw.

Every string here is plain text. Escaping it is the renderer's job, and no view's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tonnage.model.result import Skipped

Tone = Literal["plain", "good", "warning", "bad", "muted"]


@dataclass(frozen=True)
class Cell:
    """One cell of a table: its text, and the figure behind it."""

    text: str
    #: The unformatted figure, for CSV and for sorting.
    value: float | None = None
    tone: Tone = "plain"


Row = list[Cell | str]


@dataclass(frozen=True)
class Column:
    """The heading of one column of a table."""

    title: str
    numeric: bool = False
    #: The CSV header, with the unit of the cells' values. By default the title in snake case.
    key: str | None = None
    #: Left out of the terminal and Markdown, which have little width.
    detail: bool = False


@dataclass(frozen=True)
class Table:
    """A titled table in a report."""

    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell | str]]
    #: The terminal and Markdown show this many rows, and say how many more there are.
    brief_rows: int | None = None
    caption: str = ""
    #: Shown only on the HTML page.
    detail: bool = False


@dataclass(frozen=True)
class Paragraph:
    """A sentence or two of running text."""

    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Notes:
    """A titled list."""

    title: str
    items: Sequence[str]
    tone: Tone = "plain"
    brief_items: int | None = None


@dataclass(frozen=True)
class Code:
    """Text whose spacing matters, such as a diff."""

    title: str
    text: str
    language: str = ""
    #: Shown only on the HTML page.
    detail: bool = False


@dataclass(frozen=True)
class Figure:
    """A headline number. Only the HTML page draws these, so the headline must say it too."""

    label: str
    value: str
    note: str = ""
    tone: Tone = "plain"


@dataclass(frozen=True)
class Trace:
    """One line or one set of bars in a chart."""

    name: str
    x: Sequence[float] | Sequence[str]
    y: Sequence[float | None]
    dashed: bool = False


@dataclass(frozen=True)
class Chart:
    """A chart of one or more traces.

    Drawn only on the HTML page. With `x_is_time`, x is in milliseconds since 1970.
    """

    title: str
    kind: Literal["line", "step", "scatter", "bar", "stacked-bar", "stacked-area"]
    traces: Sequence[Trace]
    x_title: str = ""
    y_title: str = ""
    x_log: bool = False
    y_log: bool = False
    x_is_time: bool = False
    y_is_share: bool = False
    caption: str = ""
    #: Two such charts in a row stand side by side on a wide screen.
    half_width: bool = False


@dataclass(frozen=True)
class Tile:
    """One node of a tile map."""

    name: str
    group: str
    #: How full each of the map's `meters` is, from 0 to 1. None where it does not apply.
    shares: Sequence[float | None]
    note: str = ""
    #: Drawn as an outline, as for a node that is gone.
    empty: bool = False


@dataclass(frozen=True)
class TileMap:
    """Nodes as small tiles, in panels side by side. Drawn only on the HTML page."""

    title: str
    meters: Sequence[str]
    panels: Sequence[tuple[str, Sequence[Tile]]]
    caption: str = ""


@dataclass(frozen=True)
class Track:
    """One resource of one container: its usage by day, oldest first, against levels."""

    label: str
    unit: str
    peak: Sequence[float | None]
    mean: Sequence[float | None]
    levels: Sequence[tuple[str, float]]


@dataclass(frozen=True)
class Gallery:
    """Small charts for thousands of items, searched by name. Drawn only on the HTML page."""

    title: str
    items: Sequence[tuple[str, Sequence[Track]]]
    caption: str = ""


Block = Table | Paragraph | Notes | Code | Chart | TileMap | Gallery


@dataclass(frozen=True)
class Report:
    """A command's result as a headline and blocks, for any renderer to draw."""

    title: str
    #: The answer, in a sentence or two.
    headline: str
    blocks: Sequence[Block]
    #: What `-o csv` prints, if the command has a table.
    csv: Table | None = None
    figures: Sequence[Figure] = ()
    #: A label above everything else, such as that the data is a sample.
    banner: str = ""


def left_out(skipped: Sequence[Skipped]) -> Notes:
    """Empty notes and tables are not drawn, so a view can always add this."""
    items = [f"{each.file}: {each.reason}" for each in skipped]
    return Notes("Left out", items, "muted", brief_items=8)


def as_cell(cell: Cell | str) -> Cell:
    return Cell(cell) if isinstance(cell, str) else cell


def numeric_columns(*titles: str) -> list[Column]:
    return [Column(title, numeric=True) for title in titles]
