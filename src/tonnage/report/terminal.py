"""A report as text for a terminal: one screen, unless all of it is asked for."""

import io

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from tonnage.report.escaping import one_line, printable
from tonnage.report.excerpt import Excerpt, excerpts, held_back, next_step
from tonnage.report.layout import Code, Notes, Paragraph, Report, Table, Tone, as_cell, note_text

WIDTH = 100
SCREEN_LINES = 60
#: Long lists are cut to each of these lengths in turn, until the report fits the screen.
_LIST_LENGTHS = (SCREEN_LINES, 20, 12, 8, 6, 5, 4, 3, 2)

_STYLES: dict[Tone, str] = {
    "plain": "",
    "good": "green",
    "warning": "yellow",
    "bad": "red",
    "muted": "dim",
}


def render_terminal(
    report: Report, *, verbose: bool = False, typed: str = "", plain: bool = False
) -> str:
    """Coloured only if standard output is a terminal. `typed` is the command that made it."""
    console = Console(file=io.StringIO(), color_system=None, width=WIDTH) if plain else Console()
    console.width = min(console.width, WIDTH) if console.is_terminal else WIDTH
    for length in _LIST_LENGTHS:
        parts = excerpts(report, verbose, length)
        # Laying out is slow, so what has too many rows anyway is not tried.
        if not verbose and length != _LIST_LENGTHS[-1] and sum(map(_rows, parts)) > SCREEN_LINES:
            continue
        with console.capture() as capture:
            _report(console, report, parts)
            _ending(console, report, verbose, typed)
        lines = capture.get().splitlines()
        if verbose or len(lines) <= SCREEN_LINES:
            break
    return "".join(f"{line.rstrip(' ')}\n" for line in lines)


def _rows(part: Excerpt) -> int:
    match block := part.block:
        case Table():
            return len(block.rows)
        case Notes():
            return len(block.items)
    return str(block.text).count("\n")


def _report(console: Console, report: Report, parts: list[Excerpt]) -> None:
    if report.banner:
        console.print(Text(one_line(report.banner), "yellow"), end="\n\n")
    console.print(Text(one_line(report.headline), "bold"))
    for block, more in parts:
        match block:
            case Paragraph():
                console.print("", Text(one_line(block.text), _STYLES[block.tone]), sep="\n")
            case Table():
                _table(console, block, more)
            case Notes():
                _notes(console, block, more)
            case Code():
                _title(console, block.title)
                console.print(Text(printable(str(block.text).rstrip("\n"))), soft_wrap=True)


def _ending(console: Console, report: Report, verbose: bool, typed: str) -> None:
    rest = "" if verbose else held_back(report)
    if rest or report.next_commands:
        console.print()
    if rest:
        console.print(Text(one_line(rest), "dim"))
    if report.next_commands:
        sentence, command = next_step(report.next_commands[0], typed)
        console.print(Text(one_line(sentence)))
        console.print(Text(_continued(one_line(command), console.width), "bold"), soft_wrap=True)


def _continued(command: str, width: int) -> str:
    """Broken before flags, and only outside quotes, so that a shell still reads it as one."""
    first, *flags = [command] if "'" in command else command.split(" --")
    lines = [f"  {first}"]
    for flag in flags:
        if len(lines[-1]) + len(f" --{flag} \\") > width:
            lines[-1] += " \\"
            lines.append("   ")
        lines[-1] += f" --{flag}"
    return "\n".join(lines)


def _title(console: Console, title: str) -> None:
    console.print()
    if title:
        console.print(Text(one_line(title), "bold"))


def _table(console: Console, table: Table, more: str) -> None:
    _title(console, table.title)
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    shown = [index for index, column in enumerate(table.columns) if not column.detail]
    rows = [[as_cell(row[index]) for index in shown] for row in table.rows]
    for position, index in enumerate(shown):
        column = table.columns[index]
        # A figure is never broken across lines, but its header may be.
        widths = [len(row[position].text) for row in rows] + [*map(len, column.title.split())]
        crowded = len(shown) > 6
        grid.add_column(
            Text(one_line(column.title)),
            justify="right" if column.numeric else "left",
            overflow="fold",
            width=max(widths) if column.numeric and crowded else None,
            no_wrap=column.numeric and not crowded,
        )
    for row in rows:
        grid.add_row(*(Text(one_line(cell.text), _STYLES[cell.tone]) for cell in row))
    console.print(grid)
    _more(console, more)
    if table.caption:
        console.print(Text(one_line(table.caption), "dim"))


def _notes(console: Console, notes: Notes, more: str) -> None:
    _title(console, notes.title)
    grid = Grid.grid(padding=(0, 1))
    grid.add_column()
    grid.add_column(overflow="fold")
    for item in notes.items:
        grid.add_row("-", Text(one_line(note_text(item)), _STYLES[notes.tone]))
    console.print(grid)
    _more(console, more)


def _more(console: Console, more: str) -> None:
    if more:
        console.print(Text(more, "dim"))
