"""Prints a result in the format that was asked for, and progress on standard error."""

import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from tonnage.errors import InputError
from tonnage.model.result import Result
from tonnage.output_files.kinds import PAGE
from tonnage.output_files.transaction import write_file
from tonnage.progress import Advance
from tonnage.report.csv import render_csv
from tonnage.report.escaping import one_line
from tonnage.report.layout import NextCommand, Report
from tonnage.report.markdown import render_markdown

R = TypeVar("R", bound=Result)
_MAY_HOLD_SECRETS = ("--prometheus", "--dask", "--catalog-url")


class _Invocation(NamedTuple):
    arguments: Sequence[str]
    verbose: bool


_NOT_TYPED = _Invocation((), verbose=False)
_invocation = ContextVar("invocation", default=_NOT_TYPED)


@contextmanager
def invoked_as(arguments: Sequence[str], *, verbose: bool) -> Iterator[None]:
    """`--verbose` belongs to every command, and a report may end with the command again."""
    token = _invocation.set(_Invocation(arguments, verbose))
    try:
        yield
    finally:
        _invocation.reset(token)


def _repeatable(arguments: Sequence[str]) -> str:
    """The command as typed, or nothing where it may hold a credential: output ends up in logs."""
    private = any("://" in each or each.startswith(_MAY_HOLD_SECRETS) for each in arguments)
    return "" if private or not arguments else shlex.join(["tonnage", *arguments])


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
    arguments, verbose = _invocation.get()
    if output == "markdown":
        return render_markdown(report, verbose=verbose)
    if output == "csv":
        if report.csv is None:
            raise InputError("this result has no table to print as CSV; use -o json", "--output")
        return render_csv(report.csv)
    from tonnage.report.terminal import render_terminal

    report = replace(report, next_commands=_still_to_take(report.next_commands, arguments))
    return render_terminal(report, verbose=verbose, typed=_repeatable(arguments))


def _still_to_take(steps: Sequence[NextCommand], arguments: Sequence[str]) -> Sequence[NextCommand]:
    """Those after the last whose flag was given."""
    given = {each.partition("=")[0] for each in arguments}
    taken = [at for at, step in enumerate(steps, 1) if step.command.split()[0] in given]
    return steps[max(taken, default=0) :]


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
        from rich.progress import (
            BarColumn,
            Progress,
            TextColumn,
            TimeElapsedColumn,
            TimeRemainingColumn,
        )

        clock = (TimeRemainingColumn(), "left") if total else (TimeElapsedColumn(),)
        columns = TextColumn("{task.description}", markup=False), BarColumn(), *clock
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
