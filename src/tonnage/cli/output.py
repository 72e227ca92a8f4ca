"""Prints a result in the format that was asked for, and progress on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from tonnage.errors import InputError
from tonnage.model.result import Result
from tonnage.output_files.kinds import PAGE
from tonnage.output_files.transaction import write_file
from tonnage.progress import Advance
from tonnage.report.csv import render_csv
from tonnage.report.escaping import one_line
from tonnage.report.layout import Report
from tonnage.report.markdown import render_markdown

R = TypeVar("R", bound=Result)


def show(result: R, view: Callable[[R], Report], output: str, html: Path | None = None) -> None:
    report = view(result) if html is not None or output != "json" else None
    text = result.to_json() + "\n" if report is None or output == "json" else _text(report, output)
    if report is not None and html is not None:
        write_page(report, html)
    sys.stdout.write(text)


def write_page(report: Report, path: Path) -> None:
    from tonnage.report.html import render_html

    write_file(path, PAGE, render_html(report))


def _text(report: Report, output: str) -> str:
    if output == "markdown":
        return render_markdown(report)
    if output == "csv":
        if report.csv is None:
            raise InputError("this result has no table to print as CSV; use -o json", "--output")
        return render_csv(report.csv)
    from tonnage.report.terminal import render_terminal

    return render_terminal(report)


class StderrDisplay:
    """Progress bars and notices, on standard error."""

    def __init__(self) -> None:
        self._busy = False

    @contextmanager
    def task(self, label: str, total: int | None) -> Iterator[Advance]:
        """Only the outermost task gets a bar, and only on a terminal."""
        if self._busy or not sys.stderr.isatty():
            yield lambda _amount: None
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

        columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
        console = Console(stderr=True)
        self._busy = True
        try:
            with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bars:
                task = bars.add_task(one_line(label), total=total)
                yield lambda amount: bars.advance(task, amount)
        finally:
            self._busy = False

    def notice(self, text: str) -> None:
        print(one_line(text), file=sys.stderr)
