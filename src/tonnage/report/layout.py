"""A report: what a view wants shown, for any renderer to draw.

Every string here is plain text. Escaping it is the renderer's job, and no view's.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, TypeVar

from tonnage.model.result import Doubt, Skipped
from tonnage.model.wording import some

_FEW_DOUBTS = 6

Tone = Literal["plain", "good", "warning", "bad", "muted"]
#: Where a block shows. The page has all but `summary`, which stands in for blocks that only the
#: page has. Markdown and the printed page follow the terminal.
Shown = Literal["always", "verbose", "page", "summary"]


@dataclass(frozen=True, kw_only=True)
class _Placed:
    """Where a block goes."""

    shown: Shown = "always"
    #: One of the report's `tabs`. By default the first.
    tab: str = ""
    #: Its title where the page shows one workload alone, if the usual one would not fit.
    title_for_one: str = ""


class About(NamedTuple):
    """Text that concerns some workloads. The page lists it under each, and under their teams."""

    text: str
    workloads: Sequence[str]


@dataclass(frozen=True)
class Cell:
    """One cell of a table: its text, and the figure behind it."""

    text: str
    #: The unformatted figure, for CSV and for sorting.
    value: float | None = None
    tone: Tone = "plain"
    #: The workload or team that the cell's row belongs to. On the page, the cell leads to it.
    workload: str | None = None
    team: str | None = None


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
    #: Its cells are commands, which the page offers to copy.
    commands: bool = False


@dataclass(frozen=True)
class Table(_Placed):
    """A titled table in a report."""

    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell | str]]
    #: Without `--verbose`, at most this many rows show as text, and the rest are counted.
    brief_rows: int | None = None
    caption: str = ""


@dataclass(frozen=True)
class Paragraph(_Placed):
    """A sentence or two of running text."""

    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Notes(_Placed):
    """A titled list."""

    title: str
    items: Sequence[str | About]
    tone: Tone = "plain"
    brief_items: int | None = None


@dataclass(frozen=True)
class Code(_Placed):
    """Text whose spacing matters, such as a diff."""

    title: str
    #: The whole text, or its parts, each on lines of its own.
    text: str | Sequence[About]
    language: str = ""


@dataclass(frozen=True)
class Figure:
    """A headline number. Only the HTML page draws these, so the headline must say it too."""

    label: str
    value: str
    note: str = ""
    tone: Tone = "plain"
    #: The tab that has more on it.
    tab: str = ""


@dataclass(frozen=True)
class Bar:
    """One bar of a waterfall: a total, or a change to the bar before it."""

    label: str
    amount: Cell
    meaning: str = ""
    is_total: bool = False


@dataclass(frozen=True)
class Waterfall(_Placed):
    """The way from one total to another. As text it is a table of the changes."""

    title: str
    unit: str
    bars: Sequence[Bar]
    #: What the page shows once a team is chosen.
    by_team: Mapping[str, Sequence[Bar]] = field(default_factory=dict)


@dataclass(frozen=True)
class Trace:
    """One line or one set of bars in a chart."""

    name: str
    x: Sequence[float] | Sequence[str]
    y: Sequence[float | None]
    dashed: bool = False


@dataclass(frozen=True)
class Chart(_Placed):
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
    #: The teams with pods on it, where that is known.
    teams: Sequence[str] | None = None


@dataclass(frozen=True)
class TileMap(_Placed):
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
    levels: Sequence["Level"]


class Level(NamedTuple):
    """A line across a track."""

    name: str
    value: float
    is_new: bool = False
    is_limit: bool = False


class Card(NamedTuple):
    """One item of a gallery."""

    name: str
    tracks: Sequence[Track]
    workload: str | None = None


@dataclass(frozen=True)
class Gallery(_Placed):
    """Small charts for thousands of items, searched by name. Drawn only on the HTML page."""

    title: str
    items: Sequence[Card]
    caption: str = ""


Block = Table | Paragraph | Notes | Code | Waterfall | Chart | TileMap | Gallery
B = TypeVar("B", bound=Block)


@dataclass(frozen=True)
class Team:
    """What the page narrows to, and leads with, once this team is chosen."""

    name: str
    workloads: Sequence[str]
    headline: str = ""
    figures: Sequence[Figure] = ()


@dataclass(frozen=True)
class NextCommand:
    """What to type next."""

    #: Completes "Next, ...".
    purpose: str
    #: A whole command, or the flags to add to the one that was typed.
    command: str

    @property
    def adds_flags(self) -> bool:
        return self.command.startswith("-")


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
    #: The page's tabs, in order. Text keeps the order of `blocks`.
    tabs: Sequence[str] = ()
    teams: Sequence[Team] = ()
    #: The way on from here. The terminal ends with the first that has not been taken yet.
    next_commands: Sequence[NextCommand] = ()


def in_tab(tab: str, *blocks: Block) -> list[Block]:
    return [replace(block, tab=tab) for block in blocks]


def shown_in(shown: Shown, block: B) -> B:
    return replace(block, shown=shown)


def has_content(block: Block) -> bool:
    """Empty blocks are not drawn, so a view can always add them."""
    match block:
        case Paragraph() | Code():
            return bool(block.text)
        case Table():
            return bool(block.rows)
        case Notes() | Gallery():
            return bool(block.items)
        case Waterfall():
            return bool(block.bars)
        case Chart():
            return any(len(trace.y) for trace in block.traces)
        case TileMap():
            return any(tiles for _, tiles in block.panels)


def grouped(texts: Iterable[tuple[str, str]]) -> list[About]:
    """Each text once, from pairs of a workload and a text."""
    workloads: dict[str, dict[str, None]] = defaultdict(dict)
    for workload, text in texts:
        workloads[text][workload] = None
    return [About(text, list(names)) for text, names in workloads.items()]


def note_text(note: str | About) -> str:
    return note if isinstance(note, str) else f"{some(note.workloads, 2)}: {note.text}"


def see_the_page(what: str) -> NextCommand:
    return NextCommand(f"see {what} on a page", "--html report.html")


def workload_cell(workload: str) -> Cell:
    return Cell(workload, workload=workload)


def in_doubt(doubts: Sequence[Doubt]) -> Notes:
    """A few are never shortened to fit the screen."""
    brief = _FEW_DOUBTS if len(doubts) > _FEW_DOUBTS else None
    return Notes("In doubt", [each.reason for each in doubts], "warning", brief)


def left_out(skipped: Sequence[Skipped]) -> Notes:
    groups = grouped((each.file, each.reason) for each in skipped)
    items = [f"{some(files, 3)}: {reason}" for reason, files in groups]
    return Notes("Left out", items, "muted", brief_items=4)


def as_cell(cell: Cell | str) -> Cell:
    return Cell(cell) if isinstance(cell, str) else cell


def numeric_columns(*titles: str) -> list[Column]:
    return [Column(title, numeric=True) for title in titles]
